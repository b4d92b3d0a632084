"""Getting kernels ready before the first row: from the cache, or compiled on several cores."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from streambnc._kernels.compiler import Kernel
from streambnc.threads import n_threads

# The longest kernel takes as long as all others do, so more would gain nothing.
_MOST_PROCESSES = 3
_HELPER = "import sys; from streambnc._kernels.preparing import help_with; help_with(*sys.argv[1:])"


def kernels_in(name: str) -> list[Kernel]:
    module = importlib.import_module(f"{__package__}.{name}")
    own = (f for f in vars(module).values() if isinstance(f, Kernel) and f.__module__ == module.__name__)
    return [f for f in own if not f.targetoptions.get("no_cpython_wrapper")]


def prepare(*modules: str, first: Kernel | None = None) -> None:
    """`first` is a long one. Other processes start from the list's end, and meet this one in the cache."""
    kernels = [*filter(None, [first]), *(kernel for module in modules for kernel in kernels_in(module))]
    lacking = [kernel for kernel in kernels if not kernel.is_prepared and not all(kernel.files())]
    if lacking:
        logging.getLogger(__name__).info("compiling for this machine, which takes up to a minute, once")
    with _helped_with(lacking[:0:-1]):
        for kernel in kernels:
            kernel.prepare()


@contextlib.contextmanager
def _helped_with(kernels: list[Kernel]) -> Iterator[None]:
    """Whatever a helper fails to do, the caller does itself."""
    names = [f"{each.__module__}:{each.__name__}" for each in kernels if each.stats.cache_path]
    n_helpers = min(n_threads(), _MOST_PROCESSES, len(names)) - 1
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with contextlib.ExitStack() as stack:
        for i in range(0 if getattr(sys, "frozen", False) else n_helpers):
            with contextlib.suppress(OSError):
                command, quiet = (
                    [sys.executable, "-P", "-c", _HELPER, *names[i::n_helpers]],
                    subprocess.DEVNULL,
                )
                helper = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=environment)
                stack.enter_context(helper)
                stack.callback(helper.kill)
        yield


def help_with(*names: str) -> None:
    for kernel in map(pkgutil.resolve_name, names):
        if not all(kernel.files()):
            kernel.prepare()


def prepare_all() -> list[Path] | None:
    """Returns the cache's files. If they could not be kept, nothing is compiled, as it would be in vain."""
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    kernels = [kernel for module in modules for kernel in kernels_in(module)]
    if kernels[0].stats.cache_path:
        prepare(*modules)
    files = [file for kernel in kernels for file in kernel.files()]
    return list(filter(None, files)) if all(files) else None
