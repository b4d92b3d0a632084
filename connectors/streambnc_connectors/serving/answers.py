"""One model's answers to rows."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

from streambnc import protocol
from streambnc.values.options import ReadOptions
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.predicting import Threshold
from streambnc_connectors.pipeline.reasons import explain_row
from streambnc_connectors.pipeline.stamps import Stamp
from streambnc_connectors.serving.request_rows import Row, RowReader

# A row, its probabilities, and the message for the client.
Answer = tuple[Row, dict[Hashable, float], dict[str, Any]]


class Served:
    """A model with the reader of its columns. A request keeps the one that it began with."""

    def __init__(self, model: Any, stamp: Stamp, options: ReadOptions, threshold: Threshold | None) -> None:
        self.stamp, self._fields = stamp, stamp.fields()
        self.model, self.summary = model, protocol.summary_of(model)
        self.reader = RowReader(options, is_sparse=protocol.is_sparse(model))
        classes = list(self.summary.classes)
        self.threshold = threshold and threshold.among(classes)
        self._n_plain_classes = len(classes) if class_names(classes) == classes else -1

    def saved_as(self, stamp: Stamp) -> Served:
        twin = copy.copy(self)
        twin.stamp, twin._fields = stamp, stamp.fields()
        return twin

    def warm_up(self) -> None:
        """Go every way that a request can, so that none waits for an import or the compiler."""
        unusual = dict.fromkeys(self.reader.options.column_types) | {"": [None]}
        (row,) = self.reader.read([unusual], is_array=False)
        self.answer(row, n_reasons=1)

    def answer(self, row: Row, n_reasons: int, probabilities: dict[Any, float] | None = None) -> Answer:
        """`probabilities` are the model's, if it has been asked already."""
        if probabilities is None:
            probabilities = self.model.predict_proba_one(row)
        if self.threshold is None:
            prediction = max(probabilities, key=probabilities.__getitem__, default=None)
        else:
            prediction = self.threshold.choose_one(probabilities)
        named = probabilities
        if len(probabilities) != self._n_plain_classes:  # not all text, or one has been learned since
            named = dict(zip(class_names(list(probabilities)), probabilities.values(), strict=True))
        message = {"prediction": prediction, "probabilities": named, "model_rows": self.model.n_rows}
        message |= self._fields
        if n_reasons:
            message |= explain_row(self.model, row, prediction, probabilities, n_reasons)
        return row, probabilities, message

    def answer_many(self, records: list[Any], is_array: bool, n_reasons: int) -> list[Answer]:
        rows = enumerate(zip(records, self.reader.read(records, is_array=is_array), strict=True))
        return [
            self.answer_record(record, row, n_reasons, i if is_array else None) for i, (record, row) in rows
        ]

    def answer_record(self, record: Any, row: Row, n_reasons: int, index: int | None = None) -> Answer:
        unknown = self.reader.unknown_keys(record, index)
        answer = self.answer(row, n_reasons)
        if unknown:
            answer[2]["unknown_keys"] = unknown
        return answer
