"""Going back to an earlier version of a model."""

from __future__ import annotations

import math
import os
import time
from pathlib import Path
from typing import Any

from streambnc.errors import ModelFileError
from streambnc.storage.stores import locate
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.class_names import spelt
from streambnc_connectors.pipeline.versions import History, Version


def read_history(path: str | os.PathLike[str]) -> History:
    """A damaged or missing model file is no obstacle while there are other versions."""
    if not isinstance(place := locate(path), Path):
        raise RunError(f"{place} is in an object store, where no versions are kept")
    history = History(place, keep=math.inf)
    try:
        history.open()
    except (OSError, ModelFileError):
        if not history.versions():
            raise
    return history


def roll_back(
    path: str | os.PathLike[str], number: int, skip_to_end: bool
) -> tuple[Version, RunRecord | None]:
    """Serve a copy of that version as a new one, which the learner goes on from."""
    read_history(path)  # before a lock file is made
    with Checkpoints(path, resume=True) as checkpoints:
        history = read_history(path)
        known = {version.number: version for version in history.versions()}
        if number not in known:
            raise RunError(f"{path} has no version {number}, only {', '.join(map(str, known))}")
        chosen, latest = known[number], history.latest() or known[number]
        model = history.load(chosen)
        record = RunRecord.of(model)
        newest = model if chosen is latest else history.load(latest)
        present = RunRecord.of(newest)
        if present is not None:
            record = record or RunRecord(present.source, present.reading)
            dropped = [spelt(label) for label in newest.classes if label not in model.classes]
            record.dropped_classes = sorted({*dropped, *(present.dropped_classes or ())})
            if present.join is not None and chosen is not latest:
                n_believed = (record.join or {}).get("labels", 0)
                record.join = {**present.join, "step": None, "labels": n_believed}
            if skip_to_end:
                _skip(record, present)
            record.store_in(model)
        if chosen.held and checkpoints.guard is not None:
            checkpoints.guard.forget()
        return history.add(model, chosen.scores, restores=number), record


def _skip(record: RunRecord, present: RunRecord) -> None:
    """Only the learner can reach the brokers, so it is left a time, and finds the offsets when it starts."""
    position: dict[str, Any] | None = present.position
    if position and record.position and "file" not in position:  # bad rows may have settled columns' types
        position = {**position, "values": record.position["values"]}
    record.position, record.skip_before, record.rejects_mark = position, time.time(), present.rejects_mark
    record.rejected, record.unlabelled = present.rejected, present.unlabelled
    record.tombstones = present.tombstones
