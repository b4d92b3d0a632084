"""Smoothing: the value of every term for one row.

Every kind of term, missing values and both smoothings come down to one formula,

    p = (cell count + prior + carry * base) / (total count + mass)

so the coefficients are settled once for each term, and the loops over the classes have no branches. The
base is the value of the shorter prefix; at a faster rate of forgetting, that of the same term at the slowest.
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
    rate_start,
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
CARRY, GRADIENT, FIRST_VALUE = range(3)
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
        total += tables.counts[at(row + rate_start(tables, rate) + label)]
    return total


@helper
def evaluate_terms(tables: Tables, plan: Plan, variables: np.ndarray, scratch: Scratch, clock: int) -> None:
    """Fill in the terms' values for the row in `scratch`, with `clock` rows counted."""
    work, places, terms = scratch.by_term, scratch.places, plan.terms
    n_terms, n_classes, n_rates = len(terms), len(plan.class_order), len(tables.rates)
    known = places[KNOWN_STATE]
    for t in range(n_terms):
        cell_key, total_key = keys_of(tables, terms[t, TABLE], known)
        places[CELL, t] = ZERO_ROW if cell_key < 0 else find(tables, terms[t, TABLE], cell_key)
        places[TOTAL, t] = ZERO_ROW if cell_key < 0 else find(tables, terms[t, TABLE], total_key)

    epoch = epoch_of(tables, clock - 1)
    for rate in range(n_rates):
        scale = 1 / inflation(tables, rate, clock - 1)
        n_read = plan.n_recent if rate else n_terms
        for t in range(n_read):
            _read_term(tables, plan, variables, scratch, t, rate, epoch, scale)
        carry = work[CARRY]
        for label in range(n_classes):
            value = work[FIRST_VALUE + rate * n_classes + label]
            base = work[FIRST_VALUE + (n_rates + rate) * n_classes + label]
            if rate:
                slowest = work[FIRST_VALUE + label]
                for t in range(n_read):
                    value[t] = (value[t] + carry[t] * slowest[t]) / base[t]
                    base[t] = slowest[t]
            else:
                for t in range(n_read):
                    shorter = value[at(terms[t, SHORTER])]
                    value[t] = (value[t] + carry[t] * shorter) / base[t]
                    base[t] = shorter


@inlined
def _read_term(
    tables: Tables,
    plan: Plan,
    variables: np.ndarray,
    scratch: Scratch,
    t: int,
    rate: int,
    epoch: float,
    scale: float,
) -> None:
    """Put a term's numerators, short of the carry, in its values, and its denominators in its bases."""
    work, rules, n_classes = scratch.by_term, plan.rules, len(plan.class_order)
    cell, total, kind = scratch.places[CELL, at(t)], scratch.places[TOTAL, at(t)], plan.terms[at(t), KIND]
    cell_scale = scale * staleness(tables, cell, rate, epoch)
    total_scale = scale * staleness(tables, total, rate, epoch)
    # With a value missing, the term repeats its base, which for a chain's first term is 1.
    prior, carry, mass = 0.0, 1.0, 1.0
    if cell != ZERO_ROW:
        if rate:
            carry = mass = rules.recent_backoff
        elif rules.backoff and plan.terms[at(t), SHORTER] < len(plan.terms):
            carry = mass = rules.backoff
        else:
            n_states = n_classes
            if kind == JOINT:
                n_states *= _n_joint_states(tables, plan.terms[t, TABLE], variables)
            elif kind != OF_CLASS:
                n_states = _n_states(variables, plan.terms[at(t), CHILD])
            prior, carry, mass = rules.pseudo_count, 0.0, rules.pseudo_count * n_states
        if kind != GIVEN_CLASS:
            summed = cell if kind == OF_CLASS else total
            mass += _over_classes(tables, summed, rate) * (cell_scale if kind == OF_CLASS else total_scale)
            total_scale = 0.0
            if kind == WITHOUT_CLASS:
                prior += _over_classes(tables, cell, rate) * cell_scale
                cell_scale = 0.0
    work[CARRY, at(t)] = carry
    cell, total = cell + rate_start(tables, rate), total + rate_start(tables, rate)
    values = FIRST_VALUE + rate * n_classes
    bases = values + len(tables.rates) * n_classes
    for label in range(n_classes):
        work[at(values + label), at(t)] = tables.counts[at(cell + label)] * cell_scale + prior
        work[at(bases + label), at(t)] = tables.counts[at(total + label)] * total_scale + mass


@inlined
def _n_joint_states(tables: Tables, table: int, variables: np.ndarray) -> int:
    n_states = 1
    for j in range(tables.layout[table, ARITY]):
        n_states *= _n_states(variables, tables.layout[table, FIRST_VARIABLE + 3 * j])
    return n_states
