"""Values and figures as people read them."""

from __future__ import annotations

import math
from typing import Any

from streambnc.escapes import harmless, quoted


def printable(value: Any, longest: int = 40) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = text if harmless(text) == text else quoted(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def chance(probability: float) -> str:
    """Never rounded to a certainty."""
    if probability > 0.999:
        return "over 99.9%"
    return f"{probability:.1%}" if probability > 0.99 or probability < 0.01 else f"{probability:.0%}"


def times(log_odds: float) -> str:
    """The factor by which the odds move, whichever way."""
    if abs(log_odds) > math.log(1e6):
        return "over a million"
    factor = math.exp(abs(log_odds))
    return f"{factor:.1f}" if factor < 10 else f"{float(f'{factor:.2g}'):,.0f}"
