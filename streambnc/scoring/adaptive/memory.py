"""Sizing the adaptive model's memories, and carrying what they hold into new sizes.

Each is allocated whole, and takes no room until it is written. Only used parts are copied.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.adaptive_state import Track
from streambnc._kernels.memory import (
    COLUMN_ORDER,
    IN_HAND,
    KEPT_CLASS,
    KEPT_ROW,
    MOVED_BACK,
    PREDICTION,
    SKETCH_SIZE,
    Kept,
    Predictions,
)
from streambnc.counts.replay import recoded
from streambnc.scoring.scorer import Change

# For each memory: its share of the budget, and the fewest and the most rows that it holds.
_KEPT, _PREDICTIONS, _TRACK = (1 / 16, 16, 16_384), (1 / 16, 4, 8192), (1 / 64, 8, 16_384)


class Sizes(NamedTuple):
    max_bytes: float
    # Rows older than this bear little on the counts.
    horizon: float
    n_columns: int
    n_classes: int
    n_inputs: int
    # The rows of a prediction's scores.
    n_parts: int = 3

    @property
    def fading(self) -> float:
        """The class shares fade by this factor a row."""
        return 2 ** (-2 / self.horizon)

    def rows(self, limits: tuple[float, int, int], row_bytes: int) -> int:
        share, fewest, most = limits
        return int(max(fewest, min(self.max_bytes * share / row_bytes, most)))


class Used(NamedTuple):
    """The used parts of the memories, as they are saved. The two lists have an item for each regime."""

    kept_rows: np.ndarray
    kept_classes: np.ndarray
    kept_cells: np.ndarray
    kept_chances: np.ndarray
    kept_columns: np.ndarray
    fingerprints: np.ndarray
    sketches: np.ndarray
    sketching: np.ndarray
    # Records, inputs and scores.
    waiting: list[np.ndarray]
    late: list[np.ndarray]
    track_records: list[np.ndarray]
    track_scores: list[np.ndarray]


class Memory(NamedTuple):
    kept: Kept
    predictions: Predictions
    track: Track

    @property
    def n_bytes(self) -> int:
        return sum(array.nbytes for part in self for array in part)

    def used(self, status: np.void, pools: np.ndarray) -> Used:
        kept, n_kept, first = self.kept, status["n_kept"], len(self.predictions.fingerprints)
        return Used(
            kept.rows[:n_kept],
            kept.classes,
            kept.cells[:n_kept],
            kept.chances[:n_kept],
            kept.columns,
            self.predictions.fingerprints[: status["n_waiting"]],
            self.predictions.sketches[: status["n_waiting"]],
            self.predictions.sketching[:IN_HAND],
            [array[: status["n_waiting"]] for array in self.predictions[1:4]],
            [array[first : first + status["n_late"]] for array in self.predictions[1:4]],
            *([array[i, : pools["n_records"][i]] for i in range(2)] for array in self.track),
        )


def nothing_used(classes: np.ndarray | None = None) -> Used:
    predictions = [np.zeros(0, PREDICTION), np.zeros((0, 0, 0), np.int16), np.zeros((0, 3, 0))]
    return Used(
        np.zeros(0, KEPT_ROW),
        np.zeros(0, KEPT_CLASS) if classes is None else classes,
        np.zeros((0, 0)),
        np.zeros((0, 0), np.float32),
        np.zeros(0, COLUMN_ORDER),
        np.zeros(0, np.int64),
        np.zeros((0, 0), np.float32),
        np.zeros((0, 0), np.float32),
        predictions,
        predictions,
        [predictions[0]] * 2,
        [predictions[2]] * 2,
    )


def new_kept(used: Used, sizes: Sizes, status: np.void) -> Kept:
    """This and the next two bring the counters in `status` or `pools` into line."""
    row_bytes = KEPT_ROW.itemsize + 8 * sizes.n_columns + 4 * sizes.n_classes
    capacity = int(min(sizes.rows(_KEPT, row_bytes), max(sizes.horizon, 1)))
    chosen = np.arange(len(used.kept_rows))
    if len(chosen) > capacity:
        chosen = np.arange(capacity) * len(chosen) // capacity
    rows, classes = _padded(used.kept_rows[chosen], capacity), _padded(used.kept_classes, sizes.n_classes)
    cells = _padded(used.kept_cells[chosen], capacity, sizes.n_columns)
    cells[: len(chosen), used.kept_cells.shape[1] :] = np.nan
    status["n_kept"] = len(chosen)

    labels = rows["label"][: len(chosen)]
    order = np.lexsort((rows["clock"][: len(chosen)], labels))
    rows["next"][order[:-1]] = order[1:]
    classes["n_kept"] = counts = np.bincount(labels, minlength=len(classes))
    ends = np.cumsum(counts)[counts > 0]
    classes["oldest"][counts > 0], classes["newest"][counts > 0] = (
        order[ends - counts[counts > 0]],
        order[ends - 1],
    )
    chances = _padded(used.kept_chances[chosen], capacity, sizes.n_classes)
    return Kept(rows, classes, cells, chances, _padded(used.kept_columns, sizes.n_columns))


def new_predictions(used: Used, sizes: Sizes, status: np.void, sources: np.ndarray | None) -> Predictions:
    """`sources` says where each input lay before, if they have moved."""
    row_bytes = PREDICTION.itemsize + sizes.n_classes * (8 * sizes.n_parts + 2 * sizes.n_inputs)
    half = sizes.rows(_PREDICTIONS, row_bytes) // 2
    # By their fingerprints, and so at random.
    waiting = np.sort(np.argsort(used.fingerprints, kind="stable")[:half])
    late, status["n_late"] = _in_ring(len(used.late[0]), status["n_late"], half)
    status["n_waiting"] = len(waiting)
    predictions = Predictions(
        _padded(used.fingerprints[waiting], half),
        np.zeros(2 * half, PREDICTION),
        np.empty((2 * half, sizes.n_classes, sizes.n_inputs), np.int16),
        np.zeros((2 * half, sizes.n_parts, sizes.n_classes)),
        _padded(used.sketches[waiting], half, SKETCH_SIZE),
        _padded(used.sketching, MOVED_BACK + 1, SKETCH_SIZE),
    )
    for first, chosen, (records, inputs, scores) in ((0, waiting, used.waiting), (half, late, used.late)):
        if len(chosen):
            slots, inputs = slice(first, first + len(chosen)), inputs[chosen]
            if sources is not None:
                inputs = inputs.take(sources, axis=2)
                inputs[:, :, sources < 0] = 0
            predictions.records[slots] = records[chosen]
            predictions.inputs[slots, : inputs.shape[1]] = inputs
            predictions.inputs[slots, inputs.shape[1] :] = 0
            predictions.scores[slots, : scores.shape[1], : scores.shape[2]] = scores[chosen, : sizes.n_parts]
    return predictions


def new_track(used: Used, sizes: Sizes, pools: np.ndarray) -> Track:
    half = sizes.rows(_TRACK, PREDICTION.itemsize + 24 * sizes.n_classes) // 2
    track = Track(np.zeros((2, half), PREDICTION), np.zeros((2, half, 3, sizes.n_classes)))
    for i, (records, scores) in enumerate(zip(used.track_records, used.track_scores, strict=True)):
        chosen, pools["n_records"][i] = _in_ring(len(records), pools["n_records"][i], half)
        track.records[i, : len(chosen)] = records[chosen]
        track.scores[i, : len(chosen), :, : scores.shape[2]] = scores[chosen]
    return track


def _in_ring(n_used: int, n_added: int, capacity: int) -> tuple[np.ndarray, int]:
    """The slots that a ring of another capacity takes over, in its order; and its count of additions."""
    if n_used == capacity:
        return np.arange(n_used), n_added
    chosen = np.roll(np.arange(n_used), -n_added)[-capacity:]
    return chosen, len(chosen)


def _padded(array: np.ndarray, *shape: int) -> np.ndarray:
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def recoded_cells(cells: np.ndarray, change: Change) -> np.ndarray:
    cells = cells.copy() if change.code_maps else cells
    for column, codes in change.code_maps.items():
        cells[:, column] = recoded(cells[:, column], codes)
    return cells if change.columns is None else cells[:, change.columns]
