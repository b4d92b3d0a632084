"""Charts of a run: error over time, calibration, thresholds, and an ensemble's members."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator
from numpy.typing import NDArray
from rich.cells import cell_len

from streambnc.report.picture import BLUE, INK, MUTED, ORANGE, RED, SERIES, Picture, house_style
from streambnc.report.tables import LOSSES
from streambnc.report.text import folded, visible

if TYPE_CHECKING:
    from streambnc.evaluation import BiasVariance, Threshold, Thresholds, Tracker

WIDE = (10.4, 3.3)
NARROW = (3.8, 3.2)
SQUARE = (4.2, 3.7)
MOST_SEGMENTS = 20
MAX_FULL_HEIGHT_MARKS = 20
BASELINES = {"majority_error": ("majority class", "--"), "last_label_error": ("last label", ":")}
MOST_TIMES_WORSE = 4
MOST_CURVE_POINTS = 500


@house_style()
def error_over_time(tracker: Tracker, events: Mapping[str, Sequence[int]], narrow: bool = False) -> Picture:
    """One model's rolling error over the replicas' bias and variance, with the rows of `events` marked."""
    picture, axes = _chart(NARROW if narrow else WIDE)
    history = tracker.history()
    loss = "zero_one" if tracker.bias_variance is None else tracker.bias_variance.loss
    name, curves = LOSSES.get(loss, "error"), []
    if loss != "brier":  # which only the replicas have
        curves.append((history["row"], history["error" if loss == "zero_one" else "log_loss"]))
        axes.plot(*curves[0], color=INK, lw=1.2, label=f"{name} of the model", zorder=3)
    if tracker.bias_variance is not None and tracker.bias_variance.n_rows:
        parts = tracker.bias_variance.history()
        rows = parts["row"] + tracker.n_rows - tracker.bias_variance.n_rows  # they may have joined late
        axes.stackplot(
            rows,
            parts["bias"],
            parts["variance"],
            labels=["bias", "variance"],
            colors=[BLUE, ORANGE],
            alpha=0.6,
            lw=0,
        )
        curves.append((rows, parts["error"]))
    for kind, event_rows in events.items():
        _mark_rows(axes, event_rows, kind)
    _finish_time_axes(axes, curves, tracker.window, name)
    return picture


@house_style()
def errors_side_by_side(trackers: Mapping[str, Tracker], narrow: bool = False) -> Picture:
    """Each model's rolling error, with the baselines that come near."""
    picture, axes = _chart(NARROW if narrow else WIDE)
    curves = []
    for (name, tracker), colour in zip(trackers.items(), cycle(SERIES), strict=False):
        history = tracker.history()
        is_scored = ~np.isnan(history["error"])
        history = {key: points[is_scored] for key, points in history.items()}
        curves.append((history["row"], history["error"]))
        axes.plot(*curves[-1], color=colour, lw=1.4, label=_label(name), zorder=3)
    worst = max((np.median(errors) for _, errors in curves if len(errors)), default=0)
    for key, (label, dashes) in BASELINES.items():
        # A baseline far behind every model would squeeze their curves into one line.
        if len(history[key]) and np.median(history[key]) <= MOST_TIMES_WORSE * worst:
            curves.append((history["row"], history[key]))
            axes.plot(*curves[-1], dashes, color=MUTED, lw=0.9, label=label)
    _finish_time_axes(axes, curves, tracker.window)
    return picture


@house_style()
def calibration(levels: NDArray[np.float64]) -> Picture:
    """How often each level of probability came true, from the rows of `Tracker.calibration`."""
    picture, axes = _chart(SQUARE)
    n_rows, promised, came_true = levels.T
    axes.plot([0, 1], [0, 1], "--", color=MUTED, lw=0.9)
    axes.plot(promised, came_true, color=BLUE, lw=1, alpha=0.45)
    sizes = 24 + 220 * np.sqrt(n_rows / n_rows.max())
    axes.scatter(promised, came_true, sizes, BLUE, edgecolors="white", zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="probability given", ylabel="share that came true")
    _in_percent(axes.xaxis, axes.yaxis)
    return picture


@house_style()
def precision_recall(curve: Thresholds, chosen: Mapping[str, Threshold | None]) -> Picture:
    """The curve, with the points of its table and those that were chosen."""
    picture, axes = _chart(SQUARE)
    places = np.unique(np.linspace(0, len(curve.recall) - 1, MOST_CURVE_POINTS).astype(int))
    axes.plot(curve.recall[places], curve.precision[places], color=BLUE, lw=1.5, clip_on=False)
    axes.axhline(curve.n_positive / curve.n_rows, ls="--", color=MUTED, lw=0.9, label="by chance")
    for points, colour, label in [(curve.table(), BLUE, None), (chosen.values(), RED, "chosen")]:
        if flagging := [(p.recall, p.precision) for p in points if p and p.precision is not None]:
            recalls, precisions = zip(*flagging, strict=True)
            axes.scatter(
                recalls, precisions, 44, colour, edgecolors="white", zorder=3, clip_on=False, label=label
            )
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="recall", ylabel="precision")
    _in_percent(axes.xaxis, axes.yaxis)
    _legend_above(axes)
    return picture


@house_style()
def gains(curves: Mapping[str, tuple[NDArray[Any], NDArray[Any]]], budget: float | None) -> Picture:
    """Each entrant's recall by the share of the rows that is reviewed, from `Backtest.gains`."""
    picture, axes = _chart(SQUARE)
    for (name, curve), colour in zip(curves.items(), cycle(SERIES), strict=False):
        axes.plot(*curve, color=colour, lw=1.5, label=_label(name), clip_on=False)
    if budget is not None:
        axes.axvline(budget, ls="--", color=MUTED, lw=0.9)
    axes.set(xscale="log", ylim=(0, 1), xlabel="rows reviewed, from the highest score", ylabel="recall")
    _in_percent(axes.xaxis, axes.yaxis)
    _legend_above(axes)
    return picture


@house_style()
def segments(parts: Mapping[str, Any], key: str, name: str, is_time: bool, narrow: bool = False) -> Picture:
    """One figure of each entrant: along the periods, or down the largest segments."""
    values = list(parts) if is_time else list(parts)[:MOST_SEGMENTS]
    size, places = NARROW if narrow else WIDE, np.arange(len(values))
    picture, axes = _chart(size if is_time else (size[0], 1.2 + 0.36 * len(values)))
    for entrant, colour, marker in zip(
        parts[values[0]]["figures"], cycle(SERIES), cycle("oDs^v"), strict=False
    ):
        figures = np.array([parts[value]["figures"][entrant][key] for value in values], float)
        points = (places, figures, "-") if is_time else (figures, places, " ")
        axes.plot(*points, color=colour, marker=marker, ms=3.5 if is_time else 6, label=_label(entrant))
    if is_time:
        step = -(-len(values) // (3 if narrow else 8))
        axes.set_xticks(places[::step], values[::step])
        axes.set(ylabel=name, ylim=(0, None))
    else:
        axes.set_yticks(places, [folded(value, 18 if narrow else 40) for value in values], color=INK)
        axes.set(xlabel=name, ylim=(len(values) - 0.5, -0.5))
    _legend_above(axes)
    return picture


@house_style()
def member_cloud(result: BiasVariance) -> Picture:
    """The members' bias and variance, and the ensemble's."""
    picture, axes = _chart(SQUARE)
    biases, variances = np.transpose([(member.bias, member.variance) for member in result.members])
    axes.scatter(
        biases, variances, 36, BLUE, marker="x", lw=1.3, label=f"{len(biases)} members", clip_on=False
    )
    axes.scatter(result.bias, result.variance, 80, RED, edgecolors="white", label="ensemble", clip_on=False)
    axes.margins(0.15)
    axes.set(xlabel="bias", ylabel="variance")
    axes.set(xlim=(max(axes.get_xlim()[0], 0), None), ylim=(max(axes.get_ylim()[0], 0), None))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    if result.loss == "zero_one":
        _in_percent(axes.xaxis, axes.yaxis)
    else:
        axes.set(xlabel=f"bias of the {LOSSES[result.loss]}")
    _legend_above(axes, frameon=True, borderpad=0.4)  # framed, or its markers would pass for points
    return picture


def _chart(size: tuple[float, float]) -> tuple[Picture, Axes]:
    picture = Picture(figsize=size, layout="constrained")
    return picture, picture.add_subplot()


def _label(name: str) -> str:
    """The space keeps matplotlib from hiding a name that starts with an underscore."""
    return f" {visible(name, 36)}"


def _mark_rows(axes: Axes, rows: Sequence[int], kind: str) -> None:
    colour = RED if kind == "drift" else MUTED
    # Many full lines would hide the curves, so then they shrink to ticks along the top.
    bottom = 0.0 if len(rows) <= MAX_FULL_HEIGHT_MARKS else 0.92 if kind == "drift" else 0.96
    on_rows = axes.get_xaxis_transform()
    axes.vlines(
        rows,
        bottom,
        1,
        colour,
        "-" if bottom or kind == "drift" else ":",
        transform=on_rows,
        lw=0.9,
        label=kind,
    )


def _finish_time_axes(
    axes: Axes, curves: Sequence[tuple[NDArray[Any], NDArray[Any]]], window: int, name: str = "error"
) -> None:
    last_row = max((int(rows.max(initial=1)) for rows, _ in curves), default=1)
    # The first few rows are mostly wrong, and would flatten the rest if they set the scale.
    settled = min(window, last_row // 10)
    top = 1.15 * max((np.nanmax(errors[rows >= settled], initial=0) for rows, errors in curves), default=0)
    if name == "error":
        top = min(top, 1.02)
        _in_percent(axes.yaxis)
    axes.set(xlim=(0, last_row), ylim=(0, top or 0.01), xlabel="rows", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="x", visible=False)
    _legend_above(axes)


def _in_percent(*scales: Any) -> None:
    for scale in scales:
        scale.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.6g}%"))


def _legend_above(axes: Axes, frameon: bool = False, borderpad: float = 0.1) -> None:
    """In as many columns as fit."""
    picture: Any = axes.figure
    longest = max(map(cell_len, axes.get_legend_handles_labels()[1]))
    n_columns = max(int(picture.get_figwidth() / (0.6 + 0.075 * longest)), 1)
    picture.legend(loc="outside upper left", ncols=n_columns, frameon=frameon, borderpad=borderpad)
