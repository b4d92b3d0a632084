"""The events that a step of the join touches, and what the model is to do with them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import orjson

from streambnc_connectors.join.store import KeptEvent, Store

STEP = 5000  # messages, or rows for the model, that are worked on together
PREDICT = -1


@dataclass
class Work:
    """For the model, in order: each row, its label's code or PREDICT, and to unlearn it, its `at`."""

    rows: list[bytes] = field(default_factory=list)
    codes: list[int] = field(default_factory=list)
    unlearned: list[tuple[int, int]] = field(default_factory=list)  # a place among the rows, and `at`
    predicted: list[KeptEvent] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # theirs
    scored: list[tuple[KeptEvent, int]] = field(default_factory=list)
    timed_out: int = 0


class Events:
    """The schedule's `Processor`. Each event is one object while it is in memory, and is written once.

    `carry_out` is given the work at each `flush`, and also when much has piled up: a gap in time may end
    millions of waits.
    """

    def __init__(self, store: Store, n_stored: int, n_rows: int, carry_out: Callable[[Work], None]) -> None:
        self._store, self._n_stored, self._carry_out = store, n_stored, carry_out
        self.n_rows = n_rows  # the model's, once the work is done
        self.weight: str | None = None
        self.by_key: dict[str, KeptEvent] = {}
        self._work = Work()
        self._added: list[KeptEvent] = []
        self._cached: dict[int, KeptEvent] = {}
        self._changed: dict[int, KeptEvent] = {}
        self._unscored: deque[KeptEvent] = deque()
        self._read_through, self._read_ahead = 0, 1

    def fetch(self, keys: Iterable[str]) -> None:
        """Put these keys' events in `by_key`. Call it only when all is flushed."""
        self.by_key = {str(event.key): event for event in self._store.with_keys(keys)}
        self._cached = {event.number: event for event in self.by_key.values()}

    def add(self, event: KeptEvent, key: str) -> None:
        """Have it predicted."""
        if (earlier := self.by_key.get(key)) is not None:
            earlier.key = None
            self.touch(earlier)
        self.by_key[key] = self._cached[event.number] = event
        self._added.append(event)
        work = self._work
        work.rows.append(event.row)
        work.codes.append(PREDICT)
        work.predicted.append(event)
        work.keys.append(key)

    def touch(self, event: KeptEvent) -> None:
        if event.number <= self._n_stored:
            self._changed[event.number] = event

    def flush(self) -> None:
        work, self._work = self._work, Work()
        self._carry_out(work)
        self._store.write(self._added, list(self._changed.values()))
        self._n_stored += len(self._added)
        self._added, self._changed = [], {}
        self._cached = {event.number: event for event in self.by_key.values()}
        self._unscored.clear()
        self._read_through, self._read_ahead = 0, 1

    def events(self, numbers: Sequence[int]) -> list[KeptEvent]:
        self._flush_if_full()
        cached = self._cached
        for event in self._store.with_numbers([number for number in numbers if number not in cached]):
            cached[event.number] = event
        return [cached[number] for number in numbers if number in cached]

    def next_unscored(self, after: int) -> KeptEvent | None:
        queue = self._unscored
        while True:
            while queue:
                if (event := queue[0]).number > after and not event.is_scored:
                    return event
                queue.popleft()
            self._flush_if_full()
            start = max(after, self._read_through)
            if start < self._n_stored:
                self._read_ahead = min(4 * self._read_ahead, STEP // 4 + 1)
                found = self._store.unscored(start, self._read_ahead)
                queue.extend(self._cached.setdefault(event.number, event) for event in found)
                self._read_through = found[-1].number if len(found) == self._read_ahead else self._n_stored
            elif start < self._n_stored + len(self._added):
                queue.extend(self._added[start - self._n_stored :])
                self._read_through = queue[-1].number
            else:
                return None

    def learn(self, event: KeptEvent) -> None:
        event.at = self.n_rows
        self.n_rows += self.weight is None or orjson.loads(event.row).get(self.weight, 1) > 0
        self._work.rows.append(event.row)
        self._work.codes.append(event.learned)
        self.touch(event)

    def unlearn(self, event: KeptEvent) -> None:
        work = self._work
        work.unlearned.append((len(work.rows), event.at))
        work.rows.append(event.row)
        work.codes.append(event.learned)
        self.touch(event)

    def score(self, event: KeptEvent, code: int) -> None:
        self._work.scored.append((event, code))
        if event.is_scored:  # else it is only closed, which its number says
            self.touch(event)

    def time_out(self, event: KeptEvent) -> None:
        self._work.timed_out += 1

    def _flush_if_full(self) -> None:
        if len(self._cached) > len(self.by_key) + 2 * STEP:
            self.flush()
