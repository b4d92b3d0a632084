"""Declaring flags: in groups that several commands take, or as one command's own parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, ClassVar, get_type_hints

import typer

from streambnc.errors import StreamBNCError, first_few

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")]
REQUIRED = inspect.Parameter.empty


@dataclass
class _Flag:
    default: Any
    name: str | None
    settings: dict[str, Any]

    def spelt(self, attribute: str) -> str:
        return self.name or f"--{attribute.replace('_', '-')}"

    def parameter(self, attribute: str, kind: Any) -> inspect.Parameter:
        """Named after the flag, since typer names the flag's environment variable after the parameter."""
        spelt = self.spelt(attribute)
        option = Annotated[kind, typer.Option(spelt, show_envvar=False, **self.settings)]
        name = spelt.partition("/")[0].removeprefix("--").replace("-", "_")
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=self.default, annotation=option
        )


def flag(
    text: str, metavar: str | None = None, *, default: Any = None, name: str | None = None, **more: Any
) -> Any:
    """For an attribute of a `Group` or a command's parameter, and spelt as that is. `more` is for typer."""
    return _Flag(default, name, {"help": text, "metavar": metavar, **more})


def switch(text: str, **more: Any) -> Any:
    return flag(text, default=False, **more)


def json_switch(text: str = "Print the result as one JSON object.") -> Any:
    return switch(text, name="--json")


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
    def parameters(cls) -> dict[str, inspect.Parameter]:
        types = get_type_hints(cls)
        return {name: each.parameter(name, types[name]) for name, each in cls._flags().items()}

    @classmethod
    def _flags(cls) -> dict[str, _Flag]:
        return {
            name: _Flag(each.default, each.spelt(name), {"rich_help_panel": base.panel} | each.settings)
            for base in cls.__mro__
            if issubclass(base, Group)
            for name, each in vars(base).items()
            if isinstance(each, _Flag)
        }


def refuse(given: list[str], why: str) -> None:
    """For flags that mean nothing here."""
    if given:
        raise StreamBNCError(f"{given[0]} {why}")


def check_known(name: str, known: Collection[str], fault: str) -> None:
    if name not in known:
        from streambnc.values.names import suggestion  # which --help can do without

        hint = suggestion(name, known, f"choose from {first_few(known, 20)}")
        raise StreamBNCError(f"{fault} {name!r}{hint}")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it, with a parameter for each flag of each group."""
    types = get_type_hints(command, include_extras=True)
    groups = {name: kind for name, kind in types.items() if inspect.isclass(kind) and issubclass(kind, Group)}
    members = {name: group.parameters() for name, group in groups.items()}
    parameters: list[inspect.Parameter] = []
    singles: dict[str, str] = {}
    for name, own in inspect.signature(command).parameters.items():
        if name in groups:
            parameters += members[name].values()
            continue
        if isinstance(own.default, _Flag):
            parameters.append(own.default.parameter(name, types[name]))
        else:  # an argument, which may have a flag's name
            parameters.append(own.replace(name=f"{name}_", kind=own.KEYWORD_ONLY, annotation=types[name]))
        singles[name] = parameters[-1].name

    @wraps(command)
    def call(**values: Any) -> None:
        grouped = {
            name: group(**{field: values[each.name] for field, each in members[name].items()})
            for name, group in groups.items()
        }
        command(**grouped, **{name: values[known_as] for name, known_as in singles.items()})

    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call
