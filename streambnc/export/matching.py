"""The learned rows that agree with some evidence, and those that come nearest to it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streambnc.counts.history import as_block
from streambnc.counts.information import information, state_weights
from streambnc.counts.store import TableKey
from streambnc.encoding.word_cells import with_words, word_codes
from streambnc.engine import WEIGHT_COLUMN, Block, State, score_cells
from streambnc.export.evidence import WORD, Choice, Condition
from streambnc.export.view import CLASS, MISSING
from streambnc.inspection.trials import columns_of
from streambnc.scoring.terms import prior_ratios

_N_SEARCHED, _MOST_CELLS = 20_000, 4_000_000
_N_NEAREST, _MOST_TRIED = 50, 500
# Numbers this far apart, as a share of their bins, differ as much as two categories do.
_FAR = 0.4

# What a word that a row lacks adds to its distance, in nats.
_WORD_DISTANCE = 0.01


class Matches(NamedTuple):
    """Sums over rows, as forgetting has left them, with an axis for the codes of each variable asked."""

    rows: np.ndarray
    weights: np.ndarray
    squared_weights: np.ndarray


def matching_rows(state: State, conditions: Sequence[Condition], asked: Sequence[int]) -> Matches:
    """A table over just these variables may reach further back than the buffer, but has only weights."""
    found, tabled = _from_buffer(state, conditions, asked), _from_table(state, conditions, asked)
    if tabled is None or tabled.sum() <= found.weights.sum() * (1 + 1e-9):
        return found
    rows, weights, squares = np.where(found.weights > 0, found, 1.0)
    unit = np.where(found.weights > 0, 1.0, state.unit_weight)
    return Matches(tabled * rows / weights / unit, tabled, tabled * squares / weights * unit)


def n_codes(state: State, variable: int) -> int:
    return state.schema.class_capacity if variable == CLASS else int(state.schema.sizes[variable])


def _ratios(state: State) -> np.ndarray:
    """By class code, how much a row weighs under the user's prior."""
    return np.pad(prior_ratios(state), (0, state.schema.class_capacity - len(state.schema.classes)))


def _meets(state: State, condition: Condition, block: Block) -> Any:
    variable, schema = condition.variable, state.schema
    if variable == WORD:
        return np.isin(block.cells[list(schema.words.columns)], list(condition.shares)).any(axis=0)
    codes = [code for part in condition.parts if part.bounds is None for code in part.shares]
    is_met = np.isin(block.labels if variable == CLASS else block.states[variable], codes)
    for low, high in filter(None, (part.bounds for part in condition.parts)):
        numbers = block.cells[schema.grids.variables["number_column"][variable]]
        is_met |= (low <= numbers) & (numbers <= high)
    return is_met


def _from_buffer(state: State, conditions: Sequence[Condition], asked: Sequence[int]) -> Matches:
    history, shape = state.history, [n_codes(state, v) for v in asked]
    needed, sums = (
        {*asked, *(each.variable for each in conditions)} - {CLASS},
        np.zeros((3, math.prod(shape))),
    )
    ratios = _ratios(state)
    needs_cells = WORD in needed or any(each.has_bounds for each in conditions)
    variables = None if needs_cells else np.array(sorted(needed), np.int64)
    for first, block in history.blocks(history.start(state.n_rows), state.n_rows, variables):
        codes = np.array([block.labels if v == CLASS else block.states[v] for v in asked])
        is_met = (codes >= 0).all(axis=0) & (block.weights > 0)
        for condition in conditions:
            is_met &= _meets(state, condition, block)
        rows = np.flatnonzero(is_met)
        places = np.ravel_multi_index(tuple(codes[:, rows]), shape)
        left = np.exp2((first + rows + 1 - state.n_rows) / history.half_life)
        weights = block.weights[rows] * ratios[block.labels[rows]]
        for power, total in enumerate(sums):
            total += np.bincount(places, left * weights**power, len(total))
    return Matches(*sums.reshape(3, *shape))


def _from_table(state: State, conditions: Sequence[Condition], asked: Sequence[int]) -> np.ndarray | None:
    if any(MISSING in each.shares or each.has_bounds for each in conditions):
        return None
    codes = {each.variable: list(each.shares) for each in conditions}
    if WORD in codes:
        is_tabled = list(asked) == [CLASS] and len(conditions) == 1
        return (
            state.words.of(np.array(codes[WORD]), 2).at(state.n_rows)[0, 0] * _ratios(state)
            if is_tabled
            else None
        )
    wanted = TableKey(tuple({*asked, *codes} - {CLASS}))
    for store, clock in ((state.pairs.store, state.pairs.clock), (state.store, state.n_rows)):
        table = int(store.twins([wanted])[0])
        if table >= 0 and store.is_dense(table):
            children, parents = store.keys[table]
            axes = [*reversed(children + parents), CLASS]
            counts = state_weights(store, table, clock).reshape([n_codes(state, v) for v in axes])
            counts = counts * _ratios(state)
            for variable, chosen in codes.items():
                counts = counts.take(chosen, axes.index(variable))
            return np.einsum(counts, list(range(len(axes))), list(map(axes.index, asked)))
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
    held = as_block(rows, schema.states(rows)[0])
    distances, random = _distances(state, conditions, held), np.random.default_rng(0)
    # Rows at the last distance that is needed all stand in for the few that are.
    reach = np.sort(distances)[:_N_NEAREST][-1]
    nearer, level = np.flatnonzero(distances < reach), np.flatnonzero(distances == reach)
    level = random.permutation(level)[:_MOST_TRIED]
    shares = np.append(np.ones(len(nearer)), np.full(len(level), (_N_NEAREST - len(nearer)) / len(level)))
    rows = rows[:, chosen := np.append(nearer, level)]
    single = {name: value for name, value in given.items() if not isinstance(value, Choice | None)}
    cells = np.array(schema.row_cells(single))
    for condition in (each for each in conditions if each.variable != WORD):
        feature = schema.features[schema.variables[condition.variable].feature]
        columns = columns_of(feature)
        if not isinstance(given[feature.name], Choice):
            rows[columns] = cells[columns, None]
        elif (is_met := _meets(state, condition, held)).any():  # the others borrow from a row that meets it
            lenders = np.where(is_met[chosen], chosen, random.choice(np.flatnonzero(is_met), len(chosen)))
            rows[columns] = held.cells[columns][:, lenders]
        else:
            return None
    if schema.words.codes and given.keys() - schema.by_name.keys():
        is_replaced = np.array([*(name in given for name, _ in schema.words.codes), False])
        theirs, ours = word_codes(schema, rows), word_codes(schema, cells[:, None])
        codes = np.vstack([np.where(is_replaced[theirs], -1, theirs), np.repeat(ours, rows.shape[1], axis=1)])
        rows = with_words(schema, rows, codes)
    shares *= rows[WEIGHT_COLUMN] * _ratios(state)[held.labels[chosen]]
    return np.average(score_cells(state, rows), axis=0, weights=shares)


def _distances(state: State, conditions: Sequence[Condition], held: Block) -> np.ndarray:
    """A row is the farther, the more that the features in which it differs tell about the class."""
    schema, distances = state.schema, np.zeros(len(held.labels))
    for word in (each for each in conditions if each.variable == WORD):
        distances += _WORD_DISTANCE * ~_meets(state, word, held)
    conditions = [each for each in conditions if each.variable != WORD]
    features = np.array([schema.variables[each.variable].feature for each in conditions], np.int64)
    told = information(state.pairs.store, features, state.pairs.clock)
    # Less what chance gives, or an id would outweigh everything.
    nats = np.maximum(
        told.nats - told.freedom * state.unit_weight / (2 * np.maximum(told.weight, 1e-300)), 1e-4
    )
    for condition, weight in zip(conditions, nats, strict=True):
        variable, codes = condition.variable, np.array(list(condition.shares))
        gaps, n_bins = np.ones(n_codes(state, variable) + 1), len(schema.variables[variable].bins)
        steps = np.abs(np.arange(n_bins)[:, None] - codes[(codes >= 0) & (codes < n_bins)])
        gaps[:n_bins] = (steps / (_FAR * n_bins)).min(axis=1, initial=1)
        gaps[codes] = 0
        distances += weight * gaps[held.states[variable]]
    return distances
