"""A whole model, and the one place where its tables are laid out for its schema and networks."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import Block
from streambnc.counts.history import History, as_block, block_rows
from streambnc.counts.information import state_weights
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.words import WordCounts
from streambnc.encoding.bins import Bins
from streambnc.encoding.schema import Schema
from streambnc.engine.budget import Budget
from streambnc.engine.drift import DriftMonitor
from streambnc.engine.journal import Journal, count_block
from streambnc.engine.pairs import PairCounts
from streambnc.engine.schedule import Schedule
from streambnc.engine.settings import Settings
from streambnc.scoring.scorer import Change
from streambnc.scoring.term_index import TermIndex, index_terms
from streambnc.structure.networks import Network
from streambnc.threads import shallow

MAX_EVENTS = 1000
NO_CHANGE = Change()
# They are counted so many at a time, which is less than an epoch.
_STAND_IN_ROWS = 4096
# A table's cells grow by about this power of its rows, which is trusted for so many times as many.
_CELL_GROWTH, _FARTHEST_SIGHT, _AMPLE_SHARE = 0.75, 15, 0.25


class Event(NamedTuple):
    """Something that happened once `row` rows were learned: "restructure", "rebin" or "drift"."""

    row: int
    kind: str


class Postponed(NamedTuple):
    """What the check at `row` proposed. The schedule's next check installs it."""

    row: int
    networks: list[Network]
    # By variable.
    bins: dict[int, Bins]


class State:
    """Once an engine has installed a state, only counting changes it. All else is done to a `draft`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.rules = settings, settings.rules
        self.schema = Schema(
            settings.nominal,
            settings.n_bins,
            settings.text,
            settings.is_informative,
            settings.cuts,
            settings.ranks,
        )
        self.schema.defers_numbers = settings.defers_numbers
        sizes = settings.max_bytes, settings.replay_bytes
        self.history = History(self.schema, settings.half_lives[0], settings.window, *sizes)
        self.pairs = PairCounts(self.history, settings)
        self.store = TableStore(settings.half_lives, settings.uses_bulk_kernels, settings.n_deep_rates)
        self.words = WordCounts.none(settings.half_lives[: settings.n_deep_rates])
        self.scorer = settings.scorer.emptied()
        self.budget = Budget(self.pairs, self.scorer)
        self.schedule = Schedule.first(settings.grace_period)
        self.drift = None if settings.drift_detector is None else DriftMonitor(settings.drift_detector)
        self.networks: list[Network] = []
        self.postponed: Postponed | None = None
        self.index = index_terms([], self.schema.variable, (), self.rules)

        self.n_rows = self.n_restructurings = 0
        self.events: list[Event] = []
        # The mean weight of a row at the last check, which turns counts into sample sizes.
        self.unit_weight = 1.0
        self.has_tiny_weights = False
        # Set when the window's rows were not saved, so that the tables hold rows that cannot be taken back.
        self.has_stale_counts = False
        # Rows that a kernel has counted since, and what it found must be done before the next.
        self.journal: Journal | None = None
        self.is_crowded = self.has_residue = False

    def draft(self, of_schema: bool = False) -> State:
        """A copy that shares every large array, and may be abandoned at any point."""
        draft = shallow(self)
        draft.schema = self.schema.copy() if of_schema else self.schema
        draft.store, draft.scorer, draft.drift = (
            shallow(self.store),
            shallow(self.scorer),
            copy.copy(self.drift),
        )
        draft.history, draft.pairs, draft.budget = map(shallow, (self.history, self.pairs, self.budget))  # type: ignore[assignment]
        draft.history.schema, draft.history.replay = draft.schema, self.history.replay.copy()
        draft.pairs.history, draft.pairs.store = draft.history, shallow(self.pairs.store)
        draft.budget.pairs, draft.budget.scorer = draft.pairs, draft.scorer
        return draft

    def detached(self) -> State:
        """A copy that may also count rows."""
        twin = self.draft(of_schema=True)
        twin.store.detach()
        twin.pairs.store.detach()
        twin.history.replay.detach()
        twin.words, twin.schema.words.codes = self.words.copy(), self.schema.words.codes.copy()
        twin.scorer = twin.budget.scorer = copy.deepcopy(self.scorer)
        for feature in twin.schema.features:
            feature.codes = feature.codes.copy()
        return twin

    @property
    def clock(self) -> int:
        """The rows learned, the journal's included."""
        journal = self.journal
        return self.n_rows if journal is None else journal.progress["clock"].item()

    @property
    def n_bytes(self) -> int:
        held = (
            self.store.n_bytes + self.pairs.store.n_bytes + self.history.replay.n_bytes + self.scorer.n_bytes
        )
        return int(held + self.budget.schema_bytes() + self.budget.index_bytes(self.index))

    @property
    def class_prior(self) -> np.ndarray:
        """By class code, or empty if the user gave none."""
        prior = self.settings.class_prior
        return np.array([prior[label] for label in self.schema.class_codes] if prior else [], float)

    @property
    def check_gap(self) -> int:
        return self.schedule.check_gap + self.schedule.skipped_rows

    @property
    def can_borrow_pairs(self) -> bool:
        """Pair counts cover the whole stream, so a new table of one parent is better off with them."""
        return len(self.store.half_lives) == 1 and not self.history.window

    def weight_offered(self, store: TableStore, table: int) -> float:
        """Of the rows since the table began, those with gaps included. An estimate if it began late."""
        spans = np.minimum([max(self.n_rows - store.first_rows[table], 0), self.n_rows], self.history.span)
        own, whole = -np.expm1(-spans * np.log(2) * rate) if (rate := store.tables.rates[0]) else spans
        return float(
            state_weights(self.store, self.store.index[TableKey(())], self.n_rows).sum() * own / whole
        )

    def are_bins_due(self, period: int, turn: float = 0.0) -> bool:
        return self.schedule.are_bins_due(self.n_rows, self.scorer.bin_patience, period, turn)

    def record(self, kind: str, rows_ago: int = 0) -> None:
        self.events = [*self.events, Event(self.n_rows - rows_ago, kind)][-MAX_EVENTS:]

    def follow_schema(self, change: Change = NO_CHANGE, networks: list[Network] | None = None) -> None:
        """`install`, for the pair counts too."""
        self.schema.refresh()
        self.words = self.words.fitted(self.schema)
        if not self.pairs.arrange(change):
            self.budget.notify("the least relevant features have no parents")
        self.install(change, networks)

    def install(
        self,
        change: Change = NO_CHANGE,
        networks: list[Network] | None = None,
        filled: TableStore | None = None,
    ) -> None:
        """Lay the tables out for a changed schema, or for new `networks`.

        A table that cannot take its counts from another takes them from `filled`, or the replay buffer.
        """
        wanted = before = self.index
        if networks is not None:
            self.networks = networks
            wanted = self.scorer.index_terms(self, networks, self.budget.given_up)
        can_lend = self.can_borrow_pairs and self.pairs.clock == self.n_rows
        empty = self._lay_out(wanted, self.n_rows, change, self.pairs.store if can_lend else None)
        self.scorer.follow(self, before, change)
        self._count_stand_ins([key for key in empty if change.has_seen(key)])
        if filled is not None:
            empty = self._take(filled, empty)
        self.refill([key for key in empty if change.has_seen(key)])

    def _count_stand_ins(self, keys: list[TableKey]) -> None:
        """Into empty tables, and only into their lasting counts."""
        if keys and (cells := self.scorer.stand_in(self, keys)) is not None:
            variables, step = _variables_of(keys), min(block_rows(self.schema), self.n_rows, _STAND_IN_ROWS)
            for start in range(0, cells.shape[1], step):
                part = np.ascontiguousarray(cells[: self.schema.n_columns, start : start + step])
                self.count(as_block(part, self.schema.states(part, variables)[0]), 0, keys)
            for key in self.store.index.keys() & keys:
                self.store.columns(key).faster[:] = 0

    def _take(self, filled: TableStore, empty: list[TableKey]) -> list[TableKey]:
        """Returns the tables that are still empty."""
        sparse = [
            key for key in empty if key in filled.index and not self.store.is_dense(self.store.index[key])
        ]
        if sparse:
            tables = np.array([filled.index[key] for key in sparse])
            n_live = filled.live_rows(tables, self.n_rows, self.schema.class_capacity).tolist()
            self.make_room(self.n_rows, dict(zip(sparse, n_live, strict=True)))
        return self.store.take(filled, empty, self.n_rows)

    def make_room(self, clock: int, incoming: Mapping[TableKey, int] | None = None) -> None:
        """Grow sparse tables that are crowded, or will be with `incoming` rows, within the budget."""
        before = self.index
        self._lay_out(before, clock, NO_CHANGE, None, incoming)
        if self.index is not before:
            self.scorer.follow(self, before, NO_CHANGE)

    def _lay_out(
        self,
        wanted: TermIndex,
        clock: int,
        change: Change,
        lender: TableStore | None,
        incoming: Mapping[TableKey, int] | None = None,
    ) -> list[TableKey]:
        budget, shape = self.budget, (self.schema.sizes, self.schema.class_capacity)
        while True:
            keys, room = wanted.tables, budget.table_bytes() - budget.index_bytes(wanted)
            extra_rows = np.array([incoming.get(key, 0) for key in keys], np.int64) if incoming else None
            dense_bytes, moved = budget.dense_bytes(len(keys)), change.state_maps
            layout = self.store.lay_out(
                keys, *shape, clock, dense_bytes, moved, change.cleared, lender, extra_rows
            )
            if not budget.give_up_tables(wanted, layout.n_bytes, room):
                break
            wanted = self.scorer.index_terms(self, self.networks, budget.given_up)
        empty = self.store.apply(layout, clock, change.state_maps, room, lender, self.history.replay.first)
        self.index, self.is_crowded = wanted, False
        return empty

    def refill(self, keys: list[TableKey]) -> None:
        """Count the replay buffer into empty tables."""
        if keys:
            variables = _variables_of(keys)
            for clock, block in self.history.blocks(self.history.start(self.n_rows), self.n_rows, variables):
                self.count(block, clock, keys)

    def count_again(self) -> None:
        self.has_stale_counts = self.has_residue = False
        self.store.clear()
        self.refill(self.store.keys)
        self.count_words_again()

    def count_words_again(self) -> None:
        self.words = self.words.emptied()
        if self.schema.words.columns:
            for clock, block in self.history.blocks(self.history.start(self.n_rows), self.n_rows):
                self.words.add(self.schema, block.cells, clock)

    def count(self, block: Block, clock: int, keys: list[TableKey] | None = None) -> None:
        """Count rows into the tables `keys`, or into all, which no other state may share."""
        rest = block if len(block.labels) else None
        while rest is not None:
            which = self.store.keys if keys is None else keys
            rest, clock, is_crowded = count_block(self.store, which, rest, clock, self.n_rows)
            if is_crowded:
                self.make_room(clock, self._foreseen(keys or [], clock))

    def _foreseen(self, keys: list[TableKey], clock: int) -> dict[TableKey, int]:
        """The cells that the buffer's other rows may bring. While memory is ample, that saves doublings."""
        n_done, n_used = max(clock - self.history.start(self.n_rows), 1), self.store.tables.layout["n_used"]
        is_ample = self.store.live_bytes < _AMPLE_SHARE * self.budget.table_bytes()
        times = min(max(self.n_rows - clock, 0) / n_done, _FARTHEST_SIGHT) ** _CELL_GROWTH * is_ample
        return {key: int(n_used[self.store.index[key]] * times) for key in keys if key in self.store.index}


def _variables_of(keys: list[TableKey]) -> np.ndarray:
    return np.array(sorted({v for key in keys for side in key for v in side}), np.int64)
