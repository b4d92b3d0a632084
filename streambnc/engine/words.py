"""Which keys are features and which are words, and making room for new words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from streambnc.encoding.words import MAX_ROW_WORDS, Word
from streambnc.engine import eviction
from streambnc.engine.state import State

# A stream is sparse once it has more features than this, and so many for each key of a row.
_FEW_FEATURES, _FEATURES_PER_KEY = 64, 8
# A key that this share of so many rows have is worth tables of its own.
_COMMON, _LATEST_ROWS = 0.5, 256
_FIRST_CAPACITY, _FIRST_COLUMNS = 256, 16


def make_room(state: State, words: Sequence[Word], n_in_a_row: int) -> bool:
    """In a draft of the schema: columns for a row of so many words, and codes for these. True if it grew."""
    schema, vocabulary = state.schema, state.schema.words
    before = vocabulary.columns, vocabulary.capacity
    if n_in_a_row > len(vocabulary.columns):
        schema.add_word_columns(min(max(_FIRST_COLUMNS, n_in_a_row * 5 // 4), MAX_ROW_WORDS))
    if (needed := len(vocabulary.codes) + len(words)) > vocabulary.capacity and not vocabulary.is_full:
        texts = [part for word in words[:100] for part in word if isinstance(part, str | bytes)]
        vocabulary.word_bytes = max(vocabulary.word_bytes, sum(map(len, texts)) // len(words[:100]))
        wanted, most = max(_FIRST_CAPACITY, 2 * needed), state.budget.most_words()
        vocabulary.capacity, vocabulary.is_full = max(min(wanted, most), vocabulary.capacity), wanted >= most
    arrived: dict[Word, int] = {}
    vocabulary.arrive(words, arrived)
    if arrived:
        vocabulary.codes = vocabulary.codes.copy()
        vocabulary.codes.update(arrived)
    return before != (vocabulary.columns, vocabulary.capacity)


def notice_sparseness(state: State, row: Mapping[Hashable, Any]) -> None:
    """In a draft of the schema, before a row is admitted: from here on, are new keys words?"""
    schema = state.schema
    n_new = sum(schema.is_feature(name) and name not in schema.by_name for name in row)
    n_features = len(schema.features) + n_new
    few = min(_FEW_FEATURES, state.budget.most_features() - 1)
    if not (schema.is_informative and n_new) or n_features <= max(few, _FEATURES_PER_KEY * len(row)):
        return
    cells = _latest(state)
    is_present = schema.presence(cells)
    if not cells.size or n_features <= _FEATURES_PER_KEY * is_present.sum(axis=0).mean():
        return
    schema.is_sparse = True
    # A young model has made features of the first words that it saw. An older one's have earned their counts.
    if cells.shape[1] == state.n_rows:
        _demote(state, cells, is_present)


def common_keys(state: State) -> list[Hashable]:
    """Those that are counted as words, though most of the latest rows have had them."""
    schema = state.schema
    if not schema.is_sparse or (cells := _latest(state)).shape[1] < min(_LATEST_ROWS, state.history.span):
        return []
    codes, words = cells[list(schema.words.columns)], list(schema.words.codes)
    rows_with: Counter[Hashable] = Counter()
    for code, n_rows in zip(*np.unique(codes[codes >= 0].astype(int), return_counts=True), strict=True):
        rows_with[words[code][0]] += n_rows
    names = [name for name, n_rows in rows_with.items() if n_rows >= _COMMON * cells.shape[1]]
    return [name for name in names if name not in schema.text and name not in schema.by_name]


def _latest(state: State) -> np.ndarray:
    replay = state.history.replay
    return replay.read(max(replay.first, replay.end - _LATEST_ROWS), replay.end, state.schema.n_columns)


def _demote(state: State, cells: np.ndarray, is_present: np.ndarray) -> None:
    """Count the rare features of `cells`, which are all the rows learned, as words instead."""
    schema, stays = state.schema, is_present.mean(axis=1) >= _COMMON
    rows = schema.raw_frame(cells).rows()
    columns = eviction.remove_features(state, stays)
    words = [schema.words_of(row) for row in rows]
    make_room(state, list(dict.fromkeys(word for row in words for word in row)), max(map(len, words)))
    state.follow_schema()
    rewritten = np.full((schema.n_columns, len(rows)), np.nan)
    rewritten[: len(columns)] = cells[columns]
    for i, row in enumerate(words):
        codes = schema.words.codes_of(row)
        rewritten[list(schema.words.columns[: len(codes)]), i] = codes
    state.history.replay.replace(rewritten)
    state.count_words_again()
