"""A topic that receives rejects or predictions."""

from __future__ import annotations

from streambnc_connectors.kafka.writer import TopicWriter
from streambnc_connectors.pipeline.sinks import Records, Sink


class TopicSink(TopicWriter, Sink):
    """It cannot take messages back, so a crash repeats those since the last commit, under the same keys."""

    def __str__(self) -> str:
        return str(self.address)

    def write(self, records: Records) -> None:
        for key, message in records.messages():
            self.send(message, key)
        self.flush()  # the producer's own queue has no bound
