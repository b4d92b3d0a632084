"""One side of the join: a source's chunks as timed messages, and how far in time it has been read."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.errors import DataError
from streambnc.values import dates
from streambnc.values.faults import shown
from streambnc.values.numbers import matches
from streambnc.values.tables import kept_column
from streambnc_connectors.join.lanes import Lane
from streambnc_connectors.join.matching import LABEL, SKIPPED_LABEL, Message
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.runner import Input
from streambnc_connectors.pipeline.source import Chunk, Source, Topic

_ENOUGH_HELD = 5000  # a partition with this many rests, unless the others are waiting for it
_FUTURE_SECONDS = 86_400
_NUMBER = r"^[+-]?\d+(\.\d*)?([eE][+-]?\d+)?$"


class Feed(Input):
    """The source's `keep_text` names the key, and then the time if there is a column for it.

    `is_time_optional` lets a message without that column go by its timestamp.
    """

    def __init__(
        self, source: Source, rejects: RejectCounter, kind: int, is_time_optional: bool = False
    ) -> None:
        super().__init__(source, rejects)
        self.kind = kind
        self.topic = source if isinstance(source, Topic) else None
        self.is_timed = self.topic is not None or len(source.options.keep_text) > 1
        self.moment = 0.0  # the one time of a file that has none
        self.read_at = -math.inf
        self._is_time_optional = is_time_optional and self.topic is not None
        self._lanes: defaultdict[int, Lane] = defaultdict(Lane)
        self._skipped_ends: dict[str, int] = {}

    @property
    def key(self) -> str:
        return self.source.options.keep_text[0]

    @property
    def n_held(self) -> int:
        return sum(len(lane.held) for lane in self._lanes.values())

    @property
    def lag(self) -> int | None:
        return self.live.lag + self.n_held if self.live else None

    def frontier(self) -> float:
        """The earliest time that its unread messages may have. It is infinite while there are none."""
        if self.has_ended:
            return math.inf
        if not self.is_timed:
            return math.nextafter(self.moment, math.inf)
        behind = {0} if self.topic is None else self.topic.behind()
        if behind is None:
            return -math.inf
        return min((self._lanes[partition].frontier for partition in behind), default=math.inf)

    def pace(self, seconds: float) -> None:
        """Have the next chunk come within that time, from the partitions that are not far ahead."""
        if self.topic is not None:
            frontier, lanes = self.frontier(), self._lanes.items()
            resting = [p for p, lane in lanes if len(lane.held) >= _ENOUGH_HELD and lane.frontier > frontier]
            self.topic.pace(resting, seconds)

    def read(self) -> Chunk | None:
        try:
            chunk = super().read()
        except DataError as error:
            flags = ["--key", "--label-time" if self.kind == LABEL else "--time"]
            text = str(error)
            for flag, name in zip(flags, self.source.options.keep_text, strict=False):
                text = text.replace(f"--keep {shown(name)}", f"{flag} {shown(name)}")
            raise DataError(text) from None
        self.read_at = time.monotonic()
        return chunk

    def keys_and_times(self, chunk: Chunk) -> tuple[list[str], list[float], dict[int, str]]:
        """For each row, and why some rows have none."""
        keys = pc.utf8_trim_whitespace(kept_column(chunk.table, self.key)).fill_null("").to_numpy().tolist()
        times, faults = self._times(chunk)
        for row in np.flatnonzero(times > time.time() + _FUTURE_SECONDS).tolist() if self.is_timed else ():
            faults[row] = "its time is more than a day in the future, and would end every event's wait"
        if "" in keys:
            faults |= {row: f"no key in column {shown(self.key)}" for row, key in enumerate(keys) if not key}
        return keys, times.tolist(), faults

    def add(self, chunk: Chunk, messages: list[Message], rows: list[int]) -> None:
        """Hold the messages of these rows of the chunk."""
        if chunk.origins is not None:
            partitions = np.array(chunk.origins("partition"), np.int64)[rows]
            if self._skipped_ends:
                ends = [self._skipped_ends.get(str(partition), 0) for partition in partitions.tolist()]
                for place in np.flatnonzero(np.array(chunk.origins("offset"))[rows] < ends).tolist():
                    messages[place] = _skipped(messages[place])
            for partition in np.unique(partitions).tolist():
                self._lanes[partition].add(
                    [messages[i] for i in np.flatnonzero(partitions == partition).tolist()]
                )
        elif messages:
            self._lanes[0].add(messages)

    def release(self, before: float) -> list[Message]:
        return [message for lane in self._lanes.values() for message in lane.release(before)]

    def disbelieve(self, seconds: float) -> None:
        """Have the labels that had come by that time close their events, unlearned."""
        for lane in self._lanes.values():
            lane.held[:] = map(_skipped, lane.held)
        if self.topic is not None:
            self._skipped_ends = self.topic.position_at(seconds, self.position)["offsets"]

    def state(self) -> dict[str, Any]:
        """For orjson."""
        held = {
            str(partition): [(*m[:3], m[3].decode()) for m in lane.held] if self.kind != LABEL else lane.held
            for partition, lane in self._lanes.items()
        }
        return {"position": self.position, "held": held, "skipped_ends": self._skipped_ends}

    def restore(self, state: dict[str, Any]) -> None:
        self.position, self._skipped_ends = state["position"], state["skipped_ends"]
        for partition, held in state["held"].items():
            self._lanes[int(partition)] = Lane(
                [
                    (at, kind, key, value if self.kind == LABEL else value.encode())
                    for at, kind, key, value in held
                ]
            )

    def _times(self, chunk: Chunk) -> tuple[np.ndarray, dict[int, str]]:
        options = self.source.options
        if len(options.keep_text) < 2:
            is_stamped = chunk.origins is not None
            return _timestamps(chunk) if is_stamped else np.full(chunk.table.num_rows, self.moment), {}
        name = options.keep_text[1]
        cells = pc.utf8_trim_whitespace(kept_column(chunk.table, name)).combine_chunks()
        is_number = matches(cells, _NUMBER)
        times = dates.epoch_seconds(pc.if_else(is_number, cells, None).cast(pa.float64()))
        if not is_number.all():
            moments = dates.parse(pc.if_else(is_number, None, cells), options.dates)
            times = np.where(is_number, times, moments.to_numpy(zero_copy_only=False))
        if self._is_time_optional and cells.null_count:
            times = np.where(np.asarray(cells.is_null()), _timestamps(chunk), times)
        faults = {}
        for row in np.flatnonzero(~np.isfinite(times)).tolist():
            cell = cells[row].as_py()
            faults[row] = (
                f"{shown(cell)} in column {shown(name)} is neither a number of seconds nor a date; "
                "for dates such as 01/02/2024, pass --dates"
                if cell
                else f"no time in column {shown(name)}"
            )
        return times, faults


def _timestamps(chunk: Chunk) -> np.ndarray:
    assert chunk.origins is not None
    return np.array(chunk.origins("timestamp"), np.float64) / 1000


def _skipped(message: Message) -> Message:
    return message[0], SKIPPED_LABEL, message[2], None
