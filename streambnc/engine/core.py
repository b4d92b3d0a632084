"""The one owner of a model's state: it commits rows, does what is due, and holds the lock.

A step is whole or has not happened, because a state changes in only three ways. A kernel, which cannot be
interrupted, counts rows and notes them in the journal. A draft is installed by one assignment. And what
needs several calls is first queued, so that whoever comes next finishes it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from streambnc._kernels.preparing import prepare
from streambnc._kernels.records import WEIGHT_COLUMN, Block
from streambnc._kernels.row_loop import NO_ROW
from streambnc.collector import uncollected
from streambnc.counts.tally import MIN_ROWS_FOR_HISTOGRAMS, as_digits, tally
from streambnc.encoding.batches import Arrivals, WordArrivals
from streambnc.engine import admission, eviction, restructure
from streambnc.engine.backfill import Backfill
from streambnc.engine.journal import (
    Journal,
    Output,
    bind,
    count_sparse,
    leaving_rows,
    new_output,
    new_progress,
    part_of,
)
from streambnc.engine.settings import Settings
from streambnc.engine.state import State
from streambnc.errors import BudgetWarning, warn
from streambnc.threads import Call, FairLock, PendingCalls, n_threads, shallow

T = TypeVar("T")

_MIN_ROWS_TO_TALLY = 64
# Rows times pair tables from which counting them on a second core saves more than it costs.
_WORK_FOR_THREADS = 10_000_000


class Engine:
    def __init__(self, state: State, postpones_checks: bool = True) -> None:
        self.state, self._postpones_checks = state, postpones_checks
        self._backfill: Backfill | None = None
        # The open row path, which threads use without the lock.
        self.path: Any = None
        # What reasons are measured against, once one was asked for.
        self.background: Any = None
        self.lock = FairLock()
        self.can_predict = self.can_learn = self._has_warned_of_weights = False
        self._pending: Sequence[PendingCalls] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.snapshot(),)

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def n_rows(self) -> int:
        if self._pending:
            self.lock.run(self._run_pending)
        return self.state.clock

    def current(self) -> State:
        """A state whose schema and structure may be read at leisure. Its counts may not."""
        state = self.state
        is_stopped = state.journal is not None and not state.journal.progress["is_open"]
        if self._pending or is_stopped or self._is_due():
            self.step(lambda: None)
        return self.state

    def step(self, work: Callable[[], T], is_alone: bool = True, settles: bool = True) -> T:
        """Run `work` while no other thread changes the model, nor, if `is_alone`, reads it."""
        return self.lock.run(lambda: self.ready(is_alone, settles) or work())

    def read(self, work: Callable[[State], T]) -> T:
        """Run `work`, which changes nothing, beside any others of its kind."""
        return self.lock.run_shared(lambda: self.ready(is_alone=False) or self.state, work)

    def inspect(self, work: Callable[[State], T], settles: bool = True) -> T:
        """`read`, with the pair counts up to date."""
        return self.step(lambda: self._catch_up() or work(self.state), settles=settles)

    def snapshot(self) -> State:
        return self.inspect(State.detached)

    def amend(self, change: Callable[[State], object], of_schema: bool = False) -> None:
        draft = self.state.draft(of_schema)
        change(draft)
        self.state = draft

    def ready(self, is_alone: bool = True, settles: bool = True) -> Any:
        """Under the lock: close the row path, and finish whatever the last step left."""
        if is_alone:
            self.lock.wait_for_readers()
        self._run_pending()
        if self.state.journal is not None:
            self.state.journal.progress["is_open"] = False
            self.path = None
            self._commit(self.state.journal)
        if settles and self._is_due():
            self._settle()

    def work_ahead(self) -> None:
        """In a step, between rows: do a share of what would otherwise be left to the next check."""
        if self.state.postponed:
            self._backfill = self._advanced_backfill()
        elif self.state.pairs.lags_far(self.state.n_rows) or self._is_about_to_check():
            self._catch_up()

    def rows_until_work(self) -> int:
        """Until something is due, or `work_ahead` should be called."""
        state = self.state
        if state.postponed:
            return 1
        n_rows = state.schedule.next_event - state.n_rows
        return max(n_rows - self._is_about_to_check(n_rows), 1)

    def _is_about_to_check(self, n_rows: int = 1) -> bool:
        """Whether a check comes in so many rows, and its pair counts would by then be well behind."""
        row = self.state.n_rows + n_rows
        return row == self.state.schedule.next_check and self.state.pairs.will_lag(row)

    def _advanced_backfill(self) -> Backfill:
        """The engine does not hold it meanwhile, so one that is interrupted is lost."""
        backfill, self._backfill, state = self._backfill, None, self.state
        if backfill is None or not backfill.is_for(state):
            backfill = Backfill(state)
        backfill.advance(state, state.n_rows - backfill.postponed.row)
        return backfill

    def restructure(self) -> None:
        self.step(lambda: self._check(is_explicit=True))

    def learn(
        self,
        state: State,
        cells: np.ndarray,
        block: Block,
        arrivals: Sequence[Arrivals | WordArrivals] = (),
        output: Output | None = None,
        predicted: int = NO_ROW,
    ) -> int:
        """In a step: learn rows that need no new state and pass no event, into the state or a draft of it.

        Those of weight 0 are only scored. Returns how many were taken, which is fewer if a table got crowded.
        """
        n_rows = cells.shape[1]
        n_learned, history = int(np.count_nonzero(block.weights != 0)), state.history
        if self._counts_pairs(n_learned, n_rows):
            self._catch_up()
        is_scored = output is not None or state.drift is not None
        progress = new_progress(state.n_rows, is_scored=is_scored, predicted=predicted)
        journal = Journal(
            progress, cells, np.empty(0 if state.drift is None else n_rows, np.uint8), block, arrivals
        )
        needs_each_row = (
            is_scored or state.scorer.needs_each_row or history.window or state.schema.words.columns
        )
        if needs_each_row or n_learned < max(n_rows, _MIN_ROWS_TO_TALLY):
            if history.window and n_learned > history.window:  # some of these rows leave again
                history = state.draft().history
                history.replay.append(cells[:, block.weights > 0])
            leaving = leaving_rows(state, history, progress, n_learned)
            output = output or new_output(n_rows, len(state.schema.classes) * is_scored)
            bound = bind(state, state.scorer, progress, block, output, leaving, journal)
            calls: list[Call] = [partial(bound.entry, bound)]
        else:
            calls, dense = count_sparse(state.store, np.arange(len(state.store.keys)), block, progress)
            journal = journal._replace(uncounted=dense)
        state = shallow(state)
        state.journal = journal
        self._perform([*calls, partial(setattr, self, "state", state)])
        self.ready()
        return progress["row"].item()

    def rewrite(self, draft: State, calls: list[Call]) -> None:
        """In a step: make calls that change rows already counted, and install `draft`, as one change."""
        self._backfill = None
        self._perform([*calls, partial(setattr, self, "state", draft)])

    def _counts_pairs(self, n_learned: int, n_rows: int) -> bool:
        """Whether a block goes into the pair counts while its states are at hand."""
        return n_learned == n_rows >= MIN_ROWS_FOR_HISTOGRAMS and not self.state.history.window

    def _commit(self, journal: Journal) -> None:
        """The only place where rows become part of the state."""
        state, (progress,) = self.state, journal.progress
        clock, n_learned = state.n_rows, int(progress["clock"]) - state.n_rows
        if not n_learned:
            state.journal = None
            return
        n_rows = n_learned if journal.block is None else int(progress["row"])
        draft, cells = state.draft(), journal.cells[:, :n_rows]
        draft.history.replay.append(cells if n_learned == n_rows else cells[:, cells[WEIGHT_COLUMN] > 0])
        draft.n_rows, draft.journal = clock + n_learned, None
        draft.is_crowded, draft.has_residue = bool(progress["is_crowded"]), bool(progress["has_residue"])
        if draft.drift is not None:
            draft.drift.errors += journal.errors[:n_learned].tobytes()

        calls: list[Call] = []
        pair_calls: list[Call] = []
        for arrivals in journal.arrivals:
            calls += arrivals.additions(state.schema, n_rows)
        if journal.block is not None:
            block, digits, pairs = part_of(journal.block, 0, n_rows), None, draft.pairs
            if self._counts_pairs(n_learned, n_rows):
                digits = as_digits(block, state.schema.sizes) if state.settings.uses_bulk_kernels else None
                pair_calls = tally(pairs.store, np.arange(len(pairs.store.keys)), block, clock, digits)
                pairs.clock = draft.n_rows
            calls += tally(state.store, journal.uncounted, block, clock, digits)
        calls.append(partial(setattr, self, "state", draft))
        is_long = n_rows * len(state.pairs.store.keys) >= _WORK_FOR_THREADS
        self._perform(*([calls, pair_calls] if is_long and n_threads() > 1 else [calls + pair_calls]))

    def _is_due(self) -> bool:
        state = self.state
        return state.is_crowded or state.has_residue or state.n_rows >= state.schedule.next_event

    def _settle(self) -> None:
        """Each part is installed when it is done, and is then no longer due."""
        row = self.state.n_rows
        if self.state.is_crowded:
            self.amend(lambda draft: draft.make_room(row))
        if self.state.has_residue:
            self.amend(restructure.drop_residue)
        if row >= self.state.schedule.next_trim and self.state.drift is not None:
            self.amend(restructure.detect_drift)
        if row >= self.state.schedule.next_check and restructure.may_skip_check(self.state):
            self.amend(restructure.skip_check)
        if row >= self.state.schedule.next_check:
            self._check(is_explicit=False)
        if row >= self.state.schedule.next_trim:
            if restructure.would_lose_pairs(self.state):
                self._catch_up()
            self.amend(restructure.trim)

    def _check(self, is_explicit: bool) -> None:
        if self.state.n_rows:
            self._catch_up()
            draft = self.state.draft(of_schema=True)
            if draft.postponed and not is_explicit:
                restructure.install_postponed(draft, self._advanced_backfill().finish(draft))
            else:
                uncollected(partial(self._propose, draft, is_explicit))
            self.state = draft

    def _propose(self, draft: State, is_explicit: bool) -> None:
        draft.postponed = self._backfill = None
        eviction.drop_features(draft)
        eviction.forget_words(draft)
        admission.admit_common_keys(draft)
        proposal = restructure.propose(
            draft, is_explicit, may_wait=self._postpones_checks and not is_explicit
        )
        if proposal.waiting_bins or (
            proposal.waiting_bins is not None and proposal.networks != draft.networks
        ):
            self._backfill = restructure.postpone(draft, proposal)
        else:
            restructure.install(draft, proposal)

    def _catch_up(self) -> Any:
        self.state.pairs.catch_up(self.state.n_rows, self._perform)

    def _perform(self, *queues: list[Call]) -> None:
        """From the first assignment on, the calls are as good as made. The queues must be independent."""
        self._pending = [PendingCalls(calls) for calls in queues]
        for queue in self._pending[1:]:
            threading.Thread(target=queue.run).start()
        self._run_pending()

    def _run_pending(self) -> None:
        for queue in self._pending:
            queue.run()
        self._pending = ()

    def prepare(self, to_learn: bool) -> None:
        """Compile all that this model may need, so that nothing compiles once rows are flowing."""
        if not (self.can_learn if to_learn else self.can_predict):
            is_bulk = self.settings.uses_bulk_kernels
            modules = ["encode", "replay", "dicts", *["small_integers", "terms", "lookup"] * is_bulk]
            if to_learn:
                modules += ["counting", "transfer", "layout", "information", "words", "unlearning"]
                modules += [*["histograms"] * is_bulk, *self.settings.kernels]
            prepare(*modules, first=self.state.scorer.kernel)
            self.can_predict, self.can_learn = True, to_learn

    def announce(self) -> None:
        """Give each warning once. Called last and without the lock, since a filter may make it an error."""
        state = self.state
        while state.budget.n_announced < len(state.budget.notices):
            if notice := state.budget.next_notice():
                size = state.settings.max_bytes / 2**20
                warn(f"the model reached max_size={size:g} MiB, so {notice}; learning goes on", BudgetWarning)
        if state.has_tiny_weights and not self._has_warned_of_weights:
            self._has_warned_of_weights = True
            warn(
                f"weights count as rows, and these average {state.unit_weight:.2g}, so smoothing will "
                "outweigh the data; scale them to average 1",
                UserWarning,
            )
