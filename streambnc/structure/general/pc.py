"""pgmpy's PC algorithm, on a chi-squared test of ours."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from pgmpy.causal_discovery import PC

from streambnc.structure.general.graphs import Constraints, Edge, Graph
from streambnc.structure.general.hill_climb import placeholder
from streambnc.structure.general.scores import Score, independence_p_value
from streambnc.structure.sampled_rows import Rows

# On dense data the tests grow as a power of the nodes, so they stop once so many rows have been read.
_WORK = 200_000_000
# A test's fixed cost, in rows.
_TEST_ROWS = 5000


def pc(rows: Rows, score: Score, constraints: Constraints, significance: float) -> Graph:
    """A test with fewer rows than degrees of freedom finds nearly anything independent, so it is not run.

    An edge that was spared a test stays if it raises `score`, or if it passed another and gives a node its
    first parent. A node that is left with too many parents keeps those that score best alone.
    """
    separated: set[frozenset[int]] = set()
    spared: set[frozenset[int]] = set()
    tested: set[frozenset[int]] = set()
    required = set(map(frozenset, constraints.required))
    n_tests_left = _WORK // (len(rows) + _TEST_ROWS)

    def separates(first: int, second: int, given: Sequence[int], significance_level: float) -> bool:
        nonlocal n_tests_left
        pair = frozenset((first, second))
        # pgmpy goes on asking about a pair after the first set that separates it.
        if pair in separated or pair in required:
            return False
        weight, of_pair = (rows.weights[rows.complete(each)].sum() for each in ((*pair, *given), [*pair]))
        if weight < of_pair / 2:  # what is given has too many gaps to explain the pair's dependence
            return False
        freedom = (rows.sizes[first] - 1) * (rows.sizes[second] - 1) * math.prod(rows.sizes[g] for g in given)
        if freedom > weight or (given and n_tests_left <= 0):
            spared.add(pair)
            return False
        n_tests_left -= 1
        tested.add(pair)
        if independence_p_value(rows, first, second, given) >= significance_level:
            separated.add(pair)
        return pair in separated

    search = PC(
        variant="stable",
        ci_test=separates,
        return_type="pdag",
        significance_level=significance,
        # Two nodes that are not joined are separated by the parents of one.
        max_cond_vars=constraints.max_parents,
        n_jobs=1,
        show_progress=False,
    )
    pattern = search.fit(placeholder(constraints.n_nodes)).causal_graph_
    # An undirected edge is listed both ways.
    arrows = {(int(parent), int(child)) for parent, child in pattern.edges()}
    for parent, child in sorted(arrows):
        if (parent, child) in constraints.forbidden or (child, parent) in constraints.required:
            arrows.discard((parent, child))
            if (child, parent) not in constraints.forbidden:
                arrows.add((child, parent))

    edges = _oriented(arrows, constraints.n_nodes)
    edges.sort(key=lambda edge: (frozenset(edge) in spared, -score.of_family(edge[1], edge[:1]), edge))
    kept = sorted(constraints.required)
    for parent, child in edges:
        others = [other for other, of in kept if of == child]
        if parent in others:
            continue
        pair = frozenset((parent, child))
        is_in_doubt = pair in spared and (bool(others) or pair not in tested)
        if not is_in_doubt or score.of_family(child, [*others, parent]) > score.of_family(child, others):
            kept.append((parent, child))
    return constraints.graph(kept)


def _oriented(arrows: set[Edge], n_nodes: int) -> list[Edge]:
    """Direct every edge, by taking off one childless node after another (Dor and Tarsi, 1992).

    Tests on real data can contradict each other. Then the node that does least harm goes, where pgmpy's
    `to_dag` would log a warning and might close a cycle. The class goes last, which makes it a parent.
    """
    neighbours: dict[int, set[int]] = {node: set() for node in range(n_nodes)}
    for first, second in arrows:
        neighbours[first].add(second)
        neighbours[second].add(first)

    def harm(node: int) -> tuple[int, int, int]:
        n_reversed = sum((other, node) not in arrows for other in neighbours[node])
        n_new_colliders = sum(
            (node, first) in arrows and second not in neighbours[first]
            for first, second in itertools.permutations(neighbours[node], 2)
        )
        return n_reversed, n_new_colliders, -node

    edges = []
    while neighbours:
        child = min(neighbours, key=harm)
        for parent in neighbours.pop(child):
            neighbours[parent].remove(child)
            edges.append((parent, child))
    return edges
