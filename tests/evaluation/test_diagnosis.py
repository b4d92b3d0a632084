"""Streams built to have one fault each. STREAMBNC_SEEDS=N tries N of each kind."""

import copy
import os
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import datasets, naive_bayes

import streambnc as sb
from streambnc.evaluation import Tracker, diagnosis, trials
from streambnc.evaluation.recorder import Recorder
from tests.evaluation.streams import chunks

every_seed = pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMBNC_SEEDS", 1))))
NB, KDB, DEFAULT = sb.NaiveBayesClassifier(), sb.KDBClassifier(), sb.AdaptiveKDBClassifier(seed=0)


def hints(rng, y, n_columns=4, n_values=4, strength=0.35):
    """Columns that each copy `y` now and then, and are otherwise noise."""
    noise = rng.integers(n_values, size=(n_columns, len(y)))
    return {f"x{i}": np.where(rng.random(len(y)) < strength, y, row) for i, row in enumerate(noise)}


def healthy(rng, n_rows=4000):
    y = rng.integers(2, size=n_rows)
    return hints(rng, y) | {"size": rng.normal(y / 2)}, y


def rare(rng):
    y = (rng.random(8000) < 0.03).astype(int)
    return hints(rng, y), y


def flipping(rng):
    X, y = healthy(rng)
    return X, y ^ (np.arange(len(y)) >= 2400)


def parity(rng):
    X = hints(rng, np.zeros(3000, int), 4, 2, 0)
    return X, X["x0"] ^ X["x1"] ^ (rng.random(3000) < 0.1)


def noise(rng):
    return healthy(rng)[0], rng.integers(2, size=4000)


def thin(rng):
    y = rng.integers(2, size=800)
    return hints(rng, y, 20, 6, 0.1), y


def many_codes(rng):
    codes = rng.integers(1000, size=3000)
    return {"code": np.char.add("c", codes.astype(str))}, rng.integers(2, size=1000)[codes]


def in_runs(rng):
    """Labels repeat for a while, which is of no use to one who hears of them late."""
    y = np.repeat(rng.integers(2, size=200), 20)
    return hints(rng, y), y


def leaking(rng):
    X, y = healthy(rng)
    return X | {"refund": pa.array(rng.random(len(y)), mask=y == 0)}, y


def run(model, X, y, **options):
    tracker = Tracker(model.clone(), diagnose=True, **options)
    tracker.update_many(pa.table(X), y)
    return tracker


def kinds(tracker):
    return [finding.kind for finding in tracker.diagnosis()]


@pytest.mark.slow
@every_seed
@pytest.mark.parametrize(
    ("stream", "model", "delay"),
    [(healthy, NB, 0), (healthy, KDB, 300), (healthy, DEFAULT, 0), (healthy, DEFAULT, 300), (rare, KDB, 0)],
)
def test_a_healthy_stream_gets_no_diagnosis(stream, model, delay, seed):
    assert run(model, *stream(np.random.default_rng(seed)), delay=delay).diagnosis() == []


@pytest.mark.slow
@every_seed
@pytest.mark.parametrize(
    ("kind", "stream", "model", "delay"),
    [
        ("drift", flipping, KDB, 0),
        ("too_simple", parity, NB, 0),
        ("too_little_data", thin, sb.KDBClassifier(k=3), 0),
        ("late_labels", in_runs, sb.AdaptiveKDBClassifier(seed=0, label_delay=0), 1),
        ("nothing_to_learn", noise, sb.KDBClassifier(k=3), 0),
    ],
)
def test_a_fault_is_named_and_its_advice_lowers_the_log_loss_on_new_rows(kind, stream, model, delay, seed):
    rng, delay = np.random.default_rng(seed), delay * 200
    (finding,) = run(model, *stream(rng), delay=delay).diagnosis()
    assert finding.kind == kind
    X, y = stream(rng)
    before, after = (run(each, X, y, delay=delay).summary()["log_loss"] for each in (model, finding.model))
    assert after < 0.97 * before


@every_seed
def test_a_model_that_is_still_learning_asks_for_rows_and_gains_by_them(seed):
    X, y = many_codes(np.random.default_rng(seed))
    tracker = run(DEFAULT, {"code": X["code"][:1000]}, y[:1000], window=300)
    assert kinds(tracker) == ["too_little_data"]
    before = tracker.summary()["rolling"]["log_loss"]
    tracker.update_many(pa.table(X)[1000:], y[1000:])
    assert tracker.summary()["rolling"]["log_loss"] < 0.5 * before


@every_seed
def test_a_leak_is_named_and_without_it_the_model_does_better_in_use(seed):
    rng = np.random.default_rng(seed)
    X, y = leaking(rng)
    tracker = run(DEFAULT, X, y)
    (finding,) = tracker.diagnosis()
    assert (finding.kind, finding.columns) == ("leak", ("refund",))
    advised = run(DEFAULT, {name: X[name] for name in X if name not in finding.columns}, y)
    in_use, y = healthy(rng, 1000)  # no refund has been made yet
    with_leak, without = (
        -np.log(np.choose(y, each.model.predict_proba_many(pa.table(in_use)).columns)).mean()
        for each in (tracker, advised)
    )
    assert without < 0.9 * with_leak


@every_seed
@pytest.mark.parametrize(("stream", "expected"), [(flipping, ["drift"]), (noise, ["nothing_to_learn"])])
def test_the_default_model_is_told_of_what_it_copes_with(stream, expected, seed):
    assert kinds(run(DEFAULT, *stream(np.random.default_rng(seed)))) == expected


@pytest.mark.slow
def test_a_change_before_the_kept_rows_is_found_and_placed(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_ROWS", 1000)
    X, y = flipping(np.random.default_rng(0))
    whole, in_parts = run(NB, X, y), Tracker(NB.clone(), diagnose=True)
    for part, labels in chunks(pa.table(X), y, 130):
        in_parts.update_many(part.to_pylist(), labels)
    (finding,) = whole.diagnosis()
    assert re.search("about row 2,(39|40|41)0 ", finding.evidence)
    assert finding.model.half_life
    assert list(map(str, in_parts.diagnosis())) == [str(finding)]
    assert len(in_parts._last_rows.joined()[0]) == 1000


def test_no_trial_makes_a_feature_of_every_word(monkeypatch):
    rng, tried, outcome = np.random.default_rng(0), [], trials.Trials.outcome
    monkeypatch.setattr(trials.Trials, "outcome", lambda s, m, rows: tried.append(m) or outcome(s, m, rows))
    bags, y = [dict.fromkeys(rng.integers(5000, size=5).tolist(), 1) for _ in range(250)], [0, 1] * 125
    tracker = Tracker(sb.NaiveBayesClassifier(missing="informative"), diagnose=True)
    tracker.update_many(bags, rng.permutation(y))
    monkeypatch.setattr(diagnosis, "_MOST_FEATURES", -1)
    assert (kinds(copy.deepcopy(tracker)), tried) == (["worse_than_frequencies"], [])
    monkeypatch.setattr(diagnosis, "_MOST_FEATURES", 500)
    assert kinds(tracker) == ["too_little_data"]
    assert {model.missing for model in tried} == {"informative"}


def test_few_rows_one_class_and_other_models():
    X, y = healthy(np.random.default_rng(0), 300)
    assert kinds(run(NB, {"x": X["x0"][:50]}, y[:50])) == ["too_little_data"]
    assert kinds(run(NB, X, np.zeros(300))) == []
    assert kinds(run(naive_bayes.GaussianNB(), X, y)) == ["worse_than_frequencies"]
    assert Tracker(NB, diagnose=True).diagnosis() == []
    assert Tracker(NB).diagnosis() is None


@pytest.mark.slow
def test_the_luck_of_new_bins_is_no_drift():
    X = pd.read_csv(datasets.Shuttle().path)  # its rows are shuffled
    assert kinds(run(NB, X, X.pop("anomaly").to_numpy())) == ["too_simple"]


def test_a_slow_drift_from_before_the_kept_rows_is_found(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_ROWS", 2000)
    X, y = healthy(rng := np.random.default_rng(0), 40_000)
    X["size"] = rng.normal(y * np.linspace(2, -1, len(y)))
    (finding,) = run(NB, X, y).diagnosis()
    assert finding.evidence.startswith("Old rows mislead it")


def test_the_end_of_an_unscored_start_is_no_rise():
    X, y = healthy(np.random.default_rng(0))
    for column in X.values():  # the first rows to be scored are easy ones
        column[1200:1212] = y[1200:1212]
    (recorder := Recorder(NB.clone(), diagnose=True)).update_many(pa.table(X), y)
    recorder.narrow(np.arange(len(y)) >= 1200)
    assert kinds(recorder) == []
