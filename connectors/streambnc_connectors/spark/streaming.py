"""Learning from a streaming DataFrame, each row exactly once."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from streambnc import protocol
from streambnc.distributed.driver import SAMPLE_ROWS
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.rejects import MAX_REJECTED
from streambnc_connectors.spark.learning import Learner, layout_of
from streambnc_connectors.spark.model_files import ModelPath
from streambnc_connectors.spark.passes import Passes
from streambnc_connectors.spark.record import SparkRecord, status
from streambnc_connectors.spark.sessions import check_frame

_NO_BATCH = -1
_WAY_OUT = "Use the checkpoint and the model_path that belong together, or new ones for both"


def learn_stream(
    df: DataFrame,
    model: Any,
    *,
    target: str,
    model_path: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    available_now: bool = False,
    interval: str | None = None,
    weight: str | None = None,
    score: bool = False,
    bias_variance: bool = False,
    window: int = 1000,
    on_batch: Callable[[dict[str, Any]], object] | None = None,
    sample_rows: int = SAMPLE_ROWS,
    max_rejected: float = MAX_REJECTED,
    filesystem: fs.FileSystem | None = None,
) -> StreamingQuery:
    """Start a query in which `model` learns each micro-batch, and is then saved with that batch's id.

    Parameters
    ----------
    model
        It is updated in place. When `model_path` exists, it first becomes the model saved there, which must
        have its class and parameters.
    target, weight, sample_rows, max_rejected
        As in `learn`. The last two apply to each batch.
    model_path, filesystem
        A local path, a URI that pyarrow knows, or a path on a pyarrow file system.
    checkpoint
        Spark's checkpoint location. It and the model file belong together.
    available_now, interval
        Stop after the rows that are there now, or start a batch every `interval`, such as "30 seconds".
    score, bias_variance, window
        Whether to score each batch before it is learned, whether to split the error with ten replicas as
        well, and how many rows the rolling figures cover.
    on_batch
        Called with `status(model)` after each batch is saved.
    """
    check_frame(df)
    if not df.isStreaming:
        raise RunError("this DataFrame is not a stream; use learn")
    if available_now and interval is not None:
        raise ValueError("available_now and interval are two triggers: give only one")
    layout = layout_of(df, model, target, weight)
    path, checkpoint = ModelPath(model_path, filesystem), os.fspath(checkpoint)
    _resume(model, path, _read_checkpoint(df.sparkSession, checkpoint))
    tracker = _tracker(model, window, bias_variance) if score or bias_variance else None
    learner = Learner(model, layout, sample_rows, max_rejected, tracker)

    def learn_batch(batch: DataFrame, batch_id: int) -> None:
        query_id = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        assert query_id is not None
        if is_replayed(SparkRecord.of(model), query_id, batch_id, path):
            # Operators upstream that keep state must still see the rows.
            batch.write.format("noop").mode("append").save()
            return
        learner.learn(Passes(batch, layout), position=(query_id, batch_id), save=path.save)
        if on_batch is not None:
            on_batch(status(model))

    writer = df.writeStream.foreachBatch(learn_batch).option("checkpointLocation", checkpoint)
    if available_now:
        writer = writer.trigger(availableNow=True)
    elif interval is not None:
        writer = writer.trigger(processingTime=interval)
    return writer.start()


class Progress(NamedTuple):
    """What a checkpoint says: its query, and the last batches that were planned and committed."""

    query_id: str | None
    planned: int
    committed: int


def is_replayed(record: SparkRecord, query_id: str, batch_id: int, path: object) -> bool:
    """Spark repeats a batch, with the same rows, if it stopped between our save and its own commit."""
    check_position(record, Progress(query_id, batch_id, batch_id - 1), path)
    return record.batch_id == batch_id


def check_position(record: SparkRecord, progress: Progress, path: object) -> None:
    saved = _NO_BATCH if record.batch_id is None else record.batch_id
    if record.query_id not in (None, progress.query_id):
        whose = "is new" if progress.query_id is None else f"belongs to query {progress.query_id}"
        raise RunError(
            f"{path} was learned by another query ({record.query_id}), and the checkpoint {whose}, "
            f"so rows could be counted twice. {_WAY_OUT}"
        )
    if saved < progress.committed:
        held = "none of them" if saved == _NO_BATCH else f"them only up to batch {saved}"
        raise RunError(
            f"there is a gap: the checkpoint has finished batches up to {progress.committed}, "
            f"and {path} has {held}. {_WAY_OUT}"
        )
    if saved > progress.planned:
        raise RunError(
            f"the checkpoint is older than {path}, which has learned up to batch {saved}, "
            f"so rows would be counted twice. {_WAY_OUT}"
        )


def _read_checkpoint(session: SparkSession, checkpoint: str) -> Progress:
    """Read before the query starts: with no new rows there is no batch, so a mismatch would go unnoticed."""
    jvm: Any = session.sparkContext._jvm
    hadoop_path = jvm.org.apache.hadoop.fs.Path
    files = hadoop_path(checkpoint).getFileSystem(session._jsparkSession.sessionState().newHadoopConf())

    def last_batch(log: str) -> int:
        folder = hadoop_path(checkpoint, log)
        entries = files.listStatus(folder) if files.exists(folder) else ()
        names = (entry.getPath().getName() for entry in entries)
        return max((int(name) for name in names if name.isdecimal()), default=_NO_BATCH)

    query_id, metadata = None, hadoop_path(checkpoint, "metadata")
    if files.exists(metadata):
        stream = files.open(metadata)
        try:
            query_id = json.loads(jvm.org.apache.commons.io.IOUtils.toString(stream, "UTF-8"))["id"]
        finally:
            stream.close()
    return Progress(query_id, last_batch("offsets"), last_batch("commits"))


def _resume(model: Any, path: ModelPath, progress: Progress) -> None:
    saved = path.load()
    if saved is None:
        # A model from another query may start a new one, with a new file and a new checkpoint.
        record = replace(SparkRecord.of(model), query_id=None, batch_id=None)
        check_position(record, progress, path)
        record.store_in(model)
        return
    if changes := _changes(saved, model):
        raise RunError(f"cannot go on from {path} with other settings: {'; '.join(changes)}")
    check_position(SparkRecord.of(saved), progress, path)
    protocol.take_over(model, saved)


def _changes(saved: Any, model: Any) -> list[str]:
    if not isinstance(model, type(saved)):
        return [f"the model was {type(saved).__name__}, not {type(model).__name__}"]
    before, now = (
        protocol.parameters_of(each) | {"nominal_attributes": set(protocol.engine_of(each).settings.nominal)}
        for each in (saved, model)
    )
    if now.get("seed") is None:  # an open seed accepts the one that was drawn
        before.pop("seed", None)
    before |= {name: now[name] for name in protocol.later_parameters(saved)}
    return [
        f"{name} was {value!r}, not {now[name]!r}" for name, value in before.items() if value != now[name]
    ]


def _tracker(model: Any, window: int, bias_variance: bool) -> Any:
    from streambnc.evaluation import Tracker

    tracker = Tracker(model, window, bias_variance, seed=0)
    if (state := SparkRecord.of(model).tracker) is not None:
        tracker.restore(state)
    return tracker
