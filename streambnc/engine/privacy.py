"""Which of a model's values may leave it as they are spelt. See docs/privacy.md."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streambnc.counts.information import state_weights
from streambnc.encoding.hidden import FEWEST_ROWS, HashedCodes, hidden, hidden_word, without_addresses
from streambnc.encoding.schema import Schema
from streambnc.engine.state import State
from streambnc.threads import shallow

# A column of so many values may name people who come back, so there a value needs more rows, and a share.
_MANY_VALUES, _FEWEST_AMONG_MANY, _LEAST_SHARE = 100, 50, 0.01


def public_schema(state: State, with_words: bool = True) -> Schema:
    """One that gives every value the same state, and spells no rare one. Pair counts must have caught up."""
    schema, pairs = state.schema.copy(), state.pairs
    for index, feature in enumerate(schema.features):
        variable = schema.variables[feature.main]
        rows = state_weights(pairs.store, index, pairs.clock)[0].sum(axis=1) / state.unit_weight
        has_many = len(feature.codes) >= _MANY_VALUES
        least = max(_FEWEST_AMONG_MANY, _LEAST_SHARE * rows.sum()) if has_many else FEWEST_ROWS
        is_rare, hide = (rows.round(6) < least).tolist(), partial(hidden, feature.name)
        values = zip(feature.codes, is_rare[len(variable.bins) :], strict=False)
        feature.codes = HashedCodes((hide(v) if _is_private(v, rare) else v for v, rare in values), hide)
        if (bins := variable.bins).values is not None and feature.name not in schema.ranks:
            numbers = zip(bins.values.tolist(), is_rare, strict=False)
            variable.bins = replace(
                bins, values=np.array([bins.round_number(n) if rare else n for n, rare in numbers])
            )
    if with_words and schema.words.codes:
        rows = state.words.at(state.n_rows)[:, 0].sum(axis=1) / state.unit_weight
        words = zip(schema.words.codes, (rows.round(6) < FEWEST_ROWS).tolist(), strict=False)
        veil = partial(hidden_word, schema.text)
        schema.words.codes = HashedCodes(
            (veil(w) if _is_private(str(w), rare) else w for w, rare in words), veil
        )
    return schema


def public_view(state: State, with_words: bool = True) -> State:
    """For reading only, by whatever shows the model to others."""
    view = shallow(state)
    view.schema = public_schema(state, with_words)
    return view


def _is_private(value: Any, is_rare: bool) -> bool:
    if value is None or isinstance(value, bool):
        return False
    return is_rare or (isinstance(value, str) and without_addresses(value) != value)
