"""What a consumer and a producer share: their connection settings, and our errors in place of theirs."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import kafka.errors

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.options import ClientOptions

_TIMEOUT_MS = 6000  # with the program's own start, a dead broker is reported within 15 seconds


class UnavailableError(KafkaError):
    """The broker or the topic is away, and may come back."""


class LogChangedError(UnavailableError):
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
TRANSIENT_ERRORS = (kafka.errors.RetriableError, kafka.errors.UnknownBrokerIdError)


class _LastConnectionError(logging.Handler):
    """kafka-python retries a refused connection, login or certificate, and tells only its log why."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.text = ""

    def emit(self, record: logging.LogRecord) -> None:
        found = re.search("Connection (?:failed|lost): (.+)", record.getMessage())
        if found and "Authentication" not in self.text:  # the disconnect that follows a refusal says less
            self.text = found[1]


@contextmanager
def translated_errors(address: Address, options: ClientOptions, action: str = "read") -> Iterator[None]:
    """Turn the client's errors into ours. They are not chained, as their text may hold a secret."""
    last_error, client_log = _LastConnectionError(), logging.getLogger("kafka")
    client_log.addHandler(last_error)
    try:
        yield
    except (kafka.errors.OffsetOutOfRangeError, kafka.errors.LogTruncationError):
        raise LogChangedError(f"an offset of topic {address.topic} is out of range") from None
    except kafka.errors.CorruptRecordError as error:
        raise KafkaError(f"{address}: {options.redact(error)}") from None
    except kafka.errors.TopicAuthorizationFailedError:
        raise KafkaError(f"this client is not authorized to {action} topic {address.topic}") from None
    except kafka.errors.GroupAuthorizationFailedError:
        raise KafkaError(f"this client is not authorized to use group {options.get('group_id')}") from None
    except TRANSIENT_ERRORS:
        why = f" ({options.redact(last_error.text)})" if last_error.text else ""
        raise UnavailableError(f"cannot connect to Kafka at {address.brokers}{why}") from None
    except (kafka.errors.KafkaError, AssertionError, OSError, TypeError, ValueError) as error:
        raise KafkaError(f"{address}: {options.redact(error)}") from None
    finally:
        client_log.removeHandler(last_error)


def timeout_ms(options: ClientOptions) -> int:
    """How long to wait for any one answer."""
    return options.get("bootstrap_timeout_ms", _TIMEOUT_MS)


def client_config(client_class: Any, address: Address, options: ClientOptions) -> dict[str, Any]:
    return {
        "client_id": "streambnc",
        "metrics_enabled": False,
        **options.for_client(client_class),
        "bootstrap_servers": list(address.servers),
        "bootstrap_timeout_ms": timeout_ms(options),
    }
