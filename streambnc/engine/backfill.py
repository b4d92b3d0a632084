"""Counting the replay buffer into a postponed change's tables, a piece with each row until it is installed.

A backfill is no part of the state. It follows from that, so one that is lost or outdated is just begun again.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import Block
from streambnc.counts.history import History, block_rows
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import MIN_ROWS_FOR_HISTOGRAMS
from streambnc.engine.journal import count_block
from streambnc.engine.state import State
from streambnc.threads import shallow

# Rows times tables times rates in a piece, which then takes a few milliseconds.
_PIECE_WORK = 1_000_000
FEWEST_PIECE_ROWS = 1024
# Tables that would need more of max_size than this, beside the model's own, are filled when installed.
_BUDGET_SHARE = 0.25
_MOST_FORESEEN = 8192


class _Tables:
    """Some tables of one store, in a pool of their own."""

    def __init__(self, state: State, like: TableStore, keys: list[TableKey], dense_bytes: float) -> None:
        assert state.postponed is not None
        self.store, self.dense_bytes = like.emptied(has_totals=False), dense_bytes
        self.shape = state.schema.sizes, state.schema.class_capacity
        self.max_bytes = state.settings.max_bytes * _BUDGET_SHARE
        self.end = state.postponed.row
        self.first = self.clock = state.history.start(self.end)
        self._lay_out(keys, 0, min((self.end - self.first) // 8, _MOST_FORESEEN))
        fewest = MIN_ROWS_FOR_HISTOGRAMS if like.uses_histograms else FEWEST_PIECE_ROWS
        n_rows = max(_PIECE_WORK // max(len(keys) * len(like.half_lives), 1), fewest)
        self.piece_rows = min(n_rows, block_rows(state.schema))
        # Histograms gain from long blocks. Other models amplify rounding, so their pieces never vary.
        self.most_rows = block_rows(state.schema) if like.uses_histograms else self.piece_rows
        self.n_pieces = math.ceil((self.end - self.first) / self.piece_rows) if self.store.keys else 0

    def _lay_out(self, keys: list[TableKey], clock: int, n_foreseen: int = 0) -> None:
        """Room for cells that are yet to come spares sparse tables from growing many times."""
        extra_rows = np.full(len(keys), n_foreseen)
        layout = self.store.lay_out(keys, *self.shape, clock, self.dense_bytes, extra_rows=extra_rows)
        if layout.n_bytes.sum() <= self.max_bytes:
            self.store.apply(layout, clock, {}, self.max_bytes)
        elif n_foreseen:
            self._lay_out(keys, clock)
        else:
            self.store = self.store.emptied()

    def advance(self, history: History, n_pieces: int) -> None:
        stop = min(self.first + n_pieces * self.piece_rows, self.end)
        while self.store.keys and self.clock < stop:
            self.count(history, min(self.clock + self.most_rows, stop), self.end)

    def count(self, history: History, stop: int, now: int) -> None:
        block: Block | None = history.block(self.clock, stop, self.store.variables_of(slice(None)))
        while block is not None and self.store.keys:
            block, self.clock, is_crowded = count_block(self.store, self.store.keys, block, self.clock, now)
            if is_crowded:
                self._lay_out(self.store.keys, self.clock)


class Filled(NamedTuple):
    """Tables that hold the whole replay buffer."""

    tables: TableStore
    pairs: TableStore


class Backfill:
    def __init__(self, state: State) -> None:
        assert state.postponed is not None
        self.postponed, self.sizes = state.postponed, state.schema.sizes
        self.given_up = state.budget.given_up
        draft, bins = state.draft(of_schema=True), state.postponed.bins
        draft.schema.replace_bins(bins)
        self.schema = draft.schema
        wanted = draft.scorer.index_terms(draft, state.postponed.networks, draft.budget.given_up).tables
        has_twin = draft.store.twins(wanted) >= 0
        if draft.can_borrow_pairs:
            has_twin |= draft.pairs.store.twins(wanted) >= 0
        is_rebinned = [not bins.keys().isdisjoint(key.children + key.parents) for key in wanted]
        keys = [key for key, is_empty in zip(wanted, is_rebinned | ~has_twin, strict=True) if is_empty]
        pairs = draft.pairs.store
        pair_keys = [pairs.keys[i] for i in np.flatnonzero(np.isin(pairs.variables, list(bins)).any(axis=1))]
        self.parts = (
            _Tables(draft, draft.store, keys, draft.budget.dense_bytes(len(wanted))),
            _Tables(draft, pairs, pair_keys, math.inf),
        )
        self.n_pieces = sum(part.n_pieces for part in self.parts)

    def is_for(self, state: State) -> bool:
        is_same = self.postponed is state.postponed and self.sizes is state.schema.sizes
        return is_same and self.given_up == state.budget.given_up

    def advance(self, state: State, n_pieces: int) -> None:
        """Count until so many pieces are done."""
        for part in self.parts:
            part.advance(self._history(state), n_pieces)
            n_pieces -= part.n_pieces

    def finish(self, state: State) -> Filled:
        self.advance(state, self.n_pieces)
        for part in self.parts:
            if part.store.keys:
                part.count(self._history(state), state.n_rows, state.n_rows)
        return Filled(*(part.store for part in self.parts))

    def _history(self, state: State) -> History:
        history = shallow(state.history)
        history.schema = self.schema
        return history
