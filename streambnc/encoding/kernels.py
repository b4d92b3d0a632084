"""Cells to states.

Cells are a float64 matrix with a column for each row of data and a row for each *lane*: the label's
code, the weight, and each feature's raw numbers or category codes. NaN is missing. States are an int32
matrix with a row for each variable, and -1 for missing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc.compiled import at, inlined, kernel

LABEL_LANE, WEIGHT_LANE = 0, 1
# Where cells are kept as bytes, this one is missing.
MISSING_BYTE = 255

# Columns of Grids.variables. States run: numbers, categories, then the state that rare values share.
NUMBER_LANE, CODE_LANE, FIRST_EDGE, N_NUMBERS, IS_EXACT, N_SEEN, N_OWN, SIZE = range(8)


class Grids(NamedTuple):
    variables: np.ndarray
    # Each variable's edges, followed by its numbers if it has a state for each.
    edges: np.ndarray


@inlined
def number_state(grids: Grids, variable: int, number: float) -> int:
    first = grids.variables[variable, FIRST_EDGE]
    state = 0
    for edge in range(first, first + grids.variables[variable, N_NUMBERS] - 1):
        state += number > grids.edges[at(edge)]
    return state


@inlined
def is_new_number(grids: Grids, variable: int, number: float, state: int) -> bool:
    spec = grids.variables
    own = spec[variable, FIRST_EDGE] + spec[variable, N_NUMBERS] - 1 + state
    return spec[variable, IS_EXACT] != 0 and grids.edges[at(own)] != number


@kernel
def cells_to_states(grids: Grids, variables: np.ndarray, cells: np.ndarray, states: np.ndarray) -> int:
    """Fill `states` for `variables`, and return the first weighted row with a number that has no state."""
    n_rows = cells.shape[1]
    first_new = n_rows
    for v in variables:
        number_lane, code_lane = grids.variables[v, NUMBER_LANE], grids.variables[v, CODE_LANE]
        if number_lane < 0:
            for i in range(n_rows):
                states[v, i] = -1
        else:
            _search(grids, v, cells[number_lane], states[v])
            for i in range(first_new if grids.variables[v, IS_EXACT] else 0):
                number = cells[number_lane, i]
                if (
                    number == number
                    and cells[WEIGHT_LANE, i] > 0
                    and is_new_number(grids, v, number, states[v, i])
                ):
                    first_new = i
                    break
        if code_lane >= 0:
            n_numbers = grids.variables[v, N_NUMBERS]
            for i in range(n_rows):
                code = cells[code_lane, i]
                states[v, i] = np.int32(code + n_numbers) if code == code else states[v, i]
    return first_new


@inlined
def _search(grids: Grids, variable: int, numbers: np.ndarray, states: np.ndarray) -> None:
    """Edge by edge over a cache-sized stretch, so that the comparisons run on vector registers."""
    first = grids.variables[variable, FIRST_EDGE]
    for start in range(0, len(numbers), 1024):
        stop = min(start + 1024, len(numbers))
        for i in range(start, stop):
            states[at(i)] = 0 if numbers[at(i)] == numbers[at(i)] else -1
        for e in range(first, first + grids.variables[variable, N_NUMBERS] - 1):
            edge = grids.edges[e]
            for i in range(start, stop):
                states[at(i)] += np.int32(numbers[at(i)] > edge)


@inlined
def row_to_states(grids: Grids, cells: np.ndarray, states: np.ndarray) -> bool:
    """`cells_to_states` for one row's cells. False if one of its numbers has no state."""
    known = True
    for v in range(len(grids.variables)):
        number_lane, code_lane = grids.variables[v, NUMBER_LANE], grids.variables[v, CODE_LANE]
        state = -1
        if number_lane >= 0 and cells[number_lane] == cells[number_lane]:
            state = number_state(grids, v, cells[number_lane])
            known &= not is_new_number(grids, v, cells[number_lane], state)
        elif code_lane >= 0 and cells[code_lane] == cells[code_lane]:
            state = grids.variables[v, N_NUMBERS] + int(cells[code_lane])
        states[v, 0] = state
    return known
