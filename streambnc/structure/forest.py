"""The k-dependence forest (Duan and Wang, 2017)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from streambnc.structure.evidence import Evidence
from streambnc.structure.kdb import kdb
from streambnc.structure.networks import Network

# What a family costs when its tables are already paid for.
_FAMILY_BYTES = 160


def k_dependence_forest(evidence: Evidence, k: int) -> list[Network]:
    """A kDB for each feature, in the order of the names; or for the most relevant that the budget holds.

    A feature without pair counts can neither have nor be a parent, so it starts no member and comes last.
    """
    ranked = evidence.ranked()
    paired = [feature for feature in ranked if evidence.pair_slots[feature]]
    unpaired = [feature for feature in ranked if not evidence.pair_slots[feature]]
    if not paired:
        return [kdb(evidence, k)]
    place_of = {
        network.families[0].child: i for i, network in enumerate(evidence.previous) if network.families
    }
    members: dict[int, Network] = {}
    priced: set[tuple[int, ...]] = set()
    spent = 0.0
    for root in evidence.ranked([f for f in ranked if f in place_of] if evidence.is_guarded else ()):
        if not evidence.pair_slots[root]:
            continue
        place = place_of.get(root, len(evidence.previous))
        order = _order_from(evidence, root, paired, k, evidence.incumbent(place).order)
        member = kdb(evidence, k, place, order + unpaired)
        spent += _price(evidence, member, priced)
        if members and spent > evidence.table_budget:
            evidence.cuts.append("the least relevant features start no member")
            break
        members[root] = member
    return [members[feature] for feature in evidence.features if feature in members]


def _order_from(
    evidence: Evidence, root: int, paired: list[int], k: int, previous: Sequence[int]
) -> list[int]:
    """Next comes the feature X with the most I(X; class) plus I(X; parent | class) over its `k` best parents.

    That sum is what pair counts can tell of I(X; class, parents). A tie goes to the more relevant feature,
    and the next in `previous` is passed only by more than its margin.
    """
    place_of = {feature: place for place, feature in enumerate(paired)}
    waiting = [place_of[feature] for feature in reversed(previous) if feature in place_of]
    slots = evidence.pair_slots[paired]
    relevance = evidence.relevance[paired]
    # For each feature, its strongest dependences on those placed, weakest first. Row 0 is the newcomer's.
    strongest = np.full((min(k, len(paired)) + 1, len(paired)), -np.inf)
    order = [place_of[root]]
    while len(order) < len(paired):
        relevance[order[-1]] = -np.inf
        strongest[0] = evidence.pair_information[slots[order[-1]], slots]
        strongest.sort(axis=0)
        scores = np.round(relevance + strongest[1:][-len(order) :].sum(axis=0), 10)
        while waiting and relevance[waiting[-1]] == -np.inf:
            waiting.pop()
        if waiting:
            held = waiting[-1]
            scores[held] += evidence.relevance_margin[paired[held]]
            scores[held] += evidence.pair_margin[slots[held], slots[order]].max()
        order.append(int(scores.argmax()))
    return [paired[place] for place in order]


def _price(evidence: Evidence, member: Network, priced: set[tuple[int, ...]]) -> float:
    """The bytes that `member` adds to the tables in `priced`, which its own then join."""
    sizes = evidence.n_states.tolist()
    price = float(_FAMILY_BYTES * len(member.families))
    for child, parents, _ in member.families:
        for depth in range(len(parents) + 1):
            if (table := (child, *sorted(parents[:depth]))) not in priced:
                priced.add(table)
                price += evidence.table_price((sizes[child] + 1) * math.prod(sizes[p] for p in table[1:]))
    return price
