"""Moving counts between tables whose layouts differ."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from streambnc._kernels.compiler import array_of, helper, inlined, kernel, scalar_kernel, unsigned
from streambnc._kernels.records import LISTED, Floats, Ints, Ints2, Tables, record
from streambnc._kernels.tables import (
    FADED,
    ask_for,
    bring_into,
    claim,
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
# A row of the source and the first class that it holds; the keys of its cell and its total in the target.
MOVE = record("row", "label", "cell", "total")


@inlined
def _is_live(tables: Tables, table: int, row: int, clock: int) -> bool:
    """No faster rate recalls more than the slowest."""
    n_classes, total = tables.layout[unsigned(table)].n_classes, 0.0
    for label in range(n_classes):
        total += tables.counts[unsigned(row + label)]
    if total <= 0 or tables.rates[0] == 0:
        return total > 0
    total *= staleness(tables, row + n_classes, 0, epoch_of(tables, clock))
    return total > FADED * inflation(tables, 0, clock)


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
    moves: Annotated[np.ndarray, array_of(MOVE)],
) -> None:
    """Add each source table of `pairs` to its target, which must have the room.

    The targets of as many rows as `moves` holds are fetched side by side.
    """
    epochs = epoch_of(source, source_clock), epoch_of(target, target_clock)
    for rate in range(len(source.rates)):
        rescaling[rate] = inflation(target, rate, target_clock) / inflation(source, rate, source_clock)
    for pair in range(len(pairs)):
        own, table, slot = pairs[pair, 0], pairs[pair, 1], 0
        spec = source.layout[own]
        while slot < spec.n_slots:
            n_moves = 0
            while slot < spec.n_slots and n_moves < len(moves):
                move = moves[n_moves]
                move.row, slot = spec.start + slot * spec.row_width, slot + 1
                if not _is_live(source, own, move.row, source_clock):
                    continue
                key, move.label = key_and_label(source, own, slot - 1)
                within = np.int64(unsigned(key) % unsigned(spec.context_rows)) - 1
                if within < 0 or not 0 <= move.label < len(class_map):
                    continue  # totals are summed again from the cells
                for j in range(spec.arity):
                    axis = source.axes[own, j]
                    variable, digits = variables[axis.variable], key if axis.total_stride else within
                    value = unsigned(digits) // unsigned(axis.cell_stride) % unsigned(variable.n_states)
                    state[variable.target] = state_maps[unsigned(variable.first_state) + value]
                move.cell, move.total = keys_of(target, table, state)
                ask_for(target, table, move.cell)
                ask_for(target, table, move.total)
                n_moves += move.cell >= 0
            for i in range(n_moves):
                _add_moved(source, own, target, table, moves[i], class_map, epochs, rescaling)


@inlined
def _add_moved(
    source: Tables,
    own: int,
    target: Tables,
    table: int,
    move: Any,
    class_map: Ints,
    epochs: Any,
    rescaling: Floats,
) -> None:
    n_classes, n_places = source.layout[own].n_classes, target.layout[table].n_classes
    row, codes, counts = move.row, class_map[move.label :], target.counts
    n_held, is_apart = min(n_classes, len(codes)), is_listed(target, table)
    n_together = 1 if is_apart else n_held
    for first in range(n_held if is_apart else 1):
        if n_together < n_held and not source.counts[row + first] > 0:
            continue
        cell = claim(target, table, move.cell, codes[first])
        total = claim(target, table, move.total, codes[first]) if target.has_totals else cell
        bring_into(target, table, cell, epochs[1])
        if target.rates[0]:
            bring_into(target, table, total, epochs[1])
        for rate in range(n_rates(source, own)):
            factor = staleness(source, row + n_classes, rate, epochs[0]) * rescaling[rate]
            for label in range(first, first + n_together):
                amount = source.counts[unsigned(row + rate_start(n_classes, rate) + label)] * factor
                place = rate_start(n_places, rate) + (0 if is_apart else codes[unsigned(label)])
                counts[unsigned(cell + place)] += amount
                if target.has_totals and not rate:
                    counts[unsigned(total + place)] += amount
