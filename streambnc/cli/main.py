"""The `streambnc` program: its commands, and how failures reach the user."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, NoReturn

import typer

from streambnc.cli import console, settings
from streambnc.cli.flags import with_groups
from streambnc.errors import StreamBNCError

__all__ = ["main"]

# Each is the function of that name in the module of that name, unless it is in `_ELSEWHERE`.
_COMMANDS = ["demo", "learn", "predict", "serve", "inspect", "versions", "rollback", "forget", "evaluate"]
_COMMANDS += ["export", "query", "compile"]
_ELSEWHERE = {"rollback": "versions:rollback", "compile": "compile:compile_kernels"}
# The first collection waits for the imports. They make over 200,000 lasting objects, and little garbage.
_IMPORTED_OBJECTS = 300_000


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        console.say(f"streambnc {version('streambnc')}")
        raise typer.Exit


# Images often set STREAMBNC_VERSION, which must not pass for the flag.
_VERSION = typer.Option(
    "--version", callback=_show_version, is_eager=True, allow_from_autoenv=False, help="Show the version."
)
_CONFIG = typer.Option(
    metavar="FILE.toml", help="Take flags from this file, with a section for each command."
)


def _program(
    context: typer.Context,
    config: Annotated[Path | None, _CONFIG] = None,
    version: Annotated[bool, _VERSION] = False,
) -> None:
    """Learn Bayesian network classifiers from files and Kafka topics, in one pass."""
    if config is not None:
        context.default_map = settings.read(config, context, _COMMANDS)


@cache
def parser(only: str | None = None) -> Any:
    """Of all commands, or of one: declaring every flag takes longer than many a command does."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
    app.callback(context_settings={"auto_envvar_prefix": "STREAMBNC"})(_program)
    is_enough = only in _COMMANDS and only != "demo"  # which runs the others
    for name in [only] if only and is_enough else _COMMANDS:
        command = resolve_name("streambnc.cli." + _ELSEWHERE.get(name, f"{name}:{name}"))
        app.command(name)(with_groups(command))
    return typer.main.get_command(app)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        with console.one_line_notices():
            status = parser(*arguments[:1])([*arguments] or ["--help"], "streambnc", standalone_mode=False)
        sys.stdout.flush()
    except typer.TyperException as error:
        return _fail(" ".join(error.format_message().split()) + settings.origin(error), error.exit_code)
    except StreamBNCError as error:
        return _fail(error)
    except BrokenPipeError:
        return 1
    except OSError as error:
        reason = error.strerror or error
        return _fail(f"{error.filename}: {reason}" if error.filename else reason)
    except MemoryError:
        return _fail("out of memory; a smaller --set max_size=MIB or --set replay_size=MIB needs less")
    return status or 0


def _fail(message: object, status: int = 1) -> int:
    console.note(f"error: {message}")
    return status


def _leave(status: int) -> NoReturn:
    """Once the threads have ended. Python would go on to take every module apart: a tenth of a short run."""
    atexit.unregister(_leave)
    atexit._run_exitfuncs()  # noqa: SLF001
    with suppress(OSError):  # the reader has gone, or the disk is full
        sys.stdout.flush()
    os._exit(status)


def _collect_sooner(*_: object) -> None:
    if gc.get_threshold()[0] == _IMPORTED_OBJECTS:
        gc.set_threshold(20_000)


def main() -> NoReturn:
    gc.set_threshold(_IMPORTED_OBJECTS)
    gc.callbacks.append(_collect_sooner)
    atexit.register(_leave, status := run(sys.argv[1:]))
    sys.exit(status)
