"""Programs keep working: what public_surface.txt lists may be added to, but never changed or removed.

After a deliberate addition, `python -m tests.test_public_surface` appends the new lines.
"""

import dataclasses
import importlib
import inspect
from pathlib import Path

from docs import reference
from streambnc_connectors.pipeline.runner import Processor

LISTED = Path(__file__).with_name("public_surface.txt")


def arguments(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {place}"
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            default = (
                ""
                if parameter.default is parameter.empty
                else f"={parameter.default!r}"
                if is_plain
                else "=..."
            )
            yield f"{name}({parameter.name}{default}) {where}"


def python_names():
    for module_name in reference.MODULES:
        module = importlib.import_module(module_name)
        for short_name in module.__all__:
            name, thing = f"{module_name}.{short_name}", getattr(module, short_name)
            yield name
            is_builtin = inspect.isclass(thing) and issubclass(thing, Exception | dict)
            if inspect.isfunction(thing) or (inspect.isclass(thing) and not is_builtin):
                yield from arguments(name, thing)
            if inspect.isclass(thing):
                yield from attributes(name, thing)


def attributes(name, kind):
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    for base in kind.__mro__:
        for attribute, value in vars(base).items() if base.__module__.startswith("streambnc") else ():
            # The classifiers' shared methods are listed once.
            is_repeat = base.__name__ == "NetworkClassifier" and kind.__name__ != "KDBClassifier"
            is_for_the_runner = issubclass(kind, Processor) and hasattr(Processor, attribute)
            if attribute[0] != "_" and not is_repeat and not is_for_the_runner:
                yield f"{name}.{attribute}"
                if inspect.isfunction(value):
                    yield from arguments(f"{name}.{attribute}", value)


def command_line():
    from streambnc.cli.main import parser

    for name, command in parser().commands.items():
        for parameter in command.params:
            for option in (*parameter.opts, *parameter.secondary_opts):
                yield f"streambnc {name} {option.removesuffix('_')}"


def surface():
    return {*python_names(), *command_line()}


def test_nothing_released_is_gone():
    assert sorted(set(LISTED.read_text().splitlines()) - surface()) == []


def test_nothing_is_public_by_accident():
    assert sorted(surface() - set(LISTED.read_text().splitlines())) == []


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "run python docs/reference.py"


if __name__ == "__main__":
    with LISTED.open("a+") as file:
        file.seek(0)
        file.writelines(f"{line}\n" for line in sorted(surface() - set(file.read().splitlines())))
