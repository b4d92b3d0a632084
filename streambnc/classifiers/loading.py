"""Model files to classifiers."""

from __future__ import annotations

import os
from typing import Any

import streambnc
from streambnc.classifiers.base import NetworkClassifier
from streambnc.errors import ModelFileError
from streambnc.storage.container import INCONSISTENT
from streambnc.storage.private import read_model
from streambnc.storage.stores import locate


def load(path: str | os.PathLike[str]) -> NetworkClassifier:
    """Open a model written by `save`. With its private file, it goes on exactly as if it had never stopped.

    The files hold data only, so opening them runs no code from them.
    """
    return from_file_state(read_model(path), str(locate(path)))


def from_file_state(state: dict[str, Any], name: str) -> NetworkClassifier:
    kind = state.get("classifier")
    if isinstance(kind, str) and "." in kind:
        # A script's classes are in another module once it is imported, so the name alone counts.
        own = (
            each for each in _subclasses(NetworkClassifier) if not each.__module__.startswith("streambnc.")
        )
        named = {name: each for each in own for name in (each.__name__, f"{each.__module__}.{each.__name__}")}
        if (found := named.get(kind) or named.get(kind.rpartition(".")[2])) is None:
            raise ModelFileError(f"{name} holds a {kind}, a class of your own: import or define it first")
    elif isinstance(kind, str) and kind.endswith("Classifier") and kind in streambnc.__all__:
        found = getattr(streambnc, kind)
    else:
        raise ModelFileError(
            f"{name} holds a {kind!r}, which this streambnc does not have: upgrade streambnc"
        )
    model: NetworkClassifier = object.__new__(found)
    try:
        model._restore(state)
    except INCONSISTENT as error:
        raise ModelFileError(f"{name} is damaged: {error}") from error
    return model


def _subclasses(kind: Any) -> list[Any]:
    return [each for child in kind.__subclasses__() for each in (child, *_subclasses(child))]
