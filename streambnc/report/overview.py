"""A picture of a model as a whole: what carries its decisions, and how the odds move with each value."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from streambnc.report.picture import BLUE, FAINT, INK, MUTED, ORANGE, SERIES, Picture, house_style
from streambnc.report.text import counted, folded, visible, wrapped

if TYPE_CHECKING:
    from streambnc.inspection.effects import Effect
    from streambnc.inspection.overview import Overview, Worth

__all__ = ["draw"]

MAX_FEATURES, MAX_INTERACTIONS, MAX_CLASSES, MAX_NAMED = 14, 7, 4, 6
LONGEST_NAME, LONGEST_VALUE = 34, 22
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
LINE_HEIGHT, PANEL_HEIGHT = 0.15, 2.35


@house_style()
def draw(overview: Overview, narrow: bool = False) -> Picture:
    """A `narrow` picture is for a phone, and has its panels one below the other."""
    width, n_columns, n_letters, name_width = (3.8, 1, 52, 17) if narrow else (11.0, 3, 160, 34)
    features = [worth for worth in overview.features if worth.is_clear][:MAX_FEATURES]
    pairs, classes = overview.interactions[:MAX_INTERACTIONS], _classes_to_draw(overview)
    parts: list[tuple[float, Callable[[SubFigure], None]]] = []  # each one's height, and what draws it

    def heading(title: str, lines: Sequence[str]) -> None:
        title, text = (
            wrapped(title, int(0.56 * n_letters)),
            "\n".join(wrapped(line, n_letters) for line in lines),
        )
        top = 0.4 + 0.23 * title.count("\n")
        height = top + 0.22 + 0.17 * text.count("\n")

        def write(part: SubFigure) -> None:
            part.text(0.008, 1 - 0.12 / height, title, size=13, weight="bold", va="top")
            part.text(0.008, 1 - top / height, text, size=9, color=MUTED, va="top", linespacing=1.35)

        parts.append((height, write))

    heading("What carries the decisions", [_method(overview), *_notes(overview, len(features))])
    if features:
        names = [[_names(worth, name_width) for worth in worths] for worths in (features, pairs)]
        n_lines = [
            len(each) * max((1.25 * name.count("\n") + 1.6 for name in each), default=1) for each in names
        ]
        heights = [0.8 + LINE_HEIGHT * n for n in n_lines]
        bars = partial(
            _draw_worths, [features, pairs], names, overview.n_tried > 0, heights if narrow else None
        )
        parts.append((sum(heights) if narrow else max(heights), bars))
    if overview.effects:
        heading(*_about_effects(overview, classes))
        if len(classes) > 1:
            n_keys = 1 if narrow else len(classes)
            parts.append((0.1 + 0.2 * len(classes) / n_keys, partial(_draw_key, overview, classes, n_keys)))
        n_rows = math.ceil(len(overview.effects) / n_columns)
        parts.append((PANEL_HEIGHT * n_rows, partial(_draw_effects, overview, classes, (n_rows, n_columns))))
    heights = [height for height, _ in parts]
    picture = Picture(figsize=(width, sum(heights)), layout="constrained")
    places = picture.subfigures(len(parts), 1, height_ratios=heights, squeeze=False, hspace=0)[:, 0]
    for (_, fill), place in zip(parts, places, strict=True):
        fill(place)
    return picture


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


def _names(worth: Worth, width: int) -> str:
    return "\nwith ".join(folded(name, width) for name in worth.names)


def _draw_worths(
    both: list[list[Worth]],
    labels: list[list[str]],
    is_tried: bool,
    heights: list[float] | None,
    part: SubFigure,
) -> None:
    """The features and the pairs: side by side, or with `heights` one below the other."""
    left, right = part.subplots(2, 1, height_ratios=heights) if heights else part.subplots(1, 2)
    reach, pairs = max(worth.gain for worths in both for worth in worths), both[1]
    n_rows = 1 if heights else max(len(both[0]), 2 * len(pairs))
    for axes, worths, names, colour, step in zip(
        (left, right), both, labels, (BLUE, ORANGE), (1, 2), strict=True
    ):
        places = step * np.arange(len(worths)) + (step - 1) / 2
        bars = axes.barh(places, [worth.gain for worth in worths], 0.7, color=colour)
        axes.bar_label(bars, [f"{worth.gain:.2g}" for worth in worths], padding=3, size=8, color=MUTED)
        axes.set_yticks(places, names, color=INK)
        axes.set(
            xlim=(0, (1.3 if heights else 1.15) * reach), ylim=(max(n_rows, step * len(worths)) - 0.5, -0.6)
        )
        axes.xaxis.set_major_locator(MaxNLocator(2 if heights else 4))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="y", visible=False)
    left.set_title("Features", loc="left", size=10.5, weight="bold")
    left.set_xlabel("log loss added by shuffling it" if is_tried else "log loss that it removes alone")
    right.set_title("Pairs that act together", loc="left", size=10.5, weight="bold")
    right.set_xlabel("log loss added if apart")
    if not pairs:
        right.clear()
        right.set_axis_off()
        if is_tried:
            right.text(0.5, 0.5, "No pair adds clearly\nto its two features.", ha="center", color=MUTED)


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


def _draw_key(overview: Overview, classes: Sequence[int], n_columns: int, part: SubFigure) -> None:
    labels = [visible(list(overview.classes)[c], LONGEST_VALUE) for c in classes]
    handles = [Line2D([], [], color=colour, lw=2, marker="o", ms=4) for colour in SERIES[: len(classes)]]
    part.legend(handles, labels, loc="upper left", ncols=n_columns, handlelength=1.2, columnspacing=1.2)


def _draw_effects(
    overview: Overview, classes: Sequence[int], shape: tuple[int, int], part: SubFigure
) -> None:
    panels = part.subplots(*shape, squeeze=False).ravel()
    for axes, effect in zip(panels, overview.effects, strict=False):
        _draw_effect(axes, effect, classes, _time if effect.name in overview.times else _value)
    for axes in panels[len(overview.effects) :]:
        axes.remove()


def _draw_effect(axes: Axes, effect: Effect, classes: Sequence[int], name: Callable[[Any], str]) -> None:
    """Numbers run along the bottom, a step for each bin. Categories, and a few numbers, are listed."""
    log_odds, n = effect.log_odds[:, classes], effect.n_numbers
    reach = max(float(np.abs(log_odds).max()), 0.2)
    if n > 2:
        # Whatever is no number stands apart on the right.
        places = np.append(np.arange(n), n - 1 + max(n / 4, 1) * np.arange(1, len(log_odds) - n + 1))
        for curve, colour in zip(log_odds.T, SERIES, strict=False):
            axes.plot(places[:n], curve[:n], color=colour, lw=1.8, marker="o", ms=2.5)
            axes.plot(places[n:], curve[n:], "o", color=colour, ms=5)
        names = list(map(name, effect.values))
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
        axes.set_yticks(range(len(order)), [name(effect.values[i]) for i in order], color=INK)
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
    title = folded(effect.name, LONGEST_VALUE)
    axes.set_title(wrapped(title + note, LONGEST_VALUE + 2), size=10, weight="bold")


def _mark_factors(axis: Axis, reach: float) -> None:
    """At round factors, whose last fits within `reach`."""
    fitting = [factors for factors in FACTORS if math.log(factors[-1]) <= 1.1 * reach]
    ticks = {0.0: f"{TIMES}1"}
    for factor in fitting[-1][isinstance(axis, XAxis) :]:  # side by side, five would overlap
        ticks |= {math.log(factor): f"{TIMES}{factor:,}", -math.log(factor): f"{DIVIDED}{factor:,}"}
    axis.set_ticks(list(ticks), list(ticks.values()))


def _value(value: Hashable) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return "(missing)" if value is None else visible(value, LONGEST_VALUE)


def _time(value: Hashable) -> str:
    return (
        str(np.datetime64(int(value), "s"))[:16].replace("T", "\n") if type(value) is float else _value(value)
    )
