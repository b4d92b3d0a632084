"""The flags that say how to read a source, shared by the commands that take one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc_connectors.values import ReadOptions


def _column_flag(name: str, text: str) -> Any:
    return typer.Option(name, metavar="COLUMN", help=text, rich_help_panel="Columns", show_default=False)


def _dialect_flag(name: str, metavar: str | None, text: str) -> Any:
    panel = "Reading (detected unless given)"
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Target = Annotated[
    str | None, _column_flag("--target", "The label: a name, or a position (1 is the first, -1 the last).")
]
Nominal = Annotated[
    list[str] | None, _column_flag("--nominal", "A column whose numbers are categories. Repeatable.")
]
Ignore = Annotated[list[str] | None, _column_flag("--ignore", "A column to leave out. Repeatable.")]
Weight = Annotated[str | None, _column_flag("--weight", "The column of row weights.")]
Keep = Annotated[
    list[str] | None, _column_flag("--keep", "A column to copy to the output as it is written. Repeatable.")
]
Text = Annotated[
    list[str] | None, _column_flag("--text", "A column to read as text, whatever it holds. Repeatable.")
]
Number = Annotated[
    list[str] | None, _column_flag("--number", "A column to read as numbers, even such as 007. Repeatable.")
]
Calendar = Annotated[
    list[str] | None,
    _column_flag("--calendar", "A timestamp to turn into hour, weekday and month. Repeatable."),
]
Words = Annotated[
    list[str] | None, _column_flag("--words", "A column of text to read as its words, by name. Repeatable.")
]
Missing = Annotated[
    list[str] | None,
    _dialect_flag(
        "--missing", "TEXT", "A spelling of missing, in place of ?, NA, null and so on. Repeatable."
    ),
]
Format = Annotated[
    str | None,
    _dialect_flag(
        "--format",
        "NAME",
        "csv, jsonl, json, xlsx, parquet, arrow, orc, avro, arff or libsvm; for Kafka, connect too.",
    ),
]
Delimiter = Annotated[
    str | None, _dialect_flag("--delimiter", "CHAR", "What separates cells: a character, tab or space.")
]
Quote = Annotated[
    str | None, _dialect_flag("--quote", "CHAR", 'What quotes cells, if not ": a character or none.')
]
Decimal = Annotated[str | None, _dialect_flag("--decimal", "CHAR", "The decimal mark: a point or a comma.")]
Encoding = Annotated[str | None, _dialect_flag("--encoding", "NAME", "Such as utf-8, utf-16 or cp1252.")]
Header = Annotated[
    bool | None, _dialect_flag("--header/--no-header", None, "Whether the first row names the columns.")
]
SkipLines = Annotated[int | None, _dialect_flag("--skip-lines", "N", "The number of lines above the table.")]
Dates = Annotated[str | None, _dialect_flag("--dates", "ORDER", "How to read 01/02/03: dmy, mdy or ymd.")]
Sheet = Annotated[str | None, _dialect_flag("--sheet", "NAME", "A workbook's sheet, if not the first.")]

_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "none": "", "comma": ",", "point": "."}


def read_options(
    *,
    target: str | None = None,
    nominal: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    weight: str | None = None,
    keep: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    number: Sequence[str] | None = None,
    missing: Sequence[str] | None = None,
    format: str | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_lines: int | None = None,
    calendar: Sequence[str] | None = None,
    dates: str | None = None,
    sheet: str | None = None,
    column_types: Mapping[str, str] | None = None,
    words: Sequence[str] | None = None,
) -> ReadOptions:
    """The options that these flags stand for. Every flag's default is `None`."""
    from streambnc_connectors.values import ReadOptions

    return ReadOptions(
        target=target,
        nominal=tuple(nominal or ()),
        ignore=tuple(ignore or ()),
        weight=weight,
        keep_text=tuple(keep or ()),
        text=tuple(text or ()),
        number=tuple(number or ()),
        missing=tuple(missing) if missing else None,
        column_types=dict(column_types or {}),
        format=format and format.lower(),
        delimiter=delimiter and _character(delimiter),
        quote='"' if quote is None else _character(quote),
        decimal=decimal and _character(decimal),
        encoding=encoding,
        header=header,
        skip_lines=skip_lines,
        calendar=tuple(calendar or ()),
        dates=dates and dates.lower(),
        sheet=sheet,
        words=tuple(_names(words)),
    )


def word_settings(words: Sequence[str] | None) -> list[str]:
    """What --words says to a model, as for --set."""
    return [f"text_attributes={','.join(_names(words))}"] if words else []


def _names(words: Sequence[str] | None) -> list[str]:
    from streambnc_connectors.values.names import as_position

    names = [name.strip() for flag in words or () for name in flag.split(",") if name.strip()]
    for name in filter(as_position, names):
        raise StreamBNCError(
            f"--words takes a column's name, not its position; without a header, give c{name}"
        )
    return names


def _character(flag: str) -> str:
    return _SPELLED_OUT.get(flag.lower(), flag)
