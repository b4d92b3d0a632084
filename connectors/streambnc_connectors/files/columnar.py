"""Read one Parquet or Arrow IPC file in chunks of bounded size."""

from __future__ import annotations

import io
import json
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from streambnc.errors import DataError
from streambnc_connectors.files.rows import ChangedError, Rows
from streambnc_connectors.files.streams import ByteStream
from streambnc_connectors.values.columns import Spelling
from streambnc_connectors.values.limits import CHUNK_CELLS, MAX_COLUMNS
from streambnc_connectors.values.tables import TableReader

_CHUNK_ROWS = 1 << 17
_CHUNK_BYTES = 32 << 20
_SMALL_BYTES = 1 << 16
_WINDOW_BYTES = 1 << 16
_N_WINDOWS = 64


def read_columnar(
    kind: str, stream: ByteStream, reader: TableReader, cursor: dict[str, Any] | None, stack: ExitStack
) -> Iterator[Rows]:
    options = reader.options
    reader.spelling = Spelling(options.missing, options.decimal or (cursor and cursor["decimal"]) or None)
    done = cursor["rows"] if cursor else 0
    if kind == "arrow" and stream.may_wait and not stream.head().startswith(b"ARROW1"):
        checksum = 0
        tables = _arrow_tables(pa.ipc.open_stream(io.BufferedReader(stream)), stream)
    else:
        file = _seekable(stream, stack)
        checksum = _checksum(file)
        if cursor is not None and cursor.get("checksum") != checksum:
            raise ChangedError
        tables = (
            _parquet_tables(file, done) if kind == "parquet" else _arrow_tables(_open_arrow(file), stream)
        )
    for start, table in tables:
        if start >= done and (table.num_rows or cursor is None):
            if table.num_columns > MAX_COLUMNS:
                raise DataError(f"there are more than {MAX_COLUMNS:,} columns, the limit")
            # pandas stores an unnamed index like this.
            table = table.select(
                [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
            )
            end = start + table.num_rows
            text_of = partial(_row_text, table, start + 1)
            yield Rows(table, range(start + 1, end + 1), "row", text_of, {"rows": end, "checksum": checksum})


def _row_text(table: pa.Table, first: int, number: int) -> str:
    try:
        return json.dumps(table.slice(number - first, 1).to_pylist()[0], ensure_ascii=False, default=str)
    except (ValueError, OverflowError):  # such as a date that Python cannot hold
        return ""


def _seekable(stream: ByteStream, stack: ExitStack) -> Any:
    """These formats keep their index at the end, so a pipe or a compressed file is copied to disk first."""
    if stream.on_disk:
        return stream.file
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy, 1 << 20)
    return copy


def _checksum(file: Any) -> int:
    """Of the size and of evenly spread windows, the footer among them; a small file is covered whole."""
    size = file.seek(0, io.SEEK_END)
    checksum = zlib.crc32(str(size).encode())
    for end in range(size, 0, -max(_WINDOW_BYTES, size // _N_WINDOWS)):
        start = file.seek(max(0, end - _WINDOW_BYTES))
        checksum = zlib.crc32(file.read(end - start), checksum)
    file.seek(0)
    return checksum


def _rows_per_chunk(n_columns: int, row_bytes: float) -> int:
    return max(1, min(_CHUNK_ROWS, CHUNK_CELLS // max(n_columns, 1), int(_CHUNK_BYTES / max(row_bytes, 1))))


def _parquet_tables(file: Any, skip: int) -> Iterator[tuple[int, pa.Table]]:
    """Each chunk with the number of rows before it. Chunks fall alike wherever reading starts."""
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    schema = metadata.schema.to_arrow_schema()
    parquet = pq.ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=_repetitive_columns(metadata, schema),
        # Otherwise memory grows with the file, or with its largest row group.
        pre_buffer=False,
        buffer_size=1 << 16,
        page_checksum_verification=True,
    )
    if not metadata.num_rows:
        yield 0, schema.empty_table()
    start, groups, n_rows, n_bytes = 0, [], 0, 0
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        groups.append(index)
        n_rows, n_bytes = n_rows + group.num_rows, n_bytes + group.total_byte_size
        size = _rows_per_chunk(metadata.num_columns, n_bytes / max(n_rows, 1))
        if n_rows < size // 2 and index + 1 < metadata.num_row_groups:
            continue
        if n_rows and start + n_rows > skip:
            yield from _regrouped(parquet.iter_batches(size, groups, use_threads=False), start)
        start, groups, n_rows, n_bytes = start + n_rows, [], 0, 0


def _repetitive_columns(metadata: Any, schema: pa.Schema) -> list[str]:
    """Text columns worth reading as dictionaries. For ids, the dictionary would grow with the row group."""
    text = {field.name for field in schema if field.type in (pa.string(), pa.large_string())}
    paths = {index: metadata.schema.column(index).path for index in range(metadata.num_columns)}
    paths = {index: path for index, path in paths.items() if path in text}
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        # Stored one by one, each value would take four bytes for its length alone.
        paths = {
            index: path
            for index, path in paths.items()
            if group.column(index).total_uncompressed_size < 4 * group.num_rows + _SMALL_BYTES
        }
    return list(paths.values())


class _ArrowFile:
    """Gives an IPC file the interface of an IPC stream."""

    def __init__(self, file: Any) -> None:
        self._reader = pa.ipc.open_file(file)
        self.schema = self._reader.schema

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return map(self._reader.get_batch, range(self._reader.num_record_batches))


def _open_arrow(file: Any) -> Any:
    is_file = file.read(6) == b"ARROW1"
    file.seek(0)
    return _ArrowFile(file) if is_file else pa.ipc.open_stream(file)


def _arrow_tables(batches: Any, stream: ByteStream) -> Iterator[tuple[int, pa.Table]]:
    yield 0, batches.schema.empty_table()
    yield from _regrouped(_validated(batches), 0, stream)


def _validated(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Arrow trusts the offsets in an IPC file, and would read outside its buffers for a damaged one."""
    for batch in batches:
        batch.validate(full=True)
        yield batch


def _regrouped(
    batches: Iterable[pa.RecordBatch], start: int, stream: ByteStream | None = None
) -> Iterator[tuple[int, pa.Table]]:
    """Small batches joined and large ones cut."""
    waiting: list[pa.RecordBatch] = []
    n_rows = 0
    for batch in batches:
        size = _rows_per_chunk(batch.num_columns, batch.nbytes / max(batch.num_rows, 1))
        for offset in range(0, batch.num_rows, size):
            waiting.append(batch.slice(offset, size))
            n_rows += waiting[-1].num_rows
            if n_rows >= size // 2 or (stream is not None and not stream.ready(0)):
                yield start, pa.Table.from_batches(waiting)
                start, waiting, n_rows = start + n_rows, [], 0
    if waiting:
        yield start, pa.Table.from_batches(waiting)
