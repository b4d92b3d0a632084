"""Scoring a large batch by looking up whole families."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.combine import TINY, Products, combine
from streambnc._kernels.compiler import array_of, inlined, kernel, unsigned
from streambnc._kernels.records import BY_MEAN, MEMBER, Codes2, Floats, Floats2, Ints, Plan, Variables
from streambnc._kernels.vectors import DOUBLE_LANES, load, load_first, store, summed

# Rows multiplied at a time.
CHUNK_ROWS = 128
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
    # Likewise, as two more runs: the members' sum of posteriors, and one member's products.
    sums: Floats
    # By leaf of a run, and row of the chunk.
    places: Places
    known: Ints
    products: Products


@inlined
def _multiply(values: Floats, places: Places, n_rows: int, width: int, products: Floats) -> None:
    """Three vectors at a time while there are so many, as each place is then read once for them all."""
    one, two, three = DOUBLE_LANES, 2 * DOUBLE_LANES, 3 * DOUBLE_LANES
    for c in range(0, width // three * three, three):
        for i in range(n_rows):
            at = places[0, i] + c
            x, y, z = load(values, at), load(values, at + one), load(values, at + two)
            for leaf in range(1, len(places)):
                at = places[unsigned(leaf), i] + c
                x, y, z = x * load(values, at), y * load(values, at + one), z * load(values, at + two)
            store(products, i * width + c, x)
            store(products, i * width + c + one, y)
            store(products, i * width + c + two, z)
    for c in range(width // three * three, width, one):
        for i in range(n_rows):
            some = load(values, places[0, i] + c)
            for leaf in range(1, len(places)):
                some = some * load(values, places[unsigned(leaf), i] + c)
            store(products, i * width + c, some)


@inlined
def _add_member(runs: Floats, own: Ints, n_rows: int, width: int, n_classes: int, sums: Floats) -> bool:
    """Add its posterior of each row to `sums`. False if that would take rescaling."""
    products, is_exact = sums[CHUNK_ROWS * width :], True
    for place in range(0, n_rows * width, 2 * DOUBLE_LANES):
        first = own[0] * CHUNK_ROWS * width + place
        some, more = load(runs, first), load(runs, first + DOUBLE_LANES)
        for leaf in range(1, len(own)):
            first = own[unsigned(leaf)] * CHUNK_ROWS * width + place
            some, more = some * load(runs, first), more * load(runs, first + DOUBLE_LANES)
        store(products, place, some)
        store(products, place + DOUBLE_LANES, more)
    for first in range(0, n_rows * width, width):
        some = load_first(products, first + width - DOUBLE_LANES, n_classes - width + DOUBLE_LANES)
        for c in range(0, width - DOUBLE_LANES, DOUBLE_LANES):
            some = some + load(products, first + c)
        total = summed(some)
        is_exact &= total >= TINY
        share = 1 / total
        for c in range(first, first + width, DOUBLE_LANES):
            store(sums, c, load(sums, c) + load(products, c) * share)
    return is_exact


@inlined
def _average(plan: Plan, runs: Floats, width: int, sums: Floats, out: Floats2) -> bool:
    """`combine` for many rows, if all networks are members whose posteriors are averaged."""
    for place in range(len(out) * width):
        sums[place] = 0
    for network in plan.networks:
        own = plan.items[network.first_leaf : network.first_required]
        # A loop over a few vectors costs more than its work does, unless the compiler knows its length.
        if width == 2 * DOUBLE_LANES:
            is_exact = _add_member(runs, own, len(out), 2 * DOUBLE_LANES, out.shape[1], sums)
        elif width == 3 * DOUBLE_LANES:
            is_exact = _add_member(runs, own, len(out), 3 * DOUBLE_LANES, out.shape[1], sums)
        else:
            is_exact = _add_member(runs, own, len(out), width, out.shape[1], sums)
        if not is_exact:
            return False
    share = 1 / len(plan.networks)
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = sums[unsigned(i * width + plan.class_order[j])] * share
    return True


@kernel
def score_by_lookup(lookup: Lookup, scratch: Scratch, states: Codes2, out: Floats2, votes: Codes2) -> None:
    """This overwrites the unseen `states` with -1."""
    width, plan = (out.shape[1] + DOUBLE_LANES - 1) // DOUBLE_LANES * DOUBLE_LANES, lookup.plan
    runs, sums, places, known, products = scratch
    for v in range(len(known)):
        n_seen = np.int32(lookup.variables[v].n_seen)
        for row in range(states.shape[1]):
            states[v, row] = states[v, row] if states[v, row] < n_seen else -1
    has_superparents, is_mean = False, plan.rules.combine == BY_MEAN and not votes.shape[1]
    for network in plan.networks:
        has_superparents |= network.end > network.first_required
        is_mean &= network.role == MEMBER and not has_superparents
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
        if is_mean and _average(plan, runs, width, sums, out[start : start + n]):
            continue
        for i in range(n):
            for v in range(len(known) if has_superparents else 0):
                known[v] = states[v, start + i]
            combine(
                plan, runs[i * width :], CHUNK_ROWS * width, known, products, out[start + i], votes[start + i]
            )
