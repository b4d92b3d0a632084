"""What is given in a question: values, sets of them and ranges, as conditions on a variable's states."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from streambnc import protocol
from streambnc.encoding.schema import Schema
from streambnc.encoding.values import checked, sort_key
from streambnc.export.errors import ExportError, unknown
from streambnc.export.view import CLASS, MISSING, View

# In place of a variable: the row must have the word with this code.
WORD = -2
# A number that so many rows have may be matched exactly, and any other is matched by its bin.
_COMMON_NUMBER = 100
# How far an outer bin reaches is a guess, so a range that touches a bin has some of it.
_LEAST_SHARE = 1e-9


class Range(NamedTuple):
    """Both ends belong to it."""

    low: float
    high: float


class Choice(list[Any]):
    """Values and ranges, any of which will do."""


class Part(NamedTuple):
    # By the engine's code, or MISSING: the share of that state's rows which it covers.
    shares: dict[int, float]
    # If not None, the numbers that a row must have within those states.
    bounds: Range | None = None
    value: Any = None


class Condition(NamedTuple):
    """A row meets it if it meets one of the parts."""

    variable: int
    parts: list[Part]

    @property
    def shares(self) -> dict[int, float]:
        total: Any = Counter()
        for part in self.parts:
            total.update(part.shares)
        return {code: min(share, 1.0) for code, share in total.items()}

    @property
    def has_bounds(self) -> bool:
        return any(part.bounds for part in self.parts)

    def of(self, codes: np.ndarray) -> np.ndarray:
        shares = self.shares
        return np.array([shares.get(code, 0.0) for code in codes.tolist()])

    def shown(self, view: View, given: Any) -> Any:
        """The state that a value fell in, or a list of them. What is matched exactly stays as it is."""
        states = dict(zip(view.codes(self.variable).tolist(), view.states(self.variable), strict=True))
        levels = [] if self.variable == CLASS else view.schema.levels(view.feature_name(self.variable))
        shown = [
            " to ".join(str(levels[int(end)]) for end in np.clip(value, 0, len(levels) - 1))
            if isinstance(value, Range) and levels
            else f"[{value.low:.10g}, {value.high:.10g}]"
            if isinstance(value, Range)
            else value
            if bounds or value is None
            else states[min(shares)]
            for shares, bounds, value in self.parts
        ]
        return list(dict.fromkeys(shown)) if isinstance(given, Choice) and len(given) > 1 else shown[0]


def read_given(model: Any, given: Mapping[Any, Any], target: Hashable) -> dict[Any, Any]:
    """As the model reads raw values. None is one that is known to be missing."""
    schema, columns = protocol.engine_of(model).current().schema, protocol.columns_of(model)
    if not hasattr(given, "items"):
        raise ExportError(f"what is given must be a dict of name to value, not {type(given).__name__}")

    def read(name: Hashable, value: Any) -> dict[Any, Any]:
        return {name: checked(value, name)} if name == target else columns.read_row({name: value})

    def options(name: Hashable, value: Any) -> list[Any]:
        feature = schema.by_name.get(name)
        known = feature.codes if feature else schema.class_codes
        if not isinstance(value, list | tuple | set | frozenset | range) or value in list(known):
            return [read(name, value).get(name)]
        if feature and feature.number_column >= 0 and not feature.is_boolean:
            if isinstance(value, range) and value.step == 1:
                return [Range(value.start, np.nextafter(value.stop, -np.inf))]
            if isinstance(value, tuple) and len(value) == 2:
                low, high = (read(name, end).get(name) for end in value)
                low, high = (
                    schema.number(name, e) if schema.is_number(name, e) else math.nan for e in (low, high)
                )
                ends: Any = -math.inf if value[0] is None else low, math.inf if value[1] is None else high
                if not ends[0] <= ends[1]:
                    raise ExportError(f"a range of {name!r} needs a low and a high number, not {value!r}")
                return [Range(*map(float, ends))]
        return [option for each in sorted(value, key=sort_key) for option in options(name, each)]

    row: dict[Any, Any] = {}
    for name, value in given.items():
        if not isinstance(value, list | tuple | set | frozenset | range):
            row |= read(name, value) or {name: None}
        elif check_names(schema, [name], target):
            raise ExportError(f"{name!r} is counted as words, so it takes one value")
        elif not (choice := Choice(dict.fromkeys(options(name, value)))):
            raise ExportError(f"{name!r} is given no value to choose from")
        else:
            row[name] = choice if len(choice) > 1 or isinstance(choice[0], Range) else choice[0]
    return row


def check_names(schema: Schema, names: Iterable[Hashable], target: Hashable) -> set[Hashable]:
    """Returns those that are counted as words."""
    if target in schema.by_name:
        raise ExportError(f"the model has a feature named {target!r}; choose another target")
    keys = {name for name, _ in schema.words.codes} if schema.is_sparse else set()
    others = [name for name in names if name != target and name not in schema.by_name]
    for name in others:
        if name not in schema.text and name not in keys:
            raise unknown("the model has no variable", name, [target, *schema.by_name, *schema.text])
    return set(others)


def condition_of(view: View, variable: int, name: Hashable, given: Any, is_close: bool = False) -> Condition:
    """If it `is_close`, a number that is common stands for itself, and not for its bin."""
    options = given if isinstance(given, Choice) else [given]
    parts = [_part(view, variable, name, option, is_close) for option in options]
    return Condition(variable, [part for part in parts if MISSING not in part.shares] or parts)


def _part(view: View, variable: int, name: Hashable, value: Any, is_close: bool) -> Part:
    state, schema = view.state, view.schema
    if variable == CLASS:
        if value not in schema.class_codes:
            raise unknown(f"{name!r} has no value", value, schema.classes)
        return Part({schema.class_codes[value]: 1.0}, None, value)
    feature, bins = schema.by_name[name], schema.variables[variable].bins
    if isinstance(value, Range):
        if bins.values is None:
            first, last = bins.states_of(np.array(value)).tolist()
            shares = np.maximum(bins.shares_within(*value), _LEAST_SHARE)[first : last + 1]
            return Part(dict(enumerate(shares.tolist(), first)), value, value)
        codes = np.flatnonzero((value.low <= bins.values) & (bins.values <= value.high)).tolist()
        if not codes:
            raise ExportError(f"{name!r} has had no number from {value.low:g} to {value.high:g}")
        return Part(dict.fromkeys(codes, 1.0), None, value)
    code = int(view.row_codes({} if value is None else {name: value})[variable])
    is_number = schema.is_number(name, value)
    if code != MISSING and is_close and is_number and bins.values is None:
        numbers, weights = state.history.numbers(feature.number_column)
        number = schema.number(name, value)
        if weights[numbers == number].sum() >= _COMMON_NUMBER * state.unit_weight:
            return Part({code: 1.0}, Range(number, number), value)
    if code != MISSING or value is None:
        return Part({code: 1.0}, None, value)
    if feature.is_full and not is_number:
        return Part({int(view.codes(variable)[-1]): 1.0}, None, value)
    categories = [*schema.levels(name), *(each for each in feature.codes if each is not None)]
    if feature.is_boolean and not categories:
        raise ExportError(f"{name!r} is true or false, and {value!r} is neither")
    if not categories:
        raise ExportError(f"{name!r} is a number, and {value!r} is not")
    raise unknown(f"{name!r} has no value", value, categories)
