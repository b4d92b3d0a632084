"""The processor that predicts, with a model that follows its file."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import streambnc
from streambnc import protocol
from streambnc.encoding.hidden import HashedCodes, hidden
from streambnc.errors import ModelFileError, StreamBNCError, first_few
from streambnc.storage.stores import Address, locate
from streambnc.values.advice import Advisor, Span
from streambnc.values.tables import kept_column
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.class_names import class_names, spelt
from streambnc_connectors.pipeline.predictions import Predictions
from streambnc_connectors.pipeline.reasons import explain_table
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.runner import CommitPolicy, Input, Processor, SinkPositions
from streambnc_connectors.pipeline.sinks import KEEP_ALL, Sink
from streambnc_connectors.pipeline.source import Chunk, Source
from streambnc_connectors.pipeline.stamps import Stamp

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_RELOAD_SECONDS = 1.0
_MOST_PROBABILITIES = 2**22  # scored at a time, so that many classes do not need much memory


class ModelFile:
    """A saved model, which can follow its file as a learner replaces it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        self._version, self._looked_at = self._file_version(), time.monotonic()
        self.model = self._load()
        self.stamp = Stamp.of(self.model, self.path)
        self.n_failures = 0
        self.failure: str | None = None  # why the file that is there now is not used

    def refresh(self, take_up: Callable[[Any, Stamp], None] = lambda *_: None) -> None:
        """Take up a newer file. One that cannot be used is reported once, and the old model stays."""
        if time.monotonic() - self._looked_at < _RELOAD_SECONDS:
            return
        version = self._file_version()
        if version is not None and version != self._version:
            self._version = version
            try:
                self._check_classes(model := self._load())
                take_up(model, stamp := Stamp.of(model, self.path))
                self.model, self.stamp, self.failure = model, stamp, None
                log.info("now predicting with %s after %s rows", self.path, f"{self.model.n_rows:,}")
            except (OSError, StreamBNCError) as error:
                self.n_failures, self.failure = self.n_failures + 1, str(error)
                log.warning("keeping the previous model: %s", error)
        self._looked_at = time.monotonic()

    def _load(self) -> Any:
        model = streambnc.load(self.path)
        if not model.classes:
            raise ModelFileError(f"{self.path} has learned no rows, so it cannot predict")
        return model

    def _check_classes(self, model: Any) -> None:
        """Callers read the answers by class, so only a rollback may take one away."""
        dropped = (record.dropped_classes if (record := RunRecord.of(model)) else None) or ()
        known = {*map(spelt, model.classes), *dropped}
        if lost := [repr(label) for label in self.model.classes if spelt(label) not in known]:
            raise ModelFileError(
                f"the new {self.path} has the classes {first_few(map(repr, model.classes), 5)}, and lacks "
                f"{first_few(lost, 5)}. If that is meant, restart to use it"
            )

    def _file_version(self) -> object:
        try:
            if isinstance(self.path, Address):
                return self.path.stamp()
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size


@dataclass(frozen=True)
class Threshold:
    """Choose `label` when its probability is at least `level`, and otherwise the best of the rest."""

    label: Any
    level: float

    def check(self, classes: list[Any]) -> None:
        if self.label not in classes:
            raise RunError(f"the model has no class {self.label!r} to apply the threshold to")

    def among(self, classes: list[Any]) -> Threshold | None:
        """With the class that is spelt like `label`, if there is one yet."""
        spelt = dict(zip(class_names(classes), classes, strict=True))
        label = self.label if self.label in classes else spelt.get(self.label)
        return None if label is None else Threshold(label, self.level)

    def choose_one(self, probabilities: dict[Any, float]) -> Any:
        if probabilities[self.label] >= self.level:
            return self.label
        others = (label for label in probabilities if label != self.label)
        return max(others, key=probabilities.__getitem__, default=self.label)

    def choose(self, probabilities: np.ndarray, classes: list[Any]) -> np.ndarray:
        self.check(classes)
        column = classes.index(self.label)
        others = probabilities.copy()
        others[:, column] = -1
        return np.where(probabilities[:, column] >= self.level, column, others.argmax(axis=1))


class Predictor(Processor):
    """Predicts every row of a source. A live source is committed only up to what has been delivered."""

    tracker = None

    def __init__(
        self,
        source: Source,
        model_file: ModelFile,
        sink: Sink,
        rejects: RejectCounter,
        threshold: Threshold | None = None,
        n_reasons: int = 0,
    ) -> None:
        self._input = origin = Input(source, rejects)
        self.inputs, self.sinks = [origin], {"predictions": sink, "rejects": rejects.sink}
        if origin.live:
            origin.position = origin.live.committed()
            self.schedule = CommitPolicy(every_seconds=_COMMIT_SECONDS)
        self.goes_on = origin.position is not None  # from where its consumer group had come to
        self.monitor: Any = None  # set a `Monitor` to have the features watched
        self.rows = self.rejected = 0
        self._model_file, self._sink, self._threshold, self._n_reasons = (
            model_file,
            sink,
            threshold,
            n_reasons,
        )
        self._advisor, self._known = Advisor(), _known_values(model_file.model)
        self._began = time.monotonic()

    @property
    def model(self) -> Any:
        return self._model_file.model

    def status(self) -> dict[str, Any]:
        return {
            "predictions": self.rows,
            "rejected": self.rejected,
            "lag": self._input.lag,
            "seconds": time.monotonic() - self._began,
            **self._model_file.stamp.figures(),
            "model_rows": self.model.n_rows,
            "reload_failures": self._model_file.n_failures,
        }

    def start(self) -> SinkPositions:
        return {"rejects": KEEP_ALL} if self.goes_on else {}

    def process(self, origin: Input, chunk: Chunk, decoded: None) -> None:
        if origin.live:
            self._model_file.refresh(self._take_up)
        if chunk.table.num_rows:
            for advice in self._advisor.check_predicting(chunk.table, self._known):
                log.warning("%s", advice)
            for predictions in self._predict(chunk):
                self._sink.write(predictions)
        elif chunk.rejects:
            self._sink.write(self._no_predictions().with_rejects(chunk.rejects))
        self.rows += chunk.table.num_rows
        self.rejected += len(chunk.rejects)

    def finish(self, has_ended: bool) -> None:
        if not self.rows:  # a table with no rows still has its header
            self._sink.write(self._no_predictions().with_rejects(()))

    def save(self, positions: SinkPositions) -> bool:
        return True  # the consumer group's offsets are all the state that there is

    def _take_up(self, model: Any, stamp: Stamp) -> None:
        if self.monitor is not None:
            self.monitor.take_up(model, keeps_rows=stamp.follows(self._model_file.stamp))

    def _no_predictions(self) -> Predictions:
        empty = Predictions.empty(self._input.source.options.keep_text, self.model.classes, self._n_reasons)
        return replace(empty, model_rows=self.model.n_rows)

    def _predict(self, chunk: Chunk) -> Iterator[Predictions]:
        model, keys = self._model_file.model, chunk.keys() if chunk.keys else None
        n_reasons = self._n_reasons
        # A reason is a dict, some forty times the size of a number.
        width = len(model.classes) + (len(self._known) + 40 * n_reasons if n_reasons else 0)
        step = max(1, _MOST_PROBABILITIES // width)
        for start in range(0, chunk.table.num_rows, step):
            table = chunk.table.slice(start, step)
            scores = protocol.score(model, table)
            classes, probabilities = list(scores.classes), scores.probabilities
            threshold = self._threshold
            chosen = threshold.choose(probabilities, classes) if threshold else scores.predictions()
            if self.monitor is not None:
                self.monitor.add_table(model, table)
                self.monitor.add_predictions(classes, chosen, probabilities)
            kept = {name: kept_column(table, name) for name in self._input.source.options.keep_text}
            why = explain_table(model, table, chosen, probabilities, n_reasons) if n_reasons else ()
            some_keys = keys and keys[start:][:step]
            made = Predictions(kept, classes, chosen, probabilities, model.n_rows, some_keys, n_reasons, why)
            # A bad row goes with the good one before it.
            rejects = [each for each in chunk.rejects if start < max(each.row, 1) <= start + step]
            yield made.with_rejects(rejects, start)


def _known_values(model: Any) -> dict[Any, Any]:
    """For each feature, the categories that the model has seen, or the span of its numbers."""
    known: dict[Any, Any] = {}
    for feature in protocol.summary_of(model).features:
        codes = set(feature.categories)  # a few may stand beside binned numbers
        span = _span([state for state in feature.states if state not in codes])
        known[feature.name] = span or HashedCodes(feature.categories, partial(hidden, feature.name))
    return known


def _span(states: list[Any]) -> Span | None:
    """From states that are numbers, or intervals such as (1.5, 3]."""
    numbers = [float(text) for text in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", " ".join(map(str, states)))]
    return Span(min(numbers), max(numbers)) if numbers else None
