"""Where a count lives, and how it fades.

All tables share one float64 pool. A table row holds a count for each class, then a stamp if any rate
forgets, then the counts at each faster rate if the table is shallow, then its key if it is sparse. Each
context (a combination of parent states) has one row of totals and one row for each state of the child. A
dense table keeps the row with key k in place k; a sparse one hashes. The pool's first row stays zero, for
whatever is absent.

Forgetting is lazy. Later rows are added with exponentially larger weights, and reading divides that out.
The weights start again from 1 in each epoch, and a row's stamp names the epoch that its counts are in.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc.compiled import at, helper, inlined

# Columns of Tables.layout. Each variable then has three: its index and its two strides.
START, N_SLOTS, ROW_WIDTH, IS_SPARSE, N_USED, CONTEXT_ROWS, ARITY, FIRST_VARIABLE = range(8)
ZERO_ROW = 0
# Only tables over so few variables are kept at the faster rates. Deeper ones would be nearly empty.
SHALLOW_ARITY = 2
# A count this small has faded away, and a sparse table may reuse its slot.
FADED = 1e-12


class Tables(NamedTuple):
    counts: np.ndarray
    layout: np.ndarray
    # Halvings per row, for each forgetting rate.
    rates: np.ndarray
    n_classes: int
    # Zero if nothing fades.
    epoch_rows: int


@inlined
def n_rates(tables: Tables, table: int) -> int:
    return len(tables.rates) if tables.layout[at(table), ARITY] <= SHALLOW_ARITY else 1


@inlined
def rate_start(tables: Tables, rate: int) -> int:
    """Where a rate's counts begin within a row."""
    return rate * tables.n_classes + (rate > 0)


@inlined
def fades(tables: Tables, table: int) -> bool:
    return tables.rates[at(n_rates(tables, table) - 1)] > 0


@inlined
def keys_of(tables: Tables, table: int, state: np.ndarray) -> tuple[int, int]:
    """The keys of a row's cell and of its context's total; the first is -1 if a state is missing."""
    cell, total, signs = 1, 0, 0
    for j in range(tables.layout[at(table), ARITY]):
        column = FIRST_VARIABLE + 3 * j
        value = state[at(tables.layout[at(table), at(column)])]
        signs |= value
        cell += value * tables.layout[at(table), at(column + 1)]
        total += value * tables.layout[at(table), at(column + 2)]
    return (cell if signs >= 0 else -1), total


@inlined
def _probe(tables: Tables, table: int, key: int) -> int:
    """The sparse row that holds `key`, or the empty one where it belongs."""
    start, width = tables.layout[at(table), START], tables.layout[at(table), ROW_WIDTH]
    mask = tables.layout[at(table), N_SLOTS] - 1
    slot = np.int64((at(key) * at(0x9E3779B97F4A7C15)) >> at(32)) & mask
    while True:
        held = tables.counts[at(start + slot * width + width - 1)]
        if held == 0 or held == key + 1:
            return start + slot * width
        slot = (slot + 1) & mask


@inlined
def find(tables: Tables, table: int, key: int) -> int:
    """Where the row starts in the pool. An absent sparse row reads as zeros."""
    if tables.layout[at(table), IS_SPARSE]:
        return _probe(tables, table, key)
    return tables.layout[at(table), START] + key * tables.layout[at(table), ROW_WIDTH]


@inlined
def claim(tables: Tables, table: int, key: int) -> int:
    """`find`, for writing."""
    row = find(tables, table, key)
    if tables.layout[at(table), IS_SPARSE]:
        key_cell = row + tables.layout[at(table), ROW_WIDTH] - 1
        if tables.counts[at(key_cell)] == 0:
            tables.counts[at(key_cell)] = key + 1
            tables.layout[at(table), N_USED] += 1
    return row


@inlined
def is_crowded(tables: Tables, table: int) -> bool:
    return 4 * tables.layout[at(table), N_USED] >= 3 * tables.layout[at(table), N_SLOTS]


@inlined
def epoch_of(tables: Tables, clock: int) -> float:
    """The stamp for the row learned at `clock`. Stamps start at 1, leaving 0 for rows never written."""
    return float(max(clock, 0) // tables.epoch_rows + 1) if tables.epoch_rows else 0.0


@inlined
def inflation(tables: Tables, rate: int, clock: int) -> float:
    """What a unit weight learned at `clock` is stored as."""
    if tables.rates[rate] == 0:
        return 1.0
    return 2.0 ** (max(clock, 0) % tables.epoch_rows * tables.rates[rate])


@inlined
def staleness(tables: Tables, row: int, rate: int, epoch: float) -> float:
    """The factor that brings a row's stored counts into `epoch`."""
    if tables.rates[at(rate)] == 0:
        return 1.0
    stamp = tables.counts[at(row + tables.n_classes)]
    if stamp == epoch or stamp == 0:
        return 1.0
    return np.exp2((stamp - epoch) * tables.epoch_rows * tables.rates[at(rate)])


@helper
def _restamp(tables: Tables, table: int, row: int, epoch: float) -> None:
    for rate in range(n_rates(tables, table)):
        factor, first = staleness(tables, row, rate, epoch), row + rate_start(tables, rate)
        for cell in range(first, first + tables.n_classes):
            count = tables.counts[cell] * factor
            tables.counts[cell] = count if count > 1e-100 else 0.0  # subnormal numbers are slow
    tables.counts[row + tables.n_classes] = epoch


@inlined
def bring_into(tables: Tables, table: int, row: int, epoch: float) -> None:
    """Ready a row for counts of `epoch` to be added."""
    if fades(tables, table) and tables.counts[at(row + tables.n_classes)] != epoch:
        _restamp(tables, table, row, epoch)


@inlined
def add_row(
    tables: Tables, which: np.ndarray, state: np.ndarray, label: int, amounts: np.ndarray, epoch: float
) -> bool:
    """Add `amounts`, one for each rate, to the tables in `which`. True if a sparse one now needs room."""
    crowded = False
    for table in which:
        cell_key, total_key = keys_of(tables, table, state)
        if cell_key < 0:
            continue
        cell, total = claim(tables, table, cell_key), claim(tables, table, total_key)
        bring_into(tables, table, cell, epoch)
        bring_into(tables, table, total, epoch)
        for rate in range(n_rates(tables, table)):
            tables.counts[at(cell + rate_start(tables, rate) + label)] += amounts[at(rate)]
            tables.counts[at(total + rate_start(tables, rate) + label)] += amounts[at(rate)]
        crowded |= is_crowded(tables, table)
    return crowded


@helper
def remove_row(tables: Tables, which: np.ndarray, state: np.ndarray, label: int, weight: float) -> None:
    """Take back a row that has left the window."""
    for table in which:
        cell_key, total_key = keys_of(tables, table, state)
        if cell_key >= 0:
            for key in (cell_key, total_key):
                cell = find(tables, table, key) + label
                left = tables.counts[cell] - weight
                tables.counts[cell] = left if left > 1e-9 * weight else 0.0  # drop rounding's residue
