"""Scoring a batch on the executors, into figures that the driver's `Tracker` merges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from streambnc import protocol
from streambnc.distributed.shards import Rows
from streambnc.evaluation import Figures, Tracker
from streambnc.evaluation.batch import read_batch
from streambnc.evaluation.rolling import vote_marks
from streambnc.evaluation.running_split import RunningSplit
from streambnc_connectors.spark.models import packed, unpacked


@dataclass
class PartScores:
    """The figures of some partitions, and the bias and variance of the replicas if there are any."""

    figures: Figures
    split: RunningSplit

    def add(self, other: PartScores) -> None:
        self.figures.merge(other.figures, parallel=True)
        self.split.merge(other.split, parallel=True)

    def add_to(self, tracker: Tracker) -> None:
        tracker.merge(self.figures)
        if tracker.bias_variance is not None:
            tracker.bias_variance.splits["zero_one"].merge(self.split)


@dataclass(frozen=True)
class ScoringTask:
    """What an executor needs to score rows: the model and its replicas as they stand, and the baselines."""

    models: list[bytes]
    baselines: Figures

    @classmethod
    def of(cls, tracker: Tracker | None) -> ScoringTask | None:
        """None for an empty model, which has no predictions. Likewise for replicas."""
        if tracker is None or not tracker.model.n_rows:
            return None
        replicas = tracker.replicas if all(replica.n_rows for replica in tracker.replicas) else []
        return cls([packed(model, replay=False) for model in (tracker.model, *replicas)], tracker.branch())


class PartScorer:
    """Scores the chunks of one partition. No model learns."""

    def __init__(self, task: ScoringTask) -> None:
        self._models: list[Any] = [unpacked(model, "the model") for model in task.models]
        split = RunningSplit("zero_one", task.baselines.window, len(task.models) - 1)
        self.scores = PartScores(task.baselines.branch(), split)

    def score(self, rows: Rows) -> None:
        batch, (model, *replicas) = read_batch(*rows), self._models
        scores = protocol.score(model, batch.X)
        self.scores.figures.record(batch.y, scores.probabilities, scores.classes)
        if replicas:
            self.scores.split.add(vote_marks(replicas, batch))
