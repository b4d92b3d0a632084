"""Read one text file: find its format and header, then parse it block by block."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from streambnc.errors import DataError
from streambnc_connectors.files import arff, dialect, formats
from streambnc_connectors.files.delimited import DelimitedParser
from streambnc_connectors.files.jsonl import JsonLinesParser
from streambnc_connectors.files.lines import Block, Lines
from streambnc_connectors.files.paths import File, extension
from streambnc_connectors.files.rows import ChangedError, Parsed, Parser, Rows
from streambnc_connectors.files.streams import ByteStream
from streambnc_connectors.values.faults import shown
from streambnc_connectors.values.limits import MAX_ROW_BYTES
from streambnc_connectors.values.tables import TableReader

_HEADER_BYTES = 1 << 18
_ENOUGH_LINES = 20


def read_text(
    file: File, stream: ByteStream, reader: TableReader, cursor: dict[str, Any] | None
) -> Iterator[Rows | None]:
    """The rows after `cursor`. None stands for a pause in a pipe; a file with no table yields nothing."""
    lines = Lines(stream, reader.options.encoding)
    if cursor is None:
        header = yield from _find_header(file, lines, reader)
        if header is None:
            return
    elif lines.seek(cursor):
        header = cursor["header"]
        if header is None:  # the file was finished, and later ones have been read since
            if not lines.exhausted:
                raise ChangedError
            return
    else:
        raise ChangedError
    parser = _parser(header, reader)
    reader.spelling = parser.spelling()
    if cursor is not None:
        reader.spelling.decimal = reader.spelling.decimal or cursor["decimal"]

    size, has_yielded = parser.block_bytes, cursor is not None
    while not lines.exhausted or not has_yielded:
        block = lines.block(size)
        if block is None and lines.exhausted and not has_yielded:
            block = Block(b"\n", 0, True, b"")  # a header alone still has columns to check
        parsed = None if block is None else parser.parse(block)
        if block is None or parsed is None or not parsed.n_lines:
            size *= 2 if lines.is_full(size) else 1
            yield None
            continue
        lines.advance(block, parsed.n_lines if block.raw else 0)
        if lines.encoding == "cp1252":
            reader.warn(
                "encoding",
                f"{file.name} is not UTF-8, so it is read as Windows-1252; pass --encoding if that is wrong",
            )
        rows = _numbered(parsed, block, {**lines.cursor(), "header": header})
        if header["format"] == "jsonl":
            rows.fixed_columns = False
            rows.shows_columns = bool(parsed.lines) and (
                not stream.may_wait or len(parsed.lines) >= _ENOUGH_LINES
            )
        yield rows
        size, has_yielded = parser.block_bytes, True


def _numbered(parsed: Parsed, block: Block, cursor: dict[str, Any]) -> Rows:
    first, lines, spans = block.first_line, parsed.lines, parsed.spans
    numbers = (
        range(first, first + len(lines)) if isinstance(lines, range) else [first + line for line in lines]
    )
    faults = [fault._replace(row=first + fault.row) for fault in parsed.faults]

    def text_of(number: int) -> str:
        return block.excerpt(number - first, spans.get(number - first, 1))

    return Rows(parsed.table, numbers, "line", text_of, cursor, faults)


def _parser(header: dict[str, Any], reader: TableReader) -> Parser:
    if header["format"] == "jsonl":
        return JsonLinesParser(reader)
    if header["format"] == "arff":
        return arff.ArffParser([arff.Attribute(*attribute) for attribute in header["attributes"]], reader)
    return DelimitedParser(dialect.Layout(**header["layout"]), reader)


def _find_header(
    file: File, lines: Lines, reader: TableReader
) -> Generator[None, None, dict[str, Any] | None]:
    """Move past the header, and return as JSON what the parser needs from it."""
    size = _HEADER_BYTES
    while True:
        block = lines.block(size)
        may_grow = lines.is_full(size)
        if block is not None and (found := _header_in(block, may_grow, file, reader)):
            header, n_lines = found
            lines.advance(block, n_lines)
            return header
        if block is not None and block.final and may_grow:
            raise DataError(f"no table starts in the first {MAX_ROW_BYTES >> 20} MiB")
        if lines.exhausted or (block is not None and block.final):
            return None
        size *= 2 if may_grow else 1
        yield None


def _header_in(
    block: Block, may_grow: bool, file: File, reader: TableReader
) -> tuple[dict[str, Any], int] | None:
    """None if the block does not show enough."""
    options = reader.options
    skipped = options.skip_lines or 0
    below = block.lines[skipped:]
    if not any(line.strip() for line in below):
        return None
    kind = options.format or formats.text_format(b"\n".join([*below, b""]), extension(file.path))
    if kind == "jsonl":
        return {"format": kind}, skipped
    if kind == "arff":
        found = arff.read_header([b""] * skipped + below)
        if found is None and block.final:
            raise DataError("the ARFF header has no @data line")
        return found and (
            {"format": kind, "attributes": [list(attribute) for attribute in found[0]]},
            found[1],
        )

    # Comments may yet turn out to be the top of an ARFF file.
    n_telling = len(list(islice((line for line in below if line.strip()[:1] not in b"%"), _ENOUGH_LINES)))
    wanted = _ENOUGH_LINES if may_grow else 1 if options.header is False else 2
    if n_telling < wanted and not block.final:
        return None
    detected = dialect.detect(block.text, options, reader.names)
    if detected is None:
        return None
    if detected.title is not None:
        reader.warn(
            "title",
            f"{file.name}: skipped the lines above the table, from {shown(detected.title)}; "
            "pass --skip-lines if that is wrong",
        )
    return {"format": kind, "layout": asdict(detected.layout)}, detected.first_row_line
