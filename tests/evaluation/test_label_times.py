"""Labels that come at times of their own, and the baselines' log loss."""

import datetime as dt
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import base, stream

import streambnc as sb
from streambnc.evaluation import RollingBiasVariance, Tracker
from tests.streams import as_frame, assert_same_model, nominal_stream


class Diary(base.Classifier):
    def __init__(self):
        self.events = []

    def learn_one(self, x, y):
        self.events.append(("learn", x["i"]))

    def predict_proba_one(self, x):
        self.events.append(("predict", x["i"]))
        return {}


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=40), st.integers(1, 12))
def test_the_order_of_events_is_rivers(gaps_and_delays, size):
    gaps, delays = np.array(gaps_and_delays).T
    times, rows = np.cumsum(gaps), [{"i": i} for i in range(len(gaps))]
    questions = stream.simulate_qa(
        [(x, 1) for x in rows], lambda x: times[x["i"]], lambda x, y: delays[x["i"]]
    )
    expected = [("predict" if y is None else "learn", i) for i, _, y in questions]
    tracker = Tracker(Diary(), correct_delays=False)
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        tracker.update_many(
            rows[part], [1] * len(rows[part]), time=times[part], label_time=(times + delays)[part]
        )
    tracker.flush()

    def settled(events):  # River leaves open the order of labels that come at one time
        runs = itertools.groupby(
            events, key=lambda e: (e[0], (times + delays)[e[1]] if e[0] == "learn" else e[1])
        )
        return [sorted(run) for _, run in runs]

    assert settled(tracker.model.events) == settled(expected)


def timed(n_rows):
    rows, labels = nominal_stream(n_rows)
    time = pd.Series(pd.date_range("2024-01-01", periods=n_rows, freq="min", tz="UTC"))
    return rows, labels, time, time + pd.to_timedelta([5 if y == "a" else 90 for y in labels], "min")


@pytest.mark.slow
@pytest.mark.parametrize(
    "spelled", [lambda t: t, lambda t: t.map(dt.datetime.isoformat), lambda t: t.map(pd.Timestamp.timestamp)]
)
def test_a_table_with_times_gives_the_model_and_figures_of_single_rows(spelled):
    rows, labels, time, label_time = timed(400)
    single, whole = (
        Tracker(sb.AdaptiveKDBClassifier(seed=0), bias_variance=True, n_replicas=2, seed=0) for _ in "ab"
    )
    for x, y, t, later in zip(rows, labels, time, label_time, strict=True):
        single.update(x, y, time=t, label_time=later)
    whole.update_many(as_frame(rows), labels, time=spelled(time), label_time=spelled(label_time))
    assert whole.model.n_rows == single.model.n_rows > 300
    assert whole.summary()["log_loss"] == pytest.approx(single.summary()["log_loss"])
    assert_same_model(single.model, whole.model, rows[:9])


def test_replicas_alone_wait_as_they_do_in_a_tracker():
    rows, labels, time, label_time = timed(400)
    tracker, alone = (
        Tracker(sb.KDBClassifier(), bias_variance=True, seed=3),
        RollingBiasVariance(sb.KDBClassifier(), seed=3),
    )
    for each in (tracker, alone):
        each.update_many(as_frame(rows), labels, time=time, label_time=label_time)
    assert alone.overall() == tracker.bias_variance.overall()


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"time": [1, 2]}, "both or neither"),
        ({"time": [1, 2], "label_time": [3]}, "2 rows but 2 times and 1 label times"),
        ({"time": [1, 2], "label_time": [3, None]}, "label time is missing in row 1"),
        ({"time": ["noon", "later"], "label_time": [3, 4]}, "must be a number, a date"),
        ({"time": ["2024-01-01", "2024-01-02"], "label_time": [3, 4]}, "one is a date"),
    ],
)
def test_bad_times_are_named_and_nothing_is_learned(times, message):
    tracker = Tracker(sb.KDBClassifier())
    with pytest.raises(sb.DataError, match=message):
        tracker.update_many([{"a": 1}, {"a": 2}], [0, 1], **times)
    assert tracker.n_rows == tracker.model.n_rows == 0


def test_the_baselines_log_losses_by_hand():
    tracker = Tracker(sb.NaiveBayesClassifier())
    for y in "aabab":
        tracker.update({}, y)
    summary = tracker.summary()
    # The first row has no prediction, and the first b no chance. The last label was right once, in row 2.
    assert summary["majority_log_loss"] == pytest.approx(-math.log(1 * 1e-15 * 2 / 3 * 1 / 4) / 4)
    assert summary["last_label_log_loss"] == pytest.approx(-math.log(1 / 2 * 1e-15 * 2 / 4 * 3 / 5) / 4)


def test_a_model_that_does_worse_than_the_class_frequencies_is_called_out():
    y = pd.Series(np.arange(4000) // 150 % 2)
    X = pd.DataFrame({"noise": np.random.default_rng(0).random(len(y))})
    rash, prompt = (Tracker(sb.AdaptiveKDBClassifier(0, label_delay=0), delay=delay) for delay in (150, 0))
    for tracker in (rash, prompt):
        tracker.update_many(X, y)
    assert "worse than the class frequencies" in rash.summary()["warning"]
    assert prompt.summary()["warning"] is None
