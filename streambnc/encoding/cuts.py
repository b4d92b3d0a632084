"""Moving the edges of bins to where they remove log loss."""

from __future__ import annotations

import numpy as np

from streambnc.encoding.bins import Bins, between, distinct

# A move must gain so many nats beyond chance, as it is the best of many.
_LEAST_NATS = 10.0
# And this share of the classes' entropy for each feature, up to a limit: the others may tell the same.
_SHARE_A_FEATURE, _MOST_SHARE = 0.001, 0.05
# The shares of the rows below the cuts that are tried first. They crowd towards both ends.
_SHARES = 1 / (1 + np.exp(-np.sinh(np.linspace(-2.9, 2.9, 96))))
_FINER, _NEARBY = np.linspace(0, 1, 64), np.arange(-8, 9)


class Cuts:
    """A column's numbers in order, with their rows' classes. A cut is the count of the rows below it."""

    def __init__(
        self, numbers: np.ndarray, weights: np.ndarray, labels: np.ndarray, parents: np.ndarray
    ) -> None:
        """`weights` count as rows, and `parents` are each row's state of another feature, from 0."""
        order = np.argsort(numbers)
        self.numbers, self.weights = numbers[order], weights[order]
        self.shape = int(parents.max()) + 1, int(labels.max()) + 1
        self.cells = (parents * self.shape[1] + labels).astype(np.int64)[order]
        self.below = np.append(0, self.weights.cumsum())
        self.entropy = -float(_log_likelihood(np.bincount(labels.astype(np.int64), weights)[:, None])[0])

    def improved(self, bins: Bins, n_bins: int, n_features: int) -> Bins:
        """While that pays, the best new edge takes the place of the least useful. Else `bins` themselves."""
        edges, n_rows = bins.edges, len(self.numbers)
        least_gain = max(_LEAST_NATS, min(_SHARE_A_FEATURE * n_features, _MOST_SHARE) * self.entropy)
        for _ in range(n_bins // 2):
            cuts = self.numbers.searchsorted(edges, "right")
            trials = self._at(_SHARES * self.below[-1])
            gains = self._gains(np.concatenate([trials, cuts]), cuts)
            gains, worths = gains[: len(trials)], gains[len(trials) :]
            gains[(trials[:, None] == cuts).any(axis=1)] = 0  # that is what the edge is worth already
            if gains.max() < 0.75 * least_gain:
                edges = self._sharpened(edges, cuts, worths * (worths > least_gain))
                break
            low, _, high = self.below[np.r_[0, trials, n_rows][gains.argmax() :][:3]]
            trials = self._at(low + _FINER * (high - low))
            gains = self._gains(trials, cuts) * ~(trials[:, None] == cuts).any(axis=1)
            best, gain = trials[gains.argmax()], gains.max()
            if gain < least_gain:
                break
            moved = np.union1d(edges, between(self.numbers[best - 1], self.numbers[best], True))
            if len(moved) >= n_bins:
                cuts = self.numbers.searchsorted(moved, "right")
                # The first stays, so that only a single value can fill more than the first bin's share.
                losses = self._gains(cuts, cuts)[1:]
                if gain - max(losses.min(), 0) < least_gain:
                    break
                moved = np.delete(moved, 1 + losses.argmin())
            edges = moved
        if np.array_equal(edges, bins.edges):
            return bins
        return Bins(
            edges, None, self.below[self.numbers.searchsorted(edges, "right")] / self.below[-1], n_rows
        )

    def _sharpened(self, edges: np.ndarray, cuts: np.ndarray, worths: np.ndarray) -> np.ndarray:
        """An edge worth a nat for each row on one side goes to the middle of the best gap near it."""
        edges, bounds = edges.copy(), np.concatenate([[0], cuts, [len(self.numbers)]])
        sizes = np.diff(self.below[bounds])
        for i in np.flatnonzero(worths > np.minimum(sizes[:-1], sizes[1:])):
            trials = np.append(bounds[i + 1], self._at(self.below[bounds[i + 1]] + _NEARBY))
            trials = trials[(bounds[i] < trials) & (trials < bounds[i + 2])]
            best = bounds[i + 1] = trials[self._gains(trials, np.delete(bounds, i + 1)).argmax()]
            low, high = self.numbers[best - 1 : best + 1]
            # Any move has the column's tables filled again.
            if not 0.7 * low + 0.3 * high <= edges[i] <= 0.3 * low + 0.7 * high:
                edges[i] = between(low, high, True)
        return edges

    def _at(self, weights: np.ndarray) -> np.ndarray:
        """The cuts just above the values at which so much weight is reached."""
        values = self.numbers[np.minimum(self.below[1:].searchsorted(weights), len(self.numbers) - 1)]
        return distinct(self.numbers.searchsorted(values, "right"))

    def _gains(self, trials: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        """Of each trial between the nearest other cuts: alone, or within the parent's states."""
        cuts = distinct(cuts, np.array([0, len(self.numbers)]))
        places, n_cells = distinct(trials, cuts), self.shape[0] * self.shape[1]
        keys = np.repeat(np.arange(1, len(places)) * n_cells, np.diff(places)) + self.cells
        counts = (
            np.bincount(keys, self.weights, len(places) * n_cells).reshape(-1, *self.shape).cumsum(axis=0)
        )
        lows = cuts[np.maximum(cuts.searchsorted(trials) - 1, 0)]
        highs = cuts[np.minimum(cuts.searchsorted(trials, "right"), len(cuts) - 1)]
        # With the trials innermost, since numpy is slow to sum along a short last axis.
        low, own, high = counts[places.searchsorted([lows, trials, highs])].transpose(0, 2, 3, 1).copy()
        sides = np.stack([own - low, high - own, high - low])
        gains = _beyond_chance(sides.sum(axis=1, keepdims=True))
        return np.round(np.maximum(gains, _beyond_chance(sides)) if self.shape[0] > 1 else gains, 6)


def _log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Of the classes, along the last axis but one, at their own shares."""
    totals = counts.sum(axis=-2)
    return (counts * np.log(counts + 1e-300)).sum(axis=-2) - totals * np.log(totals + 1e-300)


def _beyond_chance(sides: np.ndarray) -> np.ndarray:
    """`sides` are the counts below, above and in all; by parent's state, class and trial."""
    below, above, whole = _log_likelihood(sides)
    is_met = sides > 1e-9
    freedom = ((is_met[2].sum(axis=1) - 1) * is_met[:2].any(axis=2).all(axis=0)).sum(axis=0)
    return (below + above - whole).sum(axis=0) - freedom
