"""One prediction taken apart: what each feature adds to the log odds of the two likeliest classes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streambnc._kernels.records import BY_VOTE
from streambnc.encoding.values import checked_row
from streambnc.encoding.words import Word
from streambnc.engine.predicting import score_row
from streambnc.engine.state import State
from streambnc.inspection.phrases import printable

_TERMS_SHOWN = 4


class Part(NamedTuple):
    """One term's share of the log odds. The child is a feature's index, or -1 for the class itself."""

    child: int
    parents: tuple[int, ...]
    log_odds: float


def explain(state: State, x: Mapping[Any, Any]) -> str:
    posterior = score_row(state, x).row(0)
    if len(posterior) < 2:
        return (
            f"Predicts {next(iter(posterior))!r}, the only class seen."
            if posterior
            else "Nothing is learned yet."
        )
    best, second = sorted(posterior, key=lambda label: -posterior[label])[:2]
    row, names = checked_row(x), state.schema.names
    schema = state.schema
    states = schema.states(np.array(schema.row_cells(row)).reshape(-1, 1))[0]
    by_child = defaultdict(list)
    for part in _parts(state, states, schema.class_codes[best], schema.class_codes[second]):
        by_child[part.child].append(part)
    shares = {child: sum(part.log_odds for part in parts) for child, parts in by_child.items()}
    words = _of_words(state, row, schema.class_codes[best], schema.class_codes[second])
    whole = sum(map(abs, [*shares.values(), *words.values()])) or 1.0

    table = [("feature", "value", "given", "log odds", "share")]
    for child in sorted(shares, key=lambda child: -abs(shares[child])):
        parts = _by_parents(by_child[child])
        given = _listed(parts[0].parents, names) if len(parts) == 1 else ""
        name, value = "(class prior)", ""
        if child >= 0:
            name, value = printable(names[child]), printable(row.get(names[child], "(missing)"))
            if names[child] in row and states[schema.features[child].main, 0] < 0:
                value += " (unseen)"
        table.append((name, value, given, f"{shares[child]:+.3f}", f"{abs(shares[child]) / whole:.0%}"))
        if len(parts) > 1:
            table += [
                ("", "", _listed(p.parents, names) or "(class only)", f"{p.log_odds:+.3f}", "")
                for p in parts[:_TERMS_SHOWN]
            ]
            if others := parts[_TERMS_SHOWN:]:
                table.append(("", "", f"({len(others)} more)", f"{sum(p.log_odds for p in others):+.3f}", ""))
    for (column, word), size in words.items():
        value = printable(row[column] if word is None else word)
        table.append((printable(column), value, "", f"{size:+.3f}", f"{abs(size) / whole:.0%}"))
    total = sum(shares.values()) + sum(words.values())
    is_averaged = state.index.n_members > 1 and not state.scorer.is_additive
    if (is_averaged or state.scorer.caution(state)) and posterior[second] > 0:
        actual = math.log(posterior[best]) - math.log(posterior[second])
        how = "(voting)" if state.rules.combine == BY_VOTE else "(averaging members)"
        table.append((how if is_averaged else "(caution)", "", "", f"{actual - total:+.3f}", ""))
        total = actual
    table.append(("total", "", "", f"{total:+.3f}", ""))

    widths = [max(len(line[i]) for line in table) for i in range(5)]
    lines = [
        "  ".join(map(format, line, [f"{side}{w}" for side, w in zip("<<<>>", widths, strict=True)])).rstrip()
        for line in table
    ]
    headline = f"Predicts {best!r} ({posterior[best]:.3f}) over {second!r} ({posterior[second]:.3f})."
    return "\n".join([headline, "", *lines])


def _parts(state: State, states: np.ndarray, best: int, second: int) -> list[Part]:
    """Each term that counts toward the answer, times its share in it."""
    schema, shares = state.schema, state.scorer.term_shares(state, states[:, 0])
    scores = state.scorer.contributions(state, states)[0]
    log_odds = shares * (scores[:, best] - scores[:, second])
    feature_of = [*(variable.feature for variable in schema.variables), -1]
    return [
        Part(feature_of[term.child], tuple(feature_of[p] for p in term.parents), float(log_odds[index]))
        for term, index in state.index.terms.items()
        if shares[index]
    ]


def _of_words(state: State, row: Mapping[Hashable, Any], best: int, second: int) -> dict[Word, float]:
    """The largest first."""
    known = state.schema.words.codes
    words = sorted(filter(known.__contains__, state.schema.words_of(row)), key=known.__getitem__)
    if not words:
        return {}
    scores = state.scorer.word_contributions(state, np.array([known[word] for word in words]))
    sizes = (scores[:, best] - scores[:, second]).tolist()
    return dict(sorted(zip(words, sizes, strict=True), key=lambda item: -abs(item[1])))


def _by_parents(parts: list[Part]) -> list[Part]:
    """The parts summed over the bin grids, largest first."""
    sums: dict[tuple[int, ...], float] = defaultdict(float)
    for part in parts:
        sums[part.parents] += part.log_odds
    return sorted(
        (Part(parts[0].child, *item) for item in sums.items()), key=lambda part: -abs(part.log_odds)
    )


def _listed(features: tuple[int, ...], names: list[Hashable]) -> str:
    return ", ".join(printable(names[feature]) for feature in features)
