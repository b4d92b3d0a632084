"""Choosing the probability from which to act on a row."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.errors import DataError
from streambnc.evaluation.batch import read_present_labels

# A precision that rests on fewer flagged rows is mostly luck.
FEWEST_FLAGGED = 20
_RECALLS_IN_A_TABLE = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Threshold:
    """What came of flagging each row whose probability of the positive class was at least `threshold`.

    `flagged` is a share of all rows. If none is flagged, `precision` is None.
    """

    threshold: float
    precision: float | None
    recall: float
    flagged: float
    hits: int
    false_alarms: int
    misses: int

    def cost(self, miss: float = 1.0, false_alarm: float = 1.0) -> float:
        """The cost of all its mistakes."""
        return miss * self.misses + false_alarm * self.false_alarms

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Thresholds:
    """The precision-recall curve of one class. Get it from `Tracker.thresholds` or `Thresholds.of`.

    The arrays `threshold`, `precision` and `recall` run from the highest threshold to the lowest.

    Examples
    --------
    >>> curve = Thresholds.of(["spam", "ham", "spam", "ham"], [0.9, 0.6, 0.3, 0.1], positive="spam")
    >>> curve.cheapest(miss=5).threshold, curve.at(0.5).precision
    (0.3, 0.5)

    """

    def __init__(
        self, positive: Any, levels: NDArray[np.float64], negatives: NDArray[Any], positives: NDArray[Any]
    ) -> None:
        """From the rows of either kind whose probabilities reach each of `levels`, and no higher one."""
        occurs = negatives + positives > 0
        distinct, places = np.unique(levels[occurs], return_inverse=True)
        self._false_alarms, self._hits = (
            np.bincount(places, counts[occurs])[::-1].cumsum().astype(np.int64)
            for counts in (negatives, positives)
        )
        self.positive = positive
        self.n_rows, self.n_positive = int(negatives.sum() + positives.sum()), int(positives.sum())
        self.threshold: NDArray[np.float64] = distinct[::-1]
        self.precision: NDArray[np.float64] = self._hits / (self._hits + self._false_alarms)
        self.recall: NDArray[np.float64] = self._hits / self.n_positive

    @classmethod
    def of(cls, y: Any, probabilities: Any, positive: Any) -> Thresholds:
        """The exact curve, from labels and each row's probability of `positive`. Other classes are one."""
        labels, chances = read_present_labels(y), np.asarray(probabilities, np.float64)
        if chances.shape != (len(labels),):
            raise DataError(f"{len(labels)} labels need as many probabilities, not the shape {chances.shape}")
        if not ((chances >= 0) & (chances <= 1 + 1e-9)).all():
            raise DataError("probabilities must lie between 0 and 1")
        if positive not in labels.values:
            raise DataError(f"no row has the label {positive!r}")
        is_positive = (labels.indices == labels.values.index(positive)).astype(np.int64)
        return cls(positive, chances, 1 - is_positive, is_positive)

    def at(self, threshold: float) -> Threshold:
        """What a threshold of your own would have done."""
        _check_share(threshold=threshold)
        return self._point(int(np.count_nonzero(self.threshold >= threshold)) - 1, threshold)

    def cheapest(self, miss: float = 1.0, false_alarm: float = 1.0) -> Threshold:
        """The threshold whose mistakes cost least. It is infinite if flagging nothing was best."""
        if not (0 < miss < math.inf and 0 < false_alarm < math.inf):
            raise ValueError(f"costs must be finite and above 0, not {miss!r} and {false_alarm!r}")
        saved = np.append(0, miss * self._hits - false_alarm * self._false_alarms)
        return self._point(int(saved.argmax()) - 1)

    def for_precision(self, precision: float) -> Threshold | None:
        """The threshold that finds most at this precision or better; None if none does on 20 rows or more."""
        _check_share(precision=precision)
        is_fit = (self.precision >= precision) & (self._hits + self._false_alarms >= FEWEST_FLAGGED)
        return self._point(int(np.where(is_fit, self._hits, -1).argmax())) if is_fit.any() else None

    def for_recall(self, recall: float) -> Threshold:
        """The highest threshold that finds this share of the class."""
        _check_share(recall=recall)
        return self._point(int(np.searchsorted(self.recall, recall)))

    def table(self) -> list[Threshold]:
        """A few points along the curve, and 0.5. They go by recall, so they suit a rare class too."""
        points = [*map(self.for_recall, _RECALLS_IN_A_TABLE), self.at(0.5)]
        return sorted({point.flagged: point for point in points}.values(), key=lambda point: point.flagged)

    def _point(self, place: int, threshold: float | None = None) -> Threshold:
        """Place -1 is above every row."""
        hits, false_alarms = (
            (int(self._hits[place]), int(self._false_alarms[place])) if place >= 0 else (0, 0)
        )
        if threshold is None:
            threshold = self.threshold[place] if place >= 0 else math.inf
        return Threshold(
            threshold=float(threshold),
            precision=hits / (hits + false_alarms) if place >= 0 else None,
            recall=hits / self.n_positive,
            flagged=(hits + false_alarms) / self.n_rows,
            hits=hits,
            false_alarms=false_alarms,
            misses=self.n_positive - hits,
        )


def _check_share(**parameters: float) -> None:
    for name, value in parameters.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
