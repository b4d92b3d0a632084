"""Where a count lives, and how it fades.

All tables share one float64 pool. A table row holds a count for each class, then a stamp if any rate
forgets, then the counts at each faster rate if the table is shallow, then its key if it is sparse. Each
context (a combination of parent states) has one row of totals and one row for each state of the child. A
dense table keeps the row with key k in place k; a sparse one hashes. The pool's first row stays zero, for
whatever is absent.

With many classes a cell has few of them, so a sparse table is *listed*: each row holds one class of a cell,
and before its key, a link to the next such row. The cell's own row has no count, and starts that list.

Forgetting is lazy. Later rows are added with exponentially larger weights, and reading divides that out.
The weights start again from 1 in each epoch, and a row's stamp names the epoch that its counts are in.
"""

from __future__ import annotations

import numpy as np

from streambnc._kernels.compiler import helper, inlined, unsigned
from streambnc._kernels.records import DENSE, LISTED, Floats, Ints, Ints2, Tables
from streambnc._kernels.vectors import prefetch

ZERO_ROW = 0
# Only tables over so few variables are kept at every rate. Deeper ones would be nearly empty.
SHALLOW_ARITY = 2
# A count this small has faded away, and a sparse table may reuse its slot.
FADED = 1e-12


@inlined
def n_rates(tables: Tables, table: int) -> int:
    return len(tables.rates) if tables.layout[unsigned(table)].arity <= SHALLOW_ARITY else tables.n_deep_rates


@inlined
def rate_start(n_classes: int, rate: int) -> int:
    """Where a rate's counts begin within a row of so many classes."""
    return rate * n_classes + (rate > 0)


@inlined
def is_listed(tables: Tables, table: int) -> bool:
    return tables.layout[unsigned(table)].form == LISTED


@inlined
def column_of(tables: Tables, table: int, label: int) -> int:
    """Where a class's count lies among those of its row."""
    return 0 if is_listed(tables, table) else label


@inlined
def fades(tables: Tables, table: int) -> bool:
    return tables.rates[unsigned(n_rates(tables, table) - 1)] > 0


@inlined
def keys_of(tables: Tables, table: int, state: Ints) -> tuple[int, int]:
    """The keys of a row's cell and of its context's total; the first is -1 if a state is missing."""
    cell, total, signs = 1, 0, 0
    for j in range(tables.layout[unsigned(table)].arity):
        axis = tables.axes[unsigned(table), j]
        value = state[unsigned(axis.variable)]
        signs |= value
        cell += value * axis.cell_stride
        total += value * axis.total_stride
    return (cell if signs >= 0 else -1), total


@inlined
def mixed(key: int) -> int:
    return np.int64((unsigned(key) * unsigned(0x9E3779B97F4A7C15)) >> unsigned(32))  # type: ignore[return-value]


@inlined
def home_of(tables: Tables, table: int, key: int) -> int:
    """The first slot of a sparse table in which to look."""
    return mixed(key) & (tables.layout[unsigned(table)].n_slots - 1)


@inlined
def _probe(tables: Tables, table: int, key: int) -> int:
    """The sparse row that holds `key`, or the empty one where it belongs."""
    start, width = tables.layout[unsigned(table)].start, tables.layout[unsigned(table)].row_width
    mask, slot = tables.layout[unsigned(table)].n_slots - 1, home_of(tables, table, key)
    for _ in range(mask):  # only counts from a wrongly made file could fill a table
        held = tables.counts[unsigned(start + slot * width + width - 1)]
        if held == 0 or held == key + 1:
            break
        slot = (slot + 1) & mask
    return start + slot * width


@inlined
def _listed_key(tables: Tables, key: int, label: int) -> int:
    return key * (tables.n_classes + 1) + label + 1


@inlined
def key_and_label(tables: Tables, table: int, slot: int) -> tuple[int, int]:
    """Of a slot in use: its cell's key, and the first class that it holds, or -1 if it starts a list."""
    spec = tables.layout[unsigned(table)]
    if spec.form == DENSE:
        return slot, 0
    key = int(tables.counts[unsigned(spec.start + (slot + 1) * spec.row_width - 1)]) - 1
    if spec.form == LISTED:
        return key // (tables.n_classes + 1), key % (tables.n_classes + 1) - 1
    return key, 0


@inlined
def find(tables: Tables, table: int, key: int, label: int) -> int:
    """Where the row with that class starts in the pool; for -1, the cell's own. An absent one is zeros."""
    if tables.layout[unsigned(table)].form == DENSE:
        return tables.layout[unsigned(table)].start + key * tables.layout[unsigned(table)].row_width
    return _probe(tables, table, _listed_key(tables, key, label) if is_listed(tables, table) else key)


@inlined
def claim(tables: Tables, table: int, key: int, label: int) -> int:
    """`find`, for writing."""
    row, spec = find(tables, table, key, label), tables.layout[unsigned(table)]
    if spec.form != DENSE and tables.counts[unsigned(row + spec.row_width - 1)] == 0:
        _open(tables, table, row, key, label)
    return row


@helper
def _open(tables: Tables, table: int, row: int, key: int, label: int) -> None:
    spec, counts = tables.layout[unsigned(table)], tables.counts
    link = spec.row_width - 2
    counts[row + link + 1] = (_listed_key(tables, key, label) if spec.form == LISTED else key) + 1
    spec.n_used += 1
    if spec.form == LISTED:
        first = find(tables, table, key, -1)
        spec.n_used += counts[first + link + 1] == 0
        counts[first + link + 1] = _listed_key(tables, key, -1) + 1
        counts[row + link] = counts[first + link]
        counts[first + link] = (row - spec.start) // spec.row_width + 1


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
def staleness(tables: Tables, row_stamp: int, rate: int, epoch: float) -> float:
    """The factor that brings a row's stored counts into `epoch`, given where its stamp is."""
    if tables.rates[unsigned(rate)] == 0:
        return 1.0
    stamp = tables.counts[unsigned(row_stamp)]
    if stamp == epoch or stamp == 0:
        return 1.0
    return np.exp2((stamp - epoch) * tables.epoch_rows * tables.rates[unsigned(rate)])


@inlined
def _restamp(tables: Tables, table: int, row: int, epoch: float) -> None:
    stamp = unsigned(row + tables.layout[unsigned(table)].n_classes)
    if tables.counts[stamp]:
        _fade(tables, table, row, epoch)
    tables.counts[stamp] = epoch


@helper
def _fade(tables: Tables, table: int, row: int, epoch: float) -> None:
    n_classes = tables.layout[unsigned(table)].n_classes
    for rate in range(n_rates(tables, table)):
        factor, first = staleness(tables, row + n_classes, rate, epoch), row + rate_start(n_classes, rate)
        for cell in range(first, first + n_classes):
            count = tables.counts[cell] * factor
            tables.counts[cell] = count if count > 1e-100 else 0.0  # subnormal numbers are slow


@helper
def read_list(tables: Tables, table: int, row: int, rate: int, epoch: float, counts: Floats) -> None:
    """The counts of each class in `epoch`, from the list that starts at `row`."""
    spec = tables.layout[unsigned(table)]
    for label in range(len(counts)):
        counts[label] = 0
    for _ in range(len(counts) * (row != ZERO_ROW)):  # bounded, since the links may come from a file
        slot = int(tables.counts[unsigned(row + spec.row_width - 2)]) - 1
        if not 0 <= slot < spec.n_slots:
            break
        row, label = spec.start + slot * spec.row_width, max(key_and_label(tables, table, slot)[1], 0)
        counts[label] = tables.counts[unsigned(row + rate_start(1, rate))] * staleness(
            tables, row + 1, rate, epoch
        )


@inlined
def bring_into(tables: Tables, table: int, row: int, epoch: float) -> None:
    """Ready a row for counts of `epoch` to be added."""
    if (
        fades(tables, table)
        and tables.counts[unsigned(row + tables.layout[unsigned(table)].n_classes)] != epoch
    ):
        _restamp(tables, table, row, epoch)


@inlined
def ask_for(tables: Tables, table: int, key: int) -> None:
    """Start to fetch both ends of a key's row, or of the one where a search for it begins."""
    spec = tables.layout[unsigned(table)]
    row = spec.start + (key if spec.form == DENSE else home_of(tables, table, key)) * spec.row_width
    prefetch(tables.counts, row)
    prefetch(tables.counts, row + spec.row_width - 1)


@inlined
def _add_at(
    tables: Tables, table: int, row: int, label: int, amounts: Floats, n_added: int, epoch: float
) -> None:
    counts, n_classes = tables.counts, tables.layout[unsigned(table)].n_classes
    if tables.rates[unsigned(n_added - 1)] and counts[unsigned(row + n_classes)] != epoch:
        _restamp(tables, table, row, epoch)
    counts[unsigned(row + label)] += amounts[0]
    for rate in range(1, n_added):
        counts[unsigned(row + rate * n_classes + 1 + label)] += amounts[unsigned(rate)]


@inlined
def add_plainly(tables: Tables, state: Ints, label: int, weight: float) -> int:
    """Count a row into the leading dense tables, if nothing fades. Returns how many those are."""
    if tables.epoch_rows or len(tables.rates) > 1 or not tables.has_totals:
        return 0
    for table, spec in enumerate(tables.layout):
        if spec.form != DENSE:
            return table
        cell, total = keys_of(tables, table, state)
        if cell >= 0:
            tables.counts[unsigned(spec.start + cell * spec.row_width + label)] += weight
            tables.counts[unsigned(spec.start + total * spec.row_width + label)] += weight
    return len(tables.layout)


@inlined
def add_dense(tables: Tables, table: int, state: Ints, label: int, amounts: Floats, epoch: float) -> None:
    """Add `amounts`, one for each rate."""
    spec, (cell, total) = tables.layout[unsigned(table)], keys_of(tables, table, state)
    cell_row, total_row = spec.start + cell * spec.row_width, spec.start + total * spec.row_width
    if cell >= 0:
        _add_at(tables, table, cell_row, label, amounts, n_rates(tables, table), epoch)
        if tables.has_totals:
            _add_at(tables, table, total_row, label, amounts, 1, epoch)


@inlined
def note_sparse(tables: Tables, table: int, state: Ints, keys: Ints2, n_noted: int) -> int:
    """Ask for a row's cell and total, and list them in `keys` unless a state is missing. Returns how many."""
    (cell, total), at = keys_of(tables, table, state), unsigned(n_noted)
    keys[at, 0], keys[at, 1], keys[at, 2] = table, cell, total
    ask_for(tables, table, cell)
    ask_for(tables, table, total)
    return n_noted + (cell >= 0)


@inlined
def add_noted(tables: Tables, keys: Ints2, n_noted: int, label: int, amounts: Floats, epoch: float) -> bool:
    """Their rows have meanwhile been fetched side by side. True if a table now needs room."""
    is_crowded = False
    for i in range(n_noted):
        table = keys[i, 0]
        spec, column = tables.layout[unsigned(table)], column_of(tables, table, label)
        for part in range(1 + tables.has_totals):
            row = claim(tables, table, keys[i, 1 + part], label)
            _add_at(tables, table, row, column, amounts, 1 if part else n_rates(tables, table), epoch)
        is_crowded |= 4 * spec.n_used >= 3 * spec.n_slots
    return is_crowded


@inlined
def remove_row(tables: Tables, state: Ints, label: int, weight: float, residue: float) -> None:
    """Take back a row that has left the window. What is left below `residue` is only rounding."""
    for table in range(len(tables.layout)):
        cell_key, total_key = keys_of(tables, table, state)
        if cell_key >= 0:
            for key in (cell_key, total_key):
                cell = find(tables, table, key, label) + column_of(tables, table, label)
                left = tables.counts[cell] - weight
                tables.counts[cell] = left if left > residue else 0.0
