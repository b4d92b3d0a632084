"""Counting a block into some of the tables, with no scoring."""

from __future__ import annotations

from streambnc._kernels.compiler import inlined, kernel, scalar_kernel, unsigned
from streambnc._kernels.records import Block, Codes2, Floats, Ints, Tables
from streambnc._kernels.rows import Progress
from streambnc._kernels.tables import add_row, bring_into, epoch_of, fades, inflation, n_rates, rate_start

STRETCH = 2048


@scalar_kernel
def add_sparse(
    tables: Tables, which: Ints, block: Block, progress: Progress, state: Ints, amounts: Floats
) -> None:
    """Row by row until a table is crowded, so that it grows at the same row however the stream was cut."""
    done = progress[0]
    while done.row < len(block.labels) and not done.is_crowded:
        for v in range(len(state)):
            state[v] = block.states[v, done.row]
        for rate in range(len(amounts)):
            amounts[rate] = block.weights[done.row] * inflation(tables, rate, done.clock)
        for table in which if block.weights[done.row] else which[:0]:
            done.is_crowded |= add_row(
                tables, table, state, block.labels[done.row], amounts, epoch_of(tables, done.clock)
            )
        done.clock += block.weights[done.row] > 0
        done.row += 1


@kernel
def add_block(
    tables: Tables, which: Ints, block: Block, first: int, rate: int, clock: int, places: Codes2
) -> None:
    """Count the rows from `first` on. The slowest rate must come before the others."""
    for table in which:
        _add_to_table(tables, table, block, first, rate, clock, places)


@inlined
def _add_to_table(
    tables: Tables, table: int, block: Block, first: int, rate: int, clock: int, places: Codes2
) -> None:
    if rate >= n_rates(tables, table):
        return
    spec, n_rows = tables.layout[table], len(block.labels)
    cells, totals, signs = places[0], places[1], places[2]
    epoch, scale = epoch_of(tables, clock), inflation(tables, rate, clock)
    origin, width = spec.start, spec.row_width
    counts = tables.counts[origin + rate_start(tables.n_classes, rate) :]
    for start in range(first, n_rows, STRETCH):
        n = min(STRETCH, n_rows - start)
        for i in range(n):
            cells[i], totals[i], signs[i] = 1, 0, 0
        for j in range(spec.arity):
            axis = tables.axes[table, j]
            column, cell_stride, total_stride = (
                block.states[axis.variable],
                axis.cell_stride,
                axis.total_stride,
            )
            for i in range(n):
                state = column[unsigned(start + i)]
                cells[i] += state * cell_stride
                totals[i] += state * total_stride
                signs[i] |= state
        for i in range(n if rate == 0 and fades(tables, table) else 0):
            if signs[i] >= 0:
                bring_into(tables, table, origin + cells[i] * width, epoch)
                bring_into(tables, table, origin + totals[i] * width, epoch)
        for i in range(n):
            if signs[i] >= 0:
                amount, label = block.weights[unsigned(start + i)] * scale, block.labels[unsigned(start + i)]
                counts[unsigned(cells[i] * width + label)] += amount
                counts[unsigned(totals[i] * width + label)] += amount
