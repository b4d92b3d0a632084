"""`streambnc compile`."""

import time

from streambnc.cli import console
from streambnc.errors import StreamBNCError


def compile_kernels() -> None:
    """Compile every kernel now, so that no later run waits. For images, and for Spark's executors."""
    from streambnc.engine import prepare_all

    start = time.perf_counter()
    if (files := prepare_all()) is None:
        raise StreamBNCError("there is no folder to keep compiled kernels in; set NUMBA_CACHE_DIR to one")
    console.say(f"the kernels are ready in {files[0].parent} ({time.perf_counter() - start:.0f} s)")
