"""Labels that arrive late."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.encoding.frames import Column, Frame, Labels
from streambnc.evaluation.batch import Batch


def interleave(waiting: Batch | None, batch: Batch, delay: int) -> tuple[Batch, Batch | None]:
    """The order of events when each label arrives just before the row `delay` places later is scored.

    Returns a batch in which every row of `batch` is scored without being learned, followed by the row whose
    label has then arrived; and the rows that are still waiting. Late labels thus need no loop of their own.
    """
    lag = delay - 1
    if lag <= 0:
        return batch, None
    rows = batch if waiting is None else _join(waiting, batch)
    to_score = np.arange(len(rows) - len(batch), len(rows))
    order = np.column_stack([to_score, to_score - lag]).ravel()
    scored = np.tile([True, False], len(batch))[order >= 0]
    events = rows.take(order[order >= 0])
    return (
        replace(events, weights=np.where(scored, 0.0, events.weights), scored=scored),
        rows.take(np.arange(max(len(rows) - lag, 0), len(rows))),
    )


def _join(first: Batch, second: Batch) -> Batch:
    X: Frame | list[dict[Any, Any]]
    if isinstance(first.X, Frame) and isinstance(second.X, Frame):
        names = first.X.columns | second.X.columns
        X = Frame(
            {name: _join_columns(_column(first.X, name), _column(second.X, name)) for name in names},
            len(first) + len(second),
        )
    else:
        X = first.dicts() + second.dicts()
    return Batch(
        X,
        Labels(*_join_categories(first.y, second.y)),
        np.concatenate([first.weights, second.weights]),
        np.concatenate([first.scored, second.scored]),
    )


def _column(frame: Frame, name: Any) -> Column:
    return frame.columns.get(name) or Column(indices=np.full(len(frame), -1))


def _join_columns(first: Column, second: Column) -> Column:
    numbers = [part.numbers for part in (first, second) if part.indices is None and part.numbers is not None]
    if len(numbers) == 2 and numbers[0].dtype == numbers[1].dtype:  # a cast could change a large integer
        return Column(np.concatenate(numbers))
    return Column(None, *_join_categories(first.as_categories(), second.as_categories()))


def _join_categories(*parts: Any) -> tuple[NDArray[np.integer], list[Any]]:
    """Indices and values for columns end to end. Unused values are dropped, or they would pile up."""
    index_of: dict[Any, int] = {}
    joined = []
    for part in parts:
        used = np.zeros(len(part.values) + 1, bool)
        used[part.indices] = True
        renumbered = np.full(len(used), -1)
        for old in np.flatnonzero(used[:-1]).tolist():
            renumbered[old] = index_of.setdefault(part.values[old], len(index_of))
        joined.append(renumbered[part.indices])
    return np.concatenate(joined), list(index_of)
