"""A number for a row's categories, by which a label finds its prediction.

It comes from the values themselves: a category may have no code when it is predicted, and one when learned.
"""

from __future__ import annotations

import functools
import hashlib
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from streambnc.encoding.batches import values_present
from streambnc.encoding.frames import Frame
from streambnc.encoding.schema import Schema
from streambnc.encoding.values import NUMBER_TYPES, plain, stable_text
from streambnc.encoding.words import Packed, Word


@functools.lru_cache(maxsize=8192)
def category_key(name: Hashable, value: Hashable) -> int:
    """The same in every process, and small enough that a row's sum cannot overflow."""
    if value is None:
        return 0
    text = f"({_spelling(name)}, {_spelling(value)})".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=5).digest())


def _spelling(part: Hashable) -> str:
    if type(part) is str:
        return repr(part)
    return stable_text(hash(part) if isinstance(plain(part), NUMBER_TYPES) else part)


def words_key(words: Sequence[Word]) -> int:
    """Quicker than `category_key`, whose cache a vocabulary would overrun."""
    texts = (
        word if type(word) is str else name if type(name) is str else stable_text(name)
        for name, word in words
    )
    return sum(zlib.crc32(text.encode(errors="surrogatepass")) for text in texts)


def text_key(words: Iterable[str]) -> int:
    """`words_key` for one text's words."""
    return sum(map(zlib.crc32, map(str.encode, words)))


def row_key(schema: Schema, row: Mapping[Hashable, Any], words: Sequence[Word] | None = None) -> int:
    words = schema.words_of(row) if words is None else words
    known = (item for item in row.items() if item[0] in schema.by_name and not schema.is_number(*item))
    return sum(category_key(*item) for item in known) + words_key(words)


def frame_keys(schema: Schema, frame: Frame) -> np.ndarray:
    """For a frame from `aligned`."""
    keys = np.zeros(len(frame), np.int64)
    for name, column in frame.columns.items():
        if column.indices is not None and name in schema.by_name and len(frame):
            indices, values = values_present(column.indices, column.values)
            keys += np.array([*map(category_key, repeat(name), values), 0])[indices]
    if Packed.WORDS in frame.columns:
        keys += np.array(list(map(words_key, frame.columns[Packed.WORDS].values[: len(frame)])), np.int64)
    return keys
