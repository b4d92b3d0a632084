"""Pausing Python's garbage collector."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def uncollected(work: Callable[[], T]) -> T:
    """For work that makes very many lasting objects, which Python's collector would go through many times."""
    if not gc.isenabled():
        return work()
    try:
        gc.disable()
        result = work()
        gc.enable()  # not in `finally`, where an interrupt could come before it
        return result
    except BaseException:
        gc.enable()
        raise
