"""Observers of a run: a throttle for costly ones, and figures as JSON Lines."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import orjson

from streambnc_connectors.errors import RunError
from streambnc_connectors.monitoring import Watched, snapshot

_WORK_PER_CALL = 10


class Every:
    """Calls `observe` at most once in `seconds`, and never for more than a tenth of the run's time."""

    def __init__(self, seconds: float, observe: Callable[[Any], None], *, at_once: bool = True) -> None:
        self._seconds, self._observe = seconds, observe
        self._due = time.monotonic() + (0 if at_once else seconds)

    def __call__(self, run: Watched) -> None:
        began = time.monotonic()
        if began >= self._due:
            self._observe(run)
            self._due = began + max(self._seconds, _WORK_PER_CALL * (time.monotonic() - began))


class MetricsFile:
    """Appends the figures and the time: at each multiple of `every_rows`, or else about once a second."""

    def __init__(self, path: str | os.PathLike[str], every_rows: int | None = None, *, append: bool) -> None:
        self._path, self._every_rows = path, every_rows
        self._written: tuple[int, ...] | None = None
        self._write_in_time = Every(1.0, self.write)
        if not append:
            open(path, "wb").close()

    def __call__(self, run: Watched) -> None:
        if self._every_rows is None:
            self._write_in_time(run)
        elif run.rows % self._every_rows == 0 and (self._written is None or run.rows != self._written[0]):
            self.write(run)

    def write(self, run: Watched) -> None:
        """Add a line, unless nothing has been read since the last."""
        status = run.status()
        counts = (run.rows, *(status.get(name, 0) for name in ("rejected", "unlabelled", "predictions")))
        counts += tuple(status.get("join", {}).get(name, 0) for name in ("events", "labels"))
        if counts == self._written or not any(counts):
            return
        self._written = counts
        line = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **snapshot(run)}
        try:
            with open(self._path, "ab") as file:
                file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY))
        except OSError as error:
            raise RunError(f"cannot write {self._path}: {error.strerror}") from error
