"""The replicas of `learn --bias-variance` across a resume."""

import shutil
from pathlib import Path

import pytest

from tests.cli.running import weather, write_csv

ROWS = weather(300)
LEARN = "learn rows --target play --model nb --bias-variance --window 100 --json --resume --out"


def learn_in_two_runs(cli, between=lambda: None):
    Path("rows").mkdir()
    write_csv("rows/a.csv", ROWS[:200])
    assert cli(f"{LEARN} m.sbnc").json["rows"] == 200
    between()
    write_csv("rows/b.csv", ROWS[200:])
    return cli(f"{LEARN} m.sbnc")


def figures(result):
    return [part[name] for part in (result.json, result.json["rolling"]) for name in ("bias", "variance")]


def test_a_resumed_run_has_the_figures_of_an_unbroken_one(cli):
    resumed = learn_in_two_runs(cli)
    assert "afresh" not in resumed.err
    assert figures(resumed) == figures(cli(f"{LEARN} whole.sbnc"))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda: Path("m.sbnc.replicas").unlink(), "there is no m.sbnc.replicas"),
        (lambda: Path("m.sbnc.replicas").write_bytes(b"x"), "is not a streambnc model file"),
    ],
)
def test_without_their_file_they_start_afresh_and_say_so(cli, spoil, reason):
    resumed = learn_in_two_runs(cli, spoil)
    assert resumed.json["rows"] == 300
    assert reason in resumed.err


def test_replicas_that_have_seen_the_rows_to_come_are_not_used(cli):
    learn_in_two_runs(cli, lambda: shutil.copy("m.sbnc", "older"))
    shutil.copy("older", "m.sbnc")
    assert "of a later checkpoint" in cli(f"{LEARN} m.sbnc").err


def test_no_replay_writes_no_rows_beside_the_model(cli):
    write_csv("a.csv", ROWS[:50])
    assert cli("learn a.csv --target play --model nb --bias-variance --no-replay --out m.sbnc").status == 0
    assert not Path("m.sbnc.replicas").exists()
