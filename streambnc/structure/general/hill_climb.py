"""pgmpy's hill climbing, on a score of ours."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import pandas as pd
from pgmpy.base import DAG
from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch
from pgmpy.structure_score import BaseStructureScore

from streambnc.structure.general.graphs import Constraints, Graph, edges_of
from streambnc.structure.general.scores import Score

# The nodes squared that one search may spend on further climbs, since that is what a step costs.
_RETRY_WORK = 1000


class _PgmpyScore(BaseStructureScore):
    def __init__(self, counted: Score) -> None:
        # The base class's constructor would want the rows.
        self.counted = counted

    def local_score(self, variable: int, parents: Sequence[int]) -> float:
        return self.counted.of_family(variable, parents)


def placeholder(n_nodes: int) -> pd.DataFrame:
    """pgmpy's searches take the nodes from a frame, but read the rows only through the score or the test."""
    return pd.DataFrame([[0] * n_nodes, [1] * n_nodes])


def hill_climb(score: Score, constraints: Constraints, starts: Iterable[Graph]) -> Graph:
    """The best summit from any of `starts`, the earliest if they tie.

    A climb that turns a collider's edges outwards must join its parents too, and no single step undoes
    that. So each corner of a triangle is then tried with all its edges turned inwards.
    """
    best = max((_climb(score, constraints, start) for start in dict.fromkeys(starts)), key=score.of_graph)
    tried: set[int] = set()
    for _ in range(_RETRY_WORK // constraints.n_nodes**2):
        corner = min(_corners(best) - tried, default=None)
        if corner is None:
            break
        tried.add(corner)
        turned = constraints.graph((c, p) if p == corner else (p, c) for p, c in edges_of(best))
        if turned == best:
            continue
        summit = _climb(score, constraints, turned)
        if score.of_graph(summit) > score.of_graph(best) + 1e-4:
            best, tried = summit, {corner}
    return best


def _corners(graph: Graph) -> set[int]:
    """The nodes of each triangle, but for the one that both others point to."""
    return {
        node
        for parents in graph
        for pair in itertools.permutations(parents, 2)
        if pair[0] in graph[pair[1]]
        for node in pair
    }


def _climb(score: Score, constraints: Constraints, start: Graph) -> Graph:
    nodes = range(constraints.n_nodes)
    start_dag = DAG(edges_of(start))
    start_dag.add_nodes_from(nodes)
    search = HillClimbSearch(
        scoring_method=_PgmpyScore(score),
        start_dag=start_dag,
        # Every step raises the score, so none can recur, and a tabu list would only forbid good steps.
        tabu_length=0,
        max_indegree=constraints.max_parents,
        expert_knowledge=ExpertKnowledge(sorted(constraints.forbidden), sorted(constraints.required)),
        return_type="dag",
        show_progress=False,
    )
    summit = search.fit(placeholder(len(nodes))).causal_graph_
    return tuple(tuple(sorted(summit.predecessors(node))) for node in nodes)
