"""What kafka-python's clients need around them: our errors in place of theirs, and a few repairs.

The repairs reach into the library, which is why its version has an upper bound.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import kafka.errors
from kafka import KafkaConsumer, TopicPartition

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.options import ClientOptions
from streambnc_connectors.kafka.records import Records

_TIMEOUT_MS = 6000  # with the program's own start, a dead broker is reported within 15 seconds


class UnavailableError(KafkaError):
    """The broker or the topic is away, and may come back."""


class MovedError(UnavailableError):
    """The offset being read is no longer in the log, or the log is another."""


class LeaderlessError(UnavailableError):
    def __init__(self, topic: str, partitions: Iterable[int]) -> None:
        numbers = sorted(partitions)
        which = "partition {} of topic {} has" if len(numbers) == 1 else "partitions {} of topic {} have"
        super().__init__(which.format(", ".join(map(str, numbers)), topic) + " no leader")


class NoTopicError(UnavailableError):
    def __init__(self, address: Address) -> None:
        super().__init__(f"Kafka at {address.brokers} has no topic {address.topic}")


# A broker that has just left the cluster is unknown to the client until its next look at the metadata.
PASSING_ERRORS = (kafka.errors.RetriableError, kafka.errors.UnknownBrokerIdError)


class _LastComplaint(logging.Handler):
    """kafka-python retries a refused connection, login or certificate, and tells only its log why."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.text = ""

    def emit(self, record: logging.LogRecord) -> None:
        found = re.search("Connection (?:failed|lost): (.+)", record.getMessage())
        if found and "Authentication" not in self.text:  # the hang-up that follows a refusal says less
            self.text = found[1]


@contextmanager
def explained(address: Address, options: ClientOptions, action: str = "read") -> Iterator[None]:
    """Turn the client's errors into ours. They are not chained, as their text may hold a secret."""
    complaint, client_log = _LastComplaint(), logging.getLogger("kafka")
    client_log.addHandler(complaint)
    try:
        yield
    except (kafka.errors.OffsetOutOfRangeError, kafka.errors.LogTruncationError):
        raise MovedError(f"an offset of topic {address.topic} is out of range") from None
    except kafka.errors.CorruptRecordError as error:
        raise KafkaError(f"{address}: {options.redact(error)}") from None
    except kafka.errors.TopicAuthorizationFailedError:
        raise KafkaError(f"this client is not authorized to {action} topic {address.topic}") from None
    except kafka.errors.GroupAuthorizationFailedError:
        raise KafkaError(f"this client is not authorized to use group {options.get('group_id')}") from None
    except PASSING_ERRORS:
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
        _hear_last_words(network._manager)
        return network

    try:
        client = client_class(**{**config, "kafka_client": make_network})
        assert network is not None
        yield client, network.cluster
    except BaseException:
        if (opened := client or network) is not None:
            opened.close()
        raise


def _hear_last_words(manager: Any) -> None:
    """A broker says why it refuses a login and hangs up. The client drops what comes with a hang-up."""
    build_transport = manager._build_transport

    async def build(*arguments: Any, **settings: Any) -> Any:
        transport = await build_transport(*arguments, **settings)
        receive = transport._sock_recv

        def receive_first() -> tuple[bytes, Any]:
            data, error = receive()
            return data, None if data else error  # the next read meets the closed socket again

        transport._sock_recv = receive_first
        return transport

    manager._build_transport = build


def repair_fetching(consumer: KafkaConsumer) -> None:
    """Mend how kafka-python 3.0 fetches from partitions that were assigned to it."""
    subscription = consumer._subscription
    # It reads nothing while the group's coordinator is away or forbidden, though only commits need that.
    consumer._coordinator.poll = lambda timeout_ms: True

    class InEpoch(Records):
        def __init__(self, offset: int, partition: TopicPartition, *rest: Any, **settings: Any) -> None:
            super().__init__(offset, partition, *rest, **settings)
            # Else an empty fetch forgets the leader epoch, the only evidence of a log that was cut.
            self.leader_epoch = subscription.assignment[partition].position.leader_epoch

    consumer._fetcher.PartitionRecords = InEpoch


def watch_readable_ends(consumer: KafkaConsumer, isolation: int) -> dict[int, int]:
    """Each partition's readable end, as fetches report it. kafka-python keeps only the high-water mark."""
    ends: dict[int, int] = {}
    parse = consumer._fetcher._parse_fetched_data

    def parse_and_note(fetch: Any) -> Any:
        data = fetch.partition_data
        if (end := data.last_stable_offset if isolation else data.high_watermark) >= 0:
            ends[fetch.topic_partition.partition] = end
        return parse(fetch)

    consumer._fetcher._parse_fetched_data = parse_and_note
    return ends
