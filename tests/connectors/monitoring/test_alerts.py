"""The example alert rules, run by Prometheus's own tool on a real learner's figures."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import streambnc as sb
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.monitoring import Monitor, snapshot
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from streambnc_connectors.pipeline.stamps import Stamp
from tests.connectors.monitoring.live import Live, going_live
from tests.connectors.processes import ROOT, need

pytest.importorskip("prometheus_client", reason="needs the kafka or the serve extra")

from streambnc_connectors.monitoring import prometheus
from streambnc_connectors.serving.traffic import Traffic
from tests.connectors.serving.servers import features, payments

RULES = ROOT / "examples" / "alerts.yaml"
QUIET_STEPS, BAD_STEPS = 24, 84  # of five minutes


def scrape(join, reload_failures=0, status=200):
    traffic = Traffic()
    traffic.count("/label", status, 0.0)
    figures = snapshot(join) | {"reload_failures": reload_failures}
    return {
        f"{s.name}{{{','.join(f'{k}={json.dumps(v)}' for k, v in s.labels.items())}}}": float(s.value)
        for family in (*prometheus.families(figures), *traffic.families())
        for s in family.samples
    }


def series(first, quiet, bad):
    """Gauges stay as they were after each stage, and counters gain each step what they gained in it."""
    for name in quiet.keys() | bad.keys():
        a, b, c = (stage.get(name, 0.0) for stage in (first, quiet, bad))
        values = f"{b}+0x{QUIET_STEPS} {c}+0x{BAD_STEPS}"
        if name not in quiet:  # a figure that is undefined has no samples
            values = f"_x{QUIET_STEPS + 1} {c}+0x{BAD_STEPS}"
        if "_total{" in name:
            gain = max(b - a, 0)
            values = f"0+{gain}x{QUIET_STEPS} {gain * QUIET_STEPS}+{max(c - b, 0)}x{BAD_STEPS}"
        yield {"series": name, "values": values}


def teach(join, rows, first, n_labelled=None):
    keys = range(first, first + len(rows))
    join.offer_events(keys, [features(row) for row in rows], [first] * len(rows))
    labels = [row["state"] for row in rows[:n_labelled]]
    join.offer_labels(keys[:n_labelled], labels, [first] * len(labels))
    join.checkpoint()


def wrong_labels(join, rows):
    teach(join, [row | {"state": "honest" if i % 3 else "fraud"} for i, row in enumerate(rows)], 3000)
    return scrape(join)


def broken_features(join, rows):
    broken = {"amount": 999, "new_card": True, "channel": "web"}
    teach(join, [row | broken | {"country": [None, "de"][i % 2]} for i, row in enumerate(rows)], 3000, 0)
    return scrape(join, reload_failures=1, status=503)


def labels_after_the_timeout(join, rows):
    teach(join, rows, 3000, 0)
    join.offer_labels(range(3000, 4000), [row["state"] for row in rows], [3000 + 15] * 1000)
    return scrape(join)


FIRING = {
    wrong_labels: "WorseThanClassFrequencies CheckpointsHeldBack LabelShareJumped Miscalibrated",
    broken_features: "PredictedShareJumped FeatureWentMissing FeatureUnseen FeatureShifted LabelsStopped "
    "ModelFileUnreadable RequestsFail",
    labels_after_the_timeout: "LabelsStopped LabelsComeTooLate",
}


@pytest.mark.parametrize("fault", FIRING)
def test_each_fault_fires_its_alerts_and_a_quiet_spell_none(fault, tmp_path):
    rows, stages = payments(4000), []
    with (
        Checkpoints(tmp_path / "m.sbnc") as checkpoints,
        LabelJoin(sb.TANClassifier(), checkpoints, timeout=10) as join,
    ):
        join.monitor = Monitor(1000)
        for first in range(0, 3000, 1000):
            teach(join, rows[first : first + 1000], first)
            stages.append(scrape(join))
        stages.append(fault(join, rows[3000:]))
    assert_fires(FIRING[fault], stages[1:], tmp_path)


@pytest.mark.parametrize(
    ("fault", "firing"),
    [(Live.cut_the_feed, "ReportsDriedUp LabelsStopped"), (lambda live: live.attack(0.04), "ReportsJumped")],
)
def test_a_change_in_the_reports_fires_before_the_timeout(fault, firing, tmp_path):
    with going_live(tmp_path / "m.sbnc") as live:
        stages = []
        for day in (25, 30, 50):
            live.run_until(day)
            stages.append(scrape(live.join))
            if day == 30:
                fault(live)
    assert_fires(firing, stages, tmp_path)


def assert_fires(firing, stages, tmp_path):
    need(shutil.which("promtool"), "Prometheus's promtool")
    checks = [
        {
            "expr": f'group by (alertname) (max_over_time(ALERTS{{alertstate="firing"}}[{minutes}m]))',
            "eval_time": f"{minutes}m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names.split()],
        }
        for minutes, names in ((5 * QUIET_STEPS, ""), (5 * (QUIET_STEPS + BAD_STEPS), firing))
    ]
    case = {"interval": "5m", "input_series": list(series(*stages)), "promql_expr_test": checks}
    test = {"rule_files": [str(RULES)], "evaluation_interval": "5m", "tests": [case]}
    (tmp_path / "test.yaml").write_text(json.dumps(test))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_and_the_manual_name_only_metrics_that_exist():
    words = re.findall(r'"(\w+)":', Path(prometheus.__file__).read_text(encoding="utf-8"))
    ones = dict.fromkeys(words, 1)
    figures = ones | dict.fromkeys(["rolling", "join", "versions"], ones)
    figures |= {"classes": {"x": ones}, "features": {"x": ones}} | Stamp("m.sbnc", time=0).figures()
    families = [*prometheus.families(figures), *Traffic().families()]
    names = {family.name + "_total" * (family.type == "counter") for family in families}
    for path in (RULES, ROOT / "docs" / "monitoring.md"):
        assert set(re.findall(r"streambnc_[a-z0-9_]*[a-z]\b", path.read_text(encoding="utf-8"))) <= names


def test_a_model_that_is_no_longer_renewed_fires(tmp_path):
    def saved(seconds_ago):
        figures = Stamp("m.sbnc", 7, 1, time.time() - seconds_ago).figures()
        return {f'{each.name}{{model="m"}}': each.samples[0].value for each in prometheus.families(figures)}

    assert_fires("ModelNotRenewed", [saved(10), saved(10), saved(7 * 3600)], tmp_path)
