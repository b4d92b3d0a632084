"""A segment of a frame as cells."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.encoding.alignment import aligned
from streambnc.encoding.frames import Column, Frame, Labels
from streambnc.encoding.schema import Feature, Schema, as_category
from streambnc.encoding.words import Packed, Word
from streambnc.threads import Call

_UNKNOWN = -1.0


class Arrivals(NamedTuple):
    """Categories that fit the tables' spare room: their first code, and the row where each first appears."""

    feature: Feature
    values: list[Hashable]
    first_code: int
    rows: np.ndarray

    def additions(self, schema: Schema, n_rows: int) -> list[Call]:
        """The calls that put those of the first `n_rows` rows in the vocabulary, and let scoring use them."""
        n_codes = self.first_code + int(np.searchsorted(self.rows, n_rows))
        codes = dict(zip(self.values, range(self.first_code, n_codes), strict=False))
        own, variables = list(self.feature.variables.values()), schema.grids.variables
        mark_seen = partial(variables["n_seen"].__setitem__, own, variables["n_numbers"][own] + n_codes)
        return [partial(self.feature.codes.update, codes), mark_seen]


class WordArrivals(NamedTuple):
    """Words that fit the vocabulary's spare room, with their codes, and the row where each first appears."""

    codes: dict[Word, int]
    rows: list[int]

    def additions(self, schema: Schema, n_rows: int) -> list[Call]:
        return [
            partial(schema.words.codes.update, list(self.codes.items())[: bisect_left(self.rows, n_rows)])
        ]


@dataclass
class Segment:
    """Leading rows that can be learned with the tables laid out as they are."""

    cells: np.ndarray
    n_rows: int
    # The rows as `aligned` gives them.
    frame: Frame
    arrivals: list[Arrivals | WordArrivals] = field(default_factory=list)

    def stop_at(self, blocking: np.ndarray) -> None:
        """End the segment at the first row that is marked and will be learned."""
        rows = np.flatnonzero(blocking & (self.cells[WEIGHT_COLUMN] > 0))
        if len(rows):
            self.n_rows = min(self.n_rows, int(rows[0]))


def encode(
    schema: Schema,
    frame: Frame,
    labels: Labels | None = None,
    weights: np.ndarray | None = None,
    takes_features: bool = False,
    takes_words: bool = True,
) -> Segment:
    """Encode a frame from `by_kind`. With no weights, no row is to be learned and none blocks."""
    frame, cells = aligned(schema, frame), np.empty((schema.n_columns, len(frame)))
    segment = Segment(cells, len(frame), frame)
    unfilled = set(range(WEIGHT_COLUMN + 1, schema.n_columns))
    cells[WEIGHT_COLUMN] = 0 if weights is None else weights
    if labels is None:
        cells[LABEL_COLUMN] = 0
    else:
        indices, values = values_present(labels.indices, labels.values)
        codes = np.array([schema.class_codes.get(label, _UNKNOWN) for label in values], np.float64)
        codes.take(indices, out=cells[LABEL_COLUMN], mode="wrap")
        if (codes == _UNKNOWN).any() and cells[LABEL_COLUMN].min() == _UNKNOWN:
            segment.stop_at(cells[LABEL_COLUMN] == _UNKNOWN)

    for name, column in frame.columns.items():
        feature = schema.by_name.get(name)
        if feature is None and (name is Packed.WORDS or not takes_features):
            continue
        if column.numbers is not None:
            if feature is None or feature.number_column < 0:
                segment.stop_at(column.numbers == column.numbers)
            else:
                cells[feature.number_column] = column.numbers
                unfilled.remove(feature.number_column)
        if column.indices is not None:
            if feature is None or feature.code_column < 0:
                segment.stop_at(column.indices >= 0)
            else:
                _encode_categories(segment, feature, column)
                unfilled.remove(feature.code_column)
    if unfilled:
        cells[list(unfilled)] = np.nan
    if Packed.WORDS in frame.columns:
        _encode_words(
            segment, schema, frame.columns[Packed.WORDS].values, takes_words and weights is not None
        )
    return segment


def encode_known(schema: Schema, frame: Frame, labels: Labels, weights: np.ndarray) -> np.ndarray:
    """The cells of rows whose values have been admitted as far as they will be."""
    cells = encode(schema, frame, labels, weights, takes_words=False).cells
    return cells[: schema.n_columns]


def _encode_words(segment: Segment, schema: Schema, rows: list[list[Word]], is_learning: bool) -> None:
    """If no row is to be learned, the cells get further columns for as many words as the rows have."""
    vocabulary, arrivals, codes = schema.words, WordArrivals({}, []), []
    for row, (words, weight) in enumerate(
        zip(rows[: segment.n_rows], segment.cells[WEIGHT_COLUMN], strict=False)
    ):
        if is_learning and not vocabulary.has_room(words, len(arrivals.rows)):
            segment.n_rows = row
            break
        if weight and is_learning:
            vocabulary.arrive(words, arrivals.codes)
            arrivals.rows.extend([row] * (len(arrivals.codes) - len(arrivals.rows)))
        codes.append(vocabulary.codes_of(words, arrivals.codes))
    lengths = np.array(list(map(len, codes)), np.int64)
    if (n_further := lengths.max(initial=0) - len(vocabulary.columns)) > 0:
        segment.cells = np.vstack([segment.cells, np.full((n_further, len(rows)), np.nan)])
    columns = np.array([*vocabulary.columns, *range(schema.n_columns, len(segment.cells))], np.int64)
    of_row = np.repeat(np.arange(len(codes)), lengths)
    places = np.arange(len(of_row)) - (np.cumsum(lengths) - lengths)[of_row]
    segment.cells[columns[places], of_row] = list(chain.from_iterable(codes))
    if arrivals.rows:
        segment.arrivals.append(arrivals)


def values_present(indices: np.ndarray, values: list[Hashable]) -> tuple[np.ndarray, list[Hashable]]:
    """Drop the values that these rows do not use, where looking them all up would cost more."""
    if len(values) <= max(len(indices) // 8, 64):
        return indices, values
    # Only the places of the values in use are written or read, so a long list costs nothing.
    places, rows = np.empty(len(values) + 1, np.int64), np.arange(len(indices))
    places[indices] = rows
    used = indices[(places[indices] == rows) & (indices >= 0)]
    places[used], places[-1] = rows[: len(used)], -1
    return places[indices], list(map(values.__getitem__, used.tolist()))


def _encode_categories(segment: Segment, feature: Feature, column: Column) -> None:
    assert column.indices is not None
    indices, values = values_present(column.indices, column.values)
    found = list(map(feature.codes.get, values, repeat(_UNKNOWN)))
    codes, cells = np.array([*found, np.nan]), segment.cells[feature.code_column]
    codes.take(indices, out=cells, mode="wrap")
    if _UNKNOWN not in found or not (cells == _UNKNOWN).any():
        return
    unknown = np.flatnonzero(cells == _UNKNOWN)
    learned = unknown[segment.cells[WEIGHT_COLUMN, unknown] > 0]
    new, first = np.unique(indices[learned], return_index=True)
    order = np.argsort(first)
    new, rows = new[order], learned[first[order]]
    room = feature.capacity - len(feature.codes)
    if len(new) > room and not feature.is_full:
        segment.n_rows = min(segment.n_rows, int(rows[room]))
    codes[codes == _UNKNOWN] = feature.capacity if feature.is_full else np.nan
    codes[new[:room]] = len(feature.codes) + np.arange(len(new[:room]))
    cells[unknown] = codes[indices[unknown]]
    if len(new) and room:
        arrived = [as_category(values[i]) for i in new[:room].tolist()]
        segment.arrivals.append(Arrivals(feature, arrived, len(feature.codes), rows[:room]))
