"""Packing the replay buffer's columns into the narrowest type that holds each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.compiler import kernel, unsigned
from streambnc._kernels.records import MISSING_BYTE, Floats2, Ints, Octets2, Singles2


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
