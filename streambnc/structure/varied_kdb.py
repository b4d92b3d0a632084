"""The networks of the adaptive model: random kDBs that differ in feature order and in bins."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from streambnc.structure.draws import name_hashes
from streambnc.structure.evidence import Evidence
from streambnc.structure.networks import Network
from streambnc.structure.random_kdb import random_kdb


def varied_kdbs(
    evidence: Evidence, k: int, grids: Sequence[int], parent_fraction: float, seed: int
) -> list[Network]:
    """The first member orders its features by relevance, and each of the others by a fixed shuffle."""
    networks = []
    for member, n_bins in enumerate(grids):
        shuffle = np.argsort(name_hashes(seed, ~member, evidence.names)).tolist() if member else None
        networks.append(
            random_kdb(evidence, k, parent_fraction, seed, member, shuffle)._replace(n_bins=n_bins)
        )
    return networks
