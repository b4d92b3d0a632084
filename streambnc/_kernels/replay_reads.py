"""Reading some of the replay buffer's columns, without unpacking it."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.binding import copy_bytes
from streambnc._kernels.compiler import inlined, kernel, scalar_kernel, unsigned
from streambnc._kernels.encode import CHUNK_ROWS, search
from streambnc._kernels.records import MISSING_BYTE, Codes, Codes2, Floats2, Grids, Ints, Octets, Singles
from streambnc._kernels.replay import PackedColumns


@scalar_kernel
def take_rows(packed: PackedColumns, columns: Ints, rows: Ints, cells: Floats2, low: int) -> None:
    """Write these rows into `cells[columns, low:]`."""
    for column in columns:
        kind = packed.kinds[column] if column < len(packed.kinds) else -1
        target, place = cells[column, low:], unsigned(packed.places[column] if kind >= 0 else 0)
        for i in range(len(rows)):
            row, cell = unsigned(rows[i]), np.nan
            if kind == 0:
                cell = np.nan if packed.bytes[place, row] == MISSING_BYTE else packed.bytes[place, row]
            elif kind > 0:
                cell = packed.singles[place, row] if kind == 1 else packed.doubles[place, row]
            target[i] = cell


@kernel
def columns_to_states(
    packed: PackedColumns,
    grids: Grids,
    variables: Ints,
    first: int,
    states: Codes2,
    low: int,
    high: int,
    scratch: Singles,
) -> None:
    """`cells_to_states` for the rows from `first` on, into `states[variables, low:high]`."""
    for v in variables:
        spec = grids.variables[v]
        for start in range(low, high, CHUNK_ROWS):
            own, row = states[v, start : min(start + CHUNK_ROWS, high)], first + start - low
            if not 0 <= spec.number_column < len(packed.kinds):
                for i in range(len(own)):
                    own[i] = -1
            elif packed.kinds[spec.number_column] == 2:
                search(grids, v, packed.doubles[packed.places[spec.number_column], row : row + len(own)], own)
            elif packed.kinds[spec.number_column] == 0 and spec.n_numbers <= 2:
                _split_bytes(grids, v, packed.bytes[packed.places[spec.number_column], row:], own)
            else:
                _as_singles(packed, spec.number_column, row, scratch[: len(own)])
                _search_singles(grids, v, scratch, own)
            if 0 <= spec.code_column < len(packed.kinds):
                n_numbers = np.int32(spec.n_numbers)
                if packed.kinds[spec.code_column] == 2:
                    for i, code in enumerate(
                        packed.doubles[packed.places[spec.code_column], row : row + len(own)]
                    ):
                        own[i] = np.int32(code) + n_numbers if code == code else own[i]
                else:
                    _as_singles(packed, spec.code_column, row, scratch[: len(own)])
                    for i in range(len(own)):
                        own[i] = np.int32(scratch[i]) + n_numbers if scratch[i] == scratch[i] else own[i]


@inlined
def _split_bytes(grids: Grids, variable: int, numbers: Octets, states: Codes) -> None:
    """For flags, which have one edge at most."""
    spec = grids.variables[variable]
    edge = grids.edges[spec.first_edge] if spec.n_numbers == 2 else np.inf
    most = np.int16(np.floor(min(max(edge, -1.0), MISSING_BYTE)))
    for i in range(len(states)):
        states[i] = np.int32(-1) if numbers[i] == MISSING_BYTE else np.int32(numbers[i] > most)


@inlined
def _as_singles(packed: PackedColumns, column: int, row: int, singles: Singles) -> None:
    if packed.kinds[column]:
        copy_bytes(singles, packed.singles[packed.places[column], row:], 4 * len(singles))
        return
    small = packed.bytes[packed.places[column], row:]
    for i in range(len(singles)):
        singles[i] = np.float32(np.nan) if small[i] == MISSING_BYTE else np.float32(small[i])


@inlined
def _search_singles(grids: Grids, variable: int, numbers: Singles, states: Codes) -> None:
    spec = grids.variables[variable]
    for i in range(len(states)):
        states[i] = 0 if numbers[i] == numbers[i] else -1
    for edge in grids.edges[spec.first_edge : spec.first_edge + spec.n_numbers - 1]:
        # No single lies between an edge and the next single below it.
        below = np.float32(edge)
        if below > edge:
            below = np.nextafter(below, np.float32(-np.inf))
        for i in range(len(states)):
            states[i] += np.int32(numbers[i] > below)
