"""Learning and scoring frames. A frame is cut wherever a row needs a new state or an event is due."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from streambnc.compiled import n_threads, run_together
from streambnc.counts.tally import Block
from streambnc.encoding.batches import Stretch, by_kind, encode
from streambnc.encoding.frames import Column, Frame, Labels
from streambnc.encoding.kernels import LABEL_LANE, WEIGHT_LANE
from streambnc.encoding.small import encode_small
from streambnc.encoding.values import checked_row
from streambnc.engine.admission import FEW_CLASSES, admit, check_classes
from streambnc.engine.checks import pass_events
from streambnc.engine.core import NO_LEAVING, Engine, new_output
from streambnc.engine.history import block_rows
from streambnc.engine.kernels import Output, run_rows
from streambnc.errors import DataError
from streambnc.scoring.lookup import build_lookup, score_by_lookup
from streambnc.scoring.plan import new_scratch
from streambnc.scoring.scores import Scores

_FIRST_STRETCH = 64
_SCORED_BLOCK_ROWS = 8192
# Rows times terms from which a second thread pays.
_WORK_FOR_THREADS = 1_000_000


def score_frame(engine: Engine, frame: Frame, with_votes: bool = False) -> Scores:
    schema = engine.schema
    output = new_output(len(frame), len(schema.classes), engine.outline.n_members * with_votes)
    if schema.classes:
        frame = by_kind(
            Frame({n: c for n, c in frame.columns.items() if n in schema.by_name}, len(frame)), schema
        )
        tables, plan, variables, clock = (
            engine.store.tables,
            engine.plan,
            schema.grids.variables,
            engine.n_rows,
        )
        lookup = build_lookup(tables, plan, engine.outline, variables, clock, len(frame))
        step = min(block_rows(schema), _SCORED_BLOCK_ROWS)

        def score_part(first: int, end: int) -> None:
            scratch = new_scratch(plan, len(tables.rates), len(variables))
            for start in range(first, end, step):
                stop = min(start + step, end)
                rows = frame.slice(start, stop)
                small = encode_small(schema, rows)
                states = small[1] if small else schema.states(encode(schema, rows).cells)[0]
                part = Output(output.probabilities[start:stop], output.votes[start:stop])
                if lookup is not None:
                    score_by_lookup(lookup, variables, scratch, states, *part)
                else:
                    block = Block(states, np.zeros(len(rows), np.int32), np.zeros(len(rows)))
                    no_tables = np.empty(0, np.int64)
                    run_rows(
                        tables, no_tables, plan, variables, scratch, block, NO_LEAVING, part, 0, clock, False
                    )

        n_parts = n_threads() if len(frame) * len(plan.terms) >= _WORK_FOR_THREADS else 1
        bounds = [len(frame) * part // n_parts for part in range(n_parts + 1)]
        run_together([partial(score_part, *bounds[part : part + 2]) for part in range(n_parts)])
    return Scores(schema.classes, output.probabilities, output.votes if with_votes else None)


def score_row_votes(engine: Engine, x: Mapping[Any, Any]) -> list[int]:
    columns = {name: Column(None, np.zeros(1, np.int64), [value]) for name, value in checked_row(x).items()}
    votes = score_frame(engine, Frame(columns, 1), with_votes=True).votes
    assert votes is not None
    return votes[0].tolist()


def learn_frame(
    engine: Engine,
    frame: Frame,
    labels: Labels,
    weights: np.ndarray,
    scored: bool = False,
    with_votes: bool = False,
) -> Scores:
    """Learn the rows in order. If `scored`, the result has each row's scores from just before."""
    if len(labels) != len(frame):
        raise DataError(f"there are {len(frame)} rows but {len(labels)} labels")
    schema = engine.schema
    has_idle_rows = not (weights if weights.strides[0] else weights[:1]).all()
    if len({*schema.class_codes, *labels.values}) > max(FEW_CLASSES, len(schema.classes)):
        used = np.unique(labels.indices[weights > 0] if has_idle_rows else labels.indices)
        check_classes(engine, [labels.values[i] for i in used])
    if has_idle_rows and not scored:
        rows = np.flatnonzero(weights)
        frame, labels, weights, has_idle_rows = frame.take(rows), labels.take(rows), weights[rows], False
    frame = by_kind(frame, schema)

    parts: list[Scores] = []
    start, stretch_rows = 0, _FIRST_STRETCH + engine.n_rows
    while start < len(frame):
        stop = min(len(frame), start + min(stretch_rows, block_rows(schema)))
        until_event = engine.next_event - engine.n_rows
        if has_idle_rows:
            learned = np.flatnonzero(weights[start:stop])
            stop = start + int(learned[until_event - 1]) + 1 if len(learned) >= until_event else stop
        else:
            stop = min(stop, start + until_event)
        stretch = frame.slice(start, stop), labels.slice(start, stop), weights[start:stop]
        n_done = _learn_known(engine, *stretch, parts if scored else None, with_votes)
        if start + n_done < stop:
            # Encoding far ahead is wasted while new values keep coming.
            stretch_rows = max(_FIRST_STRETCH, 4 * n_done)
            row = start + n_done
            if scored:
                parts.append(score_frame(engine, frame.slice(row, row + 1), with_votes))
            _learn_new(engine, frame, labels, weights, row)
            n_done += 1
        else:
            stretch_rows = min(4 * stretch_rows, block_rows(schema))
        start += n_done
        if engine.n_rows >= engine.next_event:
            pass_events(engine)
    return Scores.joined(parts, schema.classes, with_votes)


def _learn_known(
    engine: Engine,
    frame: Frame,
    labels: Labels,
    weights: np.ndarray,
    parts: list[Scores] | None,
    with_votes: bool,
) -> int:
    """Learn the leading rows that the tables have room for, and return their number."""
    schema = engine.schema
    is_unweighted = not weights.strides[0] and weights[0] == 1
    if is_unweighted and (small := encode_small(schema, frame, labels)):
        (cells, states), n_rows = small, len(frame)
        stretch = Stretch(cells, n_rows)
    else:
        stretch = encode(schema, frame, labels, weights, engine.budget.takes_features())
        cells = np.ascontiguousarray(stretch.cells[:, : stretch.n_rows])
        states, n_rows = schema.states(cells)
    if n_rows < stretch.n_rows:
        cells, states = np.ascontiguousarray(cells[:, :n_rows]), np.ascontiguousarray(states[:, :n_rows])
        stretch.n_rows = n_rows
    if n_rows:
        output = None
        if parts is not None:
            output = new_output(n_rows, len(schema.classes), engine.outline.n_members * with_votes)
            parts.append(Scores(schema.classes, output.probabilities, output.votes if with_votes else None))
        grown = stretch.add_arrivals(schema)
        if schema.classes:
            engine.learn(cells, states, output)
        for feature in grown:
            schema.mark_seen(feature)
    return n_rows


def _learn_new(engine: Engine, frame: Frame, labels: Labels, weights: np.ndarray, row: int) -> None:
    values, label = frame.row(row), labels.values[labels.indices[row]]
    admit(engine, values, label)
    cells = np.array(engine.schema.row_cells(values, learning=True))[:, None]
    cells[LABEL_LANE], cells[WEIGHT_LANE] = engine.schema.class_codes[label], weights[row]
    engine.learn(cells, engine.schema.states(cells)[0])
