import re
import signal
from pathlib import Path

import numpy as np
import pytest

import streambnc as sb
from streambnc_connectors.kafka import KafkaSource
from tests.cli.running import learned, weather, write_csv
from tests.connectors.processes import eventually
from tests.values.ways import printed, raw_table

ROWS = [{"id": f"r{n}", **row} for n, row in enumerate(weather(200, seed=1))]
KEYS = [row["id"].encode() for row in ROWS]


@pytest.fixture(autouse=True)
def model(cli):
    model = learned(sb.KDBClassifier(), weather(500))
    model.save("m.sbnc")
    return model


def predict(topic, out, flags="--until-end"):
    return f"predict m.sbnc {topic.url} --out {out} {flags} " + " ".join(topic.cluster.flags)


def test_predictions_carry_their_messages_keys(cluster, cli, model):
    topic, out = cluster.topic(3), cluster.topic(2)
    topic.send([b"oops", ROWS[0] | {"heat": "hot"}, *ROWS], keys=[b"bad", b"worse", *KEYS])
    assert "2 rejected rows have an empty prediction" in cli(predict(topic, out.url), "--keep", "id").err
    assert sorted(key for key, _ in out.read()) == sorted([b"bad", b"worse", *KEYS])
    answers = dict(out.read())
    bad, worse = answers.pop(b"bad"), answers.pop(b"worse")
    assert (bad["id"], bad["prediction"], "JSON" in bad["error"]) == (None, None, True)
    assert (worse["id"], worse["prediction"], "'hot'" in worse["error"]) == ("r0", None, True)
    for key, answer in answers.items():
        row = ROWS[KEYS.index(key)]
        assert (answer["id"], answer["prediction"]) == (row["id"], model.predict_one(row))
        assert answer["probabilities"] == pytest.approx(model.predict_proba_one(row))


def test_a_topic_and_a_file_give_the_same_predictions(cluster, cli):
    topic = cluster.topic()
    rows = [*ROWS[:7], ROWS[7] | {"heat": "hot"}, *ROWS[8:]]
    topic.send(rows)
    write_csv("rows.csv", rows)
    assert cli(predict(topic, "-"), "--keep=id").rows == cli("predict m.sbnc rows.csv --keep id").rows


def test_a_group_goes_on_where_it_stopped(cluster, cli):
    topic, out = cluster.topic(2), cluster.topic()
    command = predict(topic, out.url, f"--until-end --kafka-option group_id={topic.name}")
    for part in (slice(0, 120), slice(120, None)):
        topic.send(ROWS[part], keys=KEYS[part])
        cli(command)
    assert sorted(key for key, _ in out.read()) == sorted(KEYS)
    Path("earlier.csv").write_text("earlier")
    assert "name a new file" in cli(command, "--out", "earlier.csv").error


def test_nothing_is_committed_that_was_not_delivered(cluster, cli):
    topic, out = cluster.topic(), cluster.topic()
    topic.send(ROWS, keys=KEYS)
    command = predict(topic, out.url, f"--until-end --kafka-option group_id={topic.name}")
    assert f"cannot write to {out.url}" in cli(command, "--kafka-option", "max_request_size=50").error
    assert topic.committed(topic.name) == [0]
    cli(command)
    assert [key for key, _ in out.read()] == KEYS


def test_a_newer_model_is_picked_up_and_a_damaged_one_is_not(cluster, launch, model):
    topic, out = cluster.topic(), cluster.topic()
    predictor = launch(predict(topic, out.url, ""))

    def answer():
        n_before = len(out.read())
        topic.send(ROWS[:1])
        return predictor.wait_for(lambda: out.read()[n_before:])[0][1]

    assert answer()["model_rows"] == 500
    Path("m.sbnc").write_bytes(b"half a file")
    predictor.wait_for(lambda: "keeping the previous model" in predictor.output)
    assert answer()["model_rows"] == 500
    learned(model, [ROWS[0] | {"play": "maybe"}] * 100).save("m.sbnc")
    predictor.wait_for(lambda: "after 600 rows" in predictor.output)
    assert answer()["prediction"] == "maybe"
    assert predictor.end(signal.SIGTERM) == 0


def test_a_missing_output_topic_is_named(real_cluster, cli):
    topic = real_cluster.topic()
    topic.send(ROWS)
    error = cli(predict(topic, f"{topic.url}-answers"), "--kafka-option=max_block_ms=3000").error
    assert f"has no topic {topic.name}-answers, and did not create it" in error


def test_a_groups_offsets_in_a_topic_that_is_gone_are_noticed(real_cluster, cli):
    """Kafka drops a deleted topic's offsets, but a predictor that is still running commits them again."""
    topic, out = real_cluster.topic(), real_cluster.topic()
    command = predict(topic, out.url, f"--until-end --kafka-option group_id={topic.name}")
    topic.send(ROWS[:50], keys=KEYS)
    cli(command)
    with KafkaSource(topic.url, client_options=real_cluster.options | {"group_id": topic.name}) as late:
        position = late.committed()
        topic.recreate()
        topic.send(ROWS[50:], keys=KEYS[50:])
        eventually(lambda: topic.committed(topic.name) == [0])
        eventually(lambda: late.commit(position) or topic.committed(topic.name) == [50])
    assert re.search("was recreated.*its topic id is", cli(command).error)
    cli(command, "--accept-data-loss")
    assert [key for key, _ in out.read()] == KEYS


def test_tombstones_get_no_prediction_and_leave_the_keys_aligned(cluster, cli):
    topic, out = cluster.topic(), cluster.topic()
    topic.send([None, ROWS[0], None, b"oops", ROWS[1]], keys=[b"gone", KEYS[0], b"gone", b"bad", KEYS[1]])
    assert "1 rejected rows" in cli(predict(topic, out.url), "--keep", "id").err
    assert [(key, answer["id"]) for key, answer in out.read()] == [
        (b"r0", "r0"),
        (b"bad", None),
        (b"r1", "r1"),
    ]


def test_a_raw_table_is_read_as_everywhere(cluster, cli):
    table, topic = raw_table(0), cluster.topic()
    topic.send(table.labelled(table.records))
    for source, flags in ((table.write("csv"), []), (topic.url, ["--until-end", *cluster.flags])):
        cli(f"learn {source} --target y --model kdb --out m.sbnc --overwrite", *" ".join(flags).split())
        in_python = sb.load("m.sbnc").predict_proba_many(table.frame())
        for found in (
            printed(cli(predict(topic, "-")).rows),
            printed(cli("predict m.sbnc rows.csv").rows),
            in_python,
        ):
            np.testing.assert_allclose(found, table.expected(), atol=2e-6)
