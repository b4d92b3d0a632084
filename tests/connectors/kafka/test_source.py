import logging
import threading

import pytest
from confluent_kafka import Producer

from streambnc_connectors.kafka import DataLossError, KafkaError, KafkaSource
from streambnc_connectors.values import ReadOptions
from tests.connectors.processes import eventually


def numbered(start, stop):
    return [{"n": n, "y": "even" if n % 2 == 0 else "odd"} for n in range(start, stop)]


def source_of(topic, client=(), **settings):
    settings.setdefault("until_end", True)
    client_options = {**topic.cluster.options, **dict(client)}
    return KafkaSource(topic.url, ReadOptions(target="y"), client_options=client_options, **settings)


def numbers(chunk):
    return chunk.table["n"].to_pylist() if chunk.table.num_rows else []


def read(topic, position=None, **settings):
    """The sorted numbers after `position`, and the position after them."""
    found = []
    with source_of(topic, **settings) as source:
        for chunk in source.chunks(position):
            found += numbers(chunk)
            position = chunk.position
    return sorted(found), position


def take(chunks, count):
    found = []
    eventually(lambda: found.extend(numbers(next(chunks))) or len(found) >= count)
    return sorted(found)


def test_every_partition_is_read_and_every_position_resumes(cluster):
    topic = cluster.topic(4)
    topic.send(numbered(0, 100))
    with source_of(topic, batch_size=30) as source:
        chunks = list(source.chunks())
    assert max(chunk.table.num_rows for chunk in chunks) == 30
    before = []
    for chunk in chunks:
        before += numbers(chunk)
        assert sorted(before + read(topic, chunk.position)[0]) == list(range(100))


def test_until_end_leaves_later_messages_for_the_next_run(cluster):
    topic = cluster.topic(2)
    topic.send(numbered(0, 20))
    with source_of(topic, batch_size=5) as source:
        chunks = source.chunks()
        first = next(chunks)
        assert source.lag == 20 - first.table.num_rows
        topic.send(numbered(20, 30))
        rest = list(chunks)
    assert sorted(n for chunk in [first, *rest] for n in numbers(chunk)) == list(range(20))
    assert read(topic, rest[-1].position)[0] == list(range(20, 30))


def test_pairs_for_a_river_loop(cluster):
    topic = cluster.topic()
    topic.send([{"user": {"age": 30, "city": "Oslo"}, "y": "a"}, {"user": {"age": 41}}, b"{"])
    with source_of(topic) as source:
        assert list(source) == [({"user.age": 30, "user.city": "Oslo"}, "a"), ({"user.age": 41}, None)]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_topics(cluster, codec):
    topic = cluster.topic()
    topic.send(numbered(0, 200), **{"compression.type": codec})
    assert read(topic)[0] == list(range(200))


def test_bad_messages_come_with_place_and_reason_and_keys_stay_aligned(cluster):
    topic = cluster.topic()
    bad = [b'{"n": 1', b"", None, b"[1, 2]", b"\xff\xfe", b"\0\0\0\0\1avro", b'{"n":1}{"n":2}', b"[" * 5000]
    lenient = [b'{"n": 1, "z": NaN}', b'\xef\xbb\xbf{"n": 2}']
    topic.send([{"n": 0}, *bad, *lenient], keys=[b"zero", *[b"bad"] * len(bad), b"one", b"two"])
    with source_of(topic) as source:
        chunks = list(source.chunks())
    pairs = [pair for c in chunks if c.keys for pair in zip(c.keys(), numbers(c), strict=True)]
    assert pairs == [(b"zero", 0), (b"one", 1), (b"two", 2)]
    rejects = {reject.where: reject for chunk in chunks for reject in chunk.rejects}
    by_offset = [rejects.pop(f"{topic.name}, partition 0, offset {n + 1}") for n in range(len(bad))]
    assert not rejects
    assert by_offset[0].text == '{"n": 1'
    assert "not JSON" in by_offset[0].reason
    assert "tombstone" in by_offset[2].reason
    assert "object" in by_offset[3].reason
    assert "Schema Registry" in by_offset[5].reason


def test_column_types_outlast_a_restart(cluster):
    topic = cluster.topic()
    topic.send([{"code": "A1", "n": 1}])
    _, position = read(topic)
    topic.send([{"code": "12", "n": 2}, {"code": "13", "n": "many"}])
    with source_of(topic) as source:
        (chunk,) = [chunk for chunk in source.chunks(position) if chunk.keys]
    assert chunk.table["code"].to_pylist() == ["12"]
    assert "is not a number" in chunk.rejects[0].reason


def test_messages_with_ever_new_keys_come_in_smaller_chunks_that_resume(cluster, monkeypatch):
    monkeypatch.setattr("streambnc_connectors.kafka.decoding.CHUNK_CELLS", 100)
    topic = cluster.topic(2)
    topic.send([b"?" if n == 21 else {"n": n, "seen": {f"item{n}": 1}} for n in range(40)])
    with source_of(topic) as source:
        chunks = list(source.chunks())
    assert max(chunk.table.num_rows for chunk in chunks) <= 10
    assert sum(len(chunk.rejects) for chunk in chunks) == 1
    before = []
    for chunk in chunks:
        before += numbers(chunk)
        assert sorted(before + read(topic, chunk.position)[0]) == [n for n in range(40) if n != 21]


def test_a_decoder_of_ones_own_may_raise(cluster):
    topic = cluster.topic()
    topic.send([b"1", b"one", b"2"])
    with source_of(topic, decoder=lambda value: {"n": int(value)}) as source:
        chunks = list(source.chunks())
    assert [n for chunk in chunks for n in numbers(chunk)] == [1, 2]
    (reject,) = [reject for chunk in chunks for reject in chunk.rejects]
    assert "the decoder raised ValueError" in reject.reason


def test_latest_starts_at_the_end(cluster):
    topic = cluster.topic(2)
    topic.send(numbered(0, 10))
    with source_of(topic, {"auto_offset_reset": "latest"}, until_end=False) as source:
        chunks = source.chunks()
        assert next(chunks).table.num_rows == 0
        topic.send(numbered(10, 14))
        assert take(chunks, 4) == [10, 11, 12, 13]


def test_only_committed_records_are_read(cluster):
    topic = cluster.topic()
    with source_of(topic) as source:
        assert list(source.chunks()) == []
        assert source._reader._connected()._consumer.config["isolation_level"] == "read_committed"
    if not cluster.is_real:
        pytest.skip("the embedded broker has no working transactions; set STREAMBNC_KAFKA")
    producer = Producer({**cluster.config, "transactional.id": topic.name})
    producer.init_transactions()
    for n, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic.name, b'{"n": %d}' % n)
        producer.flush()
        end()
    eventually(lambda: read(topic)[0] == [0, 2])


def test_a_new_partition_is_noticed(own_cluster, caplog):
    # The embedded broker cannot grow a topic, so it gets a wider one with the very same messages.
    caplog.set_level(logging.INFO, "streambnc_connectors")
    topic = own_cluster.topic(1)
    topic.send(numbered(0, 5), partition=0, timestamp=10**12)
    with source_of(topic, {"metadata_max_age_ms": 200}, until_end=False) as source:
        chunks = source.chunks()
        assert take(chunks, 5) == list(range(5))
        topic.recreate(partitions=2)
        topic.send(numbered(0, 5), partition=0, timestamp=10**12)
        topic.send(numbered(5, 8), partition=1)
        assert take(chunks, 3) == [5, 6, 7]
    assert "reading the new partition 1" in caplog.text


def test_an_outage_is_reported_and_waited_for(own_cluster, caplog):
    caplog.set_level(logging.INFO, "streambnc_connectors")
    topic = own_cluster.topic(2)
    topic.send(numbered(0, 10))
    with source_of(topic, {"bootstrap_timeout_ms": 2000}, until_end=False) as source:
        chunks = source.chunks()
        assert take(chunks, 10) == list(range(10))
        own_cluster.broker.go_down()
        eventually(lambda: next(chunks) and "waiting for it" in caplog.text)
        own_cluster.broker.come_up()
        topic.send(numbered(10, 20))
        assert take(chunks, 10) == list(range(10, 20))
    assert f"cannot connect to Kafka at {own_cluster.broker.servers}" in caplog.text
    assert "Kafka is back" in caplog.text


@pytest.mark.parametrize("api_version", [None, "2.3"])
def test_a_failed_connection_leaves_no_thread_behind(own_cluster, api_version):
    topic = own_cluster.topic()
    own_cluster.broker.go_down()
    before = set(threading.enumerate())
    with pytest.raises(KafkaError, match="cannot connect to Kafka"):
        read(topic, client={"bootstrap_timeout_ms": 300, "api_version": api_version})
    eventually(lambda: set(threading.enumerate()) <= before)


def test_a_mistyped_topic_is_refused_and_not_created(cluster):
    options = {**cluster.options, "bootstrap_timeout_ms": 2000}
    with (
        KafkaSource(f"{cluster.topic().url}x", client_options=options) as source,
        pytest.raises(KafkaError, match="has no topic streambnc-test"),
    ):
        next(source.chunks())


def test_retention_overtaking_a_running_reader(cluster):
    topic = cluster.topic()
    with source_of(topic, {"max_partition_fetch_bytes": 1}, until_end=False, batch_size=1) as source:
        for n in range(10):
            topic.send(numbered(n, n + 1))
        chunks = source.chunks()
        assert take(chunks, 1) == [0]
        cluster.broker.delete_records(topic.name, 0, 8)
        with pytest.raises(DataLossError, match=r"partition 0 was read to \d but now starts at 8"):
            take(chunks, 9)


def test_retention_up_to_the_position_loses_nothing(cluster):
    topic = cluster.topic()
    topic.send(numbered(0, 10))
    _, position = read(topic)
    topic.send(numbered(10, 12))
    cluster.broker.delete_records(topic.name, 0, 10)
    assert read(topic, position)[0] == [10, 11]


def test_a_topic_recreated_under_a_running_reader(cluster):
    topic = cluster.topic()
    topic.send(numbered(0, 10))
    with source_of(topic, until_end=False) as source:
        chunks = source.chunks()
        take(chunks, 10)
        topic.recreate()
        with pytest.raises(DataLossError, match=r"recreated.*read to offset 10 but now ends at 0"):
            take(chunks, 1)


def test_a_topic_recreated_and_refilled_between_two_polls(cluster):
    topic = cluster.topic()
    topic.send(numbered(0, 10))
    with source_of(topic, until_end=False) as source:
        chunks = source.chunks()
        take(chunks, 10)
        topic.recreate()
        topic.send(numbered(100, 130))
        source._reader._last_heard -= 60  # as after a process was suspended
        with pytest.raises(DataLossError, match="another message at offset 9"):
            take(chunks, 1)


def test_another_cluster_with_the_same_topic_name_is_refused(cluster, own_cluster):
    topic = cluster.topic()
    topic.send(numbered(0, 10))
    _, position = read(topic)
    twin = own_cluster.topic(name=topic.name)
    twin.send(numbered(50, 70))
    with pytest.raises(DataLossError, match="another cluster"):
        read(twin, position)
