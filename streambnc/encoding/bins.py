"""Where to cut a numeric column. A bin is (low, high]."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streambnc._kernels.records import CODE_DIVISOR, CODE_FACTOR, CODE_PRIME, LARGEST_CODE

# A column with no more distinct numbers than this, or than its bins, keeps a state for each.
MAX_EXACT = 16
# In place of a number of bins: the grid in which each whole number that recurs has a bin to itself.
CODE_GRID = 1_000_001
# Further edges leave these parts of an outer bin beyond them, if that is so many rows.
_TAILS, _FEWEST_TAIL_ROWS = 0.5 ** np.arange(1, 5), 4
# In standard deviations, beyond which a number's score does not grow.
_FARTHEST = 3.0


@dataclass(frozen=True, eq=False)
class Bins:
    edges: np.ndarray
    # Each state's own number, while the column has few; otherwise None.
    values: np.ndarray | None
    # The share of the sample at or below each edge, and that sample's size, when the edges were derived.
    shares: np.ndarray
    sample_size: int = 0
    # Those of codes cut their hashes: no edge then spells one, and new codes spread over the gaps.
    is_hashed: bool = False

    def __len__(self) -> int:
        return len(self.edges) + 1 if self.values is None else len(self.values)

    def states_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, hashes_of(numbers) if self.is_hashed else numbers)

    def round_number(self, number: float) -> float:
        """One in the same state, to show in place of a row's own: of three digits, or as few as will do."""
        rounded, state = (float(f"{number:.{n}g}") for n in range(3, 18)), self.edges.searchsorted(number)
        return next(each for each in rounded if self.edges.searchsorted(each) == state)

    def middles(self) -> np.ndarray:
        """A number inside each state."""
        return _middles(self.edges) if self.values is None else self.values

    def own_shares(self) -> np.ndarray:
        """Of the sample, in each state; or all 1, if they are not known."""
        bounds = np.concatenate([[0.0], self.shares, [1.0]])
        return bounds[1:] - bounds[:-1] if np.count_nonzero(self.shares) else np.ones(len(self.edges) + 1)

    @cached_property
    def scores(self) -> np.ndarray:
        """For each state: its standard deviations above the mean, with outliers drawn in. None is quite 0."""
        # From the edges alone, since a model file does not spell a rare value.
        numbers = _middles(self.edges).clip(-1e150, 1e150)
        if len(numbers) > 2:
            numbers[0], numbers[-1] = (
                numbers[0] + (numbers[0] - numbers[1]),
                numbers[-1] + (numbers[-1] - numbers[-2]),
            )
        shares = self.own_shares()
        shares = np.maximum(shares, 0) / shares.sum()
        for limit in _FARTHEST, 3 * _FARTHEST:
            numbers = numbers - shares @ numbers
            numbers = np.minimum(np.maximum(numbers / (math.sqrt(shares @ numbers**2) or 1), -limit), limit)
        return np.where(np.abs(numbers) < 1e-6, 1e-6, numbers).astype(np.float32)

    @property
    def is_whole(self) -> bool:
        """Whether the edges are such as lie between whole numbers."""
        edges = self.edges
        return bool((2 * edges == np.round(2 * edges)).all() and np.diff(np.floor(edges)).all())

    def shares_within(self, low: float, high: float) -> np.ndarray:
        """Of each bin, if its numbers are spread evenly."""
        (lows, highs), (starts, ends) = self._spans(-np.inf, np.inf), self._spans(low, high)
        is_point = highs == lows
        return np.where(is_point, ends >= starts, np.maximum(ends - starts, 0) / (highs - lows + is_point))

    def numbers_within(
        self, states: np.ndarray, low: float, high: float, random: np.random.Generator
    ) -> np.ndarray:
        starts, ends = (each[states] for each in self._spans(low, high))
        numbers = starts + (ends - starts) * (1 - random.random(len(states)))
        numbers = np.clip(np.round(numbers) if self.is_whole else numbers, low, high)
        is_whole = self.is_whole and (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all()
        return numbers.astype(np.int64) if is_whole else numbers

    def _spans(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """About where each bin's numbers in a range begin and end. A whole one reaches half-way to the next.

        An outer bin is taken to be as wide as its neighbour. If no edge is negative, no number is.
        """
        edges = np.clip(self.edges, -1e300, 1e300) if len(self.edges) else np.zeros(1)
        widths = np.diff(edges) if len(edges) > 1 else np.abs(edges) + 1
        widths = np.maximum(widths, self.is_whole)
        lows, highs = np.append(edges[0] - widths[0], edges), np.append(edges, edges[-1] + widths[-1])
        if lows[0] < 0 <= edges[0]:
            lows[0] = -float(self.is_whole)
            # Only a single value fills more than its share, and this one can only be guessed.
            highs[0] *= not (self.shares[:1] * len(self) > 1.5).any()
        if self.is_whole:
            lows, highs = np.floor(lows) + 0.5, np.floor(highs) + 0.5
            low, high = np.ceil(low) - 0.5, np.floor(high) + 0.5
        return np.maximum(lows, low), np.minimum(highs, high)


def _middles(edges: np.ndarray) -> np.ndarray:
    if not len(edges):
        return np.zeros(1)
    return np.concatenate([edges[:1], edges[:-1] / 2 + edges[1:] / 2, np.nextafter(edges[-1:], np.inf)])


def hashes_of(numbers: np.ndarray) -> np.ndarray:
    whole = np.clip(numbers, -LARGEST_CODE, LARGEST_CODE).astype(np.int64)
    return whole % CODE_PRIME * CODE_FACTOR % CODE_PRIME // CODE_DIVISOR


def exact_bins(values: np.ndarray) -> Bins:
    """A state for each of the sorted `values`. Any other number takes the nearest, to 1% of their gap."""
    edges = between(values[:-1], values[1:], is_blurred=True)
    return Bins(edges, values, np.empty(0))


def quantile_bins(numbers: np.ndarray, weights: np.ndarray, n_bins: int) -> Bins:
    """At most `n_bins` bins of about equal weight; a value that fills one has it to itself."""
    return Quantiles(numbers, weights).bins(n_bins)


class Quantiles:
    """Numbers that are sorted once, however many sets of bins they give."""

    def __init__(self, numbers: np.ndarray, weights: np.ndarray) -> None:
        self.numbers, self.weights = numbers, weights

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.weights.min() == self.weights.max():  # sorting is then enough, and far quicker
            ordered = np.sort(self.numbers)
            bounds = np.concatenate([[0], np.flatnonzero(ordered[1:] != ordered[:-1]) + 1, [len(ordered)]])
            values, mass = ordered[bounds[:-1]], (bounds[1:] - bounds[:-1]).astype(float)
        else:
            values, positions = np.unique(self.numbers, return_inverse=True)
            mass = np.bincount(positions, self.weights)
        return values, mass, np.cumsum(mass)

    @cached_property
    def n_effective(self) -> float:
        return 1 / np.square(self.weights / self.weights.sum()).sum()

    def misfit(self, bins: Bins) -> float:
        """The largest share of the numbers that has crossed an edge since the edges were derived."""
        values, _, below = self._sorted
        if not len(bins.edges):
            return float(len(values) > 1)
        n_below = values.searchsorted(bins.edges, "right")
        return float(np.abs(below[n_below - 1] * (n_below > 0) / below[-1] - bins.shares).max())

    def bins(self, n_bins: int, within: Bins | None = None) -> Bins:
        """Those `within` others have their edges too, and outer bins that are halved again and again."""
        values, mass, below = self._sorted
        last_in_bin = np.arange(len(values) - 1) if len(values) <= n_bins else _cuts(mass, n_bins)
        if within is not None:
            shares = _TAILS[n_bins * _FEWEST_TAIL_ROWS <= _TAILS * self.n_effective] / n_bins
            tails = (below - mass / 2).searchsorted(below[-1] * np.append(shares, 1 - shares))
            ends = np.append(tails, values.searchsorted(within.edges, "right"))
            last_in_bin = distinct(last_in_bin, ends[(ends > 0) & (ends < len(values))] - 1)
        is_by_common = np.maximum(mass[last_in_bin], mass[last_in_bin + 1]) > 4 * mass.min()
        edges = between(values[last_in_bin], values[last_in_bin + 1], is_by_common | (len(values) <= n_bins))
        return Bins(edges, None, below[last_in_bin] / below[-1], len(self.numbers))


def distinct(*parts: np.ndarray) -> np.ndarray:
    """`np.union1d`, which for so few items takes five times as long."""
    items = np.concatenate(parts)
    items.sort()
    return np.concatenate([items[:1], items[1:][items[1:] != items[:-1]]])


def between(low: np.ndarray, high: np.ndarray, is_blurred: np.ndarray | bool) -> np.ndarray:
    """The very middle would give a number away to whoever knows its neighbour, such as a common 0."""
    with np.errstate(all="ignore"):
        if (is_open := high == np.inf).any():
            is_blurred, high = is_blurred | is_open, np.where(is_open, 3 * abs(low) + 1, high)
        middle = low / 2 + high / 2
        if np.count_nonzero(is_blurred):
            step = 10 ** (np.floor(np.log10(high - low)) - 2)
            blurred = np.rint(middle / step) * step
            middle = np.where(is_blurred & (np.abs(blurred - middle) > step / 1000), blurred, middle)
    # Minus infinity or an adjacent float leaves no number in between.
    return np.where((low <= middle) & (middle < high), middle, low)


def _cuts(mass: np.ndarray, n_bins: int) -> np.ndarray:
    light = mass.sum()
    if mass.max() * n_bins < light:
        return _even_cuts(mass, n_bins)  # no value can reach from one quantile to the next
    heavy: list[int] = []
    runs = [(0, len(mass))]
    # Rounding keeps ties in a fixed order whatever the order of the additions was.
    for value in np.argsort(-np.round(mass / light, 12), kind="stable")[:n_bins].tolist():
        split = _runs_between(sorted([*heavy, value]), len(mass))
        if mass[value] * (n_bins - len(heavy)) < light or len(heavy) + 1 + len(split) > n_bins:
            break
        heavy.append(value)
        runs, light = split, light - mass[value]

    # The stretches between heavy values share the other bins by their weight.
    run_mass, allotted = [float(mass[start:stop].sum()) for start, stop in runs], [1] * len(runs)
    each = list(run_mass)
    for _ in range(n_bins - len(heavy) - len(runs)):
        run = each.index(max(each))
        allotted[run] += 1
        each[run] = run_mass[run] / allotted[run]
    found = {cut for value in heavy for cut in (value - 1, value)}
    for (start, stop), n_run_bins in zip(runs, allotted, strict=True):
        if n_run_bins > 1:
            found.update((start + _even_cuts(mass[start:stop], n_run_bins)).tolist())
    return np.array(sorted(cut for cut in found if 0 <= cut < len(mass) - 1), int)


def _even_cuts(mass: np.ndarray, n_bins: int) -> np.ndarray:
    """Each is at whichever side of a value is nearer to the quantile."""
    below = mass.cumsum()
    return (below - mass / 2).searchsorted(below[-1] * np.arange(1, n_bins) / n_bins) - 1


def _runs_between(heavy: list[int], n_values: int) -> list[tuple[int, int]]:
    bounds = zip([0, *(value + 1 for value in heavy)], [*heavy, n_values], strict=True)
    return [(start, stop) for start, stop in bounds if start < stop]
