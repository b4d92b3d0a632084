"""Work out a delimited file's delimiter, and where its header and rows are."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from streambnc.errors import DataError
from streambnc_connectors.files.splitting import QuoteError, Splitter
from streambnc_connectors.values.cells import MISSING, MISSING_UNLESS_TEXT
from streambnc_connectors.values.faults import shown
from streambnc_connectors.values.limits import MAX_COLUMNS
from streambnc_connectors.values.names import as_position, clean, fold, position_name
from streambnc_connectors.values.options import ReadOptions

_DELIMITERS = ",;\t|"
_BLANK = b' \t,;|"'
_SAMPLE_ROWS = 200
_SAMPLE_LINES = 2000
_MOST_TITLE_ROWS = 100
_VOTING_COLUMNS = 100
_GAPS = frozenset(MISSING + MISSING_UNLESS_TEXT)
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,' :/T\u00a0-]{0,60}([eE][-+]?\d+|Z)?|(?i:true|false|-?inf)")


@dataclass
class Layout:
    delimiter: str
    names: list[str]
    # The header's line, to know it again where files were joined.
    header: str | None = None
    # Empty cells that may trail each row.
    padding: int = 0


class Detected(NamedTuple):
    layout: Layout
    first_row_line: int
    # The first line above the table that is not blank, if there is one.
    title: str | None


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def detect(text: bytes, options: ReadOptions, known: Sequence[str]) -> Detected | None:
    """The layout of the table in `text`, or None if it has none. `known` names columns that may be in it."""
    lines = text.split(b"\n")[:-1]
    start, delimiter = options.skip_lines or 0, options.delimiter
    if start < len(lines) and (hint := re.fullmatch(rb'"?sep=([\t!#-~])"?[,;\t]*', lines[start])):
        start, delimiter = start + 1, delimiter or hint[1].decode()
    given = (
        options.target,
        options.weight,
        *options.nominal,
        *options.ignore,
        *options.keep_text,
        *options.text,
        *options.number,
    )
    wanted = {fold(str(name)) for name in (*given, *known) if name is not None and as_position(name) is None}
    if options.header is False:
        wanted = set()

    def sample(delimiter: str) -> _Sample:
        return _Sample(delimiter, _rows(text, lines, start, Splitter(delimiter, options.quote)), wanted)

    best = (
        sample(delimiter)
        if delimiter
        else _best([sample(mark) for mark in _DELIMITERS + " " if mark != options.quote])
    )
    if not best.rows:
        if any(line.strip(_BLANK) for line in lines[start:]):
            raise DataError("no line has its quotes closed; if quotes are plain text here, pass --quote none")
        return None
    first, has_header = best.find_start(options)
    layout = best.layout(first, has_header)
    if has_header:
        layout.header = lines[first.line].decode()
    elif len(known) == len(layout.names) and not options.column_types:
        layout.names = list(known)  # a later part of a file that was split
    above = (line.decode() for line in lines[start : first.line] if line.strip(_BLANK))
    return Detected(layout, first.next_line if has_header else first.line, next(above, None))


def _rows(text: bytes, lines: list[bytes], start: int, splitter: Splitter) -> list[_Row]:
    """The first records, less those that are blank or badly quoted."""
    rows: list[_Row] = []
    start = next((index for index in range(start, len(lines)) if lines[index].strip(_BLANK)), len(lines))
    index, offset = start, sum(map(len, lines[:start])) + start
    widest, stop = 0, min(len(lines), start + _SAMPLE_LINES)
    while index < stop and len(rows) < _SAMPLE_ROWS:
        line = lines[index]
        end = offset + len(line) + 1
        if not splitter.has_quote(line):
            cells = line.split(None if splitter.delimiter == b" " else splitter.delimiter, MAX_COLUMNS + 1)
        else:
            # The cap keeps a stray quote from being followed through the whole sample, line after line.
            most_cells = min(max(widest, line.count(splitter.delimiter)) + _VOTING_COLUMNS, MAX_COLUMNS)
            cells = []
            with contextlib.suppress(QuoteError):
                record, record_end = splitter.split(text, offset, most_cells)
                if len(record) <= most_cells or record_end < end:
                    cells, end = record, max(end, record_end)
        widest = max(widest, len(cells))
        next_index = index + text.count(b"\n", offset, end)
        if any(cell.strip() for cell in cells):
            rows.append(_Row(index, next_index, [clean(cell.decode()) for cell in cells]))
        index, offset = next_index, end
    return rows


def _best(samples: list[_Sample]) -> _Sample:
    """Spaces also occur inside cells, so they separate only when nothing else does."""
    *marked, spaced = samples
    best = max(marked, key=lambda sample: (sample.most_names, sample.regularity))
    if best.regularity < 0.3 and spaced.regularity > 0.8 and spaced.most_names >= best.most_names:
        last_has_number = any(_NUMBER_OR_DATE.fullmatch(cell) for cell in spaced.rows[-1].cells)
        is_list_of_phrases = len(spaced.rows[0].cells) == 1 and not last_has_number
        is_one_named_column = best.most_names == spaced.most_names > 0
        return best if is_list_of_phrases or is_one_named_column else spaced
    return best


class _Sample:
    """The start of a file as one delimiter splits it."""

    def __init__(self, delimiter: str, rows: list[_Row], wanted: set[str]) -> None:
        self.delimiter, self.rows = delimiter, rows
        self._names_in = {
            row.line: len(wanted & set(map(fold, row.cells))) for row in rows[:_MOST_TITLE_ROWS]
        }
        self.most_names = max(self._names_in.values(), default=0)
        widths = Counter(len(row.cells) for row in rows)
        # Titles have one cell, so a table of one column is the last resort.
        self._width = max(
            widths, key=lambda width: (widths[width] * (0.3 if width == 1 else 1), width), default=0
        )
        self._usual = [row for row in rows if len(row.cells) == self._width]
        self._filled = max((_filled_width(row) for row in self._usual), default=0)

    @property
    def regularity(self) -> float:
        """The share of rows of the usual width, and a little for cells that no other delimiter is inside."""
        if self._width < 2:
            return 0.0
        cells = [cell for row in self._usual[-20:] for cell in row.cells[:_VOTING_COLUMNS]]
        whole = sum(
            _NUMBER_OR_DATE.fullmatch(cell) is not None or not any(mark in cell for mark in _DELIMITERS)
            for cell in cells
        )
        return len(self._usual) / len(self.rows) + 0.2 * whole / len(cells)

    def _fits(self, row: _Row) -> bool:
        return len(row.cells) >= self._filled and _filled_width(row) <= self._width

    def find_start(self, options: ReadOptions) -> tuple[_Row, bool]:
        """The table's first row, and whether that is a header."""
        top = self.rows[:1] if options.skip_lines is not None else self.rows[:_MOST_TITLE_ROWS]
        named = [row for row in top if self._names_in[row.line]]
        if named:
            return max(named, key=lambda row: (self._fits(row), self._names_in[row.line], -row.line)), True
        fitting = [row for row in top if self._fits(row)] or top
        first = fitting[0]
        if options.header is False:
            return first, False
        # A title saved from a spreadsheet, or a row of group names, is as wide as the table but has gaps.
        full = next((row for row in fitting[:10] if all(row.cells[1 : self._filled])), first)
        for_header, against, _ = self._votes(full)
        if full is not first and for_header > against:
            return full, True
        if options.header or self._is_header(first):
            return first, True
        # Rows that are shorter than the header are bad rows; they do not make the header a title.
        above = [row for row in top if row.line < first.line and _filled_width(row) > self._width]
        return (above[-1], True) if above and self._votes(above[-1])[2] else (first, False)

    def _is_header(self, row: _Row) -> bool:
        if len(row.cells) > 3 and row.cells[:-1] == [str(index) for index in range(len(row.cells) - 1)]:
            return True  # a data frame that had no column names
        for_header, against, of_another_type = self._votes(row)
        if for_header > against or not against:
            return True
        if of_another_type:
            raise DataError(
                f"line {row.line + 1} ({shown(self.delimiter.join(row.cells))}) may be a header or a row; "
                "pass --header or --no-header"
            )
        return False

    def _votes(self, row: _Row) -> tuple[int, int, bool]:
        """The columns whose cell in this row is unlike those below it, and those where it is alike."""
        below = [other.cells for other in self._usual if other.line > row.line and other.cells != row.cells]
        for_header = against = 0
        of_another_type = False
        columns = range(min(len(row.cells), self._width))
        for column in {*columns[:_VOTING_COLUMNS], *columns[-1:]}:
            top = row.cells[column]
            cells = [other[column] for other in below if other[column] not in _GAPS]
            n_numbers = sum(bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in cells)
            is_number = bool(_NUMBER_OR_DATE.fullmatch(top))
            if top in _GAPS:
                against += top == "?"
            elif top in cells or (is_number and (n_numbers or not cells)):
                against += 1
            elif cells and (is_number or n_numbers >= 0.9 * len(cells)):
                for_header, of_another_type = for_header + 1, True
            elif cells and 4 * len(set(cells)) <= len(cells):
                for_header += 1
        return for_header, against, of_another_type

    def layout(self, first: _Row, has_header: bool) -> Layout:
        if len(first.cells) > MAX_COLUMNS:
            raise DataError(f"there are more than {MAX_COLUMNS:,} columns, the limit")
        fits = self._fits(first)
        width = max(_filled_width(first), self._filled) if fits else _filled_width(first)
        cells = first.cells[:width] if has_header else [""] * width
        names = [cell or position_name(index) for index, cell in enumerate(cells)]
        return Layout(self.delimiter, names, padding=self._width - width if fits else 0)


def _filled_width(row: _Row) -> int:
    """The row's width without its trailing empty cells."""
    return next((width for width in range(len(row.cells), 0, -1) if row.cells[width - 1]), 0)
