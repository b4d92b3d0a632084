"""The papers' experiments run in their quick modes, and the results that are cheap to check hold."""

import importlib
import runpy
import sys
from pathlib import Path

import pandas as pd
import pytest

import streambnc as sb

IMAGES = {"poker": ["papers-poker.png"], "uci": ["papers-clouds.png", "papers-gains.png"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poker", "uci", "criteria", "wisconsin", "selective"])
def test_quick_modes(name, request, monkeypatch, capsys, tmp_path):
    if name != "poker":
        monkeypatch.setenv("STREAMBNC_DATA", str(request.getfixturevalue("data_dir")))
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--images", str(tmp_path)])
    importlib.import_module(f"benchmarks.papers.{name}").main()
    printed = capsys.readouterr().out
    assert "|---" in printed
    assert "nan" not in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == IMAGES.get(name, [])


@pytest.mark.slow
def test_the_table_of_costs_has_every_classifier(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["model_costs", "--quick"])
    runpy.run_module("benchmarks.model_costs", run_name="__main__")
    assert capsys.readouterr().out.count("%") == sum(name.endswith("Classifier") for name in sb.__all__)


def test_the_ice_cream_network_is_learned_from_its_samples():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "ice_cream.py"))
    assert example["model"].edges == [("hot", "ate"), ("hungry", "ate")]
    assert example["was_hot"] == pytest.approx(0.793, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "least"),
    [
        (sb.BayesianNetworkClassifier("hill_climb"), 0.95),
        (sb.BayesianNetworkClassifier("pc"), 0.91),
        (sb.SelectiveKDBClassifier(), 0.95),
        (sb.SelectiveAnDEClassifier(), 0.95),
        (sb.KDependenceForestClassifier(), 0.95),
    ],
    ids=["hill_climb", "pc", "skdb", "sande", "kdf"],
)
def test_cross_validated_accuracy_on_the_wisconsin_data(model, least, data_dir):
    data = pd.read_csv(data_dir / "uci" / "breast-cancer-wisconsin.csv.gz")
    result = sb.evaluation.bias_variance(model, data.drop(columns="class"), data["class"], 1, 5, seed=0)
    assert 1 - result.error >= least
