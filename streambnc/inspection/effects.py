"""How the odds of each class move with one feature's value."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from streambnc.encoding.word_cells import word_name
from streambnc.engine import WEIGHT_COLUMN, State, score_cells
from streambnc.inspection.summary import class_weights, counts_of, state_names
from streambnc.inspection.trials import columns_of

_MOST_CATEGORIES, _N_CONTEXTS = 10, 100
_LEAST_CHANCE = 1e-9


@dataclass(frozen=True)
class Effect:
    name: Hashable
    # Numbers in rising order, then the commonest categories. None stands for missing.
    values: list[Any]
    n_numbers: int
    # Each value's share of the rows.
    shares: np.ndarray
    # Values by sorted classes: the log odds of the class against all others, less their mean over the rows.
    log_odds: np.ndarray
    # Whether the values are a text's most telling words, each against its absence.
    is_words: bool = False


def effect_in_model(state: State, index: int, cells: np.ndarray) -> Effect:
    """Each value is put into the same rows, whose other features stay as they are."""
    schema, feature = state.schema, state.schema.features[index]
    variable = schema.finest(feature)
    names, bins = state_names(schema, variable), schema.variables[variable].bins
    states = schema.states(cells, np.array([variable]))[0][variable]
    # The last place is for missing, and for the state that rare values share.
    n_seen = len(bins) + len(feature.codes)
    states = np.where((states < 0) | (states >= n_seen), n_seen, states)
    weights = np.bincount(states, cells[WEIGHT_COLUMN], n_seen + 1)
    chosen = _chosen(weights[: len(weights) - feature.is_full], len(bins))

    contexts = cells[:, :: max(cells.shape[1] // _N_CONTEXTS, 1)]
    tried, values = np.repeat(contexts[:, None], len(chosen), axis=1), []
    for i, chosen_state in enumerate(chosen):
        rows, value = np.flatnonzero(states == chosen_state), [*names[:n_seen], None][chosen_state]
        if chosen_state < len(bins) and bins.values is None and feature.name not in schema.ranks:
            rows = rows[np.argsort(cells[feature.number_column, rows])]
            value = bins.round_number(cells[feature.number_column, rows[len(rows) // 2]].item())
        tried[columns_of(feature), i] = cells[columns_of(feature), rows[len(rows) // 2], None]
        values.append(value)
    chances = score_cells(state, tried.reshape(len(cells), -1)).reshape(len(chosen), contexts.shape[1], -1)
    log_odds = _log_odds(chances).mean(axis=1)
    return _effect(feature.name, values, int((chosen < len(bins)).sum()), weights, chosen, log_odds)


def effect_alone(state: State, index: int) -> Effect:
    """From the feature's own counts, so it includes the effect of whatever goes with each value."""
    feature, counts = state.schema.features[index], counts_of(state, index)
    names, n_bins = state_names(state.schema, feature.main), len(state.schema.variables[feature.main].bins)
    weights, prior = counts.sum(axis=1), (counts.sum(axis=0) + 1) / (counts.sum() + counts.shape[1])
    chosen = _chosen(weights[: n_bins + len(feature.codes)], n_bins)
    log_odds = _log_odds((counts[chosen] + 2 * prior) / (weights[chosen, None] + 2))
    values = [names[i] for i in chosen]
    return _effect(feature.name, values, int((chosen < n_bins).sum()), weights, chosen, log_odds)


def effect_of_words(state: State, name: Hashable, codes: np.ndarray) -> Effect:
    """Of the words with these codes, those that move the odds most in all."""
    schema, prior = state.schema, class_weights(state) + state.unit_weight
    shares = state.words.at(state.n_rows)[codes, 0].sum(axis=1) / prior.sum()
    scores = state.scorer.word_contributions(state, codes)[:, schema.class_order]
    log_odds = _log_odds(scipy.special.softmax(np.log(prior) + scores, axis=1)) - _log_odds(
        prior / prior.sum()
    )
    chosen = np.argsort(-shares * (log_odds**2 @ prior), kind="stable")[:_MOST_CATEGORIES]
    vocabulary = list(schema.words.codes)
    words = [vocabulary[code] for code in codes[chosen]]
    values = [word[1] if name in schema.text else word_name(schema, word) for word in words]
    return Effect(name, values, 0, shares[chosen], log_odds[chosen], is_words=True)


def _chosen(weights: np.ndarray, n_bins: int) -> np.ndarray:
    commonest = n_bins + np.argsort(-weights[n_bins:], kind="stable")[: 2 if n_bins else _MOST_CATEGORIES]
    states = np.append(np.arange(n_bins), commonest)
    return states[weights[states] > 0]


def _log_odds(chances: np.ndarray) -> np.ndarray:
    chances = np.clip(chances, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return np.log(chances / (1 - chances))


def _effect(
    name: Hashable,
    values: list[Any],
    n_numbers: int,
    weights: np.ndarray,
    chosen: np.ndarray,
    log_odds: np.ndarray,
) -> Effect:
    mean = np.average(log_odds, axis=0, weights=weights[chosen])
    return Effect(name, values, n_numbers, weights[chosen] / weights.sum(), log_odds - mean)
