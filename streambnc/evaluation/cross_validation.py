"""Bias and variance by repeated cross-validation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import base

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, read_batch
from streambnc.evaluation.classes import NO_CLASS, ClassCodes
from streambnc.evaluation.decomposition import (
    BiasVariance,
    Definition,
    Loss,
    check_at_least,
    check_definition,
    check_loss,
    count_votes,
    from_counts,
)
from streambnc.evaluation.members import member_probabilities
from streambnc.evaluation.probability_split import ProbabilitySums, from_marks

ROWS_AT_A_TIME = 65_536


def bias_variance(
    model: base.Classifier,
    X: Any,
    y: Any,
    repeats: int = 10,
    folds: int = 3,
    seed: int | None = None,
    *,
    definition: Definition = "paper",
    members: bool = True,
    loss: Loss = "zero_one",
) -> BiasVariance:
    """Split a classifier's cross-validated error, log loss or Brier score into bias and variance.

    Each repeat shuffles the rows and cuts them into folds. An untrained copy of the model learns all folds
    but one, is restructured if it has that method, and predicts the fold left out. A row's central tendency
    is the most frequent of its predictions; of tied ones, that of the earliest repeat.

    Parameters
    ----------
    model
        Any River classifier. It is copied, and left as it is.
    X
        A pandas, polars or pyarrow table, or a list of dicts.
    y
        The labels.
    repeats
        How many times each row is predicted.
    folds
        The number of folds in each repeat.
    seed
        Fixes the folds, which are then the same for every model, and seeds a model that has no seed.
    definition
        With "paper", a wrong prediction is bias if it equals the central tendency, and else variance.
        With "by_row", as in the authors' code, all of a row's error is bias if its central tendency is wrong.
        They agree when there are two classes.
    members
        Whether to work out the figures of an ensemble's members too.
    loss
        "log" and "brier" split the loss of the probabilities, and ignore `definition`. The bias is the loss
        of a row's mean probabilities (for "log", their geometric mean), and the variance is the rest.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> X, y = zip(*datasets.Phishing().take(300))
    >>> result = bias_variance(naive_bayes.GaussianNB(), X, y, seed=1)
    >>> result.bias > result.variance
    True

    References
    ----------
    [^1]: Arias, Gámez and Puerta (2018), Bayesian Network Classifiers Under the Ensemble Perspective,
        section 3.

    """
    learners.check_classifier(model)
    check_at_least(1, repeats=repeats)
    check_at_least(2, folds=folds)
    check_definition(definition)
    check_loss(loss)
    data = read_batch(X, y)
    if len(data) < folds:
        raise DataError(f"{folds} folds need at least {folds} rows, and there are {len(data)}")
    classes = ClassCodes()
    truth = classes.encode(data.y)
    rng = np.random.default_rng(seed)
    if loss != "zero_one":
        sums = ProbabilitySums(loss, truth)
        for _ in range(repeats):
            for copy, held_out, test in _folds(model, data, folds, rng):
                n_learned = np.bincount(np.delete(truth, held_out), minlength=len(classes))
                sums.add(
                    _probabilities(copy, test, classes, members), n_learned[truth[held_out]] > 0, held_out
                )
        return from_marks(sums.marks(repeats).sum(axis=0), loss)
    votes = [_one_repeat(model, data, folds, classes, members, rng) for _ in range(repeats)]
    counts = [
        count_votes([repeat[rows] for repeat in votes], truth[rows], len(classes), definition).sum(axis=0)
        for rows in (slice(start, start + ROWS_AT_A_TIME) for start in range(0, len(data), ROWS_AT_A_TIME))
    ]
    return from_counts(np.sum(counts, axis=0), len(data) * repeats)


def _folds(
    model: Any, data: Batch, folds: int, rng: np.random.Generator
) -> Iterator[tuple[Any, NDArray[np.intp], Batch]]:
    """For each fold of one repeat: the copy that has learned the others, the fold's places, and its rows."""
    parts = np.array_split(rng.permutation(len(data)), folds)
    for fold, held_out in enumerate(parts):
        copy = learners.fresh_copy(model, rng)
        learners.learn(copy, data.take(np.concatenate(parts[:fold] + parts[fold + 1 :])))
        if hasattr(copy, "restructure"):
            copy.restructure()
        yield copy, held_out, replace(data.take(held_out), weights=np.zeros(len(held_out)))


def _one_repeat(
    model: Any, data: Batch, folds: int, classes: ClassCodes, members: bool, rng: np.random.Generator
) -> NDArray[np.integer]:
    """Rows x voters: what was predicted for each row by the copy that had not learned it."""
    cast = [
        (held_out, learners.answer_then_learn(copy, test, classes, members).votes)
        for copy, held_out, test in _folds(model, data, folds, rng)
    ]
    # Every repeat's votes are kept to the end, so they get the narrowest type that holds them.
    n_voters = max(fold.shape[1] for _, fold in cast)
    votes = np.full((len(data), n_voters), NO_CLASS, np.min_scalar_type(-len(classes)))
    for held_out, fold in cast:
        votes[held_out, : fold.shape[1]] = fold
    return votes


def _probabilities(model: Any, test: Batch, classes: ClassCodes, members: bool) -> NDArray[np.float64]:
    own = learners.answer_then_learn(
        model, test, classes, members, votes=False, probabilities=True
    ).probabilities
    if not (members and protocol.has_engine(model)):
        return own
    of_members = protocol.engine_of(model).read(
        partial(member_probabilities, batch=test.as_read_by(model), classes=classes)
    )
    return np.hstack([own, of_members])
