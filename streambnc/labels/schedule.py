"""When each event is learned, with which label, and when it is scored. docs/joining.md has the method.

What is decided depends only on the events and labels and their order, never on how they are batched.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from streambnc.labels.delays import AT_ONCE, N_STRATA, OTHERS, Delays, Plan, hold_all

NO_LABEL, SKIPPED = -1, -2  # in place of a class. A skipped event is never learned again, nor scored
_MOST_PENDING = 100_000
_MOST_UNFITTED = 10_000
_MOST_UNREVIEWED = 200
_AT_A_TIME = 2000
_OVERDUE_LABELS = 20
_LATEST_REPORTS = 50


@dataclass(slots=True)
class Event:
    """Events are numbered from 1, in the order of their times. Classes are small integers."""

    number: int
    time: float
    label: int = NO_LABEL
    learned: int = NO_LABEL  # what the model holds it as
    is_scored: bool = False


class Processor(Protocol):
    """Keeps the events, which may be of a subclass, and does to the model what the schedule decides."""

    def events(self, numbers: Sequence[int]) -> Iterable[Any]:
        """These events, in this order, but for those that are not kept."""

    def next_unscored(self, after: int) -> Any | None:
        """The first event past that number whose `is_scored` is false."""

    def learn(self, event: Any) -> None:
        """Learn it with the label `event.learned`."""

    def unlearn(self, event: Any) -> None:
        """Take out `event.learned`, which the schedule then resets."""

    def score(self, event: Any, code: int) -> None:
        """Score the prediction that it got when it came."""

    def time_out(self, event: Any) -> None:
        """No label came in time. It has been given the default, if there is one."""


@dataclass
class Progress:
    """Stored data: new fields need defaults."""

    n_events: int = 0
    n_labels: int = 0
    n_waiting: int = 0  # with no label, and not timed out
    n_provisional: int = 0  # those of them that the model holds
    n_open: int = 0  # not yet scored or dropped
    closed: int = 0  # the events up to this number are done with, but for corrections
    # The events learned, those of them not of the provisional class, and the former at the latest of those.
    n_learned: int = 0
    n_reported: int = 0
    reported_at: list[int] = field(default_factory=list)
    known: list[tuple[int, float]] = field(default_factory=list)  # the classes' shares in the first model
    pending: list[int] = field(default_factory=list)  # events whose labels wait for the next review
    latest: float | None = None  # the last event's time
    tied_from: int = 0  # the first event of that time whose label is of that time too, and is held; or 0
    # For each class of the plan and each stratum, the number up to which events have come due.
    cursors: list[tuple[int, list[int]]] = field(default_factory=list)
    ages: list[tuple[int, list[float] | None]] = field(default_factory=lambda: [(OTHERS, None)])
    provisional: int | None = None
    is_blind: bool = False
    # The numbers of events and of labels at the last review and fit.
    reviewed_at: tuple[int, int] = (0, 0)
    fitted_at: tuple[int, int] = (0, 0)


class Schedule:
    """Has every class learned with the same delays, so that the rows learned are a sample of the events.

    A label that is not held back is learned when it comes. But while any is, labels wait for a *review*,
    which learns all that has come due in the events' order, so that a batch of one class never stands alone.
    A label of its own event's time waits for a later time, as nothing says that it preceded the other events.

    Parameters
    ----------
    timeout, default
        How long an event waits for its label, and the class that it then takes; with None it is dropped.
    can_unlearn
        If not, no label is given provisionally, and none is corrected.
    state
        What `state()` gave.
    """

    def __init__(
        self,
        processor: Processor,
        timeout: float = math.inf,
        default: int | None = None,
        *,
        can_unlearn: bool = True,
        state: dict[str, Any] | None = None,
    ) -> None:
        self._processor, self._timeout, self._can_unlearn = processor, timeout, can_unlearn
        self.default = default
        self.progress = progress = Progress(**state["progress"]) if state else Progress()
        self.delays = Delays(**state["delays"]) if state else Delays()
        # Where the labels are files: the time of their last, after which silence may only mean a late file.
        self.labels_end = math.inf
        self.is_paused = False  # whether timeouts wait for such a file
        self._plan = Plan(dict(progress.ages), progress.provisional, progress.is_blind)
        self._cursors = dict(progress.cursors)
        self.next_timeout = -math.inf  # up to this time, `advance` has nothing to do
        self._is_fixed = False

    def state(self) -> dict[str, Any]:
        """As JSON."""
        progress, plan = self.progress, self._plan
        progress.ages, progress.provisional, progress.is_blind = list(plan.ages.items()), *plan[1:]
        progress.cursors = list(self._cursors.items())
        return {"progress": vars(progress), "delays": vars(self.delays)}

    @property
    def provisional(self) -> int | None:
        """The class that events are learned as while they wait."""
        return self._plan.provisional

    @property
    def report_ratio(self) -> float | None:
        """The share of reported labels among the latest rows learned, over their share of all of them."""
        progress = self.progress
        if self._plan.provisional is None or len(progress.reported_at) < _LATEST_REPORTS:
            return None
        # Nothing is learned in a silence, so its events count too, once it is longer than the last one.
        n_overdue = progress.n_events - float(self.delays.n_older(-self.delays.last_silence))
        n_rows = progress.n_learned - progress.reported_at[0] + n_overdue
        return _LATEST_REPORTS / max(n_rows, _LATEST_REPORTS) * progress.n_learned / progress.n_reported

    @property
    def has_unreviewed(self) -> bool:
        return self.progress.n_labels > self.progress.reviewed_at[1]

    def ignore_delays(self) -> None:
        """For labels without times. With a default, all are learned at the timeout, in the events' order."""
        self._plan, self._is_fixed = AT_ONCE if self.default is None else hold_all(self._timeout), True

    def add_event(self, time: float) -> int:
        """Do what is due before an event of this time, which must not fall, and return its number."""
        progress = self.progress
        self.advance(time)
        n_events, n_labels = progress.reviewed_at
        is_due = progress.n_events - n_events >= min(_MOST_UNREVIEWED, n_events // 100)
        if is_due and progress.n_labels > n_labels and not progress.tied_from:
            self.review()
        progress.latest = time
        progress.n_events += 1
        progress.n_waiting += 1
        progress.n_open += 1
        self.delays.add_event(progress.n_events, time)
        if self.next_timeout == math.inf:
            self.next_timeout = time + self._timeout
        return progress.n_events

    def is_waiting(self, event: Event) -> bool:
        return event.label == NO_LABEL and event.number > self.progress.closed

    def add_label(self, event: Event, code: int, time: float) -> None:
        """Its first label, or a correction. Call `advance(time)` first."""
        progress = self.progress
        is_first, event.label = self.is_waiting(event), code
        if is_first:
            self._end_wait(event)
            progress.n_labels += 1
            self.is_paused = False
            self.delays.add_label(code, event.time, time)
            if progress.n_labels - progress.fitted_at[1] > min(_MOST_UNFITTED, progress.fitted_at[1] // 5):
                self._fit()
        if time <= event.time == progress.latest and event.number > progress.closed:
            progress.tied_from = min(progress.tied_from or event.number, event.number)
        else:
            self._take(event, is_first)
            if len(progress.pending) >= _MOST_PENDING:
                self.review()

    def skip(self, event: Event) -> None:
        """A label came that is not believed. So the event must not take the default either."""
        progress = self.progress
        if self.is_waiting(event):
            self._end_wait(event)
        progress.n_open -= not event.is_scored and event.number > progress.closed
        self._learn(event, NO_LABEL)
        event.label, event.is_scored = SKIPPED, True

    def start_over(self, n_open: int, n_waiting: int, n_provisional: int, lost: Sequence[int]) -> None:
        """The model has gone back to an earlier one, and the latest labels have been skipped.

        It lacks the `lost` events, whose labels stand.
        """
        progress = self.progress
        progress.n_open, progress.n_waiting, progress.n_provisional = n_open, n_waiting, n_provisional
        progress.n_labels, progress.fitted_at, progress.reviewed_at = 0, (0, 0), (0, 0)
        self._cursors = {group: [progress.closed] * N_STRATA for group in self._cursors}
        self.delays.restart()
        for start in range(0, len(lost), _AT_A_TIME):
            for event in self._processor.events(lost[start : start + _AT_A_TIME]):
                self._learn(event, event.label)

    def advance(self, now: float) -> None:
        """Take the labels that were held for a later time, and close the events that have waited too long."""
        if self.progress.tied_from and now > (self.progress.latest or 0):
            self.delays.advance(now)
            self._take_tied()
        if now <= self.next_timeout or (now > self.labels_end and self._are_labels_overdue()):
            return
        while (event := self._processor.next_unscored(self.progress.closed)) is not None:
            if not event.time + self._timeout < now:
                self.progress.closed, self.next_timeout = event.number - 1, event.time + self._timeout
                return
            self._close(event)
        self.progress.closed, self.next_timeout = self.progress.n_events, math.inf

    def review(self) -> None:
        """Learn what the labels so far have made due. It happens by itself, before some events."""
        progress = self.progress
        progress.reviewed_at = progress.n_events, progress.n_labels
        if progress.tied_from:
            self._take_tied()
        if self.delays.clock is None:
            return
        n_events, n_labels = progress.fitted_at
        has_grown = progress.n_events - n_events > min(_MOST_UNFITTED, n_events // 5)
        if has_grown or (self._is_holding and progress.n_labels - n_labels > n_labels // 16):
            self._fit()
        if not self._needs_reviews:
            return
        numbers, progress.pending = np.unique([*progress.pending, *self._newly_due()]).astype(np.int64), []
        for start in range(0, len(numbers), _AT_A_TIME):
            self._learn_due(self._processor.events(numbers[start : start + _AT_A_TIME].tolist()))
        if not progress.n_waiting or not (self._plan.is_blind or self._gives_default):
            self._close_labelled()

    @property
    def _is_holding(self) -> bool:
        return self._plan.provisional is not None or any(self._plan.ages.values())

    @property
    def _needs_reviews(self) -> bool:
        return bool(self._cursors or self.progress.pending) or self._is_holding

    @property
    def _gives_default(self) -> bool:
        return self.default is not None and self._plan.provisional is not None

    def _are_labels_overdue(self) -> bool:
        """Whether so many events have come since the last label that more labels must exist."""
        if not self.is_paused:
            n_before = 0.0 if self.delays.clock is None else float(self.delays.n_older(0))
            expected = (self.progress.n_events - n_before) * max(self.progress.n_labels, 1) / max(n_before, 1)
            self.is_paused = expected > _OVERDUE_LABELS
        return self.is_paused

    def _take(self, event: Event, is_first: bool) -> None:
        if event.number <= self.progress.closed or not self._needs_reviews:
            self._learn(event, event.label)
            self._score(event, event.label)
        elif not is_first and event.learned >= 0:
            self._learn(event, event.label)
        else:
            self.progress.pending.append(event.number)

    def _take_tied(self) -> None:
        """Shuffled, since a log may be sorted by class within each time."""
        progress = self.progress
        numbers, progress.tied_from = range(progress.tied_from, progress.n_events + 1), 0
        shuffled = sorted(numbers, key=lambda number: zlib.crc32(b"%d" % number))
        for start in range(0, len(shuffled), _AT_A_TIME):
            for event in self._processor.events(shuffled[start : start + _AT_A_TIME]):
                if event.label >= 0 and event.label != event.learned:
                    self._take(event, is_first=False)

    def _end_wait(self, event: Event) -> None:
        self.progress.n_waiting -= 1
        self.progress.n_provisional -= event.learned != NO_LABEL

    def _fit(self) -> None:
        progress = self.progress
        progress.fitted_at = progress.n_events, progress.n_labels
        if self._is_fixed:
            self.delays.restart()
            return
        plan = self.delays.plan(
            self._timeout, self.default, dict(progress.known), progress.n_waiting, self._plan
        )
        if plan.provisional is not None and not self._can_unlearn:
            plan = hold_all(self.delays.longest)
        if plan.ages.keys() != self._plan.ages.keys() or plan.provisional != self._plan.provisional:
            # Held events may now be of another group, so all are looked at again.
            was_holding = bool(self._cursors) or self._is_holding or plan.provisional is not None
            self._cursors = {OTHERS: [progress.closed] * N_STRATA} if was_holding else {}
        self._plan = plan

    def _newly_due(self) -> list[int]:
        """Move the cursors to where the plan has them, and return the numbers that they pass."""
        progress, before, passed = self.progress, self._cursors, []
        strata, self._cursors = np.arange(N_STRATA), {}
        for group, ages in self._plan.ages.items():
            cursor = before.get(group, before.get(OTHERS))
            stop = np.full(N_STRATA, progress.n_events) if ages is None else self.delays.n_older(ages)
            if cursor is not None:
                start, stop = np.maximum(cursor, progress.closed), np.maximum(stop, cursor).astype(np.int64)
                first = start + 1 + (strata - start - 1) % N_STRATA
                lengths = np.maximum((stop - first) // N_STRATA + 1, 0)
                steps = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
                passed += (np.repeat(first, lengths) + N_STRATA * steps).tolist()
            if ages is not None:
                self._cursors[group] = stop.astype(np.int64).tolist()
        return passed

    def _learn_due(self, events: Iterable[Event]) -> None:
        plan, cursors, due = self._plan, self._cursors, []
        for event in events:
            code = plan.provisional if event.label == NO_LABEL else event.label
            if (
                code is not None
                and code not in (SKIPPED, event.learned)
                and event.number > self.progress.closed
            ):
                cursor = cursors.get(code if code in plan.ages else OTHERS)
                if cursor is None or event.number <= cursor[event.number % N_STRATA]:
                    due.append((event, code))
        for event, _ in due:  # together, as a model unlearns a batch for the cost of a row
            self.progress.n_provisional += event.label == event.learned == NO_LABEL
            self._learn(event, NO_LABEL)
        for event, code in due:
            self._learn(event, code)
            if plan.provisional is None:
                self._score(event, code)

    def _close_labelled(self) -> None:
        """Up to the first event that waits, the cohorts are whole, so no label there need be held."""
        while (event := self._processor.next_unscored(self.progress.closed)) and event.label != NO_LABEL:
            self._close(event)

    def _close(self, event: Event) -> None:
        progress, code = self.progress, event.label
        if code == NO_LABEL:
            self._end_wait(event)
            code = NO_LABEL if self.default is None else self.default
            self._processor.time_out(event)
        self._learn(event, code)
        progress.closed = event.number
        progress.n_open -= 1
        if code != NO_LABEL:
            self._processor.score(event, code)

    def _learn(self, event: Event, code: int) -> None:
        if event.learned == code:
            return
        progress = self.progress
        if event.learned != NO_LABEL:
            if not self._can_unlearn:
                return
            self._processor.unlearn(event)
            progress.n_learned -= 1
        event.learned = code
        if code != NO_LABEL:
            self._processor.learn(event)
            progress.n_learned += 1
            if code != self._plan.provisional and self._plan.provisional is not None:
                progress.n_reported += 1
                progress.reported_at = [*progress.reported_at[1 - _LATEST_REPORTS :], progress.n_learned]

    def _score(self, event: Event, code: int) -> None:
        if not event.is_scored and event.number > self.progress.closed:
            event.is_scored = True
            self.progress.n_open -= 1
            self._processor.score(event, code)
