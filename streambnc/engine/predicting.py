"""Scoring frames, and single rows away from the row path."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.frames import Frame
from streambnc.encoding.keys import row_key
from streambnc.encoding.values import checked_row
from streambnc.engine.blocks import encode_block, readable, score_block
from streambnc.engine.core import Engine
from streambnc.engine.journal import new_output
from streambnc.engine.state import State
from streambnc.scoring.scores import Scores
from streambnc.threads import n_threads, run_together

_SCORED_BLOCK_ROWS = 8192
# Each block costs some Python for each column, so those of wide rows are longer than learning's.
_WIDE_BLOCK_ROWS, _MOST_LENGTHENING = 1000, 8
_MOST_REMEMBERED = 4096
# Rows times terms that make a thread pay.
_WORK_FOR_A_THREAD = 500_000


def predict_frame(
    engine: Engine, frame: Frame, with_votes: bool = False, is_prediction: bool = False
) -> Scores:
    if engine.n_rows:
        engine.prepare(to_learn=False)
    if is_prediction and engine.state.scorer.remembers:
        # Of a long frame only a sample would stay in memory, so the whole need not be scored alone.
        stride = len(frame) // _MOST_REMEMBERED + 1
        sample = frame.take(np.arange(0, len(frame), stride)) if stride > 1 else frame
        scores = engine.step(lambda: score_frame(engine.state, sample, with_votes, is_prediction=True))
        if sample is frame:
            return scores
    return engine.read(lambda state: score_frame(state, frame, with_votes))


def score_frame(state: State, frame: Frame, with_votes: bool = False, is_prediction: bool = False) -> Scores:
    """It changes nothing unless it `is_prediction`, which the scorer may remember."""
    schema, scorer = state.schema, state.scorer
    output = new_output(len(frame), len(schema.classes), state.index.n_members * with_votes)
    if schema.classes:
        frame, quickly = readable(schema, frame), scorer.batch_scorer(state, len(frame))
        step = min(block_rows(schema), _SCORED_BLOCK_ROWS)
        step = max(step, min(step * _MOST_LENGTHENING, _WIDE_BLOCK_ROWS))

        def score_part(first: int, end: int) -> None:
            for start in range(first, end, step):
                rows = slice(start, min(start + step, end))
                block = encode_block(state, frame.slice(rows.start, rows.stop), is_prediction).block
                if quickly is not None:
                    quickly(block.states, *output.of(rows))
                else:
                    score_block(state, block, output.of(rows), is_prediction)

        n_parts = min(n_threads(), len(frame) * len(state.index.terms) // _WORK_FOR_A_THREAD)
        n_parts = 1 if is_prediction and scorer.remembers else max(n_parts, 1)
        bounds = [len(frame) * part // n_parts for part in range(n_parts + 1)]
        run_together([partial(score_part, *bounds[part : part + 2]) for part in range(n_parts)])
    return Scores(schema.classes, output.probabilities, output.votes if with_votes else None)


def score_row(
    state: State, x: Mapping[Any, Any], with_votes: bool = False, is_prediction: bool = False
) -> Scores:
    """`score_frame` for one row, without the row path."""
    schema, row = state.schema, checked_row(x)
    output = new_output(1, len(schema.classes), state.index.n_members * with_votes)
    if schema.classes:
        cells = np.array(schema.row_cells(row)).reshape(-1, 1)
        cells[[LABEL_COLUMN, WEIGHT_COLUMN]] = 0
        keys = np.array([row_key(schema, row) if is_prediction and state.scorer.remembers else 0])
        score_block(
            state, as_block(cells, schema.states(cells)[0])._replace(keys=keys), output, is_prediction
        )
    return Scores(schema.classes, output.probabilities, output.votes if with_votes else None)
