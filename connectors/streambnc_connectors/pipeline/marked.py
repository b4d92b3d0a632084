"""A file that grows beside a checkpoint, and is cut back to it after a crash."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any, BinaryIO

from streambnc_connectors.errors import RunError


class MarkedFile:
    """It is made at the first `append`. `contents` says what it holds, for errors."""

    def __init__(self, path: str | os.PathLike[str], contents: str) -> None:
        self._path, self._contents = Path(path), contents
        self._file: BinaryIO | None = None

    def __str__(self) -> str:
        return str(self._path)

    def start(self, mark: dict[str, Any] | None) -> None:
        """Forget what was written after `mark`."""
        if not self._path.parent.is_dir():
            raise RunError(f"cannot keep {self._contents} in {self._path}: its folder does not exist")
        if mark is None or mark.get("name") == self._path.name:
            length = mark["bytes"] if mark else 0
            if self._size() > length:
                os.truncate(self._path, length)

    def append(self, data: bytes) -> None:
        try:
            self._file = self._file or self._path.open("ab")
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise RunError(f"cannot keep {self._contents} in {self._path}: {error.strerror}") from error

    def mark(self) -> dict[str, Any]:
        return {"name": self._path.name, "bytes": self._size()}

    def sync(self) -> None:
        if self._file is not None and self._path.is_file():
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with contextlib.suppress(OSError):  # every write was flushed, so this failure has been reported
                file.close()

    def _size(self) -> int:
        return self._path.stat().st_size if self._path.is_file() else 0
