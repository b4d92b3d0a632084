import logging
import os
import pickle
import subprocess
import sys
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy import config, parameter_estimator, structure_score
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy import stats

import streambnc as sb
from streambnc.structure.general.scores import Score, independence_p_value
from streambnc.structure.sampled_rows import Rows
from streambnc.structure.statistics import Sample
from tests.streams import assert_same_model, by_chunks, by_rows, nominal_stream

SEARCHES = ["hill_climb", "pc", "exhaustive"]
# Parents first. The class has two parents, a child that it shares with c, and a grandchild.
PARENTS = {"a": [], "b": [], "c": [], "class": ["a", "b"], "d": ["class", "c"], "e": ["d"]}
EDGES = sorted((parent, child) for child, parents in PARENTS.items() for parent in parents)
PGMPY_SCORES = {"bic": structure_score.BIC, "bdeu": structure_score.BDeu, "k2": structure_score.K2}


def sample(n_rows, columns=PARENTS):
    """Each variable has three states, and copies one of its parents more often than not."""
    rng, data = np.random.default_rng(0), {}
    for name, parents in PARENTS.items():
        choices = [rng.integers(3, size=n_rows), *(data[parent] for parent in parents)]
        data[name] = np.choose(rng.integers(len(choices), size=n_rows), choices)
    return pd.DataFrame(data)[list(columns)]


def fitted(data, search="hill_climb", **parameters):
    model = sb.BayesianNetworkClassifier(search, **parameters)
    model.learn_many(data.drop(columns="class"), data["class"])
    return model


def restructured(data, search="hill_climb", **parameters):
    model = fitted(data, search, **parameters)
    model.restructure()
    return model


def rows_of(data, weights=None):
    """Its first column takes the place of the class."""
    table = data.fillna(-1).to_numpy(int).T
    weights = np.ones(len(data)) if weights is None else np.asarray(weights, float)
    return Rows.of(Sample(table[1:], table[0], weights), range(len(table) - 1))


@pytest.mark.parametrize(("search", "score"), [("hill_climb", "bic"), ("hill_climb", "bdeu"), ("pc", "bic")])
def test_a_known_network_is_recovered_from_50_000_samples(search, score):
    # Its colliders leave no edge free to turn, so the directions must be right too.
    model = fitted(sample(50_000), search, score=score)
    assert model.edges == EDGES
    model.restructure()
    assert model.edges == EDGES


@pytest.mark.parametrize("name", PGMPY_SCORES)
def test_scores_are_pgmpys_less_that_of_no_parents(name):
    data = sample(1000)
    theirs = PGMPY_SCORES[name](data.astype("category"))
    distinct = data.value_counts().reset_index()
    for rows in rows_of(data), rows_of(distinct.drop(columns="count"), distinct["count"]):
        for parents in (0,), (3, 2), (0, 1, 5):
            gain = theirs.local_score("d", tuple(data.columns[list(parents)])) - theirs.local_score("d", ())
            assert Score(rows, name, 0.0).of_family(4, parents) == pytest.approx(gain, abs=1e-5)


def test_a_family_is_judged_on_the_rows_that_have_it():
    data = sample(500, ["c", "d", "e"])
    holed = data.mask(np.random.default_rng(1).random(data.shape) < 0.2)
    with_holes, without = rows_of(holed), rows_of(holed.dropna(subset=["d", "e"]))
    assert Score(with_holes, "bic", 0).of_family(2, [1]) == Score(without, "bic", 0).of_family(2, [1])
    assert independence_p_value(with_holes, 1, 2, ()) == independence_p_value(without, 1, 2, ())


def test_the_chi_squared_test_is_scipys_summed_over_contexts():
    data = sample(80)
    for given in [], ["d"], ["d", "a"]:
        contexts = [part for _, part in data.groupby(given)] if given else [data]
        tests = [stats.chi2_contingency(pd.crosstab(p["class"], p["e"]), correction=False) for p in contexts]
        expected = stats.chi2.sf(sum(test.statistic for test in tests), sum(test.dof for test in tests))
        columns = [data.columns.get_loc(name) for name in given]
        assert independence_p_value(rows_of(data), 3, 5, columns) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_exhaustive_search_finds_the_best_of_all_graphs():
    data = sample(400, ["a", "b", "class", "d"])
    from pgmpy.estimators import ExhaustiveSearch

    graphs = list(ExhaustiveSearch(data.astype("category"), "k2").all_dags())
    assert len(graphs) == 543
    for name, kind in PGMPY_SCORES.items():
        theirs, found = (
            kind(data.astype("category")),
            nx.DiGraph(restructured(data, "exhaustive", score=name).edges),
        )
        found.add_nodes_from(data)
        assert theirs.score(found) == pytest.approx(max(map(theirs.score, graphs)), abs=0.01)


@pytest.mark.parametrize("smoothing", ["laplace", "mle"])
def test_posteriors_are_those_of_pgmpy_fitted_to_the_same_graph(smoothing):
    data = sample(2000)
    model = fitted(data, smoothing=smoothing, required_edges=EDGES, edge_prior=-1e6)
    assert model.edges == EDGES
    bayesian = parameter_estimator.DiscreteBayesianEstimator(prior_type="dirichlet", pseudo_counts=1)
    network = DiscreteBayesianNetwork(EDGES)
    network.fit(data, estimator=bayesian if smoothing == "laplace" else parameter_estimator.DiscreteMLE())
    for row in data.drop(columns="class")[:8].to_dict("records"):
        expected = VariableElimination(network).query(["class"], row, show_progress=False).values
        assert list(model.predict_proba_one(row).values()) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("search", SEARCHES)
def test_required_and_forbidden_edges_and_the_limit_on_parents_hold(search):
    data = sample(1500, ["a", "b", "class", "d", "e"])
    required, forbidden = [("e", "a"), ("d", "y"), ("unseen", "a")], [("d", "e"), ("e", "d"), ("y", "b")]
    for n_rows in 20, 1500:
        parameters = {"required_edges": required, "forbidden_edges": forbidden, "target": "y"}
        edges = fitted(data[:n_rows], search, **parameters).edges
        assert set(required[:2]) <= set(edges)
        assert not set(forbidden) & set(edges)
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edges))
    children = [child for _, child in restructured(data, search, max_parents=1).edges]
    assert len(children) == len(set(children)) >= 3


@pytest.mark.parametrize("search", ["hill_climb", "exhaustive"])
def test_the_prior_makes_the_graph_sparser_or_denser(search):
    data = sample(1000, ["a", "b", "class", "d"])
    assert [len(restructured(data, search, edge_prior=prior).edges) for prior in (-1e4, 0, 1e4)] == [0, 3, 6]


def test_features_beyond_the_search_have_no_edges():
    model = restructured(sample(2000), max_features=3)
    assert {name for edge in model.edges for name in edge} == {"a", "b", "class", "d"}
    assert set(model.structure) == set("abcde")


def test_pc_keeps_the_class_joined_when_rows_are_too_few_for_its_tests():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=120)
    data = pd.DataFrame(
        {name: labels * 4 + rng.integers(8, size=120) for name in "abcde"} | {"class": labels}
    )
    assert restructured(data, "pc").edges == [("class", name) for name in "abcde"]


def test_exhaustive_search_refuses_a_sixth_variable_and_stays_as_it_was():
    data = sample(30)
    model = fitted(data.drop(columns="e"), "exhaustive")
    before = pickle.dumps(model)
    with pytest.raises(sb.DataError, match=r"at most 5 variables.*'e'"):
        model.learn_one({"a": 1, "e": 2}, 0)
    with pytest.raises(sb.DataError, match=r"at most 5 variables.*'e'"):
        model.learn_many(data.drop(columns="class"), data["class"])
    with pytest.raises(sb.MergeError, match="at most 5 variables"):
        model.merge(fitted(data[["e", "class"]], "exhaustive"))
    assert pickle.dumps(model) == before
    model.learn_one({"a": 1, "e": None}, 0)
    model.learn_many(data[["a"]].assign(e=np.nan), data["class"])
    assert model.n_rows == 61


@pytest.mark.parametrize("search", SEARCHES)
def test_neither_chunks_nor_key_order_nor_saving_matter(search, tmp_path):
    rows, labels = nominal_stream(400, missing=0.1, n_features=4)
    model = sb.BayesianNetworkClassifier(search, forbidden_edges=[["f1", "f0"]], required_edges=())
    by_chunks(model.clone(), rows[:150], labels[:150], 37).save(tmp_path / "model")
    resumed = by_chunks(sb.load(tmp_path / "model"), rows[150:], labels[150:], 250)
    by_rows(model, [dict(reversed(row.items())) for row in rows], labels)
    assert_same_model(resumed, model, rows[:10])
    assert resumed.edges == model.edges


TIED = """
import sys, streambnc as sb
assert sb.BayesianNetworkClassifier and "pgmpy" not in sys.modules
for search in "hill_climb", "pc":
    model = sb.BayesianNetworkClassifier(search)
    for i in range(140):
        model.learn_one({name: (i + (i % 7 == j)) % 2 for j, name in enumerate("vwxyz")}, i % 2)
    print(model.edges)
"""


@pytest.mark.slow
def test_ties_fall_the_same_way_under_another_hash_seed(capsys):
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    theirs = subprocess.run([sys.executable, "-c", TIED], env=environment, capture_output=True, text=True)
    exec(TIED.replace("assert", "#"), {})
    assert (theirs.stdout, theirs.stderr) == (capsys.readouterr().out, "")


@pytest.mark.parametrize("search", ["hill_climb", "pc"])
def test_searches_are_quiet_and_leave_global_state_alone(search, capfd, caplog):
    data, settings, random_state = sample(300), dict(vars(config)), pickle.dumps(np.random.get_state())
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.WARNING):
        restructured(data, search)
    assert (tuple(capfd.readouterr()), caplog.text) == (("", ""), "")
    assert (vars(config), pickle.dumps(np.random.get_state())) == (settings, random_state)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"search": "annealing"}, "search must be"),
        ({"required_edges": ("a", "b")}, "pairs"),
        ({"required_edges": [("a", "b"), ("b", "a")]}, "cycle"),
        ({"required_edges": [("a", "a")]}, "cycle"),
        ({"required_edges": [("a", "b")], "forbidden_edges": [["a", "b"]]}, "both"),
    ],
)
def test_bad_parameters_are_explained(bad, message):
    with pytest.raises(ValueError, match=message):
        sb.BayesianNetworkClassifier(**bad)
