"""Protobuf messages, read by the descriptors that a schema registry serves."""

from __future__ import annotations

import base64
import binascii
import io
import re
from collections.abc import Callable, Mapping
from datetime import date, time
from importlib import import_module
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from streambnc_connectors import logical

_GOOGLES = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto", re.ASCII)
_CONFLUENTS_DECIMAL = "confluent/type/decimal.proto"
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")

# The well-known messages that stand for one value.
_VALUES: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": lambda m: logical.moment(m.seconds * 10**6 + m.nanos // 1000),
    "google.protobuf.Duration": lambda m: m.seconds + m.nanos / 1e9,
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
    **{f"google.protobuf.{name}Value": lambda m: _fields(m)["value"] for name in _WRAPPERS},
    "google.type.Date": lambda m: date(m.year, m.month, m.day) if m.year and m.month and m.day else None,
    "google.type.TimeOfDay": lambda m: time(m.hours % 24, m.minutes, min(m.seconds, 59), m.nanos // 1000),
    "confluent.type.Decimal": lambda m: logical.decimal(m.value, m.scale),
}


def decoder(schema: str, references: Mapping[str, str]) -> Callable[[bytes], Any]:
    """Schemas are file descriptors in base64. `references` has those that this one imports, by file name."""
    pool, added = DescriptorPool(), set()

    def add(name: str, file: FileDescriptorProto) -> None:
        file.name = name
        added.add(name)
        for needed in file.dependency:
            if needed not in added:
                add(needed, _parsed(references[needed]) if needed in references else _built_in(needed))
        pool.Add(file)

    root = _parsed(schema)
    add("streambnc/message.proto", root)
    classes: dict[tuple[int, ...], Any] = {}

    def decode(data: bytes) -> Any:
        stream = io.BytesIO(data)
        # First comes the path to the message's type among those of the file. An empty one means the first.
        path = tuple(_number(stream) for _ in range(_number(stream))) or (0,)
        if path not in classes:
            nested = [root.message_type[path[0]]]
            for index in path[1:]:
                nested.append(nested[-1].nested_type[index])
            name = ".".join(filter(None, [root.package, *(each.name for each in nested)]))
            classes[path] = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        return logical.as_json(_fields(classes[path].FromString(stream.read())))

    return decode


def _parsed(schema: str) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(base64.b64decode(schema, validate=True))
    except binascii.Error:
        raise ValueError("the registry serves .proto text, where format=serialized was asked for") from None


def _built_in(name: str) -> FileDescriptorProto:
    """A file that registries take for granted, and do not list among a schema's references."""
    if match := _GOOGLES.fullmatch(name):
        module = import_module(match[1].replace("/", ".") + "_pb2")
        return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    if name == _CONFLUENTS_DECIMAL:
        file = FileDescriptorProto(package="confluent.type", syntax="proto3")
        fields = file.message_type.add(name="Decimal").field
        fields.add(name="value", number=1, type=FieldDescriptorProto.TYPE_BYTES)
        fields.add(name="scale", number=3, type=FieldDescriptorProto.TYPE_INT32)
        return file
    if name == "confluent/types/decimal.proto":
        return FileDescriptorProto(dependency=[_CONFLUENTS_DECIMAL], public_dependency=[0])
    if name == "confluent/meta.proto":  # which holds only options
        return FileDescriptorProto()
    raise ValueError(f"it imports {name}, which is not among its references")


def _number(stream: io.BytesIO) -> int:
    """A zigzag varint that is not negative."""
    number = 0
    for shift in range(0, 35, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80 and not number & 1:
            return number >> 1
    raise ValueError("it does not begin with the index of a message type")


def _fields(message: Any) -> dict[str, Any]:
    """Protobuf leaves out a field that is zero, so only one that tracks its presence can be missing."""
    record: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        value = getattr(message, field.name)
        if field.is_repeated and isinstance(value, Mapping):
            entry = field.message_type.fields_by_name["value"]
            record[field.name] = {key: _value(entry, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            record[field.name] = [_value(field, item) for item in value]
        else:
            record[field.name] = _value(field, value)
    return record


def _value(field: Any, value: Any) -> Any:
    if field.message_type is not None:
        return _VALUES.get(field.message_type.full_name, _fields)(value)
    if field.enum_type is not None:
        named = field.enum_type.values_by_number.get(value)
        return str(value) if named is None else named.name
    return logical.as_written(value) if field.type == FieldDescriptor.TYPE_FLOAT else value
