"""Messages that have been read, held back until no other file or partition can have earlier ones."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import deque
from typing import Any

import orjson

from streambnc_connectors.join.matching import EVENT, Message
from streambnc_connectors.join.store import Store

# A partition may be out of order by this many messages, and a few wild times do not make it seem far ahead.
REORDERED = 1000
MOST_HELD = 100_000
BLOCK = 4000

# A place in the order of messages: a time, or the first three fields of a message.
Frontier = tuple[Any, ...]
FIRST: Frontier = (-math.inf,)
LAST: Frontier = (math.inf,)


class Buffer:
    """The messages of one partition or pipe, which come nearly in order."""

    def __init__(self, held: list[Message] | None = None) -> None:
        self.held = held or []  # in order
        self.frontier = FIRST  # where its unread messages are taken to begin
        self._latest: deque[float] = deque(maxlen=REORDERED)

    def add(self, messages: list[Message]) -> None:
        self._latest.extend(message[0] for message in messages[-REORDERED:])
        self.held += messages
        self.held.sort()
        self.frontier = (min(self._latest),)
        if len(self.held) > MOST_HELD:  # in no order at all, or all at one time
            self.frontier = max(self.frontier, (math.nextafter(self.held[-MOST_HELD][0], math.inf),))

    def release(self, before: Frontier) -> list[Message]:
        n_due = bisect_left(self.held, before)
        due = self.held[:n_due]
        del self.held[:n_due]
        return due


class Sorter(Buffer):
    """The messages of files, in any order. All are first stored in sorted blocks, which are then merged."""

    def __init__(self, store: Store, name: str, held: list[Message] | None = None) -> None:
        super().__init__(held)
        self._store, self._name = store, name

    def add(self, messages: list[Message]) -> None:
        messages.sort()
        for start in range(0, len(messages), BLOCK):
            block = messages[start : start + BLOCK]
            self._store.add_block(self._name, block[0][:3], orjson.dumps(as_stored(block)))

    def load(self) -> None:
        """Once all are added, hold the next block."""
        if (first := self._store.first_block(self._name)) is not None:
            self.held += from_stored(orjson.loads(self._store.take_block(self._name, first)))
            self.held.sort()
        if len(self.held) > MOST_HELD:  # many blocks overlap. These go back as ones that do not
            self.add(self.held[MOST_HELD // 2 :])
            del self.held[MOST_HELD // 2 :]
        self.frontier = self._store.first_block(self._name) or LAST


def as_stored(messages: list[Message]) -> list[Any]:
    return [(at, kind, n, key, v.decode() if kind == EVENT else v) for at, kind, n, key, v in messages]


def from_stored(stored: list[Any]) -> list[Message]:
    return [(at, kind, n, key, v.encode() if kind == EVENT else v) for at, kind, n, key, v in stored]
