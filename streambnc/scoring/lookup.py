"""Whole families as tables, by which a large batch is scored."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from streambnc._kernels.combine import TINY, new_products
from streambnc._kernels.lookup import CHUNK_ROWS, Lookup, Scratch
from streambnc._kernels.records import Plan
from streambnc._kernels.vectors import DOUBLE_LANES
from streambnc.scoring.terms import Model, plan_of, tabulate, term_values

_MAX_LOOKUP_CELLS = 4_000_000


def build_lookup(model: Model, n_rows: int) -> Lookup | None:
    """Every family as a table with a place for missing values, if `n_rows` rows will repay that."""
    if n_rows < 2000:
        return None
    plan, variables = plan_of(model), model.schema.grids.variables
    n_classes, terms = len(plan.class_order), list(model.index.terms)
    radix = (variables["n_states"] + 1).tolist()
    leaves = [i for row in plan.networks for i in range(row["first_leaf"], row["first_required"])]
    used = {int(term): terms[term].variables for term in plan.items[leaves]}
    n_cells = sum(math.prod(radix[v] for v in scope) for scope in used.values())
    if n_cells * n_classes > _MAX_LOOKUP_CELLS or 4 * n_cells > n_rows * len(used):
        return None
    values, spec_of, smallest, start = [], {}, {}, 0
    for term, scope in used.items():
        axes = {v: np.arange(-1, radix[v] - 1) for v in scope}
        values.append(tabulate(partial(term_values, model, term=term), len(variables), axes).ravel())
        strides = [n_classes * math.prod(radix[v] for v in scope[i + 1 :]) for i in range(len(scope))]
        spec_of[term] = [
            start + sum(strides),
            *(x for pair in zip(scope, strides, strict=True) for x in pair),
        ]
        smallest[term] = values[-1].min()
        start += len(values[-1])
    specs = np.zeros((len(leaves), max(map(len, spec_of.values()))), np.int32)
    for spec, term in zip(specs, plan.items[leaves].tolist(), strict=True):
        spec[: len(spec_of[term])] = spec_of[term]
    return Lookup(
        np.concatenate([*values, np.ones(DOUBLE_LANES)]), specs, *_in_runs(plan, smallest), variables
    )


def _in_runs(plan: Plan, smallest: dict[int, float]) -> tuple[np.ndarray, Plan]:
    run_starts: list[int] = []
    items: list[int] = []
    networks, n_leaves = plan.networks.copy(), 0
    for network, (first, required, end, _) in zip(networks, plan.networks.tolist(), strict=True):
        network["first_leaf"], product = len(items), 0.0
        for term in plan.items[first:required].tolist():
            product *= smallest[term]
            if product < TINY:
                items.append(len(run_starts))
                run_starts.append(n_leaves)
                product = smallest[term]
            n_leaves += 1
        network["first_required"] = len(items)
        items += plan.items[required:end].tolist()
        network["end"] = len(items)
    return np.array([*run_starts, n_leaves]), plan._replace(
        networks=networks, items=np.array(items, np.int64)
    )


def scratch_for(lookup: Lookup) -> Scratch:
    n_classes = len(lookup.plan.class_order)
    runs = np.empty((len(lookup.run_bounds) - 1) * CHUNK_ROWS * (n_classes + DOUBLE_LANES))
    places = np.empty((np.diff(lookup.run_bounds).max(), CHUNK_ROWS), np.uint32)
    known = np.empty(len(lookup.variables), np.int64)
    return Scratch(runs, places, known, new_products(n_classes))
