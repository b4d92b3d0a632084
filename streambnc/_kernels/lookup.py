"""Scoring a large batch by looking up whole families."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.combine import Products, combine
from streambnc._kernels.compiler import array_of, inlined, kernel, unsigned
from streambnc._kernels.records import Codes2, Floats, Floats2, Ints, Plan, Variables
from streambnc._kernels.vectors import DOUBLE_LANES, load, store

# Rows multiplied at a time.
CHUNK_ROWS = 200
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
    # By run, row of the chunk and class code, with the classes padded to whole vectors.
    runs: Floats
    # By leaf of a run, and row of the chunk.
    places: Places
    known: Ints
    products: Products


@inlined
def _multiply(values: Floats, places: Places, n_rows: int, width: int, products: Floats) -> None:
    for c in range(0, width, DOUBLE_LANES):
        for i in range(n_rows):
            some = load(values, places[0, i] + c)
            for leaf in range(1, len(places)):
                some = some * load(values, places[unsigned(leaf), i] + c)
            store(products, i * width + c, some)


@kernel
def score_by_lookup(lookup: Lookup, scratch: Scratch, states: Codes2, out: Floats2, votes: Codes2) -> None:
    """This overwrites the unseen `states` with -1."""
    width, plan = (out.shape[1] + DOUBLE_LANES - 1) // DOUBLE_LANES * DOUBLE_LANES, lookup.plan
    runs, places, known, products = scratch
    for v in range(len(known)):
        n_seen = np.int32(lookup.variables[v].n_seen)
        for row in range(states.shape[1]):
            states[v, row] = states[v, row] if states[v, row] < n_seen else -1
    has_superparents = len(plan.items) >= len(lookup.run_bounds)
    for start in range(0, states.shape[1], CHUNK_ROWS):
        n = min(CHUNK_ROWS, states.shape[1] - start)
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
            _multiply(lookup.values, places[: len(specs)], n, width, runs[run * CHUNK_ROWS * width :])
        for i in range(n):
            for v in range(len(known) if has_superparents else 0):
                known[v] = states[v, start + i]
            combine(
                plan, runs[i * width :], CHUNK_ROWS * width, known, products, out[start + i], votes[start + i]
            )
