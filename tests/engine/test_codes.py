"""Whole numbers that stand for things, under a name that does not say so."""

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from tests.export.test_posteriors import assert_exact
from tests.streams import assert_same_model

RISKS = np.random.default_rng(0).choice([0.1, 0.9], 150)


def visits(n_rows, seed):
    rng = np.random.default_rng(seed)
    branch, age = rng.integers(150, size=n_rows), rng.integers(18, 90, n_rows)
    chances = np.where(age > 80, 0.5, RISKS[branch])
    return pd.DataFrame({"branch": 1000 + 7 * branch, "age": age}), pd.Series(rng.random(n_rows) < chances)


def learned(X, y, chunk=10_000, **parameters):
    model = sb.AdaptiveKDBClassifier(seed=0, **parameters)
    for start in range(0, len(y), chunk):
        model.learn_many(X[start : start + chunk], y[start : start + chunk])
    return model


@pytest.mark.parametrize("kind", [int, str])
def test_they_predict_as_well_as_declared_categories(kind):
    def loss(model):
        said = model.predict_proba_many(X_next)[True]
        return -np.log(np.where(y_next, said, 1 - said)).mean()

    (X, y), (X_next, y_next) = visits(8000, 1), visits(3000, 2)
    X, X_next = X.astype({"branch": kind}), X_next.astype({"branch": kind})
    assert loss(learned(X, y)) < 1.05 * loss(learned(X, y, nominal_attributes=["branch"])) < 0.5


def test_a_measurement_gets_no_such_grid_and_the_rest_holds(tmp_path):
    X, y = visits(3000, 1)
    model, probes = learned(X, y), visits(5, 2)[0].to_dict("records")
    assert [node for node in model.to_pgmpy() if "codes" in node] == ["branch (codes)"]
    assert_exact(model, [(x, None) for x in [*probes, {"branch": 1001, "age": 30}]])
    model.save(tmp_path / "m.sbnc")
    assert_same_model(sb.load(tmp_path / "m.sbnc"), learned(X, y, chunk=333), probes)


def test_an_accounts_number_cannot_be_read_from_its_bin(tmp_path):
    accounts = np.random.default_rng(0).integers(10**8, 10**9, 150)
    (X, y), (X_next, y_next) = visits(4000, 1), visits(1000, 2)
    for rows in X, X_next:
        rows["branch"] = accounts[(rows["branch"] - 1000) // 7]
    learned(X, y).save(tmp_path / "m.sbnc", replay=False)
    model = sb.load(tmp_path / "m.sbnc")
    assert (model.predict_many(X_next) == y_next).mean() > 0.8
    edges = model._engine.state.schema.grids.edges
    assert np.abs(edges[:, None] - accounts).min() > 1
