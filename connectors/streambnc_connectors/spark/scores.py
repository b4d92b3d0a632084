"""Scoring a batch on the executors, into sums that a `Tracker` on the driver takes up."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streambnc import protocol
from streambnc._kernels.metrics import N_MARKS, PREDICTED, RIGHT, TRUTH
from streambnc.distributed.shards import Rows
from streambnc.evaluation import Tracker, learners
from streambnc.evaluation.batch import read_batch
from streambnc.evaluation.classes import NO_CLASS, ClassCodes
from streambnc.evaluation.decomposition import count_votes
from streambnc.evaluation.totals import Totals
from streambnc_connectors.spark.model_files import packed, unpacked


@dataclass
class PartialMetrics:
    """Sums over scored rows, and the marks of at most `window` rows from the ends of their partitions."""

    window: int
    classes: ClassCodes
    totals: Totals = field(default_factory=Totals)
    recent: np.ndarray = field(default_factory=lambda: np.empty((0, N_MARKS)))
    # The same two for the replicas' votes, as `count_votes` lays them out.
    vote_totals: np.ndarray | None = None
    recent_votes: np.ndarray | None = None

    def add(self, other: PartialMetrics) -> None:
        if not other.totals.n_rows:
            return
        share = other.totals.n_rows / (self.totals.n_rows + other.totals.n_rows)
        self.recent = self._mixed(self.recent, other.add_to(self.totals, self.classes), share)
        if self.vote_totals is None or self.recent_votes is None:
            self.vote_totals, self.recent_votes = other.vote_totals, other.recent_votes
        elif other.recent_votes is not None:
            self.vote_totals = self.vote_totals + other.vote_totals
            self.recent_votes = self._mixed(self.recent_votes, other.recent_votes, share)

    def _mixed(self, ours: np.ndarray, theirs: np.ndarray, their_share: float) -> np.ndarray:
        n_theirs = min(len(theirs), max(round(self.window * their_share), self.window - len(ours)))
        n_ours = min(len(ours), self.window - n_theirs)
        return np.concatenate([ours[len(ours) - n_ours :], theirs[len(theirs) - n_theirs :]])

    def add_to(self, totals: Totals, classes: ClassCodes) -> np.ndarray:
        """Add the sums to others, and return the recent marks with those others' class codes."""
        codes = np.array([*map(classes.code, self.classes.labels), NO_CLASS])
        totals.add(np.empty((0, N_MARKS)), len(classes))
        totals.sums += self.totals.sums
        totals.calibration += self.totals.calibration
        totals.odds += self.totals.odds  # used only with two classes, whose codes then agree
        totals.by_class[codes[: len(self.totals.by_class)]] += self.totals.by_class
        held = np.flatnonzero(codes[: len(self.totals.confusion)] < len(totals.confusion))
        totals.confusion[np.ix_(codes[held], codes[held])] += self.totals.confusion[np.ix_(held, held)]
        recent = self.recent.copy()
        recent[:, [TRUTH, PREDICTED]] = codes[recent[:, [TRUTH, PREDICTED]].astype(int)]
        return recent


@dataclass(frozen=True)
class ScoringTask:
    """What an executor needs to score rows: the models as they stand, and the tracker's baselines."""

    model: bytes
    replicas: list[bytes]
    window: int
    labels: list[Any]
    class_weights: np.ndarray
    baselines: np.ndarray


class BatchTracker(Tracker):
    """A tracker whose rows are scored elsewhere, a batch at a time."""

    @property
    def replicas(self) -> list[Any]:
        return [] if self.bias_variance is None else self.bias_variance._replicas

    def scoring(self) -> ScoringTask | None:
        """None for an empty model, or a whole first batch would count as wrong. Likewise for replicas."""
        if not self.model.n_rows:
            return None
        replicas = self.replicas if all(replica.n_rows for replica in self.replicas) else []
        labels = ClassCodes([*self._classes.labels, *self.model.classes]).labels
        models = [packed(model, replay=False) for model in (self.model, *replicas)]
        return ScoringTask(models[0], models[1:], self.window, labels, self._class_weights, self._baselines)

    def take_up(self, marks: PartialMetrics) -> None:
        n_rows = marks.totals.n_rows
        if not n_rows:
            return
        recent = marks.add_to(self._totals, self._classes)
        self._recent.extend(recent)
        self._history.extend(_evenly(marks.totals.sums[RIGHT:], n_rows))
        self._class_weights = self._totals.by_class[:, 0].astype(float)
        self._baselines[:] = self._class_weights.argmax(), recent[-1, TRUTH]
        split, votes = self.bias_variance, marks.recent_votes
        if split is not None and votes is not None and marks.vote_totals is not None:
            split._ledgers["zero_one"].add_sums(marks.vote_totals, n_rows, votes)


def _evenly(sums: np.ndarray, n_rows: int) -> np.ndarray:
    return np.broadcast_to(sums / n_rows, (n_rows, len(sums)))


class Marker(Tracker):
    """Scores the chunks of one partition. No model learns."""

    def __init__(self, scoring: ScoringTask) -> None:
        super().__init__(unpacked(scoring.model, "the model"), scoring.window)
        self._classes = ClassCodes(scoring.labels)
        self._class_weights, self._baselines = scoring.class_weights.copy(), scoring.baselines.copy()
        self._replicas = [unpacked(replica, "a replica") for replica in scoring.replicas]
        self._vote_totals: np.ndarray | None = None
        self._recent_votes: np.ndarray | None = None

    def mark(self, rows: Rows) -> None:
        batch = read_batch(*rows)
        scores = protocol.score(self.model, batch.X)
        self.record(batch.y, scores.probabilities, scores.classes)
        if self._replicas:
            unlearned = replace(batch, weights=np.zeros(len(batch)))
            votes = [
                learners.answer_then_learn(each, unlearned, self._classes, True).votes
                for each in self._replicas
            ]
            counts = count_votes(votes, self._classes.encode(batch.y), len(self._classes), "paper")
            self._vote_totals = counts.sum(axis=0) + (0 if self._vote_totals is None else self._vote_totals)
            earlier = counts[:0] if self._recent_votes is None else self._recent_votes
            self._recent_votes = np.concatenate([earlier, counts[-self.window :]])[-self.window :]

    def marks(self) -> PartialMetrics:
        recent = self._recent.rows()
        return PartialMetrics(
            self.window, self._classes, self._totals, recent, self._vote_totals, self._recent_votes
        )
