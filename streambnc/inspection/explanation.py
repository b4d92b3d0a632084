"""A prediction's reasons, and their short form in words."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from streambnc.engine import Reason
from streambnc.escapes import harmless, quoted

_REASONS_SHOWN, _WORDS_SHOWN = 3, 3
# Odds that move by less than a twentieth are not worth a line.
_SLIGHT = math.log(1.05)


class Explanation(NamedTuple):
    """`base` plus every reason's `log_odds` is the log odds of `prediction` against `against`."""

    prediction: Hashable
    # The next likeliest class; None if there is no other.
    against: Hashable
    probability: float
    base: float
    # One for each feature, the largest first, whichever its sign.
    reasons: list[Reason]
    # The reasons of text columns, taken apart: each known word, with its column as the feature.
    words: Sequence[Reason] = ()

    def __str__(self) -> str:
        if self.prediction is None:
            return "Nothing is learned yet."
        if self.against is None:
            return f"Predicts {printable(self.prediction)}, the only class seen."
        odds = f"{times(self.base)} to 1" if self.base >= 0 else f"1 to {times(self.base)}"
        shown = [reason for reason in self.reasons[:_REASONS_SHOWN] if abs(reason.log_odds) >= _SLIGHT]
        parts = [(self._subject(reason), reason.log_odds) for reason in shown]
        if others := self.reasons[len(shown) :]:
            name = "everything else" if shown else "the row's values"
            parts.append((name, sum(reason.log_odds for reason in others)))
        width = max((len(name) for name, _ in parts), default=0)
        headline = (
            f"Predicts {printable(self.prediction)} ({chance(self.probability)}) rather than "
            f"{printable(self.against)}. The odds start at {odds}."
        )
        return "\n".join([headline, *(f"  {name:<{width}}  {_effect(size)}" for name, size in parts)])

    def _subject(self, reason: Reason) -> str:
        name, value, log_odds = reason
        words = [each.value for each in self.words if each.feature == name and each.log_odds * log_odds > 0]
        if words:
            return f"{printable(name)} has {', '.join(repr(printable(w, 20)) for w in words[:_WORDS_SHOWN])}"
        return f"{printable(name)} {'is missing' if value is None else f'= {printable(value)}'}"


def as_table(why: Explanation) -> str:
    """Every reason, with its share of all of them, and each text's words below it."""
    if why.against is None:
        return str(why)
    whole = sum(abs(reason.log_odds) for reason in why.reasons) or 1.0
    table = [("feature", "value", "log odds", "share")]
    for name, value, size in why.reasons:
        shown = "(missing)" if value is None else printable(value)
        table.append((printable(name), shown, f"{size:+.3f}", f"{abs(size) / whole:.0%}"))
        table += [("", printable(w.value), f"{w.log_odds:+.3f}", "") for w in why.words if w.feature == name]
    total = why.base + sum(reason.log_odds for reason in why.reasons)
    table += [("(base)", "", f"{why.base:+.3f}", ""), ("total", "", f"{total:+.3f}", "")]
    specs = [f"{side}{max(len(line[i]) for line in table)}" for i, side in enumerate("<<>>")]
    headline = f"Predicts {why.prediction!r} ({why.probability:.3f}) over {why.against!r}."
    return "\n".join([headline, "", *("  ".join(map(format, line, specs)).rstrip() for line in table)])


def _effect(log_odds: float) -> str:
    if abs(log_odds) < _SLIGHT:
        return "next to no effect"
    return (
        f"for: multiplies them by {times(log_odds)}"
        if log_odds > 0
        else f"against: divides them by {times(log_odds)}"
    )


def printable(value: Any, longest: int = 40) -> str:
    # A whole number may be an id, which is no use rounded.
    text = f"{value:.{16 if value.is_integer() else 6}g}" if isinstance(value, float) else str(value)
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
