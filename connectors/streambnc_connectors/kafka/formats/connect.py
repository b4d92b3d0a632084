"""The wrappers around a row: Kafka Connect's envelope of schema and payload, and Debezium's change event."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from typing import Any

from streambnc_connectors import logical

TOMBSTONE: Any = object()  # in place of the record of a message that holds no row

_Convert = Callable[[Any], Any]
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_WITH_ROW, _WITHOUT_ROW = ("c", "u", "r"), ("d", "t", "m")  # create, update, read; delete, truncate, message
_BSON_TYPES: dict[str, _Convert] = {
    **dict.fromkeys(("$oid", "$uuid", "$symbol"), str),
    **dict.fromkeys(("$numberInt", "$numberLong"), int),
    **dict.fromkeys(("$numberDouble", "$numberDecimal"), float),
    **dict.fromkeys(("$undefined", "$minKey", "$maxKey"), lambda _: None),
    "$date": lambda time: time if isinstance(time, str) else logical.moment(time * 1000),
    "$timestamp": lambda parts: logical.moment(parts["t"] * 10**6),
    "$binary": lambda data: _bytes(data if isinstance(data, str) else data["base64"]),
}


def is_envelope(record: Any) -> bool:
    if type(record) is not dict or record.keys() != {"schema", "payload"}:
        return False
    return record["schema"] is None or (type(record["schema"]) is dict and "type" in record["schema"])


def is_change(record: Any) -> bool:
    if type(record) is not dict or record.get("op") not in _WITH_ROW + _WITHOUT_ROW:
        return False
    return {"before", "after"} <= record.keys() or type(record.get("source")) is dict


def row_of_change(change: dict[str, Any], reads_bson: bool) -> Any:
    if change["op"] in _WITHOUT_ROW:
        return TOMBSTONE
    if (row := change.get("after")) is None:
        raise ValueError("this Debezium change has no row in 'after'")
    if not isinstance(row, str):
        return row
    try:  # MongoDB's documents come as text
        return json.loads(row, object_hook=_from_extended if reads_bson else None)
    except (LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"'after' is not MongoDB's extended JSON: {error!r}") from None


def _from_extended(item: dict[str, Any]) -> Any:
    key = next(iter(item), "")
    return logical.as_json(_BSON_TYPES[key](item[key])) if key in _BSON_TYPES else item


class EnvelopeReader:
    """Reads payloads by their schemas. Each message repeats its schema, so the last one is remembered."""

    def __init__(self) -> None:
        self._schema: dict[str, Any] | None = None
        self._convert: _Convert | None = None

    def payload(self, envelope: dict[str, Any]) -> Any:
        schema, payload = envelope["schema"], envelope["payload"]
        if payload is None:
            return TOMBSTONE
        try:
            if schema != self._schema:
                self._convert, self._schema = _converter(schema) if schema else None, schema
            return logical.as_json(self._convert(payload)) if self._convert else payload
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"the payload does not fit its Kafka Connect schema: {error!r}") from None


def _converter(schema: dict[str, Any]) -> _Convert | None:
    """None where JSON's own value is right."""
    name, convert = schema.get("name"), _from_json(schema)
    if name == _DECIMAL:
        scale = int(schema["parameters"]["scale"])
        # Connect writes decimals in base64, unless its decimal.format is NUMERIC.
        return lambda value: logical.decimal(_bytes(value), scale) if isinstance(value, str) else value
    if name in logical.CONNECT_TYPES:
        read = logical.CONNECT_TYPES[name]
        return (lambda value: read(convert(value))) if convert else read
    return convert


def _from_json(schema: dict[str, Any]) -> _Convert | None:
    match schema["type"]:
        case "bytes":
            return _bytes
        case "struct":
            fields = {field["field"]: _converter(field) for field in schema.get("fields", ())}
            if typed := {name: convert for name, convert in fields.items() if convert}:
                return lambda row: row | {name: _apply(each, row.get(name)) for name, each in typed.items()}
        case "array":
            if item := _converter(schema["items"]):
                return lambda values: [_apply(item, value) for value in values]
        case "map":  # a list of pairs, unless its keys are text
            entry = _converter(schema["values"])
            return lambda pairs: {key: _apply(entry, value) for key, value in dict(pairs).items()}
    return None


def _apply(convert: _Convert | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)


def _bytes(text: str) -> bytes:
    return base64.b64decode(text, validate=True)
