import doctest
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import streambnc as sb
import streambnc.sklearn
from streambnc.sklearn import StreamBNCClassifier
from tests.cli.running import weather

X = pd.DataFrame(weather(900))
Y = X.pop("play").to_numpy()
X.loc[::7, "sky"], X.loc[::5, "heat"] = None, np.nan


@parametrize_with_checks([StreamBNCClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("ours", StreamBNCClassifier(sb.NaiveBayesClassifier()))


def test_the_example():
    assert doctest.testmod(streambnc.sklearn) == (0, 3)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, pd.DataFrame.to_numpy, lambda X: X.to_numpy().tolist()],
    ids=["polars", "pyarrow", "numpy", "lists"],
)
def test_every_kind_of_table_gives_the_batch_model(convert):
    model = sb.KDBClassifier()
    model.learn_many(X, Y)
    model.restructure()
    expected = model.predict_proba_many(X).to_numpy()
    for learned in (X, convert(X)):
        estimator = StreamBNCClassifier(sb.KDBClassifier()).fit(learned, Y)
        np.testing.assert_allclose(estimator.predict_proba(convert(X)), expected)


def test_partial_fit_is_learn_many_with_classes_declared_or_new():
    y, weights = np.where(np.arange(len(Y)) == 500, "maybe", Y), np.resize([1, 0.5, 0, 2], len(Y)) + 0.0
    model, estimator = sb.KDBClassifier(), StreamBNCClassifier(sb.KDBClassifier())
    model.learn_many(X, y, weights)
    estimator.partial_fit(X[:400], y[:400], ["never", "no", "yes"], weights[:400])
    estimator = pickle.loads(pickle.dumps(estimator))
    estimator.partial_fit(X[400:], y[400:], sample_weight=weights[400:])
    assert estimator.classes_.tolist() == ["maybe", "never", "no", "yes"]
    expected = np.insert(model.predict_proba_many(X).to_numpy(), 1, 0, axis=1)
    np.testing.assert_allclose(estimator.predict_proba(X), expected)


def test_the_default_model_heeds_neither_order_nor_copies_unless_it_forgets():
    copies = np.where(Y[:200] == "yes", 3, 1)
    rows = np.repeat(np.arange(200), copies)[::-1]
    for classifier, is_same in [(None, True), (sb.AdaptiveKDBClassifier(half_life=100), False)]:
        weighted = StreamBNCClassifier(classifier).fit(X[:200], Y[:200], copies)
        repeated = StreamBNCClassifier(classifier).fit(X.iloc[rows], Y[rows])
        assert np.allclose(weighted.predict_proba(X), repeated.predict_proba(X)) == is_same


def test_nested_parameters_leave_the_given_classifier_alone():
    given = sb.KDBClassifier(k=1, nominal_attributes=["day"])
    given.learn_many(X, Y)
    estimator = clone(StreamBNCClassifier(given).set_params(classifier__k=3)).fit(X[:50], Y[:50])
    model = estimator.classifier_
    assert (model.k, model.nominal_attributes, model.n_rows) == (3, ["day"], 50)
    assert (given.k, given.n_rows) == (1, len(X))
    assert StreamBNCClassifier().set_params(classifier__k=1).get_params()["classifier__k"] == 1
    assert estimator.set_params(classifier__n_bins=4, classifier=sb.TANClassifier()).classifier.n_bins == 4
    with pytest.raises(ValueError, match="Invalid parameter 'k' for TANClassifier"):
        estimator.set_params(classifier__k=2)
    with pytest.raises(TypeError, match="one of streambnc's"):
        StreamBNCClassifier(sb.KDBClassifier).fit(X, Y)


def test_a_bad_nested_value_waits_for_fit():
    estimator = clone(StreamBNCClassifier(sb.KDBClassifier()).set_params(classifier__k=-1))
    assert estimator.set_params(classifier__n_bins=4).get_params()["classifier__k"] == -1
    with pytest.raises(ValueError, match="k must be"):
        pickle.loads(pickle.dumps(estimator)).fit(X, Y)
    model = estimator.set_params(classifier__k=0).fit(X, Y).classifier_
    assert (model.k, model.n_bins) == (0, 4)
    with pytest.warns(Warning):
        search = GridSearchCV(estimator, {"classifier__k": [-1, 1]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"classifier__k": 1}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_from_model_is_fitted_and_finds_columns_by_name():
    model = sb.KDBClassifier(k=1)
    with pytest.raises(sb.DataError, match="no rows"):
        StreamBNCClassifier.from_model(model)
    model.learn_many(X, Y)
    estimator, expected = StreamBNCClassifier.from_model(model), model.predict_proba_many(X).to_numpy()
    assert estimator.feature_names_in_.tolist() == list(X)
    for rows in (X, X.iloc[:, ::-1].assign(other=1), X.to_numpy()):
        np.testing.assert_array_equal(estimator.predict_proba(rows), expected)
    assert estimator.predict(X).tolist() == model.predict_many(X).tolist()
    sizes = pd.Series(model.feature_importances())[X.columns]
    np.testing.assert_allclose(estimator.feature_importances_, sizes / sizes.sum())
    assert clone(estimator).fit(X[:50], Y[:50]).classifier_.k == 1
    assert estimator.partial_fit(X[:10], Y[:10]).classifier_.n_rows == model.n_rows == len(X) + 10


def test_from_model_takes_the_arrays_that_the_model_did():
    rows, model = np.random.default_rng(0).normal(size=(len(Y), 3)), sb.NaiveBayesClassifier()
    model.learn_many(rows, Y)
    estimator = StreamBNCClassifier.from_model(model)
    assert estimator.n_features_in_ == len(estimator.feature_importances_) == 3
    np.testing.assert_array_equal(estimator.predict_proba(rows), model.predict_proba_many(rows))


def test_scikit_learns_tools_take_adult_as_it_comes(data_dir):
    X = pd.read_csv(data_dir / "uci" / "adult.csv.gz", nrows=4000)
    y, nb = X.pop("class"), StreamBNCClassifier(sb.NaiveBayesClassifier())
    assert X["workclass"].isna().any()
    assert cross_val_score(StreamBNCClassifier(), X, y, cv=2).min() > 0.83

    grid = {"classifier__k": [0, 1]}
    search = GridSearchCV(StreamBNCClassifier(sb.KDBClassifier()), grid, scoring="neg_log_loss", cv=2)
    assert search.fit(X, y).best_estimator_.classifier_.k == search.best_params_["classifier__k"]
    assert len(set(search.cv_results_["mean_test_score"])) == 2

    without_weights = make_column_transformer(("drop", ["fnlwgt"]), remainder="passthrough")
    plain, calibrated = (
        log_loss(y[2500:], estimator.fit(X[:2500], y[:2500]).predict_proba(X[2500:]))
        for estimator in (make_pipeline(without_weights, nb), CalibratedClassifierCV(nb, cv=2))
    )
    assert calibrated < plain - 0.03 < 0.5
