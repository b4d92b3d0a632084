import random

import numpy as np
import pytest

import streambnc as sb
from tests.reference import Counts
from tests.streams import by_chunks, by_rows, nominal_stream


def cut(structure, depth, n_features):
    return {child: parents[:depth] for child, parents in list(structure.items())[:n_features]}


def depth_of(model):
    return max(map(len, model.structure.values()))


@pytest.mark.parametrize("smoothing", ["laplace", "backoff"])
def test_losses_are_those_of_each_sub_model_and_the_least_one_answers(smoothing):
    rows, labels = nominal_stream(270, n_features=4)
    model = sb.SelectiveKDBClassifier(k=2, smoothing=smoothing)
    by_rows(model, rows[:250], labels[:250]).restructure()
    deepest = Counts(rows[:250], labels[:250]).kdb(2, smoothing=smoothing)
    expected = model._engine.current().scorer.losses.copy()
    assert model._engine.current().schedule.next_check > 270

    for i in range(250, 270):
        before = Counts(rows[:i], labels[:i])
        for depth, n_features in np.ndindex(3, 5):
            posterior = before.posterior(rows[i], cut(deepest, depth, n_features), smoothing)
            expected[depth, n_features] += sum((p - (y == labels[i])) ** 2 for y, p in posterior.items())
        model.learn_one(rows[i], labels[i])
    assert model._engine.current().scorer.losses == pytest.approx(expected)

    model.restructure()
    counts = Counts(rows, labels)
    depth, n_features = np.argwhere(expected <= expected.min() * 1.005)[0]
    assert len(model.structure) >= n_features
    assert model.structure == cut(counts.kdb(2, smoothing=smoothing), depth, len(model.structure))
    for row in rows[:10]:
        assert model.predict_proba_one(row) == pytest.approx(
            counts.posterior(row, model.structure, smoothing)
        )


def noisy_parity(n_rows, inputs):
    rng = random.Random(1)
    rows = [{name: int(rng.random() < 0.25) for name in "abcdefgh"} for _ in range(n_rows)]
    return rows, [(sum(row[name] for name in inputs) + (rng.random() < 0.1)) % 2 for row in rows]


@pytest.mark.parametrize("inputs", ["c", "cf", "cfh"])
def test_it_finds_the_features_and_the_depth_that_matter(inputs):
    model = by_chunks(sb.SelectiveKDBClassifier(), *noisy_parity(8000, inputs), size=8000)
    assert set(inputs) <= set(model.structure)
    assert len(model.structure) < 8
    assert depth_of(model) >= len(inputs) - 1


def test_a_second_restructuring_changes_nothing():
    for n_rows in 45, 100, 300:
        model = by_chunks(sb.SelectiveKDBClassifier(), *noisy_parity(n_rows, "cf"), size=n_rows)
        model.restructure()
        first = model.structure
        model.restructure()
        assert model.structure == first


def test_a_depth_beyond_the_features_costs_nothing():
    rows, labels = nominal_stream(100, n_features=3)
    huge, enough = (by_rows(sb.SelectiveKDBClassifier(k), rows, labels) for k in (10**6, 2))
    assert (huge.structure, huge._raw_memory_usage) == (enough.structure, enough._raw_memory_usage)


@pytest.mark.slow
def test_it_is_within_half_a_point_of_the_best_fixed_depth_on_poker_hands():
    learned, tested = (sb.datasets.PokerHands(20_000, seed).to_arrow().to_pandas() for seed in (0, 1))

    def accuracy(model):
        model.learn_many(learned.drop(columns="class"), learned["class"])
        return (model.predict_many(tested) == tested["class"]).mean()

    assert (
        accuracy(sb.SelectiveKDBClassifier()) >= max(accuracy(sb.KDBClassifier(k)) for k in range(6)) - 0.005
    )
