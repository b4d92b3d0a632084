"""Structure under gaps, rare categories and late columns; and edges that the user requires or forbids."""

import functools
import graphlib
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc.classifiers.base import NetworkClassifier, StructureLearner
from streambnc.structure.networks import Family, Network
from tests.streams import CLASSIFIERS, as_frame, build, nominal_stream

LEARNERS = [kind for kind in CLASSIFIERS if issubclass(kind, StructureLearner)]
N_LEARNED = 6000


@functools.cache
def hands():
    table = sb.datasets.PokerHands(N_LEARNED + 3000, seed=0).to_arrow().to_pandas()
    return table.drop(columns="class"), table["class"]


def accuracies(model, X, y):
    """As a stream leaves it, and as a batch model."""
    model.learn_many(X[:N_LEARNED], y[:N_LEARNED])
    streamed = (model.predict_many(X[N_LEARNED:]) == y[N_LEARNED:]).mean()
    model.restructure()
    return np.array([streamed, (model.predict_many(X[N_LEARNED:]) == y[N_LEARNED:]).mean()])


def edges_of(member):
    return {(parent, child) for child, parents in member.structure.items() for parent in parents}


@pytest.mark.parametrize(
    "kind", [sb.TANClassifier, sb.KDBClassifier, sb.AnDEClassifier, sb.SelectiveAnDEClassifier]
)
def test_an_id_that_says_nothing_costs_little(kind):
    random = np.random.default_rng(0)
    y = pd.Series(random.random(4000) < 0.25)
    X = pd.DataFrame({name: random.binomial(7, 0.4 + 0.1 * y) for name in "abcd"})

    def log_loss(rows):
        (model := kind()).learn_many(rows[:3000], y[:3000])
        return -np.log(np.abs(model.predict_proba_many(rows[3000:])[False] - y[3000:])).mean()

    clean = log_loss(X)
    for n_values in 150, 1200:
        assert log_loss(X.assign(shop_id=random.integers(n_values, size=len(y)))) < 1.12 * clean


@pytest.mark.parametrize("smoothing", ["backoff", "laplace"])
@pytest.mark.parametrize("kind", [sb.TANClassifier, sb.KDBClassifier, sb.RandomKDBClassifier])
def test_a_nearly_empty_column_of_noise_costs_under_a_point(kind, smoothing):
    (X, y), random = hands(), np.random.default_rng(0)
    clean = accuracies(build(kind, smoothing=smoothing), X, y)
    assert clean[0] > (y == y.mode()[0]).mean() + 0.03
    for filled in 0.1, 0.02, 0.001:
        noise = np.where(random.random(len(y)) < filled, random.normal(size=len(y)), np.nan)
        assert (accuracies(build(kind, smoothing=smoothing), X.assign(noise=noise), y) > clean - 0.01).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [sb.SelectiveAnDEClassifier, sb.BayesianNetworkClassifier])
@pytest.mark.parametrize("period", [10, 700])
def test_such_a_column_leaves_a_search_as_it_was(kind, period):
    (rows, labels), random = nominal_stream(1500), np.random.default_rng(0)
    noise = np.where(np.arange(1, 1501) % period, np.nan, random.integers(5, size=1500))
    clean, noisy = build(kind), build(kind)
    clean.learn_many(X := as_frame(rows), labels)
    noisy.learn_many(X.assign(f2a=noise), labels)
    pd.testing.assert_frame_equal(noisy.predict_proba_many(X), clean.predict_proba_many(X))


@pytest.mark.parametrize("column", ["rare categories", "rare categories or gaps", "late"])
@pytest.mark.parametrize("replay_size", [32, 0.02])
def test_noise_is_no_parent_of_a_rank(column, replay_size):
    (X, y), random = hands(), np.random.default_rng(0)
    is_filled = np.arange(len(y)) > N_LEARNED - 60 if column == "late" else random.random(len(y)) < 0.1
    values = random.integers(8 if column == "late" else 300, size=len(y)).astype(str)
    noise = np.where(is_filled, np.char.add("v", values), "usual" if column == "rare categories" else None)
    accuracies(model := sb.KDBClassifier(1, replay_size=replay_size), X.assign(noise=noise), y)
    ranks = {name for name in X if X[name].nunique() == 13}
    assert sum(bool(ranks.intersection(model.structure[name])) for name in ranks) == 4


@pytest.mark.parametrize("is_late", [False, True])
def test_a_column_with_gaps_is_a_parent_if_it_has_the_evidence(is_late):
    random = np.random.default_rng(0)
    y, key = random.integers(2, size=(2, 4000))
    is_filled = np.arange(4000) >= 3200 if is_late else random.random(4000) < 0.2
    X = pd.DataFrame({"key": np.where(is_filled, key, np.nan), "lock": y ^ key, "other": random.random(4000)})
    model = sb.TANClassifier("other")
    model.learn_many(X, y)
    model.restructure()
    assert (model.predict_many(X[is_filled]) == y[is_filled]).all()


def test_a_table_that_began_late_is_not_taken_for_one_with_gaps():
    random = np.random.default_rng(0)
    y, weak = random.integers(2, size=(2, 20_000))
    X = pd.DataFrame(
        {"weak": np.where(random.random(20_000) < 0.5, y, weak), "strong": y + random.random(20_000)}
    )
    X.loc[18_000:, "strong"] += 5
    model = sb.KDBClassifier(1, replay_size=0.02, grace_period=500)
    model.learn_many(X, y)
    model.restructure()
    assert list(model.structure) == ["strong", "weak"]


def test_late_columns_put_off_no_check():
    rows, labels = nominal_stream(1500)
    late = [row | {f"late{j}": 1 for j in range(i // 200)} for i, row in enumerate(rows[:1300])] + rows[1300:]
    models = sb.KDBClassifier(), sb.KDBClassifier()
    for model, each in zip(models, (rows, late), strict=True):
        model.learn_many(as_frame(each), labels)
    assert len({model._engine.current().schedule.next_check for model in models}) == 1


@pytest.mark.slow
def test_pc_does_not_explain_edges_away_by_a_nearly_empty_column():
    random = np.random.default_rng(0)
    y = random.integers(2, size=3000)
    X = pd.DataFrame(
        {name: np.where(random.random(3000) < 0.3, y, random.integers(2, size=3000)) for name in "ab"}
    )
    X["few"] = np.where(np.arange(3000) % 100 == 0, y, np.nan)
    model = sb.BayesianNetworkClassifier("pc")
    model.learn_many(X, y)
    assert {frozenset(edge) for edge in model.edges} >= {frozenset(("class", name)) for name in "ab"}


@st.composite
def constraints(draw):
    order = draw(st.permutations([f"f{i}" for i in range(5)]))
    required = draw(st.sets(st.sampled_from(list(itertools.combinations(order, 2))), max_size=3))
    return required, draw(st.sets(st.sampled_from(list(itertools.permutations(order, 2))))) - required


@pytest.mark.parametrize("kind", LEARNERS)
@settings(max_examples=8, deadline=None)
@given(edges=constraints())
def test_every_member_has_the_required_edges_and_no_forbidden_one(kind, edges):
    required, forbidden = edges
    if kind is sb.SelectiveAnDEClassifier:
        forbidden = {edge for edge in forbidden if edge[0] not in dict(required)}
    model, (rows, labels) = (
        build(kind, required_edges=required, forbidden_edges=forbidden),
        nominal_stream(300),
    )
    model.learn_many(as_frame(rows), labels)
    for _ in range(2):
        assert model.members
        for member in model.members:
            assert required <= edges_of(member) and not forbidden & edges_of(member)
            assert set(graphlib.TopologicalSorter(member.structure).static_order()) == set(member.structure)
        model.restructure()


@pytest.mark.parametrize("kind", [sb.TANClassifier, functools.partial(sb.KDBClassifier, 1)])
def test_a_forbidden_parent_gives_way_to_the_next_best(kind):
    random = np.random.default_rng(0)
    y, hidden = random.integers(2, size=3000), random.integers(4, size=3000)
    blurred = np.where(random.random(3000) < 0.7, hidden, random.integers(4, size=3000))
    X = pd.DataFrame({"best": hidden + 4 * y, "next": blurred + 4 * (y * (blurred > 0)), "child": hidden})
    free, bound = kind(), kind(forbidden_edges=[("best", "child")])
    for model in free, bound:
        model.learn_many(X, y)
    assert (free.structure["child"], bound.structure["child"]) == (("best",), ("next",))


def test_the_adaptive_model_uses_no_table_over_a_forbidden_edge():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(2, size=(1500, 3)), columns=list("abc"))
    y = X["a"] ^ X["b"]
    free, bound = (sb.AdaptiveKDBClassifier(0, forbidden_edges=edges) for edges in (None, [("a", "b")]))
    for model in free, bound:
        model.learn_many(X, y)
    assert (free.predict_many(X) == y).mean() > 0.99 and (bound.predict_many(X) == y).mean() < 0.6


@pytest.mark.parametrize(
    ("kind", "parameters", "message"),
    [
        (sb.KDBClassifier, {"required_edges": ["ab", "ba"]}, r"\(parent, child\) pairs"),
        (
            sb.KDBClassifier,
            {"required_edges": [("a", "b"), ("b", "a")]},
            "cycle: 'a' -> 'b' -> 'a'|cycle: 'b'",
        ),
        (sb.TANClassifier, {"required_edges": [("a", "b")], "forbidden_edges": [["a", "b"]]}, "in both"),
        (sb.TANClassifier, {"required_edges": [("a", "b")], "root": "b"}, "the root 'b'"),
        (
            sb.SelectiveAnDEClassifier,
            {"required_edges": [("a", "b")], "forbidden_edges": [("a", "c")]},
            "'a' has",
        ),
    ],
)
def test_edges_that_cannot_hold_are_refused(kind, parameters, message):
    with pytest.raises(ValueError, match=message):
        kind(**parameters)


@dataclass(eq=False, repr=False)
class RingClassifier(NetworkClassifier):
    is_closed: bool = False

    def _structure_function(self):
        def ring(stats):
            order = stats.features
            parents = (order[i - 1 : i or None] if i or self.is_closed else () for i in range(len(order)))
            return [Network(tuple(map(Family, order, map(tuple, parents))))]

        return ring


def test_a_classifier_of_ones_own_loads_where_it_is_defined(tmp_path, monkeypatch):
    model, (rows, labels) = RingClassifier(), nominal_stream(50)
    model.learn_many(as_frame(rows), labels)
    model.save(path := tmp_path / "ring.sbnc")
    loaded = sb.load(path)
    assert type(loaded) is RingClassifier and loaded.structure["f1"] == ("f0",)
    assert loaded.predict_proba_one(rows[0]) == model.predict_proba_one(rows[0])
    monkeypatch.setattr(NetworkClassifier, "__subclasses__", list, raising=False)
    with pytest.raises(sb.ModelFileError, match="RingClassifier, a class of your own: import"):
        sb.load(path)


def test_a_structure_with_a_cycle_is_refused():
    model = RingClassifier(is_closed=True)
    with pytest.raises(ValueError, match="edges form a cycle"):
        model.learn_one({"a": 1, "b": 2}, "yes")
    assert model.n_rows == 0
