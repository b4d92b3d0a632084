"""A fetch's record batches as messages, at a quarter of the cost of kafka-python's general way."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord, Fetcher
from kafka.errors import CorruptRecordError
from kafka.protocol.consumer import IsolationLevel
from kafka.record.util import decode_varint

# kafka-python gives these for a message's checksum and sizes, which nothing here reads.
_UNREAD = (None, -1, -1, -1)
# The length -1.
_NULL = 1


class Records(Fetcher.PartitionRecords):
    """What one fetch brought from one partition. `record_iterator` gives a batch's messages at a time."""

    def __init__(
        self, offset: int, partition: TopicPartition, records: Any, *rest: Any, **settings: Any
    ) -> None:
        super().__init__(offset, partition, records, *rest, **settings)
        self.record_iterator = self._batches(records)
        self._untaken: list[ConsumerRecord] = []

    def take(self, n: int) -> list[ConsumerRecord]:
        self._maybe_raise_next_inline_exception()
        taken: list[ConsumerRecord] = []
        try:
            while len(taken) < n and self.record_iterator is not None:
                untaken, n_wanted = self._untaken or next(self.record_iterator, []), n - len(taken)
                if part := untaken[:n_wanted]:
                    self.next_fetch_offset, self._untaken = part[-1].offset + 1, untaken[n_wanted:]
                    self.records_read += len(part)
                    taken += part
        except Exception as error:
            if not taken:
                raise
            self._next_inline_exception = error  # for the next call, so that these are not lost
        return taken

    def _batches(self, records: Any) -> Iterator[list[ConsumerRecord]]:
        for batch in iter(records.next_batch, None):
            if self.check_crcs and not batch.validate_crc():
                raise CorruptRecordError(
                    f"the batch at offset {batch.base_offset} of {self._place} fails its checksum"
                )
            self.bytes_read += batch.size_in_bytes
            if batch.magic < 2:
                yield self._from_start([self._general(record) for record in batch])
                continue
            self.leader_epoch = batch.leader_epoch
            if not self._is_hidden(batch):
                yield self._from_start(self._messages(batch))
            # Compaction may have removed the batch's last messages.
            self.next_fetch_offset = max(self.next_fetch_offset, batch.next_offset)
        self.drain()

    def _from_start(self, messages: list[ConsumerRecord]) -> list[ConsumerRecord]:
        """A fetch begins with the whole of the batch that has its offset."""
        if messages and messages[0].offset < self.fetch_offset:
            return [message for message in messages if message.offset >= self.fetch_offset]
        return messages

    def _is_hidden(self, batch: Any) -> bool:
        """Whether it holds a transaction's marker, or messages that were aborted."""
        if self.isolation_level == IsolationLevel.READ_COMMITTED and batch.has_producer_id():
            self._consume_aborted_transactions_up_to(batch.last_offset)
            # Compaction can leave a control batch with no record in it (KAFKA-7467).
            marker = next(iter(batch), None) if batch.is_control_batch else None
            if marker is not None and marker.abort:
                self.aborted_producer_ids.discard(batch.producer_id)
            elif self._is_batch_aborted(batch):
                return True
        return batch.is_control_batch

    def _general(self, record: Any) -> ConsumerRecord:
        own = record.offset, record.timestamp, record.timestamp_type, record.key, record.value, record.headers
        return ConsumerRecord(*self.topic_partition, self.leader_epoch, *own, *_UNREAD)

    @property
    def _place(self) -> str:
        return "topic {}, partition {}".format(*self.topic_partition)

    def _messages(self, batch: Any) -> list[ConsumerRecord]:
        """One with headers or no value is left to kafka-python.

        The numbers are zigzag varints. Those of a byte or two are read in line, as a call costs far more.
        """
        batch._maybe_uncompress()
        data, end, messages = bytes(batch._buffer), batch._pos, []
        (topic, partition), epoch, kind = self.topic_partition, self.leader_epoch, batch.timestamp_type
        first_offset, has_own_time = batch.base_offset, kind != batch.LOG_APPEND_TIME
        first_time, new = batch.first_timestamp if has_own_time else batch.max_timestamp, tuple.__new__
        try:
            for _ in range(batch.records_count):
                start = end
                if (byte := data[start]) < 128:
                    at, length = start + 1, byte >> 1
                elif (high := data[start + 1]) < 128:
                    at, length = start + 2, (byte - 128 >> 1) + (high << 6)
                else:
                    length, at = decode_varint(data, start)
                end = at + length
                late, at = (
                    (byte >> 1, at + 2) if not (byte := data[at + 1]) & 129 else decode_varint(data, at + 1)
                )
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
                if byte & 1 or at + size + 1 != end or data[end - 1]:
                    batch._pos = start
                    messages.append(self._general(batch._read_msg()))
                    continue
                time, value = first_time + late * has_own_time, data[at : end - 1]
                fields = (
                    topic,
                    partition,
                    epoch,
                    first_offset + step,
                    time,
                    kind,
                    key,
                    value,
                    (),
                    None,
                    -1,
                    -1,
                    -1,
                )
                messages.append(new(ConsumerRecord, fields))
        except (IndexError, ValueError, CorruptRecordError):
            end = -1
        if end != len(data):
            raise CorruptRecordError(f"the batch at offset {first_offset} of {self._place} is malformed")
        return messages
