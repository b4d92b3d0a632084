import signal
from pathlib import Path

import pytest

import streambnc as sb
from tests.cli.running import learned, weather, write_csv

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
    assert "2 rejected rows have no prediction" in cli(predict(topic, out.url), "--keep", "id").err
    answers = out.read()
    assert sorted(key for key, _ in answers) == sorted(KEYS)
    for key, answer in answers:
        row = ROWS[KEYS.index(key)]
        assert (answer["id"], answer["prediction"]) == (row["id"], model.predict_one(row))
        assert answer["probabilities"] == pytest.approx(model.predict_proba_one(row))


def test_a_topic_and_a_file_give_the_same_predictions(cluster, cli):
    topic = cluster.topic()
    topic.send(ROWS)
    write_csv("rows.csv", ROWS)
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
