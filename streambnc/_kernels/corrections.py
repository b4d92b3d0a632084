"""Taking unlearned rows out of the adaptive model's memories, to make way for their corrected labels."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.adaptive_state import STATUS, Track
from streambnc._kernels.compiler import array_of, helper, scalar_kernel
from streambnc._kernels.entities import Pasts, fit_pasts, unvisit
from streambnc._kernels.heads import LATE, Pools
from streambnc._kernels.memory import Kept, PredictionRecords, Predictions, fingerprint_of, move, stalest
from streambnc._kernels.ratios import in_rows
from streambnc._kernels.records import WEIGHT_COLUMN, Block, Ints, Tables, Variables
from streambnc._kernels.row_loop import mask_unseen
from streambnc._kernels.unlearning import ROUNDING, Unlearned


class Memories(NamedTuple):
    status: Annotated[np.ndarray, array_of(STATUS)]
    kept: Kept
    predictions: Predictions
    track: Track
    pools: Pools
    number_columns: Ints
    # The class shares fade by this factor a row.
    fading: float
    pasts: Pasts
    tables: Tables
    variables: Variables
    known: Ints


@scalar_kernel
def forget_rows(memories: Memories, block: Block, rows: Unlearned, clock: int) -> None:
    status, predictions = memories.status[0], memories.predictions
    first = len(predictions.fingerprints)
    for i, row in enumerate(rows):
        label, weight = block.labels[i], block.weights[i]
        if not row.left:
            of_class = memories.kept.classes[label]
            of_class.n_offered = max(of_class.n_offered - memories.fading ** (clock - 1 - row.clock), 0.0)
        late, pasts = -1, memories.pasts
        if len(pasts.slots):
            mask_unseen(memories.variables, block.states, i, memories.known)
            age = (clock - 1 - row.clock) * (not row.is_guess)
            unvisit(pasts, memories.tables, memories.known, clock, label, in_rows(pasts.unit, weight), age)
        if not row.is_guess:
            status.n_unlearned += 1
            _lighten_kept(memories.kept, status.n_kept, row.clock, label, weight, status.n_unlearned)
            share = row.left / (row.left + weight)
            for regime in range(len(memories.track.records)):
                ring = memories.track.records[regime]
                at = _find_record(ring, memories.pools[regime].n_records, row.clock, label)
                if at >= 0:
                    ring[at].weight *= share
            late = _find_record(predictions.records[first:], status.n_late, row.clock, label)
            if late >= 0:
                made, scores = predictions.records[first + late], predictions.scores[first + late]
                if len(pasts.slots) and pasts.is_timed:
                    back = made.weight * (share - 1)
                    fit_pasts(pasts, LATE, memories.pools, LATE, scores, made.n_classes, label, back)
                made.weight *= share
        if len(block.keys) and status.n_predicted and not row.left:
            # It waits for a label again: with its prediction, if that is still held.
            slot = status.n_waiting
            if slot == first:
                slot = stalest(predictions, status.n_predicted, ~(row.clock + status.n_unlearned))
            status.n_waiting = min(status.n_waiting + 1, first)
            predictions.fingerprints[slot] = fingerprint_of(block, i, memories.number_columns)
            record = predictions.records[slot]
            if late >= 0:
                move(predictions, first + late, slot)
            else:
                record.clock, record.regime, record.n_classes = row.clock, status.regime, 0
            record.serial, record.labelled = status.n_predicted, row.clock + 1


@helper
def _lighten_kept(kept: Kept, n_kept: int, clock: int, label: int, weight: float, n_unlearned: int) -> None:
    """A row that is left with no weight becomes the oldest of its class, and so is the next to go."""
    slot = before = -1
    clock_before = -(2**62)
    for other in range(n_kept):
        if kept.rows[other].label == label:
            if kept.rows[other].clock == clock:
                slot = other
            elif clock_before < kept.rows[other].clock < clock:
                before, clock_before = other, kept.rows[other].clock
    if slot < 0:
        return
    row, cells, of_class = kept.rows[slot], kept.cells[slot], kept.classes[label]
    cells[WEIGHT_COLUMN] -= weight
    if cells[WEIGHT_COLUMN] > ROUNDING * weight:
        return
    for column in range(WEIGHT_COLUMN, len(cells)):
        cells[column] = 0.0 if column == WEIGHT_COLUMN else np.nan
    row.clock, row.scored_clock = -n_unlearned, -1
    if before >= 0:
        kept.rows[before].next, row.next = row.next, of_class.oldest
        of_class.oldest, of_class.newest = slot, before if of_class.newest == slot else of_class.newest


@helper
def _find_record(ring: PredictionRecords, n_added: int, clock: int, label: int) -> int:
    """The slot of the prediction that got that label at `clock`, or -1."""
    low, high = max(n_added - len(ring), 0), n_added
    while low < high:
        middle = (low + high) // 2
        if ring[middle % len(ring)].labelled <= clock:
            low = middle + 1
        else:
            high = middle
    record = ring[low % len(ring)]
    if low == n_added or record.labelled != clock + 1 or record.label != label:
        return -1
    return low % len(ring)
