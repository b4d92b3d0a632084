"""Packing the replay buffer's columns into the narrowest type that holds each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.compiler import kernel, unsigned
from streambnc._kernels.encode import is_new_number, number_state
from streambnc._kernels.records import MISSING_BYTE, Codes, Codes2, Floats2, Grids, Ints, Octets2, Singles2


class PackedColumns(NamedTuple):
    """Column i is row `places[i]` of the matrix that `kinds[i]` names. Later columns are all missing."""

    kinds: Ints
    places: Ints
    bytes: Octets2
    singles: Singles2
    doubles: Floats2


@kernel
def narrowest(cells: Floats2, kinds: Ints) -> None:
    for column in range(len(cells)):
        too_wide = False
        for i in range(cells.shape[1]):
            cell = cells[column, i]
            too_wide |= (cell == cell) & ((cell < 0) | (cell >= MISSING_BYTE) | (np.floor(cell) != cell))
        kinds[column] = too_wide
        if too_wide:
            too_wide = False
            for i in range(cells.shape[1]):
                cell = cells[column, i]
                too_wide |= (cell == cell) & (np.float32(cell) != cell)
            kinds[column] += too_wide


@kernel
def pack_columns(cells: Floats2, packed: PackedColumns) -> None:
    kinds, places, bytes_, singles, doubles = packed
    for column in range(len(cells)):
        place, source = places[column], cells[column]
        if kinds[column] == 0:
            for i in range(len(source)):
                bytes_[place, i] = np.int32(source[i] if source[i] == source[i] else MISSING_BYTE)
        elif kinds[column] == 1:
            for i in range(len(source)):
                singles[place, i] = source[i]
        else:
            for i in range(len(source)):
                doubles[place, i] = source[i]


@kernel
def unpack_columns(
    packed: PackedColumns, columns: Ints, first: int, cells: Floats2, low: int, high: int
) -> None:
    """Write the rows from `first` on into `cells[columns, low:high]`."""
    kinds, places, bytes_, singles, doubles = packed
    for column in columns:
        target = cells[column, low:high]
        if column >= len(kinds):
            for i in range(len(target)):
                target[i] = np.nan
        elif kinds[column] == 0:
            small = bytes_[places[column]]
            for i in range(len(target)):
                byte = small[unsigned(first + i)]
                target[i] = np.nan if byte == MISSING_BYTE else byte
        elif kinds[column] == 1:
            for i in range(len(target)):
                target[i] = singles[places[column], unsigned(first + i)]
        else:
            for i in range(len(target)):
                target[i] = doubles[places[column], unsigned(first + i)]


@kernel
def unpack_states(
    packed: PackedColumns, grids: Grids, left: Ints, first: int, out: Codes2, at: int, n: int, lookup: Codes
) -> None:
    """The states `out[v, at : at + n]`, from bytes. It skips a `left[v]`, or on failing sets it."""
    for v, spec in enumerate(grids.variables):
        place = max(spec.number_column, spec.code_column)
        is_simple = min(spec.number_column, spec.code_column) < 0 <= place < len(packed.kinds)
        left[v] |= not is_simple or packed.kinds[place] > 0
        if left[v]:
            continue
        column, row = packed.bytes[packed.places[place], first : first + n], out[v, at:]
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
            is_known = whole != MISSING_BYTE and not is_new_number(grids, v, float(whole), state)
            lookup[whole] = state if is_known else -1
            is_shift &= is_known and state - whole == lookup[low] - low
        if is_shift:  # consecutive numbers, such as ranks or flags, need no lookup
            shift = np.int32(lookup[low] - low)
            for i in range(len(column)):
                row[i] = column[i] + shift
            continue
        signs = 0
        for i in range(len(column)):
            row[i] = lookup[column[i]]
            signs |= row[i]
        left[v] = signs < 0
