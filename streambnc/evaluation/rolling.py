"""Bias and variance along a stream."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from river import base

from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, read_batch, read_row
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.decomposition import (
    BiasVariance,
    Definition,
    check_at_least,
    check_definition,
    count_votes,
    from_counts,
)
from streambnc.evaluation.delay import Arrivals, Times, read_row_times, read_times
from streambnc.evaluation.memory import History, Window

SHARE_LEARNED = 2 / 3  # what each model sees in the 3-fold cross-validation that this imitates
ROWS_AT_A_TIME = 65_536


class RollingBiasVariance:
    """Bias and variance over the last rows of a stream, in constant memory.

    Several replicas of a model each learn a random two thirds of the rows, and all of them predict a row
    before any learns it. A row's central tendency is the most frequent of those predictions. The figures
    describe the replicas, so the error is usually a little above that of a model that learns every row.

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

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> rolling = RollingBiasVariance(naive_bayes.GaussianNB(), window=100, seed=1)
    >>> for x, y in datasets.Phishing().take(300):
    ...     rolling.update(x, y)
    >>> rolling.get().bias > rolling.get().variance
    True

    """

    def __init__(
        self,
        model: base.Classifier,
        window: int = 1000,
        n_replicas: int = 10,
        seed: int | None = None,
        *,
        definition: Definition = "paper",
        members: bool = True,
    ) -> None:
        learners.check_classifier(model)
        check_at_least(1, window=window)
        check_at_least(2, n_replicas=n_replicas)
        check_definition(definition)
        self.window = window
        self.n_replicas = n_replicas
        self.definition = definition
        self._with_members = members
        self._row_seed, model_seed = np.random.SeedSequence(seed).spawn(2)
        rng = np.random.default_rng(model_seed)
        self._replicas = [learners.fresh_copy(model, rng) for _ in range(n_replicas)]
        self._classes = ClassCodes()
        self._arrivals = Arrivals()
        self._n_draws = 0
        self._totals = np.zeros(2, np.int64)  # like the window, in the layout of count_votes
        self._recent = Window(window, 2)
        self._history = History(2)

    @property
    def n_rows(self) -> int:
        """The number of rows predicted so far."""
        return self._history.n_rows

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
        recent = self._recent.rows()
        return from_counts(recent.sum(axis=0), len(recent) * self.n_replicas)

    def overall(self) -> BiasVariance:
        """The figures over all rows so far."""
        return from_counts(self._totals, self.n_rows * self.n_replicas)

    def history(self) -> dict[str, NDArray[Any]]:
        """Arrays "row", "error", "bias" and "variance" with at most 1,024 points over the whole stream.

        Each point covers about `window` rows, or all rows since the point before if those are more.
        """
        rows, n_covered, sums = self._history.rolling_sums(self.window)
        n_predictions = n_covered * self.n_replicas
        n_wrong, n_variance = n_predictions - sums[:, 0], sums[:, 1]
        return {
            "row": rows,
            "error": n_wrong / n_predictions,
            "bias": (n_wrong - n_variance) / n_predictions,
            "variance": n_variance / n_predictions,
        }

    def _arrive(self, batch: Batch, times: Times | None) -> None:
        if len(batch):
            events, arrivals = self._arrivals.interleave(batch, times, 0)
            self._update(events)
            self._arrivals = arrivals

    def _update(self, batch: Batch) -> None:
        for piece in batch.pieces(ROWS_AT_A_TIME):
            votes = [
                learners.vote_then_learn(
                    replica, replace(piece, weights=weights), self._classes, self._with_members
                )
                for replica, weights in zip(self._replicas, self._draw_weights(piece), strict=True)
            ]
            self._n_draws += int(np.count_nonzero(piece.weights)) * self.n_replicas
            truth = self._classes.encode(piece.y)[piece.scored]
            self._add(count_votes(votes, truth, len(self._classes), self.definition))

    def _draw_weights(self, batch: Batch) -> NDArray[np.float64]:
        """Replicas x rows. The draws follow from a row's place in the stream, however it was cut up."""
        rng = np.random.Generator(np.random.PCG64(self._row_seed).advance(self._n_draws))
        learnable = np.flatnonzero(batch.weights)
        learned = np.zeros((len(batch), self.n_replicas), bool)
        learned[learnable] = rng.random((len(learnable), self.n_replicas)) < SHARE_LEARNED
        return np.ascontiguousarray(learned.T) * batch.weights

    def _add(self, counts: NDArray[np.int32]) -> None:
        self._make_room(counts.shape[1])
        if counts.shape[1] < len(self._totals):
            counts = np.pad(counts, [(0, 0), (0, len(self._totals) - counts.shape[1])])
        self._totals += counts.sum(axis=0)
        self._recent.extend(counts)
        self._history.extend(counts[:, :2])

    def _make_room(self, width: int) -> None:
        """Members may come later than the first row: AnDE gains some with every new feature."""
        if width > len(self._totals):
            self._totals = np.pad(self._totals, (0, width - len(self._totals)))
            self._recent.widen(width)

    def _state(self) -> dict[str, Any]:
        """The figures so far as JSON. The replicas are not in it."""
        return {
            "n_replicas": self.n_replicas,
            "totals": self._totals.tolist(),
            "recent": self._recent.state(),
            "history": self._history.state(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._make_room(len(state["totals"]))
        self._totals[:] = state["totals"]
        self._recent.restore(state["recent"])
        self._history.restore(state["history"])
