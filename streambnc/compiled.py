"""How kernels are compiled, and the worker thread that large batches share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

# An unsigned index spares numba its test for a negative one, which would stop a loop from vectorising.
at = np.uint64


def _compiler(**options: Any) -> Callable[[Function], Function]:
    # Kernels never allocate, so reference counting is off: it would cost more than the counting does.
    options = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def compile_(function: Function) -> Function:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return numba.njit(**options)(function)

    return compile_


kernel = _compiler(nogil=True)
# For the row path. It holds the GIL, which lets threads share one model's scratch arrays.
gil_kernel = _compiler()
helper = _compiler(no_cpython_wrapper=True)
inlined = _compiler(no_cpython_wrapper=True, forceinline=True)
# Sums may be reordered, so that they run on vector registers.
vector_helper = _compiler(no_cpython_wrapper=True, fastmath={"reassoc", "contract", "nsz"})


def n_threads() -> int:
    """Threads for a large batch: two at most, since the kernels soon wait on memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(2, cores, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def run_together(jobs: Sequence[Callable[[], object]]) -> None:
    """Run independent jobs, side by side where there is a second core."""
    if len(jobs) < 2 or n_threads() < 2:
        for job in jobs:
            job()
        return
    with ThreadPoolExecutor(n_threads()) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
