"""Reading dense tables, and their mutual information."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.compiler import helper, scalar_kernel
from streambnc._kernels.records import Floats, Floats2, Ints, Tables
from streambnc._kernels.tables import FADED, epoch_of, inflation, staleness

# A state with less than this share of the weight no longer occurs.
_FADED_SHARE = 1e-7


@scalar_kernel
def read_table(tables: Tables, table: int, clock: int, cells: Floats) -> None:
    _read(tables, table, clock, cells)


@helper
def _read(tables: Tables, table: int, clock: int, cells: Floats) -> None:
    spec, epoch, scale = tables.layout[table], epoch_of(tables, clock), 1 / inflation(tables, 0, clock)
    for slot in range(spec.n_slots):
        row = spec.start + slot * spec.row_width
        factor = staleness(tables, row + tables.n_classes, 0, epoch) * scale
        for label in range(tables.n_classes):
            cells[slot * tables.n_classes + label] = tables.counts[row + label] * factor


@scalar_kernel
def measure_information(
    tables: Tables, which: Ints, clock: int, results: Floats2, cells: Floats, margins: Floats2
) -> None:
    n_classes = tables.n_classes
    for i in range(len(which)):
        table = which[i]
        _read(tables, table, clock, cells)
        n_states = tables.layout[table].context_rows - 1
        # Both cases sum over strata of a two-way table: states by class, or for each class, by parent.
        if tables.layout[table].arity == 1:
            n_strata, n_others, other_stride = 1, n_classes, 1
        else:
            n_strata, other_stride = n_classes, (n_states + 1) * n_classes
            n_others = tables.layout[table].n_slots // (n_states + 1)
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
