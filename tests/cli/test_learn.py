import errno
import os
import signal
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.run import Checkpoints, Run
from tests.cli.running import assert_same_model, json_lines, learned, weather, write_csv

LEARN = "learn data --target play --model kdb --out m.sbnc --json"
ROWS = weather(1200)


@pytest.fixture(autouse=True)
def data(cli):
    """Four files, so four chunks."""
    Path("data").mkdir()
    for part in range(4):
        write_csv(f"data/{part}.csv", ROWS[part * 300 :][:300])


def append(path, text):
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)


def test_each_row_is_scored_before_it_is_learned(cli):
    result = cli(f"{LEARN} --delay 0").json
    model, n_right = sb.KDBClassifier(), 0
    for row in ROWS:
        x = {name: value for name, value in row.items() if name != "play"}
        n_right += model.predict_one(x) == row["play"]
        model.learn_one(x, row["play"])
    assert (result["rows"], result["rejected"], result["out"]) == (1200, 0, "m.sbnc")
    assert result["accuracy"] == pytest.approx(n_right / 1199)  # the first row has no prediction
    assert 0 < result["log_loss"] < 0.7
    assert_same_model(sb.load("m.sbnc"), model)


def test_no_score_gives_the_same_model(cli):
    result = cli(LEARN, "--no-score").json
    assert (result["accuracy"], result["log_loss"]) == (None, None)
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), ROWS))


def test_the_default_model_and_the_plain_summary(cli):
    result = cli("learn data --target PLAY --out m.sbnc")
    assert "1,200 rows" in result.out
    assert "accuracy" in result.out
    assert isinstance(sb.load("m.sbnc"), sb.AdaptiveKDBClassifier)


def test_columns_can_be_ignored_nominal_or_the_weight(cli):
    rows = [row | {"Zone": n % 50 * 1.5, "w": n % 3 + 1} for n, row in enumerate(ROWS)]
    write_csv("w.csv", rows)
    command = "learn w.csv --target play --model nb --out m.sbnc --ignore day --nominal zone --weight w"
    assert cli(command).status == 0
    expected = sb.NaiveBayesClassifier(nominal_attributes=["Zone"])
    for row in rows:
        expected.learn_one(
            {name: row[name] for name in ("sky", "wind", "heat", "Zone")}, row["play"], row["w"]
        )
    x = {"sky": "sun", "Zone": 4.5, "day": "free", "w": 1}
    assert sb.load("m.sbnc").predict_proba_one(x) == pytest.approx(expected.predict_proba_one(x))
    assert cli(command, "--resume", "--json").json["new_rows"] == 0


@pytest.mark.slow
def test_metrics_bias_and_variance_and_the_report(cli):
    result = cli(
        LEARN, *["--bias-variance", "--metrics", "m.jsonl", "--metrics-every", "250", "--report", "r.html"]
    ).json
    lines = json_lines("m.jsonl")
    assert [line["rows"] for line in lines] == [250, 500, 750, 1000, 1200]
    assert lines[-1]["rolling"] == result["rolling"]
    assert 0 < result["rolling"]["bias"] + result["rolling"]["variance"] < 0.5
    assert "<svg" in Path("r.html").read_text(encoding="utf-8")


def test_advice_is_given_once(cli):
    write_csv("ids.csv", [{"row_id": n, **row} for n, row in enumerate(ROWS)])
    result = cli("learn ids.csv --target play --model nb --out m.sbnc")
    assert result.err.count("looks like an id") == 1


def test_bad_rows_are_counted_and_kept(cli):
    append("data/1.csv", "sun,calm\nsun,calm,free,\x1b[31mhot,yes\n")
    result = cli(LEARN)
    assert (result.json["rows"], result.json["rejected"]) == (1200, 2)
    short, hot = json_lines("m.sbnc.rejects.jsonl")
    assert short["where"].endswith("1.csv line 302")
    assert (short["text"], "not a number" in hot["reason"]) == ("sun,calm", True)
    assert "\x1b" not in result.err


def test_a_run_of_mostly_bad_rows_stops_and_leaves_no_model(cli):
    append("data/1.csv", "sun,calm,free,hot,yes\n" * 700)
    assert "700 of the last 1,300 rows were rejected" in cli(LEARN).error
    assert not Path("m.sbnc").exists()
    assert cli(LEARN, "--max-rejected", 1).json["rejected"] == 700
    assert len(json_lines("m.sbnc.rejects.jsonl")) == 700


def test_too_many_classes_are_refused(cli):
    write_csv("prices.csv", [{"size": n % 7, "price": n + 0.5} for n in range(20_000)])
    result = cli("learn prices.csv --target price --model nb --out m.sbnc")
    assert "looks continuous" in result.err
    assert "classes" in result.error


def test_a_header_alone_is_nothing_to_learn(cli):
    Path("empty.csv").write_text("sky,play\n")
    assert "no rows" in cli("learn empty.csv --target play --out m.sbnc").error


def test_a_model_is_not_overwritten_by_accident(cli):
    cli(LEARN)
    before = Path("m.sbnc").read_bytes()
    assert "pass --resume to go on with it, or --overwrite" in cli(LEARN).error
    assert "no such file" in cli("learn x.csv --target play --out m.sbnc --overwrite").error.lower()
    assert Path("m.sbnc").read_bytes() == before
    assert cli(LEARN, "--overwrite").json["new_rows"] == 1200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out data/0.csv --overwrite", "is also an input"),
        ("--out m.sbnc --metrics data/1.csv", "is also an input"),
        ("--out m.sbnc --rejects m.sbnc", "is also --out"),
        ("--out nowhere/m.sbnc", "does not exist"),
        ("--out m.sbnc --report nowhere/r.html", "does not exist"),
        ("--out m.sbnc --resume --overwrite", "contradict"),
        ("--out m.sbnc --no-score --bias-variance", "--no-score"),
    ],
)
def test_flags_that_cannot_work_are_refused_first(cli, flags, message):
    assert message in cli(f"learn data/0.csv data/1.csv --target play {flags}").error
    assert not Path("m.sbnc").exists()


def test_a_second_learner_is_refused(cli):
    with Checkpoints("m.sbnc"):
        assert "another learner is writing m.sbnc" in cli(LEARN, "--resume").error
    assert cli(LEARN, "--resume").json["rows"] == 1200


def test_resuming_learns_only_what_is_new(cli):
    first = cli(LEARN, "--resume").json
    write_csv("data/4.csv", weather(100, seed=1))
    second = cli("learn data --target play --out m.sbnc --resume --json").json
    assert (first["new_rows"], second["new_rows"], second["rows"]) == (1200, 100, 1300)
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), ROWS + weather(100, seed=1)))
    assert second["accuracy"] == cli(LEARN, "--overwrite").json["accuracy"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data --target play --model kdb --set k=3", "k was 2, not 3"),
        ("data --target play --model tan", "was KDBClassifier, not TANClassifier"),
        ("data --target sky", "target was 'play', not 'sky'"),
        ("data --target play --ignore day", "ignore was unset, not ['day']"),
        ("data/0.csv --target play", "from another source"),
    ],
)
def test_resuming_another_job_is_refused(cli, change, message):
    cli(LEARN)
    before = Path("m.sbnc").read_bytes()
    assert message in cli(f"learn {change} --out m.sbnc --resume").error
    assert Path("m.sbnc").read_bytes() == before


def test_a_model_saved_by_hand_has_no_position(cli):
    learned(sb.KDBClassifier(), ROWS).save("m.sbnc")
    assert "holds no position" in cli(LEARN, "--resume").error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_after_the_chunk_in_hand(cli, monkeypatch, number):
    process = Run.process

    def interrupted(run, *arguments):
        if run.rows == 300:
            signal.raise_signal(number)
        process(run, *arguments)

    with monkeypatch.context() as patched:
        patched.setattr(Run, "process", interrupted)
        assert cli(LEARN).status == 128 + number
    assert sb.load("m.sbnc").n_rows == 600
    cli(LEARN, "--resume")
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), ROWS))


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli, monkeypatch):
    append("data/0.csv", "bad\n")
    append("data/1.csv", "worse\n")
    fsync = os.fsync

    def fsync_until_full(descriptor):
        if Path("m.sbnc").exists() and len(list(Path().glob(".m.sbnc.*"))):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fsync_until_full)
        error = cli(LEARN, "--checkpoint-every", 300).error
    assert "No space left on device; the last checkpoint is whole" in error
    assert sb.load("m.sbnc").n_rows == 300
    assert cli(LEARN, "--resume").json["rejected"] == 2
    assert [reject["text"] for reject in json_lines("m.sbnc.rejects.jsonl")] == ["bad", "worse"]
    assert_same_model(sb.load("m.sbnc"), learned(sb.KDBClassifier(), ROWS))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_reject_that_cannot_be_kept_stops_the_run_before_it(cli):
    append("data/2.csv", "bad\n")
    error = cli(LEARN, "--rejects", "/dev/full", "--checkpoint-every", 1).error
    assert "cannot keep rejected rows in /dev/full: No space left" in error
    assert sb.load("m.sbnc").n_rows == 600


@pytest.mark.parametrize(("flags", "states"), [("", ["01", "02"]), ("--number amount", [1, 2])])
def test_zero_padded_amounts_are_codes_unless_declared_numbers(cli, flags, states):
    Path("padded.csv").write_text("amount,play\n" + "01,no\n02,yes\n" * 5)
    assert cli(f"learn padded.csv --target play --model nb --out m.sbnc {flags}").status == 0
    assert sb.load("m.sbnc")._summary().features[0].states == states


def test_the_scale_of_the_weight_column_does_not_matter_to_the_default_model(cli):
    answers = []
    for scale in 1, 2000:
        write_csv("w.csv", [row | {"w": (n % 3 + 1) * scale} for n, row in enumerate(ROWS[:400])])
        assert cli("learn w.csv --target play --out m.sbnc --weight w --set seed=0 --overwrite").status == 0
        answers.append(sb.load("m.sbnc").predict_proba_one({"sky": "sun"}))
    assert answers[1] == pytest.approx(answers[0], abs=1e-4)


@pytest.mark.parametrize("forms", [("on time", "on\u00a0time"), ("\uff2f\uff2b", "OK")])
def test_a_class_keeps_its_form_from_file_to_file(cli, forms):
    Path("rows").mkdir()
    for n, form in enumerate(forms):
        write_csv(
            f"rows/{n}.csv", [{"id": f"{n}-{i}", "x": i, "y": form if i % 2 else "late"} for i in range(20)]
        )
        assert cli("learn rows --target y --ignore id --model nb --out m.sbnc --resume").status == 0
    write_csv("events.csv", [{"id": f"{n}-{i}", "x": i} for n in range(2) for i in range(20)])
    assert cli("learn events.csv --labels rows --key id --target y --model nb --out j.sbnc").status == 0
    scored = cli("evaluate rows --target y --model nb --replicas 0 --no-diagnosis --json").json["models"][
        "nb"
    ]
    for classes in (
        sb.load("m.sbnc").classes,
        sb.load("j.sbnc").classes,
        [c["label"] for c in scored["classes"]],
    ):
        assert set(classes) == {forms[0], "late"}
