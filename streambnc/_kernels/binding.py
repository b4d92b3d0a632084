"""Calling a kernel with many arrays at the cost of one integer.

Numba unpacks every argument on every call, which would take longer than a row does. So the arrays are
unpacked once, into a block of memory, and the kernel is given that block's address.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, lower_getattr_generic, models, register_model, unbox

from streambnc._kernels.compiler import Kernel, scalar_kernel, types_of


class Address(types.CPointer):
    """Points to a named tuple, and is passed from Python as an int."""

    def __init__(self, arguments: type) -> None:
        super().__init__(*types_of(arguments))
        self.name = f"address({arguments.__module__}.{arguments.__name__})"  # it is in every symbol


register_model(Address)(models.PointerModel)


@unbox(Address)
def _unbox_address(kind: Address, number: Any, boxer: Any) -> NativeValue:
    pointer = boxer.builder.inttoptr(boxer.pyapi.number_as_ssize_t(number), cgutils.voidptr_t)
    return NativeValue(boxer.builder.bitcast(pointer, boxer.context.get_value_type(kind)))


@infer_getattr
class _Fields(AttributeTemplate):
    """`bound.name` loads one field. Loading all for each use would take the compiler long to undo."""

    key = Address

    def generic_resolve(self, kind: Address, name: str) -> types.Type | None:
        return dict(zip(kind.dtype.fields, kind.dtype, strict=True)).get(name)


@lower_getattr_generic(Address)
def _load_field(context: Any, builder: Any, kind: Address, address: Any, name: str) -> Any:
    place = kind.dtype.fields.index(name)
    return context.unpack_value(builder, kind.dtype[place], cgutils.gep_inbounds(builder, address, 0, place))


Bytes = Annotated[bytes, types.Bytes(types.uint8, 1, "C", readonly=True)]


def _store(arguments: Any, address: Any) -> None:
    address[0] = arguments


class BoundKernel(Kernel):
    """A kernel whose one parameter is an `Address`. Python calls it with `entry`, a kernel with `call`."""

    def __init__(self, function: Callable[..., None], **options: Any) -> None:
        super().__init__(function, nogil=True, no_cfunc_wrapper=False, **options)
        self._fitting = b""
        self._storer: Any = scalar_kernel(_store)

    def _stored(self) -> tuple[types.Type, Address]:
        ((address,),) = self.declared()
        return address.dtype, address

    def files(self) -> list[Path | None]:
        return [*super().files(), self._storer._cache.find(self._stored())]

    def prepare(self) -> None:
        if not self.is_prepared:
            self._kind, self._store = self._stored()[0], self._storer.compile(self._stored())
            self._n_bytes = self.targetctx.get_abi_sizeof(self.targetctx.get_data_type(self._kind))
            super().prepare()

    @functools.cached_property
    def address(self) -> int:
        self.prepare()
        (compiled,) = self.overloads.values()
        return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)

    def bind(self, arguments: tuple[Any, ...], keeping: object = None) -> Binding:
        """`keeping` is whatever else must live as long as the binding."""
        self.prepare()
        # Only a dispatcher checks types, and it cannot pass an address.
        if (fingerprint := compute_fingerprint(arguments)) != self._fitting:
            if self.typeof_pyval(arguments) != self._kind:
                raise TypeError(f"{self.__name__} takes {self._kind}, not {self.typeof_pyval(arguments)}")
            self._fitting = fingerprint
        memory = np.empty(self._n_bytes, np.uint8)
        binding = Binding(memory.ctypes.data)
        binding.entry, binding.kept = self.entry, (memory, arguments, keeping)
        self._store(arguments, binding)
        return binding


class Callee(NamedTuple):
    """What `call` needs to run a binding."""

    function: int = 0
    arguments: int = 0


class Binding(int):
    """The arguments' address, which keeps them alive. `entry(binding)` runs the kernel.

    It is an int because `__index__` would run Python, and so take an interrupt, in the middle of the call.
    """

    entry: Callable[[Any], None]
    kept: tuple[Any, ...]


@intrinsic
def call(_: Any, function: Any, address: Any) -> Any:
    """Call the bound kernel that lies at `function`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(cgutils.voidptr_t, [arguments[1].type])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1]])

    return types.void(types.int64, address), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, n_bytes: Any) -> Any:
    """Between any two contiguous buffers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = [context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1)]
        cgutils.raw_memcpy(builder, *data, arguments[2], 1)

    return types.void(target, source, types.int64), generate
