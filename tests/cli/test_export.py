"""streambnc export"""

import csv
import sys
from pathlib import Path

import onnxruntime
import pytest
from pgmpy.models import DiscreteBayesianNetwork

import streambnc as sb
from tests.export.cases import MODELS, ask, learn, near, stream

ROWS = [({"age in years": x["age"], "job": x["job"]}, y) for x, y in stream(120)]
ROW = ROWS[0][0]


def saved(kind, path="m.sbnc"):
    model = learn(MODELS[kind](), ROWS)
    model.save(path)
    return model


def read(path):
    return DiscreteBayesianNetwork.load(path)


@pytest.mark.parametrize("format", ["bif", "xdsl"])
def test_a_learned_model_reads_back_under_its_targets_name(cli, format):
    with open("loans.csv", "w", newline="") as file:
        csv.writer(file).writerows([[*ROW, "risk"], *([*x.values(), y] for x, y in ROWS)])
    assert cli("learn loans.csv --target risk --model kdb --out m.sbnc").status == 0
    result = cli(f"export m.sbnc --out net.{format}")
    assert (result.status, result.out, result.err) == (0, f"wrote net.{format}: 3 nodes\n", "")
    model = sb.load("m.sbnc")
    answer = ask(read(f"net.{format}"), "risk", model.to_evidence(ROW, safe_names=True))
    assert answer == near(model.predict_proba_one(ROW))


def test_json_leads_from_the_files_names_to_the_datas(cli):
    model = saved("kdb")
    summary = cli("export m.sbnc --out net.txt --format xdsl --target 'the risk' --json").json
    assert summary["files"] == [{"path": "net.txt", "weight": 1}]
    assert summary["nodes"]["the_risk"]["kind"] == "target"
    nodes = summary["nodes"]
    safe = model.to_evidence(ROW, safe_names=True)
    assert {nodes[n]["name"]: nodes[n]["states"][s] for n, s in safe.items()} == model.to_evidence(ROW)


def test_the_adaptive_model_is_said_to_be_conditional(cli):
    model = saved("adaptive")
    assert "conditional network" in cli("export m.sbnc --out net.xmlbif").err
    answer = ask(read("net.xmlbif"), "class", model.to_evidence(ROW, safe_names=True))
    assert answer == near(model.predict_proba_one(ROW))
    assert cli("export m.sbnc --out net.xmlbif --plain").err == ""
    assert set(read("net.xmlbif").nodes) == {"class", "age_in_years", "job"}


def test_plain_members_take_a_file_each(cli):
    model = saved("kdf")
    assert (
        "2 members of equal weight, net-1.xdsl to net-2.xdsl"
        in cli("export m.sbnc --out net.xdsl --plain").out
    )
    evidence = model.to_evidence(ROW, plain=True, safe_names=True)
    first, second = (ask(read(f"net-{i}.xdsl"), "class", evidence) for i in (1, 2))
    assert {y: (first[y] + second[y]) / 2 for y in first} == near(model.predict_proba_one(ROW))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.sbnc --out net.png", "must end in one of .bif"),
        ("m.sbnc --out net.bif --format png", "not 'png'"),
        ("m.sbnc --out m.sbnc --format bif", "is also an input"),
        ("m.sbnc --out nowhere/net.bif", "does not exist"),
        ("m.sbnc --out -", "must name a file"),
        ("m.sbnc --out net.bif --target job", "choose another target"),
        ("m.sbnc --out net.bif --max-size 0.0001", "'age in years' (8 states)"),
        ("absent.sbnc --out net.bif", "absent.sbnc"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(cli, arguments, message):
    saved("kdb")
    assert message in cli(f"export {arguments}").error
    assert sorted(path.name for path in Path().iterdir()) == ["m.sbnc", "m.sbnc.private"]


def test_a_members_file_does_not_replace_the_model(cli):
    saved("kdf", "net-2.bif")
    assert "is also an input" in cli("export net-2.bif --out net.bif --plain").error
    assert sb.load("net-2.bif").n_rows == len(ROWS)


def test_onnx_names_its_inputs_or_the_missing_extra(cli, monkeypatch):
    model = saved("kdb")
    assert (
        cli("export m.sbnc --out m.onnx").out
        == "wrote m.onnx, which takes age in years (double), job (string)\n"
    )
    assert cli("export m.sbnc --out m.onnx --json").json["inputs"] == {
        "age in years": "double",
        "job": "string",
    }
    _, found = onnxruntime.InferenceSession("m.onnx").run(
        None, {name: [[value]] for name, value in ROW.items()}
    )
    assert dict(zip(model.classes, found[0], strict=True)) == near(model.predict_proba_one(ROW))
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install '.[onnx]'" in cli("export m.sbnc --out m.onnx").err
