"""The model file of a run: who may write it, when, and what is kept beside the counts."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

import streambnc
from streambnc.errors import ModelFileError
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError

__all__ = ["Checkpoints"]

RUN_KEY = "run"
_RECORD_FORMAT = 1
_SECONDS = 10.0
_WORK_PER_SAVE = 20  # unless told a period, a large model spends at most a twentieth of its time on saving


@dataclass
class RunRecord:
    """`model.metadata["run"]`. Stored data: new fields need defaults, and old ones keep their meaning."""

    source: dict[str, Any]
    reading: dict[str, Any]
    target: str | None = None
    nominal: list[str] | None = None
    position: dict[str, Any] | None = None
    rows: int = 0
    rejected: int = 0
    unlabelled: int = 0
    rejects_mark: dict[str, Any] | None = None
    scores: dict[str, Any] | None = None
    tombstones: int = 0
    # The id of the label join's store, and the last step of its journal that the model holds.
    join: dict[str, Any] | None = None

    @classmethod
    def of(cls, model: Any) -> RunRecord | None:
        stored = model.metadata.get(RUN_KEY)
        if not isinstance(stored, dict) or not {"format", "source", "reading"} <= stored.keys():
            return None
        if stored["format"] != _RECORD_FORMAT:
            raise ModelFileError("this model was learned by a newer streambnc; upgrade to use its run record")
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def store_in(self, model: Any) -> None:
        model.metadata[RUN_KEY] = {"format": _RECORD_FORMAT, **vars(self)}


class Checkpoints:
    """The right to write one model file, held inside a `with` block, and the schedule for writing it.

    Parameters
    ----------
    path
        The model file. One that exists is refused, unless `resume` or `overwrite` says what to do with it.
        An object store has no locks, so there only a second learner on the same machine is refused.
    every_rows, every_seconds
        A checkpoint follows the first chunk after either has passed. The default period is 10 seconds,
        or longer for a model that is slow to save.
    replay
        Whether the file holds the replay buffer. Resuming is exact only with it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        resume: bool = False,
        overwrite: bool = False,
        every_rows: int | None = None,
        every_seconds: float | None = None,
        replay: bool = True,
    ) -> None:
        if resume and overwrite:
            raise RunError("--resume and --overwrite contradict each other")
        if resume and not replay:
            raise RunError("--resume needs the replay buffer, which --no-replay leaves out")
        self.path = locate(path)
        self.in_use = False  # whether the file holds this run, resumed or saved
        self.resume, self.overwrite, self.replay = resume, overwrite, replay
        self._every_rows, self._every_seconds = every_rows, every_seconds
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        # The system drops this lock when its holder dies, so a killed learner leaves nothing to clean up.
        self._lock = FileLock(f"{_stand_in(self.path)}.lock", blocking=False)

    def __enter__(self) -> Self:
        if not isinstance(self.path, Address) and not self.path.parent.is_dir():
            raise RunError(f"cannot write {self.path}: its folder does not exist")
        try:
            self._lock.acquire()
        except Timeout:
            raise RunError(
                f"another learner is writing {self.path}; stop it, or choose another --out"
            ) from None
        except OSError as error:
            raise RunError(f"cannot write {self.path}: {error.strerror}") from error
        if self.path.exists() and not (self.resume or self.overwrite):
            self._lock.release()
            raise RunError(
                f"{self.path} exists; pass --resume to go on with it, or --overwrite to replace it"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def load(self) -> Any | None:
        """The model to resume, or None to start afresh."""
        if not self._lock.is_locked:
            raise RuntimeError("use Checkpoints in a with block")
        self.in_use = self.resume and self.path.exists()
        return streambnc.load(self.path) if self.in_use else None

    def is_due(self, unsaved_rows: int) -> bool:
        if self._every_rows is not None and unsaved_rows >= self._every_rows:
            return True
        period = self._every_seconds
        if period is None:
            period = max(_SECONDS, _WORK_PER_SAVE * self._save_seconds)
        return time.monotonic() - self._saved_at >= period

    def postpone(self) -> None:
        """There was nothing to save, so a new period begins."""
        self._saved_at = time.monotonic()

    def save(self, model: Any) -> None:
        began = time.monotonic()
        try:
            model.save(self.path, replay=self.replay)
        except (OSError, ModelFileError) as error:
            reason = getattr(error.__cause__ or error, "strerror", None) or error
            whole = "; the last checkpoint is whole, and --resume goes on from it" if self.in_use else ""
            raise RunError(f"cannot write {self.path}: {reason}{whole}") from error
        self.in_use, self._saved_at = True, time.monotonic()
        self._save_seconds = self._saved_at - began


def _stand_in(place: Path | Address) -> Path:
    """The local path that a lock is named after."""
    if isinstance(place, Address):
        return Path(tempfile.gettempdir(), f"streambnc-{hashlib.sha256(place.encode()).hexdigest()[:24]}")
    return place.resolve()
