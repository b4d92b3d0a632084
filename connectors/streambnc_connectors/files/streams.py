"""Open a file or pipe as plain bytes, whatever it is compressed with."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import select
import sys
import zipfile
import zlib
from contextlib import ExitStack, suppress
from typing import Any

import pyarrow as pa

from streambnc.errors import DataError
from streambnc_connectors.files.paths import STDIN
from streambnc_connectors.values.faults import listed

# What decompressors and Arrow's readers raise for a damaged file.
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, OSError, UnicodeError)

# How long rows from a pipe may wait for their block to fill.
PATIENCE_SECONDS = 0.25

_HEAD_BYTES = 512
_LONGEST_MAGIC = 10


class ByteStream(io.RawIOBase):
    """Bytes whose start can be looked at first, and which can say whether a read would have to wait."""

    def __init__(self, file: Any, *, on_disk: bool = False, pipe: int | None = None) -> None:
        self.file, self.on_disk, self._pipe = file, on_disk, pipe
        self._unread = b""

    def ready(self, timeout: float) -> bool:
        return bool(self._unread) or self._arrives(timeout)

    def _arrives(self, timeout: float) -> bool:
        return self._pipe is None or bool(select.select([self._pipe], [], [], timeout)[0])

    @property
    def may_wait(self) -> bool:
        return self._pipe is not None

    def head(self) -> bytes:
        """The first bytes, left in place. From a slow pipe there may be only a few."""
        while len(self._unread) < _LONGEST_MAGIC and self._arrives(PATIENCE_SECONDS):
            piece = self.file.read(_HEAD_BYTES)
            if not piece:
                break
            self._unread += piece
        return self._unread

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return self.readall()
        if not self._unread:
            return self.file.read(size)
        piece, self._unread = self._unread[:size], self._unread[size:]
        return piece

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readable(self) -> bool:
        return True


def open_stream(path: str, stack: ExitStack) -> ByteStream:
    # Unbuffered, so that a read from a pipe returns what has arrived.
    if path != STDIN:
        file = stack.enter_context(io.FileIO(path))
    elif sys.stdin is None:
        raise DataError("it is closed")
    else:
        try:
            file = stack.enter_context(io.FileIO(sys.stdin.fileno(), closefd=False))
        except io.UnsupportedOperation:  # replaced by an object in memory
            return ByteStream(sys.stdin.buffer)
    if file.seekable():
        return ByteStream(file, on_disk=file.tell() == 0)
    return ByteStream(file, pipe=file.fileno() if os.name == "posix" else None)


def decompressed(stream: ByteStream, stack: ExitStack) -> ByteStream:
    """Compression is told by content, so that it works on pipes and on misnamed files."""
    head = stream.head()
    file: Any
    if head.startswith(b"\x1f\x8b"):
        file = gzip.GzipFile(fileobj=io.BufferedReader(stream))
    elif re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", head):
        file = bz2.BZ2File(io.BufferedReader(stream))
    elif head.startswith(b"\xfd7zXZ\0"):
        file = lzma.LZMAFile(io.BufferedReader(stream))  # noqa: SIM115
    elif head.startswith((b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")):
        codec = "zstd" if head[0] == 0x28 else "lz4"
        file = pa.CompressedInputStream(pa.PythonFile(io.BufferedReader(stream), "r"), codec)
    elif head.startswith(b"PK\x03\x04"):
        file = _only_member(stream)
    else:
        return stream
    stack.callback(_close, file)
    return ByteStream(file)


def _close(file: Any) -> None:
    with suppress(*DAMAGE):  # reading has reported it
        file.close()


def _only_member(stream: ByteStream) -> Any:
    if not stream.on_disk:
        raise DataError("a zip archive or Excel workbook cannot be read from a pipe")
    try:
        archive = zipfile.ZipFile(stream.file)
        names = [
            name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")
        ]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise DataError("Excel and OpenDocument files are not read; save the sheet as CSV")
        if len(names) != 1:
            raise DataError(f"this zip archive holds {listed(names, 3)}; unzip it and name the files to read")
        return archive.open(names[0])
    except RuntimeError:
        raise DataError("this zip archive is encrypted or unusually compressed; unzip it first") from None
