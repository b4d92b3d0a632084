"""Spark's Kafka connector is a separate download, so a stream of files with its exact schema stands in."""

import datetime as dt
import json

import pyarrow as pa

import streambnc as sb
from streambnc_connectors import spark
from tests.connectors.spark.streams import TIMEOUT, finish, read_files, write_files

CONNECTOR_SCHEMA = (
    "struct<key:binary,value:binary,topic:string,partition:int,offset:bigint,"
    "timestamp:timestamp,timestampType:int>"
)
SCHEMA = "size double, owner struct<city: string>, class string"
GOOD = [
    json.dumps(
        {"size": i % 3, "owner": {"city": "AB"[i % 2] + "x"}, "class": "ab"[i % 2], "more": 1}
    ).encode()
    for i in range(20)
]
UNLABELLED = [b'{"size": NaN}', b"{}"]
BAD = [b'{"size": 1, "cla', b"[1]", b'{"size": "big", "class": "a"}', b"null", b"", None, b"\xff\x00"]


def topic(session, folder):
    values = GOOD + UNLABELLED + BAD
    n = len(values)
    messages = {
        "key": pa.nulls(n, pa.binary()),
        "value": pa.array(values, pa.binary()),
        "topic": ["events"] * n,
        "partition": pa.array([0] * n, pa.int32()),
        "offset": range(n),
        "timestamp": pa.array([dt.datetime(2024, 1, 1)] * n, pa.timestamp("us", "UTC")),
        "timestampType": pa.array([0] * n, pa.int32()),
    }
    write_files(folder, pa.table(messages), 1)
    stream = read_files(session, folder)
    assert stream.schema.simpleString() == CONNECTOR_SCHEMA
    return stream


def test_bad_messages_are_counted_and_get_no_prediction(session, tmp_path):
    messages, model = topic(session, tmp_path / "topic"), sb.TANClassifier()
    (status,) = finish(spark.json_columns(messages, SCHEMA), model, tmp_path)
    assert (status["rows"], status["unlabelled"], status["rejected"]) == (20, 2, len(BAD))
    assert set(model.structure) == {"size", "owner.city"}

    predictions = spark.predict(spark.json_columns(messages, SCHEMA, keep=["offset"]), model)
    writer = predictions.writeStream.format("memory").queryName("predictions").trigger(availableNow=True)
    assert writer.start().awaitTermination(TIMEOUT)
    rows = session.table("predictions").orderBy("offset").collect()
    assert [row.prediction for row in rows[:20]] == ["a", "b"] * 10
    assert [row.probability for row in rows[20:]] == [{"a": 0.5, "b": 0.5}] * 2 + [None] * len(BAD)
    assert rows[22]["_corrupt_record"] == BAD[0].decode()
