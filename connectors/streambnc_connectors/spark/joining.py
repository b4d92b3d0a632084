"""Two streams, of events and of their late labels, through the label join on the driver."""

from __future__ import annotations

import copy
import math
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc.values.tables import TableReader
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.buffers import FIRST, LAST, Frontier
from streambnc_connectors.join.core import DEFAULT_TIMEOUT
from streambnc_connectors.join.feeds import Feed
from streambnc_connectors.join.run import JoinRun
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.rejects import MAX_REJECTED
from streambnc_connectors.pipeline.runner import Runner, SinkPositions
from streambnc_connectors.pipeline.source import Chunk, Position, Reject
from streambnc_connectors.spark.columns import CORRUPT, Spellings, column, find_column, for_arrow, unparsed
from streambnc_connectors.spark.learning import JOINED_STREAM, is_join, layout_of
from streambnc_connectors.spark.streaming import Progress, check_position, check_stream, located, start_query
from streambnc_connectors.spark.tasks import PARTS_SCHEMA, pack_batches

_SIDE = "side"
_WITHOUT_FLAGS = {
    "with --overwrite": "with a new model_path and a new checkpoint",
    "--max-rejected 1": "max_rejected=1",
}


def learn_joined(
    events: DataFrame,
    labels: DataFrame,
    model: Any,
    *,
    key: str,
    time: str,
    target: str,
    model_path: str | os.PathLike[str],
    checkpoint: str | os.PathLike[str],
    label_time: str | None = None,
    timeout: float | str | timedelta | None = DEFAULT_TIMEOUT,
    default_label: Any = None,
    available_now: bool = False,
    interval: str | None = None,
    weight: str | None = None,
    window: int = 1000,
    on_batch: Callable[[dict[str, Any]], object] | None = None,
    max_rejected: float = MAX_REJECTED,
) -> StreamingQuery:
    """Start a query in which `model` learns each event with its latest label, as `learn --labels` does.

    Spark reads both streams, and the driver joins and learns them. The other arguments are `learn_stream`'s.

    Parameters
    ----------
    key, time, label_time
        The column that ties a label to its event, and those of when each came. The last defaults to `time`.
    timeout, default_label
        How long an event waits, in seconds or as in "30 days", and what it is then learned with. With no
        timeout it waits for ever, and with no default it is dropped.
    model_path
        A path on a disk that outlasts the driver, since the waiting events are kept beside it.
    """
    check_stream(events)
    check_stream(labels)
    of_events = [find_column(events, role, name) for role, name in (("key", key), ("time", time))]
    roles = {"key": key, "label_time": label_time or time, "target": target}
    *of_labels, target = (find_column(labels, role, name) for role, name in roles.items())
    if len({*of_labels, target}) < len(roles) or len(set(of_events)) < len(of_events):
        raise DataError("the key, the label and the times must be different columns")
    layout = layout_of(events, model, key, weight, is_sharded=False)
    labels = labels.select(*map(column, [*of_labels, target]), *[CORRUPT] * (CORRUPT in labels.columns))
    readings = [
        ReadOptions(keep_text=of_events, nominal=layout.nominal, text=layout.text, weight=layout.weight),
        ReadOptions(target, keep_text=of_labels, label_optional=True),
    ]
    sides = [(df.columns, options) for df, options in zip((events, labels), readings, strict=True)]
    settings = {"default_label": default_label, "window": window, "max_rejected": max_rejected}
    settings["timeout"] = _seconds(timeout)

    def resume(checkpoints: Checkpoints, progress: Progress) -> _JoinLearner:
        return _JoinLearner(events.sparkSession, model, sides, target, checkpoints, progress, settings)

    both = _as_side(events, 0).unionByName(_as_side(labels, 1), allowMissingColumns=True)
    return start_query(both, resume, located(model_path), checkpoint, available_now, interval, on_batch)


def _seconds(timeout: float | str | timedelta | None) -> float | None:
    import pandas as pd

    if not isinstance(timeout, str | timedelta):
        return timeout
    try:
        if isinstance(timeout, str) and not any(map(str.isalpha, timeout)):  # pandas takes nanoseconds
            raise ValueError
        return pd.Timedelta(timeout).total_seconds()
    except ValueError:
        raise ValueError(f'timeout must be seconds, or a time such as "30 days", not {timeout!r}') from None


def _as_side(df: DataFrame, side: int) -> DataFrame:
    names = [f"s{side}_{index}" for index in range(len(df.columns))]
    return df.select(*for_arrow(df, df.columns)).toDF(*names).withColumn(_SIDE, sql.lit(side))


class _JoinLearner:
    """Opens the join anew for each batch. So a batch that fails leaves `model` and the files as they were."""

    def __init__(
        self,
        session: SparkSession,
        model: Any,
        sides: list[tuple[list[str], ReadOptions]],
        target: str,
        checkpoints: Checkpoints,
        progress: Progress,
        settings: dict[str, Any],
    ) -> None:
        self.model, self._sides, self._target = model, sides, target
        self._checkpoints, self._settings = checkpoints, settings
        self._session = session  # a batch has a copy, which knows of no queries
        self.position: dict[str, Any] = {}
        with self._opened() as (join, _):
            check_position(join.ids, progress, checkpoints.path)
            join.checkpoint()  # after a kill, the model file may be a batch behind the waiting events

    def learn(self, df: DataFrame, ids: dict[str, Any]) -> None:
        with self._opened() as (join, sources):
            for part in df.mapInArrow(pack_batches, PARTS_SCHEMA).toLocalIterator(prefetchPartitions=True):
                table = pa.ipc.open_stream(bytes(part.data)).read_all()
                for side, source in enumerate(sources):
                    names = [name for name in table.column_names if name.startswith(f"s{side}_")]
                    source.add(table.filter(pc.equal(table[_SIDE], side)).select(names), ids["batch_id"])
            join.take_batch(ids, _is_limited(self._session, ids["query_id"]))

    @contextmanager
    def _opened(self) -> Iterator[tuple[_BatchJoin, list[_Spool]]]:
        spellings = Spellings.of_model(self.model, self._target)
        first = self.model if self._checkpoints.path.exists() else copy.deepcopy(self.model)
        try:
            with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as other:
                events, labels = (
                    _Spool(*side, spellings, file)
                    for side, file in zip(self._sides, (one, other), strict=True)
                )
                with _BatchJoin(events, labels, first, self._checkpoints, **self._settings) as join:
                    yield join, [events, labels]
                    join.write_status()
        except RunError as error:
            text = str(error)
            for flag, argument in _WITHOUT_FLAGS.items():
                text = text.replace(flag, argument)
            raise RunError(text) from error.__cause__
        self.position = join.ids
        protocol.take_over(self.model, join.model)


def _is_limited(session: SparkSession, query_id: str) -> bool:
    """Whether a source may have left rows for a later batch, as with `maxOffsetsPerTrigger`."""
    try:
        query: Any = session.streams.get(query_id)
        sources = query._jsq.streamingQuery().sources()
        limits = (sources.apply(index).getDefaultReadLimit() for index in range(sources.size()))
        return any(limit.getClass().getSimpleName() != "ReadAllAvailable" for limit in limits)
    except (Py4JError, AttributeError):  # the source does not say
        return True


class _Spool:
    """One stream's rows of one batch, as a `Source`. They are in a file, as a batch may be a year long."""

    def __init__(self, names: list[str], options: ReadOptions, spellings: Spellings, file: IO[bytes]) -> None:
        self.options, self._names, self._spellings, self._file = options, names, spellings, file
        self.target = None if options.target is None else str(options.target)
        self._n_tables, self._where = 0, ""

    def identity(self) -> dict[str, Any]:
        return JOINED_STREAM

    def add(self, table: pa.Table, batch_id: int) -> None:
        if table.num_rows:
            pickle.dump(table.rename_columns(self._names), self._file)
            self._n_tables += 1
            self._where = f"{'a label' if self.target else 'an event'} of batch {batch_id}"

    def chunks(self, position: Position | None = None) -> Iterator[Chunk]:
        state = position["values"] if position else self._spellings.state()
        reader = TableReader(replace(self.options, decimal=state["decimal"]))
        reader.restore(state)
        self._file.seek(0)
        for _ in range(self._n_tables):
            table, reasons, n_tombstones = pickle.load(self._file), [], 0
            if CORRUPT in self._names:
                reasons = unparsed(corrupt := table[CORRUPT].drop_null())
                n_tombstones = len(corrupt) - len(reasons)
                table = table.filter(table[CORRUPT].is_null()).drop_columns(CORRUPT)
            table, faults = reader.read(table)
            rejects = [Reject(self._where, why, "") for why in (*reasons, *(each.reason for each in faults))]
            state = reader.state() | {"decimal": reader.spelling.decimal}
            yield Chunk(table, {"values": state}, rejects, lambda _: self._where, tombstones=n_tombstones)


class _BatchJoin(JoinRun):
    """A batch's ids are committed with the waiting events, in one transaction, and only once it is whole."""

    ids: dict[str, Any]  # of the last batch

    def take_batch(self, ids: dict[str, Any], is_limited: bool) -> None:
        self._next_ids, self._is_limited = ids, is_limited
        self.schedule = None
        runner = Runner(self)

        def stop_at_the_limit(_: object) -> None:
            frontier = min(feed.frontier() for feed in self._feeds.values())
            if frontier > FIRST and frontier >= self._limit:  # it is FIRST until all is read
                runner.stop()
                for feed in self.inputs:  # or the runner would take this for the end of the streams
                    feed.close()

        runner.run([stop_at_the_limit])

    def process(self, origin: Feed, chunk: Chunk, decoded: Any) -> None:
        super().process(origin, chunk, decoded)
        if self._is_limited:
            times = (message[0] for message in decoded[0])
            self._reached[origin] = max([self._reached.get(origin, -math.inf), *times])

    def finish(self, has_ended: bool) -> None:
        if self._totals.counts["events"]:
            self._end()

    def save(self, positions: SinkPositions) -> bool:
        self.ids = self._next_ids
        self._checkpoint_now()
        return True

    def write_status(self) -> None:
        """For `spark.status`."""
        scores = self.tracker.summary() if self.tracker is not None and self.tracker.n_rows else None
        last = self.ids | {"scores": scores, "join": self.figures()}
        self._record.position = (self._record.position or {}) | last
        self._record.store_in(self.model)

    @property
    def _limit(self) -> Frontier:
        """A stream that gave rows to a limited batch may have more, so the other must not pass it."""
        return min(((math.nextafter(time, math.inf),) for time in self._reached.values()), default=LAST)

    def _frontier(self) -> Frontier:
        return min(super()._frontier(), self._limit)

    def _advise(self, *arguments: Any, **keywords: Any) -> None:
        if not self.ids:  # once, and not for every batch
            super()._advise(*arguments, **keywords)

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        if checkpoints is not None and saved is not None and not is_join(RunRecord.of(saved)):
            raise RunError(
                f"{checkpoints.path} was not learned by learn_joined, which cannot take over the events "
                "that wait in another join's checkpoint. Give it a new model_path and a new checkpoint"
            )
        return super()._first_record(checkpoints, saved, model)

    def _read_notes(self) -> None:
        super()._read_notes()
        self.ids = self._store.read("spark") or {}
        self._reached: dict[Feed, float] = {}

    def _write_notes(self) -> None:
        super()._write_notes()
        self._store.note("spark", self.ids)

    def _save(self) -> None:
        self.write_status()
        super()._save()
