"""Transactions that commit, abort and stay open, and what compaction leaves of them."""

import itertools
import struct
import time

from tests.cli.running import weather
from tests.connectors.kafka.reading import (
    assert_learned,
    idle_until,
    learn,
    numbered,
    read,
    source_of,
    take,
)
from tests.connectors.processes import eventually

ROWS = weather(1010)
COMPACTED = {
    "cleanup.policy": "compact",
    "segment.ms": "50",
    "min.cleanable.dirty.ratio": "0",
    "delete.retention.ms": "1",
}


def test_only_committed_messages_are_read_from_any_position(real_cluster):
    topic = real_cluster.topic(2)
    one, other = topic.transactional_producer("one"), topic.transactional_producer("other")
    topic.transact(one, numbered(100, 110), None)
    topic.transact(other, numbered(0, 10))  # amid the one that is to abort
    topic.send(numbered(110, 120), producer=one)
    one.abort_transaction()
    topic.transact(one, numbered(10, 20))
    topic.transact(other, numbered(120, 130), "abort")
    topic.wait_until_decided()
    with source_of(topic, batch_size=3) as source:
        chunks = list(source.chunks())
        assert source.lag == 0
    assert list(chunks[-1].position["offsets"].values()) == [end for _, end in topic.offsets()]
    before = []
    for chunk in chunks:
        before += chunk.table.to_pydict().get("n", [])
        assert sorted(before + read(topic, chunk.position)[0]) == list(range(20))


def test_a_running_reader_waits_for_a_transaction_to_end(real_cluster):
    topic = real_cluster.topic()
    producer = topic.transactional_producer()
    with source_of(topic, until_end=False) as source:
        chunks = source.chunks()
        topic.transact(producer, numbered(100, 105), None)
        topic.send(numbered(0, 3))
        idle_until(chunks, lambda: source.lag == 8)
        producer.abort_transaction()
        topic.transact(producer, numbered(3, 6))
        assert take(chunks, 6) == list(range(6))
        idle_until(chunks, lambda: source.lag == 0)


def test_until_end_says_that_it_met_an_open_transaction(real_cluster, cli):
    topic = real_cluster.topic()
    producer = topic.transactional_producer()
    topic.send(ROWS[:10])
    topic.transact(producer, ROWS[10:20], None)
    topic.send(ROWS[20:])
    early = cli(learn(topic))
    assert f"open transaction in topic {topic.name} (partition 0): 1,000 later offsets" in early.err
    assert (early.json["rows"], early.json["lag"]) == (10, 1000)
    producer.commit_transaction()
    topic.wait_until_decided()
    late = cli(learn(topic))
    assert "transaction" not in late.err
    assert (late.json["rows"], late.json["lag"]) == (1010, 0)
    assert_learned(ROWS)


def compact_until(topic, condition):
    producer, keys = topic.producer(), (b"gone %d" % n for n in itertools.count())

    def holds():
        topic.send([None], keys=[next(keys)], producer=producer)  # only a closed segment is compacted
        time.sleep(0.1)
        return condition()

    eventually(holds)


def has_empty_control_batch(topic):
    for segment in topic.cluster.broker.log_folder(topic.name, 0).glob("*.log"):
        try:
            data = segment.read_bytes()
        except FileNotFoundError:  # the cleaner has just replaced it
            continue
        while len(data) >= 61:
            length, attributes, n_records = struct.unpack(">8xi9xh34xi", data[:61])
            if attributes & 0x20 and not n_records:
                return True
            data = data[12 + length :]
    return False


def test_an_empty_control_batch_of_a_compacted_topic_is_skipped(real_cluster, cli):
    topic = real_cluster.topic(config=COMPACTED)
    keys = [b"%d" % n for n in range(300)]
    topic.transact(topic.transactional_producer(), ROWS[500:800], None, keys=keys)
    # A producer that restarts leaves an abort marker as its last trace, which the cleaner keeps but empties.
    topic.transactional_producer()
    topic.transact(topic.transactional_producer("other"), ROWS[:300], keys=keys)
    compact_until(topic, lambda: has_empty_control_batch(topic))
    result = cli(learn(topic))
    assert "warning" not in result.err
    assert [result.json[name] for name in ("rows", "rejected", "lag")] == [300, 0, 0]
    assert_learned(ROWS[:300])


def test_compaction_of_the_last_messages_read_is_no_loss(real_cluster):
    topic, keys = real_cluster.topic(config=COMPACTED), [b"%d" % n for n in range(10)]
    topic.send(numbered(0, 10), keys=keys)
    _, position = read(topic)
    topic.send(numbered(10, 20), keys=keys)
    compact_until(topic, lambda: [row["n"] for _, row in topic.read() if row] == list(range(10, 20)))
    assert read(topic, position)[0] == list(range(10, 20))
