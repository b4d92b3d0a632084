"""Models of every kind, rows for them, and pgmpy's answers."""

import math
import random
import warnings
from functools import cache, partial

import numpy as np
import pytest
from pgmpy.inference import VariableElimination

import streambnc as sb
from streambnc.export import Ensemble

MODELS = {
    "nb": sb.NaiveBayesClassifier,
    "tan": sb.TANClassifier,
    "kdb": partial(sb.KDBClassifier, k=2),
    "rkdb": partial(sb.RandomKDBClassifier, n_models=4, parent_fraction=0.5, seed=1),
    "a0de": partial(sb.AnDEClassifier, n=0),
    "aode": partial(sb.AnDEClassifier, n=1),
    "a2de": partial(sb.AnDEClassifier, n=2),
    "aode-mean": partial(sb.AnDEClassifier, n=1, combine="mean"),
    "a2de-mean": partial(sb.AnDEClassifier, n=2, combine="mean"),
    "aode-vote": partial(sb.AnDEClassifier, n=1, combine="vote"),
    "adaptive": partial(sb.AdaptiveKDBClassifier, seed=1),
    "skdb": partial(sb.SelectiveKDBClassifier, k=3),
    "sande": partial(sb.SelectiveAnDEClassifier, n=2, n_models=3, seed=1),
    "kdf": sb.KDependenceForestClassifier,
    "bn": sb.BayesianNetworkClassifier,
    "bn-pc": partial(sb.BayesianNetworkClassifier, search="pc"),
    "bn-parents": partial(
        sb.BayesianNetworkClassifier,
        required_edges=[("age", "class"), ("class", "owner"), ("job", "owner"), ("job", "grade")],
        forbidden_edges=[("class", "grade")],
    ),
}
every_model = pytest.mark.parametrize("kind", MODELS)
both_smoothings = pytest.mark.parametrize("smoothing", ["backoff", "laplace"])


def stream(n_rows, seed=0):
    """Binned, few-valued, boolean and text columns. The labels arrive out of their sorted order."""
    draw, rows = random.Random(seed), []
    for i in range(n_rows):
        y = 2 - i if i < 3 else draw.choices(range(3), [5, 3, 2])[0]
        age = round(draw.gauss(35 + 8 * y, 9), 1)
        job = draw.choices(["clerk", "cook", "pilot"], [1 + y, 1 + (age > 40) * 4, 2])[0]
        x = {
            "age": age,
            "job": job,
            "grade": draw.choice([1, 2, 2.5] if job == "cook" else [1, 2 + y // 2 / 2]),
            "owner": draw.random() < 0.2 + 0.2 * y + 0.3 * (job == "pilot"),
            "debt": round(draw.expovariate(1 / (1 + age / 10 + y)), 2),
        }
        rows.append((x, ["low", "mid", "top"][y]))
    return rows


def learn(model, rows):
    for x, y in rows:
        model.learn_one(x, y)
    return model


@cache
def trained(kind, smoothing="backoff"):
    """Shared between tests, which must not teach it more."""
    return learn(MODELS[kind](smoothing=smoothing), stream(400))


def wide_rows(n_rows, n_features=400, seed=0):
    """Features of ten values, so that a row's probability is near 1e-400."""
    values = np.random.default_rng(seed).integers(10, size=(n_rows, n_features)).tolist()
    return [({f"f{j}": v for j, v in enumerate(row)}, "ab"[i % 2]) for i, row in enumerate(values)]


@cache
def trained_wide(kind, **parameters):
    """A small budget leaves most features without parents, and the tests quick."""
    with warnings.catch_warnings(action="ignore", category=sb.BudgetWarning):
        return learn(MODELS[kind](max_size=16, **parameters), wide_rows(30))


def softmax(logs):
    shares = {key: math.exp(value - max(logs.values())) for key, value in logs.items()}
    return {key: share / sum(shares.values()) for key, share in shares.items()}


def ask(network, variable, evidence):
    """pgmpy's own answer. For an ensemble, the mean or the vote of its answers on the members."""
    if isinstance(network, Ensemble):
        answers = [ask(member, variable, evidence) for member, _ in network]
        values = np.array([list(answer.values()) for answer in answers])
        if network.combine == "vote" and variable == network.target:
            values = np.eye(values.shape[1])[values.argmax(axis=1)]
        return dict(zip(answers[0], network.weights @ values, strict=True))
    return as_dict(VariableElimination(network).query([variable], evidence, show_progress=False))


def as_dict(factor):
    return dict(zip(factor.state_names[factor.variables[0]], factor.values.tolist(), strict=True))


def near(expected):
    return pytest.approx(expected, rel=0, abs=1e-9)


def members(export):
    return export.networks if isinstance(export, Ensemble) else [export]


def assert_sound(export):
    """pgmpy's own check allows sums that are 0.01 out."""
    for network in members(export):
        assert network.check_model()
        for cpd in network.cpds:
            assert cpd.values.min() >= 0
            np.testing.assert_allclose(cpd.values.sum(axis=0), 1, rtol=0, atol=1e-12)
