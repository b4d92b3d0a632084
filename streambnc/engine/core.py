"""The engine's state, and the steps that keep its tables in line with its schema and networks."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streambnc.compiled import run_together
from streambnc.counts.cells import IS_SPARSE
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import Block, Digits, as_digits, tally
from streambnc.encoding.kernels import LABEL_LANE, WEIGHT_LANE
from streambnc.encoding.schema import Schema, StateMaps
from streambnc.engine.budget import Budget
from streambnc.engine.drift import DriftWatch
from streambnc.engine.history import History, as_block
from streambnc.engine.kernels import NEVER, Leaving, Output, run_rows
from streambnc.engine.pairs import PairCounts
from streambnc.engine.settings import Settings
from streambnc.errors import BudgetWarning
from streambnc.scoring.plan import BY_WEIGHTS, Outline, Plan, new_scratch, outline
from streambnc.scoring.weights import carried_over
from streambnc.structure.networks import Network, Role

if TYPE_CHECKING:
    from streambnc.engine.rows import RowPath

FIRST_CHECK = 16
MAX_EVENTS = 1000
_MIN_ROWS_TO_TALLY = 64
_MIN_ROWS_FOR_PAIRS = 4096
# Rows times pair tables from which counting them on a second core saves more than it costs.
_WORK_FOR_THREADS = 10_000_000

NO_LEAVING = Leaving(Block(np.empty((0, 0), np.int32), np.empty(0, np.int32), np.empty(0)), NEVER)


class Event(NamedTuple):
    """Something that happened once `row` rows were learned: "restructure", "rebin" or "drift"."""

    row: int
    kind: str


def new_output(n_rows: int, n_classes: int = 0, n_members: int = 0) -> Output:
    return Output(np.empty((n_rows, n_classes)), np.full((n_rows, n_members), -1, np.int32))


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.schema = Schema(settings.nominal, settings.n_bins)
        self.history = History(settings, self.schema)
        self.pairs = PairCounts(self.history)
        self.store = TableStore(settings.half_lives)
        self.budget = Budget(self.history, self.pairs)
        self.drift = None if settings.drift_detector is None else DriftWatch(settings.drift_detector)

        self.n_rows = 0
        # The mean weight of a row at the last check, which turns counts into sample sizes.
        self.unit_weight = 1.0
        self.next_check = self.check_gap = min(FIRST_CHECK, settings.grace_period)
        self.next_trim = FIRST_CHECK
        # Set when the window's rows were not saved, so that the tables hold rows that cannot be taken back.
        self.has_stale_counts = False
        self.events: list[Event] = []
        self.n_restructurings = 0

        # The networks as derived; `outline.networks` has them as the budget allows.
        self.networks: list[Network] = []
        self.outline = outline([], self.schema.variable, (), settings.rules)
        self.weights = np.zeros((2, len(settings.half_lives), 1, 0))
        self.losses = np.zeros((0, 1))
        self.row_path: RowPath | None = None
        self.set_plan(self.outline)

    @property
    def next_event(self) -> int:
        return min(self.next_check, self.next_trim)

    @property
    def is_weighted(self) -> bool:
        return self.settings.rules.combine == BY_WEIGHTS

    @property
    def names(self) -> list[Hashable]:
        return [feature.name for feature in self.schema.features]

    @property
    def n_bytes(self) -> int:
        stores = self.store.n_bytes + self.pairs.store.n_bytes + self.history.replay.n_bytes
        return int(stores + self.budget.schema_bytes() + self.budget.outline_bytes(self.outline))

    def record(self, kind: str, row: int | None = None) -> None:
        self.events.append(Event(self.n_rows if row is None else row, kind))
        del self.events[:-MAX_EVENTS]

    def announce(self) -> None:
        """Warn, once in the model's life. Called last, since a filter may turn the warning into an error."""
        if self.budget.notices and not self.budget.has_warned:
            self.budget.has_warned = True
            size = self.settings.max_bytes / 2**20
            message = (
                f"the model reached max_size={size:g} MiB, so {self.budget.notices[0]}; learning goes on"
            )
            warnings.warn(message, BudgetWarning, stacklevel=4)

    def arrange(
        self,
        state_maps: StateMaps | None = None,
        cleared: Collection[int] = (),
        unseen: Collection[int] = (),
        networks: list[Network] | None = None,
    ) -> None:
        """Follow a change of the schema, or take on new `networks`.

        Tables over `cleared` variables are filled again from the replay buffer, as are new ones unless they
        are over an `unseen` variable, which no row there has.
        """
        self.schema.refresh()
        if not self.pairs.arrange(state_maps or {}, cleared, unseen):
            self.budget.notify("the least relevant features have no parents")
        self.arrange_tables(state_maps, cleared, unseen, networks)

    def arrange_tables(
        self,
        state_maps: StateMaps | None = None,
        cleared: Collection[int] = (),
        unseen: Collection[int] = (),
        networks: list[Network] | None = None,
    ) -> None:
        wanted = self.outline
        if networks is not None:
            self.networks = networks
            wanted = self.budget.outline(networks)
        # Pair counts cover the whole stream, so a new table of one parent is better off with them.
        can_lend = (
            self.pairs.clock == self.n_rows and len(self.store.half_lives) == 1 and not self.history.window
        )
        empty = self._fit_tables(
            wanted, self.n_rows, state_maps or {}, cleared, self.pairs.store if can_lend else None
        )
        self.refill([key for key in empty if not any(v in unseen for v in key.variables)])

    def make_room(self, clock: int, incoming: Mapping[TableKey, int] | None = None) -> None:
        """Grow sparse tables that are crowded, or will be with `incoming` rows, within the budget."""
        self._fit_tables(self.outline, clock, {}, (), None, incoming)

    def _fit_tables(
        self,
        wanted: Outline,
        clock: int,
        state_maps: StateMaps,
        cleared: Collection[int],
        lender: TableStore | None,
        incoming: Mapping[TableKey, int] | None = None,
    ) -> list[TableKey]:
        schema = self.schema
        while True:
            room = self.budget.table_bytes() - self.budget.outline_bytes(wanted)
            dense_bytes = self.budget.dense_bytes(len(wanted.tables))
            extra_rows = (
                np.array([incoming.get(key, 0) for key in wanted.tables], np.int64) if incoming else None
            )
            draft = self.store.draft(
                wanted.tables,
                schema.sizes,
                schema.class_capacity,
                clock,
                dense_bytes,
                state_maps,
                cleared,
                lender,
                extra_rows,
            )
            if not self.budget.give_up_tables(wanted, draft.n_bytes, room):
                break
            wanted = self.budget.outline(self.networks)
        empty = self.store.apply(draft, clock, state_maps, room, lender)
        self.set_plan(wanted)
        return empty

    def set_plan(self, scored: Outline) -> None:
        n_classes = self.schema.class_capacity
        if self.is_weighted and (scored is not self.outline or self.weights.shape[2] != n_classes + 1):
            self.weights = carried_over(self.weights, self.outline, scored, n_classes)
        shape = (
            sum(network.role == Role.AUDITED for network in scored.networks),
            len(self.schema.features) + 1,
        )
        if self.losses.shape != shape:
            # A new feature is last in each network, and has so far made no difference.
            same_networks = len(self.losses) == shape[0]
            last = np.minimum(np.arange(shape[1]), self.losses.shape[1] - 1)
            self.losses = self.losses.take(last, axis=1) if same_networks else np.zeros(shape)
        self.outline = scored
        arrays = scored.term_rows, scored.network_rows, scored.items, self.schema.class_order
        self.plan = Plan(*arrays, self.weights, self.losses, self.settings.rules, scored.n_recent)
        self.scratch = new_scratch(self.plan, len(self.store.half_lives), len(self.schema.variables))
        self.row_path = None

    def refill(self, keys: list[TableKey]) -> None:
        """Count the replay buffer into empty tables."""
        if keys:
            variables = np.array(sorted({v for key in keys for v in key.variables}), np.int64)
            for clock, block in self.history.blocks(self.history.start(self.n_rows), self.n_rows, variables):
                self.count(block, clock, keys)

    def count(
        self, block: Block, clock: int, keys: list[TableKey] | None = None, digits: Digits | None = None
    ) -> None:
        """Count rows of positive weight into the tables `keys`, or into all."""
        n_rows, start = len(block.labels), 0
        while start < n_rows:
            index, layout = self.store.index, self.store.tables.layout
            which = (
                np.arange(len(layout))
                if keys is None
                else np.array([index[k] for k in keys if k in index], int)
            )
            is_sparse = layout[which, IS_SPARSE] != 0
            stop, is_crowded = n_rows, False
            if is_sparse.any():
                # Row by row, so that a table grows at the same row however the stream was cut.
                args = (
                    self.plan,
                    self.schema.grids.variables,
                    self.scratch,
                    block,
                    NO_LEAVING,
                    new_output(n_rows),
                )
                stop, _, is_crowded = run_rows(
                    self.store.tables, which[is_sparse], *args, start, clock + start, False
                )
            part = Block(
                np.ascontiguousarray(block.states[:, start:stop]),
                block.labels[start:stop],
                block.weights[start:stop],
            )
            tally(
                self.store, which[~is_sparse], part, clock + start, digits if stop - start == n_rows else None
            )
            if is_crowded:
                self.make_room(clock + stop)
            start = stop

    def run(self, block: Block, clock: int, leaving: Leaving, output: Output) -> None:
        """Score and learn `block` row by row."""
        start = 0
        while start < len(block.labels):
            which = np.arange(len(self.store.keys))
            args = self.plan, self.schema.grids.variables, self.scratch, block, leaving, output
            start, clock, is_crowded = run_rows(self.store.tables, which, *args, start, clock, True)
            if is_crowded:
                self.make_room(clock)

    def leaving(self, n_rows: int) -> Leaving:
        """The rows that leave the window as the next `n_rows` are learned."""
        window = self.history.window
        if window:
            start, stop = max(self.n_rows - window, self.history.replay.first), self.n_rows + n_rows - window
            if start < stop:
                return Leaving(self.history.block(start, stop), start + window)
        return NO_LEAVING

    def learn(self, cells: np.ndarray, states: np.ndarray, output: Output | None = None) -> None:
        """Learn rows that need no new state and pass no event. Those of weight 0 are only scored."""
        block, clock = as_block(cells, states), self.n_rows
        is_learned = cells[WEIGHT_LANE] > 0
        n_learned = int(np.count_nonzero(is_learned))
        is_whole = n_learned == len(is_learned)
        self.history.replay.append(cells if is_whole else cells[:, is_learned])
        if output is None and self.drift is not None:
            output = new_output(len(is_learned), len(self.schema.classes))

        is_paired = is_whole and n_learned >= _MIN_ROWS_FOR_PAIRS and not self.history.window
        digits = as_digits(block, self.schema.sizes) if is_paired else None
        needs_each_row = self.is_weighted or len(self.losses) or self.history.window
        if output is not None or needs_each_row or n_learned < _MIN_ROWS_TO_TALLY or not is_whole:
            leaving = self.leaving(n_learned)
            jobs = [lambda: self.run(block, clock, leaving, output or new_output(len(is_learned)))]
        else:
            jobs = [lambda: self.count(block, clock, digits=digits)]
        if digits is not None:
            self.pairs.catch_up(clock)
            jobs.append(lambda: self.pairs.count_fresh(block, digits))
        if n_learned * len(self.pairs.store.keys) >= _WORK_FOR_THREADS:
            run_together(jobs)
        else:
            for job in jobs:
                job()

        self.n_rows += n_learned
        self.row_path = None
        if self.drift is not None and output is not None:
            predicted = self.schema.class_order[output.probabilities.argmax(axis=1)]
            self.drift.errors += (predicted != cells[LABEL_LANE])[is_learned].tobytes()
