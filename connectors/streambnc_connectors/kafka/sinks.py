"""Topics that receive rejects and predictions. Both deliver at least once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from streambnc_connectors.kafka.writer import TopicWriter
from streambnc_connectors.pipeline.destinations import as_messages
from streambnc_connectors.pipeline.predicting import Predictions
from streambnc_connectors.pipeline.rejects import as_json
from streambnc_connectors.pipeline.source import Reject


class RejectTopic:
    """Rejects, keyed by their place in the source, so that a repeat after a crash can be recognised."""

    def __init__(self, url: str, client_options: Mapping[str, Any] | None = None) -> None:
        self._writer = TopicWriter(url, client_options)

    def __str__(self) -> str:
        return str(self._writer.address)

    def start(self, mark: dict[str, Any] | None) -> None:
        """A topic cannot take messages back."""

    def write(self, rejects: Sequence[Reject]) -> None:
        for reject in rejects:
            self._writer.send(as_json(reject), reject.where.encode(errors="backslashreplace"))

    def mark(self) -> None:
        return None

    def sync(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class PredictionTopic:
    """A JSON message for each prediction, under the key of the message that it answers."""

    def __init__(self, url: str, client_options: Mapping[str, Any] | None = None) -> None:
        self._writer = TopicWriter(url, client_options)

    def write(self, predictions: Predictions) -> None:
        keys = predictions.keys or [None] * len(predictions.chosen)
        for message, key in zip(as_messages(predictions), keys, strict=True):
            self._writer.send(message, key)
        self._writer.flush()  # the producer's own queue has no bound

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
