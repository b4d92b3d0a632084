"""One kafka-python consumer, used so that no call can hang when the broker is away."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import kafka.errors
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.protocol.consumer import (
    IsolationLevel,
    ListOffsetsRequest,
    OffsetForLeaderEpochRequest,
    OffsetSpec,
)

from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.client import (
    PASSING_ERRORS,
    LeaderlessError,
    NoTopicError,
    connecting,
    explained,
    repair_fetching,
    timeout_ms,
    watch_readable_ends,
)
from streambnc_connectors.kafka.options import ClientOptions

NO_EPOCH = -1
_RETRY_SECONDS = 0.1

_CONSUMER_DEFAULTS = {
    "client_id": "streambnc",
    "isolation_level": "read_committed",
    "allow_auto_create_topics": False,
    "metadata_max_age_ms": 10_000,  # how soon a new partition is noticed
    "fetch_max_wait_ms": 200,  # any other request waits behind an idle fetch
    "reconnect_backoff_max_ms": 2000,  # how soon a broker that is back is noticed
    "metrics_enabled": False,
}
# Any reset policy but "none" silently rewinds or skips, and the counts would be wrong.
_CONSUMER_FIXED = {"enable_auto_commit": False, "auto_offset_reset": "none"}


class Connection:
    """A consumer of one topic, which is known to exist. Partitions are plain numbers here."""

    def __init__(self, address: Address, options: ClientOptions) -> None:
        self._address, self._options = address, options
        self.timeout_ms = timeout_ms(options)
        config = {**_CONSUMER_DEFAULTS, **options.for_client(KafkaConsumer), **_CONSUMER_FIXED}
        self._isolation = IsolationLevel.build_from(config["isolation_level"])
        with self._explained(), connecting(KafkaConsumer, config, address, options) as (consumer, metadata):
            self._consumer, self._metadata = consumer, metadata
            repair_fetching(consumer)
            self.fetched_ends = watch_readable_ends(consumer, self._isolation)
            self._find_topic()

    def _find_topic(self) -> None:
        topic, deadline = self._address.topic, time.monotonic() + self.timeout_ms / 1000
        self._consumer.assign([TopicPartition(topic, 0)])
        while not self.partitions():
            self._metadata.request_update()  # each time: an answer already on its way would cancel it
            if topic in self._metadata.unauthorized_topics:
                raise kafka.errors.TopicAuthorizationFailedError
            if time.monotonic() > deadline:
                if self._metadata.brokers():
                    raise NoTopicError(self._address)
                raise kafka.errors.KafkaTimeoutError
            time.sleep(0.01)

    def partitions(self) -> set[int]:
        """As last heard, like `leaderless` and `ids`. The client refreshes them in the background."""
        return self._metadata.partitions_for_topic(self._address.topic) or set()

    def leaderless(self) -> set[int]:
        leader = self._metadata.leader_for_partition
        return {named.partition for named in self._named(self.partitions()) if leader(named) == -1}

    def ids(self) -> dict[str, str]:
        """The ids of the cluster and the topic. A topic has none before Kafka 2.8."""
        ids = {"cluster": self._metadata.cluster_id, "topic": self._metadata.topic_id(self._address.topic)}
        return {kind: str(found) for kind, found in ids.items() if found}

    def refresh(self) -> None:
        """Hear the partitions, their leaders and the ids now."""
        self._retried(lambda: self._awaited(self._metadata.request_update()))

    def first_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        return self._list_offsets(partitions, OffsetSpec.EARLIEST, IsolationLevel.READ_UNCOMMITTED)

    def end_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        return self._list_offsets(partitions, OffsetSpec.LATEST, IsolationLevel.READ_UNCOMMITTED)

    def readable_ends(self, partitions: Collection[int]) -> dict[int, int]:
        """Where each partition ends, or where its first open transaction begins."""
        return self._list_offsets(partitions, OffsetSpec.LATEST, self._isolation)

    def offsets_at(self, partitions: Collection[int], seconds: float) -> dict[int, int]:
        """Where each partition's first message from that time on is, or else its readable end."""
        ends = self.readable_ends(partitions)
        found = self._list_offsets(partitions, int(seconds * 1000), self._isolation)
        return {p: end if found[p] < 0 else found[p] for p, end in ends.items()}

    def epoch_ends(self, epochs: Mapping[int, int]) -> dict[int, tuple[int, int]]:
        """For each partition, the offset and epoch at which the given leader epoch ends in today's log."""

        def request(leader_epochs: dict[int, int]) -> Any:
            entry = OffsetForLeaderEpochRequest.OffsetForLeaderTopic.OffsetForLeaderPartition
            entries = [
                entry(partition=partition, current_leader_epoch=now, leader_epoch=epochs[partition])
                for partition, now in leader_epochs.items()
            ]
            return OffsetForLeaderEpochRequest(replica_id=-1, topics=[(self._address.topic, entries)])

        def ask() -> dict[int, tuple[int, int]]:
            answers = self._ask_leaders(epochs, request)
            if any(answer.end_offset < 0 for answer in answers):  # from a leader that is out of date
                raise kafka.errors.StaleMetadata
            return {answer.partition: (answer.end_offset, answer.leader_epoch) for answer in answers}

        return self._retried(ask)

    def read_from(self, offsets: Mapping[int, int], epochs: Mapping[int, int]) -> None:
        """Read just these partitions, from these offsets. With an epoch, the broker checks the offset."""
        partitions = self._named(offsets)
        self._consumer.assign(partitions)
        self._consumer.resume(*partitions)
        for named in partitions:
            place = OffsetAndMetadata(offsets[named.partition], "", epochs.get(named.partition, NO_EPOCH))
            self._consumer._subscription.seek(named, place)

    def pause(self, partition: int) -> None:
        self._consumer.pause(*self._named([partition]))

    def resume(self, partition: int) -> None:
        self._consumer.resume(*self._named([partition]))

    def poll(self, seconds: float, max_records: int) -> dict[int, list[Any]]:
        with self._explained():
            polled = self._consumer.poll(max(1, int(seconds * 1000)), max_records)
        return {named.partition: messages for named, messages in polled.items()}

    def position(self, partition: int) -> tuple[int, int]:
        """The next offset to read, and its epoch. Unlike a message's, it passes over transaction markers."""
        place = self._consumer._subscription.position(*self._named([partition]))
        return place.offset, place.leader_epoch

    def high_water(self, partition: int) -> int:
        return self._consumer.highwater(*self._named([partition])) or 0

    def committed(self) -> dict[int, tuple[int, str]]:
        """The group's offsets, each with the note that was committed beside it."""
        with self._explained():
            found = {
                named.partition: self._consumer.committed(named, metadata=True, timeout_ms=self.timeout_ms)
                for named in self._named(self.partitions())
            }
        return {partition: (place.offset, place.metadata) for partition, place in found.items() if place}

    def commit(self, offsets: Mapping[int, tuple[int, str]]) -> None:
        places = {named: OffsetAndMetadata(*offsets[named.partition]) for named in self._named(offsets)}
        with self._explained():
            self._consumer.commit(places, self.timeout_ms)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)

    def _list_offsets(self, partitions: Collection[int], which: int, isolation: int) -> dict[int, int]:
        """The client's own calls know one isolation level, and raise KeyError on a leaderless partition."""

        def request(leader_epochs: dict[int, int]) -> Any:
            entry = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition
            entries = [
                entry(partition_index=partition, current_leader_epoch=now, timestamp=which)
                for partition, now in leader_epochs.items()
            ]
            return ListOffsetsRequest(isolation_level=isolation, topics=[(self._address.topic, entries)])

        answers = self._retried(lambda: self._ask_leaders(partitions, request))
        return {answer.partition_index: answer.offset for answer in answers}

    def _ask_leaders(self, partitions: Iterable[int], request: Callable[[dict[int, int]], Any]) -> list[Any]:
        """Send each leader the request made from its partitions and their epochs; an answer for each."""
        by_leader: dict[int, dict[int, int]] = defaultdict(dict)
        for named in self._named(partitions):
            if (leader := self._metadata.leader_for_partition(named)) is None:
                raise kafka.errors.UnknownTopicOrPartitionError
            epoch = self._metadata.leader_epoch_for_partition(named)
            by_leader[leader][named.partition] = NO_EPOCH if epoch is None else epoch
        if -1 in by_leader:
            raise LeaderlessError(self._address.topic, by_leader[-1])
        manager = self._consumer._manager

        async def send_all() -> list[Any]:  # on the client's own thread
            return [manager.send(request(epochs), leader) for leader, epochs in by_leader.items()]

        answers = [
            answer for sent in manager.run(send_all) for answer in self._awaited(sent).topics[0].partitions
        ]
        for answer in answers:
            if answer.error_code:
                raise kafka.errors.for_code(answer.error_code)
        return answers

    def _awaited(self, future: Any) -> Any:
        manager = self._consumer._manager
        return manager.run(manager.wait_for, future, self.timeout_ms)

    def _retried(self, ask: Callable[[], Any]) -> Any:
        """Ask again while leaders move, up to the timeout."""
        deadline = time.monotonic() + self.timeout_ms / 1000
        with self._explained():
            while True:
                try:
                    return ask()
                except PASSING_ERRORS:
                    if not self.partitions():
                        raise NoTopicError(self._address) from None
                    if time.monotonic() > deadline:
                        raise
                self._metadata.request_update()
                time.sleep(_RETRY_SECONDS)

    def _named(self, partitions: Iterable[int]) -> list[TopicPartition]:
        return [TopicPartition(self._address.topic, partition) for partition in sorted(partitions)]

    def _explained(self) -> Any:
        return explained(self._address, self._options)
