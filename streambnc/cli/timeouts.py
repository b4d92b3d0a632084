"""The flags that say how long an event waits for its label."""

from __future__ import annotations

import math
import re

from streambnc.cli.flags import Group, flag
from streambnc.errors import StreamBNCError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class TimeoutFlags(Group):
    panel = "Late labels"
    label_timeout: str | None = flag(
        "How long an event waits: 90s, 15m, 12h, 30d (the default) or never.", "TIME"
    )
    default_label: str | None = flag("The label of an event that timed out. Else it is dropped.", "VALUE")


def timeout_of(text: str | None) -> float | None:
    """In seconds, or None for never."""
    from streambnc_connectors.join.core import DEFAULT_TIMEOUT

    seconds = DEFAULT_TIMEOUT if text is None else seconds_of("--label-timeout", text)
    return seconds if math.isfinite(seconds) else None


def seconds_of(name: str, text: str) -> float:
    """A number needs its unit: 30 might mean days as well as seconds."""
    if text in ("0", "never"):
        return 0.0 if text == "0" else math.inf
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", text)):
        raise StreamBNCError(f"{name} takes a time such as 90s, 15m, 12h or 30d, or never; not {text!r}")
    return float(match[1]) * _SECONDS[match[2]]


def as_text(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds >= 2 * _SECONDS[unit]), "s")
    return f"{round(seconds / _SECONDS[unit], 1):,g}{unit}"
