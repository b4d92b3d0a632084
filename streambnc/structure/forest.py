"""The k-dependence forest (Duan and Wang, 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from streambnc.structure.kdb import kdb
from streambnc.structure.networks import Network
from streambnc.structure.statistics import StructureStatistics

# What a family costs when its tables are already paid for.
_FAMILY_BYTES = 160


def k_dependence_forest(stats: StructureStatistics, k: int) -> list[Network]:
    """A kDB for each feature, in the order of the names; or for the most relevant that the budget holds.

    A feature without pair counts can neither have nor be a parent, so it starts no member and comes last.
    Nor does one with a required parent start a member.
    """
    ranked = stats.ranked()
    paired = [feature for feature in ranked if stats.pair_slots[feature]]
    unpaired = [feature for feature in ranked if not stats.pair_slots[feature]]
    place_of = {network.families[0].child: i for i, network in enumerate(stats.previous) if network.families}
    members: dict[int, Network] = {}
    priced: set[tuple[int, ...]] = set()
    spent = 0.0
    for root in stats.ranked([f for f in ranked if f in place_of] if stats.is_guarded else ()):
        if not stats.pair_slots[root] or root in stats.required:
            continue
        place = place_of.get(root, len(stats.previous))
        order = _order_from(stats, root, paired, k, stats.incumbent(place).order)
        member = kdb(stats, k, place, order + unpaired)
        spent += _price(stats, member, priced)
        if members and spent > stats.table_budget:
            stats.notices.append("the least relevant features start no member")
            break
        members[root] = member
    return [members[feature] for feature in stats.features if feature in members] or [kdb(stats, k)]


def _order_from(
    stats: StructureStatistics, root: int, paired: list[int], k: int, previous: Sequence[int]
) -> list[int]:
    """Next comes the feature X with the most I(X; class) plus I(X; parent | class) over its `k` best parents.

    That sum is what pair counts can tell of I(X; class, parents). A tie goes to the more relevant feature,
    and the next in `previous` is passed only by more than its margin.
    """
    place_of = {feature: place for place, feature in enumerate(paired)}
    waiting = [place_of[feature] for feature in reversed(previous) if feature in place_of]
    slots = stats.pair_slots[paired]
    relevance = stats.relevance[paired]
    # For each feature, its strongest dependences on those placed, weakest first. Row 0 is the newcomer's.
    strongest = np.full((min(k, len(paired)) + 1, len(paired)), -np.inf)
    order = [place_of[root]]
    while len(order) < len(paired):
        relevance[order[-1]] = -np.inf
        strongest[0] = stats.pair_information[slots[order[-1]], slots]
        strongest.sort(axis=0)
        scores = np.round(relevance + strongest[1:][-len(order) :].sum(axis=0), 10)
        while waiting and relevance[waiting[-1]] == -np.inf:
            waiting.pop()
        if waiting:
            held = waiting[-1]
            scores[held] += stats.relevance_margin[paired[held]]
            scores[held] += stats.pair_margin[slots[held], slots[order]].max()
        order.append(int(scores.argmax()))
    return [paired[place] for place in order]


def _price(stats: StructureStatistics, member: Network, priced: set[tuple[int, ...]]) -> float:
    """The bytes that `member` adds to the tables in `priced`, which its own then join."""
    sizes = stats.n_states.tolist()
    price = float(_FAMILY_BYTES * len(member.families))
    for child, parents, _ in member.families:
        for depth in range(len(parents) + 1):
            if (table := (child, *sorted(parents[:depth]))) not in priced:
                priced.add(table)
                price += stats.table_price((sizes[child] + 1) * math.prod(sizes[p] for p in table[1:]))
    return price
