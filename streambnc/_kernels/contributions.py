"""The adaptive model's inputs for given states, for export, explanations and fitting."""

from __future__ import annotations

from streambnc._kernels.binding import copy_bytes
from streambnc._kernels.compiler import scalar_kernel
from streambnc._kernels.entities import N_PARTS, N_SPANS, OTHERS, Pasts, read_pasts
from streambnc._kernels.ratios import LEAST, Reading, read_counts, to_ratios
from streambnc._kernels.records import Codes2, Floats, Floats2, Floats3, Ints, Singles3, Tables, Variables
from streambnc._kernels.row_loop import mask_unseen


@scalar_kernel
def tabulate_inputs(
    tables: Tables,
    reading: Reading,
    variables: Variables,
    known: Ints,
    clock: int,
    states: Codes2,
    labels: Ints,
    own: Floats,
    out: Singles3,
) -> None:
    """If there are `labels`, each row's `own` count is left out at the slowest rate."""
    for row in range(len(out)):
        mask_unseen(variables, states, row, known)
        read_counts(tables, reading, known, clock, len(reading.starts) - 1)
        for t in range(len(reading.tables) if len(labels) else 0):
            reading.counts[0, labels[row], t] = max(reading.counts[0, labels[row], t] - own[row], LEAST)
        to_ratios(reading, len(reading.starts) - 1)
        copy_bytes(out[row], reading.inputs, out.strides[0])


@scalar_kernel
def tabulate_pasts(
    pasts: Pasts,
    weights: Floats,
    tables: Tables,
    variables: Variables,
    known: Ints,
    clock: int,
    states: Codes2,
    scores: Floats2,
    out: Floats3,
) -> None:
    """Add each slot's weighted inputs. `scores` ends with the log frequencies."""
    for row in range(len(out)):
        mask_unseen(variables, states, row, known)
        read_pasts(pasts, tables, known, clock, scores)
        for i in range(OTHERS):
            for c in range(out.shape[2]):
                out[row, i // N_SPANS, c] += weights[i] * scores[N_PARTS + i, c]
