"""Reasons: they add up, they say what the model does, and they do not hang on chance."""

import math
import pickle
import random
from collections import Counter
from functools import cache
from pathlib import Path
from threading import Thread

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambnc as sb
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


def test_naive_bayes_gives_each_features_likelihood_ratio():
    rows, labels = nominal_stream(300)
    model, row = by_rows(sb.NaiveBayesClassifier(), rows, labels), rows[0] | {"f2": None}
    why, n = model.explain_one(row), Counter(labels)

    def likelihood(name, label):
        count = sum(x[name] == row[name] and y == label for x, y in zip(rows, labels, strict=True))
        return (count + 1) / (n[label] + len({x[name] for x in rows}))

    expected = {
        name: math.log(likelihood(name, why.prediction) / likelihood(name, why.against)) if value else 0
        for name, value in row.items()
    }
    assert by_feature(why) == pytest.approx(expected, abs=1e-12)
    assert why.base == pytest.approx(math.log((n[why.prediction] + 1) / (n[why.against] + 1)))
    assert {reason.feature: reason.value for reason in why.reasons} == row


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
        "Predicts yes (54%) rather than no. The odds start at 2.0 to 1.",
        "  wind = 8.75      against: divides them by 9.2",
        "  sky = sun        for: multiplies them by 5.5",
        "  everything else  next to no effect",
    ]
    assert "\x1b" not in str(model.explain_one({"sky": "sun"})._replace(prediction="\x1b[2J"))


def test_a_unanimous_vote_has_finite_reasons():
    rows, labels = nominal_stream(300)
    model = by_rows(sb.AnDEClassifier(combine="vote"), rows, labels)
    whys = [why for why in map(model.explain_one, rows) if why.probability == 1]
    assert whys
    assert all(0 < why.base + sum(by_feature(why).values()) < 50 for why in whys)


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


def test_two_seeds_agree_on_the_top_reason_for_adult(data_dir):
    X, tops = pd.read_csv(data_dir / "uci/adult.csv.gz", na_values="?", nrows=20_200), []
    y = X.pop("class")
    for seed in range(2):
        model = sb.AdaptiveKDBClassifier(seed=seed)
        model.learn_many(X[:20_000], y[:20_000])
        tops.append(model.explain_many(X[20_000:]).abs().idxmax(axis=1))
    assert (tops[0] == tops[1]).mean() >= 0.9
