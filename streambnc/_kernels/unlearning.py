"""Taking rows that were learned out of the counts and the replay buffer."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, helper, scalar_kernel
from streambnc._kernels.records import (
    MISSING_BYTE,
    WEIGHT_COLUMN,
    Block,
    Floats,
    Ints,
    Tables,
    floats_and_ints,
)
from streambnc._kernels.replay import PackedColumns
from streambnc._kernels.tables import (
    bring_into,
    column_of,
    epoch_of,
    find,
    inflation,
    keys_of,
    n_rates,
    rate_start,
)
from streambnc._kernels.words import Words

# A learned row, some or all of whose weight is to be taken out. A block of their cells goes with these.
UNLEARNED = floats_and_ints(
    ("weight", "left"),  # what goes, and what stays as far as that is known
    (
        "source",  # its place among the rows that were given
        "clock",  # when it was learned
        "is_guess",  # whether that is only the latest that it can have been
    ),
)
Unlearned = Annotated[np.ndarray, array_of(UNLEARNED)]
# What is left below this share of an amount that was taken out is only rounding.
ROUNDING = 1e-12


@helper
def _less(count: float, amount: float) -> float:
    return count - amount if count - amount > ROUNDING * amount else 0.0


@scalar_kernel
def subtract_rows(
    tables: Tables, first_rows: Ints, block: Block, rows: Unlearned, clock: int, state: Ints, amounts: Floats
) -> None:
    """From tables that have counted their `first_rows` up to `clock`: what is left of each row."""
    epoch = epoch_of(tables, clock - 1)
    for i, row in enumerate(rows):
        label, age = block.labels[i], max(clock - 1 - row.clock, 0)
        for v in range(len(state)):
            state[v] = block.states[v, i]
        for rate, halvings in enumerate(tables.rates):
            amounts[rate] = block.weights[i] * 2.0 ** (-age * halvings) * inflation(tables, rate, clock - 1)
        for table in range(len(tables.layout) * (row.clock < clock)):
            if row.clock >= first_rows[table]:
                _subtract(tables, table, state, label, amounts, epoch)


@helper
def _subtract(tables: Tables, table: int, state: Ints, label: int, amounts: Floats, epoch: float) -> None:
    """A total loses what its cell does, which is no more than that holds."""
    cell_key, total_key = keys_of(tables, table, state)
    if cell_key < 0:
        return
    counts, column = tables.counts, column_of(tables, table, label)
    cell, total = find(tables, table, cell_key, label), find(tables, table, total_key, label)
    if not counts[cell + column] > 0:
        return
    bring_into(tables, table, cell, epoch)
    if tables.has_totals and tables.rates[0] and counts[total + column] > 0:
        bring_into(tables, table, total, epoch)
    for rate in range(n_rates(tables, table)):
        place = rate_start(tables.layout[table].n_classes, rate) + column
        amount = min(amounts[rate], counts[cell + place])
        counts[cell + place] = _less(counts[cell + place], amount)
        if tables.has_totals and not rate:
            counts[total + place] = _less(counts[total + place], amount)


@scalar_kernel
def subtract_words(words: Words, block: Block, rows: Unlearned) -> None:
    """A word's counts stand as of its own clock, which also says how long it has been idle, and so stays."""
    for i, row in enumerate(rows):
        for column in words.columns:
            if block.cells[column, i] >= 0:
                for word in (int(block.cells[column, i]), len(words.clocks) - 1):
                    age = words.clocks[word] - row.clock
                    for rate in range(len(words.rates) * (age >= 0 or row.is_guess)):
                        counts, label = words.counts[word, rate], block.labels[i]
                        amount = block.weights[i] * 2.0 ** (-max(age, 0) * words.rates[rate])
                        counts[label] = _less(counts[label], amount)


@scalar_kernel
def reweigh_rows(packed: PackedColumns, rows: Ints, weights: Floats) -> None:
    """The weights must fit their column's type. A row that is left with none loses its values."""
    for i, row in enumerate(rows):
        for column in range(WEIGHT_COLUMN, WEIGHT_COLUMN + 1 if weights[i] else len(packed.kinds)):
            cell, place = weights[i] if column == WEIGHT_COLUMN else np.nan, packed.places[column]
            if packed.kinds[column] == 0:
                packed.bytes[place, row] = np.int32(cell if cell == cell else MISSING_BYTE)
            elif packed.kinds[column] == 1:
                packed.singles[place, row] = cell
            else:
                packed.doubles[place, row] = cell
