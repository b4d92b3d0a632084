"""A schema registry with Confluent's REST interface, as far as reading messages needs it."""

from __future__ import annotations

import base64
import http.client
import json
import re
import ssl
import urllib.error
import urllib.request
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.client import timeout_ms
from streambnc_connectors.kafka.options import ClientOptions

_NOT_FOUND = (40401, 40402, 40403)  # the registry's own codes: no such subject, version or schema
_CONTEXT = re.compile(r":\.[^:]*:")
_TRY_AGAIN = (408, 429)
_HANG_UPS = (ssl.SSLEOFError, ssl.SSLSyscallError, ssl.SSLZeroReturnError)
_NAMING = "--schema-registry takes a URL such as https://registry:8081; separate several with commas"


class RegistryAwayError(KafkaError):
    """The registry does not answer, and may come back."""


class Schema(NamedTuple):
    kind: str
    text: str
    references: dict[str, str]  # by name, each after those that it uses


class Registry:
    """A schema that it does not have is a `LookupError`. Any other failure says nothing about a message."""

    def __init__(self, options: ClientOptions, topic: str) -> None:
        self._subject = quote(f"{topic}-value", safe="")
        self._urls, login = [], options.get("basic_auth_user_info")
        for url in options.get("schema_registry_url").split(","):
            try:
                parts = urlsplit(url.strip())
                if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                    raise ValueError
                if not re.fullmatch("[!-~]+", parts.netloc.rpartition("@")[2] + parts.path):
                    raise ValueError
            except ValueError:
                raise KafkaError(_NAMING) from None  # the URL is not repeated: it may hold a password
            in_url, _, host = parts.netloc.rpartition("@")
            login = login or unquote(in_url)
            self._urls.append(f"{parts.scheme}://{host}{parts.path.rstrip('/')}")
        token = options.get("bearer_auth_token")
        self._login = f"Basic {base64.b64encode(login.encode()).decode()}" if login else None
        if token:
            if not (token.isascii() and token.isprintable()):
                raise KafkaError("the Kafka option bearer_auth_token must be one line of ASCII")
            self._login = f"Bearer {token}"
        self._timeout = timeout_ms(options) / 1000
        try:
            self._tls = ssl.create_default_context(cafile=options.get("schema_registry_ssl_ca_location"))
            if certificate := options.get("schema_registry_ssl_certificate_location"):
                self._tls.load_cert_chain(certificate, options.get("schema_registry_ssl_key_location"), "")
        except ssl.SSLError as error:
            raise KafkaError(f"the schema registry's TLS files are not usable PEM files: {error}") from None

    def schema(self, path: str) -> Schema:
        """`path` is ids/NUMBER or guids/UUID."""
        try:  # each context numbers its schemas by itself, and the subject tells which is meant
            found = self._schema(f"schemas/{path}", f"subject={self._subject}")
        except LookupError:  # its subject may be named for the record
            found = self._schema(f"schemas/{path}")
        references = {}

        def follow(schema: dict[str, Any], seen: set[str]) -> None:
            context = _CONTEXT.match(schema.get("subject") or "")
            for reference in schema.get("references") or ():
                if (name := reference["name"]) not in seen:
                    seen.add(name)
                    subject, version = reference["subject"], int(reference["version"])
                    subject = context[0] + subject if context and not _CONTEXT.match(subject) else subject
                    used = self._schema(f"subjects/{quote(subject, '')}/versions/{version}", "deleted=true")
                    follow(used, seen)
                    references[name] = used["schema"]

        kind = found.get("schemaType") or "AVRO"
        if kind != "JSON":  # whose messages need no schema to be read
            follow(found, set())
        return Schema(kind, found["schema"], references)

    def _schema(self, path: str, *query: str) -> dict[str, Any]:
        found = self._get(f"{path}?{'&'.join(query)}" if query else path)
        if found.get("schemaType") == "PROTOBUF":
            found = self._get(f"{path}?{'&'.join([*query, 'format=serialized'])}")
        return found

    def _get(self, path: str) -> dict[str, Any]:
        for _ in self._urls[1:]:
            try:
                return self._get_from(self._urls[0], path)
            except RegistryAwayError:
                self._urls.append(self._urls.pop(0))
        return self._get_from(self._urls[0], path)

    def _get_from(self, url: str, path: str) -> dict[str, Any]:
        request, registry = urllib.request.Request(f"{url}/{path}"), f"the schema registry at {url}"
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            try:
                response = urllib.request.urlopen(request, timeout=self._timeout, context=self._tls)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                status, answer = response.status, _object(response.read())
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None) if isinstance(error, urllib.error.URLError) else error
            is_refusal = isinstance(reason, ssl.SSLError) and not isinstance(reason, _HANG_UPS)
            raise (KafkaError if is_refusal else RegistryAwayError)(
                f"cannot connect to {registry} ({reason})"
            ) from None
        if status == 200 and isinstance(answer.get("schema"), str):
            return answer
        if status >= 500 or status in _TRY_AGAIN:
            raise RegistryAwayError(f"{registry} answers with HTTP status {status}")
        if status in (401, 403):
            problem = "refused this login" if self._login else "needs a login"
            raise KafkaError(
                f"{registry} {problem} (HTTP status {status}); give basic.auth.user.info=USER:PASSWORD "
                "or bearer.auth.token in --kafka-config"
            )
        if status == 404 and answer.get("error_code") in _NOT_FOUND:
            raise LookupError(f"{registry} has no {path.partition('?')[0]}")
        raise KafkaError(f"{url} does not answer as a schema registry does (HTTP status {status})")


def _object(body: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(body)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
