"""Read one text file: find its format and header, then parse it block by block."""

from collections.abc import Generator, Iterator
from typing import Any

from streambnc.errors import DataError
from streambnc.values.limits import MAX_ROW_BYTES
from streambnc.values.tables import TableReader
from streambnc_connectors.files import formats
from streambnc_connectors.files.lines import Block, Lines
from streambnc_connectors.files.paths import File, extension
from streambnc_connectors.files.raw_rows import ChangedError, Rows
from streambnc_connectors.files.streams import ByteStream

_HEADER_BYTES = 1 << 18
_ENOUGH_ROWS = 20


def read_text(file: File, stream: ByteStream, reader: TableReader, cursor: Any) -> Iterator[Rows | None]:
    """The rows after `cursor`. None stands for a pause in a pipe; a file with no table yields nothing."""
    lines = Lines(stream, reader.options.encoding)
    header = cursor["header"] if cursor else (yield from _find_header(file, lines, reader))
    # A cursor has no header once the file is finished and later ones have been read.
    if cursor and not (lines.seek(cursor) and (header or lines.exhausted)):
        raise ChangedError
    if header is None:
        return
    parser = formats.FORMATS[header["format"]].load().Parser(header, reader)
    reader.spelling.decimal = reader.spelling.decimal or (cursor and cursor["decimal"])

    size, has_yielded = parser.block_bytes, cursor is not None
    while not lines.exhausted or not has_yielded:
        # A header alone still has columns to check.
        block = lines.block(size) or (Block(b"", 1, b"") if lines.exhausted and not has_yielded else None)
        rows: Any = block and parser.parse(block)
        if block is None or (block.raw and rows.stop == block.first_line):
            size *= 2 if lines.is_full(size) else 1
            yield None
            continue
        lines.advance(block, rows.stop - block.first_line)
        if lines.encoding == "cp1252":
            remedy = "pass --encoding if that is wrong"
            reader.warn("encoding", f"{file.name} is not UTF-8, so it is read as Windows-1252; {remedy}")
        rows.cursor = {**lines.cursor(), "header": header}
        rows.shows_columns &= rows.fixed_columns or not stream.may_wait or len(rows.numbers) >= _ENOUGH_ROWS
        yield rows
        size, has_yielded = parser.block_bytes, True


def _find_header(file: File, lines: Lines, reader: TableReader) -> Generator[None, None, dict | None]:
    """Move past the header, and return as JSON what the parser needs from it."""
    size, skipped = _HEADER_BYTES, reader.options.skip_lines or 0
    while True:
        block = lines.block(size)
        below = block and "\n".join([*block.lines[skipped:], ""])
        if block and below and below.strip():
            name = reader.options.format or formats.text_format(below, extension(file.path))
            read_header = getattr(formats.FORMATS[name].load(), "read_header", None)
            found: Any = read_header(block, reader) if read_header else ({}, skipped)
            if found:
                lines.advance(block, found[1])
                return {"format": name, **found[0]}
        if block and block.final and block.is_full:
            raise DataError(f"no table starts in the first {MAX_ROW_BYTES >> 20} MiB")
        if lines.exhausted or (block and block.final):
            return None
        size *= 2 if lines.is_full(size) else 1
        yield None
