"""pgmpy's inference on an export gives the model's own predictions."""

import pickle
import warnings

import pytest
from pgmpy.models import DiscreteBayesianNetwork

import streambnc as sb
from streambnc.export import Ensemble, query
from tests.export.cases import (
    MODELS,
    as_dict,
    ask,
    assert_sound,
    both_smoothings,
    every_model,
    learn,
    near,
    stream,
    trained,
    trained_wide,
    wide_rows,
)

AVERAGING = ["rkdb", "kdf", "aode-mean", "a2de-mean"]
ONE_OF_EACH_FORM = ["kdb", "aode", "aode-mean", "adaptive"]


def assert_exact(model, rows):
    network = model.to_pgmpy()
    assert_sound(network)
    for x, _ in rows:
        assert ask(network, "class", model.to_evidence(x)) == near(model.predict_proba_one(x))


@every_model
@both_smoothings
def test_variable_elimination_gives_the_posterior(kind, smoothing):
    model = trained(kind, smoothing)
    assert isinstance(model.to_pgmpy(), Ensemble if kind == "aode-vote" else DiscreteBayesianNetwork)
    assert_exact(model, stream(10, seed=1))


def test_maximum_likelihood_tables_are_exact_too():
    assert_exact(trained("bn-parents", "mle"), stream(10, seed=1))


@pytest.mark.parametrize("kind", ONE_OF_EACH_FORM)
@pytest.mark.parametrize("forgetting", [{"half_life": 40}, {"window": 60}], ids=["half_life", "window"])
def test_forgotten_counts_are_exported_as_they_are_scored(kind, forgetting):
    assert_exact(learn(MODELS[kind](**forgetting), stream(150)), stream(3, seed=1))


@pytest.mark.parametrize("kind", [*AVERAGING, "aode-vote"])
@both_smoothings
def test_weighted_members_give_the_posterior(kind, smoothing):
    model = trained(kind, smoothing)
    ensemble = model.to_pgmpy(plain=True)
    assert_sound(ensemble)
    assert len(ensemble) == len(model.members)
    assert sum(weight for _, weight in ensemble) == pytest.approx(1)
    for x, _ in stream(3, seed=1):
        evidence = model.to_evidence(x, plain=True)
        assert ask(ensemble, "class", evidence) == near(model.predict_proba_one(x))
        assert as_dict(ensemble.query(["class"], evidence)) == near(model.predict_proba_one(x))


@pytest.mark.parametrize("kind", ["adaptive", *AVERAGING])
@both_smoothings
def test_a_conditional_network_is_exact_whatever_is_missing(kind, smoothing):
    x = stream(1, seed=2)[0][0]
    rows = [{}, {"job": "cook"}, x | {"age": None, "job": "unheard of"}, x | {"grade": 70, "ghost": 1}]
    assert_exact(trained(kind, smoothing), [(row, None) for row in rows])


def test_a_plain_network_sums_out_a_missing_parent_where_the_model_backs_off():
    model = trained("tan")
    network = model.to_pgmpy()
    x = stream(1, seed=2)[0][0]
    parents = {parent for family in model.structure.values() for parent in family}
    for name in x:
        row = x | {name: None}
        is_same = ask(network, "class", model.to_evidence(row)) == near(model.predict_proba_one(row))
        assert is_same == (name not in parents)


@pytest.mark.parametrize("kind", ["adaptive", "rkdb"])
def test_a_conditional_network_warns_of_evidence_without_its_factors(kind):
    model = trained(kind)
    network = pickle.loads(pickle.dumps(model.to_pgmpy()))
    with pytest.warns(UserWarning, match="conditional network.*plain=True") as caught:
        ask(network, "class", {"job": "cook"})
    assert caught[0].filename.endswith("cases.py")
    with warnings.catch_warnings(action="error"):
        ask(network, "class", model.to_evidence({"job": "cook"}))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nb", "kdb"])
def test_a_wide_model_does_not_underflow_in_pgmpy(kind):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_exact(trained_wide(kind), [*wide_rows(1), *wide_rows(1, seed=1)])


def test_a_wide_adaptive_model_does_not_underflow_in_pgmpy():
    rows = [({name: value % 3 for name, value in x.items()}, y) for x, y in wide_rows(41, n_features=120)]
    model = learn(sb.AdaptiveKDBClassifier(seed=1), rows[:-1])
    assert len(model._engine.current().index.terms) > 120
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_exact(model, rows[-1:])


def test_evidence_that_pgmpy_would_underflow_on_is_announced():
    with pytest.warns(RuntimeWarning, match="underflow") as caught:
        trained_wide("nb").to_evidence(wide_rows(1, seed=1)[0][0], plain=True)
    assert caught[0].filename == __file__

    # Half of the features all but rule out one class, and half the other, which no scaling can mend.
    model, names = sb.NaiveBayesClassifier(), [f"f{j}" for j in range(1000)]
    for y in (0, 1):
        model.learn_one(dict.fromkeys(names, y), y, w=1000)
    x = {name: j % 2 for j, name in enumerate(names[:-1])}
    assert query(model, "class", x) == near({0: 1001 / 1002, 1: 1 / 1002})
    model = sb.NaiveBayesClassifier()
    for y in (0, 1):
        model.learn_one(dict.fromkeys(names, y), y, w=1e20)
    with pytest.warns(RuntimeWarning, match="underflow"):
        model.to_evidence(x)


@pytest.mark.slow
def test_an_ensemble_too_wide_for_one_network_gives_its_members():
    model = trained_wide("rkdb", k=0, n_models=6)
    ensemble, x = model.to_pgmpy(), wide_rows(1, seed=1)[0][0]
    assert as_dict(ensemble.query(["class"], model.to_evidence(x))) == near(model.predict_proba_one(x))


@pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")
@pytest.mark.parametrize("kind", ["kdb", "aode", "aode-mean"])
@both_smoothings
def test_rare_values_keep_their_mass(kind, smoothing):
    rows = [({"id": f"{i % 7 if i % 2 else i:0300}", "a": i % 3}, i % 5 == 0) for i in range(900)]
    model = learn(MODELS[kind](smoothing=smoothing, max_size=0.25), rows)
    plain = model.to_pgmpy(plain=True)
    assert_sound(plain)
    assert ask(plain, "id", {})["(rare values)"] > 0.01
    assert query(model, "id", {"a": 1}) == near(ask(plain, "id", {"a": 1}))
    assert query(model, "a", {"id": "new"}) == near(ask(plain, "a", {"id": "(rare values)"}))
    assert model.to_evidence({"id": "new", "a": 1}, plain=True) == {"a": 1}
    assert_exact(model, rows[1:6:2])


@every_model
@pytest.mark.parametrize("x", [{}, {"a": "only"}, {"a": 1.5, "b": None}], ids=["none", "one", "gap"])
def test_the_smallest_models_export(kind, x):
    if kind == "bn-parents":
        x = x | {"age": 1}
    model = learn(MODELS[kind](smoothing="laplace"), [(x, "yes")])
    assert_exact(model, [(x, None)])
    assert_exact(learn(model, [(x, "no"), (x, "no")]), [(x, None)])


@pytest.mark.parametrize("kind", ["kdb", "rkdb", "aode", "adaptive"])
def test_real_data(data_dir, kind):
    import pandas as pd

    frame = pd.read_csv(data_dir / "uci" / "german-credit.csv.gz")
    X, y = frame.drop(columns="class"), frame["class"]
    model = MODELS[kind]()
    model.learn_many(X, y)
    assert_exact(model, [(x, None) for x in X.head(3).to_dict("records")])
