"""Eight singles or four doubles at a time, for loops too short or scattered for the compiler to vectorise.

An index counts from the first item of an array of any shape. Nothing is checked, so an array that is read or
written whole vectors at a time needs room for the last. Each lane rounds as the scalar operation would.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES, DOUBLE_LANES = 8, 4
_INDEX, _FLOAT, _DOUBLE = ir.IntType(32), ir.FloatType(), ir.DoubleType()
_ROOT_HALF = int(np.float32(0.5**0.5).view(np.int32))


class _VectorType(types.Type):
    def __init__(self, item: types.Type, lowered: ir.Type, n_lanes: int) -> None:
        self.item, self.lowered = item, ir.VectorType(lowered, n_lanes)
        super().__init__(f"vector({item}, {n_lanes})")


@register_model(_VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.lowered)


_SINGLES, _WIDENED = _VectorType(types.float32, _FLOAT, LANES), _VectorType(types.float64, _DOUBLE, LANES)
# What is read from an array of each type.
_VECTOR_OF = {types.float32: _SINGLES, types.float64: _VectorType(types.float64, _DOUBLE, DOUBLE_LANES)}


def _define(function: Any, instruction: str) -> None:
    """The right operand may be a number, which then stands in every lane."""

    @type_callable(function)
    def typing(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, _VectorType) else None

    @lower_builtin(function, _VectorType, types.Any)
    def lowering(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        (ours, theirs), (left, right) = signature.args, operands
        if theirs != ours:
            right = _repeated(builder, context.cast(builder, right, theirs, ours.item), ours.lowered.count)
        return getattr(builder, instruction)(left, right)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)


def _shuffled(builder: Any, left: Any, right: Any, order: Any) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(order))(list(order)))


def _repeated(builder: Any, value: Any, n_lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, n_lanes)(None), value, _INDEX(0))
    return _shuffled(builder, first, first, [0] * n_lanes)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _read_first(builder: Any, pointer: Any, kind: ir.VectorType, n_wanted: Any) -> Any:
    """Lanes from `n_wanted` on are zero, and their memory is not touched."""
    numbers = ir.VectorType(_INDEX, kind.count)(list(range(kind.count)))
    mask = builder.icmp_signed("<", numbers, _repeated(builder, builder.trunc(n_wanted, _INDEX), kind.count))
    arguments = [builder.bitcast(pointer, kind.as_pointer()), _INDEX(4), mask, kind(None)]
    name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
    signature = ir.FunctionType(kind, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, arguments[0], LANES)

    return _SINGLES(types.float32), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, array, *arguments)
        return builder.load(builder.bitcast(pointer, signature.return_type.lowered.as_pointer()), align=4)

    return _VECTOR_OF[array.dtype](array, types.int64), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, n_wanted: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, array, *arguments[:2])
        return _read_first(builder, pointer, signature.return_type.lowered, arguments[2])

    return _VECTOR_OF[array.dtype](array, types.int64, types.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), align=4)

    return types.void(array, types.int64, _VECTOR_OF[array.dtype]), generate


@intrinsic
def gather(_: Any, singles: Any, origin: Any, places: Any, index: Any) -> Any:
    """Lane j is `singles[origin + places[index + j]]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = _pointer(context, builder, singles, *arguments[:2])
        offsets, vector = _pointer(context, builder, places, *arguments[2:]), _SINGLES.lowered(None)
        for lane in map(_INDEX, range(LANES)):
            item = builder.load(builder.gep(items, [builder.load(builder.gep(offsets, [lane]))]))
            vector = builder.insert_element(vector, item, lane)
        return vector

    return _SINGLES(singles, types.int64, places, types.int64), generate


@intrinsic
def columns(
    _: Any, doubles: Any, origin: Any, n_wanted: Any, places: Any, factors: Any, index: Any, added: Any
) -> Any:
    """Four vectors. Lane j of the c-th is `doubles[origin + c + places[i]] * factors[i] + added`, for i =
    index + j, rounded to single precision. Columns from `n_wanted` on count as zero.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items, kind = (
            _pointer(context, builder, doubles, *arguments[:2]),
            ir.VectorType(_DOUBLE, DOUBLE_LANES),
        )
        offsets = _pointer(context, builder, places, arguments[3], arguments[5])
        scales, rows = _pointer(context, builder, factors, arguments[4], arguments[5]), []
        for lane in map(_INDEX, range(LANES)):
            start = builder.gep(items, [builder.load(builder.gep(offsets, [lane]))])
            scale = _repeated(builder, builder.load(builder.gep(scales, [lane])), DOUBLE_LANES)
            row = builder.fmul(_read_first(builder, start, kind, arguments[2]), scale)
            row = builder.fadd(row, _repeated(builder, arguments[6], DOUBLE_LANES))
            rows.append(builder.fptrunc(row, ir.VectorType(_FLOAT, DOUBLE_LANES)))
        # Two transposes of four by four, side by side.
        a, b, c, d = (_shuffled(builder, rows[j], rows[j + 4], range(LANES)) for j in range(4))
        vectors = []
        for pairs in (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15):
            halves = _shuffled(builder, a, b, pairs), _shuffled(builder, c, d, pairs)
            for order in (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15):
                vectors.append(_shuffled(builder, *halves, order))
        return context.make_tuple(builder, signature.return_type, vectors)

    whole = types.int64
    result = types.UniTuple(_SINGLES, DOUBLE_LANES)
    return result(doubles, whole, whole, places, factors, whole, types.float64), generate


@intrinsic
def at_most(_: Any, vector: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limits = _repeated(builder, arguments[1], LANES)
        return builder.select(builder.fcmp_ordered("<", arguments[0], limits), arguments[0], limits)

    return _SINGLES(_SINGLES, types.float32), generate


@intrinsic
def exponent_and_mantissa(_: Any, vector: Any) -> Any:
    """Of positive numbers, in base 2. The mantissa lies between the roots of 1/2 and 2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wholes = ir.VectorType(_INDEX, LANES)
        bits, shift = builder.bitcast(arguments[0], wholes), wholes([23] * LANES)
        exponent = builder.ashr(builder.sub(bits, wholes([_ROOT_HALF] * LANES)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), _SINGLES.lowered)
        parts = builder.sitofp(exponent, _SINGLES.lowered), mantissa
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_SINGLES, 2)(_SINGLES), generate


@intrinsic
def widened(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], _WIDENED.lowered)

    return _WIDENED(_SINGLES), generate


@intrinsic
def summed(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while (n := sums.type.count) > 1:
            halves = (_shuffled(builder, sums, sums, part) for part in (range(n // 2), range(n // 2, n)))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, _INDEX(0))

    return vector.item(vector), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an item into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.void(array, types.int64), generate


@intrinsic
def add_product(_: Any, total: Any, digit: Any, stride: Any) -> Any:
    """In 16 bits. Numba would widen to 64, and a vector would then hold a quarter as many."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.add(arguments[0], builder.mul(arguments[1], arguments[2]))

    return types.uint16(types.uint16, types.uint16, types.uint16), generate
