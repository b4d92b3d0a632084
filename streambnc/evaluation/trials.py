"""The last rows of a run, and how other models would have done on just those."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from streambnc.encoding.frames import Frame, read_frame
from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, join
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.figures import SMALLEST_PROBABILITY

# A trial's time goes by rows x columns x classes.
_MOST_ROWS, _FEWEST_ROWS, _MOST_WORK = 20_000, 1000, 3_000_000
_MOST_PARTS, _MOST_KEYS = 256, 1000
_N_BLOCKS, _STANDARD_ERRORS = 64, 3.5

# As the run had them; with each label on time; that, shuffled; and as in the run, less the first labels.
Order = Literal["run", "prompt", "shuffled", "late start"]
UNSEEN_IN_A_LATE_START = 3 / 8


class Outcome(NamedTuple):
    """For each scored row: the log loss (NaN if it has none), and what its own probabilities expected."""

    loss: NDArray[np.float64]
    expected: NDArray[np.float64]


class Gain(NamedTuple):
    """Two mean losses over the same rows, and how far chance alone could part them."""

    before: float
    after: float
    margin: float

    @classmethod
    def of(cls, before: NDArray[np.float64], after: NDArray[np.float64]) -> Gain:
        is_shared = ~np.isnan(before + after)
        before, after = before[is_shared], after[is_shared]
        if len(before) < _N_BLOCKS:
            return cls(math.nan, math.nan, math.inf)
        # Neighbouring rows may be alike, and the gain may wander, so noise is judged between adjacent blocks.
        blocks = [block.mean() for block in np.array_split(before - after, _N_BLOCKS)]
        noise = math.sqrt(np.mean(np.diff(blocks) ** 2) / 2 / _N_BLOCKS)
        return cls(float(before.mean()), float(after.mean()), _STANDARD_ERRORS * noise)

    @property
    def size(self) -> float:
        return self.before - self.after


class LastRows:
    """The latest predictions and labels in the order in which they came, with the losses."""

    # How labels were learned: in this order, a block at a time, or in a way that no trial can repeat.
    timing: Literal["rows", "blocks", "unknown"] = "rows"

    def __init__(self) -> None:
        # Each with, for its scored rows, the model's loss, what it expected, and the class frequencies' loss.
        self._parts: list[tuple[Batch, NDArray[np.float64]]] = []
        self._most_rows, self._n_rows = _MOST_ROWS, 0
        # The trials made on these rows. Runs over one stream may share it, to make each only once.
        self.outcomes: dict[tuple[str, Order], Outcome] = {}

    def add(
        self, batch: Batch, probabilities: NDArray[np.float64], losses: NDArray[Any], n_classes: int
    ) -> None:
        """`losses` are the scored rows', as `row_losses` gives them."""
        self.outcomes.clear()
        width = len(batch.X.columns) if isinstance(batch.X, Frame) else max(map(len, batch.X))
        self._most_rows = min(self._most_rows, max(_MOST_WORK // max(width * n_classes, 1), _FEWEST_ROWS))
        batch, n_dropped, losses = self._tail(batch, losses)
        expected = entr(probabilities[n_dropped:][batch.scored]).sum(axis=1)
        self._parts.append((batch, np.insert(losses, 1, expected, axis=1)))
        self._n_rows += len(losses)
        if len(self._parts) > _MOST_PARTS or self._n_rows > 2 * self._most_rows:
            self.joined()

    def joined(self) -> tuple[Batch, NDArray[np.float64]]:
        batches, losses = zip(*self._parts, strict=True)
        rows = replace(join(batches), is_prediction=batches[-1].is_prediction)
        rows, _, kept = self._tail(rows, np.concatenate(losses))
        self._parts, self._n_rows = [(rows, kept)], len(kept)
        return rows, kept

    def __len__(self) -> int:
        return min(self._n_rows, self._most_rows)

    def _tail(self, batch: Batch, of_scored: NDArray[Any]) -> tuple[Batch, int, NDArray[Any]]:
        """A copy, so that it neither keeps a long batch alive nor changes with the caller's arrays."""
        is_long = len(of_scored) > self._most_rows
        start = int(np.flatnonzero(batch.scored)[-self._most_rows]) if is_long else 0
        return batch.take(np.arange(start, len(batch))), start, of_scored[-self._most_rows :]


class Trials:
    """Runs untrained copies of models over a run's last rows."""

    def __init__(self, last_rows: LastRows) -> None:
        events, losses = last_rows.joined()
        self.events = replace(events, X=_as_table(events.X))
        self.actual, self.baseline = Outcome(losses[:, 0], losses[:, 1]), losses[:, 2]
        self.n_rows, self.is_late = len(losses), not events.scored.all()
        rows = self.events.take(np.flatnonzero(events.scored))
        self.rows = replace(rows, weights=np.ones(self.n_rows), ago=None) if self.is_late else rows
        self._outcomes, self.timing = last_rows.outcomes, last_rows.timing

    def run(self, model: Any, order: Order = "run") -> Outcome:
        key = repr(model), order
        if key not in self._outcomes:
            self._outcomes[key] = self.outcome(model, self._ordered(order))
        return self._outcomes[key]

    def outcome(self, model: Any, batch: Batch) -> Outcome:
        classes, copy = ClassCodes(), learners.fresh_copy(model, np.random.default_rng(0))
        truth, scored = classes.encode(batch.y), np.flatnonzero(batch.scored)
        parts = []
        for run in batch.runs():
            if run.is_unlearned:
                learners.unlearn(copy, run)
            elif self.timing == "blocks":
                given = learners.predict_then_learn(copy, run, classes, in_blocks=True)
                parts.append(np.zeros((len(run), len(classes))))
                parts[-1][:, given.columns] = given.probabilities
            elif run.scored.any() or run.weights.any():
                answers = learners.answer_then_learn(
                    copy, run, classes, False, votes=False, probabilities=True
                )
                parts.append(answers.probabilities[:, 0])
        probabilities = np.concatenate(parts)
        of_truth = probabilities[np.arange(len(scored)), truth[scored]]
        first_learned, learned = np.full(len(classes), len(batch)), np.flatnonzero(batch.weights > 0)
        np.minimum.at(first_learned, truth[learned], learned)
        loss = -np.log(np.maximum(of_truth, SMALLEST_PROBABILITY))
        return Outcome(
            np.where(scored > first_learned[truth[scored]], loss, np.nan), entr(probabilities).sum(axis=1)
        )

    def _ordered(self, order: Order) -> Batch:
        if order == "shuffled":
            return self.rows.take(np.random.default_rng(0).permutation(self.n_rows))
        if order == "late start":
            weights = self.events.weights.copy()
            learned = np.flatnonzero(weights > 0)
            weights[learned[: int(UNSEEN_IN_A_LATE_START * len(learned))]] = 0
            return replace(self.events, weights=weights)
        return self.rows if order == "prompt" else self.events


def _as_table(X: Frame | list[dict[Any, Any]]) -> Frame | list[dict[Any, Any]]:
    """Dicts stay as they are if they have too many keys between them."""
    if isinstance(X, Frame):
        return X
    names = list(dict.fromkeys(name for row in X for name in row))
    if len(names) > _MOST_KEYS:
        return X
    cells = np.fromiter((row.get(name) for row in X for name in names), object).reshape(len(X), len(names))
    return Frame(dict(zip(names, read_frame(cells).columns.values(), strict=True)), len(X))
