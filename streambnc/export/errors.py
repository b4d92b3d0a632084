"""Why a model cannot be exported, or a question answered."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Collection
from typing import Any

from streambnc.errors import StreamBNCError, first_few

_MOST_LISTED = 8


class ExportError(StreamBNCError, ValueError):
    """A network cannot be exported, or a query cannot be answered."""


def unknown(complaint: str, wanted: Any, known: Collection[Any]) -> ExportError:
    """An error that suggests the nearest of the `known` names or values, or else lists some."""
    by_text = {str(name).casefold(): name for name in known}
    if close := difflib.get_close_matches(str(wanted).casefold(), by_text, n=1):
        hint = f"did you mean {by_text[close[0]]!r}?"
    else:
        hint = f"it has {first_few(map(reprlib.repr, known), _MOST_LISTED) or 'none'}"
    return ExportError(f"{complaint} {reprlib.repr(wanted)}; {hint}")
