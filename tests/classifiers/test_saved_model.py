"""The default model with no predictions to go by: it follows changes, and ignores the order of a table."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.changes import BY_FEATURE
from streambnc.scoring.adaptive import proposing
from tests.classifiers.test_adaptive import log_loss
from tests.streams import assert_same_model

# It keeps about 2,500 rows, so short tables are long for it.
SMALL = {"max_size": 4}


def learned(*tables, **parameters):
    model = sb.AdaptiveKDBClassifier(seed=0, **parameters)
    for table in tables:
        model.learn_many(table.drop(columns="y"), table["y"])
    return model


def loss(model, table):
    return log_loss(model.predict_proba_many(table.drop(columns="y")), table["y"])


def shops(n_rows, seed):
    """Each shop has its own rate, and its own use for the numbers."""
    rng = np.random.default_rng(seed)
    shop, a, b = rng.integers(4, size=n_rows), *rng.normal(size=(2, n_rows))
    odds = np.exp(np.choose(shop, [2 * a, -2 * a - 1, 2 * b + 1, a + b - 2]))
    y = rng.random(n_rows) < odds / (1 + odds)
    return pd.DataFrame({"shop": np.array(list("nesw"))[shop], "a": a, "b": b, "y": y})


def blobs(n_rows, share, seed, apart=1.0):
    rng = np.random.default_rng(seed)
    y = rng.random(n_rows) < share
    return pd.DataFrame(rng.normal(apart * y[:, None], size=(n_rows, 3)), columns=list("abc")).assign(y=y)


def wandering(n_rows, seed):
    """The features drift and the labels come in runs, each by itself. Only neighbours say anything."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd")).ewm(span=200).mean()
    return X.assign(y=np.cumsum(rng.random(n_rows) < 1 / 100) % 2)


@pytest.mark.slow
@pytest.mark.parametrize("time", [None, "row number", "seconds"])
def test_a_flip_is_followed(time):
    table = blobs(26_000, 0.5, 0, apart=2)
    table.loc[20_000:, "y"] ^= True
    if time:
        table["at"] = (
            table.index if time == "row number" else np.sort(np.random.default_rng(0).random(26_000))
        )
    test = table[24_000:]
    assert (learned(table[:24_000]).predict_many(test.drop(columns="y")) == test["y"]).mean() > 0.92


def assert_terms_add_up(model, row):
    state = model._engine.current()
    states = state.schema.states(np.array(state.schema.row_cells(row)).reshape(-1, 1))[0]
    scores, codes = state.scorer.contributions(state, states).sum(axis=1)[0], state.schema.class_codes
    chance = model.predict_proba_one(row)[True]
    assert scores[codes[True]] - scores[codes[False]] == pytest.approx(
        math.log(chance / (1 - chance)), abs=1e-4
    )


def test_new_shares_are_followed_and_the_reasons_and_the_export_know_it():
    after, test = blobs(10_000, 0.6, 1, 0.5), blobs(5000, 0.6, 2, 0.5)
    model = learned(blobs(30_000, 0.05, 0, 0.5), after)
    assert loss(model, test) < 1.05 * loss(learned(after), test)
    assert_terms_add_up(model, {"a": 0.1, "b": 0.2, "c": 0.3})


@pytest.mark.slow
def test_rows_in_the_order_of_their_dates_are_a_stream():
    table = pd.concat([blobs(20_000, 0.05, 0, 0.5), blobs(10_000, 0.6, 1, 0.5)], ignore_index=True)
    model = learned(table.assign(day=pd.Timestamp("2024") + pd.to_timedelta(table.index // 500, "D")))
    test = blobs(5000, 0.6, 2, 0.5)
    assert loss(model, test.assign(day=pd.Timestamp("2024-03-02"))) < 1.05 * loss(
        learned(table[20_000:]), test
    )


def test_a_run_of_one_shop_is_not_taken_for_new_shares():
    table, more, test = shops(16_000, 0), shops(20_000, 1), shops(8000, 2)
    assert loss(learned(table, more[more["shop"] == "s"]), test) < 1.04 * loss(learned(table), test)


@pytest.mark.slow
@pytest.mark.parametrize("replay_size", [32, 0.06])
def test_a_sorted_table_loses_nothing_however_long(replay_size):
    table, test, options = shops(16_000, 0), shops(20_000, 1), SMALL | {"replay_size": replay_size}
    shuffled = loss(learned(table, **options), test)
    for key in "y", "shop", "a":
        assert loss(learned(table.sort_values(key, kind="stable"), **options), test) < 1.04 * shuffled, key


@pytest.mark.slow
def test_a_rare_class_that_comes_last_is_fitted():
    """Copies of a column say the same many times over, until their weights are fitted."""
    table, test = (
        each.assign(**{f"a{i}": each["a"] for i in range(12)})
        for each in (blobs(20_000, 0.004, 0), blobs(50_000, 0.004, 1))
    )
    assert loss(learned(table.sort_values("y", kind="stable")), test) < 1.06 * loss(learned(table), test)


def clusters(n_rows, n_classes, spread=0.3):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    return pd.DataFrame(rng.normal(rng.normal(size=(n_classes, 6))[y], spread)).add_prefix("x").assign(y=y)


@pytest.mark.slow
def test_a_sorted_table_gains_from_more_judging_rows_and_room(monkeypatch):
    """The class turns on other pairs of numbers in each part."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(16_000, 12))).add_prefix("x")
    part, values = rng.integers(6, size=len(table)), table.to_numpy()
    products = (values[:, ::2] * values[:, 1::2])[np.arange(len(table)), part]
    table = table.assign(part=part, y=products + rng.normal(0, 0.2, len(table)) > 0)
    table, test = table[:12_000].sort_values("part", kind="stable"), table[12_000:]
    model = learned(table)
    assert np.count_nonzero(model._engine.current().scorer.inputs.depths) > 1.1 * Constants().most_deep_tables
    for name in "_SORTED_ROWS", "_SORTED_ROOM":
        monkeypatch.setattr(proposing, name, 1)
    assert loss(model, test) < loss(learned(table), test)


def test_shuffled_rows_of_many_classes_are_not_taken_for_a_sensors():
    assert not learned(clusters(3000, 25))._engine.current().scorer.status["lag_rows"]


def test_a_sort_by_a_feature_may_begin_like_one_by_class():
    table = blobs(3000, 0.5, 0).sort_values("a")
    table.iloc[:200, -1] = np.arange(200) >= 100
    assert learned(table)._engine.current().scorer.status["order"] == BY_FEATURE


def test_groups_may_come_in_any_order():
    table, test = (
        each.replace(dict(zip("nesw", [10, 2, 33, 4], strict=True)))
        for each in (shops(12_000, 0), shops(20_000, 1))
    )
    grouped = table.sort_values("shop", key=lambda shops: shops.astype(str), kind="stable")
    assert loss(learned(grouped, **SMALL), test) < 1.04 * loss(learned(table, **SMALL), test)


def test_what_only_neighbours_say_is_not_trusted():
    table, model, losses = wandering(14_000, 0), learned(), []
    for cut in range(4000, 14_000, 2000):
        past = table[model.n_rows : cut]
        model.learn_many(past.drop(columns="y"), past["y"])
        losses.append(loss(pickle.loads(pickle.dumps(model)), table[cut : cut + 2000]))
    assert np.mean(losses) < 1.03 * math.log(2)


def test_a_sensor_whose_first_runs_look_sorted_is_not_trusted_either():
    table = wandering(4600, 0)
    table.loc[:1500, "y"] = (table.index[:1501] > 200).astype(int)
    assert loss(learned(table[:2600]), table[2600:]) < 1.1 * math.log(2)


@pytest.mark.parametrize(
    ("table", "counter"),
    [
        (shops(7000, 0).sort_values("shop"), "whole_from"),
        (wandering(7000, 0), "lag_rows"),
        (blobs(7000, 0.3, 0, 2).assign(y=lambda table: table["y"] ^ (table.index > 4000)), "changed_at"),
    ],
)
def test_cutting_and_saving_change_nothing(table, counter):
    options = SMALL | {"replay_size": 0.05}
    whole, model = learned(table, **options), learned(**options)
    for start in range(0, len(table), 777):
        part = table[start : start + 777]
        model.learn_many(part.drop(columns="y"), part["y"])
        model = pickle.loads(pickle.dumps(model))
    assert whole._engine.current().scorer.status[counter] > 0
    assert_same_model(whole, model, table.drop(columns="y")[::200].to_dict("records"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "cut", "replay_size"), [("y", 4000, 0.03), ("a", 4000, 32), (None, 100, 0.03)]
)
def test_a_merge_is_as_good_as_one_model_in_either_order(key, cut, replay_size):
    table, test, options = shops(8000, 0), shops(20_000, 1), SMALL | {"replay_size": replay_size}
    whole = learned(table, **options)
    table = table.sort_values(key, kind="stable") if key else table
    parts = [learned(part, **options) for part in (table[:cut], table[cut:])]
    for first, second in parts, parts[::-1]:
        merged = pickle.loads(pickle.dumps(copy.deepcopy(first).merge(second)))
        assert merged._summary().classes == whole._summary().classes
        assert loss(merged, test) < 1.04 * loss(whole, test)


@pytest.mark.parametrize("cut", [1000, 2000])
def test_models_that_have_lost_rows_merge_to_one_model_in_either_order(cut):
    table = shops(4000, 0).sort_values("a")
    first, second = (learned(part, **SMALL, replay_size=0.01) for part in (table[:cut], table[cut:]))
    rows = table.drop(columns="y")[::100].to_dict("records")
    assert_same_model(copy.deepcopy(first).merge(second), second.merge(first), rows, tolerance=0)


def test_a_merge_keeps_the_first_models_settings():
    table = shops(3000, 0)
    merged = learned(table[:500], replay_size=0.02).merge(learned(table[500:], replay_size=0.01))
    assert merged._engine.settings.replay_bytes == 0.02 * 2**20


@pytest.mark.slow
def test_a_sorted_table_takes_more_rows_by_learning_or_by_a_merge():
    table, options = clusters(22_000, 4, spread=2), {"replay_size": 0.2}
    first, more, test = table[:12_000].sort_values("y", kind="stable"), table[12_000:14_000], table[14_000:]
    whole = loss(learned(table[:14_000], **options), test)
    model, other = learned(first, **options), learned(more, **options)
    merged = [copy.deepcopy(model).merge(other), other.merge(model)]
    model.learn_many(more.drop(columns="y"), more["y"])
    assert max(loss(each, test) for each in (model, *merged)) < 1.04 * whole


def test_a_model_saved_without_its_rows_still_follows_a_flip(tmp_path):
    table = blobs(12_000, 0.5, 0, apart=2)
    table.loc[8000:, "y"] ^= True
    learned(table[:6000]).save(tmp_path / "model.sbnc", replay=False)
    model, more, test = sb.load(tmp_path / "model.sbnc"), table[6000:10_000], table[10_000:]
    model.learn_many(more.drop(columns="y"), more["y"])
    assert (model.predict_many(test.drop(columns="y")) == test["y"]).mean() > 0.9


@pytest.mark.slow
def test_like_neighbours_do_not_hide_a_flip():
    table = wandering(18_000, 0)
    table["y"] = (table["a"] > 0) ^ (table.index >= 12_000)
    table["week"] = table.index // 300
    test = table[16_000:]
    assert (learned(table[:16_000]).predict_many(test.drop(columns="y")) == test["y"]).mean() > 0.9


@pytest.mark.slow
def test_new_shares_are_not_counted_again_through_an_entitys_numbers():
    """The cell of a card's usual amount holds most rows, so a young one has the latest shares."""

    def payments(n_rows, share, seed):
        rng = np.random.default_rng(seed)
        table, card = blobs(n_rows, share, seed, 0.5), rng.integers(60, size=n_rows)
        is_large = rng.random(n_rows) < np.where(table["y"], 0.1, 0.01)
        return table.assign(card=card.astype(str), amount=1.1**card * np.where(is_large, 5, 1))

    after, test = payments(10_000, 0.6, 1), payments(5000, 0.6, 2)
    model = learned(payments(20_000, 0.02, 0), after)
    assert any(len(chain) == 2 for chain in model._engine.current().scorer.entities.chains)
    assert model.predict_proba_many(test.drop(columns="y"))[True].mean() == pytest.approx(0.6, abs=0.03)
    assert loss(model, test) < 1.05 * loss(learned(after), test)
    assert_terms_add_up(model, test.drop(columns="y").to_dict("records")[0])
