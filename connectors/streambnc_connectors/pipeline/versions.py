"""A model file's earlier checkpoints, and those that were held back from it, in `MODEL.versions`."""

from __future__ import annotations

import math
import os
import shutil
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import orjson

import streambnc
from streambnc.errors import ModelFileError
from streambnc.storage.files import make_private, replace_atomically
from streambnc.storage.private import private_file, settle

KEEP_VERSIONS = 10
GUARD_FILE, FORGOTTEN_FILE = "guard.json", "forgotten.json"
VERSION_KEY = "run.version"
_SUFFIXES = (".sbnc", ".sbnc.private", ".sbnc.private.next", ".json")


@dataclass
class Version:
    """One checkpoint. Stored data, in its file and beside it: new fields need defaults."""

    number: int
    time: float
    rows: int
    scores: dict[str, Any] = field(default_factory=dict)
    held: str | None = None  # why it was not served
    instead: list[float] | None = None  # the id of the version that was
    restores: int | None = None
    n_erasures: int = 0  # each makes it another model under the same number

    @property
    def id(self) -> list[float]:
        return [self.number, self.time]

    @property
    def checksum(self) -> int:
        return zlib.crc32(repr(self.time).encode(), self.n_erasures)

    @classmethod
    def of(cls, model: Any) -> Version | None:
        stored = model.metadata.get(VERSION_KEY)
        return cls.from_json(stored) if isinstance(stored, dict) else None

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Version:
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})


def note_erasure(model: Any) -> None:
    if version := Version.of(model):
        version.n_erasures += 1
        model.metadata[VERSION_KEY] = asdict(version)


def folder_of(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.versions")


class History:
    """The served version is the model file itself. It moves into the folder when another takes its place.

    Only the holder of the model's lock may change anything.
    """

    def __init__(self, path: Path, keep: float = KEEP_VERSIONS) -> None:
        self._path, self._folder, self._keep = path, folder_of(path), keep
        self.served: Version | None = None
        self._stored: dict[int, Version] = {}

    def open(self, model: Any = None) -> Any:
        """Read what there is, and return the served `model`. The rest is known even if loading that fails."""
        for note in self._folder.glob("*.json"):
            if note.stem.isdecimal() and note.with_suffix(".sbnc").exists():
                try:
                    self._stored[int(note.stem)] = Version.from_json(orjson.loads(note.read_bytes()))
                except FileNotFoundError:  # a running learner has thinned it out
                    continue
                except (ValueError, TypeError):
                    raise ModelFileError(f"{note} is damaged; remove it") from None
        model = streambnc.load(self._path) if model is None else model
        self.served = Version.of(model)
        self.served = self.served or Version(self._next_number(), self._path.stat().st_mtime, model.n_rows)
        return model

    def versions(self) -> list[Version]:
        """Oldest first."""
        known = self._stored | ({self.served.number: self.served} if self.served else {})
        return [known[number] for number in sorted(known)]

    def latest(self) -> Version | None:
        """The one that the learner goes on from."""
        newest = self._stored[max(self._stored)] if self._stored else None
        if self.served is None or (newest is not None and newest.instead == self.served.id):
            return newest
        return self.served

    def load(self, version: Version) -> Any:
        return streambnc.load(self._path if version is self.served else self._file(version.number))

    def add(
        self,
        model: Any,
        scores: dict[str, Any],
        *,
        replay: bool = True,
        held: str | None = None,
        restores: int | None = None,
    ) -> Version:
        """Save the model as the served version, or beside it if there is a reason why it is `held`."""
        version = Version(self._next_number(), time.time(), model.n_rows, scores, restores=restores)
        if held and self.served is not None:
            version.held, version.instead = held, self.served.id
        model.metadata[VERSION_KEY] = asdict(version)
        if version.held:
            self._note(version)
            model.save(self._file(version.number), replay=replay)
            self._stored[version.number] = version
        else:
            if self.served is not None and self._keep > 1:
                self._put_away(self.served)
            model.save(self._path, replay=replay)
            if self.served is None and restores is None:  # a new model: the folder is another one's
                self._remove_all()
            self.served = version
        self._thin()
        return version

    def _put_away(self, version: Version) -> None:
        self._note(version)
        target = self._file(version.number)
        settle(self._path)
        _link(private_file(self._path), private_file(target))
        if _link(self._path.resolve(), target):
            self._stored[version.number] = version

    def _thin(self) -> None:
        while len(versions := self.versions()) > self._keep:
            spare = [i for i, each in enumerate(versions) if each not in (self.served, self.latest())]
            if not spare:
                return
            number = versions[least_missed([each.time for each in versions], spare)].number
            for suffix in _SUFFIXES:
                self._file(number, suffix).unlink(missing_ok=True)
            del self._stored[number]

    def _remove_all(self) -> None:
        for path in self._folder.glob("*.*"):
            number, _, suffix = path.name.partition(".")
            is_version = number.isdecimal() and f".{suffix}" in _SUFFIXES
            if is_version or path.name in (GUARD_FILE, FORGOTTEN_FILE):
                path.unlink()
        self._stored = {}

    def _note(self, version: Version) -> None:
        self._folder.mkdir(exist_ok=True)
        for left in self._folder.glob(".*.partial"):  # from a killed learner, under a name that is over
            left.unlink()
        replace_atomically(self._file(version.number, ".json"), [orjson.dumps(version)])

    def _file(self, number: int, suffix: str = ".sbnc") -> Path:
        return self._folder / f"{number}{suffix}"

    def _next_number(self) -> int:
        return max((each.number for each in self.versions()), default=0) + 1


def _link(source: Path, target: Path) -> bool:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except FileNotFoundError:
        return False
    except OSError:  # not every file system has links
        if not os.access(source, os.R_OK):
            return False
        make_private(target)
        shutil.copy(source, target)
    return True


def least_missed(times: Sequence[float], spare: Sequence[int]) -> int:
    """The place whose removal leaves the smallest gap for its age. So gaps grow in step with age."""

    def gap(place: int) -> float:
        if not 0 < place < len(times) - 1:
            return math.inf
        return (times[place + 1] - times[place - 1]) / max(times[-1] - times[place], 1e-9)

    return min(spare, key=gap)
