"""A join of the release with format 2, which was left with 67 events waiting and one early label."""

import json
import os
import shutil
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.files import paths, source
from tests.cli.running import cli, json_lines, write_csv  # noqa: F401

FROZEN = Path(__file__).with_name("format2") / "join"
JOIN = (
    "learn events --labels labels --key id --target state --time at --label-timeout 3d --default-label honest"
)
JOIN += " --predictions predictions.jsonl --out fraud.sbnc --resume --json"
RESULT = json.loads((FROZEN / "result.json").read_text())
END, DAY = 1701076400, 86_400


@pytest.fixture(autouse=True)
def join(cli, monkeypatch):  # noqa: F811
    """A position names files by their whole paths, so the copy answers to those of the original."""
    shutil.copytree(FROZEN, ".", dirs_exist_ok=True)
    (folder,) = sb.load("fraud.sbnc").metadata["run"]["source"]["events"]["paths"]
    for module in (paths, source):
        monkeypatch.setattr(module, "absolute", lambda path: os.path.join(os.path.dirname(folder), path))


def test_it_opens_with_its_counts_and_predictions(cli):  # noqa: F811
    figures = cli(JOIN).json["join"]
    assert {name: figures[name] for name in RESULT["join"]} == RESULT["join"]
    assert json_lines("predictions.jsonl") == json_lines(FROZEN / "predictions.jsonl")


def test_its_events_and_labels_go_on_waiting(cli):  # noqa: F811
    labelled = {line.partition(",")[0] for line in Path("labels/0.csv").read_text().splitlines()}
    frauds = [key for n in range(280, 300) if (key := f"p{n}") not in labelled]
    events = [("p300", END + 60), ("p299", END), ("last", END + 4 * DAY)]
    write_csv("events/1.csv", [{"id": key, "at": at, "amount": 92.48, "shop": "c"} for key, at in events])
    labels = [*((key, END + 90) for key in frauds), ("stray", END + 4 * DAY)]
    write_csv("labels/1.csv", [{"id": key, "at": at, "state": "fraud"} for key, at in labels])
    result = cli(JOIN).json
    n_frauds = 41 + 1 + len(frauds)
    expected = {"joined": n_frauds, "defaulted": 301 - n_frauds, "early_labels": 1, "repeated_events": 1}
    assert result["join"].items() >= (expected | {"waiting": 1}).items()
    assert result["rows"] == 301
    assert result["classes"]["fraud"]["learned_share"] == pytest.approx(n_frauds / 301)
    assert [row["id"] for row in json_lines("predictions.jsonl")[299:]] == ["p299", "p300", "last"]


def test_the_events_that_it_had_learned_are_not_learned_again(cli):  # noqa: F811
    """Their rows are gone, but new labels have the join look at them again before their timeout."""
    events = [{"id": f"q{n}", "at": END + 600 * (n + 1), "amount": 50.0, "shop": "c"} for n in range(200)]
    labels = [{"id": row["id"], "at": row["at"] + 3600, "state": "fraud"} for row in events[::5]]
    write_csv("events/1.csv", events)
    write_csv("labels/1.csv", labels)
    result = cli(JOIN).json
    figures = result["join"]
    assert figures["provisional"] > 100
    assert result["rows"] == figures["joined"] + figures["defaulted"] + figures["provisional"]
