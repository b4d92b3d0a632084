"""The label join of a server, which also keeps the type that each column had when it first came."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.values.faults import shown
from streambnc.values.limits import check_width
from streambnc.values.options import ReadOptions
from streambnc.values.reading import from_stored
from streambnc.values.sources import label_type
from streambnc_connectors.errors import RunError
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.resuming import chosen_options, model_changes
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.request_rows import Row, RowReader, request_options

_LABEL_SHAPE = 'a label is an object like {"key": "e1", "label": "fraud"}'
LONGEST_KEY = 256


class ServerJoin(LabelJoin):
    """`model` starts a new file. A saved model must have its settings, unless it is None."""

    def __init__(self, model: Any, checkpoints: Checkpoints, given: ReadOptions, **settings: Any) -> None:
        self.checkpoints, self._given = checkpoints, given
        # As in `TableReader.state`. They are noted with the events, which may be ahead of the model's file.
        self._columns: list[list[Any]] = []
        # The server watches every row, also those that come without a key.
        self.served_features: Callable[[], dict[str, Any]] = dict
        super().__init__(model, checkpoints, **settings)
        self._label_reader = 0, RowReader(ReadOptions(missing=self.options().missing), takes_new=True)
        self._reader = self._new_reader()
        if self.model.n_rows and not checkpoints.in_use:  # one that was learned elsewhere can be followed now
            self._checkpoint_now()

    def options(self) -> ReadOptions:
        return request_options(self.model, self._given, self._record)

    def remember_positive(self, label: Any) -> None:
        """The scores are of this class from now on, and so is a later --threshold, whatever classes come."""
        self.model.metadata["positive"] = label
        if self.tracker is not None:
            self.tracker.positive = label

    def read_events(self, records: list[Any], is_array: bool) -> tuple[list[Row], bool]:
        """The rows, and whether they have brought new columns."""
        if self._reader.is_sparse != protocol.is_sparse(self.model):
            self._reader = self._new_reader()
        found: list[list[Any]] = []
        rows = self._reader.read(records, is_array=is_array, found=found)
        if found:
            names = [*self._reader.options.column_types, *(name for name, *_ in found)]
            try:
                check_width(len(names))
                protocol.check_features(self.model, names)
            except DataError as error:
                raise Refusal(422, str(error)) from None
            self._columns += found
            self._keep_columns()
            with self._storing():
                self._store.note("columns", self._columns)
            self._reader = self._new_reader()
        return rows, bool(found)

    def read_labels(self, records: list[Any], is_array: bool) -> tuple[list[Any], list[Any]]:
        """The keys and the labels, which are read as a column of the classes would be: "1" may be 1."""
        classes = self.model.classes
        if len(classes) != self._label_reader[0]:
            options = replace(self._label_reader[1].options, column_types={"label": label_type(classes)})
            self._label_reader = len(classes), RowReader(options)
        for index, record in enumerate(records):
            if fault := _shape_fault(record):
                raise Refusal(422, f"row {index}: {fault}" if is_array else fault)
        rows = self._label_reader[1].read([{"label": each["label"]} for each in records], is_array=is_array)
        for index, row in enumerate(rows):
            if "label" not in row:
                fault = f"{shown(str(records[index]['label']))} means missing, so it is no label"
                raise Refusal(422, f"row {index}: {fault}" if is_array else fault)
        return [record["key"] for record in records], [row["label"] for row in rows]

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        if saved is not None and model is not None and (changes := model_changes(saved, model, [])):
            raise RunError(
                f"the saved model has other settings: {'; '.join(changes)}. Leave out --model, --set and "
                "--nominal, or name a new file"
            )
        record = RunRecord.of(model if saved is None else saved)
        if record is None:
            return RunRecord({"kind": "serve"}, chosen_options(self._given))
        if saved is not None:
            return record
        values = (record.position or {}).get("values")  # a new run, which reads columns as the earlier did
        reading = record.reading | chosen_options(self._given)
        return RunRecord({"kind": "serve"}, reading, record.target, position=values and {"values": values})

    def _watched(self) -> dict[str, Any]:
        return {**super()._watched(), "features": self.served_features()}

    def _read_notes(self) -> None:
        self._columns = self._store.read("columns") or []
        self._keep_columns()

    def _new_reader(self) -> RowReader:
        return RowReader(self.options(), takes_new=True, is_sparse=protocol.is_sparse(self.model))

    def _keep_columns(self) -> None:
        columns = protocol.columns_of(self.model)
        columns.commit(columns.settled_by(from_stored(self._columns)))


def key_fault(key: Any) -> str | None:
    if type(key) not in (str, int) or key == "":
        return f"a key must be text or a whole number, not {shown(str(key))}"
    return f"a key may have {LONGEST_KEY} characters at most" if len(str(key)) > LONGEST_KEY else None


def _shape_fault(record: Any) -> str | None:
    if type(record) is not dict:
        return _LABEL_SHAPE
    for field in ("key", "label"):
        if record.get(field) is None:
            return f"there is no {field}; {_LABEL_SHAPE}"
    if type(record["label"]) in (list, dict):
        return "a label must be text, a number or a boolean"
    return key_fault(record["key"])
