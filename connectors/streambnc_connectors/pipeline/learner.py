"""What every kind of run holds: the model, its scores, its record and its file."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.values.names import nearest
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.replicas import resume_replicas, save_replicas

if TYPE_CHECKING:
    import pyarrow as pa

    from streambnc.evaluation.tracker import Observer
    from streambnc.values.advice import Advisor
    from streambnc_connectors.pipeline.source import Chunk, Source

log = logging.getLogger(__name__)

_UNLABELLED_TO_WARN = 100
_FIGURES = ("accuracy", "log_loss", "majority_log_loss", "warning", "kappa", "unpredicted")
_VERSION_FIGURES = ("accuracy", "log_loss", "majority_log_loss", "pr_auc")


class Learner:
    """The part that `Run` and `LabelJoin` share."""

    def __init__(
        self,
        model: Any | None,
        record: RunRecord,
        checkpoints: Checkpoints | None,
        *,
        score: bool,
        window: int,
        bias_variance: bool = False,
        delay: int | None = 0,
    ) -> None:
        if model is None:
            raise ValueError("there is no model to resume, and none was given")
        self.model: Any = model
        self._record, self._checkpoints, self._delay = record, checkpoints, delay
        self.tracker = self._make_tracker(window, bias_variance) if score else None
        self._guard = checkpoints.guard if checkpoints is not None else None
        self.monitor: Any = None  # set a `Monitor` to have the features watched
        self._columns_seen: list[str] = []
        self._first_row, self._began = record.rows, time.monotonic()

    @property
    def rows(self) -> int:
        """The rows learned, before and since resuming."""
        return self._record.rows

    def status(self) -> dict[str, Any]:
        """The counters and scores, as JSON. All but `new_rows` and the times include earlier runs."""
        record, seconds = self._record, time.monotonic() - self._began
        scores = self.tracker.summary() if self.tracker is not None else {}
        return {
            "rows": record.rows,
            "new_rows": record.rows - self._first_row,
            "rejected": record.rejected,
            "unlabelled": record.unlabelled,
            "tombstones": record.tombstones,
            "lag": self._lag(),
            "seconds": seconds,
            "rows_per_second": (record.rows - self._first_row) / max(seconds, 1e-9),
            "delay": self.tracker.lag if self.tracker is not None else None,
            **_headline(scores),
            "open": self._n_open(),
            "rolling": _headline(scores.get("rolling", {})),
            "versions": self._checkpoints.status() if self._checkpoints else None,
        }

    @property
    def _declared_classes(self) -> list[Any] | None:
        """With these, any other label makes a bad row."""
        return protocol.parameters_of(self.model)["classes"] if protocol.has_engine(self.model) else None

    def _lag(self) -> int | None:
        return None

    def _n_open(self) -> int:
        """The events that are in no score yet, because the labels of their time are not all in."""
        return 0

    def _watched(self) -> dict[str, Any]:
        return {"features": self.monitor.features()} if self.monitor is not None else {}

    def _caught_up(self) -> None:
        if self._checkpoints is not None:
            self._checkpoints.start_guard(self.model)

    def _count_skipped(self, chunk: Chunk, n_unlabelled: int, has_labels: bool) -> int:
        """Returns how many of the chunk's rows and messages were skipped."""
        record = self._record
        record.rejected += len(chunk.rejects)
        record.tombstones += chunk.tombstones
        before, record.unlabelled = record.unlabelled, record.unlabelled + n_unlabelled
        if n_unlabelled and not has_labels:
            self._columns_seen = chunk.table.column_names
            if before < _UNLABELLED_TO_WARN <= record.unlabelled:
                log.warning("%s", self._no_labels())
        return len(chunk.rejects) + chunk.tombstones + n_unlabelled

    def _no_labels(self) -> str:
        target = str(self._record.target)
        near = nearest(target, set(self._columns_seen) - {target})
        hint = f"; did you mean --target {near}?" if near else ""
        return f"none of the {self._record.unlabelled:,} rows read has a label in {target!r}{hint}"

    def _read_as_learned(self, source: Source) -> None:
        """Before the first chunk. A source that goes on from a position has its types there."""
        if protocol.has_engine(self.model) and self.model.n_rows and hasattr(source, "read_as"):
            source.read_as(self.model)

    def _advise(self, advisor: Advisor, table: pa.Table, target: str, others: Sequence[str] = ()) -> None:
        """Warn of the columns that look wrong, but for texts and `others`."""
        spared = {*others, *(getattr(self.model, "text_attributes", None) or ())} & {*table.column_names}
        for advice in advisor.check_training(table.drop_columns(list(spared)), target):
            log.warning("%s", advice)

    def _make_tracker(self, window: int, bias_variance: bool) -> Observer:
        from streambnc.evaluation.tracker import Observer

        tracker = Observer(self.model, window, bias_variance, self._delay or 0, seed=0)
        if self._delay is None:
            tracker.score_in_blocks()
        if self._record.scores is not None:
            tracker.restore(self._record.scores)
            resume_replicas(self._checkpoints, tracker, self._record)
        return tracker

    def _declare_nominal(self, names: Sequence[str]) -> None:
        """Only after the first rows are these known as the tables spell them, and not by position."""
        self._record.nominal = list(names)
        if not names or not hasattr(self.model, "nominal_attributes"):
            return
        declared = list(self.model.nominal_attributes or ())
        if added := [name for name in names if name not in declared]:
            if self.model.n_rows:
                raise RunError(f"{added[0]!r} cannot become nominal in a model that has learned already")
            self.model = self.model.clone({"nominal_attributes": declared + added})
            if (old := self.tracker) is not None:
                self.tracker = self._make_tracker(old.window, old.bias_variance is not None)
                if old.keeps_rows:
                    self.tracker.keep_rows()

    def _save(self) -> None:
        if self.tracker is not None:
            self._record.scores = self.tracker.state()
        rolling = self.tracker.summary()["rolling"] if self.tracker is not None else {}
        self._record.rolling = {name: rolling.get(name) for name in _VERSION_FIGURES} | {
            "open": self._n_open()
        }
        self._record.watched = self._watched()
        self._record.store_in(self.model)
        if self._checkpoints is not None:
            self._checkpoints.save(self.model if self.tracker is None else self.tracker.with_every_label())
            save_replicas(self._checkpoints, self.tracker, self._record)


def _headline(scores: dict[str, Any]) -> dict[str, Any]:
    figures = {name: scores.get(name) for name in _FIGURES}
    figures["error"] = None if figures["accuracy"] is None else 1 - figures["accuracy"]
    split = scores.get("bias_variance") or {}
    return {**figures, "bias": split.get("bias"), "variance": split.get("variance")}
