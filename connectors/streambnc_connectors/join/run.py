"""The processor that joins: two sources, read in step by time -> join -> predictions."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa

from streambnc import protocol
from streambnc.errors import DataError
from streambnc.scoring.scores import Scores
from streambnc.values.advice import Advisor
from streambnc.values.names import fold
from streambnc.values.reading import from_stored
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.buffers import LAST, Frontier
from streambnc_connectors.join.core import A_REVIEW, DEFAULT_TIMEOUT, Join, LabelJoin, checked_labels
from streambnc_connectors.join.feeds import KEY, LABEL_TIME, TIME, Faults, Feed
from streambnc_connectors.join.matching import EVENT, LABEL, TICK, Message
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.class_names import spelling
from streambnc_connectors.pipeline.json_rows import as_json_rows
from streambnc_connectors.pipeline.predictions import Predictions
from streambnc_connectors.pipeline.rejects import MAX_REJECTED, RejectCounter
from streambnc_connectors.pipeline.resuming import check_same_run, new_record, resumed_record
from streambnc_connectors.pipeline.runner import Processor, SinkPositions
from streambnc_connectors.pipeline.sinks import Sink
from streambnc_connectors.pipeline.source import Chunk, Source

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1  # the wait for a topic's chunk
# While one side catches up, the other is looked at this often, and this briefly.
_GLANCE_EVERY, _GLANCE_SECONDS = 1.0, 0.01
_QUIET_SECONDS = 1.0  # labels wait for the next event to be learned, but no longer than this
_SKIPPED = ("rejected", "unlabelled", "tombstones")

# The messages of a chunk, how many rows it had, and how many of them gave none.
_Decoded = tuple[list[Message], int, int]


class InStep(Join, Processor):
    """Feeds a join from its sources, in step by time. A source's `keep_text` is its key, and then any times.

    With no `labels`, the events' rows hold them. `keep_text` is then any key, the time and the label's time.
    """

    def __init__(
        self,
        events: Source,
        labels: Source | None,
        model: Any | None,
        checkpoints: Checkpoints | None = None,
        *,
        rejects: Sink | None = None,
        max_rejected: float = MAX_REJECTED,
        **settings: Any,
    ) -> None:
        kept = events.options.keep_text
        # Bad rows are counted apart, so that many good events cannot hide that every label is bad.
        roles = (KEY, TIME)[: len(kept)] if labels else (KEY, TIME, LABEL_TIME)[-len(kept) :]
        self._event_feed = self._label_feed = Feed(events, RejectCounter(rejects, max_rejected), roles)
        self._feeds = {"events": self._event_feed}
        if labels is not None:
            roles, is_same = (
                (KEY, LABEL_TIME)[: len(labels.options.keep_text)],
                labels.options.keep_text == kept,
            )
            self._feeds["labels"] = Feed(labels, RejectCounter(rejects, max_rejected), roles, is_same)
            self._label_feed = self._feeds["labels"]
        elif not self._event_feed.is_files:
            raise RunError("a table with the labels' times is sorted first, so it must be in files")
        self._is_timed = self._event_feed.is_timed
        if self._is_timed != self._label_feed.is_timed:
            side, flag = ("labels", LABEL_TIME) if self._is_timed else ("events", TIME)
            raise RunError(f"the {side} need times too, to be joined in step: name their column with {flag}")
        self.inputs, self.schedule = list(self._feeds.values()), checkpoints
        self.sinks = {"rejects": rejects}
        super().__init__(model, checkpoints, weight=events.options.weight, **settings)
        if not self._is_timed:
            self._schedule.ignore_delays()
            self._matcher.memory = math.inf  # each run ends all waits, however soon its labels follow
            if not self.model.n_rows and self.tracker is not None:
                log.info("without --time all events come before their labels, so a new model gets no scores")
                self.tracker = None
        for name, feed in self._feeds.items():
            feed.rejects.resume(0, self._totals.counts[name])
        self._advisors = {EVENT: Advisor(), LABEL: Advisor()}
        self._known_labels = set(self._totals.classes)
        self._has_warned_of_order = False
        self._offered_at = time.monotonic()

    def start(self) -> SinkPositions:
        self._began = time.monotonic()
        if not self._is_timed and self._event_feed.moment is None:
            self._event_feed.moment = moment = max(time.time(), self._totals.clock or 0.0) + 1
            self._label_feed.moment = moment + 0.001
        return {}

    def due_inputs(self) -> Sequence[Feed]:
        """The side that is further back, and any that has nothing but may get more."""
        frontiers = {feed: feed.frontier() for feed in self._feeds.values() if not feed.has_ended}
        due = []
        for feed, frontier in frontiers.items():
            is_behind = frontier == min(frontiers.values())
            if is_behind or (frontier == LAST and time.monotonic() - feed.read_at > _GLANCE_EVERY):
                feed.pace(_IDLE_SECONDS if is_behind else _GLANCE_SECONDS)
                due.append(feed)
        return due

    def decode(self, origin: Feed, chunk: Chunk) -> tuple[_Decoded, Faults]:
        n_rows, faults = chunk.table.num_rows, Faults()
        messages: list[Message] = []
        if n_rows:
            serials, keys = origin.serials(chunk), origin.keys(chunk, faults)
            if origin is self._event_feed:
                times = origin.times(chunk, TIME, faults)
                messages += zip(times, repeat(EVENT), serials, keys, self._rows_of(chunk))
            if origin is self._label_feed:
                labels, times = self._labels_of(chunk, faults)
                messages += zip(times, repeat(LABEL), serials, keys, labels)
            if faults or origin is self._label_feed:
                messages = [
                    m for i, m in enumerate(messages) if m[4] is not None and i % n_rows not in faults
                ]
        n_unlabelled = 0 if origin is self._event_feed else n_rows - len(messages) - len(faults)
        return (messages, n_rows + len(chunk.rejects), n_unlabelled), faults

    def process(self, origin: Feed, chunk: Chunk, decoded: _Decoded) -> None:
        messages, n_rows, n_unlabelled = decoded
        if chunk.position and chunk.position != origin.position:
            self._is_committed = False
        with self._storing():
            origin.add(chunk, messages, n_rows)
        has_labels = bool(self._totals.counts["labels"]) or origin.last_time > -math.inf
        self._n_unsaved += self._count_skipped(chunk, n_unlabelled, has_labels)
        self._n_unsaved += len(messages) if origin.is_files else 0  # they have been stored, to be sorted
        if origin is self._event_feed and chunk.position:
            self._record.position = {
                "values": chunk.position["values"]
            }  # for the columns that flags gave by position

    def punctuate(self) -> None:
        frontier = self._frontier()
        messages = sorted(message for feed in self._feeds.values() for message in feed.release(frontier))
        if self._is_timed and self._label_feed.is_files and self._label_feed is not self._event_feed:
            self._schedule.labels_end = self._label_feed.last_time
        if messages:
            self._warn_of_order(messages[0])
            self._offer(messages)
            self._offered_at = time.monotonic()
        if frontier == LAST and self._is_timed:
            if self._schedule.has_unreviewed and time.monotonic() - self._offered_at > _QUIET_SECONDS:
                self._offer([A_REVIEW])
            self._caught_up()

    def finish(self, has_ended: bool) -> None:
        if has_ended:
            self._end()

    @property
    def _key_name(self) -> str:
        return self._event_feed.column(KEY) or "row"

    def _frontier(self) -> Frontier:
        """The messages before it are due."""
        return min(feed.frontier() for feed in self._feeds.values())

    def _lag(self) -> int | None:
        lags = [feed.lag for feed in self._feeds.values() if feed.lag is not None]
        return sum(lags) if lags else None

    def _read_notes(self) -> None:
        notes = self._store.read("run")
        for name, feed in self._feeds.items():
            feed.open(self._store, name, notes and notes.get(name))
        if notes is None:
            self._read_as_learned(self._event_feed.source)

    def _rows_of(self, chunk: Chunk) -> list[Any]:
        options, others = self._event_feed.source.options, self._label_feed.source.options
        if not self._totals.counts["events"] and not self.model.n_rows:
            self._declare_nominal(options.nominal)
        self._weight = options.weight
        # An event that carries its label, or when that came, would give the answer away.
        unwanted = {fold(str(name)) for name in (*options.keep_text, *others.keep_text, others.target)}
        table = chunk.table.select([name for name in chunk.table.column_names if fold(name) not in unwanted])
        features = table.drop_columns([options.weight] if options.weight else [])
        self._advise(self._advisors[EVENT], features, "")
        protocol.check_features(self.model, features.column_names)
        if protocol.has_engine(self.model):  # the rows reach it without their table, which has the types
            protocol.columns_of(self.model).adopt(features)
        return as_json_rows(table)

    def _labels_of(self, chunk: Chunk, faults: Faults) -> tuple[list[Any], list[float]]:
        """Each row's label, or None, and its time."""
        feed, bad_times = self._label_feed, Faults()
        self._record.target = target = str(feed.source.target)
        times = feed.times(chunk, LABEL_TIME, bad_times)
        labels = (
            chunk.table[target].to_pylist() if target in chunk.table.column_names else [None] * len(times)
        )
        if declared := {spelling(label): label for label in self._declared_classes or ()}:
            labels = [None if label is None else declared.get(spelling(label), label) for label in labels]
        elif target in chunk.table.column_names:
            self._advise(self._advisors[LABEL], chunk.table.select([target]).drop_null(), target)
        for row, reason in bad_times.items():
            # A table may write the default label where none has come, with no time or a future one.
            if labels[row] is None or (feed is self._event_feed and labels[row] == self._default):
                labels[row] = None
            else:
                faults[row] = reason
        refused = {}
        for label in dict.fromkeys(labels):
            if label is not None and label not in self._known_labels:
                try:
                    protocol.check_labels(self.model, [*self._known_labels, *checked_labels([label])])
                    self._known_labels.add(label)
                except DataError as error:
                    if feed.topic is None and not declared:
                        raise
                    refused[label] = str(error)  # on a topic, it would block every restart
        if refused:
            faults |= {row: refused[label] for row, label in enumerate(labels) if label in refused}
        return labels, times

    def _warn_of_order(self, first: Message) -> None:
        """Live partitions always cross a little, so only a gap that matters to the timeout is told."""
        gap = (self._totals.clock or first[0]) - first[0]
        if (
            first[1] == EVENT
            and gap > min(self._timeout, DEFAULT_TIMEOUT) / 10
            and not self._has_warned_of_order
        ):
            self._has_warned_of_order = True
            log.warning("an event is %.0f seconds older than one before it, and counts as coming then", gap)

    def _end(self) -> None:
        if (moment := self._label_feed.moment) is not None and self._default is not None:
            self._offer([(moment + self._timeout + 1, TICK, 0, "", None)])  # no more labels are coming
        self._event_feed.moment = self._label_feed.moment = None
        self._offer([A_REVIEW])
        counts, figures = self._totals.counts, self.figures()
        if not counts["events"] and not counts["labels"]:
            raise RunError("there were no rows to learn from")
        if counts["events"] and counts["labels"] and not counts["joined"] + counts["skipped_labels"]:
            log.warning("no label has met its event; are the keys spelt alike, and the times in one unit?")
        elif (
            self._default is None
            and len(self._totals.classes) == 1
            and figures["waiting"] + counts["dropped"]
        ):
            log.warning(
                "every label is %r; name the other events' class with --default-label", *self._totals.classes
            )
        if self._schedule.is_paused:
            log.warning(
                "the labels end long before the events do, so timeouts wait for a later file of labels"
            )
        self._caught_up()


class JoinRun(InStep, LabelJoin):
    """Behind `learn --labels`. Positions, and what was read ahead, are committed with the events."""

    def __init__(self, *arguments: Any, predictions: Sink | None = None, **settings: Any) -> None:
        self._predictions, self._sink_positions = predictions, SinkPositions()
        super().__init__(*arguments, **settings)
        self.sinks = {**self.sinks, "predictions": predictions}

    @property
    def n_unsaved(self) -> int:
        return self._n_unsaved

    def start(self) -> SinkPositions:
        super().start()
        if self._record.skip_before is not None:
            self._label_feed.skip_labels(self._record.skip_before)
            self._record.skip_before = None
            self._checkpoint_now()
        return self._sink_positions

    def finish(self, has_ended: bool) -> None:
        super().finish(has_ended)
        if self._predictions is not None:  # a table's columns are those of the final classes
            self._predictions.write(Predictions.empty([self._key_name], self.model.classes))

    def save(self, positions: SinkPositions) -> bool:
        self._sink_positions = dict(positions)
        self.checkpoint()
        return self._checkpoints is not None

    def _first_record(self, checkpoints: Checkpoints | None, saved: Any | None, model: Any) -> RunRecord:
        of_events, of_labels = self._event_feed, self._label_feed
        events, labels = new_record(of_events.source), new_record(of_labels.source)
        roles = {"key": of_events.column(KEY), "time": of_events.column(TIME)}
        roles |= {"label_time": of_labels.column(LABEL_TIME), "target": labels.reading["target"]}
        self._asked = RunRecord(
            {"kind": "join", "events": events.source, "labels": labels.source}, events.reading | roles
        )
        if checkpoints is None or saved is None:
            return self._asked
        return resumed_record(checkpoints.path, saved, self._asked, model)

    def _read_notes(self) -> None:
        super()._read_notes()
        if (notes := self._store.read("run")) is None:
            return
        # The first labels may be weeks away, and until then there is no model file to hold the record.
        check_same_run(self._path, RunRecord(notes["source"], notes["reading"]), self._asked)
        self._sink_positions = notes["marks"]
        vars(self._record).update(notes["record"])
        if not self.model.n_rows:
            self._declare_nominal(self._record.nominal or [])
        # The stored events may be ahead of the model's file, and so may the types of their columns.
        values = (self._event_feed.position or {}).get("values") or {"columns": []}
        others = {fold(str(name)) for name in (self._record.target, self._weight)}
        readings = {
            name: each for name, each in from_stored(values["columns"]).items() if fold(name) not in others
        }
        if protocol.has_engine(self.model):
            columns = protocol.columns_of(self.model)
            columns.commit(columns.settled_by(readings))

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

    def _predicted(self, keys: list[str], scores: Scores, model_rows: list[int]) -> None:
        if self._predictions is not None and keys:
            kept = {self._key_name: pa.chunked_array([keys], pa.string())}
            answers = scores.classes, scores.predictions(), scores.probabilities
            self._predictions.write(Predictions(kept, *answers, model_rows, list(map(str.encode, keys))))
