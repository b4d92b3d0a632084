"""The likeliest weights of a head on a few rows, under normal priors whose spreads the evidence sets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

# The groups of weights that share a spread. Those of the last two are fixed.
ALONE, DEEP, SMOOTH, INTERCEPT, FREQUENCIES = range(5)
# Each group's variance before there is evidence, which counts as so many weights; and its limit.
FIRST_VARIANCES, _FIRST_WEIGHTS, _MOST_VARIANCE = np.array([0.09, 0.04, 0.4, 1.0, 0.1]), 2, 25.0
# The tables of a group may also all count for more or less together, by about this share.
_COMMON_SPREAD = 0.5
# It stops once a step gains fewer nats, and the variances have settled.
_MOST_STEPS, _SMALL_GAIN = 4, 1.0
# This keeps products of chances clear of slow subnormal numbers.
_LEAST = 1e-9


class Problem(NamedTuple):
    """A class's score is an offset, the tables' inputs by shared weights, and the numbers by its own."""

    # By row and class; by row, class and table; and by row and number.
    offsets: np.ndarray
    ratios: np.ndarray
    numbers: np.ndarray
    labels: np.ndarray
    row_weights: np.ndarray
    # For each weight, the tables' and then each class's: its group, its mean, and its share of the variance.
    groups: np.ndarray
    means: np.ndarray
    shares: np.ndarray

    def chances(self, weights: np.ndarray) -> np.ndarray:
        n_rows, n_classes, n_tables = self.ratios.shape
        shared, own = np.split(weights.astype(np.float32), [n_tables])
        scores = self.offsets + (self.ratios.reshape(-1, n_tables) @ shared).reshape(n_rows, n_classes)
        scores = (scores + self.numbers @ own.reshape(n_classes, -1).T).astype(float)
        odds = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -600))
        return odds / odds.sum(axis=1, keepdims=True)

    def errors(self, chances: np.ndarray) -> np.ndarray:
        is_label = self.labels[:, None] == np.arange(chances.shape[1])
        return ((is_label - chances - _LEAST) * self.row_weights[:, None]).astype(np.float32)

    def loss(self, chances: np.ndarray) -> float:
        return -float(self.row_weights @ np.log(chances[np.arange(len(chances)), self.labels]))

    def slopes(self, chances: np.ndarray) -> np.ndarray:
        errors = self.errors(chances)
        return np.append(errors.ravel() @ self.ratios.reshape(errors.size, -1), errors.T @ self.numbers)

    def curvature(self, chances: np.ndarray) -> np.ndarray:
        (n_rows, n_classes, n_tables), n_numbers = self.ratios.shape, self.numbers.shape[1]
        chances = (chances + _LEAST).astype(np.float32)
        roots = np.sqrt(self.row_weights, dtype=np.float32)[:, None]
        centred, weighted = self.ratios - chances[:, None] @ self.ratios, chances * roots
        of_tables = (centred * (np.sqrt(chances) * roots)[:, :, None]).reshape(-1, n_tables)
        matrix, numbers = np.empty((len(self.means),) * 2), self.numbers * roots
        matrix[:n_tables, :n_tables] = of_tables.T @ of_tables
        by_class = weighted[:, :, None] * self.numbers[:, None]
        flat = by_class.reshape(n_rows, n_classes * n_numbers)
        matrix[n_tables:, n_tables:] = -(flat.T @ flat)
        for c in range(n_classes):
            own = slice(n_tables + c * n_numbers, n_tables + (c + 1) * n_numbers)
            matrix[own, own] += by_class[:, c].T @ numbers
            matrix[own, :n_tables] = (by_class[:, c] * roots).T @ centred[:, c]
        matrix[:n_tables, n_tables:] = matrix[n_tables:, :n_tables].T
        return matrix

    def precision(self, variances: np.ndarray) -> np.ndarray:
        inverses = 1 / (variances[self.groups] * self.shares)
        matrix = np.diag(inverses)
        for group in ALONE, DEEP:
            common = _COMMON_SPREAD * self.means * (self.groups == group)
            matrix -= np.outer(common * inverses, common * inverses / (1 + common**2 @ inverses))
        return matrix


def work(n_rows: int, n_classes: int, n_tables: int, n_numbers: int) -> float:
    """About the multiplications of one step."""
    n_weights = n_tables + n_classes * n_numbers
    return n_rows * (n_weights**2 + n_classes * n_tables * (n_tables + 100)) + n_weights**3


def solve(problem: Problem, weights: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's steps from these weights, each followed by MacKay's for the variances. Returns the two.

    No table's weight goes below 0: leaving a row out makes a table of noise seem to speak against its label.
    """
    groups, means, chances = problem.groups, problem.means, problem.chances(weights)
    is_bounded = groups < SMOOTH
    for _ in range(_MOST_STEPS):
        precision = problem.precision(variances)
        pull = precision @ (weights - means)
        slopes, curvature = problem.slopes(chances) - pull, problem.curvature(chances) + precision
        step, is_free, factor = _bounded_step(curvature, slopes, weights, is_bounded)
        before = problem.loss(chances) + pull @ (weights - means) / 2
        for length in 0.5 ** np.arange(8):
            tried = np.where(is_bounded, np.maximum(weights + length * step, 0), weights + length * step)
            new_chances, pull = problem.chances(tried), precision @ (tried - means)
            if (gain := before - problem.loss(new_chances) - pull @ (tried - means) / 2) > 0:
                weights, chances = tried, new_chances
                break
        else:
            break
        # How far the rows have settled each weight, and how far that has taken it from its mean.
        settled = (
            1
            - np.square(scipy.linalg.lapack.dtrtri(factor, lower=True)[0]).sum(axis=0)
            * precision.diagonal()[is_free]
        )
        squares = (np.square(pull * variances[groups]) * problem.shares)[is_free]
        n_settled, sums = (np.bincount(groups[is_free], each, len(variances)) for each in (settled, squares))
        new = (sums + _FIRST_WEIGHTS * FIRST_VARIANCES) / (np.maximum(n_settled, 0) + _FIRST_WEIGHTS)
        new[INTERCEPT:] = FIRST_VARIANCES[INTERCEPT:]
        variances, change = np.minimum(new, _MOST_VARIANCE), np.abs(np.log(new / variances)).max()
        if gain < _SMALL_GAIN and change < 0.2:
            break
    return weights, variances


def _bounded_step(
    curvature: np.ndarray, slopes: np.ndarray, weights: np.ndarray, is_bounded: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A step that holds some weights at 0; which are free; and the Cholesky factor of their curvature."""
    is_held = is_bounded & (weights <= 0) & (slopes <= 0)
    # The sums were taken in single precision.
    curvature = curvature + np.diag(1e-4 * curvature.diagonal())
    for _ in range(3):
        is_free, step = ~is_held, np.where(is_held, -weights, 0)
        factor = scipy.linalg.lapack.dpotrf(curvature[is_free][:, is_free].T, lower=True, overwrite_a=True)[0]
        step[is_free] = scipy.linalg.lapack.dpotrs(factor, (slopes - curvature @ step)[is_free], lower=True)[
            0
        ]
        if not (is_below := is_bounded & is_free & (weights + step < 0)).any():
            break
        is_held = is_held | is_below
    return step, is_free, factor
