"""The one accumulator of scored predictions, behind every figure that streambnc shows."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc._kernels import metrics as kernels
from streambnc.encoding.frames import Labels
from streambnc.encoding.values import sort_key
from streambnc.errors import DataError
from streambnc.evaluation.batch import read_present_labels
from streambnc.evaluation.classes import NO_CLASS, ClassCodes
from streambnc.evaluation.decomposition import check_at_least
from streambnc.evaluation.memory import History, Window
from streambnc.evaluation.thresholds import Thresholds
from streambnc.evaluation.totals import Totals
from streambnc.evaluation.upgrades import STATE_VERSION, upgraded

SMALLEST_PROBABILITY = kernels.SMALLEST_PROBABILITY
_ROWS_AT_A_TIME = 4096  # few enough that their marks stay in the processor's cache
_SUMMED = slice(kernels.UNPREDICTED, kernels.ODDS)
# Beside two classes, the others are strays up to this share of the rows, or this many rows.
_STRAY_SHARE, _STRAY_ROWS = 0.01, 2
# Above this share the stream plainly has more classes, and no time is spent on curves that none will ask for.
_MANY_CLASSES_SHARE = 0.05


def positive_class(counts: Mapping[Any, float], remembered: Any = None) -> Any:
    """The `remembered` class, or by their rows the rarer of two, with stray labels passed over. Else None."""
    if remembered is not None:
        return remembered if remembered in counts else None
    ranked = sorted(sorted(counts, key=sort_key), key=lambda label: -counts[label])
    strays = [counts[label] for label in ranked[2:]]
    if len(ranked) < 2 or (strays and strays[0] == counts[ranked[1]]):
        return None
    return ranked[1] if sum(strays) <= max(_STRAY_SHARE * sum(counts.values()), _STRAY_ROWS) else None


@dataclass(frozen=True)
class Predictions:
    """A model's answers to the rows of a batch."""

    predicted: NDArray[np.int32]  # class codes
    probabilities: NDArray[np.float64]  # rows x columns; no columns if the model gives only labels
    columns: NDArray[np.int32]  # each column's class code

    @classmethod
    def of(cls, probabilities: Any, labels: Sequence[Any], classes: ClassCodes) -> Predictions:
        probabilities = np.ascontiguousarray(probabilities, np.float64)
        if len(classes) < kernels.MOST_CURVES < len(labels):  # the first codes get curves: no strays there
            for column in np.argsort(-probabilities[:_ROWS_AT_A_TIME].sum(axis=0), kind="stable").tolist():
                classes.code(labels[column])
        return cls(
            classes.translate(first_maximum(probabilities), labels),
            probabilities,
            classes.translate(np.arange(len(labels)), labels),
        )


def first_maximum(probabilities: NDArray[np.float64]) -> NDArray[np.int32]:
    """Each row's likeliest column, or -1 for a row of zeros."""
    columns = np.empty(len(probabilities), np.int32)
    kernels.find_first_maxima(np.ascontiguousarray(probabilities), columns)
    return columns


def row_losses(marks: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rows x the model's log loss and the class frequencies'; NaN where no model could know the class."""
    losses = marks[:, [kernels.LOSS, kernels.MAJORITY_LOSS]]
    is_known = (marks[:, [kernels.HAS_LOSS, kernels.HAS_BASELINE_LOSS]] > 0) & (
        losses[:, 1:] < -np.log(2 * SMALLEST_PROBABILITY)
    )
    return np.where(is_known, losses, np.nan)


class Figures:
    """Scores predictions against their labels, in constant memory.

    Every figure is over the rows that had a prediction, and a class that a prediction lacks has the
    probability 1e-15. The other rows are only counted, as "unpredicted".

    Parameters
    ----------
    window
        How many of the latest rows the rolling figures cover.
    positive
        The class that the areas, the calibration and the thresholds are about. By default the rarer of two.

    Examples
    --------
    >>> figures = Figures()
    >>> figures.record(["ham", "spam", "ham"], [[0, 0], [0.2, 0.8], [0.4, 0.6]], ["ham", "spam"])
    >>> [figures.summary()[name] for name in ("rows", "unpredicted", "accuracy")]
    [2, 1, 0.5]

    """

    def __init__(self, window: int = 1000, positive: Any = None) -> None:
        check_at_least(1, window=window)
        self.window = window
        self.positive = positive
        self._classes = ClassCodes()
        self._clear()
        self._class_weights = np.zeros(0)
        self._baselines = np.array([NO_CLASS, NO_CLASS, 0, 0], np.int64)  # as `mark_rows` lays them out

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Figures:
        """The figures in a `state`, which may be a tracker's, with the window that it had."""
        figures = Figures(state.get("window") or max(1, len(state["recent"])))
        figures.restore(state)
        return figures

    @property
    def n_rows(self) -> int:
        """The number of rows so far, with and without a prediction."""
        return self._history.n_rows

    def record(self, y: Any, probabilities: Any, classes: Sequence[Any]) -> None:
        """Count predictions that were made elsewhere. The baselines learn each label after its row.

        `probabilities` has a row for each label in `y`, and a column for each of `classes`. A row of zeros
        is no prediction.
        """
        labels = read_present_labels(y)
        probabilities = np.asarray(probabilities, np.float64)
        if probabilities.shape != (len(labels), len(classes)):
            raise DataError(
                f"{len(labels)} labels and {len(classes)} classes do not fit"
                f" probabilities of shape {probabilities.shape}"
            )
        if probabilities.size and not (probabilities.min() >= 0 and probabilities.max() <= 1 + 1e-9):
            raise DataError("probabilities must lie between 0 and 1")
        predictions = Predictions.of(probabilities, classes, self._classes)
        for marks in self._mark(labels, np.ones(len(labels)), np.ones(len(labels), bool), predictions):
            self._count(marks)

    def branch(self) -> Figures:
        """Empty figures with these baselines, to score rows elsewhere and then `merge` them."""
        branch = Figures(self.window, self.positive)
        branch._classes = ClassCodes(self._classes.labels)
        branch._class_weights, branch._baselines = self._class_weights.copy(), self._baselines.copy()
        return branch

    def merge(self, other: Figures, parallel: bool = False) -> None:
        """Add the rows of `other`, as if they came next. Its history is flattened.

        If the two ran in `parallel`, the window takes from both in proportion to their rows.
        """
        if not (n_rows := other.n_rows):
            return
        theirs = [self._classes.code(label) for label in other._classes.labels]
        codes = np.array([*theirs, *sorted(set(range(len(self._classes))) - set(theirs))])
        totals, recent = copy.deepcopy(other._totals), other._recent.rows()
        self._totals.merge(totals, codes)
        for column in (kernels.TRUTH, kernels.PREDICTED):
            recent[:, column] = np.append(codes, NO_CLASS)[recent[:, column].astype(int)]
        odds = np.column_stack([recent[:, kernels.ODDS :], np.full(len(recent), -1)])
        columns = np.minimum(np.argsort(codes)[: kernels.MOST_CURVES], kernels.MOST_CURVES)
        recent[:, kernels.ODDS : kernels.ODDS + len(columns)] = odds[:, columns]
        self._recent.merge(recent, n_rows / (self.n_rows + n_rows) if parallel else 1.0)
        self._history.extend_evenly(totals.sums[_SUMMED], n_rows)
        self._class_weights = np.pad(self._class_weights, (0, len(codes) - len(self._class_weights)))
        self._class_weights[codes] += totals.by_class[:, 0]
        self._baselines[:2] = self._class_weights.argmax(), recent[-1, kernels.TRUTH]
        self._baselines[2:] += int(totals.sums[kernels.LAST_LABEL_RIGHT]), totals.n_rows

    def summary(self) -> dict[str, Any]:
        """The figures over all rows, and under "rolling" over the last `window`. Ready for JSON.

        A figure that is undefined is None, and so is "warning" unless the class frequencies would do better.
        """
        positive = self._positive_code()
        return {
            **self._totals.figures(self._classes, positive),
            "positive": None if positive is None else self._classes.labels[positive],
            "rolling": self._covering(True).figures(self._classes, positive),
        }

    def classes_at(self, label: Any, threshold: float) -> list[dict[str, Any]] | None:
        """The window's "classes" if `label` is chosen from that probability. None if there are not two."""
        if self._positive_code() is None or label not in self._classes.labels[: kernels.MOST_CURVES]:
            return None
        return self._covering(True).figures(self._classes, self._classes.code(label), threshold)["classes"]

    def history(self) -> dict[str, NDArray[Any]]:
        """Arrays "row", "error", "log_loss", "majority_error" and "last_label_error" over the whole stream.

        There are at most 1,024 points. Each covers about `window` rows, or all rows since the point before
        if those are more. One whose rows had no prediction is NaN.
        """
        rows, n_covered, sums = self._history.rolling_sums(self.window)
        n_unpredicted, n_right, loss, n_with_loss, n_majority, n_last_label, *_ = sums.T
        n_predicted = np.where(n_covered - n_unpredicted > 1e-6, n_covered - n_unpredicted, np.nan)
        return {
            "row": rows,
            "error": 1 - n_right / n_predicted,
            "log_loss": loss / np.where(n_with_loss > 0, n_with_loss, np.nan),
            "majority_error": 1 - n_majority / n_predicted,
            "last_label_error": 1 - n_last_label / n_predicted,
        }

    def confusion(self) -> tuple[list[Any], NDArray[np.int64]]:
        """The sorted labels (the first 256 met), and the rows counted by true and by predicted label."""
        order = [code for code in self._classes.order() if code < len(self._totals.confusion)]
        return [self._classes.labels[code] for code in order], self._totals.confusion[np.ix_(order, order)]

    def calibration(self, rolling: bool = False) -> NDArray[np.float64]:
        """For each tenth of probability that has rows: their number, mean probability and share come true.

        The probability is that of the positive class if there is one, and else of the predicted class.
        """
        return self._covering(rolling).reliability(self._positive_code())

    def thresholds(self, rolling: bool = False) -> Thresholds | None:
        """The precision-recall curve of the positive class, over all rows or the last `window`.

        It is None unless there is such a class, and some row of it had a prediction.
        """
        if (positive := self._positive_code()) is None:
            return None
        return self._covering(rolling).thresholds(positive, self._classes.labels[positive])

    def state(self) -> dict[str, Any]:
        """The running totals as JSON, for `restore`."""
        return {
            "version": STATE_VERSION,
            "window": self.window,
            "positive": self.positive,
            "labels": list(self._classes.labels),
            "totals": self._totals.state(),
            "recent": self._recent.state(),
            "history": self._history.state(),
            "class_weights": self._class_weights.tolist(),
            "baselines": self._baselines.tolist(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a `state`, with its positive class unless one is named here."""
        state = upgraded(state)
        if self.n_rows:
            raise ValueError("only figures that have no rows yet can be restored")
        self.positive = state["positive"] if self.positive is None else self.positive
        self._classes = ClassCodes(state["labels"])
        self._totals.restore(state["totals"])
        self._recent.restore(state["recent"])
        self._history.restore(state["history"])
        self._class_weights = np.array(state["class_weights"], np.float64)
        self._baselines[:] = state["baselines"]

    def _mark(
        self, y: Labels, weights: NDArray[np.float64], scored: NDArray[np.bool_], predictions: Predictions
    ) -> Iterator[NDArray[np.float64]]:
        """The scored rows' marks, a block at a time. The baselines learn the rows that have weight."""
        truth, n_classes = self._classes.encode(y), len(self._classes)
        if n_classes > len(self._class_weights):
            self._class_weights = np.pad(self._class_weights, (0, n_classes - len(self._class_weights)))
        column_of = np.full(n_classes, -1, np.int32)
        column_of[predictions.columns] = np.arange(len(predictions.columns))
        for start in range(0, len(truth), _ROWS_AT_A_TIME):
            rows, width = slice(start, start + _ROWS_AT_A_TIME), kernels.N_MARKS
            if n_classes > 2 and self.positive is None and self.n_rows >= _ROWS_AT_A_TIME:
                counts = np.sort(self._totals.by_class[:, 0])
                width = kernels.ODDS if counts[:-2].sum() > _MANY_CLASSES_SHARE * counts.sum() else width
            marks = np.empty((np.count_nonzero(scored[rows]), width))
            kernels.mark_rows(
                truth[rows],
                weights[rows],
                scored[rows],
                predictions.predicted[rows],
                predictions.probabilities[rows],
                column_of,
                self._class_weights,
                self._baselines,
                marks,
            )
            yield marks

    def _clear(self) -> None:
        self._totals = Totals()
        self._recent = Window(self.window, kernels.N_MARKS)
        self._history = History(_SUMMED.stop - _SUMMED.start)

    def _count(self, marks: NDArray[np.float64]) -> None:
        self._totals.add(marks, len(self._classes))
        self._recent.extend(marks, fill=-1.0)
        self._history.extend(marks[:, _SUMMED])

    def _loss_history(self) -> tuple[NDArray[Any], ...]:
        """For each stretch of the history: its last row, its rows with a log loss, and their sum."""
        ends, _, sums = self._history.rolling_sums(1)
        return ends, sums[:, kernels.HAS_LOSS - _SUMMED.start], sums[:, kernels.LOSS - _SUMMED.start]

    def _covering(self, rolling: bool) -> Totals:
        if not rolling:
            return self._totals
        recent = Totals()
        recent.add(self._recent.rows(), len(self._classes))
        return recent

    def _positive_code(self) -> int | None:
        labels = self._classes.labels
        counts = dict(zip_longest(labels, self._totals.by_class[:, 0].tolist(), fillvalue=0))
        label = positive_class(counts, self.positive)
        return labels.index(label) if len(labels) > 1 and label in labels[: kernels.MOST_CURVES] else None
