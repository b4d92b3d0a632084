"""Avro's logical types, for files and messages. fastavro's own readers refuse some, and lack others."""

import io
import struct
from collections.abc import Callable
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streambnc_connectors import logical

_MONTH_DAYS = 365.2425 / 12


def _duration(data: bytes) -> float:
    months, days, milli = struct.unpack("<III", data)
    return (months * _MONTH_DAYS + days) * 86_400 + milli / 1000


def _decimal(data: Any, schema: Any, _: Any) -> Any:
    return logical.decimal(data, schema.get("scale", 0))


def _big_decimal(data: bytes) -> Any:
    stream = io.BytesIO(data)
    parts: Any = (fastavro.schemaless_reader(stream, kind, None) for kind in ("bytes", "int"))
    return logical.decimal(*parts)


_TYPES: dict[str, Callable[[Any], Any]] = {
    **logical.CONNECT_TYPES,
    "float": logical.as_written,
    "date": logical.day,
    "time-millis": lambda milli: logical.time_of_day(milli * 1000),
    "time-micros": logical.time_of_day,
    "timestamp-millis": lambda milli: logical.moment(milli * 1000),
    "timestamp-micros": logical.moment,
    "timestamp-nanos": lambda nano: logical.moment(nano // 1000),
    "local-timestamp-millis": lambda milli: logical.moment(milli * 1000, None),
    "local-timestamp-micros": lambda micro: logical.moment(micro, None),
    "local-timestamp-nanos": lambda nano: logical.moment(nano // 1000, None),
    "duration": _duration,
    "big-decimal": _big_decimal,
}

# fastavro converts the values of any type that is marked with a logicalType from its table.
_MARK = "streambnc."
for _kind in ("int", "long", "float", "bytes", "fixed", "record"):
    for _name, _read in _TYPES.items():
        LOGICAL_READERS[f"{_kind}-{_MARK}{_name}"] = lambda value, *_, read=_read: read(value)
    LOGICAL_READERS[f"{_kind}-{_MARK}decimal"] = _decimal


def marked(schema: Any) -> Any:
    """The schema, with marks on its logical types, Kafka Connect's types and 32-bit floats."""
    if isinstance(schema, list):
        return list(map(marked, schema))
    if isinstance(schema, str):
        return {"type": schema, "logicalType": _MARK + schema} if schema == "float" else schema
    schema = schema | {part: marked(schema[part]) for part in ("items", "values") if part in schema}
    if "fields" in schema:
        schema["fields"] = [field | {"type": marked(field["type"])} for field in schema["fields"]]
    name = schema.get("connect.name")
    name = name if name in _TYPES else "float" if schema["type"] == "float" else schema.get("logicalType")
    return schema | {"logicalType": _MARK + name} if name else schema
