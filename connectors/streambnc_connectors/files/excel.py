"""Read one sheet of an Excel workbook, with the values that Excel last computed."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from typing import Any

import openpyxl
import pyarrow as pa

from streambnc.errors import DataError
from streambnc.values import limits
from streambnc.values.faults import Fault, listed, shown
from streambnc.values.names import clean, fold, position_name
from streambnc.values.reading import as_cell
from streambnc.values.tables import TableReader
from streambnc.values.typed import as_array
from streambnc_connectors.files import dialect
from streambnc_connectors.files.asides import without_asides
from streambnc_connectors.files.binary import as_damage, rows_per_chunk
from streambnc_connectors.files.raw_rows import Rows
from streambnc_connectors.pipeline.source import EMPTY_ROW, is_predicting

_LAST_ROW = 1 << 20
_STRICT = b"purl.oclc.org/ooxml/spreadsheetml"


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    _check_size((archive := zipfile.ZipFile(file)).infolist())
    if "xl/workbook.xml" in archive.namelist() and _STRICT in archive.read("xl/workbook.xml"):
        raise DataError("this is a Strict Open XML workbook, which is not read; save it as an Excel Workbook")
    rows = _filled_rows(file, reader)
    if not (top := list(islice(rows, dialect.SAMPLE_ROWS))):
        return
    widest = max(len(row) for _, row in top)  # a sheet leaves out the empty cells that end a row
    sample = [dialect.Row(n - 1, n, _texts(row) + [""] * (widest - len(row))) for n, row in top]
    layout, n_above = dialect.find_table(",", sample, reader)
    names, width = layout.names, len(layout.names)
    layout.tell(reader)
    below = zip(*(row.cells for row in sample if row.line >= n_above), strict=True)
    for index, (name, cells) in enumerate(zip(names, below, strict=False)):
        if name != position_name(index) and not any(cells):
            reader.warn(name, f"column {shown(name)} has no values; if it has formulas, save it in Excel")
    rows, stop = (row for row in chain(top, rows) if row[0] > max(n_above, n_done)), n_above + 1
    while (batch := dict(islice(rows, rows_per_chunk(width) // 4 + 1))) or stop == n_above + 1:
        reasons = {n: "it is wider than the table" for n, row in batch.items() if any(_texts(row[width:]))}
        if batch and is_predicting(reader.options):
            reasons |= {n: EMPTY_ROW for n in range(max(stop, n_done + 1), max(batch)) if n not in batch}
        kept = {n: row[:width] + (None,) * (width - len(row)) for n, row in batch.items() if n not in reasons}
        columns = [as_array([row[i] for row in kept.values()], reader.spelling.decimal) for i in range(width)]
        is_top, stop = max(stop - 1, n_done) == n_above, max(batch, default=stop) + 1
        table, faults = pa.table(columns, names), [Fault(*pair) for pair in reasons.items()]
        raw = Rows(table, [*kept], stop, lambda n: ",".join(_texts(batch.get(n, ()))), faults)
        yield without_asides(raw, reader, is_top)


def _texts(cells: tuple[Any, ...]) -> list[str]:
    return [clean(as_cell(cell) or "") for cell in cells]


def _check_size(parts: list[zipfile.ZipInfo]) -> None:
    """By the archive's own list, which zipfile enforces. All parts but the sheets are held in memory."""
    packed, unpacked = sum(part.compress_size for part in parts), sum(part.file_size for part in parts)
    held = sum(part.file_size for part in parts if part.filename.count("/") < 2)
    most = min(max(limits.MAX_PACKING * packed, limits.MAX_ROW_BYTES), limits.MAX_WORKBOOK_BYTES)
    for size, limit in ((unpacked, most), (held, limits.MAX_BLOCK_BYTES)):
        if size > limit:
            raise DataError(f"the workbook unpacks to more than {limit >> 20:,} MiB, its limit; use CSV")


def _filled_rows(file: Any, reader: TableReader) -> Iterator[tuple[int, tuple[Any, ...]]]:
    warnings.filterwarnings("ignore", module="openpyxl")  # about features that it would not write back
    with as_damage("an Excel workbook"):
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False).worksheets
        names, asked = [each.title for each in sheets if each.sheet_state == "visible"], reader.options.sheet
        sheet = next((each for each in sheets if fold(each.title) == fold(asked or names[0])), None)
        if sheet is None:
            raise DataError(f"--sheet {shown(asked)} is not a sheet; the sheets are {listed(names)}")
        if asked is None and names[1:]:
            reader.warn("sheet", f"only the first sheet is read; --sheet chooses among {listed(names)}")
        sheet.reset_dimensions()  # some programs state them wrongly
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > _LAST_ROW:
                raise DataError(f"the sheet has more than {_LAST_ROW:,} rows, Excel's limit")
            row = tuple(map(_value, cells))
            if number > (reader.options.skip_lines or 0) and any(cell is not None for cell in row):
                yield number, row


def _value(cell: Any) -> Any:
    """What a CSV export would hold: 00501 for a code that is formatted so, and a date without midnight."""
    value = None if cell.data_type == "e" else cell.value  # an error, such as #DIV/0!
    if type(value) is int and cell.has_style and re.fullmatch("000+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime) and "h" not in cell.number_format.lower() and value.time() == time():
        return value.date()
    return None if isinstance(value, str) and not value.strip() else value
