"""Posteriors against Weka's, and against the slow implementation."""

import json
import math
from functools import partial

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.structure.draws import name_hashes, priorities
from tests.reference import Counts
from tests.streams import as_frame, by_rows, nominal_stream

smoothings = pytest.mark.parametrize("smoothing", ["laplace", "backoff"])
gaps = pytest.mark.parametrize("missing", [0, 0.2])


def fitted(model, rows, labels):
    by_rows(model, rows, labels).restructure()
    return model


def assert_posteriors(model, rows, expected):
    rows = [*rows[:40], {}, {"f1": "v1"}, {"f0": "unseen", "f3": "v0"}]
    batch = model.predict_proba_many(as_frame(rows * 200))[: len(rows)].to_dict("records")
    for row, in_batch in zip(rows, batch, strict=True):
        right = pytest.approx(expected(row), abs=1e-12)
        assert model.predict_proba_one(row) == right
        assert in_batch == right


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in ("car", "nursery", "tic-tac-toe", "vote") for kind in ("nb", "aode")]
    + [("car", "tan"), ("nursery", "tan")],
)
def test_weka(data_dir, name, kind):
    X = pd.read_csv(data_dir / "uci" / f"{name}.csv.gz", dtype=str, keep_default_na=False, na_values=[""])
    y = X.pop("class")
    if kind == "tan":
        root = json.loads((data_dir / "oracle" / "tan-structures.json").read_text())[name]["weka"]["root"]
        model = sb.TANClassifier(root, smoothing="laplace")
    else:
        model = {"nb": sb.NaiveBayesClassifier, "aode": sb.AnDEClassifier}[kind](smoothing="laplace")
    model.learn_many(X, y)
    model.restructure()
    expected = pd.read_csv(data_dir / "oracle" / f"{name}.weka.{kind}.csv.gz", index_col="row")
    np.testing.assert_allclose(
        model.predict_proba_many(X).loc[expected.index, expected.columns], expected, rtol=0, atol=1e-9
    )


def test_tan_reaches_the_best_weight_where_trees_tie(data_dir):
    X = pd.read_csv(data_dir / "uci" / "tic-tac-toe.csv.gz", dtype=str)
    model = sb.TANClassifier()
    model.learn_many(X.drop(columns="class"), X["class"])
    model.restructure()
    assert sum(model._summary().networks[0].strengths.values()) == pytest.approx(0.335047776941462, abs=1e-12)


@smoothings
@gaps
@pytest.mark.parametrize("k", [0, 1, 2, 4])
def test_kdb(k, missing, smoothing):
    rows, labels = nominal_stream(500, missing=missing)
    model, counts = fitted(sb.KDBClassifier(k, smoothing=smoothing), rows, labels), Counts(rows, labels)
    structure = counts.kdb(k, smoothing=smoothing)
    assert list(model.structure.items()) == list(structure.items())
    assert_posteriors(model, rows, lambda x: counts.posterior(x, structure, smoothing))


def test_a_child_of_many_values_backs_off_further():
    rows, labels = nominal_stream(500)
    rows = [row | {"shop": f"s{index % 70}"} for index, row in enumerate(rows)]
    model, counts = fitted(sb.KDBClassifier(2), rows, labels), Counts(rows, labels)
    assert model.structure["shop"]
    assert_posteriors(model, rows, lambda x: counts.posterior(x, model.structure, "backoff"))


@smoothings
def test_tan(smoothing):
    import networkx as nx

    rows, labels = nominal_stream(500)
    counts, graph = Counts(rows, labels), nx.Graph()
    graph.add_weighted_edges_from(
        (a, b, counts.evidence(a, b, smoothing=smoothing))
        for a in counts.features
        for b in counts.features
        if a < b
    )
    structure = {"f3": ()} | {
        child: (parent,) for parent, child in nx.bfs_edges(nx.maximum_spanning_tree(graph), "f3")
    }
    model = fitted(sb.TANClassifier("f3", smoothing=smoothing), rows, labels)
    assert model.structure == structure
    assert_posteriors(model, rows, lambda x: counts.posterior(x, structure, smoothing))


@smoothings
@gaps
def test_random_kdb(missing, smoothing):
    rows, labels = nominal_stream(500, missing=missing, n_features=7)
    model = fitted(sb.RandomKDBClassifier(2, 4, 0.5, seed=3, smoothing=smoothing), rows, labels)
    counts = Counts(rows, labels)

    def draw(member, child, candidates):
        priority = {
            p: priorities(*name_hashes(3, member, [child]), name_hashes(3, member, [p]))[0]
            for p in candidates
        }
        return sorted(candidates, key=priority.get)[: max(2, math.ceil(len(candidates) / 2))]

    structures = [counts.kdb(2, partial(draw, m), smoothing) for m in range(4)]
    assert [member.structure for member in model.members] == structures
    assert len({str(structure) for structure in structures}) > 1

    def mean(x):
        posteriors = [counts.posterior(x, structure, smoothing) for structure in structures]
        return {y: np.mean([posterior[y] for posterior in posteriors]) for y in counts.classes}

    assert_posteriors(model, rows, mean)
    for member, structure in zip(model.members, structures, strict=True):
        posterior = counts.posterior(rows[0], structure, smoothing)
        assert member.predict_one(rows[0]) == max(posterior, key=posterior.get)


@smoothings
@pytest.mark.parametrize("combine", ["joint", "mean", "vote"])
@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_ande(n, combine, smoothing):
    rows, labels = nominal_stream(400, missing=0.15)
    model, counts = (
        fitted(sb.AnDEClassifier(n, combine, smoothing=smoothing), rows, labels),
        Counts(rows, labels),
    )
    assert len(model.members) == math.comb(5, n)
    assert_posteriors(model, rows, lambda x: counts.ande(x, n, smoothing, combine))


@smoothings
@pytest.mark.parametrize("half_life", [1, 7.5, 200])
def test_half_life_is_a_weight_that_halves(half_life, smoothing):
    rows, labels = nominal_stream(1300, missing=0.1)
    model = fitted(sb.KDBClassifier(half_life=half_life, smoothing=smoothing), rows, labels)
    counts = Counts(rows, labels, [0.5 ** (age / half_life) for age in reversed(range(len(rows)))])
    structure = model.structure
    assert half_life == 1 or structure == counts.kdb(2, smoothing=smoothing)
    for row in rows[-30:]:
        assert model.predict_proba_one(row) == pytest.approx(
            counts.posterior(row, structure, smoothing), abs=1e-9
        )


@pytest.mark.parametrize("window", [1, 150])
def test_window_holds_exactly_the_last_rows_at_every_row(window):
    rows, labels = nominal_stream(700, missing=0.1)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(rows)).tolist()
    model = sb.KDBClassifier(window=window)
    for n, (row, label, weight) in enumerate(zip(rows, labels, weights, strict=True), 1):
        model.learn_one(row, label, weight)
        if n % 53 == 0:
            counts = Counts(rows[:n], labels[:n], [w * (i >= n - window) for i, w in enumerate(weights[:n])])
            assert model.predict_proba_one(row) == pytest.approx(
                counts.posterior(row, model.structure, "backoff"), abs=1e-9
            )
    model.restructure()
    counts = Counts(rows[-window:], labels[-window:], weights[-window:])
    assert window == 1 or model.structure == counts.kdb(2)


def test_bins_are_the_batch_quantiles_after_restructuring():
    rng = np.random.default_rng(0)
    numbers = np.sort(rng.normal(size=400))
    labels = (numbers + rng.normal(size=400) > 0).tolist()
    model = fitted(sb.NaiveBayesClassifier(n_bins=4), [{"x": x} for x in numbers], labels)
    counts = Counts([{"x": i // 100} for i in range(400)], labels)
    for i in (0, 99, 100, 199, 200, 299, 300, 399):
        assert model.predict_proba_one({"x": numbers[i]}) == pytest.approx(
            counts.posterior({"x": i // 100}, {"x": ()}, "laplace")
        )


def test_tables_of_one_parent_cover_the_whole_stream_with_no_replay_buffer():
    rows, labels = nominal_stream(6000)
    model, counts = fitted(sb.TANClassifier("f4", replay_size=0), rows, labels), Counts(rows, labels)
    assert len(model._engine.snapshot().history.replay) < 2000
    structure = model.structure
    assert_posteriors(model, rows, lambda x: counts.posterior(x, structure, "backoff"))


@pytest.mark.parametrize(("n_columns", "n_classes"), [(4, 3), (30, 3), (4, 6), (4, 11), (4, 14)])
def test_a_large_batch_is_scored_as_its_rows_are_however_much_the_members_share(n_columns, n_classes):
    random = np.random.default_rng(0)
    y = random.integers(n_classes, size=2500)
    X = pd.DataFrame((random.random((len(y), n_columns)) < 0.3 + 0.3 * y[:, None] / n_classes).astype(int))
    model = sb.RandomKDBClassifier(parent_fraction=0.3, seed=0)
    model.learn_many(X, pd.Series(y))
    by_rows = pd.DataFrame([model.predict_proba_one(x) for x in X[-50:].to_dict("records")])
    np.testing.assert_allclose(model.predict_proba_many(X)[-50:], by_rows, rtol=1e-12)
