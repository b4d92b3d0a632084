"""Open a file or pipe as plain bytes, whatever it is compressed with."""

import bz2
import gzip
import io
import lzma
import os
import re
import select
import shutil
import sys
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from streambnc.errors import DataError
from streambnc.storage.stores import Address
from streambnc.values.faults import listed
from streambnc_connectors.files.paths import STDIN

# What decompressors and Arrow's readers raise for a damaged file.
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, OSError, UnicodeError)

# How long rows from a pipe may wait for their block to fill.
PATIENCE_SECONDS = 0.25

_HEAD_BYTES = 512
_LONGEST_MAGIC = 10
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.input_stream(file, "zstd"),
    rb"\x04\x22\x4d\x18": lambda file: pa.input_stream(file, "lz4"),
}


class ByteStream(io.RawIOBase):
    """Bytes whose start can be looked at first, and which can say whether a read would have to wait."""

    def __init__(self, file: Any, *, on_disk: bool = False, pipe: int | None = None) -> None:
        self.file, self.on_disk, self._pipe = file, on_disk, pipe
        self.may_wait, self._unread = pipe is not None, b""

    def ready(self, timeout: float) -> bool:
        return bool(self._unread) or self._arrives(timeout)

    def _arrives(self, timeout: float) -> bool:
        return self._pipe is None or bool(select.select([self._pipe], [], [], timeout)[0])

    def head(self) -> bytes:
        """The first bytes, left in place. From a slow pipe there may be only a few."""
        while len(self._unread) < _LONGEST_MAGIC and self._arrives(PATIENCE_SECONDS):
            if not (piece := self.file.read(_HEAD_BYTES)):
                break
            self._unread += piece
        return self._unread

    def read(self, size: int = -1) -> bytes:
        if size < 0 or not self._unread:
            return self.readall() if size < 0 else self.file.read(size)
        piece, self._unread = self._unread[:size], self._unread[size:]
        return piece

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readable(self) -> bool:
        return True


def open_stream(path: str, stack: ExitStack) -> ByteStream:
    if isinstance(path, Address):
        return ByteStream(stack.enter_context(path.reader()))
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
        return ByteStream(file, on_disk=path != STDIN)
    return ByteStream(file, pipe=file.fileno() if os.name == "posix" else None)


def on_disk(stream: ByteStream, stack: ExitStack) -> Any:
    """The stream as a file with a name. A pipe, an object or compressed bytes are copied to one."""
    if stream.on_disk:
        return stack.enter_context(open(stream.file.name, "rb"))
    copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy


def decompressed(stream: ByteStream, stack: ExitStack) -> ByteStream:
    """Compression is told by content, so that it works on pipes and on misnamed files."""
    if stream.head().startswith(b"PK\x03\x04"):
        return _unzipped(on_disk(stream, stack), stack)
    for magic, opened in _DECOMPRESSORS.items():
        if re.match(magic, stream.head()):
            return ByteStream(stack.enter_context(opened(io.BufferedReader(stream))))
    return stream


def _unzipped(file: Any, stack: ExitStack) -> ByteStream:
    """The archive's only member; or itself, if it is a workbook."""
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
        if "xl/workbook.xml" in names:
            file.seek(0)
            return ByteStream(file, on_disk=True)
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise DataError("of Excel and OpenDocument files only .xlsx is read; save it so, or as CSV")
        if len(names) != 1:
            raise DataError(f"this zip archive holds {listed(names, 3)}; unzip it and name the files to read")
        return ByteStream(stack.enter_context(archive.open(names[0])))
    except RuntimeError:
        raise DataError("this zip archive is encrypted or unusually compressed; unzip it first") from None
