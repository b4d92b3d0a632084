"""A checkpoint of format 2, with its versions and its guard, as a release left it."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.files import paths, source
from tests.cli.running import cli  # noqa: F401

FROZEN = Path(__file__).with_name("format2") / "run"
LEARN = "learn orders --target state --calendar at --out orders.sbnc --resume --json"
RESULT = json.loads((FROZEN / "result.json").read_text())


@pytest.fixture(autouse=True)
def run(cli, monkeypatch):  # noqa: F811
    """A position names files by their whole paths, so the copy answers to those of the original."""
    shutil.copytree(FROZEN, ".", dirs_exist_ok=True)
    (folder,) = sb.load("orders.sbnc").metadata["run"]["source"]["paths"]
    for module in (paths, source):
        monkeypatch.setattr(module, "absolute", lambda path: os.path.join(os.path.dirname(folder), path))


def trusted_rows():
    return json.loads(Path("orders.sbnc.versions/guard.json").read_text())["trusted"]


def test_it_predicts_and_reports_as_it_did(cli):  # noqa: F811
    expected = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    for row, then in zip(cli("predict orders.sbnc orders/2.csv").rows, expected, strict=True):
        assert row["prediction"] == then["prediction"]
        assert float(row["p_late"]) == pytest.approx(float(then["p_late"]))
    result = cli(LEARN).json
    assert (result["rows"], result["new_rows"]) == (360, 0)
    for name in ("accuracy", "log_loss", "majority_log_loss", "kappa"):
        assert result[name] == pytest.approx(RESULT[name])
        assert result["rolling"][name] == pytest.approx(RESULT["rolling"][name])


def test_it_lists_its_versions_rolls_back_and_resumes_with_a_new_file(cli):  # noqa: F811
    listed = cli("versions orders.sbnc --json").json
    assert [(each["version"], each["rows"]) for each in listed["versions"]] == [(1, 120), (2, 240), (3, 360)]
    assert (listed["served"], listed["versions"][0]["accuracy"]) == (3, 0.875)
    trusted = [case[:2] for case in trusted_rows()]
    assert trusted

    shutil.copy("orders/0.csv", "orders/3.csv")
    result = cli(LEARN).json
    assert (result["rows"], result["new_rows"], result["rejected"]) == (480, 120, 0)
    assert [case[:2] for case in trusted_rows()][: len(trusted)] == trusted

    assert "240 rows" in cli("rollback orders.sbnc 2").out
    expected = sb.load("orders.sbnc")
    assert expected.n_rows == 240
    for name in ("2.csv", "3.csv"):
        for row in csv.DictReader(Path("orders", name).read_text().splitlines()):
            expected.learn_one({key: value for key, value in row.items() if key != "state"}, row["state"])
    result = cli(LEARN).json
    assert (result["rows"], result["new_rows"]) == (480, 240)
    assert (result["versions"]["served"], result["versions"]["holding"]) == (6, False)
    rows = csv.DictReader(Path("orders/1.csv").read_text().splitlines())
    for answer, row in zip(cli("predict orders.sbnc orders/1.csv").rows, rows, strict=True):
        assert float(answer["p_late"]) == pytest.approx(expected.predict_proba_one(row)["late"])
