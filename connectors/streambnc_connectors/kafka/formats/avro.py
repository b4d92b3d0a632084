"""Avro messages, each read by the schema that it was written with."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import fastavro
from fastavro.read import LOGICAL_READERS

from streambnc_connectors.kafka.formats import logical

# fastavro converts the values of any type that is marked with a logicalType from its table.
_MARK = "streambnc."
for _name, _read in {**logical.CONNECT_TYPES, "float": logical.as_written}.items():
    for _kind in ("int", "long", "float", "record"):
        LOGICAL_READERS[f"{_kind}-{_MARK}{_name}"] = lambda value, *_, read=_read: read(value)


def decoder(schema: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """`references` has the schemas that this one uses, each after those that it uses itself."""
    named: dict[str, Any] = {}
    for reference in references.values():
        fastavro.parse_schema(_marked(json.loads(reference)), named, _ignore_default_error=True)
    # The bytes are the same. But only a record keeps its references, and the schema may be a union of them.
    fields = [{"name": "row", "type": _marked(json.loads(schema))}]
    whole = {"type": "record", "name": "_StreamBNCMessage", "fields": fields}
    parsed = fastavro.parse_schema(whole, named, _ignore_default_error=True)

    def decode(data: bytes) -> Any:
        stream = io.BytesIO(data)
        message: Any = fastavro.schemaless_reader(stream, parsed, None)
        if left := len(data) - stream.tell():
            raise ValueError(f"{left:,} bytes are left over")
        return logical.as_json(message["row"])

    return decode


def _marked(schema: Any) -> Any:
    """The schema, with marks on 32-bit floats and on Kafka Connect's types."""
    if isinstance(schema, list):
        return list(map(_marked, schema))
    if isinstance(schema, str):
        return {"type": schema, "logicalType": _MARK + schema} if schema == "float" else schema
    schema = schema | {part: _marked(schema[part]) for part in ("items", "values") if part in schema}
    if "fields" in schema:
        schema["fields"] = [field | {"type": _marked(field["type"])} for field in schema["fields"]]
    if schema.get("connect.name") in logical.CONNECT_TYPES:
        schema["logicalType"] = _MARK + schema["connect.name"]
    elif schema["type"] == "float":
        schema["logicalType"] = _MARK + "float"
    return schema
