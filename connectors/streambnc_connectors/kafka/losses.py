"""Whether a topic still holds what a cursor has read and is to read next, and where to go on if not."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterable

from streambnc.errors import first_few
from streambnc_connectors.errors import DataLossError
from streambnc_connectors.kafka.connection import Connection
from streambnc_connectors.kafka.cursor import Cursor, checksum

log = logging.getLogger(__name__)


class LossCheck:
    """One look at some partitions. A loss is raised, or if it is accepted, logged and stepped over."""

    def __init__(
        self, connection: Connection, topic: str, cursor: Cursor, partitions: Collection[int], accept: bool
    ) -> None:
        self._connection, self._topic, self._cursor, self._accept = connection, topic, cursor, accept
        self.first, self.end = connection.first_offsets(partitions), connection.end_offsets(partitions)
        self.has_rewound = False

    def check_truncation(self) -> None:
        """In the same topic, an unclean election can have replaced the end of a partition."""
        cursor = self._cursor
        offsets = {p: offset for p, offset in cursor.offsets.items() if p in self.end}
        # Where today's log agrees with the one that was read, up to. The broker can tell from an epoch.
        common: dict[int, tuple[int, int | None]] = {p: (self.end[p], None) for p in offsets}
        for partition, is_same in self._reread(offsets.keys() - cursor.epochs.keys()).items():
            if not is_same:
                common[partition] = (cursor.marks[partition][0], None)
        common |= {
            p: self._connection.epoch_end(p, epoch) for p, epoch in cursor.epochs.items() if p in offsets
        }
        cut = {p: place for p, place in sorted(common.items()) if place[0] < offsets[p]}
        if not cut:
            return
        self._report_loss(
            f"topic {self._topic} was truncated, as by an unclean leader election, and lost messages that "
            "had been read: "
            + _listed(f"partition {p} was read to {offsets[p]:,} but cut at {cut[p][0]:,}" for p in cut),
            "go on from the cut",
        )
        for partition, place in cut.items():
            self._rewind(partition, *place)

    def check_replacement(self, ids: dict[str, str]) -> None:
        """The ids differ from the cursor's, or cannot be compared. This needs every partition."""
        cursor = self._cursor
        evidence = {}
        for p, offset in cursor.offsets.items():
            if p not in self.end:
                evidence[p] = f"partition {p} was read to offset {offset:,} but is gone"
            elif offset > self.end[p]:
                evidence[p] = f"partition {p} was read to offset {offset:,} but now ends at {self.end[p]:,}"
        marks = self._reread(cursor.offsets.keys() - evidence.keys())
        for p in (p for p, is_same in marks.items() if not is_same):
            at = cursor.marks[p][0]
            evidence[p] = f"partition {p} holds another message at offset {at:,} than the one that was read"
        facts = [evidence[partition] for partition in sorted(evidence)]
        lost = set(evidence)
        changed = [kind for kind in ids if cursor.ids.get(kind, ids[kind]) != ids[kind]]
        # A mirror that keeps offsets has other ids but the very same messages, which must not count twice.
        is_copy = any(marks.values()) and not evidence
        if changed and not is_copy and any(cursor.offsets.values()):
            facts.insert(0, f"its {changed[0]} id is {ids[changed[0]]}, and was {cursor.ids[changed[0]]}")
            lost = {partition for partition in cursor.offsets if not marks.get(partition)}
        if lost:
            self._report_loss(
                f"topic {self._topic} was recreated or truncated, or this is another cluster: "
                + _listed(facts),
                "read it from its start",
            )
        for partition in lost:
            self._rewind(partition, self.first.get(partition, 0))
            if partition not in self.first:
                del cursor.offsets[partition]
        cursor.ids, cursor.epochs = ids, {}

    def check_retention(self) -> None:
        offsets, first = self._cursor.offsets, self.first
        gaps = {p: first[p] - offsets[p] for p in sorted(first) if offsets[p] < first[p]}
        if not gaps:
            return
        self._report_loss(
            f"{sum(gaps.values()):,} offsets of topic {self._topic} were deleted unread: "
            + _listed(
                f"partition {p} was read to {offsets[p]:,} but now starts at {first[p]:,}" for p in gaps
            ),
            "go on without them",
        )
        for partition in gaps:
            self._cursor.place(partition, first[partition])

    def _reread(self, partitions: Iterable[int]) -> dict[int, bool]:
        """Whether each marked message is the one that was read. One that has been removed proves nothing."""
        connection, marks = self._connection, self._cursor.marks
        waiting = {p for p in partitions if p in marks and self.first[p] <= marks[p][0] < self.end[p]}
        if waiting:
            connection.read_from({partition: marks[partition][0] for partition in waiting}, epochs={})
        verdicts, deadline = {}, time.monotonic() + connection.timeout_ms / 1000
        while waiting and time.monotonic() < deadline:
            for partition, (message,) in connection.poll(0.2, max_records=1).items():
                if message.offset == marks[partition][0]:
                    verdicts[partition] = checksum(message) == marks[partition][1]
                connection.pause(partition)
                waiting.discard(partition)
                deadline = time.monotonic() + connection.timeout_ms / 1000
        if waiting:
            connection.end_offsets(waiting)  # raises if the silence was the broker's
        return verdicts

    def _rewind(self, partition: int, offset: int, epoch: int | None = None) -> None:
        self._cursor.marks.pop(partition, None)
        self._cursor.place(partition, offset, epoch)
        self.has_rewound = True

    def _report_loss(self, what: str, remedy: str) -> None:
        if not self._accept:
            raise DataLossError(f"{what}. Pass --accept-data-loss to {remedy}")
        log.warning("%s. Going on, as asked", what)


def _listed(facts: Iterable[str]) -> str:
    return first_few(facts, 4, "; ")
