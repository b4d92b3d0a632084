"""A model's own reading of its columns, through which every row and frame goes.

A source or a frame may declare a column's type. Otherwise its first learned value settles it, so that the
result never depends on how the rows are cut into batches.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np

from streambnc.encoding.batches import values_present
from streambnc.encoding.frames import TYPES_KEY, Column, Frame, from_dictionary, read_frame
from streambnc.encoding.values import RARE_KEYS, checked, unpacked
from streambnc.encoding.words import Packed
from streambnc.errors import DataError, DataWarning, MergeError, warn
from streambnc.values import dates
from streambnc.values import reading as rules
from streambnc.values.faults import for_the_log
from streambnc.values.limits import MAX_COLUMNS
from streambnc.values.names import flattened, fold
from streambnc.values.options import BOOLEAN, NUMBER, TEXT, TIME
from streambnc.values.reading import Misfit, Reading

# The readings that some rows would settle, once they are learned.
Changes = dict[Any, Reading]

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 4096, 64
_FLOAT_LIMIT = 1e300
_FIRST_ROWS = 64
_PYTHON_TYPES = {"b": bool, "f": float}
_UNSET = object()
_is_plain_whole = re.compile("0|[1-9][0-9]{0,17}").fullmatch


class Parser(dict[Any, Any]):
    """`rules.read` for one reading, as a cache. A value that would settle something is no key."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        # Values of these types are a model's as they are.
        self.passes: Collection[type] = {bool} if reading.kind == BOOLEAN else ()
        holds_numbers = reading.kind in (NUMBER, TIME) or reading.is_mixed or reading.is_verbatim
        if holds_numbers and not reading.missing_numbers:
            self.passes = {bool, int} if reading.is_nominal else {bool, int, float}

    def read(self, raw: Any) -> tuple[Any, Reading]:
        if (value := self.get(raw, _UNSET)) is not _UNSET and type(raw) is not bool:
            return value, self.reading
        value, after = rules.read(self.reading, raw)
        if after is self.reading and (
            type(raw) is int or (type(raw) is str and len(raw) <= _LONGEST_REMEMBERED)
        ):
            if len(self) >= _MOST_REMEMBERED:
                self.clear()
            self[raw] = value
        return value, after

    def __missing__(self, raw: Any) -> Any:
        if type(raw) in self.passes or (type(raw) is not str and (raw := checked(raw, "")) is None):
            return raw
        value, after = self.read(raw)
        if after is not self.reading:
            raise KeyError(raw)
        return value

    def as_integers(self, values: list[Any]) -> list[int] | None:
        """A quick reading of texts, such as many ids, if `int` reads them all as the rules would."""
        is_plain = int in self.passes and self.reading.kind != TIME and self.reading.unit is None
        is_plain = is_plain and set(map(type, values)) == {str} and all(map(_is_plain_whole, values))
        return list(map(int, values)) if is_plain else None

    def keeps(self, values: list[Any]) -> bool:
        """A quick test of whether reading would change none of them."""
        kinds, reading = set(map(type, values)), self.reading
        if reading.is_verbatim or kinds.issubset(self.passes):
            return True
        if kinds == {str} and list(map(self.get, values)) == values:
            return True
        if kinds != {str} or reading.kind != TEXT or reading.code_width:
            return False
        text = "".join(values)
        if reading.is_mixed and (
            rules.has_digit(text) or not rules.TRUTHS.keys().isdisjoint(map(str.lower, values))
        ):
            return False
        is_tidy = text.isascii() and list(map(str.strip, values, repeat(rules.SPACES))) == values
        return (
            is_tidy and reading.gaps.isdisjoint(values) and (reading.code_width is None or ".0" not in text)
        )


_parser = lru_cache(maxsize=64)(Parser)


@lru_cache(maxsize=4)
def _declared(metadata: bytes | None) -> Changes:
    return _from_source(rules.from_stored(json.loads(metadata or "[]")))


def _from_source(readings: Changes) -> Changes:
    settled = ((name, each) for name, each in readings.items() if each.kind and name != RARE_KEYS)
    return {name: each._replace(is_declared=True, is_fractional=False) for name, each in settled}


class ColumnTypes:
    """With `is_strict`, a value that does not fit its column is refused. Otherwise it is a category."""

    def __init__(
        self, nominal: Iterable[Hashable] = (), text: Iterable[Hashable] = (), is_strict: bool = False
    ) -> None:
        self._nominal, self._text, self._is_strict = frozenset(nominal), frozenset(text), is_strict
        self._parsers: dict[Hashable, Parser] = {}
        # For the columns of sources, which match names in any letter case and flatten what is nested.
        self._by_folded: dict[str, str] = {}
        self.nested: set[str] = set()
        self._calendars: tuple[Hashable, ...] = ()
        # The columns whose values are not expected to be a model's as they come.
        self.converted: dict[Hashable, Parser] = {}
        self._adopted: tuple[bytes | None, list[Hashable]] = None, []
        self._warned: set[Hashable] = set()

    @property
    def readings(self) -> Changes:
        return {name: parser.reading for name, parser in list(self._parsers.items())}

    def reading_of(self, name: Hashable) -> Reading | None:
        return None if (parser := self._parsers.get(name)) is None else parser.reading

    def raw_names(self, features: Iterable[Hashable]) -> list[Hashable]:
        """These columns, then any other features. A calendar stands for its parts."""
        parts = {f"{name}.{part}" for name in self._calendars for part in dates.CALENDAR_PARTS}
        return [name for name in dict.fromkeys([*self._parsers, *features]) if name not in parts]

    def state(self) -> list[list[Any]]:
        return rules.as_stored(self.readings)

    def update(self, state: Iterable[Any]) -> None:
        """Take up another's `state`, as far as these columns are not settled."""
        self.commit(self._completed(rules.from_stored(state)))

    def settled_by(self, source: Changes) -> Changes:
        """What the readings of a source add to these."""
        return self._completed(_from_source(source))

    def adopt(self, table: Any) -> None:
        """Take up the types by which a source has read this Arrow table."""
        self.commit(self._adoptions((table.schema.metadata or {}).get(TYPES_KEY), table.column_names))

    def declare(self, X: Any) -> None:
        """Settle new columns of text by all their cells, as those of a file are."""
        frame = read_frame(X)
        for name, column in frame.columns.items():
            is_new = (
                name not in self._parsers and not self._is_typed(name, frame) and column.indices is not None
            )
            if is_new and not isinstance(name, Packed) and set(map(type, column.values)) == {str}:
                counts: Counter[int] = Counter(np.asarray(column.indices).tolist())
                cells = {column.values[index]: count for index, count in counts.items() if index >= 0}
                reading = rules.settled_by_cells(Reading(is_nominal=name in self._nominal), name, cells)
                self.commit({name: reading._replace(is_declared=True)} if reading.kind else {})

    def merged(self, other: ColumnTypes) -> Changes:
        ours, theirs = self.readings, other.readings
        changes = self._completed(theirs)
        for name in ours.keys() & theirs.keys():
            own, new = changes.get(name, ours[name]), theirs[name]
            if own.is_verbatim or new.is_verbatim:
                continue
            if _holds_only_text(own) != _holds_only_text(new) and not (own.is_mixed or new.is_mixed):
                raise MergeError(f"one model has read {name!r} as text, and the other as numbers")
            if not _holds_only_text(own) and (new.is_mixed or own.kind != new.kind):
                changes[name] = _mixed(own)
        return changes

    def commit(self, changes: Changes) -> None:
        """Other threads may be reading rows, so nothing is changed in place."""
        if not changes:
            return
        parsers = {name: _parser(reading) for name, reading in changes.items()}
        declared = [name for name, each in changes.items() if each.is_declared and isinstance(name, str)]
        self._by_folded = {fold(name): name for name in declared} | self._by_folded
        self.nested = self.nested | {name.partition(".")[0] for name in declared if "." in name}
        self._calendars = tuple(
            dict.fromkeys([*self._calendars, *(n for n in changes if changes[n].is_calendar)])
        )
        self._parsers = self._parsers | parsers
        self.converted = self.converted | {
            name: parsers[name]
            for name, each in changes.items()
            if each.is_converted or each.kind == TIME or each.missing_numbers or name in self._text
        }

    @contextmanager
    def committed(self, changes: Changes, refusals: Any = (DataError, MergeError)) -> Iterator[None]:
        """Around the learning of rows. If they are refused, they have settled nothing."""
        before = dict(vars(self))
        self.commit(changes)
        try:
            yield
        except refusals:
            if changes:
                vars(self).update(before)
            raise

    def read_row(
        self, x: Mapping[Any, Any], changes: Changes | None = None, only: Collection[Hashable] | None = None
    ) -> dict[Hashable, Any]:
        """The row's known values. One to be learned adds to `changes`, but no new column beyond `only`."""
        if not hasattr(x, "items"):
            raise DataError(f"a row must be a dict of feature to value, not {type(x).__name__}")
        row, parsers = {}, self._parsers
        for name, value in x.items():
            parser, kind = parsers.get(name), type(value)
            if parser is None:
                if only is None or name in only or name in self._text:
                    row.update(self._read_new(name, value, x, changes))
                elif kind is int and -_FLOAT_LIMIT < value < _FLOAT_LIMIT:
                    row[name] = value
                else:
                    row.update(self._read_new(name, value, x, None))
            elif kind in parser.passes and -_FLOAT_LIMIT < value < _FLOAT_LIMIT:
                row[name] = value
            elif kind is str and (known := parser.get(value)) is not None:
                row[name] = known
            elif (
                value is not None
                and (value := self._read(name, parser, checked(value, name), changes)) is not None
            ):
                row[name] = value
        for name in self._calendars:
            if name in row:
                row.update(dates.calendar_of(name, row.pop(name)))
            elif name in x:  # as in a table, the time decides its parts even if it is empty
                for part in dates.CALENDAR_PARTS:
                    row.pop(f"{name}.{part}", None)
        return row

    def _read_new(self, name: Hashable, value: Any, x: Any, changes: Changes | None) -> dict[Hashable, Any]:
        if name == RARE_KEYS:  # these settle nothing
            return {} if (text := checked(value, name)) is None else self.read_row(unpacked(text))
        if name in self.nested and isinstance(value, dict | list):
            return self.read_row(flattened({name: value}), changes)
        if (value := checked(value, name)) is not None:
            name = self._as_known(name, x)
            if name in self._parsers:
                value = self._read(name, self._parsers[name], value, changes)
            elif changes is not None and len(self._parsers) + len(changes) < MAX_COLUMNS:
                if (reading := self._first_reading(name, value)).kind is None:
                    return {}
                changes[name] = reading
                value = self._read(name, _parser(reading), value, changes)
        return {} if value is None else {name: value}

    def _as_known(self, name: Hashable, beside: Collection[Hashable]) -> Hashable:
        if not self._by_folded or not isinstance(name, str) or name in self._parsers:
            return name
        known = self._by_folded.get(fold(name), name)
        return name if known in beside else known

    def _first_reading(self, name: Hashable, value: Any) -> Reading:
        """One value shows little. After a word or a number, either may follow; after a code, only codes."""
        blank = Reading(is_nominal=name in self._nominal)
        if isinstance(value, str):
            reading = rules.settled_by_cells(blank, name, {value: 1})
        else:
            reading = rules.settled_by_value(blank, name, value)
        if reading.kind is None or name in self._text:
            return Reading(reading.kind and TEXT, is_declared=True, keeps_na=False, keeps_forms=True)
        if reading.is_nominal:
            reading = Reading(TEXT, keeps_na=bool(reading.keeps_na), is_nominal=True, is_mixed=True)
        elif reading.kind == TEXT and reading.code_width is None and isinstance(value, str):
            is_dated = dates.is_date(rules.tidy(value))  # in an order that a later one may show
            reading = Reading(TIME) if is_dated else reading._replace(is_mixed=not rules.has_digit(value))
        elif reading.kind == TEXT and reading.code_width is None:
            reading = reading._replace(keeps_na=False, is_mixed=True)
        try:
            return reading._replace(is_converted=type(rules.read(reading, value)[0]) is not type(value))
        except Misfit:
            return reading._replace(is_converted=True)

    def _read(self, name: Hashable, parser: Parser, raw: Any, changes: Changes | None) -> Any:
        if raw is None:
            return None
        value, after, misfit = _attempt(parser, raw)
        if misfit is not None:
            self._report(name, raw, misfit, is_learned=changes is not None)
        if changes is not None and after is not parser.reading:
            changes[name] = after
            return _attempt(_parser(after), raw)[0]
        return value

    def _report(self, name: Hashable, raw: Any, misfit: Misfit, is_learned: bool) -> None:
        if self._is_strict:
            raise DataError(misfit.about(name, raw))
        # A word among numbers may be meant.
        if name not in self._warned and (not is_learned or (isinstance(raw, str) and rules.has_digit(raw))):
            self._warned.add(name)
            outcome = "is learned as a category" if is_learned else "counts as a value that is not known"
            warn(f"{for_the_log(misfit.about(name, raw))}, so it {outcome}", DataWarning)

    def read_frame(self, X: Any, changes: Changes | None = None, weights: np.ndarray | None = None) -> Frame:
        """The frame's values. The rows that have `weights` are to be learned, and add to `changes`."""
        frame = read_frame(X)
        declared, columns = _declared(frame.types), dict[Hashable, Column]()
        if changes is not None:
            changes |= self._adoptions(frame.types, frame.columns)
        pending = changes or {}
        for name, column in frame.columns.items():
            if isinstance(name, Packed):
                if name is Packed.ENTRIES and isinstance(column.values, list):
                    column = replace(
                        column, values=[tuple(self.read_row(dict(v)).items()) for v in column.values]
                    )
                columns[name] = column
                continue
            name = self._as_known(name, frame.columns)
            reading = pending.get(name) or (self._parsers[name].reading if name in self._parsers else None)
            if reading is None and changes is not None and len(self._parsers) + len(changes) < MAX_COLUMNS:
                assert weights is not None
                reading, first = self._first_in_frame(name, frame, weights)
                changes |= {} if reading is None else {name: reading}
                if first and column.indices is not None:  # these rows are missing, or new to the model
                    column = replace(
                        column, indices=np.where(np.arange(len(frame)) < first, -1, column.indices)
                    )
            is_read = name in declared and reading is not None and _holds_only_text(reading)
            if reading is not None and not (is_read and declared[name].kind == TEXT):
                column, after = self._read_column(name, column, reading, weights)
                if changes is not None and after != reading:
                    changes[name] = after
            columns |= _calendar(name, column) if reading and reading.is_calendar else {name: column}
        return Frame(columns, len(frame), frame.types)

    def _is_typed(self, name: Hashable, frame: Frame) -> bool:
        return name in self._text or name in frame.categorical or name in _declared(frame.types)

    def _first_in_frame(
        self, name: Hashable, frame: Frame, weights: np.ndarray
    ) -> tuple[Reading | None, int]:
        """The reading that the first learned value settles, and its row."""
        whole = frame.columns[name]
        for column in (whole[:_FIRST_ROWS], whole):
            known = np.flatnonzero(~column.gaps() & (weights[: column.n_rows] > 0))
            if column.numbers is None and column.indices is not None:
                known = np.sort(known[np.unique(column.indices[known], return_index=True)[1]])
            for row in known.tolist():
                if (reading := self._first_reading(name, value := column.value(row))).kind is None:
                    continue
                if name in frame.categorical and name not in self._nominal:
                    return Reading(
                        TEXT, keeps_na=bool(reading.keeps_na), code_width=reading.code_width or 0
                    ), row
                _, after, misfit = _attempt(_parser(reading), value)
                return reading if misfit else after, row
        return None, len(frame)

    def _read_column(
        self, name: Hashable, column: Column, reading: Reading, weights: np.ndarray | None
    ) -> tuple[Column, Reading]:
        """Each distinct value is read once, and again after any learned row that settles something."""
        parser = _parser(reading)
        numbers = column.numbers if column.indices is None else None
        if numbers is not None and _PYTHON_TYPES.get(numbers.dtype.kind, int) in parser.passes:
            return column, reading
        if column.numbers is None and len(column.values) <= column.n_rows and parser.keeps(column.values):
            return column, reading
        categories = column.as_categories()
        assert categories.indices is not None
        rest, parts, results = categories.indices, list[np.ndarray](), list[Any]()
        while len(rest):
            indices, values = values_present(rest, categories.values)
            if parser.keeps(values) and not parts:
                return column, reading
            if not parts and (integers := parser.as_integers(values)):
                return from_dictionary(indices, integers, name), reading
            attempts = [_attempt(parser, value) for value in values]
            n_rows, notable = len(rest), [i for i, each in enumerate(attempts) if each[1] != parser.reading]
            if weights is None:
                notable = [i for i in notable if attempts[i][2] is not None]
            rows = np.flatnonzero(np.isin(indices, notable)) if notable else np.empty(0, int)
            if len(rows := rows if weights is None else rows[weights[-n_rows:][rows] > 0]):
                _, after, misfit = attempts[indices[rows[0]]]
                if misfit is not None:
                    self._report(name, values[indices[rows[0]]], misfit, is_learned=weights is not None)
                if weights is not None:
                    n_rows, parser = int(rows[0]), _parser(after)
            head = indices[:n_rows]
            parts.append(np.where(head < 0, -1, head.astype(np.int64) + len(results)) if results else head)
            results += [value for value, _, _ in attempts]
            rest = rest[n_rows:]
        if not parts:
            return column, reading
        return from_dictionary(
            parts[0] if len(parts) == 1 else np.concatenate(parts), results, name
        ), parser.reading

    def _adoptions(self, metadata: bytes | None, names: Collection[Hashable]) -> Changes:
        if metadata is None or self._adopted == (metadata, list(names)):
            return {}
        present, declared = set(names), _declared(metadata).items()
        changes = self._completed({n: r for n, r in declared if n in present or f"{n}.hour" in present})
        if not changes:
            self._adopted = metadata, list(names)
        return changes

    def _completed(self, theirs: Changes) -> Changes:
        changes: Changes = {}
        for name, new in theirs.items():
            own = self._parsers[name].reading if name in self._parsers else new
            if own.kind == new.kind:
                gains: Any = {key: each for key, each in new._asdict().items() if getattr(own, key) is None}
                own = own._replace(**gains)
                zone = new.zone if new.zone == rules.SEVERAL_ZONES else own.zone
                changes[name] = own._replace(zone=zone, is_calendar=own.is_calendar or new.is_calendar)
        return {n: r for n, r in changes.items() if n not in self._parsers or r != self._parsers[n].reading}


def _attempt(parser: Parser, raw: Any) -> tuple[Any, Reading, Misfit | None]:
    """A misfit is a category, and makes its column a mixed one."""
    try:
        return *parser.read(raw), None
    except Misfit as misfit:
        return *rules.read(_mixed(parser.reading), raw), misfit


def _mixed(reading: Reading) -> Reading:
    return reading._replace(kind=NUMBER if reading.kind == BOOLEAN else reading.kind, is_mixed=True)


def _holds_only_text(reading: Reading) -> bool:
    return reading.kind == TEXT and not reading.is_mixed


def _calendar(name: Hashable, column: Column) -> dict[Hashable, Column]:
    moments = column.with_numbers_apart().numbers
    hour, weekday, month = dates.calendar(np.full(column.n_rows, np.nan) if moments is None else moments)
    return {
        f"{name}.hour": Column(None, hour, list(range(24))),
        f"{name}.weekday": Column(None, weekday, dates.WEEKDAYS),
        f"{name}.month": Column(None, month, dates.MONTHS),
    }
