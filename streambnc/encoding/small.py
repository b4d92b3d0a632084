"""A quicker way through a stretch whose every cell is a familiar small whole number or category.

Such cells are kept as bytes, which is how the replay buffer stores them, and become states by lookup.
"""

from __future__ import annotations

import numpy as np

from streambnc.compiled import kernel
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.kernels import (
    CODE_LANE,
    LABEL_LANE,
    MISSING_BYTE,
    NUMBER_LANE,
    WEIGHT_LANE,
    Grids,
    is_new_number,
    number_state,
)
from streambnc.encoding.schema import Schema

_FEWEST_ROWS = 4096


def encode_small(
    schema: Schema, frame: Frame, labels: Labels | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The cells and states of a frame from `by_kind`, with weights of 1; None unless all are simple."""
    n_columns = len(frame.columns)
    if len(frame) < _FEWEST_ROWS or n_columns != len(schema.features) or schema.n_lanes != n_columns + 2:
        return None
    numbers = [column.numbers for column in frame.columns.values() if column.numbers is not None]
    if any(array.dtype.kind == "f" or not 0 <= array[0] < MISSING_BYTE for array in numbers):
        return None
    cells = np.empty((schema.n_lanes, len(frame)), np.uint8)
    cells[LABEL_LANE], cells[WEIGHT_LANE] = 0, 1
    if labels is not None and not _recode(
        labels.indices, labels.values, schema.class_codes, cells[LABEL_LANE]
    ):
        return None
    for name, column in frame.columns.items():
        feature = schema.by_name.get(name)
        if feature is None:
            return None
        if column.indices is None:
            assert column.numbers is not None
            fits = feature.number_lane >= 0 and _narrow(
                _plain_array(column.numbers), cells[feature.number_lane]
            )
        else:
            fits = column.numbers is None and feature.code_lane >= 0
            fits = fits and _recode(column.indices, column.values, feature.codes, cells[feature.code_lane])
        if not fits:
            return None
    states = np.empty((len(schema.variables), len(frame)), np.int32)
    return (cells, states) if _to_states(schema.grids, cells, states, np.empty(256, np.int32)) else None


def _recode(indices: np.ndarray, values: list[object], codes: dict[object, int], lane: np.ndarray) -> bool:
    if max(len(values), len(codes)) >= MISSING_BYTE:
        return False
    lookup = np.array([MISSING_BYTE, *(codes.get(value, -1) for value in values)], np.int32)
    return _look_up(_plain_array(indices), lookup, lane)


def _plain_array(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that a kernel is compiled once for each dtype."""
    view = np.ascontiguousarray(array).view(np.uint8 if array.dtype == bool else array.dtype)
    view.flags.writeable = False
    return view


@kernel
def _narrow(numbers: np.ndarray, lane: np.ndarray) -> bool:
    too_wide: np.bool_ = np.False_
    for i in range(len(numbers)):
        too_wide |= np.uint64(numbers[i]) >= np.uint64(MISSING_BYTE)
        lane[i] = numbers[i]
    return not too_wide


@kernel
def _look_up(indices: np.ndarray, lookup: np.ndarray, lane: np.ndarray) -> bool:
    signs = 0
    for i in range(len(indices)):
        code = lookup[np.uint8(indices[i] + 1)]
        signs |= code
        lane[i] = code
    return signs >= 0


@kernel
def _to_states(grids: Grids, cells: np.ndarray, states: np.ndarray, lookup: np.ndarray) -> bool:
    for v, spec in enumerate(grids.variables):
        lane, row = cells[max(spec[NUMBER_LANE], spec[CODE_LANE])], states[v]
        if spec[NUMBER_LANE] < 0:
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
