"""Format 2, as released. This reader is frozen: it must use no constant or rule from elsewhere."""

from __future__ import annotations

from typing import Any

Saved = dict[str, Any]

_NEW_KEYS = {
    "number_lane": "number_column",
    "code_lane": "code_column",
    "lanes": "columns",
    "n_lanes": "n_columns",
    "n_heard": "n_seen",
}


def upgraded(state: Saved, classifier: str) -> Saved:
    """The same model in format 3."""
    return state | {"format": 3, "engine": _with_new_keys(state["engine"])}


def _with_new_keys(engine: Saved) -> Saved:
    def renamed(part: Saved) -> Saved:
        return {_NEW_KEYS.get(key, key): value for key, value in part.items()}

    schema = engine["schema"]
    schema = schema | {"features": list(map(renamed, schema["features"])), "words": renamed(schema["words"])}
    drift = engine["drift"] and renamed(engine["drift"])
    return engine | {"schema": schema, "scorer": renamed(engine["scorer"]), "drift": drift}
