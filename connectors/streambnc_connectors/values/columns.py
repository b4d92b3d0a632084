"""Settle a column's type from its first values, and hold later values to it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc_connectors.values import numbers, typed
from streambnc_connectors.values.cells import MISSING, MISSING_UNLESS_TEXT, TIME, Cells, among
from streambnc_connectors.values.faults import Fault, shown
from streambnc_connectors.values.options import BOOLEAN, NUMBER, TEXT

_VOTING_COLUMNS = 50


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


class Spelling:
    """How a source spells numbers and gaps."""

    def __init__(
        self, missing: Sequence[str] | None, decimal: str | None, usually_point: bool = True
    ) -> None:
        self.decimal = decimal
        self.usually_point = usually_point
        self.usual_missing = missing is None
        self.missing_text = MISSING if missing is None else ("", *(spelling.strip() for spelling in missing))
        self.missing = MISSING + MISSING_UNLESS_TEXT if missing is None else self.missing_text
        self.missing_numbers: list[float] = []
        for spelling in missing or ():
            with contextlib.suppress(ValueError):
                self.missing_numbers.append(float(spelling))

    def settle_decimal(self, columns: Iterable[Column]) -> None:
        """One mark for the whole source, so that a column of 1,5 explains another's 1,234."""
        points = commas = voters = 0
        points_in_doubt = False
        for column in columns:
            cells = column.cells
            if not cells.has_digits:
                continue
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

    def __init__(
        self, name: str, raw: pa.Array, reading: Reading, spelling: Spelling, categorical: bool
    ) -> None:
        self.name, self.reading = name, reading
        self._raw, self._spelling, self._categorical = raw, spelling, categorical
        self._cells: Cells | None = None
        self.values: pa.Array | None = None
        self.faults: list[Fault] = []

    @property
    def cells(self) -> Cells:
        if self._cells is None:
            self._cells = Cells(self._raw)
        return self._cells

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
            if values is None:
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
        if values is not None and self.reading.kind is None and not pc.max(pc.abs(values)).as_py() < 9e18:
            return None
        return values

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
            self._finish_numbers(typed.as_seconds(raw))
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
            reading.kind = cells.infer_kind(self._gaps, spelling.decimal, self._categorical)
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
        reading, cells, decimal = self.reading, self.cells, self._spelling.decimal
        present = cells.present(self._spelling.missing)
        valid = present & numbers.is_number(cells.digits, decimal)
        if not reading.declared:
            padded = valid & numbers.is_zero_padded(cells.digits)
            self._blame(padded, "would lose its leading zeros as a number")
            present, valid = present & ~padded, valid & ~padded
        values = numbers.parse_numbers(cells.digits, valid, decimal)
        if (reading.kind == TIME or reading.declared) and (present & ~valid).any():
            values = pc.coalesce(values.cast(pa.float64(), safe=False), numbers.parse_times(cells.text))
            values = pc.coalesce(values, cells.booleans().cast(pa.float64()))
        unread = present & self._unread(values)
        if unread.any():
            ambiguous = unread & cells.ambiguous(decimal)
            for row, cell in cells.rows_with(ambiguous):
                reason = (
                    f"{shown(cell)} in column {shown(self.name)} may have a decimal mark "
                    "or a thousands separator; pass --decimal point or --decimal comma"
                )
                self.faults.append(Fault(row, reason, fatal=True))
            dated = unread & (numbers.matches(cells.text, numbers.OTHER_DATE) | (reading.kind == TIME))
            self._blame(unread & ~ambiguous & ~dated, "is not a number")
            self._blame(dated, "is not an ISO date such as 2024-01-31")
        self._finish_numbers(cells.spread(values))

    def _unread(self, values: pa.Array) -> np.ndarray:
        return self.cells.present(self._spelling.missing) & values.is_null().to_numpy(zero_copy_only=False)

    def _blame(self, marked: np.ndarray, complaint: str) -> None:
        remedy = "name it with --missing if it means missing"
        if not self.reading.declared:
            remedy += f", or pass --text {shown(self.name)} to read the column as text"
        for row, cell in self.cells.rows_with(marked):
            reason = f"{shown(cell)} in column {shown(self.name)} {complaint}; {remedy}"
            self.faults.append(Fault(row, reason))
