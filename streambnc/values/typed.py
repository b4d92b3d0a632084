"""The stated reading of each Arrow type."""

from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from streambnc.errors import DataError
from streambnc.values import dates, numbers
from streambnc.values.faults import shown
from streambnc.values.limits import MAX_COLUMNS, MAX_NESTING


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
        whole = kind.scale == 0 and (as_integers := numbers.cast_plain(column.cast(pa.string()), pa.int64()))
        return as_integers if whole else column.cast(pa.string()).cast(pa.float64())
    if types.is_duration(kind):
        return dates.seconds(column)
    if types.is_time(kind):
        return as_text(column)
    if types.is_dictionary(kind) or (types.is_primitive(kind) and not types.is_interval(kind)):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array([as_cell(value) for value in column.to_pylist()], pa.string())


def as_cell(value: object, decimal: str | None = None) -> str | None:
    """A Python value as the cell that a CSV file would hold."""
    if value is None or isinstance(value, bool):
        return None if value is None else str(value).lower()
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    text = str(value)  # JSON can spell half a surrogate pair, which UTF-8 cannot
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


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
