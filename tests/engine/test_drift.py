import numpy as np
import pandas as pd
import pytest
from river import drift

import streambnc as sb
from tests.streams import assert_same_model


def moving_parity(n_rows=12_000):
    """The label is a xor b in the first half, and c xor d in the second."""
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(n_rows, 4)), columns=list("abcd"))
    return X, (X["a"] ^ X["b"]).where(X.index < n_rows // 2, X["c"] ^ X["d"])


def events(model, kind):
    return [event.row for event in model._summary().events if event.kind == kind]


@pytest.mark.parametrize("forgetting", [{"half_life": 200}, {"window": 500}], ids=str)
def test_structure_follows_the_forgotten_counts(forgetting):
    X, y = moving_parity()
    model = sb.TANClassifier(**forgetting)
    model.learn_many(X, y)
    assert (model.predict_many(X[-500:]) == y[-500:]).all()


@pytest.mark.parametrize(
    "options", [{"half_life": 300}, {"window": 600}, {"replay_size": 0.02, "grace_period": 500}], ids=str
)
def test_bins_follow_a_price_that_moves(options):
    noise = np.random.default_rng(0).normal(size=10_000)
    X, y = pd.DataFrame({"price": noise + 100 * (np.arange(10_000) >= 4000)}), noise > 0
    model = sb.NaiveBayesClassifier(**options)
    model.learn_many(X, y)
    assert (model.predict_many(X[-1000:]) == y[-1000:]).mean() > 0.9


@pytest.mark.parametrize("detector", ["adwin", drift.binary.DDM(), drift.PageHinkley(threshold=20)], ids=str)
def test_a_detected_drift_is_recorded_and_brings_restructuring_forward(detector, tmp_path):
    X, y = moving_parity()
    options = {"window": 300, "grace_period": 10**6}
    watched, unwatched = sb.TANClassifier(drift_detector=detector, **options), sb.TANClassifier(**options)
    accuracy = [
        (m.predict_then_learn_many(X[:7500], y[:7500]).idxmax(axis=1) == y[:7500])[-600:].mean()
        for m in (watched, unwatched)
    ]
    assert any(6000 < row < 6300 for row in events(watched, "drift"))
    assert accuracy[0] > 0.99

    resumed = sb.TANClassifier(drift_detector=detector, **options)
    resumed.learn_many(X[:6010], y[:6010])
    resumed.save(tmp_path / "m")
    resumed = sb.load(tmp_path / "m")
    resumed.learn_many(X[6010:7500], y[6010:7500])
    assert events(resumed, "drift") == events(watched, "drift")
    assert_same_model(resumed, watched, X[:20].to_dict("records"))
    after = [
        min((row for row in events(m, "restructure") if row > 6000), default=np.inf)
        for m in (watched, unwatched)
    ]
    assert after[0] <= after[1]


def test_getting_better_is_no_drift():
    X, y = moving_parity(8000)
    noisy = y.where(X.index >= 2000, np.random.default_rng(1).integers(2, size=8000))
    model = sb.TANClassifier(drift_detector="adwin", window=300)
    model.learn_many(X[:4000], noisy[:4000])
    assert not [row for row in events(model, "drift") if row > 2000]


def test_tied_scores_do_not_throw_tables_away():
    X = sb.datasets.PokerHands(300_000, seed=0).to_arrow()
    model = sb.KDBClassifier(k=3, grace_period=5000, replay_size=0.1)
    model.learn_many(X.drop_columns("class"), X["class"])
    assert len([row for row in events(model, "restructure") if row > 100_000]) <= 3


def test_a_window_saved_without_its_rows_is_exact_again_one_window_later(tmp_path):
    X, y = moving_parity(2000)
    model = sb.NaiveBayesClassifier(window=100)
    model.learn_many(X[:1000], y[:1000])
    model.save(tmp_path / "m", replay=False)
    loaded = sb.load(tmp_path / "m")
    for each in (model, loaded):
        each.learn_many(X[1000:1200], y[1000:1200])
    assert_same_model(model, loaded, X[:20].to_dict("records"))
