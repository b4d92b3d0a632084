"""How much of the label each column tells by itself."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from streambnc.encoding.frames import Column, Frame
from streambnc.encoding.words import Packed

_QUANTILES = np.linspace(0, 1, 5)
# The class frequencies count for this many rows in each cell.
_PRIOR_ROWS = 0.5


def shares_told(frame: Frame, truth: NDArray[np.integer]) -> dict[Hashable, float]:
    """The share of the class frequencies' log loss that a table of each column removes, on unseen rows."""
    is_test = np.random.default_rng(0).random(len(truth)) < 0.5
    learned, tested = truth[~is_test], truth[is_test]
    prior = np.bincount(learned, minlength=truth.max() + 1) + 0.5
    prior /= prior.sum()
    baseline, shares = -np.log(prior[tested]).mean(), {}
    for name, column in frame.columns.items():
        if isinstance(name, Packed):
            continue
        cells = _cells(column.with_numbers_apart(), truth, ~is_test)
        pairs = cells * len(prior) + truth
        n_alike, n_in_cell = (_times_in(keys[~is_test], keys[is_test]) for keys in (pairs, cells))
        loss = -np.log((n_alike + _PRIOR_ROWS * prior[tested]) / (n_in_cell + _PRIOR_ROWS)).mean()
        shares[name] = float(1 - loss / baseline)
    return shares


def _cells(column: Column, truth: NDArray[np.integer], is_learned: NDArray[np.bool_]) -> NDArray[np.int64]:
    """A gap is a value too. Numbers are cut at each class's own quantiles, so a rare class is seen."""
    cells = np.zeros(len(truth), np.int64) if column.indices is None else column.indices.astype(np.int64) + 1
    if column.numbers is not None:
        numbers = column.numbers.astype(np.float64)
        is_known = ~np.isnan(numbers)
        usable = is_known & is_learned
        edges = np.unique(
            [
                np.quantile(numbers[usable & (truth == c)], _QUANTILES, method="lower")
                for c in np.unique(truth[usable])
            ]
        )
        # A number that equals an edge has a cell to itself.
        places = np.searchsorted(edges, numbers, "left") + np.searchsorted(edges, numbers, "right")
        cells = np.where(is_known, cells.max() + 1 + places, cells)
    return cells


def _times_in(known: NDArray[np.int64], asked: NDArray[np.int64]) -> NDArray[np.intp]:
    known = np.sort(known)
    return np.searchsorted(known, asked, "right") - np.searchsorted(known, asked, "left")
