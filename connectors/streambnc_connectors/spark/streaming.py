"""Learning from a streaming DataFrame, each row exactly once."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pyarrow import fs
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from streambnc import protocol
from streambnc.distributed.driver import SAMPLE_ROWS
from streambnc.errors import DataError
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.rejects import MAX_REJECTED
from streambnc_connectors.pipeline.resuming import model_changes
from streambnc_connectors.spark.learning import (
    BatchLearner,
    is_join,
    layout_of,
    spark_record,
    status,
    unstarted,
)
from streambnc_connectors.spark.sessions import check_frame

_NO_BATCH = -1
_WAY_OUT = "Use the checkpoint and the model_path that belong together, or new ones for both"

# The queries that hold a model file's lock, by the thread that releases it when they end.
_running: dict[threading.Thread, StreamingQuery] = {}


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
    check_stream(df)
    layout = layout_of(df, model, target, weight)

    def resume(checkpoints: Checkpoints, progress: Progress) -> BatchLearner:
        _resume(model, checkpoints, progress)
        return BatchLearner(
            model,
            layout,
            sample_rows,
            max_rejected,
            checkpoints,
            score=score or bias_variance,
            window=window,
            bias_variance=bias_variance,
        )

    return start_query(
        df, resume, located(model_path, filesystem), checkpoint, available_now, interval, on_batch
    )


class StreamLearner(Protocol):
    model: Any

    @property
    def position(self) -> dict[str, Any]:
        """It has the ids of the last batch that was saved."""

    def learn(self, df: DataFrame, ids: dict[str, Any]) -> None:
        """Learn a batch, and save it together with its ids."""


def check_stream(df: DataFrame) -> None:
    check_frame(df)
    if not df.isStreaming:
        raise RunError("this DataFrame is not a stream; use learn")


def start_query(
    df: DataFrame,
    resume: Callable[[Checkpoints, Progress], StreamLearner],
    path: Path | Address,
    checkpoint: str | os.PathLike[str],
    available_now: bool,
    interval: str | None,
    on_batch: Callable[[dict[str, Any]], object] | None,
) -> StreamingQuery:
    """Give each batch once to the learner that `resume` makes. The model file is locked until the end."""
    if available_now and interval is not None:
        raise ValueError("available_now and interval are two triggers: give only one")
    _release_ended()
    progress = _read_checkpoint(df.sparkSession, os.fspath(checkpoint))
    # Spark does not wait for the batch in hand when a query is stopped.
    busy, ended = threading.Lock(), threading.Event()

    def learn_batch(batch: DataFrame, batch_id: int) -> None:
        query_id = batch.sparkSession.sparkContext.getLocalProperty("sql.streaming.queryId")
        with busy:
            if ended.is_set():
                raise RunError("the query has ended")
            check_position(learner.position, Progress(query_id, batch_id, batch_id - 1), path)
            if learner.position.get("batch_id") == batch_id:
                # Spark stopped between our save and its commit. Its operators that keep state need the rows.
                batch.write.format("noop").mode("append").save()
                return
            learner.learn(batch, {"query_id": query_id, "batch_id": batch_id})
        if on_batch is not None:
            on_batch(status(learner.model))

    writer = df.writeStream.foreachBatch(learn_batch).option("checkpointLocation", os.fspath(checkpoint))
    if available_now:
        writer = writer.trigger(availableNow=True)
    elif interval is not None:
        writer = writer.trigger(processingTime=interval)
    with ExitStack() as files:
        learner = resume(files.enter_context(Checkpoints(path, resume=True, hold=0)), progress)
        files.callback(ended.set)
        query = writer.start()
        _close_when_ended(query, files.pop_all(), busy)
    return query


def located(model_path: str | os.PathLike[str], filesystem: fs.FileSystem | None = None) -> Path | Address:
    place = os.fspath(model_path)
    if filesystem is None and "://" in place:
        with suppress(DataError):
            return locate(place)
        try:
            filesystem, place = fs.FileSystem.from_uri(place)
        except (ValueError, OSError) as error:
            raise RunError(f"cannot use this model_path: {error}") from error
    if filesystem is not None and not isinstance(filesystem, fs.LocalFileSystem):
        if folder := place.rpartition("/")[0]:
            with suppress(OSError):  # an object store needs none, and may not allow it
                filesystem.create_dir(folder)
        return Address.on(filesystem, place)
    with suppress(OSError):  # `Checkpoints` says what is wrong
        Path(place).parent.mkdir(parents=True, exist_ok=True)
    return Path(place).absolute()


def _close_when_ended(query: StreamingQuery, files: ExitStack, busy: threading.Lock) -> None:
    def wait() -> None:
        with suppress(Exception):  # the query's own failure, which its caller gets too
            query.awaitTermination()
        with busy:
            files.close()

    thread = threading.Thread(target=wait, name="streambnc-query", daemon=True)
    thread.start()
    _running[thread] = query


def _release_ended() -> None:
    """So that a query can be started again the moment that it has ended."""
    for thread, query in list(_running.items()):
        if not (thread.is_alive() and query.isActive):
            thread.join()
            _running.pop(thread, None)


class Progress(NamedTuple):
    """What a checkpoint says: its query, and the last batches that were planned and committed."""

    query_id: str | None
    planned: int
    committed: int


def check_position(position: dict[str, Any], progress: Progress, path: object) -> None:
    query_id, saved = position.get("query_id"), position.get("batch_id", _NO_BATCH)
    if query_id not in (None, progress.query_id):
        whose = "is new" if progress.query_id is None else f"belongs to query {progress.query_id}"
        raise RunError(
            f"{path} was learned by another query ({query_id}), and the checkpoint {whose}, "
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


def _resume(model: Any, checkpoints: Checkpoints, progress: Progress) -> None:
    path = checkpoints.path
    saved = checkpoints.load()
    if saved is None:
        # A model from another query may start a new one, with a new file and a new checkpoint.
        check_position({}, progress, path)
        record = spark_record(model)
        replace(record, position=unstarted(record), join=None).store_in(model)
        return
    if is_join(RunRecord.of(saved)):
        raise RunError(f"{path} has events waiting for their labels; go on with learn_joined")
    if changes := model_changes(saved, model, []):
        raise RunError(f"cannot go on from {path} with other settings: {'; '.join(changes)}")
    check_position(spark_record(saved).position or {}, progress, path)
    protocol.take_over(model, saved)
