"""Moving counts between tables whose layouts differ."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from streambnc._kernels.compiler import array_of, helper, kernel, scalar_kernel
from streambnc._kernels.records import LISTED, Floats, Ints, Ints2, Tables, record
from streambnc._kernels.tables import (
    FADED,
    bring_into,
    claim,
    column_of,
    epoch_of,
    inflation,
    is_listed,
    key_and_label,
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
    n_classes = tables.layout[table].n_classes
    for rate in range(n_rates(tables, table)):
        total = 0.0
        for label in range(n_classes):
            total += tables.counts[row + rate_start(n_classes, rate) + label]
        if total > 0:
            if tables.rates[rate] == 0:
                return True
            total *= staleness(tables, row + n_classes, rate, epoch_of(tables, clock))
            if total > FADED * inflation(tables, rate, clock):
                return True
    return False


@helper
def n_live_rows(tables: Tables, table: int, clock: int, as_listed: bool) -> int:
    """The slots that a table's counts would take in a sparse one."""
    spec, n_live = tables.layout[table], 0
    for slot in range(spec.n_slots):
        row = spec.start + slot * spec.row_width
        if _is_live(tables, table, row, clock):
            n_live += 1
            for label in range(spec.n_classes if as_listed and spec.form != LISTED else 0):
                n_live += tables.counts[row + label] > 0
        elif spec.form == LISTED and tables.counts[row + spec.row_width - 1]:
            n_live += key_and_label(tables, table, slot)[1] < 0
    return n_live


@scalar_kernel
def count_live_rows(tables: Tables, which: Ints, clock: int, as_listed: bool, n_live: Ints) -> None:
    for i, table in enumerate(which):
        n_live[i] = n_live_rows(tables, table, clock, as_listed)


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
    rescaling: Floats,
    state: Ints,
) -> None:
    """Add each source table of `pairs` to its target, which must have the room."""
    source_epoch, target_epoch = epoch_of(source, source_clock), epoch_of(target, target_clock)
    for rate in range(len(source.rates)):
        rescaling[rate] = inflation(target, rate, target_clock) / inflation(source, rate, source_clock)
    for pair in range(len(pairs)):
        spec, table = source.layout[pairs[pair, 0]], pairs[pair, 1]
        for slot in range(spec.n_slots):
            row = spec.start + slot * spec.row_width
            if not _is_live(source, pairs[pair, 0], row, source_clock):
                continue
            key, first_label = key_and_label(source, pairs[pair, 0], slot)
            within = key % spec.context_rows - 1
            if within < 0 or not 0 <= first_label < len(class_map):
                continue  # totals are summed again from the cells
            for j in range(spec.arity):
                axis = source.axes[pairs[pair, 0], j]
                variable = variables[axis.variable]
                value = (key if axis.total_stride else within) // axis.cell_stride % variable.n_states
                state[variable.target] = state_maps[variable.first_state + value]
            cell_key, total_key = keys_of(target, table, state)
            if cell_key < 0:
                continue
            n_held, n_places = (
                min(spec.n_classes, len(class_map) - first_label),
                target.layout[table].n_classes,
            )
            n_together = 1 if is_listed(target, table) else n_held
            for first in range(0, n_held, n_together):
                if n_together < n_held and not source.counts[row + first] > 0:
                    continue
                code = class_map[first_label + first]
                cell = claim(target, table, cell_key, code)
                total = claim(target, table, total_key, code) if target.has_totals else cell
                bring_into(target, table, cell, target_epoch)
                if target.rates[0]:
                    bring_into(target, table, total, target_epoch)
                for rate in range(n_rates(source, pairs[pair, 0])):
                    factor = staleness(source, row + spec.n_classes, rate, source_epoch) * rescaling[rate]
                    for label in range(first, first + n_together):
                        amount = source.counts[row + rate_start(spec.n_classes, rate) + label] * factor
                        place = rate_start(n_places, rate) + column_of(
                            target, table, class_map[first_label + label]
                        )
                        target.counts[cell + place] += amount
                        target.counts[total + place] += amount if target.has_totals and not rate else 0.0
