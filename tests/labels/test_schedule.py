"""The schedule alone: whatever the delays, the events that are learned must be a sample of all."""

import heapq
import json
import math
from collections import Counter

import numpy as np
import pytest

from streambnc.labels.distribution import EDGES, N_BINS, estimate
from streambnc.labels.schedule import Event, Schedule

pytestmark = pytest.mark.slow
RARE, COMMON, TIMEOUT = 0, 1, 30.0


class Held:
    """Stands for the model, of which it keeps only the label of each event."""

    def __init__(self):
        self.all, self.labels, self.scored = [None], {}, {}

    def events(self, numbers):
        return [self.all[number] for number in numbers]

    def next_unscored(self, after):
        return next((self.all[n] for n in range(after + 1, len(self.all)) if not self.all[n].is_scored), None)

    def learn(self, event):
        assert event.number not in self.labels
        self.labels[event.number] = event.learned

    def unlearn(self, event):
        assert self.labels.pop(event.number) == event.learned

    def score(self, event, code):
        assert event.number not in self.scored
        self.scored[event.number] = code

    def time_out(self, event):
        pass


def followed(delays, default, days, restart_every=None, rate=0.1):
    """Yields each day, with what is held and each event's true class. There are 400 events a day."""
    rng, held = np.random.default_rng(0), Held()
    schedule, coming, classes = Schedule(held, TIMEOUT, default), [], [None]
    for day in range(1, days + 1):
        for time in np.sort(day - rng.random(400)).tolist():
            while coming and coming[0][0] <= time:
                at, number = heapq.heappop(coming)
                schedule.advance(at)
                schedule.add_label(held.all[number], classes[number], at)
            held.all.append(Event(number := schedule.add_event(time), time))
            classes.append(code := RARE if rng.random() < rate else COMMON)
            if (at := delays[code](rng, time)) < time + TIMEOUT:
                heapq.heappush(coming, (at, number))
            if restart_every and not number % restart_every:
                schedule = Schedule(held, TIMEOUT, default, state=json.loads(json.dumps(schedule.state())))
        yield day, held, classes


def after(mean):
    return lambda rng, time: time + min(rng.exponential(mean), TIMEOUT - 1)


def never(rng, time):
    return math.inf


def weekly(rng, time):
    return 7.0 * math.ceil((time + min(rng.exponential(3), 20)) / 7)


CASES = {
    "only the rare class is reported": ((after(5), never), COMMON),
    "in weekly files": ((weekly, never), COMMON),
    "the common class is slow": ((after(1), after(7)), None),
    "the rare class is slow": ((after(5), after(0.1)), None),
    "both are alike": ((after(3), after(3)), None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_classes_are_held_in_their_true_shares(case):
    for day, held, _ in followed(*CASES[case], days=36):
        if day >= 15:
            assert Counter(held.labels.values())[RARE] / len(held.labels) == pytest.approx(0.1, rel=0.2), day
            assert len(held.labels) > 400 * (day - 13), "it should be well ahead of the timeout"


def test_the_reports_to_come_do_not_swell_the_default_class():
    """With many reports, many of the events that wait are not of that class."""
    days = followed((after(5), never), COMMON, days=20, rate=0.4)
    shares = [Counter(held.labels.values())[RARE] / len(held.labels) for day, held, _ in days if day >= 10]
    assert np.mean(shares) == pytest.approx(0.4, rel=0.04)


@pytest.mark.parametrize("case", CASES)
def test_whatever_has_timed_out_is_held_and_scored_with_its_true_class(case):
    *_, (_, held, classes) = followed(*CASES[case], days=36)
    for number in range(1, 5 * 400):
        assert held.labels[number] == held.scored[number] == classes[number]
    assert Counter(held.scored.values())[RARE] / len(held.scored) == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("case", CASES)
def test_a_restart_changes_nothing(case):
    *_, (_, calm, _) = followed(*CASES[case], days=12)
    *_, (_, restarted, _) = followed(*CASES[case], days=12, restart_every=97)
    assert list(restarted.labels.items()) == list(calm.labels.items()) != []


def test_delays_are_not_taken_for_shorter_than_they_are_because_most_events_are_young():
    rng = np.random.default_rng(0)
    ages, delays = rng.uniform(0, 0.4, 40_000), rng.exponential(0.15, 40_000)
    seen = delays[(delays < ages) & (rng.random(40_000) < 0.05)]
    bins, counts = np.unique(np.searchsorted(EDGES, seen) - 1, return_counts=True)
    exposed = np.array([(ages > (EDGES[b] + EDGES[b + 1]) / 2).sum() for b in range(N_BINS)])
    found = estimate(bins, bins, counts, exposed)
    assert np.median(seen) < 0.7 * 0.15 * math.log(2)
    assert found.total == pytest.approx(0.05, rel=0.15)
    assert np.interp(0.15 * math.log(2), EDGES, found.arrived) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("default", [None, COMMON])
def test_days_that_are_sorted_by_class_give_nothing_away(default):
    """Each label bears its event's date. With a default, only the rare class is reported."""
    held = Held()
    schedule = Schedule(held, TIMEOUT, default)
    for day in range(8):
        for place in range(400):
            held.all.append(Event(number := schedule.add_event(day), day))
            assert max(held.labels, default=0) <= 400 * day
            if place == 0 and day:
                assert Counter(held.labels.values())[RARE] / (400 * day) == pytest.approx(0.25, rel=0.05)
                assert len(held.labels) > 0.95 * 400 * day
            if (code := RARE if place < 100 else COMMON) != default:
                schedule.add_label(held.all[number], code, day)
        schedule = Schedule(held, TIMEOUT, default, state=json.loads(json.dumps(schedule.state())))
    if default is None:
        assert np.count_nonzero(np.diff(list(held.labels.values())[-400:])) > 100
