"""`learn --labels` on files."""

import csv
import json
import random
from datetime import date, timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import streambnc as sb
from streambnc_connectors.join import buffers
from streambnc_connectors.join.run import JoinRun
from tests.cli.running import assert_same_model, json_lines, learned, weather, write_csv
from tests.connectors.join.offline import TIMEOUT, assert_holds, counted, offline_join, traffic

JOIN = "learn events --labels labels --key id --target play --out m.sbnc --model nb"
TIMED = f"{JOIN} --time at --label-timeout {TIMEOUT}s"


def write(events, labels, rows_a_file=10**6):
    for name, rows in (("events", events), ("labels", labels)):
        Path(name).mkdir(exist_ok=True)
        for start in range(0, len(rows), rows_a_file):
            write_csv(f"{name}/{start:06}.csv", rows[start : start + rows_a_file])


def assert_as_offline(result, events, labels, default=None):
    counts, rows = offline_join(events, labels, default)
    assert counted(result["join"]) == counts
    assert_holds(sb.load("m.sbnc"), rows)


def test_files_are_read_in_step_though_a_little_out_of_order(cli, monkeypatch):
    events, labels = traffic(600)
    draw = random.Random(0)
    shaken = sorted(labels, key=lambda row: row["at"] + draw.uniform(0, 15))
    assert shaken != labels
    write(events, shaken, 50)
    result = cli(TIMED, "--default-label=no", "--json")
    assert_as_offline(result.json, events, labels, "no")
    assert "older than" not in result.err
    assert "events      " + f"{len(events)}: " in cli(TIMED, "--resume").out


@pytest.mark.parametrize("name", ["p.jsonl", "p.csv"])
def test_crashes_change_neither_the_counts_nor_the_predictions(cli, monkeypatch, name):
    monkeypatch.setattr(buffers, "BLOCK", 20)
    events, labels = traffic(400)
    write([*events[:90], events[90] | {"at": "soon"}, *events[90:]], labels, 80)
    assert cli(TIMED.replace("m.sbnc", "calm.sbnc"), f"--predictions=calm-{name}").status == 0
    release, n_crashes = JoinRun.punctuate, 0

    def release_and_crash(run):
        release(run)
        run.n_releases = getattr(run, "n_releases", 0) + 1
        if run.n_releases == 4:
            raise MemoryError

    monkeypatch.setattr(JoinRun, "punctuate", release_and_crash)
    again = f"{TIMED} --resume --checkpoint-every 1 --json --predictions {name}"
    while (result := cli(again)).status:
        assert "out of memory" in result.error
        n_crashes += 1
        assert n_crashes < 100, "no progress is saved"
    assert n_crashes >= 2
    assert_as_offline(result.json, events, labels)
    assert result.json["rejected"] == len(json_lines("m.sbnc.rejects.jsonl")) == 1
    if name == "p.csv":
        assert Path(name).read_text() == Path(f"calm-{name}").read_text()
        rows = list(csv.DictReader(Path(name).read_text().splitlines()))
        assert rows[0] == {"id": "e0", "prediction": "", "p_no": "", "p_yes": ""}
        assert float(rows[-1]["p_no"]) + float(rows[-1]["p_yes"]) == pytest.approx(1)
    else:
        rows = json_lines(name)
        assert rows == json_lines(f"calm-{name}")
        assert rows[0] == {"id": "e0", "prediction": None, "probabilities": {}, "model_rows": 0}
    assert [row["id"] for row in rows] == [*(f"e{number}" for number in range(400)), "last"]


def test_the_scores_are_those_of_evaluate_with_the_same_times(cli, data_dir):
    flights = pq.read_table(data_dir / "streams" / "flights-timed.parquet").slice(0, 3000)
    pq.write_table(flights, "flights.parquet")
    flights = flights.append_column("id", [range(len(flights))])
    pq.write_table(flights, "events.parquet")  # with its labels still in it, which must not be features
    pq.write_table(flights.select(["id", "labelled_at", "class"]), "labels.parquet")
    flags = "--target class --time predicted_at --label-time labelled_at --json"
    joined = cli(f"learn events.parquet --labels labels.parquet --key id --out m.sbnc {flags}").json
    evaluated = cli(f"evaluate flights.parquet --replicas 0 --label-timeout 30d {flags}").json["models"][
        "adaptive"
    ]
    assert joined["log_loss"] == pytest.approx(evaluated["log_loss"], abs=1e-6)
    assert not {"id", "class", "predicted_at", "labelled_at"} & set(sb.load("m.sbnc").structure)


def test_without_times_every_event_comes_first_and_the_rest_take_the_default(cli):
    rows = [row | {"play": int(row["play"] == "yes")} for row in weather(300, numbers=False)]
    events = [
        {"id": f"{n:04}", **{k: v for k, v in row.items() if k != "play"}} for n, row in enumerate(rows)
    ]
    write(events, [{"id": f"{n:04}", "play": 1} for n, row in enumerate(rows) if row["play"]], 100)
    result = cli(JOIN, "--default-label=0", "--json").json
    assert (result["accuracy"], result["join"]["early_labels"], result["join"]["waiting"]) == (None, 0, 0)
    assert_same_model(
        sb.load("m.sbnc"), learned(sb.NaiveBayesClassifier(), rows), numbers=False, tolerance=1e-12
    )


def test_events_wait_across_runs_and_predictors_read_them_alike(cli):
    days = [{"id": n, "at": f"2024-03-{n + 1:02} 09:00", "code": f"0{n % 2}"} for n in range(20)]
    write(days, [{"id": "none", "at": 1709283600000, "play": "no"}])
    flags = ["--time", "at", "--calendar", "at", "--text", "code", "--resume", "--json"]
    first = cli(JOIN, *flags)
    assert (first.json["out"], first.json["join"]["waiting"]) == (None, 20)
    assert "no label has met its event" in first.err
    assert "key was 'id', not 'code'" in cli(JOIN.replace("key id", "key code"), *flags).error
    write_csv("labels/later.csv", [{"id": n, "at": "2024-04-05", "play": "ab"[n % 2]} for n in range(20)])
    assert counted(cli(JOIN, *flags).json["join"]).items() >= {"dropped": 5, "joined": 15}.items()
    assert set(sb.load("m.sbnc").structure) == {"code", "at.hour", "at.weekday", "at.month"}
    assert [row["prediction"] for row in cli("predict m.sbnc events").rows[5:9]] == list("baba")
    assert "with labels from" in cli("inspect m.sbnc").out


def test_rows_without_a_key_or_a_time_are_kept_with_the_reason(cli):
    events, labels = traffic(100)
    spoilt = [{"id": " "}, {"at": ""}, {"at": "01/02/2024"}, {"at": "9999-12-31"}]
    write([events[0] | change for change in spoilt] + events, labels)
    assert_as_offline(cli(TIMED, "--json").json, events, labels)
    causes = ["no key in column 'id'", "no time in column 'at'", "pass --dates", "in the future"]
    for line, (reject, cause) in enumerate(zip(json_lines("m.sbnc.rejects.jsonl"), causes, strict=True), 2):
        assert cause in reject["reason"] and reject["where"].endswith(f"line {line}")
        assert json.loads(reject["text"])["sky"] == events[0]["sky"]


@pytest.mark.parametrize(
    "order",
    [lambda row: -row["at"], lambda row: row.get("play", row["id"])],
    ids=["newest first", "by class"],
)
def test_files_in_any_order_are_sorted_without_being_held_whole(cli, monkeypatch, order):
    monkeypatch.setattr(buffers, "MOST_HELD", 60)
    monkeypatch.setattr(buffers, "BLOCK", 20)
    load, held = buffers.Sorter.load, []
    monkeypatch.setattr(buffers.Sorter, "load", lambda self: load(self) or held.append(len(self.held)))
    events, labels = traffic(400)
    write(sorted(events, key=order), sorted(labels, key=order), 50)
    assert_as_offline(cli(TIMED, "--default-label=no", "--json").json, events, labels, "no")
    assert max(held) <= 60


def test_a_label_file_that_is_late_loses_no_label(cli):
    """The events run on for three timeouts before the file with their labels is written."""
    events, labels = traffic(600)
    write(events[:500], [row for row in labels if row["at"] < 1200])
    early = cli(TIMED, "--default-label=no", "--resume", "--json")
    assert "timeouts wait for a later file" in early.err
    write_csv("events/later.csv", events[500:])
    write_csv("labels/later.csv", [row for row in labels if row["at"] >= 1200])
    result = cli(TIMED, "--default-label=no", "--resume", "--json").json
    counts, rows = offline_join(events, labels, "no")
    assert (
        result["join"]["joined"] + result["join"]["late_labels"] == counts["joined"] + counts["late_labels"]
    )
    assert_holds(sb.load("m.sbnc"), rows)


def test_events_wait_while_the_folder_of_labels_is_empty(cli):
    events, labels = traffic(300)
    write(events, [])
    early = cli(TIMED, "--default-label=no", "--resume", "--json")
    assert "no labels yet" in early.err
    assert early.json["join"]["defaulted"] == 0
    write([], labels)
    figures = cli(TIMED, "--default-label=no", "--resume", "--json").json["join"]
    counts, _ = offline_join(events, labels, "no")
    assert (figures["joined"], figures["defaulted"]) == (counts["joined"], counts["defaulted"])
    Path("none").mkdir()
    assert "no data file" in cli(TIMED.replace("events", "none"), "--overwrite").error


def test_without_times_a_label_may_come_many_runs_later(cli):
    Path("labels").mkdir()
    Path("events").mkdir()
    for day in range(4):
        write_csv(f"events/{day}.csv", [{"id": 10 * day + n, "sky": "sun"} for n in range(10)])
        write_csv(f"labels/{day}.csv", [{"id": day, "play": "yes"}])
        figures = cli(JOIN, "--default-label=no", "--resume", "--json").json["join"]
    assert (figures["joined"], figures["corrections"], figures["unmatched_labels"]) == (1, 3, 0)


def test_no_label_is_lost_for_another_of_its_columns(cli):
    events, labels = traffic(200)
    notes = [{"reason": 4837 if n < 60 else "F24", "fee": "1,250"} for n in range(len(labels))]
    write(events, [row | note for row, note in zip(labels, notes, strict=True)], 60)
    assert_as_offline(cli(TIMED, "--json").json, events, labels)


@pytest.mark.parametrize("classes", [("0", "1"), ("False", "True")])
def test_labels_are_the_classes_of_the_first_model_though_it_has_them_as_text(cli, classes):
    model = sb.KDBClassifier()
    for label in classes:
        model.learn_one({"sky": "sun"}, label)
    model.save("first.sbnc")
    write([{"id": n, "at": n, "sky": "sun"} for n in range(9)], [{"id": 3, "at": 900, "play": classes[1]}])
    command = TIMED.replace("--model nb", f"--start-from first.sbnc --default-label {classes[0]}")
    assert cli(command, "--json").json["rows"] == 9
    assert sb.load("m.sbnc").classes == list(classes)


@pytest.mark.parametrize("command", ["learn --out m.sbnc", "evaluate --replicas 0"])
def test_days_without_dashes_are_days(cli, command):
    def result(form):
        days = [(date(2023, 12, 20) + timedelta(n)).strftime(form) for n in range(70)]
        rows = [row | {"at": days[n // 5], "known": days[n // 5 + 2]} for n, row in enumerate(weather(300))]
        write_csv("t.csv", [row if row["play"] == "yes" else row | {"known": ""} for row in rows])
        flags = "--time at --label-time known --label-timeout 5d --default-label no --model nb --json"
        found = cli(f"{command} t.csv --target play {flags}", *["--overwrite"] * ("out" in command)).json
        return found.get("models", {"nb": found})["nb"]["log_loss"]

    assert result("%Y%m%d") == pytest.approx(result("%Y-%m-%d"))


@pytest.mark.parametrize(
    ("suffix", "first", "spelt"),
    [("csv", 70301, "{}.0"), ("csv", 70301, " {} "), ("jsonl", 70301, "{}.0"), ("jsonl", 2**70, "{}")],
)
def test_a_key_is_the_same_however_it_is_written(cli, suffix, first, spelt):
    line = {"csv": "{},{},{}\n", "jsonl": '{{"id": {}, "at": {}, "NAME": "{}"}}\n'}[suffix]
    for name, column, key in (("events", "sky", "{}"), ("labels", "play", spelt)):
        Path(name).mkdir()
        text = "".join(line.format(key.format(first + n), 1000 + n, "ab"[n % 2]) for n in range(300))
        Path(name, f"0.{suffix}").write_text(
            ("id,at,NAME\n" * (suffix == "csv") + text).replace("NAME", column)
        )
    figures = cli(TIMED, "--json").json["join"]
    assert (figures["joined"], figures["repeated_events"]) == (300, 0)


def test_a_new_event_under_a_settled_key_is_new(cli):
    rows = weather(400)
    events = [{"id": n % 20, "at": 2 * n, **row} for n, row in enumerate(rows)]
    write(events, [{"id": n % 20, "at": 2 * n + 5, "play": row["play"]} for n, row in enumerate(rows)])
    result = cli(TIMED, "--json").json
    assert (result["rows"], result["join"]["repeated_events"], result["join"]["corrections"]) == (400, 0, 0)


def test_one_table_gives_what_its_two_halves_give(cli):
    draw, rows = random.Random(0), weather(600)
    for n, row in enumerate(rows):
        row |= {"id": n, "at": n, "known": n + draw.randint(1, 20 if row["play"] == "yes" else 90)}
    write(rows, [{"id": row["id"], "at": row["known"], "play": row["play"]} for row in rows])
    assert cli(TIMED, "--ignore=known", "--predictions=two.jsonl").status == 0
    flags = f"--key id --time at --label-time known --label-timeout {TIMEOUT}s --predictions one.jsonl"
    assert cli(f"learn events --target play --out one.sbnc --model nb {flags}").status == 0
    assert json_lines("one.jsonl") == json_lines("two.jsonl")
    assert_same_model(sb.load("one.sbnc"), sb.load("m.sbnc"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("learn events --target play --out m.sbnc --key id", "--key needs --labels"),
        (JOIN.replace("--key id", ""), "--labels needs --key"),
        (JOIN.replace("key id", "key ref"), "--key 'ref' is not a column"),
        (f"{JOIN} --time when", "--time 'when' is not a column"),
        (f"{JOIN} --time at --label-time when", "--label-time 'when' is not a column"),
        (f"{JOIN} --label-time at", "the events need times too"),
        (f"{JOIN} --time id", "must be different columns"),
        (f"{JOIN} --label-timeout 3d", "name their column with --time"),
        (f"{JOIN} --time at --label-timeout month", "takes a time such as"),
        (f"{JOIN} --time at --label-timeout never --default-label no", "needs a label timeout"),
        (f"{JOIN} --default-label=", "means missing"),
        (f"{JOIN} --delay 5", "--delay cannot be used with --labels"),
        (f"{JOIN} --predictions p.xlsx", "cannot write predictions as .xlsx"),
        (f"{JOIN} --predictions m.sbnc", "is also --out"),
    ],
)
def test_a_mistake_is_named_and_does_not_stand_in_the_way(cli, command, cause):
    write(*traffic(20))
    assert cause in cli(command).error
    assert cli(JOIN).status == 0
