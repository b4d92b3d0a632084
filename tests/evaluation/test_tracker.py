import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import base, dummy, ensemble, evaluate, linear_model, metrics, naive_bayes, preprocessing
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from streambnc.errors import DataError
from streambnc.evaluation import Tracker
from tests.evaluation.streams import chunks, flatten, noisy_stream


class Spy(base.Classifier):
    """Predicts nothing, and notes every call."""

    def __init__(self):
        self.calls = []

    def learn_one(self, x, y, w=1.0):
        self.calls.append(("learn", dict(x), y, w))

    def predict_proba_one(self, x):
        self.calls.append(("predict", dict(x)))
        return {}


def tracked(X, y, size=None, model=None, **options):
    tracker = Tracker(model or naive_bayes.GaussianNB(), **options)
    for chunk in chunks(X, y, size or len(y)):
        tracker.update_many(*chunk)
    return tracker


def recorded(n_rows, classes, sharpness=1.0, **options):
    rng = np.random.default_rng(1)
    scores = np.exp(sharpness * rng.normal(size=(n_rows, len(classes))) - np.arange(len(classes)))
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    softened = probabilities ** (1 / sharpness)
    y = [classes[rng.choice(len(classes), p=row / row.sum())] for row in softened]
    tracker = Tracker(Spy(), **options)
    tracker.record(y[:7], probabilities[:7], classes)
    tracker.record(y[7:], probabilities[7:, ::-1], classes[::-1])
    return tracker, np.array(y), probabilities


@pytest.mark.parametrize("last", [5000, 300])
def test_figures_agree_with_scikit_learn(last):
    classes = ["a", "b", "c", "d"]
    tracker, y, probabilities = recorded(5000, classes, window=300)
    figures = tracker.summary() if last == 5000 else tracker.summary()["rolling"]
    y, probabilities = y[-last:], probabilities[-last:]
    predicted = np.array(classes)[probabilities.argmax(axis=1)]
    assert figures["rows"] == last
    assert figures["accuracy"] == pytest.approx(reference.accuracy_score(y, predicted))
    assert figures["error"] == pytest.approx(1 - figures["accuracy"])
    assert figures["log_loss"] == pytest.approx(reference.log_loss(y, probabilities))
    assert figures["kappa"] == pytest.approx(reference.cohen_kappa_score(y, predicted))
    assert figures["roc_auc"] is figures["pr_auc"] is None
    assert [row["label"] for row in figures["classes"]] == classes
    expected = reference.precision_recall_fscore_support(y, predicted, zero_division=0)
    for key, values in zip(["precision", "recall", "f1", "rows"], expected, strict=True):
        assert [row[key] or 0 for row in figures["classes"]] == pytest.approx(values)


def test_confusion_and_calibration_agree_with_scikit_learn():
    tracker, y, probabilities = recorded(3000, [5, 40, 300])
    predicted = np.array([5, 40, 300])[probabilities.argmax(axis=1)]
    labels, confusion = tracker.confusion()
    assert (labels, confusion.tolist()) == ([5, 40, 300], reference.confusion_matrix(y, predicted).tolist())
    came_true, promised = calibration_curve(y == predicted, probabilities.max(axis=1), n_bins=10)
    n_rows, *curve = tracker.calibration().T
    np.testing.assert_allclose(curve, [promised, came_true])
    expected = np.average(abs(promised - came_true), weights=n_rows)
    assert tracker.summary()["calibration_error"] == pytest.approx(expected)


@pytest.mark.parametrize("sharpness", [1, 20])
@pytest.mark.parametrize("positive", [None, False])
def test_areas_under_curves_agree_with_scikit_learn_even_for_extreme_probabilities(sharpness, positive):
    tracker, y, probabilities = recorded(4000, [False, True], sharpness, positive=positive)
    summary = tracker.summary()
    label = summary["positive"]
    assert label == (y.mean() < 0.5 if positive is None else positive)
    log_odds = np.log(probabilities[:, int(label)]) - np.log(probabilities[:, int(not label)])
    assert summary["roc_auc"] == pytest.approx(reference.roc_auc_score(y == label, log_odds), abs=1e-4)
    assert summary["pr_auc"] == pytest.approx(
        reference.average_precision_score(y == label, log_odds), abs=2e-3
    )
    if sharpness == 1:
        came_true, promised = calibration_curve(y == label, probabilities[:, int(label)], n_bins=10)
        np.testing.assert_allclose(tracker.calibration()[:, 1:].T, [promised, came_true], atol=0.01)


@pytest.mark.parametrize("delay", [0, 1, 2, 25])
@pytest.mark.parametrize("size", [7, 150])
def test_the_model_and_the_baselines_agree_with_river(delay, size):
    X, y = noisy_stream(300)
    summary = tracked(X, y, size, delay=delay).summary()
    for key, model in [
        ("accuracy", naive_bayes.GaussianNB()),
        ("last_label_accuracy", dummy.NoChangeClassifier()),
        ("majority_accuracy", dummy.PriorClassifier()),
    ]:
        rows = zip(X.to_pylist(), y, strict=True)
        accuracy = evaluate.progressive_val_score(rows, model, metrics.Accuracy(), delay=delay)
        assert summary["rows"] == accuracy.cm.total_weight == 300 - summary["unpredicted"]
        # River breaks ties for the majority its own way.
        slack = 2 if key == "majority_accuracy" else 1e-9
        assert summary[key] * summary["rows"] == pytest.approx(accuracy.cm.total_true_positives, abs=slack)


def test_late_labels_arrive_in_order_and_flush_delivers_the_rest():
    tracker, x = Tracker(Spy(), delay=3), {}
    for row in range(4):
        x["row"] = row  # the caller may reuse its dict
        tracker.update(x, "a")
    tracker.flush()
    events = " ".join(f"{kind}{x['row']}" for kind, x, *_ in tracker.model.calls)
    assert events == "predict0 predict1 predict2 learn0 predict3 learn1 learn2 learn3"
    assert tracker.n_rows == 4


def test_baselines_worked_out_on_paper():
    # label       a  b  b  a  a  b
    # majority    -  a  a  b  b  a    a class keeps the lead until it is overtaken
    # last label  -  a  b  b  a  a
    summary = tracked(pa.table({"x": [0] * 6}), list("abbaab"), model=dummy.PriorClassifier()).summary()
    assert (summary["majority_accuracy"], summary["last_label_accuracy"]) == (0, 2 / 5)


def test_no_prediction_is_counted_apart_and_a_new_class_costs_the_most():
    summary = tracked(pa.table({"x": [0] * 4}), list("aaba"), model=dummy.PriorClassifier()).summary()
    assert (summary["rows"], summary["unpredicted"], summary["accuracy"]) == (3, 1, 2 / 3)
    assert summary["log_loss"] == pytest.approx(-np.log([1, 1e-15, 2 / 3]).mean())
    assert summary["majority_log_loss"] == pytest.approx(summary["log_loss"])


def test_ruling_out_a_known_class_costs_a_finite_log_loss():
    tracker = Tracker(Spy())
    tracker.record(["a", "a"], [[1, 0], [0, 1]], ["a", "b"])
    assert tracker.summary()["log_loss"] == pytest.approx(-np.log(1e-15) / 2)


@settings(max_examples=12)
@given(st.integers(1, 60), st.sampled_from([0, 9]), st.sampled_from([("x", "y"), (3, 1, 2)]))
def test_chunking_changes_nothing(size, delay, labels):
    X, y = noisy_stream(60, labels)
    options = {"window": 16, "delay": delay, "bias_variance": True, "n_replicas": 2, "seed": 1}
    whole, cut = tracked(X, y, **options), tracked(X, y, size, **options)
    assert flatten(cut.summary()) == pytest.approx(flatten(whole.summary()))
    np.testing.assert_allclose(list(cut.history().values()), list(whole.history().values()), atol=1e-9)


@pytest.mark.parametrize("stop", [0, 1, 1100])
def test_a_restored_tracker_goes_on_exactly(stop):
    X, y = noisy_stream(1300, (True, False))
    first = Tracker(naive_bayes.GaussianNB(), window=500)
    first.update_many(X.slice(0, stop), y[:stop])
    second = Tracker(first.model, window=500)
    second.restore(json.loads(json.dumps(first.state(), allow_nan=False)))
    second.update_many(X.slice(stop), y[stop:])
    whole = tracked(X, y, window=500)
    assert flatten(second.summary()) == pytest.approx(flatten(whole.summary()))
    np.testing.assert_allclose(list(second.history().values()), list(whole.history().values()), atol=1e-9)


def test_bias_and_variance_survive_a_restore():
    options = {"bias_variance": True, "n_replicas": 3, "window": 20}
    model = ensemble.BaggingClassifier(naive_bayes.GaussianNB(), n_models=2)
    first, second = tracked(*noisy_stream(50), model=model, **options), Tracker(model, **options)
    second.restore(json.loads(json.dumps(first.state())))
    assert second.summary() == first.summary()
    assert len(second.summary()["rolling"]["bias_variance"]["members"]) == 2


def test_the_last_point_of_the_history_is_the_rolling_figure():
    tracker = tracked(*noisy_stream(400), window=50)
    history, rolling = tracker.history(), tracker.summary()["rolling"]
    assert history["row"][-1] == 400
    assert history["error"][-1] == pytest.approx(rolling["error"])
    assert history["log_loss"][-1] == pytest.approx(rolling["log_loss"])
    assert history["last_label_error"][-1] == pytest.approx(1 - rolling["last_label_accuracy"])


def test_memory_does_not_grow():
    tracker, sizes = Tracker(Spy()), []
    for _ in range(20):
        tracker.record([0, 1] * 2500, np.full((5000, 2), 0.5), [0, 1])
        sizes.append(len(pickle.dumps(tracker)))
    assert sizes[-1] - sizes[0] < 20


def test_many_classes_do_not_blow_up_the_confusion_matrix():
    tracker = Tracker(Spy())
    tracker.record(list(range(600)), np.eye(600), list(range(600)))
    assert tracker.confusion()[1].shape == (256, 256)
    assert [row["recall"] for row in tracker.summary()["classes"]] == [1] * 600


def test_an_empty_tracker_has_no_figures():
    summary = json.loads(json.dumps(Tracker(Spy()).summary(), allow_nan=False))
    assert (summary["rows"], summary["accuracy"], summary["rolling"]["kappa"]) == (0, None, None)


@pytest.mark.parametrize(
    ("table", "series"), [(pd.DataFrame, pd.Series), (pl.DataFrame, pl.Series), (pa.table, pa.array)]
)
def test_river_models_get_dicts_without_the_missing_values(table, series):
    tracker = Tracker(Spy())
    tracker.update_many(
        table({"n": [1.5, float("nan"), 2.0], "c": [None, "z", "z"]}), series([7, 8, 9]), [2, 1, 0]
    )
    learned = [call[1:] for call in tracker.model.calls if call[0] == "learn"]
    assert learned == [({"n": 1.5}, 7, 2), ({"c": "z"}, 8, 1)]
    assert tracker.n_rows == 3


def test_pipelines_and_models_without_probabilities():
    X, y = noisy_stream(200, (False, True))
    pipeline = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    assert tracked(X, y, model=pipeline).summary()["roc_auc"] > 0.75
    summary = tracked(X, y, model=ensemble.VotingClassifier([pipeline, naive_bayes.GaussianNB()])).summary()
    assert summary["accuracy"] > 0.7
    assert summary["log_loss"] is summary["roc_auc"] is summary["calibration_error"] is None


@pytest.mark.parametrize(
    ("y", "w", "message"),
    [
        (["a", None], 1, "label is missing"),
        (pd.Series([1, np.nan]), 1, "label is missing"),
        (["a"], 1, "2 rows but 1 labels"),
        (["a", "b"], [1, -1], "not -1"),
        (["a", "b"], np.nan, "not nan"),
        (["a", "b"], [1, 2, 3], "3 weights"),
        (["a", "b"], 2, "GaussianNB takes no weights"),
    ],
)
def test_a_bad_batch_changes_nothing(y, w, message):
    tracker = tracked(*noisy_stream(20))
    before = pickle.dumps(tracker)
    with pytest.raises(DataError, match=message):
        tracker.update_many(pa.table({"u": [1.0, 2.0]}), y, w)
    assert pickle.dumps(tracker) == before


@pytest.mark.parametrize("probabilities", [[[1.0]], [[0.5, np.nan]], [[2, -1]]])
def test_bad_probabilities_are_refused(probabilities):
    with pytest.raises(DataError, match="probabilities"):
        Tracker(Spy()).record(["a"], probabilities, ["a", "b"])


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="window"):
        Tracker(Spy(), window=0)
    with pytest.raises(ValueError, match="delay"):
        Tracker(Spy(), delay=-1)
    with pytest.raises(TypeError, match="River classifier"):
        Tracker(linear_model.LinearRegression())
    with pytest.raises(TypeError, match="pandas, polars or pyarrow"):
        Tracker(Spy()).update_many({"a": [0]}, [1])


def test_rows_wait_for_their_labels_unchanged_while_the_columns_change():
    tables = [
        {"n": [10**17 + 1, 2], "c": ["x", None]},
        {"n": [0.5], "new": [True]},
        {"n": ["text", "text"], "c": ["y", "x"]},
        {"c": [7]},
    ]
    tracker = Tracker(Spy(), delay=4)
    for columns in tables:
        tracker.update_many(pa.table(columns), [len(columns)] * len(pa.table(columns)))
    tracker.update({"n": 3}, 1)
    tracker.flush()
    given_rows = [row for columns in tables for row in pa.table(columns).to_pylist()] + [{"n": 3}]
    expected = [({name: v for name, v in row.items() if v is not None}, len(row)) for row in given_rows]
    assert [call[1:3] for call in tracker.model.calls if call[0] == "learn"] == expected


def test_unused_categories_are_not_classes():
    tracker = Tracker(Spy())
    tracker.update_many([{}, {}], pd.Series(pd.Categorical(["b", "d"], categories=list("abcd"))))
    tracker.update_many([{}], np.array([200], np.uint64))
    assert [row["label"] for row in tracker.summary()["classes"]] == [200, "b", "d"]
