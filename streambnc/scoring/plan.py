"""Networks as flat arrays for the kernels.

A *term* is one smoothed probability, read from one table. A family is a chain of terms, one for each
prefix of its parents, and families that begin alike share their terms.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streambnc.counts.cells import SHALLOW_ARITY
from streambnc.counts.store import TableKey
from streambnc.structure.networks import Network, Role

# Kinds of term: P(x | parents, y), P(x | parents), P(y | parents), and P(y, superparents).
GIVEN_CLASS, WITHOUT_CLASS, OF_CLASS, JOINT = range(4)
# Columns of Plan.terms. A chain's first term has the number of terms as its SHORTER.
TABLE, SHORTER, KIND, CHILD = range(4)
# Columns of Plan.networks: bounds in Plan.items of its last terms, then of its superparents' variables.
FIRST_LEAF, FIRST_REQUIRED, END, ROLE = range(4)
COMBINERS = ("joint", "mean", "vote", "weights")
BY_JOINT, BY_MEAN, BY_VOTE, BY_WEIGHTS = range(4)


class Rules(NamedTuple):
    """How counts become probabilities."""

    combine: int = BY_MEAN
    # Added to each count of a term that does not back off.
    pseudo_count: float = 1.0
    # The weight of the shorter prefix, in rows. Zero turns back-off off.
    backoff: float = 0.0
    # The weight with which a table at a faster rate backs off to itself at the slowest.
    recent_backoff: float = 0.0


class Plan(NamedTuple):
    terms: np.ndarray
    networks: np.ndarray
    items: np.ndarray
    # Class codes, in the order of the sorted labels.
    class_order: np.ndarray
    # Learned weights, then their summed squared gradients: 2 by rate by (class, then all classes) by term.
    weights: np.ndarray
    losses: np.ndarray
    rules: Rules
    # How many leading terms are also read at the faster rates.
    n_recent: int


class Scratch(NamedTuple):
    by_term: np.ndarray
    by_class: np.ndarray
    places: np.ndarray


class Term(NamedTuple):
    kind: int
    # Variables. The child is -1 for the class.
    child: int
    parents: tuple[int, ...]

    @property
    def table(self) -> TableKey:
        if self.kind == JOINT:
            return TableKey(tuple(sorted(self.parents)))
        return TableKey((self.child,) if self.child >= 0 else (), tuple(sorted(self.parents)))


@dataclass
class Outline:
    """The terms and tables that some networks need."""

    # The networks as they are scored: a family ends before its first table that was given up.
    networks: list[Network]
    terms: dict[Term, int]
    tables: list[TableKey]
    term_rows: np.ndarray
    network_rows: np.ndarray
    items: np.ndarray
    n_recent: int

    def leaves(self, network: int) -> np.ndarray:
        """The last term of the class's chain, then of each family's."""
        return self.items[self.network_rows[network, FIRST_LEAF] : self.network_rows[network, FIRST_REQUIRED]]

    @property
    def n_members(self) -> int:
        return int((self.network_rows[:, ROLE] == Role.MEMBER).sum())


def outline(
    networks: Sequence[Network],
    variable_of: Callable[[int, int | None], int],
    given_up: Collection[TableKey],
    rules: Rules,
) -> Outline:
    terms: dict[Term, int] = {}
    tables: dict[TableKey, int] = {}
    term_rows: list[tuple[int, int, int, int]] = []

    def add(term: Term, shorter: int) -> int | None:
        index = terms.get(term)
        if index is None and (table := term.table) not in given_up:
            index = terms[term] = len(term_rows)
            term_rows.append((tables.setdefault(table, len(tables)), shorter, term.kind, term.child))
        return index

    def chain(kind: int, child: int, parents: tuple[int, ...]) -> tuple[int, int]:
        """The chain's last term, and how many parents it reaches."""
        if (whole := terms.get(Term(kind, child, parents))) is not None:
            return whole, len(parents)
        last = -1
        for depth in range(len(parents) + 1):
            index = add(Term(kind, child, parents[:depth]), last)
            if index is None:
                return last, depth - 1
            last = index
        return last, len(parents)

    scored, network_rows = [], []
    items: list[int] = []
    for network in networks:
        variable = {f.child: variable_of(f.child, network.n_bins) for f in network.families}
        superparents = tuple(variable[s] for s in network.superparents)
        first, families = len(items), []
        # The textbook smooths the class and the superparents as one table.
        is_joint = bool(superparents) and not rules.backoff
        joint = add(Term(JOINT, -1, superparents), -1) if is_joint else None
        if joint is None:
            leaf, depth = chain(OF_CLASS, -1, tuple(variable[p] for p in network.class_parents))
            items.append(leaf)
        else:
            items.append(joint)
            families, depth = list(network.families[: len(superparents)]), 0
        class_parents = network.class_parents[:depth]
        for family in network.families[len(families) :]:
            parents = () if is_joint and family.child in network.superparents else family.parents
            kind = GIVEN_CLASS if family.has_class_parent else WITHOUT_CLASS
            leaf, depth = chain(kind, variable[family.child], tuple(variable[p] for p in parents))
            items.append(leaf)
            families.append(
                family if depth == len(family.parents) else family._replace(parents=parents[:depth])
            )
        network_rows.append((first, len(items), len(items) + len(superparents), network.role))
        items.extend(superparents)
        scored.append(network._replace(families=tuple(families), class_parents=class_parents))

    # Shallow terms first: neighbours then never wait for each other's division.
    by_depth = sorted(terms, key=lambda term: len(term.parents))
    order = np.array([terms[term] for term in by_depth], np.int64)
    place = np.append(np.argsort(order), len(order))
    rows = np.array(term_rows, np.int64).reshape(-1, 4)[order]
    rows[:, SHORTER] = place[rows[:, SHORTER]]
    bounds, flat_items = np.array(network_rows, np.int64).reshape(-1, 4), np.array(items, np.int64)
    for first, end in bounds[:, [FIRST_LEAF, FIRST_REQUIRED]].tolist():
        flat_items[first:end] = place[flat_items[first:end]]
    n_recent = sum(len(term.parents) < SHALLOW_ARITY for term in terms)
    return Outline(
        scored, {term: i for i, term in enumerate(by_depth)}, list(tables), rows, bounds, flat_items, n_recent
    )


def new_scratch(plan: Plan, n_rates: int, n_variables: int) -> Scratch:
    n_classes, n_terms = len(plan.class_order), len(plan.terms)
    return Scratch(
        by_term=np.ones((2 + 2 * n_rates * n_classes, n_terms + 1)),
        by_class=np.zeros((4, max(n_classes, n_rates))),
        places=np.zeros((4, max(n_terms, n_variables, len(plan.items))), np.int64),
    )


def only_chain(plan: Plan, term: int) -> Plan:
    """A plan of just the chain that ends in `term`."""
    chain = [term]
    while plan.terms[chain[0], SHORTER] < len(plan.terms):
        chain.insert(0, plan.terms[chain[0], SHORTER])
    terms = plan.terms[chain]
    terms[:, SHORTER] = [len(chain), *range(len(chain) - 1)]
    weights = np.ascontiguousarray(plan.weights[..., chain]) if plan.weights.size else plan.weights
    n_recent = sum(int(link < plan.n_recent) for link in chain)
    return plan._replace(
        n_recent=n_recent, terms=terms, weights=weights, items=plan.items[:0], networks=plan.networks[:0]
    )
