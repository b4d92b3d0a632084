"""Read a number from text."""

import re
import unicodedata
from typing import NamedTuple

# Above this, a float cannot hold every whole number.
EXACT = 2**53
# Digits that a number would not keep: 007, or more than 64 bits hold.
ZERO_PADDED = re.compile(r"[+-]?0\d+", re.A)
CODE = re.compile(r"[+-]?0\d+|\d{20,}|9[3-9]\d{17}|92[2-9]\d{16}", re.A)


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+"
    if "," in thousands:
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))", re.A)


_WITH_POINT, _WITH_COMMA = _pattern(".", ", '"), _pattern(",", ". '")
_SIGNS = "$\xa2-\xa5\u058f\u060b\u09f2\u09f3\u0af1\u0bf9\u0e3f\u17db\u20a0-\u20c0\ufdfc"
UNIT = re.compile(
    rf"[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL|kr\.?|zł|Kč|円|元|%"
)
# A quick test, which every number passes.
may_be_one = re.compile(rf"\d|(?i:inf)|{UNIT.pattern}").search
_DASHES = frozenset("-\u2010\u2011\u2012\u2013\u2014\u2015")
_LONGEST = 300

SECONDS = "a duration"
_PART = r"(\d+(?:\.\d+|,\d\d?)?)"
# Weeks, days, hours, minutes, seconds and thousandths, and then a clock. 1:30 could be hours or minutes.
_SIZES = (604_800, 86_400, 3600, 60, 1, 0.001, 3600, 60, 1)
_WORDS = ("w|weeks?", "d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?", "ms")
_CLOCK = r"(?:\+?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?))?"
DURATION = re.compile("(-)?" + "".join(f"(?:{_PART} ?(?i:{word}),? ?)?" for word in _WORDS) + _CLOCK, re.A)
ISO_DURATION = re.compile("(-)?P(?:#W)?(?:#D)?(?:T(?:#H)?(?:#M)?(?:#S)?)?".replace("#", _PART), re.A)


class Number(NamedTuple):
    """What it is with a decimal point, and with a decimal comma; and its unit."""

    with_point: float | None
    with_comma: float | None
    unit: str


def parse(text: str, takes_amounts: bool = True) -> Number | None:
    """Amounts are such as $5, (12.00), 12.00-, $-, 5% and 1:30:00."""
    if len(text) > _LONGEST:
        return None
    if text.isascii() and text.isdigit():  # most are
        return Number(whole := _value(text), whole, "")
    digits, unit = text if text.isascii() else _in_ascii(text), ""
    if takes_amounts:
        if (seconds := _duration(digits)) is not None:
            return Number(seconds, seconds, SECONDS)
        digits, unit = _without_unit(digits)
    point = _value(digits.replace(",", "")) if _WITH_POINT.fullmatch(digits) else None
    comma = _value(digits.replace(".", "").replace(",", ".")) if _WITH_COMMA.fullmatch(digits) else None
    return None if point is None and comma is None else Number(point, comma, unit)


def _value(digits: str) -> float:
    digits = digits.replace(" ", "").replace("'", "")
    return int(digits) if len(digits) < 100 and digits.lstrip("+-").isdigit() else float(digits)


def _duration(text: str) -> float | None:
    found = DURATION.fullmatch(text) or ISO_DURATION.fullmatch(text)
    if not found or re.fullmatch(r"-?[\d.,]+ ?[a-zA-Z]", text):  # 5m may be metres, months or millions
        return None
    sign, *parts = found.groups()
    amounts = [
        float(part.replace(",", ".")) * size for part, size in zip(parts, _SIZES, strict=False) if part
    ]
    # Python and pandas write an hour less than nothing as -1 day and 23 hours.
    late = sum(amounts[1:]) if sign and "day" in text and ":" in text else 0
    return (2 * late - sum(amounts) if sign else sum(amounts)) if amounts else None


def _in_ascii(text: str) -> str:
    """Full-width digits, no-break spaces and typographic signs. Other such forms would turn "2²" into 22."""
    if all(unicodedata.category(character) not in ("No", "Nl", "So") for character in text):
        text = unicodedata.normalize("NFKC", text)
    return text.replace("\u2212", "-").replace("\u2019", "'")


def _without_unit(text: str) -> tuple[str, str]:
    unit = ""
    if found := UNIT.search(text):
        unit, before, after = found[0], text[: found.start()].rstrip(), text[found.end() :].lstrip()
        if after not in ("", ")") and (unit == "%" or before not in ("", "-", "+", "(")):
            return text, ""
        text = "0" if before + after in _DASHES and unit != "%" else before + after
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1].strip()
    elif text.endswith("-") and text[0].isdigit():
        text = "-" + text[:-1]
    return text + "e-2" * (unit == "%"), unit
