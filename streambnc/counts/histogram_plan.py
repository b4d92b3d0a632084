"""Choosing *carriers*: sets of variables whose joint histogram holds the counts of several tables."""

from __future__ import annotations

import math

import numpy as np

from streambnc._kernels.histograms import HistogramPlan

# A carrier's states and classes are kept in bytes.
MAX_RADIX = 255
# A histogram's places are 16 bits wide, and so it has at most 16 variables.
_MAX_CELLS, MAX_DEPTH = 2**16, 16
# In nanoseconds. For a row: counting it into a table, into a histogram, and each variable of either.
_TABLE_ROW_COST, _HISTOGRAM_ROW_COST, _VARIABLE_COST = 2.0, 0.7, 0.05
# For a cell: summing it out of a histogram, and adding it to a table.
_SUM_COST, _ADD_COST = 0.15, 1.2


def plan_histograms(
    variables: np.ndarray, which: np.ndarray, radix: np.ndarray, used: np.ndarray, n_classes: int, n_rows: int
) -> HistogramPlan:
    """The cheapest plan found for counting `n_rows` rows. `variables` holds each table's, padded with -1.

    A block may have `radix` states of each variable, and is likely to have only so many as are `used`.
    """
    max_cells = min(2 * n_rows, _MAX_CELLS)
    scopes, max_combinations = variables[which], max_cells // n_classes * (n_classes <= MAX_RADIX)
    sizes = np.append(np.where(radix <= MAX_RADIX, radix, max_cells + 1), 1).astype(float)
    savings = n_rows * _TABLE_ROW_COST - _ADD_COST * n_classes * sizes[scopes].prod(axis=1)
    arity = max(1, (scopes >= 0).sum(axis=1).max())
    widest_group = max_combinations ** (1 / arity)
    carriers: list[list[int]] = []
    best_gain, carrier_of = 0.0, np.full(len(which), -1)
    for share in (1, 0.5) if arity <= 2 or len(which) > 3 * len(radix) else (0,):
        group_of, groups = _groups(np.unique(scopes[scopes >= 0]), sizes, widest_group * share)
        group_sizes, likely = (
            np.array([*(math.prod(map(of.__getitem__, group)) for group in groups), 1.0])
            for of in (sizes.tolist(), used.tolist())
        )
        hosts, host_of = _hosts(group_of[scopes], group_sizes, max_combinations)
        lengths = np.array([*map(len, groups), 0])[hosts].sum(axis=1)
        counting = n_rows * (_HISTOGRAM_ROW_COST + _VARIABLE_COST * lengths)
        summing = likely[hosts].prod(axis=1) * n_classes * _SUM_COST * (1 + lengths)
        gains = np.bincount(host_of + 1, savings, len(hosts) + 1)[1:] - counting - summing
        if (gain := gains[gains > 0].sum()) > best_gain:
            best_gain, pays = gain, np.append(gains > 0, False)
            carrier_of = np.where(pays, np.cumsum(pays) - 1, -1)[host_of]
            carriers = [[v for g in host if g >= 0 for v in groups[g]] for host in hosts[gains > 0].tolist()]
        if (host_of >= 0).all() and 2 * summing.sum() < counting.sum():
            break  # smaller groups would save only on the sums

    # The widest variable is last, because summing out any other then runs over long stretches.
    place = np.argsort(np.argsort(sizes, kind="stable")).tolist().__getitem__
    width = max(map(len, carriers), default=0)
    padded = np.array([sorted(c, key=place) + [-1] * (width - len(c)) for c in (*carriers, [])], np.int64)
    # Neighbours then sum out the same leading variables, and can share that work.
    is_kept = (padded[carrier_of][:, :, None] == scopes[:, None, :]).any(axis=2)
    order = np.lexsort([*is_kept.T[::-1], carrier_of, carrier_of < 0])
    bounds = np.cumsum(np.bincount(carrier_of[carrier_of >= 0] + 1, minlength=len(padded)))
    largest = int(sizes[padded[:-1]].prod(axis=1).max(initial=0))
    return HistogramPlan(padded[:-1], bounds, which[order], largest * n_classes)


def _groups(variables: np.ndarray, sizes: np.ndarray, max_size: float) -> tuple[np.ndarray, list[list[int]]]:
    """Pack the variables into groups of at most `max_size` combinations. Returns each one's, and those."""
    groups: list[list[int]] = []
    group_sizes: list[float] = []
    group_of, size_of, first_open = np.full(len(sizes), -1), sizes.tolist(), 0
    by_size = variables[np.argsort(-sizes[variables], kind="stable")].tolist()
    for v in by_size:
        while first_open < len(groups) and group_sizes[first_open] * size_of[by_size[-1]] > max_size:
            first_open += 1
        fitting = (g for g in range(first_open, len(groups)) if group_sizes[g] * size_of[v] <= max_size)
        group_of[v] = g = next(fitting, len(groups))
        if g == len(groups):
            groups.append([])
            group_sizes.append(1.0)
        groups[g].append(v)
        group_sizes[g] *= size_of[v]
    return group_of, groups


def _hosts(needs: np.ndarray, group_sizes: np.ndarray, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The sets of groups that get a histogram; and for each table, the one that has its `needs`, or -1.

    A set also hosts those that lack one of its groups, and so on down.
    """
    needs = np.sort(needs, axis=1)
    needs[:, 1:][needs[:, 1:] == needs[:, :-1]] = -1
    needs.sort(axis=1)
    lengths, fits = (needs >= 0).sum(axis=1), group_sizes[needs].prod(axis=1) <= max_size
    host_of, hosts = np.full(len(needs), -1), needs[:0]
    offered, offered_by = needs[:0], host_of[:0]
    for length in range(needs.shape[1], -1, -1):
        tables = np.flatnonzero((lengths == length) & fits)
        first = _first_equal(np.vstack([offered, needs[tables]]))[len(offered) :]
        is_new = first == len(offered) + np.arange(len(tables))
        host_of[tables] = np.append(offered_by, len(hosts) + np.cumsum(is_new) - 1)[first]
        hosts = np.vstack([hosts, needs[tables[is_new]]])
        smaller = np.repeat(needs[tables][None], length, axis=0)
        smaller[np.arange(length), :, -1 - np.arange(length)] = -1
        offered = np.sort(smaller.reshape(length * len(tables), needs.shape[1]), axis=1)
        offered_by = np.tile(host_of[tables], length)
    return hosts, host_of


def _first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the first that equals it."""
    order = np.lexsort([np.zeros(len(rows)), *rows.T])
    starts = np.append(True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1))[: len(rows)]
    first = np.empty(len(rows), int)
    first[order] = order[starts][np.cumsum(starts) - 1]
    return first
