"""Noticing that a class is reported sooner than the others, from the predictions that still wait.

The labels that have come are then no sample of the rows, so nothing may be fitted on the latest of them.
"""

from __future__ import annotations

import numpy as np

from streambnc._kernels.adaptive_state import RECENT_LABELS, SAMPLED_LABELS, Bound
from streambnc._kernels.compiler import helper, inlined

# A class is early if its labels wait less than this share of the usual time.
_EARLY = 0.45
# Until other labels show what is usual, it takes this surprise, while so many times the usual backlog waits.
_SURPRISING, _MOST_SURPRISE, _BACKLOG = 9.0, 12.0, 4


@inlined
def _time_label(bound: Bound, slot: int, label: int, weight: float, backlog: int) -> None:
    """The backlog is the mean wait in predictions (Little's law), and so the unit for any traffic."""
    status, classes, made = bound.status[0], bound.kept.classes, bound.predictions.records[slot]
    # A correction's first label has waited as any other.
    wait = 1.0 if made.labelled else min((status.n_predicted - made.serial) / (backlog + 1), 1.0)
    ours = classes[label]
    ours.n_timed += weight
    ours.wait += (wait - ours.wait) * weight / min(ours.n_timed, max(ours.n_lately, 2 * RECENT_LABELS))
    for of_class in classes:
        of_class.n_lately *= 1 - weight / SAMPLED_LABELS
    ours.n_lately += weight


@helper
def has_early_class(bound: Bound, slot: int, label: int, weight: float, is_correction: bool) -> bool:
    """Sets the shifts that make up for the labels to come. `weight` is the prediction's, as a sample."""
    status, classes = bound.status[0], bound.kept.classes
    status.n_answered = min(status.n_answered + (not is_correction), status.n_predicted)
    backlog = status.n_predicted - status.n_answered
    if slot >= 0:
        _time_label(bound, slot, label, weight, backlog)
    total = n_lately = usual = 0.0
    for of_class in classes:
        total, n_lately = total + of_class.n_offered, n_lately + of_class.n_lately
        usual += of_class.n_lately * of_class.wait
    usual /= max(n_lately, 1.0)

    is_unusual = backlog > _BACKLOG * status.usual_backlog + RECENT_LABELS
    n_early, is_surprised = 0.0, False
    for c, of_class in enumerate(classes):
        if is_correction:  # so rows that wait are given a label for now
            of_class.surprise = of_class.shift = 0.0
        elif slot >= 0:
            # A cumulative sum, which tests the class's share against one halfway from that to 1.
            step = np.log1p(total / of_class.n_offered) if c == label else 0.0
            of_class.surprise = min(max(of_class.surprise + step - np.log(2.0), 0.0), _MOST_SURPRISE)
        is_suspect = is_unusual and of_class.wait < 0.75
        is_alone = is_suspect and of_class.surprise > _SURPRISING
        # With a short usual wait, the backlog is of rows that never get a label.
        is_sooner = of_class.n_timed >= RECENT_LABELS and usual > 0.5 and of_class.wait < _EARLY * usual
        is_early = is_alone or is_sooner or (is_suspect and of_class.shift < 0)
        of_class.shift = -1.0 if is_early and status.prompt_share <= 0.8 else 0.0
        n_early, is_surprised = n_early - of_class.shift * of_class.n_offered, is_surprised or is_alone
    if not is_surprised:
        status.usual_backlog += (backlog - status.usual_backlog) / min(status.n_offered, SAMPLED_LABELS)
    if n_early:
        # The rows that wait are of the other classes. Once the start is forgotten, none is missing.
        n_missing = max(backlog * bound.fading**status.n_answered, 1.0)
        for of_class in classes:
            of_class.shift *= np.log1p(n_missing / max(total - n_early, 1.0))
    return n_early > 0
