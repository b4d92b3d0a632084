"""What a model has learned, as plain data for people to look at."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from streambnc.counts.information import information, state_weights
from streambnc.counts.store import TableKey
from streambnc.encoding.schema import Schema
from streambnc.engine.state import Event, State
from streambnc.structure.networks import Network, Role

RARE_STATE = "(rare values)"


@dataclass(frozen=True)
class FeatureSummary:
    name: Hashable
    # "number", "boolean" or "text". A feature with any category, or declared nominal, is text.
    kind: str
    # On the main bins: numbers or intervals, then categories, then RARE_STATE if the vocabulary is full.
    states: list[Any]
    categories: list[Hashable]
    # With the class, in nats.
    information: float


@dataclass(frozen=True)
class NetworkSummary:
    # Each feature's feature parents, strongest first.
    parents: dict[Hashable, tuple[Hashable, ...]]
    # I(child; parent | class) in nats, by (parent, child).
    strengths: dict[tuple[Hashable, Hashable], float]
    superparents: tuple[Hashable, ...]
    # Every feature and none, except in a general network.
    class_children: tuple[Hashable, ...]
    class_parents: tuple[Hashable, ...]
    n_bins: int


@dataclass(frozen=True)
class ModelSummary:
    n_rows: int
    n_bytes: int
    # The weight of each class, as forgetting has left it.
    classes: dict[Hashable, float]
    # The most informative first.
    features: list[FeatureSummary]
    networks: list[NetworkSummary]
    # The latest events, and the number of restructurings in all.
    events: list[Event]
    n_restructurings: int
    # What was given up to stay within max_size.
    notices: list[str]


def members_of(state: State) -> list[Network]:
    return [network for network in state.index.networks if network.role == Role.MEMBER]


def structure_of(network: Network, names: list[Hashable]) -> dict[Hashable, tuple[Hashable, ...]]:
    return {
        names[child]: tuple(names[parent] for parent in parents) for child, parents, _ in network.families
    }


def state_names(schema: Schema, variable: int) -> list[Any]:
    """A variable's states as people read them: its own numbers or its intervals, then its categories."""
    bins, feature = schema.variables[variable].bins, schema.features[schema.variables[variable].feature]
    names: list[Any]
    if bins.values is not None:
        numbers = bins.values.tolist()
        names = [
            bool(n)
            if feature.is_boolean and n in (0, 1)
            else int(n)
            if n.is_integer() and abs(n) < 1e16
            else n
            for n in numbers
        ]
    else:
        bounds = ["-inf", *_short_texts(bins.edges.tolist()), "inf"]
        names = [
            f"({low}, {high}{']' if i < len(bins) - 1 else ')'}"
            for i, (low, high) in enumerate(pairwise(bounds))
        ]
    return [*names, *feature.codes, *([RARE_STATE] if feature.is_full else [])]


def _short_texts(numbers: list[float]) -> list[str]:
    """As few digits as tell the numbers apart, but no fewer than six."""
    for digits in range(6, 18):
        texts = [f"{number:.{digits}g}" for number in numbers]
        if len(set(texts)) == len(texts):
            break
    return texts


def summarize(state: State) -> ModelSummary:
    """The pair counts must have caught up."""
    schema, pairs, names = state.schema, state.pairs, state.schema.names
    relevance = information(pairs.store, np.arange(len(names)), pairs.clock).nats.tolist()
    features = []
    for feature, nats in zip(schema.features, relevance, strict=True):
        kind = "text" if feature.code_lane >= 0 else "boolean" if feature.is_boolean else "number"
        features.append(
            FeatureSummary(feature.name, kind, state_names(schema, feature.main), list(feature.codes), nats)
        )

    members = members_of(state)
    strengths = _edge_strengths(state, members)
    networks = [
        NetworkSummary(
            parents=structure_of(network, names),
            strengths={
                (names[p], names[c]): strengths[c, p] for c, parents, _ in network.families for p in parents
            },
            superparents=tuple(names[s] for s in network.superparents),
            class_children=tuple(
                names[family.child] for family in network.families if family.has_class_parent
            ),
            class_parents=tuple(names[p] for p in network.class_parents),
            n_bins=network.n_bins or schema.n_bins,
        )
        for network in members
    ]
    classes = {}
    if state.n_rows:
        weights = state_weights(state.store, state.store.index[TableKey(())], state.n_rows)[0, 0]
        classes = dict(zip(schema.classes, weights[schema.class_order].tolist(), strict=True))
    return ModelSummary(
        n_rows=state.n_rows,
        n_bytes=state.n_bytes,
        classes=classes,
        features=sorted(features, key=lambda feature: -round(feature.information, 11)),
        networks=networks,
        events=list(state.events),
        n_restructurings=state.n_restructurings,
        notices=list(state.budget.notices),
    )


def _edge_strengths(state: State, networks: list[Network]) -> dict[tuple[int, int], float]:
    """From the pair counts, or from a dense table of the model's own; 0 where there is neither."""
    edges = list(
        {(f.child, parent) for network in networks for f in network.families for parent in f.parents}
    )
    features = state.schema.features
    keys = [TableKey((features[child].main,), (features[parent].main,)) for child, parent in edges]
    nats = np.zeros(len(edges))
    for store in (state.store, state.pairs.store):
        tables = store.twins(keys)
        usable = np.flatnonzero(tables >= 0)
        is_dense = store.tables.layout["is_sparse"][tables[usable]] == 0
        usable = usable[is_dense & (store.is_parent[tables[usable]].sum(axis=1) == 1)]
        nats[usable] = information(store, tables[usable], state.n_rows).nats
    return dict(zip(edges, nats.tolist(), strict=True))
