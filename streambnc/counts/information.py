"""Mutual information from dense tables of one or two variables."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc.compiled import kernel
from streambnc.counts.cells import (
    ARITY,
    CONTEXT_ROWS,
    FADED,
    N_SLOTS,
    ROW_WIDTH,
    START,
    Tables,
    epoch_of,
    inflation,
    staleness,
)
from streambnc.counts.store import TableStore

# A state with less than this share of the weight no longer occurs.
_FADED_SHARE = 1e-7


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
        longest = int(store.tables.layout[which, N_SLOTS].max()) * store.tables.n_classes
        _information(store.tables, which, clock - 1, results, np.empty(longest), np.empty((2, longest)))
    return Information(*results)


def state_weights(store: TableStore, table: int, clock: int) -> np.ndarray:
    """A dense table's counts at its slowest rate, as (contexts, child states, classes)."""
    spec = store.tables.layout[table]
    cells = np.empty(spec[N_SLOTS] * store.tables.n_classes)
    _read(store.tables, table, clock - 1, cells)
    return cells.reshape(-1, spec[CONTEXT_ROWS], store.tables.n_classes)[:, 1:]


@kernel
def _read(tables: Tables, table: int, clock: int, cells: np.ndarray) -> None:
    spec, epoch, scale = tables.layout[table], epoch_of(tables, clock), 1 / inflation(tables, 0, clock)
    for slot in range(spec[N_SLOTS]):
        row = spec[START] + slot * spec[ROW_WIDTH]
        factor = staleness(tables, row, 0, epoch) * scale
        for label in range(tables.n_classes):
            cells[slot * tables.n_classes + label] = tables.counts[row + label] * factor


@kernel
def _information(
    tables: Tables, which: np.ndarray, clock: int, results: np.ndarray, cells: np.ndarray, margins: np.ndarray
) -> None:
    n_classes = tables.n_classes
    for i, table in enumerate(which):
        _read(tables, table, clock, cells)
        n_states = tables.layout[table, CONTEXT_ROWS] - 1
        # Both cases sum over strata of a two-way table: states by class, or for each class, by parent.
        if tables.layout[table, ARITY] == 1:
            n_strata, n_others, other_stride = 1, n_classes, 1
        else:
            n_strata, other_stride = n_classes, (n_states + 1) * n_classes
            n_others = tables.layout[table, N_SLOTS] // (n_states + 1)
        total = first_moment = second_moment = freedom = 0.0
        for stratum in range(n_strata):
            for state in range(n_states):
                margins[0, state] = 0
            weight = 0.0
            n_others_seen = n_states_seen = 0
            for other in range(n_others):
                margins[1, other] = 0
                for state in range(n_states):
                    count = cells[stratum + other * other_stride + (state + 1) * n_classes]
                    margins[0, state] += count
                    margins[1, other] += count
                weight += margins[1, other]
            for state in range(n_states):
                n_states_seen += margins[0, state] > _FADED_SHARE * weight
            for other in range(n_others):
                n_others_seen += margins[1, other] > _FADED_SHARE * weight
                for state in range(n_states):
                    count = cells[stratum + other * other_stride + (state + 1) * n_classes]
                    if count > 1e-100 * weight:
                        gain = np.log(count / margins[0, state] * (weight / margins[1, other]))
                        first_moment += count * gain
                        second_moment += count * gain * gain
            total += weight
            if weight > FADED:
                freedom += max(n_states_seen - 1, 0) * max(n_others_seen - 1, 0)
        if total > FADED:
            results[0, i] = max(first_moment / total, 0.0)
            results[1, i] = max(second_moment / total - (first_moment / total) ** 2, 0.0)
            results[2, i], results[3, i] = freedom, total
