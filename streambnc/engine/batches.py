"""Learning frames. A frame is cut wherever a row needs a new state or an event is due."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from streambnc._kernels.row_loop import EVERY_ROW, NO_ROW, UNLEARNED_ROWS
from streambnc.collector import uncollected
from streambnc.counts.history import block_rows
from streambnc.encoding.alignment import by_kind
from streambnc.encoding.frames import Frame, Labels
from streambnc.engine.admission import FEW_CLASSES, Admission, check_classes
from streambnc.engine.blocks import encode_block
from streambnc.engine.core import Engine
from streambnc.engine.journal import new_output
from streambnc.engine.predicting import predict_frame, score_row
from streambnc.engine.row_path import learn_new_row
from streambnc.engine.state import State
from streambnc.errors import DataError
from streambnc.scoring.scores import Scores

_FIRST_SEGMENT = 64
_BLOCK_ROWS = 2048
# Beside the kernel's values of `predicted`: no row is, and each is scored before any of its block is learned.
IN_BLOCKS = -1
# Rows times terms times classes that one step may take through a kernel, while predictions wait.
_WORK_IN_A_STEP = 10_000_000


def learn_frame(
    engine: Engine,
    frame: Frame,
    labels: Labels,
    weights: np.ndarray,
    scored: bool = False,
    with_votes: bool = False,
    predicted: int = NO_ROW,
) -> Scores:
    """Learn the rows in order. If `scored`, the result has each row's scores from just before.

    The scorer may remember those of the `predicted` rows. The others leave no trace.
    """
    if len(labels) != len(frame):
        raise DataError(f"there are {len(frame)} rows but {len(labels)} labels")
    state = engine.current()
    has_idle_rows = not (weights if weights.strides[0] else weights[:1]).all()
    n_safe = max(0 if state.settings.classes else FEW_CLASSES, len(state.schema.classes))
    if len({*state.schema.class_codes, *labels.values}) > n_safe:
        used = np.unique(labels.indices[weights > 0] if has_idle_rows else labels.indices)
        check_classes(state, [labels.values[i] for i in used])
    if has_idle_rows and not scored:
        rows = np.flatnonzero(weights)
        frame, labels, weights, has_idle_rows = frame.take(rows), labels.take(rows), weights[rows], False
    frame = by_kind(frame, state.schema)
    del state  # or its tables would stay in memory beside those that replace them
    if predicted == IN_BLOCKS:
        return _learn_in_blocks(engine, frame, labels, weights)
    engine.prepare(to_learn=True)
    parts: list[Scores] = []

    def learn_segment(start: int, most_rows: int) -> tuple[int, int]:
        """Returns where the next segment starts, and how long it may be."""
        most_rows = min(most_rows, _rows_in_a_step(engine.state, scored))
        stop, until_event = (
            min(len(frame), start + most_rows),
            engine.state.schedule.next_event - engine.n_rows,
        )
        if has_idle_rows:
            learned = np.flatnonzero(weights[start:stop])
            stop = start + int(learned[until_event - 1]) + 1 if len(learned) >= until_event else stop
        else:
            stop = min(stop, start + until_event)
        segment = frame.slice(start, stop), labels.slice(start, stop), weights[start:stop]
        row = start + _learn_known(engine, *segment, parts if scored else None, with_votes, predicted)
        if row == stop:
            return stop, 4 * most_rows
        values = frame.row(row)
        if scored:
            is_prediction = predicted == EVERY_ROW or (predicted == UNLEARNED_ROWS and not weights[row])
            parts.append(score_row(engine.state, values, with_votes, is_prediction))
        if weights[row]:
            unscored = NO_ROW if predicted == EVERY_ROW else predicted
            learn_new_row(engine, values, labels.values[labels.indices[row]], weights[row], unscored)
        # Encoding far ahead is wasted while new values keep coming.
        return row + 1, max(_FIRST_SEGMENT, 4 * (row - start))

    place = 0, _FIRST_SEGMENT + engine.n_rows
    while place[0] < len(frame):
        place = engine.step(partial(uncollected, partial(learn_segment, *place)))
    engine.step(engine.work_ahead)
    return Scores.joined(parts, engine.state.schema.classes, with_votes)


def end_of_block(n_rows: int) -> int:
    """Where the block ends that the next row is in. Blocks grow with the model, and ignore the batches."""
    length = min(max(2 ** n_rows.bit_length() // 32, 1), _BLOCK_ROWS)
    return (n_rows // length + 1) * length


def _learn_in_blocks(engine: Engine, frame: Frame, labels: Labels, weights: np.ndarray) -> Scores:
    """The scores are like those of a saved model, which answers many rows after its last label."""
    parts, start, n_learned, first = [], 0, np.cumsum(weights > 0), engine.n_rows
    while start < len(frame):
        stop = min(int(n_learned.searchsorted(end_of_block(engine.n_rows) - first)) + 1, len(frame))
        # A new class ends its block. Otherwise the floor on its probability would decide the log loss.
        is_new = np.array([label not in engine.state.schema.class_codes for label in labels.values])
        if is_new.any() and len(
            new := np.flatnonzero(is_new[labels.indices[start:stop]] * weights[start:stop])
        ):
            stop = start + int(new[0]) + 1
        parts.append(predict_frame(engine, frame.slice(start, stop)))
        learn_frame(engine, frame.slice(start, stop), labels.slice(start, stop), weights[start:stop])
        start = stop
    return Scores.joined(parts, engine.state.schema.classes, False)


def allow_classes(engine: Engine, classes: tuple[Hashable, ...]) -> None:
    """Have a model that has learned rows take only these labels from now on, or with none, any."""

    def allow(draft: State) -> None:
        draft.settings, admission = replace(draft.settings, classes=classes), Admission(draft)
        check_classes(draft, draft.schema.classes)
        for label in classes:
            admission.add_class(label)
        admission.finish()

    engine.step(partial(engine.amend, allow, of_schema=True))


def _rows_in_a_step(state: State, scored: bool) -> int:
    if not (scored or state.scorer.needs_each_row or state.drift or state.history.window):
        return block_rows(state.schema)
    work = len(state.index.terms) * len(state.schema.classes) + 1
    return min(block_rows(state.schema), max(_FIRST_SEGMENT, _WORK_IN_A_STEP // work))


def _learn_known(
    engine: Engine,
    frame: Frame,
    labels: Labels,
    weights: np.ndarray,
    parts: list[Scores] | None,
    with_votes: bool,
    predicted: int,
) -> int:
    """Learn the leading rows that the tables have room for, and return their number."""
    state, schema = engine.state, engine.state.schema
    cells, block, arrivals = encode_block(state, frame, True, labels, weights)
    n_rows = len(block.labels)
    output = (
        None if parts is None else new_output(n_rows, len(schema.classes), state.index.n_members * with_votes)
    )
    if n_rows and schema.classes:
        n_rows = engine.learn(state, cells, block, arrivals, output, predicted)
    if parts is not None and output is not None and n_rows:
        votes = output.votes[:n_rows] if with_votes else None
        parts.append(Scores(schema.classes, output.probabilities[:n_rows], votes))
    return n_rows
