"""Read a date or a time from text, and count it in seconds since 1970."""

import contextlib
import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

DATE_ORDERS = ("dmy", "mdy", "ymd")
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
_LOOKALIKE = re.compile(r"(\d\.\d+|\d\d\.\d)\.\d\d?|[\d ]+")
_ISO, _DATE = re.compile(ISO, re.ASCII), re.compile(DATE, re.ASCII)
# In seconds, the year 5138.
LATEST = 1e11
_EPOCH = datetime(1970, 1, 1)

# A name in the time zone database, or seconds ahead of UTC.
Zone = str | int


def is_iso(text: str) -> bool:
    return _ISO.fullmatch(text) is not None


def is_date(text: str) -> bool:
    return bool(_DATE.fullmatch(text)) and not _LOOKALIKE.fullmatch(text)


def parse(text: str, order: str | None = None) -> datetime | None:
    """None for text that is no date, or that could be two when `order` is None."""
    if is_iso(text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text.replace("/", "-").replace(" UTC", "Z"))
    if not (found := _DATE.fullmatch(text)) or _LOOKALIKE.fullmatch(text):
        return None
    day, clock = _day(*found.group(1, 2, 3), order), _clock(found[4] or "0:00")
    return None if day is None or clock is None else datetime.combine(day, clock)


def settle_order(cells: Iterable[str]) -> str | None:
    """The order that reads more of the doubtful cells than any other does."""
    doubtful = [cell for cell in cells if not is_iso(cell) and parse(cell) is None]
    read = {
        order: [moment.toordinal() for cell in doubtful if (moment := parse(cell, order))]
        for order in DATE_ORDERS
    }
    # 31/01/24 might be in 2031, but the years of a column are closer together than its days are.
    if 0 < len(read["dmy"]) == len(read["ymd"]) and np.ptp(read["dmy"]) <= np.ptp(read["ymd"]):
        del read["ymd"]
    best, second, *_ = sorted(read, key=lambda order: -len(read[order]))
    return best if len(read[best]) > len(read[second]) else None


@lru_cache(maxsize=1 << 16)
def _day(first: str, second: str, third: str, order: str | None) -> date | None:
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
            return date(full_year, month_number, int(day))
    return None


@lru_cache(maxsize=1 << 17)
def _clock(text: str) -> time | None:
    bare = re.sub(" |UTC|GMT", "", text.upper())
    hour, rest = bare.split(":", 1)
    if half := re.search(r"([AP])\.?M\.?", rest):
        hour, rest = str(int(hour) % 12 + 12 * (half[1] == "P")), rest.replace(half[0], "")
    with contextlib.suppress(ValueError):
        clock = time.fromisoformat(f"{hour:0>2}:{rest}")
        return clock.replace(tzinfo=clock.tzinfo or (UTC if re.search("(?i)UTC|GMT", text) else None))
    return None


def zone_of(moment: date) -> Zone | None:
    if not isinstance(moment, datetime) or (offset := moment.utcoffset()) is None:
        return None
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)  # zoneinfo, pytz
    return name if name and name != "UTC" else int(offset.total_seconds())


@lru_cache(maxsize=64)
def _as_tzinfo(zone: Zone) -> tzinfo:
    return ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))


def seconds(moment: date, zone: Zone | None = None) -> float:
    """To the microsecond. A moment that names no zone is in `zone`, or else in UTC."""
    if type(moment) is datetime and (moment.tzinfo or not zone):
        return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    clock = datetime.timetz(moment) if isinstance(moment, datetime) else time()
    return datetime.combine(moment, clock, clock.tzinfo or _as_tzinfo(zone or 0)).timestamp()


def epoch_seconds(moments: object) -> np.ndarray:
    """Numbers too large to be seconds count their thousandths, and so on."""
    times = np.asarray(moments).astype(float)
    for _ in ("ms", "us", "ns"):
        times = np.where(np.abs(times) > LATEST, times / 1000, times)
    return times


def days(moments: object) -> np.ndarray:
    """If most of these numbers are days such as 20240131, those become their seconds."""
    times = np.asarray(moments).astype(float)
    whole = np.where((times > 19e6) & (times < 1e8) & (np.floor(times) == times), times, 0).astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    is_day = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    if 2 * is_day.sum() <= np.count_nonzero(times > 0):
        return times
    first = (12 * (year - 1970) + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return np.where(is_day, 86_400.0 * (first + day - 1), times)


def calendar(moments: object) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In UTC: the hour, and indices into WEEKDAYS and MONTHS. All are -1 where there is no time."""
    times = epoch_seconds(moments)
    is_known = np.abs(times) <= LATEST
    hours = np.floor(np.where(is_known, times, 0) / 3600).astype(np.int64)
    months = hours.astype("M8[h]").astype("M8[M]").astype(np.int64)
    hour, weekday, month = np.where(is_known, [hours % 24, (hours // 24 + 3) % 7, months % 12], -1)
    return hour, weekday, month


def calendar_of(name: object, moment: Any) -> dict[str, Any]:
    """`calendar` for one value, as the parts of a row."""
    time = moment if isinstance(moment, int | float) else math.inf
    for _ in ("ms", "us", "ns"):
        time = time / 1000 if abs(time) > LATEST else time
    if abs(time) > LATEST:
        return {}
    hours = int(time // 3600)
    month = int(np.datetime64(hours, "h").astype("M8[M]").astype(int)) % 12
    parts = hours % 24, WEEKDAYS[(hours // 24 + 3) % 7], MONTHS[month]
    return {f"{name}.{part}": value for part, value in zip(CALENDAR_PARTS, parts, strict=True)}
