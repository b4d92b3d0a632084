"""The one loop: inputs -> processor -> sinks, with a commit now and then.

A commit flushes the sinks, has the processor save its state with the positions, and then tells the live
sources. After a crash at any point, the saved positions agree with the saved state.
"""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from streambnc.errors import StreamBNCError
from streambnc_connectors.pipeline.rejects import RejectCounter
from streambnc_connectors.pipeline.sinks import Sink
from streambnc_connectors.pipeline.source import Chunk, LiveSource, Position, Source

log = logging.getLogger(__name__)

SinkPositions = dict[str, Position | None]
Observers = Sequence[Callable[[Any], None]]

_SECONDS = 10.0
_WORK_PER_SAVE = 20  # unless told a period, a large model spends at most a twentieth of its time on saving
_BACKGROUND_SECONDS = 0.25


class CommitPolicy:
    """When the next commit is due: after so many rows, or so many seconds."""

    def __init__(self, every_rows: int | None = None, every_seconds: float | None = None) -> None:
        self.in_use = False  # whether a file holds this run, resumed or saved
        self._every_rows, self._every_seconds = every_rows, every_seconds
        self._saved_at, self._save_seconds = time.monotonic(), 0.0

    def is_due(self, unsaved_rows: int) -> bool:
        if self._every_rows is not None and unsaved_rows >= self._every_rows:
            return True
        period = self._every_seconds
        if period is None:
            period = max(_SECONDS, _WORK_PER_SAVE * self._save_seconds)
        return time.monotonic() - self._saved_at >= period

    def postpone(self) -> None:
        """Begin a new period."""
        self._saved_at = time.monotonic()


class Input:
    """A source, with its bad rows and the position up to which its chunks have been processed."""

    def __init__(self, source: Source, rejects: RejectCounter, position: Position | None = None) -> None:
        self.source, self.rejects, self.position = source, rejects, position
        self.live = source if isinstance(source, LiveSource) else None
        self.has_ended = False
        self._chunks: Iterator[Chunk] | None = None
        self._committed: Position | None = None

    @property
    def lag(self) -> int | None:
        return self.live.lag if self.live else None

    def read(self) -> Chunk | None:
        self._chunks = self._chunks or self.source.chunks(self.position)
        chunk = next(self._chunks, None)
        self.has_ended = chunk is None
        return chunk

    def commit(self) -> None:
        if self.live and self.position and self.position != self._committed:
            self.live.commit(self.position)
            self._committed = self.position

    def close(self) -> None:
        """The next `read` starts again from `position`."""
        self._chunks, self.has_ended = None, False


class Processor:
    """The stage between the inputs and the sinks. The runner calls its methods in this order."""

    inputs: Sequence[Input] = ()
    sinks: Mapping[str, Sink | None] = MappingProxyType({})
    schedule: CommitPolicy | None = None  # without one, the only commit is the last

    @property
    def n_unsaved(self) -> int:
        """The rows since the last `save`."""
        return 0

    def start(self) -> SinkPositions:
        """The saved positions, to which the sinks are cut back. A sink without one starts empty."""
        return {}

    def due_inputs(self) -> Sequence[Input]:
        """Those to read a chunk from in this round."""
        return self.inputs

    def decode(self, origin: Any, chunk: Chunk) -> tuple[Any, dict[int, str]]:
        """What `process` is given, and why some rows are bad. If this raises, the chunk must not count."""
        return None, {}

    def process(self, origin: Any, chunk: Chunk, decoded: Any) -> None:
        """Take in a chunk, whose `rejects` now hold the bad rows of `decode` too."""

    def punctuate(self) -> None:
        """The work that ends each round, whether or not rows came."""

    def finish(self, has_ended: bool) -> None:
        """The inputs have ended, or else the run was stopped."""

    def save(self, positions: SinkPositions) -> bool:
        """Store the state, with these and the inputs' positions. Returns whether a restart goes on there."""
        return False


class Runner:
    """Each observer is called with the processor after every round, also an idle one."""

    def __init__(self, processor: Processor) -> None:
        self.signal: int | None = None
        self.failure: str | None = None  # of the latest round in the background
        self._processor, self._stop = processor, threading.Event()
        self._observers: Observers = ()
        self._positions: SinkPositions = {}

    def run(self, observers: Observers = ()) -> int | None:
        """Go on until the inputs end, `stop` is called, or SIGINT or SIGTERM comes; return that signal."""
        processor, has_ended = self._processor, False
        self._start(observers)
        try:
            with self._stopping_on_signals():
                while not (has_ended or self._stop.is_set()):
                    self._round()
                    has_ended = all(origin.has_ended for origin in processor.inputs)
                for origin in processor.inputs if has_ended else ():
                    origin.rejects.finish()
                self._finish(has_ended)
        finally:
            for origin in processor.inputs:
                origin.close()
                origin.rejects.flush()  # an error may have said where they are
        return self.signal

    @contextmanager
    def in_background(self, observers: Observers = ()) -> Iterator[None]:
        """Run rounds on another thread, for a processor whose rows are pushed to it."""

        def work() -> None:
            while not self._stop.wait(_BACKGROUND_SECONDS):
                try:
                    self._round()
                    self.failure = None
                except Exception as error:  # whatever it is, requests are still answered
                    if self.failure != str(error):
                        log.warning("%s", error)
                    self.failure = str(error)

        self._start(observers)
        thread = threading.Thread(target=work, name="streambnc-runner")
        thread.start()
        try:
            yield
        finally:
            self.stop()
            thread.join()
        self._finish(has_ended=False)

    def stop(self) -> None:
        """Any thread may call this. The round in hand is finished and committed."""
        self._stop.set()

    def report(self) -> None:
        for observe in self._observers:
            observe(self._processor)

    def _start(self, observers: Observers) -> None:
        self._observers, self._positions = observers, dict(self._processor.start())
        for name, sink in self._sinks().items():
            sink.seek(self._positions.get(name))
        self._note_positions()

    def _round(self) -> None:
        processor = self._processor
        for origin in processor.due_inputs():
            self._take_chunk(origin)
        processor.punctuate()
        self._note_positions()
        if processor.schedule is not None and processor.schedule.is_due(processor.n_unsaved):
            self._commit()
        self.report()

    def _take_chunk(self, origin: Input) -> None:
        processor = self._processor
        try:
            if (chunk := origin.read()) is None:
                return
            decoded, faults = processor.decode(origin, chunk)
            chunk.rejects = chunk.rejects + chunk.as_rejects(faults)
            origin.rejects.check(chunk.rejects, chunk.table.num_rows - len(faults))
        except StreamBNCError:
            # Keep what came before this chunk, as a topic may not keep it. But leave no half-learned file
            # from a first attempt, which would pass for a result and stand in the way of the next attempt.
            if processor.schedule and (processor.schedule.in_use or any(o.live for o in processor.inputs)):
                self._commit()
            raise
        processor.process(origin, chunk, decoded)
        origin.position = chunk.position or origin.position
        self._note_positions()

    def _finish(self, has_ended: bool) -> None:
        self._processor.finish(has_ended)
        self._note_positions()
        self._commit()
        for sink in self._sinks().values():
            sink.finish()

    def _commit(self) -> None:
        processor = self._processor
        for sink in self._sinks().values():  # first, or a crash could leave a row counted but kept nowhere
            sink.flush()
        if processor.save(self._positions):
            for origin in processor.inputs:
                origin.commit()
        if processor.schedule is not None:
            processor.schedule.postpone()

    def _sinks(self) -> dict[str, Sink]:
        return {name: sink for name, sink in self._processor.sinks.items() if sink is not None}

    def _note_positions(self) -> None:
        """Only after whole steps: what a failing chunk has written will be written again."""
        self._positions |= {name: sink.position for name, sink in self._sinks().items()}

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """A second signal acts as it would have without this."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

        def handle(number: int, _frame: object) -> None:
            self.signal = number
            restore()
            self.stop()

        for number in previous:
            signal.signal(number, handle)
        try:
            yield
        finally:
            restore()
