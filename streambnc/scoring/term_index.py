"""Networks as flat arrays for the kernels.

A *term* is one smoothed probability, read from one table. A family is a chain of terms, one for each
prefix of its parents, and families that begin alike share their terms.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from streambnc._kernels.records import GIVEN_CLASS, JOINT, NETWORK, OF_CLASS, TERM, WITHOUT_CLASS, Plan, Rules
from streambnc.counts.store import TableKey
from streambnc.structure.networks import Network, Role

# A wide ensemble has very many terms, and a named tuple's own constructor would be much of their cost.
_new = tuple.__new__


class Term(NamedTuple):
    kind: int
    # Variables. The child is -1 for the class.
    child: int
    parents: tuple[int, ...]

    @property
    def is_joint(self) -> bool:
        return self.kind == JOINT

    @property
    def has_class(self) -> bool:
        return self.kind != WITHOUT_CLASS

    @property
    def variables(self) -> tuple[int, ...]:
        return self.parents if self.child < 0 else (*self.parents, self.child)

    @property
    def table(self) -> TableKey:
        kind, child, parents = self
        if len(parents) > 1:
            parents = tuple(sorted(parents))
        return _new(TableKey, (parents, ()) if kind == JOINT else ((child,) if child >= 0 else (), parents))


CLASS_TERM = Term(OF_CLASS, -1, ())


@dataclass
class TermIndex:
    """The terms and tables that some networks need."""

    # The networks as they are scored: a family ends before its first table that was given up.
    networks: list[Network]
    terms: dict[Term, int]
    tables: list[TableKey]
    term_rows: np.ndarray
    network_rows: np.ndarray
    items: np.ndarray

    def leaves(self, network: int) -> np.ndarray:
        """The last term of the class's chain, then of each family's."""
        bounds = self.network_rows[network]
        return self.items[bounds["first_leaf"] : bounds["first_required"]]

    def plan(self, class_order: np.ndarray, rules: Rules) -> Plan:
        return Plan(self.term_rows, self.network_rows, self.items, class_order, rules)

    @cached_property
    def n_members(self) -> int:
        return int((self.network_rows["role"] == Role.MEMBER).sum())


def index_terms(
    networks: Sequence[Network],
    variable_of: Callable[[int, int | None], int],
    given_up: Collection[TableKey],
    rules: Rules,
) -> TermIndex:
    terms: dict[Term, int] = {}
    tables: dict[TableKey, int] = {}
    term_rows: list[tuple[int, int, int, int]] = []

    # A plain tuple finds its term too, and is much quicker to make.
    find: Callable[[Any], int | None] = terms.get

    def add(term: Term, shorter: int) -> int | None:
        if (table := term.table) in given_up:
            return None
        index = terms[term] = len(term_rows)
        term_rows.append((tables.setdefault(table, len(tables)), shorter, term[0], term[1]))
        return index

    def chain(kind: int, child: int, parents: tuple[int, ...]) -> tuple[int, int]:
        """The chain's last term, and how many parents it reaches."""
        depth = len(parents)
        while (last := find((kind, child, parents[:depth]))) is None and depth:
            depth -= 1
        if last is None:
            last = depth = -1
        while depth < len(parents):
            if (index := add(_new(Term, (kind, child, parents[: depth + 1])), last)) is None:
                break
            last, depth = index, depth + 1
        return last, depth

    scored, network_rows = [], []
    items: list[int] = []
    seen_through: dict[object, dict[int, int]] = {}
    for network in networks:
        variable = seen_through.setdefault((network.n_bins, network.grids), {})
        grids, unseen = dict(network.grids), (f.child for f in network.families if f.child not in variable)
        variable |= {f: variable_of(f, grids.get(f, network.n_bins)) for f in unseen}
        superparents = tuple(variable[s] for s in network.superparents)
        first, families = len(items), []
        # The textbook smooths the class and the superparents as one table.
        is_joint = bool(superparents) and not rules.backoff
        joint = find(term := Term(JOINT, -1, superparents)) if is_joint else None
        if is_joint and joint is None:
            joint = add(term, -1)
        if joint is None:
            leaf, depth = chain(OF_CLASS, -1, tuple(variable[p] for p in network.class_parents))
            items.append(leaf)
        else:
            items.append(joint)
            families, depth = list(network.families[: len(superparents)]), 0
        class_parents = network.class_parents[:depth]
        orphans = network.superparents if is_joint else ()
        for family in network.families[len(families) :]:
            child, parents, has_class_parent = family
            if parents == network.superparents and child not in orphans:
                given = superparents
            else:
                given = () if child in orphans else tuple(map(variable.__getitem__, parents))
            leaf, depth = chain(GIVEN_CLASS if has_class_parent else WITHOUT_CLASS, variable[child], given)
            items.append(leaf)
            families.append(family if depth == len(parents) else family._replace(parents=parents[:depth]))
        network_rows.append((first, len(items), len(items) + len(superparents), network.role))
        items.extend(superparents)
        scored.append(network._replace(families=tuple(families), class_parents=class_parents))

    # Shallow terms first: neighbours then never wait for each other's division.
    depths = np.array([len(parents) for _, _, parents in terms], np.int64)
    order = np.argsort(depths, kind="stable")
    by_depth = dict(zip(map(list(terms).__getitem__, order.tolist()), count(), strict=False))
    place = np.append(np.argsort(order), len(order))
    rows, flat_items = np.array(term_rows, TERM)[order], np.array(items, np.int64)
    rows["shorter"], bounds = place[rows["shorter"]], np.array(network_rows, NETWORK)
    for first, end, *_ in network_rows:
        flat_items[first:end] = place[flat_items[first:end]]
    return TermIndex(scored, by_depth, list(tables), rows, bounds, flat_items)
