"""The commands of docs/production.md, on the test broker."""

import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streambnc as sb
from tests.connectors.processes import ROOT, need
from tests.connectors.serving.servers import Server, chance_of_fraud, features, payments, samples
from tests.connectors.serving.shell import Shell, commands_of

pytest.importorskip("uvicorn", reason="needs the serve extra")

DAY_MS = 86_400_000


def reported(n_rows, first_day, last_day, seed=0):
    """Payments between so many days ago, with their times and those of the chargebacks that have come."""
    rows, draw, now = payments(n_rows, seed), random.Random(seed), int(1000 * time.time())
    for number, row in enumerate(rows):
        paid_at = now - int(DAY_MS * (first_day - (first_day - last_day) * number / n_rows))
        reported_at = paid_at + int(DAY_MS * min(draw.expovariate(1 / 5), 29))
        has_come = row["state"] == "fraud" and reported_at < now
        yield {"id": f"p{seed}-{number}", **features(row)}, paid_at, reported_at if has_come else None


def shell_with(log, cluster, cli, launch):
    forever = {"config": {"retention.ms": "-1"}}
    events, labels = cluster.topic(2, **forever), cluster.topic(1, **forever)
    events.send([event for event, _, _ in log], timestamp=[at for _, at, _ in log])
    frauds = sorted((at, event["id"]) for event, _, at in log if at)
    labels.send([{"id": key, "state": "fraud"} for _, key in frauds], timestamp=[at for at, _ in frauds])
    topics = {"kafka://localhost:9092/payments": events.url, "kafka://localhost:9092/chargebacks": labels.url}
    return Shell(cli, launch, topics, cluster.flags), labels


def assert_near_the_truth(predict):
    """Learned as they arrive, these labels would give a mean that is several times the true one."""
    rows = [features(row) for row in payments(1000, seed=9)]
    true, said = np.array([chance_of_fraud(row) for row in rows]), np.array(predict(rows))
    ours, best, constant = (
        -np.mean(true * np.log(p) + (1 - true) * np.log1p(-p)) for p in (said, true, true.mean())
    )
    assert said.mean() == pytest.approx(true.mean(), rel=0.25)
    assert ours - best < (constant - best) / 3


def test_from_two_topics_to_a_served_watched_model(real_cluster, cli, launch):
    log = list(reported(5000, 45, 0))
    shell, labels = shell_with(log, real_cluster, cli, launch)
    (catch_up,), _, (follow,), serving, watching, rolling_back = commands_of("production.md")

    assert f"{sum(at is not None for _, _, at in log)} joined" in shell.run(catch_up)
    learner, server = shell.run(follow), Server(shell.run(serving[0]))
    health, answer = (json.loads(shell.run(command)) for command in serving[1:])
    assert answer["prediction"] == "fraud"
    assert (answer["model_rows"], len(answer["reasons"])) == (health["model_rows"], 2)
    assert server.get("/").status == 200
    assert samples(shell.run(watching[1]))["streambnc_class_predicted_share", "fraud"] == 1

    def served(rows):
        return [each["probabilities"]["fraud"] for each in server.post("/predict", rows).json]

    def of_the_learner():
        return samples(shell.run(watching[0] + " || true"))

    assert_near_the_truth(served)
    before = learner.wait_for(of_the_learner)
    assert before["streambnc_rolling_pr_auc",] > 0.25
    assert before["streambnc_join_open",] == pytest.approx(len(log) * 30 / 45, abs=10)
    assert 0.6 < before["streambnc_rolling_calibration_ratio",] < 1.5
    assert 0.6 < before["streambnc_join_report_ratio",] < 1.5

    labels.send([{"id": event["id"], "state": "fraud"} for event, _, _ in log[-2000:]])
    learner.wait_for(lambda: of_the_learner().get(("streambnc_join_report_ratio",), 0) > 2)
    shell.run(rolling_back[0])
    server.status_when(lambda status: status["learner"]["versions"]["holding"])
    assert json.loads(shell.run(serving[2])) == answer
    assert "held" in shell.run(rolling_back[1])
    shell.run(rolling_back[2])

    learner = shell.run(follow)
    learner.wait_for(of_the_learner)
    server.status_when(lambda status: not status["learner"]["versions"]["holding"])
    assert_near_the_truth(served)
    assert (learner.end(signal.SIGTERM), server.command.end(signal.SIGTERM)) == (0, 0)


@pytest.mark.parametrize("has_history", [False, True])
def test_topics_that_are_younger_than_the_timeout(real_cluster, cli, launch, has_history):
    shell, _ = shell_with(
        list(reported(*(1500, 5, 0) if has_history else (4000, 14, 0))), real_cluster, cli, launch
    )
    (catch_up,), (from_history,), *_ = commands_of("production.md")
    if has_history:
        rows = [
            event | {"paid_at": paid_at, "reported_at": at, "state": at and "fraud"}
            for event, paid_at, at in reported(4000, 65, 5, seed=1)
        ]
        pq.write_table(pa.Table.from_pylist(rows), "history.parquet")
        shell.run(from_history)
    shell.run(catch_up + " --start-from history.sbnc" * has_history)
    model = sb.load("fraud.sbnc")
    assert_near_the_truth(lambda rows: [model.predict_proba_one(row)["fraud"] for row in rows])


def test_prometheus_takes_the_configuration(tmp_path):
    need(shutil.which("promtool"), "Prometheus's promtool")
    page = (ROOT / "docs" / "production.md").read_text(encoding="utf-8")
    Path(tmp_path, "prometheus.yml").write_text(page.partition("```yaml")[2].partition("```")[0])
    shutil.copy(ROOT / "examples" / "alerts.yaml", tmp_path)
    assert b"rules found" in subprocess.check_output(
        ["promtool", "check", "config", "prometheus.yml"], cwd=tmp_path
    )
