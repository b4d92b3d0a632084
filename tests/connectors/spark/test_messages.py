"""`json_columns` on a real topic, beside the reader behind `streambnc learn`."""

import json

import streambnc as sb
from streambnc.values.options import ReadOptions
from streambnc_connectors import spark
from streambnc_connectors.kafka import KafkaSource
from tests.connectors.spark.streams import TIMEOUT, finish

SCHEMA = "size double, owner struct<city: string, age: int>, rooms array<long>, sold boolean, class string"
GOOD = [
    json.dumps(
        {"size": i % 3, "owner": {"city": "AB"[i % 2] + "x", "age": 30}, "class": "ab"[i % 2]}
    ).encode()
    for i in range(20)
]
UNLABELLED = [b'{"size": NaN}', b"{}"]
BAD = [b'{"size": 1, "cla', b"[1]", b'{"size": "big", "class": "a"}', b"null", b"", b"\xff\x00"]
ODD = [
    b'{"owner": {"age": 37.0}}',
    b'{"owner": {"age": 3.7e1}, "rooms": [2.0, null, 4]}',
    b'{"owner": {"age": "37"}, "size": "1.5"}',
    b'{"owner": {"age": "NA"}, "size": ""}',
    b'{"owner": {"age": "old"}}',
    b'{"rooms": ["two"]}',
    b'{"sold": true}',
    b'{"sold": "no"}',
    b'{"sold": "perhaps"}',
    b'\xef\xbb\xbf{"size": 1}',
    b'\0\0\0\0\7{"size": 1}',
    b' {"size": 1}\r\n',
    b'{"size": 1} and more',
    b'{"size": 1}{"size": 2}',
    b'{"size": 1},{"size": 2}',
    b'{"size": 1}]}',
    b'[{"size": 1}]',
    b"{'size': 1}",
]


def messages_of(reader, topic):
    options = {"kafka.bootstrap.servers": topic.cluster.broker.servers, "startingOffsets": "earliest"}
    return reader.format("kafka").options(subscribe=topic.name, **options).load()


def test_bad_messages_are_counted_and_get_no_prediction(cluster, session, tmp_path):
    topic, model = cluster.topic(), sb.TANClassifier()
    topic.send([*GOOD, *UNLABELLED, *BAD, *[None] * 300])
    messages = messages_of(session.readStream, topic)
    (status,) = finish(spark.json_columns(messages, SCHEMA), model, tmp_path)
    assert [status[name] for name in ("rows", "unlabelled", "rejected", "tombstones")] == [20, 2, 6, 300]
    assert set(model.structure) == {"size", "owner.city", "owner.age"}

    predictions = spark.predict(spark.json_columns(messages, SCHEMA, keep=["offset"]), model)
    writer = predictions.writeStream.format("memory").queryName("predictions").trigger(availableNow=True)
    assert writer.start().awaitTermination(TIMEOUT)
    rows = session.table("predictions").orderBy("offset").collect()
    assert [row.prediction for row in rows[:20]] == ["a", "b"] * 10
    assert [row.probability for row in rows[20:]] == [{"a": 0.5, "b": 0.5}] * 2 + [None] * 306
    assert rows[22]["_corrupt_record"] == BAD[0].decode()


def test_messages_are_read_as_the_native_reader_reads_them(cluster, session):
    topic = cluster.topic()
    topic.send([*ODD, *BAD])
    numbers = dict.fromkeys(["size", "owner.age", "rooms.0", "rooms.1", "rooms.2"], "number")
    options, native = ReadOptions(column_types=numbers | {"sold": "boolean"}), {}
    with KafkaSource(topic.url, options, client_options=cluster.options, until_end=True) as source:
        for chunk in source.chunks():
            for index, row in enumerate(chunk.table.to_pylist()):
                native[int(chunk.where(index).split()[-1])] = {k: v for k, v in row.items() if v is not None}
    assert (native[0], len(native)) == ({"owner.age": 37}, 9)

    df = spark.json_columns(messages_of(session.read, topic), SCHEMA, keep=["offset"])
    assert df.schema.simpleString() == (
        "struct<offset:bigint,size:double,owner:struct<city:string,age:int>,rooms:array<bigint>,"
        "sold:boolean,class:string,_corrupt_record:string>"
    )
    found = {}
    for row in df.where("_corrupt_record is null").collect():
        cells = {"size": row["size"], "owner.age": row.owner and row.owner.age, "sold": row.sold}
        cells |= {f"rooms.{index}": room for index, room in enumerate(row.rooms or ())}
        found[row.offset] = {name: cell for name, cell in cells.items() if cell is not None}
    assert found == native


def test_a_number_that_its_column_cannot_hold_is_not_rounded_or_wrapped(session):
    values = ["127", "-128", "128", "1.5", "1e400", "1e-30"]
    df = session.createDataFrame([(f'{{"n": {value}}}',) for value in values], "value string")
    rows = spark.json_columns(df, "n byte").collect()
    assert [(row.n, bool(row["_corrupt_record"])) for row in rows] == [
        (127, False),
        (-128, False),
        *[(None, True)] * 4,
    ]
    wide = session.createDataFrame([(f'{{"n": {2**63 - 1}}}',)], "value string")
    assert spark.json_columns(wide, "n long").first().n == 2**63 - 1
