import itertools
import math
import random
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pandas as pd
import pytest

import streambnc as sb
from streambnc.errors import DataError
from streambnc_connectors.errors import RunError
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.run import Checkpoints
from tests.cli.running import assert_same_model, weather
from tests.connectors.join.offline import TIMEOUT, assert_holds, counted, offline_join, traffic


def in_time(events, labels):
    """Runs of labels and of events, as they come."""
    ordered = sorted(labels + events, key=lambda row: row["at"])
    return [list(run) for _, run in itertools.groupby(ordered, key=lambda row: "play" in row)]


def offer(join, run):
    keys, times = [row["id"] for row in run], [row["at"] for row in run]
    if "play" in run[0]:
        return join.offer_labels(keys, [row["play"] for row in run], times)
    return join.offer_events(
        keys, [{k: v for k, v in row.items() if k not in ("id", "at")} for row in run], times
    )


@contextmanager
def opened(path, model=None, **flags):
    with (
        Checkpoints(path, **flags or {"resume": True}) as checkpoints,
        LabelJoin(model or sb.NaiveBayesClassifier(), checkpoints, timeout=TIMEOUT) as join,
    ):
        yield join


@pytest.mark.parametrize(("default", "step"), [(None, 2000), ("no", 2000), ("no", 1)])
def test_counts_and_model_equal_those_of_an_offline_join(default, step, monkeypatch):
    monkeypatch.setattr("streambnc_connectors.join.events.STEP", step)
    events, labels = traffic(500)
    counts, rows = offline_join(events, labels, default)
    assert len(counts) == 14, "every case should occur"
    with LabelJoin(sb.NaiveBayesClassifier(), timeout=TIMEOUT, default_label=default) as join:
        for run in in_time(events, labels):
            offer(join, run)
        assert counted(join.figures()) == counts
        assert join.rows == len(rows)
        assert join.tracker.n_rows == counts["joined"] + counts.get("defaulted", 0)
    assert_holds(join.model, rows)


def test_classes_with_like_delays_are_soon_learned_as_a_plain_loop_learns_them():
    rows, draw = weather(600, numbers=False), random.Random(0)
    labels = [{"id": n, "at": n + draw.uniform(0, 30), "play": row.pop("play")} for n, row in enumerate(rows)]
    model = sb.NaiveBayesClassifier()
    with LabelJoin(model.clone(), timeout=None) as join:
        for run in in_time([{"id": n, "at": n, **row} for n, row in enumerate(rows)], labels):
            answers = offer(join, run)
            for place, row in enumerate(run):
                if "play" in row:
                    model.learn_one(rows[row["id"]], row["play"])
                elif row["at"] > 200:
                    assert answers.row(place) == pytest.approx(model.predict_proba_one(rows[row["id"]]))
    assert_same_model(join.model, model, numbers=False, tolerance=1e-9)


def test_the_latest_label_stands():
    rows = weather(60, numbers=False)
    events = [{name: value for name, value in row.items() if name != "play"} for row in rows]
    with LabelJoin(sb.NaiveBayesClassifier(), timeout=TIMEOUT, default_label="no") as join:
        join.offer_events(range(60), events, range(60))
        join.offer_labels(range(30), ["yes"] * 30, [70] * 30)
        join.advance(170)
        outcomes = join.offer_labels(range(60), [row["play"] for row in rows], [180] * 60)
        assert set(outcomes) == {"repeated", "conflicting", "late"}
        assert join.offer_labels([0], ["stamped earlier"], [175]) == ["conflicting"]
        assert join.figures()["corrections"] == sum(
            (r["play"] == "no") == (n < 30) for n, r in enumerate(rows)
        )
    assert_holds(join.model, rows)


def test_each_start_has_the_state_of_the_last_commit(tmp_path):
    runs, path = in_time(*traffic(300)), tmp_path / "m.sbnc"
    with LabelJoin(sb.AdaptiveKDBClassifier(seed=0), timeout=TIMEOUT) as undisturbed:
        for run in runs:
            offer(undisturbed, run)
    for life, start in enumerate(range(0, len(runs), 60)):
        with opened(path, sb.AdaptiveKDBClassifier(seed=0)) as join:
            for place, run in enumerate(runs[start : start + 60]):
                offer(join, run)
                if life % 3 == 2 and place == 30:
                    join.checkpoint()
            join.commit()
            for run in runs[start + 60 :][:5]:
                offer(join, run)
    with opened(path) as join:
        assert join.figures() == undisturbed.figures()
        assert join.tracker.summary() == undisturbed.tracker.summary()
        assert_same_model(join.model, undisturbed.model, numbers=False)


def test_outcomes_lateness_and_forgetting(tmp_path):
    with opened(tmp_path / "m.sbnc") as join:
        assert (
            join.offer_events([1, 2, 3], pd.DataFrame({"a": [1, 2, 3]}, [7, 8, 10]), [0, 0, 0]).classes == []
        )
        outcomes = join.offer_labels(["1", 1.0, 1, 4, 2, 3], list("xxyxyx"), [10, 11, 12, 13, 100, 101])
        assert outcomes == ["joined", "repeated", "conflicting", "early", "joined", "late"]
        assert join.figures()["lateness_median_seconds"] == 55
        again = join.offer_events([5, 1, 6], [{"a": 2}, {"a": 1}, {"a": "text"}], [102] * 3)
        assert again.row(1) == join.model.predict_proba_one({"a": 1}) != {}
        join.advance(400)
        assert join.offer_labels([1], ["x"], [400]) == ["early"]
        assert list(join.model.structure) == ["a"]
        join.checkpoint()
    with closing(sqlite3.connect(tmp_path / "m.sbnc.join.sqlite")) as db:
        assert db.execute("SELECT key FROM events UNION SELECT key FROM early").fetchall() == [("1",)]
        assert db.execute("SELECT * FROM journal").fetchall() == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda join: join.offer_events(["a", None], [{}, {}]), "a key must be"),
        (lambda join: join.offer_events(["a", "\ud800"], [{}, {}]), "a key must be"),
        (lambda join: join.offer_events(["a"], [{"x": [1]}]), "feature 'x'"),
        (lambda join: join.offer_events(["a"], [{"x": 10**30}]), "cannot be kept"),
        (lambda join: join.offer_events(["a"], [{}, {}]), "1 keys, 2 rows"),
        (lambda join: join.offer_events(["a"], [{}], [math.nan]), "times must be"),
        (lambda join: join.offer_labels(["a", "b"], ["x", None]), "label is missing"),
        (lambda join: join.offer_labels(["a"], [("x", 1)]), "a label must be"),
        (lambda join: join.offer_labels(range(10_001), list(range(10_001))), "classes"),
    ],
)
def test_bad_input_changes_nothing(call, cause):
    with LabelJoin(sb.NaiveBayesClassifier()) as join:
        with pytest.raises(DataError, match=cause):
            call(join)
        assert counted(join.figures()) == {}
        join.offer_events(["a"], [{}])
        assert join.offer_labels(["a"], [True]) == ["joined"]


def test_files_that_do_not_belong_together_are_refused(tmp_path):
    path, store = tmp_path / "m.sbnc", tmp_path / "m.sbnc.join.sqlite"
    with opened(path) as join:
        for key in ("a", "b"):
            join.offer_events([key], [{"x": key}])
            join.offer_labels([key], [key])
            join.checkpoint()
            shutil.copy(path, tmp_path / key)
    shutil.copy(tmp_path / "a", path)
    with pytest.raises(RunError, match="does not go with this model"), opened(path):
        pass
    path.unlink()
    with pytest.raises(RunError, match="pass --resume"), opened(path, resume=False):
        pass
    shutil.copy(tmp_path / "b", path)
    store.write_bytes(b"not a database" * 100)
    with pytest.raises(RunError, match="not a database"), opened(path):
        pass
    store.unlink()
    with pytest.raises(RunError, match="is missing"), opened(path):
        pass
    with opened(path, overwrite=True) as join:
        assert join.rows == 0


def test_a_rollback_keeps_the_labels_that_were_held_back_at_the_time(cli):
    """Yes is slow, so no is held back, and some of its labels are learned only after the checkpoint."""
    rows = weather(660, numbers=False)
    events = [{"id": n, "at": n, **row} for n, row in enumerate(rows)]
    labels = [
        {"id": n, "at": n + (60 if row["play"] == "yes" else 5), "play": row.pop("play")}
        for n, row in enumerate(events)
    ]
    runs = in_time(events, labels)
    before = [run for run in runs if run[-1]["at"] < 600]
    with opened("m.sbnc") as join:
        for run in before:
            offer(join, run)
        join.checkpoint()
        assert join.rows < join.figures()["joined"] - 10
        for run in runs[len(before) :]:
            offer(join, run)
        join.checkpoint()
    assert cli("rollback m.sbnc 1").status == 0
    with opened("m.sbnc") as join:
        assert_holds(join.model, [rows[row["id"]] for run in before for row in run if "play" in row])
