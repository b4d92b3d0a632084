"""Read Avro container files. The blocks are unpacked here, since fastavro sets no limit to their size."""

import io
import json
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import fastavro
import pyarrow as pa

from streambnc.errors import DataError
from streambnc.values.limits import MAX_BLOCK_BYTES, MAX_ROW_BYTES, TOO_LONG
from streambnc_connectors.avro import marked
from streambnc_connectors.files.binary import Rows, TableReader, as_damage, record_rows
from streambnc_connectors.files.streams import ByteStream, decompressed

decode: Any = fastavro.schemaless_reader


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    return record_rows(_records(file), reader, n_done)


def _records(file: Any) -> Iterator[tuple[Any, int]]:
    with as_damage("an Avro file"):
        header = decode(file, fastavro.read.HEADER_SCHEMA)
        schema = fastavro.parse_schema(
            marked(json.loads(header["meta"]["avro.schema"], object_hook=_checked))
        )
        while file.peek(1):
            count, size = decode(file, "long"), decode(file, "long")
            data = _unpacked(file.read(_within_limit(size)), header["meta"].get("avro.codec", b"null"))
            if file.read(16) != header["sync"] or not 0 <= count <= _within_limit(len(data)):
                raise EOFError("a block does not end where it should")
            if len(data) > count * MAX_ROW_BYTES:
                raise DataError(f"a row {TOO_LONG}")
            block = io.BytesIO(data)
            yield from ((decode(block, schema), len(data) // count) for _ in range(count))


def _checked(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("items") == "null" or schema.get("fields") == []:
        raise DataError("its schema has parts that hold nothing, and so could be of any length")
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
