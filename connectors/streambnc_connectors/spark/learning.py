"""The driver's side of learning one batch, whether a static DataFrame or a micro-batch."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from dataclasses import replace
from typing import Any, TypeVar

from pyspark.sql import DataFrame

from streambnc import protocol
from streambnc.distributed.driver import SAMPLE_ROWS, batch_update, check_shardable, run_updates
from streambnc.distributed.shards import Rows, Shard, ShardSpec, bounded_sample
from streambnc.errors import DataError
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.learner import Learner
from streambnc_connectors.pipeline.rejects import MAX_REJECTED
from streambnc_connectors.spark.columns import Layout, RowReader, Spellings, Tally, find_column
from streambnc_connectors.spark.passes import Passes
from streambnc_connectors.spark.scores import ScoringTask
from streambnc_connectors.spark.sessions import check_frame
from streambnc_connectors.spark.tasks import MODEL, Report, TaskSpec

log = logging.getLogger(__name__)

Model = TypeVar("Model")

SOURCE = {"kind": "spark"}
JOINED_STREAM = {"kind": "spark", "paths": []}  # with paths, the join sorts its rows as it does a file's
_SECOND_RECORD = "spark"  # in the metadata of a model of format 2 that another kind of run has taught too
_FEWEST_TO_JUDGE = 200


def learn(
    df: DataFrame,
    model: Model,
    *,
    target: str,
    weight: str | None = None,
    sample_rows: int = SAMPLE_ROWS,
    max_rejected: float = MAX_REJECTED,
) -> Model:
    """Have `model` learn a static DataFrame, and return it. On an error it stays as it was.

    An empty model becomes the batch model: one pass counts pairs of features, and a second the tables of
    the structure that they give. A model that has learned before takes the rows as one more batch.

    Parameters
    ----------
    target, weight
        The columns of labels and of row weights. Every other column is a feature.
    sample_rows
        How many rows reach the driver, to derive bins and fit weights on.
    max_rejected
        The share of unreadable rows above which the DataFrame is refused.
    """
    check_frame(df)
    if df.isStreaming:
        raise RunError("this DataFrame is a stream; use learn_stream")
    BatchLearner(model, layout_of(df, model, target, weight), sample_rows, max_rejected).learn(df)
    return model


def status(model: Any) -> dict[str, Any]:
    """What Spark has taught a model, live or loaded from its file.

    `rows`, `rejected`, `unlabelled` and `tombstones` cover all batches. `query_id`, `batch_id`, `passes` and
    `bytes_received` are the last one's. `scores` is a `Tracker.summary()`, or None if nothing was scored.
    After `learn_joined`, `join` has the join's counts.
    """
    record = RunRecord.of(model)
    if record is None or not is_join(record):
        record = spark_record(model)
    last = record.position or {}
    figures = {name: getattr(record, name) for name in ("rows", "rejected", "unlabelled", "tombstones")}
    figures |= {name: last.get(name) for name in ("query_id", "batch_id")}
    figures |= {name: last.get(name, 0) for name in ("passes", "bytes_received")}
    figures |= {"scores": last.get("scores")} | ({"join": last["join"]} if "join" in last else {})
    return copy.deepcopy(figures)


def is_join(record: RunRecord | None) -> bool:
    return record is not None and record.source.get("events") == JOINED_STREAM


def spark_record(model: Any) -> RunRecord:
    """Its position is the last batch. Of another kind of run's record, only the way of reading holds."""
    record = RunRecord.of(model) or RunRecord(SOURCE, {})
    if record.source == SOURCE:
        return record
    return RunRecord.of(model, _SECOND_RECORD) or RunRecord(
        SOURCE, record.reading, position=unstarted(record)
    )


def unstarted(record: RunRecord) -> dict[str, Any]:
    """The position from which its model begins another query."""
    return {"values": (record.position or {}).get("values")}


def check_model(model: Any) -> None:
    from streambnc.classifiers.base import NetworkClassifier

    if not isinstance(model, NetworkClassifier):
        raise TypeError(f"model must be a streambnc classifier, not {model!r}")


def layout_of(df: DataFrame, model: Any, target: str, weight: str | None, is_sharded: bool = True) -> Layout:
    check_model(model)
    if is_sharded:
        check_shardable(protocol.engine_of(model).settings)
    for name, times in Counter(df.columns).items():
        if times > 1:
            raise DataError(f"column {name!r} appears {times} times")
    target = find_column(df, "target", target)
    weight = None if weight is None else find_column(df, "weight", weight)
    if weight == target:
        raise DataError(f"the target {target!r} cannot also be the weight")
    settings = protocol.engine_of(model).settings
    nominal, text = (
        tuple(n for n in names if isinstance(n, str)) for names in (settings.nominal, settings.text)
    )
    return Layout(df.columns, target, weight, nominal, text)


class BatchLearner(Learner):
    def __init__(
        self,
        model: Any,
        layout: Layout,
        sample_rows: int,
        max_rejected: float,
        checkpoints: Checkpoints | None = None,
        *,
        score: bool = False,
        window: int = 1000,
        bias_variance: bool = False,
    ) -> None:
        if isinstance(sample_rows, bool) or not isinstance(sample_rows, int) or sample_rows < 1:
            raise ValueError(f"sample_rows must be a whole number of at least 1, not {sample_rows!r}")
        if not 0 <= max_rejected <= 1:
            raise ValueError(f"max_rejected must be a share from 0 to 1, not {max_rejected!r}")
        record = spark_record(model)
        if record.target not in (None, layout.target):
            raise RunError(f"the model has learned the target {record.target!r}, not {layout.target!r}")
        super().__init__(model, record, checkpoints, score=score, window=window, bias_variance=bias_variance)
        self.layout, self._sample_rows, self._max_rejected = layout, sample_rows, max_rejected

    @property
    def position(self) -> dict[str, Any]:
        return self._record.position or {}

    def learn(self, df: DataFrame, ids: dict[str, Any] | None = None) -> None:
        """Learn a whole DataFrame, or the micro-batch with these ids. A failed save restores the model."""
        model, tracker, record = self.model, self.tracker, self._record
        passes, is_whole = Passes(df, self.layout), ids is None
        stored = self.position.get("values")
        spellings = Spellings.from_state(stored) if stored else Spellings.of_model(model, self.layout.target)
        batch = _Batch(passes, self.layout, spellings, ScoringTask.of(tracker))
        models = dict(enumerate([model, *(tracker.replicas if tracker else ())], MODEL))
        pilot = None if all(each.n_rows for each in models.values()) else batch.pilot(self._sample_rows)
        if pilot is not None:
            protocol.check_features(model, pilot[0].columns)

        def count(specs: dict[int, ShardSpec]) -> dict[int, Shard]:
            shards = batch.count(specs)
            for shard in shards.values():
                protocol.check_features(model, shard.schema.by_name)
            return shards

        updates = {
            key: batch_update(protocol.engine_of(m), pilot, self._sample_rows, is_whole)
            for key, m in models.items()
        }
        engines = run_updates(updates, count)

        assert batch.first is not None
        tally = batch.first.tally
        self._judge(tally, is_whole)
        position = self.position | (ids or {}) | {"values": batch.spellings.state()}
        position |= {"passes": batch.n_passes, "bytes_received": passes.bytes_received}
        if tracker is not None and batch.first.scores is not None:
            batch.first.scores.add_to(tracker)
            # Each row is scored by the model as it stood before the batch.
            position["scores"] = tracker.summary() | {"delay": tally.rows}
        self._record = replace(
            record,
            target=self.layout.target,
            position=position,
            rows=record.rows + tally.rows,
            rejected=record.rejected + tally.rejected,
            unlabelled=record.unlabelled + tally.unlabelled,
            tombstones=record.tombstones + tally.tombstones,
        )
        # Other threads may be predicting with the model, so it gets a finished engine in one step.
        metadata = dict(model.metadata)
        before = {key: protocol.swap_engine(each, engines[key]) for key, each in models.items()}
        try:
            model.metadata.pop(_SECOND_RECORD, None)
            with batch.spellings.settled_in(model, self.layout):
                self._save()
        except BaseException:
            protocol.swap_engine(model, before[MODEL])
            model.metadata = metadata
            raise
        protocol.engine_of(model).announce()

    def _judge(self, tally: Tally, is_whole: bool) -> None:
        if tally.rejected > self._max_rejected * tally.n_read and (
            is_whole or tally.n_read >= _FEWEST_TO_JUDGE
        ):
            raise RunError(
                f"{tally.rejected:,} of {tally.n_read:,} rows cannot be read, such as: {tally.reasons[0]}. "
                "Pass max_rejected=1 to go on regardless"
            )
        no_labels = f"none of the {tally.unlabelled:,} rows read has a label in {self.layout.target!r}"
        if is_whole and not tally.rows:
            raise RunError(no_labels if tally.unlabelled else "there were no rows to learn from")
        if tally.unlabelled and not tally.rows and not self.model.n_rows:
            log.warning("%s", no_labels)
        if tally.rejected:
            log.warning("%s rows were rejected, such as: %s", f"{tally.rejected:,}", "; ".join(tally.reasons))


class _Batch:
    """Passes over one batch, each of which reads the columns in one agreed way."""

    def __init__(
        self, passes: Passes, layout: Layout, spellings: Spellings, scoring: ScoringTask | None
    ) -> None:
        self._passes, self._layout, self._scoring = passes, layout, scoring
        self.spellings = spellings
        self.first: Report | None = None
        self.n_passes = 0

    def pilot(self, sample_rows: int) -> Rows | None:
        head = self._passes.head(bounded_sample(sample_rows, len(self._layout.names)))
        if not head.num_rows:
            return None
        reader = RowReader(self._layout, self.spellings)
        rows, self.spellings = reader.read(head), reader.spellings
        return rows

    def count(self, specs: dict[int, ShardSpec]) -> dict[int, Shard]:
        scoring = self._scoring if self.first is None else None
        while True:
            report = self._passes.run(
                TaskSpec(self._layout, self.spellings, specs, scoring, self._passes.n_parts)
            )
            self.n_passes += 1
            if report.error is not None:
                raise DataError(report.error)
            self.spellings = report.spellings
            if not report.is_disputed:
                break
        if self.first is None:
            self.first = report
        elif report.tally.n_read != self.first.tally.n_read:
            raise RunError(
                f"the DataFrame gave {self.first.tally.n_read:,} rows, then {report.tally.n_read:,} when it "
                "was read again; persist() or checkpoint() it first"
            )
        return report.shards
