"""Averaged n-dependence estimators (Webb, Boughton, Zheng, Ting and Salem, 2012)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from streambnc.structure.evidence import Evidence
from streambnc.structure.networks import Family, Network, Role


def ande(evidence: Evidence, n: int) -> list[Network]:
    """A member for each set of `n` superparents, or for the most relevant sets that the budget holds."""
    n = min(n, len(evidence.features))
    ranked = ranked_for_superparents(evidence)
    return superparent_ensemble(evidence, ranked, affordable(evidence, sets_by_rank(ranked, n)))


def ranked_for_superparents(evidence: Evidence) -> list[int]:
    # The fallback comes last, and its order records the ranking.
    return evidence.ranked(evidence.incumbent(max(len(evidence.previous) - 1, 0)).order)


def sets_by_rank(ranked: Sequence[int], n: int) -> Iterator[tuple[int, ...]]:
    """Every set of `n`: all those among the best few features before any that needs one more."""
    if n == 0:
        yield ()
        return
    for last in range(n - 1, len(ranked)):
        for others in itertools.combinations(ranked[:last], n - 1):
            yield (*others, ranked[last])


def affordable(evidence: Evidence, sets: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The leading sets whose tables fit the budget, and at least one."""
    sizes = evidence.n_states.tolist()
    n_features, rows_per_context = len(sizes), sum(sizes) + len(sizes)
    chosen: list[tuple[int, ...]] = []
    priced: set[tuple[int, ...]] = {()}
    spent = 0.0
    for superparents in sets:
        for depth in range(1, len(superparents) + 1):
            if (prefix := superparents[:depth]) not in priced:
                priced.add(prefix)
                n_rows = math.prod(sizes[s] for s in prefix) * rows_per_context / n_features
                spent += n_features * evidence.table_price(n_rows)
        if chosen and spent > evidence.table_budget:
            evidence.cuts.append("the least relevant superparents are left out")
            break
        chosen.append(superparents)
    return chosen


def superparent_ensemble(
    evidence: Evidence, ranked: Sequence[int], sets: Iterable[tuple[int, ...]]
) -> list[Network]:
    """A member for each set, in the order of the names, then naive Bayes for rows that none can answer."""
    place = {feature: i for i, feature in enumerate(evidence.features)}
    members = []
    for superparents in sorted(sets, key=lambda chosen: sorted(place[s] for s in chosen)):
        families = [Family(s, superparents[:i]) for i, s in enumerate(superparents)]
        families += [Family(f, superparents) for f in evidence.features if f not in superparents]
        members.append(Network(tuple(families), superparents))
    return [*members, Network(tuple(map(Family, ranked)), role=Role.FALLBACK)]
