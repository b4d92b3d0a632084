"""A column of text, and what its cells say about the column's type."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values import dates, numbers
from streambnc.values.options import BOOLEAN, NUMBER, TEXT, TIME

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "Null", "NaN", "nan", "\\N")
# These may be real categories, so they only mean missing where no text is expected.
MISSING_UNLESS_TEXT = ("None", "na", "NAN", "NaT", "-", "--", ".")
# How a spreadsheet's accounting format writes zero when it has no currency sign.
ACCOUNTING_ZERO = " -   "

SPACES = " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff"
_CAPITAL_CODE = r"^[A-Z]{2,5}$"


class Cells:
    """Each distinct cell is examined once: `text` has the distinct cells, trimmed and in Unicode NFC."""

    def __init__(self, column: pa.Array, plain: bool = False) -> None:
        if pa.types.is_dictionary(column.type) and len(column.dictionary) > len(column):
            column = column.dictionary_decode()
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        self._indices, self._plain = encoded.indices, plain
        self._is_zero = among(encoded.dictionary, () if plain else (ACCOUNTING_ZERO,))
        text = pc.utf8_trim(encoded.dictionary, SPACES)
        self.text = pc.utf8_normalize(text, "NFC") if pc.string_is_ascii(text).false_count else text

    @cached_property
    def digits(self) -> pa.Array:
        digits = numbers.plain_digits(self.text)
        return digits if self._plain else pc.if_else(self._is_zero, "0", numbers.undressed(digits))

    @cached_property
    def has_digits(self) -> bool:
        """Spares a column of words the tests for numbers and dates."""
        return bool(numbers.matches(self.digits, r"\d").any())

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows that hold each distinct cell. A Parquet dictionary may list cells that no row holds."""
        return np.bincount(self._indices.drop_null().to_numpy().astype(np.intp), minlength=len(self.text))

    def among(self, spellings: Sequence[str]) -> np.ndarray:
        return among(self.text, spellings)

    def present(self, missing: Sequence[str]) -> np.ndarray:
        return (self.counts > 0) & (~self.among(missing) | self._is_zero) & np.asarray(self.text.is_valid())

    def spread(self, values: pa.Array) -> pa.Array:
        """From one value for each distinct cell to one for each row."""
        return values.take(self._indices)

    def rows_with(self, marked: np.ndarray) -> list[tuple[int, str]]:
        """Each row that holds one of the marked cells, with the cell."""
        if not marked.any():
            return []
        cells = self.spread(pc.if_else(marked, self.text, None))
        rows = pc.indices_nonzero(cells.is_valid()).to_pylist()
        return list(zip(rows, cells.drop_null().to_pylist(), strict=True))

    def categories(self, missing: Sequence[str]) -> pa.DictionaryArray:
        return self.spread(pc.if_else(self.among(missing), None, self.text).dictionary_encode())

    def booleans(self, liberal: bool = False) -> pa.Array:
        """True, False or null for each distinct cell."""
        lower = pc.ascii_lower(self.text)
        true = among(lower, ("true", "t", "yes", "y", "1", "1.0") if liberal else ("true",))
        false = among(lower, ("false", "f", "no", "n", "0", "0.0") if liberal else ("false",))
        return pa.array(true, mask=~(true | false))

    def holds_capital_codes(self) -> bool | None:
        """Whether NA would be one more code such as FR or APAC. None if there is nothing else to go by."""
        present = self.present(MISSING)
        if not present.any():
            return None
        codes = numbers.matches(self.text, _CAPITAL_CODE) & ~self.among(("YES", "TRUE", "FALSE"))
        return bool(self.counts[present & codes].sum() >= 0.9 * self.counts[present].sum())

    def decimal_votes(self, missing: Sequence[str], holds_numbers: bool) -> tuple[int, int]:
        """The cells that are numbers only with a decimal point, and only with a decimal comma."""
        counts = self.counts * self.present(missing)
        point, comma = numbers.is_number(self.digits, "."), numbers.is_number(self.digits, ",")
        if not holds_numbers and counts[point | comma].sum() < 0.9 * counts.sum():
            return 0, 0
        return int(counts[point & ~comma].sum()), int(counts[comma & ~point].sum())

    def ambiguous(self, decimal: str | None) -> np.ndarray:
        """Cells such as 1,234 that cannot be read until the decimal mark is known."""
        if decimal is not None:
            return np.zeros(len(self.text), bool)
        return numbers.matches(self.digits, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}(e-2)?$")

    def off_unit(self, numeric: np.ndarray, unit: str | None) -> tuple[np.ndarray, str | None]:
        """The numbers that have another unit than the column's, and that unit. Bare numbers pass as money."""
        if self._plain or self.digits.equals(self.text):
            return np.zeros(len(self.text), bool), unit
        units = numbers.units(numbers.plain_digits(self.text))
        counts = Counter(np.repeat(units[numeric], self.counts[numeric]))
        in_percent = 2 * counts["%"] > counts.total()
        unit = unit or next((u for u, _ in counts.most_common() if u and (u != "%" or in_percent)), None)
        is_fit_when_bare = among(self.digits, ["0"]) | (not in_percent)
        return numeric & np.where(units == "", ~is_fit_when_bare, units != unit), unit

    def infer_kind(self, gaps: Sequence, decimal: str | None, order: str | None, categorical: bool) -> tuple:
        """Text, unless the cells are booleans, or numbers or dates apart from slips; and the dates' order."""
        present = self.present(gaps)
        if present.any() and self.booleans().filter(present).null_count == 0:
            return BOOLEAN, None
        if not present.any() or not self.has_digits or (present & numbers.is_code(self.digits)).any():
            return TEXT, None
        if categorical:
            is_number = numbers.is_number(numbers.plain_digits(self.text), decimal)
            return NUMBER if is_number[present].all() else TEXT, None
        numeric = present & (numbers.is_number(self.digits, decimal) | self.ambiguous(decimal))
        if self._nearly_all(numeric & ~self.off_unit(numeric, None)[0], present):
            return NUMBER, None
        if not self._nearly_all(dates.is_date(self.text), present):
            return TEXT, None
        order = order or dates.settle_order(self.text)
        is_read = numbers.matches(self.text, dates.ISO) | np.asarray(dates.parse(self.text, order).is_valid())
        return (TIME, order) if self._nearly_all(is_read, present) else (TEXT, None)

    def _nearly_all(self, fits: np.ndarray, present: np.ndarray) -> bool:
        total, strays = self.counts[present].sum(), self.counts[present & ~fits].sum()
        # Beside a few grades (2, 3, 5more) a word is likely a category; among measurements it is a slip.
        share = 0.05 if (present & fits).sum() > 20 else 0.01
        return bool(strays <= share * total or (strays == 1 and total >= 10))


def among(text: pa.Array, spellings: Sequence[str]) -> np.ndarray:
    return pc.is_in(text, _as_array(tuple(spellings))).to_numpy(zero_copy_only=False)


@lru_cache(maxsize=16)
def _as_array(spellings: tuple[str, ...]) -> pa.Array:
    return pa.array(spellings, pa.string())
