"""A topic that receives rejects or predictions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import kafka.errors
from kafka import KafkaProducer

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka import patches
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.client import NoTopicError, client_config, timeout_ms, translated_errors
from streambnc_connectors.kafka.options import ClientOptions
from streambnc_connectors.pipeline.sinks import Records, Sink


class TopicSink(Sink):
    """It cannot take messages back, so a crash repeats those since the last commit, under the same keys."""

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        self.address, self._options = Address.parse(url), ClientOptions(options)
        self._failure: BaseException | None = None
        config = {
            "linger_ms": 20,
            "batch_size": 2**17,
            "max_block_ms": timeout_ms(self._options),
            **client_config(KafkaProducer, self.address, self._options),
        }
        with (
            translated_errors(self.address, self._options, "write to"),
            patches.connecting(KafkaProducer, config) as (self._producer, metadata),
        ):
            try:
                self._producer.partitions_for(self.address.topic)  # fail now, not at the first message
            except kafka.errors.KafkaTimeoutError:
                if metadata.brokers():
                    raise KafkaError(f"{NoTopicError(self.address)}, and did not create it") from None
                raise

    def __str__(self) -> str:
        return str(self.address)

    def write(self, records: Records) -> None:
        for key, message in records.messages():
            self.send(message, key)
        self.flush()  # the producer's own queue has no bound

    def send(self, value: bytes, key: bytes | None = None) -> None:
        try:
            self._producer.send(self.address.topic, value, key).add_errback(self._remember)
        except kafka.errors.KafkaError as error:
            self._remember(error)
            self._raise_failure()

    def flush(self) -> None:
        """Wait for every message, through an outage of up to delivery_timeout_ms."""
        wait_ms = self._producer.config["delivery_timeout_ms"] + timeout_ms(self._options)
        try:
            self._producer.flush(wait_ms / 1000)
        except kafka.errors.KafkaError as error:
            self._remember(error)
        self._raise_failure()

    def close(self) -> None:
        patches.close_producer(self._producer)

    def _remember(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def _raise_failure(self) -> None:
        # By name: when a client may write to no topic at all, the refusal comes inside a plain KafkaError.
        if "AuthorizationFailedError" in repr(self._failure):
            raise KafkaError(f"this client is not authorized to write to topic {self.address.topic}")
        if self._failure is not None:
            raise KafkaError(
                f"cannot write to {self.address}: {self._options.redact(self._failure)}"
            ) from None
