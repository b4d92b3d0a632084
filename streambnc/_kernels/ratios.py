"""The adaptive model's inputs: for each table and rate, how a row's cell moves the odds of each class.

    P(class | cell) = (count + weight * base) / (all classes' counts + weight),   input = log(P / base)

The base is the same chance from the table with one parent fewer; at a faster rate, from the same table at
the slowest. Inputs are single precision, since twice as many of those fit a vector register. Nothing here may
be reordered by the compiler: an export must get the same bits for a term alone as a prediction gets for all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streambnc._kernels.compiler import helper, inlined, unsigned
from streambnc._kernels.records import DENSE, Floats, Floats2, Ints, Singles, Singles2, Singles3, Tables
from streambnc._kernels.tables import (
    ZERO_ROW,
    epoch_of,
    find,
    home_of,
    inflation,
    is_listed,
    keys_of,
    rate_start,
    read_list,
    staleness,
)
from streambnc._kernels.vectors import (
    DOUBLE_LANES,
    LANES,
    at_most,
    columns,
    exponent_and_mantissa,
    gather,
    load,
    prefetch,
    repeat,
    store,
)

single = np.float32
# Counts and chances are held within these, well clear of overflow and of slow subnormal numbers.
LEAST, _MOST = 1e-18, 1e18
# A cache line, in counts.
_LINE = 8


class Reading(NamedTuple):
    """The class's own term is first, and every term comes after its base.

    Each array by term but the first has a vector's room to spare, and so has the memory behind `inputs`.
    """

    tables: Ints
    bases: Ints
    # The bounds of runs of terms whose bases all lie in earlier runs.
    levels: Ints
    # The bounds of each rate's inputs. The slowest ends with words and numbers; others have leading terms.
    starts: Ints
    backoff: float
    recent_backoff: float
    # A view of the scorer's unit of weight, which learning moves.
    unit: Floats
    # For each rate, what is left of a count after 0, 1, 2... epochs.
    fading: Floats2
    # By rate, class code and term.
    counts: Singles3
    # Class codes by inputs: the log ratios.
    inputs: Singles2
    # Class codes by terms, at the slowest rate.
    chances: Singles2
    logs: Singles2
    # For each term: where its cell lies in the pool, the epochs since that was written, and what turns its
    # counts into today's.
    cells: Ints
    ages: Ints
    factors: Floats
    # One over each term's smoothed total, by rate.
    inverses: Singles2
    # For each class, its count in a listed cell.
    listed: Floats
    # For each input that is smooth in a number: its variable, and the bounds of its states in `scores`.
    smooth_variables: Ints
    smooth_bounds: Ints
    scores: Singles
    # Those inputs for the row in hand, 0 only where missing; then the intercept's, so much for each other.
    numbers: Singles
    presence: float


@inlined
def n_terms_at(reading: Reading, rate: int) -> int:
    return min(reading.starts[rate + 1] - reading.starts[rate], len(reading.tables))


@inlined
def in_rows(unit: Floats, weight: float) -> float:
    return weight / unit[0] if unit[0] else weight


@helper
def read_counts(tables: Tables, reading: Reading, known: Ints, clock: int, n_rates: int) -> None:
    """Fill in the counts of the row's cells at the first `n_rates` rates."""
    epoch, has_lists = epoch_of(tables, clock - 1), _find_cells(tables, reading, known, n_rates)
    cells, ages, factors, pool = reading.cells, reading.ages, reading.factors, tables.counts
    oldest, n_classes, stride = 0, reading.counts.shape[1], reading.counts.shape[2]
    for t in range(len(reading.tables) if tables.rates[n_rates - 1] else 0):
        stamp = pool[unsigned(cells[t] + tables.n_classes)]
        ages[t] = age = int(epoch - stamp) & -int(stamp != 0)
        oldest |= age
    for rate in range(n_rates):
        scale, n_terms = (
            in_rows(reading.unit, 1 / inflation(tables, rate, clock - 1)),
            n_terms_at(reading, rate),
        )
        if unsigned(oldest) < unsigned(reading.fading.shape[1]):
            for t in range(n_terms):
                factors[t] = scale * reading.fading[rate, unsigned(ages[t] & oldest)]
        else:
            for t in range(n_terms):
                factors[t] = scale * staleness(tables, cells[t] + tables.n_classes, rate, epoch)
        # The last vector's spare lanes may be of deeper tables, whose rows end before this rate.
        for t in range(n_terms, n_terms + LANES):
            cells[t] = ZERO_ROW
        # A few rows from end to end, which the processor fetches ahead. It cannot for all rows at once.
        for t in range(0, n_terms, LANES):
            for c in range(0, n_classes, DOUBLE_LANES):
                origin, n_left = rate_start(tables.n_classes, rate) + c, n_classes - c
                vectors = columns(pool, origin, n_left, cells, factors, t, LEAST)
                at = (rate * n_classes + c) * stride + t
                store(reading.counts, at, at_most(vectors[0], _MOST))
                if n_left > 1:
                    store(reading.counts, at + stride, at_most(vectors[1], _MOST))
                if n_left > 2:
                    store(reading.counts, at + 2 * stride, at_most(vectors[2], _MOST))
                if n_left > 3:
                    store(reading.counts, at + 3 * stride, at_most(vectors[3], _MOST))
    if has_lists:
        _read_lists(tables, reading, known, clock, n_rates)
    n_present = 0
    for i, v in enumerate(reading.smooth_variables):
        at = reading.smooth_bounds[i] + known[v]
        is_number = known[v] >= 0 and at < reading.smooth_bounds[i + 1]
        reading.numbers[i] = reading.scores[at] if is_number else 0
        n_present += is_number
    if len(reading.numbers):
        reading.numbers[-1] = n_present * reading.presence


@inlined
def _find_cells(tables: Tables, reading: Reading, known: Ints, n_rates: int) -> bool:
    """All are asked for before any is waited for. Listed ones are left empty; True if there are such."""
    cells, has_sparse, has_lists = reading.cells, False, False
    reach = rate_start(tables.n_classes, n_rates) - 1
    for t, table in enumerate(reading.tables):
        spec, key = tables.layout[unsigned(table)], keys_of(tables, table, known)[0]
        if key < 0 or is_listed(tables, table):
            cells[t], has_lists = ZERO_ROW, has_lists or key >= 0
            continue
        if spec.form == DENSE:
            cells[t] = row = spec.start + key * spec.row_width
            last = min(reach, spec.row_width - 1)
        else:
            cells[t], has_sparse = ~key, True
            row, last = spec.start + home_of(tables, table, key) * spec.row_width, spec.row_width - 1
        prefetch(tables.counts, row)
        prefetch(tables.counts, row + min(last, _LINE))
        prefetch(tables.counts, row + min(last, 2 * _LINE))
        prefetch(tables.counts, row + last)
    for t in range(len(reading.tables) * has_sparse):
        if cells[t] < 0:
            cells[t] = find(tables, reading.tables[t], ~cells[t], -1)
    return has_lists


@helper
def _read_lists(tables: Tables, reading: Reading, known: Ints, clock: int, n_rates: int) -> None:
    for rate in range(n_rates):
        epoch, scale = (
            epoch_of(tables, clock - 1),
            in_rows(reading.unit, 1 / inflation(tables, rate, clock - 1)),
        )
        for t, table in enumerate(reading.tables[: n_terms_at(reading, rate)]):
            key = keys_of(tables, table, known)[0]
            if key >= 0 and is_listed(tables, table):
                read_list(tables, table, find(tables, table, key, -1), rate, epoch, reading.listed)
                for c in range(reading.counts.shape[1]):
                    reading.counts[rate, c, t] = min(reading.listed[c] * scale + LEAST, _MOST)


@inlined
def _log(x: Any) -> Any:
    """Of a vector, to 4e-5."""
    exponent, mantissa = exponent_and_mantissa(x)
    u = mantissa - 1.0
    tail = u * (u * 0.17518957 - 0.26813126) + 0.33602878
    return exponent * 0.69314718 + u * (u * (u * tail - 0.4996027) + 0.99997512)


@inlined
def _invert_totals(reading: Reading, rate: int, weight: single) -> None:
    _, n_classes, stride = reading.counts.shape
    for t in range(0, n_terms_at(reading, rate), LANES):
        total = repeat(weight)
        for c in range(rate * n_classes, (rate + 1) * n_classes):
            total = total + load(reading.counts, c * stride + t)
        store(reading.inverses, rate * stride + t, repeat(single(1)) / total)


@inlined
def _mute_constants(reading: Reading, n_rates: int) -> None:
    """A cell that holds every row would only repeat the class's own table, so it is read as empty."""
    totals, n_roots, n_full = reading.inverses[0], reading.levels[1], 0
    for t in range(n_roots):
        n_full += totals[t] == totals[0]
    for t in range(1, n_roots if n_full > 1 else 0):
        if totals[t] == totals[0]:
            totals[t] = 1 / reading.backoff
            for rate in range(n_rates):
                for c in range(reading.counts.shape[1]):
                    reading.counts[rate, c, t] = LEAST


@helper
def to_ratios(reading: Reading, n_rates: int) -> None:
    """Turn the counts into the inputs of the first `n_rates` rates. The others are left undefined."""
    counts, chances, logs, inputs = reading.counts, reading.chances, reading.logs, reading.inputs
    (n_classes, stride), n_terms, total = chances.shape, len(reading.tables), 0.0
    inverses, bases, weight = reading.inverses, reading.bases, single(reading.backoff)
    _invert_totals(reading, 0, weight)
    _mute_constants(reading, n_rates)
    for c in range(n_classes):
        total += counts[0, c, 0] + 1.0
    for c in range(n_classes):
        chances[c, 0] = (counts[0, c, 0] + 1.0) / total
    for level in range(len(reading.levels) - 1):
        for t in range(reading.levels[level], reading.levels[level + 1], LANES):
            for c in range(n_classes):
                at = c * stride
                base = gather(chances, at, bases, t) if level else repeat(chances[c, 0])
                store(chances, at + t, (load(counts, at + t) + base * weight) * load(inverses, t) + LEAST)
    for c in range(n_classes):
        for t in range(0, n_terms, LANES):
            store(logs, c * stride + t, _log(load(chances, c * stride + t)))

    weight, n_roots = single(reading.recent_backoff), reading.levels[1]
    for rate in range(1, n_rates):
        _invert_totals(reading, rate, weight)
    # In order, since a vector's spare lanes fall on the inputs that follow.
    for c in range(n_classes):
        at, first = c * stride, c * inputs.shape[1]
        store(inputs, first, _log(repeat(chances[c, 0] * single(n_classes))))
        for t in range(1, n_roots, LANES):
            store(inputs, first + t, load(logs, at + t) - logs[c, 0])
        for t in range(n_roots, n_terms, LANES):
            store(inputs, first + t, load(logs, at + t) - gather(logs, at, bases, t))
        for rate in range(1, n_rates):
            own, start = (rate * n_classes + c) * stride, first + reading.starts[rate]
            for t in range(0, n_terms_at(reading, rate), LANES):
                smoothed = load(counts, own + t) + load(chances, at + t) * weight
                chance = smoothed * load(inverses, rate * stride + t) + LEAST
                store(inputs, start + t, _log(chance) - load(logs, at + t))
        numbers = inputs[c, reading.starts[1] - len(reading.numbers) :]
        for i in range(len(reading.numbers)):
            numbers[i] = reading.numbers[i]
