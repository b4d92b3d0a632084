"""Warnings about rows that a model accepts, but that are probably not what the user meant."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from streambnc.encoding.frames import Frame
from streambnc.encoding.schema import Schema
from streambnc.encoding.words import Packed
from streambnc.engine import Settings
from streambnc.errors import DataWarning, warn

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no|nr|number)$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)
# Up to here, a state for each value serves as well as reading them as numbers.
MOST_GRADES = 16

_NUMERAL = re.compile(r"\s*[-+]?((0|[1-9]\d{0,15})(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_GAPS = {"", "?", "NA", "N/A", "null", "nan", "NaN", None}
_FIRST_LOOK, _MOST_ROWS, _MOST_CELLS = 10, 640, 50_000
# So many values that all differ are an id, whatever its name.
_SURELY_AN_ID = 80
_PLAIN = (str, int, float)


class Watch:
    """Looks at a model's first rows, each time that they have doubled, and then turns itself off."""

    def __init__(self, settings: Settings, is_on: bool = True) -> None:
        self.is_on = is_on
        self._nominal, self._may_learn_nothing = (
            settings.nominal,
            not (settings.is_informative or settings.text),
        )
        self._values: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._warned: set[Hashable] = set(settings.text)
        self._n_rows, self._n_cells, self._next_look = 0, 0, _FIRST_LOOK

    def see_row(self, x: Mapping[Hashable, Any]) -> None:
        self._n_rows += 1
        for name, value in x.items():
            self._keep(name, (value,))
        if self._n_rows >= self._next_look:
            self._look()

    def see_frame(self, frame: Frame) -> None:
        is_first = not self._n_rows
        n_rows = min(len(frame), _MOST_ROWS, _FIRST_LOOK + _MOST_CELLS // max(len(frame.columns), 1))
        self._n_rows += n_rows
        for name, column in frame.slice(0, n_rows).columns.items():
            values = column[np.flatnonzero(~column.gaps())].listed()
            if name is Packed.ENTRIES:
                for key, value in chain.from_iterable(values):
                    self._keep(key, (value,))
            else:
                self._keep(name, values)
        if is_first or self._n_rows >= self._next_look:
            self._look()

    def _keep(self, name: Hashable, values: Sequence[Any]) -> None:
        self._n_cells += len(values)
        if kept := [value for value in values if isinstance(value, _PLAIN) and value not in _GAPS]:
            self._values[name] += kept

    def _look(self) -> None:
        columns = {name: values for name, values in self._values.items() if name not in self._warned}
        numerals = [name for name in columns if name not in self._nominal and _are_numerals(columns[name])]
        ids = [name for name in columns if _is_an_id(str(name), columns[name])]
        numerals = [name for name in numerals if name not in ids]
        self._warned.update(numerals, ids)
        self._next_look = 2 * self._n_rows
        says_nothing = self._may_learn_nothing and _vary_only_by_absence(self._values.values(), self._n_rows)
        self._may_learn_nothing &= not says_nothing
        if self._n_rows >= _MOST_ROWS or self._n_cells >= _MOST_CELLS:
            self.is_on = False
            self._values.clear()
        if says_nothing:
            warn(
                "these rows differ in which keys they have, and hardly in their values, so with missing="
                '"skip" there is next to nothing to learn; pass missing="informative"',
                DataWarning,
            )
        if numerals:
            example = columns[numerals[0]][0]
            warn(
                f"the numbers in {_listed(numerals)} are passed as text, such as {example!r}, so each is "
                "learned as a category; convert them to float, or name them in nominal_attributes",
                DataWarning,
            )
        for name in ids:
            warn(f"{name!r} looks like an id, which says nothing about new rows; leave it out", DataWarning)


def _vary_only_by_absence(columns: Collection[Sequence[Any]], n_rows: int) -> bool:
    """As flags and counts of words do."""
    if n_rows < _FIRST_LOOK or all(len(values) == n_rows for values in columns):
        return False
    n_values, n_ones = sum(map(len, columns)), sum(values.count(1) for values in columns)
    are_counts = n_ones >= 0.75 * n_values and 4 * n_values < n_rows * len(columns)
    return are_counts or all(len(set(values)) == 1 for values in columns)


def _are_numerals(values: Sequence[Any]) -> bool:
    distinct = set(values)
    if not all(isinstance(value, str) for value in distinct):
        return False
    numerals = list(filter(_NUMERAL.fullmatch, distinct))
    is_varied = len(numerals) > MOST_GRADES or (len(numerals) > 4 and any("." in each for each in numerals))
    return is_varied and len(numerals) >= 0.9 * len(distinct)


def _is_an_id(name: str, values: Sequence[Any]) -> bool:
    if len(values) < _FIRST_LOOK or len(set(values)) < 0.98 * len(values):
        return False
    if all(isinstance(value, str) and not _NUMERAL.fullmatch(value) for value in values):
        return len(values) >= _SURELY_AN_ID or ID_NAME.search(name) is not None
    if not all(
        isinstance(v, int) or (v.isdecimal() if isinstance(v, str) else v.is_integer()) for v in values
    ):
        return False
    is_counter = len(values) >= _SURELY_AN_ID and all(float(b) - float(a) == 1 for a, b in pairwise(values))
    return is_counter or ID_NAME.search(name) is not None


def check_columns(frame: Frame, schema: Schema) -> None:
    """A frame to predict must have something that the model knows."""
    features = [*schema.names, *schema.text]
    is_sparse = schema.is_sparse or Packed.ENTRIES in frame.columns
    if features and len(frame) and not is_sparse and not any(name in frame.columns for name in features):
        warn(
            "the frame has none of the model's columns, so every row gets the same answer: the model "
            f"knows {_listed(features)}, and the frame has {_listed(list(frame.columns)) or 'none'}",
            DataWarning,
        )


def _listed(names: Sequence[Hashable]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
