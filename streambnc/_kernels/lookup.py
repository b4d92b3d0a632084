"""Scoring a large batch by looking up whole families."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.combine import Products, combine
from streambnc._kernels.compiler import array_of, inlined, kernel, unsigned
from streambnc._kernels.records import Codes2, Floats, Floats2, Ints, Plan, Variables

# Rows multiplied at a time. Not a power of two, or the classes would compete for the same cache lines.
STRETCH = 200
# Classes multiplied at a time, in registers. The values and the runs have room for a short last group.
GROUP = 4
Places = Annotated[np.ndarray, array_of(np.uint32, 2)]


class Lookup(NamedTuple):
    """Leaves are multiplied in runs too short to underflow, and `plan` has those runs as its leaves."""

    values: Floats
    # For each leaf: where its table starts, then (variable, stride) pairs, padded with zeros.
    specs: Codes2
    run_bounds: Ints
    plan: Plan
    variables: Variables


class Scratch(NamedTuple):
    # By run, class code and row of the stretch.
    runs: Floats
    # By leaf of a run, and row of the stretch.
    places: Places
    known: Ints
    products: Products


@inlined
def _multiply(values: Floats, places: Places, n_rows: int, products: Floats) -> None:
    for i in range(n_rows):
        a = b = c = d = 1.0
        for leaf in range(len(places)):
            at = np.int64(places[leaf, i])
            a, b, c, d = a * values[at], b * values[at + 1], c * values[at + 2], d * values[at + 3]
        products[i], products[STRETCH + i], products[2 * STRETCH + i], products[3 * STRETCH + i] = a, b, c, d


@kernel
def score_by_lookup(lookup: Lookup, scratch: Scratch, states: Codes2, out: Floats2, votes: Codes2) -> None:
    """This overwrites the unseen `states` with -1."""
    n_classes, plan = out.shape[1], lookup.plan
    runs, places, known, products = scratch
    for v in range(len(known)):
        n_seen = np.int32(lookup.variables[v].n_seen)
        for row in range(states.shape[1]):
            states[v, row] = states[v, row] if states[v, row] < n_seen else -1
    has_superparents = len(plan.items) >= len(lookup.run_bounds)
    for start in range(0, states.shape[1], STRETCH):
        n = min(STRETCH, states.shape[1] - start)
        for run in range(len(lookup.run_bounds) - 1):
            specs = lookup.specs[lookup.run_bounds[run] : lookup.run_bounds[run + 1]]
            for leaf in range(len(specs)):
                spec, first, own = specs[leaf], specs[leaf, 0], places[leaf]
                for i in range(n):
                    own[i] = first
                for j in range(1, len(spec), 2):
                    column, stride = states[spec[j]], spec[j + 1]
                    for i in range(n if stride else 0):
                        own[i] += column[unsigned(start + i)] * stride
            for c in range(0, n_classes, GROUP):
                _multiply(lookup.values[c:], places[: len(specs)], n, runs[(run * n_classes + c) * STRETCH :])
        for i in range(n):
            for v in range(len(known) if has_superparents else 0):
                known[v] = states[v, start + i]
            combine(plan, runs[i:], 1, STRETCH, known, products, out[start + i], votes[start + i])
