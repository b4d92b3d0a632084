"""Stopping between two chunks, when the model and the position agree."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stop:
    """A request to stop, which the loops look at after each chunk. Any thread may make it."""

    def __init__(self) -> None:
        self.requested = False
        self.signal: int | None = None

    def request(self) -> None:
        self.requested = True

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Take SIGINT and SIGTERM as requests. A second signal acts as it would have without this."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

        def handle(number: int, _frame: object) -> None:
            self.signal = number
            self.request()
            restore()

        for number in previous:
            signal.signal(number, handle)
        try:
            yield
        finally:
            restore()
