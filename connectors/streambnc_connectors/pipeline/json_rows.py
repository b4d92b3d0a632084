"""Rows that must be kept for a while, as JSON objects, and back as a table for the model."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from streambnc.errors import DataError

_PLAIN = (str, int, float, type(None), np.generic)
_USUAL, _TEXT = frozenset((str, int, float, bool, type(None))), frozenset((str,))


def as_json_rows(X: Any) -> list[bytes]:
    """From a list of dicts, or a pandas, polars or pyarrow frame."""
    if isinstance(X, Sequence):
        return [_dumped(row) for row in X]
    table = X if isinstance(X, pa.Table) else _as_arrow(X)
    if not table.num_columns:
        return [b"{}"] * table.num_rows
    names, columns = table.column_names, [_values(column) for column in table.columns]
    rows = (zip(names, row, strict=True) for row in zip(*columns, strict=True))
    if 2 * sum(column.null_count for column in table.columns) > table.num_rows * table.num_columns:
        return [orjson.dumps({name: value for name, value in row if value is not None}) for row in rows]
    return [orjson.dumps(dict(row)) for row in rows]


def as_table(rows: Sequence[Mapping[str, Any]]) -> Any:
    """A frame of parsed rows. Only pandas has columns of numbers mixed with text."""
    is_even = bool(rows) and len(set().union(*rows)) == len(rows[0])
    names = rows[0] if is_even else dict.fromkeys(chain.from_iterable(rows))
    columns = {name: list(map(dict.get, rows, repeat(name))) for name in names}  # type: ignore[arg-type]
    try:
        arrays = {name: pa.array(values) for name, values in columns.items()}
    except (pa.ArrowException, OverflowError):
        import pandas as pd

        return pd.DataFrame(columns, dtype=object)
    arrays = {name: array for name, array in arrays.items() if array.null_count < len(array)}
    return pa.table(arrays) if arrays else pa.table({"": pa.nulls(len(rows))}).select([])


def parsed(rows: Sequence[bytes]) -> list[dict[str, Any]]:
    return orjson.loads(b"[%b]" % b",".join(rows))


def _as_arrow(X: Any) -> pa.Table:
    import narwhals as nw

    frame = nw.from_native(X, eager_only=True)
    return frame.to_arrow().select([str(name) for name in frame.columns])  # without pandas' index


def _values(column: pa.ChunkedArray) -> list[Any]:
    """Numpy makes Python's values many times faster than Arrow does."""
    kind = column.type
    if pa.types.is_floating(kind):  # JSON has no infinity
        numbers = np.clip(column.cast(pa.float64()).to_numpy(), -sys.float_info.max, sys.float_info.max)
        return np.ma.masked_invalid(numbers).tolist() if column.null_count else numbers.tolist()
    if pa.types.is_dictionary(kind):
        return _values(column.cast(kind.value_type))
    if pa.types.is_decimal(kind):
        return _values(column.cast(pa.float64()))
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if is_text or (not column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))):
        return column.to_numpy().tolist()
    return column.to_pylist()


def _dumped(row: Mapping[str, Any]) -> bytes:
    is_usual = _TEXT.issuperset(map(type, row)) and _USUAL.issuperset(map(type, row.values()))
    for name, value in () if is_usual else row.items():
        if not isinstance(name, str) or not isinstance(value, _PLAIN):
            raise DataError(
                f"feature {name!r} cannot be kept: names must be text, and values text, numbers or booleans"
            )
    try:
        return orjson.dumps(row if type(row) is dict else dict(row), option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError as error:
        raise DataError(f"a row cannot be kept: {error}") from None
