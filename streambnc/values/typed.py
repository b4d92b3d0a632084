"""The stated reading of each Arrow type, and the columns that Arrow can read whole."""

import contextlib
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streambnc.errors import DataError
from streambnc.values import dates
from streambnc.values.faults import shown
from streambnc.values.limits import MAX_COLUMNS, MAX_NESTING
from streambnc.values.reading import as_cell

_PLAIN_NUMBER = r"^[+-]?\d+(\.\d*)?([eE][+-]?\d+)?$"
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64(), date: pa.date32()}
_TYPES |= {datetime: pa.timestamp("us"), timedelta: pa.duration("us")}
_ARROW_TYPES = {frozenset({kind}): arrow_type for kind, arrow_type in _TYPES.items()}
_ARROW_TYPES |= {frozenset(): pa.string(), frozenset({int, float}): pa.float64()}


def is_text(column: pa.Array) -> bool:
    return column.type == pa.string() or types.is_dictionary(column.type)


def is_moment(column: pa.Array) -> bool:
    return types.is_timestamp(column.type) or types.is_date(column.type)


def flatten(name: str, column: pa.Array, depth: int = 1) -> Iterator[tuple[str, pa.Array]]:
    """Columns of numbers, booleans, text or moments. Parts of nested columns are named with dots."""
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.storage
    if types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if types.is_dictionary(column.type) and column.type.value_type != pa.string():
        column = column.dictionary.take(column.indices)
    if not types.is_nested(column.type):
        yield name, _simplified(column)
        return
    if depth >= MAX_NESTING:
        raise DataError(f"column {shown(name)} is nested more than {MAX_NESTING} deep")
    for key, part in _parts(name, column):
        yield from flatten(f"{name}.{key}", part, depth + 1)


def _parts(name: str, column: pa.Array) -> Iterator[tuple[object, pa.Array]]:
    if types.is_struct(column.type):
        yield from zip(column.type.names, column.flatten(), strict=True)
    elif types.is_map(column.type):
        entries = pa.list_(pa.struct([column.type.key_field, column.type.item_field]))
        keys = column.cast(entries).flatten().field(0).unique()
        _check_width(name, len(keys))
        for key in keys:
            yield key.as_py(), pc.map_lookup(column, key, "last")
    elif types.is_union(column.type):
        raise DataError(f"column {shown(name)} is a union, which cannot be read; leave it out with --ignore")
    else:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        _check_width(name, lengths.max(initial=0))
        items, starts = column.flatten(), np.cumsum(lengths) - lengths
        for index in range(lengths.max(initial=0)):
            yield index, items.take(pa.array(starts + index, mask=lengths <= index))


def _check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise DataError(f"column {shown(name)} has more than {MAX_COLUMNS:,} parts; --ignore leaves it out")


def _simplified(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_float32(kind) or types.is_float16(kind):
        # The decimal that it prints as: 0.1, not 0.10000000149. Large ones are whole, and exact already.
        narrow = column.cast(pa.float32())
        printed = narrow.cast(pa.string()).cast(pa.float64())
        return pc.if_else(pc.less(pc.abs(narrow), 1e7), printed, narrow.cast(pa.float64()))
    if types.is_decimal(kind):
        # Through text, because the direct cast may miss the float that the same digits give in a CSV file.
        whole = kind.scale == 0 and (as_integers := cast_plain(column.cast(pa.string()), pa.int64()))
        return as_integers if whole else column.cast(pa.string()).cast(pa.float64())
    if types.is_duration(kind):
        return seconds(column)
    if types.is_time(kind):
        return as_text(column)
    if types.is_dictionary(kind) or (types.is_primitive(kind) and not types.is_interval(kind)):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array([as_cell(value) for value in column.to_pylist()], pa.string())


def as_text(column: pa.Array) -> pa.Array:
    """Values as a CSV file would spell them."""
    if types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    if types.is_floating(column.type):
        column = without_nan(column)
    text = column.cast(pa.string())
    if types.is_timestamp(column.type) or types.is_time(column.type):
        return pc.replace_substring_regex(text, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    return text


def without_nan(column: pa.Array) -> pa.Array:
    if not types.is_floating(column.type):
        return column
    is_nan = pc.is_nan(column)
    return pc.if_else(is_nan, None, column) if is_nan.true_count else column


def as_array(values: list, decimal: str | None, kinds: frozenset | None = None) -> pa.Array:
    """A typed column, or one of text if the values are of mixed kinds or no type holds them exactly."""
    kinds = frozenset(map(type, values)) - {type(None)} if kinds is None else kinds
    has_zones = datetime in kinds and any(getattr(value, "tzinfo", None) for value in values)
    if kinds in _ARROW_TYPES and not has_zones:
        with contextlib.suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
            return pa.array(values, _ARROW_TYPES[kinds])
    return pa.array([as_cell(value, decimal) for value in values], pa.string())


def seconds(column: pa.Array) -> pa.Array:
    """Dates, timestamps or durations in seconds, to the microsecond."""
    column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    ticks, unit = column.cast(pa.int64()), column.type.unit
    if unit == "ns":
        ticks, unit = pc.divide(ticks, 1000), "us"
    return pc.divide(ticks.cast(pa.float64(), safe=False), {"s": 1.0, "ms": 1e3, "us": 1e6}[unit])


def iso_moments(text: pa.Array) -> pa.Array | None:
    """The whole column through Arrow's parser, if all of it is ISO's and either all or none has a zone."""
    if not pc.all(pc.match_substring_regex(text, dates.ISO)).as_py():
        return None
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text.drop_null()[:16].cast(pa.timestamp("us", zone))  # failing is slow, so fail on a few
            return text.cast(pa.timestamp("us", zone))
    return None


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def times(column: pa.Array, order: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """When rows came: numbers as they are, dates in seconds, and NaN for the rest; and which are dates.

    A date that names no zone is in UTC.
    """
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    if is_moment(column):
        return _as_floats(seconds(column)), np.ones(len(column), bool)
    if column.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return _as_floats(column), np.zeros(len(column), bool)
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    is_number = matches(text, _PLAIN_NUMBER)
    numbers, others = _as_floats(pc.if_else(is_number, text, None)), pc.if_else(is_number, None, text)
    if others.null_count == len(others):
        return numbers, np.zeros(len(column), bool)
    whole = iso_moments(others)
    found = [_moment(cell or "", order) for cell in others.to_pylist()] if whole is None else seconds(whole)
    dated = _as_floats(pa.array(found, pa.float64()))
    return np.where(is_number, numbers, dated), ~np.isnan(dated)


def _moment(cell: str, order: str | None) -> float | None:
    with contextlib.suppress(ValueError):
        return dates.seconds(dates.parse(cell, order) or datetime.fromisoformat(cell))
    return None


def _as_floats(column: pa.Array) -> np.ndarray:
    return np.array(column.cast(pa.float64(), safe=False).fill_null(np.nan))


def calendar(name: str, moments: pa.Array) -> dict[str, pa.Array]:
    parts = dates.calendar(moments.to_numpy(zero_copy_only=False))
    hour, weekday, month = (pa.array(part, mask=part < 0) for part in parts)
    return {
        f"{name}.hour": hour,
        f"{name}.weekday": pa.DictionaryArray.from_arrays(weekday, dates.WEEKDAYS),
        f"{name}.month": pa.DictionaryArray.from_arrays(month, dates.MONTHS),
    }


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


def first_value(column: pa.Array) -> Any:
    column = column.slice(0, 1) if column[0].is_valid else column.drop_null().slice(0, 1)
    if types.is_timestamp(column.type):  # Python's have no nanoseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column[0].as_py()
