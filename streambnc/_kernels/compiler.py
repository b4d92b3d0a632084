"""How kernels are compiled: once, for the types in their annotations, and cached until any source changes.

A parameter annotated with a bare `np.ndarray` or `Any` leaves its function to be compiled for whatever comes.
"""

from __future__ import annotations

import itertools
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from streambnc._kernels.cache import Cache
from streambnc.collector import uncollected

Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares numba its test for a negative one, which would stop a loop from vectorising.
unsigned = np.uint64

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# Kernels never allocate, so reference counting is off: it would cost more than the counting does.
_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}


def types_of(hint: Any) -> tuple[types.Type, ...]:
    """The numba types that an annotation allows."""
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__
    if hasattr(hint, "_fields"):
        return tuple(types.BaseTuple.from_types(fields, hint) for fields in _signatures(hint))
    return (_SCALARS[hint],) if hint in _SCALARS else ()


def _signatures(annotated: Any) -> list[tuple[types.Type, ...]]:
    hints = typing.get_type_hints(annotated, include_extras=True)
    return list(itertools.product(*(types_of(hint) for name, hint in hints.items() if name != "return")))


class _Library(JITCodeLibrary):
    """One run of the optimiser. Numba makes three, of which two serve to prune reference counts."""

    is_vectorised = is_unrolled = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(speed_level=1 + self.is_vectorised + self.is_unrolled)
        tuning.loop_vectorization = self.is_vectorised
        tuning.loop_unrolling = tuning.loop_interleaving = self.is_unrolled
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


class RolledLibrary(_Library):
    """For a long kernel of many short loops, which unrolled would take far longer to compile."""

    is_unrolled = False


class _ScalarLibrary(RolledLibrary):
    is_vectorised = False


class _HelperLibrary(_Library):
    """Code as it was lowered. It is optimised and assembled once, in the kernel that calls it."""

    codegen = property(lambda self: self)

    def _skip(self, *_: Any) -> int:
        return 0

    set_env = get_pointer_to_function = _optimize_final_module = _skip  # type: ignore[assignment]

    def _finalize_final_module(self) -> None:
        self._finalized = True


class Kernel(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], library: type = _Library, **options: Any) -> None:
        def pipeline(typing_context: Any, context: Any, _: None, *rest: Any) -> Compiler:
            code = library(context.codegen(), function.__name__)
            code.enable_object_caching()
            return Compiler(typing_context, context, code, *rest)

        super().__init__(function, targetoptions=_OPTIONS | options, pipeline_class=pipeline)
        self.is_prepared = False
        # Once prepared, the compiled function itself. It spends no time on types, and checks none.
        self.entry: Any = None
        if library is not _HelperLibrary:
            self._cache = Cache(function)

    def declared(self) -> list[tuple[types.Type, ...]]:
        return _signatures(self.py_func)

    def files(self) -> list[Path | None]:
        """Where each signature is cached."""
        return list(map(self._cache.find, self.declared()))

    def prepare(self) -> None:
        """Compile, or load from the cache."""
        if not self.is_prepared:
            with global_compiler_lock:
                uncollected(self._compile_declared)  # or collecting would take a tenth of the time
            self.is_prepared = True

    def _compile_declared(self) -> None:
        for signature in self.declared():
            self.entry = self.compile(signature)

    def _compile_for_args(self, *args: Any, **kws: Any) -> Any:
        self.prepare()
        return super()._compile_for_args(*args, **kws)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each literal and each width of integer among the callers would be compiled for.
        self.prepare()
        self._can_compile = not self.declared()
        return super().get_call_template(args, kws)


def compiled_with(**options: Any) -> Callable[[Function], Function]:
    return lambda function: typing.cast(Any, Kernel(function, **options))


# A kernel is called from Python, and a helper only from compiled code.
kernel = compiled_with(nogil=True)
# For loops that vector registers would not speed up. It compiles in half the time.
scalar_kernel = compiled_with(library=_ScalarLibrary, nogil=True)
helper = compiled_with(library=_HelperLibrary, no_cpython_wrapper=True)
inlined = compiled_with(library=_HelperLibrary, no_cpython_wrapper=True, forceinline=True)


def array_of(dtype: Any, n_dimensions: int = 1, readonly: bool = False) -> types.Array:
    return types.Array(numba.from_dtype(np.dtype(dtype)), n_dimensions, "C", readonly)
