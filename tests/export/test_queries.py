"""Questions about any variable, against pgmpy's answers on the plain networks."""

import math

import pytest
from pgmpy.inference import VariableElimination

import streambnc as sb
from streambnc.export import ExportError, query
from tests.export.cases import (
    as_dict,
    ask,
    both_smoothings,
    every_model,
    learn,
    members,
    near,
    softmax,
    stream,
    trained,
    trained_wide,
    wide_rows,
)

QUESTIONS = [
    ("class", {}),
    ("class", {"debt": 3.2, "owner": True}),
    ("age", {}),
    ("age", {"class": "top", "job": "cook"}),
    ("job", {"age": 37, "grade": 2}),
]


@every_model
@both_smoothings
def test_any_variable_given_any_others(kind, smoothing):
    model = trained(kind, smoothing)
    network = model.to_pgmpy(plain=True)
    for variable, given in QUESTIONS:
        if variable in members(network)[0]:
            evidence = model.to_evidence(given, plain=True) | {k: v for k, v in given.items() if k == "class"}
            assert query(model, variable, given, plain=True) == near(ask(network, variable, evidence))


@every_model
def test_the_class_of_a_whole_row_is_the_prediction(kind):
    for x, _ in stream(5, seed=1):
        assert query(trained(kind), "class", x) == near(trained(kind).predict_proba_one(x))


def test_a_case_worked_out_on_paper():
    rows = [({"sky": "sun", "wind": "calm"}, "go"), ({"sky": "sun", "wind": "gale"}, "go")]
    model = learn(sb.NaiveBayesClassifier(), [*rows, ({"sky": "rain", "wind": "gale"}, "stay")])
    go, stay = 3 / 5 * 2 / 4, 2 / 5 * 2 / 3
    sun = (go * 3 / 4 + stay * 1 / 3) / (go + stay)
    assert query(model, "sky", {"wind": "gale", "plan": None}, target="plan") == near(
        {"sun": sun, "rain": 1 - sun}
    )


def test_a_voting_ensemble_votes_only_on_a_whole_row():
    assert query(trained("aode-vote"), "class") == near(query(trained("aode-mean"), "class"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nb", "kdb"])
def test_a_wide_model_does_not_underflow(kind):
    model, x = trained_wide(kind), wide_rows(1, seed=1)[0][0]
    assert query(model, "class", x) == near(model.predict_proba_one(x))

    network, rest = model.to_pgmpy(plain=True), {name: value for name, value in x.items() if name != "f7"}
    with pytest.warns(RuntimeWarning, match="underflow"):
        evidence = model.to_evidence(rest, plain=True) | {"class": "a"}
    family = [cpd for cpd in network.cpds if "f7" in cpd.variables]
    logs = {
        state: sum(
            math.log(cpd.get_value(**{name: evidence.get(name, state) for name in cpd.variables}))
            for cpd in family
        )
        for state in network.states["f7"]
    }
    assert query(model, "f7", rest | {"class": "a"}) == near(softmax(logs))


def test_joint_averaging_does_not_underflow():
    model, names = sb.AnDEClassifier(), [f"f{j}" for j in range(41)]
    for y in (0, 1):
        model.learn_one(dict.fromkeys(names, y), y, w=1e12 * (1 + y))
    x = {name: j % 2 for j, name in enumerate(names)}
    assert query(model, "class", x) == pytest.approx(model.predict_proba_one(x), rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("variable", "given", "message"),
    [
        ("jbo", {}, "no variable 'jbo'; did you mean 'job'"),
        ("class", {"AGE": 3}, "no variable 'AGE'; did you mean 'age'"),
        ("class", {"zzz": None}, "no variable 'zzz'; it has 'class', 'age'"),
        ("class", {"job": "pilto"}, "'job' has no value 'pilto'; did you mean 'pilot'"),
        ("class", {"job": 3}, "'job' has no value 3; it has"),
        ("age", {"class": "mdi"}, "'class' has no value 'mdi'; did you mean 'mid'"),
        ("class", {"age": "old"}, "'age' is a number, and 'old' is not"),
        ("age", {"age": 3}, "'age' is both asked about and given"),
    ],
)
def test_a_slip_is_refused(variable, given, message):
    with pytest.raises(ExportError, match=message):
        query(trained("kdb"), variable, given)


def test_a_computation_too_large_is_refused_by_name():
    with pytest.raises(ExportError, match=r"over the max_size of 0.0001.*'class' \(3 states\)"):
        query(trained("kdb"), "class", {"grade": 1, "owner": True}, max_size=1e-4)


def test_a_feature_that_the_model_left_out():
    rows = [
        ({"signal": i % 2, "noise": i * 7 % 5, "hum": i // 2 % 3}, i % 2 ^ (i % 11 == 0)) for i in range(600)
    ]
    model = learn(sb.SelectiveKDBClassifier(k=1), rows)
    assert list(model.structure) == ["signal"]
    assert model.to_evidence(rows[0][0]) == {"signal": 0}
    assert query(model, "class", rows[0][0]) == query(model, "class", {"signal": 0})
    with pytest.raises(ExportError, match="left 'noise' out"):
        query(model, "noise")


def test_an_ensemble_answers_about_several_variables():
    ensemble, variables, evidence = trained("rkdb").to_pgmpy(plain=True), ["owner", "age"], {"job": "cook"}
    answer = ensemble.query(variables, evidence)
    expected = sum(
        w * VariableElimination(member).query(variables, evidence).values for member, w in ensemble
    )
    assert answer.variables == variables
    assert answer.values == near(expected)


def test_a_voting_ensemble_votes_only_on_the_class():
    votes, means = trained("aode-vote").to_pgmpy(), trained("aode-mean").to_pgmpy(plain=True)
    assert as_dict(votes.query("job")) == near(ask(means, "job", {}))
    assert as_dict(votes.query(["class"])) == {"low": 1, "mid": 0, "top": 0}


@pytest.mark.parametrize(
    ("variables", "evidence", "message"),
    [
        (["clas"], {}, "did you mean 'class'"),
        (["class"], {"age": 3}, "'age' has no state 3"),
        (["job"], {"job": "cook"}, "not in its evidence"),
        ([], {}, "one or more"),
    ],
)
def test_an_ensemble_refuses_a_slip(variables, evidence, message):
    with pytest.raises(ExportError, match=message):
        trained("aode-vote").to_pgmpy().query(variables, evidence)
