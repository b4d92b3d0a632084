"""Counts over scored rows, and the figures that follow from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc._kernels import metrics as kernels
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.memory import widened
from streambnc.evaluation.thresholds import Thresholds

# The confusion matrix grows with the square of the classes, so it covers only the first ones seen.
MAX_CONFUSION_CLASSES = 256
_FEWEST_TO_JUDGE, _CLEARLY_WORSE = 200, 1.02


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class Totals:
    """Everything that the figures need, in memory that does not grow with the rows."""

    def __init__(self) -> None:
        self.sums = np.zeros(kernels.N_MARKS)
        self.by_class = np.zeros((0, 3), np.int64)  # rows of the class, predicted as it, and both
        self.confusion = np.zeros((0, 0), np.int64)  # true class x predicted class
        self.calibration = np.zeros((kernels.CALIBRATION_BINS, 3))  # rows, summed confidence, rows right
        self.odds = np.zeros((2, 2 * kernels.ODDS_BINS_A_SIDE + 1), np.int64)  # true class x odds bin

    @property
    def n_rows(self) -> int:
        return int(self.by_class[:, 0].sum())

    def add(self, marks: NDArray[np.float64], n_classes: int) -> None:
        if n_classes > len(self.by_class):
            self.by_class = np.pad(self.by_class, [(0, n_classes - len(self.by_class)), (0, 0)])
            self.confusion = np.pad(
                self.confusion, (0, min(n_classes, MAX_CONFUSION_CLASSES) - len(self.confusion))
            )
        kernels.tally_marks(marks, self.sums, self.by_class, self.confusion, self.calibration, self.odds)

    def figures(self, classes: ClassCodes, positive: int | None) -> dict[str, Any]:
        """JSON-ready figures, None where undefined. `positive` is a code, given only with two classes."""
        n_rows, n_right = self.n_rows, self.sums[kernels.RIGHT]
        right_by_chance = self.by_class[:, 0].astype(float) @ self.by_class[:, 1] / max(n_rows, 1)
        n_confident, confidence, n_confident_right = self.calibration.T
        roc_auc, pr_auc = (None, None) if positive is None else curve_areas(*self._odds_on(positive))
        log_loss = ratio(self.sums[kernels.LOSS], self.sums[kernels.HAS_LOSS])
        majority_loss = ratio(self.sums[kernels.MAJORITY_LOSS], self.sums[kernels.HAS_BASELINE_LOSS])
        return {
            "rows": n_rows,
            "accuracy": ratio(n_right, n_rows),
            "error": ratio(n_rows - n_right, n_rows),
            "log_loss": log_loss,
            "kappa": ratio(n_right - right_by_chance, n_rows - right_by_chance),
            "roc_auc": roc_auc if n_confident.any() else None,
            "pr_auc": pr_auc if n_confident.any() else None,
            "calibration_error": ratio(np.abs(confidence - n_confident_right).sum(), n_confident.sum()),
            "majority_accuracy": ratio(self.sums[kernels.MAJORITY_RIGHT], n_rows),
            "last_label_accuracy": ratio(self.sums[kernels.LAST_LABEL_RIGHT], n_rows),
            "majority_log_loss": majority_loss,
            "last_label_log_loss": ratio(
                self.sums[kernels.LAST_LABEL_LOSS], self.sums[kernels.HAS_BASELINE_LOSS]
            ),
            "warning": _warning(log_loss, majority_loss) if n_rows >= _FEWEST_TO_JUDGE else None,
            "classes": [
                _class_figures(classes.labels[code], self.by_class[code]) for code in classes.order()
            ],
        }

    def reliability(self, positive: int | None) -> NDArray[np.float64]:
        """For each tenth of probability that has rows: their number, mean probability, and share come true.

        The probability is that of the `positive` class if there is one, and else of the predicted class.
        """
        levels = self.calibration
        if positive is not None and levels.any():
            n_negative, n_positive = self._predicted_odds_on(positive)
            probability = _bin_probabilities(0)
            level = np.minimum(probability * len(levels), len(levels) - 1).astype(int)
            n_rows = n_negative + n_positive
            levels = np.stack([np.bincount(level, w) for w in (n_rows, n_rows * probability, n_positive)], 1)
        levels = levels[levels[:, 0] > 0]
        return np.column_stack([levels[:, 0], levels[:, 1:] / levels[:, :1]])

    def thresholds(self, positive: int, label: Any) -> Thresholds | None:
        negatives, positives = self._predicted_odds_on(positive)
        if not (positives.any() and self.calibration.any()):
            return None
        return Thresholds(label, _bin_probabilities(-0.5), negatives, positives)

    def _predicted_odds_on(self, positive: int) -> NDArray[np.int64]:
        """Without the rows that had no prediction, which lie at even odds."""
        n_unpredicted = self.by_class[:2, 0] - self.confusion[:2].sum(axis=1)
        odds = self._odds_on(positive).copy()
        odds[:, kernels.ODDS_BINS_A_SIDE] -= n_unpredicted[[1 - positive, positive]]
        return odds

    def _odds_on(self, positive: int) -> NDArray[np.int64]:
        """Rows of the negative and of the positive class, in bins of rising odds on the positive."""
        return self.odds if positive == 1 else self.odds[::-1, ::-1]

    def state(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, empty in vars(self).items():
            if state[name]:
                setattr(self, name, np.array(state[name], empty.dtype))
        self.sums = widened([self.sums.tolist()], kernels.N_MARKS)[0]


def _bin_probabilities(offset: float) -> NDArray[np.float64]:
    """The probability at the middle of each bin of odds, or `offset` bins from there."""
    side = kernels.ODDS_BINS_A_SIDE
    squashed = np.clip((np.arange(-side, side + 1) + offset) / side, -1 + 1e-12, 1 - 1e-12)
    return np.exp(-np.logaddexp(0, -kernels.ODDS_SCALE * squashed / (1 - np.abs(squashed))))


def _warning(log_loss: float | None, majority_loss: float | None) -> str | None:
    if log_loss is None or majority_loss is None or log_loss <= _CLEARLY_WORSE * majority_loss + 1e-3:
        return None
    return (
        f"its probabilities are worse than the class frequencies, which ignore the features "
        f"(log loss {log_loss:.3f} against {majority_loss:.3f})"
    )


def curve_areas(negatives: NDArray[np.int64], positives: NDArray[np.int64]) -> tuple[float | None, ...]:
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


def _class_figures(label: Any, counts: Sequence[int]) -> dict[str, Any]:
    n_rows, n_predicted, n_right = counts
    return {
        "label": label,
        "rows": int(n_rows),
        "precision": ratio(n_right, n_predicted),
        "recall": ratio(n_right, n_rows),
        "f1": ratio(2 * n_right, n_rows + n_predicted),
    }
