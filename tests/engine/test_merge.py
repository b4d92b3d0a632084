import copy
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from tests.streams import (
    assert_same_model,
    build,
    by_chunks,
    by_rows,
    every_classifier,
    nominal_stream,
    unruly_stream,
)


def without_rows(model, tmp_path):
    model.save(tmp_path / "shard", replay=False)
    return sb.load(tmp_path / "shard")


@every_classifier
def test_a_shard_that_still_has_its_rows_merges_as_if_they_came_next(kind):
    """The default model promises that only if it forgets."""
    rows, labels = unruly_stream(300)
    new = partial(build, kind, **({"half_life": 10**6} if kind is sb.AdaptiveKDBClassifier else {}))
    other = by_rows(new(), rows[100:], labels[100:])
    untouched = copy.deepcopy(other)
    merged = by_rows(new(), rows[:100], labels[:100]).merge(other)
    assert_same_model(merged, by_rows(new(), rows, labels), rows[::10])
    assert_same_model(other, untouched, rows[::10])


def test_the_default_model_takes_such_a_shard_with_no_loss():
    rows, labels = unruly_stream(600)
    new = partial(build, sb.AdaptiveKDBClassifier)
    merged = by_rows(new(), rows[:100], labels[:100]).merge(by_rows(new(), rows[100:300], labels[100:300]))

    def loss(model):
        chances = (
            model.predict_proba_one(x).get(y, 0) for x, y in zip(rows[300:], labels[300:], strict=True)
        )
        return -np.log(np.maximum(list(chances), 1e-3)).mean()

    assert merged.n_rows == 300
    assert loss(merged) < 1.04 * loss(by_rows(new(), rows[:300], labels[:300]))


@pytest.mark.parametrize("options", [{}, {"half_life": 400}], ids=str)
@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.TANClassifier, sb.AnDEClassifier])
def test_counts_alone_merge_exactly_with_values_features_and_classes_of_their_own(kind, options, tmp_path):
    rows, labels = nominal_stream(900, missing=0.1)
    rows[500:] = [row | {"grade": i % 5, "f0": f"late{i % 2}"} for i, row in enumerate(rows[500:])]
    rows[:500] = [row | {"grade": 3 + i % 4} for i, row in enumerate(rows[:500])]
    rows[600:] = [row | {"extra": i % 3 == 0} for i, row in enumerate(rows[600:])]
    labels[700::9] = ["A"] * len(labels[700::9])
    other = without_rows(by_rows(kind(**options), rows[500:], labels[500:]), tmp_path)
    merged, whole = (
        by_rows(kind(**options), rows[:500], labels[:500]).merge(other),
        by_rows(kind(**options), rows, labels),
    )
    merged.restructure()
    whole.restructure()
    assert_same_model(merged, whole, rows[::20])


@every_classifier
def test_an_empty_model_takes_on_the_other(kind, tmp_path):
    rows, labels = unruly_stream(500)
    other = without_rows(by_rows(build(kind), rows, labels), tmp_path)
    merged = build(kind).merge(other)
    assert merged.n_rows == 500
    assert np.mean([merged.predict_one(row) == other.predict_one(row) for row in rows]) > 0.9
    by_rows(merged, rows, labels).save(tmp_path / "merged")
    assert sb.load(tmp_path / "merged").n_rows == 1000


def test_bins_that_differ_lose_no_weight_and_little_accuracy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(12_000, 3)), columns=list("abc"))
    y = X["a"] * X["b"] > 0
    shards = [sb.KDBClassifier(replay_size=0), sb.KDBClassifier(replay_size=0)]
    for i, shard in enumerate(shards):
        shard.learn_many(X[i::2], y[i::2])
    merged = shards[0].merge(shards[1])
    assert merged._summary().classes == y.value_counts().to_dict()
    assert (merged.predict_many(X) == y).mean() > 0.9


def test_windows_merge_to_the_last_rows(tmp_path):
    rows, labels = nominal_stream(900)
    shards = [
        by_chunks(sb.KDBClassifier(window=200), rows[i : i + 450], labels[i : i + 450], 99) for i in (0, 450)
    ]
    with pytest.raises(sb.MergeError, match="saved without its rows"):
        shards[0].merge(without_rows(shards[1], tmp_path))
    merged, whole = shards[0].merge(shards[1]), by_rows(sb.KDBClassifier(window=200), rows, labels)
    merged.restructure()
    whole.restructure()
    assert_same_model(merged, whole, rows[::30])


@pytest.mark.parametrize(
    ("other", "message"),
    [(sb.KDBClassifier(k=3), "differ in k: 2 here, 3"), (sb.TANClassifier(), "with a TANClassifier")],
)
def test_unlike_models_are_refused(other, message):
    with pytest.raises(sb.MergeError, match=message):
        sb.KDBClassifier().merge(other)


@pytest.mark.parametrize("is_old_first", [True, False])
@pytest.mark.parametrize("n_new", [0, 3000])
def test_an_adaptive_model_of_the_last_release_merges_with_a_new_one(is_old_first, n_new, tmp_path):
    rows, labels = unruly_stream(3000, seed=1)
    sb.load(Path(__file__).parents[1] / "storage/format1/AdaptiveKDBClassifier.sbnc").save(
        tmp_path / "old", replay=False
    )
    old = sb.load(tmp_path / "old")
    by_chunks(old.clone(), rows[:n_new], labels[:n_new], 3000).save(tmp_path / "new", replay=False)
    new = sb.load(tmp_path / "new")
    expected = Counter(old._summary().classes) + Counter(labels[:n_new])
    merged = old.merge(new) if is_old_first else new.merge(old)
    assert merged._summary().classes == pytest.approx(expected)
    by_chunks(merged, rows[-300:], labels[-300:], 300)
    assert sum(merged.predict_one(x) == y for x, y in zip(rows[-100:], labels[-100:], strict=True)) > 50
