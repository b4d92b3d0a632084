"""Which saved model answers: its name, its version and its time."""

from __future__ import annotations

import contextlib
import os
import time
import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from streambnc.storage.stores import Address
from streambnc_connectors.pipeline.checkpoints import RunRecord
from streambnc_connectors.pipeline.versions import Version


@dataclass(frozen=True)
class Stamp:
    """Every history counts from 1, so a version has a checksum beside its number."""

    file: str
    number: int = 0  # as `versions` lists it, if a learner saved it
    checksum: int = 0
    time: float | None = None  # None while there is no file
    rows: int = 0
    run: Any = None

    @classmethod
    def of(cls, model: Any, path: Path | Address, is_learning: bool = False) -> Stamp:
        """Unless the model `is_learning`, a number that was given at other rows is an ancestor's."""
        record, version = RunRecord.of(model), Version.of(model)
        number, checksum, saved = 0, 0, None
        if version and (is_learning or version.rows == model.n_rows):
            number, checksum, saved = version.number, version.checksum, version.time
        elif isinstance(path, Address):
            size, nanoseconds = path.stamp() or (0, 0)
            checksum, saved = zlib.crc32(repr((size, nanoseconds)).encode()), nanoseconds / 1e9 or None
        else:
            with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(-4, os.SEEK_END)  # a model file ends in its digest
                checksum, saved = int.from_bytes(file.read()), os.fstat(file.fileno()).st_mtime
        run = record and (record.source, record.target)
        return cls(path.name, number, checksum, saved, model.n_rows, run)

    @property
    def name(self) -> str:
        return PurePosixPath(self.file).stem

    def follows(self, other: Stamp) -> bool:
        """Whether it is a later checkpoint of the same run, and so no other model."""
        is_later = self.rows >= other.rows and self.number > other.number
        is_unnumbered = self.rows > other.rows and self.number == other.number == 0  # as in an object store
        return bool(self.run) and self.run == other.run and (is_later or is_unnumbered)

    def fields(self) -> dict[str, Any]:
        """For an answer."""
        if self.time is None:
            return {"model": self.name, "model_version": None, "model_time": None}
        when = datetime.fromtimestamp(self.time, UTC).isoformat(timespec="seconds")
        return {"model": self.name, "model_version": f"{self.number}-{self.checksum:08x}", "model_time": when}

    def figures(self) -> dict[str, Any]:
        age = None if self.time is None else max(time.time() - self.time, 0.0)
        return self.fields() | {"model_age_seconds": age}
