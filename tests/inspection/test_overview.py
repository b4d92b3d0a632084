"""Features ranked on rows that the counts lack, and how the odds move with their values."""

import math
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc import protocol
from streambnc.engine import score_cells, without
from streambnc.inspection.trials import folded_rows
from streambnc.report.overview import draw
from tests.streams import CLASSIFIERS, build, by_chunks, unruly_stream


def planted(n_rows=4000):
    """`a` and `b` act only together, `slope` and `colour` by themselves, and `noise` and `id` not at all."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({name: random.choice([-1, 1], n_rows) for name in ("a", "b", "noise")})
    X["slope"], X["colour"] = random.uniform(-1, 1, n_rows), random.choice(["red", "blue"], n_rows)
    X["id"] = [f"u{i}" for i in random.integers(1500, size=n_rows)]
    scores = 1.5 * X.a * X.b + 1.5 * X.slope + 0.7 * np.where(X.colour == "red", 1, -1) - 0.5
    return X, pd.Series(np.where(random.random(n_rows) < 1 / (1 + np.exp(-scores)), "yes", "no"))


@cache
def learned(kind=sb.AdaptiveKDBClassifier):
    model = build(kind)
    model.learn_many(*planted())
    return model


@cache
def overview(kind=sb.AdaptiveKDBClassifier):
    return protocol.overview_of(learned(kind))


def names(worths):
    return [worth.names[0] for worth in worths]


@pytest.mark.parametrize("kind", [sb.AdaptiveKDBClassifier, sb.TANClassifier, sb.AnDEClassifier])
def test_what_matters_is_first_and_an_id_last(kind):
    features = overview(kind).features
    assert set(names(features[:4])) == {"a", "b", "slope", "colour"}
    assert names(features[4:]) == ["noise", "id"]
    assert [worth.is_clear for worth in features] == [True] * 4 + [False] * 2
    assert [worth.is_id for worth in features] == [False] * 5 + [True]
    assert set(overview(kind).interactions[0].names) == {"a", "b"}


def test_the_summary_ranks_an_id_last_for_all_its_information():
    features = protocol.summary_of(learned()).features
    assert max(features, key=lambda feature: feature.information) is features[-1]
    assert (features[-1].name, features[-1].is_id) == ("id", True)
    assert features[-1].gain < 0


def test_a_gain_alone_is_that_of_leaving_each_row_out():
    X, y = planted(60)
    model = sb.NaiveBayesClassifier()
    model.learn_many(X[["colour"]], y)
    gains = []
    for i in X.index:
        others, alike = y.drop(i), y.drop(i)[X.colour.drop(i) == X.colour[i]]
        prior = ((others == y[i]).sum() + 1) / (len(others) + 2)
        gains.append(math.log(((alike == y[i]).sum() + 8 * prior) / (len(alike) + 8) / prior))
    gain = next(each.gain for each in protocol.summary_of(model).features if each.name == "colour")
    assert gain == pytest.approx(np.mean(gains))


def test_many_values_that_do_tell_are_no_id():
    random = np.random.default_rng(0)
    users = random.integers(200, size=4000)
    model = sb.NaiveBayesClassifier(nominal_attributes=["user"])
    model.learn_many(pd.DataFrame({"user": users}), pd.Series(random.random(4000) < 0.2 + 0.6 * (users % 2)))
    (worth,) = protocol.overview_of(model).features
    assert worth.is_clear
    assert not worth.is_id


def test_a_column_that_only_gives_neighbours_away_adds_nothing():
    random = np.random.default_rng(0)
    day = np.arange(4000) // 80
    X = pd.DataFrame({"day": day, "real": random.integers(2, size=4000)})
    y = pd.Series(random.random(4000) < random.choice([0.1, 0.6], 50)[day] + 0.3 * X.real)
    model = sb.NaiveBayesClassifier(nominal_attributes=["day"])
    model.learn_many(X, y)
    assert protocol.summary_of(model).features[0].name == "day"
    assert {w.names[0]: w.is_clear for w in protocol.overview_of(model).features} == {
        "real": True,
        "day": False,
    }


def test_a_table_sorted_by_many_classes_keeps_each_in_every_fold():
    y = pd.Series(np.arange(1000) // 25)
    model = sb.NaiveBayesClassifier(nominal_attributes=["tell"])
    model.learn_many(pd.DataFrame({"tell": y // 2}), y)
    assert protocol.overview_of(model).loss < 0.5 * math.log(40)


@pytest.mark.parametrize("forgetting", [{}, {"window": 300}, {"half_life": 200}])
def test_rows_that_are_left_out_might_never_have_been_learned(forgetting):
    X, y = planted(500)
    X, model = X[["a", "b", "colour"]], sb.AnDEClassifier(n=2, smoothing="laplace", **forgetting)
    model.learn_many(X, y)
    state = protocol.engine_of(model).snapshot()
    cells, folds = folded_rows(state)
    weights = 0.5 ** (np.arange(500)[::-1] / forgetting.get("half_life", math.inf))
    weights[: -len(folds)] = 0
    weights[-len(folds) :][folds == 2] = 0
    fresh = sb.AnDEClassifier(n=2, smoothing="laplace")
    fresh.learn_many(X, y, weights)
    chances = score_cells(without(state, cells[:, folds == 2]), cells)
    np.testing.assert_allclose(chances, fresh.predict_proba_many(X[-len(folds) :]), atol=1e-9)


def test_the_odds_move_as_they_were_planted():
    effects = {effect.name: effect for effect in overview().effects}
    slope, colour = effects["slope"], effects["colour"]
    assert np.polyfit(slope.values, slope.log_odds[:, 1], 1)[0] == pytest.approx(1.5, abs=0.3)
    assert dict(zip(colour.values, colour.log_odds[:, 1], strict=True)) == pytest.approx(
        {"red": 0.7, "blue": -0.7}, abs=0.2
    )


def test_times_are_drawn_as_dates():
    days, model = (
        pd.date_range("2024-01-01", periods=300).to_series().sample(frac=1, random_state=0),
        sb.NaiveBayesClassifier(),
    )
    model.learn_many(days.to_frame("day"), days > "2024-06-01")
    ticks = [tick.get_text() for tick in draw(protocol.overview_of(model)).axes[-1].get_xticklabels()]
    assert ticks[0].startswith("2024-0") and ticks[-1].startswith("2024-")


def test_without_its_rows_a_model_is_judged_by_its_counts(tmp_path):
    learned().save(tmp_path / "m.sbnc", replay=False)
    model = sb.load(tmp_path / "m.sbnc")
    result = protocol.overview_of(model)
    assert (result.n_tried, names(result.features[:2]), names(result.features)[-1]) == (
        0,
        ["slope", "colour"],
        "id",
    )
    assert "judged by itself" in model.draw()._repr_svg_()


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_every_model_is_ranked_on_unruly_rows_and_stays_as_it_was(kind):
    rows, labels = unruly_stream(200)
    model = by_chunks(build(kind), rows, labels, 200)
    twin, result = pickle.loads(pickle.dumps(model)), protocol.overview_of(model)
    assert set(names(result.features)) == {name for row in rows for name in row}
    assert 0 < result.loss <= result.baseline_loss
    assert list(map(model.predict_proba_one, rows[:20])) == list(map(twin.predict_proba_one, rows[:20]))


def test_the_default_model_is_drawn_whole():
    svg = learned().draw()._repr_svg_()
    assert all(
        text in svg for text in ("odds of class yes", ">slope<", ">red<", "say nothing of new rows: id")
    )
    assert "Pairs that act together" not in learned().draw(0)._repr_svg_()


def test_awkward_names_and_many_classes_are_drawn(tmp_path):
    random, model = np.random.default_rng(0), sb.AdaptiveKDBClassifier(seed=0)
    y = random.integers(6, size=600)
    X = pd.DataFrame({r"$\nope$": np.where(y == 5, np.nan, y + random.random(600)), "<b>\a": y % 2 == 0})
    model.learn_many(X, pd.Series([f"${label}^$" for label in y]))
    svg = model.draw()._repr_svg_()
    assert all(
        text in svg for text in (r"$\nope$", r"&lt;b&gt;\x07", "(missing)", "4 commonest of 6 classes")
    )


def test_one_row_is_drawn():
    model = sb.AdaptiveKDBClassifier()
    model.learn_one({"sky": "sun"}, "go")
    assert "Adding nothing clear to the others: sky" in model.draw()._repr_svg_()
