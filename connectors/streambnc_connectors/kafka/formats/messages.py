"""Telling each message's format, and taking off what is wrapped around its row."""

from __future__ import annotations

import codecs
import json
import time
import uuid
from collections.abc import Callable
from importlib import import_module
from typing import Any

import orjson

from streambnc.values.options import ReadOptions
from streambnc.values.records import has_huge_number
from streambnc_connectors.errors import KafkaError
from streambnc_connectors.kafka.formats import connect
from streambnc_connectors.kafka.formats.registry import Registry, Schema

_Decode = Callable[[bytes], Any]

_ID_BYTES, _GUID_BYTES = 5, 17  # each with the byte in front that says which it is
_ID_HEADER = "__value_schema_id"
_DOUBT_SECONDS = 10.0  # a schema that the registry lacked is asked for again after this long
_MOST_SCHEMAS = 1000


class Formats:
    """Messages as records. A `ValueError` is one message's fault, and a `KafkaError` is not."""

    def __init__(self, options: ReadOptions, registry: Registry | None) -> None:
        if options.format == "avro" and registry is None:
            raise KafkaError("Avro messages need --schema-registry URL")
        self._registry, self._needs_envelope = registry, options.format == "connect"
        self._decoders: dict[bytes, tuple[_Decode, float]] = {}
        self._envelopes = connect.EnvelopeReader()
        # A model whose label or features are named like payload.state or after.state needs the wrapper.
        named = [str(options.target)] if options.target is not None else options.column_types
        outermost = {name.lower().partition(".")[0] if "." in name else "" for name in named}
        is_plain = options.format in ("json", "jsonl")
        self._opens_envelopes = not is_plain and outermost not in ({"payload"}, {"payload", "schema"})
        self._opens_changes = not is_plain and not outermost & {"before", "after"}
        # Earlier releases learned columns such as amount.$numberLong.
        self._reads_bson = not any(".$" in name for name in [*named, *options.column_types])

    def plain_records(self, messages: list[Any]) -> list[Any] | None:
        """The quick way, for messages that are all bare JSON objects."""
        try:
            values = [message.value for message in messages]
            records = list(map(_from_json if has_huge_number(b"".join(values)) else orjson.loads, values))
            may_be_wrapped = any(["payload" in record or "op" in record for record in records])  # noqa: C419
        except (ValueError, TypeError):
            return None
        return None if may_be_wrapped or self._needs_envelope else records

    def record(self, message: Any) -> Any:
        """What a message with a value holds, or `TOMBSTONE` if that is no row."""
        record = self._decode(message)
        if connect.is_envelope(record):
            if self._opens_envelopes:
                record = self._envelopes.payload(record)
        elif self._needs_envelope:
            raise ValueError("not a Kafka Connect envelope of schema and payload")
        is_change = self._opens_changes and connect.is_change(record)
        return connect.row_of_change(record, self._reads_bson) if is_change else record

    def _decode(self, message: Any) -> Any:
        value = message.value
        header = next((content for name, content in message.headers if name == _ID_HEADER), None)
        if header:
            size = _GUID_BYTES if header[0] else _ID_BYTES
            # Protobuf's path to the message's type follows the id, in the header as in a prefix.
            schema_id, value = header[:size], header[size:] + value
        elif value[:1] == b"\0" and len(value) >= _ID_BYTES:
            schema_id, value = value[:_ID_BYTES], value[_ID_BYTES:]
        else:
            return _from_json(value)
        if self._registry is not None:
            return self._decoder(self._registry, schema_id)(value)
        try:
            if isinstance(record := _from_json(value), dict):
                return record
        except ValueError:
            pass
        raise ValueError(
            "not JSON: it looks like a Schema Registry message, which needs --schema-registry URL"
        )

    def _decoder(self, registry: Registry, schema_id: bytes) -> _Decode:
        decode, good_until = self._decoders.get(schema_id, (_from_json, float("-inf")))
        if time.monotonic() < good_until:
            return decode
        number = schema_id[1:]
        path = f"guids/{uuid.UUID(bytes=number)}" if schema_id[0] else f"ids/{int.from_bytes(number)}"
        try:
            decode, good_until = _decoder_for(registry.schema(path), path), float("inf")
        except (LookupError, ValueError) as error:
            decode, good_until = _refusing(str(error)), time.monotonic() + _DOUBT_SECONDS
        if len(self._decoders) >= _MOST_SCHEMAS:
            del self._decoders[next(iter(self._decoders))]
        self._decoders[schema_id] = decode, good_until
        return decode


def _decoder_for(schema: Schema, path: str) -> _Decode:
    if schema.kind == "JSON":
        return _from_json
    if schema.kind not in ("AVRO", "PROTOBUF"):
        raise ValueError(f"schema {path} is of the unknown type {schema.kind}")
    kind = schema.kind.title()
    module = import_module(f"{__package__}.{kind.lower()}")  # only a topic that needs a library loads it
    try:
        decode = module.decoder(schema.text, schema.references)
    except Exception as error:  # both libraries raise all sorts
        raise ValueError(f"the {kind} schema {path} cannot be used: {error!r}") from None

    def checked(value: bytes) -> Any:
        try:
            return decode(value)
        except Exception as error:
            raise ValueError(f"it does not fit its {kind} schema {path}: {error!r}") from None

    return checked


def _refusing(reason: str) -> _Decode:
    def refuse(_: bytes) -> Any:
        raise ValueError(reason)

    return refuse


def _from_json(value: bytes) -> Any:
    problem = "it cannot be parsed"
    try:
        if not has_huge_number(value):
            return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        problem = error.msg
    try:
        # Python producers write NaN for a missing number, and some Windows ones a byte-order mark.
        return json.loads(value.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError):
        raise ValueError(f"not JSON: {problem}") from None
