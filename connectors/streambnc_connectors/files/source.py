"""The source that reads files one after another, and resumes where it stopped."""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streambnc.errors import DataError
from streambnc.escapes import harmless
from streambnc.storage.stores import Address, locate
from streambnc.values import typed
from streambnc.values.columns import Spelling
from streambnc.values.faults import Fault, excerpt, for_the_log, listed, shown
from streambnc.values.options import ReadOptions
from streambnc.values.sources import as_learned
from streambnc.values.tables import TableReader
from streambnc_connectors.errors import EmptySourceError
from streambnc_connectors.files import formats
from streambnc_connectors.files.binary import read_rows
from streambnc_connectors.files.paths import File, absolute, find_files
from streambnc_connectors.files.raw_rows import ChangedError, Rows
from streambnc_connectors.files.streams import DAMAGE, PATIENCE_SECONDS, decompressed, open_stream
from streambnc_connectors.files.text import read_text
from streambnc_connectors.pipeline.source import Chunk, Reject, kept_cells

_REQUIRED_FLAGS = ("--target", "--weight", "--keep")
_OTHER_FLAGS = ("--nominal", "--ignore", "--text", "--number", "--calendar", "--words")


class FileSource:
    """Rows from CSV, JSON, Excel, Parquet, Arrow, ORC, Avro, ARFF and LIBSVM files, in flat memory.

    Parameters
    ----------
    paths
        Files, folders, globs, the same in an object store, or "-" for standard input.
    options
        The columns' roles, and whatever should not be left to detection.
    """

    def __init__(self, paths: Sequence[str | os.PathLike[str]], options: ReadOptions | None = None) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._paths = [at if isinstance(at := locate(path), Address) else os.fspath(path) for path in paths]
        self._given = options or ReadOptions()
        self._reader = TableReader(self._given)
        if self._given.format not in (None, *formats.FORMATS):
            raise DataError(f"--format {self._given.format} is for Kafka topics")

    @property
    def options(self) -> ReadOptions:
        """The options. After the first rows, they spell columns as the tables do."""
        return self._reader.options

    @property
    def target(self) -> str | None:
        return self._reader.roles.target

    def read_as(self, model: Any) -> None:
        """Read the columns that `model` knows as it has learned them."""
        self._given = as_learned(model, self._given, to_learn=True)

    def identity(self) -> dict[str, Any]:
        return {"kind": "files", "paths": [absolute(path) for path in self._paths]}

    def chunks(self, position: dict[str, Any] | None = None) -> Iterator[Chunk]:
        """The rows after `position`: the rest of the file that it is in, then the files not yet begun."""
        files = find_files(self._paths)
        # The next chunk is read while this one is used; but not if a pipe could then hold up a stop.
        reads_ahead = all(isinstance(file.path, Address) or file.stamp() for file in files)
        with closing(self._chunks(files, position)) as chunks, ThreadPoolExecutor(1) as reader:
            chunk = next(chunks, None)
            while chunk is not None:
                coming = reader.submit(next, chunks, None) if reads_ahead else None
                yield chunk
                chunk = coming.result() if coming else next(chunks, None)

    def _chunks(self, files: list[File], position: dict[str, Any] | None) -> Generator[Chunk, None, None]:
        reader = TableReader(self._given)
        self._reader, reader.warned = reader, self._reader.warned
        # Cursors by file. They are replaced and never changed, so that positions can share them.
        done: dict[str, dict[str, Any]] = {}
        if position:
            reader.restore(position["values"])
            done = position["done"]
            files = self._files_left(files, position)
        position = position or {}
        empty: list[File] = []
        for file in files:
            cursor = position["cursor"] if position.get("file") == file.key else None
            if position and cursor is None:
                done = {**done, position["file"]: {**position["cursor"], "header": None}}
            for chunk in self._file_chunks(file, cursor, done, position):
                position = chunk.position
                yield chunk
            if position.get("file") != file.key:
                empty.append(file)
        others = f", like {len(empty) - 1:,} more" if empty[1:] else ""
        if not position:
            raise EmptySourceError(
                f"{empty[0].name} is empty{others}" if empty else f"{self._paths[0]}: no data file is in it"
            )
        if empty:
            reader.warn("empty", f"{empty[0].name} is empty{others}")

    def _files_left(self, files: list[File], position: dict[str, Any]) -> list[File]:
        if position["cursor"]["stamp"] is None:
            raise DataError("cannot resume: standard input or a pipe cannot be read again; save it to a file")
        current = [file for file in files if file.key == position["file"]]
        if not current:
            raise DataError(f"cannot resume: {position['file']} is no longer among the files")
        for file in files:
            cursor = position["done"].get(file.key)
            if cursor is not None and cursor["stamp"] != file.stamp():
                # Only touched or copied, if it reads the same up to the cursor and has nothing after.
                for _ in self._rows(file, cursor, TableReader(self._given)):
                    raise _changed(file)
        return current + [file for file in files if file.key not in position["done"] and file not in current]

    def _file_chunks(self, file: File, cursor: Any, done: dict, position: dict[str, Any]) -> Iterator[Chunk]:
        reader, stamp = self._reader, file.stamp()
        is_first_file, is_checked = not position, cursor is not None
        for rows in self._rows(file, cursor, reader):
            if rows is None:
                yield Chunk(pa.table({}), position)
                continue
            try:
                table, faults = reader.read(raw := _with_partition(rows.table, file))
                if rows.shows_columns and not is_checked:
                    self._check_columns(file, rows, is_first_file)
                    is_checked = True
            except (DataError, pa.ArrowException) as error:
                raise DataError(f"{file.name}: {_one_line(error)}") from None
            cursor = {**rows.cursor, "decimal": reader.spelling.decimal, "stamp": stamp}
            position = {"done": done, "file": file.key, "cursor": cursor, "values": reader.state()}
            kept = kept_cells(raw, [fault.row for fault in faults], reader.options.keep_text)
            yield _chunk(file, rows, table, faults, kept, position)

    def _rows(self, file: File, cursor: Any, reader: TableReader) -> Iterator[Rows | None]:
        try:
            with ExitStack() as stack:
                stream = open_stream(file.path, stack)
                while not stream.ready(PATIENCE_SECONDS):
                    yield None
                stream = decompressed(stream, stack)
                name = self._given.format or formats.binary_format(stream.head())
                format, reader.file_name = formats.FORMATS[name or "csv"], file.name
                if cursor is not None and format.has_lines == ("rows" in cursor):
                    raise ChangedError
                decimal = self._given.decimal or (cursor and cursor["decimal"])
                reader.spelling = Spelling(self._given.missing, decimal)
                if format.has_lines:
                    yield from read_text(file, stream, reader, cursor)
                else:
                    yield from read_rows(format.load().read, stream, reader, cursor, stack)
        except ChangedError:
            raise _changed(file) from None
        except DataError as error:
            raise DataError(f"{file.name}: {error}") from None
        except DAMAGE as error:
            if isinstance(error, OSError) and error.errno:
                raise DataError(f"{file.name}: {os.strerror(error.errno)}") from None
            state = "cannot be read" if "AWS Error" in str(error) else "is damaged or cut short"
            raise DataError(f"{file.name} {state}: {_one_line(error)}") from None

    def _check_columns(self, file: File, rows: Rows, is_first_file: bool) -> None:
        """A flag that names no column is a typing error, unless the column may just be absent here."""
        reader, roles = self._reader, self._reader.roles
        must_have_all = is_first_file and not self._given.column_types
        roles.require(_REQUIRED_FLAGS + (_OTHER_FLAGS if must_have_all and rows.fixed_columns else ()))
        for flag, name in roles.unmatched if must_have_all else ():
            reader.warn(flag + name, f"{flag} {shown(name)} is not a key in the first rows of {file.name}")
        absent = sorted(reader.column_types.keys() - roles.columns)
        if absent and rows.fixed_columns and not self._given.column_types:
            reader.warn("absent", f"{file.name} lacks {listed(absent, 5)}, which earlier files have")


class SortedLog(FileSource):
    """Files that are far from the order of their times are sorted, in memory."""

    time_of: Callable[[pa.Table], pa.ChunkedArray]

    def chunks(self, position: dict[str, Any] | None = None) -> Iterator[Chunk]:
        first, now, gap = np.inf, -np.inf, 0.0
        for chunk in super().chunks() if all(file.stamp() for file in find_files(self._paths)) else ():
            if chunk.table.num_rows:
                metadata = chunk.table.schema.metadata
                times = typed.times(self.time_of(chunk.table).combine_chunks())[0]
                gap = np.fmax.reduce(np.fmax(np.fmax.accumulate(times), now) - times, initial=gap)
                first, now = np.fmin.reduce(times, initial=first), np.fmax.reduce(times, initial=now)
        if gap > (now - first) / 1000 > 0:
            chunks = list(super().chunks())
            with suppress(pa.ArrowException):  # a column has changed its type, so a warning must do
                table = pa.concat_tables([each.table for each in chunks], promote_options="permissive")
                table = table.replace_schema_metadata(metadata)
                order = np.argsort(typed.times(self.time_of(table).combine_chunks())[0], kind="stable")
                chunks = [Chunk(table.take(order), {}, [bad for each in chunks for bad in each.rejects])]
            return iter(chunks)
        return super().chunks()


def _chunk(
    file: File, rows: Rows, table: pa.Table, value_faults: list[Fault], kept: list, position: dict
) -> Chunk:
    place, numbers = f"{file.name} {'row' if 'rows' in rows.cursor else 'line'}", rows.numbers
    faults = sorted(rows.faults + [fault._replace(row=numbers[fault.row]) for fault in value_faults])
    for fault in faults:
        if fault.fatal:
            raise DataError(f"{place} {fault.row}: {for_the_log(fault.reason)}")
    cells = {numbers[fault.row]: each for fault, each in zip(value_faults, kept, strict=True)}
    if value_faults:
        numbers = np.delete(numbers, [fault.row for fault in value_faults]).tolist()
    rejects = [
        Reject(f"{place} {n}", reason, excerpt(rows.text_of(n)), bisect_left(numbers, n), kept=cells.get(n))
        for n, reason, _ in faults
    ]
    return Chunk(table, position, rejects, where=lambda row: f"{place} {numbers[row]}")


def _with_partition(table: pa.Table, file: File) -> pa.Table:
    for name, value in file.partition.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(value, table.num_rows))
    return table


def _changed(file: File) -> DataError:
    return DataError(f"cannot resume: {file.name} has changed since it was read; restore it, or start afresh")


def _one_line(error: Exception) -> str:
    return harmless(re.sub(r"\s+", " ", str(error), flags=re.ASCII).strip())
