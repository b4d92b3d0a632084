"""How the latest rows' features differ from what a model has learned."""

from __future__ import annotations

from typing import Any

import numpy as np

from streambnc.encoding.alignment import ranked
from streambnc.encoding.frames import Column
from streambnc.inspection.marginals import Marginal

_GROUPS = 20
_FEWEST_FOR_A_SHIFT = 50


def feature_figures(learned: Marginal, column: Column | None, n_rows: int) -> dict[str, Any]:
    """The missing and unseen shares are of all rows. The shift is among the remaining ones."""
    states = np.empty(0, int) if column is None else _states(learned, column)
    known = states[states >= 0]
    return {
        "missing_share": 1 - len(states) / n_rows,
        "learned_missing_share": learned.missing_share,
        "unseen_share": (len(states) - len(known)) / n_rows,
        "shift": _shift(learned.counts, known, len(learned.bins)),
    }


def _states(learned: Marginal, column: Column) -> np.ndarray:
    """The state of each value that is not missing, or -1 if the model has not seen it."""
    column = column.as_categories() if learned.is_nominal else column.with_numbers_apart()
    column = ranked(column, learned.ranks) if learned.ranks else column
    bins, parts = learned.bins, [np.empty(0, int)]
    if column.numbers is not None:
        numbers = column.numbers[column.numbers == column.numbers].astype(float)
        is_seen = True if bins.values is None else np.isin(numbers, bins.values)
        parts.append(np.where(is_seen, bins.states_of(numbers), -1))
    if column.indices is not None:
        used, places = np.unique(column.indices[column.indices >= 0], return_inverse=True)
        codes = np.array([learned.codes.get(column.values[i], learned.n_codes) for i in used.tolist()], int)
        parts.append(np.where(codes < learned.n_codes, len(bins) + codes, -1)[places])
    return np.concatenate(parts)


def _shift(counts: np.ndarray, states: np.ndarray, n_bins: int) -> float | None:
    """The population stability index, less what two samples of one population would give."""
    total = counts.sum()
    if min(len(states), total) < _FEWEST_FOR_A_SHIFT:
        return None
    # Rare categories are pooled, or any window of ids would look shifted.
    order = np.append(np.arange(n_bins), n_bins + np.argsort(-counts[n_bins:], kind="stable"))
    share_before = (np.cumsum(counts[order]) - counts[order]) / total
    groups = np.empty(len(counts), int)
    groups[order] = n_bins + np.minimum(share_before * _GROUPS, _GROUPS - 1).astype(int)
    groups[:n_bins] = np.arange(n_bins)
    _, groups = np.unique(groups, return_inverse=True)
    then = np.bincount(groups, counts) / total
    # One row's worth of the learned shares keeps an empty group finite without making a rare one look common.
    now = (np.bincount(groups[states], minlength=len(then)) + then) / (len(states) + 1)
    floor = 0.5 / min(len(states), total)
    then, now = np.maximum(then, floor), np.maximum(now, floor)
    by_chance = (len(then) - 1) * (1 / len(states) + 1 / total)
    return max(0.0, float((now - then) @ np.log(now / then) - by_chance))
