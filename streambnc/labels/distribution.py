"""One class's distribution of delays, from labels of events that are mostly too young to show all of it.

It is a histogram, in which each delay counts against the events old enough to have shown it. Where there are
few such events or none, it follows an average of Weibull and log-normal curves, weighted by their fit.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

BINS_PER_OCTAVE = 12
N_BINS = 28 * BINS_PER_OCTAVE
# As shares of the longest delay. Bin b holds the delays above edge b, up to the next.
EDGES = np.append(0.0, 2.0 ** (np.arange(1 - N_BINS, 1) / BINS_PER_OCTAVE))

_WEIBULL_SHAPES, _LOG_NORMAL_SPREADS = (0.5, 0.75, 1.0, 1.5, 2.5, 6.0), (0.5, 1.0, 1.5, 2.0)
_CURVE_LABELS = 20  # the curves weigh as much as this many labels in the histogram
_MOST_EVIDENCE = 300  # no curve is the true one, so more labels than this make none surer
_TINY = 1e-12


class Estimate(NamedTuple):
    """`shares[b]` is the share of all events that get this class with a delay in bin b."""

    shares: np.ndarray
    most: float  # the largest total that the labels so far leave plausible

    @property
    def total(self) -> float:
        return float(self.shares.sum())

    @property
    def arrived(self) -> np.ndarray:
        """The share of the class's labels that has come by each edge."""
        return np.append(0.0, np.cumsum(self.shares)) / self.total


def estimate(first: np.ndarray, last: np.ndarray, counts: np.ndarray, exposed: np.ndarray) -> Estimate:
    """`counts[i]` labels had a delay in the bins from `first[i]` to `last[i]`.

    `exposed[b]` is the number of events that have been old enough for a delay in bin b.
    """
    cumulative, masses, log_prior = _curves()
    n_labels = counts.sum()
    chances = np.maximum(cumulative[last + 1] - cumulative[first], _TINY)
    seen = np.maximum(masses @ exposed, _TINY)
    fit = counts @ np.log(chances) - n_labels * np.log(seen)
    totals = n_labels / seen
    # A curve by which more labels are coming than there are events is out.
    excess = np.maximum(np.log(totals / max(1.0, totals.min())), 0)
    log_weights = log_prior + fit * min(1, _MOST_EVIDENCE / n_labels) - 50 * excess**2
    weights = np.exp(np.maximum(log_weights - log_weights.max(), -60))
    weights /= weights.sum()
    # The geometric mean of the totals, since a few curves with a long way to go would rule a plain one.
    total = math.exp(weights @ np.log(totals))
    curve = (weights * np.sqrt(totals)) @ masses + _TINY
    curve /= curve.sum()

    # Each label is spread over its bins as the curve has it.
    up_to = np.append(0.0, np.cumsum(curve))
    heights = counts / (up_to[last + 1] - up_to[first])
    steps = np.bincount(first, heights, N_BINS + 1) - np.bincount(last + 1, heights, N_BINS + 1)
    histogram = np.maximum(np.cumsum(steps)[:-1], 0) * curve
    shares = (histogram + _CURVE_LABELS * curve) / (exposed + _CURVE_LABELS / total)
    return Estimate(shares, float(totals[weights > 0.01 * weights.max()].max()))


@functools.cache
def _curves() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each edge's value of the curves, cut off at the longest delay; their masses by bin; their log prior."""
    from scipy.special import ndtr

    medians = 2.0 ** np.arange(-30, 1.1, 1 / 3)
    with np.errstate(divide="ignore"):
        logs = np.log(EDGES / medians[:, None])
    curves = [-np.expm1(-math.log(2) * np.exp(shape * logs)) for shape in _WEIBULL_SHAPES]
    curves += [ndtr(logs / spread) for spread in _LOG_NORMAL_SPREADS]
    cumulative = np.concatenate(curves)
    # People choose a timeout that most labels meet, and that is mostly some times their usual delay.
    usual = np.log(0.02 + np.exp(-0.5 * (np.log(6 * medians) / 1.2) ** 2))
    log_prior = 4 * np.log(cumulative[:, -1]) + np.tile(usual, len(curves))
    cumulative /= cumulative[:, -1:]
    cumulative[cumulative < 1e-30] = 0  # products of smaller numbers are slow
    return cumulative.T.copy(), np.diff(cumulative), log_prior
