"""What every scorer's kernel shares: taking the next row, and counting it.

A kernel cannot be interrupted, so a row's counts, its error and the clock always move together.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of, helper, inlined, unsigned
from streambnc._kernels.records import (
    DENSE,
    Block,
    Codes2,
    Floats,
    Floats2,
    Grids,
    Ints,
    Ints2,
    Octets,
    Tables,
    Variables,
    record,
)
from streambnc._kernels.tables import (
    add_dense,
    add_noted,
    add_plainly,
    epoch_of,
    inflation,
    note_sparse,
    remove_row,
)
from streambnc._kernels.words import Words, add_words

PROGRESS = record(
    "row",  # the next of the block
    "clock",  # rows learned in all
    "first_clock",  # when the rows were bound
    "leaving_clock",  # when the first of Rows.leaving leaves the window
    "window",  # its length in rows
    "class_table",  # the table over the class alone
    "is_scored",  # whether Rows.probabilities must be written
    "predicted",  # the rows whose probabilities the user is given
    "is_crowded",  # a sparse table must grow before the next row
    "has_residue",  # a row has left that was so heavy that the window must be counted again
    # For `run_row`:
    "is_open",  # whether it may touch the model at all
    "stop_clock",  # it learns no row from here on
    "refuses_gaps",  # a missing value is one that must first be given a state
    "scorer",  # the address of the scorer's kernel
    "dict_coder",  # and of a `DictCoder`
)
Progress = Annotated[np.ndarray, array_of(PROGRESS)]
NO_ROW, EVERY_ROW, UNLEARNED_ROWS = range(3)
# A row this many times the window's mean weight has rounded away digits of the others.
_HEAVY = 1e5


class Rows(NamedTuple):
    """The engine's part of a scorer's arguments, and their first field."""

    progress: Progress
    tables: Tables
    words: Words
    grids: Grids
    class_order: Ints
    # Weight 0 only scores a row.
    block: Block
    leaving: Block
    # Rows by classes in sorted order, and rows by members; the latter has no columns unless asked for.
    probabilities: Floats2
    votes: Codes2
    # For each row learned, if a drift detector is set: whether it was predicted wrongly.
    errors: Octets
    # The cells of the rows that `run_row` has learned, one a row.
    journal: Floats2
    # The row in hand: its states, and a copy in which those that no counted row has had are missing.
    state: Ints
    known: Ints
    # Its weight as stored at each rate.
    amounts: Floats
    # Sparse tables, each with the keys of its cell and its total.
    keys: Ints2


@inlined
def mask_unseen(variables: Variables, states: Codes2, row: int, known: Ints) -> None:
    for v in range(len(variables)):
        known[v] = states[v, row] if states[v, row] < variables[v].n_seen else -1


@inlined
def next_row(rows: Rows) -> bool:
    """Take row `progress.row` in hand. False at the block's end, or if the engine has work to do first."""
    progress = rows.progress[0]
    if progress.row >= len(rows.block.labels) or progress.is_crowded | progress.has_residue:
        return False
    for v in range(len(rows.state)):
        rows.state[v] = rows.block.states[v, progress.row]
    mask_unseen(rows.grids.variables, rows.block.states, progress.row, rows.known)
    return True


@inlined
def finish_row(rows: Rows) -> None:
    """Count the row in hand if it has weight, take out the one that leaves the window, and move on."""
    progress, tables, state = rows.progress[0], rows.tables, rows.state
    row, clock = progress.row, progress.clock
    label, weight = rows.block.labels[row], rows.block.weights[row]
    progress.row += 1
    if weight == 0:
        return
    if len(rows.errors):
        best = 0
        for j in range(len(rows.class_order)):
            best = j if rows.probabilities[row, j] > rows.probabilities[row, best] else best
        rows.errors[clock - progress.first_clock] = rows.class_order[best] != label
    for v in range(len(state)):
        variable = rows.grids.variables[v]
        variable.n_seen += (state[v] == variable.n_seen) & (state[v] < variable.n_own)
    for rate in range(len(tables.rates)):
        rows.amounts[rate] = weight * inflation(tables, rate, clock)
    n_sparse, epoch = 0, epoch_of(tables, clock)
    for table in range(add_plainly(tables, state, label, weight), len(tables.layout)):
        if tables.layout[unsigned(table)].form == DENSE:
            add_dense(tables, table, state, label, rows.amounts, epoch)
        else:
            n_sparse = note_sparse(tables, table, state, rows.keys, n_sparse)
    progress.is_crowded = add_noted(tables, rows.keys, n_sparse, label, rows.amounts, epoch)
    if len(rows.words.columns):
        add_words(rows.words, rows.block.cells, row, 1.0, clock)
    if clock >= progress.leaving_clock:
        _take_out(rows, clock - progress.leaving_clock, weight)
    progress.clock += 1


@helper
def _take_out(rows: Rows, old: int, newest_weight: float) -> None:
    tables, weight = rows.tables, rows.leaving.weights[old]
    for v in range(len(rows.state)):
        rows.state[v] = rows.leaving.states[v, old]
    residue = max(1e-9 * min(weight, newest_weight), 1e-15 * weight)
    remove_row(tables, rows.state, rows.leaving.labels[old], weight, residue)
    if len(rows.words.columns):
        add_words(rows.words, rows.leaving.cells, old, -1.0, rows.progress[0].clock)
    if weight > _HEAVY * newest_weight:
        progress, total = rows.progress[0], 0.0
        for label in range(tables.n_classes):
            total += tables.counts[tables.layout[progress.class_table].start + label]
        progress.has_residue = weight * progress.window > _HEAVY * total
