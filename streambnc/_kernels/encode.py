"""Cells to states."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.compiler import helper, inlined, kernel, unsigned
from streambnc._kernels.records import (
    CODE_DIVISOR,
    CODE_FACTOR,
    CODE_PRIME,
    LARGEST_CODE,
    WEIGHT_COLUMN,
    Codes,
    Codes2,
    Floats,
    Floats2,
    Grids,
    Ints,
)

CHUNK_ROWS = 1024


@helper
def _code_state(grids: Grids, variable: int, number: float) -> int:
    key = int(min(max(number, -LARGEST_CODE), LARGEST_CODE)) % CODE_PRIME * CODE_FACTOR % CODE_PRIME
    first, state, n_left = grids.variables[variable].first_edge, 0, grids.variables[variable].n_numbers
    while n_left > 1:
        half = n_left // 2
        state += half * (key // CODE_DIVISOR > grids.edges[unsigned(first + state + half - 1)])
        n_left -= half
    return state


@inlined
def number_state(grids: Grids, variable: int, number: float) -> int:
    if grids.variables[variable].is_hashed:
        return _code_state(grids, variable, number)
    first = grids.variables[variable].first_edge
    state = 0
    for edge in range(first, first + grids.variables[variable].n_numbers - 1):
        state += number > grids.edges[unsigned(edge)]
    return state


@inlined
def is_new_number(grids: Grids, variable: int, number: float, state: int) -> bool:
    spec = grids.variables[variable]
    return (
        spec.is_exact != 0 and grids.edges[unsigned(spec.first_edge + spec.n_numbers - 1 + state)] != number
    )


@kernel
def cells_to_states(grids: Grids, variables: Ints, cells: Floats2, states: Codes2) -> int:
    """Fill `states` for `variables`, and return the first weighted row with a number that has no state."""
    n_rows = cells.shape[1]
    first_new = n_rows
    for v in variables:
        number_column, code_column = grids.variables[v].number_column, grids.variables[v].code_column
        if number_column < 0:
            for i in range(n_rows):
                states[v, i] = -1
        elif grids.variables[v].is_hashed:
            for i in range(n_rows):
                number = cells[number_column, i]
                states[v, i] = _code_state(grids, v, number) if number == number else -1
        else:
            search(grids, v, cells[number_column], states[v])
            is_sure = not grids.variables[v].is_exact or _are_known(
                grids, v, cells[number_column, :first_new]
            )
            for i in range(0 if is_sure else first_new):
                number = cells[number_column, i]
                is_learned = number == number and cells[WEIGHT_COLUMN, i] > 0
                if is_learned and is_new_number(grids, v, number, states[v, i]):
                    first_new = i
                    break
        if code_column >= 0:
            n_numbers = grids.variables[v].n_numbers
            for i in range(n_rows):
                code = cells[code_column, i]
                states[v, i] = np.int32(code + n_numbers) if code == code else states[v, i]
    return first_new


@inlined
def _are_known(grids: Grids, variable: int, numbers: Floats) -> bool:
    """Whether each is missing or has a state of its own."""
    spec, n_known = grids.variables[variable], 0
    for start in range(0, len(numbers), CHUNK_ROWS):
        chunk = numbers[start : start + CHUNK_ROWS]
        for i in range(len(chunk)):
            n_known += chunk[i] != chunk[i]
        for value in grids.edges[spec.first_edge + spec.n_numbers - 1 :][: spec.n_numbers]:
            for i in range(len(chunk)):
                n_known += chunk[i] == value
    return n_known == len(numbers)


@helper
def search(grids: Grids, variable: int, numbers: Floats, states: Codes) -> None:
    """Edge by edge over a cache-sized chunk, so that the comparisons run on vector registers."""
    first = grids.variables[variable].first_edge
    for start in range(0, len(numbers), CHUNK_ROWS):
        stop = min(start + CHUNK_ROWS, len(numbers))
        for i in range(start, stop):
            states[unsigned(i)] = 0 if numbers[unsigned(i)] == numbers[unsigned(i)] else -1
        for e in range(first, first + grids.variables[variable].n_numbers - 1):
            edge = grids.edges[e]
            for i in range(start, stop):
                states[unsigned(i)] += np.int32(numbers[unsigned(i)] > edge)


@inlined
def row_to_states(grids: Grids, cells: Floats2, states: Codes2) -> bool:
    """`cells_to_states` for one row's cells. False if one of its numbers has no state."""
    known = True
    for v in range(len(grids.variables)):
        number_column, code_column = grids.variables[v].number_column, grids.variables[v].code_column
        state = -1
        if number_column >= 0 and cells[number_column, 0] == cells[number_column, 0]:
            state = number_state(grids, v, cells[number_column, 0])
            known &= not is_new_number(grids, v, cells[number_column, 0], state)
        elif code_column >= 0 and cells[code_column, 0] == cells[code_column, 0]:
            state = grids.variables[v].n_numbers + int(cells[code_column, 0])
        states[v, 0] = state
    return known
