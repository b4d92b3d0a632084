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
from streambnc.engine import Event, State, public_view
from streambnc.structure.networks import Network, Role

RARE_STATE, ABSENT_STATE = "(rare values)", "(missing)"
# The class frequencies count for so many rows in each state.
_BACKOFF = 8.0
# An id has this many values, or fewer if most rows have their own; and at most this share of its information
# holds for other rows.
_MANY_VALUES, _FEWEST_VALUES, _LASTING_SHARE = 100, 20, 0.05


@dataclass(frozen=True)
class FeatureSummary:
    name: Hashable
    # "number", "boolean" or "text". A feature with any category, or declared nominal, is text.
    kind: str
    # On the main bins: numbers or intervals, then categories and ABSENT_STATE, then any RARE_STATE.
    # Rare values are hidden, here and in `categories`.
    states: list[Any]
    categories: list[Hashable]
    # With the class, in nats.
    information: float
    # The log loss that it removes by itself from a row that is left out of the counts. Noise is below 0.
    gain: float
    is_id: bool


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
    # By their gain, and ids last.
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
    if levels := schema.levels(feature.name):
        ranks = np.arange(len(levels)) if bins.values is None else bins.values.astype(int)
        runs = np.split(ranks, ranks.searchsorted(bins.edges, "right"))[: len(bins)]
        names = [
            levels[run[0]] if len(run) == 1 else f"{levels[run[0]]} to {levels[run[-1]]}" for run in runs
        ]
    elif bins.values is not None:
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
            f"{'hash in ' * bins.is_hashed}({low}, {high}{']' if i < len(bins) - 1 else ')'}"
            for i, (low, high) in enumerate(pairwise(bounds))
        ]
    names += [ABSENT_STATE if category is None else category for category in feature.codes]
    return [*names, *([RARE_STATE] if feature.is_full else [])]


def _short_texts(numbers: list[float]) -> list[str]:
    """As few digits as tell the numbers apart, but no fewer than six."""
    for digits in range(6, 18):
        texts = [f"{number:.{digits}g}" for number in numbers]
        if len(set(texts)) == len(texts):
            break
    return texts


def class_weights(state: State) -> np.ndarray:
    """In the classes' sorted order."""
    weights = state_weights(state.store, state.store.index[TableKey(())], state.n_rows)[0, 0]
    return weights[state.schema.class_order]


def counts_of(state: State, feature: int) -> np.ndarray:
    """Rows, by the feature's main states and the sorted classes. The pair counts must have caught up."""
    weights = state_weights(state.pairs.store, feature, state.pairs.clock)[0]
    return weights[:, state.schema.class_order] / state.unit_weight


def gain_alone(counts: np.ndarray) -> float:
    """The log loss that a table of states by classes removes from each of its rows, when that is left out."""
    total, own = counts.sum(), np.minimum(counts, 1)
    prior = (counts.sum(axis=0) - own + 1) / (total - own + counts.shape[1])
    chances = (counts - own + _BACKOFF * prior) / (counts.sum(axis=1, keepdims=True) - own + _BACKOFF)
    return float((counts * np.log(chances / prior)).sum() / total) if total else 0.0


def summarize(state: State) -> ModelSummary:
    """The pair counts must have caught up."""
    schema, pairs, names = public_view(state, with_words=False).schema, state.pairs, state.schema.names
    relevance = information(pairs.store, np.arange(len(names)), pairs.clock).nats.tolist()
    classes = dict(zip(schema.classes, class_weights(state).tolist(), strict=True)) if state.n_rows else {}
    features = []
    for index, (feature, nats) in enumerate(zip(schema.features, relevance, strict=True)):
        categories = [*schema.levels(feature.name), *(each for each in feature.codes if each is not None)]
        kind = (
            "text"
            if categories or feature.number_column < 0
            else "boolean"
            if feature.is_boolean
            else "number"
        )
        counts = counts_of(state, index)
        gain, n_values = gain_alone(counts), len(feature.codes.keys() - {None})
        is_id = n_values >= min(max(counts.sum() / 2, _FEWEST_VALUES), _MANY_VALUES)
        is_id = bool(is_id and gain <= _LASTING_SHARE * nats)
        states = state_names(schema, feature.main)
        gain *= float(counts.sum()) * state.unit_weight / (sum(classes.values()) or 1)
        features.append(FeatureSummary(feature.name, kind, states, categories, nats, gain, is_id))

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
    return ModelSummary(
        n_rows=state.n_rows,
        n_bytes=state.n_bytes,
        classes=classes,
        features=sorted(features, key=lambda feature: (feature.is_id, -round(feature.gain, 11))),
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
        usable = usable[store.is_dense(tables[usable]) & (store.is_parent[tables[usable]].sum(axis=1) == 1)]
        nats[usable] = information(store, tables[usable], state.n_rows).nats
    return dict(zip(edges, nats.tolist(), strict=True))
