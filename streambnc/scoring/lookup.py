"""Whole families as tables, by which a large batch is scored."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import partial
from itertools import chain, groupby

import numpy as np

from streambnc._kernels.combine import TINY, new_products
from streambnc._kernels.lookup import CHUNK_ROWS, Lookup, Scratch
from streambnc._kernels.records import Plan
from streambnc._kernels.vectors import DOUBLE_LANES
from streambnc.scoring.terms import Model, plan_of, tabulate, term_values

_MAX_LOOKUP_CELLS = 4_000_000
# Tabulating a cell sets every variable's state. So many cost as much as looking up one row's term saves.
_VARIABLES_FOR_A_ROW = 16
# More products would not stay in the cache, and each network then makes its own.
_MOST_SHARED_RUNS = 40

# The networks that use some terms, and those terms.
Run = tuple[list[int], list[int]]


def build_lookup(model: Model, n_rows: int) -> Lookup | None:
    """Every family as a table with a place for missing values, if `n_rows` rows will repay that."""
    if n_rows < 2000:
        return None
    plan, variables = plan_of(model), model.schema.grids.variables
    n_classes, terms = len(plan.class_order), list(model.index.terms)
    radix = (variables["n_states"] + 1).tolist()
    users: defaultdict[int, list[int]] = defaultdict(list)
    for network, (first, required, *_) in enumerate(plan.networks.tolist()):
        for term in plan.items[first:required].tolist():
            users[term].append(network)
    n_cells = sum(math.prod(radix[v] for v in terms[term].variables) for term in users)
    rows_for_a_cell = 4 + len(variables) // _VARIABLES_FOR_A_ROW
    if n_cells * n_classes > _MAX_LOOKUP_CELLS or n_cells * rows_for_a_cell > n_rows * len(users):
        return None
    values, spec_of, smallest, start = [], {}, {}, 0
    for term in users:
        scope = terms[term].variables
        axes = {v: np.arange(-1, radix[v] - 1) for v in scope}
        values.append(tabulate(partial(term_values, model, term=term), len(variables), axes).ravel())
        strides = [n_classes * math.prod(radix[v] for v in scope[i + 1 :]) for i in range(len(scope))]
        spec_of[term] = [start + sum(strides), *chain.from_iterable(zip(scope, strides, strict=True))]
        smallest[term] = values[-1].min()
        start += len(values[-1])
    runs = _in_runs(plan, users, smallest)
    leaves = [term for _, run in runs for term in run]
    specs = np.zeros((len(leaves), max(map(len, spec_of.values()))), np.int32)
    for spec, term in zip(specs, leaves, strict=True):
        spec[: len(spec_of[term])] = spec_of[term]
    bounds = np.cumsum([0, *(len(run) for _, run in runs)])
    over_runs = _over_runs(plan, [its_users for its_users, _ in runs])
    return Lookup(np.concatenate([*values, np.ones(DOUBLE_LANES)]), specs, bounds, over_runs, variables)


def _in_runs(plan: Plan, users: dict[int, list[int]], smallest: dict[int, float]) -> list[Run]:
    """Terms that the same networks use are multiplied once for all of them, as far as cannot underflow."""
    ordered = sorted(users, key=users.__getitem__)
    groups = [(networks, list(terms)) for networks, terms in groupby(ordered, users.__getitem__)]
    if len(groups) > _MOST_SHARED_RUNS:
        spans = enumerate(plan.networks.tolist())
        groups = [([network], plan.items[first:end].tolist()) for network, (first, end, *_) in spans]
    runs: list[Run] = []
    for networks, terms in groups:
        product = 0.0
        for term in terms:
            product *= smallest[term]
            if product < TINY:
                runs.append((networks, []))
                product = smallest[term]
            runs[-1][1].append(term)
    return runs


def _over_runs(plan: Plan, users: list[list[int]]) -> Plan:
    """`users` has the networks of each run."""
    networks, items, leaves = plan.networks.copy(), list[int](), defaultdict(list)
    for run, its_users in enumerate(users):
        for network in its_users:
            leaves[network].append(run)
    for i, (_, required, end, _) in enumerate(plan.networks.tolist()):
        networks[i]["first_leaf"], networks[i]["first_required"] = len(items), len(items) + len(leaves[i])
        items += leaves[i] + plan.items[required:end].tolist()
        networks[i]["end"] = len(items)
    return plan._replace(networks=networks, items=np.array(items, np.int64))


def scratch_for(lookup: Lookup) -> Scratch:
    n_classes = len(lookup.plan.class_order)
    runs, sums = (_aligned(n * CHUNK_ROWS * (n_classes + DOUBLE_LANES)) for n in (len(lookup.run_bounds), 2))
    places = np.empty((np.diff(lookup.run_bounds).max(), CHUNK_ROWS), np.uint32)
    known = np.empty(len(lookup.variables), np.int64)
    return Scratch(runs, sums, places, known, new_products(n_classes))


def _aligned(length: int) -> np.ndarray:
    """Ones from the start of a cache line, so that no vector lies across two."""
    ones = np.ones(length + 8)
    return ones[-ones.ctypes.data % 64 // 8 :]
