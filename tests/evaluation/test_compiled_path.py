"""Our own models go through compiled code when given a table. It must change no figure."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.naive_bayes import CategoricalNB

import streambnc as sb
from streambnc.evaluation import RollingBiasVariance, Tracker, bias_variance, decompose
from tests.evaluation.streams import chunks, flatten, flipping_stream, noisy_stream
from tests.evaluation.textbook import parts, split_of

MODELS = {
    "nb": sb.NaiveBayesClassifier(),
    "kdb": sb.KDBClassifier(k=2, half_life=100),
    "rkdb": sb.RandomKDBClassifier(n_models=3, seed=1),
    "aode": sb.AnDEClassifier(combine="vote"),
    "adaptive": sb.AdaptiveKDBClassifier(seed=1),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def awkward_stream(n_rows=150):
    """Has gaps, a column that starts late, and a class that comes late but sorts first."""
    X, y = noisy_stream(n_rows)
    late = [None if row < 40 or row % 7 == 0 else label[0] for row, label in enumerate(y)]
    y[90] = y[120] = "a rare one"
    return X.append_column("late", pa.array(late)), y


@pytest.mark.slow
@every_model
def test_cross_validation_of_a_table_equals_that_of_its_rows(model):
    X, y = awkward_stream()
    result = bias_variance(model, X, y, repeats=3, seed=0)
    assert result == bias_variance(model, X.to_pylist(), y, repeats=3, seed=0)
    assert 0 < result.bias < result.error < 0.5


@pytest.mark.slow
@every_model
@pytest.mark.parametrize("delay", [0, 12])
def test_tracking_a_table_equals_tracking_its_rows(model, delay):
    X, y = awkward_stream()
    weights = np.resize([1, 2, 0, 0.5, 1], len(y))
    by_row, by_table = (Tracker(model.clone(), 50, True, delay, n_replicas=3, seed=0) for _ in range(2))
    for x, label, w in zip(X.to_pylist(), y, weights, strict=True):
        by_row.update(x, label, w)
    for start, chunk in zip(range(0, len(y), 64), chunks(X, y, 64), strict=True):
        by_table.update_many(*chunk, weights[start : start + 64])
    assert flatten(by_table.summary()) == pytest.approx(flatten(by_row.summary()))
    assert by_table.model.n_rows == by_row.model.n_rows


def test_a_table_never_goes_row_by_row(monkeypatch):
    monkeypatch.setattr(sb.KDBClassifier, "learn_one", None)
    monkeypatch.setattr(sb.KDBClassifier, "predict_proba_one", None)
    X, y = awkward_stream()
    tracker = Tracker(sb.KDBClassifier(), bias_variance=True, delay=20)
    for chunk in chunks(X, y, 15):
        tracker.update_many(*chunk)
    assert tracker.model.n_rows == len(y) - 19
    assert bias_variance(sb.KDBClassifier(), X, y, repeats=1).variance == 0


@pytest.mark.parametrize(("table", "series"), [(pd.DataFrame, pd.Series), (pl.DataFrame, pl.Series)])
def test_every_kind_of_table_gives_the_same_figures(table, series):
    X, y = awkward_stream()
    expected = bias_variance(MODELS["rkdb"], X, y, repeats=2, seed=0)
    assert bias_variance(MODELS["rkdb"], table(X.to_pydict()), series(y), repeats=2, seed=0) == expected


def test_only_ensembles_have_members():
    X, y = awkward_stream()
    n_members = {name: len(bias_variance(MODELS[name], X, y, repeats=1).members) for name in MODELS}
    assert (n_members["nb"], n_members["kdb"], n_members["rkdb"], n_members["aode"]) == (0, 0, 3, 4)


@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from(["paper", "by_row"]))
def test_an_ensemble_and_each_member_have_the_textbooks_parts(seed, definition):
    X, y = noisy_stream(60, seed=seed)
    rolling, votes = RollingBiasVariance(sb.AnDEClassifier(), 25, 4, seed, definition=definition), []
    rolling.update_many(X[:35], y[:35])
    for row, x in enumerate(X.to_pylist()[35:], 35):
        votes.append([[each.predict_one(x) for each in (r, *r.members)] for r in rolling.replicas])
        rolling.update_many(X[row : row + 1], y[row : row + 1])
    by_voter = np.array(votes, object).transpose(2, 1, 0).tolist()
    for result, predictions in zip((rolling.get(), *rolling.get().members), by_voter, strict=True):
        assert parts(result) == split_of(predictions, y[35:], definition)


def test_naive_bayes_on_the_car_data_agrees_with_scikit_learn(data_dir):
    X = pd.read_csv(data_dir / "uci" / "car.csv.gz", dtype=str)
    y = X.pop("class")
    codes, rng = X.apply(lambda column: column.factorize()[0]).to_numpy(), np.random.default_rng(0)
    predictions = np.empty((10, len(y)), object)
    for repeat in predictions:
        folds = rng.permutation(len(y)) % 3
        for held_out in (folds == fold for fold in range(3)):
            repeat[held_out] = CategoricalNB().fit(codes[~held_out], y[~held_out]).predict(codes[held_out])
    expected = decompose(predictions, y)
    result = bias_variance(sb.NaiveBayesClassifier(smoothing="laplace"), X, y, seed=0)
    assert (result.bias, result.variance) == pytest.approx((expected.bias, expected.variance), abs=0.008)


def test_rolling_bias_jumps_within_one_window_of_a_flip():
    X, y = flipping_stream(5000, 500)
    rolling = RollingBiasVariance(sb.KDBClassifier(), window=500, seed=0)
    rolling.update_many(X.slice(0, 5000), y[:5000])
    assert rolling.get().bias < 0.01
    rolling.update_many(X.slice(5000), y[5000:])
    assert rolling.get().bias > 0.95
    assert rolling.get().variance < 0.05
