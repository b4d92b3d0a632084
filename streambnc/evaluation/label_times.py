"""A log's rows in the order in which the label join would predict, learn and unlearn them."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from streambnc import protocol
from streambnc.encoding.frames import Labels
from streambnc.encoding.values import checked_label
from streambnc.errors import DataError, warn
from streambnc.evaluation.batch import Batch, join
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.delay import Times
from streambnc.labels.schedule import NO_LABEL, Event, Schedule

_OVERTAKEN_TO_WARN = 100


@dataclass(slots=True)
class _Row(Event):
    batch: Any = None  # that holds its features
    place: int = 0
    weight: float = 1.0
    coming: int = NO_LABEL  # the label that the log has for it
    due: float = math.nan  # and when that comes
    at: int = 0  # how many rows had been learned before it


class LabelQueue:
    """The join's `Schedule` over rows that bring their labels along, or that never get one.

    A row that may still get a label holds up the rows behind it, so that only whole cohorts are scored.
    """

    def __init__(self, model: Any, timeout: float | timedelta | None = None, default: Any = None) -> None:
        if isinstance(timeout, timedelta):
            timeout = timeout.total_seconds()
        if timeout is not None and not timeout > 0:
            raise ValueError(f"label_timeout must be above 0, not {timeout!r}")
        self._timeout = math.inf if timeout is None else float(timeout)
        if default is not None and self._timeout == math.inf:
            raise ValueError("default_label needs a label_timeout")
        self._classes = ClassCodes()
        self._default = NO_LABEL if default is None else self._classes.code(checked_label(default))
        self._schedule = Schedule(
            self,
            self._timeout,
            None if default is None else self._default,
            can_unlearn=protocol.has_engine(model),
        )
        self._n_scored = self._n_unscored = self._n_overtaken = 0
        self.settled_from: int | None = None  # how many were scored while the first labels were still to come
        self._ahead: deque[_Row] = deque()  # read, and not yet predicted
        self._kept: dict[int, _Row] = {}  # predicted, and not yet done with
        self._labels: list[tuple[float, int, _Row]] = []  # on their way, as a heap
        # Each step's row, class and weight, whether it is scored, and how many rows ago it was learned.
        self._steps: list[tuple[_Row, int, float, bool, int]] = []
        self._start, self._clock, self._last_label, self._longest = math.inf, -math.inf, -math.inf, 0.0
        self._oldest, self._n_learned = 1, 0

    @property
    def n_open(self) -> int:
        """The rows that are not scored, because the labels of their time are not all in."""
        return len(self._ahead) + self._n_unscored

    def add(self, model: Any, batch: Batch, times: Times) -> Batch | None:
        """The steps that these rows bring about. A row that `batch` does not mark as scored has no label."""
        predicted, labelled = (np.divide(each, 1e6 if times.are_dates else 1) for each in times[:2])
        if self._timeout == math.inf and (is_lacking := batch.scored & np.isnan(labelled)).any():
            raise DataError(
                f"the label time is missing in row {is_lacking.argmax()} of the batch, and there is no "
                "label timeout at which its label could come"
            )
        if protocol.has_engine(model):  # later would be too late
            protocol.check_labels(model, {*self._classes.labels, *batch.y.values})
            if model.n_rows and self._start == math.inf:
                shares = protocol.marginals_of(model, 0).class_shares
                self._schedule.progress.known = [(self._classes.code(c), p) for c, p in shares.items()]
        codes = np.full(len(batch), NO_LABEL)
        codes[batch.scored] = self._classes.translate(batch.y.indices[batch.scored], batch.y.values)
        codes[np.isnan(labelled) & (codes == self._default)] = NO_LABEL
        due = np.where(np.isnan(labelled), predicted + self._timeout, labelled)
        self._last_label = float(np.nanmax(labelled[batch.scored], initial=self._last_label))
        self._start = predicted[0] if self._start == math.inf else self._start
        # A copy, as the caller may change its arrays. The steps get their own labels.
        own = replace(batch, y=Labels(np.zeros(len(batch), np.int64), [0])).take(np.arange(len(batch)))
        columns = (each.tolist() for each in (predicted, batch.weights, codes, due))
        for place, (time, weight, code, label_time) in enumerate(zip(*columns, strict=True)):
            # A row that is out of order counts as coming at the latest time so far.
            now = self._clock = max(self._clock, time)
            if time < label_time < now:
                self._note_overtaken()
            if code != NO_LABEL and label_time - now > self._longest:
                self._longest = label_time - now
            self._ahead.append(_Row(0, now, NO_LABEL, NO_LABEL, False, own, place, weight, code, label_time))
            self._release(now)
        return self._taken()

    def flush(self) -> Batch | None:
        """The steps at the end of the log, where every label that it has comes in."""
        self._release(max(self._clock, self._last_label))
        self._n_unscored += len(self._ahead)
        while self._ahead:
            self._predict(self._ahead.popleft(), is_scored=False)
        self._deliver(math.inf)
        self._schedule.review()
        return self._taken()

    def _note_overtaken(self) -> None:
        self._n_overtaken += 1
        if self._n_overtaken == _OVERTAKEN_TO_WARN:
            warn(
                "many rows come after rows that are later than their labels, so the scores do not hold for "
                "these times; sort the rows by time",
                UserWarning,  # which the command shows, unlike a DataWarning
            )

    def _release(self, now: float) -> None:
        """With no timeout, a label is taken to come no later than the slowest so far."""
        ahead = self._ahead
        wait = self._timeout if self._timeout < math.inf else self._longest
        while ahead and (ahead[0].coming != NO_LABEL or ahead[0].time + wait < now):
            if self.settled_from is None and ahead[0].time > self._start + wait:
                self.settled_from = self._n_scored
            self._predict(ahead.popleft(), is_scored=True)

    def _predict(self, row: _Row, is_scored: bool) -> None:
        self._deliver(row.time)
        row.number = self._schedule.add_event(row.time)
        self._kept[row.number] = row
        truth = row.coming
        if truth == NO_LABEL or (self._default != NO_LABEL and row.due > row.time + self._timeout):
            truth = self._default
        is_scored &= truth != NO_LABEL
        self._n_scored += is_scored
        self._steps.append((row, max(truth, 0), 0.0, is_scored, 0))
        # The join remembers a key for two timeouts.
        if row.coming != NO_LABEL and row.due <= row.time + 2 * self._timeout:
            heapq.heappush(self._labels, (row.due, row.number, row))

    def _deliver(self, now: float) -> None:
        while self._labels and self._labels[0][0] <= now:
            due, _, row = heapq.heappop(self._labels)
            self._schedule.advance(due := max(due, row.time))
            self._schedule.add_label(row, row.coming, due)

    def _taken(self) -> Batch | None:
        steps, self._steps = self._steps, []
        if not steps or not len(self._classes):
            return None
        rows, codes, weights, scored, ago = zip(*steps, strict=True)
        members: dict[int, list[int]] = {}
        for step, row in enumerate(rows):
            members.setdefault(id(row.batch), []).append(step)
        parts = [
            rows[each[0]].batch.take(np.array([rows[i].place for i in each])) for each in members.values()
        ]
        features = join(parts).take(np.argsort(np.concatenate(list(members.values())))).X
        labels = Labels(np.array(codes), list(self._classes.labels))
        return Batch(features, labels, np.array(weights), np.array(scored), ago=np.array(ago))

    # What the schedule asks of its processor.

    def events(self, numbers: Sequence[int]) -> list[_Row]:
        return [self._kept[number] for number in numbers if number in self._kept]

    def next_unscored(self, after: int) -> _Row | None:
        self._oldest = max(self._oldest, after + 1)
        while self._oldest not in self._kept and self._oldest <= self._schedule.progress.n_events:
            self._oldest += 1
        return self._kept.get(self._oldest)

    def learn(self, event: _Row) -> None:
        if event.weight:
            event.at, self._n_learned = self._n_learned, self._n_learned + 1
            self._steps.append((event, event.learned, event.weight, False, 0))

    def unlearn(self, event: _Row) -> None:
        if event.weight:
            self._steps.append((event, event.learned, -event.weight, False, self._n_learned - event.at))

    def score(self, event: _Row, code: int) -> None:
        """It was scored when it was predicted, by the label that the log has for it."""
        self._kept.pop(event.number, None)

    def time_out(self, event: _Row) -> None:
        self._kept.pop(event.number, None)
