"""The commands of docs/production.md, on the test broker."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.connectors.processes import ROOT, need
from tests.connectors.serving.servers import Server, features, payments, samples
from tests.connectors.serving.shell import Shell, commands_of

pytest.importorskip("uvicorn", reason="needs the serve extra")

DAY_MS = 86_400_000


def test_from_two_topics_to_a_served_watched_model(real_cluster, cli, launch):
    forever = {"config": {"retention.ms": "-1"}}
    events, labels = real_cluster.topic(2, **forever), real_cluster.topic(1, **forever)
    rows, now = payments(3000), int(1000 * time.time())
    times = [now - DAY_MS - 90 * DAY_MS * (len(rows) - i) // len(rows) for i in range(len(rows))]
    frauds = [i for i, row in enumerate(rows) if row["state"] == "fraud"]
    events.send([{"id": f"p{i}"} | features(row) for i, row in enumerate(rows)], timestamp=times)
    labels.send(
        [{"id": f"p{i}", "state": "fraud"} for i in frauds], timestamp=[times[i] + 9000 for i in frauds]
    )
    topics = {"kafka://localhost:9092/payments": events.url, "kafka://localhost:9092/chargebacks": labels.url}
    shell = Shell(cli, launch, topics, real_cluster.flags)
    (catch_up,), (follow,), serving, watching, rolling_back = commands_of("production.md")

    assert f"{len(frauds)} joined" in shell.run(catch_up)
    learner, server = shell.run(follow), Server(shell.run(serving[0]))
    health, answer = (json.loads(shell.run(command)) for command in serving[1:])
    assert answer["prediction"] == "fraud"
    assert (answer["model_rows"], len(answer["reasons"])) == (health["model_rows"], 2)
    assert server.get("/").status == 200

    def of_the_learner():
        return samples(shell.run(watching[0] + " || true"))

    before = learner.wait_for(of_the_learner)
    assert before["streambnc_rolling_pr_auc",] > 2 * before["streambnc_class_true_share", "fraud"]
    assert before["streambnc_join_waiting",] == len(rows) - health["model_rows"] > 500
    assert server.get("/status").json["learner"]["join"]["waiting"] == before["streambnc_join_waiting",]
    assert samples(shell.run(watching[1]))["streambnc_class_predicted_share", "fraud"] == 1

    labels.send([{"id": f"p{i}", "state": "fraud"} for i in range(2100, 3000)])
    after = learner.wait_for(lambda: (now := of_the_learner())["streambnc_join_waiting",] < 100 and now)
    assert after["streambnc_class_true_share", "fraud"] > 3 * before["streambnc_class_true_share", "fraud"]
    shell.run(rolling_back[0])
    server.status_when(lambda status: status["learner"]["versions"]["holding"])
    assert json.loads(shell.run(serving[2])) == answer
    assert "held" in shell.run(rolling_back[1])
    shell.run(rolling_back[2])

    learner = shell.run(follow)
    assert learner.wait_for(of_the_learner)["streambnc_class_true_share", "fraud"] < 0.15
    status = server.status_when(lambda status: not status["learner"]["versions"]["holding"])
    assert status["model_rows"] <= health["model_rows"] + 100
    assert (learner.end(signal.SIGTERM), server.command.end(signal.SIGTERM)) == (0, 0)


def test_prometheus_takes_the_configuration(tmp_path):
    need(shutil.which("promtool"), "Prometheus's promtool")
    page = (ROOT / "docs" / "production.md").read_text(encoding="utf-8")
    Path(tmp_path, "prometheus.yml").write_text(page.partition("```yaml")[2].partition("```")[0])
    shutil.copy(ROOT / "examples" / "alerts.yaml", tmp_path)
    assert b"rules found" in subprocess.check_output(
        ["promtool", "check", "config", "prometheus.yml"], cwd=tmp_path
    )
