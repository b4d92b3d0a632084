"""The scorer that an adaptive model from a format-1 file goes on with."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.scoring.weighted import WEIGHT, Constants, WeightedScorer
from tests.reference import Counts, normalised
from tests.streams import by_rows, nominal_stream


class Format1Adaptive(sb.AdaptiveKDBClassifier):
    def _settings(self):
        settings = super()._settings()
        return replace(
            settings,
            scorer=WeightedScorer(),
            rules=settings.rules._replace(recent_backoff=4.0),
            half_lives=(np.inf, 500.0, 20.0),
            n_deep_rates=1,
            grids=(3, 5, 8, 14),
            grace_period=20_000,
            bin_period=0,
            uses_pairs=True,
        )


def accuracy(model, X, y):
    return (model.predict_then_learn_many(X, y).idxmax(axis=1) == y).to_numpy()


def slow_log_ratios(engine, rows, labels, x):
    """Rate by class by term, from the formulas in docs/adaptive.md."""
    lasting, classes = Counts(rows, labels), list(engine.schema.class_codes)
    faded = [Counts(rows, labels, 0.5 ** (np.arange(len(rows))[::-1] / half_life)) for half_life in (500, 20)]
    name = [engine.schema.names[variable.feature] for variable in engine.schema.variables]
    ratios = np.ones((3, len(classes), len(engine.index.terms)))
    for term, t in engine.index.terms.items():
        parents = [name[v] for v in term.parents]
        for c, y in enumerate(classes):
            if term.child < 0:
                p, shorter = lasting.prior(y), 1
                recent = [(counts.table()[y,], sum(counts.table().values())) for counts in faded]
            else:
                child, context = name[term.child], (y, *(x[parent] for parent in parents))
                p = lasting.conditional(x, child, parents, y, "backoff")
                shorter = lasting.conditional(x, child, parents[:-1], y, "backoff") if parents else 1
                tables = [counts.table(*parents, child) for counts in faded]
                recent = [
                    (n[*context, x[child]], sum(n[*context, v] for v in lasting.values[child]))
                    for n in tables
                ]
            ratios[0, c, t] = p / shorter
            if len(parents) <= 1:
                ratios[1:, c, t] = [(count + 4 * p) / (total + 4) / p for count, total in recent]
    return np.log(ratios), classes


def test_the_posterior_and_one_step_match_a_slow_computation():
    rows, labels = nominal_stream(Constants().short_table_rows + 300)
    model = by_rows(Format1Adaptive(seed=0), rows[:-1], labels[:-1])
    ratios, classes = slow_log_ratios(model._engine.snapshot(), rows[:-1], labels[:-1], rows[-1])
    weights, squares = model._engine.snapshot().scorer.weights.copy()
    scores = ((weights[:, :-1] + weights[:, -1:]) * ratios).sum(axis=(0, 2))
    expected = normalised(dict(zip(classes, np.exp(scores), strict=True)))
    assert model.predict_proba_one(rows[-1]) == pytest.approx(expected, abs=1e-10)

    model.learn_one(rows[-1], labels[-1])
    by_class = np.array([(y == labels[-1]) - expected[y] for y in classes])[:, None] * ratios
    gradient = np.concatenate([by_class, by_class.sum(axis=1, keepdims=True)], axis=1)
    steps = np.array([0.04] * len(classes) + [0.06])[:, None]
    stepped = weights + steps * gradient / np.sqrt(squares + gradient**2)
    np.testing.assert_allclose(model._engine.snapshot().scorer.weights[WEIGHT], stepped, atol=1e-10)


def test_it_recovers_from_a_flipped_concept_where_counting_does_not():
    X = pd.DataFrame(np.random.default_rng(0).random((12_000, 3)), columns=list("abc"))
    y = (X["a"] > X["b"]) ^ (X.index >= 8000)
    assert accuracy(Format1Adaptive(seed=0), X, y)[8500:9500].mean() > 0.88
    assert accuracy(sb.KDBClassifier(), X, y)[8500:9500].mean() < 0.3


def test_members_differ_in_order_and_bins():
    X = pd.DataFrame(np.random.default_rng(0).random((500, 6)))
    model = Format1Adaptive(seed=0)
    model.learn_many(X, X[0] > X[1])
    assert len({tuple(member.structure) for member in model.members}) == 4
    assert [network.n_bins for network in model._summary().networks] == [8, 3, 5, 14]
    assert {len(v.bins) for v in model._engine.snapshot().schema.variables if v.feature == 0} == {3, 5, 8, 14}


def test_few_valued_numbers_are_seen_as_they_are_on_a_long_stream(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).integers(12, size=(30_000, 2)), columns=["a", "b"])
    model = Format1Adaptive(seed=0)
    model.learn_many(X[:1000], X["a"][:1000] == X["b"][:1000])
    assert len({term.child for term in model._engine.snapshot().index.terms}) > 3
    model.learn_many(X[1000:], X["a"][1000:] == X["b"][1000:])
    model.save(tmp_path / "m")
    model = sb.load(tmp_path / "m")
    assert len({term.child for term in model._engine.snapshot().index.terms}) == 3  # a, b and the class
    assert (model.predict_many(X) == (X["a"] == X["b"])).all()
