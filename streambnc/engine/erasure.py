"""Erasing a person: unlearning their rows, and dropping the values and cells that were theirs alone."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc._kernels.unlearning import UNLEARNED
from streambnc.counts.history import block_rows
from streambnc.counts.information import state_weights
from streambnc.counts.store import TableKey
from streambnc.encoding.alignment import by_kind
from streambnc.encoding.bins import CODE_GRID, Bins, exact_bins
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.schema import Feature, Schema, StateMaps
from streambnc.engine.codes import are_codes
from streambnc.engine.core import Engine
from streambnc.engine.eviction import keep_words
from streambnc.engine.state import State
from streambnc.engine.unlearning import comparable, differ, encoded, take_out
from streambnc.scoring.scorer import Change

_NOTHING = 1e-6  # of a row


class KnownRows(NamedTuple):
    """The person's rows as a join has them. Each was learned at its clock, or with -1 is not counted now."""

    frame: Frame
    labels: Labels
    weights: np.ndarray
    clocks: np.ndarray
    is_distinct: np.ndarray  # whether nobody else has an equal row


def erase(
    engine: Engine, name: Hashable, values: Collection[Hashable], known: KnownRows | None
) -> tuple[int, int]:
    """The person has any of `values` in that column. Returns how many rows and values have gone."""
    if not engine.n_rows:
        return 0, 0
    engine.prepare(to_learn=True)
    return engine.inspect(lambda state: _erase(engine, _Person(state.schema, name, values, known)))


class _Person:
    """What marks their rows among a schema's cells."""

    def __init__(
        self, schema: Schema, name: Hashable, values: Collection[Hashable], known: KnownRows | None
    ) -> None:
        self._schema, feature = schema, schema.by_name.get(name)
        rows = np.array([schema.row_cells({name: value}) for value in values if feature], float)
        columns = {feature.number_column, feature.code_column} - {-1} if feature and values else ()
        self.named = {column: rows[:, column] for column in columns}
        words = (word for value in values for word in schema.words_of({name: value}))
        self.words = [schema.words.codes.get(word, -1) for word in words if word[1] is not None]
        self.cells, self.clocks = np.empty((schema.n_columns, 0)), np.empty(0, np.int64)
        self._distinct: set[bytes] = set()
        if known is not None:
            _, self.cells, is_new = encoded(schema, by_kind(known.frame, schema), *known[1:3])
            self.clocks = np.where(self.cells[WEIGHT_COLUMN] > 0, known.clocks, -1)
            self._distinct = set(self._features(self.cells[:, known.is_distinct & ~is_new]))

    def owns(self, cells: np.ndarray, clocks: np.ndarray) -> np.ndarray:
        is_own, texts = np.full(len(clocks), bool(self.words)), cells[list(self._schema.words.columns)]
        for word in self.words:
            is_own &= (texts == word).any(axis=0)
        for column, wanted in self.named.items():
            is_own |= np.isin(cells[column], wanted)
        if self._distinct:  # an earlier version may hold the row at another clock, with another label
            is_own |= np.array([row in self._distinct for row in self._features(cells)], bool)
        _, here, there = np.intersect1d(clocks, self.clocks, return_indices=True)
        is_own[here] |= ~differ(self._schema, cells[:, here], self.cells[:, there]) & (clocks[here] >= 0)
        return np.asarray(is_own & (cells[WEIGHT_COLUMN] > 0))

    def _features(self, cells: np.ndarray) -> list[bytes]:
        return list(map(np.ndarray.tobytes, np.delete(comparable(self._schema, cells), LABEL_COLUMN, 0).T))


def _erase(engine: Engine, person: _Person) -> tuple[int, int]:
    draft = engine.state.draft()
    replay, n_columns, step = draft.history.replay, draft.schema.n_columns, block_rows(draft.schema)
    kept = draft.scorer.erase(draft, person.owns)
    # Of the rows that have left the buffer, the scorer or the join may still say what was counted.
    parts = [
        (cells[:, (is_old := (clocks >= 0) & (clocks < replay.first))], clocks[is_old])
        for cells, clocks in (kept, (person.cells, person.clocks))
    ]
    for first in range(replay.first, replay.end, step):
        clocks = np.arange(first, min(first + step, replay.end))
        cells = replay.read(first, first + len(clocks), n_columns)
        parts.append((cells[:, (is_own := person.owns(cells, clocks))], clocks[is_own]))
    cells = np.hstack([cells for cells, _ in parts])
    clocks, sources = np.unique(np.concatenate([clocks for _, clocks in parts]), return_index=True)
    rows = np.zeros(len(clocks), UNLEARNED)
    rows["weight"], rows["source"], rows["clock"] = cells[WEIGHT_COLUMN, sources], sources, clocks
    engine.state = draft
    take_out(engine, cells, rows)
    engine.ready()
    draft = engine.state.draft(of_schema=True)
    draft.pairs.catch_up(draft.n_rows)  # those of a window are counted afresh
    n_values = _drop_values(draft, person, np.hstack([cells, kept[0], person.cells]))
    engine.state = draft
    return max(len(rows), len(kept[1])), n_values


def _drop_values(state: State, person: _Person, cells: np.ndarray) -> int:
    """The named value, and those of `cells` that no row has any more."""
    schema, state_maps, code_maps, n_gone = state.schema, StateMaps(), {}, 0
    for index, feature in enumerate(schema.features):
        weights = state_weights(state.pairs.store, index, state.pairs.clock)[0].sum(axis=1)
        is_unused, bins = weights < _NOTHING * state.unit_weight, schema.variables[feature.main].bins
        find = partial(_are_theirs, person, cells)
        if feature.codes:
            codes = np.arange(len(feature.codes))
            is_gone = find(feature.code_column, codes, is_unused[len(bins) :][: len(codes)])
            is_gone &= codes != feature.codes.get(None, -1)
            if is_gone.any():
                code_maps[feature.code_column], moved = schema.forget_categories(feature, is_gone, False)
                state.history.replay.recode(feature.code_column, code_maps[feature.code_column])
                state_maps, n_gone = state_maps | moved, n_gone + int(is_gone.sum())
        if bins.values is not None and len(bins) and feature.name not in schema.ranks:
            is_gone = find(feature.number_column, bins.values, is_unused[: len(bins)])
            left = bins.values[~is_gone] if not is_gone.all() else np.zeros(1)
            if not np.array_equal(left, bins.values):
                _rebin(schema, feature.main, exact_bins(left), is_gone, state_maps)
                n_gone += int(is_gone.sum())
        elif CODE_GRID in feature.variables and feature.number_column in person.named:
            n_gone += _drop_code(state, feature, person.named[feature.number_column], state_maps)
    state.postponed = None
    state.follow_schema(Change(state_maps, code_maps=code_maps))
    return n_gone + _drop_words(state, person, cells)


def _are_theirs(
    person: _Person, cells: np.ndarray, column: int, values: np.ndarray, is_unused: np.ndarray
) -> np.ndarray:
    return np.isin(values, person.named.get(column, ())) | (np.isin(values, cells[column]) & is_unused)


def _drop_code(state: State, feature: Feature, numbers: np.ndarray, state_maps: StateMaps) -> int:
    """A number's own bin is emptied, and joins the stretches beside it. Returns 1 if anything has gone."""
    bins = state.schema.variables[variable := feature.variables[CODE_GRID]].bins
    is_gone = are_codes(bins) & np.isin(np.arange(len(bins)), bins.states_of(numbers))
    if not is_gone.any():
        return 0
    stays, table = are_codes(bins) & ~is_gone, state.store.twins([TableKey((variable,))])[0]
    left = bins.edges[~(is_gone[:-1] | is_gone[1:]) | stays[:-1] | stays[1:]]
    counted = state.store.cells(table, state.n_rows) if table >= 0 else (np.zeros((0, 1), int), np.zeros(0))
    weight = counted[1][np.isin(counted[0][:, 0], np.flatnonzero(is_gone))].sum()
    _rebin(state.schema, variable, replace(bins, edges=left, shares=0 * left), is_gone, state_maps)
    return int(len(left) < len(bins.edges) or weight > _NOTHING * state.unit_weight)


def _rebin(schema: Schema, variable: int, bins: Bins, is_gone: np.ndarray, state_maps: StateMaps) -> None:
    moved = schema.set_bins(variable, bins)[variable]
    moved[np.flatnonzero(is_gone)] = -1
    before = state_maps.get(variable)
    state_maps[variable] = moved if before is None else np.r_[moved, -1, -1][np.minimum(before, len(moved))]


def _drop_words(state: State, person: _Person, cells: np.ndarray) -> int:
    codes = np.arange(len(state.schema.words.codes))
    counts = state.words.counts[codes, 0].sum(axis=1) / state.unit_weight
    is_gone = np.isin(codes, cells[list(state.schema.words.columns)]) & (counts < _NOTHING)
    # Others may share each of several words. But in rows that have left the buffer, the rarest tells most.
    if min(person.words, default=-1) >= 0 and (len(person.words) == 1 or state.history.replay.first):
        is_gone[min(person.words, key=counts.__getitem__)] = True
    if is_gone.any():
        keep_words(state, codes[~is_gone])
    return int(is_gone.sum())
