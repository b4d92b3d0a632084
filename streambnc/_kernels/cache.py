"""Compiled kernels on disk, one a file, whose name stands for everything that the code depends on.

Numba's own cache stamps a function with its own file alone, though it inlines those of others. It also keeps
an index apart from the code, and the two can disagree.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

# What was compiled when the package was built. It serves the same Python, numba and kind of processor.
BUILT_IN = Path(__file__).with_name("built")


def stamp_of(folder: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).hexdigest()[:12]


_SOURCES = stamp_of(Path(__file__).parent)


def _drop_bitcode(library: Any) -> None:
    """It is slow to load, and only lets kernels call this one by name. None may, if it takes an address."""
    names = (each.name for each in library._final_module.functions if not each.is_declaration)
    stubs = "".join(f'define void @"{name}"() {{ call void @llvm.trap() ret void }}' for name in names)
    library._shared_module = llvmlite.binding.parse_assembly(f"declare void @llvm.trap() {stubs}")


class Cache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    @functools.cached_property
    def cache_path(self) -> str | None:
        """The folder that numba would choose, if any can be written."""
        with contextlib.suppress(RuntimeError):
            return caching.CompileResultCacheImpl(self._function).locator.get_cache_path()
        return None

    def _file_name(self, signature: tuple[Any, ...]) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        target = cpu_target.target_context.codegen().magic_tuple(), bool(numba.config.BOUNDSCHECK)
        variant = hashlib.sha256(repr((versions, target, [kind.name for kind in signature])).encode())
        return f"{self._name}-{_SOURCES}-{variant.hexdigest()[:12]}.nbc"

    def find(self, signature: tuple[Any, ...]) -> Path | None:
        paths = (Path(folder, self._file_name(signature)) for folder in (BUILT_IN, self.cache_path) if folder)
        return next((path for path in paths if os.path.isfile(path)), None)

    def load_overload(self, signature: tuple[Any, ...], context: Any) -> CompileResult | None:
        """Unlike numba's, this does not first import all that the compiler would need."""
        path = self.find(signature)
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # it is then compiled again
            return path and CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))
        return None

    def save_overload(self, signature: tuple[Any, ...], result: CompileResult) -> None:
        if (folder := self.cache_path) is None or result.library.has_dynamic_globals:
            return
        if any(isinstance(kind, numba.types.CPointer) for kind in signature):
            _drop_bitcode(result.library)
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as private:
            (whole := Path(private, "kernel")).write_bytes(serialize.dumps(result._reduce()))
            whole.replace(Path(folder, self._file_name(signature)))
            for path in Path(folder).glob(f"{self._name}-*"):
                if _SOURCES not in path.name:
                    path.unlink()
