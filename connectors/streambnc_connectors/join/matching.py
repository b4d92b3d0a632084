"""The rules of the join: what each event, label and timeout does to its key. Nothing here touches a disk."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

# What a message is. At equal times they are taken in this order.
LABEL, SKIPPED_LABEL, EVENT, TICK = range(4)
# Its time, its kind, its key, and a label or an event's row as JSON.
Message = tuple[float, int, str, Any]
# What is known of a key. Stored data.
WAITING, EARLY, LEARNED, TIMED_OUT, SKIPPED, GONE = range(6)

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
    "unmatched_labels",
    "waiting",
    "waiting_labels",
)


@dataclass(slots=True)
class Entry:
    """One key. Ids rise with time, so entries time out in their order."""

    id: int
    key: str
    time: float
    state: int
    row: bytes | None = None
    said: bytes | None = None  # the probabilities of the classes known then, in the order of `Books.classes`
    label: bytes | None = None


@dataclass
class Books:
    """What the join knows beside its entries. Stored data: new fields need defaults."""

    clock: float | None = None
    last_id: int = 0
    swept_id: int = 0  # the timeouts of entries up to this one have been dealt with
    classes: list[Any] = field(default_factory=list)  # in the order in which they were first learned
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))


class Matcher:
    """Takes some messages through the rules, and lists what the model and the store must then do.

    It is given the stored entries of their keys, and those that will time out meanwhile, oldest first.
    """

    def __init__(
        self, books: Books, entries: Iterable[Entry], due: Sequence[Entry], timeout: float, default: Any
    ) -> None:
        self.books = replace(books, classes=list(books.classes), counts=dict(books.counts))
        self._counts, self._timeout, self._default = self.books.counts, timeout, default
        self._entries = {entry.key: entry for entry in (*entries, *due)}
        self._due, self._last_stored_id = deque(due), books.last_id
        self._codes = {label: code for code, label in enumerate(books.classes)}
        self.added: list[Entry] = []
        self.changed: list[Entry] = []
        # For the model, in order: each row, and the code of its label or else -1 to predict it.
        self.rows: list[bytes] = []
        self.codes: list[int] = []
        self.predicted: list[tuple[Entry, int]] = []  # with the number of classes known then
        self.learned: list[Entry] = []
        self.repeats: list[tuple[int, bytes]] = []  # a repeated event's place among the events, and its row
        self.outcomes: list[str] = []  # of the labels
        self.lateness: list[float] = []

    def take(self, messages: Iterable[Message]) -> None:
        """Their times must not fall."""
        due, entries, timeout = self._due, self._entries, self._timeout
        for time, kind, key, value in messages:
            while due and due[0].time + timeout < time:
                self._time_out(due.popleft())
            self.books.clock = time
            entry = entries.get(key)
            # Whether or not the store has deleted it yet.
            if entry is not None and (entry.state == GONE or entry.time + 2 * timeout < time):
                entry = None
            if kind == EVENT:
                self._event(entry, time, key, value)
            elif kind != TICK:
                self._counts["labels"] += 1
                outcome = (
                    self._label(entry, time, key, value) if kind == LABEL else self._skip(entry, time, key)
                )
                self.outcomes.append(outcome)

    def time_out_through(self, last: Entry) -> None:
        while self._due and self._due[0].id <= last.id:
            self._time_out(self._due.popleft())
        self.books.clock = max(last.time + self._timeout, self.books.clock or last.time)

    def _event(self, entry: Entry | None, time: float, key: str, row: bytes) -> None:
        counts = self._counts
        counts["events"] += 1
        if entry is None:
            entry = self._add(key, time, WAITING)
            counts["waiting"] += 1
        elif entry.state != EARLY:
            counts["repeated_events"] += 1
            self.repeats.append((len(self.predicted) + len(self.repeats), row))
            return
        entry.row = row
        self.rows.append(row)
        self.codes.append(-1)
        self.predicted.append((entry, len(self._codes)))
        if entry.state == EARLY:
            counts["waiting_labels"] -= 1
            if entry.label is None:
                self._close(entry, SKIPPED)
            else:
                counts["early_labels"] += 1
                self._join(entry, orjson.loads(entry.label), 0.0)

    def _label(self, entry: Entry | None, time: float, key: str, label: Any) -> str:
        counts = self._counts
        if entry is None:
            self._add(key, time, EARLY).label = orjson.dumps(label)
            counts["waiting_labels"] += 1
            return "early"
        if entry.state == WAITING:
            counts["waiting"] -= 1
            entry.label = orjson.dumps(label)
            self._join(entry, label, time - entry.time)
            return "joined"
        if entry.state == TIMED_OUT:
            counts["late_labels"] += 1
            return "late"
        counts["repeated_labels"] += 1
        if entry.label is None or orjson.loads(entry.label) == label:
            return "repeated"
        counts["conflicting_labels"] += 1
        return "conflicting"

    def _skip(self, entry: Entry | None, time: float, key: str) -> str:
        """The label is not believed, but it did come, so its event must not take the default."""
        self._counts["skipped_labels"] += 1
        if entry is None:
            self._add(key, time, EARLY)
            self._counts["waiting_labels"] += 1
        elif entry.state == WAITING:
            self._counts["waiting"] -= 1
            self._close(entry, SKIPPED)
        return "skipped"

    def _time_out(self, entry: Entry) -> None:
        counts, self.books.swept_id = self._counts, entry.id
        if entry.state == EARLY:
            counts["waiting_labels"] -= 1
            counts["unmatched_labels"] += entry.label is not None
            self._close(entry, GONE)
        elif entry.state == WAITING:
            counts["waiting"] -= 1
            counts["dropped" if self._default is None else "defaulted"] += 1
            if self._default is not None:
                self._learn(entry, self._default)
            self._close(entry, TIMED_OUT)

    def _join(self, entry: Entry, label: Any, lateness: float) -> None:
        self._counts["joined"] += 1
        self.lateness.append(lateness)
        self._learn(entry, label)
        self._close(entry, LEARNED)

    def _learn(self, entry: Entry, label: Any) -> None:
        assert entry.row is not None
        if (code := self._codes.setdefault(label, len(self._codes))) == len(self.books.classes):
            self.books.classes.append(label)
        self.rows.append(entry.row)
        self.codes.append(code)
        self.learned.append(entry)

    def _add(self, key: str, time: float, state: int) -> Entry:
        self.books.last_id += 1
        self._entries[key] = entry = Entry(self.books.last_id, key, time, state)
        self.added.append(entry)
        self._due.append(entry)
        return entry

    def _close(self, entry: Entry, state: int) -> None:
        entry.state, entry.row = state, None
        if entry.id <= self._last_stored_id:
            self.changed.append(entry)
