"""Why a model cannot be exported, or a question answered."""

from __future__ import annotations

import reprlib
from collections.abc import Collection
from typing import Any

from streambnc.errors import StreamBNCError, first_few
from streambnc.values.names import suggestion

_MOST_LISTED = 8


class ExportError(StreamBNCError, ValueError):
    """A network cannot be exported, or a query cannot be answered."""


def unknown(complaint: str, wanted: Any, known: Collection[Any]) -> ExportError:
    """An error that suggests the nearest of the `known` names or values, or else lists some."""
    hint = suggestion(wanted, known, f"it has {first_few(map(reprlib.repr, known), _MOST_LISTED) or 'none'}")
    return ExportError(f"{complaint} {reprlib.repr(wanted)}{hint}")
