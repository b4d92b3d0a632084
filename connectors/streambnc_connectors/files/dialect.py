"""Work out a table's delimiter, and where its header and rows are."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from streambnc.errors import DataError
from streambnc.values import limits
from streambnc.values.faults import shown
from streambnc.values.names import FEWEST_IDS, as_position, clean, fold, position_name
from streambnc.values.reading import ERRORS, MISSING, MISSING_UNLESS_TEXT
from streambnc.values.tables import TableReader

SAMPLE_ROWS = 200
_SAMPLE_LINES = 2000
_SAMPLE_CHARACTERS = 8000
_MOST_TITLE_ROWS = 100
VOTING_COLUMNS = 100
_BLANK = ' \t,;|"'
GAPS = frozenset(MISSING + MISSING_UNLESS_TEXT + ERRORS)
NUMBER_OR_DATE = re.compile(
    r"[-+($€£¥ ]*[.,]?\d[\d.,' :/T\xa0-]{0,60}([eE][-+]?\d+|Z|[AP]M|[$€£¥%)])?|(?i:true|false|-?inf)"
)
PROTECTED = r'^ *="([^"]*)" *$'  # a formula that keeps Excel from turning 007 into 7
_UNIT_OR_DASHES = re.compile(r"[-=_\u2013\u2014]+|\[\D*\]|\(\D*\)")
csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_BYTES + 1))


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    # How many last columns have no name and seem empty. A row may fill them, or leave them out.
    optional: int = 0
    row_names: bool = False  # in the first column, as R and pandas write them

    def tell(self, reader: TableReader) -> None:
        if self.row_names and self.names[0] not in reader.readings:
            reader.roles.unasked.add(self.names[0])
        if self.optional:
            reader.roles.pin(self.names[: -self.optional])  # -1 is not an empty column


class Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]


def split(lines: list[str], index: int, delimiter: str, quote: str, most_cells: int) -> Row:
    """The record that starts on a line. A stray quote raises `csv.Error`, and one that is open `EOFError`."""
    if not quote or quote not in lines[index]:
        return Row(index, index + 1, lines[index].split(delimiter.strip(" ") or None))
    mark, quoting = re.escape(delimiter), re.escape(quote)
    closing = re.compile(rf"(?<!{quoting})((?:{quoting * 2})*+{quoting})[ \t]*?(?={mark}|$)")

    def rest() -> Iterator[str]:
        """Without spaces after closing quotes. The cap keeps stray quotes from being followed for ever."""
        n_closed = 0
        for line in map(lines.__getitem__, range(index, len(lines))):
            line, count = closing.subn(r"\1", line.expandtabs(1).strip() if delimiter == " " else line)
            yield line + "\n"
            if (n_closed := n_closed + count) > 2 * most_cells:
                return
        raise EOFError

    reader = csv.reader(rest(), delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True)
    cells = next(reader)
    return Row(index, index + reader.line_num, cells)


def detect(lines: list[str], reader: TableReader) -> tuple[Layout, int] | None:
    """The layout of the table in these lines and the number of lines above its rows, if there is a table."""
    start, delimiter = reader.options.skip_lines or 0, reader.options.delimiter
    if start < len(lines) and (hint := re.fullmatch(r'"?sep=([\t!#-~])"?[,;\t]*', lines[start])):
        start, delimiter = start + 1, delimiter or hint[1]
    filled = [index for index in range(start, len(lines)) if lines[index].strip(_BLANK)][:_SAMPLE_LINES]
    if not filled:
        return None
    delimiter = delimiter or _delimiter([lines[index].strip(" ") for index in filled], reader)
    rows: list[Row] = []
    for index in filled:
        if len(rows) < SAMPLE_ROWS and not (rows and index < rows[-1].next_line):
            with contextlib.suppress(csv.Error, EOFError):
                most_cells = len(rows[-1].cells if rows else lines[index]) + VOTING_COLUMNS
                row = split(lines, index, delimiter, reader.options.quote, most_cells)
                cells = row.cells[: limits.MAX_COLUMNS + 1]
                cells = [clean(re.sub(PROTECTED, r"\1", cell) if "=" in cell else cell) for cell in cells]
                rows.append(row._replace(cells=cells))
    if not rows:
        raise DataError("no line has its quotes closed; if quotes are plain text here, pass --quote none")
    return find_table(delimiter, rows, reader)


def _delimiter(lines: list[str], reader: TableReader) -> str:
    """CleverCSV's choice, among the marks that show most of the names asked for."""
    wanted, top = _wanted(reader), fold("\n".join(lines[:_MOST_TITLE_ROWS])).replace('"', "")
    marks = ",;\t|".replace(reader.options.quote or "\n", "") + " " * (" " in lines[0])
    n_names = {mark: len(wanted.intersection(map(str.strip, re.split(f"[{mark}\n]", top)))) for mark in marks}
    sample = "\n".join(line[: _SAMPLE_CHARACTERS // 4] for line in lines[:SAMPLE_ROWS] if line[0] not in "#%")
    best = [mark for mark in marks if n_names[mark] == max(n_names.values()) and mark in top]
    if len(best) > 1:
        import clevercsv  # this takes half a second

        found = clevercsv.Detector().detect(re.sub("[ \0]+", " ", sample[:_SAMPLE_CHARACTERS]), best)
        best = [found.delimiter] if found and found.delimiter else [mark for mark in best if mark in lines[0]]
    return best[0] if best else ","


def _wanted(reader: TableReader) -> set[str]:
    """The names that the header may have."""
    names = [] if reader.options.header is False else [*reader.roles.named, *reader.names]
    return {fold(str(name)) for name in names if as_position(name) is None}


def find_table(delimiter: str, rows: list[Row], reader: TableReader) -> tuple[Layout, int]:
    """Among the first rows of a file or sheet. Libraries miss the header of UCI's car and labor tables."""
    sample = _Sample(delimiter, rows, reader)
    short = sample.short_header()
    first, has_header = (short, True) if short else sample.find_start()
    limits.check_width(len(first.cells))
    named = max(_filled_width(first), sample.filled * sample.fits(first))
    width = max(named, sample.width * sample.fits(first))
    cells = (first.cells if has_header else []) + [""] * width
    names = [cell or position_name(index) for index, cell in enumerate(cells[:width])]
    if not has_header and not reader.options.column_types:  # a later part of a file that was split
        names = next((known for known in (reader.roles.columns, reader.names) if len(known) == width), names)
    units = sample.units_row(first) if has_header else None
    title = rows[0] if rows[0].line != first.line else None
    for what, row in (("the lines above the table", title), ("a units row", units)):
        if row:
            text = shown(delimiter.join(row.cells).rstrip(delimiter))
            reader.warn(what, f"{reader.file_name}: skipped {what}, from {text}; --skip-lines sets the start")
    row_names = bool(short) or (has_header and not cells[0] and sample.has_row_names(first, FEWEST_IDS))
    if row_names and not reader.options.column_types and not {names[0], "1"} & {*reader.roles.named}:
        what = "column 1 has no name, and is taken for row names"
        reader.warn("row names", f"{reader.file_name}: {what}; to learn it, pass --text 1 or --number 1")
    layout = Layout(delimiter, names, width - named, row_names)
    return layout, (units or first).next_line if has_header else first.line


class _Sample:
    """The first rows of a file, and the width that is usual among them."""

    def __init__(self, delimiter: str, rows: list[Row], reader: TableReader) -> None:
        self._delimiter, self._rows = delimiter, rows
        self._options, self._wanted = reader.options, _wanted(reader)
        widths = Counter(len(row.cells) for row in rows)
        # Titles have one cell, so a table of one column is the last resort.
        self.width = max(widths, key=lambda width: (widths[width] * (0.3 if width == 1 else 1), width))
        self._usual = [row for row in rows if len(row.cells) == self.width]
        # Without the last columns, if next to no row fills them.
        self.filled = sorted(map(_filled_width, self._usual))[-1 - len(self._usual) // 20]

    def fits(self, row: Row) -> bool:
        return len(row.cells) >= self.filled and _filled_width(row) <= self.width

    def has_row_names(self, header: Row, fewest: int = 1) -> bool:
        """Whether each row below it starts with a word or a whole number of its own."""
        cells = [row.cells[0] for row in self._usual if row.line > header.line and row.cells[0]]
        is_measured = any(NUMBER_OR_DATE.fullmatch(cell) and not cell.isdigit() for cell in cells)
        return len(set(cells)) == len(cells) >= fewest and not is_measured

    def short_header(self) -> Row | None:
        """R's write.table leaves the row names' cell out of the header. Here it is put back."""
        top = self._usual[0]
        row = self._rows[max(self._rows.index(top) - 1, 0)]
        if self._options.header is False or not len(row.cells) == _filled_width(row) == self.filled - 1:
            return None
        row, is_named = row._replace(cells=["", *row.cells]), self._wanted & set(map(fold, row.cells))
        # Otherwise it may be a title above a header, or a row that lacks a cell.
        is_header = is_named or (self.width > 2 and not self._votes(row)[1] and self._votes(top)[1])
        is_title = self._wanted & set(map(fold, top.cells))
        return row if is_header and not is_title and self.has_row_names(row) else None

    def find_start(self) -> tuple[Row, bool]:
        """The table's first row, and whether that is a header."""
        top = self._rows[: 1 if self._options.skip_lines is not None else _MOST_TITLE_ROWS]
        n_names = {row.line: len(self._wanted & set(map(fold, row.cells))) for row in top}
        if named := [row for row in top if n_names[row.line]]:
            return max(named, key=lambda row: (self.fits(row), n_names[row.line], -row.line)), True
        fitting = [row for row in top if self.fits(row)] or top
        first = fitting[0]
        if self._options.header is False:
            return first, False
        # A title saved from a spreadsheet, or a row of group names, is as wide as the table but has gaps.
        full = next((row for row in fitting[:10] if all(row.cells[1 : self.filled])), first)
        for_header, against, _ = self._votes(full)
        if full is not first and for_header > against:
            return full, True
        if self._options.header or self._is_header(first):
            return first, True
        # Rows that are shorter than the header are bad rows; they do not make the header a title.
        above = [row for row in top if row.line < first.line and _filled_width(row) > self.width]
        return (above[-1], True) if above and self._votes(above[-1])[2] else (first, False)

    def _is_header(self, row: Row) -> bool:
        for_header, against, of_another_type = self._votes(row)
        # A data frame that had no column names numbers them.
        is_numbered = len(row.cells) > 3 and row.cells[:-1] == list(map(str, range(len(row.cells) - 1)))
        is_header = is_numbered or for_header > against or not against
        if of_another_type and not is_header:
            line = f"line {row.line + 1} ({shown(self._delimiter.join(row.cells))})"
            raise DataError(f"{line} may be a header or a row; pass --header or --no-header")
        return is_header

    def _votes(self, row: Row) -> tuple[int, int, bool]:
        """The columns whose cell in this row is unlike those below it, and those where it is alike."""
        below = [other.cells for other in self._usual if other.line > row.line and other.cells != row.cells]
        for_header, against, of_another_type = 0, 0, False
        columns = range(min(len(row.cells), self.width))
        for column in {*columns[:VOTING_COLUMNS], *columns[-1:]}:
            top, cells = row.cells[column], [other[column] for other in below if other[column] not in GAPS]
            n_numbers = sum(bool(NUMBER_OR_DATE.fullmatch(cell)) for cell in cells)
            is_number = bool(NUMBER_OR_DATE.fullmatch(top))
            if top in GAPS:
                against += top == "?"
            elif top in cells or (is_number and (n_numbers or not cells)):
                against += 1
            elif cells and (is_number or n_numbers >= 0.9 * len(cells)):
                for_header, of_another_type = for_header + 1, True
            elif cells and 4 * len(set(cells)) <= len(cells):
                for_header += 1
        return for_header, against, of_another_type

    def units_row(self, header: Row) -> Row | None:
        """The row below the header, if it has only dashes or bracketed units, unlike the rows below it."""
        top, *below = [row for row in self._rows if row.line > header.line] or [header]
        marks = {index: cell for index, cell in enumerate(top.cells) if cell}
        is_unlike = any(all(row.cells[i : i + 1] != [cell] for row in below) for i, cell in marks.items())
        is_units = len(marks) > 1 and all(map(_UNIT_OR_DASHES.fullmatch, marks.values()))
        return top if below and is_unlike and is_units else None


def _filled_width(row: Row) -> int:
    """The row's width without its trailing empty cells."""
    return next((width for width in range(len(row.cells), 0, -1) if row.cells[width - 1]), 0)
