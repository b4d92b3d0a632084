"""Model files on disk."""

from __future__ import annotations

import contextlib
import glob
import io
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from streambnc.errors import ModelFileError
from streambnc.storage.container import check_preamble, unpack
from streambnc.storage.stores import Address, locate

_MAX_MODEL_MIB = 4096
_OWNER_ONLY = 0o600
_PAUSES = [0.01 * 2**attempt for attempt in range(10)] if sys.platform == "win32" else []


def max_unpacked_bytes() -> float:
    text = os.environ.get("STREAMBNC_MAX_MODEL_MIB", str(_MAX_MODEL_MIB))
    if not text.isdecimal():
        raise ModelFileError(f"STREAMBNC_MAX_MODEL_MIB must be a whole number, not {text!r}")
    return int(text) * 2.0**20


def make_private(path: Path, create: bool = True) -> None:
    """Leave a file that holds rows to its owner. A device or a pipe stays as it is."""
    if create and not path.exists():
        path.touch(_OWNER_ONLY)
    elif path.is_file():
        with contextlib.suppress(OSError):  # it is another user's, or the file system has no modes
            path.chmod(_OWNER_ONLY)


def replace_atomically(path: str | os.PathLike[str], pieces: Iterable[bytes], private: bool = False) -> None:
    """Write a file so that a crash or a full disk leaves the old one whole."""
    if isinstance(place := locate(path), Address):
        place.upload(pieces)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        with _writing_beside(target):
            mode = _OWNER_ONLY if private else 0o666
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if not private:
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copymode(target, partial)
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            move(partial, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise


def move(source: Any, target: Any) -> None:
    """Windows refuses for as long as a reader or a virus scanner has either file open."""
    if isinstance(source, Address):
        return source.move(target)
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


@contextlib.contextmanager
def _writing_beside(target: Path) -> Iterator[None]:
    """Remove what killed writers left, and sync the folder afterwards. Live writers share a lock on it."""
    with contextlib.ExitStack() as stack:
        folder = None
        with contextlib.suppress(OSError):
            if sys.platform != "win32":  # which cannot open a folder, nor remove a file that is open
                import fcntl

                stack.callback(os.close, folder := os.open(target.parent, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for left in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
                left.unlink()
        if folder is not None:
            with contextlib.suppress(OSError):
                fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield
        if folder is not None:
            with contextlib.suppress(OSError):
                os.fsync(folder)


def read_state(path: str | os.PathLike[str]) -> dict[str, Any]:
    place, max_bytes = locate(path), max_unpacked_bytes()
    name = str(place)
    with io.BufferedReader(place.reader()) if isinstance(place, Address) else open(path, "rb") as file:
        check_preamble(file.peek(64), name, max_bytes)
        return unpack(file.read(), name, max_bytes)
