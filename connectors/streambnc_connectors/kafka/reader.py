"""Raw messages from every partition of a topic: each once, through outages, with no silent gaps."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from typing import Any

from streambnc_connectors.errors import DataLossError, KafkaError
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.connection import Connection, MovedError, UnavailableError
from streambnc_connectors.kafka.cursor import Cursor
from streambnc_connectors.kafka.options import ClientOptions

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.25  # the longest that a message waits for its batch to fill
_PROBE_SECONDS = 2.0  # a dead broker looks like an idle topic, so this much silence earns a question
_UNWATCHED_SECONDS = 15.0  # after so long a pause in polling, the topic could have been replaced unseen
_RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 60.0


class TopicReader:
    """Assigns itself all partitions and joins no group: the caller's cursor alone records progress."""

    def __init__(
        self, address: Address, options: ClientOptions, *, until_end: bool, accept_data_loss: bool
    ) -> None:
        self._address, self._options = address, options
        self._until_end, self._accept_data_loss = until_end, accept_data_loss
        self._connection: Connection | None = None
        self._cursor = Cursor()
        self._ends: dict[int, int] = {}
        self._stops: dict[int, int] | None = None
        self._uncommitted: dict[int, int] = {}
        self._commits_fail = False
        self._last_heard = 0.0

    @property
    def lag(self) -> int:
        """The offsets still to read, as last heard."""
        return sum(max(0, self._ends.get(p, 0) - offset) for p, offset in self._cursor.offsets.items())

    def batches(self, cursor: Cursor, size: int) -> Iterator[list[Any]]:
        """Lists of at most `size` messages, with `cursor` moved past each. They are empty while idle."""
        self._cursor, self._stops = cursor, None
        self._align(self._connected())
        while not self._finished():
            messages: list[Any] = []
            try:
                self._gather(messages, size)
            except UnavailableError as trouble:
                yield messages
                yield from self._recover(trouble)
            else:
                yield messages

    def committed(self) -> dict[int, int]:
        """The offsets of the consumer group, if there is one."""
        return self._connected().committed() if self._options.get("group_id") else {}

    def commit(self, offsets: dict[int, int]) -> None:
        """Tell the consumer group, if there is one. A later commit makes up for one that fails."""
        self._uncommitted = offsets
        if not offsets or not self._options.get("group_id") or self._connection is None:
            return
        try:
            self._connection.commit(offsets)
            self._uncommitted, self._commits_fail = {}, False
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

    def _is_done(self, partition: int) -> bool:
        return self._stops is not None and self._cursor.offsets[partition] >= self._stops.get(partition, 0)

    def _gather(self, messages: list[Any], size: int) -> None:
        """Fill `messages` in place, so that those already behind the cursor survive an error."""
        connection, offsets = self._connected(), self._cursor.offsets
        if connection.partitions() - offsets.keys():
            self._align(connection)
        if time.monotonic() - self._last_heard > _UNWATCHED_SECONDS:
            self._align(connection)
        elif time.monotonic() - self._last_heard > _PROBE_SECONDS:
            self._probe(connection)
        deadline = time.monotonic() + _GATHER_SECONDS
        while len(messages) < size and not self._finished() and (left := deadline - time.monotonic()) > 0:
            for partition, polled in connection.poll(left, size - len(messages)).items():
                self._take(partition, polled, messages)
                if self._is_done(partition):
                    connection.pause(partition)
        for partition, offset in offsets.items():
            self._ends[partition] = max(self._ends.get(partition, 0), connection.high_water(partition))
            end = self._ends[partition] if self._stops is None else self._stops.get(partition, 0)
            if len(messages) < size and offset < end:  # what is left may be only transaction markers
                offsets[partition] = max(offset, min(connection.position(partition) or 0, end))

    def _take(self, partition: int, polled: list[Any], messages: list[Any]) -> None:
        self._last_heard = time.monotonic()
        if self._stops is not None and polled[-1].offset >= (stop := self._stops.get(partition, 0)):
            polled = [message for message in polled if message.offset < stop]
        if polled:
            messages += polled
            self._cursor.move_past(polled[-1])

    def _probe(self, connection: Connection) -> None:
        self._ends = connection.end_offsets(self._cursor.offsets)
        self._last_heard = time.monotonic()
        if any(offset > self._ends[partition] for partition, offset in self._cursor.offsets.items()):
            self._align(connection)

    def _recover(self, trouble: UnavailableError) -> Iterator[list[Any]]:
        """Connect afresh until it works. What comes back may be another log, so it is checked again."""
        began, reported = time.monotonic(), None
        while True:
            now = time.monotonic()
            if not isinstance(trouble, MovedError) and (not reported or now - reported > _REMINDER_SECONDS):
                log.warning("%s; waiting for it", trouble)
                reported = now
            self.close()
            time.sleep(_RETRY_SECONDS)
            try:
                self._align(self._connected())
                break
            except UnavailableError as error:
                trouble = error
            yield []
        if reported:
            log.info("Kafka is back after %.0f s; going on", time.monotonic() - began)
        self.commit(self._uncommitted)

    def _align(self, connection: Connection) -> None:
        """Check the cursor against the topic, take in new partitions, and read on from the cursor."""
        offsets, partitions = self._cursor.offsets, connection.partitions()
        if not partitions:
            raise UnavailableError(f"Kafka at {self._address.brokers} has no topic {self._address.topic}")
        first, end = connection.first_offsets(partitions), connection.end_offsets(partitions)
        if not offsets:
            offsets.update(end if self._options.get("auto_offset_reset") == "latest" else first)
        self._check_same_topic(connection, first, end)
        for partition in sorted(partitions - offsets.keys()):
            log.info("reading the new partition %d of topic %s", partition, self._address.topic)
            offsets[partition] = 0
        self._check_retention(first)
        self._ends, self._last_heard = end, time.monotonic()
        if self._until_end and self._stops is None:
            self._stops = dict(end)
        connection.read_from(offsets)
        for partition in filter(self._is_done, offsets):
            connection.pause(partition)

    def _check_same_topic(self, connection: Connection, first: dict[int, int], end: dict[int, int]) -> None:
        contradictions = self._cursor.contradictions(connection, first, end)
        if not contradictions:
            return
        self._lose(
            f"topic {self._address.topic} was recreated or truncated, or this is another cluster: "
            + _listed(contradictions.values()),
            "read it from its start",
        )
        # A partition whose marked message is still there was not recreated, and must not be read twice.
        marks, offsets = self._cursor.marks, self._cursor.offsets
        for partition in contradictions:
            marks.pop(partition, None)
            if partition in first:
                offsets[partition] = first[partition]
            else:
                del offsets[partition]
        self._stops = None

    def _check_retention(self, first: dict[int, int]) -> None:
        offsets = self._cursor.offsets
        gaps = {p: first[p] - offset for p, offset in sorted(offsets.items()) if offset < first[p]}
        if not gaps:
            return
        self._lose(
            f"{sum(gaps.values()):,} offsets of topic {self._address.topic} were deleted unread: "
            + _listed(
                f"partition {p} was read to {offsets[p]:,} but now starts at {first[p]:,}" for p in gaps
            ),
            "go on without them",
        )
        offsets.update({partition: first[partition] for partition in gaps})

    def _lose(self, what: str, remedy: str) -> None:
        if not self._accept_data_loss:
            raise DataLossError(f"{what}. Pass --accept-data-loss to {remedy}")
        log.warning("%s. Going on, as asked", what)


def _listed(facts: Iterable[str], most: int = 4) -> str:
    facts = list(facts)
    return "; ".join(facts[:most]) + (f"; and {len(facts) - most} more" if len(facts) > most else "")
