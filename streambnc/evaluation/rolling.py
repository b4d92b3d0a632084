"""Bias and variance along a stream."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import base

from streambnc import protocol
from streambnc.classifiers.adaptive import AdaptiveKDBClassifier
from streambnc.engine import State
from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, read_batch, read_row
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.decomposition import (
    BiasVariance,
    Definition,
    Loss,
    check_at_least,
    check_definition,
    check_loss,
    count_votes,
)
from streambnc.evaluation.delay import Arrivals, Times, read_row_times, read_times
from streambnc.evaluation.label_times import LabelQueue
from streambnc.evaluation.members import member_probabilities
from streambnc.evaluation.probability_split import ProbabilitySums
from streambnc.evaluation.running_split import RunningSplit

SHARE_LEARNED = 2 / 3  # what each model sees in the 3-fold cross-validation that this imitates
ROWS_AT_A_TIME = 16_384
# A model that only counts learns a table far faster than it predicts one. So from each of these rows on,
# its replicas predict only one stretch in so many, besides the window.
STRETCH, SAMPLING = 1024, {0: 1, 2**16: 4, 2**18: 16}


class RollingBiasVariance:
    """Bias and variance over the last rows of a stream, in constant memory.

    Several replicas of a model each learn a random two thirds of the rows, and all of them predict a row
    before any learns it. A row's central tendency is the most frequent of those predictions; a row that none
    can predict is left out. The figures describe the replicas, so the error is usually a little above that of
    a model that learns every row.

    After 65,536 rows, `overall` and `history` rest on a sample of the rows for streambnc's models, other than
    the adaptive one. The replicas still learn all of theirs, and `get` covers the whole window.

    Parameters
    ----------
    model
        Any River classifier. The replicas are untrained copies, and the model is left as it is.
    window
        How many of the latest rows the figures cover.
    n_replicas
        The number of copies. Time and memory grow in proportion.
    seed
        Fixes which rows each replica learns, and seeds a model that has no seed.
    definition
        "paper" or "by_row", as in `bias_variance`.
    members
        Whether to work out the figures of an ensemble's members too.
    loss
        "zero_one", "log" or "brier", as in `bias_variance`.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> rolling = RollingBiasVariance(naive_bayes.GaussianNB(), window=100, seed=1)
    >>> for x, y in datasets.Phishing().take(300):
    ...     rolling.update(x, y)
    >>> rolling.get().bias > rolling.get().variance
    True

    """

    _queue: LabelQueue | None = None  # from the first row with times

    def __init__(
        self,
        model: base.Classifier,
        window: int = 1000,
        n_replicas: int = 10,
        seed: int | None = None,
        *,
        definition: Definition = "paper",
        members: bool = True,
        loss: Loss = "zero_one",
    ) -> None:
        learners.check_classifier(model)
        check_at_least(1, window=window)
        check_at_least(2, n_replicas=n_replicas)
        check_definition(definition)
        check_loss(loss)
        self.window = window
        self.n_replicas = n_replicas
        self.definition = definition
        self.loss = loss
        self._with_members = members
        self._row_seed, model_seed = np.random.SeedSequence(seed).spawn(2)
        rng = np.random.default_rng(model_seed)
        self.replicas = [learners.fresh_copy(model, rng) for _ in range(n_replicas)]
        self._classes = ClassCodes()
        self._arrivals = Arrivals()
        self._n_draws = 0
        self.splits = {loss: RunningSplit(loss, window, n_replicas)}
        self._is_ours = protocol.has_engine(model)
        self._may_sample = self._is_ours and not isinstance(model, AdaptiveKDBClassifier)
        # Replicas x class codes: whether it has learned a row of the class.
        self._is_shown = np.zeros((n_replicas, 0), bool)
        # The replicas as they stood at the start of a stretch, while that is unfinished.
        self._frozen: list[State] = []

    @property
    def n_rows(self) -> int:
        """The number of rows so far."""
        return self.splits[self.loss].n_rows

    @property
    def is_sampled(self) -> bool:
        """Whether `overall` and `history` now rest on a sample of the later rows."""
        return self._may_sample and self.n_rows > sorted(SAMPLING)[1]

    def update(
        self, x: dict[Any, Any], y: Any, w: float = 1.0, *, time: Any = None, label_time: Any = None
    ) -> None:
        """Have every replica predict one row, and then some learn it; with times, as in `Tracker.update`."""
        self._arrive(read_row(x, y, w), read_row_times(time, label_time))

    def update_many(self, X: Any, y: Any, w: Any = 1.0, *, time: Any = None, label_time: Any = None) -> None:
        """The same as `update` on each row of a table or a list of dicts; much faster for a table."""
        batch = read_batch(X, y, w)
        self._arrive(batch, read_times(time, label_time, len(batch)))

    def get(self) -> BiasVariance:
        """The figures over the last `window` rows. All are 0 before the first row."""
        return self.splits[self.loss].recent()

    def overall(self) -> BiasVariance:
        """The figures over all rows so far."""
        return self.splits[self.loss].overall()

    def history(self) -> dict[str, NDArray[Any]]:
        """Arrays "row", "error", "bias" and "variance" with at most 1,024 points over the whole stream.

        Each point covers about `window` rows, or all rows since the point before if those are more.
        """
        return self.splits[self.loss].history(STRETCH // 2)

    def _arrive(self, batch: Batch, times: Times | None) -> None:
        if not len(batch):
            return
        if times is not None and self._arrivals.waiting is None:  # only an old pickle has rows waiting there
            self._queue = self._queue or LabelQueue(self.replicas[0])
            if (steps := self._queue.add(self.replicas[0], batch, times)) is not None:
                self.run(steps)
        else:
            steps, self._arrivals = self._arrivals.interleave(batch, times, 0)
            self.run(steps)

    def run(self, batch: Batch) -> None:
        """Predict, learn and unlearn the rows as they are marked."""
        for run in batch.runs():
            (self._unlearn if run.is_unlearned else self._predict_and_learn)(run)

    def _unlearn(self, batch: Batch) -> None:
        """The draws are made again, to find the replicas that learned each row."""
        assert batch.ago is not None
        firsts = (self._n_draws - batch.ago * self.n_replicas).tolist()
        was_learned = np.vstack([self._draw(first, 1) for first in firsts])
        for replica, rows in zip(self.replicas, was_learned.T, strict=True):
            if rows.any():
                learners.unlearn(replica, batch.take(np.flatnonzero(rows)), is_placed=False)

    def _predict_and_learn(self, batch: Batch) -> None:
        """Cut the batch wherever the replicas start or stop predicting, or their members must be read."""
        first, scored = self.n_rows, np.flatnonzero(batch.scored)
        places = first + np.arange(len(scored))
        weights = _sample_weights(places) if self._may_sample else np.ones(len(places))
        is_wanted = (weights > 0) | (places // STRETCH >= (first + len(places) - self.window) // STRETCH)
        is_cut = np.diff(is_wanted, prepend=is_wanted[:1])
        if self._reads_members:
            is_cut |= is_wanted & _starts_stretch(places)
        cuts = sorted({*range(0, len(batch), ROWS_AT_A_TIME), *scored[is_cut].tolist(), len(batch)})
        for start, stop in pairwise(cuts):
            piece, rows = batch.slice(start, stop), slice(*np.searchsorted(scored, [start, stop]))
            self._run_piece(piece, weights[rows] if is_wanted[rows].any() else None)

    @property
    def _reads_members(self) -> bool:
        return self._is_ours and self._with_members and self.loss != "zero_one"

    def _run_piece(self, piece: Batch, sample_weights: NDArray[np.float64] | None) -> None:
        """With no `sample_weights`, the rows are only learned."""
        truth, weights = self._classes.encode(piece.y), self._draw_weights(piece)
        shown_from = self._note_classes(truth, weights)
        if sample_weights is None:
            for replica, own in zip(self.replicas, weights, strict=True):
                learners.learn(replica, replace(piece, weights=own))
            for split in self.splits.values():
                split.skip(int(piece.scored.sum()))
        else:
            by_loss, is_predicted = self._marks(piece, truth, weights, shown_from)
            for loss, marks in by_loss.items():
                self.splits[loss].skip(int(np.count_nonzero(~is_predicted)))
                self.splits[loss].add(marks[is_predicted], sample_weights[is_predicted])
        self._n_draws += int(np.count_nonzero(piece.weights)) * self.n_replicas

    def _marks(
        self, piece: Batch, truth: NDArray[np.int32], weights: NDArray[np.float64], shown_from: NDArray[Any]
    ) -> tuple[dict[Loss, NDArray[Any]], NDArray[np.bool_]]:
        """The scored rows' marks for each loss, and whether any replica had a prediction for the row."""
        scored = np.flatnonzero(piece.scored)
        truth, has_votes = truth[scored], self.loss == "zero_one"
        sums = {loss: ProbabilitySums(loss, truth) for loss in self.splits if loss != "zero_one"}
        answer = partial(learners.answer_then_learn, votes=has_votes, probabilities=bool(sums))
        to_read, votes = piece.take(scored) if self._reads_members else None, []
        states = self._states(len(scored)) if to_read else []
        is_predicted = np.zeros(len(scored), bool)
        for place, replica in enumerate(self.replicas):
            of_members = (
                [member_probabilities(states[place], to_read.as_read_by(replica), self._classes)]
                if to_read
                else []
            )
            answers = answer(
                replica, replace(piece, weights=weights[place]), self._classes, self._with_members
            )
            votes.append(answers.votes)
            is_predicted |= answers.votes[:, 0] >= 0 if has_votes else answers.probabilities[:, 0].any(axis=1)
            for each in sums.values():
                each.add(np.hstack([answers.probabilities, *of_members]), scored >= shown_from[place, truth])
        marks: dict[Loss, NDArray[Any]] = {loss: s.marks(self.n_replicas) for loss, s in sums.items()}
        if has_votes:
            marks["zero_one"] = count_votes(votes, truth, len(self._classes), self.definition)
        return marks, is_predicted

    def _states(self, n_rows: int) -> list[State]:
        """The replicas as they stood when the stretch of the next rows began, however the stream was cut."""
        is_first, is_last = _starts_stretch(self.n_rows + np.array([0, n_rows]))
        engines, states = list(map(protocol.engine_of, self.replicas)), self._frozen
        if is_first or not states:
            states = [engine.read(lambda s: s) if is_last else engine.snapshot() for engine in engines]
        self._frozen = [] if is_last else states
        return states

    def _note_classes(self, truth: NDArray[np.int32], weights: NDArray[np.float64]) -> NDArray[np.int64]:
        """Replicas x class codes: the first of these rows for which the replica knows the class."""
        if (n_new := len(self._classes) - self._is_shown.shape[1]) > 0:
            self._is_shown = np.pad(self._is_shown, [(0, 0), (0, n_new)])
        shown_from = np.where(self._is_shown, 0, len(truth) + 1)
        if not self._is_shown.all():
            replicas, rows = np.nonzero((weights > 0) & ~self._is_shown[:, truth])
            np.minimum.at(shown_from, (replicas, truth[rows]), rows + 1)
            self._is_shown = shown_from <= len(truth)
        return shown_from

    def _draw_weights(self, batch: Batch) -> NDArray[np.float64]:
        """Replicas x rows. The draws follow from a row's place in the stream, however it was cut up."""
        learnable = np.flatnonzero(batch.weights)
        learned = np.zeros((len(batch), self.n_replicas), bool)
        learned[learnable] = self._draw(self._n_draws, len(learnable))
        return np.ascontiguousarray(learned.T) * batch.weights

    def _draw(self, first: int, n_rows: int) -> NDArray[np.bool_]:
        rng = np.random.Generator(np.random.PCG64(self._row_seed).advance(first))
        return rng.random((n_rows, self.n_replicas)) < SHARE_LEARNED

    def also_track(self, loss: Loss) -> None:
        """Split the model's own probabilities too, which the replicas work out on their way to a vote."""
        self.splits[loss] = RunningSplit(loss, self.window, self.n_replicas)

    def state(self) -> dict[str, Any]:
        """The figures so far as JSON. The replicas are not in it."""
        splits = {loss: split.state() for loss, split in self.splits.items()}
        return {"n_replicas": self.n_replicas, "n_draws": self._n_draws, "ledgers": splits}

    def restore(self, state: dict[str, Any]) -> None:
        self._n_draws = state.get("n_draws", 0)
        for loss, saved in state.get("ledgers", {"zero_one": state}).items():  # format 1 had only that loss
            if loss in self.splits:
                self.splits[loss].restore(saved)

    def adopt(self, replicas: list[Any]) -> None:
        """Go on with saved replicas of one of our models."""
        self.replicas = replicas
        codes = [list(map(self._classes.code, replica.classes)) for replica in replicas]
        self._is_shown = np.array([np.isin(np.arange(len(self._classes)), own) for own in codes])

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_totals" in state:  # a pickle of format 1
            vars(self).update(vars(type(self)(state["_replicas"][0], state["window"], state["n_replicas"])))
            totals, recent, history = (state.pop(name) for name in ("_totals", "_recent", "_history"))
            self.restore({"totals": totals, "recent": recent.state(), "history": history.state()})
        renamed = {"_replicas": "replicas", "_ledgers": "splits"}  # since format 2
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})


def vote_marks(replicas: list[Any], batch: Batch) -> NDArray[np.int32]:
    """The marks of replicas that predict the rows and learn none of them."""
    classes, unlearned = ClassCodes(), replace(batch, weights=np.zeros(len(batch)))
    votes = [learners.answer_then_learn(replica, unlearned, classes, True).votes for replica in replicas]
    return count_votes(votes, classes.encode(batch.y), len(classes), "paper")


def _sample_weights(places: NDArray[np.int64]) -> NDArray[np.float64]:
    """How many rows each one stands for. The stretch that is taken varies, so that no cycle can match it."""
    one_in = np.array(list(SAMPLING.values()))[np.searchsorted(list(SAMPLING), places, "right") - 1]
    group, stretch = np.divmod(places // STRETCH, one_in)
    golden_steps = group * 0.6180339887498949 % 1
    return one_in * (stretch == (golden_steps * one_in).astype(int)).astype(np.float64)


def _starts_stretch(places: NDArray[np.int64]) -> NDArray[np.bool_]:
    """A stretch is at most an eighth of the rows before it."""
    return places % np.clip(2 ** np.frexp(places)[1].astype(np.int64) // 16, 1, STRETCH) == 0
