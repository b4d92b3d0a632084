"""The run loop: source -> model -> checkpoint -> metrics."""

from __future__ import annotations

import difflib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streambnc.errors import DataError, StreamBNCError
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from streambnc_connectors.pipeline.labelled import LabelledRows
from streambnc_connectors.pipeline.learner import Learner
from streambnc_connectors.pipeline.rejects import MAX_REJECTED, RejectCounter, RejectFile, RejectSink
from streambnc_connectors.pipeline.resuming import new_record, resumed_record
from streambnc_connectors.pipeline.source import Chunk, LiveSource, Reject, Source, Topic
from streambnc_connectors.pipeline.stopping import Stop
from streambnc_connectors.values.advice import Advisor

__all__ = ["Checkpoints", "RejectFile", "Run", "RunError"]

log = logging.getLogger(__name__)

_MOST_REFUSED = 100  # of one chunk's rows: more than this is a wrong column, not a few bad rows
_UNLABELLED_TO_WARN = 100
_MANY_LABELS = 1000
_FIRST_STEP = 100
_STEP_SECONDS, _SMALLEST_STEP = 1.0, 5000


class Run(Learner):
    """Learns a model from a source, so that each row is counted exactly once however often it is stopped.

    The source's position goes into the model file, in the same atomic write as the counts.

    Parameters
    ----------
    source
        A `FileSource` or a `KafkaSource`, with a target in its options.
    model
        The classifier to learn. When `checkpoints` resumes a file, the saved model takes its place and must
        have its settings; None accepts whichever was saved. A clone takes its place if the source names
        nominal columns that it lacks. So read the result from the attribute `model`.
    checkpoints
        The model file. Without one the model is learned in memory only.
    score
        Whether to score each row before it is learned.
    bias_variance
        Whether to track bias and variance too, on ten more replicas of the model.
    window
        How many of the latest rows the rolling figures cover.
    delay
        The scores are those of labels that come this many rows late, as in `Tracker`. The model never
        learns from them, so it is the same with and without; its own `label_delay` says what it trusts.
    rejects, max_rejected
        Where bad rows are kept, and the share of them above which the run stops.
    """

    def __init__(
        self,
        source: Source,
        model: Any | None,
        checkpoints: Checkpoints | None = None,
        *,
        score: bool = True,
        bias_variance: bool = False,
        window: int = 1000,
        delay: int = 0,
        rejects: RejectSink | None = None,
        max_rejected: float = MAX_REJECTED,
    ) -> None:
        if source.options.target is None:
            raise RunError("name the label column with --target")
        if bias_variance and not score:
            raise RunError("--bias-variance needs the scores that --no-score turns off")
        self._source, record = source, new_record(source)
        if checkpoints is not None and (saved := checkpoints.load()) is not None:
            model, record = saved, resumed_record(checkpoints.path, saved, record, model)
        super().__init__(
            model, record, checkpoints, score=score, window=window, bias_variance=bias_variance, delay=delay
        )
        self._rejects = RejectCounter(rejects, max_rejected)
        self._rejects.resume(self._record.rejected, self._n_read)
        self._advisor = Advisor()
        self._stop = Stop()
        self._step = _SMALLEST_STEP
        self._saved_position, self._saved_n_read = self._record.position, self._n_read
        self._columns_seen: set[str] = set()

    def learn(
        self, observers: Sequence[Callable[[Run], None]] = (), every_rows: int | None = None
    ) -> int | None:
        """Learn until the source ends, `stop` is called, or SIGINT or SIGTERM comes; return that signal.

        Each observer is called after every chunk, also an empty one, and at every multiple of `every_rows`.
        """
        if (sink := self._rejects.sink) is not None:
            sink.start(self._record.rejects_mark)
            self._record.rejects_mark = sink.mark()
        self._skip_if_asked()
        self._began = time.monotonic()
        with self._stop.on_signals():
            for chunk in self._chunks():
                self._learn_chunk(chunk, observers, every_rows)
                if isinstance(self._source, Topic) and self._source.behind() == set():
                    self._caught_up()
                if self._checkpoints and self._checkpoints.is_due(self._n_read - self._saved_n_read):
                    self._checkpoint()
                for observe in observers:
                    observe(self)
                if self._stop.requested:
                    break
            else:
                self._check_finished()
                self._caught_up()
            self._rejects.sync()
            if self.tracker is not None:
                self.tracker.flush()
            if not self._checkpoint():
                self._commit()  # an earlier run may have died between its checkpoint and its commit
        return self._stop.signal

    def stop(self) -> None:
        """Have `learn` save and return after the chunk in hand. Any thread may call this."""
        self._stop.request()

    def _lag(self) -> int | None:
        return self._source.lag if isinstance(self._source, LiveSource) else None

    @property
    def _n_read(self) -> int:
        return self._record.rows + self._record.rejected + self._record.unlabelled

    def _skip_if_asked(self) -> None:
        record = self._record
        if record.skip_before is not None and isinstance(self._source, Topic):
            record.position = self._source.position_at(record.skip_before, record.position)
        record.skip_before = None

    def _chunks(self) -> Iterator[Chunk]:
        """The source's chunks. One that is mostly rejects stops the run before the position moves past it."""
        try:
            for chunk in self._source.chunks(self._record.position):
                self._rejects.check(chunk.rejects, chunk.table.num_rows)
                yield chunk
        except StreamBNCError:
            # Keep what was learned, as a topic may not keep it. But leave no half-learned file from a
            # first attempt, which would pass for a result and stand in the way of the next attempt.
            if self._checkpoints and (self._checkpoints.in_use or isinstance(self._source, LiveSource)):
                self._checkpoint()
            self._rejects.sync()
            raise

    def _learn_chunk(
        self, chunk: Chunk, observers: Sequence[Callable[[Run], None]], every: int | None
    ) -> None:
        record = self._record
        record.target = self._source.target
        rows = LabelledRows.of(chunk, str(record.target), self._source.options.weight)
        if len(rows):
            if not record.rows:
                self._declare_nominal(self._source.options.nominal)
            others = {*getattr(self.model, "time_columns", ()), *self._source.options.words}
            table = rows.table.drop_columns(list(others.intersection(rows.table.column_names)))
            for advice in self._advisor.check_training(table, rows.target):
                log.warning("%s", advice)
        refused: list[Reject] = []
        for start, stop in self._steps(rows, every):
            for observe in observers if start else ():
                observe(self)
            if self.monitor is not None:
                self.monitor.add_table(self.model, rows.table.slice(start, stop - start))
            if self._guard is not None:
                self._guard.sample(self.model, *rows.part(start, stop)[:2])
            self._learn_rows(rows, start, stop, refused)
        self._rejects.recount(refused)
        record.rejected += len(chunk.rejects) + len(refused)
        self._count_unlabelled(chunk, chunk.table.num_rows - len(rows))
        record.tombstones += chunk.tombstones
        record.position = chunk.position
        if self._rejects.sink is not None and (chunk.rejects or refused):
            record.rejects_mark = self._rejects.sink.mark()

    def _steps(self, rows: LabelledRows, every: int | None) -> Iterator[tuple[int, int]]:
        """Cut a chunk into steps of about a second, so that a slow model still shows its progress."""
        n_rows, start, was_stopping = len(rows), 0, False
        is_young = self._guard is not None and self._record.rows < min(n_rows, _SMALLEST_STEP)
        if (n_rows > self._step or is_young) and rows.n_labels() > _MANY_LABELS:
            # Seeing them all at once, the model can refuse before it does any work.
            self._step, is_young = n_rows, False
        while start < n_rows:
            if start and self._stop.signal and not was_stopping:
                log.info("stopping after %s more rows; signal again to quit unsaved", f"{n_rows - start:,}")
                was_stopping = True
            size = min(self._step, n_rows - start)
            if is_young and self._record.rows < _SMALLEST_STEP:  # the guard needs rows scored while unseen
                size = min(size, max(_FIRST_STEP, self._record.rows))
            if every is not None:
                size = min(size, every - self._record.rows % every)
            began = time.monotonic()
            yield start, start + size
            rate = size / max(time.monotonic() - began, 1e-6)
            self._step = max(_SMALLEST_STEP, int(rate * _STEP_SECONDS))
            start += size

    def _learn_rows(self, rows: LabelledRows, start: int, stop: int, refused: list[Reject]) -> None:
        """A batch that the model refuses leaves it unchanged, so halving finds the rows at fault.

        That is for topics, where one such message would block every restart. A file is just refused.
        """
        learn = self.model.learn_many if self.tracker is None else self.tracker.update_many
        try:
            learn(*rows.part(start, stop))
            self._record.rows += stop - start
            return
        except DataError as error:
            if not isinstance(self._source, LiveSource):
                raise
            reason = str(error)
        if stop - start > 1:
            middle = (start + stop) // 2
            self._learn_rows(rows, start, middle, refused)
            self._learn_rows(rows, middle, stop, refused)
            return
        refused.append(rows.reject(start, reason))
        if len(refused) > _MOST_REFUSED and self._rejects.max_share < 1:
            raise RunError(
                f"stopped because the model refuses row after row, such as {refused[0].where}: "
                f"{refused[0].reason}. Pass --max-rejected 1 to go on regardless"
            )

    def _count_unlabelled(self, chunk: Chunk, n_unlabelled: int) -> None:
        record = self._record
        before, record.unlabelled = record.unlabelled, record.unlabelled + n_unlabelled
        if n_unlabelled and not record.rows:
            self._columns_seen = set(chunk.table.column_names)
            if before < _UNLABELLED_TO_WARN <= record.unlabelled:
                log.warning("%s", self._no_labels())

    def _no_labels(self) -> str:
        target = str(self._record.target)
        near = difflib.get_close_matches(target, self._columns_seen - {target}, n=1)
        hint = f"; did you mean --target {near[0]}?" if near else ""
        return f"none of the {self._record.unlabelled:,} rows read has a label in {target!r}{hint}"

    def _check_finished(self) -> None:
        record = self._record
        if record.rejected > self._rejects.max_share * self._n_read:
            self._rejects.sync()
            self._rejects.judge()
        if not record.rows:
            self._rejects.sync()
            raise RunError(self._no_labels() if record.unlabelled else "there were no rows to learn from")

    def _checkpoint(self) -> bool:
        record = self._record
        changed = record.position != self._saved_position or self._n_read != self._saved_n_read
        if not record.rows or not changed:
            return False
        self._rejects.sync()  # first, or a crash could leave a rejected row counted but kept nowhere
        self._save()
        self._saved_position, self._saved_n_read = record.position, self._n_read
        self._commit()
        return True

    def _commit(self) -> None:
        if self._checkpoints and self._saved_position and isinstance(self._source, LiveSource):
            self._source.commit(self._saved_position)
