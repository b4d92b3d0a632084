"""Parse CSV and its kin. Arrow reads the cells; this module checks what Arrow would misread."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streambnc_connectors.files.dialect import Layout
from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.rows import Parsed
from streambnc_connectors.files.splitting import QuoteError, Splitter
from streambnc_connectors.values.columns import Spelling
from streambnc_connectors.values.faults import Fault
from streambnc_connectors.values.tables import TableReader

_PIECE_BYTES = 1 << 16
_UNCLOSED = "a quote is not closed; if quotes are plain text in this file, pass --quote none"


def block_bytes(n_columns: int) -> int:
    """About 100,000 rows of short cells, and fewer of many."""
    return min(max(n_columns, 2) << 18, 8 << 20)


class DelimitedParser:
    def __init__(self, layout: Layout, reader: TableReader) -> None:
        self._layout, self._reader = layout, reader
        self._width = len(layout.names)
        self._splitter = splitter = Splitter(layout.delimiter, reader.options.quote)
        self._blank = b" \t" + splitter.delimiter + splitter.quote
        # A header of numbers could equal a row.
        is_telling = layout.header is not None and re.search(r"[^\W\d]", layout.header)
        self._header = layout.header.encode() if layout.header and is_telling else None
        mark, quote = re.escape(splitter.delimiter), re.escape(splitter.quote or b'"')
        cell = rb"(?:%b(?:[^%b]++|%b%b)*+%b|[^%b%b]*+)" % (*[quote] * 6, mark)
        self._well_quoted = re.compile(rb"(?:%b%b){%d}+%b" % (cell, mark, self._width - 1, cell))
        self.block_bytes = block_bytes(self._width)

    def spelling(self) -> Spelling:
        # Semicolons are the delimiter of places where 1.234 is a thousand and more.
        options = self._reader.options
        return Spelling(options.missing, options.decimal, usually_point=self._layout.delimiter != ";")

    def parse(self, block: Block) -> Parsed:
        if self._is_tidy(block):
            with contextlib.suppress(pa.ArrowInvalid):
                n_lines = len(block.ends)
                return Parsed(self._cells(block.text), range(n_lines), [], n_lines)
        return self._parse_line_by_line(block)

    def _cells(self, text: bytes) -> pa.Table:
        return read_cells(text, self._layout.names, self._splitter, self._reader)

    def _is_tidy(self, block: Block) -> bool:
        """Whether each line is one row, and is either read right or refused by Arrow."""
        text = block.text
        if self._layout.padding or block.has_undecodable or (self._header and self._header + b"\n" in text):
            return False
        if self._layout.delimiter == " " and (b"\t" in text or re.search(rb"(?m)^ | [ \n]", text)):
            return False
        data = np.frombuffer(text, np.uint8)
        return not self._has_blank_row(block, data) and (
            not self._splitter.has_quote(text) or self._quotes_are_tidy(block, data)
        )

    def _has_blank_row(self, block: Block, data: np.ndarray) -> bool:
        is_blank = _byte_set(self._blank + b"\n")
        starts = np.concatenate([[0], block.ends[:-1] + 1])
        lines = np.flatnonzero(is_blank[data[starts]])
        lines = lines[is_blank[data[np.minimum(starts[lines] + 1, block.ends[lines])]]]
        spans = zip(starts[lines].tolist(), block.ends[lines].tolist(), strict=True)
        return any(not block.text[start:end].strip(self._blank) for start, end in spans)

    def _quotes_are_tidy(self, block: Block, data: np.ndarray) -> bool:
        """Quotes pair up within each line, and every pair encloses a whole cell or meets another pair."""
        quotes = np.flatnonzero(data == self._splitter.quote[0])
        if (np.searchsorted(quotes, block.ends) & 1).any():
            return False
        is_edge = _byte_set(b"\n" + self._splitter.delimiter + self._splitter.quote)
        return bool(is_edge[data[quotes[::2] - 1]].all() and is_edge[data[quotes[1::2] + 1]].all())

    def _parse_line_by_line(self, block: Block) -> Parsed:
        """Set the bad lines aside, and rewrite the odd ones so that Arrow can read the rest in one go."""
        records: list[bytes] = []
        kept: list[int] = []
        faults: list[Fault] = []
        spans: dict[int, int] = {}
        # A block that grew to find the end of its first record is used for that record alone.
        has_grown = len(block.raw) > self.block_bytes + len(b"\r\n")
        lines = [block.text[: block.ends[0]]] if has_grown else block.lines
        splitter, n_lines = self._splitter, len(lines)
        may_pass = not block.has_undecodable and splitter.delimiter != b" "
        resume_at = 0
        for index, line in enumerate(lines):
            if index < resume_at or not line.strip(self._blank):
                continue
            if self._header and line.removeprefix(codecs.BOM_UTF8) == self._header:
                faults.append(Fault(index, "it repeats the header"))
                continue
            if not (may_pass and self._is_sound(line)):
                try:
                    cells, span = self._split(block, index, line)
                except QuoteError as error:
                    if error.still_open and not block.final:
                        n_lines = index
                        break
                    faults.append(Fault(index, _UNCLOSED))
                    continue
                if span > 1:
                    spans[index], resume_at = span, index + span
                if reason := self._complaint(cells):
                    faults.append(Fault(index, reason))
                    continue
                join = splitter.join if splitter.has_quote(line) else splitter.delimiter.join
                line = join(cells[: self._width])
            records.append(line)
            kept.append(index)
        return Parsed(self._cells(b"\n".join([*records, b""])), kept, faults, max(n_lines, resume_at), spans)

    def _is_sound(self, line: bytes) -> bool:
        if self._splitter.has_quote(line):
            return self._well_quoted.fullmatch(line) is not None
        return line.count(self._splitter.delimiter) == self._width - 1

    def _split(self, block: Block, index: int, line: bytes) -> tuple[list[bytes], int]:
        """The cells of the record that starts on a line, and the lines that it takes."""
        most_cells = self._width + self._layout.padding
        if not self._splitter.has_quote(line):
            return self._splitter.split_plain(line), 1
        start = int(block.ends[index]) - len(line)
        cells, end = self._splitter.split(block.text, start, most_cells)
        span = block.text.count(b"\n", start, end - 1) + 1
        if span > 1 and (
            not self._has_width(cells) or self._look_like_rows(block.text[start:end].splitlines())
        ):
            raise QuoteError(still_open=False)
        if len(cells) > most_cells:
            with contextlib.suppress(QuoteError):  # only to count them
                cells = self._splitter.split(line + b"\n", 0, 10 * most_cells)[0]
        return cells, span

    def _look_like_rows(self, lines: list[bytes]) -> bool:
        """Two stray quotes can enclose whole rows. Real text has no such regular delimiters."""
        beyond_chance = (len(lines) - 1) * (self._width - 1) >= 4
        return beyond_chance and all(len(self._splitter.split_plain(line)) == self._width for line in lines)

    def _has_width(self, cells: list[bytes]) -> bool:
        is_padded = len(cells) == self._width + self._layout.padding
        return len(cells) == self._width or (is_padded and not b"".join(cells[self._width :]).strip())

    def _complaint(self, cells: list[bytes]) -> str | None:
        if self._width == 1 and not self._has_width(cells):
            return f"expected one cell, found {len(cells):,}; if it is one, pass another --delimiter"
        if not self._has_width(cells):
            return f"expected {self._width:,} cells, found {len(cells):,}"
        return UNDECODABLE_REASON if UNDECODABLE in b"".join(cells) else None


def read_cells(text: bytes, names: Sequence[str], splitter: Splitter, reader: TableReader) -> pa.Table:
    """Columns of text, or of numbers where that saves a step and comes to the same."""
    if not text:
        return pa.Table.from_arrays([pa.nulls(0, pa.string())] * len(names), names=names)
    # By index, because a file's names may repeat.
    indices = [str(index) for index in range(len(names))]
    read_options = pyarrow.csv.ReadOptions(column_names=indices, use_threads=False, block_size=len(text) + 1)
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=splitter.delimiter.decode(),
        quote_char=splitter.quote.decode() if splitter.has_quote(text) else False,
        newlines_in_values=True,
        ignore_empty_lines=False,
    )

    def parse(kinds: dict[int, pa.DataType]) -> pa.Table:
        convert_options = pyarrow.csv.ConvertOptions(
            column_types={str(index): kind for index, kind in kinds.items()},
            default_column_type=pa.string(),
            null_values=reader.spelling.missing,
            decimal_point=reader.spelling.decimal or ".",
            check_utf8=False,
        )
        table = pyarrow.csv.read_csv(pa.BufferReader(text), read_options, parse_options, convert_options)
        return table.rename_columns(list(names))

    kinds = reader.parse_as(names)
    if kinds and not _may_have_padded_number(text, splitter):
        with contextlib.suppress(pa.ArrowInvalid):
            return parse(kinds)
    return parse({})


def _may_have_padded_number(text: bytes, splitter: Splitter) -> bool:
    """Whether a cell starts like 007 or 0x1F, which Arrow would take for 7 and 31."""
    data = np.frombuffer(text, np.uint8)
    may_be_hex = b"x" in text or b"X" in text
    # Piece by piece, the masks stay in the processor's cache.
    starts = range(0, len(data), _PIECE_BYTES)
    found = [start + _leading_zeros(data[start : start + _PIECE_BYTES + 1], may_be_hex) for start in starts]
    before = np.concatenate(found) - 1  # at -1 is the last newline, which serves for the first line too
    before -= _byte_set(b"+-")[data[before]]
    if splitter.delimiter in b"+- ":
        return len(before) > 0
    # A space after a digit is inside a date and time.
    in_timestamp = (data[before] == ord(" ")) & _byte_set(b"0123456789")[data[before - 1]]
    return bool(
        (_byte_set(b"\n \t" + splitter.delimiter + splitter.quote)[data[before]] & ~in_timestamp).any()
    )


def _leading_zeros(data: np.ndarray, may_be_hex: bool) -> np.ndarray:
    is_digit = data - np.uint8(ord("0")) < 10
    goes_on = is_digit | (data | 0x20 == ord("x")) if may_be_hex else is_digit
    leading = (data[:-1] == ord("0")) & goes_on[1:]
    leading[1:] &= ~is_digit[:-2]
    return np.flatnonzero(leading)


def _byte_set(members: bytes) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table
