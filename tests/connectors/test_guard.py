"""Which labels the guard lets through. test_versions.py has what a hold does, and how it ends."""

import calendar

import numpy as np
import pyarrow as pa
import pytest

import streambnc as sb
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.run import Checkpoints
from tests.connectors.monitoring.live import going_live
from tests.evaluation.streams import DAY

pytestmark = pytest.mark.filterwarnings("ignore:.at. looks like an id")


def drawn(labels, seed):
    """Two classes that overlap, in two of eight numbers."""
    rng = np.random.default_rng(seed)
    columns = {f"x{i}": rng.normal(1.2 * (labels == "b") * (i < 2), 1) for i in range(8)}
    return columns | {"shop": rng.choice(["p", "q", "r"], len(labels))}


def mixed(seed, share=0.3):
    labels = np.where(np.random.default_rng([seed, 1]).random(500) < share, "b", "a")
    return drawn(labels, seed), labels


def long_run(seed):
    return drawn(np.full(500, "b"), seed), np.full(500, "b")


def new_shares(seed):
    return mixed(seed, 0.85)


def new_segment(label):
    def rows(seed):
        X, y = mixed(seed)
        is_new = np.arange(500) % 2 == 0
        X |= {"shop": np.where(is_new, "s", X["shop"]), "x7": X["x7"] + 5 * is_new}
        return X, np.where(is_new, label, y)

    return rows


def new_rule(seed):
    X, _ = mixed(seed)
    return X, np.where(X["shop"] == "p", "b", "a")


def swapped(seed):
    X, y = mixed(seed)
    return X, np.where(y == "a", "b", "a")


def all_one(label):
    return lambda seed: (mixed(seed)[0], np.full(500, label))


def swapped_from_half_way(seed):
    X, y = mixed(seed)
    return X, np.where(np.arange(500) < 250 * (seed == 4), y, swapped(seed)[1])


def holds(path, later, has_clock, view=lambda rows: rows):
    """Four good checkpoints, and whether each of two later ones is held."""
    model, held = sb.KDBClassifier(k=1, half_life=500), []
    with Checkpoints(path) as checkpoints:
        for seed in range(6):
            X, y = view(mixed(seed) if seed < 4 else later(seed))
            clock = {"at": 500 * seed + np.arange(500), "weekday": [calendar.day_abbr[seed]] * 500}
            X, y = pa.table(X | clock if has_clock else X), pa.array(y)
            model.learn_many(X, y)
            checkpoints.guard.sample(model, X, y)
            checkpoints.start_guard(model)
            checkpoints.save(model)
            held.append(checkpoints.is_holding)
    assert not any(held[:4])
    return held[4:]


@pytest.mark.parametrize("has_clock", [False, True])
class TestLabels:
    @pytest.mark.parametrize("later", [long_run, new_shares, new_segment("b"), new_segment("c"), new_rule])
    def test_true_ones_are_served(self, tmp_path, later, has_clock):
        assert holds(tmp_path / "m", later, has_clock) == [False, False]

    @pytest.mark.parametrize("later", [swapped, swapped_from_half_way, all_one("b"), all_one("c")])
    def test_spoilt_ones_are_held(self, tmp_path, later, has_clock):
        assert holds(tmp_path / "m", later, has_clock) == [True, True]


def test_a_clock_among_few_columns_does_not_make_every_row_new(tmp_path):
    def few(rows):
        X, y = rows
        return {"high": X["x0"] + X["x1"] > 1.2}, y

    assert holds(tmp_path / "m", swapped, True, few) == [True, True]


def test_a_hold_is_short_while_the_served_answers_beat_chance(tmp_path):
    def clean(rows):
        X, y = rows
        return {"sign": X.get("sign", y)}, y

    def noisier(seed):
        _, y = mixed(seed)
        return {"sign": np.where(np.arange(500) % 5 < 2, y, y[::-1])}, y

    assert holds(tmp_path / "m", noisier, False, clean) == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("n_changed", "is_held"), [(150, False), (3000, True)])
def test_labels_that_are_changed_are_held_only_in_bulk(tmp_path, n_changed, is_held):
    y = np.where(np.random.default_rng(1).random(6000) < 0.5, "b", "a")
    X, keys = pa.table(drawn(y, 0)), list(range(len(y)))
    with Checkpoints(tmp_path / "m") as checkpoints, LabelJoin(sb.KDBClassifier(k=1), checkpoints) as join:
        join.offer_events(keys, X)
        join.offer_labels(keys, y.tolist())
        join.checkpoint()
        join.offer_labels(keys[:n_changed], np.where(y == "a", "b", "a")[:n_changed].tolist())
        join.checkpoint()
        assert checkpoints.is_holding == is_held


def daily(live, last_day):
    """Whether each day's checkpoint is held."""
    held = []
    for day in range(live.day + 1, last_day + 1):
        live.run_until(day)
        live.join.checkpoint()
        held.append(live.join.status()["versions"]["holding"])
    return held


@pytest.fixture
def live(tmp_path):
    with going_live(tmp_path / "m", sb.AdaptiveKDBClassifier(seed=0)) as live:
        live.run_until(15)
        yield live


def served_chance(live, shop):
    return live.join.served_model.predict_proba_one({"size": "small", "shop": shop})["fraud"]


@pytest.mark.slow
@pytest.mark.parametrize("shop", ["new", "c"])
def test_an_attack_is_served_when_only_frauds_are_reported(live, shop):
    is_hit = (live.time > 15 * DAY) & (np.random.default_rng(0).random(len(live.time)) < 0.3)
    live.X = live.X.set_column(1, "shop", pa.array(np.where(is_hit, shop, live.X["shop"].to_pylist())))
    live.is_fraud |= is_hit
    assert not any(daily(live, 30))
    assert served_chance(live, shop) > 0.3 > 2 * served_chance(live, "a")


@pytest.mark.slow
@pytest.mark.parametrize("is_prompt", [False, True])
def test_every_payment_being_reported_is_held(live, is_prompt):
    live.attack(1)
    if is_prompt:
        live.reported = np.where(live.time > 15 * DAY, live.time, live.reported)
    assert all(daily(live, 30)[0 if is_prompt else 4 :])
    assert served_chance(live, "a") < 0.1
