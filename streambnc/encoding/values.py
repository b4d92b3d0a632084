"""What a single value, label or weight means."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Hashable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from streambnc.errors import DataError

NUMBER_TYPES = (int, float, Decimal, Fraction)
# Forgetting stores a weight times up to 2**512, and the product must stay finite.
MAX_WEIGHT = 1e100
# A table cannot have a column for each key of a sparse stream. In this one, a JSON object holds the rest.
RARE_KEYS = "(streambnc: rare keys)"


def plain(value: Any) -> Any:
    """The value as a Python object, or None for every spelling of missing."""
    if type(value) is str or type(value) is int or value is None:
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float | Decimal):
        return None if value != value else value
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def checked(value: Any, column: Hashable) -> Any:
    """`plain(value)`, refusing what can be neither a number nor a category."""
    value = plain(value)
    try:
        hash(value)
        if isinstance(value, NUMBER_TYPES):
            float(value)
    except (TypeError, OverflowError):
        raise DataError(
            f"column {column!r} holds {reprlib.repr(value)}, which is neither a category nor a float"
        ) from None
    return value


def checked_row(x: Mapping[Any, Any]) -> dict[Hashable, Any]:
    """The row's known values."""
    if not hasattr(x, "items"):
        raise DataError(f"a row must be a dict of feature to value, not {type(x).__name__}")
    row = {name: checked(value, name) for name, value in x.items()}
    if (rare := row.pop(RARE_KEYS, None)) is not None:
        row |= unpacked(rare)
    return {name: value for name, value in row.items() if value is not None}


def unpacked(rare_keys: Any) -> dict[Hashable, Any]:
    try:
        return checked_row(json.loads(rare_keys))
    except (TypeError, ValueError) as error:
        raise DataError(f"the column {RARE_KEYS!r} must hold JSON objects: {error}") from None


def checked_label(y: Any) -> Hashable:
    label = checked(y, "label")
    if label is None:
        raise DataError(f"the label is missing ({y!r}); a row needs a class to be learned")
    return label


def checked_weight(w: Any) -> float:
    try:
        weight = math.nan if isinstance(w, str | bytes) else float(w)
    except (TypeError, ValueError, OverflowError):
        weight = math.nan
    if not 0 <= weight <= MAX_WEIGHT:
        raise DataError(f"a weight must be a number from 0 to {MAX_WEIGHT:g}, not {w!r}")
    return weight


def sort_key(value: Any) -> tuple[int, Any]:
    """An order over mixed values that depends on neither arrival nor the hash seed."""
    if isinstance(value, NUMBER_TYPES):
        return 0, value
    if isinstance(value, str):
        return 1, value
    return 2, stable_text(value)


def stable_text(value: Any) -> str:
    """`repr`, but the same in every process."""
    if isinstance(value, frozenset):
        return "{" + ", ".join(sorted(map(stable_text, value))) + "}"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(stable_text, value)) + ")"
    return repr(plain(value))
