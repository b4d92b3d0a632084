"""With no predictions to go by: telling a sorted table from new class shares, and both from a new concept."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.adaptive_state import Bound
from streambnc._kernels.compiler import helper, inlined
from streambnc._kernels.heads import FREQUENCIES, OF_STEADY, STEADY, blend, softmax
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN

# What the rows are sorted by.
UNSORTED, BY_FEATURE, BY_CLASS = range(3)
# Any column's first few values may be in order. One with fewer moves than this comes in segments.
_FIRST_VALUES, _FEW_MOVES = 32, 256
# Dates are seconds since 1970, and these are ten years.
_FIRST_TIME = 3e8
# The model needs so many rows to get used to a segment, and to a concept.
_SEGMENT_ROWS, _CONCEPT_ROWS = 4000, 1000
# Shares are taken from stretches of at least so many rows and changes of class, and follow so many rows.
_STRETCH_ROWS, _STRETCH_SWITCHES, _SHARE_ROWS = 1024, 32, 2048
# A stretch is mixed if its class changes at least this share as often as by chance.
_MIXED = 0.75
_STANDARD_ERRORS = 3.0
# By chance, a class's `recent_share` is seldom this far from its share of all rows.
_OTHER_SHARE = 0.2
# Running means follow about so many trials.
_TRIALS, _FEWEST_TRIALS = 128, 8


@inlined
def sorted_by(bound: Bound) -> int:
    """The order that the rows themselves still show, unlike one that a merge or earlier rows have left."""
    return bound.status[0].order * bound.status[0].is_sorted


@inlined
def is_sorted_table(bound: Bound) -> bool:
    """Whether such rows are fitted as one table. They are not where the latest ones matter more."""
    return sorted_by(bound) != UNSORTED and bound.status[0].whole_from > 0


@inlined
def has_shares_of_its_part(bound: Bound) -> bool:
    """Whether a sort has given the latest rows other class shares, which a fit on them would learn."""
    total = gap = 0.0
    for of_class in bound.kept.classes:
        total += of_class.n_offered
    for of_class in bound.kept.classes:
        gap = max(gap, abs(of_class.recent_share - of_class.n_offered / total))
    return sorted_by(bound) == BY_CLASS or (is_sorted_table(bound) and gap > _OTHER_SHARE)


@inlined
def _is_new_group(bound: Bound, i: int, value: float) -> bool:
    column = bound.kept.columns[i]
    if column.n_moves >= _FEW_MOVES or column.n_values <= _FIRST_VALUES * (column.n_moves + 1):
        return False
    n_equal = 0
    for slot in range(bound.status[0].n_kept):
        n_equal += bound.kept.cells[slot, i] == value
    return n_equal == 0


@inlined
def _is_sorted_by(bound: Bound, i: int, value: float) -> bool:
    """Categories are numbered as they come, so the column that a table is sorted by never turns back."""
    status, column = bound.status[0], bound.kept.columns[i]
    step = value - column.last if column.n_values and value == value else 0.0
    if i == LABEL_COLUMN and step:  # classes may have been declared in another order
        step, column.has_risen = 1.0 if bound.kept.classes[int(value)].n_offered <= 1 else -1.0, 1
    if value == value:
        column.last, column.n_values = value, column.n_values + 1
        column.has_risen, column.has_fallen = column.has_risen | (step > 0), column.has_fallen | (step < 0)
        # Groups may come in any order, as numbers do that were sorted as text.
        if column.has_risen and column.has_fallen and i != LABEL_COLUMN and _is_new_group(bound, i, value):
            column.has_risen, column.has_fallen = step > 0, step < 0
        column.n_counted += abs(step) == 1
        column.n_early += value < _FIRST_TIME
        column.n_moves += step != 0 and column.n_values > _FIRST_VALUES
    # Row numbers and new ids count up in any order of the rows.
    is_counter = column.n_counted > 0.9 * column.n_values
    if (column.has_risen and column.has_fallen) or is_counter or not column.n_moves:
        return False
    if step and column.n_moves < _FEW_MOVES and i != LABEL_COLUMN:
        status.segment_until = status.n_offered + _SEGMENT_ROWS
    return True


@helper
def follow_order(bound: Bound) -> None:
    status, cells, order, is_timed = bound.status[0], bound.rows.block.cells, UNSORTED, False
    for i in range(min(len(cells), len(bound.kept.columns))):
        column = bound.kept.columns[i]
        is_open = i != WEIGHT_COLUMN and not (column.has_risen and column.has_fallen)
        if is_open and _is_sorted_by(bound, i, cells[i, bound.rows.progress[0].row]):
            order = max(order, BY_CLASS if i == LABEL_COLUMN else BY_FEATURE)
            is_timed |= column.has_risen and not column.n_early
    # Rows in the order of their dates are a stream.
    if order != BY_FEATURE or is_timed:
        order, status.segment_until = BY_CLASS * (order == BY_CLASS), 0
    status.is_sorted, order = order != UNSORTED, max(order, status.merged_order)
    # When a sorted table ends, the faded counts and the buffer show its order for about as long again.
    status.order_rows = max(status.order_rows + (1 if order else -1), 0) * (status.whole_from > 0)
    status.order = max(order, status.order * (status.order_rows > 0 and not status.is_sorted))
    # Where old rows are to be forgotten, or the latest ones matter, the kept rows are the latest.
    is_whole = status.order and status.is_alone and bound.fading == 1 and not status.lag_rows
    if not (is_whole and status.whole_from):
        status.whole_from = bound.rows.progress[0].clock if is_whole else 0
    if status.whole_from and order:
        _forget_shares(bound)


@helper
def _forget_shares(bound: Bound) -> None:
    for of_class in bound.kept.classes:
        of_class.excess = of_class.drift = 0.0


@helper
def follow_shares(bound: Bound, label: int) -> None:
    """Set how far the classes' log odds have drifted from the kept rows'. Runs of a class say nothing."""
    status, classes = bound.status[0], bound.kept.classes
    status.n_stretch, status.n_switches = (
        status.n_stretch + 1,
        status.n_switches + (label != status.last_label),
    )
    status.last_label, n_rows = label, status.n_stretch
    classes[label].n_stretch += 1
    if n_rows < _STRETCH_ROWS or status.n_switches < _STRETCH_SWITCHES:
        return
    total, impurity = 0.0, 1.0
    for of_class in classes:
        total += max(of_class.n_offered - of_class.n_before, 0.5)
        impurity -= (of_class.n_stretch / n_rows) ** 2
    is_followed = status.is_alone and status.n_unpredicted >= n_rows - 1 and not status.lag_rows
    is_mixed = status.n_switches >= _MIXED * impurity * n_rows
    rate = n_rows / (n_rows + _SHARE_ROWS) if is_mixed or not is_followed else 0.0
    status.share_variance = (1 - rate) ** 2 * status.share_variance + rate**2 / n_rows
    for of_class in classes:
        share = max(of_class.n_offered - of_class.n_before, 0.5) / total
        of_class.excess += ((of_class.n_stretch / n_rows - share) * is_followed - of_class.excess) * rate
        noise = _STANDARD_ERRORS**2 * share * (1 - share) * status.share_variance
        excess = of_class.excess - noise / of_class.excess if of_class.excess**2 > noise else 0.0
        of_class.drift, of_class.n_stretch = np.log(max(1 + excess / share, 0.01)), 0
    status.n_stretch = status.n_switches = 0


@inlined
def is_on_trial(bound: Bound, is_lagged: bool) -> bool:
    """Whether the row in hand tests the concept. Like neighbours hide a change, unless it `is_lagged`."""
    status = bound.status[0]
    is_due = is_lagged if status.lag_rows else status.n_offered % int(bound.constants.trial_gap) == 0
    is_due &= status.n_offered > _CONCEPT_ROWS
    is_due &= sorted_by(bound) != BY_CLASS
    return is_due and status.is_alone > 0 and not status.merged_order


@inlined
def _fit_drift(bound: Bound, label: int) -> None:
    """A Newton step. Shares that have moved with the features are in the steady head's `chances` already."""
    status, classes, total, mean, square = bound.status[0], bound.kept.classes, 0.0, 0.0, 0.0
    for c, of_class in enumerate(classes):
        odds = bound.chances[c] * np.exp(of_class.drift * (1 - status.drift_explained))
        total, mean, square = total + odds, mean + odds * of_class.drift, square + odds * of_class.drift**2
    mean, square = mean / total, square / total
    status.drift_curvature += square - mean**2 - status.drift_curvature / _TRIALS
    step = (mean - classes[label].drift) / (status.drift_curvature + 1)
    status.drift_explained = min(max(status.drift_explained + step, 0.0), 1.0)


@helper
def follow_concept(bound: Bound, label: int) -> None:
    """Two cumulative sums of the steady head's errors. Only a new concept raises both.

    New segments leave it as right as it claims to be. New shares leave it as right as ever about each class.
    """
    status, classes, constants, chances = bound.status[0], bound.kept.classes, bound.constants, bound.chances
    for c in range(len(chances)):
        chances[c] = bound.scores[FREQUENCIES, c] + bound.scores[OF_STEADY, c]
    softmax(chances)
    error, ours = -chances[label], classes[label]
    for chance in chances:
        error += chance**2
    _fit_drift(bound, label)

    slack = constants.slack * (2 if status.order or status.lag_rows else 1)
    most = (
        2
        * constants.alarm
        * (status.n_offered > max(status.quiet_until, status.segment_until * (status.lag_rows == 0)))
    )
    status.surprise = min(max(status.surprise + error - slack, 0.0), most)
    if ours.n_trials >= _FEWEST_TRIALS:
        status.class_surprise = min(max(status.class_surprise + error - ours.error - slack, 0.0), most)
    ours.n_trials += 1
    ours.error += (error - ours.error) / min(ours.n_trials, _TRIALS)
    surprise = min(status.surprise, status.class_surprise)
    if not surprise:
        status.calm_at, status.n_calm = bound.rows.progress[0].clock, status.n_offered
    elif surprise > constants.alarm:
        # Errors at a lag come and go, so they may have begun to add up well before the change.
        n_early = max(status.n_offered - status.n_calm - status.lag_rows // 2, 0) * (status.lag_rows > 0)
        status.changed_at, status.n_before = status.calm_at + n_early, status.n_calm + n_early
        status.quiet_until = status.n_offered + _CONCEPT_ROWS
        for of_class in classes:
            of_class.n_before, of_class.n_trials = of_class.n_offered, 0
        _forget_shares(bound)
        squares = bound.heads.squares[STEADY]
        blend(squares, squares, squares.shape[1], 0, 0)
