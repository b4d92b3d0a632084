"""Directed acyclic graphs, and the limits that a user sets on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from streambnc.structure.networks import with_ancestors

# (parent, child)
Edge = tuple[int, int]
# Each node's parents, sorted.
Graph = tuple[tuple[int, ...], ...]


def edges_of(graph: Graph) -> list[Edge]:
    return [(parent, child) for child, parents in enumerate(graph) for parent in parents]


@dataclass(frozen=True)
class Constraints:
    n_nodes: int
    max_parents: int
    required: frozenset[Edge] = frozenset()
    forbidden: frozenset[Edge] = frozenset()

    def graph(self, edges: Iterable[Edge]) -> Graph:
        """The required edges, then each of `edges` that is allowed, finds room and closes no cycle."""
        parents: dict[int, set[int]] = {node: set() for node in range(self.n_nodes)}
        for parent, child in self.required:
            parents[child].add(parent)
        for parent, child in edges:
            is_allowed = (parent, child) not in self.forbidden and len(parents[child]) < self.max_parents
            if is_allowed and child not in with_ancestors([parent], parents):
                parents[child].add(parent)
        return tuple(tuple(sorted(family)) for family in parents.values())
