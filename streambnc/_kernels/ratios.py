"""The adaptive model's inputs: for each table and rate, how a row's cell moves the odds of each class.

    P(class | cell) = (count + weight * base) / (all classes' counts + weight),   input = log(P / base)

The base is the same chance from the table with one parent fewer; at a faster rate, from the same table at
the slowest. Inputs are single precision, since twice as many of those fit a vector register. Nothing here may
be reordered by the compiler: an export must get the same bits for a term alone as a prediction gets for all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.compiler import helper, inlined, unsigned
from streambnc._kernels.records import Floats, Ints, Singles, Singles2, Tables
from streambnc._kernels.tables import (
    ZERO_ROW,
    epoch_of,
    find,
    inflation,
    is_listed,
    keys_of,
    rate_start,
    spread,
    staleness,
)

single = np.float32
# Counts and chances are held within these, well clear of overflow and of slow subnormal numbers.
LEAST, _MOST = 1e-18, 1e18
_ROOT_HALF = int(single(0.5**0.5).view(np.int32))


class Reading(NamedTuple):
    """The class's own term is first, and every term comes after its base."""

    tables: Ints
    bases: Ints
    # The bounds of runs of terms whose bases all lie in earlier runs.
    levels: Ints
    # The bounds of each rate's inputs. The slowest ends with those of words; a faster has leading terms only.
    starts: Ints
    backoff: float
    recent_backoff: float
    # Class codes by inputs: first the counts, then the log ratios.
    inputs: Singles2
    # Class codes by terms, at the slowest rate.
    chances: Singles2
    logs: Singles2
    # For each term: where its cell lies in the pool, one over its smoothed total, and its base.
    cells: Ints
    inverses: Singles
    base: Singles
    # For each class, its count in a listed cell.
    listed: Floats


@inlined
def _log(x: single) -> single:
    """To 4e-5, in operations that vectorise."""
    bits = single(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF) >> 23)
    u = np.int32(bits - (exponent << 23)).view(single) - single(1)
    tail = single(0.33602878) + u * (single(-0.26813126) + u * single(0.17518957))
    return single(exponent) * single(0.69314718) + u * (
        single(0.99997512) + u * (single(-0.4996027) + u * tail)
    )


@helper
def read_counts(tables: Tables, reading: Reading, known: Ints, clock: int, n_rates: int) -> None:
    """Put the counts of the row's cells in the inputs of the first `n_rates` rates."""
    inputs, epoch = reading.inputs, epoch_of(tables, clock - 1)
    for t, table in enumerate(reading.tables):
        key = keys_of(tables, table, known)[0]
        reading.cells[t] = ZERO_ROW if key < 0 else find(tables, table, key, -1)
    for rate in range(n_rates):
        first, scale = reading.starts[rate], 1 / inflation(tables, rate, clock - 1)
        for t in range(min(reading.starts[rate + 1] - first, len(reading.tables))):
            counts, cell, factor = tables.counts, reading.cells[t], scale
            if is_listed(tables, reading.tables[t]):
                spread(tables, reading.tables[t], cell, rate, epoch, reading.listed)
                counts, cell = reading.listed, 0
            else:
                factor *= staleness(tables, cell + tables.n_classes, rate, epoch)
                cell += rate_start(tables.n_classes, rate)
            for c in range(len(inputs)):
                inputs[c, unsigned(first + t)] = min(counts[unsigned(cell + c)] * factor + LEAST, _MOST)


@inlined
def _invert_totals(reading: Reading, first: int, n_terms: int, weight: single) -> None:
    inverses = reading.inverses
    for t in range(n_terms):
        inverses[t] = weight
    for c in range(len(reading.inputs)):
        for t in range(n_terms):
            inverses[t] += reading.inputs[c, unsigned(first + t)]
    for t in range(n_terms):
        inverses[t] = single(1) / inverses[t]


@helper
def to_ratios(reading: Reading, n_rates: int) -> None:
    """Turn the counts in the inputs into log ratios."""
    n_classes, n_terms = reading.chances.shape
    inverses, base, weight, total = reading.inverses, reading.base, single(reading.backoff), 0.0
    _invert_totals(reading, 0, n_terms, weight)
    for c in range(n_classes):
        total += reading.inputs[c, 0] + 1.0
    for c in range(n_classes):
        inputs, chances, logs = reading.inputs[c], reading.chances[c], reading.logs[c]
        chances[0] = (inputs[0] + 1.0) / total
        for level in range(len(reading.levels) - 1):
            low, high = unsigned(reading.levels[level]), unsigned(reading.levels[level + 1])
            for t in range(low, high):
                base[t] = chances[unsigned(reading.bases[t])]
            for t in range(low, high):
                chances[t] = (inputs[t] + weight * base[t]) * inverses[t] + single(LEAST)
        for t in range(n_terms):
            logs[t] = _log(chances[t])
        for t in range(n_terms):
            inputs[t] = logs[t] - logs[unsigned(reading.bases[t])]
        inputs[0] = _log(chances[0] * single(n_classes))

    weight = single(reading.recent_backoff)
    for rate in range(1, n_rates):
        first, n_terms = reading.starts[rate], reading.starts[rate + 1] - reading.starts[rate]
        _invert_totals(reading, first, n_terms, weight)
        for c in range(n_classes):
            inputs, chances, logs = reading.inputs[c, first:], reading.chances[c], reading.logs[c]
            for t in range(n_terms):
                inputs[t] = _log((inputs[t] + weight * chances[t]) * inverses[t] + single(LEAST)) - logs[t]
