"""A picture of a model as a whole: what carries its decisions, and how the odds move with each value."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streambnc.report.picture import BLUE, FAINT, INK, MUTED, ORANGE, SERIES, Picture, house_style
from streambnc.report.text import counted, visible

if TYPE_CHECKING:
    from streambnc.inspection.effects import Effect
    from streambnc.inspection.overview import Overview, Worth

__all__ = ["draw"]

MAX_FEATURES, MAX_INTERACTIONS, MAX_CLASSES, MAX_NAMED = 14, 7, 4, 6
LONGEST_NAME, LONGEST_VALUE = 34, 22
N_COLUMNS = 3
FACTORS = [
    (1.1, 1.2),
    (1.2, 1.5),
    (1.5, 2),
    (1.5, 3),
    (2, 4),
    (3, 10),
    (5, 30),
    (10, 100),
    (30, 1000),
    (100, 10_000),
]
TIMES, DIVIDED = "\N{MULTIPLICATION SIGN}", "\N{DIVISION SIGN}"
# Sizes in inches.
WIDTH, BAR_HEIGHT, PANEL_HEIGHT, HEADING_HEIGHT = 11.0, 0.235, 2.35, 0.62


@house_style()
def draw(overview: Overview) -> Picture:
    features = [worth for worth in overview.features if worth.is_clear][:MAX_FEATURES]
    pairs, notes = overview.interactions[:MAX_INTERACTIONS], _notes(overview, len(features))
    n_panel_rows = math.ceil(len(overview.effects) / N_COLUMNS)
    heights = [HEADING_HEIGHT + 0.17 * len(notes)]
    heights += [0.8 + BAR_HEIGHT * max(len(features), 2 * len(pairs))] * bool(features)
    heights += [HEADING_HEIGHT + 0.1, PANEL_HEIGHT * n_panel_rows] * bool(n_panel_rows)
    picture = Picture(figsize=(WIDTH, sum(heights)), layout="constrained")
    parts = picture.subfigures(len(heights), 1, height_ratios=heights, squeeze=False, hspace=0)[:, 0]

    _heading(parts[0], heights[0], "What carries the decisions", [_method(overview), *notes])
    if features:
        _draw_worths(parts[1], features, pairs, overview.n_tried > 0)
    if overview.effects:
        classes = _classes_to_draw(overview)
        _heading(parts[2], heights[2], *_about_effects(overview, classes))
        if len(classes) > 1:
            _draw_key(parts[2], overview, classes)
        panels = parts[3].subplots(n_panel_rows, N_COLUMNS, squeeze=False).ravel()
        for axes, effect in zip(panels, overview.effects, strict=False):
            _draw_effect(axes, effect, classes)
        for axes in panels[len(overview.effects) :]:
            axes.remove()
    return picture


def _heading(part: SubFigure, height: float, title: str, lines: Sequence[str]) -> None:
    part.text(0.008, 1 - 0.12 / height, title, size=13, weight="bold", va="top")
    part.text(0.008, 1 - 0.40 / height, "\n".join(lines), size=9, color=MUTED, va="top", linespacing=1.35)


def _method(overview: Overview) -> str:
    guessing = f"Guessing by the class frequencies has a log loss of {overview.baseline_loss:.3g}"
    if overview.loss is None:
        return (
            f"{guessing}. The model holds too few rows to be tried on, so each feature is judged by itself."
        )
    return f"{guessing}; the model, on {overview.n_tried:,} rows left out of its counts, {overview.loss:.3g}."


def _notes(overview: Overview, n_drawn: int) -> list[str]:
    others = overview.features[n_drawn:]
    groups = {
        "Adding less": [worth for worth in others if worth.is_clear],
        "Adding nothing clear to the others": [
            worth for worth in others if not worth.is_clear and not worth.is_id
        ],
        "Like an id, with many values that say nothing of new rows": [w for w in others if w.is_id],
    }
    return [f"{title}: {_listed(worths, 140 - len(title))}." for title, worths in groups.items() if worths]


def _listed(worths: Sequence[Worth], room: int) -> str:
    names = [visible(worth.names[0], LONGEST_NAME) for worth in worths[:MAX_NAMED]]
    while len(names) > 1 and len(", ".join(names)) > room - 16:
        names.pop()
    return ", ".join(names) + (f" and {len(worths) - len(names):,} more" if worths[len(names) :] else "")


def _draw_worths(part: SubFigure, features: Sequence[Worth], pairs: Sequence[Worth], is_tried: bool) -> None:
    left, right = part.subplots(1, 2)
    reach, n_rows = max(worth.gain for worth in (*features, *pairs)), max(len(features), 2 * len(pairs))
    for axes, worths, colour, step in ((left, features, BLUE, 1), (right, pairs, ORANGE, 2)):
        places = step * np.arange(len(worths)) + (step - 1) / 2
        bars = axes.barh(places, [worth.gain for worth in worths], 0.7, color=colour)
        axes.bar_label(bars, [f"{worth.gain:.2g}" for worth in worths], padding=3, size=8, color=MUTED)
        names = ["\nwith ".join(visible(name, LONGEST_NAME) for name in worth.names) for worth in worths]
        axes.set_yticks(places, names, color=INK)
        axes.set(xlim=(0, 1.15 * reach), ylim=(n_rows - 0.5, -0.6))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)
    left.set_title("Features", loc="left", size=10.5, weight="bold")
    left.set_xlabel(
        "log loss added by shuffling the column" if is_tried else "log loss that it removes alone"
    )
    right.set_title("Pairs that act together", loc="left", size=10.5, weight="bold")
    right.set_xlabel("log loss added if they act apart")
    if not pairs:
        right.clear()
        right.set_axis_off()
        if is_tried:
            right.text(0.5, 0.5, "No pair adds clearly to its two features.", ha="center", color=MUTED)


def _classes_to_draw(overview: Overview) -> list[int]:
    """Of two classes the rarer, whose curve mirrors the other's; of more, the commonest."""
    commonest = np.argsort(-np.array(list(overview.classes.values())), kind="stable").tolist()
    return commonest[1:] if len(commonest) == 2 else sorted(commonest[:MAX_CLASSES])


def _about_effects(overview: Overview, classes: Sequence[int]) -> tuple[str, list[str]]:
    labels = list(overview.classes)
    whose = f"class {visible(labels[classes[0]], LONGEST_NAME)}" if len(classes) == 1 else "each class"
    held = ", with the other features held as they are" if overview.n_tried else ""
    line = f"Against the average row{held}. Each panel has its own scale."
    if len(classes) > 1 and len(labels) > len(classes):
        line += f" The {len(classes)} commonest of {counted(len(labels), 'class', 'classes')} are drawn."
    return f"How the odds of {whose} move", [line]


def _draw_key(part: SubFigure, overview: Overview, classes: Sequence[int]) -> None:
    labels = [visible(list(overview.classes)[c], LONGEST_VALUE) for c in classes]
    handles = [Line2D([], [], color=colour, lw=2, marker="o", ms=4) for colour in SERIES[: len(classes)]]
    part.legend(handles, labels, loc="upper right", ncols=len(classes), handlelength=1.2, columnspacing=1.2)


def _draw_effect(axes: Axes, effect: Effect, classes: Sequence[int]) -> None:
    """Numbers run along the bottom, a step for each bin. Categories, and a few numbers, are listed."""
    log_odds, n = effect.log_odds[:, classes], effect.n_numbers
    reach = max(float(np.abs(log_odds).max()), 0.2)
    if n > 2:
        # Whatever is no number stands apart on the right.
        places = np.append(np.arange(n), n - 1 + max(n / 4, 1) * np.arange(1, len(log_odds) - n + 1))
        for curve, colour in zip(log_odds.T, SERIES, strict=False):
            axes.plot(places[:n], curve[:n], color=colour, lw=1.8, marker="o", ms=2.5)
            axes.plot(places[n:], curve[n:], "o", color=colour, ms=5)
        names = [_value(value) for value in effect.values]
        n_ticks = max(2, min(n, 30 // (max(map(len, names[:n])) + 2) - (len(names) - n)))
        ticks = [*np.unique(np.linspace(0, n - 1, n_ticks).round().astype(int)), *range(n, len(names))]
        axes.set_xticks(places[ticks], [names[i] for i in ticks])
        axes.axhline(0, color=MUTED, lw=0.8, zorder=1)
        axes.set_ylim(-1.1 * reach, 1.1 * reach)
        _mark_factors(axes.yaxis, reach)
    else:
        order = np.arange(len(log_odds))
        if len(classes) == 1 and not n:
            order = np.argsort(-log_odds[:, 0], kind="stable")
        height = 0.75 / len(classes)
        for i, (sizes, colour) in enumerate(zip(log_odds[order].T, SERIES, strict=False)):
            axes.barh(np.arange(len(order)) + height * (i + 0.5) - 0.375, sizes, height, color=colour)
        axes.set_yticks(range(len(order)), [_value(effect.values[i]) for i in order], color=INK)
        axes.axvline(0, color=MUTED, lw=0.8)
        for place in range(0, len(order) * (len(classes) > 1), 2):
            axes.axhspan(place - 0.5, place + 0.5, color=FAINT, alpha=0.45, lw=0, zorder=0)
        spare = max(5 - len(order), 0) / 2
        axes.set(xlim=(-1.1 * reach, 1.1 * reach), ylim=(len(order) - 0.5 + spare, -0.5 - spare))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)
        _mark_factors(axes.xaxis, reach)
    axes.tick_params(labelsize=8)
    note = (
        " (telling words)" if effect.is_words else " (commonest)" * bool(not n and effect.shares.sum() < 0.99)
    )
    title = visible(effect.name, LONGEST_NAME - len(note)) + note
    axes.set_title(title, size=10, weight="bold")


def _mark_factors(axis: Axis, reach: float) -> None:
    """At round factors, whose last fits within `reach`."""
    fitting = [factors for factors in FACTORS if math.log(factors[-1]) <= 1.1 * reach]
    ticks = {0.0: f"{TIMES}1"}
    for factor in fitting[-1]:
        ticks |= {math.log(factor): f"{TIMES}{factor:,}", -math.log(factor): f"{DIVIDED}{factor:,}"}
    axis.set_ticks(list(ticks), list(ticks.values()))


def _value(value: Hashable) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "(missing)" if value is None else visible(value, LONGEST_VALUE)
