"""Predictions as CSV, JSON Lines or Parquet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.class_names import class_names, spelt
from streambnc_connectors.pipeline.predicting import Destination, Predictions

PREDICTION = "prediction"
_COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_UNSUPPORTED = (
    ".xlsx",
    ".xls",
    ".ods",
    ".arff",
    ".avro",
    ".orc",
    ".arrow",
    ".feather",
    ".xz",
    ".zip",
    ".sbnc",
)

# A spreadsheet runs a cell that starts so, unless it is a plain number or only signs, like the label "+".
_FORMULA = r"^[\t\r]|^[\s\x{FEFF}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]"
_NOT_FORMULA = r"^[+\-]*$|^[+\-]?(\d+[.,]?\d*|\.\d+)([eE][+\-]?\d+)?$"
_CONTROL = r"[\p{Cc}\p{Cf}]"


def open_destination(path: str | None, *, raw_cells: bool = False) -> Destination:
    """A file in the format that its name says, or CSV on standard output."""
    if path is None or path == "-":
        return CsvDestination(_Output(None), raw_cells=raw_cells, terminal=sys.stdout.isatty())
    place = locate(path)
    name = Path(place.name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix
    if suffix in _UNSUPPORTED:
        raise RunError(f"cannot write predictions as {suffix}; name a .csv, .tsv, .jsonl or .parquet file")
    if suffix in (".parquet", ".pq"):
        return ParquetDestination(place)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return JsonLinesDestination(_Output(place))
    return CsvDestination(_Output(place), delimiter="\t" if suffix == ".tsv" else ",", raw_cells=raw_cells)


def as_messages(predictions: Predictions) -> Iterator[bytes]:
    """One JSON object for each row."""
    explaining = ["against", "reasons"] if predictions.n_reasons else []
    _check_names([*predictions.kept, PREDICTION, "probabilities", "model_rows", *explaining])
    classes, names = predictions.classes, class_names(predictions.classes)
    kept = {name: column.to_pylist() for name, column in predictions.kept.items()}
    rows = zip(predictions.chosen.tolist(), predictions.probabilities.tolist(), strict=True)
    model_rows = np.broadcast_to(predictions.model_rows, len(predictions.chosen)).tolist()
    for row, (chosen, probabilities) in enumerate(rows):
        message = {name: values[row] for name, values in kept.items()}
        message[PREDICTION] = classes[chosen] if chosen >= 0 else None
        message["probabilities"] = dict(zip(names, probabilities, strict=True)) if chosen >= 0 else {}
        message["model_rows"] = model_rows[row]
        if explaining:
            message |= predictions.why[row]
        yield orjson.dumps(message, default=str)


class _Output:
    """Standard output, or a file that is not touched until there is something to put in it."""

    def __init__(self, path: Path | Address | None) -> None:
        self._path = path
        self._stream: Any = sys.stdout.buffer if path is None else None

    def write(self, data: Any) -> None:
        if self._stream is None and self._path is not None:
            self._stream = _opened(self._path)
        self._stream.write(data)
        if self._path is None:
            self._stream.flush()  # the other end of a pipe may be waiting for this answer

    def flush(self) -> None:
        if self._stream is not None:
            self._stream.flush()

    def close(self) -> None:
        if self._stream is not None and self._path is not None:
            self._stream.close()


def _opened(place: Path | Address) -> Any:
    return place.writer() if isinstance(place, Address) else pa.output_stream(str(place.absolute()))


class JsonLinesDestination:
    def __init__(self, output: _Output) -> None:
        self._output = output

    def write(self, predictions: Predictions) -> None:
        self._output.write(b"".join(message + b"\n" for message in as_messages(predictions)))

    def flush(self) -> None:
        self._output.flush()

    def close(self) -> None:
        self._output.close()


class _Columns:
    """A table's columns cannot change, so a class that a newer model brings gets no probability column."""

    def __init__(self) -> None:
        self._classes: list[Any] | None = None

    def of(self, predictions: Predictions, text: Callable[[pa.Array], pa.Array] | None = None) -> pa.Table:
        classes = predictions.classes
        self._classes = self._classes or classes
        names = [*predictions.kept, PREDICTION, *(f"p_{name}" for name in class_names(self._classes))]
        reasons = _reason_columns(predictions, text or (lambda column: column))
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
        columns[f"{name}_log_odds"] = pa.array([each.get("log_odds", 0.0) for each in reasons], pa.float64())
    return columns


class CsvDestination:
    """Cells are quoted only where they must be, which pyarrow's writer cannot do."""

    def __init__(
        self, output: _Output, *, delimiter: str = ",", raw_cells: bool, terminal: bool = False
    ) -> None:
        self._output, self._delimiter = output, delimiter
        self._raw_cells, self._terminal = raw_cells, terminal
        self._columns, self._has_header = _Columns(), False

    def write(self, predictions: Predictions) -> None:
        table = self._columns.of(predictions, self._cells)
        if not self._has_header:
            header = self._delimiter.join(self._cells(pa.array(table.column_names)).to_pylist())
            self._output.write(f"{header}\n".encode())
            self._has_header = True
        if table.num_rows:
            cells = [column.cast(pa.string()).fill_null("") for column in table.columns]
            lines = pc.binary_join_element_wise(*cells, self._delimiter).combine_chunks()
            self._output.write(
                pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
            )
            self._output.write(b"\n")

    def flush(self) -> None:
        self._output.flush()

    def close(self) -> None:
        self._output.close()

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


class ParquetDestination:
    def __init__(self, path: Path | Address) -> None:
        self._path, self._columns = path, _Columns()
        self._stream: Any = None
        self._writer: Any = None

    def write(self, predictions: Predictions) -> None:
        import pyarrow.parquet

        table = self._columns.of(predictions)
        if self._writer is None:
            self._stream = _opened(self._path)
            self._writer = pyarrow.parquet.ParquetWriter(self._stream, table.schema)
        try:
            self._writer.write_table(table.cast(self._writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise RunError(
                f"a column changed its type, which {self._path.name} cannot hold: {error}"
            ) from error

    def flush(self) -> None:
        """A Parquet file can be read only once it is closed."""

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._stream.close()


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
