"""Where predictions and bad rows go."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from streambnc.storage.files import make_private
from streambnc.storage.stores import Address
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.source import Position

KEEP_ALL: Position = {"name": None}  # the position of no file, so none is cut back


class Records(Protocol):
    def messages(self) -> Iterable[tuple[bytes | None, bytes]]:
        """Each record's key, and the record as JSON."""


class Sink:
    """One with a `position` holds each record once, whatever crashes. `str()` names the place."""

    @property
    def position(self) -> Position | None:
        """How much has been written, for the checkpoint. None if nothing can be taken back."""
        return None

    def seek(self, position: Position | None) -> None:
        """Forget what was written after `position`, as those rows will be read again. None is the start."""

    def write(self, records: Any) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Return once all that was written is durable."""

    def finish(self) -> None:
        """The run has made its last commit."""

    def close(self) -> None:
        """Let go of the place, also after a failure."""


class FileSink(Sink):
    """A JSON Lines file, made at the first write. `contents` says what it holds, for errors."""

    def __init__(self, path: str | os.PathLike[str], contents: str, is_private: bool = True) -> None:
        self._path, self._contents, self._is_private = Path(path), contents, is_private
        self._file: BinaryIO | None = None

    def __str__(self) -> str:
        return str(self._path)

    @property
    def position(self) -> Position:
        size = self._path.stat().st_size if self._path.is_file() else 0
        for_forget = {"path": os.path.abspath(self._path)} if size and self._is_private else {}
        return {"name": self._path.name, "bytes": size, **for_forget}

    def seek(self, position: Position | None) -> None:
        if not self._path.parent.is_dir():
            raise RunError(f"cannot keep {self._contents} in {self._path}: its folder does not exist")
        length = _length_kept(position, self._path.name)
        if length is not None and length < self.position["bytes"]:
            os.truncate(self._path, length)

    def write(self, records: Records) -> None:
        try:
            if self._file is None and self._is_private:
                make_private(self._path)
            self._file = self._file or self._path.open("ab")
            self._file.write(_lines(records))
            self._file.flush()
        except OSError as error:
            raise RunError(f"cannot keep {self._contents} in {self._path}: {error.strerror}") from error

    def flush(self) -> None:
        if self._file is not None and self._path.is_file():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with contextlib.suppress(OSError):  # every write was flushed, so this failure has been reported
                file.close()


class ObjectSink(Sink):
    """The same in an object store, which cannot append: a local copy is uploaded whole when it has grown."""

    def __init__(self, address: Address, contents: str) -> None:
        self._address, self._contents, self._is_behind = address, contents, False
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115

    def __str__(self) -> str:
        return str(self._address)

    @property
    def position(self) -> Position:
        return {"name": self._address.name, "bytes": self._copy.tell()}

    def seek(self, position: Position | None) -> None:
        if self._address.exists():
            stored = self._address.read_bytes()
            length = self._copy.write(stored[: _length_kept(position, self._address.name)])
            self._is_behind = length < len(stored)

    def write(self, records: Records) -> None:
        self._copy.write(_lines(records))
        self._is_behind = True

    def flush(self) -> None:
        if self._is_behind:
            self._copy.seek(0)
            try:
                self._address.upload(iter(lambda: self._copy.read(1 << 20), b""))
            except OSError as error:
                raise RunError(f"cannot keep {self._contents} in {self._address}: {error}") from error
            finally:
                self._copy.seek(0, os.SEEK_END)
            self._is_behind = False

    def close(self) -> None:
        self._copy.close()


class StreamSink(Sink):
    """JSON Lines on standard output, or in a new file that is not touched until the first write."""

    def __init__(self, place: Path | Address | None) -> None:
        self._place = place
        self._stream: Any = sys.stdout.buffer if place is None else None

    def write(self, records: Any) -> None:
        self._send(_lines(records))

    def flush(self) -> None:
        if self._stream is not None:
            self._stream.flush()

    def close(self) -> None:
        if self._stream is not None and self._place is not None:
            self._stream.close()

    def _opened(self) -> Any:
        if self._stream is None and (place := self._place) is not None:
            self._stream = (
                place.writer() if isinstance(place, Address) else pa.output_stream(place.absolute())
            )
        return self._stream

    def _send(self, data: Any) -> None:
        self._opened().write(data)
        if self._place is None:
            self._stream.flush()  # the other end of a pipe may be waiting for this answer


def _lines(records: Records) -> bytes:
    return b"".join([message + b"\n" for _, message in records.messages()])


def _length_kept(position: Position | None, name: str) -> int | None:
    """None, which is all of it, if the position is in another file."""
    if position is None:
        return 0
    return position["bytes"] if position.get("name") == name else None
