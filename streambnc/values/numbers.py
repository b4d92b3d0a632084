"""Read numbers from text."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def _number(decimal: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+"
    if "," in thousands:
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+" if decimal else whole
    return rf"^[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))$"


# By decimal mark. While the mark is unknown, only numbers that mean the same either way are read.
_NUMBER = {".": _number(".", ", '"), ",": _number(",", ". '"), None: _number("", " '")}
_NOT_DIGITS = {".": r"[, ']|^\+", ",": r"[. ']|^\+", None: r"[ ']|^\+"}
_ZERO_PADDED = r"^[+-]?0\d+$"
_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč|円|元"
_UNIT = rf"(?P<unit>{_CURRENCY}|%)"
# From a spreadsheet's number to a plain one, step by step.
_UNDRESSING = {
    rf"^(?:(?:{_CURRENCY}) *\p{{Pd}}|\p{{Pd}} *(?:{_CURRENCY}))$": "0",
    rf"^([-+(]?) *(?:{_CURRENCY}) *([^%\p{{Sc}}]*)$": r"\1\2",
    rf"([\d)]) *(?:{_CURRENCY})(\)?)$": r"\1\2",
    r"^\( *([\d.,].*?) *\)( *%)?$": r"-\1\2",
    r"^(\d[\d., ]*)-$": r"-\1",
    r"(\d) *%$": r"\1e-2",
}


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def plain_digits(text: pa.Array) -> pa.Array:
    """Full-width digits, no-break spaces and typographic signs in their ASCII forms."""
    if not pc.string_is_ascii(text).false_count:
        return text
    # Only the compatibility forms that keep their meaning: the others would turn "2²" into 22.
    safe = pc.match_substring_regex(text, r"^[[:ascii:]\pZ\pL\p{Sc}\x{2019}\x{2212}\x{FF01}-\x{FF5E}]*$")
    text = pc.if_else(safe, pc.utf8_normalize(text, "NFKC"), text)
    return pc.replace_substring(pc.replace_substring(text, "\u2212", "-"), "\u2019", "'")


def undressed(text: pa.Array) -> pa.Array:
    """Amounts such as $5, (12.00), 12.00-, $- and 5% as plain numbers. Other cells stay no numbers."""
    is_dressed = matches(text, rf"{_UNIT}|^\(|[\d.,]\d-$").any()  # alone, 3- is a grade
    for pattern, replacement in _UNDRESSING.items() if is_dressed else ():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def units(text: pa.Array) -> np.ndarray:
    """Each cell's currency or percent sign, or else the empty string."""
    return pc.struct_field(pc.extract_regex(text, _UNIT), 0).fill_null("").to_numpy(zero_copy_only=False)


def is_number(text: pa.Array, decimal: str | None) -> np.ndarray:
    return matches(text, _NUMBER[decimal])


def is_zero_padded(text: pa.Array) -> np.ndarray:
    return matches(text, _ZERO_PADDED)


def is_code(text: pa.Array) -> np.ndarray:
    """Digits that a number would not keep: 007, or more than 64 bits hold."""
    return is_zero_padded(text) | matches(text, r"^\d{20,}$|^9[3-9]\d{17}$|^92[2-9]\d{16}$")


def parse_numbers(text: pa.Array, valid: np.ndarray, decimal: str | None) -> pa.Array:
    """The cells that `valid` marks as integers if they all are, or else floats. The others are null."""
    text = pc.replace_substring_regex(pc.if_else(valid, text, None), _NOT_DIGITS[decimal], "")
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    if not matches(text, r"[^\d-]").any():
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.int64())
    return text.cast(pa.float64())


def cast_plain(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The whole column through Arrow's parser, or None if any cell needs a closer look."""
    try:
        text[:64].cast(kind)  # failing is slow, so fail on a few cells
        numbers = text.cast(kind)
    except pa.ArrowInvalid:
        return None
    return None if _has_padded_cell(text) else numbers


def _has_padded_cell(text: pa.Array) -> bool:
    """Arrow reads 007 as 7 and 0x1F as 31."""
    if text.null_count == len(text):
        return False
    _, offset_buffer, data_buffer = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[text.offset : text.offset + len(text) + 1]
    data = np.frombuffer(data_buffer, np.uint8)
    starts = offsets[:-1] + (data.take(offsets[:-1], mode="clip") < ord("."))  # step over a sign
    zeros = starts[(data.take(starts, mode="clip") == ord("0")) & (offsets[1:] - starts > 1)]
    return bool((data[zeros + 1] != ord(".")).any())
