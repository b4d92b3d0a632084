"""Labelled rows, checked once, in whichever form each model reads fastest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc import protocol
from streambnc.encoding.frames import Column, Frame, Labels, read_frame, read_labels, read_weights
from streambnc.encoding.values import checked_label, checked_row, checked_weight
from streambnc.errors import DataError


@dataclass(frozen=True)
class Batch:
    """Rows to go through in order: each is scored if marked so, and then learned if it has weight."""

    X: Frame | list[dict[Any, Any]]
    y: Labels  # every one of its values is the label of some row that was read
    weights: NDArray[np.float64]
    scored: NDArray[np.bool_]
    # Whether a model may learn from its scores as from predictions, or must come out as if there were none.
    is_prediction: bool = True
    # A row of negative weight is unlearned. This says how many learned rows ago it was learned.
    ago: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def dicts(self) -> list[dict[Any, Any]]:
        """The rows as River reads them, with no key for a missing value."""
        return self.X if isinstance(self.X, list) else self.X.rows()

    def take(self, rows: NDArray[np.integer]) -> Batch:
        X = [self.X[row] for row in rows.tolist()] if isinstance(self.X, list) else self.X.take(rows)
        return self._part(X, self.y.take(rows), rows)

    def slice(self, start: int, stop: int) -> Batch:
        X = self.X[start:stop] if isinstance(self.X, list) else self.X.slice(start, stop)
        return self._part(X, self.y.slice(start, stop), slice(start, stop))

    def as_read_by(self, model: Any) -> Batch:
        """For those who go past one of our models to its engine."""
        columns = protocol.columns_of(model)
        X = list(map(columns.read_row, self.X)) if isinstance(self.X, list) else columns.read_frame(self.X)
        return replace(self, X=X)

    def pieces(self, n_rows: int) -> Iterator[Batch]:
        return (self.slice(start, start + n_rows) for start in range(0, len(self), n_rows))

    def runs(self) -> Iterator[Batch]:
        """Cut wherever unlearning starts or stops."""
        if self.ago is None:
            return iter([self])
        cuts = [0, *(np.flatnonzero(np.diff(self.weights < 0)) + 1).tolist(), len(self)]
        return (self.slice(start, stop) for start, stop in pairwise(cuts))

    @property
    def is_unlearned(self) -> bool:
        """Of one of `runs`."""
        return self.ago is not None and bool(self.weights[0] < 0)

    def _part(self, X: Any, y: Labels, rows: Any) -> Batch:
        ago = None if self.ago is None else self.ago[rows]
        return Batch(X, y, self.weights[rows], self.scored[rows], self.is_prediction, ago)


def read_row(x: Mapping[Any, Any], y: Any, w: float) -> Batch:
    labels = Labels(np.zeros(1, np.int64), [checked_label(y)])
    return Batch([checked_row(x)], labels, np.full(1, checked_weight(w)), np.ones(1, bool))


def read_batch(X: Any, y: Any, w: Any = 1.0, may_lack: bool = False) -> Batch:
    """Check a data frame or a list of dicts, with its labels and weights.

    With `may_lack`, a row may be without a label. It is then not marked as scored.
    """
    rows = [checked_row(x) for x in X] if isinstance(X, Sequence) else read_frame(X)
    labels = read_present_labels(y, may_lack)
    if len(labels) != len(rows):
        raise DataError(f"there are {len(rows)} rows but {len(labels)} labels")
    return Batch(rows, labels, np.array(read_weights(w, len(rows))), labels.indices >= 0)


def read_present_labels(y: Any, may_lack: bool = False) -> Labels:
    """The labels, without values that never occur, such as the unused ones of a categorical column."""
    labels = read_labels(y, may_lack)
    present = np.bincount(np.add(labels.indices, 1, dtype=np.intp), minlength=len(labels.values) + 1)[1:] > 0
    if present.all():
        return labels
    values = [value for value, occurs in zip(labels.values, present, strict=True) if occurs]
    return Labels(np.append(np.cumsum(present) - 1, -1)[labels.indices], values)


def join(batches: Sequence[Batch]) -> Batch:
    """Batches end to end. Their columns, and the types of those, may differ."""
    frames = [batch.X for batch in batches if isinstance(batch.X, Frame)]
    X: Frame | list[dict[Any, Any]]
    if len(frames) == len(batches):
        names = dict.fromkeys(name for frame in frames for name in frame.columns)
        columns = {name: _join_columns([_column(frame, name) for frame in frames]) for name in names}
        X = replace(frames[-1], columns=columns, n_rows=sum(map(len, frames)))
    else:
        X = [row for batch in batches for row in batch.dicts()]
    ago = [np.zeros(len(batch), np.int64) if batch.ago is None else batch.ago for batch in batches]
    return Batch(
        X,
        Labels(*_join_categories([batch.y for batch in batches])),
        np.concatenate([batch.weights for batch in batches]),
        np.concatenate([batch.scored for batch in batches]),
        ago=np.concatenate(ago) if any(batch.ago is not None for batch in batches) else None,
    )


def _column(frame: Frame, name: Any) -> Column:
    return frame.columns.get(name) or Column(indices=np.full(len(frame), -1))


def _join_columns(parts: Sequence[Column]) -> Column:
    numbers = [part.numbers for part in parts if part.indices is None and part.numbers is not None]
    # Casting to a common type could change a large integer.
    if len(numbers) == len(parts) and len({part.dtype for part in numbers}) == 1:
        return Column(np.concatenate(numbers))
    return Column(None, *_join_categories([part.as_categories() for part in parts]))


def _join_categories(parts: Sequence[Any]) -> tuple[NDArray[np.integer], list[Any]]:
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
