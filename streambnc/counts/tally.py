"""Counting a block of rows into dense tables.

A long block repeats the same few combinations of states. So it is counted once into a histogram for each
carrier, and the carrier's tables are sums over that. Other tables count the rows themselves.
"""

from __future__ import annotations

import functools
import math
from functools import partial

import numpy as np

from streambnc._kernels.counting import CHUNK_ROWS, add_block
from streambnc._kernels.histograms import LEVEL, Digits, HistogramPlan, Scratch, add_carried, to_digits
from streambnc._kernels.records import Block, Tables
from streambnc.counts.histogram_plan import MAX_DEPTH, plan_histograms
from streambnc.counts.store import TableStore
from streambnc.threads import Call

MIN_ROWS_FOR_HISTOGRAMS = 4096
# Fewer rows repay them if they go into very many tables: at least so many rows, and rows times tables.
_FEWEST_ROWS, _LEAST_WORK = 256, 1_000_000
_FORGOTTEN = 60  # halvings


def as_digits(block: Block, sizes: np.ndarray, variables: np.ndarray | None = None) -> Digits:
    """Of `variables`, or of all."""
    values = np.empty((len(sizes) + 1, len(block.labels)), np.uint8)
    (lowest, radix), wanted = np.zeros((2, len(sizes)), np.int64), np.arange(len(sizes))
    is_unweighted = to_digits(block, wanted if variables is None else variables, values, lowest, radix)
    return Digits(values, lowest, radix, is_unweighted)


def repays_histograms(store: TableStore, n_tables: int, n_rows: int) -> bool:
    is_long = n_rows >= MIN_ROWS_FOR_HISTOGRAMS or (
        n_rows >= _FEWEST_ROWS and n_rows * n_tables >= _LEAST_WORK
    )
    return store.uses_histograms and is_long


def inflations(tables: Tables, clock: int) -> list[float]:
    """For each rate, what a unit weight learned at `clock` is stored as."""
    return [
        2.0 ** (max(clock, 0) % tables.epoch_rows * rate) if rate else 1.0 for rate in tables.rates.tolist()
    ]


def tally(
    store: TableStore,
    which: np.ndarray,
    block: Block,
    clock: int,
    digits: Digits | None = None,
    now: int = 0,
) -> list[Call]:
    """The calls that count `block`, whose first row is learned at `clock`, into the dense tables `which`.

    A rate leaves out the rows that it has forgotten by the clock `now`.
    """
    n_rows, tables, last = len(block.labels), store.tables, clock + len(block.labels) - 1
    if not n_rows or not len(which):
        return []
    weights, firsts = _faded(tables, block.weights, max(now, last) - clock)
    calls: list[Call] = []
    if len(weights) and repays_histograms(store, len(which), n_rows):
        if digits is None:
            digits = as_digits(block, store.sizes, store.variables_of(which))
        plan = _plan(store, which, digits)
        which = plan.tables[plan.bounds[-1] :]
        for rate in range(len(weights) if len(plan.carriers) else 0):
            counts_once = digits.is_unweighted and not tables.rates[rate]
            scratch = Scratch(
                np.empty(2 * plan.n_cells, np.uint32 if counts_once else np.float64),
                np.empty(CHUNK_ROWS, np.uint16),
                np.empty(MAX_DEPTH, np.int64),
                np.empty((2, plan.n_cells), np.int64),
                np.empty(MAX_DEPTH + 1, LEVEL),
            )
            amounts = weights[rate, :0] if counts_once else weights[rate]
            calls.append(partial(add_carried, tables, plan, digits, amounts, rate, last, scratch))
    if len(weights) and len(which):
        if tables.epoch_rows:
            weights = weights * np.array(inflations(tables, last))[: len(weights), None]
        places = np.empty((3, CHUNK_ROWS), np.int32)
        calls.append(partial(add_block, tables, which, block, weights, firsts, last, places))
    return calls


def _faded(tables: Tables, weights: np.ndarray, age: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights as of the last row, for each rate that recalls any; and the first row that it does recall.

    The very first row is `age` rows old.
    """
    n_rows = len(weights)
    if not tables.epoch_rows:
        return weights[None], np.zeros(1, np.int64)
    firsts = [max(math.ceil(age - _FORGOTTEN / rate), 0) if rate else 0 for rate in tables.rates.tolist()]
    faded = np.zeros((sum(first < n_rows for first in firsts), n_rows))
    for row, first, rate in zip(faded, firsts, tables.rates.tolist(), strict=False):
        row[first:] = weights[first:]
        if rate:
            row[first:] *= _fading(rate, 1 << (n_rows - first).bit_length())[first - n_rows :]
    return faded, np.array(firsts)


@functools.lru_cache(maxsize=8)
def _fading(rate: float, n_rows: int) -> np.ndarray:
    return np.exp2(np.arange(1 - n_rows, 1) * rate)


def _plan(store: TableStore, which: np.ndarray, digits: Digits) -> HistogramPlan:
    # Rounded, so that blocks of about one length share a plan.
    n_rows = max(4 ** round(math.log(digits.values.shape[1], 4)), MIN_ROWS_FOR_HISTOGRAMS)
    # A variable of one state takes no room, but it does lengthen its carrier.
    radix, n_classes = np.maximum(store.sizes + (digits.lowest < 0), 2), store.tables.n_classes
    recipe = (n_rows, n_classes, which.tobytes(), radix.tobytes())
    plan = store.cache.get(recipe)
    if not isinstance(plan, HistogramPlan):
        if len(store.cache) > 8:
            store.cache.clear()
        plan = plan_histograms(store.variables, which, radix, digits.radix, n_classes, n_rows)
        store.cache[recipe] = plan
    return plan
