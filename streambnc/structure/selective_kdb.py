"""Selective kDB (Martínez, Webb, Chen and Zaidi, 2016), choosing by running loss instead of a third pass."""

from __future__ import annotations

import numpy as np

from streambnc.structure.kdb import kdb
from streambnc.structure.networks import Family, Network, Role
from streambnc.structure.statistics import StructureStatistics

# Useless features and parents cost so little that by chance they would often have the least loss.
_TOLERANCE = 0.005


def selective_kdb(stats: StructureStatistics, k: int) -> list[Network]:
    """The best sub-model as the member, then an audited network for each depth from 0 to `k`.

    All are cut from the deepest kDB, so they need no table that it lacks.
    """
    deepest = kdb(stats, k, member=max(len(stats.previous) - 1, 0))
    depths = range(min(k, max(len(deepest.families) - 1, 0)) + 1)
    audited = [_cut(stats, deepest, depth)._replace(role=Role.AUDITED) for depth in depths]
    if not stats.losses.any():
        return [_cut(stats, deepest, 0), *audited]

    depth, n_features = _simplest(stats.losses)
    # The losses were run up under the previous order, so it is that order's features which must stay.
    wanted = {*stats.previous[-1].order[:n_features], *stats.required}
    if stats.is_explicit:
        # Otherwise a second restructuring would read the same losses against the new order.
        wanted.update(stats.previous[0].order)
    n_kept = max((place + 1 for place, feature in enumerate(deepest.order) if feature in wanted), default=0)
    return [Network(_cut(stats, deepest, depth).families[:n_kept]), *audited]


def _cut(stats: StructureStatistics, network: Network, depth: int) -> Network:
    depths = (max(depth, len(stats.required.get(child, ()))) for child in network.order)
    return Network(
        tuple(Family(f, parents[:n]) for (f, parents, _), n in zip(network.families, depths, strict=True))
    )


def _simplest(losses: np.ndarray) -> tuple[int, int]:
    """Of the sub-models near the least loss, the least depth and then the fewest features, at least one."""
    fewest = min(1, losses.shape[1] - 1)
    offered = losses[:, fewest:]
    depth, n_more = np.argwhere(offered <= offered.min() * (1 + _TOLERANCE))[0].tolist()
    return depth, fewest + n_more
