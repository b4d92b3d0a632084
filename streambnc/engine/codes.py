"""Finding the numbers that are codes, and a grid for them, which competes with their ordered ones."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.encoding.bins import CODE_GRID, Bins
from streambnc.engine.state import State

_MOST_CODES, _FEWEST_ROWS_OF_A_CODE = 256, 3
# A grid is derived again once a new one would tell this share of the rows more apart; from more rows, any.
_WORTH_A_NEW_GRID = 0.05


def derive_code_grids(state: State, max_rows: int) -> dict[int, Bins]:
    """Add the new ones. Returns other bins for the variables whose codes have changed."""
    schema, replaced = state.schema, {}
    binned = [(i, f) for i, f in enumerate(schema.features) if schema.variables[f.main].bins.values is None]
    binned = [(i, f) for i, f in binned if f.name not in schema.cuts and f.name not in schema.ranks]
    columns = [LABEL_COLUMN, WEIGHT_COLUMN, *(feature.number_column for _, feature in binned)]
    cells = state.history.sample(max_rows, np.array(columns))
    for index, feature in binned:
        numbers, labels = cells[feature.number_column], cells[LABEL_COLUMN]
        is_known = np.abs(numbers) < 2**51  # beyond that, no edge lies between two codes
        if not is_known.any() or (numbers[is_known] % 1).any():
            continue
        values, places, counts = np.unique(numbers[is_known], return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_CODES]
        commonest = commonest[counts[commonest] >= _FEWEST_ROWS_OF_A_CODE]
        edges = _edges_around(values, commonest)
        bins = Bins(edges, None, np.zeros(len(edges)), len(places))
        if (v := feature.variables.get(CODE_GRID)) is not None:
            states = (old := schema.variables[v].bins).states_of(values)
            is_apart = are_codes(old)[states] & (np.bincount(states)[states] == 1)
            least = _WORTH_A_NEW_GRID * len(places) * (len(places) < 1.5 * old.sample_size)
            if counts[commonest].sum() - counts[is_apart].sum() > least:
                replaced[v] = bins
        elif len(values) > max(schema.n_bins, *state.settings.grids) and (
            _has_many_peaks(counts) or _do_neighbours_differ(counts, places, labels[is_known])
        ):
            schema.add_variable(index, CODE_GRID, bins)
    return replaced


def _edges_around(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A code may be an account's number, so its bin is as wide as its neighbours allow, and hides its end."""
    gaps = np.diff(values, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(gaps[:-1], gaps[1:])[chosen].clip(2, 2.0**51)
    widths = 2 ** np.floor(np.log2(nearest / 2))
    lows = values[chosen] // widths * widths - 0.5
    return np.union1d(lows, lows + widths)


def are_codes(bins: Bins) -> np.ndarray:
    """For each bin: whether it is such as a code has, and not the stretch between two."""
    widths = np.diff(bins.edges)
    return np.r_[False, (np.frexp(widths)[0] == 0.5) & ((bins.edges[:-1] + 0.5) % widths == 0), False]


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
    chance = max(is_commonest.var(), 1e-9) * (1 / counts[1:] + 1 / counts[:-1])
    # Each is 1 in the mean. They are capped, so that one step in a measurement's effect counts for little.
    leaps = np.minimum(np.diff(shares) ** 2 / chance, 9)
    return leaps.sum() > len(leaps) + 5 * np.sqrt(3 * len(leaps))
