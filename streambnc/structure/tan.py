"""Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997)."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from streambnc.structure.networks import Family, Network
from streambnc.structure.statistics import StructureStatistics


def tan(stats: StructureStatistics, root: Hashable | None) -> Network:
    """The maximum spanning tree on I(X; X' | class), by Prim's method.

    It hangs from `root`, or from the most relevant feature until that one is seen. A feature with required
    parents joins just after them, and one to which every edge is forbidden starts another tree.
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

    for child, parents in stats.forbidden.items():
        if child in place:
            weights[[place[parent] for parent in parents if parent in place], place[child]] = -np.inf

    families: dict[int, Family] = {}
    is_outside = np.ones(len(nodes), bool)
    best, nearest = np.full(len(nodes), -np.inf), np.full(len(nodes), -1)
    node = next((i for f, i in place.items() if root is not None and stats.names[f] == root), 0)
    while is_outside.any():
        for feature in stats.parents_first([int(nodes[node])]):
            if feature in place and is_outside[i := place[feature]]:
                found = (int(nodes[nearest[i]]),) if nearest[i] >= 0 else ()
                families[feature], is_outside[i] = Family(feature, stats.required.get(feature, found)), False
                closer = is_outside & (weights[i] > best)
                best[closer], nearest[closer] = weights[i, closer], i
        node = int(np.lexsort((-best, ~is_outside))[0])
    order = stats.parents_first([*families, *ranked])
    return Network(tuple(families.get(f) or Family(f, stats.required.get(f, ())) for f in order))
