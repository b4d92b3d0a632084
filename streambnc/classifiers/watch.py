"""Warnings about rows that a model accepts, but that are probably not what the user meant."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from streambnc.encoding.frames import Frame
from streambnc.encoding.schema import Schema
from streambnc.encoding.words import Packed
from streambnc.engine import Settings
from streambnc.errors import DataWarning, first_few, warn
from streambnc.values.column_types import ColumnTypes
from streambnc.values.faults import for_the_log
from streambnc.values.names import ID_NAME, is_an_id, nearest, suggestion
from streambnc.values.options import TIME

_FIRST_LOOK, _MOST_ROWS, _MOST_CELLS = 10, 640, 50_000
# So many values that all differ are an id, whatever its name.
_SURELY_AN_ID = 80
_PLAIN = (str, int, float)


class Watch:
    """Looks at a model's first rows, each time that they have doubled, and then turns itself off."""

    def __init__(self, settings: Settings, named: Mapping[Hashable, str], is_on: bool = True) -> None:
        self.is_on = is_on
        self._may_learn_nothing = not (settings.is_informative or settings.text)
        # The features that parameters name and no row has had, each with its parameter.
        self._named, self._unseen = set(named), dict(named)
        self._ranks, self._binned = dict(settings.ranks or {}), set(settings.cuts or ())
        self._values: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._warned: set[Hashable] = set(settings.text)
        self._n_rows, self._n_cells, self._next_look = 0, 0, _FIRST_LOOK

    def see_row(self, x: Mapping[Hashable, Any], types: ColumnTypes) -> None:
        self._n_rows += 1
        for name, value in x.items():
            self._keep(name, (value,))
        if self._n_rows >= self._next_look:
            self._look(types)

    def see_frame(self, frame: Frame, types: ColumnTypes) -> None:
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
            self._look(types, has_every_column=frame.types is None and Packed.ENTRIES not in frame.columns)

    def _keep(self, name: Hashable, values: Sequence[Any]) -> None:
        self._n_cells += len(values)
        self._unseen.pop(name, None)
        if kept := [value for value in values if isinstance(value, _PLAIN)]:
            self._values[name] += kept

    def _check_declared(self) -> None:
        for name in self._binned & self._values.keys():
            self._binned.remove(name)
            if all(isinstance(value, str) for value in self._values[name]):
                warn(f"bins names {name!r}, but its values are read as categories", DataWarning)
        for name, ranks in list(self._ranks.items()):
            if others := [value for value in self._values.get(name, ()) if value not in ranks]:
                del self._ranks[name]
                odd, hint = for_the_log(repr(others[0])), suggestion(others[0], ranks)
                warn(f"ordinal does not list {odd} for {name!r}, so it stands apart{hint}", DataWarning)

    def _look(self, types: ColumnTypes, has_every_column: bool = False) -> None:
        self._check_declared()
        passed = self._warned | {name for name, reading in types.readings.items() if reading.kind == TIME}
        ids = [
            name for name, each in self._values.items() if name not in passed and _is_an_id(str(name), each)
        ]
        self._warned.update(ids)
        self._next_look = 2 * self._n_rows
        says_nothing = self._may_learn_nothing and _vary_only_by_absence(self._values.values(), self._n_rows)
        self._may_learn_nothing &= not says_nothing
        self.is_on = self._n_rows < _MOST_ROWS and self._n_cells < _MOST_CELLS
        others = [name for name in self._values if name not in self._named]
        if not self.is_on:
            self._values.clear()
        for name in list(self._unseen):
            # A column may yet come, unless one is there that looks like it.
            if nearest(name, others) is not None or has_every_column or not self.is_on:
                hint = suggestion(name, others, f"they have {_listed(others) or 'no others'}")
                warn(f"{self._unseen.pop(name)} names {name!r}, which the first rows lack{hint}", UserWarning)
        if says_nothing:
            warn(
                "these rows differ in which keys they have, and hardly in their values, so with missing="
                '"skip" there is next to nothing to learn; pass missing="informative"',
                DataWarning,
            )
        for name in ids:
            warn(f"{name!r} looks like an id; unless its values will come back, leave it out", DataWarning)


def _vary_only_by_absence(columns: Collection[Sequence[Any]], n_rows: int) -> bool:
    """As flags and counts of words do."""
    if n_rows < _FIRST_LOOK or all(len(values) == n_rows for values in columns):
        return False
    n_values, n_ones = sum(map(len, columns)), sum(values.count(1) for values in columns)
    are_counts = n_ones >= 0.75 * n_values and 4 * n_values < n_rows * len(columns)
    return are_counts or all(len(set(values)) == 1 for values in columns)


def _is_an_id(name: str, values: Sequence[Any]) -> bool:
    return len(values) >= (_FIRST_LOOK if ID_NAME.search(name) else _SURELY_AN_ID) and is_an_id(name, values)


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
    return first_few(map(repr, names), 5)
