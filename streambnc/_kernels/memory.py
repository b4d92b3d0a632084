"""What the adaptive model keeps: rows for the steady head, and predictions until their labels come."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.binding import copy_bytes
from streambnc._kernels.compiler import array_of, helper, inlined
from streambnc._kernels.heads import draw
from streambnc._kernels.records import Block, Floats2, Floats3, Ints, Singles2, floats_and_ints, record

KEPT_ROW = record(
    "label",
    "clock",  # when it was learned
    "scored_clock",  # when its chances were last written, or -1
    "next",  # the next oldest of its class
)
KEPT_CLASS = floats_and_ints(
    (
        "n_offered",  # its rows so far, as forgetting has left them
        "recent_share",  # of the latest rows
        "doubt",  # how far the weight of its log frequency is taken back to 1, as it has had few rows
        "wait",  # of its latest labels, over the mean wait of a prediction
        "n_timed",  # its labels that found their predictions
        "n_lately",  # the same, among the latest
        "surprise",  # log odds that the latest labels favour it, and are no sample
        "shift",  # of its log odds: negative if it is reported early, or else 0
        "unmet_weight",  # of corrections to it that have not found their predictions
        "n_before",  # of its rows, those from before the concept changed
        "excess",  # its share of the latest mixed stretches, less that of the kept rows
        "drift",  # what that adds to its log odds, as far as it is beyond chance
        "error",  # the steady head's, on its rows that were on trial
    ),
    ("n_kept", "oldest", "newest", "n_stretch", "n_trials"),
)
COLUMN_ORDER = floats_and_ints(
    ("last",),
    (
        "n_values",
        "n_early",  # of those, the ones that are too small for a date
        "has_risen",
        "has_fallen",
        "n_moves",
        "n_counted",  # moves by exactly 1
    ),
)
PREDICTION = floats_and_ints(
    ("weight",),
    (
        "clock",  # rows learned when it was made
        "serial",  # predictions made before it
        "regime",
        "n_classes",  # or 0, for an unlearned row whose prediction is no longer held
        "label",
        "labelled",  # rows learned once its label was, or 0. One that waits again has been unlearned
    ),
)
PredictionRecords = Annotated[np.ndarray, array_of(PREDICTION)]
# A remembered input is a whole number of these steps.
INPUT_STEP = 1 / 512
_RIVALS = 16
SKETCH_SIZE = 16
# The last two predictions' sketches, the usual gaps between two, how the last label's had moved, and scratch.
LAST, BEFORE_LAST, GAPS, MOVE, IN_HAND, MOVED_BACK = range(6)


class Kept(NamedTuple):
    """The latest rows of each class, in the proportions of the whole stream; of a sorted table, any rows."""

    rows: Annotated[np.ndarray, array_of(KEPT_ROW)]
    classes: Annotated[np.ndarray, array_of(KEPT_CLASS)]
    cells: Floats2
    # What the model last said of each, from which a check sees what its tables miss.
    chances: Singles2
    columns: Annotated[np.ndarray, array_of(COLUMN_ORDER)]


class Predictions(NamedTuple):
    """First a slot for each of `fingerprints`, for those that wait; then a ring of those that came late."""

    fingerprints: Ints
    records: PredictionRecords
    inputs: Annotated[np.ndarray, array_of(np.int16, 3)]
    # What the pool weighs, by class code.
    scores: Floats3
    # Of the rows that wait; and those named above.
    sketches: Singles2
    sketching: Singles2


@helper
def keep(kept: Kept, n_kept: int, label: int, drawn: int) -> int:
    """The slot for a new row: a free one, or that of the oldest row of a class that has its share.

    For a reservoir, `drawn` is a slot, and the next row of its class goes, which is as random; otherwise -1.
    """
    classes, slot = kept.classes, n_kept
    if n_kept == len(kept.rows):
        total, giver, most = 1e-9, label if drawn < 0 else kept.rows[drawn].label, -np.inf
        for of_class in classes:
            total += of_class.n_offered - of_class.n_before
        due = (classes[label].n_offered - classes[label].n_before) * n_kept / total
        if drawn < 0 and classes[label].n_kept + 1 <= max(due, 1):
            for c, of_class in enumerate(classes):
                excess = of_class.n_kept - (of_class.n_offered - of_class.n_before) * n_kept / total
                if of_class.n_kept and excess > most:
                    giver, most = c, excess
        if drawn < 0 or drawn == classes[giver].newest:
            slot = classes[giver].oldest
            classes[giver].oldest = kept.rows[slot].next
        else:
            slot = kept.rows[drawn].next
            kept.rows[drawn].next = kept.rows[slot].next
            classes[giver].newest = drawn if slot == classes[giver].newest else classes[giver].newest
        classes[giver].n_kept -= 1
    if classes[label].n_kept:
        kept.rows[classes[label].newest].next = slot
    else:
        classes[label].oldest = slot
    classes[label].newest = slot
    classes[label].n_kept += 1
    return slot


@helper
def fingerprint_of(block: Block, row: int, number_columns: Ints) -> int:
    fingerprint = block.keys[row]
    for column in number_columns:
        if block.cells[column, row] == block.cells[column, row]:
            fingerprint ^= draw(np.float64(block.cells[column, row] + 0.0).view(np.int64), column)  # type: ignore[arg-type]
    return fingerprint


@inlined
def staleness_of(predictions: Predictions, slot: int, serial: int) -> float:
    """Its age times a random share. The stalest goes, so a few of every age remain for very late labels."""
    made = predictions.records[slot].serial
    return (serial - made) * (draw(1, made) / 2.0**63)


@helper
def stalest(predictions: Predictions, serial: int, seed: int) -> int:
    """Of a few slots drawn at random."""
    worst, most = 0, -1.0
    for rival in range(_RIVALS):
        slot = draw(seed, rival) % len(predictions.fingerprints)
        staleness = staleness_of(predictions, slot, serial)
        if staleness > most:
            worst, most = slot, staleness
    return worst


@helper
def find_prediction(
    predictions: Predictions, n_waiting: int, fingerprint: int, clock: int
) -> tuple[int, int]:
    """Of those for these values, the oldest and one made since the last label; each -1 if there is none.

    One whose label was unlearned comes before both.
    """
    oldest = fresh = -1
    records = predictions.records
    for slot in range(n_waiting):
        if predictions.fingerprints[slot] == fingerprint:
            if records[slot].labelled:
                return slot, -1
            if oldest < 0 or records[slot].serial < records[oldest].serial:
                oldest = slot
            if records[slot].clock == clock:
                fresh = slot
    return oldest, fresh


@helper
def move(predictions: Predictions, source: int, target: int) -> None:
    if source != target:
        predictions.records[target] = predictions.records[source]
        copy_bytes(predictions.inputs[target], predictions.inputs[source], predictions.inputs.strides[0])
        copy_bytes(predictions.scores[target], predictions.scores[source], predictions.scores.strides[0])
