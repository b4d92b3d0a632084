"""Read numbers and ISO dates from text."""

from __future__ import annotations

import contextlib
from datetime import UTC, datetime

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
ISO_TIME = r"^\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?)?$"
# Dates in the forms that are not read, since 01/02/2024 has two meanings.
OTHER_DATE = (
    r"^(\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})|\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
    r"|\d{1,2}[ -][A-Z][a-z]{2,8}[ -]\d{2,4}|[A-Z][a-z]{2,8} \d{1,2},? \d{4})([ T,]+\d{1,2}:\d\d.*)?$"
)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def plain_digits(text: pa.Array) -> pa.Array:
    """Full-width digits, no-break spaces and typographic signs in their ASCII forms."""
    if not pc.string_is_ascii(text).false_count:
        return text
    # Only the compatibility forms that keep their meaning: the others would turn "2²" into 22.
    safe = pc.match_substring_regex(text, r"^[[:ascii:]\pZ\x{2019}\x{2212}\x{FF01}-\x{FF5E}]*$")
    text = pc.if_else(safe, pc.utf8_normalize(text, "NFKC"), text)
    return pc.replace_substring(pc.replace_substring(text, "\u2212", "-"), "\u2019", "'")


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


def parse_times(text: pa.Array) -> pa.Array:
    """Seconds since 1970 for ISO dates and times, taken as UTC when they name no zone. Others are null."""
    text = pc.if_else(matches(text, ISO_TIME), text, None)
    text = pc.replace_substring(pc.replace_substring(text, "/", "-"), " UTC", "Z")
    for zone in (None, "UTC"):
        if text[:16].null_count < min(len(text), 16):
            with contextlib.suppress(pa.ArrowInvalid):
                text[:16].cast(pa.timestamp("us", zone))
                return seconds(text.cast(pa.timestamp("us", zone)))
    return pa.array([cell and _seconds_of(cell) for cell in text.to_pylist()], pa.float64())


def _seconds_of(cell: str) -> float | None:
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def seconds(column: pa.Array) -> pa.Array:
    """Timestamps or durations in seconds, to the microsecond."""
    ticks, unit = column.cast(pa.int64()), column.type.unit
    if unit == "ns":
        ticks, unit = pc.divide(ticks, 1000), "us"
    return pc.divide(ticks.cast(pa.float64(), safe=False), {"s": 1.0, "ms": 1e3, "us": 1e6}[unit])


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
