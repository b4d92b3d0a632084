"""The flags that say how to read a source, shared by the commands that take one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streambnc.cli.flags import Group, flag
from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc.values.options import ReadOptions

_COLUMNS, _READING = "Columns", "Reading (detected unless given)"
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "none": "", "comma": ",", "point": "."}


class ValueFlags(Group):
    """Those of every command that reads rows. Its subclasses' flags are named as in `ReadOptions` too."""

    panel = _READING
    ignore: list[str] | None = flag("A column to leave out. Repeatable.", "COLUMN", rich_help_panel=_COLUMNS)
    missing: list[str] | None = flag(
        "A spelling of missing, in place of ?, NA, null and so on. Repeatable.", "TEXT"
    )
    decimal: str | None = flag("The decimal mark: a point or a comma.", "CHAR")
    dates: str | None = flag("How to read 01/02/03: dmy, mdy or ymd.", "ORDER")

    def options(self) -> ReadOptions:
        from streambnc.values.options import ReadOptions

        given: dict[str, Any] = {name: value for name, value in vars(self).items() if value is not None}
        for name, value in given.items():
            if name in ("delimiter", "quote", "decimal"):
                given[name] = _SPELLED_OUT.get(value.lower(), value)
            elif name in ("format", "dates"):
                given[name] = value.lower()
            elif isinstance(value, list):
                given[name] = tuple(_names(value) if name == "words" else value)
        return ReadOptions(**given)


class FileFlags(ValueFlags):
    panel = _READING
    format: str | None = flag(
        "csv, jsonl, json, xlsx, parquet, arrow, orc, avro, arff or libsvm; for Kafka, connect too.", "NAME"
    )
    delimiter: str | None = flag("What separates cells: a character, tab or space.", "CHAR")
    quote: str | None = flag('What quotes cells, if not ": a character or none.', "CHAR")
    encoding: str | None = flag("Such as utf-8, utf-16 or cp1252.", "NAME")
    header: bool | None = flag("Whether the first row names the columns.", name="--header/--no-header")
    skip_lines: int | None = flag("The number of lines above the table.", "N")
    sheet: str | None = flag("A workbook's sheet, if not the first.", "NAME")


class TypeFlags(Group):
    """What a model is told of its columns, when it learns."""

    panel = _COLUMNS
    nominal: list[str] | None = flag("A column whose numbers are categories. Repeatable.", "COLUMN")
    text: list[str] | None = flag("A column to read as text, whatever it holds. Repeatable.", "COLUMN")
    number: list[str] | None = flag("A column to read as numbers, even such as 007. Repeatable.", "COLUMN")
    calendar: list[str] | None = flag(
        "A timestamp to turn into hour, weekday and month. Repeatable.", "COLUMN"
    )
    words: list[str] | None = flag("A column of text to read as its words, by name. Repeatable.", "COLUMN")

    def word_columns(self) -> list[str]:
        return _names(self.words)

    def model_settings(self) -> list[str]:
        """What these say to a model, as for --set."""
        return [f"text_attributes={','.join(_names(self.words))}"] if self.words else []


class LabelledFlags(TypeFlags, FileFlags):
    target: str | None = flag("The label: a name, or a position (1 is the first, -1 the last).", "COLUMN")
    weight: str | None = flag("The column of row weights.", "COLUMN")

    def options(self) -> ReadOptions:
        if self.target is None:
            raise StreamBNCError("name the label column with --target")
        return super().options()


class UnlabelledFlags(FileFlags):
    panel = _COLUMNS
    keep_text: list[str] | None = flag(
        "A column to copy to the output as it is written. Repeatable.", "COLUMN", name="--keep"
    )


class RequestFlags(TypeFlags, ValueFlags):
    """For rows that come as JSON over HTTP."""


def _names(words: Sequence[str] | None) -> list[str]:
    from streambnc.values.names import as_position

    names = [name.strip() for flag in words or () for name in flag.split(",") if name.strip()]
    for name in filter(as_position, names):
        raise StreamBNCError(
            f"--words takes a column's name, not its position; without a header, give c{name}"
        )
    return names
