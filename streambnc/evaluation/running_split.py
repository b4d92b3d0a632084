"""The running bias and variance under one loss: over a whole stream, its last rows, and its history."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.evaluation import probability_split
from streambnc.evaluation.decomposition import BiasVariance, Loss, from_counts
from streambnc.evaluation.memory import History, Window


class RunningSplit:
    """Takes each row's marks, as `count_votes` lays them out, or for probabilities `ProbabilitySums`."""

    def __init__(self, loss: Loss, window: int, n_copies: int) -> None:
        self.loss, self._window, self._n_copies = loss, window, n_copies
        self._width = 2 if loss == "zero_one" else probability_split.N_MARKS
        self._totals, self._weight = np.zeros(self._width), 0.0
        self._recent = Window(window, self._width)
        # The model's own marks, and last the rows that are not in the sample.
        self._history = History(self._width + 1)

    @property
    def n_rows(self) -> int:
        return self._history.n_rows

    def add(self, marks: NDArray[Any], weights: NDArray[np.float64] | None = None) -> None:
        """A row stands for its weight in rows. One of weight 0 only enters the window."""
        marks, weights = self._fitted(marks), np.ones(len(marks)) if weights is None else weights
        self._totals += np.einsum("r,rm->m", weights, marks)
        self._weight += float(weights.sum())
        self._recent.extend(marks)
        is_sampled = (weights > 0)[:, np.newaxis]
        self._history.extend(np.hstack([marks[:, : self._width] * is_sampled, ~is_sampled]))

    def skip(self, n_rows: int) -> None:
        self._history.extend(np.broadcast_to([0.0] * self._width + [1.0], (n_rows, self._width + 1)))

    def merge(self, other: RunningSplit, parallel: bool = False) -> None:
        """As `Figures.merge`."""
        if not (n_rows := other.n_rows):
            return
        recent = self._fitted(other._recent.rows())
        self._recent.merge(recent, n_rows / (self.n_rows + n_rows) if parallel else 1.0)
        self._totals[: len(other._totals)] += other._totals
        self._weight += other._weight
        self._history.extend_evenly(np.append(other._totals[: self._width], 0), n_rows)

    def overall(self) -> BiasVariance:
        return self._figures(self._totals, self._weight)

    def recent(self) -> BiasVariance:
        marks = self._recent.rows()
        return self._figures(marks.sum(axis=0), len(marks))

    def history(self, fewest_rows: int) -> dict[str, NDArray[Any]]:
        """A point of which some rows were skipped is left out, unless `fewest_rows` remain."""
        rows, n_covered, sums = self._history.rolling_sums(self._window)
        n_sampled = n_covered - sums[:, -1]
        if self.loss == "zero_one":
            n_counted = n_sampled * self._n_copies
            loss, variance = n_counted - sums[:, 0], sums[:, 1]
        else:
            n_counted, loss, variance = sums[:, :-1].T
        kept = (n_counted > 0) & (n_sampled >= np.minimum(n_covered / 2, fewest_rows))
        parts = {"error": loss, "bias": loss - variance, "variance": variance}
        return {"row": rows[kept]} | {name: part[kept] / n_counted[kept] for name, part in parts.items()}

    def state(self) -> dict[str, Any]:
        return {
            "totals": self._totals.tolist(),
            "weight": self._weight,
            "recent": self._recent.state(),
            "history": self._history.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._totals = self._fitted(np.array([state["totals"]], np.float64))[0]
        self._recent.restore(state["recent"])
        self._history.restore(state["history"])
        self._weight = state.get("weight", self.n_rows)

    def _figures(self, sums: NDArray[np.float64], n_rows: float) -> BiasVariance:
        if self.loss == "zero_one":
            return from_counts(sums, n_rows * self._n_copies)
        return probability_split.from_marks(sums, self.loss)

    def _fitted(self, marks: NDArray[Any]) -> NDArray[Any]:
        """Members may come later than the first row: AnDE gains some with every new feature."""
        if (more := marks.shape[1] - len(self._totals)) > 0:
            self._totals = np.pad(self._totals, (0, more))
            self._recent.widen(len(self._totals))
        return marks if more >= 0 else np.pad(marks, [(0, 0), (0, -more)])
