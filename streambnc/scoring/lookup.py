"""Terms as whole tables: for export, for explanations, and to score a large batch by looking up."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from streambnc.compiled import at, kernel
from streambnc.counts.cells import Tables
from streambnc.encoding.kernels import N_SEEN, SIZE
from streambnc.scoring.combine import POSTERIOR, combine
from streambnc.scoring.plan import (
    BY_WEIGHTS,
    FIRST_LEAF,
    FIRST_REQUIRED,
    Outline,
    Plan,
    Scratch,
    Term,
    new_scratch,
    only_chain,
)
from streambnc.scoring.terms import CELL, FIRST_VALUE, KNOWN_STATE, evaluate_terms, mask_unseen
from streambnc.scoring.weights import WEIGHT, weigh

_MAX_LOOKUP_CELLS = 4_000_000


class Lookup(NamedTuple):
    values: np.ndarray
    # For each item of the plan: where its table starts, then (variable, stride) pairs, padded with zeros.
    specs: np.ndarray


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
    values, spec_of, start = [], {}, 0
    for term, scope in used.items():
        axes = {v: np.arange(-1, radix[v] - 1) for v in scope}
        values.append(tabulate(tables, plan, variables, clock, term, axes).ravel())
        strides = [n_classes * math.prod(radix[v] for v in scope[i + 1 :]) for i in range(len(scope))]
        spec_of[term] = [
            start + sum(strides),
            *(x for pair in zip(scope, strides, strict=True) for x in pair),
        ]
        start += len(values[-1])
    specs = np.zeros((len(plan.items), max(map(len, spec_of.values()))), np.int64)
    for leaf in leaves:
        spec = spec_of[plan.items[leaf]]
        specs[leaf, : len(spec)] = spec
    return Lookup(np.concatenate(values), specs)


@kernel
def score_by_lookup(
    lookup: Lookup,
    plan: Plan,
    variables: np.ndarray,
    scratch: Scratch,
    states: np.ndarray,
    out: np.ndarray,
    votes: np.ndarray,
) -> None:
    known, places, specs = scratch.places[KNOWN_STATE], scratch.places[CELL], lookup.specs
    for row in range(states.shape[1]):
        for v in range(len(variables)):
            known[v] = states[v, row] if states[v, row] < variables[v, N_SEEN] else -1
        for item in range(len(specs)):
            place = specs[item, 0]
            for j in range(1, specs.shape[1], 2):
                place += known[at(specs[item, at(j)])] * specs[item, at(j + 1)]
            places[item] = place
        combine(plan, lookup.values, places, 1, known, scratch.by_class, votes[row])
        for j in range(out.shape[1]):
            out[row, j] = scratch.by_class[POSTERIOR, j]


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
                for rate in range(n_rates if weighted else 0):
                    weight = plan.weights[WEIGHT, rate, -1, t] + plan.weights[WEIGHT, rate, c, t]
                    value += weight * scratch.by_term[FIRST_VALUE + (n_rates + rate) * n_classes + c, t]
                out[row, t - first, c] = value
