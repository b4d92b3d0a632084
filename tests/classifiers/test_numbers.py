"""The adaptive model on short tables: its fit on all rows, and its terms that are smooth in a number."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import streambnc as sb
from streambnc.scoring.adaptive import newton


def table(n_rows, seed=0):
    """The class follows the difference of two numbers that mostly move together."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 4)), columns=list("abcd"))
    X["b"] = X["a"] + 0.5 * X["b"]
    return X, pd.Series(random.random(n_rows) < expit(4 * (X["b"] - X["a"]) + X["c"]))


def answers(X, y, new, seed=0):
    model = sb.AdaptiveKDBClassifier(seed=seed)
    model.learn_many(X, y)
    return model.predict_proba_many(new)[True]


def test_400_rows_give_about_the_log_loss_of_the_right_regression():
    (X, y), (new, truth) = table(400), table(3000, seed=1)
    peer = LogisticRegression(C=100).fit(X, y).predict_proba(new)
    assert log_loss(truth, answers(X, y, new)) < 1.1 * log_loss(truth, peer)


def test_the_seed_does_not_show_on_a_short_table():
    (X, y), (new, _) = table(400), table(100, seed=1)
    np.testing.assert_allclose(answers(X, y, new, seed=1), answers(X, y, new, seed=2), atol=0.01)


@pytest.mark.parametrize("value", [7, "same"])
def test_a_column_that_never_varies_changes_no_answer(value):
    (X, y), (new, _) = table(240), table(100, seed=1)
    wider, wider_new = (each.assign(always=value)[["a", "always", "b", "c", "d"]] for each in (X, new))
    np.testing.assert_allclose(answers(wider, y, wider_new), answers(X, y, new), atol=1e-4)


def test_with_every_number_missing_the_answer_is_near_the_class_shares():
    X, _ = table(300)
    y = pd.cut(X["a"], [-9, -0.43, 0.43, 9], labels=False)
    model = sb.AdaptiveKDBClassifier()
    model.learn_many(X, y)
    assert model.predict_proba_one({"a": 0.0})[1] > 0.7
    assert model.predict_proba_one({}) == pytest.approx(y.value_counts(normalize=True).to_dict(), abs=0.05)


def test_newtons_steps_reach_what_a_general_optimiser_finds():
    random = np.random.default_rng(0)
    offsets, ratios, numbers = (
        random.normal(size=s).astype(np.float32) for s in [(80, 3), (80, 3, 4), (80, 2)]
    )
    labels = (ratios @ [1, -1, 0.5, 0] + numbers[:, :1] * [1, 0, -1] + random.gumbel(size=(80, 3))).argmax(
        axis=1
    )
    groups = np.array([newton.ALONE] * 2 + [newton.DEEP] * 2 + [newton.SMOOTH, newton.INTERCEPT] * 3)
    means, row_weights = 0.2 * (groups < newton.SMOOTH), random.uniform(0.5, 1.5, 80)
    problem = newton.Problem(offsets, ratios, numbers, labels, row_weights, groups, means, np.ones(10))
    weights, variances = means, newton.FIRST_VARIANCES
    for _ in range(10):
        weights, variances = newton.solve(problem, weights, variances)

    common = [0.5 * means * (groups == group) for group in (newton.ALONE, newton.DEEP)]
    precision = np.linalg.inv(np.diag(variances[groups]) + sum(np.outer(each, each) for each in common))

    def loss(w):
        logs = log_softmax(offsets + ratios @ w[:4] + numbers @ w[4:].reshape(3, 2).T, axis=1)
        return (w - means) @ precision @ (w - means) / 2 - row_weights @ logs[np.arange(80), labels]

    expected = minimize(loss, means, bounds=[(0, None)] * 4 + [(None, None)] * 6).x
    assert expected[1] == 0
    np.testing.assert_allclose(weights, expected, atol=0.01)
