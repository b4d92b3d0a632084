"""Labels that arrive late."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streambnc.evaluation.batch import Batch, join


def interleave(waiting: Batch | None, batch: Batch, delay: int) -> tuple[Batch, Batch | None]:
    """The order of events when each label arrives just before the row `delay` places later is scored.

    Returns a batch in which every row of `batch` is scored without being learned, followed by the row whose
    label has then arrived; and the rows that are still waiting. Late labels thus need no loop of their own.
    """
    lag = delay - 1
    if lag <= 0:
        return batch, None
    rows = batch if waiting is None else join([waiting, batch])
    to_score = np.arange(len(rows) - len(batch), len(rows))
    order = np.column_stack([to_score, to_score - lag]).ravel()
    scored = np.tile([True, False], len(batch))[order >= 0]
    events = rows.take(order[order >= 0])
    return (
        replace(events, weights=np.where(scored, 0.0, events.weights), scored=scored),
        rows.take(np.arange(max(len(rows) - lag, 0), len(rows))),
    )
