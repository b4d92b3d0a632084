"""Work that an interrupt cannot leave half done, and how threads share it."""

from __future__ import annotations

import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numba

S = TypeVar("S")
T = TypeVar("T")
Call = Callable[[], object]


def shallow(thing: T) -> T:
    """`copy.copy`, at a fifth of its cost."""
    twin = object.__new__(type(thing))
    twin.__dict__ = thing.__dict__.copy()
    return twin


def holding(lock: Any, work: Callable[[], T], turnstile: Any = None) -> T:
    """`with lock`, for RLocks. That statement keeps the lock if an interrupt falls just as it ends.

    A thread holds `turnstile` while it waits, so that the one before cannot take the lock again first.
    """
    try:
        run_calls((turnstile.acquire, lock.acquire, turnstile.release) if turnstile else (lock.acquire,))
        result = work()
        lock.release()
        return result
    except BaseException:
        for each in (lock, turnstile or lock):
            with suppress(RuntimeError):  # it was not held
                each.release()
        raise


def run_calls(calls: Iterable[Call]) -> None:
    """Python takes an interrupt only between bytecodes, and none runs between these if they are built-in."""
    deque(map(operator.call, calls), 0)


class PendingCalls:
    """Kernel calls and built-in assignments, which each run exactly once however often `run` is stopped."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls, self._lock = deque(calls), threading.RLock()

    def run(self) -> None:
        holding(self._lock, self._run)

    def _run(self) -> None:
        while self._calls:
            run_calls((self._calls[0], self._calls.popleft))


class FairLock:
    """A lock, beside which any number of readers may share what it guards."""

    def __init__(self) -> None:
        self._lock: Any = threading.RLock()
        self._turnstile = threading.RLock()
        self.readers: set[Any] = set()

    def run(self, work: Callable[[], T]) -> T:
        if self._lock._is_owned():  # noqa: SLF001
            raise RuntimeError(
                "the model is in the middle of a step; raise from a signal handler, and save after"
            )
        return holding(self._lock, work, self._turnstile)

    def run_shared(self, begin: Callable[[], S], work: Callable[[S], T]) -> T:
        """`begin` under the lock, then `work` on what that gives while others may hold it."""
        token = threading.RLock()
        try:
            return holding(token, lambda: work(self.run(lambda: (begin(), self.readers.add(token))[0])))  # type: ignore[func-returns-value]
        finally:
            self.readers.discard(token)

    def wait_for_readers(self) -> None:
        for token in tuple(self.readers):
            holding(token, partial(self.readers.discard, token))


def n_threads() -> int:
    """For a large batch: one for each core that the process may use, or NUMBA_NUM_THREADS if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, numba.config.NUMBA_NUM_THREADS)


def run_together(jobs: Sequence[Call]) -> None:
    """Run jobs that change nothing that is shared, side by side."""
    if len(jobs) == 1:
        jobs[0]()
        return
    with ThreadPoolExecutor(len(jobs)) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
