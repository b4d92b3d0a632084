"""Counting a block of rows into dense tables, table by table.

A long block repeats the same few combinations of states. So the rows are first collapsed to one
weighted row for each combination of a *carrier*, a set of variables that contains several tables, and
those tables count the collapsed rows.
"""

from __future__ import annotations

import math
from collections import defaultdict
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
from streambnc.counts.store import TableStore

_STRETCH = 2048
_MIN_ROWS_TO_COLLAPSE = 8192


class Block(NamedTuple):
    states: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Cover(NamedTuple):
    # Each carrier's variables, padded with -1, and the bounds of its tables in `tables`.
    carriers: np.ndarray
    bounds: np.ndarray
    # Tables after the last bound have no carrier.
    tables: np.ndarray


def tally(store: TableStore, which: np.ndarray, block: Block, clock: int) -> None:
    """Count `block`, whose first row is learned at `clock`, into the dense tables `which`."""
    n_rows = len(block.labels)
    if not n_rows or not len(which):
        return
    # Rounded, so that blocks of about one length share a cover.
    max_cells = 4 ** round(math.log(n_rows, 4)) if n_rows >= _MIN_ROWS_TO_COLLAPSE else 0
    has_missing = np.zeros(len(store.sizes), np.int64)
    if max_cells:
        _mark_missing(store.variables, which, block.states, has_missing)
        has_missing >>= 1
    radix = store.sizes + has_missing
    recipe = ("cover", max_cells, which.tobytes(), has_missing.tobytes())
    cover = store.cache.get(recipe)
    if not isinstance(cover, Cover):
        if len(store.cache) > 8:
            store.cache.clear()
        cover = store.cache[recipe] = _best_cover(store, which, radix.tolist(), max_cells)
    collapsed = Block(
        np.empty((len(radix), max_cells), np.int32), np.empty(max_cells, np.int32), np.empty(max_cells)
    )
    scratch = np.empty((3, _STRETCH), np.int32), np.empty(_STRETCH, np.uint32), np.empty(max_cells)
    for rate, halvings in enumerate(store.tables.rates):
        recent = block
        if halvings:
            ages = np.arange(n_rows - 1, -1, -1) * halvings
            recent = block._replace(
                weights=np.where(ages < 300, block.weights * np.exp2(-np.minimum(ages, 300)), 0)
            )
        _tally(store.tables, cover, radix, has_missing, recent, collapsed, rate, clock + n_rows - 1, *scratch)


def _best_cover(store: TableStore, which: np.ndarray, radix: list[int], max_cells: int) -> Cover:
    carried: dict[tuple[int, ...], list[int]] = {}
    if max_cells:
        sets = {table: store.keys[table].variables for table in which.tolist()}
        max_combinations = max_cells // store.tables.n_classes
        depth = max(1, *map(len, sets.values()))
        options = [
            _carriers(sets, radix, max_combinations ** (1 / depth) * share, max_combinations)
            for share in ((0, 0.5, 1) if len(sets) > 3 * len(radix) else (0,))
        ]

        def cost(option: dict[tuple[int, ...], list[int]]) -> float:
            """In passes over one row. A carrier takes one, and a table two for each row or occupied cell."""
            total = 0.0
            for carrier, tables in option.items():
                n_cells = math.prod(radix[v] for v in carrier) * store.tables.n_classes
                n_occupied = n_cells / min(store.tables.n_classes, 3)
                total += max_cells * (0.6 + 0.2 * len(carrier)) + n_cells
                total -= 2 * (max_cells - n_occupied) * len(tables)
            return total

        carried = min(options, key=cost)
    carriers = np.full((len(carried), max(map(len, carried), default=0)), -1, np.int64)
    for i, carrier in enumerate(carried):
        carriers[i, : len(carrier)] = carrier
    tables = np.array([table for group in carried.values() for table in group], np.int64)
    bounds = np.cumsum([0, *map(len, carried.values())])
    return Cover(
        carriers, bounds, np.concatenate([tables, np.setdiff1d(which, tables) if carried else which])
    )


def _carriers(
    sets: dict[int, tuple[int, ...]], radix: list[int], max_group: float, max_combinations: int
) -> dict[tuple[int, ...], list[int]]:
    """Pack variables into groups of at most `max_group` combinations; a table's groups make its carrier."""
    groups: list[list[int]] = []
    group_size: list[int] = []
    group_of: dict[int, int] = {}
    first_open = 0
    by_size = sorted({v for variables in sets.values() for v in variables}, key=lambda v: (-radix[v], v))
    for v in by_size:
        while first_open < len(groups) and group_size[first_open] * radix[by_size[-1]] > max_group:
            first_open += 1
        fitting = (g for g in range(first_open, len(groups)) if group_size[g] * radix[v] <= max_group)
        group_of[v] = g = next(fitting, len(groups))
        if g == len(groups):
            groups.append([])
            group_size.append(1)
        groups[g].append(v)
        group_size[g] *= radix[v]

    hosts: dict[frozenset[int], frozenset[int]] = {}
    carried = defaultdict(list)
    needs = {table: frozenset(group_of[v] for v in variables) for table, variables in sets.items()}
    for table in sorted(needs, key=lambda table: -len(needs[table])):
        need = needs[table]
        if need in hosts or math.prod(group_size[g] for g in need) <= max_combinations:
            host = hosts.setdefault(need, need)
            carried[host].append(table)
            for g in need:
                hosts.setdefault(need - {g}, host)
    return {tuple(v for g in sorted(host) for v in groups[g]): tables for host, tables in carried.items()}


@kernel
def _mark_missing(variables: np.ndarray, which: np.ndarray, states: np.ndarray, marks: np.ndarray) -> None:
    """1 for each variable that the tables use, and 3 if it is ever missing."""
    for table in which:
        for v in variables[table]:
            if v >= 0 and not marks[v]:
                signs = np.int32(0)
                for i in range(states.shape[1]):
                    signs |= states[v, i]
                marks[v] = 3 if signs < 0 else 1


@kernel
def _tally(
    tables: Tables,
    cover: Cover,
    radix: np.ndarray,
    has_missing: np.ndarray,
    block: Block,
    collapsed: Block,
    rate: int,
    clock: int,
    places: np.ndarray,
    codes: np.ndarray,
    histogram: np.ndarray,
) -> None:
    is_even = True
    for i in range(len(block.weights)):
        is_even &= block.weights[i] == 1
    for c in range(len(cover.carriers)):
        n_rows = _collapse(
            cover.carriers[c],
            radix,
            has_missing,
            tables.n_classes,
            block,
            collapsed,
            codes,
            histogram,
            is_even,
        )
        for table in cover.tables[cover.bounds[c] : cover.bounds[c + 1]]:
            _add_block(tables, table, collapsed, n_rows, rate, clock, places)
    for table in cover.tables[cover.bounds[-1] :]:
        _add_block(tables, table, block, len(block.labels), rate, clock, places)


@inlined
def _collapse(
    carrier: np.ndarray,
    radix: np.ndarray,
    has_missing: np.ndarray,
    n_classes: int,
    block: Block,
    collapsed: Block,
    codes: np.ndarray,
    histogram: np.ndarray,
    is_even: bool,
) -> int:
    n_cells = n_classes
    for v in carrier:
        n_cells *= radix[v] if v >= 0 else 1
    for cell in range(n_cells):
        histogram[cell] = 0
    for start in range(0, len(block.labels), _STRETCH):
        n = min(_STRETCH, len(block.labels) - start)
        for i in range(n):
            codes[i] = block.labels[at(start + i)]
        stride = n_classes
        for v in carrier:
            if v >= 0:
                column, shift = block.states[v], has_missing[v]
                for i in range(n):
                    codes[i] += (column[at(start + i)] + shift) * stride
                stride *= radix[v]
        if is_even:
            for i in range(n):
                histogram[codes[i]] += 1
        else:
            for i in range(n):
                histogram[codes[i]] += block.weights[at(start + i)]

    n_rows = 0
    for first in range(0, n_cells, n_classes):
        before = n_rows
        for label in range(n_classes):
            collapsed.labels[at(n_rows)], collapsed.weights[at(n_rows)] = label, histogram[at(first + label)]
            n_rows += histogram[at(first + label)] != 0
        rest = np.uint32(first // n_classes)
        for v in carrier:
            if v >= 0 and n_rows > before:
                state = np.int32(rest % np.uint32(radix[v])) - has_missing[v]
                rest = np.uint32(rest // np.uint32(radix[v]))
                for i in range(before, n_rows):
                    collapsed.states[at(v), at(i)] = state
    return n_rows


@helper
def _add_block(
    tables: Tables, table: int, block: Block, n_rows: int, rate: int, clock: int, places: np.ndarray
) -> None:
    if rate >= n_rates(tables, table):
        return
    spec = tables.layout[table]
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
