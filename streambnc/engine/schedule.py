"""The rows at which the structure is checked and the replay buffer trimmed. They never depend on chunking."""

from __future__ import annotations

import math
from typing import NamedTuple

FIRST_CHECK = 16
NEVER = 2**59
_GAP_GROWTH = 1.5
_MAX_WAIT_FOR_PARENTS = 1024


class Schedule(NamedTuple):
    next_check: int
    check_gap: int
    next_trim: int
    # Where the next check stood before a new feature called for one sooner, or 0.
    usual_check: int = 0
    # So many more checks may be skipped, and those since the last that was made stood for so many rows.
    n_skips: int = 0
    skipped_rows: int = 0

    @classmethod
    def first(cls, grace_period: int) -> Schedule:
        return cls(min(FIRST_CHECK, grace_period), min(FIRST_CHECK, grace_period), FIRST_CHECK)

    @property
    def next_event(self) -> int:
        return min(self.next_check, self.next_trim)

    def longer_gap(self, grace_period: int) -> int:
        return min(math.ceil(self.check_gap * _GAP_GROWTH), grace_period)

    @property
    def may_skip(self) -> bool:
        return self.n_skips > 0 and not self.usual_check

    def are_bins_due(self, row: int, patience: int, period: int, turn: float) -> bool:
        """At every `patience` doublings of the rows, then once a period: each feature in its `turn` of 1."""
        before, shift = max(row - self.check_gap - self.skipped_rows, 0), int(turn * period)
        if row <= period:
            return before.bit_length() // patience < row.bit_length() // patience
        return not period or (before + shift) // period < (row + shift) // period

    def after_check(self, row: int, gap: int, now: int, n_skips: int) -> Schedule:
        """One for a new feature is extra, or each late column would make all further checks rarer."""
        if self.usual_check > now:
            return self._replace(next_check=self.usual_check, usual_check=0)
        return Schedule(max(row + gap, now + 1), gap, self.next_trim, n_skips=n_skips)

    def after_skip(self, row: int, gap: int) -> Schedule:
        return Schedule(
            row + gap, gap, self.next_trim, 0, self.n_skips - 1, self.skipped_rows + self.check_gap
        )

    def after_postponing(self, row: int) -> Schedule:
        """The tables must be filled before a trim takes rows away."""
        return self._replace(next_check=min(row, self.next_trim), n_skips=0)

    def after_trim(self, row: int, gap: int) -> Schedule:
        return self._replace(next_trim=row + gap)

    def after_drift(self, row: int) -> Schedule:
        return Schedule(row, FIRST_CHECK * 4, self.next_trim)

    def after_new_feature(self, row: int) -> Schedule:
        """It stands alone until the next check, so one comes soon."""
        wait = min(max(FIRST_CHECK, row // 16), _MAX_WAIT_FOR_PARENTS, self.next_trim - row)
        soon = min(self.next_check, row + max(wait, 1))
        return self._replace(next_check=soon, usual_check=self.usual_check or self.next_check)
