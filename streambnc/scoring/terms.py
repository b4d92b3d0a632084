"""Smoothing: the value of every term for one row.

Every kind of term, missing values and both smoothings come down to one formula,

    p = (cell count + PRIOR + CARRY * p of the shorter prefix) / (total count + MASS)

so the coefficients are settled once for each term, and the loop over the classes has no branches.
"""

from __future__ import annotations

import numpy as np

from streambnc.compiled import at, helper, inlined
from streambnc.counts.cells import (
    ARITY,
    FIRST_VARIABLE,
    ZERO_ROW,
    Tables,
    epoch_of,
    find,
    inflation,
    keys_of,
    staleness,
)
from streambnc.encoding.kernels import N_OWN, N_SEEN, SIZE
from streambnc.scoring.plan import (
    CHILD,
    GIVEN_CLASS,
    JOINT,
    KIND,
    OF_CLASS,
    SHORTER,
    TABLE,
    WITHOUT_CLASS,
    Plan,
    Scratch,
)

# Rows of Scratch.by_term. From FIRST_VALUE on: the terms' values for each rate and class, then their bases.
PRIOR, CARRY, MASS, CELL_SCALE, TOTAL_SCALE, GRADIENT = range(6)
FIRST_VALUE = 8
# Rows of Scratch.places.
STATE, KNOWN_STATE, CELL, TOTAL = range(4)


@inlined
def mask_unseen(variables: np.ndarray, states: np.ndarray, row: int, scratch: Scratch) -> None:
    """Take a row's states, and a copy in which those that no counted row has had are missing."""
    for v in range(len(variables)):
        state = states[v, row]
        scratch.places[STATE, v] = state
        scratch.places[KNOWN_STATE, v] = state if state < variables[v, N_SEEN] else -1


@inlined
def _n_states(variables: np.ndarray, v: int) -> int:
    return variables[at(v), N_SEEN] + variables[at(v), SIZE] - variables[at(v), N_OWN]


@inlined
def _over_classes(tables: Tables, row: int, rate: int) -> float:
    total = 0.0
    for label in range(tables.n_classes):
        total += tables.counts[at(row + rate * tables.n_classes + label)]
    return total


@helper
def evaluate_terms(tables: Tables, plan: Plan, variables: np.ndarray, scratch: Scratch, clock: int) -> None:
    """Fill in the terms' values for the row in `scratch`, with `clock` rows counted."""
    work, places, counts, terms = scratch.by_term, scratch.places, tables.counts, plan.terms
    n_terms, n_classes, n_rates = len(terms), len(plan.class_order), len(tables.rates)
    known = places[KNOWN_STATE]
    epoch = epoch_of(tables, clock - 1)
    for t in range(n_terms):
        cell_key, total_key = keys_of(tables, terms[t, TABLE], known)
        places[CELL, t] = ZERO_ROW if cell_key < 0 else find(tables, terms[t, TABLE], cell_key)
        places[TOTAL, t] = ZERO_ROW if cell_key < 0 else find(tables, terms[t, TABLE], total_key)

    for rate in range(n_rates):
        scale = 1 / inflation(tables, rate, clock - 1)
        for t in range(n_terms):
            _settle(tables, plan, variables, scratch, t, rate, epoch, scale)
        for label in range(n_classes):
            value = work[FIRST_VALUE + rate * n_classes + label]
            slower = work[FIRST_VALUE + label]
            column = rate * tables.n_classes + label
            base = work[FIRST_VALUE + (n_rates + rate) * n_classes + label]
            ratio = work[FIRST_VALUE + n_rates * n_classes + label]
            for t in range(n_terms):
                shorter = value[at(terms[t, SHORTER])]
                if rate and plan.rules.b == 1:
                    shorter = slower[t]
                elif rate and plan.rules.b == 2:
                    shorter = min(shorter * slower[t] / ratio[t], 1.0)
                above = counts[at(places[CELL, t] + column)] * work[CELL_SCALE, t] + work[PRIOR, t]
                below = counts[at(places[TOTAL, t] + column)] * work[TOTAL_SCALE, t] + work[MASS, t]
                value[t] = (above + work[CARRY, t] * shorter) / below
                base[t] = shorter


@inlined
def _settle(
    tables: Tables,
    plan: Plan,
    variables: np.ndarray,
    scratch: Scratch,
    t: int,
    rate: int,
    epoch: float,
    scale: float,
) -> None:
    work, rules = scratch.by_term, plan.rules
    cell, total, kind = scratch.places[CELL, t], scratch.places[TOTAL, t], plan.terms[t, KIND]
    cell_scale, total_scale = (
        scale * staleness(tables, cell, rate, epoch),
        scale * staleness(tables, total, rate, epoch),
    )
    # With a value missing, the term repeats its shorter prefix, and a chain's first term is 1.
    prior, carry, mass = 0.0, 1.0, 1.0
    if cell != ZERO_ROW:
        if kind == JOINT:
            n_states = len(plan.class_order) * _n_joint_states(tables, plan.terms[t, TABLE], variables)
        else:
            n_states = (
                len(plan.class_order) if kind == OF_CLASS else _n_states(variables, plan.terms[t, CHILD])
            )
        if rules.backoff and (plan.terms[t, SHORTER] < len(plan.terms) or (rate and rules.b)):
            carry = mass = (rules.recent_backoff if rate else rules.backoff) * n_states
            if (
                rules.a
                and kind == GIVEN_CLASS
                and tables.layout[plan.terms[t, TABLE], ARITY] == 1
                and not rate
            ):
                carry = mass = rules.a * n_states
            if rules.c and kind == OF_CLASS:
                carry = mass = rules.c
        else:
            prior, carry, mass = rules.pseudo_count, 0.0, rules.pseudo_count * n_states
        if kind != GIVEN_CLASS:
            summed = cell if kind == OF_CLASS else total
            mass += _over_classes(tables, summed, rate) * (cell_scale if kind == OF_CLASS else total_scale)
            total_scale = 0.0
            if kind == WITHOUT_CLASS:
                prior += _over_classes(tables, cell, rate) * cell_scale
                cell_scale = 0.0
    work[PRIOR, t], work[CARRY, t], work[MASS, t] = prior, carry, mass
    work[CELL_SCALE, t], work[TOTAL_SCALE, t] = cell_scale, total_scale


@inlined
def _n_joint_states(tables: Tables, table: int, variables: np.ndarray) -> int:
    n_states = 1
    for j in range(tables.layout[table, ARITY]):
        n_states *= _n_states(variables, tables.layout[table, FIRST_VARIABLE + 3 * j])
    return n_states
