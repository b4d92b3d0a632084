"""Laying a network out on a ring around the class.

Every name then has a place of its own outside the ring and every edge stays inside it, however many features
there are and however long the chains between them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

CLEARANCE = 0.27  # how far an edge stays from the class in the centre, on a ring of radius 1
SHALLOWEST = 0.92  # an edge between neighbours dips this far, or their dots would hide it


def ring_order(n_nodes: int, edges: Iterable[tuple[int, int, float]]) -> list[int]:
    """Nodes in depth-first order of the forest of strongest parents, so that those edges do not cross."""
    strongest = {child: parent for parent, child, _ in sorted(edges, key=lambda edge: edge[2])}
    children = defaultdict(list)
    for child in range(n_nodes):
        children[strongest.get(child)].append(child)
    order, stack = [], children[None][::-1]
    while stack:
        order.append(node := stack.pop())
        stack += children[node][::-1]
    return order


def ring_angles(order: list[int]) -> NDArray[np.float64]:
    """Each node's angle. The order runs clockwise from the top."""
    return math.pi / 2 - 2 * math.pi * np.argsort(order) / max(len(order), 1)


def on_ring(angle: float, radius: float = 1.0) -> NDArray[np.float64]:
    return radius * np.array([math.cos(angle), math.sin(angle)])


def bend(start: float, end: float) -> float:
    """Matplotlib's `rad` for an arc between two angles: shallow if they are near, else deep."""
    turn = math.remainder(end - start, 2 * math.pi)
    chord_radius = math.cos(turn / 2)
    curve_radius = CLEARANCE + (SHALLOWEST - CLEARANCE) * (1 - abs(turn) / math.pi) ** 2
    return (curve_radius - chord_radius) / math.sin(turn / 2)
