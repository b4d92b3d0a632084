"""Whole numbers that stand for things, under a name that does not say so."""

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc._kernels.entities import LASTING
from streambnc.encoding.bins import CODE_GRID
from streambnc.engine.codes import are_codes
from tests.export.test_onnx import assert_agrees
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
    odd = pd.DataFrame({"branch": [1001, -1007, 1007.5, 1e300, -np.inf, np.nan], "age": 30})
    assert_agrees(model, pd.concat([X[:300], odd]), tmp_path / "m.onnx")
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
    schema = model._engine.state.schema
    edges = schema.variables[schema.by_name["branch"].variables[CODE_GRID]].bins.edges
    assert not np.isin(accounts, edges + 0.5).any()


def payments(n_rows, n_cards=600):
    """Cards count up, and are equally common and risky. Only a card's usual amount tells fraud."""
    rng = np.random.default_rng(0)
    card, y = rng.integers(n_cards, size=n_rows), pd.Series(rng.random(n_rows) < 0.1)
    amount = np.exp(rng.normal(3, 1, n_cards)[card] + rng.normal(0, 0.25, n_rows) + 1.2 * y)
    return pd.DataFrame({"p": card, "amount": amount}), y


def test_hundreds_of_cards_are_entities_under_any_name():
    def loss(**parameters):
        model = sb.AdaptiveKDBClassifier(seed=0, **parameters)
        said = model.predict_then_learn_many(X, y)[True][-3000:]
        return -np.log(np.where(y[-3000:], said, 1 - said)).mean()

    X, y = payments(12_000)
    assert loss() < 1.2 * loss(nominal_attributes=["p"]) < 0.15


def test_a_code_keeps_its_past_when_others_join_the_grid():
    X, y = payments(3000)
    model = learned(X[:2000], y[:2000])

    def grid_and_visits():
        state = model._engine.current()
        v = state.schema.by_name["p"].variables[CODE_GRID]
        bins, cells = state.schema.variables[v].bins, state.scorer.entities.by_chain()[v,]
        return bins, cells[bins.states_of(np.arange(600)), LASTING].sum(axis=1)

    old, before = grid_and_visits()
    model.learn_many(X[2000:], y[2000:])
    new, after = grid_and_visits()
    had_bin = are_codes(old)[old.states_of(np.arange(600))]
    assert len(new) > len(old) and before[had_bin].min() > 1
    assert (after - before)[had_bin] == pytest.approx(
        np.bincount(X["p"][2000:], minlength=600)[had_bin], abs=0.1
    )


def test_ids_that_are_yet_to_come_seldom_share_a_bin():
    user = np.arange(3000) // 20
    schema = learned(pd.DataFrame({"p": user}), pd.Series(RISKS[user] > 0.5))._engine.state.schema
    bins = schema.variables[schema.by_name["p"].variables[CODE_GRID]].bins
    assert len(set(bins.states_of(np.arange(600)))) > 550


def test_measurements_and_counts_get_no_grid_of_codes():
    """The sample is smaller than the buffer, and a row that it took twice would pass for a code."""
    rng, n = np.random.default_rng(0), 20_000
    X = pd.DataFrame({f"cents{i}": np.exp(rng.normal(7, 1, n)).round() for i in range(10)})
    X = X.assign(count=rng.negative_binomial(2, 0.02, n), volts=(4.88 * rng.integers(900, size=n)).round())
    model = learned(X, pd.Series(rng.logistic(size=n) < np.log(X["cents0"]) - 7 + np.sin(X["count"] / 20)))
    assert not any(variable.bins.is_hashed for variable in model._engine.state.schema.variables)
