"""Scores and tests from counts. pgmpy's own take neither weights nor missing values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from streambnc.structure.general.graphs import Graph
from streambnc.structure.sampled_rows import CLASS, Rows

# BDeu's equivalent sample size, as in pgmpy.
_IMAGINED_ROWS = 10
# Of graphs that fit equally well, this picks one in which the class is a parent rather than a child:
# a missing child is then summed out exactly.
_CLASS_PARENT_PENALTY = 1e-3


class Score:
    """BIC, BDeu or K2, plus `edge_prior` for each edge.

    A family is scored on the rows that have all its variables, by its gain over having no parents there.
    On complete rows that differs from the textbook's score by a constant.
    """

    def __init__(self, rows: Rows, name: str, edge_prior: float) -> None:
        self._rows, self._name, self._edge_prior = rows, name, edge_prior
        self._known: dict[tuple[int, tuple[int, ...]], float] = {}

    def of_graph(self, graph: Graph) -> float:
        return sum(self.of_family(child, parents) for child, parents in enumerate(graph))

    def of_family(self, child: int, parents: Sequence[int]) -> float:
        if not parents:
            return 0.0
        family = child, tuple(sorted(parents))
        if family not in self._known:
            prior = self._edge_prior - _CLASS_PARENT_PENALTY * (child == CLASS)
            # Rounding to a binary fraction makes sums exact, so that equivalent graphs tend to tie exactly.
            self._known[family] = round((self._gain(*family) + prior * len(parents)) * 2**20) / 2**20
        return self._known[family]

    def _gain(self, child: int, parents: tuple[int, ...]) -> float:
        rows = self._rows
        complete = rows.complete((child, *parents))
        weights, states, n_states = rows.weights[complete], rows.columns[child, complete], rows.sizes[child]
        contexts = rows.groups(parents, complete)
        n_contexts = math.prod(float(rows.sizes[parent]) for parent in parents)
        cells = _totals(rows.groups((*parents, child), complete), weights)
        alone = _totals(states, weights)
        with_parents = self._fit(cells, _totals(contexts, weights), n_states, n_contexts)
        return with_parents - self._fit(alone, alone.sum(keepdims=True), n_states, 1)

    def _fit(self, cells: np.ndarray, contexts: np.ndarray, n_states: int, n_contexts: float) -> float:
        """From the counts that are not zero, of the whole family and of its parents."""
        if self._name == "bic":
            likelihood = special.xlogy(cells, cells).sum() - special.xlogy(contexts, contexts).sum()
            return likelihood - math.log(max(cells.sum(), 2)) / 2 * n_contexts * (n_states - 1)
        prior = 1.0 if self._name == "k2" else _IMAGINED_ROWS / (n_contexts * n_states)
        return _log_rising(prior, cells) - _log_rising(prior * n_states, contexts)


def information(rows: Rows, first: int, second: int) -> float:
    """The mutual information of two variables in nats, rounded so that ties are exact."""
    complete = rows.complete((first, second))
    weights = rows.weights[complete]
    total, nats = weights.sum(), 0.0
    for sign, variables in (1, (first, second)), (-1, (first,)), (-1, (second,)):
        nats -= sign * special.entr(_totals(rows.groups(variables, complete), weights) / total).sum()
    return round(nats, 10)


def independence_p_value(rows: Rows, first: int, second: int, given: Sequence[int]) -> float:
    """Pearson's chi-squared test, summed over the contexts of `given`. Empty rows and columns drop out."""
    complete = rows.complete((first, second, *given))
    weights = rows.weights[complete]
    contexts = rows.groups(given, complete)
    in_context = np.bincount(contexts, weights)
    # Each row's part in the sum of observed² / expected.
    parts = weights * in_context[contexts]
    freedom = np.ones(len(in_context))
    for variable in first, second:
        groups = rows.groups((*given, variable), complete)
        margin = np.bincount(groups, weights)
        parts /= margin[groups]
        context_of = np.zeros(len(margin), np.int64)
        context_of[groups] = contexts
        freedom *= np.maximum(np.bincount(context_of[margin > 0], minlength=len(in_context)) - 1, 0)
    if not freedom.any():
        return 1.0
    cells = rows.groups((*given, first, second), complete)
    statistic = (parts * np.bincount(cells, weights)[cells]).sum() - weights.sum()
    return float(special.chdtrc(freedom.sum(), max(statistic, 0.0)))


def _totals(groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    totals = np.bincount(groups, weights)
    return totals[totals > 0]


def _log_rising(prior: float, counts: np.ndarray) -> float:
    return special.gammaln(counts + prior).sum() - len(counts) * math.lgamma(prior)
