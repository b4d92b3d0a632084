"""How late each class's labels come, and from that, how long the quicker classes must be held back.

If a share F(a) of a class's labels has come by the age a, and G(a) of the slowest class's, then learning a
share G(a) / F(a) of them leaves each class the same part of its events, at every age.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streambnc.labels.distribution import BINS_PER_OCTAVE, EDGES, N_BINS, Estimate, estimate

N_STRATA = 61  # a prime, so that rows which repeat a pattern do not fall in step with them
OTHERS = -1  # in a plan, the classes that it does not name

_LEVELS = (np.arange(N_STRATA) * 23 % N_STRATA + 0.5) / N_STRATA
_BATCH_SHARE = 0.02  # labels that follow a silence within this share of its length came as one batch
_POINTS_KEPT = 256
_HALF_LIFE_LABELS = 2000
_MOST_NAMED = 8
_SOME = 10


class Plan(NamedTuple):
    """`ages[c][s]` is the age from which an event of class c in stratum s is learned; None, at once.

    An event with no label counts as of the class `provisional`, if there is one.
    """

    ages: dict[int, list[float] | None]
    provisional: int | None = None
    is_blind: bool = False  # a class has yet to show its first label


AT_ONCE = Plan({OTHERS: None})


def hold_all(age: float) -> Plan:
    return Plan({OTHERS: [age] * N_STRATA})


@dataclass
class Delays:
    """Classes are small integers, and times are in any one unit. Stored data: new fields need defaults."""

    # The times of some events, thinner with age, and their numbers.
    times: list[float] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    # The time up to which labels are known, when their latest batch began, and the time before that.
    clock: float | None = None
    batch: float | None = None
    before_batch: float | None = None
    longest: float = 0.0  # the last edge of the bins
    recent: list[tuple[int, float, float]] = field(default_factory=list)  # a class, least and most delay
    counts: list[tuple[int, int, int, float]] = field(default_factory=list)  # a class, two bins and a count
    forgotten: list[float] = field(default_factory=list)  # of the events exposed to each bin
    faded_at: float | None = None
    counted_from: float | None = None  # a restart's time, until the bins have been laid out

    def add_event(self, number: int, time: float) -> None:
        self.times.append(time)
        self.numbers.append(number)
        if not number % _POINTS_KEPT:
            self._thin()

    def add_label(self, code: int, event_time: float, time: float) -> None:
        """A label in a weekly file could have been known at any time since the last file."""
        if self.clock is None or self.batch is None:
            self.clock, self.batch, self.before_batch = time, time, min(self.times[0], time)
        self.advance(time)
        assert self.before_batch is not None
        since = self.before_batch if time >= self.batch else time
        self.recent.append((code, since - event_time, time - event_time))

    def advance(self, time: float) -> None:
        """Labels are known up to this time."""
        if self.clock is not None and time > self.clock:
            if time - (self.batch or 0.0) > _BATCH_SHARE * self.last_silence:
                self.batch, self.before_batch = time, self.clock
            self.clock = time

    @property
    def last_silence(self) -> float:
        """The time without labels before their latest batch."""
        return (self.batch or 0.0) - (self.before_batch or 0.0)

    def n_older(self, ages: Any) -> np.ndarray:
        """About how many events had these ages when the latest label came."""
        assert self.clock is not None
        return np.interp(self.clock - np.asarray(ages), self.times, self.numbers, left=0)

    def restart(self) -> None:
        """Forget the labels so far, and what the events could have shown by now."""
        self.counts, self.recent, self.counted_from = [], [], self.clock

    def plan(
        self, timeout: float, default: int | None, known: dict[int, float], n_waiting: int, last: Plan
    ) -> Plan:
        """`known` has the shares of the classes in the model that the stream began with."""
        table = self._take_recent(timeout)
        if not len(table) or self.clock is None:
            return last
        exposed = np.maximum(self._exposed() - (self.forgotten or 0.0), 0)
        codes, first, last_bin = table[:, :3].T.astype(np.int64)
        by_class = Counter[int]()
        for code, count in zip(codes.tolist(), table[:, 3].tolist(), strict=True):
            by_class[code] += count
        named = _unlike_the_rest(codes, last_bin, table[:, 3], by_class, last.ages)
        named |= by_class.keys() & {default}
        # Until events have been timing out for a while, a class may seem rare only because it is slow.
        is_young = default is None and self.clock - self.times[0] < 1.25 * self.longest
        missing = [s for c, s in known.items() if c not in by_class and (1 - s) ** by_class.total() < 0.05]
        n_rarer = by_class.total() - max(by_class.values())
        may_be_blind = is_young and (bool(missing) or (n_rarer < _SOME and not named))
        if not named and default is None and not may_be_blind:
            return AT_ONCE
        members = {code: codes == code for code in sorted(named)}
        if others := by_class.keys() - named:
            members[min(others) if len(others) == 1 else OTHERS] = np.isin(codes, list(others))
        groups = {
            group: estimate(first[rows], last_bin[rows], table[rows, 3], exposed)
            for group, rows in members.items()
        }
        if is_young:
            younger = self.numbers[-1] - self._exposed()
            coming = sum(float(each.shares @ younger) for each in groups.values())
            # The events that wait beyond what the delays explain. One class alone explains nothing.
            unexplained = n_waiting - (1.1 * coming + 3 * coming**0.5 if n_rarer or known else 0)
            if may_be_blind and unexplained >= max(_SOME, sum(missing) * by_class.total() / 2):
                default = max(known, key=known.__getitem__, default=None)
                if default is None or default in by_class or not missing:
                    return hold_all(self.longest)._replace(is_blind=True)
            elif unexplained >= _SOME:
                _lengthen_tail(groups, exposed, younger, n_waiting - coming)
        return _plan_for(groups, default, self.longest, last)

    def _exposed(self, ago: float = 0.0) -> np.ndarray:
        older = self.n_older(EDGES * self.longest + ago)
        return (older[:-1] + older[1:]) / 2

    def _take_recent(self, timeout: float) -> np.ndarray:
        """Move the recent labels into the bins, fade the older ones, and return all as a table."""
        assert self.clock is not None
        table, recent = np.reshape(self.counts, (-1, 4)), np.reshape(self.recent, (-1, 3))
        self._stretch(table, timeout)
        if self.counted_from is not None:
            self.forgotten, self.counted_from = self._exposed(self.clock - self.counted_from).tolist(), None
        recent = recent[recent[:, 2] <= self.longest]
        bins = np.maximum(np.searchsorted(EDGES[:-1] * self.longest, recent[:, 1:]) - 1, 0)
        self._fade(table, recent[:, 0])
        table = np.concatenate([table, np.column_stack([recent[:, 0], bins, np.ones(len(recent))])])
        cells, rows, places = np.unique(table[:, :3] @ [N_BINS**2, N_BINS, 1], True, True)
        table = np.column_stack([table[rows, :3], np.bincount(places, table[:, 3], len(cells))])
        table = table[table[:, 3] > 1e-3]
        self.counts, self.recent = table.tolist(), []
        return table

    def _stretch(self, table: np.ndarray, timeout: float) -> None:
        """The bins end at the timeout. With none, they keep well ahead of the oldest event."""
        assert self.clock is not None
        longest = timeout
        if timeout == math.inf:
            longest = max(
                self.longest, 2.0 ** math.ceil(math.log2(4 * max(self.clock - self.times[0], 1e-6)))
            )
        if self.longest and longest != self.longest:
            shift = round(BINS_PER_OCTAVE * math.log2(longest / self.longest))
            table[:, 1:3] = np.clip(table[:, 1:3] - shift, 0, N_BINS - 1)
            if self.forgotten:
                bins = np.arange(N_BINS)
                self.forgotten = np.interp(bins + shift, bins, self.forgotten, right=0).tolist()
        self.longest = longest

    def _fade(self, table: np.ndarray, new_codes: np.ndarray) -> None:
        """Delays change. The half-life is four long delays, and many labels outside the commonest class."""
        since, self.faded_at = self.faded_at, self.clock
        if since is None or self.clock is None or not len(table):
            return
        totals = np.bincount(table[:, 0].astype(np.int64), table[:, 3])
        n_new = (
            np.count_nonzero(new_codes != totals.argmax()) if totals.max() < totals.sum() else len(new_codes)
        )
        long_delay = EDGES[int(table[:, 2].max()) + 1] * self.longest
        kept = 0.5 ** min(n_new / _HALF_LIFE_LABELS, (self.clock - since) / (4 * long_delay))
        # Only what was exposed by the last fading fades, as with the counts.
        forgotten = np.asarray(self.forgotten or 0.0)
        exposed = np.maximum(self._exposed(self.clock - since) - forgotten, 0)
        self.forgotten = np.round(forgotten + (1 - kept) * exposed, 2).tolist()
        table[:, 3] *= kept

    def _thin(self) -> None:
        numbers = np.array(self.numbers)
        ranges = np.floor(12 * np.log(numbers[-1] + 1 - numbers))
        ends = np.diff(ranges) != 0
        kept = np.append(True, ends) | np.append(ends, True)
        self.times, self.numbers = np.array(self.times)[kept].tolist(), numbers[kept].tolist()


def _unlike_the_rest(
    codes: np.ndarray, bins: np.ndarray, counts: np.ndarray, by_class: Counter[int], before: Collection[int]
) -> set[int]:
    """The classes whose delays differ from the commonest one's, by a Kolmogorov-Smirnov test.

    One that differed before needs half the evidence, so that the plan does not flicker.
    """

    def arrived(code: int) -> np.ndarray:
        return np.cumsum(np.bincount(bins, counts * (codes == code), N_BINS)) / by_class[code]

    (commonest, most), *others = by_class.most_common(_MOST_NAMED)
    usual, unlike = arrived(commonest), set()
    for code, count in others:
        gap = np.abs(arrived(code) - usual).max() * (2 if code in before else 1)
        if gap > max(0.15, 1.6 * math.sqrt(1 / count + 1 / most)) or _is_apart(arrived(code), usual):
            unlike.add(code)
    return unlike


def _is_apart(arrived: np.ndarray, usual: np.ndarray) -> bool:
    """Whether all of one's labels took over twice as long as any of the other's, as at a timeout."""
    starts = [np.argmax(each > 0) for each in (arrived, usual)]
    ends = [np.argmax(each > 1 - 1e-9) for each in (arrived, usual)]
    return bool(max(starts) > min(ends) + BINS_PER_OCTAVE)


def _lengthen_tail(groups: dict[int, Estimate], exposed: np.ndarray, younger: np.ndarray, n: float) -> None:
    """Most events get a label. So `n` more go to the class that may have most to come, if plausible."""
    group = max(groups, key=lambda group: groups[group].most - groups[group].total)
    shares, most = groups[group]
    tail = shares / (exposed + 1)
    tail *= n / (tail @ younger)
    if most >= shares.sum() + tail.sum() / 2:
        groups[group] = Estimate(shares + tail, most)


def _plan_for(groups: dict[int, Estimate], default: int | None, longest: float, last: Plan) -> Plan:
    arrived = {group: each.arrived for group, each in groups.items()}
    totals = {group: each.total for group, each in groups.items()}
    if default is not None:  # all that is not reported takes it at the timeout
        total = max(1 - sum(share for group, share in totals.items() if group != default), 1e-9)
        reported = totals.get(default, 0.0)
        arrived[default] = arrived.get(default, 0 * EDGES) * min(1, reported / total)
        totals[default] = total
    commonest = max(totals, key=totals.__getitem__)
    candidate = default
    if default is None and len(totals) > 1 and commonest != OTHERS and sum(totals.values()) > 0.8:
        candidate = commonest
    # A slow class that is rare even among the rare ones is not worth holding all others back for.
    least = 0.1 * (sum(totals.values()) - totals[commonest])
    paced = [arrived[group] for group in arrived if group != candidate and totals[group] >= least]
    provisional = None
    if candidate is not None:
        if not paced:  # no other class has been reported
            return AT_ONCE if arrived[candidate][-2] > 0.9 else hold_all(longest)
        late = min(int(np.searchsorted(np.min(paced, axis=0), 0.75)) + BINS_PER_OCTAVE, N_BINS - 1)
        if arrived[candidate][late] < (0.6 if last.provisional == candidate else 0.4):
            # The events that pass for it: all of its own, and the others' whose labels have yet to come.
            to_come = sum(totals[group] * (1 - arrived[group]) for group in arrived if group != candidate)
            provisional, arrived[candidate] = (
                candidate,
                1 + np.maximum(to_come, 0) / max(totals[candidate], 0.1),
            )
        paced.append(arrived[candidate])
    pace = np.min(paced, axis=0)
    ages = {group: _ages(pace, each, longest) for group, each in arrived.items()}
    return Plan({OTHERS: None} | ages, provisional)


def _ages(pace: np.ndarray, arrived: np.ndarray, longest: float) -> list[float] | None:
    """For each stratum, the age from which the share to learn stays above its level."""
    if (arrived - pace).max() < 0.05:
        return None
    # Where next to none of the class has come, the ratio is noise.
    shares = np.minimum((pace + 1e-3 * (arrived < 1)) / (arrived + 1e-3 * (arrived < 1)), 1)
    shares[-1] = 1
    shares = np.minimum.accumulate(shares[::-1])[::-1] + 1e-9 * np.arange(len(EDGES))
    return (np.interp(_LEVELS, shares, EDGES) * longest).tolist()
