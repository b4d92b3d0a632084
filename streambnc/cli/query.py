"""streambnc query"""

from __future__ import annotations

import contextlib
import functools
import itertools
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc import protocol
from streambnc.cli import console
from streambnc.cli.export import MAX_SIZE, TARGET, target_of
from streambnc.cli.flags import Model, flag, json_switch, switch
from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc.encoding.schema import Schema
    from streambnc.values.reading import Reading

Variables = Annotated[list[str], typer.Argument(metavar="VARIABLE...", help="The class, or any features.")]

_THIN = 30


def query(
    model: Model,
    variable: Variables,
    given: list[str] | None = flag(
        "A known value, one of A,B, a range LOW..HIGH, or NAME= for one known to be missing. Repeatable.",
        "NAME=VALUE",
    ),
    plain: bool = switch("Give just what the plain network says, as pgmpy would."),
    target: str | None = TARGET,
    max_size: float = MAX_SIZE,
    as_json: bool = json_switch("Print the answer as JSON."),
) -> None:
    """Ask how likely each value of some variables is, given the values of others."""
    import streambnc
    from streambnc import export
    from streambnc_connectors.pipeline.class_names import class_names

    loaded = streambnc.load(model)
    schema, target = protocol.engine_of(loaded).current().schema, target or target_of(loaded)
    readings = protocol.columns_of(loaded).readings
    known = (*(name for name, _ in schema.words.codes), *readings, *schema.by_name, target)
    names = {str(name): name for name in known}
    asked = [_named(each, names) for each in variable]
    row = _row(given or [], names, schema, target, readings)
    answer = export.query(loaded, asked, row, target=target, plain=plain, max_size=max_size)

    for name in answer.unused:
        if row.get(name, name) is None:
            console.warn(f"the model has no state for a missing {name!r}, so it is summed over")
        else:
            console.warn(f"the model has left {name!r} out of its network, so its value makes no difference")
    if answer.warning:
        console.warn(answer.warning)
    axes = (class_names(list(dict.fromkeys(axis))) for axis in zip(*answer, strict=True))
    labels = list(itertools.product(*axes))
    states = {str(name): _shown(state) for name, state in answer.given.items()}
    if as_json:
        parts: dict[str, Any] = {
            "probabilities": answer,
            "intervals": answer.intervals,
            "counts": answer.counts,
        }
        by_label = {name: _nested(labels, part.values()) for name, part in parts.items()}
        shown = list(map(str, asked)) if len(asked) > 1 else str(asked[0])
        head = {"variable": shown, "given": states, "rows": answer.rows, "warning": answer.warning}
        console.print_json(head | by_label)
        return
    if states:
        console.say(f"given {', '.join(f'{name} = {state}' for name, state in states.items())}")
    rows = [
        (
            *label,
            f"{p:.4f}" if p >= 1e-4 or not p else f"{p:.1e}",
            "{:.3f} to {:.3f}".format(*answer.intervals[state]),
            f"{answer.counts[state]:,.0f}",
        )
        for label, (state, p) in zip(labels, answer.items(), strict=True)
    ]
    console.print_table([*asked, "probability", "95% interval", "rows"], rows, align="l" * len(asked) + "rrr")
    if answer.rows < _THIN:
        console.note(
            f"Few learned rows agree with this ({answer.rows:.0f}), so the answer rests on other rows."
        )


def _shown(state: Any) -> str:
    from streambnc.inspection.summary import ABSENT_STATE
    from streambnc_connectors.pipeline.class_names import class_names

    if isinstance(state, list):
        return " or ".join(map(_shown, state))
    return ABSENT_STATE if state is None else class_names([state])[0]


def _nested(labels: list[tuple[str, ...]], values: Iterable[Any]) -> dict[str, Any]:
    """A level for each variable."""
    top: dict[str, Any] = {}
    for (*outer, last), value in zip(labels, values, strict=True):
        functools.reduce(lambda level, label: level.setdefault(label, {}), outer, top)[last] = value
    return top


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _named(text: str, names: Mapping[str, Hashable]) -> Hashable:
    """A name that the model lacks stays as it is, to be refused with a suggestion."""
    return names.get(text, names.get(_tidy(text), text))


def _row(
    given: list[str],
    names: Mapping[str, Hashable],
    schema: Schema,
    target: str,
    readings: Mapping[Hashable, Reading],
) -> dict[Hashable, Any]:
    from streambnc.encoding.hidden import coded_like

    row: dict[Hashable, Any] = {}
    for item in given:
        # Either side may hold an equals sign itself.
        cuts = [i for i, char in enumerate(item) if char == "="]
        if not cuts:
            raise StreamBNCError(f"--given takes NAME=VALUE, not {item!r}")
        cut = max((i for i in cuts if item[:i] in names or _tidy(item[:i]) in names), default=cuts[0])
        name, text = _named(item[:cut], names), item[cut + 1 :]
        if name in row:
            raise StreamBNCError(f"--given has {name!r} twice")
        feature, reading = schema.by_name.get(name), readings.get(name)
        known = coded_like(feature.codes, [*feature.codes, *schema.ranks.get(name, ())]) if feature else {}
        known = schema.class_codes if name == target else known
        takes_numbers = feature.number_column >= 0 if feature else (name, None) in schema.words.codes
        value_of = functools.partial(_value, categories=known, takes_numbers=takes_numbers, reading=reading)
        row[name] = value_of(text)
        # A comma may belong to a category or a number.
        if (feature or name == target) and not _is_one_value(row[name], known, reading):
            options = [
                tuple(map(value_of, part.split("..", 1)))
                if takes_numbers and ".." in part
                else value_of(part)
                for part in text.split(",")
            ]
            row[name] = options if len(options) > 1 else options[0]
    return row


def _is_one_value(value: Any, categories: Collection[Hashable], reading: Reading | None) -> bool:
    from streambnc.values.reading import Misfit, read

    with contextlib.suppress(Misfit):
        value = read(reading, value)[0] if reading and isinstance(value, str) else value
    return value in categories or not isinstance(value, str)


def _value(text: str, categories: Collection[Hashable], takes_numbers: bool, reading: Reading | None) -> Any:
    """What the text meant when the model learned it. Empty text is missing."""
    from streambnc.values.options import NUMBER
    from streambnc.values.reading import Reading, read

    if reading and reading.is_declared:
        return text.strip() or None
    if text in categories:
        return text
    text = _tidy(text)
    if text in categories or not text:
        return text or None
    by_text = {str(category): category for category in categories if category is not None}
    number = read(Reading(NUMBER, is_declared=True, is_mixed=True), text)[0]
    if not isinstance(number, str | None) and (takes_numbers or number in categories):
        return number
    return by_text.get(text, text)
