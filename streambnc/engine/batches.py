"""Learning and scoring frames. A frame is cut wherever a row needs a new state or an event is due."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from streambnc._kernels.records import LABEL_LANE, WEIGHT_LANE, Block
from streambnc._kernels.rows import EVERY_ROW, NO_ROW, UNLEARNED_ROWS
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.batches import by_kind, encode
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.keys import frame_keys, row_key
from streambnc.encoding.small import encode_small
from streambnc.encoding.values import checked_row
from streambnc.engine.admission import FEW_CLASSES, check_classes
from streambnc.engine.core import Engine
from streambnc.engine.journal import Output, bind, new_output, new_progress
from streambnc.engine.rows import learn_new_row
from streambnc.engine.state import State
from streambnc.errors import DataError
from streambnc.scoring.scores import Scores
from streambnc.threads import n_threads, run_together

_FIRST_STRETCH = 64
_SCORED_BLOCK_ROWS = 8192
_MOST_REMEMBERED = 4096
# Rows times terms from which a second thread pays.
_WORK_FOR_THREADS = 1_000_000
# Rows times terms times classes that one step may take through a kernel, while predictions wait.
_WORK_IN_A_STEP = 10_000_000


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
        columns = {name: column for name, column in frame.columns.items() if name in schema.by_name}
        frame, quickly = by_kind(Frame(columns, len(frame)), schema), scorer.batch_scorer(state, len(frame))
        step = min(block_rows(schema), _SCORED_BLOCK_ROWS)

        def score_part(first: int, end: int) -> None:
            for start in range(first, end, step):
                rows = slice(start, min(start + step, end))
                part = frame.slice(rows.start, rows.stop)
                cells, states = _encoded_small(state, part) or (encode(schema, part).cells, None)
                states = schema.states(cells)[0] if states is None else states
                out = Output(output.probabilities[rows], output.votes[rows])
                if quickly is not None:
                    quickly(states, *out)
                else:
                    _score_block(state, _block(state, part, cells, states, is_prediction), out, is_prediction)

        is_long = len(frame) * len(state.index.terms) >= _WORK_FOR_THREADS
        n_parts = n_threads() if is_long and not (is_prediction and scorer.remembers) else 1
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
        cells[[LABEL_LANE, WEIGHT_LANE]] = 0
        keys = np.array([row_key(schema, row) if is_prediction and state.scorer.remembers else 0])
        _score_block(
            state, as_block(cells, schema.states(cells)[0])._replace(keys=keys), output, is_prediction
        )
    return Scores(schema.classes, output.probabilities, output.votes if with_votes else None)


def _score_block(state: State, block: Block, output: Output, is_prediction: bool) -> None:
    progress = new_progress(state.n_rows, is_scored=True, predicted=EVERY_ROW * is_prediction)
    bound = bind(state, state.scorer, progress, block._replace(weights=np.zeros(len(block.labels))), output)
    bound.entry(bound)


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
    if len({*state.schema.class_codes, *labels.values}) > max(FEW_CLASSES, len(state.schema.classes)):
        used = np.unique(labels.indices[weights > 0] if has_idle_rows else labels.indices)
        check_classes(state, [labels.values[i] for i in used])
    if has_idle_rows and not scored:
        rows = np.flatnonzero(weights)
        frame, labels, weights, has_idle_rows = frame.take(rows), labels.take(rows), weights[rows], False
    frame = by_kind(frame, state.schema)
    del state  # or its tables would stay in memory beside those that replace them
    engine.prepare(to_learn=True)
    parts: list[Scores] = []

    def learn_stretch(start: int, most_rows: int) -> tuple[int, int]:
        """Returns where the next stretch starts, and how long it may be."""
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
        stretch = frame.slice(start, stop), labels.slice(start, stop), weights[start:stop]
        row = start + _learn_known(engine, *stretch, parts if scored else None, with_votes, predicted)
        if row == stop:
            return stop, 4 * most_rows
        if scored:
            is_prediction = predicted == EVERY_ROW or (predicted == UNLEARNED_ROWS and not weights[row])
            parts.append(score_row(engine.state, frame.row(row), with_votes, is_prediction))
        if weights[row]:
            learn_new_row(engine, frame.row(row), labels.values[labels.indices[row]], weights[row])
        # Encoding far ahead is wasted while new values keep coming.
        return row + 1, max(_FIRST_STRETCH, 4 * (row - start))

    place = 0, _FIRST_STRETCH + engine.n_rows
    while place[0] < len(frame):
        place = engine.step(partial(learn_stretch, *place))
    return Scores.joined(parts, engine.state.schema.classes, with_votes)


def _rows_in_a_step(state: State, scored: bool) -> int:
    if not (scored or state.scorer.needs_each_row or state.drift or state.history.window):
        return block_rows(state.schema)
    work = len(state.index.terms) * len(state.schema.classes) + 1
    return min(block_rows(state.schema), max(_FIRST_STRETCH, _WORK_IN_A_STEP // work))


def _block(state: State, frame: Frame, cells: np.ndarray, states: np.ndarray, is_keyed: bool) -> Block:
    block = as_block(cells, states)
    if is_keyed and state.scorer.remembers:
        return block._replace(keys=frame_keys(state.schema, frame.slice(0, cells.shape[1])))
    return block


def _encoded_small(
    state: State, frame: Frame, labels: Labels | None = None
) -> tuple[np.ndarray, np.ndarray] | None:
    return encode_small(state.schema, frame, labels) if state.settings.is_light else None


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
    state, schema, arrivals = engine.state, engine.state.schema, []
    is_unweighted = not weights.strides[0] and weights[0] == 1
    if is_unweighted and (small := _encoded_small(state, frame, labels)):
        (cells, states), n_rows = small, len(frame)
    else:
        stretch = encode(schema, frame, labels, weights, state.budget.takes_features())
        cells, arrivals = np.ascontiguousarray(stretch.cells[:, : stretch.n_rows]), stretch.arrivals
        states, n_rows = schema.states(cells)
        cells, states = np.ascontiguousarray(cells[:, :n_rows]), np.ascontiguousarray(states[:, :n_rows])
    output = (
        None if parts is None else new_output(n_rows, len(schema.classes), state.index.n_members * with_votes)
    )
    if n_rows and schema.classes:
        block = _block(state, frame, cells, states, is_keyed=True)
        n_rows = engine.learn(state, cells, block, arrivals, output, predicted)
    if parts is not None and output is not None and n_rows:
        votes = output.votes[:n_rows] if with_votes else None
        parts.append(Scores(schema.classes, output.probabilities[:n_rows], votes))
    return n_rows
