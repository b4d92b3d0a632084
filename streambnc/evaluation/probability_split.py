"""Splitting the log loss or Brier score of repeated probabilities into bias and variance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.evaluation.decomposition import BiasVariance, Loss
from streambnc.evaluation.figures import SMALLEST_PROBABILITY

# A voter's marks for a row: whether it counts, its loss, and the variance in that.
N_MARKS = 3
_LOG_FLOOR = math.log(SMALLEST_PROBABILITY)


class ProbabilitySums:
    """Sums of the probabilities that several copies of a model gave to the same rows.

    The central prediction is the mean for the Brier score, and the normalised geometric mean for log loss.
    Its loss is the bias. The copies' mean distance from it is the variance, which does not
    depend on the label.
    """

    def __init__(self, loss: Loss, truth: NDArray[np.int32]) -> None:
        self._is_log, self._truth = loss == "log", truth
        # By row, voter and class. Logs are measured from their floor, so a class that comes later is zeros.
        self._sums = np.zeros((len(truth), 1, int(truth.max(initial=0)) + 1))
        # By row and voter: the copies that answered, and their summed squared probabilities.
        self._n_answers, self._squares = np.zeros((2, len(truth), 1))

    def add(self, probabilities: NDArray[np.float64], is_shown: Any, rows: Any = slice(None)) -> None:
        """One copy's rows x voters x class codes. `is_shown` is whether it had learned each row's class."""
        _, n_voters, n_classes = probabilities.shape
        more = np.maximum(np.subtract(probabilities.shape, self._sums.shape), 0)
        if more[1:].any():
            widths = [(0, 0), (0, more[1]), (0, more[2])]
            self._sums = np.pad(self._sums, widths)
            self._n_answers, self._squares = (np.pad(a, widths[:2]) for a in (self._n_answers, self._squares))
        squares = np.einsum("rvc,rvc->rv", probabilities, probabilities)
        self._n_answers[rows, :n_voters] += (squares > 0) & is_shown[:, np.newaxis]
        self._squares[rows, :n_voters] += squares
        if self._is_log:
            probabilities = np.log(np.maximum(probabilities, SMALLEST_PROBABILITY)) - _LOG_FLOOR
        self._sums[rows, :n_voters, :n_classes] += probabilities

    def marks(self, n_copies: int) -> NDArray[np.float64]:
        """Rows x the marks of each voter. A row counts only if every copy answered, and knew its class."""
        mean = self._sums / n_copies
        of_truth = mean[np.arange(len(mean)), :, self._truth]
        if self._is_log:
            loss, variance = -_LOG_FLOOR - of_truth, -np.log(np.exp(mean + _LOG_FLOOR).sum(axis=2))
        else:
            squares = self._squares / n_copies
            loss, variance = squares - 2 * of_truth + 1, squares - np.einsum("rvc,rvc->rv", mean, mean)
        counts, loss = self._n_answers == n_copies, np.maximum(loss, 0)
        marks = np.stack([counts, loss * counts, np.clip(variance, 0, loss) * counts], axis=2)
        return marks.reshape(len(marks), N_MARKS * counts.shape[1])


def from_marks(sums: NDArray[np.float64], loss: Loss) -> BiasVariance:
    """The figures for summed rows of `ProbabilitySums.marks`."""
    whole, *members = (
        (total / (n_rows or 1), variance / (n_rows or 1))
        for n_rows, total, variance in np.reshape(sums, (-1, N_MARKS)).tolist()
    )

    def figures(mean: float, variance: float, members: tuple[BiasVariance, ...] = ()) -> BiasVariance:
        bias = max(mean - variance, 0.0)
        return BiasVariance(bias + variance, bias, variance, members, loss)

    # A single network is its own only member.
    return figures(*whole, tuple(figures(*member) for member in members) if len(members) > 1 else ())
