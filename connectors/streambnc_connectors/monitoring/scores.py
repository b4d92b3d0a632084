"""What the labels of a tracker's window say: about the model, and about each class."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from streambnc_connectors.pipeline.class_names import class_names

if TYPE_CHECKING:
    from streambnc.evaluation.thresholds import Thresholds
    from streambnc.evaluation.tracker import Observer
    from streambnc_connectors.pipeline.predicting import Threshold

_HEADLINE = ("rows", "error", "log_loss", "majority_log_loss", "warning", "pr_auc")


def window_scores(
    tracker: Observer, threshold: Threshold | None
) -> tuple[dict[str, Any], dict[Hashable, dict[str, Any]]]:
    """With two classes, each one's figures are those of `threshold`. Else the likeliest class counts."""
    totals, classes, positive = tracker.window_totals()
    figures, levels = totals.figures(classes, positive), totals.reliability(positive)
    n_rows, probability, share = levels.T
    expected, observed = float(n_rows @ probability), float(n_rows @ share)
    rolling = {name: figures[name] for name in _HEADLINE} | {
        "positive": None if positive is None else class_names(classes.labels)[positive],
        "threshold": None,
        "calibration_error": _ratio(float(n_rows @ np.abs(probability - share)), float(n_rows.sum())),
        "calibration_ratio": _ratio(expected, observed),
        "calibration": [
            {"rows": int(n), "probability": p, "share": s} for n, p, s in levels.round(6).tolist()
        ],
    }
    by_class = {
        each["label"]: {
            "predicted_share": int(totals.by_class[code, 1]) / figures["rows"],
            "true_share": each["rows"] / figures["rows"],
            "precision": each["precision"],
            "recall": each["recall"],
        }
        for code, each in zip(classes.order(), figures["classes"], strict=True)
        if figures["rows"]
    }
    if threshold is not None and len(classes) == 2 and threshold.label in classes.labels:
        curve = totals.thresholds(classes.labels.index(threshold.label), threshold.label)
        if curve is not None:
            rolling["threshold"] = threshold.level
            for label, each in by_class.items():
                each |= _at(curve, threshold.level, label == threshold.label)
    return rolling, by_class


def _at(curve: Thresholds, level: float, is_flagged: bool) -> dict[str, Any]:
    point, n_negative = curve.at(level), curve.n_rows - curve.n_positive
    if is_flagged:
        return {"predicted_share": point.flagged, "precision": point.precision, "recall": point.recall}
    n_right = n_negative - point.false_alarms
    return {
        "predicted_share": 1 - point.flagged,
        "precision": _ratio(n_right, n_right + point.misses),
        "recall": _ratio(n_right, n_negative),
    }


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
