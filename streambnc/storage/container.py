"""The bytes of a model file. docs/architecture.md describes the format."""

from __future__ import annotations

import hashlib
import json
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from streambnc.errors import ModelFileError
from streambnc.storage.values import from_json, to_json

FORMAT = 3
MAGIC = b"\x89SBNC\r\n\n"
# The magic, the format, the length of the unpacked header, and that of all the unpacked arrays.
_PREAMBLE = struct.Struct("<8sIQQ")
_FRAME_LENGTH = struct.Struct("<I")
_FRAME_BYTES = 4 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY_TYPES = ("|u1", "<i2", "<f4", "<f8", "<i8")
# What inconsistent contents can raise on their way to becoming a model.
INCONSISTENT = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    OSError,
    struct.error,
)


def pack(state: dict[str, Any]) -> Iterator[bytes]:
    """The file's bytes, in pieces. A value that cannot be stored is refused before the first."""
    arrays: list[np.ndarray] = []
    contents = to_json(state, arrays)
    arrays = [np.asarray(array, array.dtype.newbyteorder("<"), order="C") for array in arrays]
    header = json.dumps(
        {"arrays": [[a.dtype.str, a.shape] for a in arrays], "state": contents}, separators=(",", ":")
    ).encode()
    return _pieces(header, arrays)


def _pieces(header: bytes, arrays: list[np.ndarray]) -> Iterator[bytes]:
    import pyarrow as pa

    codec = pa.Codec("zstd", 1)
    preamble = _PREAMBLE.pack(MAGIC, FORMAT, len(header), sum(array.nbytes for array in arrays))
    digest = hashlib.sha256(preamble)
    yield preamble
    for raw in (np.frombuffer(header, np.uint8), *(array.reshape(-1).view(np.uint8) for array in arrays)):
        for start in range(0, len(raw), _FRAME_BYTES):
            frame = codec.compress(raw[start : start + _FRAME_BYTES], asbytes=True)
            piece = _FRAME_LENGTH.pack(len(frame)) + frame
            digest.update(piece)
            yield piece
    yield digest.digest()


def check_preamble(data: bytes, name: str, max_bytes: float) -> tuple[int, int]:
    """Refuse, from its first bytes, a file that cannot be opened. Returns the two unpacked lengths."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise ModelFileError(f"{name} is not a streambnc model file")
    if len(data) < _PREAMBLE.size:
        raise ModelFileError(f"{name} is damaged: it is cut short")
    _, version, header_bytes, array_bytes = _PREAMBLE.unpack_from(data)
    if version > FORMAT:
        raise ModelFileError(
            f"{name} has format {version}, and this streambnc reads up to {FORMAT}: upgrade streambnc"
        )
    if header_bytes + array_bytes > max_bytes:
        raise ModelFileError(
            f"{name} is damaged or too large: "
            f"it would unpack to {(header_bytes + array_bytes) / 2**20:,.0f} MiB, and the "
            f"limit is {max_bytes / 2**20:,.0f} MiB (set STREAMBNC_MAX_MODEL_MIB to raise it)"
        )
    return header_bytes, array_bytes


def unpack(data: bytes, name: str, max_bytes: float) -> dict[str, Any]:
    import pyarrow as pa

    header_bytes, array_bytes = check_preamble(data, name, max_bytes)
    body = memoryview(data)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != data[-_DIGEST_BYTES:]:
        raise ModelFileError(f"{name} is damaged: its checksum does not match")
    codec, position = pa.Codec("zstd"), _PREAMBLE.size

    def read(n_bytes: int) -> np.ndarray:
        nonlocal position
        raw = np.empty(n_bytes, np.uint8)
        for start in range(0, n_bytes, _FRAME_BYTES):
            (length,) = _FRAME_LENGTH.unpack_from(body, position)
            position += _FRAME_LENGTH.size + length
            frame = codec.decompress(body[position - length : position], min(_FRAME_BYTES, n_bytes - start))
            raw[start : start + _FRAME_BYTES] = np.frombuffer(frame, np.uint8)
        return raw

    try:
        header = json.loads(read(header_bytes).tobytes())
        arrays = []
        for dtype, shape in header["arrays"]:
            n_bytes = math.prod(map(int, shape)) * np.dtype(_ARRAY_TYPES[_ARRAY_TYPES.index(dtype)]).itemsize
            array_bytes -= n_bytes
            if n_bytes < 0 or array_bytes < 0:
                raise ValueError("its arrays are larger than it says")
            arrays.append(read(n_bytes).view(dtype).reshape(shape))
        return dict(from_json(header["state"], arrays))
    except INCONSISTENT as error:
        raise ModelFileError(f"{name} is damaged: {error}") from error
