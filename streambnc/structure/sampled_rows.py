"""Rows of the replay buffer as the searches and wrappers read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from streambnc.structure.statistics import Sample

# The class's column, and its node in a graph. The chosen features follow.
CLASS = 0


@dataclass(frozen=True)
class Rows:
    """Columns of states, each numbered from 0 over those that occur here; -1 is missing."""

    columns: np.ndarray
    sizes: list[int]
    weights: np.ndarray

    @classmethod
    def of(cls, sample: Sample, features: Sequence[int]) -> Rows:
        columns = np.vstack([sample.labels, sample.states[list(features)]]).astype(np.int32)
        sizes = []
        for column in columns:
            occurs = np.bincount(column + 1, minlength=1)[1:] > 0
            column[:] = np.append(np.cumsum(occurs) - 1, -1)[column]
            sizes.append(max(int(occurs.sum()), 1))
        return cls(columns, sizes, np.ascontiguousarray(sample.weights))

    def __len__(self) -> int:
        return len(self.weights)

    def complete(self, variables: Sequence[int]) -> np.ndarray | slice:
        """An index of the rows that have all of `variables`."""
        columns = self.columns[list(variables)]
        return slice(None) if columns.min(initial=0) >= 0 else np.flatnonzero((columns >= 0).all(axis=0))

    def groups(self, variables: Iterable[int], rows: np.ndarray | slice) -> np.ndarray:
        """A small number for each of `rows`, shared by those that agree on `variables`."""
        groups, n_groups = np.zeros(len(self.weights[rows]), np.int64), 1
        for variable in variables:
            groups *= self.sizes[variable]
            groups += self.columns[variable, rows]
            n_groups *= self.sizes[variable]
            if n_groups > 4 * len(groups) + 1024:
                occurring, groups = np.unique(groups, return_inverse=True)
                n_groups = len(occurring)
        return groups
