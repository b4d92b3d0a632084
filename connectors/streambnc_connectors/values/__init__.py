"""Turn cells, records and Arrow columns into a model's values, the same way for every source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from streambnc_connectors.source import Reject
from streambnc_connectors.values.options import ReadOptions

__all__ = ["ReadOptions", "RecordReader", "kept_column", "normalise_table"]


def normalise_table(table: pa.Table, options: ReadOptions | None = None) -> pa.Table:
    """The table as a model reads it."""
    ignore = options.ignore if options else ()
    return table.drop_columns([name for name in ignore if name in table.column_names])


def kept_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    """A column of `ReadOptions.keep_text` as it was written, even when the model also reads it."""
    return table[name]


class RecordReader:
    """Reads batches of JSON objects."""

    def __init__(self, options: ReadOptions | None = None) -> None:
        self.options = options or ReadOptions()
        self.target = self.options.target
        self.kept_rows: Sequence[int] = ()

    def read(self, records: Sequence[Any], where: Callable[[int], str]) -> tuple[pa.Table, list[Reject]]:
        """The usable records as a table. `where(i)` names record i; `kept_rows` lists those in the table."""
        self.kept_rows = range(len(records))
        names = dict.fromkeys(name for record in records for name in record)
        table = pa.table({name: [record.get(name) for record in records] for name in names})
        return normalise_table(table, self.options), []
