"""What `learn` and `evaluate` do about labels that come late or out of order."""

import datetime as dt
import math
import shutil
import statistics
from pathlib import Path

import pytest

import streambnc as sb
from streambnc.evaluation import Tracker
from streambnc_connectors.run import Checkpoints
from tests.classifiers.test_saved_model import loss, wandering
from tests.cli.running import assert_same_model, learned, weather, write_csv

LEARN = "learn rows.csv --target play --out m.sbnc --overwrite"
ROWS = weather(1500)


@pytest.fixture(autouse=True)
def data(cli):
    write_csv("rows.csv", ROWS)


def features(row):
    return {name: value for name, value in row.items() if name != "play"}


@pytest.mark.parametrize("delay", [None, 0, 40])
def test_scoring_leaves_the_model_of_learn_many(cli, delay):
    expected = learned(sb.AdaptiveKDBClassifier(seed=0, label_delay=delay), ROWS)
    for flags in ("", "--no-score"):
        result = cli(f"{LEARN} --json {flags} {'' if delay is None else f'--delay {delay}'}").json
        assert result["delay"] == (None if flags else pytest.approx(18, abs=3) if delay is None else delay)
        assert sb.load("m.sbnc").label_delay == delay
        assert_same_model(sb.load("m.sbnc"), expected)


def test_the_scores_hold_under_the_delay_that_is_printed(cli):
    tracker = Tracker(sb.KDBClassifier(), delay=300)
    tracker.update_many(list(map(features, ROWS)), [row["play"] for row in ROWS])
    result = cli(f"{LEARN} --model kdb --delay 300 --json").json
    assert result["log_loss"] == pytest.approx(tracker.summary()["log_loss"])
    assert "300 rows late" in cli(f"{LEARN} --delay 300").out
    assert "before the next row" in cli(f"{LEARN} --delay 0").out


def test_a_checkpoint_holds_the_rows_whose_labels_are_held_back(cli, monkeypatch):
    save = Checkpoints.save

    def save_and_keep(self, model):
        save(self, model)
        for suffix in ("", ".private"):
            shutil.copy(f"{self.path}{suffix}", f"after-{model.n_rows}.sbnc{suffix}")

    write_csv("more.csv", ROWS[:700])
    both = "learn rows.csv more.csv --target play --delay 100 --checkpoint-every 1"
    monkeypatch.setattr(Checkpoints, "save", save_and_keep)
    assert cli(f"{both} --out m.sbnc --json").json["rows"] == 2200
    # Files are read in the order given or by name, so the first checkpoint follows either.
    first = next(name for name in ("after-1500.sbnc", "after-700.sbnc") if Path(name).exists())
    assert cli(f"{both} --out {first} --resume --json").json["rows"] == 2200
    assert_same_model(sb.load(first), sb.load("m.sbnc"))


def test_resuming_with_another_delay_is_refused(cli):
    cli(LEARN)
    assert "without --delay" in cli("learn rows.csv --target play --out m.sbnc --resume --delay 5").error


def test_the_printed_loss_forecasts_the_files_though_neighbours_share_their_labels(cli):
    (table := wandering(14_000, 0))[:8000].to_csv("sensor.csv", index=False)
    printed = cli("learn sensor.csv --target y --out m.sbnc --json").json["log_loss"]
    assert loss(sb.load("m.sbnc"), table[8000:]) == pytest.approx(printed, rel=0.15)


def test_a_sorted_file_gives_a_model_that_is_right_later(cli):
    write_csv("rows.csv", sorted(ROWS, key=lambda row: row["play"]))
    cli(LEARN)
    model, later = sb.load("m.sbnc"), weather(500, seed=1)
    assert sum(model.predict_one(features(row)) == row["play"] for row in later) > 0.88 * len(later)


@pytest.mark.slow
def test_evaluate_takes_the_times_from_columns(cli):
    start, tracker, rows = dt.datetime(2024, 1, 1), Tracker(sb.KDBClassifier()), []
    for i, row in enumerate(ROWS):
        asked, told = (start + dt.timedelta(minutes=m) for m in (i, i + (9 if row["play"] == "no" else 400)))
        tracker.update(features(row), row["play"], time=asked, label_time=told)
        rows.append(row | {"asked": str(asked), "told": str(told)})
    write_csv("timed.csv", rows)
    command = "evaluate timed.csv --target play --model kdb --replicas 0 --time asked"
    result = cli(f"{command} --label-time told --json")
    assert result.json["models"]["kdb"]["log_loss"] == pytest.approx(tracker.summary()["log_loss"])
    assert "warning" not in result.err
    assert "go together" in cli(command).error
    assert "no column 'when'" in cli(f"{command} --label-time when").error
    assert "--delay" in cli(f"{command} --label-time told --delay 5").error


def test_a_model_that_is_worse_than_the_class_frequencies_is_called_out(cli):
    write_csv("runs.csv", [{"noise": i * 7 % 5, "play": i // 150 % 2} for i in range(3000)])
    rash = "runs.csv --target play --delay 150 --set label_delay=0"
    assert "Do not trust adaptive" in cli(f"evaluate {rash} --replicas 0").out
    assert "worse than the class frequencies" in cli(f"learn {rash} --out m.sbnc").err


def test_each_block_is_scored_before_any_of_it_is_learned(cli):
    model, losses, lags = sb.KDBClassifier(), [], []
    while (start := model.n_rows) < len(ROWS):
        # Sixteen blocks for each doubling of the rows.
        block = ROWS[start : start + max(2 ** int(math.log2(start or 1)) // 16, 1)]
        answers = [model.predict_proba_one(features(row)) for row in block]
        losses += [
            -math.log(max(p.get(row["play"], 0), 1e-15)) for p, row in zip(answers, block, strict=True) if p
        ]
        lags += range(len(block))
        learned(model, block)
    result = cli(f"{LEARN} --model kdb --json").json
    assert result["rolling"]["log_loss"] == pytest.approx(statistics.mean(losses[-1000:]))
    assert result["delay"] == round(statistics.mean(lags))
