"""A River drift detector that watches the model's own errors."""

from __future__ import annotations

from typing import Any

# The detector hears of errors this often, which ties its alarms to the row count.
LISTENING_PERIOD = 128
# A detector's insides cannot be saved without pickle, so the errors that it has heard are saved instead
# and played to a new one. It starts afresh after an alarm, or after this many rows.
_MAX_HEARD = 500_000
_RECENT_ROWS = 32


class DriftWatch:
    def __init__(self, detector: Any, errors: bytes = b"", n_heard: int = 0) -> None:
        self._template = detector
        # One byte for each row since the detector started: 1 if it was predicted wrongly.
        self.errors, self.n_heard = errors, n_heard
        # The detector that has heard them. A copy that listens takes it away, since it will hear more.
        self._ready: list[Any] = []

    def listen(self) -> list[int]:
        """Pass on the new errors. Returns, for each rise that is detected, how many rows ago it was."""
        alarms, detector = [], self._ready.pop() if self._ready else self._replayed()
        while self.n_heard < len(self.errors):
            detector.update(bool(self.errors[self.n_heard]))
            self.n_heard += 1
            is_alarm = detector.drift_detected
            if is_alarm or self.n_heard == _MAX_HEARD:
                heard, self.errors, self.n_heard = self.errors[: self.n_heard], self.errors[self.n_heard :], 0
                if is_alarm and _has_risen(heard):
                    alarms.append(len(self.errors))
                detector = self._replayed()
        self._ready = [detector]
        return alarms

    def _replayed(self) -> Any:
        is_unseeded = getattr(self._template, "seed", 0) is None
        detector = self._template.clone({"seed": 0} if is_unseeded else None)
        for error in self.errors[: self.n_heard]:
            detector.update(bool(error))
        return detector


def _has_risen(errors: bytes) -> bool:
    """Some detectors also fire when the model improves, which calls for no action."""
    recent = errors[-max(_RECENT_ROWS, len(errors) // 16) :]
    return recent.count(1) / len(recent) > errors.count(1) / len(errors)
