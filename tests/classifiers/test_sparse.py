"""Absence as evidence, rows of words, text columns and sparse matrices."""

import math
import pickle
import random
import warnings
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import feature_extraction
from scipy import sparse

import streambnc as sb
from tests.distributed.test_shards import learn_batch
from tests.streams import (
    as_frame,
    assert_same_model,
    build,
    by_chunks,
    by_rows,
    every_classifier,
    nominal_stream,
    unruly_stream,
)

SOME = pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.KDBClassifier, sb.AdaptiveKDBClassifier])


def informed(kind, **parameters):
    return build(kind, missing="informative", **parameters)


def bags(n_rows, seed=0, n_words=600):
    """Six words a row, of which about half lean to its class."""
    rng, rows, labels = random.Random(seed), [], []
    for _ in range(n_rows):
        label = rng.randrange(3)
        drawn = (rng.randrange(n_words // 3) * 3 + rng.choice([label, rng.randrange(3)]) for _ in range(6))
        rows.append({f"w{word}": 1 for word in drawn})
        labels.append("abc"[label])
    return rows, labels


def texts(n_rows, seed=0):
    rows, labels = bags(n_rows, seed)
    return [{"note": ", ".join(row).upper(), "day": f"d{i % 3}"} for i, row in enumerate(rows)], labels


def accuracy(model, rows, labels):
    return np.mean([model.predict_one(x) == y for x, y in zip(rows, labels, strict=True)])


@every_classifier
def test_absence_is_a_category_like_any_other(kind):
    rows, labels = nominal_stream(300, missing=0.2)
    rows[0] = nominal_stream(1)[0][0]
    filled = [dict.fromkeys(rows[0], "gap") | row for row in rows]
    ours, expected = by_rows(informed(kind), rows, labels), by_rows(informed(kind), filled, labels)
    for row, whole in zip(rows[:20], filled, strict=False):
        assert ours.predict_proba_one(row) == pytest.approx(expected.predict_proba_one(whole), abs=1e-9)


@SOME
def test_a_feature_that_was_never_missing_is_skipped(kind):
    rows, labels = nominal_stream(300)
    ours, skipping = (by_rows(build(kind, missing=way), rows, labels) for way in ("informative", "skip"))
    assert_same_model(ours, skipping, [{name: row[name] for name in ("f1", "f3")} for row in rows[:9]])


@SOME
@pytest.mark.parametrize(
    ("positive", "negative"), [({"winner": 1}, {"hello": 1}), ({"a": None, "b": 1}, {"a": 2.5, "b": 1})]
)
def test_rows_that_differ_only_by_absence_are_learned(kind, positive, negative):
    model = by_rows(informed(kind), [positive, negative, negative] * 40, [True, False, False] * 40)
    assert model.predict_proba_one(positive)[True] > 0.9 > 0.1 > model.predict_proba_one(negative)[True]


def test_a_model_that_skips_absence_says_once_that_it_learns_nothing():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        by_rows(sb.NaiveBayesClassifier(), [{"winner": 1}, {"hello": 1}] * 200, [True, False] * 200)
        by_rows(sb.NaiveBayesClassifier(), *nominal_stream(400, missing=0.3))
    assert ['missing="informative"' in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("options", [{}, {"half_life": 50}, {"window": 120}], ids=str)
def test_words_give_the_posteriors_of_a_plain_count(options):
    rows, labels = bags(300)
    model = sb.NaiveBayesClassifier(smoothing="laplace", text_attributes=["note"], **options)
    by_rows(model, [{"note": " ".join(row)} for row in rows], labels)
    of_class, of_word, all_words = Counter(), defaultdict(Counter), Counter()
    for age, (row, label) in enumerate(zip(rows[::-1], labels[::-1], strict=True)):
        weight = 0.5 ** (age / options.get("half_life", math.inf)) * (age < options.get("window", math.inf))
        of_class[label] += weight
        for word in row:
            of_word[word][label] += weight
            all_words[label] += weight
    shares = {c: (all_words[c] + 1) / (all_words.total() + 3) for c in "abc"}
    for row in bags(10, seed=1, n_words=900)[0]:
        odds = {
            c: (of_class[c] + 1) * math.prod(of_word[word][c] / shares[c] + 3 for word in row) for c in "abc"
        }
        expected = {c: odds[c] / sum(odds.values()) for c in odds}
        assert model.predict_proba_one({"note": " ".join(row)}) == pytest.approx(expected, abs=1e-9)


@SOME
@pytest.mark.parametrize("stream", [bags, texts, unruly_stream])
def test_chunks_and_saving_make_no_difference(kind, stream, tmp_path):
    rows, labels = stream(500)
    if stream is bags:  # a key that turns common becomes a feature
        rows[100:] = [row | {"size": i % 7} for i, row in enumerate(rows[100:])]
    options = {"text_attributes": ["note"] if stream is texts else None}
    whole = by_rows(informed(kind, **options), rows, labels)
    assert stream is not bags or list(whole.members[0].structure) == ["size"]
    by_chunks(informed(kind, **options), rows[:230], labels[:230], 37).save(tmp_path / "m")
    resumed = by_chunks(sb.load(tmp_path / "m"), rows[230:], labels[230:], 150)
    unseen = stream(20, seed=1)[0]
    assert_same_model(resumed, whole, unseen)
    assert_same_model(pickle.loads(pickle.dumps(whole)), whole, unseen, tolerance=0)
    assert whole.predict_proba_many(as_frame(unseen)).to_numpy() == pytest.approx(
        np.array([list(whole.predict_proba_one(row).values()) for row in unseen]), abs=1e-9
    )


@every_classifier
def test_words_are_learned(kind):
    assert accuracy(by_rows(informed(kind), *bags(1200)), *bags(200, seed=1)) > 0.65


def test_a_row_longer_than_any_learned_is_scored_whole():
    model = by_rows(sb.NaiveBayesClassifier(text_attributes=["note"]), *texts(300))
    words = [f"w{word}" for word in range(0, 600, 3)]
    short, long = (model.predict_proba_one({"note": " ".join(words[:n])}) for n in (10, 200))
    assert long["b"] < short["b"] * 1e-6
    assert model.predict_proba_many(pd.DataFrame({"note": [" ".join(words)]})).iloc[0].to_dict() == long


def test_a_bag_of_words_pipeline_learns():
    rows, labels = texts(1400)
    model = feature_extraction.BagOfWords(on="note") | sb.AdaptiveKDBClassifier(seed=0)
    for x, y in zip(rows[:1200], labels, strict=False):
        model.learn_one(x, y)
    assert accuracy(model, rows[1200:], labels[1200:]) > 0.65


@pytest.mark.parametrize("as_pandas", [False, True])
def test_a_sparse_matrix_gives_the_model_of_its_rows(as_pandas):
    rows, labels = bags(400)
    rows = [{int(word[1:]): 1.0 for word in row} | {600: 1.0 + i % 2} for i, row in enumerate(rows)]
    matrix = sparse.dok_array((400, 601 if as_pandas else 10**9))
    for i, row in enumerate(rows):
        for column, value in row.items():
            matrix[i, column] = value
    X = pd.DataFrame.sparse.from_spmatrix(matrix.tocsr()) if as_pandas else matrix.tocsr()
    model, expected = (sb.AdaptiveKDBClassifier(seed=0, label_delay=0) for _ in range(2))
    model.learn_many(X, pd.Series(labels))
    assert_same_model(model, by_rows(expected, rows, labels), rows[:9])
    assert np.asarray(model.predict_proba_many(X))[7].tolist() == pytest.approx(
        list(model.predict_proba_one(rows[7]).values())
    )


def test_words_merge_exactly_from_counts_and_from_partitions(tmp_path):
    rows, labels = texts(900)
    first, second, whole, counted = (sb.NaiveBayesClassifier(text_attributes=["note"]) for _ in range(4))
    by_rows(second, rows[400:], labels[400:]).save(tmp_path / "m", replay=False)
    by_rows(first, rows[:400], labels[:400]).merge(sb.load(tmp_path / "m"))
    learn_batch(counted, pa.Table.from_pandas(as_frame(rows).assign(**{"class": labels})), sample_rows=100)
    by_rows(whole, rows, labels)
    for model in first, counted:
        assert_same_model(model, whole, rows[::40])


def test_new_words_displace_old_ones_within_the_budget():
    model = informed(sb.NaiveBayesClassifier, max_size=0.5)
    with pytest.warns(sb.BudgetWarning):
        for era in range(6):
            rows, labels = bags(900, seed=era, n_words=150)
            rows = [{f"{era}{word}": 1 for word in row} for row in rows]
            by_rows(model, rows[:800], labels[:800])
    assert model._raw_memory_usage <= 2**19
    assert accuracy(model, rows[800:], labels[800:]) > 0.65
