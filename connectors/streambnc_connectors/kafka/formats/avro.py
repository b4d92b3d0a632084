"""Avro messages, each read by the schema that it was written with."""

from __future__ import annotations

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import fastavro

from streambnc_connectors import logical
from streambnc_connectors.avro import marked


def decoder(schema: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """`references` has the schemas that this one uses, each after those that it uses itself."""
    named: dict[str, Any] = {}
    for reference in references.values():
        fastavro.parse_schema(marked(json.loads(reference)), named, _ignore_default_error=True)
    # The bytes are the same. But only a record keeps its references, and the schema may be a union of them.
    fields = [{"name": "row", "type": marked(json.loads(schema))}]
    whole = {"type": "record", "name": "_StreamBNCMessage", "fields": fields}
    parsed = fastavro.parse_schema(whole, named, _ignore_default_error=True)

    def decode(data: bytes) -> Any:
        stream = io.BytesIO(data)
        message: Any = fastavro.schemaless_reader(stream, parsed, None)
        if left := len(data) - stream.tell():
            raise ValueError(f"{left:,} bytes are left over")
        return logical.as_json(message["row"])

    return decode
