"""A frame as a schema reads it: numbers apart from categories, gaps as a category, and words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streambnc.encoding.frames import Column, Frame, from_objects
from streambnc.encoding.schema import Schema
from streambnc.encoding.words import Packed


def by_kind(frame: Frame, schema: Schema) -> Frame:
    """The frame with numbers and categories parted as the schema wants them."""

    def parted(name: Hashable, column: Column) -> Column:
        if isinstance(name, Packed):
            return column
        column = column.as_categories() if name in schema.nominal else column.with_numbers_apart()
        return replace(column, is_whole=True) if schema.is_informative and not column.gaps().any() else column

    return Frame({name: parted(name, column) for name, column in frame.columns.items()}, len(frame))


def aligned(schema: Schema, frame: Frame) -> Frame:
    """A frame from `by_kind` with a column for each feature, its gaps as the category None, and the words."""
    columns = frame.columns
    if schema.has_words or any(name in columns for name in Packed):
        columns = {name: column for name, column in columns.items() if schema.is_feature(name)}
        others = Frame({n: c for n, c in frame.columns.items() if n not in columns}, len(frame)).rows()
        if Packed.ENTRIES in frame.columns:
            columns |= by_kind(_entries_of_features(schema, others, columns), schema).columns
        words: list[Any] = [schema.words_of(row) for row in others]
        columns[Packed.WORDS] = Column(indices=np.arange(len(frame)), values=words)
    columns = columns | {
        name: ranked(columns[name], schema.ranks[name]) for name in schema.ranks if name in columns
    }
    if schema.is_informative:
        columns = columns | {name: with_gaps(columns.get(name), len(frame)) for name in schema.by_name}
    return Frame(columns, len(frame))


def ranked(column: Column, ranks: Mapping[Hashable, int]) -> Column:
    """A column of categories, with those that have a rank turned into that number."""
    assert column.indices is not None
    numbers = np.array([*(ranks.get(value, np.nan) for value in column.values), np.nan])[column.indices]
    return Column(numbers, np.where(np.isnan(numbers), column.indices, -1), column.values)


def with_gaps(column: Column | None, n_rows: int) -> Column:
    if column is None:
        return Column(indices=np.zeros(n_rows, np.int64), values=[None])
    if column.is_whole or not (is_gap := column.gaps()).any():
        return column
    indices = np.where(is_gap, np.int64(len(column.values)), -1 if column.indices is None else column.indices)
    return Column(column.numbers, indices, [*column.values, None], column.is_boolean)


def _entries_of_features(
    schema: Schema, rows: Sequence[dict[Hashable, Any]], columns: dict[Hashable, Column]
) -> Frame:
    """Keys that would be new features all stand under one name: it is enough that learning stops there."""
    values: dict[Hashable, list[Any]] = defaultdict(lambda: [None] * len(rows))
    for i, row in enumerate(rows):
        names = row.keys() & schema.by_name.keys()
        if not schema.is_sparse and any(map(schema.is_feature, row.keys() - names)):
            values[Packed.ENTRIES][i] = 1
        for name in names:
            values[name][i] = row[name]
    for name in values.keys() & columns.keys():
        values[name] = [
            columns[name].value(i) if value is None else value for i, value in enumerate(values[name])
        ]
    return Frame({name: from_objects(column, name) for name, column in values.items()}, len(rows))
