"""Making room, once the budget is spent, by forgetting the values and features that have gone out of use."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streambnc.counts.information import state_weights
from streambnc.encoding.hidden import coded_like
from streambnc.encoding.schema import Feature, StateMaps
from streambnc.engine.state import State
from streambnc.scoring.scorer import Change
from streambnc.scoring.term_index import Term

# A value is idle after this many rows for each place in its vocabulary. Values that are all equally common,
# and too many to hold, then hardly ever are.
_ROWS_PER_CODE = 4
# Idle values go before the vocabulary is quite full, so that a new one always finds room.
_NEARLY_FULL = 0.75
# A few free codes would not repay the rewriting of the tables and the replay buffer.
_LEAST_FREED = 0.1
# A feature is idle after a window or two half-lives; if nothing is forgotten, after this many rows.
_IDLE_ROWS = 10_000


def forget_values(state: State) -> Change:
    """In each vocabulary that cannot grow, free the codes of idle values, or of those seen about once."""
    state_maps: StateMaps = {}
    code_maps = {}
    for index, feature in enumerate(state.schema.features):
        if not feature.is_full or len(feature.codes) < _NEARLY_FULL * feature.capacity:
            continue
        is_gone = _idle_values(state, feature)
        if is_gone.mean() < _LEAST_FREED and len(feature.codes) == feature.capacity:
            weights = state_weights(state.pairs.store, index, state.pairs.clock)[0].sum(axis=1)
            weights = weights[len(state.schema.variables[feature.main].bins) :][: feature.capacity]
            is_gone = np.round(weights / state.unit_weight, 6) < 1.5
        if is_gone.mean() >= _LEAST_FREED:
            codes, moved = state.schema.forget_categories(feature, is_gone)
            state.history.replay.recode(feature.code_column, codes)
            state_maps, code_maps[feature.code_column] = state_maps | moved, codes
    return Change(state_maps, code_maps=code_maps)


def _idle_values(state: State, feature: Feature) -> np.ndarray:
    history, is_idle = state.history, np.ones(feature.capacity + 1, bool)
    n_rows = min(_ROWS_PER_CODE * feature.capacity, state.n_rows - history.replay.first)
    if n_rows < min(feature.capacity, history.span):
        return np.zeros(len(feature.codes), bool)  # too few rows are at hand to tell
    for cells in history.latest(n_rows, np.array([feature.code_column])):
        codes = cells[feature.code_column]
        is_idle[codes[codes == codes].astype(np.int64)] = False
    return is_idle[: len(feature.codes)]


def drop_features(state: State) -> None:
    """In a draft whose pair counts have caught up, if it can take no more features: remove the idle ones."""
    schema, history, budget = state.schema, state.history, state.budget
    n_rows = int(history.window or min(2 * history.half_life, _IDLE_ROWS))
    n_rows = min(max(n_rows, 256), state.n_rows - history.replay.first)
    if budget.takes_features() or n_rows < (history.window or 256):
        return
    stays = np.zeros(len(schema.features), bool)
    for cells in history.latest(n_rows):
        stays |= schema.presence(cells).any(axis=1)
    if stays.all() or not stays.any():
        return

    remove_features(state, stays)
    budget.notify("idle features are forgotten")


def remove_features(state: State, stays: np.ndarray) -> np.ndarray:
    """In a draft of the schema. Returns the columns that are left."""
    schema, history, pairs, budget = state.schema, state.history, state.pairs, state.budget
    features, variables, columns = schema.keep_features(stays)
    history.replay.keep_columns(columns)
    state.postponed = None
    for store in (state.store, pairs.store):
        store.keep_variables(variables, schema.sizes)
    pairs.priority, pairs.paired = (
        [features[f] for f in fs if stays[f]] for fs in (pairs.priority, pairs.paired)
    )
    budget.given_up, budget.relevance, budget.edge_information = frozenset(), [], {}
    terms = {
        Term(term.kind, variables[term.child], tuple(variables[v] for v in term.parents)): place
        for term, place in state.index.terms.items()
        if all(variables[v] >= 0 for v in term.variables)
    }
    state.index = replace(state.index, terms=terms)
    networks = [n.renamed(features) for n in state.networks if all(stays[s] for s in n.superparents)]
    state.follow_schema(Change(columns=columns), networks)
    return columns


def forget_words(state: State) -> None:
    """In a draft of the schema: if the words near their limit, keep those that fill half of it."""
    vocabulary, n_words = state.schema.words, len(state.schema.words.codes)
    if not vocabulary.is_full or n_words < _NEARLY_FULL * vocabulary.capacity:
        return
    # The wait since a word last came, over its count: rare words go first, but a common one may fall idle.
    waits = state.n_rows - state.words.clocks[:n_words]
    counts = state.words.counts[:n_words, 0].sum(axis=1) / state.unit_weight
    kept = np.sort(np.argsort(np.round(waits / (counts + 1), 6), kind="stable")[: vocabulary.capacity // 2])
    state.budget.notify("rare words are forgotten")
    keep_words(state, kept)


def keep_words(state: State, kept: np.ndarray) -> None:
    vocabulary = state.schema.words
    codes, words = np.full(vocabulary.capacity, np.nan), list(vocabulary.codes)
    codes[kept] = np.arange(len(kept))
    vocabulary.codes = coded_like(vocabulary.codes, (words[old] for old in kept.tolist()))
    state.words = state.words.of(kept)
    state.history.replay.recode(list(vocabulary.columns), codes)
    state.follow_schema(Change(code_maps=dict.fromkeys(vocabulary.columns, codes)))
