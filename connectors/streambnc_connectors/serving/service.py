"""A server's state, apart from HTTP: the model that answers, and what is known of the latest rows."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.values.options import ReadOptions
from streambnc_connectors.monitoring import Monitor, snapshot
from streambnc_connectors.pipeline.predicting import ModelFile, Threshold
from streambnc_connectors.pipeline.runner import Observers, Processor, Runner
from streambnc_connectors.pipeline.stamps import Stamp
from streambnc_connectors.serving.answers import Answer, Served
from streambnc_connectors.serving.learner_figures import LearnerFigures
from streambnc_connectors.serving.request_rows import request_options

if TYPE_CHECKING:
    from streambnc.evaluation.tracker import Observer

_WORK_PER_SNAPSHOT = 20
_LONGEST_WATCHED = 1000


class Service(Processor):
    """It has no inputs, as requests bring the rows. The rounds do the work that none should wait for."""

    served: Served

    def __init__(self, window: int) -> None:
        self.monitor = Monitor(window)
        self.rejected = 0
        self.runner = Runner(self)
        self._began, self._started = time.monotonic(), time.time()
        self._figures: dict[str, Any] = {}
        self._figures_due = 0.0
        # Whoever reads or changes the scores holds this. A plain prediction never waits for it.
        self._lock = threading.RLock()

    @property
    def model(self) -> Any:
        return self.served.model

    @property
    def name(self) -> str:
        return self.served.stamp.name

    @property
    def rows(self) -> int:
        return self.monitor.n_rows

    @property
    def tracker(self) -> Observer | None:
        return None

    def status(self) -> dict[str, Any]:
        return self._counters()

    def identity(self) -> dict[str, Any]:
        served = self.served
        return served.stamp.figures() | {"model_rows": served.model.n_rows}

    def served_since(self) -> tuple[Served, float]:
        """With the time from which it, or earlier checkpoints of its run, have answered."""
        with self._lock:
            return self.served, self.monitor.since

    def watch(self, answers: Sequence[Answer], n_bytes: int) -> None:
        """Only the event loop adds to the monitor. `n_bytes` is the length of the request's body."""
        for row, probabilities, message in answers:
            if n_bytes > _LONGEST_WATCHED:  # or a window of long texts could fill the memory
                row = {name: x[:_LONGEST_WATCHED] if type(x) is str else x for name, x in row.items()}
            self.monitor.add_row(row, message["prediction"], probabilities)

    def figures(self) -> dict[str, Any]:
        """However many are looking, they get a twentieth of the time at most. The counters are always new."""
        with self._lock:
            if (began := time.monotonic()) >= self._figures_due:
                worked = time.thread_time()
                self._figures = snapshot(self)
                self._figures_due = began + _WORK_PER_SNAPSHOT * (time.thread_time() - worked)
            return self._figures | self._counters()

    def running(self, observers: Observers = ()) -> AbstractContextManager[None]:
        def report(_: object) -> None:
            with self._lock:
                for observe in observers:
                    observe(self)

        return self.runner.in_background([report])

    def _take_up(self, served: Served) -> None:
        """Under the lock."""
        self.served, self.monitor.threshold = served, served.threshold

    def _counters(self) -> dict[str, Any]:
        served = self.served
        return {
            "predictions": self.monitor.n_rows,
            "rejected": self.rejected,
            "seconds": time.monotonic() - self._began,
            "started": self._started,
            "watched_since": self.monitor.since,
            **self.identity(),
            "model_bytes": served.summary.n_bytes,
            "restructurings": served.summary.n_restructurings,
            "failure": self.runner.failure,
        }


class PredictingService(Service):
    """Predicts with a model file, and takes up a newer one between two requests."""

    def __init__(
        self, model_file: ModelFile, given: ReadOptions, threshold: Threshold | None, window: int
    ) -> None:
        super().__init__(window)
        self._model_file, self._given, self._threshold = model_file, given, threshold
        self._learner = LearnerFigures(model_file.path)
        self._serve(model_file.model, model_file.stamp)

    def figures(self) -> dict[str, Any]:
        with self._lock:
            return super().figures() | {"learner": self._learner.figures}

    def punctuate(self) -> None:
        self._model_file.refresh(self._serve)
        self._learner.refresh(self.served)

    def _counters(self) -> dict[str, Any]:
        file = self._model_file
        return super()._counters() | {"reload_failures": file.n_failures, "reload_failure": file.failure}

    def _serve(self, model: Any, stamp: Stamp) -> None:
        if self._threshold is not None:
            self._threshold.check(model.classes)
        protocol.finish_learning(model)
        served = Served(model, stamp, request_options(model, self._given), self._threshold)
        served.warm_up()
        protocol.engine_of(model).background = None  # it is large, and most clients ask for no reasons
        with self._lock:  # so that no figures mix two models
            self.monitor.take_up(model, keeps_rows=stamp.follows(self._model_file.stamp))
            self._take_up(served)
            self._learner.refresh(served)
            self._figures_due = 0.0
