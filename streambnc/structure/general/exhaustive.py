"""The best of all graphs on a few nodes.

pgmpy's ExhaustiveSearch builds each of the 2²⁰ sets of edges on five nodes. Every acyclic graph follows
some order of its nodes, and given the order each node picks its parents alone, so 120 orders cover them all.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from streambnc.structure.general.graphs import Constraints, Graph
from streambnc.structure.general.scores import Score

MAX_NODES = 5


def exhaustive(score: Score, constraints: Constraints) -> Graph:
    """A tie goes to the first order, and to the fewest parents."""
    nodes = range(constraints.n_nodes)
    graphs = (
        tuple(_best_parents(score, constraints, child, order[: order.index(child)]) for child in nodes)
        for order in itertools.permutations(nodes)
        if all(order.index(parent) < order.index(child) for parent, child in constraints.required)
    )
    return max(graphs, key=score.of_graph)


def _best_parents(
    score: Score, constraints: Constraints, child: int, earlier: Sequence[int]
) -> tuple[int, ...]:
    required = [node for node in earlier if (node, child) in constraints.required]
    free = [
        node
        for node in sorted(earlier)
        if node not in required and (node, child) not in constraints.forbidden
    ]
    choices = (
        tuple(sorted([*required, *others]))
        for n_others in range(max(min(constraints.max_parents - len(required), len(free)), 0) + 1)
        for others in itertools.combinations(free, n_others)
    )
    return max(choices, key=partial(score.of_family, child))
