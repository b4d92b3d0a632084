"""Whether a stream's rows are like their neighbours.

Leaving one row out is then too easy a test, since the rows that a saved model meets have no neighbours in it.
"""

from __future__ import annotations

import numpy as np

from streambnc._kernels.changes import BY_CLASS, UNSORTED
from streambnc.scoring.terms import Model

# A saved model is fitted for so many rows after its last label, or for a share of its rows while it is young.
LAG_ROWS, _LAG_SHARE = 1000, 0.25
_FEWEST_ROWS, _JUDGED_ROWS, _JUDGED_CELLS = 500, 2048, 200_000
# Neighbours are compared with rows that are so many places apart, in several parts of the latest rows.
_APART, _N_PARTS = 64, 5
_CLOSE, _ALIKE, _TIMELY = 0.04, 0.15, 0.25


def with_lag(status: np.ndarray, model: Model) -> np.ndarray:
    """A copy of the scorer's counters, with the lag at which it is to score rows for itself, if any."""
    status, history = status.copy(), model.history
    counters, end = status[0], history.replay.end
    n_rows = min(end - history.start(end), _JUDGED_ROWS, counters["n_unpredicted"])
    counters["lag_rows"] = 0
    if not counters["is_alone"] or n_rows < _FEWEST_ROWS:
        return status
    for name, latest in zip(("closeness", "stickiness"), _likeness(model, n_rows), strict=True):
        counters[name] += (latest - counters[name]) * (1 / 3 if counters[name] else 1)
    order = counters["order"] if counters["is_sorted"] or counters["merged_order"] else UNSORTED
    # A time is a sorted column too. But a sort by a feature seldom brings both like rows and like labels.
    is_stream = order == UNSORTED or min(counters["closeness"], counters["stickiness"]) > _TIMELY
    if counters["closeness"] > _CLOSE and is_stream and order != BY_CLASS:
        counters["lag_rows"] = min(LAG_ROWS, int(_LAG_SHARE * end), len(history.replay) // 2)
    return status


def are_alike(model: Model) -> bool:
    """Whether the latest rows clearly are, whatever has been predicted."""
    n_rows = min(model.n_rows - model.history.start(model.n_rows), _JUDGED_ROWS)
    return n_rows >= _FEWEST_ROWS and _likeness(model, n_rows)[0] > _ALIKE


def _likeness(model: Model, n_rows: int) -> tuple[float, float]:
    """Of neighbours among the latest rows: that of their values, and that of their labels."""
    mains = np.array([feature.main for feature in model.schema.features], np.int64)
    mains = mains[:: len(mains) * n_rows // _JUDGED_CELLS + 1]
    block = model.history.block(model.history.replay.end - n_rows, model.history.replay.end, mains)
    # Within each class, since neither runs nor new shares make a row of it any easier.
    order = np.argsort(block.labels, kind="stable")
    closeness = _agreement(block.states[mains][:, order], block.labels[order])
    return closeness, _agreement(block.labels[None], np.zeros(n_rows))


def _agreement(states: np.ndarray, groups: np.ndarray) -> float:
    """The share of the differences between rows apart that neighbours lack. One sudden change makes none.

    A row is compared only within its group, which is a ring. `groups` is sorted.
    """
    first, last = groups.searchsorted(groups), groups.searchsorted(groups, "right")
    places, sizes = np.arange(len(groups)) - first, last - first
    near, far = (
        (states != states[:, first + (places - gap) % sizes]).sum(axis=0)
        for gap in (1, np.clip(sizes // 2, 1, _APART))
    )
    parts = zip(np.array_split(near, _N_PARTS), np.array_split(far, _N_PARTS), strict=True)
    return float(np.median([(far.sum() - near.sum()) / (far.sum() + _APART) for near, far in parts]))
