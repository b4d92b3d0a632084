"""Averaged n-dependence estimators (Webb, Boughton, Zheng, Ting and Salem, 2012)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from streambnc.encoding.bins import MAX_EXACT
from streambnc.structure.networks import Family, Network, Role
from streambnc.structure.statistics import StructureStatistics


def ande(stats: StructureStatistics, n: int) -> list[Network]:
    """A member for each set of `n` superparents, or for the most relevant sets that the budget holds."""
    n = min(n, len(stats.features))
    ranked = ranked_for_superparents(stats)
    sets = affordable(stats, sets_by_rank(ranked, n))
    if n == 1 and len(sets) == len(ranked):  # the ranking decides nothing, so it need not change a network
        ranked = stats.features
    return superparent_ensemble(stats, ranked, sets)


def ranked_for_superparents(stats: StructureStatistics) -> list[int]:
    # The fallback comes last, and its order records the ranking.
    return stats.ranked(stats.incumbent(max(len(stats.previous) - 1, 0)).order)


def sets_by_rank(ranked: Sequence[int], n: int) -> Iterator[tuple[int, ...]]:
    """Every set of `n`: all those among the best few features before any that needs one more."""
    if n == 0:
        yield ()
        return
    for last in range(n - 1, len(ranked)):
        for others in itertools.combinations(ranked[:last], n - 1):
            yield (*others, ranked[last])


def affordable(stats: StructureStatistics, sets: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The leading sets whose tables fit the budget, and at least one."""
    # In the first rows every column has few values, and tables priced by those would soon be given up.
    sizes = stats.n_states.clip(min=MAX_EXACT if stats.n_rows < MAX_EXACT else 0).tolist()
    n_features, rows_per_context = len(sizes), sum(sizes) + len(sizes)
    chosen: list[tuple[int, ...]] = []
    priced: set[tuple[int, ...]] = {()}
    spent = 0.0
    for superparents in sets:
        for depth in range(1, len(superparents) + 1):
            if (prefix := superparents[:depth]) not in priced:
                priced.add(prefix)
                n_rows = math.prod(sizes[s] for s in prefix) * rows_per_context / n_features
                spent += n_features * stats.table_price(n_rows)
        if chosen and spent > stats.table_budget:
            stats.notices.append("the least relevant superparents are left out")
            break
        chosen.append(superparents)
    return chosen


def superparent_ensemble(
    stats: StructureStatistics, ranked: Sequence[int], sets: Iterable[tuple[int, ...]]
) -> list[Network]:
    """A member for each set, in the order of the names, then naive Bayes for rows that none can answer."""
    place = {feature: i for i, feature in enumerate(stats.features)}
    members = []
    for superparents in sorted(sets, key=lambda chosen: sorted(place[s] for s in chosen)):
        families = [Family(s, superparents[:i]) for i, s in enumerate(superparents)]
        families += [Family(f, superparents) for f in stats.features if f not in superparents]
        members.append(Network(tuple(families), superparents))
    return [*members, Network(tuple(map(Family, ranked)), role=Role.FALLBACK)]
