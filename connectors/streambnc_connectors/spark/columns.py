"""A DataFrame's columns as a model's values, by the rules that files are read by, alike on every executor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql

from streambnc import protocol
from streambnc.distributed.shards import Rows
from streambnc.encoding.frames import read_labels, read_weights
from streambnc.errors import DataError
from streambnc.values.column_types import ColumnTypes
from streambnc.values.faults import for_the_log, listed, shown
from streambnc.values.names import fold
from streambnc.values.options import TEXT, ReadOptions
from streambnc.values.reading import Reading, as_stored, from_stored
from streambnc.values.sources import as_learned, label_type
from streambnc.values.tables import TableReader

# Where Spark's own readers put the text of a row that they cannot parse.
CORRUPT = "_corrupt_record"
# What `json_columns` puts there for a message with no value.
TOMBSTONE = "(tombstone)"
REASONS_KEPT = 3
_CHUNK_ROWS, _CHUNK_CELLS = 65_536, 2_000_000


def column(name: str) -> Column:
    """The column of exactly that name, even with a dot in it."""
    return sql.col("`" + name.replace("`", "``") + "`")


def find_column(df: DataFrame, role: str, name: str) -> str:
    found = [name] if name in df.columns else [each for each in df.columns if fold(each) == fold(name)]
    if not found:
        raise DataError(f"{role} {shown(name)} is not a column; the columns are {listed(df.columns, 12)}")
    return found[0]


def for_arrow(df: DataFrame, names: Sequence[str]) -> list[Column]:
    """The columns under plain names, which Spark's Arrow functions need, and with vectors as arrays."""
    columns = []
    for index, name in enumerate(names):
        values = column(name)
        if df.schema[name].dataType.simpleString() == "vector":
            from pyspark.ml.functions import vector_to_array

            values = vector_to_array(values)
        columns.append(values.alias(f"c{index}"))
    return columns


def in_chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Spark's small batches joined, since the kernels gain from long blocks."""
    waiting: list[pa.RecordBatch] = []
    n_rows = 0
    for batch in batches:
        waiting.append(batch)
        n_rows += batch.num_rows
        if n_rows + batch.num_rows > min(_CHUNK_ROWS, _CHUNK_CELLS // batch.num_columns):
            yield pa.Table.from_batches(waiting)
            waiting, n_rows = [], 0
    if n_rows:
        yield pa.Table.from_batches(waiting)


def unparsed(corrupt: pa.ChunkedArray) -> list[str]:
    """A reason for each message that is no tombstone. Its text is a whole row, and may not be UTF-8."""
    n_broken = pc.sum(pc.not_equal(corrupt, TOMBSTONE), min_count=0).as_py()
    return ["a message does not parse to the schema"] * n_broken


def read_table(reader: TableReader, table: pa.Table) -> tuple[pa.Table, np.ndarray, list[str]]:
    """The usable rows as a model's values, a mark on each in `table`, and why a few others are not."""
    is_usable, reasons = np.ones(table.num_rows, bool), []
    if CORRUPT in table.column_names:
        corrupt, table = table[CORRUPT], table.drop_columns(CORRUPT)
        if corrupt.null_count < len(corrupt):
            is_usable = corrupt.is_null().to_numpy().copy()
            table = table.filter(is_usable)
            reasons = unparsed(corrupt)[:1]
    values, faults = reader.read(table)
    is_usable[np.flatnonzero(is_usable)[[fault.row for fault in faults]]] = False
    return values, is_usable, reasons + [for_the_log(fault.reason) for fault in faults[:REASONS_KEPT]]


@dataclass
class Tally:
    """What became of the rows that were read."""

    rows: int = 0
    rejected: int = 0
    unlabelled: int = 0
    reasons: tuple[str, ...] = ()
    tombstones: int = 0

    @property
    def n_read(self) -> int:
        return self.rows + self.rejected + self.unlabelled

    def add(self, other: Tally) -> None:
        self.rows += other.rows
        self.rejected += other.rejected
        self.unlabelled += other.unlabelled
        self.tombstones += other.tombstones
        self.reasons = (self.reasons + other.reasons)[:REASONS_KEPT]


@dataclass(frozen=True)
class Spellings:
    """How each column of text is read, and the decimal mark, as far as the rows have settled them."""

    readings: dict[str, Reading]
    decimal: str | None = None

    def joined(self, other: Spellings) -> tuple[Spellings, bool]:
        """What both have settled, and whether they differ. Text wins, since it can hold any cell."""
        readings = dict(self.readings)
        differ = bool(self.decimal and other.decimal) and self.decimal != other.decimal
        for name, theirs in other.readings.items():
            ours = readings.setdefault(name, theirs)
            if ours.kind and theirs.kind:
                differ |= (ours.kind, ours.keeps_na) != (theirs.kind, theirs.keeps_na)
            readings[name] = max(
                ours, theirs, key=lambda r: (bool(r.kind), r.kind == TEXT, r.keeps_na is not None)
            )
        return Spellings(readings, self.decimal or other.decimal), differ

    def state(self) -> dict[str, Any]:
        return {"columns": as_stored(self.readings), "positions": {}, "decimal": self.decimal}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Spellings:
        return cls(from_stored(state["columns"]), state.get("decimal"))

    @classmethod
    def of_model(cls, model: Any, target: str) -> Spellings:
        """For a model that has learned elsewhere, so that "007" or "2" means what it meant there."""
        if not model.classes:
            return cls({})
        types = as_learned(model, ReadOptions()).column_types
        return cls({**types, target: Reading(label_type(model.classes), is_declared=True)})

    def settled_in(self, model: Any, layout: Layout) -> AbstractContextManager[None]:
        """Have the model read its columns in this way from now on, unless the block fails."""
        features = {n: each for n, each in self.readings.items() if n not in (layout.target, layout.weight)}
        columns = protocol.columns_of(model)
        return columns.committed(columns.settled_by(features), BaseException)


@dataclass(frozen=True)
class Layout:
    """The names of a DataFrame's columns, and their roles in learning."""

    names: list[str]
    target: str
    weight: str | None
    nominal: tuple[str, ...]
    text: tuple[str, ...] = ()


class RowReader:
    """Reads the chunks of one partition for learning."""

    def __init__(self, layout: Layout, spellings: Spellings) -> None:
        self._names = layout.names
        # Rows without a label are normal in a stream, so to the table reader the target is just nominal.
        options = ReadOptions(
            nominal=(layout.target, *layout.nominal),
            text=layout.text,
            weight=layout.weight,
            decimal=spellings.decimal,
        )
        self._tables = TableReader(options)
        self._tables.restore(spellings.state())
        self.tally = Tally()

    @property
    def spellings(self) -> Spellings:
        return Spellings.from_state({**self._tables.state(), "decimal": self._tables.spelling.decimal})

    def read(self, chunk: pa.Table) -> Rows | None:
        """The rows that can be learned, if there are any."""
        chunk = chunk.rename_columns(self._names)
        n_tombstones = 0
        if CORRUPT in self._names and chunk[CORRUPT].null_count < len(chunk):
            n_tombstones = pc.sum(pc.equal(chunk[CORRUPT], TOMBSTONE)).as_py()
        table, is_usable, reasons = read_table(self._tables, chunk)
        target, weight = self._tables.options.nominal[0], self._tables.options.weight
        n_usable = table.num_rows
        if target not in table.column_names:
            table = table.slice(0, 0)
        elif table[target].null_count:
            table = table.filter(pc.is_valid(table[target]))
        n_rows = table.num_rows
        n_rejected = len(is_usable) - n_usable - n_tombstones
        self.tally.add(Tally(n_rows, n_rejected, n_usable - n_rows, tuple(reasons), n_tombstones))
        if not n_rows:
            return None
        features = table.select([name for name in table.column_names if name not in (target, weight)])
        weights = read_weights(1.0 if weight is None else table[weight], n_rows)
        columns = ColumnTypes()
        columns.adopt(features)
        return columns.read_frame(features), read_labels(table[target]), weights
