"""Why a row got its answer: one reason for each feature, which add up to the log odds."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streambnc._kernels import reasons as kernels
from streambnc._kernels.binding import Binding
from streambnc._kernels.reasons import N_HEAD
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.batches import encode
from streambnc.encoding.frames import Frame
from streambnc.encoding.spread import by_kind
from streambnc.encoding.values import checked_row
from streambnc.engine.core import Engine
from streambnc.engine.journal import bind, new_output, new_progress
from streambnc.engine.rows import RowPath
from streambnc.engine.state import State
from streambnc.errors import DataError
from streambnc.inspection.words import chance, printable, times

_KERNELS = {"adaptive": kernels.of_adaptive, "product": kernels.of_product, "weighted": kernels.of_weighted}
_MOST_POOLED, _MOST_CLAIMED = 3.0, 10.0
_REASONS_SHOWN = 3
# Odds that move by less than a twentieth are not worth a line.
_SLIGHT = math.log(1.05)


class Reason(NamedTuple):
    feature: Hashable
    # As the row had it; None if it was missing.
    value: Any
    # Above 0 it speaks for the prediction, and below 0 against.
    log_odds: float


class Explanation(NamedTuple):
    """`base` plus every reason's `log_odds` is the log odds of `prediction` against `against`."""

    prediction: Hashable
    # The next likeliest class; None if there is no other.
    against: Hashable
    probability: float
    base: float
    # One for each feature, the largest first, whichever its sign.
    reasons: list[Reason]

    def __str__(self) -> str:
        if self.prediction is None:
            return "Nothing is learned yet."
        if self.against is None:
            return f"Predicts {printable(self.prediction)}, the only class seen."
        odds = f"{times(self.base)} to 1" if self.base >= 0 else f"1 to {times(self.base)}"
        shown = [reason for reason in self.reasons[:_REASONS_SHOWN] if abs(reason.log_odds) >= _SLIGHT]
        parts = [
            (f"{printable(name)} {'is missing' if value is None else f'= {printable(value)}'}", log_odds)
            for name, value, log_odds in shown
        ]
        if others := self.reasons[len(shown) :]:
            name = "everything else" if shown else "the row's values"
            parts.append((name, sum(reason.log_odds for reason in others)))
        width = max((len(name) for name, _ in parts), default=0)
        headline = (
            f"Predicts {printable(self.prediction)} ({chance(self.probability)}) rather than "
            f"{printable(self.against)}. The odds start at {odds}."
        )
        return "\n".join([headline, *(f"  {name:<{width}}  {_effect(size)}" for name, size in parts)])


def _effect(log_odds: float) -> str:
    if abs(log_odds) < _SLIGHT:
        return "next to no effect"
    return (
        f"for: multiplies them by {times(log_odds)}"
        if log_odds > 0
        else f"against: divides them by {times(log_odds)}"
    )


class Explainer:
    """Explains rows through a scorer that is bound to a block of one row."""

    def __init__(self, state: State, address: Binding) -> None:
        schema, kernel = state.schema, _KERNELS[state.scorer.kind]
        kernel.prepare()
        self.run, self.address, self.names = kernel.entry, address, schema.names
        features = np.array([variable.feature for variable in schema.variables], np.int64)
        tables = state.index.term_rows["table"].copy()
        scratch = kernels.new_scratch(len(tables), len(self.names))
        self.sharing = kernels.Sharing(tables, features, _MOST_POOLED, _MOST_CLAIMED, *scratch)


def _size(reason: Reason) -> float:
    return abs(reason[2])


def explain_row(engine: Engine, x: Mapping[Any, Any]) -> Explanation:
    path = engine.path
    if path is not None and (explainer := path.explainer) is not None:
        n_arrivals, names = path.n_arrivals, explainer.names
        if not (packed := path.pack_familiar(x, 0, 0.0)):
            x = checked_row(x)
            packed = path.pack_unknown(x)[0]
        answer = np.empty(N_HEAD + len(names))
        is_done = explainer.run(packed, -1, explainer.address, explainer.sharing, answer)
        # A category that was packed as unknown may have been learned by another thread since.
        if is_done and path.n_arrivals == n_arrivals:
            ours, theirs, probability, base, *log_odds = answer.tolist()
            values = [value if value == value else None for value in map(x.get, names)]
            # `Reason(...)` would run Python for each feature, which takes longer than the kernel does.
            reasons = map(tuple.__new__, repeat(Reason), zip(names, values, log_odds, strict=True))
            against = None if ours == theirs else path.classes[int(theirs)]
            ranked = sorted(reasons, key=_size, reverse=True)
            return Explanation(path.classes[int(ours)], against, probability, base, ranked)
    row = checked_row(x)
    if not engine.n_rows:
        return Explanation(None, None, 0.0, 0.0, [])
    _prepare(engine)

    def explain_afresh() -> Explanation:
        path = RowPath(engine)
        path.explainer = Explainer(engine.state, path.address)
        return explain_row(engine, row)

    return engine.step(explain_afresh, is_alone=False)


def explain_frame(engine: Engine, frame: Frame, label: Hashable = None) -> tuple[np.ndarray, list[Hashable]]:
    """Rows by features, and the features' names."""
    if not engine.n_rows:
        return np.zeros((len(frame), 0)), []
    _prepare(engine)
    return engine.read(partial(_explain_frame, frame=frame, label=label))


def _prepare(engine: Engine) -> None:
    """Out of turn, so that no other thread waits for the compiler."""
    engine.prepare(to_learn=False)
    _KERNELS[engine.state.scorer.kind].prepare()


def _explain_frame(state: State, frame: Frame, label: Hashable) -> tuple[np.ndarray, list[Hashable]]:
    schema = state.schema
    if label is not None and label not in schema.class_codes:
        raise DataError(f"the model has no class {label!r}, only {printable(schema.classes, 200)}")
    columns = {name: column for name, column in frame.columns.items() if name in schema.by_name}
    frame, step = by_kind(Frame(columns, len(frame)), schema), block_rows(schema)
    place = -1 if label is None else schema.classes.index(label)
    reasons = np.empty((len(frame), len(schema.features)))
    for start in range(0, len(frame), step):
        cells = encode(schema, frame.slice(start, min(start + step, len(frame)))).cells
        reasons[start : start + step] = explain_cells(state, cells, place)[:, N_HEAD:]
    return reasons, schema.names


def explain_cells(state: State, cells: np.ndarray, place: int = -1) -> np.ndarray:
    """The kernel's answer for each row, about the class at `place` in their order, or the likeliest."""
    schema = state.schema
    progress = new_progress(state.n_rows, is_open=True, scorer=state.scorer.kernel.address)
    block = as_block(np.zeros((schema.n_lanes, 1)), np.empty((len(schema.variables), 1), np.int32))
    explainer = Explainer(
        state, bind(state, state.scorer, progress, block, new_output(1, len(schema.classes)))
    )
    answers = np.empty((cells.shape[1], N_HEAD + len(schema.features)))
    for row, answer in zip(cells.T.astype(float), answers, strict=True):
        explainer.run(row.tobytes(), place, explainer.address, explainer.sharing, answer)
    return answers
