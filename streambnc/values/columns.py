"""Read a source's column: whole where Arrow can, and otherwise each distinct cell once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values import dates, numbers, typed
from streambnc.values import reading as rules
from streambnc.values.faults import Fault, shown
from streambnc.values.options import BOOLEAN, NUMBER, TEXT, TIME
from streambnc.values.reading import Misfit, Reading

_VOTING_COLUMNS, _VOTING_CELLS = 50, 2000


@dataclass
class Spelling:
    """How a source spells gaps and numbers."""

    missing: Sequence[str] | None
    decimal: str | None
    usually_point: bool = True

    @property
    def gaps(self) -> frozenset[str]:
        return Reading(missing=None if self.missing is None else tuple(self.missing)).gaps


class Column:
    """One column of one batch, on its way to the values that the model gets."""

    def __init__(self, name: str, raw: pa.Array, reading: Reading) -> None:
        self.name, self.reading, self._raw = name, reading, raw
        self.values: pa.Array | None = None
        self.faults: list[Fault] = []

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        raw = self._raw
        if pa.types.is_dictionary(raw.type) and len(raw.dictionary) > len(raw):
            raw = raw.dictionary_decode()
        return raw if pa.types.is_dictionary(raw.type) else raw.dictionary_encode()

    @cached_property
    def cells(self) -> dict[str, int]:
        """The rows that hold each distinct cell. A Parquet dictionary may list cells that no row holds."""
        distinct, indices = self._encoded.dictionary.to_pylist(), self._encoded.indices.drop_null()
        counts = np.bincount(indices.to_numpy().astype(np.intp), minlength=len(distinct)).tolist()
        return {cell: n for cell, n in zip(distinct, counts, strict=True) if n and cell is not None}

    @property
    def may_hold_numbers(self) -> bool:
        return self.values is None and self.reading.kind in (None, NUMBER)

    def read_if_plain(self, decimal: str | None) -> None:
        """Finish the column if it is typed or holds plain numbers; most columns end here."""
        raw = self._raw
        if not typed.is_text(raw):
            self._read_typed(typed.without_nan(raw))
        elif self.may_hold_numbers and raw.type == pa.string() and raw.null_count < len(raw):
            values = self._plain_numbers(raw, decimal)
            if values is None and not pc.equal(raw, rules.ACCOUNTING_ZERO).true_count:
                filled = self._without_gaps(pc.ascii_trim_whitespace(raw))
                values = self._plain_numbers(filled, decimal) if filled.null_count < len(filled) else None
            if values is not None and (self.reading.kind or self._settle_by_numbers(values) == NUMBER):
                self._finish_numbers(values)

    def _plain_numbers(self, text: pa.Array, decimal: str | None) -> pa.Array | None:
        values = None if self.reading.is_fractional else typed.cast_plain(text, pa.int64())
        if values is not None or decimal is None or self.reading.is_nominal:
            return values
        if decimal == ",":
            if pc.match_substring(text, ".").true_count:
                return None
            text = pc.replace_substring(text, ",", ".")
        values = typed.cast_plain(text, pa.float64())
        # Only the full rules tell long ids from numbers, and a column of "nan" from either.
        is_doubtful = values is not None and self.reading.kind is None
        return None if is_doubtful and not pc.max(pc.abs(values)).as_py() < numbers.EXACT else values

    def _settle_by_numbers(self, values: pa.Array) -> str | None:
        largest = max(pc.min_max(values).as_py().values(), key=abs)
        has_fractions = pa.types.is_floating(values.type) and not values.equals(pc.floor(values))
        self.reading = rules.settled_by_value(self.reading, self.name, 0.5 if has_fractions else largest)
        return self.reading.kind

    def _read_typed(self, raw: pa.Array) -> None:
        if raw.null_count == len(raw):
            self._raw = pa.nulls(len(raw), pa.string())
            return
        is_number = pa.types.is_integer(raw.type) or pa.types.is_floating(raw.type)
        if self.reading.kind is None and is_number:
            self._settle_by_numbers(raw)
        elif self.reading.kind is None:
            self.reading = rules.settled_by_value(self.reading, self.name, typed.first_value(raw))
        reading = self.reading
        if reading.kind == TEXT and not reading.is_mixed and pa.types.is_floating(raw.type):
            self._raw = raw
            self.values = self._read_each().dictionary_encode()
        elif reading.kind == TEXT and not reading.is_mixed:
            self._raw = pc.utf8_lpad(typed.as_text(raw), reading.code_width or 0, "0")
        elif pa.types.is_boolean(raw.type):
            self.values = raw if reading.kind == BOOLEAN else raw.cast(pa.int8())
        elif (
            reading.kind == BOOLEAN
            or (typed.is_moment(raw) and not self._read_moments(raw))
            or (is_number and reading.kind == TIME and pc.min(pc.abs(raw)).as_py() < rules.EARLIEST)
        ):
            self._raw = typed.as_text(raw)
        elif is_number:
            self._finish_numbers(raw)

    def _read_moments(self, moments: pa.Array, first: str | date | None = None) -> bool:
        """Whole, unless they are categories or lack a zone that is not UTC."""
        has_zone = getattr(moments.type, "tz", None) is not None
        if self.reading.is_nominal or not (has_zone or self.reading.zone in (None, rules.NO_ZONE, 0)):
            return False
        self.reading = rules.read(self.reading, first or typed.first_value(moments))[1]
        self._finish_numbers(typed.seconds(moments))
        return True

    def _finish_numbers(self, values: pa.Array) -> None:
        if pa.types.is_floating(values.type) and not self.reading.is_fractional:
            self.reading = self.reading._replace(is_fractional=True)
        for number in self.reading.missing_numbers:
            values = pc.if_else(pc.equal(values.cast(pa.float64(), safe=False), number), None, values)
        self.values = typed.without_nan(values)

    def _without_gaps(self, text: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(text, _as_set(self.reading.gaps)), None, text)

    def read_cells(self, decimal: str | None) -> None:
        """Apply the full rules. `values` stays None for a column that has never held anything."""
        if self.may_hold_numbers:
            self.reading = self.reading._replace(decimal=decimal)
        if self.reading.kind is None:
            self.reading = rules.settled_by_cells(self.reading, self.name, self.cells)
        if self.reading.kind == TEXT:
            self._read_text()
        elif self.reading.kind is not None and not (
            self._read_iso() if self.reading.kind == TIME else self._read_money()
        ):
            values = self._read_each()
            if self.reading.kind == BOOLEAN or typed.is_text(values):
                self.values = values
            else:
                self._finish_numbers(values)

    def _read_text(self) -> None:
        """As `rules.read` does. A mixed column is left as text, for the model to tell its numbers."""
        if self.reading.keeps_na is None and self.reading.missing is None:
            cells = {cell: n for cell, n in self.cells.items() if rules.tidy(cell) not in rules.MISSING}
            self.reading = self.reading._replace(keeps_na=rules.holds_capital_codes(cells) if cells else None)
        text = pc.utf8_trim(self._encoded.dictionary, rules.SPACES)
        if pc.string_is_ascii(text).false_count:
            distinct = text.to_pylist()
            text = pa.array([cell and rules.tidy(cell, self.reading.keeps_forms) for cell in distinct])
        if self.reading.code_width is not None and pc.match_substring(text, ".0").true_count:
            text = pc.replace_substring_regex(text, rules.WHOLE_WITH_ZEROS, r"\1")
        text = self._without_gaps(text)
        width = None if self.reading.is_declared else self.reading.code_width
        if width and pc.not_equal(pc.utf8_length(text), width).true_count:
            self.reading = self.reading._replace(code_width=0)
        self.values = text.dictionary_encode().take(self._encoded.indices)

    def _filled(self) -> pa.Array:
        return self._without_gaps(
            self._raw if self._raw.type == pa.string() else self._raw.dictionary_decode()
        )

    def _read_money(self) -> bool:
        """Whole, if each cell is such as $1,234.50 or 12.00 EUR."""
        unit, text = self.reading.unit, self._filled()
        if unit in (None, "%") or self.reading.decimal != "." or self.reading.is_nominal:
            return False
        sign, digits = rf"\Q{unit}\E", r"(0|[1-9]\d*|[1-9]\d{0,2}(,\d{3})+)\.\d+"
        if not pc.all(pc.match_substring_regex(text, f"^-?({sign}{digits}|{digits} ?{sign})$")).as_py():
            return False
        for mark in (unit, ",", " "):
            text = pc.replace_substring(text, mark, "")
        self._finish_numbers(text.cast(pa.float64()))
        return True

    def _read_iso(self) -> bool:
        text = self._filled()
        if (moments := typed.iso_moments(text)) is None:
            return False
        first = typed.first_value(text)
        if self.reading.is_calendar and moments.type.tz and self.reading.zone != rules.SEVERAL_ZONES:
            offset = "Z" if first.endswith("Z") else first[max(first.rfind("+"), first.rfind("-")) :]
            if pc.ends_with(text, offset).false_count:
                return False
        return self._read_moments(moments, first)

    def _read_each(self) -> pa.Array:
        reading, cells = self.reading, self.cells
        holds_dates = reading.kind == TIME and not reading.is_plain
        if holds_dates and reading.order is None:
            reading = reading._replace(order=dates.settle_order(map(rules.tidy, cells)))
        values, misfits = {}, {}
        for cell in cells:
            try:
                values[cell], reading = rules.read(reading, cell, is_cell=True)
            except Misfit as misfit:
                misfits[cell] = misfit
        self.reading = reading
        distinct = self._encoded.dictionary.to_pylist()
        if misfits:
            # If more dates show another order, those that fit both are misread.
            shown_order = dates.settle_order(map(rules.tidy, cells)) if holds_dates else None
            self._blame([misfits.get(cell) for cell in distinct], shown_order not in (None, reading.order))
        return self._as_array(list(map(values.get, distinct))).take(self._encoded.indices)

    def _as_array(self, values: list) -> pa.Array:
        """What no type of Arrow's holds is left as text, which the model reads again."""
        reading, kinds = self.reading, set(map(type, values)) - {type(None)}
        if reading.kind == BOOLEAN:
            return pa.array(values, pa.bool_())
        if reading.kind == TEXT or str in kinds:
            return typed.as_array(values, reading.decimal)
        array = typed.as_array([value if value is None else +value for value in values], reading.decimal)
        if typed.is_text(array) and not (kinds and reading.is_nominal):
            return pa.array([value if value is None else float(value) for value in values], pa.float64())
        return array

    def _blame(self, misfits: list[Misfit | None], is_order_contrary: bool) -> None:
        as_text = f", or pass --text {shown(self.name)} to read it as text" * (not self.reading.is_declared)
        usual_remedy = f"name it with --missing if it means missing{as_text}"
        indices, cells = self._encoded.indices, self._encoded.dictionary
        is_misfit = pa.array([misfit is not None for misfit in misfits]).take(indices).fill_null(False)
        rows = pc.indices_nonzero(is_misfit)
        for row, index in zip(rows.to_pylist(), indices.take(rows).to_pylist(), strict=True):
            misfit = misfits[index]
            reason = f"{misfit.about(self.name, cells[index].as_py())}; {misfit.remedy or usual_remedy}"
            is_fatal = misfit.is_ambiguous or (is_order_contrary and "--dates" in misfit.remedy)
            self.faults.append(Fault(row, reason, is_fatal))


def settle_decimal(columns: Iterable[Column], usually_point: bool) -> str | None:
    """One mark for the whole source, so that a column of 1,5 explains another's 1,234."""
    votes: Counter[str] = Counter()
    n_voters, in_doubt = 0, None
    for column in columns:
        own: Counter[str | None] = Counter()
        for cell, count in islice(column.cells.items(), _VOTING_CELLS):
            if (text := rules.tidy(cell)) not in column.reading.gaps:
                number = numbers.parse(text) if rules.has_digit(text) else None
                point, comma, _ = number or (None, None, "")
                own[number and ("," if point is None else "." if comma is None else "")] += count
                if number and None not in (point, comma) and point != comma:
                    learned = column.reading.decimal if column.reading.is_declared else None
                    in_doubt = learned or in_doubt or ("." if usually_point and type(comma) is int else None)
        if column.reading.kind == NUMBER or own[None] <= 0.1 * own.total():
            votes.update({".": own["."], ",": own[","]})
            n_voters += bool(own["."] or own[","])
        if n_voters == _VOTING_COLUMNS:
            break
    return in_doubt if not votes.total() else "," if votes[","] > votes["."] else "."


@lru_cache(maxsize=16)
def _as_set(spellings: frozenset[str]) -> pa.Array:
    return pa.array(list(spellings), pa.string())
