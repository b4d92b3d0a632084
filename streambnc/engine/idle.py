"""Making room, once the budget is spent, by forgetting the values and features that have gone out of use."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streambnc.counts.information import state_weights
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
            state.history.replay.recode(feature.code_lane, codes)
            state_maps, code_maps[feature.code_lane] = state_maps | moved, codes
    return Change(state_maps, code_maps=code_maps)


def _idle_values(state: State, feature: Feature) -> np.ndarray:
    history, is_idle = state.history, np.ones(feature.capacity + 1, bool)
    n_rows = min(_ROWS_PER_CODE * feature.capacity, state.n_rows - history.replay.first)
    if n_rows < min(feature.capacity, history.span):
        return np.zeros(len(feature.codes), bool)  # too few rows are at hand to tell
    for cells in history.latest(n_rows, np.array([feature.code_lane])):
        codes = cells[feature.code_lane]
        is_idle[codes[codes == codes].astype(np.int64)] = False
    return is_idle[: len(feature.codes)]


def drop_features(state: State) -> None:
    """In a draft whose pair counts have caught up, if it can take no more features: remove the idle ones."""
    schema, history, pairs, budget = state.schema, state.history, state.pairs, state.budget
    n_rows = int(history.window or min(2 * history.half_life, _IDLE_ROWS))
    n_rows = min(max(n_rows, 256), state.n_rows - history.replay.first)
    if budget.takes_features() or n_rows < (history.window or 256):
        return
    is_used = np.zeros(schema.n_lanes + 1, bool)
    for cells in history.latest(n_rows):
        is_used[:-1] |= ~np.isnan(cells).all(axis=1)
    stays = np.array([is_used[f.number_lane] or is_used[f.code_lane] for f in schema.features])
    if stays.all() or not stays.any():
        return

    features, variables, lanes = schema.keep_features(stays)
    history.replay.keep_lanes(lanes)
    for store in (state.store, pairs.store):
        store.keep_variables(variables, schema.sizes)
    pairs.priority, pairs.paired = (
        [features[f] for f in fs if stays[f]] for fs in (pairs.priority, pairs.paired)
    )
    budget.given_up, budget.relevance, budget.edge_information = frozenset(), [], {}
    budget.notify("idle features are forgotten")
    terms = {
        Term(term.kind, variables[term.child], tuple(variables[v] for v in term.parents)): place
        for term, place in state.index.terms.items()
        if all(variables[v] >= 0 for v in term.variables)
    }
    state.index = replace(state.index, terms=terms)
    networks = [n.renamed(features) for n in state.networks if all(stays[s] for s in n.superparents)]
    state.follow_schema(Change(lanes=lanes), networks)
