"""The prediction loop: source -> model -> destination."""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

import streambnc
from streambnc import protocol
from streambnc.errors import ModelFileError, StreamBNCError
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.reasons import Why, explain_table
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.source import Chunk, LiveSource, Source
from streambnc_connectors.pipeline.stopping import Stop
from streambnc_connectors.values import ReadOptions, kept_column
from streambnc_connectors.values.advice import Advisor, Span
from streambnc_connectors.values.options import NUMBER, PLAIN, TEXT, TIME
from streambnc_connectors.values.tables import stored_readings

if TYPE_CHECKING:
    from streambnc.inspection.summary import FeatureSummary
    from streambnc_connectors.monitoring import Monitor

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_RELOAD_SECONDS = 1.0
_MOST_PROBABILITIES = 2**22  # scored at a time, so that many classes do not need much memory


@dataclass
class Predictions:
    """For each row: the kept columns, an index into `classes` or -1, and a probability for each class."""

    kept: dict[str, pa.ChunkedArray]
    classes: list[Any]
    chosen: np.ndarray
    probabilities: np.ndarray
    model_rows: int | list[int]
    keys: list[bytes | None] | None = None
    # How many reasons were asked for, and those of each row.
    n_reasons: int = 0
    why: Sequence[Why] = ()


class Destination(Protocol):
    def write(self, predictions: Predictions) -> None: ...

    def flush(self) -> None:
        """Return once everything written has been delivered."""

    def close(self) -> None: ...


class ModelFile:
    """A saved model, which can follow its file as a learner replaces it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = locate(path)
        self._version, self._looked_at = self._file_version(), time.monotonic()
        self.model = self._load()
        self.n_failures = 0

    def refresh(self, take_up: Callable[[Any], None] = lambda model: None) -> None:
        """Take up a newer file. One that cannot be used is reported once, and the old model stays."""
        if time.monotonic() - self._looked_at < _RELOAD_SECONDS:
            return
        version = self._file_version()
        if version is not None and version != self._version:
            self._version = version
            try:
                take_up(model := self._load())
                self.model = model
                log.info("now predicting with %s after %s rows", self.path, f"{self.model.n_rows:,}")
            except (OSError, StreamBNCError) as error:
                self.n_failures += 1
                log.warning("keeping the previous model: %s", error)
        self._looked_at = time.monotonic()

    def _load(self) -> Any:
        model = streambnc.load(self.path)
        if not model.classes:
            raise ModelFileError(f"{self.path} has learned no rows, so it cannot predict")
        return model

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


class Predictor:
    """Predicts every row of a source. A live source is committed only up to what has been delivered."""

    tracker = None

    def __init__(
        self,
        source: Source,
        model_file: ModelFile,
        destination: Destination,
        rejects: RejectCounter,
        threshold: Threshold | None = None,
        monitor: Monitor | None = None,
        n_reasons: int = 0,
    ) -> None:
        self._source, self._model_file, self._destination = source, model_file, destination
        self._rejects, self._threshold = rejects, threshold
        self._n_reasons = n_reasons
        self._live = source if isinstance(source, LiveSource) else None
        self._advisor, self._known = Advisor(), _known_values(model_file.model)
        self._position: dict[str, Any] | None = None
        self._committed: dict[str, Any] | None = None
        self._committed_at = time.monotonic()
        self.rows = self.rejected = 0
        self.monitor, self._began = monitor, time.monotonic()

    @property
    def model(self) -> Any:
        return self._model_file.model

    def status(self) -> dict[str, Any]:
        return {
            "predictions": self.rows,
            "rejected": self.rejected,
            "lag": self._live.lag if self._live else None,
            "seconds": time.monotonic() - self._began,
            "model_rows": self.model.n_rows,
            "reload_failures": self._model_file.n_failures,
        }

    def run(self, observers: Sequence[Callable[[Predictor], None]] = ()) -> int | None:
        """Predict until the source ends, or SIGINT or SIGTERM comes; return that signal."""
        stop = Stop()
        with stop.on_signals():
            try:
                for chunk in self._source.chunks(self._live.committed() if self._live else None):
                    self._take(chunk)
                    for observe in observers:
                        observe(self)
                    if stop.requested:
                        break
                else:
                    self._rejects.judge()
            finally:
                self._rejects.sync()
            if not self.rows:  # a table with no rows still has its header
                self._write_nothing()
            self._deliver()
        return stop.signal

    def _take(self, chunk: Chunk) -> None:
        self._rejects.check(chunk.rejects, chunk.table.num_rows)
        if self._live:
            self._model_file.refresh()
        if chunk.table.num_rows:
            for advice in self._advisor.check_predicting(chunk.table, self._known):
                log.warning("%s", advice)
            for predictions in self._predict(chunk):
                self._destination.write(predictions)
        self.rows += chunk.table.num_rows
        self.rejected += len(chunk.rejects)
        self._position = chunk.position
        if self._live and time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self._deliver()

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
            kept = {name: kept_column(table, name) for name in self._source.options.keep_text}
            why = explain_table(model, table, chosen, probabilities, n_reasons) if n_reasons else ()
            some_keys = keys and keys[start:][:step]
            yield Predictions(kept, classes, chosen, probabilities, model.n_rows, some_keys, n_reasons, why)

    def _write_nothing(self) -> None:
        model = self._model_file.model
        kept = {name: pa.chunked_array([], pa.string()) for name in self._source.options.keep_text}
        nothing = np.empty((0, len(model.classes)))
        self._destination.write(
            Predictions(
                kept, list(model.classes), np.empty(0, int), nothing, model.n_rows, None, self._n_reasons
            )
        )

    def _deliver(self) -> None:
        self._destination.flush()
        self._rejects.sync()
        if self._live and self._position and self._position != self._committed:
            self._live.commit(self._position)
        self._committed, self._committed_at = self._position, time.monotonic()


def column_type(feature: FeatureSummary) -> str:
    """How a feature's column has to be read. Categories that were numbers must be numbers again."""
    kinds = set(map(type, feature.categories))
    if kinds == {bool}:
        return "boolean"
    return "number" if kinds and kinds <= {int, float} else feature.kind


def as_learned(model: Any, given: ReadOptions, stored: dict[str, Any] | None = None) -> ReadOptions:
    """Column types come from the model and not from the rows, so "007" or "2" means what it meant then.

    `stored` is the state of the reader that it learned from, if no run has left one in the model.
    """
    record = RunRecord.of(model)
    flags, position = (record.reading, record.position or {}) if record else ({}, {})
    features = protocol.summary_of(model).features
    kinds = {feature.name: column_type(feature) for feature in features if isinstance(feature.name, str)}
    kinds |= {name: TEXT for name in protocol.engine_of(model).settings.text if isinstance(name, str)}
    for name, reading in stored_readings(position.get("values") or stored or {"columns": []}).items():
        if reading.plain and kinds.get(name) == NUMBER:
            kinds[name] = PLAIN
        elif reading.kind == TIME and (kinds.get(name) == NUMBER or f"{name}.hour" in kinds):
            kinds[name] = reading.order or flags.get("dates") or TIME
    return replace(given, column_types=kinds, missing=given.missing or flags.get("missing"))


def _known_values(model: Any) -> dict[Any, Any]:
    """For each feature, the categories that the model has seen, or the span of its numbers."""
    return {f.name: set(f.categories) or _span(f.states) for f in protocol.summary_of(model).features}


def _span(states: list[Any]) -> Span | None:
    """From states that are numbers, or intervals such as (1.5, 3]."""
    numbers = [float(text) for text in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", " ".join(map(str, states)))]
    return Span(min(numbers), max(numbers)) if numbers else None
