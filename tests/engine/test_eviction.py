"""Values and features that have gone out of use make room for new ones."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from tests.streams import assert_same_model, build, by_chunks, by_rows, every_classifier

pytestmark = pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")


@pytest.mark.parametrize("kind", [sb.AdaptiveKDBClassifier, sb.KDBClassifier])
def test_codes_that_turn_over_for_ever_are_still_learned(kind):
    rng, model, period = np.random.default_rng(0), build(kind, max_size=4, grace_period=4000), 6000
    for generation in range(25):
        codes = rng.integers(200, size=period)
        X, y = (
            pd.DataFrame({"item": [f"{generation}-{code}" for code in codes]}),
            rng.random(200)[codes] < 0.5,
        )
        right = model.predict_then_learn_many(X, y).idxmax(axis=1) == y
    feature = model._engine.current().schema.by_name["item"]
    assert feature.is_full
    assert feature.capacity < 25 * 200 / 2
    assert right.mean() > 0.95


def passing_features(n_rows):
    """Every 100 rows another feature takes over, a number and a category in turn, and gives the label."""
    labels = (np.random.default_rng(0).random(n_rows) < 0.5).tolist()
    rows = [
        {"always": i % 3, f"f{i // 100}": str(y) if i // 100 % 2 else int(y)} for i, y in enumerate(labels)
    ]
    return rows, labels


@pytest.mark.slow
@every_classifier
def test_idle_features_make_room_however_the_stream_is_cut(kind):
    rows, labels = passing_features(3000)
    options = (
        {"max_size": 0.2, "half_life": 100}
        if kind is sb.AdaptiveKDBClassifier
        else {"max_size": 0.06, "window": 200}
    )
    model = by_rows(build(kind, **options), rows, labels)
    names = {feature.name for feature in model._summary().features}
    assert "always" in names
    assert "f0" not in names
    assert names & {"f27", "f28", "f29"}
    resumed = pickle.loads(pickle.dumps(by_chunks(build(kind, **options), rows[:1700], labels[:1700], 333)))
    assert_same_model(model, by_chunks(resumed, rows[1700:], labels[1700:], 450), rows[-300::40])


def test_the_counts_of_the_features_that_stay_are_untouched():
    rows, labels = passing_features(3000)
    small, large = (
        by_rows(sb.NaiveBayesClassifier(max_size=size, half_life=100), rows, labels) for size in (0.06, 9)
    )
    assert len(small.structure) < len(large.structure)
    assert small.predict_proba_one({"always": 1}) == pytest.approx(large.predict_proba_one({"always": 1}))


@pytest.mark.slow
@pytest.mark.parametrize(("missing", "n_warnings"), [("skip", 1), ("informative", 0)])
def test_features_that_keep_arriving_are_learned_and_each_kind_of_loss_is_warned_of_once(missing, n_warnings):
    """Where absence is evidence they are counted as words, which take so little room that none is lost."""
    rows, labels = passing_features(12_000)
    model = sb.AdaptiveKDBClassifier(seed=0, max_size=1, half_life=500, missing=missing)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        right = []
        for row, label in zip(rows, labels, strict=True):
            right.append(model.predict_one(row) == label)
            model.learn_one(row, label)
    assert np.mean(right[-4000:]) > 0.8
    messages = [str(warning.message) for warning in caught]
    for words in "are ignored", "idle features":
        assert sum(words in message for message in messages) == n_warnings
