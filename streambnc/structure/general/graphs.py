"""Directed acyclic graphs, and the limits that a user sets on them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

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
        parents: list[set[int]] = [set() for _ in range(self.n_nodes)]
        for parent, child in self.required:
            parents[child].add(parent)
        for parent, child in edges:
            is_allowed = (parent, child) not in self.forbidden and len(parents[child]) < self.max_parents
            if is_allowed and child not in _ancestry(parents, parent):
                parents[child].add(parent)
        return tuple(tuple(sorted(family)) for family in parents)


def _ancestry(parents: list[set[int]], node: int) -> set[int]:
    found, waiting = {node}, [node]
    while waiting:
        new = parents[waiting.pop()] - found
        found |= new
        waiting += new
    return found
