"""Counting a block of rows into dense tables.

A long block repeats the same few combinations of states. So it is counted once into a histogram for each
carrier, and the carrier's tables are sums over that. Other tables count the rows themselves.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streambnc.compiled import at, helper, inlined, kernel
from streambnc.counts.cells import (
    ARITY,
    FIRST_VARIABLE,
    ROW_WIDTH,
    START,
    Tables,
    bring_into,
    epoch_of,
    fades,
    inflation,
    n_rates,
    rate_start,
)
from streambnc.counts.cover import Cover, best_cover
from streambnc.counts.store import TableStore

_STRETCH = 2048
_MIN_ROWS_TO_CARRY = 4096
# A histogram's places are 16 bits wide, and so it has at most 16 variables.
_MAX_CELLS, _MAX_DEPTH = 2**16, 16
# Rows of the scratch array `levels`. Level j is the histogram with its first j variables kept or summed out.
_LEVEL_START, _N_KEPT_COMBINATIONS, _CELL_STRIDE, _TOTAL_STRIDE = range(4)
_MISSING_KEY = -(2**40)


class Block(NamedTuple):
    states: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Digits(NamedTuple):
    """A block's states as bytes, with the labels last. Missing is 0, and state s is s + 1."""

    values: np.ndarray
    has_missing: np.ndarray
    radix: np.ndarray
    is_unweighted: bool


class _Scratch(NamedTuple):
    # A histogram, followed by its sums, which halve in size at least.
    histogram: np.ndarray
    places: np.ndarray
    keys: np.ndarray
    levels: np.ndarray


def as_digits(block: Block, sizes: np.ndarray, variables: np.ndarray | None = None) -> Digits:
    """Of `variables`, or of all. A block too short for histograms has no digits."""
    n_rows = len(block.labels) if len(block.labels) >= _MIN_ROWS_TO_CARRY else 0
    values, has_missing = np.empty((len(sizes) + 1, n_rows), np.uint8), np.zeros(len(sizes), np.int64)
    is_unweighted = _to_digits(
        block, np.arange(len(sizes)) if variables is None else variables, values, has_missing
    )
    return Digits(values, has_missing, sizes + has_missing, is_unweighted)


def tally(
    store: TableStore, which: np.ndarray, block: Block, clock: int, digits: Digits | None = None
) -> None:
    """Count `block`, whose first row is learned at `clock`, into the dense tables `which`."""
    n_rows, tables = len(block.labels), store.tables
    if not n_rows or not len(which):
        return
    if digits is None:
        variables = np.unique(store.variables[which])
        digits = as_digits(block, store.sizes, variables[variables >= 0])
    cover = _cover(store, which, digits)
    uncarried = cover.tables[cover.bounds[-1] :]
    last = clock + n_rows - 1
    for rate, halvings in enumerate(tables.rates):
        weights = block.weights
        if halvings:
            ages = np.arange(n_rows - 1, -1, -1) * halvings
            weights = np.where(ages < 300, weights * np.exp2(-np.minimum(ages, 300)), 0)
        if len(cover.carriers):
            counts_once = digits.is_unweighted and not halvings
            scratch = _Scratch(
                np.empty(2 * cover.n_cells, np.uint32 if counts_once else np.float64),
                np.empty(_STRETCH, np.uint16),
                np.empty((2, cover.n_cells), np.int64),
                np.empty((4, _MAX_DEPTH + 1), np.int64),
            )
            _add_carried(tables, cover, digits, weights[:0] if counts_once else weights, rate, last, scratch)
        if len(uncarried):
            places = np.empty((3, _STRETCH), np.int32)
            _add_rows(tables, uncarried, block._replace(weights=weights), rate, last, places)


def _cover(store: TableStore, which: np.ndarray, digits: Digits) -> Cover:
    # Rounded, so that blocks of about one length share a cover.
    n_rows = digits.values.shape[1] and 4 ** round(math.log(digits.values.shape[1], 4))
    recipe = ("cover", n_rows, which.tobytes(), digits.has_missing.tobytes())
    cover = store.cache.get(recipe)
    if not isinstance(cover, Cover):
        if len(store.cache) > 8:
            store.cache.clear()
        radix, max_cells = digits.radix.tolist(), min(2 * n_rows, _MAX_CELLS)
        cover = best_cover(store.keys, which, radix, store.tables.n_classes, n_rows, max_cells)
        store.cache[recipe] = cover
    return cover


@kernel
def _to_digits(block: Block, variables: np.ndarray, digits: np.ndarray, has_missing: np.ndarray) -> bool:
    """True if every weight is 1."""
    for v in variables:
        states, row, signs = block.states[v], digits[v], np.int32(0)
        for i in range(len(row)):
            row[i] = states[i] + 1
            signs = np.int32(signs | states[i])
        has_missing[v] = signs < 0
    row, n_weighted = digits[-1], 0
    for i in range(len(row)):
        row[i] = block.labels[i]
    for i in range(len(row)):
        n_weighted += block.weights[i] != 1
    return n_weighted == 0


@kernel
def _add_carried(
    tables: Tables,
    cover: Cover,
    digits: Digits,
    weights: np.ndarray,
    rate: int,
    clock: int,
    scratch: _Scratch,
) -> None:
    """With no `weights`, each row counts once."""
    histogram, places, keys, levels = scratch
    for c in range(len(cover.carriers)):
        depth = 0
        for v in cover.carriers[c]:
            depth += v >= 0
        carrier = cover.carriers[c, :depth]
        n_cells = _fill_histogram(carrier, digits, weights, tables.n_classes, histogram, places)
        levels[_LEVEL_START, 0], levels[_N_KEPT_COMBINATIONS, 0], levels[_CELL_STRIDE, 0] = 0, 1, -1
        for table in cover.tables[cover.bounds[c] : cover.bounds[c + 1]]:
            if rate < n_rates(tables, table):
                _sum_out(tables.layout[table], carrier, digits.radix, n_cells, histogram, levels)
                n_keys = _list_keys(carrier, digits, levels, keys)
                sums = histogram[levels[_LEVEL_START, depth] :]
                _add_sums(tables, table, sums, keys, n_keys, rate, clock)


@inlined
def _fill_histogram(
    carrier: np.ndarray,
    digits: Digits,
    weights: np.ndarray,
    n_classes: int,
    histogram: np.ndarray,
    places: np.ndarray,
) -> int:
    """The carrier's first variable is outermost, and the class innermost. Returns the number of cells."""
    n_cells, offset = n_classes, 0
    for v in carrier[::-1]:
        offset += (1 - digits.has_missing[v]) * n_cells
        n_cells *= digits.radix[v]
    for cell in range(n_cells):
        histogram[cell] = 0
    n_rows = digits.values.shape[1]
    for start in range(0, n_rows, _STRETCH):
        n, labels = min(_STRETCH, n_rows - start), digits.values[-1, start:]
        for i in range(n):
            places[i] = labels[i] - offset  # wraps round, and back again
        stride = n_classes
        for v in carrier[::-1]:
            column = digits.values[v, start:]
            for i in range(n):
                places[i] += column[i] * stride
            stride *= digits.radix[v]
        if len(weights):
            for i in range(n):
                histogram[places[i]] += weights[at(start + i)]
        else:
            for i in range(n):
                histogram[places[i]] += 1
    return n_cells


@inlined
def _sum_out(
    spec: np.ndarray,
    carrier: np.ndarray,
    radix: np.ndarray,
    n_cells: int,
    histogram: np.ndarray,
    levels: np.ndarray,
) -> None:
    """Sum out the variables that a table lacks, from the first in which it differs from the last table."""
    is_shared, n_inner = levels[_CELL_STRIDE, 0] >= 0, n_cells
    for j, v in enumerate(carrier):
        cell_stride = total_stride = 0
        for column in range(FIRST_VARIABLE, FIRST_VARIABLE + 3 * spec[ARITY], 3):
            if spec[column] == v:
                cell_stride, total_stride = spec[column + 1], spec[column + 2]
        is_shared &= (cell_stride > 0) == (levels[_CELL_STRIDE, j] > 0)
        levels[_CELL_STRIDE, j], levels[_TOTAL_STRIDE, j] = cell_stride, total_stride
        n_inner //= radix[v]
        if is_shared:
            continue
        start, n_outer = levels[_LEVEL_START, j], levels[_N_KEPT_COMBINATIONS, j]
        if cell_stride or radix[v] == 1:
            levels[_LEVEL_START, j + 1], levels[_N_KEPT_COMBINATIONS, j + 1] = start, n_outer * radix[v]
            continue
        end = start + n_outer * radix[v] * n_inner
        levels[_LEVEL_START, j + 1], levels[_N_KEPT_COMBINATIONS, j + 1] = end, n_outer
        for outer in range(n_outer):
            target = histogram[end + outer * n_inner :]
            for i in range(n_inner):
                target[i] = 0
            for state in range(radix[v]):
                source = histogram[start + (outer * radix[v] + state) * n_inner :]
                for i in range(n_inner):
                    target[i] += source[i]


@inlined
def _list_keys(carrier: np.ndarray, digits: Digits, levels: np.ndarray, keys: np.ndarray) -> int:
    """The cell's and the total's key for each combination of the kept variables, in the histogram's order."""
    keys[0, 0], keys[1, 0], n_keys = 1, 0, 1
    for j in range(len(carrier) - 1, -1, -1):
        v = carrier[j]
        if levels[_CELL_STRIDE, j]:
            for digit in range(digits.radix[v] - 1, -1, -1):
                state = digit - digits.has_missing[v]
                cell_step = state * levels[_CELL_STRIDE, j] if state >= 0 else _MISSING_KEY
                for i in range(n_keys):
                    keys[0, at(digit * n_keys + i)] = keys[0, i] + cell_step
                    keys[1, at(digit * n_keys + i)] = keys[1, i] + state * levels[_TOTAL_STRIDE, j]
            n_keys *= digits.radix[v]
    return n_keys


@inlined
def _add_sums(
    tables: Tables, table: int, sums: np.ndarray, keys: np.ndarray, n_keys: int, rate: int, clock: int
) -> None:
    epoch, scale, n_classes = epoch_of(tables, clock), inflation(tables, rate, clock), tables.n_classes
    origin, width = tables.layout[table, START], tables.layout[table, ROW_WIDTH]
    counts = tables.counts[rate_start(tables, rate) :]
    for i in range(n_keys):
        if keys[0, i] >= 0:
            cell, total = origin + keys[0, i] * width, origin + keys[1, i] * width
            bring_into(tables, table, cell, epoch)
            bring_into(tables, table, total, epoch)
            for label in range(n_classes):
                amount = sums[at(i * n_classes + label)] * scale
                counts[at(cell + label)] += amount
                counts[at(total + label)] += amount


@kernel
def _add_rows(
    tables: Tables, which: np.ndarray, block: Block, rate: int, clock: int, places: np.ndarray
) -> None:
    for table in which:
        _add_block(tables, table, block, rate, clock, places)


@helper
def _add_block(tables: Tables, table: int, block: Block, rate: int, clock: int, places: np.ndarray) -> None:
    if rate >= n_rates(tables, table):
        return
    spec, n_rows = tables.layout[table], len(block.labels)
    cells, totals, signs = places[0], places[1], places[2]
    epoch, scale = epoch_of(tables, clock), inflation(tables, rate, clock)
    origin, width = spec[START], spec[ROW_WIDTH]
    counts = tables.counts[origin + rate_start(tables, rate) :]
    for start in range(0, n_rows, _STRETCH):
        n = min(_STRETCH, n_rows - start)
        for i in range(n):
            cells[i], totals[i], signs[i] = 1, 0, 0
        for j in range(FIRST_VARIABLE, FIRST_VARIABLE + 3 * spec[ARITY], 3):
            column, cell_stride, total_stride = block.states[spec[j]], spec[j + 1], spec[j + 2]
            for i in range(n):
                state = column[at(start + i)]
                cells[i] += state * cell_stride
                totals[i] += state * total_stride
                signs[i] |= state
        for i in range(n if fades(tables, table) else 0):
            if signs[i] >= 0:
                bring_into(tables, table, origin + cells[i] * width, epoch)
                bring_into(tables, table, origin + totals[i] * width, epoch)
        for i in range(n):
            if signs[i] >= 0:
                amount, label = block.weights[at(start + i)] * scale, block.labels[at(start + i)]
                counts[at(cells[i] * width + label)] += amount
                counts[at(totals[i] * width + label)] += amount
