"""Bias and variance of log loss and the Brier score, against the textbook formulas."""

import math
import pickle
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import base, ensemble, naive_bayes
from sklearn.metrics import log_loss

import streambnc as sb
from streambnc import protocol
from streambnc.evaluation import RollingBiasVariance, Tracker, bias_variance, rolling
from streambnc.evaluation.batch import read_batch
from streambnc.evaluation.classes import ClassCodes
from streambnc.evaluation.members import member_probabilities
from tests.evaluation.streams import chunks, flatten, noisy_stream

both_losses = pytest.mark.parametrize("loss", ["log", "brier"])
LABELS = ("no", "yes", "maybe")


class Guesser(base.Classifier):
    """Gives probabilities that depend on what it has learned. Its copies note their answers."""

    copies: ClassVar[list] = []

    def __init__(self):
        self.salt, self.shown, self.given = 0, set(), {}
        self.copies.append(self)

    def learn_one(self, x, y):
        self.salt += x["row"]
        self.shown.add(y)

    def predict_proba_one(self, x):
        chances = np.random.default_rng([self.salt, x["row"]]).dirichlet([1, 1, 1])
        self.given[x["row"]] = chances, set(self.shown)
        return dict(zip(LABELS, chances, strict=True))


def textbook(given, y, rows, loss):
    """The copies' mean loss, the loss of the central prediction, and the mean divergence from it."""
    parts = []
    for row in rows:
        answers = [each[row] for each in given if row in each]
        if all(y[row] in shown for _, shown in answers):
            p, truth = np.array([p for p, _ in answers]), np.array(LABELS) == y[row]
            if loss == "brier":
                centre = p.mean(axis=0)
                mean = ((p - truth) ** 2).sum(axis=1).mean()
                parts.append([mean, ((centre - truth) ** 2).sum(), ((p - centre) ** 2).sum(axis=1).mean()])
            else:
                centre = p.prod(axis=0) ** (1 / len(p))
                centre /= centre.sum()
                mean = -np.log(p @ truth).mean()
                parts.append(
                    [mean, -math.log(centre @ truth), (centre * np.log(centre / p)).sum(axis=1).mean()]
                )
    return pytest.approx(np.mean(parts, axis=0).tolist(), abs=1e-12)


@both_losses
@given(seed=st.integers(0, 99), size=st.integers(1, 30))
def test_the_parts_are_the_textbooks(loss, seed, size):
    X, y, model = [{"row": row} for row in range(24)], noisy_stream(24, seed=seed)[1], Guesser()
    Guesser.copies.clear()
    result = bias_variance(model, X, y, repeats=2, seed=seed, loss=loss)
    assert [result.error, result.bias, result.variance] == textbook(
        [c.given for c in Guesser.copies], y, range(24), loss
    )

    Guesser.copies.clear()
    split = RollingBiasVariance(model, 10, 3, seed, loss=loss)
    for start in range(0, 24, size):
        split.update_many(X[start : start + size], y[start : start + size])
    for result, rows in [(split.overall(), range(24)), (split.get(), range(14, 24))]:
        assert [result.error, result.bias, result.variance] == textbook(
            [c.given for c in Guesser.copies], y, rows, loss
        )
    assert split.history()["variance"][-1] == pytest.approx(split.get().variance)


def test_a_rare_class_shows_in_the_probabilities_and_not_in_the_error():
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(4000, 5))
    y = rng.random(4000) < 0.002 + 0.06 * (X[:, 0] == 0)
    nb, deep = (Tracker(sb.KDBClassifier(k=k), bias_variance=True, n_replicas=3, seed=0) for k in (0, 3))
    for tracker in (nb, deep):
        tracker.update_many(X, y)
    nb, deep = nb.summary(), deep.summary()
    assert deep["bias_variance"]["bias"] == pytest.approx(nb["bias_variance"]["bias"], abs=0.002)
    assert deep["log_bias_variance"]["variance"] > 2 * nb["log_bias_variance"]["variance"]


def test_one_repeat_has_the_log_loss_of_scikit_learn_and_no_variance():
    X, y = noisy_stream(90)
    chances = np.zeros((90, 3))
    parts = np.array_split(np.random.default_rng(5).permutation(90), 2)
    for learned, held_out in (parts, parts[::-1]):
        model = sb.KDBClassifier()
        model.learn_many(X.take(learned), np.take(y, learned))
        model.restructure()
        chances[held_out] = protocol.score(model, X.take(held_out)).probabilities
    result = bias_variance(sb.KDBClassifier(), X, y, 1, 2, seed=5, loss="log")
    assert (result.error, result.variance) == pytest.approx((log_loss(y, chances), 0))
    assert str(result).startswith("log loss")


def with_gaps(n_rows):
    X, y = noisy_stream(n_rows)
    y[40] = y[45] = "a rare one"
    return X.append_column(
        "late", pa.array([None if i < 20 or i % 7 == 0 else y[i][0] for i in range(n_rows)])
    ), y


@pytest.mark.parametrize(
    "model",
    [sb.AnDEClassifier(combine="mean"), sb.RandomKDBClassifier(n_models=3, seed=0, text_attributes=["late"])],
)
def test_the_members_probabilities_average_to_the_ensembles(model):
    X, y = with_gaps(100)
    model.learn_many(X, y)
    scores, state = protocol.score(model, X, members=True), protocol.engine_of(model).current()
    of_members = member_probabilities(state, read_batch(X, y), ClassCodes(model.classes))
    of_dicts = member_probabilities(state, read_batch(X.to_pylist(), y), ClassCodes(model.classes))
    np.testing.assert_allclose(of_dicts, of_members)
    answers = of_members.any(axis=2)
    np.testing.assert_array_equal(np.where(answers, of_members.argmax(axis=2), -1), scores.votes)
    np.testing.assert_allclose(
        of_members.sum(axis=1) / answers.sum(axis=1, keepdims=True), scores.probabilities
    )


@pytest.mark.parametrize(
    ("model", "loss"), [(sb.AnDEClassifier(), "log"), (sb.AdaptiveKDBClassifier(seed=0), "brier")]
)
def test_members_figures_are_the_same_however_the_rows_are_cut(model, loss):
    X, y = with_gaps(80)
    by_row, by_table = (
        Tracker(model.clone(), 30, True, 5, n_replicas=2, seed=0, loss=loss) for _ in range(2)
    )
    for x, label in zip(X.to_pylist(), y, strict=True):
        by_row.update(x, label)
    for chunk in chunks(X, y, 35):
        by_table = pickle.loads(pickle.dumps(by_table))
        by_table.update_many(*chunk)
    figures = by_table.summary()["bias_variance"]
    assert flatten(figures) == pytest.approx(flatten(by_row.summary()["bias_variance"]))
    assert len(figures["members"]) == 4
    assert all(0 < member["variance"] < member["error"] < 2 for member in figures["members"])


@both_losses
def test_members_that_are_alike_have_the_figures_of_a_lone_model(loss):
    X, y = noisy_stream(60)
    lone = naive_bayes.GaussianNB()
    twins = type(
        "Twins", (ensemble.BaggingClassifier,), {"learn_one": lambda s, x, y: [m.learn_one(x, y) for m in s]}
    )
    expected = bias_variance(lone, X, y, repeats=2, seed=0, loss=loss)
    assert bias_variance(twins(lone, 2), X, y, repeats=2, seed=0, loss=loss).members == (expected, expected)


def test_a_long_stream_is_sampled_but_its_window_is_whole(monkeypatch):
    X, y = noisy_stream(3000)
    monkeypatch.setattr(rolling, "STRETCH", 32)
    whole, sampled, in_chunks = (
        RollingBiasVariance(sb.KDBClassifier(), 100, 2, 0, loss="log") for _ in range(3)
    )
    whole.update_many(X, y)
    monkeypatch.setattr(rolling, "SAMPLING", {0: 1, 1024: 4})
    for chunk in chunks(X, y, 700):
        in_chunks.update_many(*chunk)
    n_scored, score = [], protocol.score_then_learn
    monkeypatch.setattr(
        protocol, "score_then_learn", lambda m, X, *a: n_scored.append(len(X)) or score(m, X, *a)
    )
    sampled.update_many(X, y)
    assert sum(n_scored) < 2 * 1700
    assert sampled.get().to_dict() == pytest.approx(whole.get().to_dict())
    assert sampled.overall().to_dict() == pytest.approx(in_chunks.overall().to_dict())
    for part in ("bias", "variance"):
        assert getattr(sampled.overall(), part) == pytest.approx(getattr(whole.overall(), part), rel=0.1)
    assert sampled.n_rows == 3000


def test_what_has_no_such_loss_is_refused():
    class Labeller(base.Classifier):
        learn_one = predict_one = lambda *_: None

    X, y = noisy_stream(9)
    with pytest.raises(ValueError, match="Labeller gives no probabilities"):
        bias_variance(Labeller(), X, y, loss="log")
    with pytest.raises(ValueError, match="not 'hinge'"):
        Tracker(Labeller(), loss="hinge")
