from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from tests.reference import Counts
from tests.streams import by_chunks, nominal_stream


def tree_from(features, evidence, root, k):
    structure = {root: ()}

    def parents(child):
        return tuple(sorted(structure, key=lambda parent: -evidence(child, parent))[:k])

    def information(child):
        return evidence(child) + sum(evidence(child, parent) for parent in parents(child))

    while waiting := [name for name in features if name not in structure]:
        child = max(waiting, key=information)
        structure[child] = parents(child)
    return structure


@pytest.mark.parametrize(("k", "smoothing"), [(0, "laplace"), (1, "laplace"), (2, "backoff"), (9, "backoff")])
def test_members_and_posteriors_match_a_plain_computation(k, smoothing):
    rows, labels = nominal_stream(400, missing=0.05)
    model = by_chunks(sb.KDependenceForestClassifier(k, smoothing=smoothing), rows, labels, 400)
    model.restructure()
    counts = Counts(rows, labels)
    evidence = cache(partial(counts.evidence, smoothing=smoothing))
    trees = [tree_from(counts.features, evidence, root, k) for root in counts.features]
    assert [list(member.structure.items()) for member in model.members] == [list(t.items()) for t in trees]
    for row in rows[:10]:
        mean = pd.DataFrame([counts.posterior(row, tree, smoothing) for tree in trees]).mean()
        assert model.predict_proba_one(row) == pytest.approx(mean.to_dict())


def noise(n_rows, n_features):
    table = np.random.default_rng(0).integers(4, size=(n_rows, n_features))
    return pd.DataFrame(table).add_prefix("x"), pd.Series(table[:, 3] > 1)


def test_chance_does_not_reorder_the_members_of_a_long_stream():
    X, y = noise(60_000, 6)
    model = sb.KDependenceForestClassifier()
    model.learn_many(X[:12_000], y[:12_000])
    before = [list(member.structure) for member in model.members]
    model.learn_many(X[12_000:], y[12_000:])
    assert [list(member.structure) for member in model.members] == before


def test_a_small_budget_keeps_the_members_of_the_most_relevant_features():
    X, y = noise(200, 20)
    model = sb.KDependenceForestClassifier(max_size=0.5)
    with pytest.warns(sb.BudgetWarning):
        model.learn_many(X, y)
    roots = [next(iter(member.structure)) for member in model.members]
    assert "x3" in roots
    assert len(roots) < 20
    assert model._raw_memory_usage <= 2**19
