"""The model file of a run: who may write it, when, and what is kept beside the counts."""

from __future__ import annotations

import hashlib
import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import streambnc
from streambnc import protocol
from streambnc.errors import ModelFileError
from streambnc.storage.private import private_file
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.guard import HOLD_SECONDS, Guard
from streambnc_connectors.pipeline.runner import CommitPolicy
from streambnc_connectors.pipeline.versions import GUARD_FILE, KEEP_VERSIONS, History, folder_of

__all__ = ["Checkpoints"]

log = logging.getLogger(__name__)

RUN_KEY = "run"
_RECORD_FORMAT = 1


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
    # The id of the label join's store, and the last step of its journal that the model holds. After a
    # rollback the step is None: the store is then taken as it stands.
    join: dict[str, Any] | None = None
    rolling: dict[str, Any] | None = None  # the figures that `versions` shows
    watched: dict[str, Any] | None = None  # those that a server's page shows beside the scores
    skip_before: float | None = None  # a rollback's time, until the learner has passed over what came before
    dropped_classes: list[str] | None = None  # by rollbacks, so that predictors still follow the file

    @classmethod
    def of(cls, model: Any, key: str = RUN_KEY) -> RunRecord | None:
        stored = model.metadata.get(key)
        if not isinstance(stored, dict) or not {"format", "source", "reading"} <= stored.keys():
            return None
        if stored["format"] != _RECORD_FORMAT:
            raise ModelFileError("this model was learned by a newer streambnc; upgrade to use its run record")
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def store_in(self, model: Any) -> None:
        model.metadata[RUN_KEY] = {"format": _RECORD_FORMAT, **vars(self)}


class Checkpoints(CommitPolicy):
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
        Whether the private file, which has the replay buffer, is written. Resuming is exact only with it.
    keep_versions
        How many checkpoints are kept, the model file included. The others are in the folder `MODEL.versions`.
    hold
        The most seconds for which the guard keeps worse checkpoints out of the model file. 0 turns it off.
        An object store has neither versions nor a guard.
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
        keep_versions: int = KEEP_VERSIONS,
        hold: float = HOLD_SECONDS,
    ) -> None:
        from filelock import FileLock  # which `predict` can do without

        if resume and overwrite:
            raise RunError("--resume and --overwrite contradict each other")
        if resume and not replay:
            raise RunError("--resume needs the replay buffer, which --no-replay leaves out")
        super().__init__(every_rows, every_seconds)
        self.path = locate(path)
        self.resume, self.overwrite, self.replay = resume, overwrite, replay
        self._history: History | None = None
        self.guard: Guard | None = None
        self._served: Any = None
        if isinstance(self.path, Path):
            self._history = History(self.path, keep_versions)
            if hold > 0 and replay:  # it keeps rows too
                self.guard = Guard(folder_of(self.path) / GUARD_FILE, hold)
        # The system drops this lock when its holder dies, so a killed learner leaves nothing to clean up.
        self._lock = FileLock(f"{_stand_in(self.path)}.lock", blocking=False, thread_local=False)

    def __enter__(self) -> Self:
        if isinstance(self.path, Address):
            with self._writing():
                self.path.check_upload()
        elif not self.path.parent.is_dir():
            raise RunError(f"cannot write {self.path}: its folder does not exist")
        try:
            self._lock.acquire()
        except TimeoutError:
            raise RunError(f"another learner is writing {self.path}; stop it first") from None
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
        tell_if_alone(model := self._load(), self.path)
        return model

    def _load(self) -> Any | None:
        if not self._lock.is_locked:
            raise RuntimeError("use Checkpoints in a with block")
        self.in_use = self.resume and self.path.exists()
        if not self.in_use or (history := self._history) is None:
            return streambnc.load(self.path) if self.in_use else None
        model, served, latest = history.open(), history.served, history.latest()
        assert served is not None and latest is not None
        if self.guard is not None:
            self.guard.open(served.id)
        if latest is served:
            return model
        self._tell_of_hold()
        return history.load(latest)

    @property
    def is_holding(self) -> bool:
        """Whether the learner's latest checkpoint has been kept out of the model file."""
        return self._history is not None and self._history.latest() is not self._history.served

    def served_instead(self) -> Any | None:
        """While it is holding, the model that predictors use."""
        return self._load_served() if self.is_holding else None

    def _load_served(self) -> Any:
        if self._served is None:
            self._served = streambnc.load(self.path)
        return self._served

    def status(self) -> dict[str, Any]:
        """The latest version and the served one, and why and for how long they have differed."""
        served, latest = (self._history.served, self._history.latest()) if self._history else (None, None)
        since = self.guard.held_since if self.guard and self.is_holding else None
        return {
            "latest": latest and latest.number,
            "served": served and served.number,
            "holding": self.is_holding,
            "reason": latest.held if latest and self.is_holding else None,
            "held_seconds": since and time.time() - since,
        }

    def start_guard(self, model: Any) -> None:
        """The learner has caught up with its source."""
        if self.guard is not None and self.guard.start(model) and self._history and self._history.served:
            with self._writing():
                self.guard.save(self._history.served.id)

    def save(self, model: Any) -> None:
        began = time.monotonic()
        with self._writing():
            if self._history is None:
                model.save(self.path, replay=self.replay)
            else:
                self._add_version(self._history, model)
        self.in_use, self._saved_at = True, time.monotonic()
        self._save_seconds = self._saved_at - began

    def _add_version(self, history: History, model: Any) -> None:
        scores = (record.rolling if (record := RunRecord.of(model)) else None) or {}
        was_holding = self.is_holding
        reason = self.guard.judge(model, self._load_served) if self.guard and history.served else None
        version = history.add(model, scores, replay=self.replay, held=reason)
        if self.guard is not None and history.served is not None:
            self.guard.save(history.served.id)
        if not version.held:
            self._served = None
        if version.held and not was_holding:
            self._tell_of_hold()
        elif was_holding and not version.held:
            log.info("the guard lets version %d through, and %s has it now", version.number, self.path)

    def _tell_of_hold(self) -> None:
        log.warning(
            "the guard holds back version %(latest)d: %(reason)s. %(path)s stays at version %(served)d; "
            "see `streambnc versions %(path)s`",
            {**self.status(), "path": self.path},
        )

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ModelFileError) as error:
            reason = getattr(error.__cause__ or error, "strerror", None) or error
            whole = "; the last checkpoint is whole, and --resume goes on from it" if self.in_use else ""
            raise RunError(f"cannot write {self.path}: {reason}{whole}") from error

    def count_as_saving(self) -> None:
        """The time since `save` went into a file that belongs with the model."""
        began, self._saved_at = self._saved_at - self._save_seconds, time.monotonic()
        self._save_seconds = self._saved_at - began


def tell_if_alone(model: Any, path: Path | Address) -> None:
    if protocol.lacks_private_file(model):
        log.warning(
            "%s is missing, unreadable or another model's, so learning goes on without the recent rows, "
            "and not exactly as it would have. Copy it with the model file",
            private_file(path),
        )


def _stand_in(place: Path | Address) -> Path:
    """The local path that a lock is named after."""
    if isinstance(place, Address):
        return Path(tempfile.gettempdir(), f"streambnc-{hashlib.sha256(place.encode()).hexdigest()[:24]}")
    return place.resolve()
