"""Scoring a large batch by looking up whole families."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.combine import Products, combine
from streambnc._kernels.compiler import array_of, kernel, unsigned
from streambnc._kernels.records import Codes2, Floats, Floats2, Ints, Plan, Variables

# Rows multiplied at a time. Not a power of two, or the classes would compete for the same cache lines.
STRETCH = 200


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
    places: Annotated[np.ndarray, array_of(np.uint32)]
    known: Ints
    products: Products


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
        for i in range(len(runs)):
            runs[i] = 1
        for run in range(len(lookup.run_bounds) - 1):
            for leaf in range(lookup.run_bounds[run], lookup.run_bounds[run + 1]):
                spec = lookup.specs[leaf]
                first = spec[0]
                for i in range(n):
                    places[i] = first
                for j in range(1, len(spec), 2):
                    column, stride = states[spec[j]], spec[j + 1]
                    for i in range(n if stride else 0):
                        places[i] += column[unsigned(start + i)] * stride
                for c in range(n_classes):
                    product, values = runs[(run * n_classes + c) * STRETCH :], lookup.values[c:]
                    for i in range(n):
                        product[i] *= values[places[i]]
        for i in range(n):
            for v in range(len(known) if has_superparents else 0):
                known[v] = states[v, start + i]
            combine(plan, runs[i:], STRETCH, known, products, out[start + i], votes[start + i])
