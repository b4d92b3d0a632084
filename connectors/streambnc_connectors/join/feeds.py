"""One source of the join: its chunks as timed messages, and how far in time it has been read."""

from __future__ import annotations

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from streambnc.errors import DataError
from streambnc.values import dates, typed
from streambnc.values.faults import shown
from streambnc.values.reading import EARLIEST
from streambnc.values.tables import kept_column
from streambnc_connectors.errors import EmptySourceError
from streambnc_connectors.join.buffers import FIRST, LAST, Buffer, Frontier, Sorter, as_stored, from_stored
from streambnc_connectors.join.matching import FLOAT_KEY, LABEL, SKIPPED_LABEL, Message, key_text
from streambnc_connectors.join.store import Store
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.runner import Input
from streambnc_connectors.pipeline.source import Chunk, Source, Topic

log = logging.getLogger(__name__)

KEY, TIME, LABEL_TIME = "--key", "--time", "--label-time"
_ENOUGH_HELD = 5000  # a partition with this many rests, unless the others are waiting for it
_FUTURE_SECONDS = 86_400
_MOST_PARTITIONS = 2**16

Faults = dict[int, str]  # why some rows of a chunk are bad


class Feed(Input):
    """`roles` says what each column of the source's `keep_text` is: KEY, TIME or LABEL_TIME.

    `is_time_optional` lets a message without its column of times go by its timestamp.
    """

    def __init__(
        self, source: Source, rejects: RejectCounter, roles: Sequence[str], is_time_optional: bool = False
    ) -> None:
        super().__init__(source, rejects)
        self.topic = source if isinstance(source, Topic) else None
        self.is_timed = self.topic is not None or list(roles) != [KEY]
        paths = source.identity().get("paths", ["-"])
        self.is_files = not any(path == "-" or Path(path).is_fifo() for path in paths)
        self.moment: float | None = None  # the one time of a file that has none
        self.last_time = -math.inf
        self.read_at = -math.inf
        self._roles, self._is_time_optional = roles, is_time_optional and self.topic is not None
        self._buffers: dict[int, Buffer] = defaultdict(Buffer)
        self._sorter: Sorter | None = None
        self._is_read = False
        self._n_rows = 0
        self._skipped_ends: dict[str, int] = {}
        self._skipped_rows = 0

    def column(self, role: str) -> str | None:
        return dict(zip(self._roles, self.source.options.keep_text, strict=True)).get(role)

    @property
    def lag(self) -> int | None:
        return self.live.lag + sum(len(each.held) for each in self._buffers.values()) if self.live else None

    def frontier(self) -> Frontier:
        """Where its unread messages may begin. It is LAST while there are none."""
        if self.has_ended:
            return LAST
        if self.moment is not None and not self.is_files:
            return (math.nextafter(self.moment, math.inf),)
        behind = {0} if self.topic is None else self.topic.behind()
        return FIRST if behind is None else min((self._buffers[p].frontier for p in behind), default=LAST)

    def pace(self, seconds: float) -> None:
        """Have the next chunk come within that time, from the partitions that are not far ahead."""
        if self.topic is not None:
            frontier, buffers = self.frontier(), self._buffers.items()
            resting = [
                p for p, each in buffers if len(each.held) >= _ENOUGH_HELD and each.frontier > frontier
            ]
            self.topic.pace(resting, seconds)

    def read(self) -> Chunk | None:
        try:
            chunk = None if self._is_read else super().read()
        except EmptySourceError as error:
            if tuple(self._roles) != (KEY, LABEL_TIME) or not self.is_files:
                raise
            log.warning("there are no labels yet: %s", error)
            chunk = None
        except DataError as error:
            text = str(error)
            for role in self._roles:
                name = shown(str(self.column(role)))
                text = text.replace(f"--keep {name}", f"{role} {name}")
            raise DataError(text) from None
        self.read_at = time.monotonic()
        if chunk is None and self._sorter is not None:
            self._sorter.load()
            self._is_read, self.has_ended = True, self._sorter.frontier == LAST
        return chunk

    def serials(self, chunk: Chunk) -> list[int]:
        """What orders messages of one time. For a file it is the row's number, bad rows counted."""
        if chunk.origins is not None:
            return (
                _MOST_PARTITIONS * np.array(chunk.origins("offset")) + chunk.origins("partition")
            ).tolist()
        rows = np.arange(chunk.table.num_rows)
        n_bad = np.searchsorted(sorted(reject.row for reject in chunk.rejects), rows, "right")
        return (self._n_rows + 1 + rows + n_bad).tolist()

    def keys(self, chunk: Chunk, faults: Faults) -> list[str]:
        if (name := self.column(KEY)) is None:
            return list(map(str, self.serials(chunk)))
        cells = pc.utf8_trim_whitespace(kept_column(chunk.table, name)).fill_null("").combine_chunks()
        keys = cells.to_numpy(zero_copy_only=False).tolist()
        for row in np.flatnonzero(typed.matches(cells, f"{FLOAT_KEY}|^$")).tolist():
            try:
                keys[row] = key_text(keys[row])
            except DataError as error:
                faults[row] = str(error) if keys[row] else f"no key in column {shown(name)}"
        return keys

    def times(self, chunk: Chunk, role: str, faults: Faults) -> list[float]:
        if (name := self.column(role)) is None:
            if self.moment is not None:
                return [self.moment] * chunk.table.num_rows
            times = _timestamps(chunk)
        else:
            times = self._read_times(chunk, name, faults)
        for row in np.flatnonzero(times > time.time() + _FUTURE_SECONDS).tolist():
            faults[row] = "its time is more than a day in the future, and would end every event's wait"
        return times.tolist()

    def add(self, chunk: Chunk, messages: list[Message], n_rows: int) -> None:
        """Hold the messages of a chunk, which had so many rows, good and bad."""
        self._n_rows += n_rows
        if not messages:
            return
        self.last_time = max(self.last_time, max(messages)[0])
        if self.topic is None:
            self._buffers[0].add(messages)
            return
        by_partition = defaultdict(list)
        for message in messages:
            offset, partition = divmod(message[2], _MOST_PARTITIONS)
            is_skipped = self._skipped_ends and offset < self._skipped_ends.get(str(partition), 0)
            by_partition[partition].append(_skipped(message) if is_skipped else message)
        for partition, its_messages in by_partition.items():
            self._buffers[partition].add(its_messages)

    def release(self, before: Frontier) -> list[Message]:
        messages = [message for each in self._buffers.values() for message in each.release(before)]
        if self._skipped_rows:
            return [_skipped(each) if each[2] <= self._skipped_rows else each for each in messages]
        return messages

    def skip_labels(self, seconds: float) -> None:
        """Have the labels that had come by that time close their events, unlearned."""
        if self.topic is None:
            self._skipped_rows = self._n_rows
            return
        for buffer in self._buffers.values():
            buffer.held[:] = sorted(map(_skipped, buffer.held))
        self._skipped_ends = self.topic.position_at(seconds, self.position)["offsets"]

    def state(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "held": {str(partition): as_stored(each.held) for partition, each in self._buffers.items()},
            "serial": self._n_rows,
            "moment": self.moment,
            "last_time": self.last_time,  # JSON turns minus infinity into null
            "skipped_ends": self._skipped_ends,
            "skipped_rows": self._skipped_rows,
        }

    def open(self, store: Store, name: str, state: dict[str, Any] | None) -> None:
        if state is not None:
            self.position, self._skipped_ends = state["position"], state["skipped_ends"]
            self._n_rows, self._skipped_rows = state["serial"], state.get("skipped_rows", 0)
            self.moment = state.get("moment")
            self.last_time = -math.inf if state.get("last_time") is None else state["last_time"]
            self._buffers.update({int(p): Buffer(from_stored(held)) for p, held in state["held"].items()})
        if self.is_files:
            self._buffers[0] = self._sorter = Sorter(store, name, self._buffers[0].held)

    def _read_times(self, chunk: Chunk, name: str, faults: Faults) -> np.ndarray:
        cells = pc.utf8_trim_whitespace(kept_column(chunk.table, name)).combine_chunks()
        times, is_date = typed.times(cells, self.source.options.dates)
        is_since_start = -math.inf < self.last_time < EARLIEST  # such seconds may pass through 20240131
        times = np.where(is_date, times, dates.epoch_seconds(times if is_since_start else dates.days(times)))
        if self._is_time_optional and cells.null_count:
            times = np.where(np.asarray(cells.is_null()), _timestamps(chunk), times)
        bad = np.flatnonzero(~np.isfinite(times))
        for row, cell in zip(bad.tolist(), cells.take(bad).to_pylist(), strict=True):
            faults[row] = (
                f"{shown(cell)} in column {shown(name)} is neither a number of seconds nor a date; "
                "for dates such as 01/02/2024, pass --dates"
                if cell
                else f"no time in column {shown(name)}"
            )
        return times


def _timestamps(chunk: Chunk) -> np.ndarray:
    assert chunk.origins is not None
    return np.array(chunk.origins("timestamp"), np.float64) / 1000


def _skipped(message: Message) -> Message:
    return (message[0], SKIPPED_LABEL, message[2], message[3], None) if message[1] == LABEL else message
