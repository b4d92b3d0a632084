"""From a request's JSON to a model's values, by the rules that files and topics are read by."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from streambnc.encoding.values import RARE_KEYS, unpacked
from streambnc.errors import DataError
from streambnc.values import dates
from streambnc.values.cells import SPACES
from streambnc.values.columns import EARLIEST
from streambnc.values.limits import CHUNK_CELLS
from streambnc.values.names import fold
from streambnc.values.options import BOOLEAN, DATE_ORDERS, NUMBER, PLAIN, TEXT, TIME, ReadOptions
from streambnc.values.records import tabulate
from streambnc.values.tables import TableReader
from streambnc_connectors.serving.errors import Refusal

Row = dict[Any, Any]

_MOST_KEYS, _LONGEST, _DEEPEST = 2000, 200, 4
_EXACT = 2.0**53
_LATEST = 2**33  # seconds; later moments lose their microseconds in a float
_MOMENT = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-][01]\d:[0-5]\d)?)?", re.A
)
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d\d?)?", re.A)


class _NotPlain(Exception):
    """Only the full rules can read this."""


class _QuietReader(TableReader):
    def warn(self, topic: str, message: str) -> None:
        """It lasts for one request, so it would say the same again and again."""


class RowReader:
    """Reads each request by itself, so that no client can change how another's values are read.

    A `TableReader` takes a millisecond for one row. So values whose reading is plain take a short cut.
    With `takes_new`, keys that the options give no type are read too. A model of sparse rows counts them as
    words, so with `is_sparse` they are the rule.
    """

    def __init__(self, options: ReadOptions, *, takes_new: bool = False, is_sparse: bool = False) -> None:
        self.is_sparse, takes_new = is_sparse, takes_new or is_sparse
        reader = TableReader(options)
        reader.roles.resolve(reader.names)
        self.options, self._takes_new, self._ignores = reader.options, takes_new, reader.roles.ignores
        self._missing_text = frozenset(reader.spelling.missing_text)
        self._missing_numbers = frozenset(reader.spelling.missing_numbers)
        self._folded = {fold(name) for name in [*reader.names, *reader.roles.named, RARE_KEYS]}
        by_kind: dict[str, Callable[[Any], Any]] = dict.fromkeys((TIME, *DATE_ORDERS), self._moment)
        by_kind |= {NUMBER: self._number, PLAIN: self._number, TEXT: self._text, BOOLEAN: _boolean}
        self._readers = {
            name: by_kind.get(kind, _not_plain) for name, kind in self.options.column_types.items()
        }
        self._readers |= dict.fromkeys(self.options.ignore, _left_out)
        self._calendars = list(self.options.calendar)

    def plain(self, record: Any) -> Row | None:
        """The record's row, or None if it needs `read`."""
        if type(record) is not dict or len(record) > _MOST_KEYS:
            return None
        row: Row = {}
        try:
            self._read_into(row, record, "", 1)
            for name in self._calendars:
                if (seconds := row.pop(name, None)) is not None:
                    row |= _calendar(name, seconds)
        except _NotPlain:
            return None
        return row

    def read(self, records: list[Any], *, is_array: bool, found: list[list[Any]] | None = None) -> list[Row]:
        """A row for each record, or a refusal that names the first bad one.

        `found` gains the columns that had no type, as `TableReader.state` lists them.
        """
        rows = list(map(self.plain, records))
        others = [index for index, row in enumerate(rows) if row is None]
        if not others:
            return rows  # type: ignore[return-value]
        reader = _QuietReader(self.options)
        while others:
            try:
                raw, origins, faults = tabulate([records[index] for index in others], reader, CHUNK_CELLS)
                table, value_faults = reader.read(raw)
            except DataError as error:
                raise Refusal(422, str(error)) from None
            if faults := [*faults, *(fault._replace(row=origins[fault.row]) for fault in value_faults)]:
                first = min(faults)
                reason = first.reason.partition("; ")[0]  # its remedies are flags, which a client cannot pass
                raise Refusal(422, f"row {others[first.row]}: {reason}" if is_array else reason)
            if not self._takes_new:
                table = table.select(
                    [name for name in table.column_names if name in self.options.column_types]
                )
            for index, row in zip(others, table.to_pylist() or [{}] * len(origins), strict=False):
                rows[index] = _known(row)
            others = others[len(origins) :]
        if found is not None and not self.is_sparse:
            new = reader.column_types.keys() - self.options.column_types.keys() - {RARE_KEYS}
            found += [column for column in reader.state()["columns"] if column[0] in new]
        return rows  # type: ignore[return-value]

    def _read_into(self, row: Row, record: dict[str, Any], prefix: str, depth: int) -> None:
        readers = self._readers
        for name, value in record.items():
            if prefix:
                name = prefix + name
                if name in row:
                    raise _NotPlain
            read = readers.get(name) or self._reader_of_new(name)
            if type(value) is dict:
                if depth > _DEEPEST or len(value) > _MOST_KEYS or any("." in key for key in record):
                    raise _NotPlain
                self._read_into(row, value, name + ".", depth + 1)
            elif value is not None and (value := read(value)) is not None:
                row[name] = value

    def _reader_of_new(self, name: str) -> Callable[[Any], Any]:
        """Another spelling of a known name is left to the full rules, even if its value is null."""
        if fold(name) in self._folded or name != name.strip() or not name.isascii():
            raise _NotPlain
        read: Callable[[Any], Any] = _left_out
        if self._takes_new and not self._ignores(name):
            read = self._count if self.is_sparse else _not_plain
        if len(self._readers) < len(self._folded) + _MOST_KEYS and len(name) <= _LONGEST:
            self._readers[name] = read
        return read

    def _number(self, value: Any) -> Any:
        kind = type(value)
        if kind is str and _DECIMAL.fullmatch(value) and value not in self._missing_text:
            value = float(value)
        elif not ((kind is float or kind is int) and -_EXACT < value < _EXACT):
            raise _NotPlain
        return None if value in self._missing_numbers else value

    def _count(self, value: Any) -> Any:
        if type(value) is str:
            raise _NotPlain
        return value if type(value) is bool else self._number(value)

    def _text(self, value: Any) -> Any:
        if type(value) is not str:
            if type(value) is not int:
                raise _NotPlain
            value = str(value)
        if value in self._missing_text:
            return None if value != "NA" else _not_plain(value)
        if len(value) > _LONGEST or value.strip(SPACES) != value:
            raise _NotPlain
        if value.isascii() or (value.isprintable() and unicodedata.is_normalized("NFC", value)):
            return value
        raise _NotPlain

    def _moment(self, value: Any) -> Any:
        if type(value) is str and _MOMENT.fullmatch(value) and value not in self._missing_text:
            with contextlib.suppress(ValueError):
                moment = datetime.fromisoformat(value)
                value = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if type(value) not in (int, float) or not EARLIEST <= value < _LATEST:
            raise _NotPlain
        return None if value in self._missing_numbers else value


def _known(row: Row) -> Row:
    """Without its gaps, and with the keys that were too rare for a column."""
    try:
        rare = {} if (packed := row.get(RARE_KEYS)) is None else unpacked(packed)
    except DataError as error:
        raise Refusal(422, str(error)) from None
    return {name: value for name, value in row.items() if value is not None and name != RARE_KEYS} | rare


def _boolean(value: Any) -> Any:
    return value if type(value) is bool else _not_plain(value)


def _left_out(value: Any) -> None:
    if type(value) is list:  # its items may be features
        raise _NotPlain


def _not_plain(value: Any) -> Any:
    raise _NotPlain


def _calendar(name: str, seconds: float) -> Row:
    moment = datetime.fromtimestamp(seconds // 1, UTC)
    parts = moment.hour, dates.WEEKDAYS[moment.weekday()], dates.MONTHS[moment.month - 1]
    return {f"{name}.{part}": value for part, value in zip(dates.CALENDAR_PARTS, parts, strict=True)}
