"""The terms' values, for export, for explanations and as lookup tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np

from streambnc._kernels.combine import Products, new_products
from streambnc._kernels.records import OF_CLASS, Plan, Rules
from streambnc._kernels.terms import TermValues, tabulate_terms
from streambnc._kernels.vectors import DOUBLE_LANES
from streambnc.counts.history import History
from streambnc.counts.store import TableStore
from streambnc.counts.words import WordCounts
from streambnc.encoding.schema import Schema
from streambnc.scoring.term_index import CLASS_TERM, TermIndex
from streambnc.structure.networks import Network


class Model(Protocol):
    """What a scorer may read of the model that it scores."""

    schema: Schema
    history: History
    store: TableStore
    words: WordCounts
    index: TermIndex
    # As derived. Those of `index` are as the budget allows.
    networks: list[Network]
    rules: Rules
    n_rows: int
    # The mean weight of a row at the last check.
    unit_weight: float

    @property
    def class_prior(self) -> np.ndarray: ...

    @property
    def check_gap(self) -> int: ...


def plan_of(model: Model) -> Plan:
    return model.index.plan(model.schema.class_order, model.rules)


def new_term_values(model: Model, plan: Plan) -> TermValues:
    width = math.ceil(len(plan.class_order) / DOUBLE_LANES) * DOUBLE_LANES
    cells, totals = np.empty((2, len(plan.terms)), np.int64)
    listed = np.empty(2 * model.store.tables.n_classes)
    return TermValues(np.ones((len(plan.terms) + 1, width)), cells, totals, listed)


def product_arguments(model: Model) -> tuple[Plan, TermValues, np.ndarray, Products]:
    """What a kernel needs to multiply the networks' terms: the plan, and scratch of its own."""
    plan = plan_of(model)
    terms = new_term_values(model, plan)
    return plan, terms, terms.values.reshape(-1), new_products(len(plan.class_order))


def term_values(
    model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
) -> np.ndarray:
    """Rows by terms (all, or one) by class code.

    `variables` stands in for the schema's, to change which states count as seen.
    """
    values = _learned_values(model, states, variables, term)
    if len(model.class_prior):
        terms = model.index.term_rows[slice(None) if term is None else [term]]
        values[:, terms["child"] < 0] *= prior_ratios(model)
        is_conditional = terms["kind"] == OF_CLASS
        values[:, is_conditional] /= values[:, is_conditional].sum(axis=2, keepdims=True)
    return values


def prior_ratios(model: Model) -> np.ndarray:
    """By class code: the user's prior over the learned share."""
    if not len(model.class_prior):
        return np.ones(len(model.schema.classes))
    no_row = np.full((len(model.schema.variables), 1), -1, np.int32)
    return model.class_prior / _learned_values(model, no_row, None, model.index.terms[CLASS_TERM])[0, 0]


def _learned_values(
    model: Model, states: np.ndarray, variables: np.ndarray | None, term: int | None
) -> np.ndarray:
    plan = plan_of(model) if term is None else _only_chain(plan_of(model), term)
    variables = model.schema.grids.variables if variables is None else variables
    out = np.empty((states.shape[1], len(plan.terms) if term is None else 1, len(plan.class_order)))
    scratch = np.empty(len(variables), np.int64), new_term_values(model, plan)
    tabulate_terms(model.store.tables, plan, variables, *scratch, model.n_rows, states, out)
    return out


def _only_chain(plan: Plan, term: int) -> Plan:
    chain, shorter = [term], plan.terms["shorter"]
    while shorter[chain[0]] < len(plan.terms):
        chain.insert(0, shorter[chain[0]])
    terms = plan.terms[chain]
    terms["shorter"] = [len(chain), *range(len(chain) - 1)]
    return plan._replace(terms=terms)


def tabulate(
    values_of: Callable[[np.ndarray], np.ndarray], n_variables: int, axes: Mapping[int, np.ndarray]
) -> np.ndarray:
    """One term's `values_of(states)` over every combination of the given states; classes last."""
    shape, parts = [len(states) for states in axes.values()], []
    n_rows, step = math.prod(shape), max(1, 2_000_000 // max(n_variables, 1))
    for start in range(0, n_rows, step):
        rows = np.arange(start, min(start + step, n_rows))
        states = np.full((n_variables, len(rows)), -1, np.int32)
        for (v, values), picks in zip(axes.items(), np.unravel_index(rows, shape or 1), strict=False):
            states[v] = values[picks]
        parts.append(values_of(states)[:, 0])
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(*shape, -1)


def in_cells(
    values_of: Callable[..., np.ndarray], model: Model, term: int, variables: Iterable[int], cells: np.ndarray
) -> np.ndarray:
    """One term's `term_values` or contributions by class codes, for each row of these variables' states."""
    n_variables = len(model.schema.variables)
    values, step = np.empty((len(cells), len(model.schema.classes))), 2_000_000 // n_variables + 1
    for start in range(0, len(cells), step):
        states = np.full((n_variables, min(step, len(cells) - start)), -1, np.int32)
        states[list(variables)] = cells[start : start + step].T
        values[start : start + step] = values_of(model, states, term=term)[:, 0]
    return values
