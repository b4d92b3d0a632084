"""The flags of the label join, and from them to its run."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streambnc.cli import console, sources
from streambnc.cli.flags import flag, refuse
from streambnc.cli.timeouts import TimeoutFlags, timeout_of
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address

if TYPE_CHECKING:
    from streambnc.values.options import ReadOptions
    from streambnc_connectors.join.run import JoinRun
    from streambnc_connectors.pipeline.checkpoints import Checkpoints
    from streambnc_connectors.pipeline.sinks import Sink
    from streambnc_connectors.pipeline.source import Source

_OBJECTS_PER_COLLECTION = 100_000


class JoinFlags(TimeoutFlags):
    labels: list[str] | None = flag("The files or topic of the labels. SOURCE has the events.", "SOURCE")
    key: str | None = flag("What ties a label to its event. It is no feature.", "COLUMN")
    time: str | None = flag("When each event came. A topic's default is its timestamps.", "COLUMN")
    label_time: str | None = flag(
        "When each label came. With --labels the default is as for --time.", "COLUMN"
    )
    predictions: str | None = flag("A file or kafka:// topic for each event's prediction.", "DESTINATION")

    @property
    def is_join(self) -> bool:
        return bool(self.labels or (self.time and self.label_time))

    def check(self, events: list[str], target: str | None, unfit: list[str]) -> None:
        """`unfit` are the flags that mean nothing in a join."""
        if not self.is_join:
            refuse(self.given(), "needs --labels, or both --time and --label-time")
            return
        refuse(unfit, f"cannot be used with {'--labels' if self.labels else '--label-time'}")
        self.check_columns(events, target)

    def check_columns(self, events: list[str], target: str | None) -> None:
        if self.labels and self.key is None:
            raise StreamBNCError("--labels needs --key, the column that events and labels share")
        times = [self.time, self.label_time]
        columns = [name for name in (target, self.key, *(set(times) if self.labels else times)) if name]
        if len(set(columns)) < len(columns):
            raise StreamBNCError("the key, the label and the times must be different columns")
        if "-" in events and "-" in (self.labels or ()):
            raise StreamBNCError("events and labels cannot both come from standard input")
        if self.predictions == "-":
            raise StreamBNCError("--predictions takes a file or a topic; standard output has the result")
        if timeout_of(self.label_timeout) and self.label_timeout and not self._is_timed(events):
            raise StreamBNCError("--label-timeout goes by the events' times; name their column with --time")

    def open_run(
        self,
        stack: ExitStack,
        open_source: Callable[[list[str], ReadOptions], AbstractContextManager[Source]],
        events: list[str],
        options: ReadOptions,
        model: Any,
        checkpoints: Checkpoints,
        kafka: dict[str, str],
        **settings: Any,
    ) -> JoinRun:
        from streambnc_connectors.join.run import JoinRun

        # A join holds thousands of messages at a time, which the collector would go through again and again.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        if self.labels:
            of_events, of_labels = self.sides(options)
        else:
            kept = tuple(name for name in (self.key, self.time, self.label_time) if name)
            of_events = of_labels = replace(options, keep_text=kept, label_optional=True)
        run = JoinRun(
            stack.enter_context(open_source(events, of_events)),
            stack.enter_context(open_source(self.labels, of_labels)) if self.labels else None,
            model,
            checkpoints,
            timeout=timeout_of(self.label_timeout) if self.labels else self.timeout_in_a_table(),
            default_label=self.default_class(of_labels),
            predictions=self._sink(stack, checkpoints, kafka),
            **settings,
        )
        return stack.enter_context(run)

    def _is_timed(self, events: list[str]) -> bool:
        return self.time is not None or any(map(sources.is_kafka, events))

    def sides(self, options: ReadOptions) -> tuple[ReadOptions, ReadOptions]:
        """The flags about columns are for the events, unless they name the label."""
        key, target, label_time = str(self.key), options.target, self.label_time or self.time

        def of_events(names: Any) -> tuple[str, ...]:
            return tuple(name for name in names if name != target)

        def of_labels(names: Any) -> tuple[str, ...]:
            return tuple(name for name in names if name == target)

        names = ("nominal", "ignore", "text", "number", "calendar", "words")
        kept = [(key, time) if time else (key,) for time in (self.time, label_time)]
        events: dict[str, Any] = {name: of_events(getattr(options, name)) for name in names}
        labels: dict[str, Any] = {name: of_labels(getattr(options, name)) for name in names}
        return (
            replace(options, target=None, keep_text=kept[0], **events),
            replace(options, weight=None, keep_text=kept[1], label_only=True, **labels),
        )

    def _sink(self, stack: ExitStack, checkpoints: Checkpoints, kafka: dict[str, str]) -> Sink | None:
        from streambnc_connectors.pipeline.predictions import JSON_SUFFIXES, StagedSink, prediction_file

        if (place := self.predictions) is None:
            return None
        is_lines = not isinstance(place, Address) and Path(place).suffix.lower() in JSON_SUFFIXES
        if is_lines or sources.is_kafka(place):
            return stack.enter_context(sources.open_sink(place, "predictions", kafka))
        sink = StagedSink(prediction_file(place), f"{checkpoints.path}.predictions.jsonl")
        if any(map(sources.is_kafka, self.labels or ())):
            console.note(f"{place} is written when the run ends; until then, see {sink}")
        return stack.enter_context(closing(sink))


def print_figures(figures: dict[str, Any]) -> None:
    """Only the cases that have occurred."""
    cases = {
        "events": {
            "joined": "joined",
            "defaulted": "given the default label",
            "dropped": "timed out and dropped",
            "waiting": "waiting",
            "provisional": "of those learned with the default for now",
            "repeated_events": "repeated",
        },
        "labels": {
            "early_labels": "early",
            "repeated_labels": "repeated",
            "conflicting_labels": "of those with another value",
            "late_labels": "after the timeout",
            "corrections": "corrections",
            "unmatched_labels": "with no event",
            "skipped_labels": "passed over",
            "waiting_labels": "waiting",
        },
    }
    for side, words in cases.items():
        parts = [f"{figures[name]:,} {word}" for name, word in words.items() if figures[name]]
        console.say(f"{side:<12}{figures[side]:,}{': ' if parts else ''}{', '.join(parts)}")
    if figures["open"]:
        console.say(f"{'open':<12}{figures['open']:,} events are not in the scores yet")
