"""Labelled rows, checked once, in whichever form each model reads fastest."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from streambnc.errors import DataError


@dataclass(frozen=True)
class Batch:
    """Rows to go through in order: each is scored if marked so, and then learned if it has weight."""

    X: Any  # a list of dicts, or a data frame
    label_indices: NDArray[np.integer]
    label_values: list[Any]
    weights: NDArray[np.float64]
    scored: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_frame(self) -> bool:
        return not isinstance(self.X, list)

    @cached_property
    def labels(self) -> list[Any]:
        return [self.label_values[index] for index in self.label_indices.tolist()]

    @cached_property
    def dicts(self) -> list[dict[Any, Any]]:
        """The rows as River reads them, with no key for a missing value."""
        if not self.is_frame:
            return self.X
        frame = nw.from_native(self.X, eager_only=True)
        rows: list[dict[Any, Any]] = [{} for _ in range(len(self))]
        for column in frame.iter_columns():
            name = column.name
            for row, value, is_null in zip(rows, column.to_list(), column.is_null().to_list(), strict=True):
                if not is_null and value == value:
                    row[name] = value
        return rows

    def take(self, rows: NDArray[np.integer]) -> Batch:
        if self.is_frame:
            X = nw.from_native(self.X, eager_only=True)[rows].to_native()
        else:
            X = [self.X[row] for row in rows.tolist()]
        return Batch(X, self.label_indices[rows], self.label_values, self.weights[rows], self.scored[rows])

    def pieces(self, n_rows: int) -> Iterator[Batch]:
        if len(self) <= n_rows:
            yield self
            return
        for start in range(0, len(self), n_rows):
            yield self.take(np.arange(start, min(start + n_rows, len(self))))

    def followed_by(self, later: Batch) -> Batch:
        values = list(dict.fromkeys([*self.label_values, *later.label_values]))
        index_of = {value: index for index, value in enumerate(values)}
        later_indices = np.array([index_of[value] for value in later.label_values])[later.label_indices]
        return Batch(
            self.dicts + later.dicts,
            np.concatenate([self.label_indices, later_indices]),
            values,
            np.concatenate([self.weights, later.weights]),
            np.concatenate([self.scored, later.scored]),
        )

    def detached(self) -> Batch:
        """The same rows, safe to keep while the caller changes its dicts."""
        return self if self.is_frame else replace(self, X=[dict(x) for x in self.X])

    def reweighted(self, weights: NDArray[np.float64]) -> Batch:
        other = copy.copy(self)  # unlike replace(), this keeps the dicts if they have been made
        object.__setattr__(other, "weights", weights)
        return other

    def learning_only(self) -> Batch:
        return replace(self, scored=np.zeros(len(self), bool))


def read_batch(X: Any, y: Any, w: Any = 1.0) -> Batch:
    """Check a data frame or a list of dicts, with its labels and weights."""
    if isinstance(X, Sequence) and all(isinstance(x, Mapping) for x in X):
        X = list(X)
    elif not isinstance(nw.from_native(X, pass_through=True), nw.DataFrame):
        raise TypeError(f"X must be a pandas, polars or pyarrow table, or a list of dicts, not {type(X)}")
    indices, values = index_labels(y)
    if len(indices) != len(X):
        raise DataError(f"there are {len(X)} rows but {len(indices)} labels")
    return Batch(X, indices, values, read_weights(w, len(indices)), np.ones(len(indices), bool))


def index_labels(y: Any) -> tuple[NDArray[np.integer], list[Any]]:
    """Each row's index into a list of the distinct labels, and that list."""
    if not isinstance(y, list | tuple | np.ndarray):
        y = y.to_pylist() if hasattr(y, "to_pylist") else nw.from_native(y, series_only=True).to_list()
    index_of: dict[Any, int] = {}
    indices = np.array([index_of.setdefault(label, len(index_of)) for label in y], np.int32)
    for label, index in index_of.items():
        if label is None or label != label:
            raise DataError(f"the label of row {np.argmax(indices == index)} is missing")
    return indices, [label.item() if isinstance(label, np.generic) else label for label in index_of]


def read_weights(w: Any, n_rows: int) -> NDArray[np.float64]:
    try:
        weights = np.array(w, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"weights must be numbers: {error}") from error
    if weights.ndim and weights.shape != (n_rows,):
        raise DataError(f"there are {n_rows} rows but {weights.size} weights")
    unusable = ~((weights >= 0) & (weights < np.inf))
    if unusable.any():
        raise DataError(f"a weight must be a finite number, 0 or more, not {weights[unusable][0]}")
    return weights if weights.ndim else np.full(n_rows, weights)
