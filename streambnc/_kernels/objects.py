"""Python's objects inside a kernel, through its own C functions. Only one that holds the GIL may use these.

Hashing or converting an object can run any Python, so nothing that threads share may be in use across a call.
"""

from __future__ import annotations

from typing import Annotated, Any

from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from streambnc._kernels.compiler import inlined


class _Reference(types.Opaque):
    """A kernel's argument is borrowed. Its result is a new reference, or null if an exception is set."""


_OBJECT, _WHOLE = _Reference("reference"), types.intp
Object = Annotated[Any, _OBJECT]
register_model(_Reference)(models.OpaqueModel)
unbox(_Reference)(lambda _, pointer, boxer: NativeValue(pointer))
box(_Reference)(lambda _, pointer, boxer: pointer)


def _c(name: str, result: types.Type, *parameters: types.Type) -> Any:
    return types.ExternalFunction(name, result(*parameters))


# These give a new reference, or null.
from_int = _c("PyLong_FromSsize_t", _OBJECT, _WHOLE)
from_float = _c("PyFloat_FromDouble", _OBJECT, types.float64)
look_up = _c("PyObject_GetItem", _OBJECT, _OBJECT, _OBJECT)
call = _c("PyObject_CallOneArg", _OBJECT, _OBJECT, _OBJECT)
copy_dict = _c("PyDict_Copy", _OBJECT, _OBJECT)
new_list = _c("PyList_New", _OBJECT, _WHOLE)
allocate = _c("PyType_GenericAlloc", _OBJECT, _OBJECT, _WHOLE)
compare = _c("PyObject_RichCompare", _OBJECT, _OBJECT, _OBJECT, types.intc)
_new_bytes = _c("PyBytes_FromStringAndSize", _OBJECT, _OBJECT, _WHOLE)
# These give a borrowed one.
item = _c("PyTuple_GetItem", _OBJECT, _OBJECT, _WHOLE)
get = _c("PyDict_GetItem", _OBJECT, _OBJECT, _OBJECT)
_exception = _c("PyErr_Occurred", _OBJECT)
# These give -1 on failure.
to_int = _c("PyLong_AsSsize_t", _WHOLE, _OBJECT)
to_float = _c("PyFloat_AsDouble", types.float64, _OBJECT)
int_to_float = _c("PyLong_AsDouble", types.float64, _OBJECT)
n_keys = _c("PyDict_Size", _WHOLE, _OBJECT)
set_item = _c("PyDict_SetItem", types.intc, _OBJECT, _OBJECT, _OBJECT)
is_true = _c("PyObject_IsTrue", types.intc, _OBJECT)
# These take over the reference that they are given.
fill_tuple = _c("PyTuple_SetItem", types.intc, _OBJECT, _WHOLE, _OBJECT)
fill_list = _c("PyList_SetItem", types.intc, _OBJECT, _WHOLE, _OBJECT)
# These take null too.
hold = _c("Py_IncRef", types.void, _OBJECT)
release = _c("Py_DecRef", types.void, _OBJECT)
floats_in = _c("PyBytes_AsString", types.CPointer(types.float64), _OBJECT)
exception_is = _c("PyErr_ExceptionMatches", types.intc, _OBJECT)
drop_exception = _c("PyErr_Clear", types.void)


@intrinsic
def at(_: Any, address: Any) -> Any:
    """The object whose `id` that is."""
    return _OBJECT(_WHOLE), lambda _, builder, __, values: builder.inttoptr(values[0], cgutils.voidptr_t)


@intrinsic
def none(_: Any) -> Any:
    return _OBJECT(), lambda context, builder, *_: context.get_python_api(builder).borrow_none()


@intrinsic
def _are_one(_: Any, first: Any, second: Any) -> Any:
    return types.boolean(_OBJECT, _OBJECT), lambda _, builder, __, values: builder.icmp_unsigned(
        "==", *values
    )


def _has_type(name: str) -> Any:
    """Exactly: a subclass does not."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        api = context.get_python_api(builder)
        return builder.icmp_unsigned("==", api.get_type(values[0]), api.get_c_object(name))

    def has_type(_: Any, thing: Any) -> Any:
        return types.boolean(_OBJECT), generate

    return intrinsic(has_type)


is_int, is_float, is_dict = map(_has_type, ("PyLong_Type", "PyFloat_Type", "PyDict_Type"))


@inlined
def null() -> Object:
    return at(0)


@inlined
def is_null(thing: Object) -> bool:
    return _are_one(thing, at(0))


@inlined
def is_none(thing: Object) -> bool:
    return _are_one(thing, none())


@inlined
def has_failed() -> bool:
    return not is_null(_exception())


@inlined
def new_floats(n_floats: int) -> Object:
    """Bytes with room for so many. Making them runs no Python."""
    return _new_bytes(at(0), 8 * n_floats)
