"""Rows like the learned ones, drawn from the counts; and how far each feature moves their odds."""

from __future__ import annotations

import numbers
from collections import defaultdict
from collections.abc import Hashable, Mapping
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from streambnc import protocol
from streambnc.counts.store import TableKey
from streambnc.encoding.frames import Column, read_frame
from streambnc.encoding.words import Packed
from streambnc.engine import Engine, frame_reasons
from streambnc.export.errors import ExportError
from streambnc.export.evidence import Condition, Part, Range, check_names, condition_of, read_given
from streambnc.export.view import CLASS, MISSING, View
from streambnc.inspection.summary import class_weights
from streambnc.scoring.terms import in_cells, term_values

# Corrections are fitted on at least so many rows, in so many rounds. Evidence picks among more.
_FEWEST_ROWS, _N_ROUNDS, _SURPLUS = 5000, 30, 4
# A feature whose chances would take more numbers than this is drawn without its parents.
_MOST_CHANCES = 20_000_000
_N_EXPLAINED = 2000


def sample(model: Any, n: int, given: Mapping[Any, Any], seed: int | None, target: Hashable) -> pd.DataFrame:
    if isinstance(n, bool) or not isinstance(n, numbers.Integral) or n < 0:
        raise ExportError(f"n must be a whole number, 0 or more, not {n!r}")
    engine, read = protocol.engine_of(model), read_given(model, given, target)
    columns, words = engine.inspect(lambda state: _Sampler(View(state), seed).rows(n, read, target))
    for text in sorted(engine.settings.text, key=str):
        columns[text] = pd.Series([" ".join(word for name, word in row if name == text) for row in words])
    columns[target] = columns.pop(target)
    return pd.DataFrame(columns)


def importances(engine: Engine) -> dict[Hashable, float]:
    if not engine.n_rows:
        return {}
    target = object()
    columns, words = engine.inspect(lambda state: _Sampler(View(state), 0).rows(_N_EXPLAINED, {}, target))
    frame = read_frame(pd.DataFrame(columns).drop(columns=target))
    frame.columns[Packed.WORDS] = Column(indices=np.arange(len(words)), values=words)
    dense, of_keys, names = frame_reasons(engine, frame, None)
    sizes = np.append(np.abs(dense).sum(axis=0), abs(of_keys).sum(axis=0)) / _N_EXPLAINED
    return dict(sorted(zip(names, sizes.tolist(), strict=True), key=lambda item: -item[1]))


class _Sampler:
    """Draws the class, and then each feature as the first plain network has it, given those before.

    Smoothing, and parents that the network takes for independent, would shift a feature's table with the
    class. So its chances are corrected, for each class and state, until the rows give that table back.
    """

    def __init__(self, view: View, seed: int | None) -> None:
        self.view, self.state, self.random = view, view.state, np.random.default_rng(seed)
        leaves = view.leaves(view.plain_members[0])
        parents = {
            view.terms[term].child: view.scope(term)[:-1] for term in leaves if view.terms[term].child >= 0
        }
        by_feature = {view.schema.variables[v].feature: v for v in view.variables(leaves)}
        self.variables = {
            each.name: by_feature.get(f, each.main) for f, each in enumerate(view.schema.features)
        }
        self.order = list(
            TopologicalSorter(dict.fromkeys(self.variables.values(), ()) | parents).static_order()
        )
        # A term has its say when the last of its variables is drawn.
        self.terms, place = defaultdict(list), {v: i for i, v in enumerate(self.order)}
        for term in leaves:
            if len(scope := view.scope(term)) > 1:
                self.terms[max(scope, key=place.__getitem__)].append(term)
        self.priors = class_weights(view.state)[np.argsort(view.schema.class_order)]
        self.corrections: dict[int, np.ndarray] = {}

    def rows(self, n: int, given: Mapping[Any, Any], target: Hashable) -> tuple[dict[Any, Any], list[Any]]:
        """Raw values by column, and each row's words."""
        view, variables = self.view, self.variables | {target: CLASS}
        for name in check_names(view.schema, given, target):
            raise ExportError(f"{name!r} is counted as words, which cannot be given for a sample")
        known = {
            variables[name]: condition_of(view, variables[name], name, value) for name, value in given.items()
        }
        states = self._states(max(n, _FEWEST_ROWS), {v: known[v] for v in known if v == CLASS})
        if known.keys() - {CLASS}:
            states = self._states(_SURPLUS * max(n, _FEWEST_ROWS), known)
        states = states[:, :n]
        columns = {name: self._values(v, states[v], known.get(v)) for name, v in variables.items()}
        return {name: pd.Series(each.tolist()) for name, each in columns.items()}, self._words(states[CLASS])

    def _states(self, n_rows: int, known: Mapping[int, Condition]) -> np.ndarray:
        """The engine's codes, by variables and rows. Evidence picks among the rows as they stand by then."""
        states = np.full((len(self.view.schema.variables) + 1, n_rows), MISSING, np.int32)
        for variable in (CLASS, *self.order):
            if variable == CLASS:
                chances, contexts = np.append(self.priors, 0)[None], np.zeros(n_rows, int)
            else:
                chances, contexts = self._chances(variable, states)
            if variable in known:
                chances = chances * known[variable].of(np.append(np.arange(chances.shape[1] - 1), MISSING))
            if not (weights := chances.sum(axis=1)[contexts]).any():
                raise ExportError("the model has no rows like those asked for")
            if variable in known:
                rows = self.random.choice(n_rows, n_rows, p=weights / weights.sum())
                states, contexts = states[:, rows], contexts[rows]
            drawn = self._draw(chances, contexts)
            states[variable] = np.where(drawn < chances.shape[1] - 1, drawn, MISSING)
        return states

    def _draw(self, chances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A column for each of these rows of chances."""
        sums = np.cumsum(chances, axis=1)
        sums = sums / np.maximum(sums[:, -1:], 1e-300) + np.arange(len(sums))[:, None]
        places = sums.ravel().searchsorted(rows + self.random.uniform(1e-9, 1 - 1e-9, len(rows)))
        return places % chances.shape[1]

    def _chances(self, variable: int, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Contexts by states, with missing last; and each row's context."""
        view, terms, n_states = self.view, self.terms[variable], self.view.n_seen[variable]
        others = sorted({v for term in terms for v in view.scope(term)} - {variable})
        contexts = states[CLASS]
        for other in others:
            contexts = np.unique(
                contexts * np.int64(view.size(other) + 1) + states[other], return_inverse=True
            )[1]
        if (int(contexts.max()) + 1) * n_states * len(self.priors) > _MOST_CHANCES:
            terms, contexts = [], states[CLASS]
        _, firsts, contexts, n_rows = np.unique(contexts, True, True, True)
        labels, chances = states[CLASS, firsts], np.ones((len(firsts), n_states + 1))
        for term in terms:
            scope = view.scope(term)
            cells = np.repeat(states[list(scope)][:, firsts].T, n_states, axis=0)
            cells[:, scope.index(variable)] = np.tile(np.arange(n_states), len(firsts))
            values = in_cells(term_values, self.state, term, scope, cells).reshape(len(firsts), n_states, -1)
            values = values[np.arange(len(firsts)), :, labels] + 1e-100
            chances[:, :-1] *= values / values.sum(axis=1, keepdims=True)

        def corrected() -> np.ndarray:
            scaled = chances * self.corrections[variable][labels]
            return scaled / scaled.sum(axis=1, keepdims=True)

        if variable not in self.corrections:
            wanted = self._table(variable)
            by_class = sparse.csr_array(
                (n_rows, (labels, np.arange(len(labels)))), (len(wanted), len(labels))
            )
            self.corrections[variable] = corrections = wanted.copy()
            for _ in range(_N_ROUNDS * bool(terms)):
                found = by_class @ corrected()
                corrections *= np.divide(wanted, found, out=np.ones_like(found), where=found > 0)
                corrections /= corrections.sum(axis=1, keepdims=True)
        return corrected(), contexts

    def _table(self, variable: int) -> np.ndarray:
        """For each class code, the variable's counts. The last are of rows that have no value to show."""
        state, n_states = self.state, self.view.n_seen[variable]
        store, clock = state.store, state.n_rows
        if (table := int(store.twins([TableKey((variable,))])[0])) < 0:
            store, clock = state.pairs.store, state.pairs.clock
            table = state.schema.variables[variable].feature
        cells, weights = store.cells(table, clock, by_class=True)
        counts: Any = np.zeros((len(self.priors), n_states + 1))
        np.add.at(counts, (cells[:, 1], np.minimum(cells[:, 0], n_states)), weights)
        if (offered := state.weight_offered(store, table)) > counts.sum() * (1 + 1e-9):
            counts[:, -1] += np.maximum(self.priors * offered / self.priors.sum() - counts.sum(axis=1), 0)
        return np.where(counts.any(axis=1)[:, None], counts, counts.sum(axis=0) if counts.any() else 1.0)

    def _values(self, variable: int, states: np.ndarray, known: Condition | None) -> np.ndarray:
        schema, values = self.view.schema, np.empty(len(states), object)
        if variable == CLASS:
            return _objects(list(schema.class_codes))[states]
        feature, bins = schema.features[schema.variables[variable].feature], schema.variables[variable].bins
        names = _objects([*self.view.states(variable)[: len(bins)], *feature.codes, None])
        parts = known.parts if known else [Part({}, None, Range(-np.inf, np.inf))]
        shares = np.array([Condition(variable, [part]).of(np.arange(len(names))) + 1e-30 for part in parts])
        picks = self._draw(shares.T, states % len(names))
        for i, (_, _, value) in enumerate(parts):
            rows = np.flatnonzero(picks == i)
            values[rows] = names[states[rows]] if isinstance(value, Range) else _objects([value])
            if isinstance(value, Range) and bins.values is None:
                rows = rows[(states[rows] >= 0) & (states[rows] < len(bins))]
                if levels := schema.levels(feature.name):
                    ranks = np.arange(len(levels))
                    fits = (bins.states_of(ranks) == np.arange(len(bins))[:, None]) & (
                        ranks.clip(*value) == ranks
                    )
                    values[rows] = _objects(levels)[self._draw(fits, states[rows])]
                else:
                    values[rows] = bins.numbers_within(states[rows], *value, self.random)
        return values

    def _words(self, labels: np.ndarray) -> list[tuple[Any, ...]]:
        """Each word comes by itself, as often as it has with the row's class."""
        words, found = list(self.view.schema.words.codes), [dict[Any, None]() for _ in labels]
        counts = self.state.words.at(self.state.n_rows)[: len(words), 0]
        for label in np.unique(labels) if words else ():
            rows, shares = (
                np.flatnonzero(labels == label),
                np.minimum(counts[:, label] / self.priors[label], 0.999),
            )
            codes = np.repeat(np.arange(len(words)), self.random.poisson(-np.log1p(-shares) * len(rows)))
            for row, code in zip(self.random.choice(rows, len(codes)).tolist(), codes.tolist(), strict=True):
                found[row][words[code]] = None
        return list(map(tuple, found))


def _objects(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))
