"""The source that reads files one after another."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.csv
import pyarrow.parquet

from streambnc.errors import DataError
from streambnc_connectors.source import Chunk
from streambnc_connectors.values import ReadOptions, normalise_table


class FileSource:
    """Rows from files. After the first chunk, `options` and `target` spell columns as the tables do."""

    def __init__(self, paths: Sequence[str], options: ReadOptions | None = None) -> None:
        self.paths = list(paths)
        self.options = options or ReadOptions()
        self.target = None if self.options.target is None else str(self.options.target)

    def identity(self) -> dict[str, Any]:
        return {"kind": "files", "paths": [os.path.abspath(path) for path in self.paths]}

    def chunks(self, position: dict[str, Any] | None = None) -> Iterator[Chunk]:
        done = 0
        for path in self.paths:
            if not os.path.exists(path):
                raise DataError(f"{path}: no such file")
            if path.endswith(".parquet"):
                batches = pyarrow.parquet.ParquetFile(path, pre_buffer=False).iter_batches()
            else:
                batches = pyarrow.csv.open_csv(path)
            for batch in batches:
                done += 1
                if position is None or done > position["batches"]:
                    table = normalise_table(pyarrow.Table.from_batches([batch]), self.options)
                    yield Chunk(table, {"batches": done})
