"""The processor that joins: two sources, read in step by time -> join -> predictions."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from itertools import repeat
from operator import itemgetter
from typing import Any

import pyarrow as pa

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.scoring.scores import Scores
from streambnc.values.advice import Advisor
from streambnc.values.faults import shown
from streambnc.values.names import fold
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.core import DEFAULT_TIMEOUT, LabelJoin, checked_labels
from streambnc_connectors.join.feeds import Feed
from streambnc_connectors.join.matching import EVENT, LABEL, TICK, Message
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.predictions import Predictions
from streambnc_connectors.pipeline.rejects import MAX_REJECTED, RejectCounter
from streambnc_connectors.pipeline.resuming import check_same_run, new_record, resumed_record
from streambnc_connectors.pipeline.rows import as_json_rows
from streambnc_connectors.pipeline.runner import Processor, SinkPositions
from streambnc_connectors.pipeline.sinks import Sink
from streambnc_connectors.pipeline.source import Chunk, Source

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1  # the wait for a topic's chunk
# While one side catches up, the other is looked at this often, and this briefly.
_GLANCE_EVERY, _GLANCE_SECONDS = 1.0, 0.01
_SKIPPED = ("rejected", "unlabelled", "tombstones")

# The messages of a chunk, the row of each, and how many rows had no label.
_Decoded = tuple[list[Message], list[int], int]


class JoinRun(LabelJoin, Processor):
    """Behind `learn --labels`. Each source's `keep_text` is its key, and then any column of times.

    Both positions, and the messages that were read ahead, are committed with the waiting events.
    """

    def __init__(
        self,
        events: Source,
        labels: Source,
        model: Any | None,
        checkpoints: Checkpoints | None = None,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        default_label: Any = None,
        predictions: Sink | None = None,
        score: bool = True,
        window: int = 1000,
        rejects: Sink | None = None,
        max_rejected: float = MAX_REJECTED,
    ) -> None:
        is_same_column = events.options.keep_text == labels.options.keep_text
        # Bad rows are counted apart, so that many good events cannot hide that every label is bad.
        self._events = Feed(events, RejectCounter(rejects, max_rejected), EVENT)
        self._labels = Feed(labels, RejectCounter(rejects, max_rejected), LABEL, is_same_column)
        self._feeds = {"events": self._events, "labels": self._labels}
        if self._events.is_timed != self._labels.is_timed:
            side, flag = ("labels", "--label-time") if self._events.is_timed else ("events", "--time")
            raise RunError(f"the {side} need times too, to be joined in step: name their column with {flag}")
        self.inputs, self.schedule = [self._events, self._labels], checkpoints
        self.sinks = {"rejects": rejects, "predictions": predictions}
        self._predictions = predictions
        self._sink_positions: SinkPositions = {}
        super().__init__(
            model,
            checkpoints,
            timeout=timeout,
            default_label=default_label,
            weight=events.options.weight,
            score=score,
            window=window,
        )
        if not self._events.is_timed and not self.model.n_rows and self.tracker is not None:
            log.info("without --time all events come before their labels, so a new model gets no scores")
            self.tracker = None
        for name, feed in self._feeds.items():
            feed.rejects.resume(0, self._books.counts[name])
        self._advisors = {feed: Advisor() for feed in self._feeds.values()}
        self._known_labels = set(self._books.classes)
        self._has_warned_of_order = False

    @property
    def n_unsaved(self) -> int:
        return self._n_unsaved

    def start(self) -> SinkPositions:
        self._began = time.monotonic()
        self._events.moment = max(time.time(), self._books.clock or 0.0) + 1
        self._labels.moment = self._events.moment + 0.001
        if self._record.skip_before is not None:
            self._labels.disbelieve(self._record.skip_before)
            self._record.skip_before = None
            self._checkpoint_now()
        return self._sink_positions

    def due_inputs(self) -> Sequence[Feed]:
        """The side that is further back, and any that has nothing but may get more."""
        frontiers = {feed: feed.frontier() for feed in self._feeds.values() if not feed.has_ended}
        due = []
        for feed, frontier in frontiers.items():
            is_behind = frontier == min(frontiers.values())
            if is_behind or (frontier == math.inf and time.monotonic() - feed.read_at > _GLANCE_EVERY):
                feed.pace(_IDLE_SECONDS if is_behind else _GLANCE_SECONDS)
                due.append(feed)
        return due

    def decode(self, origin: Feed, chunk: Chunk) -> tuple[_Decoded, dict[int, str]]:
        if not (n_rows := chunk.table.num_rows):
            return ([], [], 0), {}
        keys, times, faults = origin.keys_and_times(chunk)
        values = self._rows_of(chunk) if origin is self._events else self._labels_of(chunk, faults)
        rows, messages = list(range(n_rows)), list(zip(times, repeat(origin.kind), keys, values))
        if faults or None in values:
            rows = [row for row in rows if values[row] is not None and row not in faults]
            faults = {row: reason for row, reason in faults.items() if values[row] is not None}
            messages = [messages[row] for row in rows]
        return (messages, rows, n_rows - len(rows) - len(faults)), faults

    def process(self, origin: Feed, chunk: Chunk, decoded: _Decoded) -> None:
        messages, rows, n_unlabelled = decoded
        if chunk.position and chunk.position != origin.position:
            self._is_committed = False
        origin.add(chunk, messages, rows)
        self._n_unsaved += self._count_skipped(chunk, n_unlabelled, has_labels=bool(self._known_labels))
        if origin is self._events and chunk.position:
            self._record.position = {"values": chunk.position["values"]}  # by which predictors read rows

    def punctuate(self) -> None:
        frontier = min(feed.frontier() for feed in self._feeds.values())
        # Labels first, as a stable sort then keeps them before the events of the same time.
        messages = sorted(self._labels.release(frontier) + self._events.release(frontier), key=itemgetter(0))
        if messages:
            self._warn_of_order(messages[0])
            self._offer(messages)
        if frontier == math.inf and self._events.is_timed:
            self._caught_up()

    def finish(self, has_ended: bool) -> None:
        if has_ended:
            self._end()
        if self._predictions is not None:  # a table's columns are those of the final classes
            self._predictions.write(Predictions.empty([self._events.key], self.model.classes))

    def save(self, positions: SinkPositions) -> bool:
        self._sink_positions = dict(positions)
        self.checkpoint()
        return self._checkpoints is not None

    def _lag(self) -> int | None:
        lags = [feed.lag for feed in self._feeds.values() if feed.lag is not None]
        return sum(lags) if lags else None

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        events, labels = (new_record(feed.source) for feed in self._feeds.values())
        kept = self._events.source.options.keep_text, self._labels.source.options.keep_text
        roles = {"key": kept[0][0], "time": [*kept[0], None][1], "label_time": [*kept[1], None][1]}
        reading = {**events.reading, **roles, "target": labels.reading["target"]}
        self._asked = RunRecord({"kind": "join", "events": events.source, "labels": labels.source}, reading)
        if checkpoints is None or saved is None:
            return self._asked
        return resumed_record(checkpoints.path, saved, self._asked, model)

    def _read_notes(self) -> None:
        if (notes := self._store.read("run")) is None:
            return
        # The first labels may be weeks away, and until then there is no model file to hold the record.
        check_same_run(self._path, RunRecord(notes["source"], notes["reading"]), self._asked)
        self._sink_positions = notes["marks"]
        vars(self._record).update(notes["record"])
        for name, feed in self._feeds.items():
            feed.restore(notes[name])
        if not self.model.n_rows:
            self._declare_nominal(self._record.nominal or [])

    def _write_notes(self) -> None:
        super()._write_notes()
        record = self._record
        notes = {
            "source": record.source,
            "reading": record.reading,
            "marks": self._sink_positions,
            "record": {name: getattr(record, name) for name in (*_SKIPPED, "nominal", "target")},
        }
        self._store.note("run", notes | {name: feed.state() for name, feed in self._feeds.items()})

    def _rows_of(self, chunk: Chunk) -> list[Any]:
        options, others = self._events.source.options, self._labels.source.options
        if not self._books.counts["events"] and not self.model.n_rows:
            self._declare_nominal(options.nominal)
        self._weight = options.weight
        # An event that carries its label, or when that came, would give the answer away.
        unwanted = {fold(str(name)) for name in (*options.keep_text, *others.keep_text, others.target)}
        table = chunk.table.select([name for name in chunk.table.column_names if fold(name) not in unwanted])
        features = table.drop_columns([options.weight] if options.weight else [])
        self._advise(self._advisors[self._events], features, "")
        protocol.check_features(self.model, features.column_names)
        return as_json_rows(table)

    def _labels_of(self, chunk: Chunk, faults: dict[int, str]) -> list[Any]:
        self._record.target = target = str(self._labels.source.target)
        if target not in chunk.table.column_names:
            return [None] * chunk.table.num_rows
        self._advise(self._advisors[self._labels], chunk.table.select([target]).drop_null(), target)
        labels, refused = chunk.table[target].to_pylist(), {}
        for label in dict.fromkeys(labels):
            if label is not None and label not in self._known_labels:
                try:
                    protocol.check_labels(self.model, [*self._known_labels, *checked_labels([label])])
                    self._known_labels.add(label)
                except DataError as error:
                    if self._labels.topic is None:
                        raise
                    refused[label] = str(error)  # on a topic, it would block every restart
        if refused:
            faults |= {row: refused[label] for row, label in enumerate(labels) if label in refused}
        return labels

    def _warn_of_order(self, first: Message) -> None:
        """Live partitions always cross a little, so only a gap that matters to the timeout is told."""
        gap = (self._books.clock or first[0]) - first[0]
        if gap > min(self._timeout, DEFAULT_TIMEOUT) / 10 and not self._has_warned_of_order:
            self._has_warned_of_order = True
            log.warning(
                "the %s of key %s is %s seconds older than what came before it, and counts as coming now; "
                "each file and partition should be in the order of its times",
                "event" if first[1] == EVENT else "label",
                shown(first[2]),
                f"{gap:,.0f}",
            )

    def _end(self) -> None:
        if not self._events.is_timed and self._default is not None:  # no more labels are coming
            self._offer([(self._labels.moment + self._timeout + 1, TICK, "", None)])
        counts = self._books.counts
        if not counts["events"] and not counts["labels"]:
            raise RunError("there were no rows to learn from")
        if counts["events"] and counts["labels"] and not counts["joined"] + counts["skipped_labels"]:
            log.warning("no label has met its event; are the keys spelt alike, and the times in one unit?")
        self._caught_up()

    def _predicted(self, keys: list[str], scores: Scores, model_rows: list[int]) -> None:
        if self._predictions is not None and keys:
            kept = {self._events.key: pa.chunked_array([keys], pa.string())}
            answers = scores.classes, scores.predictions(), scores.probabilities
            self._predictions.write(Predictions(kept, *answers, model_rows, list(map(str.encode, keys))))
