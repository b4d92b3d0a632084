"""What a user may say about how a source is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streambnc.errors import DataError
from streambnc.values.dates import DATE_ORDERS

FORMATS = ("csv", "jsonl", "json", "xlsx", "parquet", "arrow", "orc", "avro", "arff", "libsvm", "connect")
NUMBER, TEXT, BOOLEAN, TIME = "number", "text", "boolean", "time"


@dataclass(frozen=True)
class ReadOptions:
    """What to read, and what to settle where a file is ambiguous. `None` leaves a choice to detection.

    A column is given by its name in any letter case, or by its position: 1 is the first, -1 the last.

    Parameters
    ----------
    target
        The label column. Rows without a label are rejected, so leave it out when predicting.
    nominal
        Columns of categories. Numbers in them stay numbers, so that every format gives the same states.
    ignore
        Columns to leave out.
    weight
        The column of row weights, always read as numbers.
    keep_text
        Columns to hand on as they were written; `kept_column` fetches them from a table.
    missing
        The spellings of a missing value, in place of the usual ones. An empty cell is always missing.
    column_types
        "number", "text" or "boolean" for the columns that a model knows. Their names also fix the spelling.
        Dates are "time", or the order that they had: "dmy", "mdy" or "ymd".
    text, number
        Columns to read as text or as numbers, whatever their first rows suggest.
    format, delimiter, quote, decimal, encoding, header, skip_lines
        The file's dialect. `quote=""` means that no character quotes.
    calendar
        Timestamps to replace by their hour, weekday and month.
    dates
        The order of dates such as 01/02/2024: "dmy", "mdy" or "ymd".
    sheet
        The sheet of a workbook, in place of its first.
    words
        A model's `text_attributes`, by name. They are read as text, and spelled as here.
    label_optional
        Whether a file's row may lack its label. Otherwise it is a bad row.
    label_type
        "number", "text" or "boolean", where a model has classes already.
    label_only
        Whether to read only `target` and `keep_text`, so that no other cell can make a bad row.
    needed
        Columns to read even if they are ignored. The source's `options` give their names.
    """

    target: str | int | None = None
    nominal: Sequence[str] = ()
    ignore: Sequence[str] = ()
    weight: str | None = None
    keep_text: Sequence[str] = ()
    missing: Sequence[str] | None = None
    column_types: Mapping[str, Any] = field(default_factory=dict)
    text: Sequence[str] = ()
    number: Sequence[str] = ()
    format: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    calendar: Sequence[str] = ()
    dates: str | None = None
    sheet: str | None = None
    words: Sequence[str] = ()
    label_optional: bool = False
    label_type: str | None = None
    label_only: bool = False
    needed: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise DataError(f"--format must be one of {', '.join(FORMATS)}, not {self.format!r}")
        if self.delimiter is not None and not _is_mark(self.delimiter):
            raise DataError(f"--delimiter must be one ASCII character, tab or space, not {self.delimiter!r}")
        if self.quote and (not _is_mark(self.quote) or self.quote in (self.delimiter, " ", "\t")):
            raise DataError(f"--quote must be none, or one character but the delimiter, not {self.quote!r}")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"--decimal must be '.' or ',', not {self.decimal!r}")
        if self.dates not in (None, *DATE_ORDERS):
            raise DataError(f"--dates must be one of {', '.join(DATE_ORDERS)}, not {self.dates!r}")
        if self.skip_lines is not None and self.skip_lines < 0:
            raise DataError("--skip-lines cannot be negative")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise DataError(f"--encoding {self.encoding!r} is unknown; try utf-8 or cp1252") from None
        for name, kind in self.column_types.items():
            if isinstance(kind, str) and kind not in (NUMBER, TEXT, BOOLEAN, TIME, *DATE_ORDERS):
                raise DataError(f"the type of column {name!r} must be number, text or boolean, not {kind!r}")


def _is_mark(character: str) -> bool:
    return len(character) == 1 and character.isascii() and character not in "\r\n\0"
