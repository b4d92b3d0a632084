"""Cells that are kept as bytes: see `encoding.small`."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, kernel
from streambnc._kernels.encode import is_new_number, number_state
from streambnc._kernels.records import MISSING_BYTE, Codes, Codes2, Grids, Octets, Octets2

WHOLE_TYPES = (np.uint8, np.int8, np.int32, np.int64)
Wholes = Annotated[np.ndarray, *(array_of(kind, readonly=True) for kind in WHOLE_TYPES)]


@kernel
def narrow(numbers: Wholes, lane: Octets) -> bool:
    too_wide: np.bool_ = np.False_
    for i in range(len(numbers)):
        too_wide |= np.uint64(numbers[i]) >= np.uint64(MISSING_BYTE)
        lane[i] = numbers[i]
    return not too_wide


@kernel
def look_up(indices: Wholes, lookup: Codes, lane: Octets) -> bool:
    signs = 0
    for i in range(len(indices)):
        code = lookup[np.uint8(indices[i] + 1)]
        signs |= code
        lane[i] = code
    return signs >= 0


@kernel
def bytes_to_states(grids: Grids, cells: Octets2, states: Codes2, lookup: Codes) -> bool:
    for v in range(len(grids.variables)):
        spec = grids.variables[v]
        lane, row = cells[max(spec.number_lane, spec.code_lane)], states[v]
        if spec.number_lane < 0:
            for i in range(len(lane)):
                row[i] = -1 if lane[i] == MISSING_BYTE else lane[i]
            continue
        low, high = np.uint8(MISSING_BYTE), np.uint8(0)
        for i in range(len(lane)):
            low, high = min(low, lane[i]), max(high, lane[i])
        is_shift = True
        for whole in range(low, high + 1):
            state = number_state(grids, v, float(whole))
            lookup[whole] = -1 if is_new_number(grids, v, float(whole), state) else state
            is_shift &= lookup[whole] >= 0 and lookup[whole] - whole == lookup[low] - low
        if is_shift:  # consecutive numbers, such as ranks or flags, need no lookup
            shift = np.int32(lookup[low] - low)
            for i in range(len(lane)):
                row[i] = lane[i] + shift
            continue
        signs = 0
        for i in range(len(lane)):
            row[i] = lookup[lane[i]]
            signs |= row[i]
        if signs < 0:
            return False
    return True
