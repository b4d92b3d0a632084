"""The random k-dependence classifier (Arias, Gámez and Puerta, 2018, section 4.4)."""

from __future__ import annotations

import math

import numpy as np

from streambnc.structure.draws import name_hashes, priorities
from streambnc.structure.kdb import kdb
from streambnc.structure.networks import Network
from streambnc.structure.statistics import StructureStatistics


def random_kdb(stats: StructureStatistics, k: int, parent_fraction: float, seed: int, member: int) -> Network:
    """A kDB whose features choose among a drawn share of their candidates: rounded up, and at least `k`."""
    hashes = name_hashes(seed, member, stats.names)

    def draw(child: int, candidates: np.ndarray) -> np.ndarray:
        n_drawn = max(k, math.ceil(round(parent_fraction * len(candidates), 9)))
        if n_drawn >= len(candidates):
            return candidates
        return candidates[np.sort(np.argsort(priorities(hashes[child], hashes[candidates]))[:n_drawn])]

    return kdb(stats, k, member, draw=draw)
