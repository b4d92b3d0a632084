"""The history of checkpoints, the guard, and `rollback`, on files."""

import random
import time
from pathlib import Path

import numpy as np
import pytest

import streambnc as sb
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.pipeline import predicting
from streambnc_connectors.pipeline.versions import least_missed
from streambnc_connectors.run import Checkpoints
from tests.cli.running import assert_same_model, cli, learned, weather, write_csv

__all__ = ["cli"]

LEARN = "learn days --target play --out m.sbnc --model kdb --set half_life=300 --resume --json"
MODEL, ALIKE = sb.KDBClassifier(half_life=300), {"numbers": False, "tolerance": 1e-9}
FLIPPED = {"yes": "no", "no": "yes"}
FAULTS = {
    "flipped": lambda row, draw: FLIPPED[row["play"]],
    "constant": lambda row, draw: "yes",
    "random": lambda row, draw: draw.choice(["yes", "no"]),
    "unknown": lambda row, draw: "error 500",
}


@pytest.fixture
def day(cli):
    """Adds a file and learns it. `label` relabels its rows."""
    Path("days").mkdir()

    def add(*flags, label=lambda row, draw: row["play"], n_rows=800):
        number, draw = len(list(Path("days").iterdir())), random.Random(0)
        rows = [row | {"play": label(row, draw)} for row in weather(n_rows, seed=number, numbers=False)]
        write_csv(f"days/{number:02}.csv", rows)
        return cli(LEARN, *flags), rows

    return add


def listed(cli):
    return cli("versions m.sbnc --json").json["versions"]


def test_thinning_keeps_a_version_near_every_age():
    times = []
    for now in range(20_000):
        times.append(now)
        if len(times) > 10:
            del times[least_missed(times, range(10))]
    ages = now - np.array(times[:-1])
    assert ages[0] == now and ages[-1] <= 10
    assert (ages[:-1] / ages[1:]).max() < 10


def test_the_history_is_bounded_and_each_version_can_be_restored(cli, day):
    rows = [row for _ in range(5) for row in day("--keep-versions=3", n_rows=200)[1]]
    versions = listed(cli)
    assert [each["served"] for each in versions] == [False, False, True]
    assert len(list(Path("m.sbnc.versions").glob("*.sbnc"))) == 2
    assert versions[-1]["accuracy"] == cli(LEARN).json["rolling"]["accuracy"]
    chosen = versions[1]
    assert "learns all that has come since" in cli("rollback m.sbnc", chosen["version"]).out
    assert_same_model(sb.load("m.sbnc"), learned(MODEL.clone(), rows[: chosen["rows"]]), **ALIKE)
    assert f"served, restores {chosen['version']}" in cli("versions m.sbnc").out
    assert cli(LEARN).json["new_rows"] == 1000 - chosen["rows"]
    assert_same_model(sb.load("m.sbnc"), learned(MODEL.clone(), rows), **ALIKE)
    assert "has no version 99, only " in cli("rollback m.sbnc 99").error
    assert cli(LEARN.replace("--resume", "--overwrite")).status == 0
    assert [each["version"] for each in listed(cli)] == [1]


@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_labels_are_held_back_however_well_they_are_learned(cli, day, fault):
    good = day()[1]
    served = Path("m.sbnc").read_bytes()
    for _ in range(3):
        result = day(label=FAULTS[fault])[0]
        assert result.json["versions"]["holding"] and "the guard holds back version" in result.err
    assert result.json["rows"] == 3200, "the learner goes on from its own checkpoint"
    assert Path("m.sbnc").read_bytes() == served
    assert "rollback m.sbnc 1 --skip-to-end" in cli("versions m.sbnc").out

    assert cli("rollback m.sbnc 1 --skip-to-end").status == 0
    result, more = day()
    assert not result.json["versions"]["holding"]
    expected = learned(MODEL.clone(), good + more)
    assert_same_model(sb.load("m.sbnc"), expected, **ALIKE)
    assert day(label=FAULTS[fault])[0].json["versions"]["holding"], "the guard is still on"


def test_a_hold_lasts_until_the_learner_has_got_over_the_fault(day):
    day()
    day(label=FAULTS["flipped"], n_rows=3000)
    held = [day(n_rows=n_rows)[0].json["versions"]["holding"] for n_rows in (250, 250, 3000)]
    assert held == [True, True, False]


def test_a_new_concept_is_served(day):
    def by_day(row, draw):
        return "yes" if row["day"] == "free" else "no"

    day()
    assert not any(day(label=by_day)[0].json["versions"]["holding"] for _ in range(2))
    assert day(label=FAULTS["constant"])[0].json["versions"]["holding"], "it is the new standard"


def test_a_model_file_that_is_lost_under_the_learner_is_written_again(cli):
    with Checkpoints("m.sbnc") as checkpoints, LabelJoin(MODEL.clone(), checkpoints) as join:
        for start in (0, 300):
            rows, keys = weather(300, seed=start), range(start, start + 300)
            labels = [row.pop("play") for row in rows]
            join.offer_events(keys, rows), join.offer_labels(keys, labels)
            Path("m.sbnc").unlink(missing_ok=True)
            join.checkpoint()
    assert sb.load("m.sbnc").n_rows == 600


@pytest.mark.parametrize("classes", [["no"], ["cat", "dog"], ["maybe", "no"]])
def test_predictors_refuse_a_model_that_lacks_a_class(cli, monkeypatch, caplog, classes):
    def save(labels):
        learned(sb.NaiveBayesClassifier(), [{"sky": "sun", "play": label} for label in labels]).save("m.sbnc")

    monkeypatch.setattr(predicting, "_RELOAD_SECONDS", 0)
    save(["no", "yes"])
    followed = predicting.ModelFile("m.sbnc")
    save(classes)
    followed.refresh(lambda *_: pytest.fail("it was taken up")), followed.refresh()
    assert (followed.model.classes, followed.n_failures) == (["no", "yes"], 1)
    assert "and lacks " in caplog.text and "'yes'. If that is meant" in caplog.text
    save(["yes", "maybe", "no"])
    followed.refresh()
    assert (followed.model.n_rows, followed.n_failures) == (3, 1)


def test_predictors_follow_a_rollback_that_takes_a_class_away_however_late_they_look(cli, day, monkeypatch):
    monkeypatch.setattr(predicting, "_RELOAD_SECONDS", 0)
    day(n_rows=100), day(label=FAULTS["unknown"], n_rows=1)
    followed = predicting.ModelFile("m.sbnc")
    assert "error 500" in followed.model.classes
    assert cli("rollback m.sbnc 1 --skip-to-end").status == 0
    day(n_rows=100)
    followed.refresh()
    assert (followed.model.classes, followed.model.n_rows) == (["no", "yes"], 200)


@pytest.mark.parametrize("way", ["rollback", "time", "no guard"])
def test_a_change_that_looks_like_a_fault_can_be_accepted(cli, day, monkeypatch, way):
    day()
    day(label=FAULTS["flipped"])
    if way == "rollback":
        assert cli("rollback m.sbnc 2").status == 0
    elif way == "time":
        monkeypatch.setattr("time.time", lambda now=time.time: now() + 86_400)
    result = day(*(["--hold=0"] if way == "no guard" else ()), label=FAULTS["flipped"])[0]
    assert not result.json["versions"]["holding"]
    assert sb.load("m.sbnc").n_rows == 2400


def test_nothing_is_held_before_the_learner_has_caught_up(cli):
    Path("days").mkdir()
    for number in range(4):
        rows = weather(500, seed=number)
        write_csv(f"days/{number}.csv", [row | {"play": "yes"} for row in rows] if number > 1 else rows)
    assert cli(LEARN, "--checkpoint-every=1").status == 0
    assert [(each["rows"], each["held"]) for each in listed(cli)] == [(n * 500, None) for n in range(1, 5)]


def test_a_damaged_model_is_restored_but_not_under_a_running_learner(cli, day):
    day(n_rows=100), day(n_rows=100)
    with Checkpoints("m.sbnc", resume=True):
        assert "stop it first" in cli("rollback m.sbnc 1").error
    Path("m.sbnc").write_bytes(b"oops")
    assert "cannot be read" in cli("versions m.sbnc").err
    assert cli("rollback m.sbnc 1").status == 0
    assert cli(LEARN).json["rows"] == 200
    assert "No such file" in cli("versions other.sbnc").error


def test_a_model_saved_without_its_rows_leaves_none_beside_it(cli):
    write_csv("rows.csv", weather(500))
    assert cli("learn rows.csv --target play --out m.sbnc --model nb --no-replay").status == 0
    assert not Path("m.sbnc.versions").exists()


def test_a_join_answers_with_the_served_model_and_keeps_its_events_through_a_rollback(cli):
    def offer(join, name, label=lambda row, draw: row["play"]):
        rows = weather(600, seed=name, numbers=False)
        keys, labels = [f"{name}{n}" for n in range(600)], [label(row, None) for row in rows]
        scores = join.offer_events(keys, [{k: v for k, v in row.items() if k != "play"} for row in rows])
        join.offer_labels(keys[:500], labels[:500])
        join.checkpoint()
        return np.mean(np.array(scores.classes)[scores.predictions()] == [row["play"] for row in rows])

    with (
        Checkpoints("m.sbnc") as checkpoints,
        LabelJoin(sb.KDBClassifier(half_life=200), checkpoints) as join,
    ):
        join.offer_labels(["first"], ["yes"]), join.offer_events(["first"], [{}])
        offer(join, "a"), offer(join, "b")
        offer(join, "c", FAULTS["unknown"])
        assert offer(join, "d", FAULTS["unknown"]) > 0.85
        assert join.status()["versions"]["holding"]
    assert "cannot learn its earlier labels again" in cli("rollback m.sbnc 2").out
    for n_rows, name in ((1041, "c"), (1081, "d")):  # the first ends without a checkpoint
        with Checkpoints("m.sbnc", resume=True) as checkpoints, LabelJoin(None, checkpoints) as join:
            assert set(join.offer_labels([f"{name}{n}" for n in range(560, 600)], ["no", "yes"] * 20)) == {
                "joined"
            }
            join.commit()
            assert (join.rows, join.model.n_rows, join.model.classes) == (n_rows, n_rows, ["no", "yes"])
