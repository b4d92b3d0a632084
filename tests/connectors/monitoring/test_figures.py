"""The monitoring's figures, against plain counting and scikit-learn."""

import random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import streambnc as sb
from streambnc.evaluation.tracker import Observer
from streambnc.scoring.scores import Scores
from streambnc_connectors.monitoring import Monitor, snapshot
from streambnc_connectors.pipeline.json_rows import as_json_rows
from streambnc_connectors.pipeline.predicting import Threshold
from tests.cli.running import cli, json_lines, weather, write_csv

__all__ = ["cli"]


def drawn(n_rows, seed, colours="rrrrgggbb", mean=0.0, gaps=0.1):
    draw = random.Random(seed)
    return [
        {
            "colour": draw.choice(colours),
            "size": None if draw.random() < gaps else draw.gauss(mean, 1),
            "shop": f"s{int(draw.paretovariate(0.4)) % 500}",
        }
        for _ in range(n_rows)
    ]


def model_of(rows, kind=sb.NaiveBayesClassifier):
    model = kind()
    model.learn_many(pa.Table.from_pylist(rows), [i % 10 == 0 for i in range(len(rows))])
    return model


def watched(model, rows, window, form):
    monitor = Monitor(window)
    monitor.follow(model)
    for start in range(0, len(rows), 300):
        part = rows[start : start + 300]
        if form == "tables":
            monitor.add_table(model, pa.Table.from_pylist(part))
        elif form == "events":
            monitor.add_events(model, as_json_rows(part), Scores([], np.zeros((len(part), 0))))
        for row in part if form == "rows" else ():
            monitor.add_row(row, None, {})
    return monitor.features()


@pytest.mark.parametrize("kind", [sb.NaiveBayesClassifier, sb.AdaptiveKDBClassifier])
@pytest.mark.parametrize("form", ["tables", "events", "rows"])
def test_each_features_figures_cover_the_window(kind, form):
    learned, rows = drawn(3000, 0), drawn(500, 1) + drawn(1000, 2, colours="rgbbbx", mean=1, gaps=0.4)
    figures, last = watched(model_of(learned, kind), rows, 1000, form), rows[-1000:]
    size, colour = figures["size"], figures["colour"]
    assert size["missing_share"] == pytest.approx(np.mean([row["size"] is None for row in last]))
    assert size["learned_missing_share"] == pytest.approx(np.mean([row["size"] is None for row in learned]))
    assert (size["unseen_share"], colour["missing_share"]) == (0, 0)
    for name in ("colour", "shop"):
        seen = {row[name] for row in learned}
        assert figures[name]["unseen_share"] == np.mean([row[name] not in seen for row in last]) > 0
    then, now = (np.array([sum(r["colour"] == c for r in part) for c in "rgb"]) for part in (learned, last))
    then, now = then / then.sum(), now / now.sum()
    assert colour["shift"] == pytest.approx((now - then) @ np.log(now / then), abs=0.01)
    assert 0.7 < size["shift"] < 1.2  # for two normals it is the squared distance, and bins lose a little
    assert figures["shop"]["shift"] < 0.05


def test_the_same_population_is_not_shifted_in_a_small_window():
    model = model_of(drawn(3000, 0))
    shifts = [
        f["shift"] for seed in range(1, 21) for f in watched(model, drawn(200, seed), 200, "rows").values()
    ]
    assert max(shifts) < 0.25
    assert np.mean(shifts) < 0.03


@pytest.mark.parametrize("level", [None, 0.05])
def test_a_rare_classs_scores(level):
    draw = np.random.default_rng(0)
    chances = draw.beta(0.15, 4, 6000)
    y = np.where(draw.random(6000) < chances / 2, "fraud", "honest")
    tracker, monitor = Observer(sb.NaiveBayesClassifier(), 5000), Monitor(5000)
    tracker.record(y.tolist(), np.column_stack([chances, 1 - chances]), ["fraud", "honest"])
    monitor.threshold = level and Threshold("fraud", level)
    figures = snapshot(SimpleNamespace(status=dict, monitor=monitor, tracker=tracker))
    y, chances, rolling = y[-5000:], chances[-5000:], figures["rolling"]
    assert (rolling["positive"], rolling["threshold"]) == ("fraud", level)
    assert rolling["pr_auc"] == pytest.approx(
        metrics.average_precision_score(y == "fraud", chances), abs=0.005
    )
    assert rolling["calibration_ratio"] == pytest.approx(chances.sum() / np.sum(y == "fraud"), rel=0.01)
    said = np.where(chances >= (level or 0.5), "fraud", "honest")
    for label, each in figures["classes"].items():
        assert each["true_share"] == np.mean(y == label)
        assert each["predicted_share"] == pytest.approx(np.mean(said == label), abs=0.002)
        assert each["precision"] == pytest.approx(
            metrics.precision_score(y, said, pos_label=label), abs=0.005
        )
        assert each["recall"] == pytest.approx(metrics.recall_score(y, said, pos_label=label), abs=0.005)
    assert len(figures["classes"]) == 2


def test_a_learner_sees_a_new_value_as_unseen_though_it_learns_it_at_once(cli):
    rows = weather(1000) + [row | {"sky": "hail"} for row in weather(200, seed=1)]
    write_csv("rows.csv", [row | {"at": 1.7e9 + 3000 * i} for i, row in enumerate(rows)])
    flags = "--model nb --calendar at --window 200 --metrics m.jsonl --metrics-every 200"
    assert cli(f"learn rows.csv --target play --out m.sbnc {flags}").status == 0
    *_, before, after = (line["features"] for line in json_lines("m.jsonl"))
    assert (before["sky"]["unseen_share"], after["sky"]["unseen_share"]) == (0, 1)
    assert [after[f"at.{part}"]["shift"] for part in ("hour", "weekday", "month")] == [None] * 3


def test_predict_gives_the_figures_that_need_no_labels(cli):
    learned = weather(600)
    write_csv("train.csv", learned)
    write_csv("new.csv", [{"sky": row["sky"], "heat": row["heat"] + 20} for row in weather(500, seed=1)])
    assert cli("learn train.csv --target play --model kdb --out m.sbnc").status == 0
    said = cli("predict m.sbnc new.csv --window 400 --metrics m.jsonl --threshold 0.3 --positive yes").rows[
        -400:
    ]
    line = json_lines("m.jsonl")[-1]
    assert line["predictions"] == 500
    assert line["classes"]["yes"] == {
        "learned_share": pytest.approx(np.mean([row["play"] == "yes" for row in learned])),
        "predicted_share": np.mean([row["prediction"] == "yes" for row in said]),
        "mean_probability": pytest.approx(np.mean([float(row["p_yes"]) for row in said])),
        **dict.fromkeys(["true_share", "precision", "recall"]),
    }
    assert line["features"]["wind"]["missing_share"] == 1
    assert line["features"]["sky"]["shift"] < 0.05 < 1 < line["features"]["heat"]["shift"]
