"""Smoothing: the value of every term for one row.

Every kind of term, missing values and both smoothings come down to one formula,

    p = (cell count + prior + carry * base) / (total count + mass)

so the coefficients are settled once for each term, and the loops over the classes have no branches. The
base is the value of the shorter prefix. Only the slowest rate of forgetting is read.
"""

from __future__ import annotations

from typing import NamedTuple

from streambnc._kernels.compiler import helper, inlined, kernel, unsigned
from streambnc._kernels.records import (
    FEW_STATES,
    GIVEN_CLASS,
    JOINT,
    OF_CLASS,
    WITHOUT_CLASS,
    Codes2,
    Floats,
    Floats2,
    Floats3,
    Ints,
    Plan,
    Tables,
    Variables,
)
from streambnc._kernels.row_loop import mask_unseen
from streambnc._kernels.tables import (
    ZERO_ROW,
    epoch_of,
    find,
    inflation,
    is_listed,
    keys_of,
    read_list,
    staleness,
)
from streambnc._kernels.vectors import DOUBLE_LANES, load, load_first, prefetch, store


class TermValues(NamedTuple):
    # By term and class code, with a last term of 1, and with the classes padded to whole vectors.
    values: Floats2
    # For each term: where its cell and its total lie in the pool.
    cells: Ints
    totals: Ints
    # Each class's count in a listed cell, and then in its total.
    listed: Floats


@inlined
def _n_states(variables: Variables, v: int) -> int:
    variable = variables[unsigned(v)]
    return variable.n_seen + variable.n_states - variable.n_own


@inlined
def _over_classes(counts: Floats, first: int, n_classes: int) -> float:
    total = 0.0
    for label in range(n_classes):
        total += counts[unsigned(first + label)]
    return total


@helper
def evaluate_terms(
    tables: Tables, plan: Plan, variables: Variables, known: Ints, out: TermValues, clock: int
) -> None:
    """For the row whose states are `known`, with `clock` rows counted."""
    for t, term in enumerate(plan.terms):
        cell_key, total_key = keys_of(tables, term.table, known)
        out.cells[t] = cell = ZERO_ROW if cell_key < 0 else find(tables, term.table, cell_key, -1)
        out.totals[t] = ZERO_ROW if cell_key < 0 else find(tables, term.table, total_key, -1)
        prefetch(tables.counts, cell)
        prefetch(tables.counts, cell + tables.n_classes - 1)
    epoch, scale = epoch_of(tables, clock - 1), 1 / inflation(tables, 0, clock - 1)
    for t in range(len(plan.terms)):
        _evaluate(tables, plan, variables, out, t, epoch, scale)


@inlined
def _evaluate(
    tables: Tables, plan: Plan, variables: Variables, out: TermValues, index: int, epoch: float, scale: float
) -> None:
    term, rules, n_classes = plan.terms[unsigned(index)], plan.rules, len(plan.class_order)
    cell, total = out.cells[unsigned(index)], out.totals[unsigned(index)]
    counts, is_known, cell_scale, total_scale = tables.counts, cell != ZERO_ROW, scale, scale
    if is_listed(tables, term.table):
        read_list(tables, term.table, cell, 0, epoch, out.listed[: tables.n_classes])
        read_list(tables, term.table, total, 0, epoch, out.listed[tables.n_classes :])
        counts, cell, total = out.listed, 0, tables.n_classes
    else:
        cell_scale *= staleness(tables, cell + tables.n_classes, 0, epoch)
        total_scale *= staleness(tables, total + tables.n_classes, 0, epoch)
    # With a value missing, the term repeats its base, which for a chain's first term is 1.
    prior, carry, mass = 0.0, 1.0, 1.0
    if is_known:
        if rules.backoff and term.shorter < len(plan.terms):
            carry = mass = rules.backoff
            if term.kind == GIVEN_CLASS and rules.backoff_a_state:
                # Among as many states as an id has, a single row would pass for strong evidence.
                more = rules.backoff_a_state * (_n_states(variables, term.child) - FEW_STATES)
                if more > 0:
                    n_rows = _over_classes(counts, total, n_classes) * total_scale / n_classes
                    carry = mass = mass + more * more / (more + n_rows)
        else:
            n_states = n_classes
            if term.kind == JOINT:
                for j in range(tables.layout[term.table].arity):
                    n_states *= _n_states(variables, tables.axes[term.table, j].variable)
            elif term.kind != OF_CLASS:
                n_states = _n_states(variables, term.child)
            prior, carry, mass = rules.pseudo_count, 0.0, rules.pseudo_count * n_states
        if term.kind != GIVEN_CLASS:
            summed, factor = (cell, cell_scale) if term.kind == OF_CLASS else (total, total_scale)
            mass += _over_classes(counts, summed, n_classes) * factor
            total_scale = 0.0
            if term.kind == WITHOUT_CLASS:
                prior += _over_classes(counts, cell, n_classes) * cell_scale
                cell_scale = 0.0
    own, base = index * out.values.shape[1], term.shorter * out.values.shape[1]
    for c in range(0, n_classes, DOUBLE_LANES):
        above = load_first(counts, cell + c, n_classes - c) * cell_scale + prior
        below = load_first(counts, total + c, n_classes - c) * total_scale + mass
        store(out.values, own + c, (above + load(out.values, base + c) * carry) / below)


@kernel
def tabulate_terms(
    tables: Tables,
    plan: Plan,
    variables: Variables,
    known: Ints,
    terms: TermValues,
    clock: int,
    states: Codes2,
    out: Floats3,
) -> None:
    """Fill `out`, by row, term and class code, with the last terms' values."""
    first = len(plan.terms) - out.shape[1]
    for row in range(states.shape[1]):
        mask_unseen(variables, states, row, known)
        evaluate_terms(tables, plan, variables, known, terms, clock)
        for t in range(first, len(plan.terms)):
            for c in range(out.shape[2]):
                out[row, t - first, c] = terms.values[t, c]
