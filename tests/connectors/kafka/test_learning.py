"""`learn` on a topic, and each fault: what the user is told, and that nothing is lost."""

import re
import signal
import time
import urllib.request
from pathlib import Path

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

import streambnc as sb
from tests.cli.running import json_lines, weather
from tests.connectors.kafka.reading import assert_learned, learn
from tests.connectors.processes import eventually

ROWS = weather(600)


def rows_saved():
    return Path("m.sbnc").exists() and sb.load("m.sbnc").n_rows


def test_bad_and_unlabelled_messages_are_counted_apart(cluster, cli):
    topic = cluster.topic()
    unlabelled = [{"sky": "sun"}, {"sky": "sun", "play": None}, {}]
    topic.send([*ROWS[:300], b"oops", *unlabelled, ROWS[0] | {"heat": "hot"}, *ROWS[300:]])
    result = cli(learn(topic)).json
    assert [result[name] for name in ("rows", "rejected", "unlabelled", "lag")] == [600, 2, 3, 0]
    oops, hot = json_lines("m.sbnc.rejects.jsonl")
    assert (oops["where"], oops["text"]) == (f"{topic.name}, partition 0, offset 300", "oops")
    assert (hot["where"].endswith("offset 304"), "is not a number" in hot["reason"]) == (True, True)
    assert_learned(ROWS)
    assert cli("inspect m.sbnc --json").json["run"]["offsets"] == {"0": 605}


def test_rejects_can_go_to_a_topic(cluster, cli):
    topic, rejects = cluster.topic(), cluster.topic()
    topic.send([*ROWS[:10], b"oops"])
    assert cli(learn(topic), "--rejects", rejects.url).json["rejected"] == 1
    ((key, reject),) = rejects.read()
    assert (key.decode(), reject["text"]) == (f"{topic.name}, partition 0, offset 10", "oops")
    assert "is also an input" in cli(learn(topic), "--rejects", topic.url).error


def test_a_message_that_the_model_refuses_does_not_block_the_topic(cluster, cli, monkeypatch):
    learn_many = sb.KDBClassifier.learn_many

    def learn_two_classes(model, X, y, w=1.0):  # the real limit takes thousands of classes to reach
        if set(y.to_pylist()) - {"yes", "no"}:
            raise sb.DataError("this makes more than 2 classes")
        learn_many(model, X, y, w)

    monkeypatch.setattr(sb.KDBClassifier, "learn_many", learn_two_classes)
    topic = cluster.topic()
    topic.send([*ROWS[:300], {"sky": "sun"}, ROWS[0] | {"play": "maybe"}, *ROWS[300:]])
    assert cli(learn(topic), "--no-score").json["rejected"] == 1
    (reject,) = json_lines("m.sbnc.rejects.jsonl")
    assert (reject["where"].endswith("offset 301"), "more than 2 classes" in reject["reason"]) == (True, True)
    assert_learned(ROWS)
    topic.send([ROWS[0] | {"play": f"class {n}"} for n in range(300)])
    assert "refuses row after row" in cli(learn(topic), "--no-score").error


def test_mostly_bad_messages_stop_the_run_before_them(cluster, cli):
    topic = cluster.topic()
    topic.send(ROWS[:100])
    cli(learn(topic))
    topic.send([*[b"\0\0\0\0\7avro"] * 400, *ROWS[100:110]])
    assert re.search(r"400 of the last 5\d0 rows were rejected.*--schema-registry", cli(learn(topic)).error)
    assert cli("inspect m.sbnc --json").json["run"]["offsets"] == {"0": 100}
    assert cli(learn(topic), "--max-rejected", 1).json["rejected"] == 400
    assert len(json_lines("m.sbnc.rejects.jsonl")) == 400
    assert_learned(ROWS[:110])


def test_a_mistyped_target_is_pointed_out(cluster, cli):
    topic = cluster.topic()
    topic.send(ROWS)
    assert "did you mean --target play?" in cli(learn(topic), "--target", "plya").error
    assert not Path("m.sbnc").exists()


def test_tombstones_are_counted_apart_and_are_not_bad(cluster, cli):
    topic = cluster.topic()
    topic.send([*ROWS[:400], *[None] * 600])
    assert "tombstones  600, skipped" in cli(learn(topic, "--until-end")).out
    topic.send([None, b"oops", *ROWS[400:]])
    result = cli(learn(topic)).json
    assert [result[name] for name in ("rows", "tombstones", "rejected", "unlabelled")] == [600, 601, 1, 0]
    assert [reject["where"][-4:] for reject in json_lines("m.sbnc.rejects.jsonl")] == ["1001"]
    assert "600 learned, 1 rejected, 601 tombstones" in cli("inspect m.sbnc").out
    assert_learned(ROWS)


def test_the_brokers_own_retention_overtakes_a_stopped_learner(real_cluster, cli):
    topic, yesterday = real_cluster.topic(config={"retention.ms": "-1"}), int(time.time() - 86_400) * 1000
    topic.send(ROWS[:200], timestamp=yesterday)
    cli(learn(topic))
    topic.send(ROWS[200:450], timestamp=yesterday)
    an_hour = ConfigEntry("retention.ms", "3600000", incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource("topic", topic.name, incremental_configs=[an_hour])
    real_cluster.admin("incremental_alter_configs", [change])
    eventually(lambda: topic.offsets() == [(450, 450)])
    topic.send(ROWS[450:])
    assert "250 offsets" in cli(learn(topic)).error
    cli(learn(topic), "--accept-data-loss")
    assert_learned(ROWS[:200] + ROWS[450:])


def test_a_topic_recreated_after_its_marked_message_has_expired(real_cluster, cli):
    topic = real_cluster.topic()
    topic.send(ROWS[:200])
    cli(learn(topic))
    topic.recreate()
    topic.send(ROWS)
    topic.delete_records(0, 200)
    assert re.search(r"was recreated.*its topic id is \S+, and was \S+\. Pass", cli(learn(topic)).error)
    assert_learned(ROWS[:200])
    cli(learn(topic), "--accept-data-loss")
    assert_learned(ROWS)


def test_offsets_lost_to_retention(cluster, cli):
    topic = cluster.topic()
    topic.send(ROWS[:200])
    cli(learn(topic))
    topic.send(ROWS[200:])
    topic.delete_records(0, 450)
    error = cli(learn(topic)).error
    assert "250 offsets" in error
    assert "partition 0 was read to 200 but now starts at 450. Pass --accept-data-loss" in error
    assert_learned(ROWS[:200])
    assert "warning: 250 offsets" in cli(learn(topic), "--accept-data-loss").err
    assert_learned(ROWS[:200] + ROWS[450:])


@pytest.mark.parametrize(
    ("n_new", "evidence"),
    [(50, "read to offset 200 but now ends at 50"), (400, "another message at offset 199")],
)
def test_a_recreated_topic(cluster, cli, n_new, evidence):
    topic = cluster.topic()
    topic.send(ROWS[:200])
    cli(learn(topic))
    topic.recreate()
    topic.send(ROWS[200:][:n_new])
    assert re.search(f"was recreated.*{evidence}", cli(learn(topic)).error)
    assert_learned(ROWS[:200])
    cli(learn(topic), "--accept-data-loss")
    assert_learned(ROWS[: 200 + n_new])


def test_another_topic_is_refused(cluster, cli):
    topic, other = cluster.topic(), cluster.topic()
    topic.send(ROWS)
    cli(learn(topic))
    assert f"learned from the Kafka topic {topic.name}, not" in cli(learn(other)).error


def test_a_write_that_fails_part_way_commits_nothing(cluster, cli, launch):
    topic, group = cluster.topic(), "--kafka-option=group_id=full-disk"
    topic.send(ROWS[:200])
    cli(learn(topic), group)
    topic.send(ROWS[200:])
    learner = launch(learn(topic), group, file_size_limit=Path("m.sbnc").stat().st_size // 2)
    assert learner.wait() == 1
    assert "the last checkpoint is whole" in learner.output
    assert (rows_saved(), topic.committed("full-disk")) == (200, [200])
    cli(learn(topic), group)
    assert_learned(ROWS)
    assert topic.committed("full-disk") == [600]


def test_a_slow_topic_is_saved_watched_and_stopped_cleanly(cluster, cli, launch):
    topic = cluster.topic()
    flags = "--checkpoint-seconds 0.2 --bias-variance --prometheus 0 --kafka-option group_id=slow"
    learner = launch(learn(topic, flags))
    topic.send([*ROWS[:3], b"oops"])
    learner.wait_for(lambda: rows_saved() == 3)
    learner.wait_for(lambda: topic.committed("slow") == [4])
    assert "another learner is writing" in cli(learn(topic)).error

    def scraped():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(re.search(r"http://127\.0\.0\.1:\d+/metrics", learner.output)[0]) as page:
            families = text_string_to_metric_families(page.read().decode())
            return {
                sample.name.removeprefix("streambnc_"): sample.value for f in families for sample in f.samples
            }

    topic.send(ROWS[3:])
    learner.wait_for(lambda: scraped().get("rows_total") == 600)
    metrics = scraped()
    assert (metrics["rejected_total"], metrics["lag"]) == (1, 0)
    assert all(0 < metrics[name] < 0.5 for name in ("rolling_error", "rolling_bias", "rolling_variance"))
    assert metrics["restructurings_total"] >= 1
    assert metrics["model_bytes"] > 1000
    assert learner.end(signal.SIGTERM) == 0
    assert_learned(ROWS)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_commits(cluster, launch, number):
    topic = cluster.topic()
    topic.send(ROWS)
    flags = "--checkpoint-seconds 9999 --metrics m.jsonl --metrics-every 600 --kafka-option group_id=stop"
    learner = launch(learn(topic, flags))
    learner.wait_for(lambda: Path("m.jsonl").exists() and Path("m.jsonl").stat().st_size)
    assert not rows_saved()
    assert learner.end(number) == 0
    assert_learned(ROWS)
    assert topic.committed("stop") == [600]
