"""How far a topic has been read, with the evidence of which log that was."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

_NOTE_PREFIX = "streambnc "


@dataclass
class Cursor:
    """The next offset of each partition. Offsets alone cannot tell a log from another that is as long.

    So it also has the `ids` of the cluster and the topic; the leader epoch in which each offset was reached;
    and for each partition a mark, which is the offset and checksum of the last message read.
    """

    offsets: dict[int, int] = field(default_factory=dict)
    marks: dict[int, tuple[int, int]] = field(default_factory=dict)
    epochs: dict[int, int] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, position: Mapping[str, Any]) -> Cursor:
        return cls(
            {int(partition): offset for partition, offset in position.get("offsets", {}).items()},
            {int(partition): (at, check) for partition, (at, check) in position.get("marks", {}).items()},
            {int(partition): epoch for partition, epoch in position.get("epochs", {}).items()},
            dict(position.get("ids", {})),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "offsets": {str(partition): offset for partition, offset in sorted(self.offsets.items())},
            "marks": {str(partition): list(mark) for partition, mark in sorted(self.marks.items())},
            "epochs": {str(partition): epoch for partition, epoch in sorted(self.epochs.items())},
            "ids": dict(self.ids),
        }

    @classmethod
    def from_commits(cls, commits: Mapping[int, tuple[int, str]]) -> Cursor:
        """From a consumer group's offsets and notes. An offset that another program set has no evidence."""
        cursor = cls()
        for partition, (offset, note) in commits.items():
            cursor.offsets[partition] = offset
            with contextlib.suppress(TypeError, ValueError):
                if note and note.startswith(_NOTE_PREFIX):
                    noted_offset, ids, epoch, mark = json.loads(note.removeprefix(_NOTE_PREFIX))
                    if noted_offset == offset:
                        cursor.ids = ids
                        cursor.place(partition, offset, epoch)
                        cursor.marks |= {partition: tuple(mark)} if mark else {}
        return cursor

    def to_commits(self) -> dict[int, tuple[int, str]]:
        return {
            p: (offset, _NOTE_PREFIX + json.dumps([offset, self.ids, self.epochs.get(p), self.marks.get(p)]))
            for p, offset in self.offsets.items()
        }

    def place(self, partition: int, offset: int, epoch: int | None = None) -> None:
        self.offsets[partition] = offset
        if epoch is None or epoch < 0:
            self.epochs.pop(partition, None)
        else:
            self.epochs[partition] = epoch

    def move_past(self, message: Any) -> None:
        self.place(message.partition, message.offset + 1, message.leader_epoch)
        self.marks[message.partition] = (message.offset, checksum(message))

    def before(self, messages: list[Any]) -> Cursor:
        """This cursor, set back to just before the last messages that it passed."""
        if not messages:
            return self
        cursor = deepcopy(self)
        for message in reversed(messages):
            cursor.place(message.partition, message.offset, message.leader_epoch)
        return cursor


def checksum(message: Any) -> int:
    return zlib.crc32(b"%d" % (message.timestamp or 0), zlib.crc32(message.value or b""))
