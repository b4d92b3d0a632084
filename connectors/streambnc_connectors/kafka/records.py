"""A record batch as messages. Their checksums and sizes, which nothing here reads, are left out."""

from __future__ import annotations

from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.record.util import decode_varint

_UNREAD = (None, -1, -1, -1)
_NULL = 1  # the length -1


def read_general(batch: Any, partition: TopicPartition, epoch: int) -> list[ConsumerRecord]:
    """By kafka-python's own parser."""
    fields = ((r.offset, r.timestamp, r.timestamp_type, r.key, r.value, r.headers) for r in batch)
    return [ConsumerRecord(*partition, epoch, *each, *_UNREAD) for each in fields]


def read_plain(batch: Any, data: bytes, end: int, partition: TopicPartition) -> list[ConsumerRecord] | None:
    """The fast path, over the records in `data[end:]`. None if one has headers, or they are malformed.

    The numbers are zigzag varints. Those of a byte or two are read in line: with calls, this takes
    twice as long, which is a tenth more for kDB's whole learner.
    """
    head, tail, messages = (*partition, batch.leader_epoch), ((), *_UNREAD), []
    first_offset, kind, new = batch.base_offset, batch.timestamp_type, tuple.__new__
    has_own_time = kind != batch.LOG_APPEND_TIME
    first_time = batch.first_timestamp if has_own_time else batch.max_timestamp
    try:
        for _ in range(batch.records_count):
            if (byte := data[end]) < 128:
                at, length = end + 1, byte >> 1
            elif (high := data[end + 1]) < 128:
                at, length = end + 2, (byte - 128 >> 1) + (high << 6)
            else:
                length, at = decode_varint(data, end)
            end = at + length
            if (byte := data[at + 1]) & 129:
                late, at = decode_varint(data, at + 1)
            else:
                at, late = at + 2, byte >> 1
            if (byte := data[at]) < 128:
                at, step = at + 1, byte >> 1
            elif (high := data[at + 1]) < 128:
                at, step = at + 2, (byte - 128 >> 1) + (high << 6)
            else:
                step, at = decode_varint(data, at)
            if data[at] == _NULL:
                key, at = None, at + 1
            else:
                size, at = decode_varint(data, at)
                key, at = data[at : at + size], at + size
            if (byte := data[at]) < 128:
                at, size = at + 1, byte >> 1
            elif (high := data[at + 1]) < 128:
                at, size = at + 2, (byte - 128 >> 1) + (high << 6)
            else:
                size, at = decode_varint(data, at)
            if (byte & 1 and byte != _NULL) or at + size + 1 != end or data[end - 1]:
                return None
            time, value = first_time + late * has_own_time, None if byte == _NULL else data[at : end - 1]
            messages.append(new(ConsumerRecord, (*head, first_offset + step, time, kind, key, value, *tail)))
    except (IndexError, ValueError):
        return None
    return messages if end == len(data) else None
