import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

import streambnc as sb
from streambnc.evaluation import Thresholds, Tracker
from tests.evaluation.streams import noisy_stream


def forecasts(n_rows, seed=0, spread=2.0):
    """Labels, and calibrated probabilities of the rarer class, True."""
    rng = np.random.default_rng(seed)
    chances = 1 / (1 + np.exp(-rng.normal(-spread, spread, n_rows)))
    return rng.random(n_rows) < chances, chances


def recorded(y, chances, **options):
    tracker = Tracker(sb.NaiveBayesClassifier(), **options)
    tracker.record(y, np.column_stack([1 - chances, chances]), [False, True])
    return tracker


def mistakes(y, chances, threshold):
    flagged = chances >= threshold
    return int((flagged & ~y).sum()), int((~flagged & y).sum())


def test_the_exact_curve_is_scikit_learns():
    y, chances = forecasts(500)
    curve = Thresholds.of(y, chances.round(2), positive=True)
    precision, recall, threshold = precision_recall_curve(y, chances.round(2))
    np.testing.assert_allclose(curve.threshold[::-1], threshold)
    np.testing.assert_allclose(curve.precision[::-1], precision[:-1])
    np.testing.assert_allclose(curve.recall[::-1], recall[:-1])


@given(st.integers(0, 99), st.floats(0.05, 50), st.floats(0.3, 1))
def test_each_choice_is_the_best_of_all_thresholds(seed, miss, precision):
    y, chances = forecasts(200, seed)
    curve = Thresholds.of(y, chances, positive=True)
    outcomes = [mistakes(y, chances, threshold) for threshold in [*chances, math.inf]]
    assert curve.cheapest(miss).cost(miss) == pytest.approx(min(f + miss * m for f, m in outcomes))
    found = [(y.sum() - m, f) for f, m in outcomes]
    fit = [hits for hits, f in found if hits + f >= 20 and hits / (hits + f) >= precision]
    chosen = curve.for_precision(precision)
    assert (chosen and chosen.hits) == max(fit, default=None)
    assert curve.for_recall(precision).hits == math.ceil(precision * y.sum())


@pytest.mark.parametrize("positive", [True, False])
@pytest.mark.parametrize("spread", [2.0, 6.0])
def test_a_trackers_threshold_flags_just_the_rows_that_it_says(positive, spread):
    y, chances = forecasts(5000, spread=spread)
    tracker = recorded(y, chances, positive=positive, window=700)
    y, chances = (y, chances) if positive else (~y, 1 - chances)
    for curve, rows in [(tracker.thresholds(), slice(None)), (tracker.thresholds(True), slice(-700, None))]:
        for point in [curve.cheapest(miss=9), curve.for_precision(0.7), curve.for_recall(0.99)]:
            assert (point.false_alarms, point.misses) == mistakes(y[rows], chances[rows], point.threshold)


def test_the_cheapest_threshold_of_calibrated_probabilities_is_the_ratio_of_the_costs():
    curve = recorded(*forecasts(200_000)).thresholds()
    assert curve.cheapest(miss=9).threshold == pytest.approx(0.1, abs=0.015)
    assert 0.5 in [point.threshold for point in curve.table()]


def test_flagging_nothing_can_be_best():
    best = Thresholds.of([0, 0, 1], [0.9, 0.8, 0.1], positive=1).cheapest()
    assert (best.threshold, best.precision, best.misses) == (math.inf, None, 1)


def test_rows_before_the_first_label_are_in_neither_the_curve_nor_the_calibration():
    tracker = Tracker(sb.NaiveBayesClassifier(), delay=300)
    assert tracker.thresholds() is None
    tracker.update_many(*noisy_stream(500, labels=("no", "yes")))
    assert tracker.thresholds().n_rows == tracker.calibration()[:, 0].sum() == 200


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda curve: curve.for_precision(90), "between 0 and 1, not 90"),
        (lambda curve: curve.cheapest(miss=math.nan), "finite and above 0"),
        (lambda _: Thresholds.of([0, 1], [[0.5, 0.5]] * 2, 1), r"not the shape \(2, 2\)"),
        (lambda _: Thresholds.of([0, 1], [0.5, math.nan], 1), "between 0 and 1"),
        (lambda _: Thresholds.of([0, 1], [0.5, 0.5], "1"), "no row has the label '1'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(Thresholds.of([0, 1], [0.2, 0.7], 1))
