"""Telling the user what a run is waiting for."""

from __future__ import annotations

import logging
import time

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 60.0


class Wait:
    """Warns of each new kind of trouble and again each minute, and notes when `subject` is back."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._reported: dict[type, float] = {}
        self._began = 0.0

    def report(self, trouble: Exception) -> None:
        now = time.monotonic()
        if not self._reported:
            self._began = now
        if type(trouble) not in self._reported or now - self._reported[type(trouble)] > _REMINDER_SECONDS:
            log.warning("%s; waiting for it", trouble)
            self._reported[type(trouble)] = now

    def end(self) -> None:
        if self._reported:
            log.info("%s is back after %.0f s; going on", self._subject, time.monotonic() - self._began)
            self._reported = {}
