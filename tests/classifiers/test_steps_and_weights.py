"""The default model behind a step that changes the rows, and under weights of any scale."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import preprocessing

import streambnc as sb
from streambnc import protocol
from streambnc._kernels.heads import LATE, PROMPT
from streambnc.engine import UNLEARNED_ROWS
from streambnc.sklearn import StreamBNCClassifier
from streambnc.storage import format2
from tests.classifiers.test_adaptive import file_of, log_loss, looped, new
from tests.distributed.test_shards import learn_stream


def status_of(model):
    return model._engine.current().scorer.status[0]


def runs(n_rows, n_columns=5, seed=0):
    """Labels in runs of about 30, which the first column hints at."""
    rng = np.random.default_rng(seed)
    y = pd.Series(np.cumsum(rng.random(n_rows) < 1 / 30) % 2)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_columns)) * 10.0 ** np.arange(n_columns) + 7).add_prefix("x")
    return X.assign(x0=X["x0"] + y, kind=rng.choice(list("ab"), n_rows)), y


class Scaled:
    """`StandardScaler() | model`, for rows that also have categories."""

    def __init__(self, model):
        self.model, self.scaler = model, preprocessing.StandardScaler()

    def transformed(self, x, learns=False):
        numbers = {name: value for name, value in x.items() if not isinstance(value, str)}
        if learns:
            self.scaler.learn_one(numbers)
        return x | self.scaler.transform_one(numbers)

    def predict_proba_one(self, x):
        return self.model.predict_proba_one(self.transformed(x))

    def learn_one(self, x, y):
        self.model.learn_one(self.transformed(x, learns=True), y)


def loss_of(model, X, y, delay):
    return log_loss(looped(model, X.to_dict("records"), y.tolist(), delay)[500:], y[500:])


@pytest.mark.parametrize(("delay", "regime"), [(0, PROMPT), (48, LATE)])
@pytest.mark.parametrize("n_columns", [1, 5, pytest.param(20, marks=pytest.mark.slow)])
def test_a_scaler_in_front_costs_nothing(n_columns, delay, regime):
    X, y = runs(2500, n_columns)
    X, model = X.drop(columns="kind"), new()
    assert loss_of(preprocessing.StandardScaler() | model, X, y, delay) < 1.05 * loss_of(new(), X, y, delay)
    assert status_of(model)["regime"] == regime
    assert status_of(model)["lateness"] == pytest.approx(delay, abs=12)


@pytest.mark.parametrize("kind", ["few values", "long runs", "a slow walk"])
def test_late_labels_of_rows_like_the_latest_are_not_taken_for_prompt(kind):
    rng, (_, y), model = np.random.default_rng(1), runs(2500), new()
    numbers = {
        "few values": rng.integers(2, size=(2500, 2)),
        "long runs": np.repeat(rng.normal(size=(10, 2)), 250, axis=0) + np.eye(2500, 2),
        "a slow walk": rng.normal(size=(2500, 2)).cumsum(axis=0).cumsum(axis=0),
    }[kind]
    X = pd.DataFrame(numbers).add_prefix("x")
    looped(preprocessing.StandardScaler() | model, X.to_dict("records"), y.tolist(), 48)
    assert status_of(model)["n_prompt"] == 0


@pytest.mark.parametrize(("delay", "regime"), [(0, PROMPT), (48, LATE)])
def test_long_runs_of_equal_rows_do_not_hide_a_delay(delay, regime):
    X, y, model = pd.DataFrame({"x": np.arange(2400) // 300 % 3}), runs(2400)[1], new()
    looped(model, X.to_dict("records"), y.tolist(), delay)
    assert status_of(model)["regime"] == regime
    assert (status_of(model)["n_prompt"] < 300) == (regime == LATE)


def test_a_joins_labels_take_no_other_rows_prediction():
    """Each event has a twin that is all but equal, and was never predicted."""
    (X, y), model = runs(600), new()
    X = X.drop(columns="kind")
    model.learn_many(X[:50], y[:50])
    rows, weights = pd.concat([X, X + 1e-6]).sort_index(kind="stable"), np.tile([0.0, 1.0], len(X))
    protocol.score_then_learn(model, rows, y.repeat(2), weights, predicted=UNLEARNED_ROWS)
    assert status_of(model)["n_waiting"] == len(X)


def test_shuffled_late_labels_meet_their_own_predictions():
    (X, y), model = runs(3000), new()
    rows, scaled, rng, waiting, waits = X.to_dict("records"), Scaled(model), np.random.default_rng(0), [], {}
    for i, row in enumerate(rows):
        scaled.predict_proba_one(row)
        waiting.append((i, model.n_rows))
        if len(waiting) > 100:
            j, waits[model.n_rows + 1] = waiting.pop(rng.integers(len(waiting)))
            scaled.learn_one(rows[j], y[j])
    records = model._engine.current().scorer.used().late[0]
    assert len(records) > 2400
    assert np.mean([waits[each["labelled"]] == each["clock"] for each in records]) > 0.98


@pytest.mark.parametrize("n_columns", [2, 5])
def test_predictions_of_other_rows_are_not_paired_with_labels(n_columns):
    (X, y), others, model = runs(1500, n_columns), runs(1500, n_columns, seed=1)[0], new()
    scaled = Scaled(model)
    for row, label, other in zip(X.to_dict("records"), y, others.to_dict("records"), strict=True):
        scaled.predict_proba_one(other)
        scaled.learn_one(row, label)
    assert status_of(model)["n_waiting"] > 0.97 * 1500
    assert status_of(model)["n_prompt"] == 0
    assert status_of(model)["is_alone"]


def test_a_correction_takes_no_other_rows_prediction():
    (X, y), model = runs(1200), new()
    rows, scaled = X.to_dict("records"), Scaled(model)
    looped(scaled, rows[:1000], y.tolist(), 48)
    for i in range(952, 1000):
        learned, at = scaled.transformed(rows[i], learns=True), model.n_rows
        model.learn_one(learned, 1 - y[i])
        n_waiting = status_of(model)["n_waiting"]
        model.unlearn_one(learned, 1 - y[i], at=at)
        model.learn_one(learned, y[i])
        assert status_of(model)["n_waiting"] == n_waiting
    assert (model._engine.current().scorer.used().waiting[0]["serial"] < 500).all()


def test_a_pipeline_goes_on_the_same_once_saved():
    (X, y), scaled = runs(700), Scaled(new())
    rows = X.to_dict("records")
    looped(scaled, rows[:500], y.tolist(), 20)
    twin = pickle.loads(pickle.dumps(scaled))
    for each in scaled, twin:
        for i in range(500, 700):
            each.predict_proba_one(rows[i])
            each.learn_one(rows[i - 20], y[i - 20])
    assert file_of(twin.model) == file_of(scaled.model)
    assert status_of(twin.model)["alike_share"] > 0.9


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n_rows), "b": rng.choice([f"v{i}" for i in range(60)], n_rows)})
    y = pd.Series(rng.random(n_rows) < 1 / (1 + np.exp(-X["a"] - X["b"].str.endswith("1"))))
    X["note"] = [f"w{rng.integers(30) + 10 * label} w{rng.integers(200)}" for label in y]
    return X, y


def by_frame(X, y, w, **parameters):
    model = new(text_attributes=["note"], **parameters)
    model.learn_many(X, y, w)
    return model


def by_rows(X, y, w):
    model = new(text_attributes=["note"])
    for row, label, weight in zip(X.to_dict("records"), y, w, strict=True):
        model.predict_proba_one(row)
        model.learn_one(row, label, weight)
    return model


def by_fit(X, y, w):
    return StreamBNCClassifier(new(text_attributes=["note"])).fit(X, y, w).classifier_


def by_merge(X, y, w, replay=True):
    other = by_frame(X[100:], y[100:], w[100:])
    other._restore(other._state(replay))
    return by_frame(X[:100], y[:100], w[:100]).merge(other)


def by_unlearning(X, y, w):
    model = by_frame(X, y, w)
    model.unlearn_many(X[:200], y[:200], w[:200], at=0)
    return model


def by_shards(X, y, w):
    model = new(text_attributes=["note"])
    learn_stream(model, pa.Table.from_pandas(X.assign(w=w, **{"class": y})), 2, sample_rows=100)
    return model


WAYS = {
    "frame": by_frame,
    "rows": by_rows,
    "fit": by_fit,
    "merge": by_merge,
    "merge without rows": lambda *rows: by_merge(*rows, replay=False),
    "unlearning": by_unlearning,
    "shards": by_shards,
    "delay": lambda *rows: by_frame(*rows, label_delay=40),
    "window": lambda *rows: by_frame(*rows, window=300),
}


@pytest.mark.filterwarnings("error:weights count as rows")
@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_scale_of_the_weights_does_not_matter(way):
    (X, y), later = table(400), table(50, seed=1)[0]
    for w, scales in (
        (np.ones(400), (50, 2000, 0.001)),
        (np.random.default_rng(0).lognormal(size=400), [2000]),
    ):
        expected = WAYS[way](X, y, w)
        for scale in scales:
            model = WAYS[way](X, y, w * scale)
            np.testing.assert_allclose(
                model.predict_proba_many(later), expected.predict_proba_many(later), atol=1e-3
            )
            np.testing.assert_allclose(
                model.explain_many(later, True), expected.explain_many(later, True), atol=1e-2
            )


def test_the_ratios_of_the_weights_do_matter():
    X, y = table(3000)
    model = by_frame(X, y, np.where(y, 0.001, 0.004))
    assert model.predict_proba_one({})[True] == pytest.approx(y.sum() / (y.sum() + 4 * (~y).sum()), abs=0.05)


def test_one_stray_weight_does_not_drown_the_rows_once_it_has_left():
    (X, y), (later, labels), w = table(3000), table(1000, seed=1), np.ones(3000)
    w[1200] = 1e12
    losses = [
        log_loss(by_frame(X, y, each, window=1000).predict_proba_many(later), labels) for each in (w, 1.0)
    ]
    assert losses[0] < 1.05 * losses[1]


def test_a_released_model_with_weights_moves_to_their_unit_by_degrees():
    saved = sb.load(Path(__file__).parents[1] / "storage/format2/AdaptiveKDBClassifier.sbnc")._state(True)
    status = saved["engine"]["scorer"]["status"]
    status["mean_weight"][:] = 50
    status |= format2.upgraded_weights(status)
    model = new()
    model._restore(saved)
    model.learn_many(pd.DataFrame({"new": ["a"] * 400}), [model.classes[0]] * 400, 50)
    assert status_of(model)["unit"] == pytest.approx(50 ** (1 - (1 - 1 / 8000) ** 400))


@pytest.mark.parametrize("replay", [True, False])
def test_a_merge_reads_the_mean_weight_of_both_models_as_a_row(replay):
    (X, y), w = table(400), np.repeat([10.0, 2.0], [100, 300])
    assert status_of(by_merge(X, y, w, replay))["unit"] == pytest.approx(w.mean())
