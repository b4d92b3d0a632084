"""How far a topic has been read, and whether the topic still agrees."""

from __future__ import annotations

import time
import zlib
from dataclasses import dataclass, field
from typing import Any

from streambnc_connectors.kafka.connection import Connection


@dataclass
class Cursor:
    """For each partition, the next offset and a mark: the offset and checksum of the last message read.

    Offsets alone cannot tell a topic from a recreated one that has grown past them. The marks can.
    """

    offsets: dict[int, int] = field(default_factory=dict)
    marks: dict[int, tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def from_json(cls, position: dict[str, Any]) -> Cursor:
        return cls(
            {int(partition): offset for partition, offset in position.get("offsets", {}).items()},
            {int(partition): (at, check) for partition, (at, check) in position.get("marks", {}).items()},
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "offsets": {str(partition): offset for partition, offset in sorted(self.offsets.items())},
            "marks": {str(partition): list(mark) for partition, mark in sorted(self.marks.items())},
        }

    def move_past(self, message: Any) -> None:
        self.offsets[message.partition] = message.offset + 1
        self.marks[message.partition] = (message.offset, _checksum(message))

    def before(self, messages: list[Any]) -> Cursor:
        """This cursor, set back to just before the last messages that it passed."""
        cursor = Cursor(dict(self.offsets), dict(self.marks))
        for message in reversed(messages):
            cursor.offsets[message.partition] = message.offset
        return cursor

    def contradictions(
        self, connection: Connection, first: dict[int, int], end: dict[int, int]
    ) -> dict[int, str]:
        """The partitions that are not the logs this cursor read, each with the evidence."""
        found = {}
        for partition, offset in self.offsets.items():
            if partition not in end:
                found[partition] = f"partition {partition} was read to offset {offset:,} but is gone"
            elif offset > end[partition]:
                found[partition] = (
                    f"partition {partition} was read to offset {offset:,} but now ends at {end[partition]:,}"
                )
        still_kept = {
            p: at for p, (at, _) in self.marks.items() if p not in found and first[p] <= at < end[p]
        }
        for partition in self._changed(connection, still_kept):
            found[partition] = (
                f"partition {partition} holds another message at offset {still_kept[partition]:,} "
                "than the one that was read"
            )
        return dict(sorted(found.items()))

    def _changed(self, connection: Connection, offsets: dict[int, int]) -> list[int]:
        """Read the marked messages again. One that compaction has removed proves nothing."""
        changed, waiting = [], set(offsets)
        if waiting:
            connection.read_from(offsets)
        deadline = time.monotonic() + connection.timeout_ms / 1000
        while waiting and time.monotonic() < deadline:
            for partition, (message,) in connection.poll(0.2, max_records=1).items():
                at, checksum = self.marks[partition]
                if message.offset == at and _checksum(message) != checksum:
                    changed.append(partition)
                connection.pause(partition)
                waiting.discard(partition)
                deadline = time.monotonic() + connection.timeout_ms / 1000
        if waiting:
            connection.end_offsets(waiting)  # raises if the silence was the broker's
        return changed


def _checksum(message: Any) -> int:
    return zlib.crc32(b"%d" % (message.timestamp or 0), zlib.crc32(message.value or b""))
