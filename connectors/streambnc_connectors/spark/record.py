"""What is kept beside the counts, in the same atomic write."""

from __future__ import annotations

import copy
from dataclasses import dataclass, fields
from typing import Any

from streambnc.errors import ModelFileError

SPARK_KEY = "spark"
_FORMAT = 1
_TOTALS = ("rows", "rejected", "unlabelled", "tombstones")
_SHOWN = (*_TOTALS, "query_id", "batch_id", "passes", "bytes_received", "scores")


@dataclass
class SparkRecord:
    """`model.metadata["spark"]`. Stored data: new fields need defaults, and old ones keep their meaning."""

    target: str | None = None
    spellings: dict[str, Any] | None = None
    # The last micro-batch that the counts include.
    query_id: str | None = None
    batch_id: int | None = None
    rows: int = 0
    rejected: int = 0
    unlabelled: int = 0
    tombstones: int = 0
    # Of the last batch.
    passes: int = 0
    bytes_received: int = 0
    # The tracker's summary, and its state.
    scores: dict[str, Any] | None = None
    tracker: dict[str, Any] | None = None

    @classmethod
    def of(cls, model: Any) -> SparkRecord:
        stored = model.metadata.get(SPARK_KEY, {"format": _FORMAT})
        if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
            raise ModelFileError(
                f"metadata[{SPARK_KEY!r}] is not of format {_FORMAT}; the model may need a newer streambnc"
            )
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def store_in(self, model: Any) -> None:
        model.metadata[SPARK_KEY] = {"format": _FORMAT, **vars(self)}


def status(model: Any) -> dict[str, Any]:
    """What Spark has taught a model, live or loaded from its file.

    `rows`, `rejected`, `unlabelled` and `tombstones` cover all batches. `query_id`, `batch_id`, `passes` and
    `bytes_received` are the last one's. `scores` is a `Tracker.summary()`, or None if nothing was scored.
    """
    record = SparkRecord.of(model)
    return {name: copy.deepcopy(getattr(record, name)) for name in _SHOWN}
