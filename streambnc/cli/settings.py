"""Flags from a TOML file, as typer's `default_map`."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

import typer

from streambnc.cli.flags import check_known
from streambnc.errors import StreamBNCError


def read(path: Path, context: typer.Context, commands: list[str]) -> dict[str, Any]:
    """The defaults of the command that is about to run. Of the other sections, only the names are checked."""
    try:
        sections = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise StreamBNCError(f"{path} is not TOML in UTF-8: {error}") from None
    program: Any = context.command
    command = str(context.invoked_subcommand)
    for name, section in sections.items():
        if not isinstance(section, dict):
            raise StreamBNCError(f"{path}: {name!r} must stand under a command's name, such as [{command}]")
        check_known(name, commands, f"{path}: there is no command")
    parameters = program.get_command(context, command).params
    flags = {opt[2:]: each for each in parameters for opt in each.opts + each.secondary_opts if opt[0] == "-"}
    defaults = {}
    for key, value in sections.get(command, {}).items():
        check_known(spelt := key.replace("_", "-"), flags, f"{path}: [{command}] has no flag")
        flag = flags[spelt]
        value = not value if f"--{spelt}" in flag.secondary_opts and isinstance(value, bool) else value
        values = value if flag.multiple and isinstance(value, list) else [value]
        if any(isinstance(each, list | dict) for each in values):
            takes = "a list of plain values" if flag.multiple else "one value"
            raise StreamBNCError(f"{path}: {key} in [{command}] takes {takes}, as on the command line")
        texts = [str(each).lower() if isinstance(each, bool) else str(each) for each in values]
        defaults[flag.name] = texts if flag.multiple else texts[0]
    return {command: defaults}


def origin(error: Any) -> str:
    """Where a refused value came from, if the user cannot see it on the command line."""
    flag, context = getattr(error, "param", None), getattr(error, "ctx", None)
    if flag is None or context is None or (source := context.get_parameter_source(flag.name)) is None:
        return ""
    variable = f"{context.auto_envvar_prefix}_{flag.name.upper()}"
    return {"ENVIRONMENT": f" (from {variable})", "DEFAULT_MAP": " (from --config)"}.get(source.name, "")
