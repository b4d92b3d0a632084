"""Label times when one class is reported sooner than another."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from river import dummy
from sklearn.metrics import log_loss

import streambnc as sb
from streambnc.evaluation import Tracker
from streambnc.evaluation.trials import Trials
from tests.evaluation.streams import DAY, flatten, payments

X, IS_FRAUD, TIME, REPORTED, CHANCES = payments()
LABELS = np.where(IS_FRAUD, "fraud", "honest").tolist()
AT_TIMEOUT = np.where(IS_FRAUD, REPORTED, TIME + 30 * DAY)
DEFAULT = {"label_timeout": 30 * DAY, "default_label": "honest"}


def only_reports(n_rows=12_000):
    """The log as it stands at its last row: only the frauds reported by then have a label."""
    is_in = (IS_FRAUD & (TIME[n_rows - 1] >= REPORTED))[:n_rows]
    return ["fraud" if each else None for each in is_in], np.where(is_in, REPORTED[:n_rows], np.nan)


def tracked(model, labels, label_times, size=5000, **options):
    tracker = Tracker(model, **options)
    for start in range(0, len(labels), size):
        rows = slice(start, min(start + size, len(labels)))
        tracker.update_many(X[rows], labels[rows], time=TIME[rows], label_time=label_times[rows])
    tracker.flush()
    return tracker


def true_loss(summary):
    rows = slice(summary["unpredicted"], summary["unpredicted"] + summary["rows"])
    return log_loss(IS_FRAUD[rows], CHANCES[rows])


@pytest.mark.parametrize("options", [{}, DEFAULT])
def test_a_class_that_always_comes_at_the_timeout_does_not_mislead(options):
    tracker = tracked(sb.NaiveBayesClassifier(), LABELS, AT_TIMEOUT, **options)
    summary = tracker.summary()
    assert (summary["rows"] + summary["unpredicted"], summary["open"]) == (len(X), 0)
    assert summary["log_loss"] < 1.15 * true_loss(summary)
    assert 0.8 < summary["calibration_ratio"] < 1.25
    best = tracker.thresholds().cheapest(miss=10)
    assert 0.008 < best.threshold < 0.25
    assert best.cost(miss=10) < 0.8 * 10 * tracker.thresholds().n_positive
    # Every provisional label has been put right.
    expected = sb.NaiveBayesClassifier()
    expected.learn_many(X, LABELS)
    for row in X[:20].to_pylist():
        assert tracker.model.predict_proba_one(row) == pytest.approx(expected.predict_proba_one(row))


def test_without_the_correction_it_does():
    summary = tracked(sb.NaiveBayesClassifier(), LABELS, AT_TIMEOUT, correct_delays=False).summary()
    assert summary["calibration_ratio"] > 10


def test_only_whole_cohorts_are_scored_and_the_threshold_is_for_the_settled_model():
    labels, label_times = only_reports()
    tracker = tracked(sb.NaiveBayesClassifier(), labels, label_times, **DEFAULT)
    summary = tracker.summary()
    n_whole = next(i for i, y in enumerate(labels) if y is None and TIME[i] + 30 * DAY >= TIME[-1])
    assert (summary["rows"] + summary["unpredicted"], summary["open"]) == (n_whole, len(X) - n_whole)
    assert summary["classes"][0]["rows"] == IS_FRAUD[summary["unpredicted"] : n_whole].sum()
    assert summary["unpredicted"] < 500
    assert summary["log_loss"] < 1.15 * true_loss(summary)
    assert tracker.thresholds().n_rows == np.sum(TIME[:n_whole] > TIME[0] + 30 * DAY)


def test_a_model_that_cannot_unlearn_gets_each_cohort_whole():
    tracker = tracked(dummy.PriorClassifier(), *only_reports(), **DEFAULT)
    assert tracker.model.counts["fraud"] == IS_FRAUD[: tracker.model.n].sum() > 100
    assert 0.8 < tracker.summary()["calibration_ratio"] < 1.25


def test_a_warm_model_going_live_stays_as_good():
    model, (history, was_fraud, *_) = sb.NaiveBayesClassifier(), payments(seed=1)
    model.learn_many(history, np.where(was_fraud, "fraud", "honest"))
    frozen = log_loss(IS_FRAUD[:4000], model.predict_proba_many(X[:4000])["fraud"])
    summary = tracked(model, LABELS[:4000], AT_TIMEOUT).summary()
    assert summary["rows"] == 4000
    assert summary["log_loss"] < 1.03 * frozen


def test_replicas_and_trials_take_provisional_labels_back_too():
    options = {"bias_variance": True, "n_replicas": 2, "seed": 0, "diagnose": True, **DEFAULT}
    is_fraud = np.random.default_rng(0).random(3000) < 0.3
    labels, label_times = np.where(is_fraud, "fraud", "honest"), np.where(is_fraud, REPORTED[:3000], np.nan)
    tracker = Tracker(sb.NaiveBayesClassifier(smoothing="laplace"), **options)
    time = TIME[:3000] * 4
    tracker.update_many(pa.table({"tell": labels}), labels, time=time, label_time=label_times + time * 0.75)
    tracker.update({"tell": "honest"}, "honest", time=200 * DAY, label_time=200 * DAY)
    for replica in tracker.replicas:
        # Of some 600 frauds. Laplace's one row gives 1 in 600, and one that was not taken back 2 in 600.
        assert replica.predict_proba_one({"tell": "fraud"})["honest"] < 1.5 / 600
    trials = Trials(tracker._last_rows)
    assert (trials.events.weights < 0).sum() > 100
    np.testing.assert_allclose(trials.run(tracker.model).loss, trials.actual.loss)


def test_single_rows_and_a_pickle_on_the_way_change_nothing():
    labels, label_times = only_reports(3500)
    options = {"label_timeout": 10 * DAY, "default_label": "honest"}
    single = Tracker(sb.KDBClassifier(), **options)
    for place, (x, y) in enumerate(zip(X[:3500].to_pylist(), labels, strict=True)):
        single.update(x, y, time=TIME[place], label_time=y and label_times[place])
        if place == 2000:
            single = pickle.loads(pickle.dumps(single))
    single.flush()
    whole = tracked(sb.KDBClassifier(), labels, label_times, **options)
    assert flatten(single.summary()) == pytest.approx(flatten(whole.summary()))


def test_with_no_default_a_row_without_a_label_is_dropped_and_young_ones_are_open():
    tracker = Tracker(dummy.PriorClassifier())
    labels = ["a", "b", None, "a", "b", "a", None, "a"]
    label_times = [1, 3, None, 4, 6, 6, None, 7]
    tracker.update_many([{}] * 8, labels, time=range(8), label_time=label_times)
    tracker.flush()
    assert (tracker.n_rows, tracker.summary()["open"]) == (5, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"default_label": "a"}, "needs a label_timeout"),
        ({"label_timeout": 0}, "above 0"),
        ({"label_timeout": 5, "correct_delays": False}, "need correct_delays"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Tracker(dummy.PriorClassifier(), **options)
