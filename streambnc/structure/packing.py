"""Arranging given families into kDBs."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streambnc.structure.networks import Family, Network, Role, with_ancestors

# A feature, and the number of bins through which it is seen; None for its main ones.
Seen = tuple[int, int | None]


class _Draft(NamedTuple):
    parents: dict[int, tuple[int, ...]]
    grids: dict[int, int | None]

    def takes(self, family: Sequence[Seen]) -> bool:
        (child, _), *parents = family
        if self.parents.get(child) or any(self.grids.get(f, n_bins) != n_bins for f, n_bins in family):
            return False
        return child not in with_ancestors((parent for parent, _ in parents), self.parents)

    def network(self, role: Role) -> Network:
        linked = {child: parents for child, parents in self.parents.items() if parents}
        alone = (f for f in self.parents if f not in linked)
        order = dict.fromkeys([*alone, *graphlib.TopologicalSorter(linked).static_order()])
        grids = tuple(sorted((f, n_bins) for f, n_bins in self.grids.items() if n_bins is not None))
        return Network(tuple(Family(f, self.parents.get(f, ())) for f in order), role=role, grids=grids)


def packed_kdbs(
    features: Sequence[int], families: Iterable[Sequence[Seen]], n_members: int, grids: Iterable[int]
) -> list[Network]:
    """Each family (child, then parents), best first, joins the first network that can take it.

    Members have every feature, and the first sees all through their main bins. Spare networks take the
    other families, and there is one without parents for each of the further `grids`.
    """
    drafts = [_Draft(dict.fromkeys(features, ()), {}) for _ in range(n_members)]
    drafts[0].grids.update(dict.fromkeys(features))
    for family in families:
        draft = next((draft for draft in drafts if draft.takes(family)), None)
        if draft is None:
            drafts.append(draft := _Draft({}, {}))
        draft.parents[family[0][0]] = tuple(parent for parent, _ in family[1:])
        draft.grids.update(family)
    networks = [draft.network(Role.MEMBER if i < n_members else Role.SPARE) for i, draft in enumerate(drafts)]
    return networks + [Network(tuple(map(Family, features)), n_bins=n, role=Role.SPARE) for n in grids]
