"""Counts of each feature and each pair of features with the class, from which structure is derived.

Only a check reads them, so they lag behind the stream and catch up from the replay buffer in blocks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from streambnc._kernels.records import Block
from streambnc.counts.history import History
from streambnc.counts.store import TABLE_OVERHEAD, TableKey, TableStore
from streambnc.counts.tally import MIN_ROWS_FOR_HISTOGRAMS, tally
from streambnc.engine.settings import Settings
from streambnc.scoring.scorer import Change
from streambnc.threads import Call, run_calls, shallow

# A feature with more states than this takes no part in pairs: it has no parents and is nobody's.
MAX_PAIRED_STATES = 1024
_FEW_STATES = 64
_BUDGET_SHARE = 0.25
# In rows times tables.
_MOST_LAG = 2_000_000


class PairCounts:
    def __init__(self, history: History, settings: Settings) -> None:
        self.history, self.settings = history, settings
        self.store = TableStore(settings.half_lives[:1], settings.uses_bulk_kernels, has_totals=False)
        self.clock = 0
        # Features by their claim to a place, and those that have one.
        self.priority: list[int] = []
        self.paired: list[int] = []

    def arrange(self, change: Change, filled: TableStore | None = None) -> bool:
        """Follow a change of the schema or of `priority`. False if the budget keeps some features out."""
        schema = self.history.schema
        self.priority = [*self.priority, *range(len(self.priority), len(schema.features))]
        paired, has_all = self._choose()
        is_same = paired == self.paired and len(self.store.sizes) == len(schema.sizes)
        self.paired = paired
        self.lay_out(self.store.keys if is_same else self.keys(), change, filled)
        return has_all

    def lay_out(self, keys: list[TableKey], change: Change, filled: TableStore | None = None) -> None:
        shape, moved = (self.history.schema.sizes, self.history.schema.class_capacity), change.state_maps
        layout = self.store.lay_out(keys, *shape, self.clock, math.inf, moved, change.cleared)
        max_bytes, first_row = layout.n_bytes.sum() * 1.1, self.history.replay.first
        empty = self.store.apply(layout, self.clock, moved, max_bytes, None, first_row)
        if filled is not None:
            empty = self.store.take(filled, empty, self.clock)
        self.refill([key for key in empty if change.has_seen(key)])

    def keys(self) -> list[TableKey]:
        """A table for each feature, in order, then one for each two of `paired`."""
        mains = [(feature.main,) for feature in self.history.schema.features]
        pairs = map(reversed, itertools.combinations([mains[f] for f in self.paired], 2))
        # Each new feature comes through here, and the class's own constructor would be most of its cost.
        return [*map(TableKey, mains), *map(partial(tuple.__new__, TableKey), pairs)]

    def refill(self, keys: list[TableKey]) -> None:
        if keys and not self.history.window:
            which = np.array([self.store.index[key] for key in keys])
            for clock, block in self._blocks(which, self.history.start(self.clock), self.clock):
                run_calls(tally(self.store, which, block, clock))

    def lags_far(self, clock: int) -> bool:
        """Whether catching up now would spare the next check a long pause."""
        n_rows = 0 if self.history.window else clock - self.clock
        return n_rows >= MIN_ROWS_FOR_HISTOGRAMS and n_rows * len(self.store.keys) >= _MOST_LAG

    def will_lag(self, clock: int) -> bool:
        """Whether a check at `clock` should find them caught up by the row before."""
        return not self.history.window and (clock - self.clock) * len(self.store.keys) >= _MOST_LAG // 8

    def catch_up(self, clock: int, perform: Callable[[list[Call]], None] = run_calls) -> None:
        """A window is counted afresh, into a pool of its own; otherwise this writes to the shared one."""
        store, which = shallow(self.store), np.arange(len(self.store.keys))
        start = max(self.clock, self.history.replay.first)
        if self.history.window:
            store.clear()
            start = self.history.start(clock)
        for first, block in self._blocks(which, start, clock):
            perform(
                [
                    *tally(store, which, block, first),
                    partial(setattr, self, "clock", first + len(block.labels)),
                ]
            )
        self.store, self.clock = store, clock

    def _blocks(self, which: np.ndarray, start: int, stop: int) -> Iterable[tuple[int, Block]]:
        if start >= stop:
            return ()
        return self.history.blocks(start, stop, self.store.variables_of(which))

    def _choose(self) -> tuple[list[int], bool]:
        if not self.settings.uses_pairs:
            return [], True
        order = np.array(self.priority, int)
        sizes = self.history.schema.sizes[[self.history.schema.features[f].main for f in self.priority]]
        # A feature with many states comes last, or it alone would crowd out many.
        by_claim = np.argsort(sizes > _FEW_STATES, kind="stable")
        by_claim = by_claim[sizes[by_claim] <= MAX_PAIRED_STATES]
        rows = sizes[by_claim] + 1.0
        row_bytes = 8 * self.store.row_width(self.history.schema.class_capacity)
        costs = rows * (np.cumsum(rows) - rows) * row_bytes + np.arange(len(rows)) * TABLE_OVERHEAD
        fits = np.cumsum(costs) <= self.settings.max_bytes * _BUDGET_SHARE
        return sorted(order[by_claim[fits]].tolist()), bool(fits.all())
