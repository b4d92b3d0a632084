"""Addresses of the form kafka://host:port/topic."""

from __future__ import annotations

import re
from dataclasses import dataclass

from streambnc_connectors.errors import KafkaError

SCHEME = "kafka://"
_DEFAULT_PORT = 9092
_SERVER = re.compile(r"(?P<host>[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(?P<port>\d{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)


@dataclass(frozen=True)
class Address:
    servers: tuple[str, ...]
    topic: str

    @classmethod
    def parse(cls, url: str) -> Address:
        # The errors do not repeat the address: one that is malformed may hold a password.
        if "@" in url or "?" in url:
            raise KafkaError("a Kafka address takes no credentials or options; use --kafka-option for them")
        hosts, _, topic = url.removeprefix(SCHEME).removesuffix("/").partition("/")
        if not url.startswith(SCHEME) or not _TOPIC.fullmatch(topic) or topic in (".", ".."):
            raise KafkaError("a Kafka address is kafka://host:port/topic, with one topic")
        return cls(tuple(_server(host) for host in hosts.split(",")), topic)

    @property
    def brokers(self) -> str:
        return ",".join(self.servers)

    def __str__(self) -> str:
        return f"{SCHEME}{self.brokers}/{self.topic}"


def _server(text: str) -> str:
    match = _SERVER.fullmatch(text)
    if not match or not 0 < (port := int(match["port"] or _DEFAULT_PORT)) < 2**16:
        raise KafkaError("a Kafka address is kafka://host:port/topic; separate several brokers with commas")
    return f"{match['host']}:{port}"
