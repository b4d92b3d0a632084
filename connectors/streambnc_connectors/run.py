"""The processor that learns from labelled rows."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from streambnc.engine import end_of_block
from streambnc.errors import DataError
from streambnc.values.advice import Advisor
from streambnc.values.tables import in_usual_forms
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from streambnc_connectors.pipeline.labelled import LabelledRows
from streambnc_connectors.pipeline.learner import Learner
from streambnc_connectors.pipeline.persons import forgotten
from streambnc_connectors.pipeline.rejects import MAX_REJECTED, RejectCounter, RejectFile
from streambnc_connectors.pipeline.resuming import new_record, resumed_record
from streambnc_connectors.pipeline.runner import Input, Processor, Runner, SinkPositions
from streambnc_connectors.pipeline.sinks import Sink
from streambnc_connectors.pipeline.source import Chunk, Reject, Source, Topic

__all__ = ["Checkpoints", "RejectFile", "Run", "RunError"]

log = logging.getLogger(__name__)

_MOST_REFUSED = 100  # of one chunk's rows: more than this is a wrong column, not a few bad rows
_MANY_LABELS = 1000
_STEP_SECONDS, _SMALLEST_STEP = 1.0, 5000


class Run(Learner, Processor):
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
        The scores are those of labels that come this many rows late, as in `Tracker`. With None they
        forecast the saved file: each block of up to 2,048 rows is scored before any of it is learned. The
        model never learns from them; its own `label_delay` says what it trusts.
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
        delay: int | None = None,
        rejects: Sink | None = None,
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
        if record.position is None:
            self._read_as_learned(source)
        self._input = Input(source, RejectCounter(rejects, max_rejected), record.position)
        self._input.rejects.resume(record.rejected, self._n_read)
        self.inputs, self.sinks, self.schedule = [self._input], {"rejects": rejects}, checkpoints
        self._runner, self._advisor = Runner(self), Advisor()
        self._step, self._saved_n_read = _SMALLEST_STEP, self._n_read
        self._report_every: int | None = None
        self._forgotten = forgotten(checkpoints.path) if checkpoints and checkpoints.in_use else []

    def learn(
        self, observers: Sequence[Callable[[Run], None]] = (), every_rows: int | None = None
    ) -> int | None:
        """Learn until the source ends, `stop` is called, or SIGINT or SIGTERM comes; return that signal.

        Each observer is called after every chunk, also an empty one, and at every multiple of `every_rows`.
        """
        self._report_every = every_rows
        return self._runner.run(observers)

    def stop(self) -> None:
        """Have `learn` save and return after the chunk in hand. Any thread may call this."""
        self._runner.stop()

    @property
    def n_unsaved(self) -> int:
        return self._n_read - self._saved_n_read

    def start(self) -> SinkPositions:
        record = self._record
        if record.skip_before is not None and isinstance(self._source, Topic):
            self._input.position = self._source.position_at(record.skip_before, record.position)
        record.skip_before, self._began = None, time.monotonic()
        return {"rejects": record.rejects_mark}

    def decode(self, origin: Input, chunk: Chunk) -> tuple[LabelledRows, dict[int, str]]:
        self._record.target = self._source.target
        target, weight = str(self._record.target), self._source.options.weight
        if (place := chunk.table.schema.get_field_index(target)) >= 0:
            forms = in_usual_forms(chunk.table[place], self._declared_classes or self.model.classes)
            chunk.table = chunk.table.set_column(place, target, forms)
        for person in self._forgotten:
            if self._n_read < person.until:
                person.leave_out(chunk, self.model, target)
        if getattr(self.model, "time_columns", ()):  # that a label has not come is then information
            return LabelledRows(chunk, _with_column(chunk.table, target), target, weight), {}
        rows = LabelledRows.of(chunk, target, weight)
        return rows.among(classes) if (classes := self._declared_classes) and len(rows) else (rows, {})

    def process(self, origin: Input, chunk: Chunk, decoded: LabelledRows) -> None:
        rows, options = decoded, self._source.options
        if len(rows):
            if not self.rows:
                self._declare_nominal(options.nominal)
            others = (*getattr(self.model, "hidden", ()), *options.words)
            self._advise(self._advisor, rows.table, rows.target, others)
        refused: list[Reject] = []
        for start, stop in self._steps(rows, self._report_every):
            if start:
                self._runner.report()
            if self.monitor is not None:
                self.monitor.add_table(self.model, rows.table.slice(start, stop - start))
            self._learn_rows(rows, start, stop, refused)
        origin.rejects.recount(refused)
        self._record.rejected += len(refused)
        self._count_skipped(chunk, rows.n_unlabelled, has_labels=self.rows > 0)

    def punctuate(self) -> None:
        if isinstance(self._source, Topic) and self._source.behind() == set():
            self._caught_up()

    def finish(self, has_ended: bool) -> None:
        if has_ended:
            if not self.rows:
                raise RunError(
                    self._no_labels() if self._record.unlabelled else "there were no rows to learn from"
                )
            self._caught_up()
        if self.tracker is not None:
            self.tracker.flush()

    def save(self, positions: SinkPositions) -> bool:
        record = self._record
        if self.rows and (self.n_unsaved or record.position != self._input.position):
            record.position, record.rejects_mark = self._input.position, positions["rejects"]
            self._save()
            self._saved_n_read = self._n_read
        return self._checkpoints is not None and self.rows > 0

    def _lag(self) -> int | None:
        return self._input.lag

    @property
    def _n_read(self) -> int:
        return self._record.rows + self._record.rejected + self._record.unlabelled

    def _steps(self, rows: LabelledRows, every: int | None) -> Iterator[tuple[int, int]]:
        """Cut a chunk into steps of about a second, so that a slow model still shows its progress."""
        n_rows, start, was_stopping = len(rows), 0, False
        if n_rows > self._step and rows.n_labels() > _MANY_LABELS:
            # Seeing them all at once, the model can refuse before it does any work.
            self._step = n_rows
        while start < n_rows:
            if start and self._runner.signal and not was_stopping:
                log.info("stopping after %s more rows; signal again to quit unsaved", f"{n_rows - start:,}")
                was_stopping = True
            # However fast the machine, a step ends with a block that is scored as one.
            learned = getattr(self.model, "n_rows", 0)
            size = min(end_of_block(learned + self._step) - learned, n_rows - start)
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
            learn(*(part := rows.part(start, stop)))
            self._record.rows += stop - start
            if self._guard is not None:
                self._guard.sample(self.model, *part[:2])
            return
        except DataError as error:
            if not self._input.live:
                raise
            reason = str(error)
        if stop - start > 1:
            middle = (start + stop) // 2
            self._learn_rows(rows, start, middle, refused)
            self._learn_rows(rows, middle, stop, refused)
            return
        refused.append(rows.reject(start, reason))
        if len(refused) > _MOST_REFUSED and self._input.rejects.max_share < 1:
            raise RunError(
                f"stopped because the model refuses row after row, such as {refused[0].where}: "
                f"{refused[0].reason}. Pass --max-rejected 1 to go on regardless"
            )


def _with_column(table: pa.Table, name: str) -> pa.Table:
    return (
        table if name in table.column_names else table.append_column(name, pa.nulls(len(table), pa.string()))
    )
