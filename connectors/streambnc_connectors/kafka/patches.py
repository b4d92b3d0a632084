"""All that reaches into kafka-python 3.0, which is why its version has an upper bound.

Each patch does what the public interface cannot, and tests/connectors/kafka/test_patches.py fails without it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord, Fetcher
from kafka.errors import CorruptRecordError, KafkaTimeoutError
from kafka.protocol.consumer import IsolationLevel

from streambnc_connectors.kafka.records import read_general, read_plain


@contextmanager
def connecting(client_class: Any, config: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """A new consumer or producer and its metadata, for a block that checks them.

    Holding the network client gets round three faults: a constructor that fails leaves its thread running,
    partitions_for_topic() has no timeout, and allow_auto_create_topics has no effect.
    """
    network_class = config.get("kafka_client", client_class.DEFAULT_CONFIG["kafka_client"])
    client = network = None

    def make_network(**settings: Any) -> Any:
        nonlocal network
        network = network_class(**settings)
        network.cluster.config["allow_auto_create_topics"] = settings["allow_auto_create_topics"]
        _keep_data_before_disconnect(network._manager)
        return network

    try:
        client = client_class(**{**config, "kafka_client": make_network})
        assert network is not None
        yield client, network.cluster
    except BaseException:
        if (opened := client or network) is not None:
            opened.close()
        raise


def _keep_data_before_disconnect(manager: Any) -> None:
    """A broker says why it refuses a login and disconnects. The client drops what it reads with that."""
    build_transport = manager._build_transport

    async def build(*arguments: Any, **settings: Any) -> Any:
        transport = await build_transport(*arguments, **settings)
        receive = transport._sock_recv

        def receive_first() -> tuple[bytes, Any]:
            data, error = receive()
            return data, None if data else error  # the next read meets the closed socket again

        transport._sock_recv = receive_first
        return transport

    manager._build_transport = build


def close_producer(producer: KafkaProducer) -> None:
    """With messages that cannot be sent, close() raises before it stops its own thread."""
    try:
        producer.close(timeout=1)
    except KafkaTimeoutError:
        producer._sender.force_close()


def seek(consumer: KafkaConsumer, partition: TopicPartition, offset: int, epoch: int) -> None:
    """The public seek() and position() leave out the leader epoch, the only evidence of a truncation."""
    consumer._subscription.seek(partition, OffsetAndMetadata(offset, "", epoch))


def position(consumer: KafkaConsumer, partition: TopicPartition) -> tuple[int, int]:
    place = consumer._subscription.position(partition)
    return place.offset, place.leader_epoch


def send(consumer: KafkaConsumer, request: Any, broker: int, timeout_ms: int) -> Any:
    """The response to a request that no client has a method for."""

    async def ask() -> Any:  # on the client's own thread
        return await consumer._manager.wait_for(consumer._manager.send(request, broker), timeout_ms)

    return consumer._manager.run(ask)


def patch_fetcher(consumer: KafkaConsumer) -> dict[int, int]:
    """Have it read with `BatchReader`. Returns each partition's readable end, which its fetches update.

    The public highwater() counts the messages behind an open transaction too.
    """
    fetcher, readable_ends = consumer._fetcher, {}
    parse, is_committed = (
        fetcher._parse_fetched_data,
        fetcher._isolation_level == IsolationLevel.READ_COMMITTED,
    )

    def parse_fetch(fetch: Any) -> Any:
        partition, data = fetch.topic_partition, fetch.partition_data
        if (end := data.last_stable_offset if is_committed else data.high_watermark) >= 0:
            readable_ends[partition.partition] = end
        if (records := parse(fetch)) is not None:
            records.leader_epoch = position(consumer, partition)[1]  # else an empty fetch forgets it
        return records

    fetcher._parse_fetched_data, fetcher.PartitionRecords = parse_fetch, BatchReader
    return readable_ends


class BatchReader(Fetcher.PartitionRecords):
    """What one fetch brought from one partition, read a record batch at a time.

    The base class is far slower, and fails on a control batch that compaction has emptied (KAFKA-7467).
    """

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
                raise self._corrupt(batch, "fails its checksum")
            self.bytes_read += batch.size_in_bytes
            if batch.magic < 2:
                yield self._messages(batch)
                continue
            self.leader_epoch = batch.leader_epoch
            if not self._is_hidden(batch):
                yield self._messages(batch)
            # Compaction may have removed the batch's last messages.
            self.next_fetch_offset = max(self.next_fetch_offset, batch.next_offset)
        self.drain()

    def _is_hidden(self, batch: Any) -> bool:
        """Whether it holds a transaction's marker, or messages that were aborted."""
        if self.isolation_level == IsolationLevel.READ_COMMITTED and batch.has_producer_id():
            self._consume_aborted_transactions_up_to(batch.last_offset)
            marker = next(iter(batch), None) if batch.is_control_batch else None
            if marker is not None and marker.abort:
                self.aborted_producer_ids.discard(batch.producer_id)
            elif self._is_batch_aborted(batch):
                return True
        return batch.is_control_batch

    def _messages(self, batch: Any) -> list[ConsumerRecord]:
        messages = None
        try:
            if batch.magic == 2:
                batch._maybe_uncompress()
                messages = read_plain(batch, bytes(batch._buffer), batch._pos, self.topic_partition)
            if messages is None:
                messages = read_general(batch, self.topic_partition, self.leader_epoch)
        except CorruptRecordError:
            raise self._corrupt(batch, "is malformed") from None
        if messages and messages[0].offset < self.fetch_offset:  # a fetch begins with a whole batch
            return [message for message in messages if message.offset >= self.fetch_offset]
        return messages

    def _corrupt(self, batch: Any, fault: str) -> CorruptRecordError:
        place = "topic {}, partition {}".format(*self.topic_partition)
        return CorruptRecordError(f"the batch at offset {batch.base_offset} of {place} {fault}")
