import socket
from pathlib import Path

import pytest
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

import streambnc as sb
from tests.report.pages import Page

FOLDER = Path("streambnc-demo")


def answer_of_pgmpy(model, x):
    inference = VariableElimination(model.to_pgmpy())
    posterior = inference.query(["class"], model.to_evidence(x), show_progress=False)
    return dict(zip(posterior.state_names["class"], posterior.values, strict=True))


@pytest.mark.slow
def test_the_demo_does_the_whole_job_offline_and_replaces_an_earlier_run(cli, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", None)
    FOLDER.mkdir()
    sb.NaiveBayesClassifier().save(FOLDER / "model.sbnc")

    result = cli("demo")

    assert result.status == 0, result.err
    assert list(Path().iterdir()) == [FOLDER]
    model = sb.load(FOLDER / "model.sbnc")
    assert (model.n_rows, model.classes) == (49_097, ["anomaly", "normal"])
    assert max(map(len, model.structure.values())) == 2
    page = Page((FOLDER / "report.html").read_text(encoding="utf-8"))
    assert {"Error, bias and variance over time", "Network", "Members and ensemble"} <= set(page.texts("h3"))
    assert "restructuring" in page.texts("text")
    network = BIFReader(str(FOLDER / "network.bif")).get_model()
    assert set(network.get_children("status")) == set(model.structure)
    answer = dict(line.split()[:2] for line in result.out.rpartition("95% interval")[2].splitlines()[1:3])
    expected = answer_of_pgmpy(model, {"f1": 79, "f7": 4})
    assert {state: float(p) for state, p in answer.items()} == pytest.approx(expected, abs=1e-4)
    assert expected["anomaly"] > 0.5


def test_a_file_in_the_folders_place_gets_one_line(cli):
    FOLDER.write_text("mine")
    assert "streambnc-demo" in cli("demo").error
    assert FOLDER.read_text() == "mine"
