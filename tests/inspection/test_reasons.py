"""Reasons: they add up, they say what the model does, and they do not hang on chance."""

import itertools
import math
import pickle
import random
import sys
from functools import cache
from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambnc as sb
from streambnc import protocol
from streambnc.engine import background
from tests.streams import CLASSIFIERS, as_frame, build, by_chunks, by_rows, nominal_stream, unruly_stream

ROWS, LABELS = unruly_stream(400)
MODELS = {kind.__name__: (kind, {}) for kind in CLASSIFIERS} | {
    "textbook AODE": (sb.AnDEClassifier, {"smoothing": "laplace"}),
    "prompt": (sb.AdaptiveKDBClassifier, {"label_delay": 0}),
    "late": (sb.AdaptiveKDBClassifier, {"label_delay": 50}),
}


@cache
def learned(name):
    if name == "format 1":
        return sb.load(Path(__file__).parents[1] / "storage/format1/AdaptiveKDBClassifier.sbnc")
    kind, parameters = MODELS[name]
    return by_chunks(build(kind, **parameters), ROWS, LABELS, 400)


def by_feature(why):
    return {reason.feature: reason.log_odds for reason in why.reasons}


values = st.none() | st.floats(-3, 500) | st.sampled_from(["t1", "t3", "a", "never seen", True, math.nan])
rows = st.builds(
    dict.__or__,
    st.sampled_from(ROWS),
    st.dictionaries(st.sampled_from(["price", "grade", "town", "mixed", "late", "unknown"]), values),
)


@pytest.mark.parametrize("name", [*MODELS, "format 1"])
@given(row=rows)
def test_reasons_add_up_to_the_log_odds_of_the_prediction(name, row):
    model = learned(name)
    why, chances = model.explain_one(row), model.predict_proba_one(row)
    assert [chances[why.prediction], chances[why.against]] == sorted(chances.values(), reverse=True)[:2]
    assert why.probability == chances[why.prediction]
    log_odds = math.log(chances[why.prediction] / chances[why.against])
    assert why.base + sum(by_feature(why).values()) == pytest.approx(log_odds, abs=1e-9)
    sizes = [abs(reason.log_odds) for reason in why.reasons]
    assert sizes == sorted(sizes, reverse=True)
    assert len(str(why).splitlines()) <= 5


def shapley_values(model, row, rows, weights=None):
    """By the definition: every coalition's values are put into every learned row. The base is under None."""
    why, names, X = model.explain_one(row), list(row), as_frame(rows).astype(object)

    @cache
    def worth(coalition):
        chances = protocol.score(model, X.assign(**{name: row[name] for name in coalition})).probabilities
        ours, theirs = (chances[:, model.classes.index(label)] for label in (why.prediction, why.against))
        return np.average(np.log(ours / theirs), weights=weights)

    values, orders = dict.fromkeys(names, 0.0), list(itertools.permutations(names))
    for order, i in itertools.product(orders, range(len(names))):
        values[order[i]] += (worth(frozenset(order[: i + 1])) - worth(frozenset(order[:i]))) / len(orders)
    return values | {None: worth(frozenset())}


def assert_is_shapley(model, rows, weights=None, tolerance=1e-9):
    names = list(as_frame(rows))
    mixed = {name: rows[7 * i].get(name) for i, name in enumerate(names)}
    for row in (dict.fromkeys(names) | rows[0], mixed, mixed | {"f1": None}, mixed | {"f2": "never seen"}):
        why = model.explain_one(row)
        expected = shapley_values(model, row, rows, weights)
        assert by_feature(why) | {None: why.base} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(
    ("kind", "parameters", "missing"),
    [
        (sb.NaiveBayesClassifier, {}, 0.2),
        (sb.TANClassifier, {}, 0.2),
        (sb.TANClassifier, {"smoothing": "laplace"}, 0.2),
        (sb.KDBClassifier, {"k": 3}, 0),
        (sb.KDBClassifier, {"k": 3, "smoothing": "laplace"}, 0),
        (sb.KDBClassifier, {"k": 3, "missing": "informative"}, 0.2),
        (sb.SelectiveKDBClassifier, {}, 0),
        (sb.BayesianNetworkClassifier, {}, 0),
        (sb.AdaptiveKDBClassifier, {}, 0.2),
    ],
)
def test_reasons_are_shapley_values_against_the_learned_rows(kind, parameters, missing, tmp_path):
    rows, labels = nominal_stream(500, missing=missing, n_features=4)
    rows = [
        row | {"f3": i % 23 + 9 * (labels[i] == "a")} if "f3" in row else row for i, row in enumerate(rows)
    ]
    model = by_chunks(build(kind, **parameters), rows, labels, 500)
    assert_is_shapley(model, rows, tolerance=1e-5 if kind is sb.AdaptiveKDBClassifier else 1e-9)
    model.save(tmp_path / "m.sbnc", replay=False)
    assert by_feature(sb.load(tmp_path / "m.sbnc").explain_one(rows[0])) == pytest.approx(
        by_feature(model.explain_one(rows[0]))
    )


@pytest.mark.parametrize("forgetting", [{}, {"window": 100}, {"half_life": 1.5}])
def test_rows_count_as_weights_and_forgetting_have_left_them(forgetting):
    rows, labels = nominal_stream(800, n_features=3)
    weights, ages = np.arange(800) % 5 + 1.0, np.arange(800)[::-1]
    model = by_rows(sb.KDBClassifier(**forgetting), rows, labels, weights)
    weights *= (ages < forgetting.get("window", 800)) * 0.5 ** (ages / forgetting.get("half_life", math.inf))
    assert_is_shapley(model, rows, weights)


@pytest.mark.parametrize("n_classes", [3, 70])
def test_sparse_tables_give_shapley_values_too(n_classes):
    draw = np.random.default_rng(0)
    labels = draw.integers(n_classes, size=400)
    rows = [{f"f{i}": f"v{(label + draw.integers(25)) % 60}" for i in range(3)} for label in labels]
    model = by_chunks(sb.KDBClassifier(k=2, max_size=4 * n_classes), rows, labels, 400)
    store = protocol.engine_of(model).current().store
    assert not store.is_dense(np.arange(len(store.keys))).all()
    assert_is_shapley(model, rows)


def test_reasons_follow_whatever_changes_the_counts():
    rows, labels = nominal_stream(420, n_features=3)
    model = by_chunks(sb.KDBClassifier(), rows[:400], labels[:400], 400)
    assert_is_shapley(model, rows[:400])
    assert_is_shapley(by_rows(model, rows[400:], labels[400:]), rows)
    model.unlearn_many(as_frame(rows[:50]), pd.Series(labels[:50]), at=0)
    assert_is_shapley(model, rows[50:])


def test_a_long_loop_takes_the_means_seldom_and_stays_close(monkeypatch):
    monkeypatch.setattr(background, "_FREE_WORK", 0)
    rows, labels = nominal_stream(3000)
    model, taken = by_chunks(sb.KDBClassifier(), rows[:2000], labels[:2000], 2000), set()
    for row, label in zip(rows[2000:], labels[2000:], strict=True):
        model.learn_one(row, label)
        why = model.explain_one(row)
        taken.add(protocol.engine_of(model).background.n_rows)
    chances, fresh = model.predict_proba_one(row), pickle.loads(pickle.dumps(model)).explain_one(row)
    assert 3 < len(taken) < 12
    assert by_feature(why) == pytest.approx(by_feature(fresh), abs=0.1)
    log_odds = math.log(chances[why.prediction] / chances[why.against])
    assert why.base + sum(by_feature(why).values()) == pytest.approx(log_odds, abs=1e-9)


def test_the_means_stay_within_the_budget_and_the_reasons_add_up():
    draw = np.random.default_rng(0)
    X, y = (
        pd.DataFrame(draw.integers(12, size=(1500, 6))).add_prefix("f"),
        pd.Series(draw.integers(2, size=1500)),
    )
    model = sb.KDBClassifier(k=4, max_size=2)
    model.learn_many(X, y)
    why = model.explain_one(dict(X.iloc[0]))
    assert 2**19 < protocol.engine_of(model).background.means.nbytes <= 2**21
    log_odds = math.log(why.probability / (1 - why.probability))
    assert why.base + sum(by_feature(why).values()) == pytest.approx(log_odds, abs=1e-9)


@pytest.mark.parametrize(
    "kind", [sb.AdaptiveKDBClassifier, sb.KDBClassifier, sb.TANClassifier, sb.RandomKDBClassifier]
)
def test_a_noisy_copy_gets_under_a_tenth_of_the_causes_credit(kind):
    draw = np.random.default_rng(0)
    cause = draw.random(20_000) < 0.5
    X = pd.DataFrame({"cause": cause, "copy": cause ^ (draw.random(20_000) < 0.1)})
    model = build(kind)
    model.learn_many(X, pd.Series(draw.random(20_000) < np.where(cause, 0.9, 0.1)))
    reasons = by_feature(model.explain_one({"cause": True, "copy": True}))
    assert abs(reasons["copy"]) < reasons["cause"] / 10


@pytest.mark.parametrize(
    "kind", [sb.AdaptiveKDBClassifier, sb.KDBClassifier, sb.TANClassifier, sb.AnDEClassifier]
)
def test_an_interaction_is_shared_equally_and_noise_gets_nothing(kind):
    """The true log odds are 1 for `own`, and 2 for `a` and `b` together."""
    draw = random.Random(0)
    X = pd.DataFrame({name: draw.choices([-1, 1], k=12_000) for name in ("a", "b", "own", "noise")})
    y = pd.Series([draw.random() < 1 / (1 + math.exp(-score)) for score in X.own + 2 * X.a * X.b])
    model = build(kind)
    model.learn_many(X, y)
    reasons = by_feature(model.explain_one({"a": 1, "b": 1, "own": 1, "noise": 1}))
    assert reasons["a"] == pytest.approx(reasons["b"], abs=0.15)
    assert abs(reasons["noise"]) < 0.15
    if kind is sb.AdaptiveKDBClassifier:  # the others have no table over all three
        assert reasons == pytest.approx({"a": 1, "b": 1, "own": 1, "noise": 0}, abs=0.35)


def test_a_feature_whose_meaning_has_just_turned_is_explained_as_it_is_now():
    draw, model = random.Random(0), sb.AdaptiveKDBClassifier(seed=0, label_delay=0)
    X = pd.DataFrame({name: draw.choices([-1, 1], k=3000) for name in ("turns", "stays")})
    scores = 2 * X.turns.where(X.index < 2700, -X.turns) + X.stays
    model.learn_many(X, pd.Series([draw.random() < 1 / (1 + math.exp(-score)) for score in scores]))
    reasons = model.explain_many(pd.DataFrame([{"turns": 1, "stays": 1}]), label=True).iloc[0]
    assert reasons["turns"] < -0.5 < 0.2 < reasons["stays"]


@pytest.mark.parametrize("name", ["AdaptiveKDBClassifier", "RandomKDBClassifier"])
def test_a_frame_gets_the_reasons_of_its_rows(name):
    model, X = learned(name), as_frame(ROWS[:40]).set_axis(range(100, 140))
    expected = pd.DataFrame([by_feature(model.explain_one(row)) for row in ROWS[:40]], index=X.index)
    pd.testing.assert_frame_equal(model.explain_many(X), expected, check_like=True, atol=1e-12)
    in_polars = model.explain_many(pl.DataFrame({"price": [0.5]}))
    assert in_polars.row(0, named=True) == by_feature(model.explain_one({"price": 0.5}))
    assert model.explain_many(X[:0]).shape == (0, 6)


def test_a_label_gives_every_row_one_direction():
    model = by_rows(sb.NaiveBayesClassifier(), [{"sky": "sun"}, {"sky": "rain"}] * 5, ["yes", "no"] * 5)
    X = pd.DataFrame({"sky": ["sun", "rain"]})
    assert model.explain_many(X).sky.tolist() == pytest.approx([math.log(6), math.log(6)])
    assert model.explain_many(X, label="no").sky.tolist() == pytest.approx([-math.log(6), math.log(6)])
    with pytest.raises(sb.DataError, match="no class 'maybe'"):
        model.explain_many(X, label="maybe")


def test_the_short_form_is_in_words_and_the_users_values():
    model = sb.NaiveBayesClassifier()
    assert str(model.explain_one({"sky": "sun"})) == "Nothing is learned yet."
    model.learn_one({"sky": "sun", "wind": 3.5, "note": "\x1b[2J"}, "yes")
    assert str(model.explain_one({"sky": "sun"})) == "Predicts yes, the only class seen."
    by_rows(
        model, [{"sky": "sun", "wind": 3.5}] * 8 + [{"sky": "rain", "wind": 9}] * 4, ["yes"] * 8 + ["no"] * 4
    )
    assert str(model.explain_one({"sky": "sun", "wind": 8.75})).splitlines() == [
        "Predicts yes (54%) rather than no. The odds start at 5.4 to 1.",
        "  wind = 8.75      against: divides them by 15",
        "  sky = sun        for: multiplies them by 3.3",
        "  everything else  next to no effect",
    ]
    assert "\x1b" not in str(model.explain_one({"sky": "sun"})._replace(prediction="\x1b[2J"))


def test_a_long_whole_number_is_shown_in_full():
    model = sb.NaiveBayesClassifier()
    model.learn_many(pd.DataFrame({"n": [8180851234.0, 1 / 3] * 20}), ["a", "b"] * 20)
    assert "8180851234" in str(model.explain_one({"n": 8180851234.0}))
    assert "0.333333 " in str(model.explain_one({"n": 1 / 3}))


def test_a_unanimous_vote_has_finite_reasons():
    rows, labels = nominal_stream(300)
    model = by_rows(sb.AnDEClassifier(combine="vote"), rows, labels)
    whys = [why for why in map(model.explain_one, rows) if why.probability == 1]
    assert whys
    assert all(0 < why.base + sum(by_feature(why).values()) < 50 for why in whys)


@pytest.mark.slow
def test_explaining_is_no_prediction_and_keeps_up_with_learning():
    explained, plain = build(sb.AdaptiveKDBClassifier), build(sb.AdaptiveKDBClassifier)
    for row, label in zip(ROWS[:150], LABELS, strict=False):
        why = explained.explain_one(row)
        explained.learn_one(row, label)
        plain.learn_one(row, label)
    assert why.reasons
    assert explained.explain_one(ROWS[0]) == pickle.loads(pickle.dumps(plain)).explain_one(ROWS[0])


def test_threads_get_their_own_rows_reasons():
    model, found = learned("KDBClassifier"), {}
    expected = [model.explain_one(row) for row in ROWS]

    def explain(i):
        found[i] = [model.explain_one(row) for row in ROWS * 5]

    threads = [Thread(target=explain, args=(i,)) for i in range(3)]
    for thread in threads:
        thread.start()
    model.explain_many(as_frame(ROWS))
    for thread in threads:
        thread.join()
    assert found == dict.fromkeys(range(3), expected * 5)


@pytest.mark.slow
def test_on_adult_the_base_is_the_mean_log_odds_and_reasons_average_nothing(data_dir):
    X, model = (
        pd.read_csv(data_dir / "uci/adult.csv.gz", na_values="?", nrows=5000),
        sb.AdaptiveKDBClassifier(seed=0),
    )
    model.learn_many(X, X.pop("class"))
    chances, why = protocol.score(model, X).probabilities, model.explain_one(dict(X.iloc[0]))
    assert abs(why.base) == pytest.approx(np.log(chances[:, 0] / chances[:, 1]).mean(), abs=1e-4)
    assert model.explain_many(X, label=">50K").mean().abs().max() < 0.05


def test_many_reasons_come_in_order_hold_their_values_and_leak_nothing():
    X, model = pd.DataFrame(np.random.default_rng(0).integers(3, size=(200, 150))), sb.NaiveBayesClassifier()
    model.learn_many(X, X[0] > 0)
    value = float("1.25")
    row = dict(X.iloc[0]) | {5: value, 6: np.float32("nan"), 7: None}
    reasons, n_references = model.explain_one(row).reasons, sys.getrefcount(value)
    assert reasons == sorted(sorted(reasons), key=lambda reason: -abs(reason.log_odds))
    assert {name: shown for name, shown, _ in reasons} == row | {6: None}
    assert set(reasons) == set(map(tuple, model.explain_one(row).reasons))
    assert sys.getrefcount(value) == n_references


def test_a_row_with_converted_columns_is_read_once(monkeypatch):
    model, read = sb.NaiveBayesClassifier(), []
    by_rows(model, [{"cost": f"${i}.50", "shop": "a"} for i in range(4)], [0, 0, 1, 1])
    columns = protocol.columns_of(model)
    read_row = columns.read_row
    monkeypatch.setattr(columns, "read_row", lambda x: read.append(x) or read_row(x))
    rows = [{"cost": "$3.50", "shop": shop} for shop in ("a", "a", "new")]
    assert [model.explain_one(row).reasons[0].value for row in rows] == [3.5] * 3
    assert read == rows
