"""Fitting a young model's steady head on all its rows at once, each with its own count left out."""

from __future__ import annotations

import functools
import importlib
import threading
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.heads import LATE, PROMPT, STEADY, STEADY_MEAN
from streambnc._kernels.memory import Kept
from streambnc._kernels.records import WEIGHT_COLUMN
from streambnc.scoring.adaptive import neighbours, newton
from streambnc.scoring.adaptive.inputs import Inputs, tabulated
from streambnc.scoring.terms import Model

_VARIANCES = ("alone_variance", "deep_variance", "smooth_variance")
# Such small matrices gain nothing from threads, whose number would also show in the last bits.
_LOCK = threading.Lock()


@functools.cache
def _libraries() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # it finds only those that are loaded
    return ThreadpoolController()


class Head(NamedTuple):
    """The parts of the scorer that a fit replaces."""

    status: np.ndarray
    weights: np.ndarray
    squares: np.ndarray
    kept: Kept


def refitted(head: Head, model: Model, inputs: Inputs, constants: Constants) -> Head:
    """Once that cannot be done, would cost too much or would mislead, the head is left to its steps."""
    head, schema = head._replace(status=head.status.copy()), model.schema
    status, n_classes = head.status[0], len(schema.classes)
    # The class's own term, and those of columns that have varied.
    varies = np.array([*(schema.varies(schema.features[v.feature]) for v in schema.variables), True])
    terms = np.flatnonzero(varies[model.index.term_rows["child"]])
    work = newton.work(model.n_rows, n_classes, len(terms), len(inputs.smooth) + 1)
    status["is_fitted"] = (
        status["n_kept"] == status["n_offered"] == model.n_rows
        and not (model.history.replay.first or inputs.of_words or status["changed_at"])
        and status["regime"] != PROMPT
        and work <= constants.most_fit_work
        and not neighbours.are_alike(model)
    )
    places = np.flatnonzero(head.kept.cells[: status["n_kept"], WEIGHT_COLUMN] > 0)
    if not status["is_fitted"] or n_classes < 2 or not len(places):
        return head
    head = head._replace(weights=head.weights.copy(), squares=head.squares.copy())
    with _LOCK, _libraries().limit(limits=1, user_api="blas"):
        problem = _problem(head, model, inputs, constants, places, terms)
        chances = _fit(head, problem, terms, inputs.of_numbers)
    kept = head.kept._replace(chances=head.kept.chances.copy(), rows=head.kept.rows.copy())
    kept.chances[places, :n_classes], kept.rows["scored_clock"][places] = chances, status["n_offered"]
    return head._replace(kept=kept)


def _problem(
    head: Head, model: Model, inputs: Inputs, constants: Constants, places: np.ndarray, terms: np.ndarray
) -> newton.Problem:
    n_classes, unit = len(model.schema.classes), head.status["unit"]
    cells, rows = np.ascontiguousarray(head.kept.cells[places].T), head.kept.rows[places]
    labels, weights = rows["label"].astype(np.int64), cells[WEIGHT_COLUMN]
    own = (
        weights * np.exp2((rows["clock"] + 1 - model.n_rows) / model.store.half_lives[0]) / (unit.item() or 1)
    )
    reading = inputs._replace(starts=inputs.starts[:2]).reading(model, constants, unit)[0]
    values = tabulated(model, reading, model.schema.states(cells)[0], None, (labels, own))

    ratios, (means, shares) = values.take(terms, axis=2), inputs.first_weights(model, constants)
    of_tables = np.where(terms, np.where(inputs.depths[terms], newton.DEEP, newton.ALONE), newton.FREQUENCIES)
    of_class = [newton.SMOOTH] * len(inputs.smooth) + [newton.INTERCEPT] * bool(inputs.smooth)
    of_classes = np.array(of_class * n_classes, int)
    return newton.Problem(
        # The classes' own weights of tables would be too many, so they stay as the steps have left them.
        np.einsum("rct,ct->rc", ratios, head.weights[STEADY, :n_classes].take(terms, axis=1)),
        ratios,
        np.ascontiguousarray(values[:, 0, inputs.of_numbers]),
        labels,
        weights / weights.mean(),
        np.append(of_tables, of_classes),
        np.append(means[terms], np.zeros(len(of_classes))),
        np.append(shares[terms], np.ones(len(of_classes))),
    )


def _fit(head: Head, problem: newton.Problem, terms: np.ndarray, numbers: slice) -> np.ndarray:
    """In place. Returns the rows' chances."""
    status, steady, squares = head.status[0], head.weights[STEADY], head.squares[STEADY]
    n_rows, n_classes, n_terms = problem.ratios.shape
    variances = newton.FIRST_VARIANCES.copy()
    variances[: len(_VARIANCES)] = [
        status[name] or first for name, first in zip(_VARIANCES, variances, strict=False)
    ]
    start = np.append(np.maximum(steady[-1, terms], 0), steady[:n_classes, numbers]).astype(float)
    found, variances = newton.solve(problem, start, variances)
    for name, variance in zip(_VARIANCES, variances, strict=False):
        status[name] = variance
    steady[-1, terms], steady[:n_classes, numbers] = found[:n_terms], found[n_terms:].reshape(n_classes, -1)
    # Until it has predictions to learn from, a timely head is the steady one.
    for other, n_steps in (STEADY_MEAN, 0), (LATE, status["n_late_steps"]), (PROMPT, status["n_prompt"]):
        if not n_steps:
            head.weights[other] = steady

    # Its steps go on as if it had taken one on each row.
    chances = problem.chances(found)
    errors, status["n_steady"] = problem.errors(chances), n_rows
    slopes = errors[:, :, None] * problem.ratios
    squares[-1, terms] = np.square(slopes.sum(axis=1)).sum(axis=0)
    squares[:n_classes, terms] = np.square(slopes).sum(axis=0)
    squares[:n_classes, numbers] = np.square(errors).T @ np.square(problem.numbers)
    return chances
