"""Mutual information from dense tables of one or two variables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.information import measure_information, read_table
from streambnc.counts.store import TableStore


class Information(NamedTuple):
    """In nats, for each table: I(X; class) for one variable, and I(X; parent | class) for two."""

    nats: np.ndarray
    # The variance of one row's contribution.
    variance: np.ndarray
    # Degrees of freedom, counting only the states that occur.
    freedom: np.ndarray
    weight: np.ndarray


def information(store: TableStore, which: np.ndarray, clock: int) -> Information:
    results = np.zeros((4, len(which)))
    if len(which):
        longest = int(store.tables.layout["n_slots"][which].max()) * store.tables.n_classes
        measure_information(
            store.tables, which, clock - 1, results, np.empty(longest), np.empty((2, longest))
        )
    return Information(*results)


def state_weights(store: TableStore, table: int, clock: int) -> np.ndarray:
    """A dense table's counts at its slowest rate, as (contexts, child states, classes)."""
    spec = store.tables.layout[table]
    cells = np.empty(spec["n_slots"] * store.tables.n_classes)
    read_table(store.tables, table, clock - 1, cells)
    return cells.reshape(-1, spec["context_rows"], store.tables.n_classes)[:, 1:]
