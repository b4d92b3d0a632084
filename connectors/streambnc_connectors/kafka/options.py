"""Client options: from text and properties files to the types that kafka-python wants."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import javaproperties
from kafka import KafkaConsumer, KafkaProducer

from streambnc.values.names import suggestion
from streambnc_connectors.errors import KafkaError

_DEFAULTS = {**KafkaProducer.DEFAULT_CONFIG, **KafkaConsumer.DEFAULT_CONFIG}

# What librdkafka and the Java client call the same options.
_ALIASES = {
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
    "sasl_mechanisms": "sasl_mechanism",
    "ssl_ca_location": "ssl_cafile",
    "ssl_certificate_location": "ssl_certfile",
    "ssl_key_location": "ssl_keyfile",
    "ssl_key_password": "ssl_password",
    "ssl_crl_location": "ssl_crlfile",
    "schema_registry_basic_auth_user_info": "basic_auth_user_info",
    "schema_registry_bearer_auth_token": "bearer_auth_token",
}
# Confluent's names for the settings of a schema registry. None of them is an option of kafka-python.
_REGISTRY = (
    "schema_registry_url",
    "basic_auth_user_info",
    "bearer_auth_token",
    "schema_registry_ssl_ca_location",
    "schema_registry_ssl_certificate_location",
    "schema_registry_ssl_key_location",
)
_DEFAULTS |= dict.fromkeys(_REGISTRY)
# Lines of other clients' files that ask for what happens here anyway, by the values that do.
_IMPLIED = {
    r"(schema_registry_)?basic_auth_credentials_source": r"USER_INFO|URL",
    r"(schema_registry_)?bearer_auth_credentials_source": r"STATIC_TOKEN",
    r"(key|value)_(de)?serializer": r"(org\.apache\.kafka|io\.confluent\.kafka)\.[\w.]+",
    r"ssl_(truststore|keystore)_type": r"PEM",
    r"ssl_(protocol|enabled_protocols)": r"TLS(v1\.[23])?(\s*,\s*TLSv1\.[23])*",
    r"enable_ssl_certificate_verification": r"true",
}
# Java's stores can be used when they are PEM files. A key store then holds the key and its certificate.
_PEM_STORES = {"ssl_truststore": "ssl_cafile", "ssl_keystore": "ssl_certfile"}
_INTEGERS_WITHOUT_DEFAULT = {"receive_buffer_bytes", "send_buffer_bytes"}
_OBJECTS_WITHOUT_DEFAULT = {"ssl_context", "sasl_oauth_token_provider"}
_UPPER_CASE = {"security_protocol", "sasl_mechanism"}
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "isolation_level": ("read_committed", "read_uncommitted"),
    "auto_offset_reset": ("earliest", "latest"),
}
_RESERVED = {
    "enable_auto_commit": "offsets are committed after each checkpoint",
    "key_deserializer": "keys are kept as bytes",
    "value_deserializer": "pass a decoder to KafkaSource instead",
    "key_serializer": "keys are kept as bytes",
    "value_serializer": "messages are written as JSON",
    "transactional_id": "messages are not written in transactions",
}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
_JAAS_FIELD = re.compile(r"""\b(username|password)\s*=\s*(["'])((?:\\.|[^\\])*?)\2""")


class ClientOptions:
    """Checked options for both of kafka-python's clients. No error or repr shows a value."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self._values: dict[str, Any] = {}
        named = {re.sub("[.-]", "_", key.lower()): (key, value) for key, value in (given or {}).items()}
        aliases = _ALIASES | {
            f"{store}_location": name
            for store, name in _PEM_STORES.items()
            if f"{store}_type" in named and _is_implied(f"{store}_type", named[f"{store}_type"][1])
        }
        for name, (spelling, value) in named.items():
            if name in _TRANSLATED:
                self._values.update(_TRANSLATED[name](value))
                continue
            if _is_implied(name, value):
                continue
            name = aliases.get(name, name)
            if name not in _DEFAULTS:
                raise KafkaError(_unknown(spelling, name))
            self._values[name] = _checked(name, _from_text(name, value) if isinstance(value, str) else value)

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def for_client(self, client: Any) -> dict[str, Any]:
        """The options that `client` knows, since one set serves the consumer and the producer."""
        return {name: value for name, value in self._values.items() if name in client.DEFAULT_CONFIG}

    def redact(self, text: object) -> str:
        """`text` with every secret of these options blanked out."""
        secrets = [self.get("sasl_plain_password"), self.get("ssl_password")]
        for proxy in filter(None, (self.get("proxy_url"), self.get("socks5_proxy"))):
            secrets += [proxy, urlsplit(proxy).password]
        result = str(text)
        for secret in secrets:
            if secret and isinstance(secret, str):
                result = result.replace(secret, "***").replace(repr(secret)[1:-1], "***")
        return result


def parse_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Options from KEY=VALUE arguments."""
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise KafkaError("--kafka-option takes KEY=VALUE, such as security_protocol=SSL")
        options[key.strip()] = value
    return options


def read_properties(path: str | os.PathLike[str]) -> dict[str, str]:
    """Options from a properties file, as Java's Kafka clients read it."""
    options, number = {}, 1
    try:
        for entry in javaproperties.parse(Path(path).read_text(encoding="utf-8-sig")):
            if isinstance(entry, javaproperties.KeyValue):
                if not re.search("[=:]", entry.source) and not entry.value:  # it may be a stray password
                    raise KafkaError(f"{path}, line {number}: expected key=value")
                options[entry.key] = entry.value.strip()
            number += entry.source.count("\n")
    except UnicodeDecodeError:
        raise KafkaError(f"{path} is not UTF-8 text") from None
    except javaproperties.InvalidUEscapeError:
        raise KafkaError(f"{path}, line {number}: a backslash must be written twice") from None
    return options


def _jaas_login(config: str) -> dict[str, str]:
    fields = _JAAS_FIELD.findall(config)
    login = {f"sasl_plain_{field}": re.sub(r"\\(.)", r"\1", value) for field, _, value in fields}
    if len(login) != 2:
        raise KafkaError("of sasl.jaas.config, only a quoted username and password can be used")
    return login


def _hostname_check(algorithm: str) -> dict[str, bool]:
    """Java turns the check off with an empty value, and librdkafka with none."""
    if (word := algorithm.strip().lower()) not in ("https", "none", ""):
        raise KafkaError(
            "the Kafka option ssl.endpoint.identification.algorithm must be https, none or empty"
        )
    return {"ssl_check_hostname": word == "https"}


_TRANSLATED: dict[str, Callable[[str], Mapping[str, Any]]] = {
    "sasl_jaas_config": _jaas_login,
    "ssl_endpoint_identification_algorithm": _hostname_check,
}


def _is_implied(name: str, value: Any) -> bool:
    return isinstance(value, str) and any(
        re.fullmatch(names, name) and re.fullmatch(values, value.strip(), re.IGNORECASE)
        for names, values in _IMPLIED.items()
    )


def _unknown(spelling: str, name: str) -> str:
    if not _NAME.fullmatch(spelling):  # a mistyped separator leaves the value in the name
        return "a Kafka option has a malformed name; write KEY=VALUE"
    if name.startswith(("ssl_truststore", "ssl_keystore")):
        return f"{spelling} is for Java; give PEM files as ssl_cafile, ssl_certfile and ssl_keyfile"
    return f"kafka-python has no option {spelling}{suggestion(name, _DEFAULTS)}"


def _from_text(name: str, text: str) -> Any:
    """The type of an option is that of its default, where it has one."""
    default, word = _DEFAULTS[name], text.strip().lower()
    wanted = "a number"
    try:
        if name == "api_version":
            wanted = "a version such as 2.3"
            major, minor, *patch = map(int, re.split(r"[.,]", word.strip("()")))
            return (major, minor, *patch)
        if isinstance(default, bool):
            wanted = "true or false"
            return _BOOLEANS[word]
        if name == "acks" and word == "all":
            return -1
        if isinstance(default, int | float) or name in _INTEGERS_WITHOUT_DEFAULT:
            return math.inf if word == "inf" else int(word)
    except (KeyError, ValueError):
        raise KafkaError(f"the Kafka option {name} must be {wanted}") from None
    if name in _OBJECTS_WITHOUT_DEFAULT or not isinstance(default, str | None):
        raise KafkaError(f"the Kafka option {name} is a Python object, and cannot be given as text")
    if name == "compression_type" and word == "none":
        return None
    if name in _UPPER_CASE:
        return word.upper()
    return word if name in _CHOICES else text


def _checked(name: str, value: Any) -> Any:
    if name in _RESERVED and value:
        raise KafkaError(f"the Kafka option {name} cannot be set: {_RESERVED[name]}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise KafkaError(f"the Kafka option {name} must be one of {', '.join(_CHOICES[name])}")
    if "ssl_" in name and name.endswith(("file", "location")) and value and not os.path.isfile(value):
        raise KafkaError(f"the file that the Kafka option {name} names does not exist")
    return value
