"""What a structure function returns. Features are named by their index in the schema."""

from __future__ import annotations

import graphlib
from collections.abc import Hashable, Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypeVar

from streambnc._kernels import records

Node = TypeVar("Node")
# (parent, child)
NamedEdge = tuple[Hashable, Hashable]


class Role(IntEnum):
    MEMBER = records.MEMBER
    # Answers when no member can, because each lacks one of its superparents.
    FALLBACK = records.FALLBACK
    # Never answers. Each learned row adds to the loss of each of its leading runs of families.
    AUDITED = records.AUDITED
    # Never answers. It holds families that a scorer weighs and that fit no member.
    SPARE = records.SPARE


class Family(NamedTuple):
    child: int
    # Strongest first: smoothing falls back on the prefixes.
    parents: tuple[int, ...] = ()
    has_class_parent: bool = True


class Network(NamedTuple):
    families: tuple[Family, ...]
    # The network abstains when one of these is missing. Their families come first.
    superparents: tuple[int, ...] = ()
    class_parents: tuple[int, ...] = ()
    # The bins through which it sees numbers; None for the main ones.
    n_bins: int | None = None
    role: Role = Role.MEMBER
    # (feature, number of bins) for those that it sees otherwise.
    grids: tuple[tuple[int, int], ...] = ()

    @property
    def order(self) -> list[int]:
        return [family.child for family in self.families]

    @property
    def parents(self) -> dict[int, tuple[int, ...]]:
        return {family.child: family.parents for family in self.families}

    def edges(self, names: list[Hashable], target: Hashable) -> list[NamedEdge]:
        """The class is called `target`."""
        edges = [(names[parent], target) for parent in self.class_parents]
        for child, parents, has_class_parent in self.families:
            edges += [(target, names[child])] * has_class_parent
            edges += [(names[parent], names[child]) for parent in parents]
        return edges

    def renamed(self, index_of: list[int]) -> Network:
        """The same network over features that have other indices. Those that get -1 leave it."""

        def moved(features: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(index_of[feature] for feature in features if index_of[feature] >= 0)

        families = tuple(
            Family(index_of[child], moved(parents), classed)
            for child, parents, classed in self.families
            if index_of[child] >= 0
        )
        grids = tuple((index_of[feature], n_bins) for feature, n_bins in self.grids if index_of[feature] >= 0)
        return self._replace(
            grids=grids,
            families=families,
            superparents=moved(self.superparents),
            class_parents=moved(self.class_parents),
        )


NO_NETWORK = Network(())


def with_ancestors(nodes: Iterable[Node], parents: Mapping[Node, Iterable[Node]]) -> set[Node]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += parents.get(node, ())
    return found


def parents_by_child(edges: Iterable[tuple[Node, Node]]) -> dict[Node, tuple[Node, ...]]:
    parents: dict[Node, tuple[Node, ...]] = {}
    for parent, child in edges:
        parents[child] = (*parents.get(child, ()), parent)
    return parents


def refuse_cycles(edges: Iterable[NamedEdge], whose: str) -> None:
    try:
        graphlib.TopologicalSorter(parents_by_child(edges)).prepare()
    except graphlib.CycleError as cycle:
        raise ValueError(f"{whose} form a cycle: {' -> '.join(map(repr, cycle.args[1]))}") from None
