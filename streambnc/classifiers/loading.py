"""Model files to classifiers."""

from __future__ import annotations

import os
from typing import Any

import streambnc
from streambnc.classifiers.base import NetworkClassifier
from streambnc.errors import ModelFileError
from streambnc.storage.container import INCONSISTENT
from streambnc.storage.files import read_state
from streambnc.storage.stores import locate


def load(path: str | os.PathLike[str]) -> NetworkClassifier:
    """Open a model written by `save`. It goes on learning exactly as if it had never stopped.

    The file holds data only, so opening it runs no code from it.
    """
    return from_file_state(read_state(path), str(locate(path)))


def from_file_state(state: dict[str, Any], name: str) -> NetworkClassifier:
    kind = state.get("classifier")
    if not isinstance(kind, str) or not kind.endswith("Classifier") or kind not in streambnc.__all__:
        raise ModelFileError(
            f"{name} holds a {kind!r}, which this streambnc does not have: upgrade streambnc"
        )
    model: NetworkClassifier = object.__new__(getattr(streambnc, kind))
    try:
        model._restore(state)
    except INCONSISTENT as error:
        raise ModelFileError(f"{name} is damaged: {error}") from error
    return model
