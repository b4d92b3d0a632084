"""The networks of the adaptive model: random kDBs that differ in feature order and in bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streambnc.structure.draws import name_hashes
from streambnc.structure.networks import Family, Network
from streambnc.structure.random_kdb import random_kdb
from streambnc.structure.statistics import StructureStatistics

_PARENT_FRACTION = 0.8


def varied_kdbs(stats: StructureStatistics, k: int, grids: Sequence[int], seed: int) -> list[Network]:
    """A member for each grid. The first orders its features by relevance, the others by fixed shuffles."""
    networks = []
    for member, n_bins in enumerate(grids):
        shuffle = np.argsort(name_hashes(seed, ~member, stats.names)).tolist() if member else None
        families = random_kdb(stats, k, _PARENT_FRACTION, seed, member, shuffle).families
        networks.append(Network(tuple(_without_idle_parents(stats, f) for f in families), n_bins=n_bins))
    return networks


def _without_idle_parents(stats: StructureStatistics, family: Family) -> Family:
    """A pair has no margin when, within each class, one of the two never varies. Its table tells nothing."""
    margins = stats.pair_margin[stats.pair_slots[family.child]]
    return family._replace(parents=tuple(p for p in family.parents if margins[stats.pair_slots[p]] > 0))
