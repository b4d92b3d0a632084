"""Encoding a frame's rows as a block, and scoring a block without learning it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import WEIGHT_COLUMN, Block
from streambnc._kernels.row_loop import EVERY_ROW
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.alignment import by_kind
from streambnc.encoding.batches import Arrivals, WordArrivals, encode
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.keys import frame_keys
from streambnc.encoding.schema import Schema
from streambnc.encoding.small_integers import encode_small
from streambnc.engine.journal import Output, bind, new_output, new_progress
from streambnc.engine.state import State


class Encoded(NamedTuple):
    cells: np.ndarray
    block: Block
    arrivals: Sequence[Arrivals | WordArrivals] = ()


def readable(schema: Schema, frame: Frame) -> Frame:
    """`by_kind`, of the columns that scoring reads."""
    columns = {n: c for n, c in frame.columns.items() if n in schema.by_name or not schema.is_feature(n)}
    return by_kind(Frame(columns, len(frame)), schema)


def frame_cells(state: State, frame: Frame) -> np.ndarray:
    """To be scored: a value that has no state is missing."""
    return encode(state.schema, readable(state.schema, frame)).cells


def encode_block(
    state: State,
    frame: Frame,
    is_keyed: bool,
    labels: Labels | None = None,
    weights: np.ndarray | None = None,
) -> Encoded:
    """A frame from `by_kind`: all of it, or with `weights`, the leading rows that the tables have room for.

    If `is_keyed`, the scorer can tell its rows' predictions apart.
    """
    schema, arrivals = state.schema, []
    is_unweighted = weights is None or (not weights.strides[0] and weights[0] == 1)
    if is_unweighted and state.settings.uses_bulk_kernels and (small := encode_small(schema, frame, labels)):
        cells, states = small
    else:
        segment = encode(
            schema, frame, labels, weights, weights is not None and state.budget.takes_features()
        )
        cells, arrivals = np.ascontiguousarray(segment.cells[:, : segment.n_rows]), segment.arrivals
        frame, (states, n_rows) = segment.frame, schema.states(cells)
        cells, states = np.ascontiguousarray(cells[:, :n_rows]), np.ascontiguousarray(states[:, :n_rows])
    block = as_block(cells, states)
    if is_keyed and state.scorer.remembers:
        block = block._replace(keys=frame_keys(schema, frame.slice(0, cells.shape[1])))
    return Encoded(cells, block, arrivals)


def score_block(state: State, block: Block, output: Output, is_prediction: bool = False) -> None:
    progress = new_progress(state.n_rows, is_scored=True, predicted=EVERY_ROW * is_prediction)
    bound = bind(state, state.scorer, progress, block._replace(weights=np.zeros(len(block.labels))), output)
    bound.entry(bound)


def score_cells(state: State, cells: np.ndarray) -> np.ndarray:
    """Rows by sorted classes. This is no prediction, so the model does not remember it."""
    schema, step = state.schema, block_rows(state.schema)
    output = new_output(cells.shape[1], len(schema.classes))
    for start in range(0, cells.shape[1], step):
        rows = slice(start, start + step)
        part = cells[:, rows].astype(float, order="C")
        part[WEIGHT_COLUMN] = 0
        score_block(state, as_block(part, schema.states(part)[0]), output.of(rows))
    return output.probabilities
