"""A Kafka topic, as tables or as River's (x, y) pairs."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Self

import pyarrow as pa

from streambnc.values.options import ReadOptions
from streambnc.values.sources import as_learned
from streambnc_connectors.kafka.address import Address
from streambnc_connectors.kafka.cursor import Cursor
from streambnc_connectors.kafka.decoding import Decoder, MessageReader
from streambnc_connectors.kafka.formats.registry import Registry, RegistryAwayError
from streambnc_connectors.kafka.options import ClientOptions
from streambnc_connectors.kafka.reader import TopicReader
from streambnc_connectors.kafka.waiting import RETRY_SECONDS, Wait
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.source import Chunk

log = logging.getLogger(__name__)


class KafkaSource:
    """The committed messages of every partition of one topic.

    Parameters
    ----------
    url
        `kafka://host:port/topic`. Several brokers are separated by commas.
    options
        The label column, and which columns to ignore or read as text.
    client_options
        Any options of kafka-python's consumer, as values or as text.
    schema_registry
        The URL of the registry that has the schemas of Avro or Protobuf messages.
    decoder
        Turns a message's bytes into a dict, for any other format. A message that it raises on is rejected.
    until_end
        Stop at the offsets where the topic ended when reading began, rather than wait for more.
    accept_data_loss
        Go on, with a warning, when the next messages were deleted or the topic was recreated.
    batch_size
        The most messages in one chunk.
    """

    def __init__(
        self,
        url: str,
        options: ReadOptions | None = None,
        *,
        client_options: Mapping[str, Any] | None = None,
        schema_registry: str | None = None,
        decoder: Decoder | None = None,
        until_end: bool = False,
        accept_data_loss: bool = False,
        batch_size: int = 5000,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._address = Address.parse(url)
        self._given, self._decoder = options or ReadOptions(), decoder
        named = {"schema_registry_url": schema_registry} if schema_registry else {}
        client = ClientOptions({**(client_options or {}), **named})
        self._registry = Registry(client, self._address.topic) if client.get("schema_registry_url") else None
        self._messages = MessageReader(self._given, decoder, self._registry)
        self._batch_size, self._n_undecoded = batch_size, 0
        self._reader = TopicReader(
            self._address, client, until_end=until_end, accept_data_loss=accept_data_loss
        )

    @property
    def options(self) -> ReadOptions:
        return self._messages.options

    @property
    def target(self) -> str | None:
        name = self.options.target
        return None if name is None else str(name)

    @property
    def lag(self) -> int:
        return self._reader.lag + self._n_undecoded

    def read_as(self, model: Any) -> None:
        """Read the columns that `model` knows as it has learned them."""
        self._given = as_learned(model, self._given, to_learn=True)

    def identity(self) -> dict[str, Any]:
        # Brokers move, so their addresses are left out. The position tells one cluster from another.
        return {"kind": "kafka", "topic": self._address.topic}

    def chunks(self, position: dict[str, Any] | None = None) -> Iterator[Chunk]:
        """Batches of rows after `position`. They are empty while the topic is idle or a server is away."""
        cursor, wait = Cursor.from_json(position or {}), Wait("the schema registry")
        self._messages = MessageReader(self._given, self._decoder, self._registry)
        if position and "values" in position:
            self._messages.restore(position["values"])
        for messages in self._reader.batches(cursor, self._batch_size):
            while True:
                chunk = Chunk(pa.table({}), {})
                try:
                    if messages:
                        chunk, messages = self._messages.read(messages)
                        wait.end()
                except RegistryAwayError as trouble:
                    wait.report(trouble)
                    time.sleep(RETRY_SECONDS)
                chunk.position = {**cursor.before(messages).to_json(), "values": self._messages.state()}
                self._n_undecoded = len(messages)
                yield chunk
                if not messages:
                    break

    def __iter__(self) -> Iterator[tuple[dict[str, Any], Any]]:
        """(x, y) pairs from the start of the topic. y is None without a label; bad messages are logged."""
        rejects = RejectCounter()
        for chunk in self.chunks():
            rejects.check(chunk.rejects, chunk.table.num_rows)
            for row in chunk.table.to_pylist():
                y = row.pop(self.target, None)
                yield {name: value for name, value in row.items() if value is not None}, y

    def commit(self, position: dict[str, Any]) -> None:
        """Commit `position` to the consumer group, if the client options name one."""
        self._reader.commit(Cursor.from_json(position))

    def committed(self) -> dict[str, Any] | None:
        """The consumer group's position, if it has one."""
        cursor = self._reader.committed()
        return cursor.to_json() if cursor.offsets else None

    def behind(self) -> set[int] | None:
        """The partitions that may have more to read now, or None if that is not known."""
        return None if self._n_undecoded else self._reader.behind()

    def pace(self, resting: Collection[int], seconds: float) -> None:
        """Leave these partitions out of the next chunks, and wait at most this long for each chunk."""
        self._reader.pace(resting, seconds)

    def position_at(self, seconds: float, position: dict[str, Any] | None = None) -> dict[str, Any]:
        """`position`, moved past the messages whose timestamps are before that time."""
        cursor = Cursor.from_json(position or {})
        if n_skipped := self._reader.skip(cursor, seconds):
            log.info("passing over %s unread offsets of topic %s", f"{n_skipped:,}", self._address.topic)
        return {**(position or {}), **cursor.to_json()}

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"KafkaSource({str(self._address)!r})"
