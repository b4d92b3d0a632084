"""Naive Bayes: the class is each feature's only parent."""

from __future__ import annotations

from streambnc.structure.networks import Family, Network
from streambnc.structure.statistics import StructureStatistics


def naive_bayes(stats: StructureStatistics) -> list[Network]:
    return [Network(tuple(map(Family, stats.features)))]
