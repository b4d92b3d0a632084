"""Knowing a row again though a step in front of the model, such as a scaler, has since moved its numbers.

A sketch holds a mark of the row's categories, then its numbers, which in a wide row share places. Distances
are in units of the usual gap between one predicted row and the next, so being a neighbour is not enough.
"""

from __future__ import annotations

from streambnc._kernels.adaptive_state import RECENT_LABELS, Bound
from streambnc._kernels.compiler import helper, inlined
from streambnc._kernels.memory import BEFORE_LAST, GAPS, IN_HAND, LAST, MOVE, MOVED_BACK, SKETCH_SIZE
from streambnc._kernels.records import Singles2
from streambnc._kernels.row_loop import UNLEARNED_ROWS

_GAP_ROWS = 256
# Neighbours lie about this far apart. A row's own prediction is twice as near as others, or all but equal.
_APART, _EQUAL = 0.6, 0.02
# Of equal rows the latest has moved least, so an older one up to this far away may be the label's own.
_MOVED = 0.1
# Any label may be near some prediction by chance, so they are paired only while this share of them is.
_TRUSTED, _HOPEFUL, _TRIALS = 0.6, 0.1, 8
# A label that finds its very row shows that no step moves rows, for so many labels whose own were dropped.
_EXCUSED, _MOST_EXCUSED = 256, 65_536


@helper
def _sketch(bound: Bound) -> None:
    block, row = bound.rows.block, bound.rows.progress[0].row
    sketch = bound.predictions.sketching[IN_HAND]
    for i in range(SKETCH_SIZE):
        sketch[i] = 0
    sketch[0], place, factor = 1 + block.keys[row] % (2**24 - 3), 1, 1.0
    for column in bound.number_columns:
        if abs(block.cells[column, row]) < 1e30:
            sketch[place] += block.cells[column, row] * factor
        place += 1
        if place == SKETCH_SIZE:
            place, factor = 1, 1 + (factor + 0.618034) % 1


@inlined
def note_sketch(bound: Bound, slot: int) -> None:
    """Of the row that is being predicted."""
    _sketch(bound)
    predictions, sketching = bound.predictions, bound.predictions.sketching
    rate = 1 / min(max(bound.status[0].n_predicted, 1), _GAP_ROWS) if sketching[LAST, 0] else 0.0
    for i in range(SKETCH_SIZE):
        gap = (
            sketching[GAPS, i] + (abs(sketching[IN_HAND, i] - sketching[LAST, i]) - sketching[GAPS, i]) * rate
        )
        sketching[GAPS, i] = gap if gap > 1e-30 else 0.0
        sketching[BEFORE_LAST, i] = sketching[LAST, i]
        predictions.sketches[slot, i] = sketching[LAST, i] = sketching[IN_HAND, i]


@inlined
def is_newest_new(bound: Bound) -> bool:
    """Whether the last row that was predicted differs from the one before."""
    sketching, is_new = bound.predictions.sketching, False
    for i in range(SKETCH_SIZE):
        is_new |= sketching[LAST, i] != sketching[BEFORE_LAST, i]
    return is_new


@helper
def _between(bound: Bound, sketches: Singles2, which: int, place: int) -> float:
    """The distance from one of `sketches` to that place of `sketching`."""
    sketching, total, n_numbers = bound.predictions.sketching, 0.0, 0
    if sketches[which, 0] != sketching[place, 0]:
        return 1.0
    for i in range(1, SKETCH_SIZE):
        if sketching[GAPS, i] > 0:
            total += min(abs(sketches[which, i] - sketching[place, i]) / sketching[GAPS, i], 1.0)
            n_numbers += 1
    return total / n_numbers if n_numbers else 1.0


@helper
def _distance(bound: Bound, slot: int, place: int) -> float:
    """An unlearned row waits only for its own correction."""
    predictions = bound.predictions
    return 1.0 if predictions.records[slot].labelled else _between(bound, predictions.sketches, slot, place)


@inlined
def _next_in_order(bound: Bound, is_newest: bool) -> int:
    """The newest prediction; or the one after the last label's, if it has moved as that had; or -1."""
    status, records, sketching = bound.status[0], bound.predictions.records, bound.predictions.sketching
    serial = status.n_predicted - 1 if is_newest else status.next_serial
    for i in range(1, SKETCH_SIZE):
        sketching[MOVED_BACK, i] = sketching[IN_HAND, i] - sketching[MOVE, i]
    sketching[MOVED_BACK, 0] = sketching[IN_HAND, 0]
    for slot in range(status.n_waiting - 1, -1, -1):
        if records[slot].serial == serial and not records[slot].labelled:
            return slot if is_newest or _distance(bound, slot, MOVED_BACK) < _MOVED else -1
    return -1


@inlined
def _nearest(bound: Bound) -> tuple[int, bool]:
    """The oldest of the nearest prediction and its equals, or -1; and whether it stands out."""
    status, records, distances = bound.status[0], bound.predictions.records, bound.distances
    nearest, least, second = -1, _APART, _APART
    for slot in range(status.n_waiting):
        distances[slot] = distance = _distance(bound, slot, IN_HAND)
        if distance < least:
            nearest, least, second = slot, distance, least
        elif distance < second:
            second = distance
    oldest = nearest
    for slot in range(status.n_waiting * (nearest >= 0)):
        times = (status.n_predicted - records[slot].serial) / max(
            status.n_predicted - records[nearest].serial, 1
        )
        if records[slot].serial < records[oldest].serial and distances[slot] <= min(
            2 * times * least, _MOVED
        ):
            oldest = slot
    return oldest, least < max(second / 2, _EQUAL)


@helper
def find_likeness(bound: Bound) -> int:
    """The prediction for a label that has none with its very values, or -1."""
    status, predictions = bound.status[0], bound.predictions
    # Whoever interleaves predictions and labels in one batch, as the join does, has kept the very rows.
    if status.n_excused or bound.rows.progress[0].predicted == UNLEARNED_ROWS:
        status.n_excused = max(status.n_excused - 1, 0)
        return -1
    # A search is dear, so while none succeeds they are rare. They come in twos, so that order may show.
    gap = RECENT_LABELS if status.n_unpredicted < _GAP_ROWS else _GAP_ROWS
    is_lost = status.n_unpredicted > 8 * status.mean_gap and 0 <= status.n_unpredicted % gap - _TRIALS < 2
    if not (status.alike_share or is_lost):
        return -1
    _sketch(bound)
    # In a run of equal rows a late label is near the newest prediction too, so only a new row can tell.
    newest = _between(bound, predictions.sketching, LAST, IN_HAND)
    telling = _between(bound, predictions.sketching, LAST, BEFORE_LAST) / 4
    if newest < telling or newest > _APART / 2:
        status.newest_share += ((newest < telling) - status.newest_share) / _TRIALS
    is_newest = status.newest_share > 0.9 and newest < _APART / 2
    slot, is_alike = _next_in_order(bound, is_newest), True
    if slot < 0:
        slot, is_alike = _nearest(bound)
    if slot >= 0 and not is_newest:
        lateness = bound.rows.progress[0].clock - predictions.records[slot].clock
        is_alike &= lateness > bound.constants.prompt_rows or _distance(bound, slot, IN_HAND) < telling
    _note_likeness(bound, is_alike)
    status.next_serial = predictions.records[slot].serial + 1 if slot >= 0 else status.next_serial + 1
    for i in range(SKETCH_SIZE * (slot >= 0)):
        predictions.sketching[MOVE, i] = predictions.sketching[IN_HAND, i] - predictions.sketches[slot, i]
    return slot if is_alike and status.alike_share >= _TRUSTED else -1


@inlined
def note_equal(bound: Bound) -> None:
    status = bound.status[0]
    status.n_excused = min(status.n_excused + _EXCUSED, _MOST_EXCUSED) if status.lifetime else 0
    _note_likeness(bound, False)


@inlined
def _note_likeness(bound: Bound, is_alike: bool) -> None:
    status = bound.status[0]
    share = status.alike_share + (is_alike - status.alike_share) / _TRIALS
    status.alike_share = share if share >= _HOPEFUL else 0.0
