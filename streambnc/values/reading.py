"""How one column is read, and the one function that reads a value. docs/files.md states the rules."""

from __future__ import annotations

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streambnc.encoding.values import NUMBER_TYPES
from streambnc.values import dates, numbers
from streambnc.values.faults import shown
from streambnc.values.names import CODE_NAME, TIME_NAME
from streambnc.values.options import BOOLEAN, NUMBER, TEXT, TIME

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "Null", "NaN", "nan", "\\N")
# These may be real categories, so they only mean missing where no text is expected.
MISSING_UNLESS_TEXT = ("None", "na", "NAN", "NaT", "-", "--", ".")
# What a spreadsheet or Debezium writes in place of a value that it does not have.
ERRORS: tuple[str, ...] = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
ERRORS += ("__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==")
# How a spreadsheet's accounting format writes zero when it has no currency sign.
ACCOUNTING_ZERO = " -   "
SPACES = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"
TRUTHS = {"true": True, "false": False}
LIBERAL_TRUTHS = TRUTHS | dict.fromkeys(("t", "yes", "y", "1", "1.0"), True)
LIBERAL_TRUTHS |= dict.fromkeys(("f", "no", "n", "0", "0.0"), False)
# A whole number, as pandas writes it once its column has a gap.
WHOLE_WITH_ZEROS = r"^(-?[0-9]+)\.0+$"
# 1973, in seconds. Smaller numbers among dates are something else.
EARLIEST = 1e8
# In place of a zone: the column's times have had none, or more than one.
NO_ZONE, SEVERAL_ZONES = "", "several"

_ENOUGH_CELLS = 1000
# One such cell does not give a column of bare numbers its unit.
_NOT_MONEY = ("%", numbers.SECONDS)

has_digit = re.compile(r"\d").search
_has_small_digit = re.compile("[²³¹¼-¾\u2070-\u2089\u2150-\u215f\u2460-\u249b]").search
_IS_CAPITAL_CODE = re.compile(r"(?!YES$|TRUE$|FALSE$)[A-Z]{2,5}").fullmatch
# Nanoseconds since 1970, from 2014 to 2036.
_NANOSECONDS = range(14 * 10**17, 21 * 10**17)


class Reading(NamedTuple):
    """How one column is read. What is None is settled by the first value that shows it.

    Stored data: new fields need defaults. Release 0.2 stored the first seven by position.
    """

    kind: str | None = None
    # A source, a header or a flag gave the kind, so 007 is 7.
    is_declared: bool = False
    # A fraction was seen, so parsing as integers is not worth trying.
    is_fractional: bool = False
    # Whether NA is a code like the column's others, and not a gap.
    keeps_na: bool | None = None
    # The currency or percent sign of its numbers, and the order of its dates.
    unit: str | None = None
    order: str | None = None
    # From release 0.1, which read no amounts, and no dates other than ISO's.
    is_plain: bool = False
    decimal: str | None = None
    # That of the times which name none.
    zone: dates.Zone | None = None
    # Whether the hour, weekday and month take the column's place.
    is_calendar: bool = False
    # The spellings of missing, if not the usual ones.
    missing: tuple[str, ...] | None = None
    # For codes: how many digits all of them have, or 0. A code that comes as a number gets its zeros back.
    code_width: int | None = None
    # Its numbers are categories, so they stay exact, and amounts and dates stay text.
    is_nominal: bool = False
    # It holds numbers and categories, so no value is a misfit.
    is_mixed: bool = False
    # Its first value was not yet a model's, so later ones will hardly be.
    is_converted: bool = False
    # From a model that learned Python's values as they came, before format 3.
    is_verbatim: bool = False
    # For labels and free text, and from before format 3: other forms of letters and spaces stay as they are.
    keeps_forms: bool = False
    # From before format 3, when such as #DIV/0! could be a category.
    keeps_errors: bool = False

    @classmethod
    def of_type(cls, kind: str | Reading) -> Reading:
        """For a type in `ReadOptions.column_types`."""
        if isinstance(kind, Reading):
            return kind
        return cls(TIME, True, order=kind) if kind in dates.DATE_ORDERS else cls(kind, True)

    @property
    def gaps(self) -> frozenset[str]:
        """With nothing to go by, NA is kept: a model that has not learned it takes it for missing anyway."""
        is_text = self.kind == TEXT or (self.kind is None and self.is_nominal)
        keeps_na = self.kind == TEXT and self.keeps_na is not False
        return _gaps(self.missing, is_text, keeps_na, is_text and self.keeps_errors)

    @property
    def missing_numbers(self) -> frozenset[float]:
        return _missing_numbers(self.missing)


@lru_cache(maxsize=64)
def _gaps(
    missing: tuple[str, ...] | None, is_text: bool, keeps_na: bool, keeps_errors: bool
) -> frozenset[str]:
    if missing is not None:
        return frozenset({"", *(spelling.strip() for spelling in missing)})
    usual = MISSING + MISSING_UNLESS_TEXT * (not is_text) + ERRORS * (not keeps_errors)
    return frozenset(usual) - {"NA" if keeps_na else None}


@lru_cache(maxsize=64)
def _missing_numbers(missing: tuple[str, ...] | None) -> frozenset[float]:
    found = set()
    for spelling in missing or ():
        with contextlib.suppress(ValueError):
            found.add(float(spelling))
    return frozenset(found)


def as_stored(readings: Mapping[Any, Reading]) -> list[list[Any]]:
    """Each name, with the fields that are not at their defaults."""
    return [[name, _changed_fields(reading)] for name, reading in list(readings.items())]


def _changed_fields(reading: Reading) -> dict[str, Any]:
    fields = zip(reading._fields, reading, Reading(), strict=True)
    return {name: list(own) if type(own) is tuple else own for name, own, usual in fields if own is not usual}


def from_stored(columns: Iterable[Any]) -> dict[Any, Reading]:
    """A source's position may still be that of a release, in which 0.1 had four fields."""
    readings = {}
    for name, *fields in columns:
        if isinstance(fields[0], dict):
            named: Any = {key: tuple(each) if type(each) is list else each for key, each in fields[0].items()}
            readings[name] = Reading(**named)
        else:
            old = Reading(*fields)._replace(keeps_forms=True, keeps_errors=True)
            readings[name] = old._replace(is_plain=old.kind is not None) if len(fields) == 4 else old
    return readings


class Misfit(ValueError):
    """A value does not fit its column. `remedy` names a flag."""

    def __init__(self, complaint: str, remedy: str = "", is_ambiguous: bool = False) -> None:
        self.complaint, self.remedy, self.is_ambiguous = complaint, remedy, is_ambiguous

    def about(self, name: Hashable, value: Any) -> str:
        cell = tidy(value) if isinstance(value, str) else value
        return f"{shown(cell)} in column {shown(name)} {self.complaint}"


def tidy(text: str, keeps_forms: bool = False) -> str:
    """Full-width letters and no-break spaces become plain ones, unless that would turn 2² into 22."""
    if not text.isascii():
        text = unicodedata.normalize("NFC" if keeps_forms or _has_small_digit(text) else "NFKC", text)
    return text.strip(SPACES)


def as_cell(value: object, decimal: str | None = None) -> str | None:
    """A Python value as the cell that a CSV file would hold."""
    if value is None or isinstance(value, bool):
        return None if value is None else str(value).lower()
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    text = str(value)  # JSON can spell half a surrogate pair, which UTF-8 cannot
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def read(reading: Reading, value: Any, is_cell: bool = False) -> tuple[Any, Reading]:
    """The value for the model, or None if it is missing; and the reading, with what this value has settled.

    Reading a result again changes nothing. A source's cell (`is_cell`) is held to its column's decimal mark,
    where another value may have the other mark if that leaves no doubt.
    """
    if reading.is_verbatim:
        return value, reading
    if not isinstance(value, str):
        result, after = _read_object(reading, value)
        # A first value such as "<5" looked like a code, but numbers that come as numbers are measurements.
        is_guess = (
            reading.kind == TEXT and reading.code_width is None and not (reading.is_declared or is_cell)
        )
        is_belied = is_guess and not reading.is_mixed and type(value) in (int, float)
        return result, after._replace(is_mixed=True) if is_belied else after
    if value == ACCOUNTING_ZERO and reading.kind == NUMBER and not reading.is_plain:
        return 0, reading
    text = tidy(value, reading.keeps_forms)
    if text in reading.gaps:
        return None, reading
    if reading.kind == TEXT and not reading.is_mixed:
        return (text, reading) if reading.code_width is None else _read_code(reading, text)
    if reading.kind == TEXT and not has_digit(text):
        return TRUTHS.get(text.lower(), text), reading
    try:
        return _read_text(reading, text, is_cell)
    except Misfit:
        if not reading.is_mixed:
            raise
        return text, reading


def _read_object(reading: Reading, value: Any) -> tuple[Any, Reading]:
    holds_text = reading.kind == TEXT and not reading.is_mixed
    if isinstance(value, date) and not (holds_text or reading.is_nominal):
        is_in_doubt = reading.is_mixed and reading.zone == SEVERAL_ZONES and dates.zone_of(value) is None
        return (_as_text(value), reading) if is_in_doubt else _read_moment(reading, value)
    if isinstance(value, date | time | bytes):
        return read(reading, _as_text(value))
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(value, NUMBER_TYPES):
        if reading.kind == TEXT or reading.is_mixed:
            return value, reading
        raise Misfit("is not a number")
    if holds_text:
        return read(reading, str(as_cell(_as_category(value))).zfill(reading.code_width or 0))
    if reading.kind == BOOLEAN:
        if value not in (0, 1):
            raise Misfit("is not true or false")
        return bool(value), reading
    if value in reading.missing_numbers:
        return None, reading
    return _as_category(value) if reading.is_nominal else value, reading


def _as_category(number: Any) -> Any:
    """One value for a number, whatever its type. A 32-bit float is the decimal that it prints as."""
    if isinstance(number, int) or abs(number) == np.inf:
        return number
    if number == int(number):
        return int(number)
    narrow = np.float32(number := float(number))
    return float(str(narrow)) if float(narrow) == number else number


def _as_text(value: date | time | bytes) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    text = str(as_cell(value))
    return text.rstrip("0") if "." in text and not isinstance(value, bytes) else text


def _read_code(reading: Reading, text: str) -> tuple[str, Reading]:
    text = re.sub(WHOLE_WITH_ZEROS, r"\1", text) if "." in text else text
    if reading.code_width and not reading.is_declared and len(text) != reading.code_width:
        reading = reading._replace(code_width=0)
    return text, reading


def _read_text(reading: Reading, text: str, is_cell: bool) -> tuple[Any, Reading]:
    if reading.kind == BOOLEAN:
        if (truth := LIBERAL_TRUTHS.get(text.lower())) is None:
            raise Misfit("is not true or false")
        return truth, reading
    is_timed = reading.kind == TIME and ":" in text
    if not is_timed and (
        number := numbers.parse(text, takes_amounts=not (reading.is_plain or reading.is_nominal))
    ):
        may_be_code = not reading.is_declared and (is_cell or reading.is_mixed)
        if may_be_code and numbers.ZERO_PADDED.fullmatch(text):
            raise Misfit("would lose its leading zeros")
        return _read_number(reading, number, is_cell)
    is_liberal = reading.kind == TIME or reading.is_declared or reading.is_mixed
    if is_liberal and text.lower() in TRUTHS:
        return TRUTHS[text.lower()], reading
    if is_liberal and not reading.is_nominal and (dates.is_iso(text) or not reading.is_plain):
        moment = dates.parse(text, reading.order)
        if moment is None and reading.order is None and (order := dates.settle_order([text])):
            moment, reading = dates.parse(text, order), reading._replace(order=order)
        if moment is not None:
            return _read_moment(reading, moment)
        if dates.is_date(text) and not dates.is_iso(text):
            doubt = "is not an ISO date, and may start with its day or its month"
            complaint = f"is no date in the order {reading.order}" if reading.order else doubt
            raise Misfit(complaint, "pass --dates dmy, mdy or ymd to give the order")
    is_dated = reading.kind == TIME or dates.is_date(text)
    raise Misfit("is not an ISO date such as 2024-01-31" if is_dated else "is not a number")


def _read_number(reading: Reading, number: numbers.Number, is_cell: bool) -> tuple[Any, Reading]:
    point, comma, unit = number
    value = comma if reading.decimal == "," else point
    if reading.decimal is None and point != comma:
        if (is_cell or type(point) is int) and None not in (point, comma) and reading.kind != TIME:
            remedy = "pass --decimal point or --decimal comma"
            raise Misfit("may have a decimal mark or a thousands separator", remedy, is_ambiguous=True)
        reading = reading._replace(decimal="," if point is None else ".")
    elif value is None and is_cell:
        raise Misfit("is not a number")
    value = value if value is not None else comma if point is None else point
    assert value is not None
    if unit and reading.unit is None and (unit not in _NOT_MONEY or reading.is_declared):
        reading = reading._replace(unit=unit)
    if not _fits_unit(reading, unit, value):
        raise Misfit(f"has another unit than the column's, which is {reading.unit or 'none'}")
    check_time(reading, value)
    return _read_object(reading, value)


def _fits_unit(reading: Reading, unit: str, value: float | None) -> bool:
    """Bare numbers pass as money."""
    return unit == reading.unit or (not unit and (reading.unit != "%" or reading.is_declared or not value))


def check_time(reading: Reading, number: float) -> None:
    """For a number that a source holds. One that was read from a date may be as early as it likes."""
    if reading.kind == TIME and abs(number) < EARLIEST and not reading.is_plain:
        remedy = "if it is a spreadsheet's serial number, format the cells as dates"
        raise Misfit("is not a date, nor a time in seconds since 1970", remedy)


def _read_moment(reading: Reading, moment: date) -> tuple[float, Reading]:
    zone = dates.zone_of(moment)
    if reading.zone is None:
        reading = reading._replace(zone=NO_ZONE if zone is None else zone)
    elif zone is None and reading.zone == SEVERAL_ZONES:
        raise Misfit("names no time zone, and the column's times have had several", "add its offset")
    # Only a calendar tells one hour from the next.
    elif reading.is_calendar and isinstance(reading.zone, int) and zone not in (None, reading.zone):
        reading = reading._replace(zone=SEVERAL_ZONES)
    return dates.seconds(moment, reading.zone), reading


def is_code(name: Hashable, number: Any) -> bool:
    """Whether a whole number names a thing, and does not measure one."""
    if isinstance(number, int) and abs(number) > numbers.EXACT:
        is_time = number in _NANOSECONDS or TIME_NAME.search(str(name))
        return not is_time or CODE_NAME.search(str(name)) is not None
    return isinstance(name, str) and CODE_NAME.search(name) is not None and number % 1 == 0


def settled_by_value(reading: Reading, name: Hashable, value: Any) -> Reading:
    """With the kind of a column whose values have the type of this one, which is not text."""
    if isinstance(value, bool):
        return reading._replace(kind=BOOLEAN)
    if isinstance(value, NUMBER_TYPES) and not reading.is_nominal and is_code(name, value):
        return reading._replace(kind=TEXT, code_width=0, keeps_na=False)
    if isinstance(value, timedelta) or (isinstance(value, time) and not reading.is_nominal):
        return reading._replace(kind=NUMBER, unit=numbers.SECONDS)
    if isinstance(value, NUMBER_TYPES):
        return reading._replace(kind=NUMBER)
    return reading._replace(kind=TIME if isinstance(value, date) and not reading.is_nominal else TEXT)


def settled_by_cells(reading: Reading, name: Hashable, counts: Mapping[str, int]) -> Reading:
    """With the kind that these cells show: text, unless they are booleans, or numbers or dates but for slips.

    The kind stays None if all are missing.
    """
    cells: Counter[str] = Counter()
    for cell, count in _sample(counts).items():
        cells["0" if cell == ACCOUNTING_ZERO else tidy(cell, reading.keeps_forms)] += count
    text = reading._replace(kind=TEXT, keeps_na=False)
    if not (categories := {cell: cells[cell] for cell in cells.keys() - text.gaps}):
        return reading
    text = text._replace(keeps_na=holds_capital_codes(categories))
    present = {cell: count for cell, count in cells.items() if cell not in reading.gaps}
    if present and all(cell.lower() in TRUTHS for cell in present):
        return reading._replace(kind=BOOLEAN)
    if any(map(numbers.CODE.fullmatch, present)):
        widths = set(map(len, present))
        return text._replace(code_width=widths.pop() if len(widths) == 1 and min(present) < "1" else 0)
    found = _as_numbers(reading, name, present) or _as_dates(reading, present)
    is_named_code = not reading.is_nominal and isinstance(name, str) and CODE_NAME.search(name)
    return found or text._replace(code_width=0 if is_named_code else None)


def _sample(counts: Mapping[str, int]) -> Mapping[str, int]:
    """The commonest cells, any codes, and some of the others, which stand for the rest."""
    if (stride := len(counts) // _ENOUGH_CELLS) < 3:
        return counts
    cells = sorted(counts, key=counts.__getitem__, reverse=True)
    whole = [*cells[:_ENOUGH_CELLS], *filter(numbers.CODE.fullmatch, cells)]
    return {cell: stride * counts[cell] for cell in cells[_ENOUGH_CELLS::stride]} | {
        cell: counts[cell] for cell in whole
    }


def holds_capital_codes(counts: Mapping[str, int]) -> bool:
    """Whether NA would be one more code such as FR or APAC."""
    return sum(count for cell, count in counts.items() if _IS_CAPITAL_CODE(cell)) >= 0.9 * sum(
        counts.values()
    )


def _as_numbers(reading: Reading, name: Hashable, cells: dict[str, int]) -> Reading | None:
    if not _nearly_all(list(filter(numbers.may_be_one, cells)), cells):
        return None
    found = {cell: numbers.parse(cell, takes_amounts=not reading.is_nominal) for cell in cells}
    if not any(cell.endswith("-") and len(cell) > 2 for cell in cells):  # alone, 3- is a grade
        found = {cell: number for cell, number in found.items() if not re.search(r"\d-$", cell)}
    marks = {".": (0,), ",": (1,), None: (0, 1)}[reading.decimal]
    values = {
        cell: (value, number.unit)
        for cell, number in found.items()
        for value in ([number[mark] for mark in marks] if number else ())
        if number and isinstance(value, int | float)
    }
    if reading.is_nominal:
        return reading._replace(kind=NUMBER) if values and len(values) == len(cells) else None
    units: Counter[str] = Counter()
    for cell, (_, unit) in values.items():
        units[unit] += cells[cell]
    usual = (unit for unit, n in units.most_common() if unit not in _NOT_MONEY or 2 * n > units.total())
    usual_unit = next(filter(None, usual), None)
    reading = reading._replace(kind=NUMBER, unit=usual_unit)
    fitting = [cell for cell, (value, unit) in values.items() if _fits_unit(reading, unit, value)]
    if not any(map(has_digit, fitting)) or not _nearly_all(fitting, cells):
        return None
    amounts = [values[cell][0] for cell in fitting]
    largest = max(amounts, key=abs)
    is_whole = abs(largest) > numbers.EXACT or all(amount % 1 == 0 for amount in amounts)
    return settled_by_value(reading, name, largest) if is_whole and usual_unit is None else reading


def _as_dates(reading: Reading, cells: dict[str, int]) -> Reading | None:
    if reading.is_nominal or not _nearly_all(list(filter(dates.is_date, cells)), cells):
        return None
    order = reading.order or dates.settle_order(cells)
    fitting = [cell for cell in cells if dates.is_iso(cell) or dates.parse(cell, order)]
    return reading._replace(kind=TIME, order=order) if _nearly_all(fitting, cells) else None


def _nearly_all(fitting: list[str], cells: dict[str, int]) -> bool:
    total = sum(cells.values())
    strays = total - sum(map(cells.__getitem__, set(fitting)))
    # Beside a few grades (2, 3, 5more) a word is likely a category; among measurements it is a slip.
    share = 0.05 if len(fitting) > 20 else 0.01
    return bool(fitting) and (strays <= share * total or (strays == 1 and total >= 10))
