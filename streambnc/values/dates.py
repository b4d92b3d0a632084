"""Read dates and times from text, as seconds since 1970. Those that name no zone are in UTC."""

import contextlib
import re
from datetime import UTC, date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambnc.values.numbers import matches
from streambnc.values.options import DATE_ORDERS

CALENDAR_PARTS = ("hour", "weekday", "month")
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}"

ISO = r"^\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| UTC|[+-]\d\d(?::?\d\d)?)?)?$"
# Three fields in any order, and perhaps a time.
DATE = (
    rf"(?i)^(?:(?:{'|'.join(WEEKDAYS)})[a-z]*,? )?(\d\d?|\d{{4}}|{_MONTH})(?:st|nd|rd|th)?[-/. 年] ?"
    rf"(\d\d?|{_MONTH})(?:st|nd|rd|th)?[-/., 月] ?(\d\d?|\d{{4}})[.日]?(?:[ T,]+(\d\d?:\d\d.{{0,30}}))?$"
)
# Versions such as 1.2.10, and numbers in groups.
_LOOKALIKE = r"^(\d\.\d+|\d\d\.\d)\.\d\d?$|^[\d ]+$"
_DATE = re.compile(DATE, re.ASCII)
_JAVA_FIELDS = {"yy": "y", "MMM": "b", **dict(zip("yYMdDEHkhamsSzZX", "YYmdjaHHIpMSfzzz", strict=True))}
_ZONES = {"UTC": 0, "GMT": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CST": -6, "PST": -8, "PDT": -7}


def parse(text: pa.Array, order: str | None = None, iso_only: bool = False) -> pa.Array:
    """Null for a cell that is no date, or that could be two when `order` is None."""
    is_iso = matches(text, ISO)
    if is_iso.sum() == len(text) - text.null_count:
        iso = pc.replace_substring(pc.replace_substring(text, "/", "-"), " UTC", "Z")
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                iso.drop_null()[:16].cast(pa.timestamp("us", zone))  # failing is slow, so fail on a few
                return seconds(iso.cast(pa.timestamp("us", zone)))
    cells = pc.if_else(is_iso if iso_only else is_date(text), text, None).to_pylist()
    return pa.array([cell and _moment(cell, order) for cell in cells], pa.float64())


def is_date(text: pa.Array) -> np.ndarray:
    return matches(text, DATE) & ~matches(text, _LOOKALIKE)


def settle_order(text: pa.Array) -> str | None:
    """The order that reads more of the doubtful cells than any other does."""
    doubtful = text.filter(parse(text).is_null())
    read = {order: parse(doubtful, order).drop_null().to_numpy() for order in DATE_ORDERS}
    # 31/01/24 might be in 2031, but the years of a column are closer together than its days are.
    if 0 < len(read["dmy"]) == len(read["ymd"]) and np.ptp(read["dmy"]) <= np.ptp(read["ymd"]):
        del read["ymd"]
    best, second, *_ = sorted(read, key=lambda order: -len(read[order]))
    return best if len(read[best]) > len(read[second]) else None


def _moment(cell: str, order: str | None) -> float | None:
    found = _DATE.match(cell)
    day, clock = (_day(*found.group(1, 2, 3), order), _clock(found[4] or "0:00")) if found else (None, None)
    return None if day is None or clock is None else (day * 86_400_000_000 + clock) / 1e6


@lru_cache(maxsize=1 << 16)
def _day(first: str, second: str, third: str, order: str | None) -> int | None:
    if not first.isdigit():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif not second.isdigit():
        order = "dmy" if order != "ymd" or len(third) == 4 else order
    with contextlib.suppress(KeyError, ValueError):
        fields = dict(zip(order or "", (first, second, third), strict=False))
        year, month, day = fields["y"], fields["m"], fields["d"]
        month_number = int(month) if month.isdigit() else MONTHS.index(month[:3].title()) + 1
        if len(year) > 1:
            full_year = int(year) if len(year) == 4 else 1950 + (int(year) + 50) % 100
            return (date(full_year, month_number, int(day)) - date(1970, 1, 1)).days
    return None


@lru_cache(maxsize=1 << 17)
def _clock(text: str) -> int | None:
    """Microseconds from midnight in UTC."""
    hour, rest = re.sub(" |UTC|GMT", "", text.upper()).split(":", 1)
    if half := re.search(r"([AP])\.?M\.?", rest):
        hour, rest = str(int(hour) % 12 + 12 * (half[1] == "P")), rest.replace(half[0], "")
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(f"1970-01-01T{hour:0>2}:{rest}")
        return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6)
    return None


def from_java(pattern: str) -> str:
    """A pattern of Java's SimpleDateFormat as one of strptime's."""

    def field(found: re.Match[str]) -> str:
        letter = "MMM" if found[0].startswith("MMM") else "yy" if found[0] == "yy" else found[2]
        if letter and letter not in _JAVA_FIELDS:
            raise ValueError(f"the letter {letter} in a date format is not read; declare it a string")
        return "%" + _JAVA_FIELDS[letter] if letter else found[1] or "'"

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", field, pattern.replace("%", "%%"))


def parse_declared(text: pa.Array, pattern: str) -> pa.Array:
    """Timestamps for the cells that have this strptime pattern, or are ISO dates."""

    def moment(cell: str) -> float | None:
        if re.search("%[abz]", pattern):  # Java takes long names for short ones, and zones by their names
            cell = re.sub(r"\b([A-Z][a-z]{2})[a-z]+", r"\1", re.sub("GMT(?=[-+])", "", cell))
            cell = " ".join(f"{_ZONES[word]:+03}00" if word in _ZONES else word for word in cell.split())
        with contextlib.suppress(ValueError, re.error):
            has_year = "%y" in pattern.lower()
            time = datetime.strptime(*((cell, pattern) if has_year else (f"{cell} 1970", f"{pattern} %Y")))
            year = time.year - 100 * ("%y" in pattern and time.year >= 2050)
            return time.replace(year, tzinfo=time.tzinfo or UTC).timestamp()
        return None

    times = pc.coalesce(pa.array(map(moment, text.to_pylist()), pa.float64()), parse(text, iso_only=True))
    return pc.round(pc.multiply(times, 1e6)).cast(pa.int64()).cast(pa.timestamp("us"))


def seconds(column: pa.Array) -> pa.Array:
    """Dates, timestamps or durations in seconds, to the microsecond."""
    column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    ticks, unit = column.cast(pa.int64()), column.type.unit
    if unit == "ns":
        ticks, unit = pc.divide(ticks, 1000), "us"
    return pc.divide(ticks.cast(pa.float64(), safe=False), {"s": 1.0, "ms": 1e3, "us": 1e6}[unit])


def epoch_seconds(moments: pa.Array) -> np.ndarray:
    """Numbers too large to be seconds count their thousandths, and so on."""
    time = moments.to_numpy(zero_copy_only=False).astype(float)
    for _ in ("ms", "us", "ns"):
        time = np.where(np.abs(time) > 1e11, time / 1000, time)
    return time


def calendar(name: str, moments: pa.Array) -> dict[str, pa.Array]:
    """The hour, weekday and month."""
    time = epoch_seconds(moments)
    known = np.abs(time) <= 1e11
    stamps = pa.array(np.floor(np.where(known, time, 0)).astype(np.int64), pa.timestamp("s"), mask=~known)
    weekday = pa.DictionaryArray.from_arrays(pc.day_of_week(stamps), WEEKDAYS)
    month = pa.DictionaryArray.from_arrays(pc.subtract(pc.month(stamps), 1), MONTHS)
    return {f"{name}.hour": pc.hour(stamps), f"{name}.weekday": weekday, f"{name}.month": month}
