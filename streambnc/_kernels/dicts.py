"""One row at a time, from its dict to its answer's. These kernels hold the GIL, so threads share the bound
arrays, and none is at them once `is_open` has been cleared.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Annotated, Any, NamedTuple

from streambnc._kernels import objects as py
from streambnc._kernels.binding import Address, call, copy_bytes
from streambnc._kernels.compiler import compiled_with, helper
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.objects import Object
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Floats
from streambnc._kernels.row_loop import UNLEARNED_ROWS, Rows

RowsAddress = Annotated[Any, Address(Rows)]
# What learning a row returns. A prediction is a dict, or is refused.
REFUSED, DONE, WORK_IS_DUE = range(3)


class DictCoder(NamedTuple):
    """How to read a row that has nothing new, and how to answer."""

    # For each column after the weight: its cell is `coder(row[name])`, or for a coder of None, `row[name]`.
    names: tuple[Hashable, ...]
    coders: tuple[Callable[[Any], float] | None, ...]
    # None if no row is known.
    n_features: int | None
    class_codes: dict[Hashable, int]
    # What gives a row its key, if the scorer needs one.
    keyer: Callable[[Any], int] | None
    # What any other row raises: for an absent key, a new category, a value of another type.
    errors: tuple[type[Exception], ...]
    # In order; and a dict with those keys, which is quicker to copy than to make.
    classes: tuple[Hashable, ...]
    blank: dict[Hashable, None]


_NAMES, _CODERS, _N_FEATURES, _CLASS_CODES, _KEYER, _ERRORS, _CLASSES, _BLANK = range(len(DictCoder._fields))


@helper
def _part(bound: RowsAddress, field: int) -> Object:
    return py.item(py.at(bound.progress[0].dict_coder), field)


@helper
def _cell(row: Object, name: Object, coder: Object) -> float:
    """-1 may stand for an exception."""
    value = py.look_up(row, name)
    if not (py.is_null(value) or py.is_none(coder)):
        raw, value = value, py.call(coder, value)
        py.release(raw)
    if py.is_null(value):
        return -1.0
    cell = py.int_to_float(value) if py.is_int(value) else py.to_float(value)
    py.release(value)
    return cell


@helper
def _pack(row: Object, label: float, weight: float, bound: RowsAddress) -> Object:
    names, coders, first = _part(bound, _NAMES), _part(bound, _CODERS), WEIGHT_COLUMN + 1
    packed = py.new_floats(len(bound.block.cells))
    if py.is_null(packed):
        return packed
    cells = py.floats_in(packed)
    cells[LABEL_COLUMN], cells[WEIGHT_COLUMN] = label, weight
    for i in range(len(bound.block.cells) - first):
        cells[first + i] = cell = _cell(row, py.item(names, i), py.item(coders, i))
        if cell == -1 and py.has_failed():
            py.release(packed)
            return py.null()
    return packed


@helper
def _may_be_known(row: Object, bound: RowsAddress) -> bool:
    """A subclass such as defaultdict may make up, and keep, a value for an absent key."""
    return py.is_dict(row) and not py.is_none(_part(bound, _N_FEATURES))


@helper
def _refusal(bound: RowsAddress) -> Object:
    """An exception that only says that the row is not known is dropped."""
    if py.has_failed() and not py.exception_is(_part(bound, _ERRORS)):
        return py.null()
    py.drop_exception()
    return py.from_int(REFUSED)


@compiled_with()
def pack_dict(row: Object, bound: RowsAddress) -> Object:
    """A known row's cells as bytes, with no weight."""
    packed = _pack(row, 0.0, 0.0, bound) if _may_be_known(row, bound) else py.null()
    return _refusal(bound) if py.is_null(packed) else packed


@compiled_with()
def run_dict(row: Object, label: Object, weight: float, bound: RowsAddress) -> Object:
    """`run_row` for a known row. One to be predicted may have further keys."""
    if not _may_be_known(row, bound):
        return py.from_int(REFUSED)
    code, key = 0.0, 0
    if weight:
        is_whole = py.n_keys(row) == py.to_int(_part(bound, _N_FEATURES))
        code = _cell(_part(bound, _CLASS_CODES), label, py.none()) if is_whole else -1.0
    packed = _pack(row, code, weight, bound) if code >= 0 else py.null()
    if not (py.is_null(packed) or py.is_none(_part(bound, _KEYER))):
        found = py.call(_part(bound, _KEYER), row)
        key = -1 if py.is_null(found) else py.to_int(found)
        py.release(found)
    answer = _refusal(bound) if py.is_null(packed) or key < 0 else _run(packed, key, bound)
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
    progress.row, progress.predicted = 0, UNLEARNED_ROWS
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
