"""Counting a block into some of the tables, with no scoring."""

from __future__ import annotations

from streambnc._kernels.compiler import inlined, kernel, scalar_kernel, unsigned
from streambnc._kernels.records import Block, Codes, Codes2, Floats, Floats2, Ints, Ints2, Tables
from streambnc._kernels.row_loop import Progress
from streambnc._kernels.tables import add_noted, bring_into, epoch_of, inflation, n_rates, note_sparse

CHUNK_ROWS = 2048


@scalar_kernel
def add_sparse(
    tables: Tables, which: Ints, block: Block, progress: Progress, state: Ints, amounts: Floats, keys: Ints2
) -> None:
    """Row by row until a table is crowded, so that it grows at the same row however the stream was cut."""
    done = progress[0]
    while done.row < len(block.labels) and not done.is_crowded:
        weight = block.weights[done.row]
        if weight != 0:
            for rate in range(len(amounts)):
                amounts[rate] = weight * inflation(tables, rate, done.clock)
            n_noted, label = 0, block.labels[done.row]
            for table in which:
                for j in range(tables.layout[table].arity):
                    v = unsigned(tables.axes[table, j].variable)
                    state[v] = block.states[v, done.row]
                n_noted = note_sparse(tables, table, state, keys, n_noted)
            done.is_crowded = add_noted(tables, keys, n_noted, label, amounts, epoch_of(tables, done.clock))
        done.clock += block.weights[done.row] >= 0  # a row that was unlearned keeps its place
        done.row += 1


@kernel
def add_block(
    tables: Tables,
    which: Ints,
    block: Block,
    amounts: Floats2,
    firsts: Ints,
    clock: int,
    places: Codes2,
) -> None:
    """Add each row's `amounts`, by rate and as stored at `clock`. A rate skips rows before its first."""
    epoch, n_rows = epoch_of(tables, clock), len(block.labels)
    for table in which:
        its_rates, start = min(n_rates(tables, table), len(amounts)), firsts[0]
        while start < n_rows:
            stop, n_active = min(start + CHUNK_ROWS, n_rows), 0
            while n_active < its_rates and firsts[n_active] <= start:
                n_active += 1
            if n_active < its_rates:
                stop = min(stop, firsts[n_active])
            _fill_keys(tables, table, block, start, stop, places)
            for part in range(1 + tables.has_totals):
                active = amounts[: 1 if part else n_active]
                _add_to_rows(tables, table, places[part], block.labels[start:stop], active, start, epoch)
            start = stop


@inlined
def _fill_keys(tables: Tables, table: int, block: Block, start: int, stop: int, places: Codes2) -> None:
    """Of the cells and of their totals; negative where a state is missing."""
    cells, totals, signs, n = places[0], places[1], places[2], stop - start
    for i in range(n):
        cells[i], totals[i], signs[i] = 1, 0, 0
    for j in range(tables.layout[table].arity):
        axis = tables.axes[table, j]
        column, cell_stride, total_stride = block.states[axis.variable], axis.cell_stride, axis.total_stride
        for i in range(n):
            state = column[unsigned(start + i)]
            cells[i] += state * cell_stride
            totals[i] += state * total_stride
            signs[i] |= state
    for i in range(n):
        cells[i] |= signs[i] >> 31
        totals[i] |= signs[i] >> 31


@inlined
def _add_to_rows(
    tables: Tables, table: int, keys: Codes, labels: Codes, amounts: Floats2, start: int, epoch: float
) -> None:
    origin, width, n_classes = tables.layout[table].start, tables.layout[table].row_width, tables.n_classes
    counts, slowest = tables.counts, amounts[0, start:]
    if not tables.rates[len(amounts) - 1]:
        for i in range(len(labels)):
            if keys[i] >= 0:
                counts[unsigned(origin + keys[i] * width + labels[i])] += slowest[i]
        return
    for i in range(len(labels)):
        if keys[i] >= 0:
            row = origin + keys[i] * width
            if counts[unsigned(row + n_classes)] != epoch:
                bring_into(tables, table, row, epoch)
            counts[unsigned(row + labels[i])] += slowest[i]
            for rate in range(1, len(amounts)):
                counts[unsigned(row + rate * n_classes + 1 + labels[i])] += amounts[rate, unsigned(start + i)]
