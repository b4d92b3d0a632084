"""Models as bytes, for executors and saved stages."""

from __future__ import annotations

from typing import Any

from streambnc import protocol
from streambnc.storage.container import pack, unpack
from streambnc.storage.files import max_unpacked_bytes


def packed(model: Any, replay: bool = True) -> bytes:
    return b"".join(pack(protocol.file_state(model, replay)))


def unpacked(data: bytes, name: str) -> Any:
    from streambnc.classifiers.loading import from_file_state

    return from_file_state(unpack(data, name, max_unpacked_bytes()), name)
