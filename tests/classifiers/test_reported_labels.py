"""The default model when only frauds are reported: with provisional labels, and in a plain loop."""

import copy

import numpy as np
import pandas as pd
import pytest

import streambnc as sb

PER_DAY, MEAN_DELAY, TIMEOUT = 500, 3, 15
UNLEARN, LEARN, PREDICT = range(3)


class Payments:
    """Fraud rises with the amount."""

    def __init__(self, odds, n_days, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.days = np.sort(rng.uniform(0, n_days, n := n_days * PER_DAY))
        sizes = rng.normal(size=n)
        self.X = pd.DataFrame({"amount": np.exp(3.5 + sizes), "shop": rng.choice(list("abcdef"), n)})
        self.chances = 1 - 1 / (1 + odds * np.exp(0.8 * sizes))
        self.is_fraud = rng.random(n) < self.chances
        self.y = np.where(self.is_fraud, "fraud", "honest").astype(object)

    def later(self):
        return self.days + np.minimum(self.rng.exponential(MEAN_DELAY, len(self.days)), TIMEOUT)

    def plain_steps(self):
        days = np.where(self.is_fraud, self.later(), self.days + TIMEOUT)
        return [(day, LEARN, i, self.y[i]) for i, day in enumerate(days)]

    def provisional_steps(self, period):
        """A payment is honest for now, from a time drawn as the delays are. Labels come once a `period`."""
        reported, drawn = np.ceil(np.array([self.later(), self.later()]) / period) * period
        reported[~self.is_fraud] = np.inf
        steps = [(reported[i], LEARN, i, "fraud") for i in np.flatnonzero(self.is_fraud)]
        for i in np.flatnonzero(drawn < reported):
            steps += [(drawn[i], LEARN, i, "honest"), (reported[i], UNLEARN, i, "honest")]
        return steps

    def answers(self, model, steps):
        """Each payment's chance of fraud when it came."""
        rows, said, learned_at = self.X.to_dict("records"), np.zeros(len(self.y)), {}
        for day, step, i, label in sorted(steps + [(day, PREDICT, i, "") for i, day in enumerate(self.days)]):
            if day > self.days[-1]:
                break
            if step == PREDICT:
                said[i] = model.predict_proba_one(rows[i]).get("fraud", 0.0)
            elif step == UNLEARN:
                model.unlearn_one(rows[i], label, at=learned_at[i])
            else:
                learned_at[i] = model.n_rows
                model.learn_one(rows[i], label)
        return said

    def assert_near(self, said, best, first_day, excess):
        rows = self.days >= first_day
        true = self.chances[rows]
        ours, theirs = (
            -np.mean(true * np.log(p[rows]) + (1 - true) * np.log1p(-p[rows])) for p in (said, best)
        )
        assert ours < (1 + excess) * theirs
        assert said[rows].mean() == pytest.approx(true.mean(), rel=0.25)


def new(**parameters):
    return sb.AdaptiveKDBClassifier(seed=0, **parameters)


def assert_reasons_add_up(model, row):
    why, chances = model.explain_one(row), model.predict_proba_one(row)
    log_odds = np.log(chances[why.prediction] / chances[why.against])
    assert why.base + sum(reason.log_odds for reason in why.reasons) == pytest.approx(log_odds, abs=1e-6)


@pytest.mark.parametrize(("odds", "period"), [(0.015, 0.01), (0.015, 7), (0.4, 7)])
def test_it_stays_calibrated_under_provisional_labels(odds, period):
    log = Payments(odds, 40)
    log.assert_near(log.answers(new(), log.provisional_steps(period)), log.chances, 14, 0.05)


@pytest.mark.slow
def test_a_file_of_corrections_counts_in_full_though_no_room_is_left_for_predictions():
    log = Payments(0.4, 50)
    said = log.answers(new(), log.provisional_steps(10))
    assert said[log.days > 30].mean() == pytest.approx(log.chances.mean(), rel=0.08)


@pytest.mark.parametrize("odds", [0.015, 0.4])
def test_a_warm_model_stays_good_in_a_plain_loop(odds):
    history, log, model = Payments(odds, 30, seed=1), Payments(odds, 25), new()
    model.learn_many(history.X, history.y)
    frozen = copy.deepcopy(model).predict_proba_many(log.X)["fraud"].to_numpy()
    log.assert_near(log.answers(model, log.plain_steps()), frozen, 0, 0.03)


def test_a_cold_plain_loop_is_right_soon_after_the_first_timeouts():
    log, model = Payments(0.03, 24), new()
    log.assert_near(log.answers(model, log.plain_steps()), log.chances, TIMEOUT + 3, 0.08)
    assert_reasons_add_up(model, {"amount": 50.0, "shop": "a"})


def test_predictions_that_get_no_label_are_not_taken_for_a_slow_class():
    log, model = Payments(0.1, 20), new()
    steps = [(day + 0.2, LEARN, i, log.y[i]) for i, day in enumerate(log.days) if i % 3 == 0]
    log.assert_near(log.answers(model, steps), log.chances, 8, 0.05)


@pytest.mark.parametrize("odds", [0.015, 1])
@pytest.mark.parametrize("way", ["learn_many", "predict_then_learn_many", "loop"])
def test_a_class_of_one_row_has_about_that_share(odds, way):
    log, model = Payments(odds, 30), new()
    log.y[[2000, 4000]] = "Fraud", "chargeback_reversed"
    if way == "loop":
        log.answers(model, log.plain_steps())
    else:
        getattr(model, way)(log.X, log.y)
    chances = model.predict_proba_one({})
    assert chances["Fraud"] + chances["chargeback_reversed"] < 15 / model.n_rows


def test_reasons_add_up_for_a_class_of_one_row():
    log, model = Payments(0, 4), new()
    log.y[1000] = "fraud"
    model.predict_then_learn_many(log.X, log.y)
    assert_reasons_add_up(model, {"amount": 50.0, "shop": "a"})


@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.AnDEClassifier])
def test_so_it_has_in_the_plain_networks(kind):
    log, model = Payments(0.015, 30), kind()
    log.y[2000] = "Fraud"
    model.learn_many(log.X, log.y)
    assert model.predict_proba_one({})["Fraud"] == pytest.approx(2 / 15_003, rel=0.01)
