"""Counts of each feature and each pair of features with the class, from which structure is derived.

Only a check reads them, so they lag behind the stream and catch up from the replay buffer in blocks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection

import numpy as np

from streambnc.counts.store import TABLE_OVERHEAD, TableKey, TableStore
from streambnc.counts.tally import Block, Digits, tally
from streambnc.encoding.schema import StateMaps
from streambnc.engine.history import History

# A feature with more states than this takes no part in pairs: it has no parents and is nobody's.
MAX_PAIRED_STATES = 1024
_FEW_STATES = 64
_BUDGET_SHARE = 0.25


class PairCounts:
    def __init__(self, history: History) -> None:
        self.history, self.schema, self.settings = history, history.schema, history.settings
        self.store = TableStore(self.settings.half_lives[:1])
        self.clock = 0
        # Features by their claim to a place, and those that have one.
        self.priority: list[int] = []
        self.paired: list[int] = []

    def arrange(self, state_maps: StateMaps, cleared: Collection[int], unseen: Collection[int]) -> bool:
        """Follow a change of the schema or of `priority`. False if the budget keeps some features out."""
        schema = self.schema
        self.priority += range(len(self.priority), len(schema.features))
        paired, has_all = self._choose()
        is_same = paired == self.paired and len(self.store.sizes) == len(schema.sizes)
        self.paired = paired
        keys = self.store.keys if is_same else self.keys()
        draft = self.store.draft(
            keys, schema.sizes, schema.class_capacity, self.clock, math.inf, state_maps, cleared
        )
        empty = self.store.apply(draft, self.clock, state_maps, draft.n_bytes.sum() * 1.1)
        self.refill([key for key in empty if not any(v in unseen for v in key.variables)])
        return has_all

    def keys(self) -> list[TableKey]:
        """A table for each feature, in order, then one for each two of `paired`."""
        mains = [feature.main for feature in self.schema.features]
        pairs = itertools.combinations([mains[f] for f in self.paired], 2)
        return [*(TableKey((v,)) for v in mains), *(TableKey((b,), (a,)) for a, b in pairs)]

    def refill(self, keys: list[TableKey]) -> None:
        if keys and not self.history.window:
            self._count(
                np.array([self.store.index[key] for key in keys]), self.history.start(self.clock), self.clock
            )

    def catch_up(self, clock: int) -> None:
        start = self.clock
        if self.history.window:
            self.store.clear()
            start = self.history.start(clock)
        self._count(np.arange(len(self.store.keys)), max(start, self.history.replay.first), clock)
        self.clock = clock

    def count_fresh(self, block: Block, digits: Digits) -> None:
        """Count the very next rows while their states are at hand."""
        tally(self.store, np.arange(len(self.store.keys)), block, self.clock, digits)
        self.clock += len(block.labels)

    def _count(self, which: np.ndarray, start: int, stop: int) -> None:
        if start >= stop:
            return
        variables = np.unique(self.store.variables[which])
        for clock, block in self.history.blocks(start, stop, variables[variables >= 0]):
            tally(self.store, which, block, clock)

    def _choose(self) -> tuple[list[int], bool]:
        if not self.settings.uses_pairs:
            return [], True
        order = np.array(self.priority, int)
        sizes = self.schema.sizes[[self.schema.features[f].main for f in self.priority]]
        # A feature with many states comes last, or it alone would crowd out many.
        by_claim = np.argsort(sizes > _FEW_STATES, kind="stable")
        by_claim = by_claim[sizes[by_claim] <= MAX_PAIRED_STATES]
        rows = sizes[by_claim] + 1.0
        row_bytes = 8 * self.store.row_width(self.schema.class_capacity)
        costs = rows * (np.cumsum(rows) - rows) * row_bytes + np.arange(len(rows)) * TABLE_OVERHEAD
        fits = np.cumsum(costs) <= self.settings.max_bytes * _BUDGET_SHARE
        return sorted(order[by_claim[fits]].tolist()), bool(fits.all())
