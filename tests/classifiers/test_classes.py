"""`classes=` fixes the labels that are allowed."""

import pickle

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc import protocol
from streambnc.cli.models import build_model
from streambnc.sklearn import StreamBNCClassifier
from tests.streams import as_frame, assert_same_model, build, by_rows, every_classifier, nominal_stream

ROWS, LABELS = nominal_stream(40)
REFUSAL = "label 'A' is not one of the classes that are allowed: 'a', 'b', 'c', 'd'"


@every_classifier
@pytest.mark.parametrize("n_rows", [0, 30])
def test_another_label_is_a_bad_row_and_changes_nothing(kind, n_rows, tmp_path):
    model, untouched = (
        by_rows(build(kind, classes=set("dcba")), ROWS[:n_rows], LABELS[:n_rows]) for _ in "12"
    )
    model.save(tmp_path / "m")
    for twin in model, sb.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)), model.clone():
        with pytest.raises(sb.DataError, match=REFUSAL):
            twin.learn_one(ROWS[0], "A")
        with pytest.raises(sb.DataError, match=REFUSAL):
            twin.learn_many(as_frame(ROWS[:3]), pd.Series(["a", "b", "A"]))
        with pytest.raises(sb.DataError, match=REFUSAL):
            protocol.check_labels(twin, ["a", "A"])
    assert_same_model(model, untouched, ROWS[:3], tolerance=0)


def test_every_declared_class_has_a_probability_from_the_first_row():
    model = sb.NaiveBayesClassifier(classes=np.array([3, 1]))
    model.learn_many(as_frame(ROWS[:3]), pd.Series([3, 3, 2]), w=[1, 1, 0])
    assert model.classes == [1, 3]
    assert model.predict_proba_one({}) == pytest.approx({1: 1 / 4, 3: 3 / 4})


def test_the_labels_that_were_seen_are_no_parameter():
    model = by_rows(sb.KDBClassifier(), ROWS, LABELS)
    assert (model.classes, model._get_params()["classes"]) == (["a", "b", "c"], None)
    assert repr(model) == repr(sb.KDBClassifier())
    assert by_rows(model.clone(), ROWS[:1], "z").classes == ["z"]
    assert "classes=['a', 'b']" in repr(sb.KDBClassifier(classes=("b", "a")))


@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])
def test_a_model_that_has_learned_may_be_given_classes_that_include_its_own(kind):
    model = by_rows(build(kind), ROWS, LABELS)
    with pytest.raises(sb.DataError, match="label 'c'"):
        model.classes = ["a", "b"]
    assert model._get_params()["classes"] is None
    model.classes = list("abcd")
    assert list(model.predict_proba_one(ROWS[0])) == list("abcd")
    with pytest.raises(sb.DataError, match=REFUSAL):
        pickle.loads(pickle.dumps(model)).learn_one(ROWS[0], "A")
    model.classes = None
    assert by_rows(model, ROWS[:1], "A").n_rows == 41


def test_only_models_of_the_same_classes_merge():
    first, second = (by_rows(sb.KDBClassifier(classes=list(c)), ROWS, LABELS) for c in ("abcd", "dcba"))
    assert first.merge(second).n_rows == 80
    with pytest.raises(sb.MergeError, match="classes"):
        first.merge(by_rows(sb.KDBClassifier(), ROWS, LABELS))


@pytest.mark.parametrize("classes", ["ab", [], 2, ["a", None]])
def test_classes_must_be_a_list_of_labels(classes):
    with pytest.raises(ValueError, match="label"):
        sb.KDBClassifier(classes=classes)


def test_scikit_learn_has_a_column_for_each():
    estimator = StreamBNCClassifier(sb.NaiveBayesClassifier(classes=[0, 1, 2])).fit(
        [[5], [5], [5]], [0, 0, 2]
    )
    assert estimator.classes_.tolist() == [0, 1, 2]
    assert estimator.predict_proba([[5]])[0] == pytest.approx([3 / 6, 1 / 6, 2 / 6])


@pytest.mark.parametrize(("text", "classes"), [("no, 1", [1, "no"]), ('["1", "a,b"]', ["1", "a,b"])])
def test_the_command_line_sets_them(text, classes):
    assert build_model("kdb", [f"classes={text}"])._get_params()["classes"] == classes
