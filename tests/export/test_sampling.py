"""Rows that are drawn from a model, and the importances that rest on them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import chi2

import streambnc as sb
from streambnc.encoding.hidden import hidden
from streambnc.export import ExportError, query
from streambnc.sklearn import StreamBNCClassifier
from tests.inspection.test_words_and_gaps import mail, reader
from tests.streams import as_frame, build, by_chunks, every_classifier, nominal_stream, unruly_stream


@cache
def data():
    rows, labels = nominal_stream(600, missing=0.05)
    X, y = as_frame(rows), pd.Series(labels, name="class")
    random = np.random.default_rng(0)
    X["age"] = random.integers(20, 60, 600) + 10 * (y == "a")
    X["gain"] = np.where(random.random(600) < 0.8, 0, random.lognormal(size=600))
    X["gappy"] = np.where(
        random.random(600) < np.where(y == "b", 0.7, 0.1), np.nan, random.integers(3, size=600)
    )
    return X, y


@cache
def learned(kind):
    model = build(kind)
    model.learn_many(*data())
    return model


def assert_same_tables(X, y, drawn, model):
    """Pearson's test of each feature's table with the class. Numbers are cut where the model cuts them."""
    bins = {}
    for name in (name for name in X if X[name].dtype.kind in "if" and X[name].nunique() > 16):
        states = query(model, name, plain=True)
        bins[name] = [-np.inf, *(float(s.split(", ")[1][:-1]) for s in states if ", " in s)]
    for name in X:
        columns = [pd.cut(f[name], bins[name], labels=False) if name in bins else f[name] for f in (X, drawn)]
        wanted, found = (
            pd.DataFrame({"x": column.astype(object).fillna("gap"), "y": labels}).value_counts()
            for column, labels in zip(columns, (y, drawn["class"]), strict=True)
        )
        assert set(found.index) <= set(wanted.index), name
        wanted = wanted * len(drawn) / len(X)
        assert (wanted.sub(found, fill_value=0) ** 2 / wanted).sum() < chi2.isf(1e-5, len(wanted) - 1), name


@every_classifier
def test_rows_reproduce_each_features_table_with_the_class(kind, tmp_path):
    learned(kind).save(tmp_path / "m.sbnc", replay=False)
    drawn = sb.load(tmp_path / "m.sbnc").sample(10_000, seed=1)
    assert sorted(drawn.columns[:-1]) == sorted(data()[0])
    # A selective model cannot be asked about a feature that it has left out.
    assert_same_tables(
        *data(), drawn, learned(sb.KDBClassifier if kind is sb.SelectiveKDBClassifier else kind)
    )


@pytest.mark.filterwarnings("ignore::streambnc.errors.DataWarning")
@pytest.mark.parametrize("kind", [sb.AdaptiveKDBClassifier, sb.SelectiveAnDEClassifier, sb.KDBClassifier])
@pytest.mark.parametrize("parameters", [{}, {"window": 60}, {"half_life": 20, "max_size": 1}])
def test_a_stream_of_every_oddity_gives_rows_that_the_model_can_read(kind, parameters, tmp_path):
    rows, labels = unruly_stream(200)
    by_chunks(build(kind, **parameters), rows, labels, 200).save(tmp_path / "m.sbnc", replay=False)
    model = sb.load(tmp_path / "m.sbnc")
    drawn = model.sample(300, {"price": [(0, 1), 2.5]}, seed=0)
    assert (drawn.price.between(0, 1) | (drawn.price == 2.5)).all()
    towns = {row["town"] for row in rows if "town" in row}
    assert {*drawn.town.dropna()} <= towns | {hidden("town", town) for town in towns}
    assert np.isfinite(model.explain_many(drawn.drop(columns="class"))).all(axis=None)


def test_the_smallest_models():
    for row in ({}, {"a": 1.5}):
        (model := sb.AdaptiveKDBClassifier(seed=0)).learn_one(row, "y")
        assert model.sample(2).to_dict("records") == [row | {"class": "y"}] * 2
        assert model.feature_importances() == dict.fromkeys(row, 0)


def test_rows_keep_how_features_go_together_and_look_like_the_data():
    X, drawn = data()[0], learned(sb.KDBClassifier).sample(4000, seed=0)
    assert (drawn.f1 == drawn.f2).mean() == pytest.approx((X.f1 == X.f2).mean(), abs=0.04)
    assert (drawn.age.dtype.kind, drawn.gain.min()) == ("i", 0)
    assert drawn.age.between(15, 75).all()
    assert (drawn.gain == 0).mean() == pytest.approx((X.gain == 0).mean(), abs=0.02)


def test_a_seed_repeats_the_rows():
    model = learned(sb.AdaptiveKDBClassifier)
    assert model.sample(20, seed=1).equals(model.sample(20, seed=1))
    assert not model.sample(20, seed=1).equals(model.sample(20, seed=2))
    assert model.sample(0).shape == (0, 9)


@pytest.mark.parametrize(
    ("given", "holds"),
    [
        ({"class": "c"}, "`class` == 'c'"),
        ({"f4": "v1", "age": 61}, "f4 == 'v1' and age == 61"),
        ({"f0": {"v0", "v2"}, "age": (25, 40)}, "f0 in ['v0', 'v2'] and 25 <= age <= 40"),
    ],
)
def test_rows_meet_what_is_given_and_the_rest_follows_it(given, holds):
    model = learned(sb.TANClassifier)
    drawn = model.sample(4000, given, seed=0)
    assert len(drawn.query(holds)) == 4000
    for name in {"class", "f3"} - given.keys():
        shares = drawn[name].value_counts(normalize=True).to_dict()
        expected = query(model, name, given)
        assert {state: shares.get(state, 0) for state in expected} == pytest.approx(expected, abs=0.06)


def test_a_gap_may_be_given():
    X, y = data()
    drawn = learned(sb.NaiveBayesClassifier).sample(3000, {"gappy": None}, seed=0)
    assert drawn.gappy.isna().all()
    assert (drawn["class"] == "b").mean() == pytest.approx((y[X.gappy.isna()] == "b").mean(), abs=0.04)


def test_texts_have_their_words_as_often_as_they_had():
    rows, labels = mail()
    drawn = reader().sample(4000, {"class": "spam"}, seed=0)
    share = as_frame(rows).subject[pd.Series(labels) == "spam"].str.contains("winner").mean()
    assert drawn.subject.str.contains("winner").mean() == pytest.approx(share, abs=0.03)
    assert next(iter(reader().feature_importances())) in ("subject", "sender")


def test_what_cannot_be_drawn_is_told_why():
    model = learned(sb.KDBClassifier)
    for n, given, message in [
        (-1, {}, "whole number"),
        (5, {"aeg": 3}, "did you mean 'age'"),
        (5, {"age": None}, "no rows like those"),
    ]:
        with pytest.raises(ExportError, match=message):
            model.sample(n, given)
    with pytest.raises(ExportError, match="no rows yet"):
        sb.KDBClassifier().sample(5)
    with pytest.raises(ExportError, match=r"model\.sample"):
        learned(sb.AdaptiveKDBClassifier).to_pgmpy().simulate(5)


@pytest.mark.parametrize("kind", [sb.AdaptiveKDBClassifier, sb.KDBClassifier])
def test_importances_are_the_mean_size_of_the_reasons_and_need_no_rows(kind, tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.choice([-1, 1], (4000, 4)), columns=["noise", "a", "b", "weak"])
    X["copy"] = X.weak * random.choice([-1, 1], 4000, p=[0.1, 0.9])
    model = build(kind)
    model.learn_many(X, pd.Series(random.random(4000) < 1 / (1 + np.exp(-3 * X.a * X.b - X.weak))))
    found = model.feature_importances()
    assert found == pytest.approx(model.explain_many(X).abs().mean().to_dict(), abs=0.03)
    assert set(list(found)[:2]) == {"a", "b"}
    assert max(found["noise"], found["copy"]) < found["weak"] / 2
    model.save(tmp_path / "m.sbnc", replay=False)
    assert sb.load(tmp_path / "m.sbnc").feature_importances() == pytest.approx(found)
    assert kind().feature_importances() == {}


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_scikit_learns_importances_are_shares_in_the_columns_order(form):
    X = (np.random.default_rng(0).random((500, 200 if form is sparse.csr_array else 4)) < 0.05).astype(float)
    X[::3, 2] = 1
    estimator = StreamBNCClassifier(sb.NaiveBayesClassifier(missing="informative"))
    assert not hasattr(estimator, "feature_importances_")
    shares = estimator.fit(form(X), X[:, 2]).feature_importances_
    assert (len(shares), shares.argmax(), shares.sum()) == (X.shape[1], 2, pytest.approx(1))


@pytest.mark.slow
def test_rows_of_adult(data_dir):
    X = pd.read_csv(data_dir / "uci/adult.csv.gz", na_values="?", nrows=5000)
    y, model = X.pop("class"), sb.AdaptiveKDBClassifier(seed=0)
    model.learn_many(X, y)
    assert_same_tables(X, y, model.sample(10_000, seed=0), model)
