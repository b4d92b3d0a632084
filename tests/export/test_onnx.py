"""ONNX Runtime, given raw columns, against predict_proba_many."""

import json
import math
import re
import shutil
import subprocess
import unicodedata
from datetime import UTC, datetime
from fractions import Fraction
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from river import datasets

import streambnc as sb
from streambnc import protocol
from streambnc.export import ExportError, write
from streambnc.export.onnx import terms
from streambnc.values.reading import Reading
from tests.connectors.processes import ROOT, need
from tests.export.cases import MODELS, both_smoothings, every_model, stream

pytestmark = pytest.mark.filterwarnings("ignore::streambnc.errors.DataWarning")


def with_gaps(X, share=0.15):
    return X.mask(np.random.default_rng(0).random(X.shape) < share)


@cache
def loans():
    rows = stream(500)
    X = pd.DataFrame([x for x, _ in rows]).astype({"owner": object})
    X.loc[[3, 450], "job"], X.loc[460:470, "job"] = "astronaut", "poet"
    return with_gaps(X), pd.Series([y for _, y in rows])


@cache
def payments():
    """A log whose columns of ids are nearly all rare values."""
    random = np.random.default_rng(1)
    user, shop = random.integers(150, size=700), random.zipf(1.5, 700) % 60
    amount = random.lognormal(3 + user % 3, 1).round(2)
    X = pd.DataFrame({"email": [f"user{u}@example.org" for u in user], "shop_id": shop, "amount": amount})
    X["country"] = random.choice(["FR", "DE", "NA", "JP"], 700)
    return with_gaps(X, 0.05), pd.Series((user % 5 == 0) ^ (shop % 7 == 2) ^ (amount > 300))


@cache
def phishing():
    rows = list(datasets.Phishing().take(500))
    X = pd.DataFrame([x for x, _ in rows]).iloc[:, :6]
    return with_gaps(X, 0.1), pd.Series([int(y) for _, y in rows])


def session_of(model, path):
    write(model, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def run(session, X):
    def fed(column, kind):
        if kind == "tensor(double)":
            return np.array([math.nan if pd.isna(v) else v for v in column], float)
        return np.array(["" if pd.isna(v) else str(v) for v in column], object)

    feeds = {each.name: fed(X[each.name], each.type)[:, None] for each in session.get_inputs()}
    return session.run(["label", "probabilities"], feeds)


def assert_agrees(model, X, path):
    labels, probabilities = run(session := session_of(model, path), X)
    expected = model.predict_proba_many(X)
    np.testing.assert_allclose(probabilities, expected.to_numpy(), rtol=0, atol=1e-6)
    is_clear = np.diff(np.sort(probabilities)[:, -2:]).ravel() > 1e-6
    assert labels[is_clear].tolist() == expected.idxmax(axis=1)[is_clear].tolist()
    return session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def all_listed(monkeypatch):
    monkeypatch.setattr(terms, "_SPARE_CELLS", -(10**9))


def learned(model, X, y):
    model.learn_many(X, y)
    return model


@pytest.mark.parametrize("table", [loans, payments, phishing])
@every_model
def test_every_classifier_agrees(kind, table, path):
    X, y = table()
    if kind == "bn-parents" and table is not loans:
        model = sb.BayesianNetworkClassifier(required_edges=[(name, "class") for name in X.columns[:2]])
    else:
        model = MODELS[kind]()
    assert_agrees(learned(model, X[:-100], y[:-100]), X, path)


@both_smoothings
@pytest.mark.parametrize("kind", ["kdb", "a2de", "aode-vote", "adaptive", "bn-parents"])
def test_tables_that_list_only_their_cells_agree(kind, smoothing, path, all_listed):
    X, y = loans()
    model = MODELS[kind](smoothing=smoothing, half_life=90, class_prior={"low": 0.7, "mid": 0.2, "top": 0.1})
    assert_agrees(learned(model, X[:150], y[:150]), X, path)


@pytest.mark.parametrize("delay", [0, 40])
def test_the_adaptive_models_pool_and_caution(delay, path, all_listed):
    (X, y), model = payments(), sb.AdaptiveKDBClassifier(seed=0, label_delay=delay)
    model.predict_then_learn_many(X[:600], y[:600])
    state = protocol.engine_of(model).current()
    assert state.scorer.caution(state).share > 0
    assert_agrees(model, X, path)


def test_the_graph_is_standard_and_takes_batches_of_any_size(path, monkeypatch):
    monkeypatch.setattr(terms, "_PART_SIZE", 1000)
    X, y = payments()
    session = assert_agrees(learned(sb.KDBClassifier(), X, y), X, path)
    onnx.checker.check_model(exported := onnx.load(path), full_check=True)
    assert {each.domain for each in exported.opset_import} == {"", "ai.onnx.ml"}
    assert [(each.name, each.type) for each in session.get_inputs()] == [
        (name, "tensor(double)" if name == "amount" else "tensor(string)") for name in X
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [False, True]
    for n_rows in (0, 1):
        assert run(session, X[:n_rows])[1].shape == (n_rows, 2)


def test_large_tables_take_room_only_for_their_rows(path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({f"{name}_id": random.integers(1000, size=2000) for name in "abc"})
    model = sb.KDBClassifier(k=2, required_edges=[("a_id", "c_id"), ("b_id", "c_id")])
    assert_agrees(learned(model, X, pd.Series(random.integers(2, size=2000))), X[:200], path)
    assert len(model.structure["c_id"]) == 2 and path.stat().st_size < 2**20


@pytest.mark.slow
def test_a_wide_model_does_not_underflow(path):
    X = pd.DataFrame(np.random.default_rng(0).integers(10, size=(40, 350))).add_prefix("f")
    assert_agrees(learned(sb.NaiveBayesClassifier(max_size=16), X[:30], pd.Series(range(30)) % 2), X, path)


RARE = ["ann@example.org", "Zoë Ünal", "山田太郎", "two\nlines 😀", *("x" * n for n in (30, 31, 32, 63, 120))]


@pytest.mark.parametrize("has_private_file", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_rare_values_are_known_and_not_spelt(has_private_file, path):
    X = pd.DataFrame({"name": RARE, "code": [7, -3, 2.5, 0.1, 0, 10**15, -0.75, 8, 9]})
    X["long"] = [2**60 + i for i in range(len(X))]
    model = learned(sb.NaiveBayesClassifier(nominal_attributes=["code"]), X, pd.Series(range(len(X))))
    model.save(path.with_suffix(".sbnc"), replay=has_private_file)
    others = pd.DataFrame({"name": ["x" * 33, "山田", "Ann"], "code": [6, 2.25, None], "long": [1, 2, 3]})
    session = assert_agrees(sb.load(path.with_suffix(".sbnc")), pd.concat([X, others]), path)
    assert run(session, X)[0].tolist() == list(range(len(X)))
    secrets = [*RARE, str(2**60 + 3), str(Fraction(0.1))]
    assert [value for value in secrets if value.encode() in path.read_bytes()] == []
    too_long = X[:1].assign(name="x" * 200)
    if has_private_file:
        assert run(session, too_long)[1] == pytest.approx(model.predict_proba_many(too_long).to_numpy())
    else:
        with pytest.raises(Exception, match="column 'name' has a value that this graph cannot read"):
            run(session, too_long)


COLUMNS = {
    "text": (
        {},
        ["a b", "NA", "c", "?", None],
        [" a b ", "c  ", "null", " ", "new", "12", "True", "m²", "#REF!"],
    ),
    "codes": ({}, ["007", "012", "120", None], ["120.0", "007.00", "7", "n/a"]),
    "mixed": ({}, ["2", "3.5", "5more", "true", None], ["2.0", "1e1", "-4", "6more", "FALSE", "-", "07"]),
    "turned to numbers": ({}, ["<5", "12", 3.5, 12, 20], ["3.5", "<5"]),
    "truth": ({}, [True, False, None], [1, 0]),
    "numbers": ({}, [n / 7 for n in range(30)], [math.inf, -math.inf, None, -0.0]),
    "edges": ({"bins": {"x": [1, 2]}}, [0.5, 1.5, 2.5], [1, 2, np.nextafter(2, 3)]),
    "nominal": ({"nominal_attributes": ["x"]}, [1, 2, 0.1, None], [3, 1.5, 0.2]),
    "nominal text": ({"nominal_attributes": ["x"]}, ["a", 1, 2.5, 2**60], ["1.0", "2.50", "b", 2**60 + 1]),
    "ordinal": ({"ordinal": {"x": ["S", "M", "L", "XL"]}}, ["L", "S", "other", None], ["M", "XL", "new"]),
    "ordinal numbers": ({"ordinal": {"x": [30, 10, 20]}}, [10, 20, 30, 5], [15, None]),
}


@pytest.mark.parametrize("n_copies", [1, 6], ids=["rare", "common"])
@pytest.mark.parametrize("missing", ["skip", "informative"])
@pytest.mark.parametrize("column", COLUMNS)
def test_raw_values_are_read_as_the_model_reads_them(column, missing, n_copies, path):
    parameters, values, others = COLUMNS[column]
    X = pd.DataFrame({"x": pd.Series(values * n_copies, dtype=object)})
    model = sb.NaiveBayesClassifier(missing=missing, **parameters)
    model.learn_many(X, pd.Series(list(range(len(values))) * n_copies))
    assert_agrees(model, pd.DataFrame({"x": pd.Series(values + others, dtype=object)}), path)


def test_times_and_their_calendar(path):
    times = np.append(np.random.default_rng(0).uniform(-3e9, 5e9, 400), [951_782_400, 951_868_800, math.nan])
    model = sb.NaiveBayesClassifier()
    readings = {"at": Reading("time", is_calendar=True), "n": Reading("number", missing=("-999",))}
    protocol.columns_of(model).commit(readings)
    X = pd.DataFrame({"at": times, "since": times, "n": np.resize([-999, 1, 2], len(times))})
    moments = [None if math.isnan(t) else datetime.fromtimestamp(t, UTC) for t in times]
    model.learn_many(X.assign(since=moments), pd.Series(range(len(X))) % 3)
    assert "at.month" in model.structure
    assert_agrees(model, pd.concat([X, X.assign(at=times * 1000)]), path)


def test_a_category_in_single_precision_is_found_or_refused(path):
    X = pd.DataFrame({"dose": [0.1] * 5 + [0.2]})
    model = learned(sb.NaiveBayesClassifier(nominal_attributes=["dose"]), X, X["dose"] > 0.1)
    session = assert_agrees(model, X[:5].astype("float32"), path)
    with pytest.raises(Exception, match="column 'dose' has a value that this graph cannot read"):
        run(session, X.astype("float32"))


@pytest.mark.parametrize(
    "value", ["$5", "1,200", "2024-01-31", "1h 30min", "inf", "5more\t", "cafe\u0301", "\uff43afé"]
)
def test_a_value_that_the_graph_cannot_read_stops_it(value, path):
    X = pd.DataFrame({"doors": ["2", "4", "5more", "café"]})
    session = session_of(learned(sb.NaiveBayesClassifier(), X, pd.Series(range(4))), path)
    with pytest.raises(Exception, match="column 'doors' has a value that this graph cannot read"):
        run(session, pd.DataFrame({"doors": [value]}))


@pytest.mark.parametrize(
    ("parameters", "row", "keywords", "message"),
    [
        ({"text_attributes": ["subject"]}, {"subject": "you won"}, {}, "words, as .* 'subject'"),
        ({}, {"pair": (1, 2)}, {}, "'pair' has a tuple"),
        ({}, {"label": 1}, {}, "named 'label'"),
        ({}, {"url": "x" * 501}, {}, "'url' has a rare value of 501"),
        ({}, {}, {}, "no columns"),
        ({}, {"a": 1}, {"plain": True}, "no plain form"),
        ({}, {"a": 1}, {"max_size": 1e-9}, "largest table is over 'a'"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(parameters, row, keywords, message, path):
    (model := sb.NaiveBayesClassifier(**parameters)).learn_one(row, "yes")
    with pytest.raises(ExportError, match=message):
        write(model, path, **keywords)
    assert not path.exists()


def test_sparse_rows_are_refused(path):
    model = sb.NaiveBayesClassifier(missing="informative")
    for i in range(100):
        model.learn_one({f"key{i}": 1}, i % 2)
    with pytest.raises(ExportError, match="rare keys of sparse rows"):
        write(model, path)


@pytest.mark.java
@pytest.mark.slow
def test_the_manuals_java_program_agrees(tmp_path):
    jars = list((ROOT / ".jars" / "onnx").glob("*.jar"))
    need(jars and shutil.which("java"), "ONNX Runtime for Java: install Java and Maven, and run `make jars`")
    (program,) = re.findall(r"```java\n(.*?)```", (ROOT / "docs" / "onnx.md").read_text(), re.DOTALL)
    (tmp_path / "Score.java").write_text(program)
    X, y = payments()
    model = learned(
        sb.AdaptiveKDBClassifier(seed=0), X[["email", "amount"]], y.map({True: "fraud", False: "ok"})
    )
    write(model, tmp_path / "payments.onnx")
    done = subprocess.run(
        ["java", "-cp", jars[0], "Score.java"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    labels, chances = zip(*(line.split(" ", 1) for line in done.stdout.splitlines()), strict=True)
    rows = pd.DataFrame(
        {"email": ["user5@example.org", "new@example.org", None], "amount": [25.0, None, 900]}
    )
    assert list(labels) == model.predict_many(rows).tolist()
    expected = model.predict_proba_many(rows).to_numpy()
    np.testing.assert_allclose(list(map(json.loads, chances)), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "apart",
    ["\u0995\u09c7\u09be", "\u0627\u0654", "\u0627\u064e\u0654", "\u0628\u0651\u064e", "\u1100\u1161"],
    ids=["Bengali", "hamza", "hamza after a vowel", "marks out of order", "Korean"],
)
def test_marks_in_any_script(apart, path):
    X = pd.DataFrame({"name": [unicodedata.normalize("NFC", apart), "other"] * 5})
    model = learned(sb.NaiveBayesClassifier(), X, X["name"] == "other")
    unseen = ["\u09ac\u09be\u0982\u09b2\u09be", "\u0645\u064e\u0651", "\u0e19\u0e49"]
    session = assert_agrees(model, pd.DataFrame({"name": [X["name"][0], *unseen]}), path)
    with pytest.raises(Exception, match="column 'name' has a value that this graph cannot read"):
        run(session, pd.DataFrame({"name": [apart]}))
