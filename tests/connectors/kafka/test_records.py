"""Our reading of a fetch, against kafka-python's own."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.protocol.consumer import IsolationLevel
from kafka.record import MemoryRecords, MemoryRecordsBuilder
from kafka.record.util import calc_crc32c

from streambnc_connectors.kafka.patches import BatchReader

PARTITION = TopicPartition("rows", 3)
# Where a batch of format 2 has these.
LENGTH, CHECKSUM, ATTRIBUTES, LAST_OFFSET, PRODUCER, N_MESSAGES, MESSAGES = 8, 17, 21, 23, 43, 57, 61
CONTROL = 0x30  # the attributes of a transaction's marker
NOON = 1_700_000_000_000

# On both sides of the lengths at which a varint grows.
content = st.none() | st.sampled_from([0, 1, 56, 57, 63, 64, 8180, 8191, 8192]).map(
    lambda n: b"\0\x81z" * (n // 3) + b"a" * (n % 3)
)
headers = st.just([]) | st.lists(st.tuples(st.text(max_size=3), content), max_size=2)
message = st.tuples(
    st.sampled_from([0, 1, 63, 64, -1, -65, 10**7]).map(NOON.__add__), content, content, headers
)


def batch(messages, offset=0, magic=2, codec=0):
    builder = MemoryRecordsBuilder(magic, codec, 2**30, offset=offset * (magic < 2))
    for time, key, value, its_headers in messages:
        builder.append(time, key, value, its_headers if magic == 2 else [])
    builder.close()
    data = bytearray(builder.buffer())
    if magic == 2:
        struct.pack_into(">q", data, 0, offset)
    return data


def plain(n_messages, offset=0):
    return batch([(NOON + i, None, b"%d" % (offset + i), []) for i in range(n_messages)], offset)


def altered(data, place, form, value):
    struct.pack_into(form, data, place, value)
    struct.pack_into(">I", data, CHECKSUM, calc_crc32c(bytes(data[ATTRIBUTES:])))
    return data


def read(kind, data, offset=0, n_at_a_time=1000):
    """The messages without their checksums and sizes, and where the next fetch would begin."""
    fetched, messages = kind(offset, PARTITION, MemoryRecords(bytes(data))), []
    while fetched:
        part = fetched.take(n_at_a_time)
        assert len(part) <= n_at_a_time
        assert not (fetched and part) or fetched.next_fetch_offset == part[-1].offset + 1
        messages += [(*each[:8], list(each.headers)) for each in part]
    return messages, fetched.next_fetch_offset


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.lists(message, min_size=1, max_size=5), st.integers(0, 4), st.booleans()),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 7),
    st.data(),
)
def test_any_messages_are_read_as_kafka_python_reads_them(batches, n_at_a_time, drawn):
    data, end = b"", 2**33
    for messages, codec, has_brokers_time in batches:
        own = batch(messages, end, codec=codec)
        data += altered(own, ATTRIBUTES + 1, "B", own[ATTRIBUTES + 1] | 8 * has_brokers_time)
        end += len(messages)
    start = 2**33 + drawn.draw(st.integers(0, len(batches[0][0]) - 1))
    ours = read(BatchReader, data, start, n_at_a_time)
    assert ours == read(Fetcher.PartitionRecords, data, start)
    assert (len(ours[0]), ours[1]) == (end - start, end)


def test_a_long_batch_keeps_its_offsets_and_times():
    messages, end = read(BatchReader, plain(9000))
    assert [(each[3], each[4], each[7]) for each in messages] == [
        (i, NOON + i, b"%d" % i) for i in range(9000)
    ]
    assert end == 9000


@pytest.mark.parametrize("magic", [0, 1])
def test_the_old_formats_are_read(magic):
    data = batch([(NOON, b"key", b"one", []), (NOON, None, None, []), (NOON, None, b"three", [])], 5, magic)
    ours = read(BatchReader, data, 6)
    assert ours == read(Fetcher.PartitionRecords, data, 6)
    assert [each[7] for each in ours[0]] == [None, b"three"]


def test_the_next_fetch_passes_what_compaction_removed():
    messages, end = read(BatchReader, altered(plain(3), LAST_OFFSET, ">i", 9))
    assert (len(messages), end) == (3, 10)


def test_a_control_batch_that_compaction_emptied_is_passed():
    empty = altered(altered(plain(1)[:MESSAGES], PRODUCER, ">q", 7), N_MESSAGES, ">i", 0)
    empty = altered(altered(empty, LENGTH, ">i", MESSAGES - 12), ATTRIBUTES + 1, "B", CONTROL)
    records = MemoryRecords(bytes(empty + plain(2, 1)))
    fetched = BatchReader(0, PARTITION, records, isolation_level=IsolationLevel.READ_COMMITTED)
    assert [each.value for each in fetched.take(10)] == [b"1", b"2"]


def test_a_batch_that_the_fetch_cut_short_is_fetched_again():
    messages, end = read(BatchReader, plain(3) + plain(3, 3)[:-1])
    assert (len(messages), end) == (3, 3)


@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [
        (plain(3, 2)[:-2] + b"x\0", "fails its checksum"),
        (altered(plain(3, 2), N_MESSAGES, ">i", 4), "is malformed"),
        (altered(plain(3, 2), N_MESSAGES, ">i", 2), "is malformed"),
        (altered(plain(3, 2), MESSAGES, "B", 120), "is malformed"),
    ],
    ids=["a byte", "too few messages", "too many messages", "a length"],
)
def test_a_spoiled_batch_is_refused_after_those_before_it(spoiled, cause):
    fetched = BatchReader(0, PARTITION, MemoryRecords(bytes(plain(2) + spoiled)))
    assert [each.value for each in fetched.take(10)] == [b"0", b"1"]
    with pytest.raises(CorruptRecordError, match=f"offset 2 of topic rows, partition 3 {cause}"):
        fetched.take(10)
    assert fetched.next_fetch_offset == 2
