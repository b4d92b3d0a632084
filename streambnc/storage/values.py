"""Python values as JSON, keeping their types. What JSON lacks becomes a one-entry object named `$type`."""

from __future__ import annotations

import datetime as dt
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from streambnc.errors import ModelFileError

_NATIVE = {str, int, float, bool, type(None)}
# A subclass comes before its base.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "$date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "$time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "$timedelta": (
        dt.timedelta,
        lambda span: str(span // dt.timedelta.resolution),
        lambda text: int(text) * dt.timedelta.resolution,
    ),
    "$decimal": (Decimal, str, Decimal),
    "$fraction": (Fraction, str, lambda text: Fraction(*map(int, text.split("/")))),
    "$uuid": (uuid.UUID, str, uuid.UUID),
}
_COLLECTIONS: dict[str, type] = {"$tuple": tuple, "$frozenset": frozenset, "$set": set}


def to_json(value: Any, arrays: list[np.ndarray]) -> Any:
    """Arrays are appended to `arrays`, and stand in the result by their index."""
    if type(value) in _NATIVE:
        return value
    if isinstance(value, list):
        return [item if type(item) in _NATIVE else to_json(item, arrays) for item in value]
    if isinstance(value, dict):
        if all(type(key) is str and not key.startswith("$") for key in value):
            return {key: to_json(item, arrays) for key, item in value.items()}
        return {"$dict": to_json([list(item) for item in value.items()], arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, np.generic):
        return to_json(value.item(), arrays)
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            items = to_json(list(value), arrays)  # type: ignore[call-overload]
            return {tag: items if collection is tuple else sorted(items, key=repr)}
    for tag, (kind, as_text, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return {tag: as_text(value)}
    if isinstance(value, str | int | float):
        return value  # such as a StrEnum, which equals the plain value that is written
    raise ModelFileError(
        f"a model file cannot hold {value!r}, of type {type(value).__name__}; "
        "use text or numbers for names, categories and labels, or pickle the model"
    )


def from_json(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, list):
        return [item if type(item) in _NATIVE else from_json(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    tag = next(iter(value), "")
    if not tag.startswith("$"):
        return {key: from_json(item, arrays) for key, item in value.items()}
    if tag == "$array":
        return arrays[value[tag]]
    if tag in _AS_TEXT:
        return _AS_TEXT[tag][2](value[tag])
    return (dict if tag == "$dict" else _COLLECTIONS[tag])(from_json(value[tag], arrays))
