"""Settle a column's type from its first values, and hold later values to it."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values import dates, numbers, typed
from streambnc.values.cells import ACCOUNTING_ZERO, MISSING, MISSING_UNLESS_TEXT, Cells, among
from streambnc.values.faults import Fault, shown
from streambnc.values.names import Roles
from streambnc.values.options import BOOLEAN, DATE_ORDERS, NUMBER, PLAIN, TEXT, TIME

_VOTING_COLUMNS = 50
# 1973, in seconds. Smaller numbers among dates are something else.
EARLIEST = 1e8


@dataclass
class Reading:
    """How one column is read. `kind` is None until the column shows a value."""

    kind: str | None = None
    # A model or a header gave the kind, so 007 is 7 and yes is true.
    declared: bool = False
    # A fraction was seen, so parsing as integers is not worth trying.
    fractional: bool = False
    # Whether NA is a code like the column's others, and not a gap.
    keeps_na: bool | None = None
    # The currency or percent sign of its numbers, and the order of its dates.
    unit: str | None = None
    order: str | None = None
    plain: bool = False

    @classmethod
    def of_type(cls, name: str) -> "Reading":
        """For a type in `ReadOptions.column_types`."""
        if name in DATE_ORDERS:
            return cls(TIME, declared=True, order=name)
        return cls(NUMBER if name == PLAIN else name, declared=True, plain=name == PLAIN)


class Spelling:
    """How a source spells numbers and gaps."""

    def __init__(self, missing: Sequence | None, decimal: str | None, usually_point: bool = True) -> None:
        self.decimal, self.usually_point, self.usual_missing = decimal, usually_point, missing is None
        self.missing_text = MISSING if missing is None else ("", *(spelling.strip() for spelling in missing))
        self.missing = MISSING + MISSING_UNLESS_TEXT if missing is None else self.missing_text
        self.missing_numbers: list[float] = []
        for spelling in missing or ():
            with contextlib.suppress(ValueError):
                self.missing_numbers.append(float(spelling))

    def settle_decimal(self, columns: Iterable["Column"]) -> None:
        """One mark for the whole source, so that a column of 1,5 explains another's 1,234."""
        points = commas = voters = 0
        points_in_doubt = False
        for column in (column for column in columns if column.cells.has_digits):
            cells = column.cells
            for_point, for_comma = cells.decimal_votes(self.missing, column.reading.kind == NUMBER)
            points, commas = points + for_point, commas + for_comma
            voters += bool(for_point or for_comma)
            if voters == _VOTING_COLUMNS:
                break
            points_in_doubt |= bool((cells.ambiguous(None) & numbers.matches(cells.digits, r"\.")).any())
        if points or commas:
            self.decimal = "," if commas > points else "."
        elif points_in_doubt and self.usually_point:
            self.decimal = "."


class Column:
    """One column of one batch, on its way to the values that the model gets."""

    def __init__(self, name: str, raw: pa.Array, reading: Reading, spelling: Spelling, roles: Roles) -> None:
        self.name, self.reading, self._raw, self._spelling = name, reading, raw, spelling
        self._categorical, self._order = name == roles.target or name in roles.nominal, roles.options.dates
        self.values: pa.Array | None = None
        self.faults: list[Fault] = []

    @cached_property
    def cells(self) -> Cells:
        return Cells(self._raw, self.reading.plain)

    @property
    def may_hold_numbers(self) -> bool:
        return self.values is None and self.reading.kind in (None, NUMBER)

    @property
    def _gaps(self) -> Sequence[str]:
        may_be_category = self._categorical and self.reading.kind is None
        return self._spelling.missing_text if may_be_category else self._spelling.missing

    def read_if_plain(self) -> None:
        """Finish the column if it is typed or holds plain numbers; most columns end here."""
        raw = self._raw
        if not typed.is_text(raw):
            self._read_typed()
        elif self.may_hold_numbers and raw.type == pa.string() and raw.null_count < len(raw):
            values = self._plain_numbers(raw)
            if values is None and not among(raw, [ACCOUNTING_ZERO]).any():
                trimmed = pc.ascii_trim_whitespace(raw)
                filled = pc.if_else(among(trimmed, self._gaps), None, trimmed)
                values = self._plain_numbers(filled) if filled.null_count < len(filled) else None
            if values is not None:
                self._finish_numbers(values)

    def _plain_numbers(self, text: pa.Array) -> pa.Array | None:
        values = None if self.reading.fractional else numbers.cast_plain(text, pa.int64())
        decimal = self._spelling.decimal
        if values is not None or decimal is None:
            return values
        if decimal == ",":
            if pc.match_substring(text, ".").true_count:
                return None
            text = pc.replace_substring(text, ",", ".")
        values = numbers.cast_plain(text, pa.float64())
        # Only the full rules tell long ids from numbers, and a column of "nan" from either.
        is_doubtful = values is not None and self.reading.kind is None
        return None if is_doubtful and not pc.max(pc.abs(values)).as_py() < 9e18 else values

    def _read_typed(self) -> None:
        raw, reading = typed.without_nan(self._raw), self.reading
        if raw.null_count == len(raw):
            self._raw = pa.nulls(len(raw), pa.string())
        elif reading.kind == TEXT or (reading.kind is None and self._categorical and typed.is_moment(raw)):
            reading.kind, self._raw = TEXT, typed.as_text(raw)
        elif pa.types.is_boolean(raw.type):
            reading.kind = reading.kind or BOOLEAN
            self.values = raw if reading.kind == BOOLEAN else raw.cast(pa.int8())
        elif reading.kind == BOOLEAN:
            self._raw = typed.as_text(raw)
        elif typed.is_moment(raw):
            reading.kind = reading.kind or TIME
            self._finish_numbers(dates.seconds(raw))
        elif reading.kind == TIME and pc.min(pc.abs(raw)).as_py() < EARLIEST:
            self._raw = typed.as_text(raw)
        else:
            self._finish_numbers(raw)

    def _finish_numbers(self, values: pa.Array) -> None:
        self.reading.kind = self.reading.kind or NUMBER
        self.reading.fractional |= pa.types.is_floating(values.type)
        for number in self._spelling.missing_numbers:
            values = pc.if_else(pc.equal(values.cast(pa.float64(), safe=False), number), None, values)
        self.values = typed.without_nan(values)

    def read_cells(self) -> None:
        """Apply the full rules. `values` stays None for a column that has never held anything."""
        reading, spelling, cells = self.reading, self._spelling, self.cells
        if reading.kind is None:
            if not cells.present(spelling.missing_text).any():
                return
            inferred = cells.infer_kind(self._gaps, spelling.decimal, self._order, self._categorical)
            reading.kind, reading.order = inferred
        if reading.kind == TEXT:
            self._read_text()
        elif reading.kind == BOOLEAN:
            values = cells.booleans(liberal=True)
            self._blame(self._unread(values), "is not true or false")
            self.values = cells.spread(values)
        else:
            self._read_numbers()

    def _read_text(self) -> None:
        reading, missing = self.reading, self._spelling.missing_text
        if self._spelling.usual_missing:
            if reading.keeps_na is None:
                reading.keeps_na = self.cells.holds_capital_codes()
            # With nothing to go by, keep it: if the model never learned NA, it takes it for missing anyway.
            if reading.keeps_na is not False:
                missing = tuple(spelling for spelling in missing if spelling != "NA")
        self.values = self.cells.categories(missing)

    def _read_numbers(self) -> None:
        reading, cells = self.reading, self.cells
        decimal = self._spelling.decimal or ("." if reading.kind == TIME else None)
        valid = cells.present(self._spelling.missing) & numbers.is_number(cells.digits, decimal)
        if not reading.declared:
            self._blame(valid & numbers.is_zero_padded(cells.digits), "would lose its leading zeros")
        off_unit, reading.unit = cells.off_unit(valid, reading.unit)
        self._blame(off_unit, f"has another unit than the column's, which is {reading.unit or 'none'}")
        values = numbers.parse_numbers(cells.digits, valid, decimal)
        if reading.kind == TIME and not reading.plain:
            is_small = np.abs(values.to_numpy(zero_copy_only=False)) < EARLIEST
            remedy = "if it is a spreadsheet's serial number, format the cells as dates"
            self._blame(is_small, "is not a date, nor a time in seconds since 1970", remedy)
        if (reading.kind == TIME or reading.declared) and self._unread(values).any():
            booleans = cells.booleans().cast(pa.float64())
            values = pc.coalesce(values.cast(pa.float64(), safe=False), self._dates(), booleans)
        if (unread := self._unread(values)).any():
            complaint = "may have a decimal mark or a thousands separator"
            remedy = "pass --decimal point or --decimal comma"
            self._blame(unread & cells.ambiguous(decimal), complaint, remedy, fatal=True)
            dated = unread & (dates.is_date(cells.text) | (reading.kind == TIME))
            self._blame(dated, "is not an ISO date such as 2024-01-31")
            self._blame(unread & ~dated, "is not a number")
        self._finish_numbers(cells.spread(values))

    def _dates(self) -> pa.Array:
        reading, text = self.reading, self.cells.text
        values = dates.parse(text, self._order or reading.order, iso_only=reading.plain)
        unread = self._unread(values) & dates.is_date(text)
        if reading.plain or not unread.any():
            return values
        shown_order = None if self._order else dates.settle_order(text)
        if reading.order is None and shown_order:
            reading.order = shown_order
            return self._dates()
        order = self._order or reading.order
        doubt = "is not an ISO date, and may start with its day or its month"
        complaint = f"is no date in the order {order}" if order else doubt
        # If more dates show another order, those that fit both are misread.
        is_contrary = shown_order not in (None, order)
        self._blame(unread, complaint, "pass --dates dmy, mdy or ymd to give the order", is_contrary)
        return values

    def _unread(self, values: pa.Array) -> np.ndarray:
        return self.cells.present(self._spelling.missing) & values.is_null().to_numpy(zero_copy_only=False)

    def _blame(self, marked: np.ndarray, complaint: str, remedy: str = "", fatal: bool = False) -> None:
        """A row's first fault is the one that is reported."""
        as_text = "" if self.reading.declared else f", or pass --text {shown(self.name)} to read it as text"
        remedy = remedy or f"name it with --missing if it means missing{as_text}"
        tail = f"in column {shown(self.name)} {complaint}; {remedy}"
        self.faults += [Fault(row, f"{shown(x)} {tail}", fatal) for row, x in self.cells.rows_with(marked)]
