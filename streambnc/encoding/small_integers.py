"""A quicker way through a segment whose every cell is a known small whole number or category.

Such cells are kept as bytes, which is how the replay buffer stores them, and become states by lookup.
"""

from __future__ import annotations

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, MISSING_BYTE, WEIGHT_COLUMN
from streambnc._kernels.replay import PackedColumns, unpack_states
from streambnc._kernels.small_integers import WHOLE_TYPES, look_up, narrow
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.schema import Schema

_FEWEST_ROWS = 4096


def encode_small(
    schema: Schema, frame: Frame, labels: Labels | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The cells and states of a frame from `by_kind`, with weights of 1; None unless all are simple."""
    n_columns = len(frame.columns)
    if len(frame) < _FEWEST_ROWS or n_columns != len(schema.features) or schema.n_columns != n_columns + 2:
        return None
    if schema.has_words or schema.is_informative:
        return None
    numbers = [column.numbers for column in frame.columns.values() if column.numbers is not None]
    if any(array.dtype.kind == "f" or not 0 <= array[0] < MISSING_BYTE for array in numbers):
        return None
    cells = np.empty((schema.n_columns, len(frame)), np.uint8)
    cells[LABEL_COLUMN], cells[WEIGHT_COLUMN] = 0, 1
    if labels is not None and not _recode(
        labels.indices, labels.values, schema.class_codes, cells[LABEL_COLUMN]
    ):
        return None
    for name, column in frame.columns.items():
        feature = schema.by_name.get(name)
        if feature is None:
            return None
        if column.indices is None:
            assert column.numbers is not None
            fits = feature.number_column >= 0 and narrow(
                _plain_array(column.numbers), cells[feature.number_column]
            )
        else:
            fits = column.numbers is None and feature.code_column >= 0
            fits = fits and _recode(column.indices, column.values, feature.codes, cells[feature.code_column])
        if not fits:
            return None
    states, left = np.empty((len(schema.variables), len(frame)), np.int32), np.zeros_like(schema.sizes)
    places, wider = np.arange(len(cells)), (np.empty((0, 0), kind) for kind in (np.float32, np.float64))
    packed = PackedColumns(0 * places, places, cells, *wider)
    unpack_states(packed, schema.grids, left, 0, states, 0, len(frame), np.empty(256, np.int32))
    return None if left.any() else (cells, states)


def _recode(indices: np.ndarray, values: list[object], codes: dict[object, int], column: np.ndarray) -> bool:
    if max(len(values), len(codes)) >= MISSING_BYTE:
        return False
    lookup = np.array([MISSING_BYTE, *(codes.get(value, -1) for value in values)], np.int32)
    return look_up(_plain_array(indices), lookup, column)


def _plain_array(array: np.ndarray) -> np.ndarray:
    """Contiguous, read-only, and of a type that the kernels are compiled for."""
    kind = array.dtype if array.dtype in WHOLE_TYPES else np.uint8 if array.dtype.kind == "b" else np.int64
    view = np.ascontiguousarray(array, kind).view()
    view.flags.writeable = False
    return view
