"""A model file and the private file beside it, which the model file names by its checksum.

The private file is written first, under another name, and takes its own once the model file is in place. So
whenever a writer dies, one of the two names has the file that the model asks for.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streambnc.errors import ModelFileError
from streambnc.storage.container import pack, unpack
from streambnc.storage.files import max_unpacked_bytes, move, read_state, replace_atomically
from streambnc.storage.stores import Address, locate

Place = str | os.PathLike[str]
# In a model file's state, until the private file has been taken up.
CHECKSUM_KEY = "private"


def private_file(path: Place, suffix: str = "") -> Any:
    if isinstance(place := locate(path), Address):
        return place + f".private{suffix}"
    return Path(f"{os.path.realpath(place) if place.is_symlink() else place}.private{suffix}")


def write_model(path: Place, state: dict[str, Any], private: dict[str, Any] | None) -> None:
    """`private` has the parts of the engine's state that take the place of the model file's."""
    own, coming = private_file(path), private_file(path, ".next")
    settle(path)
    if private is None:
        replace_atomically(path, pack(state))
        own.unlink(missing_ok=True)
        return

    def pieces() -> Iterator[bytes]:
        for piece in pack(private):
            yield piece
        state[CHECKSUM_KEY] = piece

    try:
        replace_atomically(coming, pieces(), private=True)
        replace_atomically(path, pack(state))
    except BaseException as error:
        with contextlib.suppress(OSError):
            settle(path)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    with contextlib.suppress(FileNotFoundError):  # another writer of the same path has moved it
        move(coming, own)


def settle(path: Place) -> None:
    """Finish or undo a write that was cut short."""
    if (coming := private_file(path, ".next")).exists():
        try:
            checksum = read_state(path).get(CHECKSUM_KEY)
        except (FileNotFoundError, IsADirectoryError, ModelFileError):
            checksum = None
        if _contents(coming, checksum):
            move(coming, private_file(path))
        else:
            coming.unlink(missing_ok=True)


def read_model(path: Place) -> dict[str, Any]:
    """With its private parts, if their file is there, may be read, and belongs to this model."""
    state = read_state(path)
    if isinstance(state.get("engine"), dict):
        for place in (private_file(path, ".next"), private_file(path)):
            if data := _contents(place, state.get(CHECKSUM_KEY)):
                state["engine"] |= unpack(data, str(place), max_unpacked_bytes())
                del state[CHECKSUM_KEY]
    return state


def _contents(place: Any, checksum: Any) -> bytes | None:
    with contextlib.suppress(OSError):
        if isinstance(checksum, bytes) and (data := place.read_bytes()).endswith(checksum):
            return data
    return None
