"""The accumulator alone, against scikit-learn."""

import gzip
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import streambnc as sb
from streambnc.evaluation import Figures
from streambnc.evaluation.figures import positive_class
from tests.evaluation.streams import flatten

CLASSES = ["Fraud", "fraud", "honest", "reversed"]
FORMAT2 = Path(__file__).parents[1] / "storage" / "format2"


def cold_start(n_rows=3000, seed=0):
    """No predictions at first, then only "honest", and two stray labels that get a little probability."""
    rng = np.random.default_rng(seed)
    chances = rng.beta(0.5, 4, n_rows)
    y = np.where(rng.random(n_rows) < chances, "fraud", "honest").astype(object)
    y[[0, n_rows // 2]] = "Fraud", "reversed"
    probabilities = np.column_stack([0 * chances + 1e-3, chances, 1 - chances, 0 * chances])
    probabilities[n_rows // 2 + 1 :, 3] = 1e-3
    probabilities[: n_rows // 20] = 0, 0, 1, 0
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    probabilities[: n_rows // 50] = 0
    return y, probabilities


def recorded(y, probabilities, size=None, figures=None):
    """Each batch names only the classes that it gives some probability."""
    figures = figures or Figures(500)
    for start in range(0, len(y), size or len(y)):
        rows = slice(start, start + (size or len(y)))
        used = np.flatnonzero(probabilities[rows].any(axis=0))
        figures.record(y[rows].tolist(), probabilities[rows][:, used], [CLASSES[i] for i in used])
    return figures


@pytest.mark.parametrize("last", [3000, 500])
def test_every_figure_is_over_the_rows_that_had_a_prediction(last):
    y, probabilities = cold_start()
    summary = recorded(y, probabilities, 37).summary()
    assert summary["positive"] == "fraud"
    figures, has = summary if last == 3000 else summary["rolling"], probabilities[-last:].any(axis=1)
    y, probabilities = y[-last:][has].astype(str), probabilities[-last:][has]
    predicted, is_fraud, chances = (
        np.array(CLASSES)[probabilities.argmax(axis=1)],
        y == "fraud",
        probabilities[:, 1],
    )
    assert (figures["rows"], figures["unpredicted"]) == (has.sum(), (~has).sum())
    assert [each["rows"] for each in figures["classes"]] == [np.sum(y == label) for label in CLASSES]
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    assert figures["kappa"] == pytest.approx(metrics.cohen_kappa_score(y, predicted))
    floored = np.maximum(probabilities, 1e-15)
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(y, floored, labels=CLASSES))
    assert figures["roc_auc"] == pytest.approx(metrics.roc_auc_score(is_fraud, chances), abs=2e-4)
    assert figures["pr_auc"] == pytest.approx(metrics.average_precision_score(is_fraud, chances), abs=2e-3)
    assert figures["calibration_ratio"] == pytest.approx(chances.sum() / is_fraud.sum())
    gaps = np.bincount((chances * 10).astype(int), chances - is_fraud)
    assert figures["calibration_error"] == pytest.approx(np.abs(gaps).sum() / len(y))


def test_a_sure_and_wrong_model_cannot_have_a_small_log_loss():
    figures = Figures()
    figures.record(["a", "a", "a", "b"], np.ones((4, 1)), ["a"])
    assert figures.summary()["accuracy"] == 0.75
    assert figures.summary()["log_loss"] == pytest.approx(-math.log(1e-15) / 4)


def test_the_frequencies_do_not_rule_out_a_class_that_the_model_knew():
    figures = Figures()
    figures.record(list("aab"), np.full((3, 2), 0.5), ["a", "b"])
    assert figures.summary()["majority_log_loss"] == pytest.approx(-math.log(0.5 * 1 * 0.5 / 3) / 3)


def without_baselines(figures):
    named = flatten(figures.summary()).items()
    return {key: value for key, value in named if not any(word in key for word in ("major", "last_", "warn"))}


@settings(max_examples=15)
@given(st.integers(1, 599), st.integers(1, 200), st.booleans())
def test_merged_and_restored_figures_equal_those_of_one_pass(cut, size, is_branch):
    y, probabilities = cold_start(600)
    whole, first = recorded(y, probabilities), recorded(y[:cut], probabilities[:cut], size)
    restored = Figures.from_state(json.loads(json.dumps(first.state(), allow_nan=False)))
    recorded(y[cut:], probabilities[cut:], size, restored)
    assert flatten(restored.summary()) == pytest.approx(flatten(whole.summary()))
    first.merge(recorded(y[cut:], probabilities[cut:], size, first.branch() if is_branch else None))
    assert without_baselines(first) == pytest.approx(without_baselines(whole))
    np.testing.assert_array_equal(first.confusion()[1], whole.confusion()[1])


def test_parallel_figures_share_the_window():
    parts = Figures(100), Figures(100)
    for part, label, n_rows in zip(parts, "ab", (300, 100), strict=True):
        part.record([label] * n_rows, np.ones((n_rows, 1)), [label])
    parts[0].merge(parts[1], parallel=True)
    assert [each["rows"] for each in parts[0].summary()["rolling"]["classes"]] == [75, 25]


def test_a_model_with_many_stray_classes_keeps_its_curve():
    y, probabilities = cold_start()
    figures, strays = Figures(), np.full((len(y), 20), 1e-9) * probabilities.any(axis=1, keepdims=True)
    figures.record(y[200:].tolist(), np.hstack([strays, probabilities])[200:], [*range(20), *CLASSES])
    expected = metrics.average_precision_score(y[200:] == "fraud", probabilities[200:, 1])
    assert figures.summary()["pr_auc"] == pytest.approx(expected, abs=1e-3)


def test_a_named_class_of_many_is_set_against_the_rest_and_remembered():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(4), 9000)
    y = (rng.random((9000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    named, unnamed = Figures(positive=2), Figures()
    for figures in (named, unnamed):
        figures.record(y, probabilities, range(4))
    summary = Figures.from_state(named.state()).summary()
    assert (summary["positive"], unnamed.summary()["positive"]) == (2, None)
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(y == 2, probabilities[:, 2]), abs=2e-4)


@pytest.mark.parametrize(
    ("counts", "positive"),
    [
        ({"a": 9}, None),
        ({"a": 5, "b": 5}, "b"),
        ({"a": 5, "b": 50, "c": 1}, "a"),
        ({"a": 300, "b": 14_700, "c": 40, "d": 1}, "a"),
        ({"a": 500, "b": 420, "c": 50}, None),
        ({"a": 1, "b": 1, "c": 1}, None),
    ],
)
def test_the_positive_class(counts, positive):
    assert positive_class(counts) == positive


def test_scores_of_two_classes_saved_in_format_2_keep_their_curve():
    state = sb.load(FORMAT2 / "join" / "fraud.sbnc").metadata["run"]["scores"]
    figures = Figures.from_state(state)
    released = json.loads((FORMAT2 / "join" / "result.json").read_text(encoding="utf-8"))["rolling"]
    for summary in (figures.summary(), figures.summary()["rolling"]):
        for name in ("rows", "accuracy", "log_loss", "kappa", "calibration_error", "calibration_ratio"):
            assert summary[name] == pytest.approx(released[name]), name
    for curve in (figures.thresholds(), figures.thresholds(rolling=True)):
        assert (curve.at(0.2).hits, curve.at(0.2).false_alarms, curve.at(0.2).misses) == (34, 51, 3)


def test_scores_of_format_1_go_on_without_the_baselines_losses():
    figures = pickle.loads(gzip.decompress((FORMAT2.parent / "format1" / "tracker.pickle.gz").read_bytes()))
    before = figures.summary()
    assert before["majority_log_loss"] is None
    commonest = max(before["classes"], key=lambda each: each["rows"])
    figures.record([commonest["label"]], [[1.0]], [commonest["label"]])
    assert figures.summary()["rows"] == before["rows"] + 1
    assert figures.summary()["majority_log_loss"] == pytest.approx(
        -math.log(figures.model.counts[commonest["label"]] / figures.model.n)
    )
