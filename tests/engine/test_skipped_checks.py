"""While labels are prompt, the default model does without checks that would find nothing."""

import pickle

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.engine import restructure

N_ROWS = 30_000


@pytest.fixture
def checks(monkeypatch):
    rows, propose = [], restructure.propose
    monkeypatch.setattr(
        restructure, "propose", lambda s, *a, **k: rows.append(s.n_rows) or propose(s, *a, **k)
    )
    return rows


def stream(change=N_ROWS):
    """One feature tells the class, up to the row `change`."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(4, size=(N_ROWS, 8))).add_prefix("x")
    y = X["x0"] % 2 ^ (random.random(N_ROWS) < np.where(X.index < change, 0.1, 0.5))
    return X.map("abcd".__getitem__), y


def test_a_settled_stream_has_few_checks_but_only_while_labels_are_prompt(checks):
    sb.AdaptiveKDBClassifier(seed=0).predict_then_learn_many(*stream())
    assert 4000 < np.diff(checks).max() <= 12_000
    checks.clear()
    sb.AdaptiveKDBClassifier(seed=0).learn_many(*stream())
    assert np.diff(checks).max() == 4000


def test_a_grace_period_that_is_given_is_kept(checks):
    sb.AdaptiveKDBClassifier(seed=0, grace_period=2000).predict_then_learn_many(*stream())
    assert np.diff(checks).max() == 2000


@pytest.mark.parametrize("change", [10_000, 14_000])
def test_none_is_skipped_once_it_errs_more(change, checks):
    sb.AdaptiveKDBClassifier(seed=0).predict_then_learn_many(*stream(change))
    assert any(change < row <= change + 4000 for row in checks)


def test_a_model_that_is_saved_between_skips_goes_on_alike():
    (X, y), whole, first = stream(18_000), sb.AdaptiveKDBClassifier(seed=0), sb.AdaptiveKDBClassifier(seed=0)
    expected = whole.predict_then_learn_many(X, y)[15_000:]
    first.predict_then_learn_many(X[:15_000], y[:15_000])
    assert first._engine.state.schedule.skipped_rows
    answers = pickle.loads(pickle.dumps(first)).predict_then_learn_many(X[15_000:], y[15_000:])
    pd.testing.assert_frame_equal(answers, expected)
