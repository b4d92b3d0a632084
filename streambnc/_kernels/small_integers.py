"""Cells that are kept as bytes: see `encoding.small_integers`."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, kernel
from streambnc._kernels.encode import is_new_number, number_state
from streambnc._kernels.records import MISSING_BYTE, Codes, Codes2, Grids, Octets, Octets2

WHOLE_TYPES = (np.uint8, np.int8, np.int32, np.int64)
Wholes = Annotated[np.ndarray, *(array_of(kind, readonly=True) for kind in WHOLE_TYPES)]


@kernel
def narrow(numbers: Wholes, column: Octets) -> bool:
    too_wide: np.bool_ = np.False_
    for i in range(len(numbers)):
        too_wide |= np.uint64(numbers[i]) >= np.uint64(MISSING_BYTE)
        column[i] = numbers[i]
    return not too_wide


@kernel
def look_up(indices: Wholes, lookup: Codes, column: Octets) -> bool:
    signs = 0
    for i in range(len(indices)):
        code = lookup[np.uint8(indices[i] + 1)]
        signs |= code
        column[i] = code
    return signs >= 0


@kernel
def bytes_to_states(grids: Grids, cells: Octets2, states: Codes2, lookup: Codes) -> bool:
    for v in range(len(grids.variables)):
        spec = grids.variables[v]
        column, row = cells[max(spec.number_column, spec.code_column)], states[v]
        if spec.number_column < 0:
            for i in range(len(column)):
                row[i] = -1 if column[i] == MISSING_BYTE else column[i]
            continue
        low, high = np.uint8(MISSING_BYTE), np.uint8(0)
        for i in range(len(column)):
            low, high = min(low, column[i]), max(high, column[i])
        is_shift = True
        for whole in range(low, high + 1):
            state = number_state(grids, v, float(whole))
            lookup[whole] = -1 if is_new_number(grids, v, float(whole), state) else state
            is_shift &= lookup[whole] >= 0 and lookup[whole] - whole == lookup[low] - low
        if is_shift:  # consecutive numbers, such as ranks or flags, need no lookup
            shift = np.int32(lookup[low] - low)
            for i in range(len(column)):
                row[i] = column[i] + shift
            continue
        signs = 0
        for i in range(len(column)):
            row[i] = lookup[column[i]]
            signs |= row[i]
        if signs < 0:
            return False
    return True
