"""Score, then learn, row after row. Batches and single rows both run through `run_rows`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streambnc.compiled import gil_kernel, kernel
from streambnc.counts.cells import Tables, add_row, epoch_of, inflation, remove_row
from streambnc.counts.tally import Block
from streambnc.encoding.kernels import LABEL_LANE, N_OWN, N_SEEN, WEIGHT_LANE, row_to_states
from streambnc.scoring.combine import MANTISSA, POSTERIOR, audit, combine
from streambnc.scoring.plan import BY_WEIGHTS, Plan, Scratch
from streambnc.scoring.terms import FIRST_VALUE, KNOWN_STATE, STATE, evaluate_terms, mask_unseen
from streambnc.scoring.weights import descend, weigh

NEVER = 2**62
# What `run_row` returns.
DONE, CROWDED, NEW_NUMBER = range(3)


class Leaving(NamedTuple):
    """Rows that leave the window, one for each row learned from `clock` on."""

    block: Block
    clock: int


class Output(NamedTuple):
    """With no columns of probabilities, rows are scored only as far as learning needs."""

    probabilities: np.ndarray
    votes: np.ndarray


@kernel
def run_rows(
    tables: Tables,
    which: np.ndarray,
    plan: Plan,
    variables: np.ndarray,
    scratch: Scratch,
    block: Block,
    leaving: Leaving,
    output: Output,
    start: int,
    clock: int,
    fits: bool,
) -> tuple[int, int, bool]:
    """Run from row `start` to the end, or until a sparse table is crowded. Weight 0 only scores a row.

    `fits` lets rows move the weights and the losses. Returns the next row, the clock, and whether a table
    is crowded.
    """
    is_weighted, wants_output = plan.rules.combine == BY_WEIGHTS, output.probabilities.shape[1] > 0
    is_audited = len(plan.losses) > 0
    state, known, by_class = scratch.places[STATE], scratch.places[KNOWN_STATE], scratch.by_class
    values = scratch.by_term[FIRST_VALUE:]
    flat_values = values.reshape(-1)
    for row in range(start, len(block.labels)):
        label, weight = block.labels[row], block.weights[row]
        is_fitted = fits and weight > 0 and (is_weighted or is_audited)
        mask_unseen(variables, block.states, row, scratch)
        if wants_output or is_fitted:
            evaluate_terms(tables, plan, variables, scratch, clock)
            if wants_output and (not is_weighted or output.votes.shape[1]):
                combine(plan, flat_values, plan.items, values.shape[1], known, by_class, output.votes[row])
            if is_weighted:
                weigh(plan, scratch)
            for j in range(output.probabilities.shape[1]):
                output.probabilities[row, j] = by_class[POSTERIOR, j]
            if is_fitted and is_weighted:
                descend(plan, scratch, label, weight, clock)
            if is_fitted and is_audited:
                audit(plan, values, by_class, label, weight)
        if weight == 0:
            continue

        for v in range(len(variables)):
            variables[v, N_SEEN] += (state[v] == variables[v, N_SEEN]) & (state[v] < variables[v, N_OWN])
        for rate in range(len(tables.rates)):
            by_class[MANTISSA, rate] = weight * inflation(tables, rate, clock)
        is_crowded = add_row(tables, which, state, label, by_class[MANTISSA], epoch_of(tables, clock))
        if clock >= leaving.clock:
            old = clock - leaving.clock
            mask_unseen(variables, leaving.block.states, old, scratch)
            remove_row(tables, which, state, leaving.block.labels[old], leaving.block.weights[old])
        clock += 1
        if is_crowded:
            return row + 1, clock, True
    return len(block.labels), clock, False


@gil_kernel
def run_row(packed: bytes, clock: int, out: bytearray, bound: Any) -> int:
    """`run_rows` for one row's packed cells, packing the probabilities into `out` unless that is empty.

    Nothing is learned if a number needs a new state.
    """
    cells, tables, which, plan, grids, scratch, block, leaving, scored, unscored = bound[0]
    cell_bytes = cells.view(np.uint8)
    for i in range(len(cell_bytes)):
        cell_bytes[i] = packed[i]
    if not row_to_states(grids, cells, block.states) and cells[WEIGHT_LANE] > 0:
        return NEW_NUMBER
    block.labels[0], block.weights[0] = cells[LABEL_LANE], cells[WEIGHT_LANE]
    # As literals, these would make numba compile `run_rows` a second time.
    start, fits = len(block.labels) - 1, clock >= 0
    output = scored if len(out) else unscored
    result = run_rows(
        tables, which, plan, grids.variables, scratch, block, leaving, output, start, clock, fits
    )
    probability_bytes = scored.probabilities[0].view(np.uint8)
    for i in range(len(out)):
        out[i] = probability_bytes[i]
    return CROWDED if result[2] else DONE
