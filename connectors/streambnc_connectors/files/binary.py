"""Read one file that is not cut into lines. Its cursor is a count of rows and a checksum."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from streambnc.errors import DataError
from streambnc.values.limits import CHUNK_CELLS, check_width
from streambnc.values.tables import TableReader
from streambnc_connectors.files.raw_rows import NO_TABLE, ChangedError, Rows
from streambnc_connectors.files.streams import ByteStream, on_disk

CHUNK_ROWS = 1 << 17
_CHUNK_BYTES = 32 << 20
_RECORD_BYTES = 2 << 20
_WINDOW_BYTES = 1 << 16
_N_WINDOWS = 64
_PANDAS_INDEX = "__index_level_"


def read_rows(read: Any, stream: ByteStream, reader: TableReader, cursor: Any, stack: Any) -> Iterator[Rows]:
    """The rows after `cursor`, from the `read(file, reader, n_done)` of a format's module."""
    # An Arrow stream is read as it arrives. The other formats need the whole file.
    is_live = stream.may_wait and stream.head().startswith(b"\xff\xff\xff\xff")
    file = io.BufferedReader(stream) if is_live else on_disk(stream, stack)
    checksum = 0 if is_live else _checksum(file)
    if cursor is not None and cursor["checksum"] != checksum:
        raise ChangedError
    for rows in read(file, reader, cursor["rows"] if cursor else 0):
        if cursor is None or rows.stop - 1 > cursor["rows"]:
            rows.cursor = {"rows": rows.stop - 1, "checksum": checksum}
            yield rows


def _checksum(file: Any) -> int:
    """Of the size and of evenly spread windows, the footer among them; a small file is covered whole."""
    size = file.seek(0, io.SEEK_END)
    checksum = zlib.crc32(str(size).encode())
    for end in range(size, 0, -max(_WINDOW_BYTES, size // _N_WINDOWS)):
        start = file.seek(max(0, end - _WINDOW_BYTES))
        checksum = zlib.crc32(file.read(end - start), checksum)
    file.seek(0)
    return checksum


@contextmanager
def as_damage(kind: str) -> Iterator[None]:
    """For libraries that raise whatever a damaged value leads to."""
    try:
        yield
    except Exception as error:
        raise error if isinstance(error, DataError) else EOFError(f"not {kind} throughout. {error}") from None


def rows_per_chunk(n_columns: int, row_bytes: float = 1) -> int:
    check_width(n_columns)
    return max(1, min(CHUNK_ROWS, CHUNK_CELLS // max(n_columns, 1), int(_CHUNK_BYTES / max(row_bytes, 1))))


def batch_rows(schema: pa.Schema, batches: Iterable, n_done: int, eager: bool = False) -> Iterator[Rows]:
    """Small batches joined, unless `eager`, and large ones cut. Chunks fall alike wherever reading starts."""
    start, n_rows, waiting = 0, 0, []
    for batch in batches:
        size = rows_per_chunk(batch.num_columns, batch.nbytes / max(batch.num_rows, 1))
        for offset in range(0, batch.num_rows, size):
            waiting.append(batch.slice(offset, size))
            n_rows += waiting[-1].num_rows
            if eager or n_rows >= size // 2:
                yield _rows(pa.Table.from_batches(waiting), start, n_done)
                start, n_rows, waiting = start + n_rows, 0, []
    if waiting or not start:
        yield _rows(pa.Table.from_batches(waiting) if waiting else schema.empty_table(), start, n_done)


def _rows(table: pa.Table, start: int, n_done: int) -> Rows:
    numbers = range(max(start, n_done) + 1, start + table.num_rows + 1)
    table = table.select([i for i, name in enumerate(table.column_names) if _PANDAS_INDEX not in name])
    return Rows(table[max(0, n_done - start) :], numbers, numbers.stop, partial(_as_json, table, start + 1))


def record_rows(sized: Iterable[tuple[Any, int]], reader: TableReader, n_done: int) -> Iterator[Rows]:
    """From records, each with its size in the file."""
    sized = islice(sized, n_done, None)
    waiting: list[tuple[Any, int]] = []
    while True:
        n_bytes = sum(size for _, size in waiting)
        while n_bytes < _RECORD_BYTES and len(waiting) < CHUNK_ROWS // 4 and (record := next(sized, None)):
            waiting.append(record)
            n_bytes += record[1]
        if not waiting:
            return
        records, numbers = [record for record, _ in waiting], range(n_done + 1, n_done + 1 + len(waiting))
        rows = Rows(NO_TABLE, numbers, numbers.stop, partial(_as_json, records, numbers.start))
        yield (rows := rows.with_records(records, reader))
        waiting, n_done = waiting[rows.stop - numbers.start :], rows.stop - 1


def _as_json(rows: Any, first: int, number: int) -> str:
    try:
        row = rows[number - first] if isinstance(rows, list) else rows.slice(number - first, 1).to_pylist()[0]
        return json.dumps(row, ensure_ascii=False, default=str)
    except (ValueError, OverflowError, RecursionError):  # such as a date that Python cannot hold
        return ""
