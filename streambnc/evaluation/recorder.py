"""A tracker that keeps each row's prediction, for a backtest."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc import protocol
from streambnc._kernels import metrics as kernels
from streambnc.evaluation.batch import Batch
from streambnc.evaluation.figures import SMALLEST_PROBABILITY, Predictions
from streambnc.evaluation.totals import Totals, exact_areas
from streambnc.evaluation.tracker import Tracker
from streambnc.scoring.scores import Scores


class Recorder(Tracker):
    """Its memory grows with the rows. A model that has learned already only predicts, as its file would."""

    def __init__(self, model: Any, **settings: Any) -> None:
        self.is_saved = protocol.has_engine(model) and model.n_rows > 0
        unfit: dict[str, Any] = {"bias_variance": False, "diagnose": False} if self.is_saved else {}
        super().__init__(model, **settings | unfit)
        self._n_learned = model.n_rows if self.is_saved else 0
        self._marks: list[NDArray[np.float64]] = []
        self._answers: list[tuple[Predictions, NDArray[np.int64]]] = []
        self._areas: dict[str, float | None] = {}

    @property
    def was_predicted(self) -> NDArray[np.bool_]:
        """For each scored row."""
        return np.concatenate([np.zeros(0, bool), *(m[:, kernels.UNPREDICTED] == 0 for m in self._marks)])

    def narrow(self, is_kept: NDArray[np.bool_]) -> None:
        """Have every figure cover just these of the scored rows, and keep those rows' results.

        The others count as unpredicted, so that the history still goes by the rows of the stream.
        """
        self._clear()
        self._settled, start = Totals(), 0
        for marks in self._marks:
            is_out = ~is_kept[start : (start := start + len(marks))]
            marks[is_out, kernels.CONFIDENCE :] = 0
            marks[is_out, kernels.PREDICTED], marks[is_out, kernels.UNPREDICTED] = -1, 1
            super()._count(marks)
        wanted = [kernels.TRUTH, kernels.PREDICTED, kernels.LOSS, kernels.MAJORITY_LOSS]
        columns = np.concatenate([marks[:, wanted] for marks in self._marks])[is_kept].T
        order, self._marks = self._classes.order(), []
        self.truth, self.chosen = np.argsort(order)[columns[:2].astype(int)]
        self.losses, self.majority_losses = columns[2:]
        classes = [self._classes.labels[code] for code in order]
        parts = [
            Scores([self._classes.labels[code] for code in each.columns], each.probabilities)
            for each, _ in self._answers
        ]
        probabilities = Scores.joined(parts, classes, with_votes=False).probabilities[is_kept]
        self.scores = Scores(classes, np.maximum(probabilities, SMALLEST_PROBABILITY))  # as they are scored
        self.model_rows = np.concatenate([n_rows for _, n_rows in self._answers])[is_kept]
        self._answers = []
        if (positive := self._positive_code()) is not None:
            place = order.index(positive)
            self._areas = exact_areas(self.truth == place, self.scores.probabilities[:, place])

    def summary(self) -> dict[str, Any]:
        return super().summary() | self._areas

    def _answer(self, batch: Batch) -> Predictions:
        if self.is_saved:
            scores = protocol.score(self.model, batch.X)
            answers = Predictions.of(scores.probabilities, scores.classes, self._classes)
        else:
            answers = super()._answer(batch)
        learns = (batch.weights > 0) * (not self.is_saved)
        n_rows, rows = self._n_learned + np.cumsum(learns) - learns, batch.scored
        self._n_learned += int(learns.sum())
        if rows.any():
            kept = Predictions(answers.predicted[rows], answers.probabilities[rows], answers.columns)
            self._answers.append((kept, n_rows[rows]))
        return answers

    def _count(self, marks: NDArray[np.float64]) -> None:
        super()._count(marks)
        self._marks.append(marks)
