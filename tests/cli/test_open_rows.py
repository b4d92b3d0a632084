"""`evaluate` and `learn` on a log in which only frauds are reported."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss

import streambnc as sb
from streambnc.evaluation import Tracker
from tests.evaluation.streams import DAY, payments

START = 1_700_000_000
FLAGS = "--target state --time at --label-time told --model nb"
REPORTS = f"{FLAGS} --default-label honest"
EVALUATE = "evaluate --replicas 0 --no-diagnosis"


def reports(n_rows=6000):
    table, is_fraud, time, reported, _ = payments(n_rows)
    is_told = is_fraud & (reported <= time[-1])
    return table.to_pandas().assign(
        at=START + time,
        told=np.where(is_told, START + reported, np.nan),
        state=np.where(is_told, "fraud", None),
    )


def test_the_figures_are_a_recomputation_over_the_whole_cohorts(cli):
    (log := reports()).to_csv("log.csv", index=False)
    learned = cli(f"learn log.csv {REPORTS} --out m.sbnc --predictions said.parquet --json").json
    result = cli(f"{EVALUATE} log.csv {REPORTS} --miss-cost 10 --json").json
    chances, is_fraud = pd.read_parquet("said.parquet")["p_fraud"], log["state"].notna()
    is_whole = log["at"] + 30 * DAY < log["at"].max()
    said, truth = chances[rows := is_whole & chances.notna()], is_fraud[rows]
    evaluated = result["models"]["nb"]
    for figures in (learned, evaluated):
        assert figures["log_loss"] == pytest.approx(log_loss(truth, said.clip(1e-15, 1 - 1e-15)), rel=1e-3)
        assert figures["accuracy"] == pytest.approx(np.mean((said > 0.5) == truth))
        assert (figures["open"], figures["unpredicted"]) == ((~is_whole).sum(), (is_whole & ~rows).sum())
    assert evaluated["pr_auc"] == pytest.approx(average_precision_score(truth, said), rel=0.05)
    assert evaluated["calibration_ratio"] == pytest.approx(said.sum() / truth.sum())
    # Large payments are frauds one time in five, and so worth flagging; small ones are not.
    assert result["thresholds"]["nb"]["miss_cost"]["flagged"] == pytest.approx(0.06, abs=0.02)
    assert cli("versions m.sbnc --json").json["versions"][-1]["open"] == learned["open"]
    assert f"{learned['open']:,} events are not in the scores" in cli("inspect m.sbnc").out


def test_the_text_and_the_report_say_what_is_left_out(cli):
    reports(2000).to_csv("log.csv", index=False)
    result = cli(f"{EVALUATE} log.csv {REPORTS} --thresholds --report r.html")
    for text in (result.out, Path("r.html").read_text(encoding="utf-8")):
        assert "which are open" in text
    assert "had settled" in result.out
    young = cli(f"evaluate log.csv {REPORTS} --label-timeout 200d --thresholds --replicas 2 --report r.html")
    assert (young.status, "over 0 rows" in young.out) == (0, True)


@pytest.mark.slow
def test_the_spelling_of_the_log_changes_nothing(cli):
    log = reports(2000)
    log.to_csv("plain.csv", index=False)
    log.assign(state=log["state"].fillna("honest")).to_csv("filled.csv", index=False)
    log.assign(at=log["at"] * 1000, told=log["told"] * 1000).to_parquet("millis.parquet")
    dates = {name: pd.to_datetime(log[name], unit="s") for name in ("at", "told")}
    log.assign(**dates).to_csv("dates.csv", index=False)
    log.assign(state=log["state"].map({"fraud": 1})).to_csv("numbers.csv", index=False)
    lines = [json.dumps(row.dropna().to_dict()) for _, row in log.iterrows()]
    Path("sparse.jsonl").write_text("\n".join(lines))
    files = dict.fromkeys(
        ["plain.csv", "filled.csv", "millis.parquet", "dates.csv", "sparse.jsonl"], "honest"
    )
    losses = [
        cli(f"{EVALUATE} {name} {FLAGS} --default-label {default} --json").json["models"]["nb"]["log_loss"]
        for name, default in (files | {"numbers.csv": 0}).items()
    ]
    assert losses == pytest.approx([losses[0]] * 6)


def test_a_log_in_any_order_gets_the_same_scores(cli):
    (log := reports(1500)).to_csv("log.csv", index=False)
    expected = cli(f"{EVALUATE} log.csv {REPORTS} --json").json["models"]
    log[::-1].to_csv("log.csv", index=False)
    Path("parts").mkdir()
    log[::2].to_csv("parts/1.csv", index=False)
    log[1::2].to_json("parts/2.jsonl", orient="records", lines=True, double_precision=15)
    log[:0].to_csv("parts/3.csv", index=False)
    for source in "log.csv", "parts":
        result = cli(f"{EVALUATE} {source} {REPORTS} --json")
        assert result.json["models"] == expected and "sort the rows" not in result.err


def test_rows_that_cannot_be_sorted_earn_a_warning():
    log, tracker = reports(500)[::-1], Tracker(sb.NaiveBayesClassifier())
    with pytest.warns(UserWarning, match="sort the rows by time"):
        tracker.update_many(log[["size"]], log["state"].isna(), time=log["at"], label_time=log["at"] + 1)


def test_flags_that_do_not_fit_are_named(cli):
    reports(500).to_csv("log.csv", index=False)
    assert "needs --time" in cli("evaluate log.csv --target state --default-label honest").error
    assert "--label-timeout never" in cli(f"evaluate log.csv {REPORTS} --label-timeout never").error
    assert "--default-label" in cli(f"{EVALUATE} log.csv {FLAGS}").err
