"""A server's state, apart from HTTP: the model that answers, and what is known of the latest rows."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from streambnc_connectors.monitoring import Monitor, snapshot
from streambnc_connectors.predicting import ModelFile, Threshold
from streambnc_connectors.serving.answers import Served
from streambnc_connectors.serving.rows import Row
from streambnc_connectors.values import ReadOptions

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_WORK_PER_SNAPSHOT = 20
_LONGEST_WATCHED = 1000


class Service:
    """Predicts with a model file, and takes up a newer one between two requests."""

    tracker = None

    def __init__(
        self,
        model_file: ModelFile,
        given: ReadOptions,
        threshold: Threshold | None = None,
        window: int = 1000,
    ) -> None:
        self._model_file, self._given, self._threshold = model_file, given, threshold
        self.monitor = Monitor(window)
        self.rejected = 0
        self.failure: str | None = None
        self._began = time.monotonic()
        self._figures: dict[str, Any] = {}
        self._figures_due, self._figures_lock = 0.0, threading.Lock()
        self._serve(model_file.model)

    @property
    def model(self) -> Any:
        return self.served.model

    @property
    def rows(self) -> int:
        return self.monitor.n_rows

    def answer(self, served: Served, row: Row, n_reasons: int, is_trial: bool) -> dict[str, Any]:
        message, probabilities = served.answer(row, n_reasons)
        if not is_trial:
            self.monitor.add_row(row, message["prediction"], probabilities)
        return message

    def answer_many(
        self, records: list[Any], is_array: bool, n_reasons: int, is_trial: bool
    ) -> tuple[list[Row], list[tuple[dict[str, Any], dict[Any, float]]]]:
        """Any thread may call this. `watch` must follow, on the thread that calls `answer`."""
        served = self.served
        rows = served.reader.read(records, is_array=is_array)
        return rows, [served.answer(row, n_reasons) for row in rows]

    def watch(self, rows: list[Row], answers: list[tuple[dict[str, Any], dict[Any, float]]]) -> None:
        for row, (message, probabilities) in zip(rows, answers, strict=True):
            self.monitor.add_row(_shortened(row), message["prediction"], probabilities)

    def status(self) -> dict[str, Any]:
        summary = self.served.summary
        return {
            "predictions": self.monitor.n_rows,
            "rejected": self.rejected,
            "seconds": time.monotonic() - self._began,
            "model_rows": summary.n_rows,
            "model_bytes": summary.n_bytes,
            "restructurings": summary.n_restructurings,
            "reload_failures": self._model_file.n_failures,
        }

    def figures(self) -> dict[str, Any]:
        """However many are looking, they get a twentieth of the time at most."""
        with self._figures_lock:
            if (began := time.monotonic()) >= self._figures_due:
                worked = time.thread_time()
                self._figures = snapshot(self)
                self._figures_due = began + _WORK_PER_SNAPSHOT * (time.thread_time() - worked)
            return self._figures | self.status()

    def tick(self) -> None:
        self._model_file.refresh(self._serve)
        self.monitor.follow(self.model)

    @contextmanager
    def running(self, observers: Sequence[Callable[[Service], None]] = ()) -> Iterator[None]:
        """Do the work that no request should wait for, on a thread of its own."""
        stop = threading.Event()

        def work() -> None:
            while not stop.wait(_TICK_SECONDS):
                try:
                    self.tick()
                    for observe in observers:
                        observe(self)
                    self.failure = None
                except Exception as error:  # whatever it is, predictions go on, and /health tells
                    if self.failure != str(error):
                        log.warning("%s", error)
                    self.failure = str(error)

        thread = threading.Thread(target=work, name="streambnc-upkeep")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _serve(self, model: Any) -> None:
        served = Served(model, self._given, self._threshold)
        served.warm_up()
        self.monitor.follow(model)
        self.served = served


def _shortened(row: Row) -> Row:
    """Or a window of long texts could fill the memory."""
    return {name: value[:_LONGEST_WATCHED] if type(value) is str else value for name, value in row.items()}
