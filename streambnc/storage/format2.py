"""Format 2, as released. This reader is frozen: it must use no constant or rule from elsewhere."""

from __future__ import annotations

from typing import Any

Saved = dict[str, Any]


def upgraded(state: Saved, classifier: str) -> Saved:
    """The same model in format 3."""
    return state | {"format": 3}
