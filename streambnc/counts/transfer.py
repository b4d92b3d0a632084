"""Moving counts between tables whose layouts differ."""

from __future__ import annotations

import numpy as np

from streambnc.compiled import inlined, kernel
from streambnc.counts.cells import (
    ARITY,
    CONTEXT_ROWS,
    FADED,
    FIRST_VARIABLE,
    IS_SPARSE,
    N_SLOTS,
    ROW_WIDTH,
    START,
    Tables,
    bring_into,
    claim,
    epoch_of,
    inflation,
    keys_of,
    n_rates,
    rate_start,
    staleness,
)


@inlined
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


@kernel
def count_live_rows(tables: Tables, which: np.ndarray, clock: int, n_live: np.ndarray) -> None:
    for i, table in enumerate(which):
        spec = tables.layout[table]
        n_live[i] = 0
        for slot in range(spec[N_SLOTS]):
            n_live[i] += _is_live(tables, table, spec[START] + slot * spec[ROW_WIDTH], clock)


@kernel
def copy_tables(source: np.ndarray, target: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
    for i in range(len(lengths)):
        old, new = source[starts[0, i] :], target[starts[1, i] :]
        for cell in range(lengths[i]):
            new[cell] = old[cell]


@kernel
def transfer(
    source: Tables,
    target: Tables,
    pairs: np.ndarray,
    variables: np.ndarray,
    state_maps: np.ndarray,
    class_map: np.ndarray,
    source_clock: int,
    target_clock: int,
    state: np.ndarray,
) -> None:
    """Add each source table of `pairs` to its target, which must have the room.

    `variables` gives, for each source variable, its size, the target's variable, and where its map of
    states starts in `state_maps`. A state mapped to -1 is dropped.
    """
    source_epoch, target_epoch = epoch_of(source, source_clock), epoch_of(target, target_clock)
    for pair in range(len(pairs)):
        spec, table = source.layout[pairs[pair, 0]], pairs[pair, 1]
        for slot in range(spec[N_SLOTS]):
            row = spec[START] + slot * spec[ROW_WIDTH]
            if not _is_live(source, pairs[pair, 0], row, source_clock):
                continue
            key = int(source.counts[row + spec[ROW_WIDTH] - 1]) - 1 if spec[IS_SPARSE] else slot
            within = key % spec[CONTEXT_ROWS] - 1
            if within < 0:
                continue  # totals are summed again from the cells
            for column in range(FIRST_VARIABLE, FIRST_VARIABLE + 3 * spec[ARITY], 3):
                v, stride, is_parent = spec[column], spec[column + 1], spec[column + 2] != 0
                value = (key if is_parent else within) // stride % variables[v, 0]
                state[variables[v, 1]] = state_maps[variables[v, 2] + value]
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
