"""How often a model has seen each class, and each state of a feature."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from streambnc.counts.information import information, state_weights
from streambnc.counts.store import TableKey
from streambnc.encoding.bins import Bins
from streambnc.engine import State


@dataclass(frozen=True)
class Marginal:
    name: Hashable
    is_nominal: bool
    bins: Bins
    # The model's own vocabulary, which may go on growing. Only its first `n_codes` are counted here.
    codes: Mapping[Hashable, int]
    n_codes: int
    # For each bin, then each category.
    counts: np.ndarray
    missing_share: float
    ranks: Mapping[Hashable, int] | None = None


@dataclass(frozen=True)
class Marginals:
    n_rows: int
    class_shares: dict[Hashable, float]
    # The most informative first.
    features: list[Marginal]


def marginals(state: State, most_features: int | None) -> Marginals:
    """The pair counts must have caught up."""
    schema, pairs = state.schema, state.pairs
    if not state.n_rows:
        return Marginals(0, {}, [])
    weights = state_weights(state.store, state.store.index[TableKey(())], state.n_rows)[0, 0]
    total = float(weights.sum()) or 1.0
    relevance = information(pairs.store, np.arange(len(schema.features)), pairs.clock).nats
    features = []
    for index in np.argsort(-relevance.round(11), kind="stable")[:most_features].tolist():
        feature = schema.features[index]
        bins, n_codes = schema.variables[feature.main].bins, len(feature.codes)
        counts = state_weights(pairs.store, index, pairs.clock)[0].sum(axis=1)
        if None in feature.codes:
            counts[len(bins) + feature.codes[None]] = 0
        missing = max(0.0, 1 - float(counts.sum()) / total)
        counts = counts[: len(bins) + n_codes] / state.unit_weight
        is_nominal, ranks = feature.name in schema.nominal, schema.ranks.get(feature.name)
        features.append(
            Marginal(feature.name, is_nominal, bins, feature.codes, n_codes, counts, missing, ranks)
        )
    shares = dict(zip(schema.classes, (weights[schema.class_order] / total).tolist(), strict=True))
    return Marginals(state.n_rows, shares, features)
