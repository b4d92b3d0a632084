"""The code of docs/spark.md, and its example."""

import json
import re
import runpy
import time

import pytest
from confluent_kafka.schema_registry.avro import AvroSerializer

import streambnc as sb
from streambnc_connectors import spark
from tests.connectors.kafka.registry import Registry, serialized
from tests.connectors.processes import ROOT

PAGE = ROOT / "docs" / "spark.md"
BLOCKS = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
ROWS = [{"age": 20 + n % 50, "city": "AB"[n % 2] + "x", "outcome": "ab"[n % 3 == 0]} for n in range(90)]


def run(blocks, folder, **names):
    # The JVM has a working folder of its own, so the page's paths are made absolute.
    paths = r'"((hands|events)[-.\w]*|pipeline)"'
    code = re.sub(paths, lambda path: repr(str(folder / path[1])), "\n".join(blocks))
    exec(compile(code, str(PAGE), "exec"), names)
    return names


@pytest.fixture
def recipes(session, tmp_path):
    return run([block for block in BLOCKS if "def " in block], tmp_path, session=session, spark=spark, sb=sb)


def learned_by(query, folder):
    query.processAllAvailable()
    return sb.load(folder / "events.sbnc")


def test_the_pages_snippets_run(session, tmp_path, monkeypatch):
    monkeypatch.setattr("streambnc_connectors.spark.session", lambda: session)
    assert run(BLOCKS, tmp_path)["fitted"].stages[0].classifier.n_rows == 30_000


def test_the_example_learns_its_own_poker_hands(session, tmp_path, monkeypatch, capsys):
    """test_compose_job.py runs it under spark-submit."""
    monkeypatch.setattr("streambnc_connectors.spark.session", lambda config: session)
    monkeypatch.setattr("sys.argv", ["spark_job.py"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "spark_job.py"), run_name="__main__")
    assert "batch 2: 300,000 rows learned, 0 rejected, rolling error 0." in capsys.readouterr().out
    model = sb.load(tmp_path / "streambnc-demo" / "spark" / "model.sbnc")
    assert model.n_rows == 300_000
    assert spark.status(model)["scores"]["accuracy"] > 0.7


def test_the_kafka_recipe_learns_committed_rows_only(cluster, recipes, tmp_path):
    topic = cluster.topic(2)
    producer = topic.transactional_producer()
    topic.transact(producer, [row | {"outcome": "aborted"} for row in ROWS], "abort")
    topic.transact(producer, ROWS)
    topic.wait_until_decided()
    model = learned_by(recipes["learn_from_kafka"](cluster.broker.servers, topic.name), tmp_path)
    assert model._summary().classes == {"a": 60, "b": 30}


def test_the_join_recipe_learns_each_event_once(cluster, recipes, tmp_path):
    events, labels = (cluster.topic(2, config={"retention.ms": -1}) for _ in range(2))

    def send(topic, day, rows):
        topic.send(rows, timestamp=int(time.time() + (day - 100) * 86_400) * 1000)

    numbered = [{"id": number, **row} for number, row in enumerate(ROWS)]
    send(labels, 0, numbered[:10])  # early
    send(events, 1, [*numbered, *numbered[:20], b"{"])
    send(labels, 20, numbered[10:60] + numbered[50:60])
    send(labels, 35, numbered[60:70])  # after the timeout, and the last 20 have none
    for topic in (events, labels):
        send(topic, 40, [{"id": f"only in {topic.name}"}])
    query = recipes["learn_with_labels"](cluster.broker.servers, events.name, labels.name)
    model = learned_by(query, tmp_path)
    status = spark.status(model)
    honest = 20 + status["join"]["provisional"]  # the last event still waits
    assert set(model.structure) == {"age", "city"}
    assert model._summary().classes == {"a": 46, "b": 24, "honest": honest}
    assert (status["rejected"], status["join"]["repeated_events"], status["join"]["waiting"]) == (1, 20, 1)


def test_the_avro_recipe_reads_every_version_of_a_schema(cluster, recipes, tmp_path):
    topic = cluster.topic(2)
    first = [{"name": "age", "type": "int"}, {"name": "outcome", "type": "string"}]
    second = [{"name": "city", "type": ["null", "string"], "default": None}, *first]
    with Registry() as registry:
        for fields, rows in ((first, ROWS[:30]), (second, ROWS[30:])):
            schema = json.dumps({"type": "record", "name": "Event", "fields": fields})
            topic.send([*serialized(AvroSerializer(registry.client(), schema), rows, topic=topic.name), None])
        query = recipes["learn_from_avro"](cluster.broker.servers, topic.name, registry.url)
    model = learned_by(query, tmp_path)
    assert (set(model.structure), model._summary().classes) == ({"age", "city"}, {"a": 60, "b": 30})
