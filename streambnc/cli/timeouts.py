"""The flags that say how long an event waits for its label."""

from __future__ import annotations

import re
from typing import Annotated, Any

import typer

from streambnc.errors import StreamBNCError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _flag(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Late labels")


LabelTimeout = Annotated[
    str | None,
    _flag("--label-timeout", "TIME", "How long an event waits: 90s, 15m, 12h, 30d (the default) or never."),
]
DefaultLabel = Annotated[
    str | None, _flag("--default-label", "VALUE", "The label of an event that timed out. Else it is dropped.")
]


def timeout_of(flag: str | None) -> float | None:
    """In seconds, or None for never."""
    from streambnc_connectors.join.core import DEFAULT_TIMEOUT

    if flag is None or flag == "never":
        return None if flag else DEFAULT_TIMEOUT
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", flag)):
        raise StreamBNCError(
            f"--label-timeout takes a time such as 90s, 15m, 12h or 30d, or never; not {flag!r}"
        )
    return float(match[1]) * _SECONDS[match[2]]
