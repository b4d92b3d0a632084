import gc
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest

import streambnc as sb


def learn_within_budget(make, X, y):
    """Learn, and check the memory that Python really holds afterwards."""
    with warnings.catch_warnings(action="ignore"):
        make().learn_many(X.iloc[:, :6], y)  # loading the kernels allocates too
    parts = np.array_split(np.arange(len(X)), 3)  # made first, or they would count as the model's
    tracemalloc.start()
    try:
        model = make()
        with pytest.warns(sb.BudgetWarning, match="max_size") as warned:
            for part in parts:
                model.learn_many(X.iloc[part], y[part])
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    losses = [str(each.message).split(", so ")[1] for each in warned if each.category is sb.BudgetWarning]
    assert len({loss.split()[0] for loss in losses}) == len(losses)  # each kind once
    assert max(held, model._raw_memory_usage) <= model.max_size * 2**20
    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [lambda **k: sb.KDBClassifier(3, **k), lambda **k: sb.AnDEClassifier(2, **k), sb.AdaptiveKDBClassifier],
)
def test_unique_ids(kind):
    y = np.random.default_rng(0).integers(2, size=20_000)
    X = pd.DataFrame({f"id{j}": [f"{j}-{i}" for i in range(len(y))] for j in range(3)} | {"clue": y})
    model = learn_within_budget(lambda: kind(max_size=4), X, y)
    assert (model.predict_many(X.assign(id0="new")) == y).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AnDEClassifier])
def test_a_thousand_features_keep_the_ones_that_matter(kind):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(3, size=(600, 1000)))
    y = ((X[700] + X[900]) >= 3).to_numpy()
    model = learn_within_budget(lambda: kind(max_size=12), X, y)
    assert any(900 in m.structure[700] or 700 in m.structure[900] for m in model.members)


def test_growing_sparse_tables_cost_families_their_last_parent():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(16, size=(40_000, 1)) + rng.integers(-3, 4, size=(40_000, 6))) % 16
    y = (X[0] > 7).to_numpy()
    model = learn_within_budget(lambda: sb.KDBClassifier(5, max_size=3), X, y)
    assert 1 <= max(map(len, model.structure.values())) < 5
    assert (model.predict_many(X) == y).mean() > 0.99


@pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")
def test_a_value_that_turns_frequent_gets_a_state_in_a_full_vocabulary():
    model = sb.NaiveBayesClassifier(max_size=0.5, grace_period=1000)
    model.learn_many(pd.DataFrame({"user": [f"u{i}" for i in range(3000)]}), np.arange(3000) % 2)
    model.learn_many(pd.DataFrame({"user": ["good", "bad"] * 1500}), np.arange(3000) % 2)
    assert [model.predict_one({"user": user}) for user in ("good", "bad")] == [0, 1]


def test_endless_new_features_are_ignored_with_a_warning():
    model = sb.NaiveBayesClassifier(max_size=0.3)
    with pytest.warns(sb.BudgetWarning, match="features that first appear after"):
        for i in range(500):
            model.learn_one({f"word{i}": 1, "clue": i % 2}, i % 2)
    assert model._raw_memory_usage <= 0.3 * 2**20
    assert model.predict_one({"clue": 1}) == 1


def test_a_window_that_does_not_fit_is_shortened_with_a_warning():
    model = sb.NaiveBayesClassifier(window=10**9, max_size=0.2)
    with pytest.warns(sb.BudgetWarning, match="the window holds only"):
        model.learn_many(
            pd.DataFrame({"x": np.random.default_rng(0).random(30_000)}), np.arange(30_000) >= 10_000
        )
    assert model._summary().classes[False] == 0
