"""What an exported network holds: its graph, names, states and tables."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteBayesianEstimator

import streambnc as sb
from streambnc.export import ExportError, query, write
from tests.export.cases import MODELS, ask, assert_sound, both_smoothings, learn, near, stream, trained


@pytest.mark.parametrize("kind", ["nb", "tan", "kdb", "skdb", "adaptive"])
def test_the_plain_graph_is_the_structure(kind):
    model = trained(kind)
    network = model.to_pgmpy("risk", plain=True)
    assert_sound(network)
    expected = {(p, child) for child, parents in model.structure.items() for p in ("risk", *parents)}
    assert set(network.edges) == expected


def test_a_general_network_keeps_the_edges_of_its_class():
    model = trained("bn-parents")
    assert set(model.to_pgmpy().edges) == set(model.edges)
    assert set(model.to_pgmpy().nodes) == {"class", *stream(1)[0][0]}


@pytest.mark.parametrize("kind", ["kdb", "bn-parents"])
def test_laplace_tables_are_those_that_pgmpy_fits(kind):
    rows = stream(200)
    model = learn(MODELS[kind](smoothing="laplace"), rows)
    model.restructure()
    ours = model.to_pgmpy()
    data = pd.DataFrame([model.to_evidence(x) | {"class": y} for x, y in rows]).astype("category")
    theirs = DiscreteBayesianNetwork(ours.edges)
    theirs.add_nodes_from(ours.nodes)
    theirs.fit(data, estimator=DiscreteBayesianEstimator(prior_type="dirichlet", pseudo_counts=1, n_jobs=1))
    for cpd in ours.cpds:
        assert cpd.to_factor().__eq__(theirs.get_cpds(cpd.variable).to_factor(), atol=1e-12)


@both_smoothings
@pytest.mark.parametrize("n", ["aode", "a2de"])
def test_the_latent_network_is_the_mean_of_the_members_joints(n, smoothing):
    network = trained(n, smoothing).to_pgmpy()
    ensemble = trained(f"{n}-mean", smoothing).to_pgmpy(plain=True)
    assert network.latents == {"superparent"}
    for x, y in stream(2, seed=3):
        states = trained(n, smoothing).to_evidence(x) | {"class": y}
        mean = sum(weight * member.get_state_probability(states) for member, weight in ensemble)
        assert network.get_state_probability(states) == pytest.approx(mean, rel=1e-12)


def test_states_are_readable():
    model = trained("kdb")
    states = model.to_pgmpy().states
    assert states["class"] == ["low", "mid", "top"]
    assert sorted(states["job"]) == ["clerk", "cook", "pilot"]
    assert list(map(repr, states["grade"] + states["owner"])) == ["1", "2", "2.5", "False", "True"]
    for age in (-1e9, 20, 37, 45.5, 1e9):
        low, high = map(float, model.to_evidence({"age": age})["age"][1:-1].split(", "))
        assert low < age <= high


def test_evidence_leaves_out_what_is_missing_to_the_model():
    x = {"age": float("nan"), "job": "unheard of", "owner": None, "grade": np.float32(2.4), "ghost": 1}
    assert trained("kdb").to_evidence(x) == {"grade": 2.5}
    with pytest.raises(sb.DataError, match="'job'"):
        trained("kdb").to_evidence({"job": ["a", "list"]})


def test_a_new_value_adds_a_state():
    model = learn(sb.KDBClassifier(), [({"port": "ab"[i % 2]}, "AB"[i % 3 == 0]) for i in range(500)])
    model.learn_one({"port": "c"}, "A")
    assert model.to_pgmpy().states["port"] == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["kdb", "aode", "rkdb", "adaptive"])
def test_names_values_and_labels_keep_their_types(kind):
    values = [-3, 7, 10**12, "(missing)", "07", ("a", 1)]
    rows = [
        ({0: values[i % 6], ("t", 1): i % 2, "superparent": "x", "factor_1": i % 4}, 5 + i % 3 // 2 * 35)
        for i in range(60)
    ]
    model = learn(MODELS[kind](nominal_attributes=[0]), rows)
    network = model.to_pgmpy()
    assert network.states["class"] == [5, 40]
    assert network.states[0][:6] == values
    for x, _ in [*rows[:6], ({}, None)]:
        if x or kind != "aode":
            assert ask(network, "class", model.to_evidence(x)) == near(model.predict_proba_one(x))


def test_a_column_of_numbers_and_words_has_both():
    rows = [({"a": "few" if i % 4 == 0 else i / 3}, i % 4 < 2) for i in range(100)]
    model = learn(sb.NaiveBayesClassifier(), rows)
    network = model.to_pgmpy()
    assert len(network.states["a"]) == 9
    for x, _ in rows[:2]:
        assert ask(network, "class", model.to_evidence(x)) == near(model.predict_proba_one(x))


def test_the_target_cannot_take_a_features_name():
    with pytest.raises(ExportError, match="'age'; choose another target"):
        trained("kdb").to_pgmpy("age")
    model = learn(sb.NaiveBayesClassifier(), [({"class": "first"}, True), ({"class": "third"}, False)])
    evidence = model.to_evidence({"class": "first"})
    assert ask(model.to_pgmpy("survived"), "survived", evidence) == near({False: 1 / 3, True: 2 / 3})


def test_an_empty_model_is_refused():
    with pytest.raises(ExportError, match="no rows"):
        sb.KDBClassifier().to_pgmpy()


@pytest.mark.parametrize("kind", ["kdb", "adaptive"])
def test_exporting_changes_nothing(kind):
    model = learn(MODELS[kind](), stream(50))
    before = pickle.dumps(model)
    model.to_pgmpy()
    model.to_evidence({"job": "new", "age": 3})
    query(model, "job", {"age": 3})
    assert pickle.dumps(model) == before


def id_columns(n_rows, n_values):
    columns = {name: [f"{name}{i % n_values}" for i in range(n_rows)] for name in ("user", "order", "visit")}
    return pd.DataFrame(columns), pd.Series(np.arange(n_rows) % 2)


@pytest.mark.slow
def test_unique_ids_export_within_the_limit():
    ids, y = id_columns(20_000, 20_000)
    model = sb.KDBClassifier(k=3)
    model.learn_many(ids, y)
    x = ids.iloc[1].to_dict()
    assert ask(model.to_pgmpy(max_size=8), "class", model.to_evidence(x)) == near(model.predict_proba_one(x))


@pytest.mark.parametrize("kind", ["kdb", "a2de", "rkdb"])
def test_a_table_too_large_is_refused_by_name_before_it_is_made(kind, tmp_path):
    ids, y = id_columns(2000, 500)
    model = MODELS[kind]()
    model.learn_many(ids, y)
    model.restructure()
    tracemalloc.start()
    try:
        for export in (model.to_pgmpy, lambda: write(model, tmp_path / "net.bif")):
            with pytest.raises(ExportError, match=r"[\d,]+ cells.*'(user|order|visit)' \([\d,]+ states\)"):
                export()
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
    assert not list(tmp_path.iterdir())
    x = ids.iloc[1].to_dict()
    assert query(model, "class", x) == near(model.predict_proba_one(x))


def test_the_size_limit_is_the_tables_size():
    size = sum(cpd.values.nbytes for cpd in trained("kdb").to_pgmpy().cpds) / 2**20
    trained("kdb").to_pgmpy(max_size=size)
    for limit in (size * 0.99, 0, float("nan"), "1"):
        with pytest.raises(ExportError, match="max_size"):
            trained("kdb").to_pgmpy(max_size=limit)
