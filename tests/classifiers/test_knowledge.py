"""The user's own bins, ordered categories and class prior, and every way that they must travel."""

import copy
import math
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streambnc as sb
from streambnc import protocol
from streambnc.cli.main import run
from streambnc.export import query
from streambnc.sklearn import StreamBNCClassifier
from streambnc_connectors.monitoring.features import feature_figures
from tests.distributed.test_shards import learn_batch
from tests.streams import as_frame, build, by_rows, every_classifier, nominal_stream

SIZES = ["XS", "S", "M", "L", "XL"]
GRADES = [f"{letter}{sign}" for letter in "GFEDCBA" for sign in ("-", "", "+")]
KNOWLEDGE = {
    "bins": {"age": [18, 40, 65]},
    "ordinal": {"size": SIZES, "grade": GRADES},
    "class_prior": {0: 0.9, 1: 0.1},
    "required_edges": [("size", "age")],
    "forbidden_edges": [("age", "grade"), ("grade", "age")],
}
AGES = ["(-inf, 18]", "(18, 40]", "(40, 65]", "(65, inf)"]
PRIOR = {"a": 0.02, "b": 0.18, "c": 0.8}
kinds = pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])


def people(n_rows, seed=0):
    random = np.random.default_rng(seed)
    age, size, grade = random.integers(90, size=n_rows), *random.integers([[5], [21]], size=(2, n_rows))
    X = pd.DataFrame({"age": age, "size": np.take(SIZES, size), "grade": np.take(GRADES, grade)})
    odds = np.exp(age / 30 + size / 2 + grade / 5 - 4.5)
    return X, pd.Series((random.random(n_rows) < odds / (1 + odds)).astype(int))


def states(model):
    return {feature.name: feature.states for feature in protocol.summary_of(model).features}


def assert_knows(model):
    known = states(model)
    assert (known["age"], known["size"]) == (AGES, SIZES)
    runs = [[GRADES.index(end) for end in state.split(" to ")] for state in known["grade"]]
    assert [i for run in runs for i in range(run[0], run[-1] + 1)] == list(range(21)) and len(runs) == 8
    assert model.structure["age"][0] == "size" and "grade" not in model.structure["age"]
    assert "age" not in model.structure["grade"]
    X = people(2000, seed=9)[0]
    # Half of these people are of each class, so by Bayes' rule the prior undone gives a half again.
    undone = model.predict_proba_many(X).to_numpy() / [0.9, 0.1]
    assert (undone[:, 1] / undone.sum(axis=1)).mean() == pytest.approx(0.5, abs=0.06)


@kinds
def test_own_bins_are_all_that_a_model_sees_of_a_number(kind):
    (X, y), model = people(1500), build(kind, bins={"age": (18, 40, 65)})
    model.learn_many(X, y)
    model.restructure()
    assert states(model)["age"] == AGES
    answers = model.predict_proba_many(pd.DataFrame({"age": [-5, 18, 18.5, 40, 41, 65, 66, 1e9]}))[
        1
    ].to_numpy()
    assert (answers[::2] == answers[1::2]).all() and (np.diff(answers[::2]) > 0).all()


def test_own_bins_count_as_pandas_cuts():
    (X, y), own, cut = people(400), sb.TANClassifier(bins={"age": [18, 40, 65]}), sb.TANClassifier()
    bands = X.assign(age=pd.cut(X["age"], [-math.inf, 18, 40, 65, math.inf], labels=False))
    for model, rows in (own, X), (cut, bands):
        model.learn_many(rows, y)
        model.restructure()
    pd.testing.assert_frame_equal(own.predict_proba_many(X), cut.predict_proba_many(bands))


@kinds
@pytest.mark.parametrize("has_gaps", [False, True])
def test_ordered_categories_are_learned_as_their_ranks(kind, has_gaps):
    X, y = people(500)
    ranks = X.assign(size=X["size"].map(SIZES.index), grade=X["grade"].map(GRADES.index))
    if has_gaps:
        X.loc[3::7, "size"], ranks.loc[3::7, "size"] = None, np.nan
    in_frames, in_rows = (build(kind, ordinal=KNOWLEDGE["ordinal"]) for _ in range(2))
    expected = build(kind).predict_then_learn_many(ranks, y)
    pd.testing.assert_frame_equal(in_frames.predict_then_learn_many(X, y), expected)
    for row, label, right in zip(X.to_dict("records"), y, expected.to_dict("records"), strict=True):
        assert in_rows.predict_proba_one(row) == pytest.approx({c: p for c, p in right.items() if p})
        in_rows.learn_one(row, label)
    reasons = in_rows.explain_one({"size": "M", "age": 3}).reasons
    assert {reason.feature: reason.value for reason in reasons}["size"] == "M"


def test_levels_may_be_numbers_in_any_spelling_and_another_value_is_a_category():
    model = sb.NaiveBayesClassifier(ordinal={"doors": ["4", 2, "5more"]})
    with pytest.warns(UserWarning, match="does not list '5mor' for 'doors'.*did you mean '5more'"):
        model.learn_many(pd.DataFrame({"doors": ["2", "4", "5more", "5mor"] * 5}), list("abcd") * 5)
    for each in model, model.clone().merge(model):
        assert states(each)["doors"] == ["4", 2, "5more", "5mor"]
        assert [each.predict_one({"doors": v}) for v in (2, "2", 4.0, "5more", "5mor")] == list("aabcd")


@every_classifier
@pytest.mark.parametrize("smoothing", ["backoff", "laplace"])
def test_a_prior_is_bayes_rule_on_what_was_learned(kind, smoothing):
    rows, labels = nominal_stream(300, missing=0.05)
    plain, told = (
        build(kind, classes=list(PRIOR), smoothing=smoothing),
        build(kind, class_prior=PRIOR, smoothing=smoothing),
    )
    X = as_frame(rows)
    learned = plain.predict_then_learn_many(X, labels)
    assert told.predict_then_learn_many(X, labels)["c"].mean() > learned["c"].mean() + 0.1
    assert [each.structure for each in told.members] == [each.structure for each in plain.members]
    shares = (pd.Series(labels).value_counts().sort_index() + 1) / 303
    expected = plain.predict_proba_many(X) * pd.Series(PRIOR) / shares
    # Members are averaged, and the adaptive model's caution is mixed in, after the rule.
    is_mixed = kind in (sb.RandomKDBClassifier, sb.KDependenceForestClassifier, sb.AdaptiveKDBClassifier)
    found = told.predict_proba_many(X)
    assert np.abs(found - expected.div(expected.sum(axis=1), axis=0)).mean(axis=None) < (
        0.02 if is_mixed else 1e-9
    )
    np.testing.assert_allclose(told.predict_proba_many(pd.concat([X] * 20))[:300], found, atol=1e-9)
    for row, right in zip(rows[:5], found.to_dict("records"), strict=False):
        why = told.explain_one(row)
        assert told.predict_proba_one(row) == pytest.approx(right)
        log_odds = math.log(right[why.prediction] / right[why.against])
        assert why.base + sum(reason.log_odds for reason in why.reasons) == pytest.approx(log_odds, abs=1e-5)


@kinds
def test_a_prior_undoes_sampling_by_class(kind):
    X, y = people(9000)
    is_kept = (y == 0) | (np.arange(len(y)) % 12 == 0)
    X_used, y_used, (X, y) = X[is_kept], y[is_kept], people(3000, seed=1)
    plain, told = build(kind), build(kind, class_prior=y_used.value_counts().to_dict())
    losses = []
    for model in plain, told:
        model.learn_many(X, y)
        chances = model.predict_proba_many(X_used)[1]
        losses.append(-np.log(np.where(y_used, chances, 1 - chances)).mean())
    share = y_used.mean()
    assert chances.mean() == pytest.approx(share, rel=0.25)
    assert losses[1] < -share * math.log(share) - (1 - share) * math.log(1 - share) < losses[0]
    for given, is_met in ({}, y_used >= 0), ({"size": "XL"}, X_used["size"] == "XL"):
        answer = query(told, "class", given)
        assert answer[1] == pytest.approx(y_used[is_met].mean(), rel=0.25) and not answer.warning
    assert answer.rows == pytest.approx((X["size"] == "XL").sum())


def test_a_prior_leaves_the_reasons_of_a_sum_as_they_were():
    (rows, labels), prior = nominal_stream(300), {"a": 1, "b": 1000}
    labels = ["a" if label == "a" else "b" for label in labels]
    plain, told = (by_rows(sb.KDBClassifier(class_prior=p), rows, labels) for p in (None, prior))
    pd.testing.assert_frame_equal(*(model.explain_many(as_frame(rows), "a") for model in (plain, told)))


@kinds
@pytest.mark.parametrize(
    "way", ["file", "pickle", "merge", "merge of counts", "shards", "sklearn", "command"]
)
def test_knowledge_holds(kind, way, tmp_path):
    (X, y), model, path = people(1200), build(kind, **KNOWLEDGE), tmp_path / "model.sbnc"
    if way == "shards":
        learn_batch(model, pa.table(X.assign(**{"class": y})), is_whole=True, pilot=False)
    elif way == "sklearn":
        model = StreamBNCClassifier(model).set_params(classifier__k=2).fit(X, y).classifier_
    elif way == "command":
        X.assign(**{"class": y}).to_csv(source := tmp_path / "people.csv", index=False)
        settings = [
            f"--set={name}={pd.Series([each]).to_json(orient='records')[1:-1]}"
            for name, each in KNOWLEDGE.items()
        ]
        name = "kdb" if kind is sb.KDBClassifier else "adaptive"
        assert (
            run(["learn", str(source), "--target", "class", "--model", name, "--out", str(path), *settings])
            == 0
        )
        model = sb.load(path)
    else:
        other = copy.deepcopy(model)
        other.learn_many(X[:600], y[:600])
        other.save(path, replay=way != "merge of counts")
        other = pickle.loads(pickle.dumps(other)) if way == "pickle" else sb.load(path)
        model = model if "merge" in way else other
        model.learn_many(X[600:], y[600:])
        model = model.merge(other) if "merge" in way else model
    assert model.n_rows > 1100 and model.bins == KNOWLEDGE["bins"]
    assert_knows(model)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        sb.KDBClassifier(**KNOWLEDGE),
        sb.RandomKDBClassifier(n_models=2, seed=0, **KNOWLEDGE),
        sb.AdaptiveKDBClassifier(0, label_delay=0, **KNOWLEDGE),
        sb.SelectiveAnDEClassifier(smoothing="laplace", **KNOWLEDGE),
        sb.BayesianNetworkClassifier(**KNOWLEDGE | {"required_edges": [("age", "class")]}),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_export_gives_the_same_answers_over_the_same_states(model):
    from pgmpy.inference import VariableElimination

    X, y = people(800)
    model.learn_many(X, y)
    network = model.to_pgmpy()
    assert network.check_model() and network.states["age"][:4] == AGES and network.states["size"][:5] == SIZES
    for row in X[:3].to_dict("records"):
        answer = VariableElimination(network).query(["class"], model.to_evidence(row), show_progress=False)
        assert answer.values[1] == pytest.approx(model.predict_proba_one(row)[1], abs=1e-6)


@kinds
def test_questions_and_samples_speak_of_levels(kind):
    (X, y), model = people(3000), build(kind, ordinal=KNOWLEDGE["ordinal"], bins=KNOWLEDGE["bins"])
    model.learn_many(X, y)
    answer = query(model, "class", {"size": ("L", None), "grade": "B"})
    assert answer.given["size"] == "L to XL" and "B" in answer.given["grade"]
    assert query(model, "class", {"size": ("S", "L")}).rows == pytest.approx(X["size"].isin(SIZES[1:4]).sum())
    rows = model.sample(2000, seed=0)
    assert (set(rows["size"]), set(rows["grade"])) == (set(SIZES), set(GRADES))
    assert set(model.sample(200, {"grade": ("C", "B")}, seed=0)["grade"]) == {"C", "C+", "B-", "B"}
    assert set(model.feature_importances()) == set(X)
    with pytest.raises(sb.export.ExportError, match="XL"):
        query(model, "class", {"size": "XLL"})


@pytest.mark.slow
def test_the_example_on_diabetes(tmp_path, monkeypatch, capsys):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "diabetes.py"))
    model, printed, is_learned = example["model"], capsys.readouterr().out, ~example["is_tested"]
    assert set(model.required_edges) <= set(model.edges) and not set(model.forbidden_edges) & set(model.edges)
    (accuracy, loss), constant = (
        map(float, each) for each in re.findall(r"([\d.]+)%, log loss (.+)", printed)
    )
    assert accuracy > next(constant) + 15 and loss < next(constant) - 0.1
    bmi, is_fast = example["patients"]["bmi"][is_learned], example["course"][is_learned] == "fast"
    exported = VariableElimination(BIFReader("diabetes.bif").get_model())
    answers = re.findall(r"= ([\d.]+); (\d+) patients", printed)
    for (chance, n_rows), is_met, state in zip(
        answers, (bmi <= 25, bmi > 30), ("upto_25", "above_30"), strict=True
    ):
        assert int(n_rows) == is_met.sum() and float(chance) == pytest.approx(
            is_fast[is_met].mean(), abs=0.03
        )
        answer = exported.query(["course"], {"bmi": state}, show_progress=False)
        assert answer.get_value(course="fast") == pytest.approx(float(chance), abs=1e-3)
    assert {"course", *example["patients"]} <= {text.get_text() for text in model.draw().axes[0].texts}
    assert (tmp_path / "diabetes.png").read_bytes().startswith(b"\x89PNG")


def test_the_monitor_knows_ordered_categories():
    (X, y), model = people(600), sb.NaiveBayesClassifier(ordinal={"size": SIZES})
    model.learn_many(X[["size"]], y)
    (learned,), column = (
        protocol.marginals_of(model, 1).features,
        protocol.columns_of(model).read_frame(X).columns["size"],
    )
    assert feature_figures(learned, column, 600)["unseen_share"] == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("bins", {"agee": [1]}), ("ordinal", {"agee": ["a", "b"]}), ("forbidden_edges", [("size", "agee")])],
)
def test_a_misspelt_name_is_told_with_the_nearest(name, value):
    with pytest.warns(UserWarning, match=f"{name} names 'agee'.*did you mean 'age'"):
        sb.KDBClassifier(**{name: value}).learn_many(*people(20))


def test_bins_for_categories_are_told():
    with pytest.warns(UserWarning, match="bins names 'size', but its values are read as categories"):
        sb.KDBClassifier(bins={"size": [1]}).learn_many(*people(20))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        *(({"bins": {"a": cuts}}, "bins must be") for cuts in ([], [2, 1], [1, 1], [math.nan], "12", 5)),
        *(
            ({"ordinal": {"a": each}}, "ordinal must be")
            for each in ("SML", ["S", "S"], {"S", "M"}, [None, 1])
        ),
        *(({"class_prior": prior}, "class_prior must be") for prior in ([0.5, 0.5], {"a": 0, "b": 1})),
        ({"bins": {"a": [1]}, "nominal_attributes": ["a"]}, "'a' cannot be in both"),
        ({"bins": {"a": [1]}, "ordinal": {"a": [1, 2]}}, "'a' cannot be in both"),
        ({"class_prior": {"a": 1, "b": 1}, "classes": ["a", "c"]}, "but the classes are"),
    ],
)
def test_bad_knowledge_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        sb.KDBClassifier(**parameters)


def test_a_prior_must_cover_every_class_and_agree_in_a_merge():
    model = sb.KDBClassifier(class_prior={"fraud": 1, "honest": 49})
    model.learn_one({"a": 1}, "fraud")
    assert model.predict_proba_one({}) == pytest.approx({"fraud": 0.02, "honest": 0.98})
    model.classes = None
    with pytest.raises(
        sb.DataError, match="'Honest' is not one of the classes that are allowed: 'fraud', 'honest'"
    ):
        model.learn_one({"a": 1}, "Honest")
    with pytest.raises(ValueError, match="class_prior has"):
        model.classes = ["fraud", "honest", "other"]
    with pytest.raises(sb.MergeError, match="differ in class_prior"):
        model.merge(model.clone({"class_prior": {"fraud": 1, "honest": 1}}))
