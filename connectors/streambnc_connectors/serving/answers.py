"""One model's answers to rows."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from streambnc import protocol
from streambnc_connectors.predicting import Threshold, as_learned
from streambnc_connectors.serving.rows import Row, RowReader
from streambnc_connectors.values import ReadOptions
from streambnc_connectors.values.labels import class_names


class Served:
    """A model with the reader of its columns. A request keeps the one that it began with."""

    def __init__(self, model: Any, given: ReadOptions, threshold: Threshold | None = None) -> None:
        if threshold is not None:
            threshold.check(model.classes)
        self.model, self._threshold = model, threshold
        self.reader = RowReader(as_learned(model, given))
        self.summary = protocol.summary_of(model)
        self._names, self._n_rows = class_names(model.classes), model.n_rows
        self._is_text = self._names == model.classes

    def warm_up(self) -> None:
        """Go every way that a request can, so that none waits for an import or the compiler."""
        unusual = dict.fromkeys(self.reader.options.column_types) | {"": [None]}
        (row,) = self.reader.read([unusual], is_array=False)
        self.answer(row, n_reasons=1)

    def answer(self, row: Row, n_reasons: int = 0) -> tuple[dict[str, Any], dict[Hashable, float]]:
        """The message that the Kafka predictor would send, and the probabilities by class."""
        probabilities = self.model.predict_proba_one(row)
        if self._threshold is None:
            prediction = max(probabilities, key=probabilities.__getitem__)
        else:
            prediction = self._threshold.choose_one(probabilities)
        named = (
            probabilities if self._is_text else dict(zip(self._names, probabilities.values(), strict=True))
        )
        message = {"prediction": prediction, "probabilities": named, "model_rows": self._n_rows}
        if n_reasons:
            message |= self._reasons(row, prediction, n_reasons)
        return message, probabilities

    def _reasons(self, row: Row, prediction: Hashable, n_reasons: int) -> dict[str, Any]:
        return {}
