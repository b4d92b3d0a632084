"""Words as people see them: by the text column that they come from, or as keys of a sparse stream."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from streambnc.encoding.schema import Schema
from streambnc.encoding.values import sort_key
from streambnc.encoding.words import Word

OTHER_KEYS = "(other keys)"


class Groups:
    """A group for each text column, and a last one for all keys that are no features."""

    def __init__(self, schema: Schema) -> None:
        self.texts = sorted(schema.text, key=sort_key)
        self.names: list[Hashable] = [*self.texts, OTHER_KEYS]
        self._places = {name: place for place, name in enumerate(self.texts)}

    def of(self, words: list[Word]) -> np.ndarray:
        return np.array([self._places.get(name, len(self.texts)) for name, _ in words], np.int64)


def word_columns(schema: Schema, cells: np.ndarray) -> list[int]:
    """Cells that are only scored may have further columns, for more words than a learned row has had."""
    return [*schema.words.columns, *range(schema.n_columns, len(cells))]


def word_codes(schema: Schema, cells: np.ndarray) -> np.ndarray:
    """PackedColumns by rows, with -1 where a row has no further word."""
    return np.nan_to_num(cells[word_columns(schema, cells)], nan=-1).astype(np.int64)


def with_words(schema: Schema, cells: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A copy of the cells whose words are `codes`, each once in a row."""
    codes = -np.sort(-codes, axis=0)
    codes[1:][codes[1:] == codes[:-1]] = -1
    codes = -np.sort(-codes, axis=0)[: np.count_nonzero(codes >= 0, axis=0).max(initial=0)]
    changed = np.full(
        (schema.n_columns + max(len(codes) - len(schema.words.columns), 0), cells.shape[1]), np.nan
    )
    changed[: schema.n_columns] = cells[: schema.n_columns]
    columns = word_columns(schema, changed)
    changed[columns] = np.nan
    changed[columns[: len(codes)]] = np.where(codes < 0, np.nan, codes)
    return changed


def word_name(schema: Schema, word: Word) -> str:
    name, value = word
    return str(name) if value is None else f"{name}{':' if name in schema.text else ' ='} {value}"
