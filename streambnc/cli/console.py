"""What the commands print. Results go to standard output, everything else to standard error."""

from __future__ import annotations

import json
import logging
import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from streambnc.errors import DataWarning
from streambnc.escapes import harmless
from streambnc.storage.stores import without_credentials

if TYPE_CHECKING:
    from rich.console import Console


def rich_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup or emoji codes in what it is given."""
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a pipe has no edge to wrap at
    return console


def say(line: object = "") -> None:
    """Print one line of a result."""
    print(harmless(line))


def note(line: object) -> None:
    """Print one line that is not part of the result."""
    print(without_credentials(harmless(line)), file=sys.stderr, flush=True)


def warn(message: object) -> None:
    note(f"warning: {message}")


def print_json(result: Any) -> None:
    """Print one line of strict JSON: NaN and the infinities become null."""
    print(json.dumps(_finite(result), default=str))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]], *, align: str = "") -> None:
    """Print a table. `align` holds an "l" or an "r" for each column; the default is left."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for name, side in zip(header, align.ljust(len(header), "l"), strict=True):
        table.add_column(harmless(name), justify="right" if side == "r" else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(harmless, row))
    rich_console().print(table)


class _OneLineHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else note)(record.getMessage())


@contextmanager
def one_line_notices() -> Iterator[None]:
    """Show Python warnings and our own logs as single lines on standard error."""
    loggers, handler = map(logging.getLogger, ("streambnc", "streambnc_connectors")), _OneLineHandler()
    levels = {logger: logger.level for logger in loggers}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # a run gives its own, which name the flags
            warnings.showwarning = lambda message, *_, **__: warn(message)
            yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
