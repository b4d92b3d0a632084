"""From the engine's statistics to a graph search, and from its graph to a network."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from streambnc.structure.general.exhaustive import exhaustive
from streambnc.structure.general.graphs import Constraints, Edge, Graph
from streambnc.structure.general.scores import Score, information
from streambnc.structure.networks import Family, NamedEdge, Network
from streambnc.structure.sampled_rows import CLASS, Rows
from streambnc.structure.statistics import Sample, StructureStatistics

# Until the replay buffer has so many rows, a scheduled check keeps the graph, which starts as naive Bayes.
_FEWEST_ROWS = 100
_SAMPLE_ROWS, _SAMPLE_CELLS = 65_536, 2_000_000
# A guarded check takes a new graph only if the rows make it 20 times as likely.
_MARGIN = 3.0


@dataclass(frozen=True)
class Search:
    method: str
    score: str
    edge_prior: float
    significance: float
    max_parents: int
    max_features: int
    required: Sequence[NamedEdge]
    forbidden: Sequence[NamedEdge]
    # The class's name in those edges.
    target: Hashable


def general_network(stats: StructureStatistics, search: Search) -> Network:
    """A graph over the class and the searched features. The others stand alone."""
    n_rows = max(_FEWEST_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(len(stats.features), 1)))
    sample = stats.sample(n_rows)
    searched = _searched(stats, search)
    features = _without_idle(stats, search, sample, searched)
    node_of = {feature: node for node, feature in enumerate(features, 1)}
    by_name = {stats.names[feature]: node for feature, node in node_of.items()} | {search.target: CLASS}
    constraints = Constraints(
        len(features) + 1,
        search.max_parents,
        _nodes(search.required, by_name),
        _nodes(search.forbidden, by_name),
    )
    naive = constraints.graph((CLASS, node) for node in node_of.values())
    current = constraints.graph(_edges(stats.previous[0], node_of)) if stats.previous else naive
    rows = Rows.of(sample, features)

    graph = current
    is_called_for = features == searched or not stats.is_extra
    if features and is_called_for and len(rows) >= (2 if stats.is_explicit else _FEWEST_ROWS):
        score = Score(rows, search.score, search.edge_prior)
        # An explicit restructuring gives the batch model, which owes nothing to earlier graphs.
        found = _find(search, rows, score, constraints, naive if stats.is_explicit else current)
        if not stats.is_guarded or score.of_graph(found) > score.of_graph(current) + _MARGIN:
            graph = found

    network = _as_network(stats, rows, graph, features)
    others = [Family(feature, (), False) for feature in stats.features if feature not in node_of]
    return network._replace(families=(*network.families, *others))


def _find(search: Search, rows: Rows, score: Score, constraints: Constraints, start: Graph) -> Graph:
    if search.method == "exhaustive":
        return exhaustive(score, constraints)
    # pgmpy takes seconds to import.
    if search.method == "pc":
        from streambnc.structure.general.pc import pc

        return pc(rows, score, constraints, search.significance)
    from streambnc.structure.general.hill_climb import hill_climb

    # A graph found on few rows can be a poor start for many, so the empty one gets a climb too.
    return hill_climb(score, constraints, [start, constraints.graph(())])


def _searched(stats: StructureStatistics, search: Search) -> list[int]:
    """The most relevant features, and those of the required edges, in the order of their names."""
    incumbent = stats.incumbent(0)
    was_searched = set(incumbent.order[: search.max_features])
    ranked = stats.ranked([feature for feature in stats.ranked() if feature in was_searched])
    chosen = set(ranked[: search.max_features])
    named = {name for edge in search.required for name in edge}
    return [feature for feature in stats.features if feature in chosen or stats.names[feature] in named]


def _without_idle(
    stats: StructureStatistics, search: Search, sample: Sample, features: list[int]
) -> list[int]:
    """A scarce feature with no clear edge could only send the search another way."""
    if len(sample.labels) < _FEWEST_ROWS or not stats.is_scarce[features].any():
        return features
    score, nodes = Score(Rows.of(sample, features), search.score, search.edge_prior), range(len(features) + 1)
    return [
        feature
        for node, feature in enumerate(features, 1)
        if not stats.is_scarce[feature]
        or any(stats.names[feature] in edge for edge in search.required)
        or any(score.of_family(node, [other]) > _MARGIN for other in nodes if other != node)
    ]


def _nodes(edges: Iterable[NamedEdge], by_name: dict[Hashable, int]) -> frozenset[Edge]:
    """An edge waits until both its ends have been seen."""
    return frozenset(
        (by_name[parent], by_name[child]) for parent, child in edges if {parent, child} <= by_name.keys()
    )


def _edges(network: Network, node_of: dict[int, int]) -> list[Edge]:
    edges = [(node_of[parent], CLASS) for parent in network.class_parents if parent in node_of]
    for child, parents, has_class_parent in network.families:
        if child in node_of:
            edges += [(CLASS, node_of[child])] * has_class_parent
            edges += [(node_of[parent], node_of[child]) for parent in parents if parent in node_of]
    return edges


def _as_network(stats: StructureStatistics, rows: Rows, graph: Graph, features: list[int]) -> Network:
    """Parents come before their children, and each node's parents strongest first."""
    incumbent = stats.incumbent(0)
    held = {node: incumbent.parents.get(feature, ()) for node, feature in enumerate(features, 1)}
    held[CLASS] = incumbent.class_parents

    def parents_of(node: int) -> tuple[int, ...]:
        parents = [parent for parent in graph[node] if parent != CLASS]
        # Another order would need other tables for its prefixes.
        if {features[parent - 1] for parent in parents} == set(held[node]):
            return held[node]
        parents.sort(key=lambda parent: -information(rows, parent, node))
        return tuple(features[parent - 1] for parent in parents)

    order = TopologicalSorter(dict(enumerate(graph))).static_order()
    families = (
        Family(features[node - 1], parents_of(node), CLASS in graph[node]) for node in order if node != CLASS
    )
    return Network(tuple(families), class_parents=parents_of(CLASS))
