"""An entity's own past, as inputs that correct the pool's answer. docs/adaptive.md has the method.

A *slot* follows an entity, or a number against the entity's usual one. It has a cell for each of the entity's
states, or for each size of the deviation. A cell forgets only when it is visited.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of, helper, inlined
from streambnc._kernels.heads import OF_TIMELY, UNPREDICTED, Pools, pooled, softmax
from streambnc._kernels.ratios import in_rows
from streambnc._kernels.records import Floats, Floats2, Floats3, Ints, Singles3, Tables, record
from streambnc._kernels.tables import ask_for, epoch_of, find, inflation, staleness

SLOT = record(
    "term",  # to which its inputs belong
    "table",  # the term's
    "entity",  # a variable
    "number",  # a variable, or -1
    "n_bins",  # the number's
    "first_cell",
    "n_cells",  # 0 if the slot is not in use
)
N_SLOTS = 8
# In a row's scores, the inputs follow the pool's parts.
N_PARTS = OF_TIMELY + 1
# A cell's sums by class: the labels at each half-life, then at the first two, the chances that were expected.
HALF_LIVES = (1.0, 24.0, 4000.0)
LASTING, EXPECTED, N_SUMS = 2, 3, 5
_KEPT = tuple(2 ** (-1 / visits) for visits in HALF_LIVES)
# A slot has an input for each half-life. The last input is what the pool adds to the log frequencies.
N_SPANS = len(HALF_LIVES)
OTHERS = N_SLOTS * N_SPANS
N_INPUTS = OTHERS + 1
# A deviation is cut into steps, so many on each side of the usual. That is known after a few rows.
MOST_STEPS, FEWEST_ROWS = 16, 2.5
# Added to the labels and to those expected; and the weight of the frequencies in a lasting share.
_PRIORS, _BACKOFF = (0.5, 2.0), 32.0
# The variance of a weight before there is evidence, and how far it may wander at each step.
FIRST_VARIANCE, _WANDERING = 0.2, 2e-8


class Pasts(NamedTuple):
    # Empty if none is in use.
    slots: Annotated[np.ndarray, array_of(SLOT)]
    cells: Singles3
    # For each slot, where each of its number's bins lies, in steps.
    places: Floats2
    # By regime and input.
    weights: Floats2
    covariances: Floats3
    unit: Floats
    # 1 if predictions can be judged as they were made, and 1 if a slot has a number.
    is_timed: int
    has_numbers: int
    # Scratch: by class code, and twice by input.
    chances: Floats
    slopes: Floats2


@inlined
def regime_of(pasts: Pasts, regime: int, is_alone: int) -> int:
    """A cell cannot be read as it was some rows ago, so a lag is as good as no predictions."""
    return regime if pasts.is_timed and not is_alone else UNPREDICTED


@helper
def _cell(pasts: Pasts, j: int, tables: Tables, known: Ints, clock: int) -> int:
    """The row's, or -1. The usual number is the mean of the entity's bins in the table over the two."""
    slot = pasts.slots[j]
    if not slot.n_cells or known[slot.entity] < 0:
        return -1
    if slot.number < 0:
        return slot.first_cell + known[slot.entity] if known[slot.entity] < slot.n_cells else -1
    if not 0 <= known[slot.number] < slot.n_bins:
        return -1
    first = 1 + known[slot.entity] * tables.axes[slot.table, 1].cell_stride
    epoch, total, moment = epoch_of(tables, clock - 1), 0.0, 0.0
    for b in range(slot.n_bins):
        ask_for(tables, slot.table, first + b)
    for b in range(slot.n_bins):
        row, count = find(tables, slot.table, first + b, -1), 0.0
        for c in range(tables.n_classes):
            count += tables.counts[row + c]
        if count:
            count *= staleness(tables, row + tables.n_classes, 0, epoch)
            total, moment = total + count, moment + count * pasts.places[j, b]
    if in_rows(pasts.unit, total / inflation(tables, 0, clock - 1)) < FEWEST_ROWS:
        return -1
    # The offset keeps sums that differ by rounding on one side of a tie.
    steps = np.floor(pasts.places[j, known[slot.number]] - moment / total + 0.500001)
    return slot.first_cell + (int(min(steps, MOST_STEPS)) + MOST_STEPS if steps > -MOST_STEPS else 0)


@helper
def read_pasts(pasts: Pasts, tables: Tables, known: Ints, clock: int, scores: Floats2) -> None:
    """Fill in the slots' inputs. Until then, the last input's place holds the log frequencies."""
    n_classes, shares = scores.shape[1], pasts.chances
    for c in range(n_classes):
        shares[c] = np.exp(scores[N_PARTS + OTHERS, c]) / n_classes
    for j in range(N_SLOTS):
        cell, first, total = _cell(pasts, j, tables, known, clock), N_PARTS + j * N_SPANS, _BACKOFF
        for c in range(n_classes):
            for span in range(N_SPANS):
                scores[first + span, c] = 0
            total += pasts.cells[cell, LASTING, c] if cell >= 0 else 0.0
        for c in range(n_classes * (cell >= 0)):
            sums = pasts.cells[cell]
            for span in range(LASTING):
                met, expected = sums[span, c] + _PRIORS[span], sums[EXPECTED + span, c] + _PRIORS[span]
                scores[first + span, c] = np.log(met / expected)
            scores[first + LASTING, c] = np.log((sums[LASTING, c] / shares[c] + _BACKOFF) / total)


@helper
def add_pasts(weights: Floats, scores: Floats2, odds: Floats) -> None:
    for i in range(N_INPUTS):
        for c in range(len(odds) * (weights[i] != 0)):
            odds[c] += weights[i] * scores[N_PARTS + i, c]


@helper
def visit(
    pasts: Pasts, tables: Tables, state: Ints, clock: int, label: int, weight: float, expected: Floats
) -> None:
    """Count a label. If no chances were `expected`, only the lasting sums have it."""
    for j in range(N_SLOTS):
        cell = _cell(pasts, j, tables, state, clock)
        if cell >= 0:
            sums = pasts.cells[cell]
            for span in range(0 if len(expected) else LASTING, N_SPANS):
                for c in range(sums.shape[1]):
                    sums[span, c] = sums[span, c] * _KEPT[span] if sums[span, c] > 1e-9 else 0.0
                sums[span, label] += weight
            for span in range(LASTING):
                for c in range(len(expected)):
                    faded = sums[EXPECTED + span, c] * _KEPT[span]
                    sums[EXPECTED + span, c] = faded + weight * max(expected[c], 1e-9)


@helper
def unvisit(
    pasts: Pasts, tables: Tables, known: Ints, clock: int, label: int, weight: float, age: int
) -> None:
    """A label has faded by the visits since, which are taken to be spread evenly over the stream."""
    for j in range(N_SLOTS):
        cell = _cell(pasts, j, tables, known, clock)
        if cell >= 0:
            sums, n_since = pasts.cells[cell], 0.0
            for c in range(sums.shape[1]):
                n_since += sums[LASTING, c] * age / clock
            for span in range(N_SPANS):
                taken, total = min(weight * _KEPT[span] ** np.floor(n_since), sums[span, label]), 1e-30
                for c in range(sums.shape[1]):
                    total += sums[span, c]
                sums[span, label] -= taken
                for c in range(sums.shape[1] * (span < LASTING)):
                    sums[EXPECTED + span, c] *= max(1 - taken / total, 0.0)


@helper
def fit_pasts(
    pasts: Pasts,
    regime: int,
    pools: Pools,
    pool: int,
    scores: Floats2,
    n_classes: int,
    label: int,
    weight: float,
) -> None:
    """An online Newton step on the label against the rest. A weight below 0 takes one back.

    The inputs are few, overlap, and may speak for one row in a thousand, which is where AdaGrad is slow.
    """
    weights, covariance, chances = pasts.weights[regime], pasts.covariances[regime], pasts.chances[:n_classes]
    slopes, moves, spread = pasts.slopes[0], pasts.slopes[1], 0.0
    pooled(pools, pool, scores, chances)
    add_pasts(weights, scores, chances)
    softmax(chances)
    error = 1 - chances[label]
    if error < 1e-6:
        return
    for i in range(N_INPUTS):
        slopes[i] = moves[i] = 0
        # With no predictions, the latest labels may have come only after the row would have been predicted.
        if regime != UNPREDICTED or (i % N_SPANS == LASTING and pasts.slots[i // N_SPANS].number >= 0):
            for c in range(n_classes):
                slopes[i] += chances[c] * (scores[N_PARTS + i, label] - scores[N_PARTS + i, c]) / error
    for i in range(N_INPUTS):
        for k in range(N_INPUTS * (slopes[i] != 0)):
            moves[k] += covariance[i, k] * slopes[i]
    for i in range(N_INPUTS):
        spread += moves[i] * slopes[i]
    # The model may be sure and wrong, so its own curvature is not trusted alone.
    curvature = abs(weight) * error * (1 - 0.75 * error)
    damping = 1 / (1 + curvature * max(spread, 0.0))
    for i in range(N_INPUTS):
        weights[i] += weight * error * damping * moves[i]
        for k in range(N_INPUTS * (weight > 0 and moves[i] != 0)):
            covariance[i, k] -= moves[i] * moves[k] * (curvature * damping)
        covariance[i, i] += _WANDERING * (covariance[i, i] < FIRST_VARIANCE)
