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
_CLOSE, _STICKY = 0.04, 0.15


def with_lag(status: np.ndarray, model: Model) -> np.ndarray:
    """A copy of the scorer's counters, with the lag at which it is to score rows for itself, if any."""
    status, history = status.copy(), model.history
    counters, end = status[0], history.replay.end
    n_rows = min(end - history.start(end), _JUDGED_ROWS, counters["n_unpredicted"])
    counters["lag_rows"] = 0
    if not counters["is_alone"] or n_rows < _FEWEST_ROWS:
        return status
    mains = np.array([feature.main for feature in model.schema.features], np.int64)
    mains = mains[:: len(mains) * n_rows // _JUDGED_CELLS + 1]
    block = history.block(end - n_rows, end, mains)
    # Within each class, since neither runs nor new shares make a row of it any easier.
    by_class = block.states[mains][:, np.argsort(block.labels, kind="stable")]
    for name, states in ("closeness", by_class), ("stickiness", block.labels[None]):
        counters[name] += (_agreement(states) - counters[name]) * (1 / 3 if counters[name] else 1)
    # A time is a sorted column too. But only in time do next neighbours share their labels more than others.
    is_stream = counters["order"] == UNSORTED or counters["stickiness"] > _STICKY
    if counters["closeness"] > _CLOSE and is_stream and counters["order"] != BY_CLASS:
        counters["lag_rows"] = min(LAG_ROWS, int(_LAG_SHARE * end), len(history.replay) // 2)
    return status


def _agreement(states: np.ndarray) -> float:
    """The share of the differences between rows apart that neighbours lack. One sudden change makes none."""
    near, far = ((states[:, _APART:] != states[:, _APART - gap : -gap]).sum(axis=0) for gap in (1, _APART))
    parts = zip(np.array_split(near, _N_PARTS), np.array_split(far, _N_PARTS), strict=True)
    return float(np.median([(far.sum() - near.sum()) / (far.sum() + _APART) for near, far in parts]))
