"""Messages as real topics hold them, made by Confluent's serializers and by Kafka Connect's converter."""

import base64
import datetime as dt
import json
import re
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf import wrappers_pb2 as wrappers
from google.type import date_pb2
from hypothesis import given
from hypothesis import strategies as st

import streambnc as sb
from streambnc.values.options import ReadOptions
from streambnc_connectors.kafka import KafkaError, KafkaSource
from streambnc_connectors.kafka.decoding import MessageReader
from streambnc_connectors.kafka.formats.registry import Registry as RegistryClient
from streambnc_connectors.kafka.options import ClientOptions
from tests.cli.running import json_lines, learned, weather
from tests.connectors.files.test_exports import AVRO_TYPES, avro_row
from tests.connectors.kafka.reading import assert_learned, idle_until, learn, numbered, source_of, take
from tests.connectors.kafka.registry import Registry, serialized

ROWS = weather(600)
SECRET = "hunter2-s3cret"
TYPES = {"sky": "string", "wind": "string", "day": "string", "heat": "float", "play": "string"}
CONNECT_SCHEMA = {"type": "struct", "fields": [{"field": name, "type": kind} for name, kind in TYPES.items()]}

# One row with every logical type, as plain JSON. Kafka Connect 4.4's JsonConverter wrote it as this file.
TYPED = {
    "price": -12.5,
    "born": "1969-07-20",
    "seen": "2024-01-31T10:00:00.250000+00:00",
    "opens": "09:30:00",
    "share": 0.1,
    "count": 0,
    "tags": {"a": 1.25},
    "note": None,
}
TYPED_ENVELOPE = Path(__file__).with_name("connect_envelope.json")
SEEN = dt.datetime.fromisoformat(TYPED["seen"])


def avro_record(name="Row", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": t} for key, t in fields.items()]}


def avro(registry, schema, rows, headers=None):
    conf = {"schema.id.serializer": header_schema_id_serializer} if headers is not None else {}
    return serialized(AvroSerializer(registry.client(), json.dumps(schema), conf=conf), rows, headers)


def compiled(name, text, *imports):
    """The message classes of a file descriptor, as protoc's module would have them."""
    file = text_format.Parse(
        text, descriptor_pb2.FileDescriptorProto(name=name, package="test", syntax="proto3")
    )
    file.dependency.extend(each.DESCRIPTOR.file.name for each in imports)
    types = descriptor_pool.Default().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return SimpleNamespace(**{name: message_factory.GetMessageClass(each) for name, each in types.items()})


SKIES = compiled(
    "test/skies.proto",
    """message_type { name: "Sky" enum_type { name: "Kind"
        value { name: "sun" number: 0 } value { name: "cloud" number: 1 }
        value { name: "rain" number: 2 } } }""",
)
PROTOS = compiled(
    "test/rows.proto",
    """message_type { name: "Typed"
        field { name: "price" number: 1 type_name: ".confluent.type.Decimal" }
        field { name: "born" number: 2 type_name: ".google.type.Date" }
        field { name: "seen" number: 3 type_name: ".google.protobuf.Timestamp" }
        field { name: "opens" number: 4 type_name: ".google.protobuf.StringValue" }
        field { name: "share" number: 5 type: TYPE_FLOAT }
        field { name: "count" number: 6 type: TYPE_INT64 }
        field { name: "tags" number: 7 label: LABEL_REPEATED type_name: ".test.Typed.TagsEntry" }
        field { name: "note" number: 8 type_name: ".google.protobuf.StringValue" }
        nested_type { name: "TagsEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_STRING }
            field { name: "value" number: 2 type: TYPE_DOUBLE } }
    }
    message_type { name: "Outer" nested_type { name: "Weather"
        field { name: "sky" number: 1 type_name: ".test.Sky.Kind" }
        field { name: "wind" number: 2 type: TYPE_STRING }
        field { name: "day" number: 3 type: TYPE_STRING }
        field { name: "heat" number: 4 type: TYPE_FLOAT }
        field { name: "play" number: 5 type: TYPE_STRING }
    } }""",
    SKIES.Sky,
    decimal_pb2.Decimal,
    date_pb2.Date,
    timestamp_pb2.Timestamp,
    wrappers.StringValue,
)
Weather = message_factory.GetMessageClass(PROTOS.Outer.DESCRIPTOR.nested_types_by_name["Weather"])


def protobuf(registry, messages, headers=None):
    conf = {"schema.id.serializer": header_schema_id_serializer} if headers is not None else {}
    return serialized(ProtobufSerializer(type(messages[0]), registry.client(), conf), messages, headers)


def json_schema(registry, rows):
    return serialized(JSONSerializer('{"title": "Row", "type": "object"}', registry.client()), rows)


def changes(rows):
    return [
        {"before": None, "after": row, "source": {"table": "t"}, "op": "cur"[n % 3]}
        for n, row in enumerate(rows)
    ]


AVRO_CHANGE = avro_record(
    "Envelope",
    before=["null", avro_record(**TYPES)],
    after=["null", "Row"],
    source=avro_record("Source", table="string"),
    op="string",
)
# Each makes the messages of ROWS, and may add their headers to a list.
WRITERS = {
    "json": lambda registry, headers: ROWS,
    "json schema": lambda registry, headers: json_schema(registry, ROWS),
    "avro": lambda registry, headers: avro(registry, avro_record(**TYPES), ROWS),
    "avro, id in a header": lambda registry, headers: avro(registry, avro_record(**TYPES), ROWS, headers),
    "protobuf": lambda registry, headers: protobuf(registry, [Weather(**row) for row in ROWS]),
    "protobuf, id in a header": lambda registry, headers: protobuf(
        registry, [Weather(**row) for row in ROWS], headers
    ),
    "connect": lambda registry, headers: [{"schema": CONNECT_SCHEMA, "payload": row} for row in ROWS],
    "debezium": lambda registry, headers: changes(ROWS),
    "debezium in connect": lambda registry, headers: [
        {"schema": None, "payload": each} for each in changes(ROWS)
    ],
    "debezium in avro": lambda registry, headers: avro(registry, AVRO_CHANGE, changes(ROWS)),
}


@pytest.fixture
def registry():
    with Registry() as registry:
        yield registry


def decoded(values, registry=None, **options):
    """The chunk that these messages give, with no broker."""
    client = registry and RegistryClient(ClientOptions({"schema.registry.url": registry.url}), "t")
    messages = [
        SimpleNamespace(
            topic="t",
            partition=0,
            offset=offset,
            key=None,
            headers=[],
            value=json.dumps(value).encode() if isinstance(value, dict) else value,
        )
        for offset, value in enumerate(values)
    ]
    chunk, left = MessageReader(ReadOptions(**options), None, client).read(messages)
    assert not left
    return chunk


def row_of(value, registry=None):
    chunk = decoded([value], registry)
    assert chunk.rejects == []
    return {name: cell for name, cell in chunk.table.to_pylist()[0].items() if cell is not None}


@pytest.mark.parametrize("name", WRITERS)
def test_the_same_rows_give_the_same_model_and_predictions(cluster, cli, registry, name):
    topic, headers, flag = cluster.topic(), [], f"--schema-registry={registry.url}"
    topic.send(WRITERS[name](registry, headers), headers=headers)
    registry.requests.clear()
    result = cli(learn(topic), flag).json
    assert (result["rows"], result["rejected"]) == (600, 0)
    assert len(registry.requests) <= 4, "each schema is fetched once, or for Protobuf twice"
    assert set(sb.load("m.sbnc").structure) == {"sky", "wind", "day", "heat"}
    assert_learned(ROWS)
    predicted = cli(f"predict m.sbnc {topic.url} --until-end", flag, *cluster.flags).rows
    expected = learned(sb.KDBClassifier(), ROWS)
    assert [row["prediction"] for row in predicted] == list(map(expected.predict_one, ROWS))


@pytest.mark.parametrize("name", ["json schema", "connect", "debezium"])
def test_json_needs_no_flag_whatever_is_around_it(cluster, cli, registry, name):
    topic = cluster.topic()
    topic.send(WRITERS[name](registry, []))
    result = cli(learn(topic))
    assert (result.json["rows"], result.json["rejected"], "warning" in result.err) == (600, 0, False)
    assert_learned(ROWS)


def test_logical_types_are_read_as_json_would_spell_them(registry):
    expected = row_of(TYPED)
    assert (expected["seen"], expected["born"]) == (SEEN.timestamp(), -165 * 86_400)
    assert row_of(TYPED_ENVELOPE.read_bytes()) == expected

    schema = avro_record(
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        born={"type": "int", "logicalType": "date"},
        seen={"type": "long", "logicalType": "timestamp-micros"},
        opens={"type": "int", "logicalType": "time-millis"},
        share=["null", "float"],
        count="long",
        tags={"type": "map", "values": "double"},
        note=["null", "string"],
    )
    typed = {"price": Decimal("-12.50"), "born": dt.date(1969, 7, 20), "seen": SEEN, "opens": dt.time(9, 30)}
    assert row_of(*avro(registry, schema, [TYPED | typed]), registry) == expected

    message = PROTOS.Typed(
        price={"value": (-1250).to_bytes(2, signed=True), "scale": 2},
        born={"year": 1969, "month": 7, "day": 20},
        seen=SEEN,
        opens={"value": "09:30:00"},
        share=0.1,
        tags=TYPED["tags"],
    )
    assert row_of(*protobuf(registry, [message]), registry) == expected


def test_debeziums_own_types_in_json_and_in_avro(registry):
    micros, parts = int(SEEN.timestamp() * 10**6), {"scale": 1, "value": b"\x83"}
    named = {
        "price": "data.VariableScaleDecimal",
        "born": "time.Date",
        "seen": "time.MicroTimestamp",
        "never": "time.Timestamp",
    }
    row = {"price": parts, "born": -165, "seen": micros, "never": 9223372036825200000}
    expected = row_of({name: TYPED[name] for name in ("price", "born", "seen")})

    fields = [{"field": name, "type": "int64", "name": f"io.debezium.{kind}"} for name, kind in named.items()]
    fields[0] |= {
        "type": "struct",
        "fields": [{"field": "scale", "type": "int32"}, {"field": "value", "type": "bytes"}],
    }
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
    (change,) = changes([row | {"price": parts | {"value": "gw=="}}])
    assert row_of({"schema": schema, "payload": change}) == expected

    types = {name: {"type": "long", "connect.name": f"io.debezium.{kind}"} for name, kind in named.items()}
    types["price"] |= avro_record("VariableScaleDecimal", scale="int", value="bytes")
    assert row_of(*avro(registry, avro_record(**types), [row]), registry) == expected


def test_avro_types_that_fastavro_refuses_or_lacks(registry):
    for kind, value, meaning in AVRO_TYPES:
        schema, data = avro_row(kind, value)
        number = registry.register("t-value", {"schema": json.dumps(schema)})["id"]
        assert row_of(b"\0" + number.to_bytes(4) + data, registry).get("x") == meaning


def test_a_schema_and_its_references_come_from_the_topics_context(registry):
    for context, symbols in (("", ["wrong", "also wrong"]), (":.linked:", ["sun", "rain"])):
        sky = {"type": "enum", "name": "Sky", "symbols": [each.replace(" ", "_") for each in symbols]}
        registry.register(f"{context}sky", {"schema": json.dumps(sky)})
        uses = [{"name": "Sky", "subject": "sky", "version": 1}]
        subject = f"{context}t-value" if context else "other-value"
        registry.register(subject, {"schema": json.dumps(avro_record(sky="Sky")), "references": uses})[
            "id"
        ] = 9
    assert row_of(b"\0\0\0\0\x09\x02", registry) == {"sky": "rain"}


def test_a_protobuf_reference_is_read_at_its_version_whatever_its_name(registry):
    def register(subject, text, **more):
        file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto(package="p", syntax="proto3"))
        schema = base64.b64encode(file.SerializeToString()).decode()
        return registry.register(subject, {"schema": schema, "schemaType": "PROTOBUF", **more})["id"]

    name, part = "google/type/money.proto", 'message_type {{ name: "{}" field {{ number: 1 name: {} }} }}'
    for field in ("first", "second", "third"):
        register("part", part.format("Part", f'"{field}" type: TYPE_INT32'))
    row = f'dependency: "{name}" ' + part.format("Row", '"x" type: TYPE_MESSAGE type_name: ".p.Part"')
    number = register("t-value", row, references=[{"name": name, "subject": "part", "version": 2}])
    assert row_of(b"\0" + number.to_bytes(4) + b"\0\x0a\x02\x08\x07", registry) == {"x.second": 7}


def test_mongodbs_values_and_debeziums_placeholder():
    document = {
        "_id": {"$oid": "65ba1a"},
        "count": {"$numberLong": "12"},
        "price": {"$numberDecimal": "-12.50"},
        "seen": {"$date": int(SEEN.timestamp() * 1000)},
        "born": {"$date": {"$numberLong": str(-165 * 86_400_000)}},
        "note": "__debezium_unavailable_value",
    }
    (change,) = changes([json.dumps(document)])
    plain = {"_id": "65ba1a", "count": 12} | {name: TYPED[name] for name in ("price", "seen", "born")}
    assert row_of(change) == row_of(plain)
    released = decoded([change], column_types={"count.$numberLong": "number"})
    assert released.table["count.$numberLong"].to_pylist() == [12]


def test_deletes_count_as_tombstones():
    delete = {"before": ROWS[0], "after": None, "source": {}, "op": "d"}
    values = [delete, None, {"schema": None, "payload": None}, {"source": {}, "op": "t"}, *changes(ROWS[:2])]
    chunk = decoded([*values, *changes([json.dumps(ROWS[2])])])
    assert (chunk.table.to_pylist(), chunk.tombstones, chunk.rejects) == (ROWS[:3], 4, [])
    assert chunk.where(0) == "t, partition 0, offset 4"


def test_a_wrapper_stays_where_it_is_named_or_only_seems_one():
    envelope, (change,) = {"schema": CONNECT_SCHEMA, "payload": ROWS[0]}, changes(ROWS[:1])
    assert "payload.play" in decoded([envelope], target="payload.play").table.column_names
    assert "payload.sky" in decoded([envelope], column_types={"payload.sky": "text"}).table.column_names
    assert "payload.sky" in decoded([envelope], format="jsonl").table.column_names
    assert "after.play" in decoded([change], target="after.play").table.column_names
    for plain in ({"schema": "v2", "payload": "x"}, {"op": "c", "after": 3}):
        assert row_of(plain) == plain


def test_a_schema_that_evolves_in_mid_topic(cluster, registry):
    topic, client = cluster.topic(), registry.client()
    client.register_schema("place", Schema(json.dumps(avro_record("Place", city="string")), "AVRO"))
    later = avro_record(n="double", y="string", home=["null", "Place"])
    second = Schema(json.dumps(later), "AVRO", [SchemaReference("Place", "place", 1)])
    topic.send(
        avro(registry, avro_record(n="int", old="boolean", y="string"), [{"n": 1, "old": True, "y": "a"}])
    )
    topic.send(serialized(AvroSerializer(client, second), [{"n": 2.5, "y": "b", "home": {"city": "Oslo"}}]))
    with source_of(topic, schema_registry=registry.url) as source:
        assert list(source) == [({"n": 1, "old": True}, "a"), ({"n": 2.5, "home.city": "Oslo"}, "b")]


@pytest.mark.parametrize("trouble", ["silence", 503])
def test_a_registry_that_is_down_is_waited_for_and_costs_no_messages(cluster, registry, caplog, trouble):
    caplog.set_level("INFO", "streambnc_connectors")
    topic = cluster.topic()
    first = avro(registry, avro_record(n="int", y="string"), numbered(0, 5))
    second = avro(registry, avro_record(n="long", y="string"), numbered(5, 10))
    topic.send(first)
    with source_of(topic, schema_registry=registry.url, until_end=False) as source:
        chunks = source.chunks()
        assert take(chunks, 5) == list(range(5))
        registry.trouble = trouble
        topic.send(first)
        assert take(chunks, 5) == list(range(5)), "a known schema needs no registry"
        topic.send(second)
        idle_until(
            chunks, lambda: re.search(f"schema registry at {registry.url}.*waiting for it", caplog.text)
        )
        waiting = next(chunks)
        assert (waiting.position["offsets"], waiting.rejects) == ({"0": 10}, [])
        registry.trouble = None
        assert take(chunks, 5) == list(range(5, 10))
    assert "the schema registry is back" in caplog.text


def test_a_second_registry_stands_in_for_the_first(registry):
    messages = avro(registry, avro_record(**TYPES), ROWS[:1])
    with Registry() as broken:
        broken.trouble = 500
        assert row_of(*messages, SimpleNamespace(url=f"{broken.url},{registry.url}")) == ROWS[0]


def test_a_registrys_login_and_certificate(cluster, cli, tls, tmp_path_factory):
    topic, config = cluster.topic(), tmp_path_factory.mktemp("private") / "client.properties"
    with Registry(tls) as registry:
        topic.send(avro(registry, avro_record(**TYPES), ROWS))
        registry.require(f"me:{SECRET}")
        config.write_text(f"schema.registry.url={registry.url}\nbasic.auth.user.info=me:{SECRET}\n")
        trust = f"--kafka-option=schema.registry.ssl.ca.location={tls.certificate}"
        with_login = registry.url.replace("//", f"//me:{SECRET}@")
        results = [
            cli(learn(topic), "--kafka-config", config),
            cli(learn(topic), trust, "--schema-registry", registry.url),
            cli(learn(topic), trust, "--schema-registry", with_login.replace("@", "x@")),
            cli(learn(topic), trust, "--schema-registry", f"{with_login}/elsewhere"),
        ]
        complaints = [
            "CERTIFICATE_VERIFY_FAILED",
            "needs a login",
            "refused this login",
            "does not answer as",
        ]
        assert [c in result.error for c, result in zip(complaints, results, strict=True)] == [True] * 4
        assert not list(Path().glob("m.sbnc.rejects*"))
        results.append(cli(learn(topic), trust, "--kafka-config", config))
        registry.login = f"Bearer {SECRET}"
        token = [trust, f"--kafka-option=bearer.auth.token={SECRET}", "--schema-registry", registry.url]
        assert len(cli(f"predict m.sbnc {topic.url} --until-end", *token, *cluster.flags).rows) == 600
    assert_learned(ROWS)
    assert SECRET not in repr([results, sb.load("m.sbnc").metadata])


@pytest.mark.parametrize(
    "url", ["registry:8081", f"ftp://me:{SECRET}@127.0.0.1", "http://127.0.0.1:x", "http://a b"]
)
def test_a_bad_registry_url_is_refused_and_not_repeated(url):
    with pytest.raises(KafkaError, match="--schema-registry takes a URL") as raised:
        KafkaSource("kafka://127.0.0.1/t", schema_registry=url)
    assert SECRET not in str(raised.value)


def test_messages_that_do_not_fit_are_rejected_alone(cluster, cli, registry):
    topic, good = cluster.topic(), avro(registry, avro_record(**TYPES), ROWS)
    (proto,) = protobuf(registry, [Weather(**ROWS[0])])
    bad = {
        good[0][:-2]: "does not fit its Avro schema",
        good[0] + b"!": "1 bytes are left over",
        proto[:-2]: "does not fit its Protobuf schema",
        b"\0\0\0\0\x63abc": "has no schemas/ids/99",
        b'{"schema": {"type": "bytes"}, "payload": 5}': "does not fit its Kafka Connect schema",
    }
    topic.send([*good[:300], *bad, *good[300:]])
    assert cli(learn(topic), "--schema-registry", registry.url).json["rejected"] == len(bad)
    for reason, reject in zip(bad.values(), json_lines("m.sbnc.rejects.jsonl"), strict=True):
        assert reason in reject["reason"]
    assert_learned(ROWS)


@pytest.mark.slow
def test_any_damaged_message_is_a_row_a_tombstone_or_a_reject(registry):
    samples = [WRITERS[name](registry, [])[0] for name in ("debezium in avro", "protobuf", "json schema")]
    samples.append(TYPED_ENVELOPE.read_bytes())

    @given(st.lists(st.tuples(st.sampled_from(samples), st.floats(0, 1), st.binary(max_size=3)), min_size=30))
    def check(edits):
        cuts = [(sample, int(share * len(sample)), patch) for sample, share, patch in edits]
        chunk = decoded([sample[:at] + patch + sample[at + 1 :] for sample, at, patch in cuts], registry)
        assert chunk.table.num_rows + len(chunk.rejects) == len(edits) - chunk.tombstones
        assert chunk.tombstones <= sum(sample is samples[0] for sample, _, _ in cuts)

    check()
