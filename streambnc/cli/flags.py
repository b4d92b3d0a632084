"""Flags that are declared once, in groups, and taken by several commands."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ClassVar, get_type_hints

import typer

from streambnc.errors import StreamBNCError

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


@dataclass
class _Flag:
    default: Any
    name: str | None
    settings: dict[str, Any]


def flag(
    text: str, metavar: str | None = None, *, default: Any = None, name: str | None = None, **more: Any
) -> Any:
    """An attribute of a `Group`. The flag is spelt as the attribute is, and `more` is for `typer.Option`."""
    return _Flag(default, name, {"help": text, "metavar": metavar, **more})


def switch(text: str, **more: Any) -> Any:
    return flag(text, default=False, **more)


class Group:
    """A command's parameter of such a class stands for all of its flags, and those of its bases."""

    panel: ClassVar[str | None] = None  # the heading in --help of the flags that a class itself declares

    def __init__(self, **values: Any) -> None:
        vars(self).update({name: each.default for name, each in self._flags().items()} | values)

    def given(self, part: type[Group] | None = None) -> list[str]:
        """The flags, of the whole group or one of its bases, that are not at their defaults."""
        flags = (part or type(self))._flags()  # noqa: SLF001
        return [str(each.name) for name, each in flags.items() if getattr(self, name) != each.default]

    @classmethod
    def parameters(cls, prefix: str) -> dict[str, inspect.Parameter]:
        types = get_type_hints(cls)
        return {
            name: inspect.Parameter(
                f"{prefix}_{name}",
                inspect.Parameter.KEYWORD_ONLY,
                default=each.default,
                annotation=Annotated[types[name], typer.Option(each.name, **each.settings)],
            )
            for name, each in cls._flags().items()
        }

    @classmethod
    def _flags(cls) -> dict[str, _Flag]:
        return {
            name: _Flag(
                each.default,
                each.name or f"--{name.replace('_', '-')}",
                {"rich_help_panel": getattr(base, "panel", None)} | each.settings,
            )
            for base in cls.__mro__
            for name, each in vars(base).items()
            if isinstance(each, _Flag)
        }


def refuse(given: list[str], why: str) -> None:
    """For flags that mean nothing here."""
    if given:
        raise StreamBNCError(f"{given[0]} {why}")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it, with a parameter for each flag of each group."""
    types = get_type_hints(command, include_extras=True)
    groups = {name: kind for name, kind in types.items() if inspect.isclass(kind) and issubclass(kind, Group)}
    members = {name: group.parameters(name) for name, group in groups.items()}
    parameters: list[inspect.Parameter] = []
    for name, own in inspect.signature(command).parameters.items():
        single = own.replace(kind=own.KEYWORD_ONLY, annotation=types[name])
        parameters += members[name].values() if name in groups else [single]

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(each.name) for field, each in members[name].items()})
        command(**values)

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
