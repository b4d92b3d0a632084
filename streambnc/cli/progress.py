"""The progress of `learn`, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from streambnc.cli import console

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.learner import Learner

_TERMINAL_SECONDS = 0.2
_LOG_SECONDS = 5.0


@contextmanager
def show_progress() -> Iterator[Callable[[Learner], None]]:
    """An observer that redraws one line on a terminal, and elsewhere adds a line now and then."""
    from streambnc_connectors.monitoring.metrics import Every

    if not sys.stderr.isatty():
        yield Every(_LOG_SECONDS, _Log(), at_once=False)
        return
    from rich.live import Live

    with Live(
        "starting", console=console.rich_console(stderr=True), transient=True, redirect_stdout=False
    ) as live:
        yield Every(_TERMINAL_SECONDS, lambda run: live.update(progress_line(run.status())))


class _Log:
    """An idle topic adds nothing to the log."""

    def __init__(self) -> None:
        self._shown = 0

    def __call__(self, run: Learner) -> None:
        status = run.status()
        n_events = status["join"]["events"] if "join" in status else 0
        if (n_read := status["rows"] + status["rejected"] + status["unlabelled"] + n_events) != self._shown:
            self._shown = n_read
            console.note(progress_line(status))


def progress_line(status: dict[str, Any]) -> str:
    rolling = status["rolling"]
    parts = [f"{status['rows']:,} rows", f"{status['rows_per_second']:,.0f} rows/s"]
    if rolling["accuracy"] is not None:
        parts.append(f"rolling accuracy {rolling['accuracy']:.1%}")
    parts += [f"{name} {rolling[name]:.3f}" for name in ("bias", "variance") if rolling[name] is not None]
    parts += [f"{status[name]:,} {name}" for name in ("rejected", "unlabelled", "tombstones") if status[name]]
    if "join" in status:
        parts.append(f"{status['join']['waiting']:,} waiting")
    if status["versions"] and status["versions"]["holding"]:
        parts.append("held back by the guard")
    if status["lag"] is not None:
        parts.append(f"lag {status['lag']:,}")
    return " | ".join(parts)
