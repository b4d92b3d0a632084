"""What runs on the executors. A task only returns a value, so one that is retried changes nothing twice."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from streambnc.distributed.shards import Shard, ShardCounter, ShardSpec
from streambnc.errors import DataError
from streambnc_connectors.spark.columns import Layout, RowReader, Spellings, Tally, in_chunks

if TYPE_CHECKING:
    from streambnc_connectors.spark.scores import PartScores, ScoringTask

# The key of the model's spec. The others are its replicas'.
MODEL = 0
PARTS_SCHEMA = "part int, data binary"


@dataclass(frozen=True)
class TaskSpec:
    """One pass over a batch."""

    layout: Layout
    spellings: Spellings
    specs: dict[int, ShardSpec]
    scoring: ScoringTask | None
    n_parts: int


@dataclass
class Report:
    """What one partition held, or several."""

    spellings: Spellings
    tally: Tally = field(default_factory=Tally)
    shards: dict[int, Shard] = field(default_factory=dict)
    scores: PartScores | None = None
    # Whether partitions read some column in different ways.
    is_disputed: bool = False
    # Bad data is reported and not raised, or Spark would retry the task and bury the message.
    error: str | None = None


def count_partition(task: TaskSpec, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    try:
        report = count_chunks(task, in_chunks(batches), _this_part())
    except DataError as error:
        report = Report(task.spellings, error=str(error))
    yield _as_batch(_this_part(), encoded(report))


def add_groups(task: TaskSpec, size: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The sum of each run of `size` parts. They come in order, and hashing may bring a task several runs."""
    rows = (row for batch in batches for row in batch.to_pylist())
    for group, members in groupby(rows, lambda row: row["part"] // size):
        yield _as_batch(group, encoded(add_reports(task, (row["data"] for row in members))))


def pack_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows for the driver, with the Arrow types that the tasks see."""
    for part, batch in enumerate(batches):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write(batch)
        yield _as_batch(part, sink.getvalue().to_pybytes())


def count_chunks(task: TaskSpec, chunks: Iterable[pa.Table], part: int) -> Report:
    reader, scorer = RowReader(task.layout, task.spellings), None
    if task.scoring is not None:
        from streambnc_connectors.spark.scores import PartScorer  # which imports River, and that is slow

        scorer = PartScorer(task.scoring)
    counters = {key: ShardCounter(each, part, task.n_parts) for key, each in task.specs.items()}
    draws = {key: np.random.default_rng([each.clock, part, key]) for key, each in task.specs.items()}
    for chunk in chunks:
        if (rows := reader.read(chunk)) is None:
            continue
        if scorer is not None:
            scorer.score(rows)
        frame, labels, weights = rows
        for key, counter in counters.items():
            counter.count(frame, labels, weights if key == MODEL else _replica_share(weights, draws[key]))
    shards = {key: counter.finish() for key, counter in counters.items()}
    return Report(reader.spellings, reader.tally, shards, None if scorer is None else scorer.scores)


def _replica_share(weights: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    from streambnc.evaluation.rolling import SHARE_LEARNED

    return weights * (draws.random(len(weights)) < SHARE_LEARNED)


def add_reports(task: TaskSpec, encoded: Iterable[bytes]) -> Report:
    total = Report(task.spellings)
    counters = {key: ShardCounter(spec) for key, spec in task.specs.items()}
    for report in map(_decoded, encoded):
        if report.error is not None:
            return report
        total.spellings, differ = total.spellings.joined(report.spellings)
        total.is_disputed |= differ or report.is_disputed
        total.tally.add(report.tally)
        if total.scores is None:
            total.scores = report.scores
        elif report.scores is not None:
            total.scores.add(report.scores)
        try:
            for key, shard in report.shards.items():
                counters[key].add(shard)
        except DataError as error:
            return Report(task.spellings, error=str(error))
    total.shards = {key: counter.finish() for key, counter in counters.items()}
    return total


def encoded(report: Report) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(pickle.dumps(report, pickle.HIGHEST_PROTOCOL))
    return sink.getvalue().to_pybytes()


def _decoded(data: bytes) -> Report:
    return pickle.loads(pa.CompressedInputStream(pa.BufferReader(data), "zstd").read())


def _as_batch(part: int, data: bytes) -> pa.RecordBatch:
    return pa.record_batch({"part": pa.array([part], pa.int32()), "data": pa.array([data], pa.binary())})


def _this_part() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()
