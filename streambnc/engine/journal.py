"""Handing rows to a kernel, and the record that lets the rest of the model catch up with what it counted."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streambnc._kernels.binding import Binding
from streambnc._kernels.counting import add_sparse
from streambnc._kernels.records import Block
from streambnc._kernels.row_loop import PROGRESS, Rows
from streambnc.counts.history import History
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import tally
from streambnc.encoding.batches import Arrivals, WordArrivals
from streambnc.engine.schedule import NEVER
from streambnc.scoring.scorer import Scorer
from streambnc.scoring.terms import Model
from streambnc.threads import Call, run_calls

NO_ROWS = Block(np.empty((0, 0), np.int32), np.empty(0, np.int32), np.empty(0))


class Output(NamedTuple):
    probabilities: np.ndarray
    votes: np.ndarray

    def of(self, rows: slice) -> Output:
        return Output(self.probabilities[rows], self.votes[rows])


class Journal(NamedTuple):
    """Rows that were offered to a kernel. `progress` says how many it took."""

    progress: np.ndarray
    cells: np.ndarray
    errors: np.ndarray
    # A block as the kernel got it, or None for rows that came one at a time.
    block: Block | None = None
    arrivals: Sequence[Arrivals | WordArrivals] = ()
    # Tables that the kernel left to be counted in bulk.
    uncounted: np.ndarray = np.empty(0, np.int64)


def new_output(n_rows: int, n_classes: int = 0, n_members: int = 0) -> Output:
    return Output(np.empty((n_rows, n_classes)), np.full((n_rows, n_members), -1, np.int32))


def new_progress(clock: int, **fields: int) -> np.ndarray:
    progress = np.zeros(1, PROGRESS)
    for name, value in {"clock": clock, "first_clock": clock, "leaving_clock": NEVER, **fields}.items():
        progress[name] = value
    return progress


def part_of(block: Block, start: int, stop: int) -> Block:
    """Without its cells."""
    states = np.ascontiguousarray(block.states[:, start:stop])
    return Block(states, block.labels[start:stop], block.weights[start:stop])


def leaving_rows(model: Model, history: History, progress: np.ndarray, n_rows: int) -> Block:
    """The rows that leave the window as the next `n_rows` are learned. It tells `progress` when they do."""
    window = history.window or NEVER
    start, stop = max(model.n_rows - window, history.replay.first), model.n_rows + n_rows - window
    if start >= stop:
        return NO_ROWS
    progress["leaving_clock"], progress["window"] = start + window, window
    progress["class_table"] = model.store.index[TableKey(())]
    return history.block(start, stop)


def bind(
    model: Model,
    scorer: Scorer,
    progress: np.ndarray,
    block: Block,
    output: Output,
    leaving: Block = NO_ROWS,
    journal: Journal | None = None,
) -> Binding:
    schema, tables = model.schema, model.store.tables
    errors = np.empty(0, np.uint8) if journal is None else journal.errors
    kept = journal.cells.T if journal is not None and journal.block is None else NO_ROWS.cells
    scratch = *np.empty((2, len(schema.variables)), np.int64), *_counting_scratch(model.store)
    words = model.words.in_columns(schema, len(block.cells))
    rows = Rows(
        progress,
        tables,
        words,
        schema.grids,
        schema.class_order,
        block,
        leaving,
        *output,
        errors,
        kept,
        *scratch,
    )
    return scorer.bind(model, rows)


def _counting_scratch(store: TableStore) -> tuple[np.ndarray, np.ndarray]:
    return np.empty(len(store.half_lives)), np.empty((len(store.keys), 3), np.int64)


def count_sparse(
    store: TableStore, which: np.ndarray, block: Block, progress: np.ndarray
) -> tuple[list[Call], np.ndarray]:
    """Calls that count into the sparse tables among `which` until one is crowded, and the other tables."""
    is_sparse = ~store.is_dense(which)
    if not is_sparse.any():
        progress["row"] = len(block.labels)
        progress["clock"] += len(block.labels)
        return [], which
    scratch = np.empty(len(block.states), np.int64), *_counting_scratch(store)
    return [partial(add_sparse, store.tables, which[is_sparse], block, progress, *scratch)], which[~is_sparse]


def count_block(
    store: TableStore, keys: list[TableKey], block: Block, clock: int, now: int
) -> tuple[Block | None, int, bool]:
    """Count into those of `keys` that the store has, until one is crowded.

    Returns the rows that are left, their clock, and whether a table is crowded.
    """
    progress, n_rows = new_progress(clock), len(block.labels)
    if keys is store.keys:
        which = np.arange(len(keys))
    else:
        which = np.array([store.index[key] for key in keys if key in store.index], int)
    calls, dense = count_sparse(store, which, block, progress)
    run_calls(calls)
    n_done = progress["row"].item()
    run_calls(tally(store, dense, part_of(block, 0, n_done), clock, now=now))
    rest = part_of(block, n_done, n_rows) if n_done < n_rows else None
    return rest, clock + n_done, bool(progress["is_crowded"].item())
