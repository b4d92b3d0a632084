"""Raw messages from every partition of a topic: each once, through outages, with no silent gaps."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator
from typing import Any

from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.client import LeaderlessError, LogChangedError, NoTopicError, UnavailableError
from streambnc_connectors.kafka.connection import Connection
from streambnc_connectors.kafka.cursor import Cursor
from streambnc_connectors.kafka.losses import LossCheck
from streambnc_connectors.kafka.options import ClientOptions
from streambnc_connectors.kafka.waiting import RETRY_SECONDS, Wait

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.25  # the longest that a message waits for its batch to fill
_PROBE_SECONDS = 2.0  # a dead broker looks like an idle topic, so this much silence prompts a request
_BUSY_PROBE_SECONDS = 30.0  # and one silent broker among busy ones makes no silence at all
_RECOMMIT_SECONDS = 60.0  # a broker forgets old commits of a group with no members, by default after a week
_STALE_SECONDS = 15.0  # after so long a pause in polling, a topic with no id may be another


class TopicReader:
    """Assigns itself all partitions and joins no group: the caller's cursor alone records progress."""

    def __init__(
        self, address: Address, options: ClientOptions, *, until_end: bool, accept_data_loss: bool
    ) -> None:
        self._address, self._options = address, options
        self._until_end, self._accept_data_loss = until_end, accept_data_loss
        self._connection: Connection | None = None
        self._cursor = Cursor()
        self._checked: set[int] = set()  # the partitions being read; the others had no leader
        self._ends: dict[int, int] = {}
        self._stops: dict[int, int] | None = None
        self._blocked: dict[int, int] = {}  # the offsets past each stop, behind an open transaction
        self._last_commit, self._committed_at = Cursor(), 0.0
        self._commits_fail = False
        self._last_response = self._last_probed = 0.0
        self._wait = Wait("Kafka")
        self._is_verified = False
        self._paused: set[int] = set()
        self._batch_seconds = _BATCH_SECONDS

    @property
    def lag(self) -> int:
        """The offsets still to read, as last fetched."""
        return sum(max(0, self._ends.get(p, 0) - offset) for p, offset in self._cursor.offsets.items())

    def behind(self) -> set[int] | None:
        """The partitions that may have more to read now, or None while the topic cannot be reached."""
        if not self._is_verified or self._connection is None:
            return None
        ends = self._stops if self._stops is not None else self._ends | self._connection.fetched_ends
        unread = {p for p, offset in self._cursor.offsets.items() if offset < ends.get(p, 0)}
        return unread if self._stops is not None else unread | self._connection.leaderless()

    def pace(self, paused: Collection[int], seconds: float) -> None:
        """Leave these partitions out of the next batches, and wait this long for each to fill."""
        if self._is_verified and self._connection is not None:
            paused = self._checked.intersection(paused)
            for partition in paused - self._paused:
                self._connection.pause(partition)
            for partition in self._paused - paused:
                if not self._is_done(partition):
                    self._connection.resume(partition)
            self._paused = paused
        self._batch_seconds = seconds

    def skip(self, cursor: Cursor, seconds: float) -> int:
        """Move `cursor` past the messages from before that time, and return by how many offsets."""
        connection, n_skipped = self._connected(), 0
        for partition, offset in connection.offsets_at(connection.partitions(), seconds).items():
            if (gap := offset - cursor.offsets.get(partition, 0)) > 0:
                cursor.place(partition, offset)
                n_skipped += gap
        return n_skipped

    def batches(self, cursor: Cursor, size: int) -> Iterator[list[Any]]:
        """Lists of at most `size` messages, with `cursor` moved past each. They are empty while idle."""
        self._cursor, self._stops = cursor, None
        connection = self._connected()  # a wrong address is an error, and whatever follows is an outage
        try:
            self._verify_and_seek(connection)
        except UnavailableError as outage:
            yield from self._reconnect(outage)
        while not self._finished():
            messages: list[Any] = []
            try:
                self._fill_batch(messages, size)
            except UnavailableError as outage:
                self._is_verified = False
                yield messages
                yield from self._reconnect(outage)
            else:
                yield messages
                if time.monotonic() - self._committed_at > _RECOMMIT_SECONDS:
                    self._commit_again()
        if self._blocked:
            log.warning(
                "stopped before an open transaction in topic %s (partition %s): %s later offsets can be read "
                "only once it has committed or aborted",
                self._address.topic,
                ", ".join(map(str, self._blocked)),
                f"{sum(self._blocked.values()):,}",
            )

    def committed(self) -> Cursor:
        """Where the consumer group stands, if there is one."""
        return Cursor.from_commits(self._connected().committed() if self._options.get("group_id") else {})

    def commit(self, cursor: Cursor) -> None:
        """Tell the consumer group, if there is one. A later commit makes up for one that fails."""
        self._last_commit, self._committed_at = cursor, time.monotonic()
        if not cursor.offsets or not self._options.get("group_id") or self._connection is None:
            return
        try:
            self._connection.commit(cursor.to_commits())
            self._commits_fail = False
        except KafkaError as error:
            if not self._commits_fail:
                log.warning(
                    "offsets were not committed to group %s: %s", self._options.get("group_id"), error
                )
            self._commits_fail = True

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _connected(self) -> Connection:
        if self._connection is None:
            self._connection = Connection(self._address, self._options)
        return self._connection

    def _finished(self) -> bool:
        return self._stops is not None and all(self._is_done(partition) for partition in self._stops)

    def _is_reading(self) -> bool:
        return self._stops is None or not all(map(self._is_done, self._stops.keys() - self._paused))

    def _is_done(self, partition: int) -> bool:
        return self._stops is not None and self._cursor.offsets[partition] >= self._stops.get(partition, 0)

    def _fill_batch(self, messages: list[Any], size: int) -> None:
        """Fill `messages` in place, so that those already behind the cursor survive an error."""
        connection = self._connected()
        self._check_topic(connection)
        deadline = time.monotonic() + self._batch_seconds
        while len(messages) < size and self._is_reading() and (left := deadline - time.monotonic()) > 0:
            by_partition = connection.poll(left, size - len(messages))
            if connection.ids() != self._cursor.ids:  # a fetch names its topic, and may have met a new one
                raise LogChangedError(f"topic {self._address.topic} has changed")
            for partition, polled in by_partition.items():
                self._append(partition, polled, messages)
                if self._is_done(partition):
                    connection.pause(partition)
        for partition in self._checked:
            self._ends[partition] = max(self._ends[partition], connection.high_water(partition))
            # What lies between the last message and the position is markers and aborted messages.
            offset, epoch = connection.position(partition)
            if self._stops is not None:
                offset = min(offset, self._stops.get(partition, 0))
            if offset > self._cursor.offsets[partition]:
                self._cursor.place(partition, offset, epoch)

    def _append(self, partition: int, polled: list[Any], messages: list[Any]) -> None:
        self._last_response = time.monotonic()
        if self._stops is not None and polled[-1].offset >= (stop := self._stops.get(partition, 0)):
            polled = [message for message in polled if message.offset < stop]
        if polled:
            messages += polled
            self._cursor.move_past(polled[-1])

    def _check_topic(self, connection: Connection) -> None:
        """Notice what polling does not tell: new partitions, lost leaders, a dead broker, another log."""
        silence = time.monotonic() - self._last_response
        is_stale = silence > _STALE_SECONDS and "topic" not in self._cursor.ids
        if is_stale or connection.partitions() - connection.leaderless() - self._checked:
            self._verify_and_seek(connection)
        elif silence > _PROBE_SECONDS or time.monotonic() - self._last_probed > _BUSY_PROBE_SECONDS:
            connection.refresh()
            ends = connection.end_offsets(self._checked - connection.leaderless())
            self._ends |= ends
            self._last_response = self._last_probed = time.monotonic()
            if connection.ids() != self._cursor.ids or any(self._cursor.offsets[p] > ends[p] for p in ends):
                self._verify_and_seek(connection)
        if leaderless := connection.leaderless():
            self._wait.report(LeaderlessError(self._address.topic, leaderless))
        else:
            self._wait.end()

    def _reconnect(self, outage: UnavailableError) -> Iterator[list[Any]]:
        """Connect afresh until it works. What comes back may be another log, so it is checked again."""
        while True:
            if not isinstance(outage, LogChangedError):
                self._wait.report(outage)
            self.close()
            time.sleep(RETRY_SECONDS)
            try:
                self._verify_and_seek(self._connected())
                break
            except UnavailableError as error:
                outage = error
            yield []
        self._commit_again()

    def _commit_again(self) -> None:
        if self._last_commit.ids == self._cursor.ids:
            self.commit(self._last_commit)

    def _verify_and_seek(self, connection: Connection) -> None:
        """Check the cursor against the topic, take in new partitions, and read on from the cursor."""
        cursor, topic = self._cursor, self._address.topic
        self._is_verified = False
        ids, partitions, leaderless = connection.ids(), connection.partitions(), connection.leaderless()
        if not partitions:
            raise NoTopicError(self._address)
        is_same_topic = "topic" in ids and ids == cursor.ids
        # A topic that is known can be read in part. To tell which it is, or where it ends, takes all of it.
        needs_all = not is_same_topic or (self._until_end and self._stops is None)
        if leaderless == partitions or (leaderless and needs_all):
            raise LeaderlessError(topic, leaderless)
        partitions -= leaderless
        check = LossCheck(connection, topic, cursor, partitions, self._accept_data_loss)
        if not cursor.offsets:
            is_latest = self._options.get("auto_offset_reset") == "latest"
            cursor.offsets |= connection.readable_ends(partitions) if is_latest else check.first
        if is_same_topic:
            check.check_truncation()
        else:
            check.check_replacement(ids)
        for partition in sorted(partitions - cursor.offsets.keys()):
            log.info("reading the new partition %d of topic %s", partition, topic)
            cursor.place(partition, 0)
        check.check_retention()
        if check.has_rewound:
            self._stops = None
        if self._until_end and self._stops is None:
            stops = connection.readable_ends(partitions | leaderless)
            self._blocked = {
                p: check.end[p] - stops[p] for p in sorted(partitions) if check.end[p] > stops[p]
            }
            self._stops = stops
        self._ends |= check.end
        self._checked, self._last_response = partitions, time.monotonic()
        self._last_probed = self._last_response
        connection.read_from(
            {partition: cursor.offsets[partition] for partition in partitions}, cursor.epochs
        )
        for partition in filter(self._is_done, partitions):
            connection.pause(partition)
        self._is_verified, self._paused = True, set()
