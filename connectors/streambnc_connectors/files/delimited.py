"""Parse CSV and its kin. Arrow reads the cells; this module checks what Arrow would misread."""

import contextlib
import csv
import re
import struct
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from streambnc.values.columns import Spelling
from streambnc.values.faults import Fault
from streambnc.values.names import position_name
from streambnc.values.tables import TableReader
from streambnc_connectors.files import dialect
from streambnc_connectors.files.asides import without_asides
from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.raw_rows import Rows
from streambnc_connectors.pipeline.source import EMPTY_ROW, is_predicting

_ENOUGH_LINES = 20
_UNCLOSED = "a quote is not closed; if quotes are plain text in this file, pass --quote none"


def block_bytes(n_columns: int) -> int:
    """About 100,000 rows of short cells, and fewer of many."""
    return min(max(n_columns, 2) << 18, 8 << 20)


def read_header(block: Block, reader: TableReader) -> tuple[dict[str, Any], int] | None:
    """None if the block does not show enough. Comments may yet turn out to be the top of an ARFF file."""
    n_telling = sum(line.strip()[:1] not in "%" for line in block.lines[reader.options.skip_lines or 0 :])
    wanted = _ENOUGH_LINES if block.is_full else 1 if reader.options.header is False else 2
    found = dialect.detect(block.lines, reader) if n_telling >= wanted or block.final else None
    return found and ({"layout": found[0]._asdict(), "first_line": found[1] + 1}, found[1])


class Parser:
    def __init__(self, header: dict[str, Any], reader: TableReader) -> None:
        self._reader, options, layout = reader, reader.options, header["layout"]
        self._delimiter, self._quote, names = layout["delimiter"], options.quote, layout["names"]
        self._first_line = header.get("first_line")
        padding = layout.get("padding", 0)  # release 0.1 left the optional columns out of the names
        self._names = names + [position_name(len(names) + index) for index in range(padding)]
        self._width, self._optional = len(self._names), layout.get("optional", padding)
        self.block_bytes = block_bytes(self._width)
        dialect.Layout("", self._names, self._optional, layout.get("row_names", False)).tell(reader)
        # Semicolons are the delimiter of places where 1.234 is a thousand and more.
        reader.spelling = Spelling(options.missing, options.decimal, usually_point=self._delimiter != ";")
        # What Arrow would misread: stray quotes, blank rows, runs of spaces, and 007 or 0x1F as a number.
        mark, quote = (rf"\x{ord(character):02x}" for character in self._delimiter + (self._quote or '"'))
        plain = rf"[^{quote}{mark}\n]*"
        cell = rf"(?:{quote}(?:[^{quote}\n]|{quote}{quote})*{quote}|{plain}|={quote}{plain}{quote})"
        self._tidy_quotes = rf"\A(?:{cell}[{mark}\n])*\z"
        self._sound_row = re.compile(rf"(?:{cell}{mark}){{{self._width - 1}}}+{cell}".replace("*", "*+"))
        self._blank_row = rf"(?m)^[ \t{mark}{quote}]*\n" + r"|\t|^ | [ \n]" * (self._delimiter == " ")
        self._padded_number = rf"(?m)(?:^|{mark})[ \t{quote}]*[+-]?0[0-9xX]"

    def parse(self, block: Block) -> Rows:
        return without_asides(self._rows(block), self._reader, is_top=block.first_line == self._first_line)

    def _rows(self, block: Block) -> Rows:
        text = block.text
        if not block.has_undecodable:
            is_plain = not _has(text, f"{self._blank_row}|{self._padded_number}")  # one pass for most blocks
            is_quoted_well = not self._quote_in(text) or _has(text, self._tidy_quotes)
            if is_quoted_well and (is_plain or not _has(text, self._blank_row)):
                with contextlib.suppress(pa.ArrowInvalid):
                    table = self._table(text, is_plain)
                    block.stop = block.first_line + len(table)
                    return Rows(table, range(block.first_line, block.stop), block.stop, block.excerpt)
        return self._parse_line_by_line(block)

    def _parse_line_by_line(self, block: Block) -> Rows:
        """Set the bad lines aside, and rewrite the odd ones so that Arrow can read the rest in one go."""
        records, faults, spans, resume_at = {}, [], {}, 0
        mark, quote, blank = self._delimiter, self._quote, f" \t{self._delimiter}{self._quote}"
        # A block that grew to find the end of its first record is used for that record alone.
        stop = block.first_line + 1 if len(block.raw) > self.block_bytes + len(b"\r\n") else block.stop
        for number, line in zip(range(block.first_line, stop), block.lines, strict=False):
            if number < resume_at:
                continue
            if not line.strip(blank):
                has_cells = self._width == 1 or line.strip(" " if mark == "\t" else " \t")
                if has_cells and is_predicting(self._reader.options):
                    faults.append(Fault(number, EMPTY_ROW))
                continue
            try:
                is_plain = line.count(mark) == self._width - 1 and not (quote and quote in line)
                if mark == " " or not (is_plain or (quote and self._sound_row.fullmatch(line))):
                    cells, spans[number] = self._cells(block.lines, number - block.first_line)
                    resume_at, quoting = number + spans[number], quote * (quote in line)
                    cells = [cell.replace(quote, quote * 2) for cell in cells] if quoting else cells
                    line = quoting + f"{quoting}{mark}{quoting}".join(cells) + quoting
                if UNDECODABLE in line:
                    raise ValueError(UNDECODABLE_REASON)
                records[number] = line
            except (csv.Error, EOFError, ValueError) as error:
                if isinstance(error, EOFError) and not block.final:
                    stop = number
                    break
                faults.append(Fault(number, str(error) if isinstance(error, ValueError) else _UNCLOSED))
        text = "\n".join([*records.values(), ""]).encode()
        table, stop = self._table(text, not _has(text, self._padded_number)), max(stop, resume_at)
        return Rows(table, [*records], stop, lambda line: block.excerpt(line, spans.get(line, 1)), faults)

    def _cells(self, lines: list[str], index: int) -> tuple[list[str], int]:
        """A cell for each column, and the lines that the record takes."""
        _, end, cells = dialect.split(lines, index, self._delimiter, self._quote, self._width)
        is_whole = 0 <= self._width - len(cells) <= self._optional
        # Two stray quotes can enclose whole rows. Real text has no such regular delimiters.
        widths = {line.count(self._delimiter) + 1 for line in lines[index:end]}
        is_rows = (end - index - 1) * (self._width - 1) >= 4 and widths == {self._width}
        if is_rows or (end > index + 1 and not is_whole):
            raise csv.Error
        if not is_whole:
            remedy = "; if it is one, pass another --delimiter" if self._width == 1 else ""
            raise ValueError(f"expected {self._width:,} cells, found {len(cells):,}{remedy}")
        return cells + [""] * (self._width - len(cells)), end - index

    def _quote_in(self, text: bytes) -> str | bool:
        return self._quote if self._quote and self._quote.encode() in text else False

    def _table(self, text: bytes, has_plain_numbers: bool) -> pa.Table:
        """Columns of text, or of numbers where that saves a step and comes to the same."""
        if not text:
            return pa.table([pa.nulls(0, pa.string())] * self._width, self._names)
        spelling, indices = self._reader.spelling, list(map(str, range(self._width)))  # names may repeat
        reading = ReadOptions(column_names=indices, use_threads=False, block_size=len(text) + 1)
        parsing = ParseOptions(delimiter=self._delimiter, quote_char=self._quote_in(text))
        converting = ConvertOptions(null_values=spelling.gaps, decimal_point=spelling.decimal or ".")
        parsing.newlines_in_values, converting.check_utf8 = bool(parsing.quote_char), False
        kinds = self._reader.parse_as(self._names) if has_plain_numbers else [pa.string()] * self._width
        converting.column_types = dict(zip(indices, kinds, strict=True))
        try:
            columns = read_csv(pa.BufferReader(text), reading, parsing, converting).columns
        except pa.ArrowInvalid:
            if not has_plain_numbers:
                raise
            return self._table(text, has_plain_numbers=False)
        if parsing.quote_char and b'="' in text:
            bare = partial(pc.replace_substring_regex, pattern=dialect.PROTECTED, replacement=r"\1")
            columns = [bare(each) if each.type == pa.string() else each for each in columns]
        return pa.table(columns, self._names)


def _has(text: bytes, pattern: str) -> bool:
    """Arrow's engine takes one quick step a byte, whatever the pattern."""
    buffers = [None, pa.py_buffer(struct.pack("2i", 0, len(text))), pa.py_buffer(text)]  # without a copy
    return pc.match_substring_regex(pa.Array.from_buffers(pa.binary(), 1, buffers), pattern)[0].as_py()
