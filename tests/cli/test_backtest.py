"""`evaluate` as a backtest, against scikit-learn on the predictions that it writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streambnc as sb
from streambnc.evaluation import Tracker
from streambnc.evaluation.backtest import Backtest
from streambnc.evaluation.recorder import Recorder
from tests.report.pages import Page

EVALUATE = "evaluate --target outcome --no-diagnosis"
TIMED = "--time at --label-time told --label-timeout 5d --default-label fine"


def payments(n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    amount, shop = rng.exponential(50, n_rows).round(2), rng.choice(["north", "south", "east"], n_rows)
    chance = 1 / (1 + np.exp(3 - amount / 40 - (shop == "east")))
    at = pd.Timestamp("2024-01-03") + pd.to_timedelta(np.arange(n_rows), "h")
    is_fraud = rng.random(n_rows) < chance
    told = (at + pd.to_timedelta(rng.integers(1, 96, n_rows), "h")).where(is_fraud)
    old = (chance * rng.uniform(0.3, 1, n_rows)).round(2).clip(0.01, 0.99)
    columns = {"id": [f"p{i}" for i in range(n_rows)], "at": at, "amount": amount, "shop": shop, "old": old}
    return pd.DataFrame(columns | {"outcome": np.where(is_fraud, "fraud", "fine"), "told": told})


LOG = payments()


@pytest.fixture(autouse=True)
def files(cli):
    LOG.to_csv("log.csv", index=False)
    LOG.drop(columns=["id", "at", "told"]).to_csv("plain.csv", index=False)


def by_scikit_learn(rows, column):
    y, scores = rows["outcome"] == "fraud", rows[column]
    precision, recall, _ = metrics.precision_recall_curve(y, scores)
    false_alarms, caught, _ = metrics.roc_curve(y, scores, sample_weight=np.where(y, rows["amount"], 1))
    flagged, found = (recall * y.sum() / np.maximum(precision, 1e-9))[::-1], recall[::-1]
    n_reviewed = round(0.1 * len(rows))
    recall_there = np.interp(n_reviewed, flagged[found > 0], found[found > 0])
    return {
        "log_loss": metrics.log_loss(y, scores),
        "accuracy": metrics.accuracy_score(y, scores > 0.5),
        "roc_auc": metrics.roc_auc_score(y, scores),
        "pr_auc": metrics.average_precision_score(y, scores),
        "review_recall": recall_there,
        "review_precision": recall_there * y.sum() / n_reviewed,
        "cost": (0.5 * (1 - caught) * rows["amount"][y].sum() + false_alarms * (~y).sum()).min(),
    }


@pytest.mark.slow
def test_the_figures_are_scikit_learns_on_the_predictions_file(cli):
    flags = "--baseline old --by month --by shop --score-from 2024-01-15 --review-share 10% --key id"
    flags += " --cost-column amount --miss-cost 0.5 --model nb kdb --predictions p.parquet --json"
    result = cli(f"{EVALUATE} log.csv {TIMED} {flags}").json
    backtest, written = result["backtest"], pd.read_parquet("p.parquet")
    assert written.groupby("model").size().to_dict() == {"nb": backtest["rows"], "kdb": backtest["rows"]}
    assert backtest["rows"] + sum(backtest["left_out"].values()) == len(LOG)
    assert written["at"].min() == "2024-01-15 00:00:00"
    for column in ("id", "outcome", "old", "amount", "shop"):
        assert written[column].tolist() == LOG[column][written["row"] - 1].tolist()
    parts = [(backtest, written)]
    for way, values in {"month": written["at"].str[:7], "shop": written["shop"]}.items():
        assert set(backtest["by"][way]) == set(values)
        parts += [(backtest["by"][way][value], rows) for value, rows in written.groupby(values)]
    for part, rows in parts:
        for name, column in {"nb": "p_fraud", "kdb": "p_fraud", "old": "old"}.items():
            expected = by_scikit_learn(rows[rows["model"] == name.replace("old", "nb")], column)
            assert {key: part["figures"][name][key] for key in expected} == pytest.approx(expected)
    for key in ("log_loss", "accuracy", "roc_auc", "pr_auc"):
        assert result["models"]["kdb"][key] == pytest.approx(backtest["figures"]["kdb"][key])
        gap = backtest["differences"]["kdb"][key]
        assert gap["difference"] == backtest["figures"]["kdb"][key] - backtest["figures"]["old"][key]
        assert gap["low"] < gap["difference"] < gap["high"]


@pytest.mark.parametrize("default", ["--default-label fine", ""])
def test_labels_from_a_second_source_score_as_in_one_table(cli, default):
    log = LOG.assign(told=LOG["told"].fillna(LOG["at"] + pd.Timedelta("1D")))
    has_label = (log["outcome"] == "fraud") if default else (log.index % 7 != 3)
    log.assign(outcome=log["outcome"].where(has_label), told=log["told"].where(has_label)).to_csv(
        "log.csv", index=False
    )
    events, labels = log.drop(columns=["outcome", "told"]), log[has_label][["id", "outcome", "told"]]
    pd.concat([events, events[:9]]).sample(frac=1, random_state=0).to_csv("events.csv", index=False)
    repeated = labels[:20].assign(told=labels["told"] + pd.Timedelta("6D"))
    pd.concat([repeated, labels]).to_csv("labels.csv", index=False)
    flags = (
        f"--time at --label-time told --label-timeout 5d {default} --key id --model kdb --baseline old --json"
    )
    joined = cli(f"{EVALUATE} events.csv --labels labels.csv {flags} --predictions a.csv").json
    assert (joined["join"]["repeated_events"], joined["join"]["repeated_labels"]) == (9, 20)
    assert joined["backtest"] == cli(f"{EVALUATE} log.csv {flags} --predictions b.csv").json["backtest"]
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    written = pd.read_csv("a.csv")
    assert written["outcome"].tolist() == LOG.set_index("id")["outcome"][written["id"]].tolist()


@pytest.mark.slow
def test_weights_reach_the_model_through_the_join(cli):
    LOG.drop(columns=["outcome", "told"]).to_csv("events.csv", index=False)
    LOG.dropna()[["id", "outcome", "told"]].to_csv("labels.csv", index=False)
    flags = f"{TIMED} --key id --model nb --json --weight old"
    joined = cli(f"{EVALUATE} events.csv --labels labels.csv {flags}").json["backtest"]
    assert joined == cli(f"{EVALUATE} log.csv {flags}").json["backtest"]
    assert joined != cli(f"{EVALUATE} log.csv {flags.replace('--weight', '--ignore')}").json["backtest"]


def test_labels_without_times_come_in_the_events_order(cli):
    LOG[["id", "amount", "shop", "old"]].to_csv("events.csv", index=False)
    LOG[LOG["outcome"] == "fraud"][["outcome", "id"]][::-1].to_csv("labels.csv", index=False)
    joined = cli(f"{EVALUATE} events.csv --labels labels.csv --key id --default-label fine --model nb --json")
    plain = cli(f"{EVALUATE} plain.csv --model nb --replicas 0 --json").json["models"]["nb"]
    assert joined.json["models"]["nb"]["log_loss"] == pytest.approx(plain["log_loss"])


def test_a_saved_model_predicts_as_its_file_does(cli):
    payments(seed=1).to_csv("past.csv", index=False)
    cli("learn past.csv --target outcome --ignore id,at,told,old --model tan --out m.sbnc")
    result = cli(f"{EVALUATE} plain.csv --ignore old --model nb m.sbnc --predictions p.csv --json")
    written = pd.read_csv("p.csv").query("model == 'm.sbnc'")
    expected = sb.load("m.sbnc").predict_proba_many(LOG[["amount", "shop"]])["fraud"]
    np.testing.assert_allclose(written["p_fraud"], expected[1:])  # a new model has no answer to the first
    assert (result.json["backtest"]["against"], "warning" in result.err) == ("nb", False)
    LOG[["id", "amount", "shop"]].to_csv("events.csv", index=False)
    joined = cli(f"{EVALUATE} events.csv --labels log.csv --key id --model m.sbnc --predictions p.csv")
    np.testing.assert_allclose(pd.read_csv("p.csv")["p_fraud"], expected)
    assert "warning" not in joined.err
    warnings = cli(f"{EVALUATE} past.csv --model m.sbnc --ignore shop").err
    assert "rows that it has seen" in warnings
    assert "without columns that it learned: shop" in warnings


@pytest.mark.slow
def test_the_baseline_is_no_feature_and_points_are_only_ranked(cli):
    points = (900 * (LOG["outcome"] == "fraud") + LOG.index % 50).where(LOG.index % 10 > 0)
    LOG[["amount", "shop", "outcome"]].assign(prediction=points).to_csv("a.csv", index=False)
    flags = "--model nb --baseline prediction --by shop --ignore shop --score-from 100"
    backtest = cli(f"{EVALUATE} a.csv {flags} --predictions p.csv --json").json["backtest"]
    assert backtest["figures"]["prediction"] == {
        "log_loss": None,
        "accuracy": None,
        "roc_auc": 1,
        "pr_auc": 1,
    }
    assert backtest["left_out"] == {"warm_up": 100, "unpredicted": 0, "no_baseline": 140, "open": 0}
    written = pd.read_csv("p.csv")
    expected = sb.NaiveBayesClassifier().predict_then_learn_many(LOG[["amount"]], LOG["outcome"])
    np.testing.assert_allclose(written["p_fraud"], expected["fraud"][written["row"] - 1])
    lines = cli(f"{EVALUATE} a.csv {flags} --review-share 5% --report r.html").out.splitlines()
    (line,) = (line.split() for line in lines if line.startswith("ROC area"))
    assert (line[2], line[-1]) == (f"{backtest['figures']['nb']['roc_auc']:.4f}", "worse")
    page = Page(Path("r.html").read_text(encoding="utf-8"))
    assert {"Backtest", "By shop"} <= set(page.texts("h3"))
    assert " ".join(line[4:7]) in page.texts("td")
    assert {"east", "PR area", "prediction"} <= {text.strip() for text in page.texts("text")}


def test_weeks_begin_on_monday_and_rare_values_are_put_together(cli):
    by = cli(f"{EVALUATE} log.csv --time at --ignore told,id --by week --by id --model nb --json").json[
        "backtest"
    ]["by"]
    assert [(week, part["rows"]) for week, part in by["week"].items()][:2] == [
        ("2024-01-01", 119),
        ("2024-01-08", 168),
    ]
    assert list(by["id"]) == ["(others)"]
    LOG.replace("east", "ann@example.com").to_csv("log.csv", index=False)
    by = cli(f"{EVALUATE} log.csv --ignore at,told,id --by shop --model nb --json").json["backtest"]["by"]
    assert set(by["shop"]) == {"north", "south", "(others)"}


def test_the_interval_holds_when_one_model_is_ahead_for_a_spell_and_then_the_other():
    rng, n_rows, n_covered = np.random.default_rng(0), 4000, 0
    y = rng.random(n_rows) < 0.5
    recorder = Recorder(sb.NaiveBayesClassifier())
    recorder.update_many(pd.DataFrame({"x": np.zeros(n_rows)}), y)
    recorder.narrow(np.arange(n_rows) >= 100)
    for _ in range(100):
        # Losses that are the model's on average, and stay above or below it for 50 rows at a time.
        losses = recorder.losses + np.repeat(rng.uniform(-0.3, 0.3, 78), 50)
        is_case = recorder.truth == recorder.scores.classes.index(recorder.summary()["positive"])
        scores = np.where(is_case, np.exp(-losses), 1 - np.exp(-losses))
        gap = Backtest({"new": recorder}, ("old", scores)).summary["differences"]["new"]["log_loss"]
        n_covered += gap["low"] < 0 < gap["high"]
    assert 89 <= n_covered < 100


def test_many_classes_are_compared_by_log_loss(cli):
    command = "evaluate plain.csv --target shop --no-diagnosis --model nb ht --baseline old --json"
    result, tracker = cli(command), Tracker(sb.NaiveBayesClassifier())
    tracker.update_many(LOG[["amount", "outcome"]], LOG["shop"])
    assert result.json["backtest"]["figures"]["nb"]["log_loss"] == pytest.approx(
        tracker.summary()["log_loss"]
    )
    assert "--positive" in result.err
    assert cli(f"{command} --positive east").json["backtest"]["figures"]["old"]["roc_auc"] > 0.6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--baseline nope", "--baseline 'nope' is not a column"),
        ("--baseline shop", "must hold numbers"),
        ("--baseline outcome", "is the label"),
        ("--by month", "a period needs --time"),
        ("--score-from 2024-02-01", "needs --time"),
        ("--score-from soon", "a number of rows or a date"),
        ("--score-from 9999", "1,500 before --score-from"),
        ("--review-share 5", "such as 1%"),
        ("--labels log.csv", "needs --key"),
        ("--baseline old --cv", "cannot be used with --cv"),
        ("--model absent.sbnc", "absent.sbnc"),
        ("--predictions plain.csv", "also an input"),
        ("--predictions p.xlsx", "cannot write predictions"),
    ],
)
def test_a_mistake_gets_one_line(cli, flags, message):
    assert message in cli(f"{EVALUATE} plain.csv --model nb {flags}").error


def test_the_time_may_also_be_a_calendar_or_ignored(cli):
    log = LOG[:200].drop(columns=["id", "told"]).assign(at=LOG["at"] + pd.Timedelta("25D"))
    log.to_csv("a.csv", index=False, date_format="%d/%m/%Y %H:%M")
    cli("learn a.csv --target outcome --calendar at --model nb --no-score --out m.sbnc")
    scores = {}
    for flags in ("nb", "nb --ignore old,AT", "nb --calendar at", "m.sbnc"):
        result = cli(f"{EVALUATE} a.csv --time At --by month --baseline old --json --model {flags}").json
        assert result["backtest"]["by"]["month"]["2024-02"]["rows"] == (log["at"].dt.month == 2).sum()
        scores[flags] = result["models"][flags.split()[0]]["log_loss"]
    assert scores["nb"] == scores["nb --ignore old,AT"] != scores["nb --calendar at"]


def test_positions_name_the_same_columns(cli):
    LOG[:300].to_csv("log.csv", index=False)
    run = f"{EVALUATE} log.csv --model nb --json --default-label fine --label-timeout 5d --ignore shop"
    flags = "--key {} --time {} --cost-column {} --by {} --baseline {} --label-time {} --predictions {}"
    by_name = cli(f"{run} " + flags.format("id", "at", "amount", "shop", "old", "told", "a.csv")).json
    assert cli(f"{run} " + flags.format(1, 2, 3, 4, -3, -1, "b.csv")).json["backtest"] == by_name["backtest"]
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
