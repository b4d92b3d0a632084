"""One row at a time, from its dict to its answer's. These kernels hold the GIL, so threads share the bound
arrays, and none is at them once `is_open` has been cleared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Annotated, Any, NamedTuple

from streambnc._kernels import objects as py
from streambnc._kernels.binding import Address, call, copy_bytes
from streambnc._kernels.compiler import compiled_with, helper
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.objects import Object
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Floats
from streambnc._kernels.row_loop import EVERY_ROW, NO_ROW, Rows

RowsAddress = Annotated[Any, Address(Rows)]
# What learning a row returns. A prediction is a dict, or is refused.
REFUSED, DONE, WORK_IS_DUE = range(3)


class FeatureCoder(NamedTuple):
    name: Hashable
    # A value's cell is `coder(value)`, or for a coder of None, the value.
    column: int
    coder: Callable[[Any], float] | None
    # What a value adds to the row's key, if the scorer needs one.
    keyer: Callable[[Any], int] | None
    # If absence is informative, None has a code.
    code_column: int
    codes: dict[Hashable, int]


class DictCoder(NamedTuple):
    """How to read a row that has nothing new, and how to answer."""

    features: tuple[FeatureCoder, ...]
    # None if no row is known.
    n_features: int | None
    class_codes: dict[Hashable, int]
    # What any other row raises: for a new category, or a value of another type.
    errors: tuple[type[Exception], ...]
    # In order; and a dict with those keys, which is quicker to copy than to make.
    classes: tuple[Hashable, ...]
    blank: dict[Hashable, None]


_NAME, _COLUMN, _CODER, _KEYER, _CODE_COLUMN, _CODES = range(len(FeatureCoder._fields))
_FEATURES, _N_FEATURES, _CLASS_CODES, _ERRORS, _CLASSES, _BLANK = range(len(DictCoder._fields))


@helper
def _part(bound: RowsAddress, field: int) -> Object:
    return py.item(py.at(bound.progress[0].dict_coder), field)


@helper
def _number(value: Object) -> float:
    """It takes over the reference. -1 may stand for an exception."""
    if py.is_null(value):
        return -1.0
    number = py.int_to_float(value) if py.is_int(value) else py.to_float(value)
    py.release(value)
    return number


@helper
def _read(raw: Object, parser: Object) -> Object:
    """A new reference, to None for a gap, or null for an exception. Either argument may be null."""
    if py.is_null(raw) or (py.is_float(raw) and math.isnan(py.to_float(raw))):
        raw = py.none()
    py.hold(raw)
    if py.is_null(parser) or py.is_none(raw):
        return raw
    value = py.look_up(parser, raw)
    py.release(raw)
    return value


@helper
def _put(value: Object, feature: Object, packed: Object) -> int:
    """Write one value's cell. Returns its part of the row's key, or -1 for an exception."""
    cells, coder, keyer = py.floats_in(packed), py.item(feature, _CODER), py.item(feature, _KEYER)
    if py.is_none(value):
        cell = math.nan
    elif py.is_none(coder):
        py.hold(value)
        cell = _number(value)
    else:
        cell = _number(py.call(coder, value))
    if cell == -1 and py.has_failed():
        return -1
    if math.isnan(cell):
        code = py.get(py.item(feature, _CODES), py.none())
        if not py.is_null(code):
            cells[py.to_int(py.item(feature, _CODE_COLUMN))] = py.to_int(code)
        return 0
    cells[py.to_int(py.item(feature, _COLUMN))] = cell
    return 0 if py.is_none(keyer) else int(_number(py.call(keyer, value)))


@helper
def _fill(packed: Object, row: Object, parsers: Object, is_learned: bool, bound: RowsAddress) -> int:
    """Write the features' cells. Returns the row's key, or -1 if it is not known.

    A row to be predicted may have further keys, unless one of them could be an absent feature's other name.
    """
    # A subclass such as defaultdict may make up, and keep, a value for an absent key.
    if py.is_null(packed) or not py.is_dict(row) or py.is_none(_part(bound, _N_FEATURES)):
        return -1
    features, n_features = _part(bound, _FEATURES), py.to_int(_part(bound, _N_FEATURES))
    key, n_found, has_parsers = 0, 0, py.n_keys(parsers) > 0
    for i in range(n_features):
        feature = py.item(features, i)
        parser = py.get(parsers, py.item(feature, _NAME)) if has_parsers else py.null()
        raw = py.get(row, py.item(feature, _NAME))
        n_found += not py.is_null(raw)
        value = _read(raw, parser)
        part = -1 if py.is_null(value) else _put(value, feature, packed)
        py.release(value)
        if part < 0:
            return -1
        key += part
    return key if n_found == py.n_keys(row) or (n_found == n_features and not is_learned) else -1


@helper
def _copy(blank: Object, bound: RowsAddress) -> Object:
    packed = py.new_floats(len(bound.block.cells))
    if not py.is_null(packed):
        cells, blank_cells = py.floats_in(packed), py.floats_in(blank)
        for column in range(len(bound.block.cells)):
            cells[column] = blank_cells[column]
    return packed


@helper
def _refusal(bound: RowsAddress) -> Object:
    """An exception that only says that the row is not known is dropped."""
    if py.has_failed() and not py.exception_is(_part(bound, _ERRORS)):
        return py.null()
    py.drop_exception()
    return py.from_int(REFUSED)


@compiled_with()
def pack_dict(row: Object, parsers: Object, blank: Object, bound: RowsAddress) -> Object:
    """`blank`, with a known row's cells. `parsers` has a mapping for each feature whose values are raw."""
    packed = _copy(blank, bound)
    if _fill(packed, row, parsers, False, bound) >= 0:
        return packed
    py.release(packed)
    return _refusal(bound)


@compiled_with()
def run_dict(
    row: Object, label: Object, weight: float, parsers: Object, blank: Object, key: int, bound: RowsAddress
) -> Object:
    """`run_row` for `pack_dict`. `blank` and `key` already stand for the row's words."""
    code = _number(py.look_up(_part(bound, _CLASS_CODES), label)) if weight else 0.0
    packed = _copy(blank, bound) if code >= 0 else py.null()
    own_key = _fill(packed, row, parsers, weight > 0, bound)
    if own_key >= 0:
        py.floats_in(packed)[LABEL_COLUMN], py.floats_in(packed)[WEIGHT_COLUMN] = code, weight
    answer = _run(packed, key + own_key, bound) if own_key >= 0 else _refusal(bound)
    py.release(packed)
    return answer


@compiled_with()
def run_row(packed: Object, key: int, bound: RowsAddress) -> Object:
    """Learn one row's packed cells, or if they have no weight, predict it."""
    return _run(packed, key, bound)


@helper
def _run(packed: Object, key: int, bound: RowsAddress) -> Object:
    progress, block, cells = bound.progress[0], bound.block, py.floats_in(packed)
    if not progress.is_open:
        return py.from_int(REFUSED)
    for column in range(len(block.cells)):
        block.cells[column, 0] = cells[column]
    has_states, weight = row_to_states(bound.grids, block.cells, block.states), cells[WEIGHT_COLUMN]
    if weight > 0:
        for v in range(len(block.states) * progress.refuses_gaps):
            has_states &= block.states[v, 0] >= 0
        if not has_states or progress.clock >= progress.stop_clock:
            return py.from_int(REFUSED)
        copy_bytes(bound.journal[progress.clock - progress.first_clock], block.cells, 8 * len(block.cells))
    block.labels[0], block.weights[0], block.keys[0] = cells[LABEL_COLUMN], weight, key
    progress.row, progress.predicted = 0, EVERY_ROW if weight == 0 else NO_ROW
    progress.is_scored = weight == 0 or len(bound.errors) > 0
    call(progress.scorer, bound)
    if weight == 0:
        return _answer(bound.probabilities[0], bound)
    if progress.clock == progress.stop_clock or progress.is_crowded | progress.has_residue:
        progress.is_open = False
        return py.from_int(WORK_IS_DUE)
    return py.from_int(DONE)


@helper
def _answer(shared: Floats, bound: RowsAddress) -> Object:
    """The probabilities are copied before any Python can run."""
    copy = py.new_floats(len(shared))
    if py.is_null(copy):
        return copy
    chances = py.floats_in(copy)
    for j in range(len(shared)):
        chances[j] = shared[j]
    classes, answer = _part(bound, _CLASSES), py.copy_dict(_part(bound, _BLANK))
    for j in range(0 if py.is_null(answer) else len(shared)):
        chance = py.from_float(chances[j])
        has_failed = py.is_null(chance) or py.set_item(answer, py.item(classes, j), chance) < 0
        py.release(chance)
        if has_failed:
            py.release(answer)
            answer = py.null()
            break
    py.release(copy)
    return answer
