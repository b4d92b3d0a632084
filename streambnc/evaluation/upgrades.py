"""Saved figures of formats 1 and 2, as today's. Their rows stay counted as they were then."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.errors import DataError
from streambnc.evaluation.totals import Totals, bin_log_odds, bin_probabilities

STATE_VERSION = 2
# Version 1's marks. The fourth was a bin of the odds on the second class, kept while there were only two.
_N_MARKS, _ODDS_BIN, _FIRST_SUM, _LAST_LABEL_RIGHT, _N_CURVES = 12, 3, 4, 8, 8


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    if state.get("version") == STATE_VERSION:
        return state
    if state.get("version") != 1:
        raise DataError(f"these running totals are of version {state.get('version')}, not {STATE_VERSION}")
    n_classes, totals = len(state["labels"]), _totals(state["totals"])
    marks = _widened(state["recent"], _N_MARKS)
    odds = np.full((len(marks), _N_CURVES), 0.0 if n_classes <= 2 else -1.0)
    if n_classes <= 2:
        odds[:, :2] = np.exp(
            np.outer(bin_log_odds()[marks[:, _ODDS_BIN].astype(int)], [-1, 1]).clip(-690, 690)
        )
    marks[:, _ODDS_BIN] = 0
    history = np.pad(_widened(state["history"]["sums"], _N_MARKS - _FIRST_SUM), [(0, 0), (1, 0)])
    return state | {
        "version": STATE_VERSION,
        "positive": None,
        "totals": totals.state(),
        "recent": np.hstack([marks, odds]).tolist(),
        "history": state["history"] | {"sums": history.tolist()},
        "baselines": [*state["baselines"], int(totals.sums[_LAST_LABEL_RIGHT]), totals.n_rows],
    }


def pickled_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Take the figures out of the attributes of a tracker that was pickled in format 1 or 2."""
    return {
        "version": 1,
        "labels": attributes.pop("_classes").labels,
        "totals": vars(attributes.pop("_totals")),
        "recent": attributes.pop("_recent").state(),
        "history": attributes.pop("_history").state(),
        "class_weights": attributes.pop("_class_weights"),
        "baselines": attributes.pop("_baselines"),
    }


def _totals(saved: dict[str, Any]) -> Totals:
    totals, n_classes = Totals(), len(saved["by_class"])
    totals.add(np.empty((0, _N_MARKS)), n_classes)
    totals.sums[: len(saved["sums"])] = saved["sums"]
    totals.by_class[:] = np.reshape(saved["by_class"], totals.by_class.shape)
    totals.confusion[:] = np.reshape(saved["confusion"], totals.confusion.shape)
    totals.calibration[0] = saved["calibration"]
    if 0 < n_classes <= 2:
        odds = np.array(saved["odds"])
        # The rows that had no prediction lay at even odds.
        odds[:n_classes, odds.shape[1] // 2] -= totals.by_class[:, 0] - totals.confusion.sum(axis=1)
        totals.odds[:] = [odds[::-1, ::-1], odds][:n_classes]
        probability = bin_probabilities()
        tenths = np.minimum(probability * 10, 9).astype(int)
        for levels, (others, own) in zip(totals.calibration[1:], totals.odds, strict=True):
            parts = others + own, (others + own) * probability, own
            levels[:] = np.column_stack([np.bincount(tenths, part) for part in parts])
    return totals


def _widened(rows: list[list[float]], width: int) -> NDArray[np.float64]:
    """Format 1 had no log losses of the baselines."""
    return (
        np.pad(np.array(rows, np.float64), [(0, 0), (0, width - len(rows[0]))])
        if rows
        else np.zeros((0, width))
    )
