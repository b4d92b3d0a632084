"""Running a batch through a classifier: in compiled code if it has that, and else row by row."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from river import base

from streambnc import protocol
from streambnc.encoding.frames import Frame
from streambnc.engine import EVERY_ROW, IN_BLOCKS, NO_ROW, UNLEARNED_ROWS
from streambnc.errors import DataError
from streambnc.evaluation.batch import Batch
from streambnc.evaluation.classes import NO_CLASS, ClassCodes
from streambnc.evaluation.figures import Predictions, first_maximum

DICTS_AT_A_TIME = 1024


class Answers(NamedTuple):
    """The answers of a model, and after it of each of its members, to each scored row."""

    votes: NDArray[np.int32]  # rows x voters: class codes
    probabilities: NDArray[np.float64]  # rows x voters x class codes


def check_classifier(model: Any) -> None:
    if isinstance(model, type) or not isinstance(model, base.Classifier):
        raise TypeError(f"model must be a River classifier, not {model!r}")


def fresh_copy(model: Any, rng: np.random.Generator) -> Any:
    """An untrained copy. A model without a seed is given one, so that one seed repeats a whole experiment."""
    seed = int(rng.integers(2**31))
    parameters = model._get_params()
    return model.clone({"seed": seed}) if parameters.get("seed", 0) is None else model.clone()


def predict_then_learn(model: Any, batch: Batch, classes: ClassCodes, in_blocks: bool = False) -> Predictions:
    """Each row's probabilities from just before the model learned it, or for our own models its block."""
    if batch.is_unlearned:
        unlearn(model, batch)
        return Predictions.of(np.zeros((len(batch), 0)), [], classes)
    if _is_compiled(model, batch):
        scores = protocol.score_then_learn(
            model, batch.X, batch.y, batch.weights, predicted=IN_BLOCKS if in_blocks else _predicted(batch)
        )
        return Predictions.of(scores.probabilities, scores.classes, classes)
    predicted = np.full(len(batch), NO_CLASS, np.int32)
    answers: dict[int, dict[Any, float]] = {}
    for row, (x, y, w, scored) in enumerate(_rows(model, batch)):
        if scored:
            try:
                answer = answers[row] = model.predict_proba_one(x)
                predicted[row] = classes.code(max(answer, key=answer.get, default=None))
            except NotImplementedError:
                predicted[row] = classes.code(model.predict_one(x))
        _learn_one(model, x, y, w)
    cells = [(row, classes.code(label), p) for row, answer in answers.items() for label, p in answer.items()]
    probabilities = np.zeros((len(batch), len(classes) if answers else 0))
    if cells:
        rows, codes, values = zip(*cells, strict=True)
        probabilities[rows, codes] = values
    return Predictions(predicted, probabilities, np.arange(probabilities.shape[1], dtype=np.int32))


def answer_then_learn(
    model: Any,
    batch: Batch,
    classes: ClassCodes,
    members: bool,
    *,
    votes: bool = True,
    probabilities: bool = False,
) -> Answers:
    """Only what is asked for is filled in. Of our own ensembles' members, that is never the probabilities."""
    if not _is_compiled(model, batch):
        return _answer_by_row(model, batch, classes, members, votes, probabilities)
    if not (is_used := batch.scored | (batch.weights > 0)).all():
        batch = batch.take(np.flatnonzero(is_used))
    if batch.weights.any():
        scores = protocol.score_then_learn(
            model, batch.X, batch.y, batch.weights, members and votes, _predicted(batch)
        )
    else:
        scores = protocol.score(model, batch.X, members and votes, batch.is_prediction)
    scored = slice(None) if batch.scored.all() else batch.scored
    given, codes = scores.probabilities[scored], list(map(classes.code, scores.classes))
    ballots = first_maximum(given)[:, np.newaxis]
    if scores.votes is not None:
        ballots = np.hstack([ballots, scores.votes[scored]])
    by_code = np.zeros((len(given), 1, len(classes) * probabilities))
    if probabilities:
        by_code[:, 0, codes] = given
    return Answers(classes.translate(ballots, scores.classes), by_code)


def _answer_by_row(
    model: Any, batch: Batch, classes: ClassCodes, members: bool, votes: bool, probabilities: bool
) -> Answers:
    ballots: list[list[int]] = []
    cells: list[tuple[int, int, int, float]] = []
    n_forecasters = 1
    for x, y, w, scored in _rows(model, batch):
        if scored:
            voters = [model, *members_of(model)] if members else [model]
            forecasters = voters[: 1 if protocol.has_engine(model) else None] * probabilities
            for place, voter in enumerate(forecasters):
                cells += [(len(ballots), place, classes.code(c), p) for c, p in _forecast(voter, x).items()]
            n_forecasters = max(n_forecasters, len(forecasters))
            ballots.append([classes.code(voter.predict_one(x)) for voter in voters * votes])
        _learn_one(model, x, y, w)
    answers = Answers(
        np.full((len(ballots), max([1, *map(len, ballots)])), NO_CLASS, np.int32),
        np.zeros((len(ballots), n_forecasters, len(classes) * probabilities)),
    )
    for row, ballot in enumerate(ballots):
        answers.votes[row, : len(ballot)] = ballot
    for row, place, code, p in cells:
        answers.probabilities[row, place, code] = p
    return answers


def _forecast(model: Any, x: dict[Any, Any]) -> dict[Any, float]:
    try:
        return model.predict_proba_one(x)
    except NotImplementedError:
        raise ValueError(
            f"{type(model).__name__} gives no probabilities, so only loss='zero_one' applies to it"
        ) from None


def learn(model: Any, batch: Batch) -> None:
    if _is_compiled(model, batch):
        model.learn_many(batch.X, batch.y, batch.weights)
        return
    for x, y, w, _ in _rows(model, batch):
        _learn_one(model, x, y, w)


def unlearn(model: Any, batch: Batch, is_placed: bool = True) -> None:
    """`is_placed` says that the model learned every row since; it may have started after the first ones."""
    assert batch.ago is not None
    at = model.n_rows - batch.ago
    if is_placed:
        batch, at = batch.take(np.flatnonzero(at >= 0)), at[at >= 0]
    if isinstance(batch.X, Frame):
        model.unlearn_many(batch.X, batch.y, -batch.weights, at if is_placed else None)
        return
    for (x, y, w, _), place in zip(_rows(model, batch), at.tolist(), strict=True):
        model.unlearn_one(x, y, -w, place if is_placed else None)


def members_of(model: Any) -> Sequence[Any]:
    """The classifiers that an ensemble combines. Others have none."""
    return model.models if isinstance(model, base.Ensemble) else getattr(model, "members", ())


def _predicted(batch: Batch) -> int:
    """Where labels come late, a row is scored with no weight and learned later, unscored."""
    return NO_ROW if not batch.is_prediction else EVERY_ROW if batch.scored.all() else UNLEARNED_ROWS


def _is_compiled(model: Any, batch: Batch) -> bool:
    return isinstance(batch.X, Frame) and protocol.has_engine(model)


def _rows(model: Any, batch: Batch) -> Iterator[tuple[dict[Any, Any], Any, float, bool]]:
    """Each row with its label, its weight and whether it is scored, made a few at a time to save memory."""
    check_takes_weights(model, batch)
    for piece in batch.pieces(DICTS_AT_A_TIME):
        labels = [piece.y.values[index] for index in piece.y.indices.tolist()]
        yield from zip(piece.dicts(), labels, piece.weights.tolist(), piece.scored.tolist(), strict=True)


def _learn_one(model: Any, x: dict[Any, Any], y: Any, w: float) -> None:
    if w == 1:
        model.learn_one(x, y)
    elif w > 0:
        model.learn_one(x, y, w=w)


def check_takes_weights(model: Any, batch: Batch) -> None:
    if ((batch.weights == 0) | (batch.weights == 1)).all():
        return
    parameters = inspect.signature(model.learn_one).parameters.values()
    if not any(p.name == "w" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise DataError(f"{type(model).__name__} takes no weights other than 0 and 1")
