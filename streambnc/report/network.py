"""A picture of one network, with the strength of its edges."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from numpy.typing import NDArray
from rich.cells import cell_len

from streambnc.report import ring
from streambnc.report.picture import INK, MUTED, ORANGE, Picture, house_style, quiet_about_glyphs
from streambnc.report.text import folded, visible, wrapped

if TYPE_CHECKING:
    from streambnc.inspection.summary import FeatureSummary, ModelSummary, NetworkSummary

__all__ = ["draw"]

MAX_FEATURES = 100
MAX_LEVEL_NAMES = 16  # with more, level names would run into each other, so they point outwards
LONGEST_NAME, NARROW_NAME = 40, 13

# Sizes in points.
SMALLEST_RADIUS, NARROW_RADIUS = 118.0, 58.0
RING_PER_FEATURE = 21.0
CLASS_RADIUS = 21.0
NAME_GAP = 5.0
MARGIN = 12.0
KEY_LINE = 14.0

EDGE_COLOURS = LinearSegmentedColormap.from_list("edges", ["#a9c4e2", "#174a85"])
NODE_COLOURS = LinearSegmentedColormap.from_list("nodes", ["#fdf3e3", ORANGE])
SPOKE_COLOURS = LinearSegmentedColormap.from_list("spokes", ["#f1e7d8", "#eeb664"])


@house_style()
def draw(summary: ModelSummary, member: int = 0, target: Hashable = "class", narrow: bool = False) -> Picture:
    """Draw the class in the middle of a ring of features. An arrow goes from a parent to its child.

    The more a feature tells about the class, the larger its dot. The more an edge's two ends tell about each
    other, given the class, the heavier the edge. Only the 100 most informative features are drawn.
    A `narrow` picture is for a phone.
    """
    n_members = max(len(summary.networks), 1)
    if not isinstance(member, int | np.integer) or not -n_members <= member < n_members:
        raise ValueError(f"member must be from 0 to {n_members - 1}, not {member!r}")
    picture = Picture()
    axes = picture.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    box = {"boxstyle": "circle,pad=0.45", "facecolor": INK, "edgecolor": "none"}
    name = folded(target, 6)
    hub = axes.text(0, 0, name, ha="center", va="center", color="white", weight="bold", bbox=box, zorder=5)
    hub.set_fontsize(9.5 if cell_len(name) <= 5 else 8)  # the arrows end at a disc of one size
    features, strongest = [], 0.0
    if summary.networks:
        network = summary.networks[member]
        features = _features_to_draw(summary, network)
        strongest = _draw_network(axes, features, network, narrow)
    bounds = _bounds(picture, axes, _radius(len(features), narrow) if features else CLASS_RADIUS, narrow)
    key_height = _draw_key(axes, bounds[2], features, strongest, len(summary.features), narrow)
    left, right, bottom, top = bounds + MARGIN * np.array([-1, 1, -1, 1]) - [0, 0, key_height, 0]
    axes.set(xlim=(left, right), ylim=(bottom, top))
    picture.set_size_inches((right - left) / 72, (top - bottom) / 72)  # so that one unit is one point
    return picture


def _features_to_draw(summary: ModelSummary, network: NetworkSummary) -> list[FeatureSummary]:
    used = {*network.parents, *network.superparents, *network.class_parents}
    features = [feature for feature in summary.features if feature.name in used]
    return sorted(features, key=lambda feature: feature.name not in network.superparents)[:MAX_FEATURES]


def _radius(n_features: int, narrow: bool) -> float:
    if narrow:
        return max(NARROW_RADIUS, n_features * RING_PER_FEATURE / (2 * math.pi))
    return max(
        SMALLEST_RADIUS + 4 * min(n_features, MAX_LEVEL_NAMES), n_features * RING_PER_FEATURE / (2 * math.pi)
    )


def _draw_network(axes: Axes, features: list[FeatureSummary], network: NetworkSummary, narrow: bool) -> float:
    """Draw the features and all edges, and return the strength of the strongest edge."""
    place = {feature.name: index for index, feature in enumerate(features)}
    edges = [
        (place[parent], place[child], strength)
        for (parent, child), strength in network.strengths.items()
        if parent in place and child in place
    ]
    radius, angles = _radius(len(features), narrow), ring.ring_angles(ring.ring_order(len(features), edges))
    points = [ring.on_ring(angle, radius) for angle in angles]
    shares = _shares([feature.gain for feature in features])
    is_crowded = narrow or len(features) > MAX_LEVEL_NAMES
    dots = 3.5 + 5 * shares if is_crowded else 5.5 + 8 * shares
    heaviest = 2.6 if is_crowded else 3.6

    for feature, point, angle, share, dot in zip(features, points, angles, shares, dots, strict=True):
        ends, gaps = [np.zeros(2), point], (CLASS_RADIUS, dot)
        if feature.name in network.class_parents:
            _arrow(axes, ends[::-1], gaps[::-1], 1 + 2 * share, ORANGE)
        elif feature.name in network.class_children:
            _arrow(axes, ends, gaps, 0.7 + 1.1 * share, SPOKE_COLOURS(share))
        axes.plot(*point, "o", ms=2 * dot, mfc=NODE_COLOURS(share), mec="#a8650f", mew=0.8, zorder=4)
        name = folded(feature.name, NARROW_NAME) if narrow else visible(feature.name, LONGEST_NAME)
        _name(axes, name, angle, radius + (dots.max() if is_crowded else dot) + NAME_GAP, is_crowded)

    for (parent, child, _), share in zip(edges, _shares([edge[2] for edge in edges]), strict=True):
        ends, gaps = [points[parent], points[child]], (dots[parent], dots[child])
        bend = ring.bend(angles[parent], angles[child])
        _arrow(axes, ends, gaps, 0.6 + heaviest * share**2, EDGE_COLOURS(share), 2 + share, bend)
    return max((edge[2] for edge in edges), default=0.0)


def _shares(informations: list[float]) -> NDArray[np.float64]:
    """From 0 to 1, by the square root, as one strong value would otherwise make all the rest look alike."""
    values = np.maximum(informations, 0.0)
    return np.sqrt(values / max(values.max(initial=0.0), 1e-12))


def _arrow(
    axes: Axes, ends: Any, gaps: Any, width: float, colour: Any, layer: float = 1, bend: float = 0
) -> None:
    """It stops short of each end."""
    style = (
        f"simple,tail_width={width:.2f},head_width={3.6 + 1.7 * width:.2f},head_length={5 + 1.5 * width:.2f}"
    )
    course: Any = {"connectionstyle": f"arc3,rad={bend}", "shrinkA": gaps[0], "shrinkB": gaps[1] + 1}
    arrow = FancyArrowPatch(
        *ends, arrowstyle=style, color=colour, lw=0, zorder=layer, clip_on=False, **course
    )
    axes.add_artist(arrow)


def _name(axes: Axes, name: str, angle: float, radius: float, outwards: bool) -> None:
    x, y = ring.on_ring(angle)
    placing: dict[str, Any]
    if outwards:
        turn = math.degrees(angle) + (180 if x < -1e-9 else 0)
        side = "right" if x < -1e-9 else "left"
        placing = {"ha": side, "va": "center", "rotation": turn, "rotation_mode": "anchor", "size": 8.5}
    else:
        radius += NAME_GAP if abs(x) < 0.05 else 0  # a centred name spans its neighbours, so must clear them
        side = "center" if abs(x) < 0.05 else "left" if x > 0 else "right"
        placing = {"ha": side, "va": "center" if abs(y) < 0.5 else "bottom" if y > 0 else "top", "size": 10}
    axes.text(x * radius, y * radius, name, **placing)


def _bounds(picture: Picture, axes: Axes, radius: float, narrow: bool) -> NDArray[np.float64]:
    """The left, right, bottom and top of the ring and its names, in points, with room for the key's width."""
    corner = np.array([max(radius + 14, 120 if narrow else 185), radius + 14])
    corners = [-corner, corner]
    with quiet_about_glyphs():
        for text in axes.texts:
            position = text.get_position()
            extent = text.get_window_extent().get_points() - axes.transData.transform(position)
            # The spare tenth is for a viewer whose font is wider than ours.
            corners += list(position + 1.1 * extent * 72 / picture.dpi)
    return np.column_stack([np.min(corners, axis=0), np.max(corners, axis=0)]).ravel()


def _draw_key(
    axes: Axes, top: float, features: list[FeatureSummary], strongest: float, n_in_all: int, narrow: bool
) -> float:
    """Say what sizes mean, below `top`, and return the height that this takes."""
    handles = []
    if features:
        most = max(0.0, *(feature.gain for feature in features))
        text = f"log loss that the feature removes alone, up to {most:.3g}"
        handles.append(Line2D([], [], ls="", marker="o", ms=9, mfc=ORANGE, mec="#a8650f", label=text))
    if strongest:
        text = f"information between features given the class, up to {strongest:.3g} nats"
        handles.append(Line2D([], [], color=EDGE_COLOURS(1.0), lw=3, label=text))
    if not features or len(features) < n_in_all:
        text = f"showing {len(features)} of {n_in_all:,} features" if n_in_all else "no features learned yet"
        handles.append(Line2D([], [], ls="", label=text))
    anchor = {"bbox_to_anchor": (0, top), "bbox_transform": axes.transData}
    labels = [wrapped(str(handle.get_label()), 40 if narrow else 80) for handle in handles]
    axes.legend(handles, labels, loc="upper center", fontsize=8.5, labelcolor=MUTED, **anchor)
    return KEY_LINE * sum(label.count("\n") + 1 for label in labels)
