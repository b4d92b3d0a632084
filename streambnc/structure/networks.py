"""What a structure function returns. Features are named by their index in the schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple, TypeVar

from streambnc._kernels import records

Node = TypeVar("Node")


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
