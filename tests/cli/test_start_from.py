"""From history to live: --start-from and --classes."""

import signal
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.join.run import JoinRun
from streambnc_connectors.run import Run
from tests.cli.running import assert_same_model, json_lines, learned, weather, write_csv

HISTORY, LIVE = weather(500), weather(400, seed=1)
LEARN = "learn live --target play --out m.sbnc --json"
JOIN = "learn events.csv --labels labels.csv --key id --time at --target play --out m.sbnc --json"


@pytest.fixture(autouse=True)
def data(cli):
    learned(sb.KDBClassifier(), HISTORY).save("old.sbnc")
    write_csv("history.csv", HISTORY)
    Path("live").mkdir()
    write_csv("live/0.csv", LIVE[:200])
    write_csv("live/1.csv", LIVE[200:])


def write_events_and_labels(labels):
    features = [{name: value for name, value in row.items() if name != "play"} for row in LIVE]
    write_csv("events.csv", [{"id": n, "at": 2 * n, **row} for n, row in enumerate(features)])
    write_csv("labels.csv", [{"id": n, "at": 2 * n + 1, "play": label} for n, label in enumerate(labels)])


@pytest.mark.parametrize("is_of_a_run", [False, True])
def test_one_command_starts_and_resumes_and_the_original_stays(cli, monkeypatch, is_of_a_run):
    if is_of_a_run:
        assert cli("learn history.csv --target play --model kdb --out old.sbnc --overwrite").status == 0
    original, process = Path("old.sbnc").read_bytes(), Run.process
    command = f"{LEARN} --start-from old.sbnc --resume"
    with monkeypatch.context() as patched:
        patched.setattr(Run, "process", lambda *given: (signal.raise_signal(signal.SIGINT), process(*given)))
        assert "starting from old.sbnc, which has learned 500 rows" in cli(command).err
    assert (sb.load("m.sbnc").n_rows, Path("old.sbnc").read_bytes()) == (700, original)
    Path("old.sbnc").unlink()
    result = cli(command).json
    assert (result["rows"], result["new_rows"]) == (400, 200)
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), HISTORY + LIVE))
    assert [each["rows"] for each in cli("versions m.sbnc --json").json["versions"]] == [700, 900]


def test_a_join_starts_from_a_model_and_hands_its_own_on(cli, monkeypatch):
    write_events_and_labels([row["play"] for row in LIVE])
    command = f"{JOIN} --start-from old.sbnc --resume --predictions p.jsonl"

    def crash(*_):
        raise MemoryError

    with monkeypatch.context() as patched:  # after the waiting events are stored, and before the model is
        patched.setattr(JoinRun, "_save", crash)
        assert "out of memory" in cli(command).error
    assert cli(command).json["join"]["joined"] == 400
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), HISTORY + LIVE))
    first = json_lines("p.jsonl")[0]
    assert first["probabilities"] == pytest.approx(sb.load("old.sbnc").predict_proba_one(LIVE[0]))
    assert cli("learn history.csv --target play --start-from m.sbnc --out next.sbnc").status == 0
    assert_same_model(sb.load("next.sbnc"), learned(sb.KDBClassifier(), HISTORY + LIVE + HISTORY))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out old.sbnc --resume", "--start-from"),
        ("--out m.sbnc --resume", "another source"),
        ("--out m.sbnc --resume", "--start-from"),
        ("--out m.sbnc --start-from old.sbnc", "m.sbnc exists"),
        ("--out old.sbnc --start-from old.sbnc --overwrite", "is also an input"),
        ("--out m.sbnc --start-from m.sbnc.versions/1.sbnc --overwrite", "rollback"),
        ("--out new.sbnc --start-from absent.sbnc", "absent.sbnc"),
        ("--out new.sbnc --start-from old.sbnc --set k=3", "keeps its settings"),
        ("--out new.sbnc --start-from old.sbnc --words sky", "has learned without it"),
        ("--out new.sbnc --start-from old.sbnc --classes yes,maybe", "must include"),
        ("--out new.sbnc --classes yes", "two or more"),
    ],
)
def test_refusals_change_no_model(cli, flags, message):
    assert cli(LEARN, "--model", "nb", "--checkpoint-every", 1).status == 0
    before = {path: path.read_bytes() for path in Path().rglob("*.sbnc")}
    assert message in cli(f"learn history.csv --target play {flags}").error
    assert {path: path.read_bytes() for path in Path().rglob("*.sbnc")} == before


@pytest.mark.parametrize(
    ("no", "yes", "classes"), [("no", "yes", ["no", "yes"]), (0, 1, [0, 1]), ("false", "true", [False, True])]
)
def test_a_label_that_is_not_among_the_classes_makes_a_bad_row(cli, no, yes, classes):
    rows = [row | {"play": yes if row["play"] == "yes" else no} for row in LIVE]
    write_csv("live/0.csv", [*rows[:3], rows[3] | {"play": "Yes!"}, *rows[3:200]])
    write_csv("live/1.csv", [*rows[200:], rows[0] | {"play": 7}])
    result = cli(LEARN, "--model", "kdb", "--classes", f"{yes}, {no}").json
    assert (result["rows"], result["rejected"], result["unlabelled"]) == (400, 2, 0)
    rejects = json_lines("m.sbnc.rejects.jsonl")
    assert [each["where"] for each in rejects] == ["live/0.csv line 5", "live/1.csv line 202"]
    assert "'Yes!'" in rejects[0]["reason"]
    expected = learned(sb.KDBClassifier(), [row | {"play": classes[row["play"] == "yes"]} for row in LIVE])
    assert_same_model(sb.load("m.sbnc"), expected)
    assert list(map(type, sb.load("m.sbnc").classes)) == list(map(type, classes))


@pytest.mark.parametrize("first", ["--model kdb", "--start-from old.sbnc"])
def test_classes_can_be_fixed_later_and_then_stay(cli, first):
    assert cli(f"{LEARN} {first}").status == 0
    for n, flags in enumerate([f"{first} --classes no,yes", first], 1):
        write_csv(f"live/{n + 1}.csv", [*LIVE[:9], LIVE[0] | {"play": "Yes"}])
        result = cli(f"{LEARN} --resume {flags}").json
        assert (result["new_rows"], result["rejected"]) == (9, n)
    assert sb.load("m.sbnc").classes == ["no", "yes"]


def test_a_join_of_files_rejects_other_labels_too(cli):
    write_events_and_labels(["Yes", *(row["play"] for row in LIVE[1:])])
    result = cli(JOIN, "--model", "nb", "--classes", "no,yes").json
    assert (result["rejected"], result["join"]["joined"]) == (1, 399)
    assert sb.load("m.sbnc").classes == ["no", "yes"]
