"""Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997)."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from streambnc.structure.networks import Family, Network
from streambnc.structure.statistics import StructureStatistics


def tan(stats: StructureStatistics, root: Hashable | None) -> Network:
    """The maximum spanning tree on I(X; X' | class), by Prim's method.

    It hangs from `root`, or from the most relevant feature until that one is seen.
    """
    incumbent = stats.incumbent(0)
    ranked = stats.ranked(incumbent.order[:1])
    nodes = np.array([f for f in ranked if stats.pair_slots[f]], int)
    slots = stats.pair_slots[nodes]
    weights = stats.pair_information[np.ix_(slots, slots)]
    place = {feature: i for i, feature in enumerate(nodes.tolist())}
    for child, parents, _ in incumbent.families:
        if parents and child in place and parents[0] in place:
            i, j = place[child], place[parents[0]]
            weights[i, j] = weights[j, i] = weights[i, j] + stats.pair_margin[slots[i], slots[j]]

    families = []
    node = next((i for f, i in place.items() if root is not None and stats.names[f] == root), 0)
    is_outside = np.ones(len(nodes), bool)
    best, nearest = np.full(len(nodes), -np.inf), np.full(len(nodes), -1)
    for _ in nodes:
        families.append(Family(int(nodes[node]), (int(nodes[nearest[node]]),) if nearest[node] >= 0 else ()))
        is_outside[node] = False
        closer = is_outside & (weights[node] > best)
        best[closer], nearest[closer] = weights[node, closer], node
        node = int(np.argmax(np.where(is_outside, best, -np.inf)))
    return Network((*families, *(Family(f) for f in ranked if f not in place)))
