import itertools
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.structure.held_out import FOLDS, REPEATS, HeldOut
from streambnc.structure.sampled_rows import Rows
from streambnc.structure.selective_ande import CRITERIA
from streambnc.structure.statistics import Sample
from tests.reference import Counts, normalised
from tests.streams import assert_same_model, by_chunks, by_rows, nominal_stream

ROWS, LABELS = nominal_stream(60, seed=3, missing=0.1, n_features=4)
NAMES = ["f0", "f1", "f2", "f3"]
VALUES = Counts(ROWS, LABELS).values


def joint(learned, row, superparents):
    """One member's P(row, class) with Laplace's smoothing, from the rows at the indices `learned`."""
    if any(name not in row for name in superparents):
        return None
    having = [i for i in learned if all(name in ROWS[i] for name in superparents)]
    n_cells = 3 * np.prod([len(VALUES[name]) for name in superparents])
    result = {}
    for y in "abc":
        alike = [
            ROWS[i] for i in having if LABELS[i] == y and all(ROWS[i][s] == row[s] for s in superparents)
        ]
        result[y] = (len(alike) + 1) / (len(having) + n_cells)
        for name in sorted(row.keys() - set(superparents)):
            seen = [other[name] for other in alike if name in other]
            result[y] *= (seen.count(row[name]) + 1) / (len(seen) + len(VALUES[name]))
    return result


def all_but(i):
    return [j for j in range(len(ROWS)) if j != i]


def vote(learned, i, superparents):
    scores = joint(learned, ROWS[i], superparents) or joint(learned, ROWS[i], ())
    return max(dict.fromkeys(LABELS), key=scores.get)


def loss(criterion, superparents):
    everything = range(len(ROWS))
    if criterion == "error":
        return np.mean([vote(all_but(i), i, superparents) != LABELS[i] for i in everything])
    folds = np.random.RandomState(0).random_sample((REPEATS, len(ROWS))).argsort(axis=1) % FOLDS
    votes = [[vote(np.flatnonzero(fold != fold[i]), i, superparents) for i in everything] for fold in folds]
    return getattr(sb.evaluation.decompose(votes, LABELS), criterion)


def fitted(n, n_models, criterion):
    model = sb.SelectiveAnDEClassifier(n, n_models, criterion, seed=0, smoothing="laplace")
    by_rows(model, ROWS, LABELS).restructure()
    return model


def sets_of(model):
    return {frozenset(list(member.structure)[: model.n]) for member in model.members}


@pytest.mark.parametrize("superparents", [(), ("f1",), ("f3", "f0")])
def test_held_out_joints_match_counting_again_without_the_rows(superparents):
    states = np.array([[int(row[name][1:]) if name in row else -1 for row in ROWS] for name in NAMES])
    labels = np.array(["abc".index(label) for label in LABELS])
    trial = HeldOut(Rows.of(Sample(states, labels, np.ones(len(ROWS))), range(4)))
    columns = [1 + NAMES.index(name) for name in superparents]

    def expected(learned, i):
        return list((joint(learned, ROWS[i], superparents) or dict.fromkeys("abc", 0)).values())

    left_out = [expected(all_but(i), i) for i in range(60)]
    np.testing.assert_allclose(np.exp(trial.log_joints(columns)), left_out)
    tested = [expected(range(20, 60), i) for i in range(20)]
    np.testing.assert_allclose(np.exp(trial.tested_log_joints(columns, np.arange(20))), tested)


@pytest.mark.parametrize(("n", "criterion"), [(1, "error"), (2, "error"), (1, "bias"), (1, "variance")])
def test_wrappers_keep_the_sets_with_the_least_loss(n, criterion):
    losses = {frozenset(chosen): loss(criterion, chosen) for chosen in itertools.combinations(NAMES, n)}
    kept = sorted(losses[chosen] for chosen in sets_of(fitted(n, 2, criterion)))
    assert kept == pytest.approx(sorted(losses.values())[:2])


def summed(learned, row, sets):
    joints = [j for chosen in sets if (j := joint(learned, row, chosen))] or [joint(learned, row, ())]
    return normalised({y: sum(j[y] for j in joints) for y in "abc"})


def test_selection_on_a_sample_adds_what_helps_the_ensemble_most():
    def squared_error(sets):
        posteriors = [summed(all_but(i), row, sets) for i, row in enumerate(ROWS)]
        return sum((p[y] - (y == label)) ** 2 for p, label in zip(posteriors, LABELS, strict=True) for y in p)

    grown, left = [], [(name,) for name in NAMES]
    while left:
        grown.append(min(left, key=lambda candidate: squared_error([*grown, candidate])))
        left.remove(grown[-1])
    assert sets_of(fitted(1, 2, "sample")) == set(map(frozenset, grown[:2]))
    best = min((grown[:size] for size in range(1, 5)), key=squared_error)
    assert sets_of(fitted(1, None, "sample")) == set(map(frozenset, best))


def test_the_filter_cuts_the_ranking_and_the_members_joints_are_summed():
    counts = Counts(ROWS, LABELS)

    def information(name):
        return counts.relevance(name) + np.mean([counts.dependence(name, o) for o in NAMES if o != name])

    sets = list(itertools.combinations(sorted(NAMES, key=information)[-3:], 2))
    model = fitted(2, 3, "mi")
    assert sets_of(model) == set(map(frozenset, sets))
    for row in ROWS:
        assert model.predict_proba_one(row) == pytest.approx(summed(range(60), row, sets))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_with_room_for_every_set_it_is_ande(criterion):
    full = by_rows(sb.AnDEClassifier(n=2, smoothing="laplace"), ROWS, LABELS)
    model = fitted(2, 6, criterion)
    for row in ROWS:
        assert model.predict_proba_one(row) == pytest.approx(full.predict_proba_one(row))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_neither_chunks_nor_key_order_matter(criterion):
    rows, labels = nominal_stream(150, missing=0.2, n_features=6)
    model = sb.SelectiveAnDEClassifier(2, 3, criterion, seed=1)
    backwards = [dict(reversed(row.items())) for row in rows]
    assert_same_model(
        by_chunks(model.clone(), rows, labels, 37), by_rows(model, backwards, labels), rows[:10]
    )


def test_random_sets_cover_all_features_alike():
    drawn = Counter()
    for seed in range(60):
        model = sb.SelectiveAnDEClassifier(2, 2, "random", seed)
        model.learn_one(dict.fromkeys(NAMES, "x"), "a")
        assert len(sets_of(model)) == 2
        drawn.update(sets_of(model))
    assert len(drawn) == 6
    assert min(drawn.values()) >= 10


@pytest.mark.parametrize("criterion", ["error", "sample"])
def test_chance_does_not_replace_members_but_a_new_concept_does(criterion):
    X = pd.DataFrame(np.random.default_rng(0).integers(2, size=(30_000, 7)), columns=list("abcdefg"))
    y = (X["a"] ^ X["b"] ^ X["c"]).where(X.index < 20_000, X["e"] ^ X["f"] ^ X["g"])
    model = sb.SelectiveAnDEClassifier(2, 1, criterion, window=2000)
    model.learn_many(X[:12_000], y[:12_000])
    (first,) = sets_of(model)
    assert first < set("abc")
    model.learn_many(X[12_000:20_000], y[12_000:20_000])
    assert sets_of(model) == {first}
    model.learn_many(X[20_000:], y[20_000:])
    assert sets_of(model).pop() < set("efg")


@pytest.mark.slow
def test_a2de_fits_musk_in_the_default_budget(data_dir):
    musk = pd.read_csv(data_dir / "uci" / "musk.csv.gz").sample(800, random_state=0)
    X, y = musk.drop(columns="class"), musk["class"]
    model = sb.SelectiveAnDEClassifier(n=2)
    with warnings.catch_warnings(action="error", category=sb.BudgetWarning):
        model.learn_many(X[:600], y[:600])
    assert (len(model.members), len(model.structure)) == (20, 166)
    assert model._raw_memory_usage < 256 * 2**20
    assert (model.predict_many(X[600:]) == y[600:]).mean() > 0.85


@pytest.mark.parametrize("bad", [{"criterion": "gini"}, {"n_models": 0}, {"n": -1}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        sb.SelectiveAnDEClassifier(**bad)
