"""The rules of the engine, for every classifier."""

import collections
import math
import os
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks

import streambnc as sb
from tests.streams import (
    CLASSIFIERS,
    as_frame,
    assert_same_model,
    build,
    by_chunks,
    by_rows,
    every_classifier,
    first_states,
    nominal_stream,
    unruly_stream,
)

pytestmark = pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")

OPTIONS = [
    {},
    {"smoothing": "laplace", "grace_period": 50},
    {"half_life": 1.5},
    {"half_life": 40, "nominal_attributes": ["grade"]},
    {"window": 37},
    {"replay_size": 0, "max_size": 0.15},
    {"drift_detector": "ddm"},
]


def snapshot(model):
    return pickle.dumps(model)


@pytest.mark.slow
@every_classifier
def test_passes_rivers_checks(kind):
    assert not kind()._unit_test_skips()
    checks.check_estimator(kind())


@every_classifier
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_chunks_key_order_and_a_restart_do_not_matter(kind, options, tmp_path):
    rng, path = random.Random(f"{kind.__name__} {options}"), tmp_path / "model.sbnc"
    rows, labels = unruly_stream(200, rng.randrange(100))
    plain = by_rows(build(kind, **options), rows, labels)

    size, stop = rng.choice([2, 7, 19, 33, 64, 101, 150]), rng.choice([0, 200, *range(1, 200, 17)])
    shuffled = [dict(rng.sample(list(row.items()), len(row))) for row in rows]
    by_chunks(build(kind, **options), shuffled[:stop], labels[:stop], size).save(path)
    resumed = by_chunks(sb.load(path), shuffled[stop:], labels[stop:], size)
    assert_same_model(plain, resumed, rows[::7])
    assert plain._summary().events == resumed._summary().events


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_a_scored_batch_gives_the_row_loops_probabilities(kind, options):
    rows, labels = unruly_stream(300)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(rows))
    looped, expected = build(kind, **options), []
    for row, label, weight in zip(rows, labels, weights, strict=True):
        expected.append(looped.predict_proba_one(row))
        looped.learn_one(row, label, weight)
    batched = build(kind, **options)
    actual = batched.predict_then_learn_many(as_frame(rows), pd.Series(labels), pd.Series(weights))
    np.testing.assert_allclose(actual, as_frame(expected).fillna(0)[actual.columns], atol=1e-9)
    assert_same_model(looped, batched, rows[::9])


@pytest.fixture(scope="module")
def long_stream():
    rows, labels = unruly_stream(60_000)
    return rows, labels, as_frame(rows)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"half_life": 3000}, {"max_size": 0.6}], ids=str)
@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AnDEClassifier])
def test_blocks_large_enough_for_the_fast_paths_give_the_row_loops_model(kind, options, long_stream):
    rows, labels, frame = long_stream
    looped, batched = by_rows(kind(**options), rows, labels), kind(**options)
    batched.learn_many(frame, pd.Series(labels))
    assert_same_model(looped, batched, rows[::997])
    expected = as_frame([looped.predict_proba_one(row) for row in rows[::499]])
    np.testing.assert_allclose(batched.predict_proba_many(frame)[::499], expected, atol=1e-9)


@pytest.mark.slow
def test_hash_seeds_do_not_matter():
    script = """
import random, streambnc as sb
from tests.streams import CLASSIFIERS, build
rng = random.Random(0)
for kind in CLASSIFIERS:
    model = build(kind)
    for i in range(60):
        value = rng.choice("xyz")
        model.learn_one(dict.fromkeys({"one", "two", "three"}, value), value == "x" or rng.random() < 0.2)
    print([sorted(m.structure.items()) for m in model.members], end=" ")
    print(round(model.predict_proba_one({"two": "y"})[True], 9))
"""
    outputs = {
        subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
            text=True,
        ).stdout
        for seed in "123"
    }
    assert len(outputs) == 1
    assert outputs.pop().count("\n") == len(CLASSIFIERS)


@every_classifier
def test_predicting_changes_nothing(kind):
    rows, labels = unruly_stream(120)
    stated = {"label_delay": 5} if kind is sb.AdaptiveKDBClassifier else {}  # or it remembers predictions
    model = by_rows(build(kind, **stated), rows, labels)
    before, size = snapshot(model), model._raw_memory_usage
    ghost = collections.defaultdict(str, {"ghost": "x", "town": "nowhere", "grade": 77})
    model.predict_proba_one(ghost)
    model.predict_many(as_frame([ghost]))
    model.debug_one(ghost)
    assert len(ghost) == 3
    assert (snapshot(model), model._raw_memory_usage) == (before, size)


@every_classifier
def test_an_unseen_category_is_missing_and_an_unseen_number_takes_the_nearest_state(kind):
    model = by_rows(build(kind), [{"c": "red", "n": 1}, *[{"c": "blue", "n": 5}] * 3] * 10, list("ABBB") * 10)
    assert model.predict_proba_one({"c": "teal"}) == model.predict_proba_one({})
    assert model.predict_proba_one({"n": 2}) == model.predict_proba_one({"n": 1})
    assert model.predict_proba_one({"n": math.inf}) == model.predict_proba_one({"n": 5})
    assert model.predict_proba_one({"n": "1"}) == model.predict_proba_one({"n": 1})
    with pytest.warns(UserWarning, match="is not a number"):
        assert model.predict_proba_one({"n": "one"}) == model.predict_proba_one({})


@every_classifier
@pytest.mark.parametrize("features", [[], ["only"]])
def test_predicts_from_the_first_row_with_one_feature_or_none(kind, features):
    model = build(kind)
    assert (model.predict_proba_one({}), model.predict_one({}), model.structure) == ({}, None, {})
    for i in range(40):
        model.learn_one(dict.fromkeys(features, i % 2), "ab"[i % 2])
        assert sum(model.predict_proba_one(dict.fromkeys(features, 0)).values()) == pytest.approx(1)
    model.restructure()
    assert model.predict_one(dict.fromkeys(features, 1)) == "b" or not features


@every_classifier
def test_features_that_never_meet_give_finite_scores(kind):
    rows = [{"a": i % 3, "b": i % 2} if i % 2 else {"b": i % 4 // 2, "c": i % 5} for i in range(100)]
    model = by_rows(build(kind), rows, [i % 3 for i in range(100)])
    model.restructure()
    assert sum(model.predict_proba_one({"a": 1, "b": 1, "c": 1}).values()) == pytest.approx(1)


@every_classifier
@pytest.mark.parametrize("forgetting", [{"half_life": 2}, {"window": 20}], ids=str)
def test_a_forgotten_class_stays_a_key_and_a_column(kind, forgetting):
    model = build(kind, **forgetting)
    model.learn_one({"a": 0, "b": 1}, "R")
    X = pd.DataFrame({"a": np.arange(2500) % 3, "b": np.arange(2500) % 2})
    model.learn_many(X, X["b"].map({0: "S", 1: "T"}))
    posterior = model.predict_proba_one({"a": 1, "b": 1})
    assert list(posterior) == list(model.predict_proba_many(X[:1]).columns) == ["R", "S", "T"]
    assert sum(posterior.values()) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.AnDEClassifier, sb.AdaptiveKDBClassifier]
)
def test_tiny_likelihoods_do_not_underflow(kind):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.integers(10, size=(50, 400))), pd.Series(rng.integers(2, size=50))
    model = build(kind, max_size=12, nominal_attributes=list(X))
    model.learn_many(X, y)
    probabilities = model.predict_proba_many(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (model.predict_many(X) == y).all()


def test_a_class_that_falls_far_behind_can_still_win():
    model = sb.NaiveBayesClassifier()
    for label in (0, 1):
        model.learn_one(dict.fromkeys(range(401), label), label, w=1e6)
    posterior = model.predict_proba_one({i: int(i >= 200) for i in range(401)})
    assert posterior[0] == pytest.approx(1 / (1e6 + 2))


def test_every_spelling_of_missing_is_the_same():
    rows, labels = nominal_stream(80, missing=0.3)
    rows = [row | ({"u": i % 3} if i % 4 else {}) for i, row in enumerate(rows)]
    names = sorted({name for row in rows for name in row})
    absent = by_rows(sb.KDBClassifier(), rows, labels)
    for gap in (None, math.nan, pd.NA, np.float32("nan"), pd.NaT):
        filled = [dict.fromkeys(names, gap) | row for row in rows]
        assert_same_model(absent, by_rows(sb.KDBClassifier(), filled, labels), filled[:20])
    columns = {name: [row.get(name) for row in rows] for name in names}
    frames = [
        pd.DataFrame(columns),
        pd.DataFrame(columns).convert_dtypes(),
        pd.DataFrame(columns).astype("category"),
    ]
    for X in (*frames, pl.DataFrame(columns), pa.table(columns)):
        model = sb.KDBClassifier()
        model.learn_many(X, labels)
        assert_same_model(absent, model, rows[:20])


def test_a_number_is_one_value_whatever_its_type():
    model = sb.NaiveBayesClassifier()
    for value, label in [
        (2, "number"),
        (2.0, "number"),
        (np.int8(2), "number"),
        ("two", "text"),
        ("two", "text"),
    ]:
        model.learn_one({"v": value}, label)
    assert first_states(model) == [2, "two"]
    assert [model.predict_one({"v": value}) for value in ("2", "two")] == ["number", "text"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_codes_and_labels_come_back_as_they_went_in(frame):
    X = frame({"code": [-3, 7, 10**12, 2**60 + 1, 2**60 + 2] * 4})
    model = sb.NaiveBayesClassifier(nominal_attributes=["code"])
    model.learn_many(X, [5, 40, 40, 5, 40] * 4)
    assert first_states(model) == [-3, 7, 10**12, 2**60 + 1, 2**60 + 2]
    predicted = model.predict_many(X)
    assert np.asarray(predicted).tolist() == [5, 40, 40, 5, 40] * 4
    assert type(model.predict_proba_many(X)) is type(X)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_an_unfitted_model_and_an_empty_batch_give_empty_answers(frame):
    X, model = frame({"a": [1, 2]}), sb.KDBClassifier()
    assert model.predict_proba_many(X).shape[1] == 0
    assert len(model.predict_many(X)) == 2
    model.learn_many(X[:0], [])
    model.learn_many(X, ["a", "b"])
    assert model.predict_proba_many(X[:0]).shape == (0, 2)
    assert model.predict_then_learn_many(X[:0], []).shape == (0, 2)


def test_a_weight_of_three_adds_three_rows_and_zero_nothing():
    rows, labels = nominal_stream(60)
    weighted = by_rows(sb.KDBClassifier(), rows, labels, [3] * 60)
    before = snapshot(weighted)
    weighted.learn_one({"new": 1}, "new", w=0)
    weighted.learn_many(as_frame([{"new": 1}]), ["new"], w=0)
    assert snapshot(weighted) == before
    repeated = by_rows(sb.KDBClassifier(), rows * 3, labels * 3)
    weighted.restructure()
    repeated.restructure()
    for row in rows:
        assert weighted.predict_proba_one(row) == pytest.approx(repeated.predict_proba_one(row))


GOOD = {"f0": "v0", "new": "value"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.learn_one(GOOD, None), "label is missing"),
        (lambda m: m.learn_one(GOOD, math.nan), "label is missing"),
        (lambda m: m.learn_one(GOOD, ["a"]), "label"),
        (lambda m: m.learn_one(GOOD | {"bad": [1, 2]}, "a"), r"'bad' holds \[1, 2\]"),
        (lambda m: m.learn_one(GOOD | {"bad": 10**400}, "a"), "'bad' holds"),
        (lambda m: m.learn_one([1, 2], "a"), "must be a dict"),
        *(
            (lambda m, w=w: m.learn_one(GOOD, "a", w=w), "weight must be")
            for w in (-1, math.nan, math.inf, "2", None)
        ),
        (lambda m: m.learn_many(as_frame([GOOD] * 3), pd.Series(["a", None, "b"])), "missing in row 1"),
        (lambda m: m.learn_many(as_frame([GOOD] * 3), ["a"] * 3, w=pd.Series([1, 1, -2])), r"not -2 \(row 2"),
        (lambda m: m.learn_many(as_frame([GOOD] * 3), ["a"] * 2), "3 rows but 2 labels"),
        (lambda m: m.learn_many(as_frame([GOOD, {"bad": {}}]), ["a"] * 2), "'bad' holds {}"),
        (lambda m: m.learn_many(pa.table({"bad": [[1]]}), ["a"]), r"'bad' holds \[1\]"),
        (lambda m: m.learn_many(pd.DataFrame([[1, 2]], columns=["x", "x"]), ["a"]), "'x' appears 2 times"),
        (
            lambda m: m.learn_many(as_frame([GOOD] * 10_001), np.arange(10_001) / 7),
            "more than 10,000 classes",
        ),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    model = by_rows(sb.KDBClassifier(), *nominal_stream(30))
    before = snapshot(model)
    with pytest.raises(sb.DataError, match=message):
        call(model)
    assert snapshot(model) == before


@pytest.mark.parametrize(
    "parameters",
    [
        {"k": -1},
        {"k": 1.5},
        {"smoothing": 0},
        {"n_bins": 1},
        {"half_life": 0},
        {"window": 0},
        {"max_size": math.nan},
        {"nominal_attributes": "name"},
        {"drift_detector": "psychic"},
        {"half_life": 5, "window": 5},
    ],
    ids=str,
)
def test_a_bad_parameter_is_refused_by_name(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        sb.KDBClassifier(**parameters)


def test_an_unset_seed_is_drawn_once_and_saved(tmp_path):
    rows, labels = nominal_stream(300, n_features=8)
    model = by_rows(sb.RandomKDBClassifier(parent_fraction=0.3), rows[:20], labels[:20])
    model.save(tmp_path / "m")
    loaded = sb.load(tmp_path / "m")
    assert loaded.seed is None
    assert_same_model(by_rows(model, rows, labels), by_rows(loaded, rows, labels), rows[:5])


def test_a_row_changed_after_its_prediction_is_learned_as_it_then_stands():
    rows, labels = nominal_stream(300)
    reusing, row = sb.KDBClassifier(), {}
    for x, y in zip(rows, labels, strict=True):
        reusing.predict_proba_one(row)
        row.update(x)
        reusing.learn_one(row, y)
    assert_same_model(reusing, by_rows(sb.KDBClassifier(), rows, labels), rows)


def test_a_value_replaced_by_one_that_numpy_calls_equal_is_read_anew():
    model = by_rows(sb.NaiveBayesClassifier(), [{"a": 0.1}, {"a": np.float32(0.1)}] * 5, [0, 1] * 5)
    row = {"a": np.float32(0.1)}
    assert model.predict_one(row) == 1
    row["a"] = 0.1
    assert model.predict_one(row) == 0
