"""Choosing *carriers*: sets of variables whose joint histogram holds the counts of several tables."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from streambnc._kernels.histograms import HistogramPlan
from streambnc.counts.store import TableKey

# A carrier's states and classes are kept in bytes.
MAX_RADIX = 255
# In nanoseconds. For a row: counting it into a table, into a histogram, and each variable of either.
_TABLE_ROW_COST, _HISTOGRAM_ROW_COST, _VARIABLE_COST = 2.0, 0.7, 0.05
# For a cell: summing it out of a histogram, and adding it to a table.
_SUM_COST, _ADD_COST = 0.25, 1.2

Carried = dict[tuple[int, ...], list[int]]


def plan_histograms(
    keys: list[TableKey], which: np.ndarray, radix: list[int], n_classes: int, n_rows: int, max_cells: int
) -> HistogramPlan:
    """The cheapest plan found for counting `n_rows` rows, by histograms of at most `max_cells` cells."""
    carried: Carried = {}
    if max_cells and n_classes <= MAX_RADIX:
        scopes = {table: keys[table].variables for table in which.tolist()}
        # A variable of one state takes no room, but it does lengthen its carrier.
        radix = [max(size, 2) if size <= MAX_RADIX else max_cells + 1 for size in radix]
        n_cells = {table: math.prod(radix[v] for v in scope) * n_classes for table, scope in scopes.items()}

        def gain(carrier: tuple[int, ...], tables: list[int]) -> float:
            counting = n_rows * (_HISTOGRAM_ROW_COST + _VARIABLE_COST * len(carrier))
            summing = math.prod(radix[v] for v in carrier) * n_classes * _SUM_COST * (1 + len(carrier))
            saved = n_rows * _TABLE_ROW_COST * len(tables)
            return saved - counting - summing - _ADD_COST * sum(n_cells[table] for table in tables)

        max_combinations, best_gain = max_cells // n_classes, 0.0
        widest_group = max_combinations ** (1 / max(1, *map(len, scopes.values())))
        for share in (0, 0.5, 1) if len(scopes) > 3 * len(radix) else (0,):
            option = _carriers(scopes, radix, widest_group * share, max_combinations)
            gains = {carrier: gain(carrier, tables) for carrier, tables in option.items()}
            if (total := sum(max(value, 0) for value in gains.values())) > best_gain:
                carried, best_gain = {c: tables for c, tables in option.items() if gains[c] > 0}, total
        for carrier, group in carried.items():
            # Neighbours then sum out the same leading variables, and can share that work.
            group.sort(key=lambda table, carrier=carrier: [v in scopes[table] for v in carrier])  # type: ignore[misc]

    carriers = np.full((len(carried), max(map(len, carried), default=0)), -1, np.int64)
    for i, carrier in enumerate(carried):
        carriers[i, : len(carrier)] = carrier
    tables = np.array([table for group in carried.values() for table in group], np.int64)
    others = np.setdiff1d(which, tables, assume_unique=True) if carried else which
    bounds = np.cumsum([0, *map(len, carried.values())])
    largest = max((math.prod(radix[v] for v in carrier) for carrier in carried), default=0)
    return HistogramPlan(carriers, bounds, np.concatenate([tables, others]), largest * n_classes)


def _carriers(
    scopes: dict[int, tuple[int, ...]], radix: list[int], max_group: float, max_combinations: int
) -> Carried:
    """Pack variables into groups of at most `max_group` combinations; a table's groups make its carrier."""
    groups: list[list[int]] = []
    group_size: list[int] = []
    group_of: dict[int, int] = {}
    first_open = 0
    by_size = sorted({v for variables in scopes.values() for v in variables}, key=lambda v: (-radix[v], v))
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
    needs = {table: frozenset(group_of[v] for v in variables) for table, variables in scopes.items()}
    for table in sorted(needs, key=lambda table: -len(needs[table])):
        need = needs[table]
        if need in hosts or math.prod(group_size[g] for g in need) <= max_combinations:
            host = hosts.setdefault(need, need)
            carried[host].append(table)
            for g in need:
                hosts.setdefault(need - {g}, host)
    # The widest variable is last, because summing out any other then runs over long stretches.
    return {
        tuple(sorted((v for g in host for v in groups[g]), key=lambda v: (radix[v], v))): tables
        for host, tables in carried.items()
    }
