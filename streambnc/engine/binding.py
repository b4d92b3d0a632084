"""Calling a kernel with many arrays at the cost of one integer.

Numba unpacks every argument on every call, which for the row kernel would take longer than the row does.
So the arrays are unpacked once, into a block of memory, and the kernel is given that block's address.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target
from numba.extending import NativeValue, models, register_model, unbox

from streambnc.compiled import kernel


class _Address(types.CPointer):
    """A pointer that Python passes as an int."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"address({dtype})"


register_model(_Address)(models.PointerModel)


@unbox(_Address)
def _unbox_address(kind: _Address, number: Any, boxer: Any) -> NativeValue:
    pointer = boxer.pyapi.long_as_voidptr(number)
    return NativeValue(boxer.builder.bitcast(pointer, boxer.context.get_value_type(kind)))


@kernel
def _store(arguments: tuple[Any, ...], address: Any) -> None:
    address[0] = arguments


class Binder:
    """For a kernel whose last parameter points to a tuple of arguments, always of the same types."""

    def __init__(self, function: Any, leading: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        kind, context = numba.typeof(arguments), cpu_target.target_context
        # The compiled functions themselves: their dispatchers would spend longer on the types than on a row.
        self._store = _store.compile((kind, _Address(kind)))  # type: ignore[attr-defined]
        self.call: Callable[..., Any] = function.compile((*map(numba.typeof, leading), _Address(kind)))
        self._n_bytes = context.get_abi_sizeof(context.get_data_type(kind))

    def bind(self, arguments: tuple[Any, ...]) -> tuple[int, object]:
        """An address for `call`, and an object that must be kept for as long as the address is used."""
        memory = np.empty(self._n_bytes, np.uint8)
        self._store(arguments, memory.ctypes.data)
        return memory.ctypes.data, (memory, arguments)
