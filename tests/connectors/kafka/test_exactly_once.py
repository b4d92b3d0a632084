"""Learners killed with SIGKILL. STREAMBNC_KILLS=20 kills every model as often as the first test does."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

import streambnc as sb
from streambnc.cli.models import MODELS, build_model
from tests.cli.running import assert_same_model, json_lines, learned, weather, write_csv

KILLS = int(os.environ.get("STREAMBNC_KILLS", 3))
LEARN = "learn --target play --out m.sbnc --resume"
OFTEN = f"{LEARN} --checkpoint-every 100"


def spoilt(rows):
    """The rows as messages, with a broken one after every 50th and an unlabelled one after every 70th."""
    messages = []
    for number, row in enumerate(rows, start=1):
        messages.append(row)
        if number % 50 == 0:
            messages.append(json.dumps({"number": number, **row}).encode()[:-3])
        if number % 70 == 0:
            messages.append(row | {"play": None})
    return messages


@pytest.mark.parametrize("name", ["nb", "ande"])
def test_twenty_kills_on_four_partitions(cluster, launch, cli, name):
    rows = weather(20 * 350, numbers=False)
    topic, draw = cluster.topic(4), random.Random(name)
    flags = [topic.url, "--model", name, *cluster.flags, "--kafka-option=group_id=g"]
    for start in range(0, len(rows), 350):
        batch = spoilt(rows[start : start + 350])
        topic.send(batch[:200])
        learner = launch(OFTEN, *flags)
        topic.send(batch[200:])
        assert learner.kill_at_work("m.sbnc", draw) == -signal.SIGKILL, learner.output

    result = cli(LEARN, *flags, "--until-end", "--json").json
    assert result["new_rows"] < len(rows) - 1000, "the killed learners should have made progress"
    assert (result["rows"], result["rejected"], result["unlabelled"]) == (7000, 140, 100)
    assert len({reject["where"] for reject in json_lines("m.sbnc.rejects.jsonl")}) == 140
    assert len(json_lines("m.sbnc.rejects.jsonl")) == 140
    assert sum(topic.committed("g")) == 7240
    # One row too few or too many would move a probability by about 1e-4.
    assert_same_model(sb.load("m.sbnc"), learned(build_model(name, []), rows), numbers=False, tolerance=1e-12)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["topic", "files"])
def test_every_model_equals_that_of_an_undisturbed_run(cluster, launch, cli, kind, name):
    rows, draw = weather(KILLS * 400), random.Random(name + kind)
    topic = cluster.topic(1)
    flags = ["--model", name, *([topic.url, *cluster.flags, "--until-end"] if kind == "topic" else ["data"])]
    # A topic's chunks end wherever a learner was killed, and so do the blocks that are scored as one.
    flags += ["--delay", "0"] * (kind == "topic")
    settings = ["label_delay=0"] * (kind == "topic" and name == "adaptive")
    Path("data").mkdir()
    for start in range(0, len(rows), 400):  # more arrives before each start, so no learner is idle
        topic.send(spoilt(rows[start : start + 400]))
        for part in range(start, start + 400, 100):
            write_csv(f"data/{part:06}.csv", rows[part : part + 100])
        assert launch(OFTEN, *flags).kill_at_work("m.sbnc", draw) in (0, -signal.SIGKILL)

    resumed = cli(LEARN, *flags, "--json").json
    undisturbed = cli("learn --target play --out undisturbed.sbnc --json", *flags).json
    for figure in ("rows", "rejected", "unlabelled", "accuracy"):
        assert resumed[figure] == undisturbed[figure]
    assert_same_model(sb.load("m.sbnc"), sb.load("undisturbed.sbnc"))
    assert_same_model(sb.load("m.sbnc"), learned(build_model(name, settings), rows))
