"""How a superparent model would do on rows that it has not learned, before any table is spent on it.

Candidates are judged with Laplace's smoothing, as in the papers, whatever the model itself uses.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from streambnc._kernels.held_out import score_contexts
from streambnc.structure.sampled_rows import CLASS, Rows

# The cross-validation of Arias, Gámez and Puerta (2018), section 3.
REPEATS, FOLDS = 10, 3


class HeldOut:
    """Superparents are named by their columns in `rows`."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.labels = rows, rows.columns[CLASS]
        self.shares = rows.weights / rows.weights.sum()
        self._sizes = np.array(rows.sizes, np.int64)
        # Each feature has a row of counts for its total, then one for each state.
        self._starts = np.cumsum(self._sizes + 1) - self._sizes - 1
        self._states = np.ascontiguousarray(rows.columns.T)
        self._counts = np.zeros((int(self._sizes.sum()) + len(self._sizes), rows.sizes[CLASS]))
        self._everything = np.ones((1, len(rows)), bool)
        shuffles = np.random.RandomState(0).random_sample((REPEATS, len(rows))).argsort(axis=1)
        self._in_fold = (shuffles[:, None] % FOLDS == np.arange(FOLDS)[:, None]).reshape(-1, len(rows))
        self._naive_votes: dict[bool, np.ndarray] = {}

    def log_joints(self, superparents: Sequence[int]) -> np.ndarray:
        """Rows by classes: log P(row, class) with that row left out; -inf where a superparent is missing."""
        return self._log_joints(superparents, self._everything, self._everything, 1)[0]

    def tested_log_joints(self, superparents: Sequence[int], tested: np.ndarray) -> np.ndarray:
        """The same for the rows at the indices `tested`, having learned only the others."""
        is_tested = np.isin(np.arange(len(self.rows)), tested)[None]
        return self._log_joints(superparents, ~is_tested, is_tested, 1)[0, tested]

    def error(self, superparents: Sequence[int]) -> float:
        """By leave-one-out."""
        return float((self._votes(superparents, by_folds=False)[0] != self.labels) @ self.shares)

    def bias_and_variance(self, superparents: Sequence[int]) -> tuple[float, float]:
        """The error of votes that agree with their row's most frequent vote, and that of the others."""
        votes = self._votes(superparents, by_folds=True)
        agreeing = (votes[:, None] == votes).sum(axis=1)
        is_central = votes == votes[agreeing.argmax(axis=0), np.arange(len(self.labels))]
        is_wrong = votes != self.labels
        bias, variance = (is_wrong & is_central).mean(axis=0), (is_wrong & ~is_central).mean(axis=0)
        return float(bias @ self.shares), float(variance @ self.shares)

    def _votes(self, superparents: Sequence[int], by_folds: bool) -> np.ndarray:
        """Repeats by rows. Naive Bayes answers where a superparent is missing, as it would in the model."""
        if by_folds:
            joints = self._log_joints(superparents, ~self._in_fold, self._in_fold, FOLDS)
        else:
            joints = self.log_joints(superparents)[None]
        votes, abstains = joints.argmax(axis=2), np.isinf(joints[:, :, 0])
        if not abstains.any():
            return votes
        if by_folds not in self._naive_votes:
            self._naive_votes[by_folds] = self._votes((), by_folds)
        return np.where(abstains, self._naive_votes[by_folds], votes)

    def _log_joints(
        self, superparents: Sequence[int], is_learned: np.ndarray, is_tested: np.ndarray, n_folds: int
    ) -> np.ndarray:
        rows, n_classes = self.rows, self.rows.sizes[CLASS]
        answered = np.arange(len(rows))[rows.complete(superparents)]
        contexts = rows.groups(superparents, answered)
        by_context = np.argsort(contexts, kind="stable")
        bounds = np.flatnonzero(np.diff(contexts[by_context], prepend=-1, append=-1))
        children = np.array([c for c in range(1, len(rows.sizes)) if c not in superparents], np.int64)
        n_cells = float(n_classes) * math.prod(float(rows.sizes[s]) for s in superparents)
        joints = np.full((len(is_learned) // n_folds, len(rows), n_classes), -np.inf)
        for split, (learned, tested) in enumerate(zip(is_learned, is_tested, strict=True)):
            weights = rows.weights * learned
            score_contexts(
                self._states,
                weights,
                tested,
                answered[by_context],
                bounds,
                children,
                self._starts,
                self._sizes,
                weights[answered].sum(),
                n_cells,
                self._counts,
                np.empty(n_classes),
                joints[split // n_folds],
            )
        return joints
