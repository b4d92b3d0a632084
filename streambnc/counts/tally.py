"""Counting a block of rows into dense tables.

A long block repeats the same few combinations of states. So it is counted once into a histogram for each
carrier, and the carrier's tables are sums over that. Other tables count the rows themselves.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from streambnc._kernels.counting import STRETCH, add_block
from streambnc._kernels.histograms import LEVEL, Digits, HistogramPlan, Scratch, add_carried, to_digits
from streambnc._kernels.records import Block
from streambnc.counts.histogram_plan import plan_histograms
from streambnc.counts.store import TableStore
from streambnc.threads import Call

MIN_ROWS_FOR_HISTOGRAMS = 4096
# A histogram's places are 16 bits wide, and so it has at most 16 variables.
_MAX_CELLS, _MAX_DEPTH = 2**16, 16
_FORGOTTEN = 60  # halvings


def as_digits(block: Block, sizes: np.ndarray, variables: np.ndarray | None = None) -> Digits:
    """Of `variables`, or of all."""
    values = np.empty((len(sizes) + 1, len(block.labels)), np.uint8)
    has_missing, wanted = np.zeros(len(sizes), np.int64), np.arange(len(sizes))
    is_unweighted = to_digits(block, wanted if variables is None else variables, values, has_missing)
    return Digits(values, has_missing, sizes + has_missing, is_unweighted)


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
    n_rows, tables = len(block.labels), store.tables
    if not n_rows or not len(which):
        return []
    plan, uncarried = None, which
    if store.uses_histograms and n_rows >= MIN_ROWS_FOR_HISTOGRAMS:
        if digits is None:
            variables = np.unique(store.variables[which])
            digits = as_digits(block, store.sizes, variables[variables >= 0])
        plan = _plan(store, which, digits)
        uncarried = plan.tables[plan.bounds[-1] :]
    calls: list[Call] = []
    last = clock + n_rows - 1
    for rate, halvings in enumerate(tables.rates):
        weights, first = block.weights, 0
        if halvings:
            if (first := max(math.ceil(max(now, last) - clock - _FORGOTTEN / halvings), 0)) >= n_rows:
                continue
            weights = np.zeros(n_rows)
            weights[first:] = block.weights[first:] * np.exp2(np.arange(first + 1 - n_rows, 1) * halvings)
        if plan is not None and digits is not None and len(plan.carriers):
            counts_once = digits.is_unweighted and not halvings
            scratch = Scratch(
                np.empty(2 * plan.n_cells, np.uint32 if counts_once else np.float64),
                np.empty(STRETCH, np.uint16),
                np.empty((2, plan.n_cells), np.int64),
                np.empty(_MAX_DEPTH + 1, LEVEL),
            )
            amounts = weights[:0] if counts_once else weights
            calls.append(partial(add_carried, tables, plan, digits, amounts, rate, last, scratch))
        if len(uncarried):
            faded, places = block._replace(weights=weights), np.empty((3, STRETCH), np.int32)
            calls.append(partial(add_block, tables, uncarried, faded, first, rate, last, places))
    return calls


def _plan(store: TableStore, which: np.ndarray, digits: Digits) -> HistogramPlan:
    # Rounded, so that blocks of about one length share a plan.
    n_rows = 4 ** round(math.log(digits.values.shape[1], 4))
    # A variable of one state takes no room, but it does lengthen its carrier.
    radix, n_classes = np.maximum(digits.radix, 2), store.tables.n_classes
    recipe = (n_rows, n_classes, which.tobytes(), radix.tobytes())
    plan = store.cache.get(recipe)
    if not isinstance(plan, HistogramPlan):
        if len(store.cache) > 8:
            store.cache.clear()
        plan = plan_histograms(store.variables, which, radix, n_classes, n_rows, min(2 * n_rows, _MAX_CELLS))
        store.cache[recipe] = plan
    return plan
