"""The rules of the join: what each event and each label does to its key."""

from __future__ import annotations

import math
import re
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

from streambnc.errors import DataError
from streambnc.labels.schedule import NO_LABEL, SKIPPED, Schedule
from streambnc_connectors.join.events import Events
from streambnc_connectors.join.store import EarlyLabel, KeptEvent, Store
from streambnc_connectors.pipeline.class_names import spelling

# What a message is. At equal times they are taken in this order. Stored data.
LABEL, SKIPPED_LABEL, EVENT, TICK, REVIEW = range(5)
# Its time, its kind, its place in its source, its key, and a label or an event's row as JSON.
Message = tuple[float, int, int, str, Any]

COUNTS = (
    "events",
    "labels",
    "joined",
    "early_labels",
    "defaulted",
    "dropped",
    "skipped_labels",
    "repeated_events",
    "repeated_labels",
    "conflicting_labels",
    "late_labels",
    "corrections",
    "unmatched_labels",
    "waiting_labels",
)
_LATEST_LABELS = 1000
# A whole number as a float is written: a column of ids becomes floats once a cell of it is empty.
FLOAT_KEY = r"^-?(0|[1-9][0-9]*)\.0+$|^-?[1-9](\.[0-9]+)?[eE]\+[0-9]{1,3}$"


@dataclass
class Totals:
    """What the join knows beside its events. Stored data: new fields need defaults."""

    clock: float | None = None  # the latest time of an event
    classes: list[Any] = field(default_factory=list)  # by their codes
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    lateness: Any = ()  # of the latest labels


def key_text(key: Any) -> str:
    """One spelling for 7, "7", 7.0 and "7.0"."""
    if type(key) is str and key.isascii() and key and "." not in key and "+" not in key:
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return str(key)
    text = repr(float(key)) if isinstance(key, float) and key.is_integer() else key
    if not isinstance(text, str) or not text or text.encode(errors="ignore").decode() != text:
        raise DataError(f"a key must be text or a whole number, not {key!r}")
    if not re.match(FLOAT_KEY, text):
        return text
    number = Decimal(text)
    exponent = int(number.as_tuple().exponent)
    if abs(number) > 2**53 or (exponent > 0 and number >= 10**11 and "E" in text):
        raise DataError(f"the key {text!r} has been rounded, as a float; write keys as whole numbers or text")
    return str(int(number)) if number == int(number) else text


class Matcher:
    """Takes messages through the rules. The schedule then says when their events are learned."""

    def __init__(
        self, store: Store, events: Events, schedule: Schedule, totals: Totals, timeout: float, default: Any
    ) -> None:
        self._store, self._events, self._schedule = store, events, schedule
        self._totals, self._counts, self._timeout = totals, totals.counts, timeout
        self.memory = 2 * timeout  # how long an event can be corrected
        self._time = -math.inf  # of the message in hand
        totals.lateness = deque(totals.lateness, _LATEST_LABELS)
        self._codes = {label: code for code, label in enumerate(totals.classes)}
        self._early: dict[str, EarlyLabel | None] = {}
        self._spellings = {spelling(label): code for label, code in self._codes.items()}
        if default is not None:
            schedule.default = self.code_of(default)

    def code_of(self, label: Any) -> int:
        """A model, a flag and a file may each give one class another type."""
        if (code := self._codes.get(label)) is None:
            classes = self._totals.classes
            code = self._codes[label] = self._spellings.setdefault(spelling(label), len(classes))
            if code == len(classes):
                classes.append(label)
        return code

    def take(self, messages: Sequence[Message]) -> tuple[list[str], list[tuple[int, bytes]]]:
        """Returns what became of the labels; and each repeated event's place among events, and its row."""
        counts, schedule, totals = self._counts, self._schedule, self._totals
        keys = {message[3] for message in messages}
        self._events.fetch(keys)
        early: Iterable[EarlyLabel] = self._store.early_labels(keys) if counts["waiting_labels"] else ()
        self._early = {label.key: label for label in early}
        outcomes, repeats, first, closed = [], [], counts["events"], schedule.progress.closed
        clock = -math.inf if totals.clock is None else totals.clock
        for time, kind, _, key, value in messages:
            self._time = self._time if kind == REVIEW else time
            if kind == EVENT:
                # One that is out of order counts as coming at the latest time so far.
                if not self._event(clock := max(clock, time), time, key, value):
                    repeats.append((counts["events"] - first - 1, value))
            elif kind == TICK:
                schedule.advance(clock := max(clock, time))
            elif kind == REVIEW:
                schedule.advance(clock)
                schedule.review()
            else:
                outcomes.append(self._label(time, key, self.code_of(value) if kind == LABEL else SKIPPED))
        self._events.flush()
        self._store.write_early(self._early)
        if clock > -math.inf:
            totals.clock = clock
            if counts["waiting_labels"]:
                n_gone, n_believed = self._store.expire_early(clock - self._timeout)
                counts["waiting_labels"] -= n_gone
                counts["unmatched_labels"] += n_believed
            if schedule.progress.closed != closed and self.memory < math.inf:
                self._store.forget(self._forgotten_before(clock), schedule.progress.closed)
        return outcomes, repeats

    def _forgotten_before(self, clock: float) -> float:
        """A file of labels may be far behind the events, and then so is forgetting."""
        end = self._schedule.labels_end
        return (clock if end == math.inf else min(clock, end, self._time)) - self.memory

    def _remembered(self, key: str, now: float) -> KeptEvent | None:
        """Whether or not the store has deleted it yet."""
        event = self._events.by_key.get(key)
        if event is not None and event.number <= self._schedule.progress.closed:
            return event if event.time >= self._forgotten_before(now) else None
        return event

    def _event(self, clock: float, time: float, key: str, row: bytes) -> bool:
        """Whether it is new. One under a settled key is, if it is later and has other values."""
        counts, schedule = self._counts, self._schedule
        counts["events"] += 1
        self._totals.clock = clock
        if key in self._events.by_key:
            schedule.advance(clock)
            earlier = self._remembered(key, clock)
            if earlier is not None and (
                schedule.is_waiting(earlier) or time < earlier.time or _is_same(row, earlier.row)
            ):
                counts["repeated_events"] += 1
                return False
        event = KeptEvent(schedule.add_event(clock), clock, NO_LABEL, NO_LABEL, False, 0, 0.0, 0, key, row)
        self._events.add(event, key)
        if self._early and (early := self._waiting_label(key, clock)) is not None:
            self._early[key] = None
            counts["waiting_labels"] -= 1
            counts["early_labels"] += early.code != SKIPPED
            self._give(event, early.code, max(early.time, clock), early.number)
        return True

    def _label(self, time: float, key: str, code: int) -> str:
        counts, schedule = self._counts, self._schedule
        counts["labels"] += 1
        counts["skipped_labels"] += code == SKIPPED
        schedule.advance(time)
        now = max(time, self._totals.clock or time)
        event = self._remembered(key, now)
        if event is None:
            early = self._waiting_label(key, self._totals.clock or time)
            if early is None or (code != SKIPPED and time >= early.time):
                self._early[key] = EarlyLabel(key, time, code, counts["labels"])
            counts["waiting_labels"] += early is None
            return "early" if early is None else self._repeat(early.code, code)
        if schedule.is_waiting(event):
            self._give(event, code, time, counts["labels"])
            return "joined"
        is_late = event.label == NO_LABEL
        counts["late_labels"] += is_late and code != SKIPPED
        outcome = "late" if is_late else self._repeat(event.label, code)
        if SKIPPED not in (code, event.label) and event.row and (is_late or time >= event.label_time):
            counts["corrections"] += code != (event.learned if is_late else event.label)
            event.label_time = time
            self._events.touch(event)
            if code != event.label:
                event.label_number = counts["labels"]
                schedule.add_label(event, code, time)
        return outcome

    def _give(self, event: KeptEvent, code: int, time: float, number: int) -> None:
        """Its first label."""
        event.label_time, event.label_number = time, number
        self._events.touch(event)
        if code == SKIPPED:
            self._schedule.skip(event)
        else:
            self._counts["joined"] += 1
            self._totals.lateness.append(max(time - event.time, 0.0))
            self._schedule.add_label(event, code, time)

    def _repeat(self, standing: int, code: int) -> str:
        is_conflict = standing != code and SKIPPED not in (standing, code)
        self._counts["repeated_labels"] += code != SKIPPED
        self._counts["conflicting_labels"] += is_conflict
        return "conflicting" if is_conflict else "repeated"

    def _waiting_label(self, key: str, clock: float) -> EarlyLabel | None:
        early = self._early.get(key)
        if early is not None and early.time < clock - self._timeout:
            self._counts["waiting_labels"] -= 1
            self._counts["unmatched_labels"] += early.code != SKIPPED
            early = self._early[key] = None
        return early


def _is_same(row: bytes, earlier: bytes) -> bool:
    """A missing value may be written as null or left out, and the columns may come in any order."""
    if not earlier or row == earlier:
        return True
    ours, theirs = (
        {name: value for name, value in orjson.loads(each).items() if value is not None}
        for each in (row, earlier)
    )
    return ours == theirs
