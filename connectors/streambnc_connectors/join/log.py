"""The join's result as one source: the events in order of time, each with the label that stands."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streambnc_connectors.join.events import STEP, Work
from streambnc_connectors.join.matching import LABEL, Message
from streambnc_connectors.join.run import InStep
from streambnc_connectors.pipeline.json_rows import as_table, parsed
from streambnc_connectors.pipeline.source import Chunk, Position, Source

TIME_COLUMNS = ("(time)", "(label time)")


class JoinedLog(InStep):
    """Run it, and then read it as a `Source`. `model` only says how columns and labels are read."""

    def __init__(self, events: Source, labels: Source, model: Any, **settings: Any) -> None:
        super().__init__(events, labels, model, score=False, **settings)
        self._matcher.memory = math.inf
        self._keys: list[str] = []
        self._label_times: list[float] = []  # an event's own is that of the latest repeat
        self._types: Any = None
        self.target = labels.target

    @property
    def options(self) -> Any:
        return replace(self._event_feed.source.options, target=self.target)

    def identity(self) -> dict[str, Any]:
        return self._event_feed.source.identity()

    def chunks(self, position: Position | None = None) -> Iterator[Chunk]:
        """If the labels end long before the events, so does this: the later ones' labels are unknown."""
        self.target, schedule = self._label_feed.source.target, self._schedule
        end = schedule.labels_end if schedule.is_paused else math.inf
        labels = [*self._totals.classes, None if self._is_timed else self._default]
        for start in range(1, len(self._keys) + 1, STEP):
            found = self._store.with_numbers(range(start, start + STEP))
            events = sorted((each for each in found if each.time <= end), key=lambda each: each.number)
            table = as_table(parsed([each.row for each in events]))
            is_typed = isinstance(table, pa.Table)
            table = table if is_typed else pa.table(table.astype("string"))  # for the model to read
            columns = dict(zip(table.column_names, table.columns, strict=True))
            columns[self._key_name] = pa.array([self._keys[each.number - 1] for each in events], pa.string())
            columns[str(self.target)] = pa.array([labels[each.label] for each in events])
            came = [self._label_times[e.label_number - 1] if e.label >= 0 else math.nan for e in events]
            times = ([each.time for each in events], came) if self._is_timed else ()
            for name, seconds in zip(TIME_COLUMNS, times, strict=False):
                ticks = pa.array(np.round(np.multiply(seconds, 1e6)), from_pandas=True).cast(pa.int64())
                columns[name] = ticks.cast(pa.timestamp("us"))
            yield Chunk(pa.table(columns, metadata=self._types if is_typed else None), {})

    def _rows_of(self, chunk: Chunk) -> list[Any]:
        self._types = chunk.table.schema.metadata
        return super()._rows_of(chunk)

    def _offer(self, messages: list[Message]) -> None:
        self._label_times += [message[0] for message in messages if message[1] == LABEL]
        with self._storing():
            for start in range(0, len(messages), STEP):
                self._matcher.take(messages[start : start + STEP])

    def _carry_out(self, work: Work) -> None:
        super()._carry_out(work)
        self._keys += work.keys

    def _advise(self, *_: Any, **__: Any) -> None:
        """The run that reads this does."""
