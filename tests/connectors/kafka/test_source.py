import logging
import time

import pytest

from streambnc_connectors.kafka import DataLossError, KafkaError, KafkaSource
from tests.connectors.kafka.reading import IMPATIENT, idle_until, numbered, numbers, read, source_of, take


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
    topic.send(numbered(0, 200), producer=topic.producer(**{"compression.type": codec}))
    assert read(topic)[0] == list(range(200))


def test_bad_messages_come_with_place_and_reason_and_keys_stay_aligned(cluster):
    topic = cluster.topic()
    bad = [b'{"n": 1', b"", b"7", b"[1, 2]", b"\xff\xfe", b"\0\0\0\0\1avro", b'{"n":1}{"n":2}', b"[" * 5000]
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
    assert "object" in by_offset[2].reason
    assert "object" in by_offset[3].reason
    assert "needs --schema-registry" in by_offset[5].reason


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


def test_a_new_partition_is_noticed(real_cluster, caplog):
    caplog.set_level(logging.INFO, "streambnc_connectors")
    topic = real_cluster.topic(1)
    topic.send(numbered(0, 5))
    _, position = read(topic)
    with source_of(topic, until_end=False) as source:
        chunks = source.chunks()
        assert take(chunks, 5) == list(range(5))
        topic.grow(3)
        topic.send(numbered(5, 11))
        assert take(chunks, 6) == list(range(5, 11))
    assert "reading the new partition 2" in caplog.text
    assert read(topic, position)[0] == list(range(5, 11))


def test_an_outage_is_an_error_at_the_start_and_is_waited_for_later(cluster, caplog):
    caplog.set_level(logging.INFO, "streambnc_connectors")
    topic, refusal = cluster.topic(2), f"cannot connect to Kafka at {cluster.broker.servers}"
    topic.send(numbered(0, 10))
    with source_of(topic, IMPATIENT, until_end=False) as source:
        chunks = source.chunks()
        assert take(chunks, 10) == list(range(10))
        cluster.broker.go_down()
        with pytest.raises(KafkaError, match=refusal):
            read(topic, client={"bootstrap_timeout_ms": 300})
        idle_until(chunks, lambda: refusal in caplog.text and "waiting for it" in caplog.text)
        cluster.broker.come_up()
        topic.send(numbered(10, 20))
        assert take(chunks, 10) == list(range(10, 20))
    assert "Kafka is back" in caplog.text


def test_a_mistyped_topic_is_refused_and_not_created(cluster):
    options = cluster.options | IMPATIENT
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
        topic.delete_records(0, 8)
        with pytest.raises(DataLossError, match=r"partition 0 was read to \d but now starts at 8"):
            take(chunks, 9)


def test_retention_up_to_the_position_loses_nothing(cluster):
    topic = cluster.topic()
    topic.send(numbered(0, 10))
    _, position = read(topic)
    topic.send(numbered(10, 12))
    topic.delete_records(0, 10)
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


@pytest.mark.parametrize("kind", [pytest.param("cluster", marks=pytest.mark.java), "mock_cluster"])
def test_a_topic_recreated_and_refilled_between_two_polls(request, kind):
    topic = request.getfixturevalue(kind).topic()
    topic.send(numbered(0, 10))
    with source_of(topic, until_end=False) as source:
        chunks = source.chunks()
        take(chunks, 10)
        topic.recreate()
        topic.send(numbered(100, 130))
        source._reader._last_response -= 60  # as after a process was suspended
        with pytest.raises(DataLossError, match="another message at offset 9"):
            take(chunks, 1)


def test_another_cluster_with_the_same_topic_name_is_refused(cluster, mock_cluster):
    twin = mock_cluster.topic()
    twin.send(numbered(0, 10))
    _, position = read(twin)
    topic = cluster.topic(name=twin.name)
    topic.send(numbered(50, 70))
    with pytest.raises(DataLossError, match=r"another cluster: its cluster id is \S+, and was"):
        read(topic, position)


def test_a_mirror_that_keeps_offsets_goes_on(cluster, mock_cluster):
    original = mock_cluster.topic(2)
    mirror = cluster.topic(2, name=original.name)
    now = int(time.time() * 1000)
    original.send(numbered(0, 10), timestamp=now)
    mirror.send(numbered(0, 14), timestamp=now)
    assert read(mirror, read(original)[1])[0] == [10, 11, 12, 13]


def test_a_position_with_marks_alone_goes_on_and_gains_the_ids(real_cluster):
    """So the first release stored it."""
    topic = real_cluster.topic()
    topic.send(numbered(0, 10))
    _, position = read(topic)
    topic.send(numbered(10, 12))
    found, later = read(topic, {name: position[name] for name in ("offsets", "marks", "values")})
    assert found == [10, 11]
    assert later["ids"] == position["ids"]
    assert later["ids"].keys() == {"cluster", "topic"}


def test_an_idle_groups_offsets_are_committed_again(cluster, monkeypatch):
    topic = cluster.topic()
    topic.send(numbered(0, 3))
    with source_of(topic, {"group_id": topic.name}, until_end=False) as source:
        chunks, commits = source.chunks(), []
        take(chunks, 3)
        source.commit(next(chunks).position)
        monkeypatch.setattr("streambnc_connectors.kafka.reader._RECOMMIT_SECONDS", 0)
        monkeypatch.setattr(source._reader._connection, "commit", commits.append)
        idle_until(chunks, lambda: commits)
    assert commits[0][0][0] == 3
