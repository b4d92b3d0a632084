"""A server that learns: events wait in the label join until their labels come."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streambnc.errors import DataError
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.pipeline.predicting import Threshold
from streambnc_connectors.pipeline.runner import SinkPositions
from streambnc_connectors.pipeline.stamps import Stamp
from streambnc_connectors.serving.answers import Answer, Served
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.join import ServerJoin, key_fault
from streambnc_connectors.serving.request_queue import RequestQueue
from streambnc_connectors.serving.service import Service

if TYPE_CHECKING:
    from streambnc.evaluation.tracker import Observer

_WORK_PER_SUMMARY = 50


@dataclass
class _Job:
    """One request. Events come with their keys, and labels hold their own."""

    records: list[Any]
    is_array: bool
    is_events: bool
    keys: Sequence[Any] = ()
    n_reasons: int = 0
    # The rows or the labels, once read.
    values: list[Any] = field(default_factory=list)
    outcome: Any = None


class LearningService(Service):
    """Answers with the model as it learns. Whatever it acknowledges is on disk."""

    def __init__(self, join: ServerJoin, threshold: Threshold | None, window: int) -> None:
        super().__init__(window)
        self._join, self._threshold = join, threshold
        self.schedule = join.checkpoints
        self._requests: RequestQueue[_Job] = RequestQueue(self._work)
        self._summary_due = 0.0
        join.served_features = self.monitor.features
        _warm_up(join.model.clone({"classes": None}))
        self._serve()
        self.served.warm_up()

    @property
    def rows(self) -> int:
        return self._join.rows

    @property
    def tracker(self) -> Observer | None:
        return self._join.tracker

    def status(self) -> dict[str, Any]:
        return self._join.status() | self._counters()

    async def take_events(
        self, keys: Sequence[str], records: list[Any], is_array: bool, n_reasons: int
    ) -> list[Answer]:
        if len(keys) != len(records):
            raise Refusal(400, f"give one key for each row, not {len(keys):,} for {len(records):,}")
        for fault in filter(None, map(key_fault, keys)):
            raise Refusal(400, fault)
        return await self._requests.submit(_Job(records, is_array, True, keys, n_reasons), len(records))

    async def take_labels(self, records: list[Any], is_array: bool) -> list[dict[str, Any]]:
        return await self._requests.submit(_Job(records, is_array, False), len(records))

    def punctuate(self) -> None:
        with self._lock:
            self._join.advance()
            self._join.commit()
            if (
                self.served.summary.n_rows != self._join.served_model.n_rows
                and time.monotonic() >= self._summary_due
            ):
                self._serve()
            self.monitor.follow(self.model)

    def save(self, positions: SinkPositions) -> bool:
        with self._lock:
            self._join.checkpoint()
            if self.model is not self._join.served_model:  # the guard has stepped in, or let go
                self._serve()
            elif (stamp := self._stamp()).time != self.served.stamp.time:
                self._take_up(self.served.saved_as(stamp))
        return True

    def _counters(self) -> dict[str, Any]:
        return super()._counters() | {"rows": self._join.rows, "join": self._join.figures()}

    def _stamp(self) -> Stamp:
        return Stamp.of(self._join.served_model, self._join.checkpoints.path, is_learning=True)

    def _serve(self) -> None:
        began = time.thread_time()
        self._take_up(Served(self._join.served_model, self._stamp(), self._join.options(), self._threshold))
        self.monitor.follow(self.model)
        if threshold := self.served.threshold or self._threshold:
            self._join.remember_positive(threshold.label)
        self._summary_due = time.monotonic() + _WORK_PER_SUMMARY * (time.thread_time() - began)

    def _work(self, jobs: list[_Job]) -> list[Any]:
        with self._lock:
            readable = [job for job in jobs if self._read(job)]
            _offer_together([job for job in readable if job.is_events], self._offer_events)
            _offer_together([job for job in readable if not job.is_events], self._offer_labels)
            self._join.commit()
            if len(self._join.served_model.classes) != len(self.served.summary.classes):
                self._serve()
        return [job.outcome for job in jobs]

    def _read(self, job: _Job) -> bool:
        try:
            if job.is_events:
                job.values, has_new_columns = self._join.read_events(job.records, job.is_array)
                if has_new_columns:
                    self._serve()
            else:
                job.keys, job.values = self._join.read_labels(job.records, job.is_array)
        except Refusal as refusal:
            job.outcome = refusal
        return job.outcome is None

    def _offer_events(self, jobs: list[_Job], keys: list[Any], rows: list[Any]) -> None:
        scores = self._join.offer_events(keys, rows)
        predicted = (dict(zip(scores.classes, each, strict=True)) for each in scores.probabilities.tolist())
        for job in jobs:
            job.outcome = [self.served.answer(row, job.n_reasons, next(predicted)) for row in job.values]

    def _offer_labels(self, jobs: list[_Job], keys: list[Any], labels: list[Any]) -> None:
        outcomes = iter(self._join.offer_labels(keys, labels))
        for job in jobs:
            job.outcome = [{"key": key, "outcome": next(outcomes)} for key in job.keys]


def _offer_together(jobs: list[_Job], offer: Callable[[list[_Job], list[Any], list[Any]], None]) -> None:
    """A refused offer leaves the join as it was, so then each job goes alone, and only the bad ones fail."""
    if not jobs:
        return
    try:
        offer(jobs, [key for job in jobs for key in job.keys], [each for job in jobs for each in job.values])
    except DataError as error:
        if len(jobs) == 1:
            jobs[0].outcome = Refusal(422, str(error))
        else:
            for job in jobs:
                _offer_together([job], offer)


def _warm_up(model: Any) -> None:
    """Have a spare model learn, score and explain, so that no request waits for the compiler."""
    with LabelJoin(model) as join:
        for key, label in enumerate("aba"):
            join.offer_events([key], [{}])
            join.offer_labels([key], [label])
        join.status()
        model.explain_one({})
