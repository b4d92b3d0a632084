"""A River drift detector that watches the model's own errors."""

from __future__ import annotations

from typing import Any

# The detector is given the errors this often, which ties its alarms to the row count.
UPDATE_PERIOD = 128
# A detector's insides cannot be saved without pickle, so the errors that it has seen are saved instead
# and played to a new one. It starts afresh after an alarm, or after this many rows.
_MAX_SEEN = 500_000
_RECENT_ROWS = 32


class DriftMonitor:
    def __init__(self, detector: Any, errors: bytes = b"", n_seen: int = 0) -> None:
        self._template = detector
        # One byte for each row since the detector started: 1 if it was predicted wrongly.
        self.errors, self.n_seen = errors, n_seen
        # The detector that has seen them. A copy that is updated takes it away, since it will see more.
        self._ready: list[Any] = []

    def update(self) -> list[int]:
        """Pass on the new errors. Returns, for each rise that is detected, how many rows ago it was."""
        alarms, detector = [], self._ready.pop() if self._ready else self._replayed()
        while self.n_seen < len(self.errors):
            detector.update(bool(self.errors[self.n_seen]))
            self.n_seen += 1
            is_alarm = detector.drift_detected
            if is_alarm or self.n_seen == _MAX_SEEN:
                seen, self.errors, self.n_seen = self.errors[: self.n_seen], self.errors[self.n_seen :], 0
                if is_alarm and _has_risen(seen):
                    alarms.append(len(self.errors))
                detector = self._replayed()
        self._ready = [detector]
        return alarms

    def _replayed(self) -> Any:
        is_unseeded = getattr(self._template, "seed", 0) is None
        detector = self._template.clone({"seed": 0} if is_unseeded else None)
        for error in self.errors[: self.n_seen]:
            detector.update(bool(error))
        return detector


def _has_risen(errors: bytes) -> bool:
    """Some detectors also fire when the model improves, which calls for no action."""
    recent = errors[-max(_RECENT_ROWS, len(errors) // 16) :]
    return recent.count(1) / len(recent) > errors.count(1) / len(errors)
