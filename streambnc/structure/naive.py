"""Naive Bayes: the class is each feature's only parent."""

from __future__ import annotations

from streambnc.structure.evidence import Evidence
from streambnc.structure.networks import Family, Network


def naive_bayes(evidence: Evidence) -> Network:
    return Network(tuple(Family(feature) for feature in evidence.features))
