"""Finding the numbers that are codes, and a grid for them, which competes with their ordered ones."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.records import CODE_DIVISOR, CODE_PRIME, LABEL_COLUMN, LARGEST_CODE, WEIGHT_COLUMN
from streambnc.encoding.bins import CODE_GRID, Bins, hashes_of
from streambnc.engine.state import State

_FEWEST_CODES, _FEWEST_ROWS_OF_A_CODE, _N_OTHER_NUMBERS = 16, 3, 8
# Thousands of codes recur only in a large sample.
_MOST_ROWS, _MOST_CELLS = 65_536, 200_000
# Where new codes keep coming, the gaps are cut further, so that few share one until the next grid.
_GAPS_FOR_A_NEW_CODE, _MOST_SPARE_GAPS = 16, 2048
# Of `max_size`, for all the grids.
_SHARE = 1 / 8
# A grid is derived again once a new one would tell this share of the rows more apart; from more rows, any.
_WORTH_A_NEW_GRID = 0.05


def derive_code_grids(state: State, n_rows: int) -> dict[int, Bins]:
    """Add the new ones. Returns other bins for the variables whose codes have changed."""
    schema, replaced = state.schema, {}
    binned = [(i, f) for i, f in enumerate(schema.features) if schema.variables[f.main].bins.values is None]
    binned = [(i, f) for i, f in binned if f.name not in schema.cuts and f.name not in schema.ranks]
    if not (columns := [feature.number_column for _, feature in binned]):
        return {}
    n_rows = max(n_rows, min(_MOST_ROWS, _MOST_CELLS // max(len(columns), schema.n_columns // 8)))
    cells = state.history.sample(n_rows, np.array([LABEL_COLUMN, WEIGHT_COLUMN, *columns]), is_distinct=True)
    known = {c: np.abs(cells[c]) < LARGEST_CODE for c in columns}
    filled = [c for c in columns if known[c].any()]
    are_whole = {c for c in filled if not (known[c] & (np.floor(cells[c]) != cells[c])).any()}
    whole = [(i, f) for i, f in binned if f.number_column in are_whole]
    if not whole:
        return {}
    are_high = {c: cells[c] > np.median(cells[c, known[c]]) for c in filled[:_N_OTHER_NUMBERS]}
    for index, feature in whole:
        is_known = known[column := feature.number_column]
        values, places, counts = np.unique(cells[column, is_known], return_inverse=True, return_counts=True)
        others = (is_high[is_known] for c, is_high in are_high.items() if c != column)
        # A code takes two states, with the gap beside it.
        most = int(state.settings.max_bytes * _SHARE / (2 * state.budget.state_bytes() * len(whole)))
        if (v := feature.variables.get(CODE_GRID)) is not None:
            old = schema.variables[v].bins
            bins = _grid(values, places, old.middles()[are_codes(old)], most)
            after, before = (counts @ are_codes(each)[each.states_of(values)] for each in (bins, old))
            if after - before > _WORTH_A_NEW_GRID * len(places) * (len(places) < 1.5 * old.sample_size):
                replaced[v] = bins
        elif len(values) > max(schema.n_bins, *state.settings.grids) and (
            _has_many_peaks(counts)
            or _are_scattered(values, counts)
            or _do_neighbours_differ(counts, places, cells[LABEL_COLUMN, is_known])
            or any(_has_own_levels(counts, places, is_high) for is_high in others)
        ):
            schema.add_variable(index, CODE_GRID, _grid(values, places, np.empty(0), most))
    return replaced


def _grid(values: np.ndarray, places: np.ndarray, earlier: np.ndarray, most: int) -> Bins:
    """While there is room: the values that recur, the commonest first; the `earlier` hashes; spare gaps."""
    order = np.argsort(-(counts := np.bincount(places)), kind="stable")
    hashes = np.append(hashes_of(values[recurring := order[counts[order] > 1]]), earlier)
    hashes = hashes[np.sort(np.unique(hashes, return_index=True)[1])[: max(most, _FEWEST_CODES)]]
    n_new = np.isin(recurring, places[: len(places) // 2], invert=True).sum()
    n_spare = np.clip(2 * (most - len(hashes)), 0, min(_GAPS_FOR_A_NEW_CODE * n_new, _MOST_SPARE_GAPS))
    spare = np.linspace(0, CODE_PRIME // CODE_DIVISOR, n_spare).round()
    edges = np.unique(np.r_[hashes - 1, hashes, spare]) + 0.5
    return Bins(edges, None, np.zeros(len(edges)), len(places), is_hashed=True)


def are_codes(bins: Bins) -> np.ndarray:
    """For each bin: whether it is a code's, and not the gap between two."""
    return np.diff(bins.edges, prepend=-np.inf, append=np.inf) == 1


def heirs_of(old: Bins, new: Bins) -> np.ndarray:
    """For each old bin, the new one of a code that lay in it, or -1."""
    heirs, codes = np.full(len(old), -1), np.flatnonzero(are_codes(new))
    heirs[old.edges.searchsorted(new.middles()[codes])] = codes
    return heirs


def _are_scattered(values: np.ndarray, counts: np.ndarray) -> bool:
    """A measurement that recurs has its neighbours a step away on both sides."""
    gaps = np.diff(values)
    is_uneven = np.maximum(gaps[1:], gaps[:-1]) > 2 * np.minimum(gaps[1:], gaps[:-1])
    return counts[1:-1] @ (is_uneven & (counts[1:-1] >= 5)) > 0.25 * counts.sum()


def _has_own_levels(counts: np.ndarray, places: np.ndarray, is_high: np.ndarray) -> bool:
    """Whether two rows of one value agree in another number far more often than those of two neighbours."""
    shares, counts = (np.bincount(places, is_high) / counts)[counts > 1], counts[counts > 1]
    within = 2 * shares * (1 - shares) * counts / (counts - 1)
    excess = shares[1:] + shares[:-1] - 2 * shares[1:] * shares[:-1] - (within[1:] + within[:-1]) / 2
    return excess.sum() > max(0.15 * len(excess), 8 * np.sqrt(excess @ excess))


def _has_many_peaks(counts: np.ndarray) -> bool:
    """A measurement has one or two. A code is as common as what it stands for."""
    own, beside = counts[1:-1], np.maximum(counts[:-2], counts[2:])
    peaks = own[(own > 2 * beside) & (own - beside > 3 * np.sqrt(own + beside))]
    return len(peaks) >= 3 and peaks.sum() - peaks.max() > 0.02 * counts.sum()


def _do_neighbours_differ(counts: np.ndarray, places: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the commonest class's share leaps from value to value, by far more than chance has it."""
    is_commonest = labels == np.bincount(labels.astype(np.int64)).argmax()
    recurs = counts >= _FEWEST_ROWS_OF_A_CODE
    shares, counts = (np.bincount(places, is_commonest) / counts)[recurs], counts[recurs]
    n_rows = counts[1:] + counts[:-1]
    pooled = (shares[1:] * counts[1:] + shares[:-1] * counts[:-1]) / n_rows
    chance = pooled * (1 - pooled) * (1 / counts[1:] + 1 / counts[:-1]) * n_rows / (n_rows - 1)
    # Each is 1 in the mean. They are capped, so that one step in a measurement's effect counts for little.
    leaps = np.minimum(np.diff(shares)[chance > 0] ** 2 / chance[chance > 0], 9)
    return leaps.sum() > len(leaps) + 5 * np.sqrt(3 * len(leaps))
