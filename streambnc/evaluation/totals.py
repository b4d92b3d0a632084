"""Sums over scored rows, and the one definition of each figure that follows from them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc._kernels import metrics as kernels
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.thresholds import Thresholds

# The confusion matrix grows with the square of the classes, so it covers only the first ones seen.
MAX_CONFUSION_CLASSES = 256
_FEWEST_TO_JUDGE, _CLEARLY_WORSE = 200, 1.02


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class Totals:
    """Everything that the figures need, in memory that does not grow with the rows."""

    def __init__(self) -> None:
        self.sums = np.zeros(kernels.ODDS)
        self.by_class = np.zeros((0, 3), np.int64)  # rows of the class, predicted as it, and both
        self.confusion = np.zeros((0, 0), np.int64)  # true class x predicted class
        # For the predicted class and then each of the first classes, by tenth: rows, probability, cases.
        self.calibration = np.zeros((1, kernels.CALIBRATION_BINS, 3))
        # For each of the first classes: the rows of the others and its own, by bin of the odds on it.
        self.odds = np.zeros((0, 2, 2 * kernels.ODDS_BINS_A_SIDE + 1), np.int64)

    @property
    def n_rows(self) -> int:
        """The rows that had a prediction."""
        return int(self.by_class[:, 0].sum())

    def add(self, marks: NDArray[np.float64], n_classes: int) -> None:
        self._grow(n_classes)
        kernels.tally_marks(marks, self.sums, self.by_class, self.confusion, self.calibration, self.odds)

    def merge(self, other: Totals, codes: NDArray[np.integer]) -> None:
        """`codes` are ours for the other's classes, and list every class that we have."""
        self._grow(len(codes))
        other._grow(len(codes))
        self.sums += other.sums
        self.by_class[codes] += other.by_class
        theirs = np.flatnonzero(codes[: len(other.confusion)] < len(self.confusion))
        self.confusion[np.ix_(codes[theirs], codes[theirs])] += other.confusion[np.ix_(theirs, theirs)]
        theirs = np.flatnonzero(codes[: len(other.odds)] < len(self.odds))
        self.odds[codes[theirs]] += other.odds[theirs]
        self.calibration[np.append(0, codes[theirs] + 1)] += other.calibration[np.append(0, theirs + 1)]

    def figures(
        self, classes: ClassCodes, positive: int | None, level: float | None = None
    ) -> dict[str, Any]:
        """JSON-ready figures, None where undefined.

        With a `level`, the classes' figures are those of flagging the positive one from that probability.
        """
        self._grow(len(classes))
        n_rows, sums, by_class = self.n_rows, self.sums, self.by_class
        right_by_chance = by_class[:, 0].astype(float) @ by_class[:, 1] / max(n_rows, 1)
        n_in_level, probability, share = self.reliability(positive).T
        roc_auc, pr_auc = _curve_areas(*self.odds[positive]) if self._has_curve(positive) else (None, None)
        log_loss = ratio(sums[kernels.LOSS], sums[kernels.HAS_LOSS])
        majority_loss = ratio(sums[kernels.MAJORITY_LOSS], sums[kernels.HAS_BASELINE_LOSS])
        if level is not None and positive is not None:
            by_class = self._by_class_at(positive, level)
        return {
            "rows": n_rows,
            "unpredicted": int(sums[kernels.UNPREDICTED]),
            "accuracy": ratio(sums[kernels.RIGHT], n_rows),
            "error": ratio(n_rows - sums[kernels.RIGHT], n_rows),
            "log_loss": log_loss,
            "kappa": ratio(sums[kernels.RIGHT] - right_by_chance, n_rows - right_by_chance),
            "roc_auc": roc_auc,
            "pr_auc": pr_auc,
            "calibration_error": ratio(n_in_level @ np.abs(probability - share), n_in_level.sum()),
            "calibration_ratio": ratio(n_in_level @ probability, n_in_level @ share),
            "majority_accuracy": ratio(sums[kernels.MAJORITY_RIGHT], n_rows),
            "last_label_accuracy": ratio(sums[kernels.LAST_LABEL_RIGHT], n_rows),
            "majority_log_loss": majority_loss,
            "last_label_log_loss": ratio(sums[kernels.LAST_LABEL_LOSS], sums[kernels.HAS_BASELINE_LOSS]),
            "warning": _warning(log_loss, majority_loss) if n_rows >= _FEWEST_TO_JUDGE else None,
            "classes": [_class_figures(classes.labels[code], *by_class[code]) for code in classes.order()],
        }

    def reliability(self, positive: int | None) -> NDArray[np.float64]:
        """For each tenth of probability that has rows: their number, mean probability, and share come true.

        The probability is that of the `positive` class if there is one, and else of the predicted class.
        """
        if positive is not None and not self._has_curve(positive):
            return np.zeros((0, 3))
        levels = self.calibration[0 if positive is None else positive + 1]
        levels = levels[levels[:, 0] > 0]
        return np.column_stack([levels[:, 0], levels[:, 1:] / levels[:, :1]])

    def thresholds(self, positive: int, label: Any) -> Thresholds | None:
        if not (self._has_curve(positive) and self.odds[positive, 1].any()):
            return None
        return Thresholds(label, bin_probabilities(-0.5), *self.odds[positive])

    def state(self) -> dict[str, Any]:
        used = np.flatnonzero(self.odds)
        dense = {name: array.tolist() for name, array in vars(self).items() if name != "odds"}
        return dense | {"odds": [used.tolist(), self.odds.flat[used].tolist()]}

    def restore(self, state: dict[str, Any]) -> None:
        self._grow(len(state["by_class"]))
        for name, array in vars(self).items():
            if name != "odds":
                array[:] = np.reshape(state[name], array.shape)
        self.odds.flat[state["odds"][0]] = state["odds"][1]

    def _by_class_at(self, positive: int, level: float) -> NDArray[Any]:
        """The rows that are not flagged go to the commonest of the other classes."""
        if not self._has_curve(positive):
            return self.by_class * [1, 0, 0]
        n_false_alarms, n_hits = self.odds[positive][:, bin_probabilities(-0.5) >= level].sum(axis=1)
        counts = self.by_class * [1, 0, 0]
        counts[positive, 1:] = n_hits + n_false_alarms, n_hits
        other = np.where(np.arange(len(counts)) == positive, -1, counts[:, 0]).argmax()
        counts[other, 1:] = self.n_rows - n_hits - n_false_alarms, max(counts[other, 0] - n_false_alarms, 0)
        return counts

    def _has_curve(self, code: int | None) -> bool:
        """Whether the odds on that class were kept for every row that had probabilities."""
        if code is None or code >= len(self.odds):
            return False
        return bool(0 < self.odds[code].sum() == self.calibration[0, :, 0].sum())

    def _grow(self, n_classes: int) -> None:
        if n_classes <= len(self.by_class):
            return
        self.by_class = np.pad(self.by_class, [(0, n_classes - len(self.by_class)), (0, 0)])
        self.confusion = np.pad(
            self.confusion, (0, min(n_classes, MAX_CONFUSION_CLASSES) - len(self.confusion))
        )
        if n_new := min(n_classes, kernels.MOST_CURVES) - len(self.odds):
            widths = [(0, n_new), (0, 0), (0, 0)]
            self.odds, self.calibration = np.pad(self.odds, widths), np.pad(self.calibration, widths)
            # The rows so far gave a new class no probability, and were not of it.
            self.odds[-n_new:, 0, 0] = self.calibration[-n_new:, 0, 0] = self.calibration[0, :, 0].sum()


def bin_log_odds(offset: float = 0.0) -> NDArray[np.float64]:
    """The log odds at the middle of each bin, or `offset` bins from there."""
    side = kernels.ODDS_BINS_A_SIDE
    squashed = np.clip((np.arange(-side, side + 1) + offset) / side, -1 + 1e-12, 1 - 1e-12)
    return kernels.ODDS_SCALE * squashed / (1 - np.abs(squashed))


def bin_probabilities(offset: float = 0.0) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -bin_log_odds(offset)))


def _warning(log_loss: float | None, majority_loss: float | None) -> str | None:
    if log_loss is None or majority_loss is None or log_loss <= _CLEARLY_WORSE * majority_loss + 1e-3:
        return None
    return (
        f"its probabilities are worse than the class frequencies, which ignore the features "
        f"(log loss {log_loss:.3f} against {majority_loss:.3f})"
    )


def exact_areas(is_positive: NDArray[np.bool_], scores: NDArray[np.float64]) -> dict[str, float | None]:
    places = np.unique(scores, return_inverse=True)[1]
    areas = _curve_areas(*(np.bincount(places, rows) for rows in (~is_positive, is_positive)))
    return dict(zip(("roc_auc", "pr_auc"), areas, strict=True))


def _curve_areas(negatives: NDArray[np.int64], positives: NDArray[np.int64]) -> tuple[float | None, ...]:
    """The area under the ROC curve, and the average precision, from counts in bins of rising score."""
    if not negatives.any() or not positives.any():
        return None, None
    false_steps, true_steps = negatives[::-1].astype(float), positives[::-1].astype(float)
    n_false, n_true = np.cumsum(false_steps), np.cumsum(true_steps)
    precision = n_true / np.maximum(n_true + n_false, 1)
    return (
        float(false_steps @ (n_true - true_steps / 2) / (n_false[-1] * n_true[-1])),
        float(true_steps @ precision / n_true[-1]),
    )


def _class_figures(label: Any, n_rows: int, n_predicted: int, n_right: int) -> dict[str, Any]:
    return {
        "label": label,
        "rows": int(n_rows),
        "predicted": int(n_predicted),
        "precision": ratio(n_right, n_predicted),
        "recall": ratio(n_right, n_rows),
        "f1": ratio(2 * n_right, n_rows + n_predicted),
    }
