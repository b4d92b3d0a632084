"""Messages that have been read, held back until no other file or partition can have earlier ones."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import deque
from operator import itemgetter

from streambnc_connectors.join.matching import Message

# A lane may be out of order by this many messages, and a few wild times do not make it seem far ahead.
REORDERED = 1000
MOST_HELD = 100_000

time_of = itemgetter(0)


class Lane:
    """The messages of one file source, or of one partition."""

    def __init__(self, held: list[Message] | None = None) -> None:
        self.held = held or []  # in the order of their times
        self.frontier = -math.inf  # the earliest time that its unread messages are taken to have
        self._latest: deque[float] = deque(maxlen=REORDERED)

    def add(self, messages: list[Message]) -> None:
        self._latest.extend(map(time_of, messages[-REORDERED:]))
        self.held += messages
        self.held.sort(key=time_of)
        self.frontier = min(self._latest)
        if len(self.held) > MOST_HELD:  # in no order at all, or all at one time
            self.frontier = max(self.frontier, math.nextafter(self.held[-MOST_HELD][0], math.inf))

    def release(self, before: float) -> list[Message]:
        n_due = bisect_left(self.held, before, key=time_of)
        due = self.held[:n_due]
        del self.held[:n_due]
        return due
