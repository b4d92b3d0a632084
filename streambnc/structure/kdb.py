"""The k-dependence classifier (Sahami, 1996)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from streambnc.structure.networks import Family, Network
from streambnc.structure.statistics import StructureStatistics

# Narrows a child's candidate parents.
Draw = Callable[[int, np.ndarray], np.ndarray]


def kdb(
    stats: StructureStatistics,
    k: int,
    member: int = 0,
    order: Sequence[int] | None = None,
    draw: Draw | None = None,
) -> Network:
    """Each feature takes as parents the `k` before it in `order` on which it depends most.

    The order is by relevance unless given. `member` is the network's place among the model's networks.
    """
    incumbent = stats.incumbent(member)
    previous = incumbent.parents
    ranked = np.array(stats.ranked(incumbent.order) if order is None else order, int)
    families = []
    for place, child in enumerate(ranked.tolist()):
        parents: tuple[int, ...] = ()
        if k and stats.pair_slots[child]:
            candidates = ranked[:place] if draw is None else draw(child, ranked[:place])
            parents = stats.best_parents(child, candidates, k, previous.get(child, ()))
        families.append(Family(child, parents))
    return Network(tuple(families))
