"""The learned rows that agree with some evidence, and those that come nearest to it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streambnc.counts.information import information, state_weights
from streambnc.counts.store import TableKey
from streambnc.encoding.word_cells import with_words, word_codes
from streambnc.engine import WEIGHT_COLUMN, Block, State, score_cells
from streambnc.export.view import CLASS, MISSING
from streambnc.inspection.trials import columns_of

# A number that so many rows have is matched exactly, and any other by its bin.
_COMMON_NUMBER = 100
_N_SEARCHED, _MOST_CELLS = 20_000, 4_000_000
_N_NEAREST, _MOST_TRIED = 50, 500
# Numbers this far apart, as a share of their bins, differ as much as two categories do.
_FAR = 0.4

# In place of a variable: the row must have the word with this code.
WORD = -2
# What a word that a row lacks adds to its distance, in nats.
_WORD_DISTANCE = 0.01


class Condition(NamedTuple):
    variable: int
    # The engine's code of the state, or MISSING. For the class, its code.
    code: int
    # If not None, the number that a row must have within that state.
    number: float | None = None


def narrowed(state: State, condition: Condition, number: float) -> Condition:
    """To the number itself, if it shares its bin and is common enough to be asked about alone."""
    variable = state.schema.variables[condition.variable]
    if variable.bins.values is not None:
        return condition
    numbers, weights = state.history.numbers(state.schema.features[variable.feature].number_column)
    is_common = weights[numbers == number].sum() >= _COMMON_NUMBER * state.unit_weight
    return condition._replace(number=number) if is_common else condition


def matching_counts(state: State, conditions: Sequence[Condition], asked: int) -> np.ndarray:
    """For each code of `asked`, the rows that meet the conditions, as forgetting has left them.

    A table over just these variables may reach further back than the replay buffer does.
    """
    counts, tabled = _from_buffer(state, conditions, asked), _from_table(state, conditions, asked)
    return (tabled if tabled is not None and tabled.sum() > counts.sum() else counts) / state.unit_weight


def _n_codes(state: State, variable: int) -> int:
    return state.schema.class_capacity if variable == CLASS else int(state.schema.sizes[variable])


def _has_word(state: State, code: int, cells: np.ndarray) -> np.ndarray:
    return (cells[list(state.schema.words.columns)] == code).any(axis=0)


def _meets(state: State, condition: Condition, block: Block) -> np.ndarray:
    (variable, code, number), cells = condition, block.cells
    if variable == WORD:
        return _has_word(state, code, cells)
    if number is not None:
        return cells[state.schema.grids.variables["number_column"][variable]] == number
    return (block.labels if variable == CLASS else block.states[variable]) == code


def _from_buffer(state: State, conditions: Sequence[Condition], asked: int) -> np.ndarray:
    history, counts = state.history, np.zeros(_n_codes(state, asked))
    needed = {asked, *(each.variable for each in conditions)} - {CLASS}
    needs_cells = WORD in needed or any(each.number is not None for each in conditions)
    variables = None if needs_cells else np.array(sorted(needed), np.int64)
    for first, block in history.blocks(history.start(state.n_rows), state.n_rows, variables):
        codes = block.labels if asked == CLASS else block.states[asked]
        is_met = codes >= 0
        for condition in conditions:
            is_met &= _meets(state, condition, block)
        rows = np.flatnonzero(is_met)
        weights = block.weights[rows] * np.exp2((first + rows + 1 - state.n_rows) / history.half_life)
        counts += np.bincount(codes[rows], weights, len(counts))
    return counts


def _from_table(state: State, conditions: Sequence[Condition], asked: int) -> np.ndarray | None:
    if any(each.code == MISSING or each.number is not None for each in conditions):
        return None
    fixed = {each.variable: each.code for each in conditions}
    if WORD in fixed:
        is_tabled = asked == CLASS and len(conditions) == 1
        return state.words.of(np.array([fixed[WORD]]), 2).at(state.n_rows)[0, 0] if is_tabled else None
    wanted = TableKey(tuple({asked, *fixed} - {CLASS}))
    for store, clock in ((state.pairs.store, state.pairs.clock), (state.store, state.n_rows)):
        table = int(store.twins([wanted])[0])
        if table >= 0 and store.is_dense(table):
            children, parents = store.keys[table]
            axes = [*reversed(children + parents), CLASS]
            counts = state_weights(store, table, clock).reshape([_n_codes(state, v) for v in axes])
            counts = counts[tuple(fixed.get(v, slice(None)) for v in axes)]
            return counts.sum(axis=1) if counts.ndim == 2 else counts
    return None


def mean_prediction(
    state: State, conditions: Sequence[Condition], given: Mapping[Hashable, Any]
) -> np.ndarray | None:
    """The model's mean answer on the nearest rows, once they have the `given` values.

    This sums over the other features as they go with the evidence in the data. None if too few rows are held.
    """
    schema = state.schema
    rows = state.history.sample(min(_N_SEARCHED, _MOST_CELLS // schema.n_columns))
    if rows.shape[1] < min(_N_NEAREST, state.n_rows, state.history.span):
        return None
    distances = _distances(state, conditions, rows)
    # Rows at the last distance that is needed all stand in for the few that are.
    reach = np.sort(distances)[:_N_NEAREST][-1]
    nearer, level = np.flatnonzero(distances < reach), np.flatnonzero(distances == reach)
    level = np.random.default_rng(0).permutation(level)[:_MOST_TRIED]
    shares = np.append(np.ones(len(nearer)), np.full(len(level), (_N_NEAREST - len(nearer)) / len(level)))
    rows = rows[:, np.append(nearer, level)]
    cells = np.array(schema.row_cells({name: value for name, value in given.items() if value is not None}))
    for name in given.keys() & schema.by_name.keys():
        columns = columns_of(schema.by_name[name])
        rows[columns] = cells[columns, None]
    if schema.words.codes and given.keys() - schema.by_name.keys():
        is_replaced = np.array([*(name in given for name, _ in schema.words.codes), False])
        theirs, ours = word_codes(schema, rows), word_codes(schema, cells[:, None])
        codes = np.vstack([np.where(is_replaced[theirs], -1, theirs), np.repeat(ours, rows.shape[1], axis=1)])
        rows = with_words(schema, rows, codes)
    return np.average(score_cells(state, rows), axis=0, weights=shares * rows[WEIGHT_COLUMN])


def _distances(state: State, conditions: Sequence[Condition], cells: np.ndarray) -> np.ndarray:
    """A row is the farther, the more that the features in which it differs tell about the class."""
    schema, distances = state.schema, np.zeros(cells.shape[1])
    for word in (each for each in conditions if each.variable == WORD):
        distances += _WORD_DISTANCE * ~_has_word(state, word.code, cells)
    conditions = [each for each in conditions if each.variable != WORD]
    states = schema.states(cells, np.array([each.variable for each in conditions], np.int64))[0]
    features = np.array([schema.variables[each.variable].feature for each in conditions], np.int64)
    told = information(state.pairs.store, features, state.pairs.clock)
    # Less what chance gives, or an id would outweigh everything.
    nats = np.maximum(
        told.nats - told.freedom * state.unit_weight / (2 * np.maximum(told.weight, 1e-300)), 1e-4
    )
    for (variable, code, _), weight in zip(conditions, nats, strict=True):
        theirs, n_bins = states[variable], len(schema.variables[variable].bins)
        gaps = (theirs != code).astype(float)
        if 0 <= code < n_bins:
            is_number = (theirs >= 0) & (theirs < n_bins)
            gaps[is_number] = np.minimum(np.abs(theirs[is_number] - code) / (_FAR * n_bins), 1)
        distances += weight * gaps
    return distances
