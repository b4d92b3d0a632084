"""Read Avro container files. The blocks are unpacked here, since fastavro sets no limit to their size."""

import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa

from streambnc.errors import DataError
from streambnc.values.limits import MAX_BLOCK_BYTES, MAX_ROW_BYTES, TOO_LONG
from streambnc_connectors.files.binary import Rows, TableReader, as_damage, record_rows
from streambnc_connectors.files.streams import ByteStream, decompressed

decode: Any = fastavro.schemaless_reader
# A 32-bit float is the decimal that it prints as, like one from Arrow.
fastavro.read.LOGICAL_READERS["float-short"] = lambda x, *_: float(str(np.float32(x))) if abs(x) < 1e7 else x


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    return record_rows(_records(file), reader, n_done)


def _records(file: Any) -> Iterator[tuple[Any, int]]:
    with as_damage("an Avro file"):
        header = decode(file, fastavro.read.HEADER_SCHEMA)
        schema = fastavro.parse_schema(json.loads(header["meta"]["avro.schema"], object_hook=_adapted))
        while file.peek(1):
            count, size = decode(file, "long"), decode(file, "long")
            data = _unpacked(file.read(_within_limit(size)), header["meta"].get("avro.codec", b"null"))
            if file.read(16) != header["sync"] or not 0 <= count <= _within_limit(len(data)):
                raise EOFError("a block does not end where it should")
            if len(data) > count * MAX_ROW_BYTES:
                raise DataError(f"a row {TOO_LONG}")
            block = io.BytesIO(data)
            yield from ((decode(block, schema), len(data) // count) for _ in range(count))


def _adapted(schema: dict[str, Any]) -> dict[str, Any]:
    """One part of a schema, with its 32-bit floats marked."""
    if schema.get("items") == "null" or schema.get("fields") == []:
        raise DataError("its schema has parts that hold nothing, and so could be of any length")
    for key in schema.keys() & {"type" if "name" in schema else "items", "values"}:
        kinds = schema[key] if isinstance(schema[key], list) else [schema[key]]
        kinds = [{"type": "float", "logicalType": "short"} if kind == "float" else kind for kind in kinds]
        schema[key] = kinds if isinstance(schema[key], list) else kinds[0]
    return schema


def _within_limit(size: int) -> int:
    if not 0 <= size <= MAX_BLOCK_BYTES:
        raise DataError(f"a block unpacks to more than {MAX_BLOCK_BYTES >> 20} MiB, the limit")
    return size


def _unpacked(data: bytes, codec: bytes) -> bytes:
    if codec == b"snappy":
        signed = decode(io.BytesIO(data), "long")  # its length comes first, but has no sign
        size = _within_limit(2 * signed if signed >= 0 else ~(2 * signed))
        return pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if codec == b"deflate":
        return zlib.decompressobj(-15).decompress(data, MAX_BLOCK_BYTES + 1)
    if codec not in (b"null", b"bzip2", b"xz", b"zstandard"):
        raise DataError(f"the Avro codec {codec!r} is not read; use deflate, snappy, zstandard, bzip2 or xz")
    stream = ByteStream(io.BytesIO(data))
    return data if codec == b"null" else decompressed(stream, ExitStack()).read(MAX_BLOCK_BYTES + 1)
