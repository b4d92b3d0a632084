"""Models as bytes, and as files on any file system that pyarrow has."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from pyarrow import fs

from streambnc import protocol
from streambnc.errors import ModelFileError
from streambnc.storage.container import pack, unpack
from streambnc.storage.files import max_unpacked_bytes
from streambnc_connectors.errors import RunError


def packed(model: Any, replay: bool = True) -> bytes:
    return b"".join(pack(protocol.file_state(model, replay)))


def unpacked(data: bytes, name: str) -> Any:
    from streambnc.classifiers.loading import from_file_state

    return from_file_state(unpack(data, name, max_unpacked_bytes()), name)


class ModelPath:
    """A local path, a URI such as s3://bucket/model.sbnc, or a path on `filesystem`."""

    def __init__(self, path: str | os.PathLike[str], filesystem: fs.FileSystem | None = None) -> None:
        self._name = self._path = os.fspath(path)
        if filesystem is None and "://" in self._name:
            try:
                filesystem, self._path = fs.FileSystem.from_uri(self._name)
            except (ValueError, OSError) as error:
                raise RunError(f"cannot use model_path {self}: {error}") from error
        self._files = filesystem or fs.LocalFileSystem()
        self._is_local = isinstance(self._files, fs.LocalFileSystem)
        if self._is_local:
            self._path = os.path.abspath(self._path)
        self._next = self._path + ".next"

    def __str__(self) -> str:
        return self._name

    def load(self) -> Any | None:
        """The saved model, or None if there is none."""
        if self._exists(self._path):
            return self._read(self._path)
        # Some file systems replace a file by deleting it first, and the writer may have died just then.
        if self._exists(self._next):
            with contextlib.suppress(ModelFileError):  # or it died earlier, while writing its first model
                model = self._read(self._next)
                self._files.move(self._next, self._path)
                return model
        return None

    def save(self, model: Any) -> None:
        try:
            if self._is_local:
                os.makedirs(os.path.dirname(self._path), exist_ok=True)
                model.save(self._path)
                return
            if folder := self._path.rpartition("/")[0]:
                with contextlib.suppress(OSError):  # an object store needs none, and may not allow it
                    self._files.create_dir(folder)
            with self._files.open_output_stream(self._next, compression=None) as file:
                for piece in pack(protocol.file_state(model)):
                    file.write(piece)
            self._files.move(self._next, self._path)
        except OSError as error:
            raise RunError(f"cannot write {self}: {error.strerror or error}") from error

    def _exists(self, path: str) -> bool:
        return self._files.get_file_info(path).type != fs.FileType.NotFound

    def _read(self, path: str) -> Any:
        try:
            with self._files.open_input_stream(path, compression=None) as file:
                return unpacked(file.read(), self._name)
        except OSError as error:
            raise RunError(f"cannot read {self}: {error.strerror or error}") from error
