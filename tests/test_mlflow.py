import json
import subprocess
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.mlflow import load_model, log_model, save_model
from streambnc_connectors.files import FileSource
from streambnc_connectors.values import ReadOptions
from tests.connectors.processes import ROOT, run_script

random = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "amount": random.lognormal(3, 1, 300).round(2),
        "income": random.integers(10**6, size=300),
        "shop_id": random.integers(5, size=300),
        "email": [f"user{i % 40}@example.org" for i in range(300)],
        "size": pd.Categorical(random.choice(["S", "M"], 300)),
        "at": pd.date_range("2024-01-01", periods=300, freq="h"),
        "is_new": random.random(300) < 0.5,
    }
)
Y = pd.Series(np.where((X["amount"] > 40) | (X["shop_id"] == 1), "fraud", "ok"))
WITH_GAPS = X.mask(random.random(X.shape) < 0.2)


@pytest.fixture(scope="module")
def model():
    model = sb.AdaptiveKDBClassifier(seed=0)
    model.learn_many(X, Y)
    return model


def answers(model, rows):
    return model.predict_proba_many(rows).add_prefix("p_").assign(prediction=model.predict_many(rows))


@pytest.mark.slow
def test_a_registered_model_predicts_the_same_in_a_new_process(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    with mlflow.start_run():
        assert log_model(model, name="model", registered_model_name="fraud").registered_model_version == 1
    WITH_GAPS.to_pickle("rows.pickle")
    (tmp_path / "score.py").write_text(
        "import mlflow, pandas\n"
        "model = mlflow.pyfunc.load_model('models:/fraud/1')\n"
        "model.predict(pandas.read_pickle('rows.pickle')).to_pickle('answers.pickle')\n"
    )
    run_script(tmp_path / "score.py", folder=tmp_path)
    expected = answers(model, WITH_GAPS)
    pd.testing.assert_frame_equal(
        pd.read_pickle("answers.pickle"), expected, check_like=True, check_exact=True
    )
    pd.testing.assert_frame_equal(answers(load_model("models:/fraud/1"), WITH_GAPS), expected)
    assert not list(tmp_path.rglob("*.private"))


def test_the_signature_takes_the_learned_rows_and_gaps(model, tmp_path):
    save_model(model, tmp_path / "m", extra_pip_requirements=["polars"])
    loaded = mlflow.pyfunc.load_model(tmp_path / "m")
    inputs, outputs = loaded.metadata.signature.inputs, loaded.metadata.signature.outputs
    assert inputs.required_input_names() == list(X)
    assert outputs.input_names() == ["prediction", "p_fraud", "p_ok"]
    for rows in (X, WITH_GAPS, X.assign(amount=50, email=np.nan)):
        pd.testing.assert_frame_equal(loaded.predict(rows), answers(model, rows), check_like=True)
    assert {f"streambnc=={sb.__version__}", "polars"} < {
        *(tmp_path / "m/requirements.txt").read_text().split()
    }


def test_a_column_in_another_case_is_not_dropped(tmp_path):
    (tmp_path / "a.csv").write_text("kind,y\n" + "u,a\nv,b\n" * 10)
    model, rows = sb.NaiveBayesClassifier(), pd.DataFrame({"Kind": ["u", "v"]})
    for chunk in FileSource([str(tmp_path / "a.csv")], ReadOptions(target="y")).chunks():
        model.learn_many(chunk.table.drop_columns("y"), chunk.table["y"])
    save_model(model, tmp_path / "m")
    with pytest.raises(mlflow.MlflowException, match=r"missing inputs \['kind'\].*'Kind'"):
        mlflow.pyfunc.load_model(tmp_path / "m").predict(rows)
    save_model(model, tmp_path / "free", signature=False)
    assert mlflow.pyfunc.load_model(tmp_path / "free").predict(rows)["prediction"].tolist() == ["a", "b"]


def test_a_servers_json_passes_the_signature(model, tmp_path):
    save_model(model, tmp_path / "m")
    rows = [
        {"amount": 50, "shop_id": 1, "email": None, "at": "2024-01-02T10:00"},
        dict.fromkeys(X) | {"income": 7},
    ]
    found = mlflow.models.validate_serving_input(str(tmp_path / "m"), json.dumps({"dataframe_records": rows}))
    assert found["p_ok"].tolist() == pytest.approx([model.predict_proba_one(x)["ok"] for x in rows])


def test_a_model_of_arrays_takes_arrays(tmp_path):
    rows, model = X[["amount", "income"]].to_numpy(), sb.NaiveBayesClassifier()
    model.learn_many(rows, Y == "ok")
    save_model(model, tmp_path / "m")
    found = mlflow.pyfunc.load_model(tmp_path / "m").predict(rows)
    np.testing.assert_array_equal(found[["p_False", "p_True"]], model.predict_proba_many(rows))


@pytest.mark.parametrize("private", [False, True])
def test_rows_and_rare_values_come_along_only_if_asked_for(model, private, tmp_path):
    save_model(model, tmp_path / "m", **{"private": True} if private else {})
    assert [path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.private")] == [0o600] * private
    emails = load_model(tmp_path / "m").sample(20, seed=0)["email"]
    assert emails.str.contains("@").any() == private


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['mlflow'] = None; import streambnc.mlflow"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "pip install '.[mlflow]'" in done.stderr


def test_nested_rows_reach_a_model_that_learned_them(tmp_path):
    rows = [{"user": {"kind": "ab"[i % 2], "tags": [i % 3]}, "y": i % 2} for i in range(30)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = sb.NaiveBayesClassifier()
    for chunk in FileSource([str(tmp_path / "a.jsonl")], ReadOptions(target="y")).chunks():
        model.learn_many(chunk.table.drop_columns("y"), chunk.table["y"])
    save_model(model, tmp_path / "m")
    found = mlflow.pyfunc.load_model(tmp_path / "m").predict([{"user": row["user"]} for row in rows[:2]])
    assert found["p_1"].tolist() == pytest.approx([model.predict_proba_one(row)[1] for row in rows[:2]])
    assert found["prediction"].tolist() == [0, 1]
