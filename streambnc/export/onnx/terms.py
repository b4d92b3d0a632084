"""States to probabilities. Each term is a table of what it adds to the classes' log scores.

A large table lists only the cells that have had rows. In a network, the others follow from the term with
one parent fewer, and from the parents' own count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate, zip_longest
from typing import Any

import numpy as np

from streambnc.export.errors import ExportError
from streambnc.export.nodes import CELLS_PER_MIB
from streambnc.export.onnx.graph import DOUBLE, INT, Graph
from streambnc.export.view import MISSING, View
from streambnc.scoring.terms import in_cells

# A table is listed once it has so many cells more than twice those that have had rows.
_SPARE_CELLS = 1024
# Rows are scored in parts of about so many numbers, so that a large batch takes little memory.
_PART_SIZE = 2**19


class Terms:
    """The terms' tables, as one array whose first row is zeros."""

    def __init__(self, view: View, max_size: float) -> None:
        self.view, self.rows, self.n_rows = view, [np.zeros((1, len(view.schema.classes)))], 1
        self.networks = view.members[:1] if view.is_additive else sorted({*view.members, *view.fallbacks})
        self._dense = view.state.scorer.dense_terms(view.state)
        # The cells of each listed term, and None for a whole one.
        self.cells: dict[int, np.ndarray | None] = {}
        # For each network, terms whose rows add up; each with the term that replaces it if known, or -1.
        if view.is_additive:
            self.sums = [[(self._added(term), -1) for term in range(len(view.terms))]]
        else:
            self.sums = [[e for t in view.leaves(n) for e in self._chain(t)] for n in self.networks]
        self.whole = [term for term, cells in self.cells.items() if cells is None]
        self.listed = [term for term, cells in self.cells.items() if cells is not None]
        self._check_size(max_size)

    def _added(self, term: int) -> int:
        if term not in self.cells:
            state, variables, self.cells[term] = self.view.state, self.view.terms[term].variables, None
            if len(variables) > 1 and self._size(term) > _SPARE_CELLS and term not in self._dense:
                key = state.store.keys[table := state.index.term_rows["table"][term]]
                cells = state.store.cells(table, state.n_rows)[0]
                if self._size(term) > _SPARE_CELLS + 2 * len(cells):
                    self.cells[term] = cells[:, [(key.children + key.parents).index(v) for v in variables]]
        return term

    def _base(self, term: int) -> int | None:
        shorter = int(self.view.index.term_rows["shorter"][term])
        return None if self.view.is_additive or shorter == len(self.view.terms) else shorter

    def _chain(self, term: int, longer: int = -1) -> list[tuple[int, int]]:
        """With backoff, a listed term is a step from its base. Otherwise the base is for a missing parent."""
        if self.cells[self._added(term)] is None or (base := self._base(term)) is None:
            return [(term, longer)]
        return [(term, longer), *self._chain(base, -1 if self.view.state.rules.backoff else term)]

    def _shape(self, term: int) -> list[int]:
        return [self.view.n_seen[v] + 1 for v in self.view.terms[term].variables]

    def _size(self, term: int) -> int:
        return math.prod(self._shape(term))

    def _check_size(self, max_size: float) -> None:
        view, n_classes = self.view, len(self.view.schema.classes)
        sizes = {t: self._size(t) if cells is None else 2 * len(cells) for t, cells in self.cells.items()}
        if (total := sum(sizes.values()) * n_classes / CELLS_PER_MIB) > max_size:
            largest = view.terms[max(sizes, key=sizes.__getitem__)]
            raise ExportError(
                f"the export needs {total:,.1f} MiB, over its max_size of {max_size:g}. Its largest table is "
                f"over {', '.join(repr(view.feature_name(v)) for v in largest.variables)}"
            )

    def _stored(self, values: np.ndarray) -> np.ndarray:
        """The rows that these get."""
        self.rows.append(values.reshape(-1, values.shape[-1]))
        start, self.n_rows = self.n_rows, self.n_rows + len(self.rows[-1])
        return np.arange(start, self.n_rows)

    def _tabulated(self, term: int) -> int:
        """Its first row."""
        axes = {
            v: np.append(np.arange(self.view.n_seen[v]), MISSING) for v in self.view.terms[term].variables
        }
        return self._stored(self.view.table(term, axes, scored=True))[0]

    def _listing(self, term: int, first_key: int) -> tuple[Any, ...]:
        """The row for any other cell; the keys and rows of the parents' states; and those of the cells."""
        view, cells, shape = self.view, self.cells[term], self._shape(term)
        assert cells is not None
        n_seen, keys_of = np.subtract(shape, 1), partial(np.ravel_multi_index, dims=shape)
        cells = cells[(cells[:, :-1] < n_seen[:-1]).all(axis=1)]
        cells = cells[np.lexsort(cells.T[::-1])]
        if view.is_additive or view.terms[term].child < 0:
            contexts, other = cells[:0], _first_unlisted(cells[cells[:, -1] < n_seen[-1]], n_seen)
        else:  # each with the first state of the child that it has not had
            _, starts, groups = np.unique(cells[:, :-1], axis=0, return_index=True, return_inverse=True)
            contexts, is_next = cells[starts], cells[:, -1] == np.arange(len(cells)) - starts[groups]
            contexts[:, -1] = np.minimum(np.bincount(groups, is_next), n_seen[-1])
            other = np.append(_first_unlisted(contexts[:, :-1], n_seen[:-1]), 0)
        cells = cells[cells[:, -1] < n_seen[-1]]
        asked = np.vstack([other, contexts, cells])
        values_of = partial(
            in_cells,
            view.state.scorer.contributions,
            view.state,
            variables=view.terms[term].variables,
            cells=np.where(asked < n_seen, asked, MISSING),
        )
        values = values_of(term)
        if view.state.rules.backoff and (base := self._base(term)) is not None:
            values -= values_of(base)
        rows, n = self._stored(values[:, view.schema.class_order]), 1 + len(contexts)
        contexts[:, -1] = 0
        return rows[0], first_key + keys_of(contexts.T), rows[1:n], first_key + keys_of(cells.T), rows[n:]

    def _keys(self, states: Any, terms: list[int], first_keys: list[int]) -> Any:
        """Rows by terms: the place of each row's cell."""
        strides = [accumulate(self._shape(t)[:0:-1], int.__mul__, initial=1) for t in terms]
        places = zip(self._axes(terms), zip_longest(*strides, fillvalue=0), strict=True)
        return reduce(states.graph.Add, [states.take(v, 1) * stride for v, stride in places], first_keys)

    def _axes(self, terms: list[int]) -> list[tuple[int, ...]]:
        return _by_place([self.view.terms[term].variables[::-1] for term in terms])

    def _scores(self, graph: Graph, states: Any, is_known: Any) -> Any:
        """Rows by networks by classes."""
        rows = [self._keys(states, self.whole, list(map(self._tabulated, self.whole)))]
        if self.listed:
            first_keys = list(accumulate(map(self._size, self.listed[:-1]), initial=0))
            others, *lists = zip(*map(self._listing, self.listed, first_keys), strict=True)
            contexts, of_contexts, cells, of_cells = map(np.concatenate, lists)
            keys, axes = self._keys(states, self.listed, first_keys), self._axes(self.listed)
            of_context = (keys - states.take(axes[0], 1)).looked_up_in(contexts, of_contexts)
            has_cell = _all_of(is_known, axes)
            found = graph.Max(graph.Max(keys.looked_up_in(cells, of_cells), of_context), others)
            rows.append(graph.Where(has_cell, found, 0))
        rows.append(states.take([-1], 1))
        place = {term: i for i, term in enumerate([*self.whole, *self.listed])} | {-1: -1}
        own, longer = (np.array(_by_place([[place[e[i]] for e in s] for s in self.sums])).T for i in (0, 1))
        chosen = graph.Concat(*rows, axis=1).take(own, 1)
        if (longer >= 0).any():
            is_replaced = has_cell.take(np.maximum(longer - len(self.whole), 0), 1) & (longer >= 0)
            chosen = graph.Where(is_replaced, 0, chosen)
        return graph.Gather(np.concatenate(self.rows), chosen).sum(2)

    def _probabilities(self, graph: Graph, states: Any) -> Any:
        view, is_known = self.view, states < [*self.view.n_seen, 1]
        scores = self._scores(graph, states, is_known)
        if view.votes:  # a tie goes to the first class
            is_best = scores > graph.ReduceMax(scores, [2]) - 1e-12
            best = graph.ArgMax(is_best.to(DOUBLE), axis=2)
            chances = graph.Equal(best, np.arange(len(view.schema.classes))).to(DOUBLE)
        else:
            chances = graph.Softmax(scores)
        # A network answers if its superparents are known; a fallback, only if none before it has.
        answers = _all_of(is_known, _by_place([view.superparents(n) for n in self.networks]))
        is_first = graph.CumSum(answers.to(INT), 1, exclusive=1) < 1
        answers = answers & (is_first | [network not in view.fallbacks for network in self.networks])
        sizes = graph.ReduceLogSumExp(scores, [2], keepdims=0) if view.sums_joints else 0.0
        chances = (chances * graph.Softmax(graph.Where(answers, sizes, -1e300)).with_axis()).sum(1)
        if view.caution:
            share, frequencies = view.caution
            chances = chances * (1 - share) + share * frequencies[view.schema.class_order]
        return chances

    def probabilities(self, graph: Graph, states: Any) -> Any:
        """Rows by classes. An added variable, always known, pads short lists, and an added row any batch."""
        size = len(self.sums) * max(map(len, self.sums)) * (len(self.view.schema.classes) + 4)
        parts = graph.SplitToSequence(graph.Pad(states, [0, 0, 1, 1]), _PART_SIZE // size + 1)
        body = graph.body(partial(self._probabilities, graph), [INT], DOUBLE)
        return graph.Slice(graph.ConcatFromSequence(graph.SequenceMap(parts, body=body), axis=0), [0], [-1])


def _by_place(lists: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """The first of each list, then the second, and so on; -1 where one has ended."""
    return list(zip_longest(*lists, fillvalue=-1)) or [(-1,) * len(lists)]


def _all_of(is_known: Any, places: list[tuple[int, ...]]) -> Any:
    return reduce(is_known.graph.And, [is_known.take(variables, 1) for variables in places])


def _first_unlisted(cells: np.ndarray, n_seen: np.ndarray) -> np.ndarray:
    """The first states that sorted cells lack, if they lack any."""
    shape = np.maximum(n_seen, 1).tolist()
    n_leading = (np.ravel_multi_index(tuple(cells.T), shape) == np.arange(len(cells))).sum()
    return np.array(np.unravel_index(n_leading % math.prod(shape), shape))
