"""The `streambnc` program: its commands, and how failures reach the user."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from streambnc.cli import console, settings
from streambnc.cli.compile import compile_kernels
from streambnc.cli.demo import demo
from streambnc.cli.evaluate import evaluate
from streambnc.cli.export import export
from streambnc.cli.flags import with_groups
from streambnc.cli.forget import forget
from streambnc.cli.inspect import inspect
from streambnc.cli.learn import learn
from streambnc.cli.predict import predict
from streambnc.cli.query import query
from streambnc.cli.serve import serve
from streambnc.cli.versions import rollback, versions
from streambnc.errors import StreamBNCError

__all__ = ["main"]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich")
for command in (demo, learn, predict, serve, inspect, versions, rollback, forget, evaluate, export, query):
    app.command()(with_groups(command))
app.command("compile")(compile_kernels)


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


@app.callback(context_settings={"auto_envvar_prefix": "STREAMBNC"})
def _program(
    context: typer.Context,
    config: Annotated[Path | None, _CONFIG] = None,
    version: Annotated[bool, _VERSION] = False,
) -> None:
    """Learn Bayesian network classifiers from files and Kafka topics, in one pass."""
    if config is not None:
        context.default_map = settings.read(config, context)


# Making the parser of every flag takes longer than many a command does.
_parser = cache(lambda: typer.main.get_command(app))


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        with console.one_line_notices():
            status = _parser()(list(arguments) or ["--help"], prog_name="streambnc", standalone_mode=False)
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


def main() -> NoReturn:
    # Imports make very many lasting objects, which the collector would go through many times, and at exit.
    gc.set_threshold(20_000)
    status = run(sys.argv[1:])
    gc.freeze()
    try:
        sys.stdout.flush()
    except OSError:
        # The reader has gone or the disk is full. Python would flush again at exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
