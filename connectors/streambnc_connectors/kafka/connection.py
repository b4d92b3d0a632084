"""kafka-python's consumer, used so that no call can hang when the broker is away."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import kafka.errors
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.protocol.consumer import OffsetForLeaderEpochRequest

from streambnc_connectors.kafka import patches
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.client import (
    TRANSIENT_ERRORS,
    LeaderlessError,
    NoTopicError,
    client_config,
    timeout_ms,
    translated_errors,
)
from streambnc_connectors.kafka.options import ClientOptions

NO_EPOCH = -1
_RETRY_SECONDS = 0.1

_CONSUMER_DEFAULTS = {
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    "metadata_max_age_ms": 10_000,  # how soon a new partition is noticed
    "fetch_max_wait_ms": 200,  # any other request waits behind an idle fetch
    "reconnect_backoff_max_ms": 2000,  # how soon a broker that is back is noticed
}
# Any reset policy but "none" silently rewinds or skips, and the counts would be wrong.
_CONSUMER_FIXED = {"enable_auto_commit": False, "auto_offset_reset": "none"}
_NO_GROUP = {"group_id": None, "group_instance_id": None}


class Connection:
    """A topic, which is known to exist. Partitions are plain numbers here.

    One consumer reads, and has no group, or it would stop while the group's coordinator is away or forbidden.
    The other commits, and sees where partitions end beyond open transactions.
    """

    def __init__(self, address: Address, options: ClientOptions) -> None:
        self._address, self._options = address, options
        self.timeout_ms = timeout_ms(options)
        config = _CONSUMER_DEFAULTS | client_config(KafkaConsumer, address, options) | _CONSUMER_FIXED
        with self._translated_errors(), ExitStack() as stack:
            self._consumer, self._metadata = self._open(config | _NO_GROUP, stack)
            self._committer, _ = self._open(config | {"isolation_level": "read_uncommitted"}, stack)
        self.fetched_ends = patches.patch_fetcher(self._consumer)

    def _open(self, config: dict[str, Any], stack: ExitStack) -> tuple[KafkaConsumer, Any]:
        consumer, metadata = stack.enter_context(patches.connecting(KafkaConsumer, config))
        topic, deadline = self._address.topic, time.monotonic() + self.timeout_ms / 1000
        consumer.assign([TopicPartition(topic, 0)])
        while not metadata.partitions_for_topic(topic):
            metadata.request_update()  # each time: an answer already on its way would cancel it
            if topic in metadata.unauthorized_topics:
                raise kafka.errors.TopicAuthorizationFailedError
            if time.monotonic() > deadline:
                raise NoTopicError(self._address) if metadata.brokers() else kafka.errors.KafkaTimeoutError
            time.sleep(0.01)
        return consumer, metadata

    def partitions(self) -> set[int]:
        """As last fetched, like `leaderless` and `ids`. The client refreshes them in the background."""
        return self._metadata.partitions_for_topic(self._address.topic) or set()

    def leaderless(self) -> set[int]:
        leader = self._metadata.leader_for_partition
        return {named.partition for named in self._named(self.partitions()) if leader(named) == -1}

    def ids(self) -> dict[str, str]:
        """The ids of the cluster and the topic. A topic has none before Kafka 2.8."""
        ids = {"cluster": self._metadata.cluster_id, "topic": self._metadata.topic_id(self._address.topic)}
        return {kind: str(found) for kind, found in ids.items() if found}

    def refresh(self) -> None:
        """Fetch the partitions, their leaders and the ids now."""

        def fetch() -> None:
            done, update = threading.Event(), self._metadata.request_update()
            update.add_both(lambda _: done.set())
            if not done.wait(self.timeout_ms / 1000):
                raise kafka.errors.KafkaTimeoutError
            if update.failed():
                raise update.exception

        self._retried(fetch)

    def first_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(self._committer.beginning_offsets, partitions)

    def end_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        return self._offsets(self._committer.end_offsets, partitions)

    def readable_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """Where each partition ends, or where its first open transaction begins."""
        return self._offsets(self._consumer.end_offsets, partitions)

    def offsets_at(self, partitions: Collection[int], seconds: float) -> dict[int, int]:
        """Where each partition's first message from that time on is, or else its readable end."""
        offsets = self.readable_ends(partitions)
        # One at a time: among others, a partition that has just lost its leader would seem to have none.
        for named in self._named(partitions):
            with self._translated_errors():
                if found := self._consumer.offsets_for_times({named: seconds * 1000}, self.timeout_ms)[named]:
                    offsets[named.partition] = found.offset
        return offsets

    def epoch_end(self, partition: int, epoch: int) -> tuple[int, int]:
        """The offset and epoch at which the given leader epoch ends in today's log."""
        named = TopicPartition(self._address.topic, partition)

        def ask() -> tuple[int, int]:
            leader, now = (
                self._metadata.leader_for_partition(named),
                self._metadata.leader_epoch_for_partition(named),
            )
            if leader is None:
                raise kafka.errors.UnknownTopicOrPartitionError
            entry = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition(
                partition=partition, current_leader_epoch=NO_EPOCH if now is None else now, leader_epoch=epoch
            )
            request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(named.topic, [entry])])
            answer = patches.send(self._consumer, request, leader, self.timeout_ms).topics[0].partitions[0]
            if answer.error_code:
                raise kafka.errors.for_code(answer.error_code)
            if answer.end_offset < 0:  # from a leader that is out of date
                raise kafka.errors.StaleMetadata
            return answer.end_offset, answer.leader_epoch

        return self._retried(ask, [partition])

    def read_from(self, offsets: Mapping[int, int], epochs: Mapping[int, int]) -> None:
        """Read just these partitions, from these offsets. With an epoch, the broker checks the offset."""
        partitions = self._named(offsets)
        self._consumer.assign(partitions)
        self._consumer.resume(*partitions)
        for named in partitions:
            patches.seek(
                self._consumer, named, offsets[named.partition], epochs.get(named.partition, NO_EPOCH)
            )

    def pause(self, partition: int) -> None:
        self._consumer.pause(*self._named([partition]))

    def resume(self, partition: int) -> None:
        self._consumer.resume(*self._named([partition]))

    def poll(self, seconds: float, max_records: int) -> dict[int, list[Any]]:
        with self._translated_errors():
            polled = self._consumer.poll(max(1, int(seconds * 1000)), max_records)
        return {named.partition: messages for named, messages in polled.items()}

    def position(self, partition: int) -> tuple[int, int]:
        """The next offset to read, and its epoch. Unlike a message's, it passes over transaction markers."""
        return patches.position(self._consumer, *self._named([partition]))

    def high_water(self, partition: int) -> int:
        return self._consumer.highwater(*self._named([partition])) or 0

    def committed(self) -> dict[int, tuple[int, str]]:
        """The group's offsets, each with the note that was committed beside it."""
        with self._translated_errors():
            found = {
                named.partition: self._committer.committed(named, metadata=True, timeout_ms=self.timeout_ms)
                for named in self._named(self.partitions())
            }
        return {partition: (place.offset, place.metadata) for partition, place in found.items() if place}

    def commit(self, offsets: Mapping[int, tuple[int, str]]) -> None:
        places = {named: OffsetAndMetadata(*offsets[named.partition]) for named in self._named(offsets)}
        with self._translated_errors():
            self._committer.commit(places, self.timeout_ms)

    def close(self) -> None:
        for consumer in (self._consumer, self._committer):
            consumer.close(autocommit=False, timeout_ms=1000)

    def _offsets(self, list_offsets: Callable[..., Any], partitions: Collection[int]) -> dict[int, int]:
        def ask() -> dict[int, int]:
            try:
                found = list_offsets(self._named(partitions), self.timeout_ms)
            except KeyError:  # the client knows no leader for one of them
                raise kafka.errors.StaleMetadata from None
            return {named.partition: offset for named, offset in found.items()}

        return self._retried(ask, partitions)

    def _retried(self, ask: Callable[[], Any], partitions: Collection[int] = ()) -> Any:
        """Ask again while the leaders of these partitions move, up to the timeout."""
        deadline = time.monotonic() + self.timeout_ms / 1000
        with self._translated_errors():
            while True:
                if leaderless := self.leaderless().intersection(partitions):
                    raise LeaderlessError(self._address.topic, leaderless)
                try:
                    return ask()
                except TRANSIENT_ERRORS:
                    if not self.partitions():
                        raise NoTopicError(self._address) from None
                    if time.monotonic() > deadline:
                        raise
                self._metadata.request_update()
                time.sleep(_RETRY_SECONDS)

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._address.topic, partition) for partition in sorted(partitions)]

    def _translated_errors(self) -> Any:
        return translated_errors(self._address, self._options)
