"""Where the join's predictions go."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.destinations import PREDICTION, as_messages, open_destination
from streambnc_connectors.pipeline.marked import MarkedFile
from streambnc_connectors.pipeline.predicting import Predictions

_LINES_AT_A_TIME = 20_000


class PredictionLines(MarkedFile):
    """A JSON Lines file. Across crashes and resumes it holds each prediction once."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(path, "predictions")

    def write(self, predictions: Predictions) -> None:
        self.append(b"".join(message + b"\n" for message in as_messages(predictions)))

    def finish(self, key: str, classes: list[Any]) -> None:
        self.append(b"")


class PredictionTable(PredictionLines):
    """Any other file. Its columns depend on the classes, so it is made from the lines when a run ends."""

    def __init__(self, place: str, lines: str | Path) -> None:
        super().__init__(lines)
        self._destination = open_destination(place)

    def finish(self, key: str, classes: list[Any]) -> None:
        super().finish(key, classes)
        with closing(self._destination), open(str(self), "rb") as lines:
            while messages := [orjson.loads(line) for line in islice(lines, _LINES_AT_A_TIME)]:
                self._destination.write(_as_predictions(key, messages, classes))


def _as_predictions(key: str, messages: list[dict[str, Any]], classes: list[Any]) -> Predictions:
    names, places = class_names(classes), {label: place for place, label in enumerate(classes)}
    probabilities = [[message["probabilities"].get(name, 0.0) for name in names] for message in messages]
    return Predictions(
        {key: pa.chunked_array([[message[key] for message in messages]], pa.string())},
        classes,
        np.array([places.get(message[PREDICTION], -1) for message in messages]),
        np.array(probabilities),
        [message["model_rows"] for message in messages],
    )


class PredictionMessages:
    """A topic, under each event's key. A crash repeats the predictions since the last checkpoint."""

    def __init__(self, url: str, client_options: Mapping[str, Any] | None = None) -> None:
        from streambnc_connectors.kafka.sinks import PredictionTopic

        self._topic = PredictionTopic(url, client_options)

    def start(self, mark: dict[str, Any] | None) -> None:
        """A topic cannot take messages back."""

    def write(self, predictions: Predictions) -> None:
        self._topic.write(predictions)

    def mark(self) -> None:
        return None

    def sync(self) -> None:
        """Each write has been acknowledged."""

    def finish(self, key: str, classes: list[Any]) -> None:
        """Nothing is left to write."""

    def close(self) -> None:
        self._topic.close()


PredictionSink = PredictionLines | PredictionMessages
