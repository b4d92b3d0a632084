"""One kafka-python consumer, used so that no call can hang when the broker is away."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import kafka.errors
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.options import ClientOptions

_TIMEOUT_MS = 6000  # with the program's own start, a dead broker is reported within 15 seconds

_CONSUMER_DEFAULTS = {
    "client_id": "streambnc",
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    "metadata_max_age_ms": 10_000,  # how soon a new partition is noticed
    "fetch_max_wait_ms": 200,  # any other request waits behind an idle fetch
    "metrics_enabled": False,
}
# Any reset policy but "none" silently rewinds or skips, and the counts would be wrong.
_CONSUMER_FIXED = {"enable_auto_commit": False, "auto_offset_reset": "none"}


class UnavailableError(KafkaError):
    """The broker or the topic is away, and may come back."""


class MovedError(UnavailableError):
    """The offset being read is no longer in the log."""


class _LastComplaint(logging.Handler):
    """kafka-python retries a refused connection, login or certificate, and tells only its log why."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search("Connection (?:failed|lost): (.+)", record.getMessage()):
            self.text = found[1]


@contextmanager
def explained(address: Address, options: ClientOptions) -> Iterator[None]:
    """Turn the client's errors into ours. They are not chained, as their text may hold a secret."""
    complaint, client_log = _LastComplaint(), logging.getLogger("kafka")
    client_log.addHandler(complaint)
    try:
        yield
    except (kafka.errors.OffsetOutOfRangeError, kafka.errors.LogTruncationError):
        raise MovedError(f"an offset of topic {address.topic} is out of range") from None
    except kafka.errors.CorruptRecordError as error:
        raise KafkaError(f"{address}: {options.redact(error)}") from None
    except kafka.errors.RetriableError:
        why = f" ({options.redact(complaint.text)})" if complaint.text else ""
        raise UnavailableError(f"cannot connect to Kafka at {address.brokers}{why}") from None
    except (kafka.errors.KafkaError, AssertionError, OSError, TypeError, ValueError) as error:
        raise KafkaError(f"{address}: {options.redact(error)}") from None
    finally:
        client_log.removeHandler(complaint)


def timeout_ms(options: ClientOptions) -> int:
    """How long to wait for any one answer."""
    return options.get("bootstrap_timeout_ms", _TIMEOUT_MS)


@contextmanager
def connecting(
    client_class: Any, config: dict[str, Any], address: Address, options: ClientOptions
) -> Iterator[tuple[Any, Any]]:
    """A new consumer or producer and its metadata, for a block that checks them.

    Holding the network client gets round three faults of kafka-python 3.0: a constructor that fails leaves
    its thread running, partitions_for_topic() has no timeout, and allow_auto_create_topics has no effect.
    """
    config = {
        **config,
        "bootstrap_servers": list(address.servers),
        "bootstrap_timeout_ms": timeout_ms(options),
    }
    network_class = config.get("kafka_client", client_class.DEFAULT_CONFIG["kafka_client"])
    client = network = None

    def make_network(**settings: Any) -> Any:
        nonlocal network
        network = network_class(**settings)
        network.cluster.config["allow_auto_create_topics"] = settings["allow_auto_create_topics"]
        return network

    try:
        client = client_class(**{**config, "kafka_client": make_network})
        assert network is not None
        yield client, network.cluster
    except BaseException:
        if (opened := client or network) is not None:
            opened.close()
        raise


class Connection:
    """A consumer of one topic, which is known to exist. Partitions are plain numbers here."""

    def __init__(self, address: Address, options: ClientOptions) -> None:
        self._address, self._options = address, options
        self.timeout_ms = timeout_ms(options)
        config = {**_CONSUMER_DEFAULTS, **options.for_client(KafkaConsumer), **_CONSUMER_FIXED}
        with self._explained(), connecting(KafkaConsumer, config, address, options) as (consumer, metadata):
            self._consumer, self._metadata = consumer, metadata
            self._find_topic()

    def _find_topic(self) -> None:
        topic, deadline = self._address.topic, time.monotonic() + self.timeout_ms / 1000
        self._consumer.assign([TopicPartition(topic, 0)])
        while not self.partitions():
            self._metadata.request_update()  # each time: an answer already on its way would cancel it
            if topic in self._metadata.unauthorized_topics:
                raise KafkaError(f"this client is not authorized to read topic {topic}")
            if time.monotonic() > deadline:
                if self._metadata.brokers():
                    raise UnavailableError(f"Kafka at {self._address.brokers} has no topic {topic}")
                raise kafka.errors.KafkaTimeoutError
            time.sleep(0.01)

    def partitions(self) -> set[int]:
        """As last heard; the client refreshes them in the background."""
        return self._metadata.partitions_for_topic(self._address.topic) or set()

    def first_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        with self._explained():
            return _by_number(self._consumer.beginning_offsets(self._named(partitions), self.timeout_ms))

    def end_offsets(self, partitions: Iterable[int]) -> dict[int, int]:
        with self._explained():
            return _by_number(self._consumer.end_offsets(self._named(partitions), self.timeout_ms))

    def read_from(self, offsets: Mapping[int, int]) -> None:
        """Read just these partitions, from these offsets."""
        partitions = self._named(offsets)
        self._consumer.assign(partitions)
        self._consumer.resume(*partitions)
        for partition in partitions:
            self._consumer.seek(partition, offsets[partition.partition])

    def pause(self, partition: int) -> None:
        self._consumer.pause(*self._named([partition]))

    def poll(self, seconds: float, max_records: int) -> dict[int, list[Any]]:
        with self._explained():
            return _by_number(self._consumer.poll(max(1, int(seconds * 1000)), max_records))

    def position(self, partition: int) -> int | None:
        """The next offset to read. Unlike the messages' offsets, it passes over transaction markers."""
        with self._explained():
            return self._consumer.position(*self._named([partition]), self.timeout_ms)

    def high_water(self, partition: int) -> int:
        return self._consumer.highwater(*self._named([partition])) or 0

    def committed(self) -> dict[int, int]:
        with self._explained():
            offsets = {
                partition.partition: self._consumer.committed(partition, timeout_ms=self.timeout_ms)
                for partition in self._named(self.partitions())
            }
        return {partition: offset for partition, offset in offsets.items() if offset is not None}

    def commit(self, offsets: Mapping[int, int]) -> None:
        named = {
            partition: OffsetAndMetadata(offsets[partition.partition]) for partition in self._named(offsets)
        }
        with self._explained():
            self._consumer.commit(named, self.timeout_ms)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._address.topic, partition) for partition in sorted(partitions)]

    def _explained(self) -> Any:
        return explained(self._address, self._options)


def _by_number(by_partition: Mapping[TopicPartition, Any]) -> dict[int, Any]:
    return {partition.partition: value for partition, value in by_partition.items()}
