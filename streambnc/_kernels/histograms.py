"""Counting a long block into joint histograms, and summing tables out of those."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of, inlined, kernel, unsigned
from streambnc._kernels.counting import CHUNK_ROWS
from streambnc._kernels.records import Block, Floats, Ints, Ints2, Octets2, Tables, record
from streambnc._kernels.tables import bring_into, epoch_of, inflation, n_rates, rate_start
from streambnc._kernels.vectors import add_product

# Level j is the histogram with its first j variables kept or summed out.
LEVEL = record(
    "start",  # in Scratch.histogram
    "n_kept",  # combinations of the variables kept so far
    "cell_stride",  # of variable j in the table, or 0 if the table lacks it
    "total_stride",
)
Levels = Annotated[np.ndarray, array_of(LEVEL)]
Histogram = Annotated[np.ndarray, array_of(np.uint32), array_of(np.float64)]
Places = Annotated[np.ndarray, array_of(np.uint16)]
_MISSING_KEY = -(2**40)


class HistogramPlan(NamedTuple):
    # Each carrier's variables, padded with -1, and the bounds of its tables in `tables`.
    carriers: Ints2
    bounds: Ints
    # Tables after the last bound have no carrier.
    tables: Ints
    # No histogram has more cells than this.
    n_cells: int


class Digits(NamedTuple):
    """A block's states as bytes, with the labels last. Missing is 0, and state s is s + 1."""

    values: Octets2
    # For each variable: its lowest state in the block, or -1; and how many from there reach its highest.
    lowest: Ints
    radix: Ints
    is_unweighted: bool


class Scratch(NamedTuple):
    # A histogram, followed by its sums, which halve in size at least.
    histogram: Histogram
    places: Places
    # Those of a carrier's variables that vary in the block, innermost first.
    varying: Ints
    keys: Ints2
    levels: Levels


@kernel
def to_digits(block: Block, variables: Ints, digits: Octets2, lowest: Ints, radix: Ints) -> bool:
    """True if every weight is 1."""
    for v in variables:
        states, row = block.states[v], digits[v]
        low = high = states[0]
        for i in range(len(row)):
            row[i] = states[i] + 1
            low, high = min(low, states[i]), max(high, states[i])
        lowest[v], radix[v] = low, high - low + 1
    row, n_weighted = digits[-1], 0
    for i in range(len(row)):
        row[i] = block.labels[i]
    for i in range(len(row)):
        n_weighted += block.weights[i] != 1
    return n_weighted == 0


@kernel
def add_carried(
    tables: Tables,
    plan: HistogramPlan,
    digits: Digits,
    weights: Floats,
    rate: int,
    clock: int,
    scratch: Scratch,
) -> None:
    """With no `weights`, each row counts once."""
    histogram, places, varying, keys, levels = scratch
    for c in range(len(plan.carriers)):
        depth = 0
        for v in plan.carriers[c]:
            depth += v >= 0
        carrier, n_varying = plan.carriers[c, :depth], 0
        for v in carrier[::-1]:
            varying[n_varying] = v
            n_varying += digits.radix[v] > 1
        n_cells = _fill_histogram(varying[:n_varying], digits, weights, tables.n_classes, histogram, places)
        levels[0].start, levels[0].n_kept, levels[0].cell_stride = 0, 1, -1
        for table in plan.tables[plan.bounds[c] : plan.bounds[c + 1]]:
            if rate < n_rates(tables, table):
                _sum_out(tables, table, carrier, digits.radix, n_cells, histogram, levels)
                n_keys = _list_keys(carrier, digits, levels, keys)
                sums = histogram[levels[depth].start :]
                _add_sums(tables, table, sums, keys, n_keys, rate, clock)


@inlined
def _fill_histogram(
    varying: Ints, digits: Digits, weights: Floats, n_classes: int, histogram: Histogram, places: Places
) -> int:
    """The class is innermost. Returns the number of cells."""
    n_cells, offset = n_classes, 0
    for v in varying:
        offset += (1 + digits.lowest[v]) * n_cells
        n_cells *= digits.radix[v]
    n_rows = digits.values.shape[1]
    # A run of rows in one cell would wait for each other's sums. So odd rows go to a copy, if that is cheap.
    copy = n_cells if 8 * n_cells <= n_rows else 0
    for cell in range(n_cells + copy):
        histogram[cell] = 0
    others = histogram[copy:]
    for start in range(0, n_rows, CHUNK_ROWS):
        n = min(CHUNK_ROWS, n_rows - start)
        _fill_places(varying, digits, n_classes, offset, start, places[:n])
        if len(weights):
            for i in range(n):
                histogram[places[i]] += weights[unsigned(start + i)]
            continue
        for quarter in range(n // 4):
            at = unsigned(4 * quarter)
            histogram[places[at]] += 1
            others[places[at + unsigned(1)]] += 1
            histogram[places[at + unsigned(2)]] += 1
            others[places[at + unsigned(3)]] += 1
        for last in range(n // 4 * 4, n):
            histogram[places[last]] += 1
    for cell in range(copy):
        histogram[cell] += others[cell]
    return n_cells


@inlined
def _fill_places(
    varying: Ints, digits: Digits, n_classes: int, offset: int, start: int, places: Places
) -> None:
    """In 16 bits, which wrap round and back again. Three variables at a time spare passes over the places."""
    labels, stride = digits.values[-1, start:], n_classes
    for i in range(len(places)):
        places[i] = labels[i] - offset
    last = len(varying) - 1
    for j in range(0, len(varying), 3):
        u, v, w = varying[j], varying[min(j + 1, last)], varying[min(j + 2, last)]
        first, second, third = digits.values[u, start:], digits.values[v, start:], digits.values[w, start:]
        a = np.uint16(stride)
        b = np.uint16(stride * digits.radix[u] * (j < last))
        c = np.uint16(stride * digits.radix[u] * digits.radix[v] * (j + 1 < last))
        stride *= digits.radix[u] * digits.radix[v] * digits.radix[w]
        for i in range(len(places)):
            places[i] = add_product(
                add_product(add_product(places[i], first[i], a), second[i], b), third[i], c
            )


@inlined
def _sum_out(
    tables: Tables, table: int, carrier: Ints, radix: Ints, n_cells: int, histogram: Histogram, levels: Levels
) -> None:
    """Sum out the variables that a table lacks, from the first in which it differs from the last table."""
    is_shared, n_inner = levels[0].cell_stride >= 0, n_cells
    for j in range(len(carrier)):
        v = carrier[j]
        cell_stride = total_stride = 0
        for a in range(tables.layout[table].arity):
            if tables.axes[table, a].variable == v:
                cell_stride, total_stride = (
                    tables.axes[table, a].cell_stride,
                    tables.axes[table, a].total_stride,
                )
        is_shared &= (cell_stride > 0) == (levels[j].cell_stride > 0)
        levels[j].cell_stride, levels[j].total_stride = cell_stride, total_stride
        n_inner //= radix[v]
        if is_shared:
            continue
        start, n_outer = levels[j].start, levels[j].n_kept
        if cell_stride or radix[v] == 1:
            levels[j + 1].start, levels[j + 1].n_kept = start, n_outer * radix[v]
            continue
        end = start + n_outer * radix[v] * n_inner
        levels[j + 1].start, levels[j + 1].n_kept = end, n_outer
        for outer in range(n_outer):
            target = histogram[end + outer * n_inner :]
            for i in range(n_inner):
                target[i] = 0
            for state in range(radix[v]):
                source = histogram[start + (outer * radix[v] + state) * n_inner :]
                for i in range(n_inner):
                    target[i] += source[i]


@inlined
def _list_keys(carrier: Ints, digits: Digits, levels: Levels, keys: Ints2) -> int:
    """The cell's and the total's key for each combination of the kept variables, in the histogram's order."""
    keys[0, 0], keys[1, 0], n_keys = 1, 0, 1
    for j in range(len(carrier) - 1, -1, -1):
        v = carrier[j]
        if levels[j].cell_stride:
            for digit in range(digits.radix[v] - 1, -1, -1):
                state = digit + digits.lowest[v]
                cell_step = state * levels[j].cell_stride if state >= 0 else _MISSING_KEY
                for i in range(n_keys):
                    keys[0, unsigned(digit * n_keys + i)] = keys[0, i] + cell_step
                    keys[1, unsigned(digit * n_keys + i)] = keys[1, i] + state * levels[j].total_stride
            n_keys *= digits.radix[v]
    return n_keys


@inlined
def _add_sums(
    tables: Tables, table: int, sums: Histogram, keys: Ints2, n_keys: int, rate: int, clock: int
) -> None:
    epoch, scale, n_classes = epoch_of(tables, clock), inflation(tables, rate, clock), tables.n_classes
    origin, width = tables.layout[table].start, tables.layout[table].row_width
    counts = tables.counts[rate_start(tables.n_classes, rate) :]
    for i in range(n_keys):
        if keys[0, i] >= 0:
            cell, total = origin + keys[0, i] * width, origin + keys[1, i] * width
            bring_into(tables, table, cell, epoch)
            for label in range(n_classes):
                counts[unsigned(cell + label)] += sums[unsigned(i * n_classes + label)] * scale
            if tables.has_totals and not rate:
                bring_into(tables, table, total, epoch)
                for label in range(n_classes):
                    counts[unsigned(total + label)] += sums[unsigned(i * n_classes + label)] * scale
