"""Predictions, and their sinks for CSV, JSON Lines and Parquet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.class_names import class_names, spelt
from streambnc_connectors.pipeline.reasons import Why
from streambnc_connectors.pipeline.sinks import FileSink, Sink, StreamSink
from streambnc_connectors.pipeline.source import Reject

PREDICTION = "prediction"
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_UNSUPPORTED = ".xlsx .xls .ods .arff .avro .orc .arrow .feather .xz .zip .sbnc"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_LINES_AT_A_TIME = 20_000

# A spreadsheet runs a cell that starts so, unless it is a plain number or only signs, like the label "+".
_FORMULA = r"^[\t\r]|^[\s\x{FEFF}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"
_NOT_FORMULA = r"^[+\-]*$|^[+\-]?(\d+[.,]?\d*|\.\d+)([eE][+\-]?\d+)?$"
_CONTROL = r"\p{Cc}|[^\P{Cf}\x{200C}\x{200D}]"  # but for the joiners, as in `harmless`


@dataclass
class Predictions:
    """For each row: the kept columns, an index into `classes` or -1, and a probability for each class."""

    kept: dict[str, pa.ChunkedArray]
    classes: list[Any]
    chosen: np.ndarray
    probabilities: np.ndarray
    model_rows: int | list[int]
    keys: list[bytes | None] | None = None
    # How many reasons were asked for, and those of each row.
    n_reasons: int = 0
    why: Sequence[Why] = ()
    # Why each bad row has no prediction, by its place. With None, a table has no column for it.
    errors: dict[int, str] | None = None

    @classmethod
    def empty(cls, kept: Sequence[str], classes: Sequence[Any], n_reasons: int = 0) -> Predictions:
        """No rows, which still tell a table its columns."""
        columns = {name: pa.chunked_array([], pa.string()) for name in kept}
        return cls(columns, list(classes), np.empty(0, int), np.empty((0, len(classes))), 0, None, n_reasons)

    def with_rejects(self, rejects: Sequence[Reject], first_row: int = 0) -> Predictions:
        """With an empty prediction where each bad row stood. These begin at `first_row` of their chunk."""
        if not rejects:
            return replace(self, errors={})
        n_good, before = len(self.chosen), [each.row - first_row for each in rejects]
        order = np.insert(np.arange(n_good), before, n_good + np.arange(len(rejects)))

        def merged(good: Sequence[Any], bad: Sequence[Any]) -> list[Any]:
            return list(map([*good, *bad].__getitem__, order.tolist()))

        def kept(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
            cells = pa.array([(each.kept or {}).get(name) for each in rejects], pa.string())
            return pa.chunked_array([*column.cast(pa.string()).chunks, cells]).take(order)

        return replace(
            self,
            kept={name: kept(name, column) for name, column in self.kept.items()},
            chosen=np.insert(self.chosen, before, -1),
            probabilities=np.insert(self.probabilities, before, 0.0, axis=0),
            keys=merged(self.keys or [None] * n_good, [each.key for each in rejects]),
            why=merged(self.why, [{"against": None, "reasons": []}] * len(rejects)) if self.n_reasons else (),
            errors={
                place + n: each.reason for n, (place, each) in enumerate(zip(before, rejects, strict=True))
            },
        )

    @property
    def error_name(self) -> str:
        return "prediction_error" if "error" in self.kept else "error"

    def messages(self) -> Iterator[tuple[bytes | None, bytes]]:
        """One JSON object for each row, under the key of the message that it answers."""
        explaining = ["against", "reasons"] if self.n_reasons else []
        _check_names([*self.kept, PREDICTION, "probabilities", "model_rows", *explaining])
        classes, names = self.classes, class_names(self.classes)
        kept = {name: column.to_pylist() for name, column in self.kept.items()}
        rows = zip(self.chosen.tolist(), self.probabilities.tolist(), strict=True)
        model_rows = np.broadcast_to(self.model_rows, len(self.chosen)).tolist()
        for row, (chosen, probabilities) in enumerate(rows):
            message = {name: values[row] for name, values in kept.items()}
            message[PREDICTION] = classes[chosen] if chosen >= 0 else None
            message["probabilities"] = dict(zip(names, probabilities, strict=True)) if chosen >= 0 else {}
            message["model_rows"] = model_rows[row]
            if explaining:
                message |= self.why[row]
            if self.errors and row in self.errors:
                message[self.error_name] = self.errors[row]
            yield self.keys[row] if self.keys else None, orjson.dumps(message, default=str)


def prediction_file(path: str | None, *, raw_cells: bool = False) -> Sink:
    """A new file in the format that its name says, or CSV on standard output."""
    if path is None or path == "-":
        return CsvSink(None, ",", raw_cells)
    place = locate(path)
    name = Path(place.name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix
    if suffix in _UNSUPPORTED.split():
        raise RunError(f"cannot write predictions as {suffix}; name a .csv, .tsv, .jsonl or .parquet file")
    if suffix in (".parquet", ".pq"):
        return ParquetSink(place)
    if suffix in JSON_SUFFIXES:
        return StreamSink(place)
    return CsvSink(place, "\t" if suffix == ".tsv" else ",", raw_cells)


class StagedSink(FileSink):
    """Gives a position to a sink that has none, by keeping JSON Lines and copying them there at the end.

    The columns are those of the last write, since classes may come on the way.
    """

    def __init__(self, target: Sink, lines: str | Path) -> None:
        super().__init__(lines, "predictions")
        self._target, self._last = target, Predictions.empty((), ())

    def write(self, records: Any) -> None:
        super().write(records)
        self._last = records

    def finish(self) -> None:
        with closing(self._target), self._path.open("rb") as lines:
            while messages := [orjson.loads(line) for line in islice(lines, _LINES_AT_A_TIME)]:
                self._target.write(self._parsed(messages))

    def _parsed(self, messages: list[dict[str, Any]]) -> Predictions:
        classes = self._last.classes
        names, places = class_names(classes), {label: place for place, label in enumerate(classes)}
        return Predictions(
            {
                name: pa.chunked_array([[m.get(name) for m in messages]], pa.string())
                for name in self._last.kept
            },
            classes,
            np.array([places.get(message[PREDICTION], -1) for message in messages]),
            np.array([[message["probabilities"].get(name, 0.0) for name in names] for message in messages]),
            [message["model_rows"] for message in messages],
        )


class _Columns:
    """A table's columns cannot change, so a class that a newer model brings gets no probability column."""

    def __init__(self) -> None:
        self._classes: list[Any] | None = None

    def of(self, predictions: Predictions, text: Callable[[pa.Array], pa.Array] | None = None) -> pa.Table:
        classes = predictions.classes
        self._classes = self._classes or classes
        names = [*predictions.kept, PREDICTION, *(f"p_{name}" for name in class_names(self._classes))]
        as_cells = text or (lambda column: column)
        reasons = _reason_columns(predictions, as_cells)
        if (errors := predictions.errors) is not None:
            places = np.full(len(predictions.chosen), len(errors))
            places[list(errors)] = np.arange(len(errors))
            causes = as_cells(pa.array([*errors.values(), None], pa.string()))
            reasons[predictions.error_name] = causes.take(places)
        _check_names([*names, *reasons])
        kept, labels = list(predictions.kept.values()), _label_array(classes)
        if text is not None:
            kept, labels = [text(column) for column in kept], text(labels)
        zeros = np.zeros(len(predictions.chosen))
        by_class = dict(zip(classes, predictions.probabilities.T, strict=True))
        gaps = predictions.chosen < 0 if predictions.chosen.min(initial=0) < 0 else None
        probabilities = [pa.array(by_class.get(label, zeros), mask=gaps) for label in self._classes]
        chosen = labels.take(pa.array(predictions.chosen, mask=gaps))
        columns = [*kept, chosen, *probabilities, *reasons.values()]
        return pa.table(columns, names=[*names, *reasons])


def _reason_columns(predictions: Predictions, text: Callable[[pa.Array], pa.Array]) -> dict[str, pa.Array]:
    """A column holds the values of several features, so they are text."""
    if not predictions.n_reasons:
        return {}
    codes = {label: code for code, label in enumerate(predictions.classes)}
    against = pa.array([codes.get(why["against"]) for why in predictions.why], pa.int64())
    columns = {"against": text(_label_array(predictions.classes).take(against))}
    for rank in range(predictions.n_reasons):
        reasons: list[Any] = [
            why["reasons"][rank] if rank < len(why["reasons"]) else {} for why in predictions.why
        ]
        values = [None if each.get("value") is None else spelt(each["value"]) for each in reasons]
        name = f"reason_{rank + 1}"
        columns[name] = text(pa.array([each.get("feature") for each in reasons], pa.string()))
        columns[f"{name}_value"] = text(pa.array(values, pa.string()))
        sizes = [each.get("log_odds", 0.0) for each in reasons]
        columns[f"{name}_log_odds"] = pa.array(sizes, pa.float64(), mask=predictions.chosen < 0)
    return columns


class CsvSink(StreamSink):
    """Cells are quoted only where they must be, which pyarrow's writer cannot do."""

    def __init__(self, place: Path | Address | None, delimiter: str, raw_cells: bool) -> None:
        super().__init__(place)
        self._delimiter, self._raw_cells = delimiter, raw_cells
        self._terminal = place is None and sys.stdout.isatty()
        self._columns, self._has_header = _Columns(), False

    def write(self, records: Predictions) -> None:
        table = self._columns.of(records, self._cells)
        if not self._has_header:
            header = self._delimiter.join(self._cells(pa.array(table.column_names)).to_pylist())
            self._send(f"{header}\n".encode())
            self._has_header = True
        if table.num_rows:
            cells = [column.cast(pa.string()).fill_null("") for column in table.columns]
            lines = pc.binary_join_element_wise(*cells, self._delimiter).combine_chunks()
            self._send(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer())
            self._send(b"\n")

    def _cells(self, values: pa.Array) -> pa.Array:
        cells = _as_text(values).fill_null("")
        if not self._raw_cells:
            is_formula = pc.and_not(_matches(cells, _FORMULA), _matches(cells, _NOT_FORMULA))
            cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
        if self._terminal:
            cells = pc.replace_substring_regex(cells, _CONTROL, "\N{REPLACEMENT CHARACTER}")
        # A semicolon too: where it is the list separator, a spreadsheet would start a new cell there.
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(_matches(cells, '[",;\t\r\n]'), quoted, cells)


class ParquetSink(StreamSink):
    """It can be read only once it is closed."""

    def __init__(self, place: Path | Address) -> None:
        super().__init__(place)
        self._name, self._columns = place.name, _Columns()
        self._writer: Any = None

    def write(self, records: Predictions) -> None:
        import pyarrow.parquet

        table = self._columns.of(records)
        if self._writer is None:
            self._writer = pyarrow.parquet.ParquetWriter(self._opened(), table.schema)
        try:
            self._writer.write_table(table.cast(self._writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise RunError(f"a column changed its type, which {self._name} cannot hold: {error}") from error

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        super().close()


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, pattern)


def _as_text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, structs and bytes
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())


def _label_array(classes: list[Any]) -> pa.Array:
    kinds = set(map(type, classes))
    if kinds in ({bool}, {str}) or (kinds <= {int, float} and all(abs(label) < 2**53 for label in classes)):
        return pa.array(classes)
    return pa.array(class_names(classes))


def _check_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        clash = next(name for name in names if names.count(name) > 1)
        raise RunError(f"cannot keep the column {clash!r}: the output has one of that name already")
