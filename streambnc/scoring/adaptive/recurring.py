"""Finding the entities, and the numbers that say more against an entity's usual one than alone."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from streambnc._kernels.entities import FEWEST_ROWS, LASTING, MOST_STEPS, N_SLOTS, N_SPANS, N_SUMS
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.store import MANY_CLASSES
from streambnc.encoding.bins import CODE_GRID, Bins
from streambnc.encoding.schema import Schema
from streambnc.scoring.adaptive import growth
from streambnc.scoring.adaptive.entities import Entities, places_of
from streambnc.scoring.adaptive.growth import Chain
from streambnc.structure.statistics import StructureStatistics

# The other slots are for numbers.
_MOST_ENTITIES = 5
# An entity has so many values that recur, and one that may have usual numbers so many.
_FEWEST_VALUES, _FEWEST_WITH_NUMBERS = 12, 24
# A check judges so many pairs of a number and an entity. One must gain so many standard errors.
_N_JUDGED, _MARGIN, _SHRINKAGE = 6, 3.0, 2.0
# A number gives up its slot when its weight, with a standard error added, is below this.
_LEAST_WEIGHT = 0.25


def candidates(schema: Schema) -> list[int]:
    """The variables that may be entities."""
    features = (f for f in schema.features if CODE_GRID in f.variables or len(f.codes) >= _FEWEST_VALUES)
    return [feature.variables.get(CODE_GRID, feature.main) for feature in features]


def chosen(
    entities: Entities,
    schema: Schema,
    statistics: StructureStatistics | None,
    cells: np.ndarray,
    chances: np.ndarray,
    moved: Collection[int],
    random: np.random.Generator,
) -> dict[Chain, np.ndarray]:
    """The chains to follow, with their cells, from a sample whose `chances` are 0 where it was not scored.

    With no `statistics`, a table may have no parent. The slots are yet to follow the variables in `moved`.
    """
    held, coded, numbers = entities.by_chain(), candidates(schema), _finest_variables(schema)
    states = schema.states(cells, np.array(coded, np.int64))[0]
    n_recurring = {v: np.count_nonzero(np.bincount(states[v] + 1)[1:] > 1) for v in coded}
    ranked = sorted(coded, key=lambda v: -n_recurring[v] * (1 + ((v,) in held)))
    found = [v for v in ranked if n_recurring[v] >= _FEWEST_VALUES or (v,) in held][:_MOST_ENTITIES]
    kept: dict[Chain, np.ndarray] = {}
    for v in found:
        kept[v,] = held[v,] if (v,) in held else _counted(schema, cells, states[v]) * (v not in moved)
    hopes = (entities.weights + entities.covariances.diagonal(0, 1, 2) ** 0.5).min(axis=0)[LASTING::N_SPANS]
    for chain, hope in zip(entities.chains, hopes, strict=True):
        if len(chain) == 2 and chain[0] in numbers and hope > _LEAST_WEIGHT:
            kept[chain] = held[chain]

    has_room = len(kept) - len(found) < N_SLOTS - _MOST_ENTITIES and schema.class_capacity < MANY_CLASSES
    if statistics is None or not has_room or not chances.any():
        return kept
    pairs: list[Chain] = [
        (number, v)
        for v in found
        for number in (numbers if n_recurring[v] >= _FEWEST_WITH_NUMBERS else ())
        if schema.variables[number].feature != schema.variables[v].feature and (number, v) not in held
    ]
    pairs = growth.allowed(schema, statistics, [pairs[i] for i in random.permutation(len(pairs))[:_N_JUDGED]])
    return kept | (_best_pair(schema, pairs, cells, chances) if pairs else {})


def _best_pair(
    schema: Schema, pairs: list[Chain], cells: np.ndarray, chances: np.ndarray
) -> dict[Chain, np.ndarray]:
    """Or none, unless its deviations would remove more loss than chance and the number's own bins would."""
    states, is_scored = schema.states(cells, np.unique(pairs))[0], chances.any(axis=1)
    sizes = [_deviations(schema.variables[n].bins, states[n], states[v]) for n, v in pairs]
    both = np.array(sizes + [states[number] for number, _ in pairs], np.int32).compress(is_scored, axis=1)
    rows = growth.Residuals(
        both, cells[LABEL_COLUMN, is_scored], cells[WEIGHT_COLUMN, is_scored], chances[is_scored]
    )
    gains, errors = growth.gains(
        both.max(axis=1) + np.int64(1), np.arange(len(both))[:, None], rows, _SHRINKAGE
    )
    gains = gains - _MARGIN * errors
    beyond = gains[: len(pairs)] - np.maximum(gains[len(pairs) :], 0)
    best = beyond.argmax()
    return {pairs[best]: _counted(schema, cells, sizes[best])} if beyond[best] > 0 else {}


def _finest_variables(schema: Schema) -> list[int]:
    """Of each number that has more than a few values."""
    return [v for v in map(schema.finest, schema.features) if len(schema.variables[v].bins) > 3]


def _counted(schema: Schema, cells: np.ndarray, states: np.ndarray) -> np.ndarray:
    """A new slot's cells, whose lasting sums have the sample's labels."""
    sums, weights = (
        np.zeros((states.max() + 2, N_SUMS, len(schema.classes)), np.float32),
        cells[WEIGHT_COLUMN],
    )
    np.add.at(sums[:, LASTING], (states, cells[LABEL_COLUMN].astype(np.int64)), weights / weights.mean())
    return sums[:-1]


def _deviations(bins: Bins, states: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Each row's cell or -1, against the entity's other rows in the sample."""
    is_known = (states >= 0) & (states < len(bins)) & (entities >= 0)
    places, groups = places_of(bins)[states * is_known], (entities + 1) * is_known
    n_others = np.bincount(groups)[groups] - 1
    usual = (np.bincount(groups, places)[groups] - places) / np.maximum(n_others, 1)
    steps = np.clip(np.round(places - usual), -MOST_STEPS, MOST_STEPS).astype(np.int64)
    return np.where(is_known & (n_others >= FEWEST_ROWS), steps + MOST_STEPS, -1)
