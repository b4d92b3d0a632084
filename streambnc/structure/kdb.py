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

    Required parents come first, and count towards `k`.
    The order is by relevance unless given. `member` is the network's place among the model's networks.
    """
    incumbent = stats.incumbent(member)
    previous = incumbent.parents
    ranked = np.array(stats.parents_first(stats.ranked(incumbent.order) if order is None else order), int)
    families = []
    for place, child in enumerate(ranked.tolist()):
        parents, candidates = stats.required.get(child, ()), ranked[:place]
        if k > len(parents) and stats.pair_slots[child]:
            if settled := parents + stats.forbidden.get(child, ()):
                candidates = candidates[~np.isin(candidates, settled)]
            candidates = candidates if draw is None else draw(child, candidates)
            parents += stats.best_parents(child, candidates, k - len(parents), previous.get(child, ()))
        families.append(Family(child, parents))
    return Network(tuple(families))
