"""Learning and scoring one dict at a time, with as little Python as a familiar row allows."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from streambnc.counts.tally import Block
from streambnc.encoding.kernels import LABEL_LANE, WEIGHT_LANE
from streambnc.encoding.values import MAX_WEIGHT, checked_label, checked_row, checked_weight
from streambnc.engine.admission import admit, check_classes
from streambnc.engine.binding import Binder
from streambnc.engine.checks import pass_events
from streambnc.engine.core import Engine, new_output
from streambnc.engine.history import block_rows
from streambnc.engine.kernels import CROWDED, NEW_NUMBER, run_row

_MAX_PENDING = 1024
_NO_OUTPUT = bytearray()
# What an unfamiliar row raises on the quick path: an absent key, a new category, a value of another type.
_UNFAMILIAR = (LookupError, TypeError, ValueError, ArithmeticError, struct.error)


class RowPath:
    """What the row kernel needs, bound once. The engine drops it whenever any of that changes."""

    _binder: Binder | None = None

    def __init__(self, engine: Engine) -> None:
        schema = engine.schema
        self.classes = schema.classes
        self.output_bytes = 8 * len(schema.classes)
        self.unpack = struct.Struct(f"{len(schema.classes)}d").unpack
        self.n_features = len(schema.features)
        self.pack = struct.Struct(f"{schema.n_lanes}d").pack

        # A feature with both numbers and categories has two lanes, and makes every row unfamiliar.
        by_lane = sorted(schema.features, key=lambda feature: max(feature.number_lane, feature.code_lane))
        names = [feature.name for feature in by_lane]
        self.values: Callable[[Any], Any] = (
            operator.itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
        )
        self.coders = None
        if any(feature.code_lane >= 0 for feature in by_lane):
            self.coders = [f.codes.__getitem__ if f.code_lane >= 0 else operator.pos for f in by_lane]

        n_rows = min(_MAX_PENDING, block_rows(schema), engine.history.window or _MAX_PENDING)
        # The path expires here, because the rows that leave the window are read only so far ahead.
        self.last_row = min(engine.next_event, engine.n_rows + n_rows)
        block = Block(np.empty((len(schema.variables), 1), np.int32), np.empty(1, np.int32), np.empty(1))
        tables = engine.store.tables, np.arange(len(engine.store.keys))
        leaving = engine.leaving(self.last_row - engine.n_rows)
        outputs = new_output(1, len(schema.classes)), new_output(1)
        cells = np.empty(schema.n_lanes)
        arguments = cells, *tables, engine.plan, schema.grids, engine.scratch, block, leaving, *outputs
        binder = RowPath._binder = RowPath._binder or Binder(run_row, (b"", 0, _NO_OUTPUT), arguments)
        self.run = binder.call
        self.bound, self._kept = binder.bind(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the engine must bind its own arrays.
        return type(None), ()

    def pack_familiar(self, x: Mapping[Any, Any], label: int, weight: float) -> bytes | None:
        # A subclass such as defaultdict may make up, and keep, a value for an absent key.
        if type(x) is not dict:
            return None
        try:
            if self.coders is None:
                return self.pack(label, weight, *self.values(x))
            return self.pack(label, weight, *map(operator.call, self.coders, self.values(x)))
        except _UNFAMILIAR:
            return None


def _path(engine: Engine) -> RowPath:
    engine.row_path = path = RowPath(engine)
    return path


def predict_row(engine: Engine, x: Mapping[Any, Any]) -> dict[Hashable, float]:
    if not engine.n_rows:
        checked_row(x)
        return {}
    path = engine.row_path or _path(engine)
    packed = path.pack_familiar(x, 0, 0.0)
    if packed is None:
        packed = path.pack(0, 0.0, *engine.schema.row_cells(checked_row(x))[WEIGHT_LANE + 1 :])
    out = bytearray(path.output_bytes)
    path.run(packed, engine.n_rows, out, path.bound)
    return dict(zip(path.classes, path.unpack(out)))  # noqa: B905  (strict costs a tenth of the call)


def learn_row(engine: Engine, x: Mapping[Any, Any], y: Any, w: Any) -> None:
    weight = w if type(w) is float and 0 < w <= MAX_WEIGHT else checked_weight(w)
    path = engine.row_path
    if path is not None and weight and engine.n_rows < path.last_row:
        try:
            label = engine.schema.class_codes[y] if len(x) == path.n_features else None
        except _UNFAMILIAR:
            label = None
        packed = None if label is None else path.pack_familiar(x, label, weight)
        if packed is not None and _learn_packed(engine, path, packed):
            return

    row, label_value = checked_row(x), checked_label(y)
    if not weight:
        return
    check_classes(engine, [label_value])
    admit(engine, row, label_value)
    path = engine.row_path
    if path is None or engine.n_rows >= path.last_row:
        path = _path(engine)
    cells = engine.schema.row_cells(row, learning=True)
    cells[LABEL_LANE], cells[WEIGHT_LANE] = engine.schema.class_codes[label_value], weight
    _learn_packed(engine, path, path.pack(*cells))


def _learn_packed(engine: Engine, path: RowPath, packed: bytes) -> bool:
    out = _NO_OUTPUT if engine.drift is None else bytearray(path.output_bytes)
    outcome = path.run(packed, engine.n_rows, out, path.bound)
    if outcome == NEW_NUMBER:
        return False
    engine.history.pending.append(packed)
    engine.n_rows += 1
    if engine.drift is not None:
        engine.drift.errors.append(
            bool(engine.schema.class_order[np.argmax(path.unpack(out))] != np.frombuffer(packed)[LABEL_LANE])
        )
    if outcome == CROWDED:
        engine.make_room(engine.n_rows)
    if engine.n_rows >= path.last_row:
        engine.history.flush()
        engine.row_path = None
        if engine.n_rows >= engine.next_event:
            pass_events(engine)
    return True
