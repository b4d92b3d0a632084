"""Terms as whole tables: for export, for explanations, and to score a large batch by looking up."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streambnc.compiled import at, kernel
from streambnc.counts.cells import Tables
from streambnc.encoding.kernels import N_SEEN, SIZE
from streambnc.scoring.combine import POSTERIOR, TINY, combine
from streambnc.scoring.plan import (
    BY_WEIGHTS,
    END,
    FIRST_LEAF,
    FIRST_REQUIRED,
    ROLE,
    Outline,
    Plan,
    Scratch,
    Term,
    new_scratch,
    only_chain,
)
from streambnc.scoring.terms import FIRST_VALUE, KNOWN_STATE, evaluate_terms, mask_unseen
from streambnc.scoring.weights import WEIGHT, weigh

_MAX_LOOKUP_CELLS = 4_000_000
# Rows multiplied at a time. Not a power of two, or the classes would compete for the same cache lines.
_STRETCH = 200


class Lookup(NamedTuple):
    """Leaves are multiplied in runs too short to underflow, and `plan` has those runs as its leaves."""

    values: np.ndarray
    # For each leaf: where its table starts, then (variable, stride) pairs, padded with zeros.
    specs: np.ndarray
    run_bounds: np.ndarray
    plan: Plan


def variables_of(term: Term) -> tuple[int, ...]:
    return term.parents if term.child < 0 else (*term.parents, term.child)


def term_values(
    tables: Tables,
    plan: Plan,
    variables: np.ndarray,
    clock: int,
    states: np.ndarray,
    weighted: bool,
    first: int = 0,
) -> np.ndarray:
    """Rows by terms (from `first` on) by class code: probabilities, or shares of the weighted score."""
    out = np.empty((states.shape[1], len(plan.terms) - first, len(plan.class_order)))
    scratch = new_scratch(plan, len(tables.rates), len(variables))
    _term_values(tables, plan, variables, scratch, clock, states, weighted, out)
    return out


def tabulate(
    tables: Tables,
    plan: Plan,
    variables: np.ndarray,
    clock: int,
    term: int,
    axes: dict[int, np.ndarray],
    weighted: bool = False,
) -> np.ndarray:
    """One term's values over every combination of the given states of its variables; classes last."""
    chain = only_chain(plan, term)
    shape = [len(states) for states in axes.values()]
    n_rows, step = math.prod(shape), max(1, 2_000_000 // max(len(variables), 1))
    out = np.empty((n_rows, len(plan.class_order)))
    for start in range(0, n_rows, step):
        rows = np.arange(start, min(start + step, n_rows))
        states = np.full((len(variables), len(rows)), -1, np.int32)
        for (v, values), picks in zip(axes.items(), np.unravel_index(rows, shape or 1), strict=False):
            states[v] = values[picks]
        out[rows] = term_values(tables, chain, variables, clock, states, weighted, len(chain.terms) - 1)[:, 0]
    return out.reshape(*shape, -1)


def build_lookup(
    tables: Tables, plan: Plan, outline: Outline, variables: np.ndarray, clock: int, n_rows: int
) -> Lookup | None:
    """Every family as a table with a place for missing values, if `n_rows` rows will repay that."""
    if plan.rules.combine == BY_WEIGHTS or n_rows < 2000:
        return None
    n_classes, terms = len(plan.class_order), list(outline.terms)
    radix = (variables[:, SIZE] + 1).tolist()
    leaves = [i for row in plan.networks for i in range(row[FIRST_LEAF], row[FIRST_REQUIRED])]
    used = {int(term): variables_of(terms[term]) for term in plan.items[leaves]}
    n_cells = sum(math.prod(radix[v] for v in scope) for scope in used.values())
    if n_cells * n_classes > _MAX_LOOKUP_CELLS or 4 * n_cells > n_rows * len(used):
        return None
    values, spec_of, smallest, start = [], {}, {}, 0
    for term, scope in used.items():
        axes = {v: np.arange(-1, radix[v] - 1) for v in scope}
        values.append(tabulate(tables, plan, variables, clock, term, axes).ravel())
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
    return Lookup(np.concatenate(values), specs, *_in_runs(plan, smallest))


def _in_runs(plan: Plan, smallest: dict[int, float]) -> tuple[np.ndarray, Plan]:
    run_starts: list[int] = []
    items: list[int] = []
    networks, n_leaves = plan.networks.copy(), 0
    for network, (first, required, end) in zip(networks, plan.networks[:, :ROLE].tolist(), strict=True):
        network[FIRST_LEAF], product = len(items), 0.0
        for term in plan.items[first:required].tolist():
            product *= smallest[term]
            if product < TINY:
                items.append(len(run_starts) * len(plan.class_order) * _STRETCH)
                run_starts.append(n_leaves)
                product = smallest[term]
            n_leaves += 1
        network[FIRST_REQUIRED] = len(items)
        items += plan.items[required:end].tolist()
        network[END] = len(items)
    return np.array([*run_starts, n_leaves]), plan._replace(
        networks=networks, items=np.array(items, np.int64)
    )


def score_by_lookup(
    lookup: Lookup,
    variables: np.ndarray,
    scratch: Scratch,
    states: np.ndarray,
    out: np.ndarray,
    votes: np.ndarray,
) -> None:
    """This overwrites the unseen `states` with -1."""
    products = np.empty((len(lookup.run_bounds) - 1) * out.shape[1] * _STRETCH)
    _score_by_lookup(lookup, variables, scratch, states, out, votes, products, np.empty(_STRETCH, np.uint32))


@kernel
def _score_by_lookup(
    lookup: Lookup,
    variables: np.ndarray,
    scratch: Scratch,
    states: np.ndarray,
    out: np.ndarray,
    votes: np.ndarray,
    products: np.ndarray,
    places: np.ndarray,
) -> None:
    n_classes, plan, known = out.shape[1], lookup.plan, scratch.places[KNOWN_STATE]
    for v in range(len(variables)):
        n_seen = np.int32(variables[v, N_SEEN])
        for row in range(states.shape[1]):
            states[v, row] = states[v, row] if states[v, row] < n_seen else -1
    has_superparents = len(plan.items) >= len(lookup.run_bounds)
    for start in range(0, states.shape[1], _STRETCH):
        n = min(_STRETCH, states.shape[1] - start)
        for i in range(len(products)):
            products[i] = 1
        for run in range(len(lookup.run_bounds) - 1):
            for spec in lookup.specs[lookup.run_bounds[run] : lookup.run_bounds[run + 1]]:
                first = spec[0]
                for i in range(n):
                    places[i] = first
                for j in range(1, len(spec), 2):
                    column, stride = states[spec[j]], spec[j + 1]
                    for i in range(n if stride else 0):
                        places[i] += column[at(start + i)] * stride
                for c in range(n_classes):
                    product, values = products[(run * n_classes + c) * _STRETCH :], lookup.values[c:]
                    for i in range(n):
                        product[i] *= values[places[i]]
        for i in range(n):
            for v in range(len(variables) if has_superparents else 0):
                known[v] = states[v, start + i]
            combine(plan, products[i:], plan.items, _STRETCH, known, scratch.by_class, votes[start + i])
            for j in range(n_classes):
                out[at(start + i), j] = scratch.by_class[POSTERIOR, j]


@kernel
def _term_values(
    tables: Tables,
    plan: Plan,
    variables: np.ndarray,
    scratch: Scratch,
    clock: int,
    states: np.ndarray,
    weighted: bool,
    out: np.ndarray,
) -> None:
    n_rates, n_classes, first = len(tables.rates), out.shape[2], len(plan.terms) - out.shape[1]
    for row in range(states.shape[1]):
        mask_unseen(variables, states, row, scratch)
        evaluate_terms(tables, plan, variables, scratch, clock)
        if weighted:
            weigh(plan, scratch)
        for t in range(first, len(plan.terms)):
            for c in range(n_classes):
                value = 0.0 if weighted else scratch.by_term[FIRST_VALUE + c, t]
                for rate in range(0 if not weighted else n_rates if t < plan.n_recent else 1):
                    weight = plan.weights[WEIGHT, rate, -1, t] + plan.weights[WEIGHT, rate, c, t]
                    value += weight * scratch.by_term[FIRST_VALUE + (n_rates + rate) * n_classes + c, t]
                out[row, t - first, c] = value
