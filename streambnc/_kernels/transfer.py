"""Moving counts between tables whose layouts differ."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, helper, kernel, scalar_kernel
from streambnc._kernels.records import Floats, Ints, Ints2, Tables, record
from streambnc._kernels.tables import (
    FADED,
    bring_into,
    claim,
    epoch_of,
    inflation,
    keys_of,
    n_rates,
    rate_start,
    staleness,
)

SOURCE_VARIABLE = record(
    "n_states",
    "target",  # the target's variable
    "first_state",  # in `state_maps`, where a state mapped to -1 is dropped
)


@helper
def _is_live(tables: Tables, table: int, row: int, clock: int) -> bool:
    for rate in range(n_rates(tables, table)):
        total = 0.0
        for label in range(tables.n_classes):
            total += tables.counts[row + rate_start(tables, rate) + label]
        if total > 0:
            if tables.rates[rate] == 0:
                return True
            if total * staleness(tables, row, rate, epoch_of(tables, clock)) > FADED * inflation(
                tables, rate, clock
            ):
                return True
    return False


@scalar_kernel
def count_live_rows(tables: Tables, which: Ints, clock: int, n_live: Ints) -> None:
    for i in range(len(which)):
        table = which[i]
        spec = tables.layout[table]
        n_live[i] = 0
        for slot in range(spec.n_slots):
            n_live[i] += _is_live(tables, table, spec.start + slot * spec.row_width, clock)


@kernel
def copy_tables(source: Floats, target: Floats, starts: Ints2, lengths: Ints) -> None:
    for i in range(len(lengths)):
        old, new = source[starts[0, i] :], target[starts[1, i] :]
        for cell in range(lengths[i]):
            new[cell] = old[cell]


@scalar_kernel
def transfer(
    source: Tables,
    target: Tables,
    pairs: Ints2,
    variables: Annotated[np.ndarray, array_of(SOURCE_VARIABLE)],
    state_maps: Ints,
    class_map: Ints,
    source_clock: int,
    target_clock: int,
    state: Ints,
) -> None:
    """Add each source table of `pairs` to its target, which must have the room."""
    source_epoch, target_epoch = epoch_of(source, source_clock), epoch_of(target, target_clock)
    for pair in range(len(pairs)):
        spec, table = source.layout[pairs[pair, 0]], pairs[pair, 1]
        for slot in range(spec.n_slots):
            row = spec.start + slot * spec.row_width
            if not _is_live(source, pairs[pair, 0], row, source_clock):
                continue
            key = int(source.counts[row + spec.row_width - 1]) - 1 if spec.is_sparse else slot
            within = key % spec.context_rows - 1
            if within < 0:
                continue  # totals are summed again from the cells
            for j in range(spec.arity):
                axis = source.axes[pairs[pair, 0], j]
                variable = variables[axis.variable]
                value = (key if axis.total_stride else within) // axis.cell_stride % variable.n_states
                state[variable.target] = state_maps[variable.first_state + value]
            cell_key, total_key = keys_of(target, table, state)
            if cell_key < 0:
                continue
            cell, total = claim(target, table, cell_key), claim(target, table, total_key)
            bring_into(target, table, cell, target_epoch)
            bring_into(target, table, total, target_epoch)
            for rate in range(n_rates(source, pairs[pair, 0])):
                factor = staleness(source, row, rate, source_epoch) * (
                    inflation(target, rate, target_clock) / inflation(source, rate, source_clock)
                )
                for label in range(len(class_map)):
                    amount = source.counts[row + rate_start(source, rate) + label] * factor
                    target.counts[cell + rate_start(target, rate) + class_map[label]] += amount
                    target.counts[total + rate_start(target, rate) + class_map[label]] += amount
