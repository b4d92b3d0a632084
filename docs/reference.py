"""Writes reference.md from the public names and the commands: python docs/reference.py"""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streambnc.classifiers.base import NetworkClassifier
from streambnc.cli.main import parser

PAGE = Path(__file__).with_suffix(".md")
MODULES = [
    "streambnc",
    *(f"streambnc.{name}" for name in ("datasets", "evaluation", "export", "mlflow", "report", "sklearn")),
    *(f"streambnc_connectors.{name}" for name in ("files", "kafka", "values", "run", "join")),
    *(f"streambnc_connectors.{name}" for name in ("spark", "spark.ml")),
]
SHARED = set(inspect.signature(NetworkClassifier).parameters)


def summary(text: str | None) -> str:
    return " ".join((text or "").strip().split("\n\n")[0].split()).replace("|", r"\|")


def own_summary(thing: Any) -> str:
    """Without what Python writes for a record that has none."""
    text = summary(thing.__doc__)
    return "" if re.match(r"\w+\(.*\)( -> None)?$", text) else text


def call(name: str, thing: Any) -> str:
    is_class = inspect.isclass(thing)
    if isinstance(thing, property) or (is_class and issubclass(thing, Exception | dict)):
        return name
    parts, hidden = [], SHARED if is_class and issubclass(thing, NetworkClassifier) else {"self"}
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.name not in hidden:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            default = f"={parameter.default!r}" if is_plain else "=..."
            bare = parameter.replace(annotation=parameter.empty, default=parameter.empty)
            if parameter.kind is parameter.KEYWORD_ONLY and not any(part[0] == "*" for part in parts):
                parts.append("*")
            parts.append(f"{bare}{default * (parameter.default is not parameter.empty)}")
    return f"{name}({', '.join(parts)})"


def members(prefix: str, kind: type) -> Iterator[tuple[str, str]]:
    beside = (base for base in kind.__mro__[::-1] if base.__module__ == kind.__module__)
    for name, value in {name: value for base in beside for name, value in vars(base).items()}.items():
        if name[0] != "_" and (inspect.isfunction(value) or isinstance(value, property)) and value.__doc__:
            yield call(f"{prefix}.{name}", value), summary(value.__doc__)


def names(module: Any) -> Iterator[tuple[str, str]]:
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        if inspect.isfunction(thing) or inspect.isclass(thing):
            yield call(name, thing), own_summary(thing)
            yield from members(name, thing) if inspect.isclass(thing) else ()


def table(title: str, rows: Iterator[tuple[str, str]]) -> str:
    return "\n".join(
        [f"## {title}\n", "| Name | Meaning |", "|---|---|", *(f"| `{a}` | {b} |" for a, b in rows)]
    )


def page() -> str:
    commands = parser().commands
    sections = [
        "# Reference",
        "This page is generated. `help(name)` and `streambnc COMMAND --help` give each argument.\n"
        "The classifiers also take [the shared keywords](learning.md#keywords-that-every-classifier-takes).",
        table("Commands", ((f"streambnc {name}", summary(each.help)) for name, each in commands.items())),
        table("Every classifier", members("model", NetworkClassifier)),
        *(table(f"`{name}`", names(importlib.import_module(name))) for name in MODULES),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
