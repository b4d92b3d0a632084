"""The words of a row: those of its text, and in a sparse stream its rare keys. See docs/sparse.md."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum

from streambnc.encoding.values import sort_key

# A text's column and one of its words; a key and its category; or a key and None, for any number but 0.
Word = tuple[Hashable, Hashable]

MAX_ROW_WORDS = 4096
_WORD = re.compile(r"\w+(?:['’]\w+)*")  # noqa: RUF001
_FOLDED = re.sub(rb"\W", b" ", bytes(range(256)).lower())


class Packed(Enum):
    """Names that no column can have, for one whose every value stands for many."""

    ENTRIES = "a sparse row's (key, number) pairs"
    WORDS = "a row's words"


def split(text: Hashable) -> tuple[str, ...]:
    if (text := str(text)).isascii() and "'" not in text:  # the same words, in a quarter of the time
        return tuple(dict.fromkeys(text.encode().translate(_FOLDED).decode().split()))
    return tuple(dict.fromkeys(_WORD.findall(text.casefold())))


def word_order(word: Word) -> tuple[object, ...]:
    return sort_key(word[0]), sort_key(word[1])


@dataclass
class Vocabulary:
    codes: dict[Word, int] = field(default_factory=dict)
    # The counts have room for so many words. Once that cannot grow, further words are ignored.
    capacity: int = 0
    is_full: bool = False
    # The size of one word's text, as estimated when the vocabulary last grew.
    word_bytes: int = 0
    # As many as the most words that a learned row has had, or a few more.
    columns: tuple[int, ...] = ()

    def has_room(self, words: Sequence[Word], n_arrived: int = 0) -> bool:
        """Even if all are new."""
        fits = self.is_full or len(self.codes) + n_arrived + len(words) <= self.capacity
        return fits and len(words) <= len(self.columns)

    def arrive(self, words: Sequence[Word], arrived: dict[Word, int]) -> None:
        """Give the new ones the next codes, in `arrived`."""
        known = self.codes
        new = [word for word in words if word not in known and word not in arrived]
        room = self.capacity - len(known) - len(arrived)
        for word in sorted(new, key=word_order)[:room] if room else ():
            arrived[word] = len(known) + len(arrived)

    def codes_of(self, words: Sequence[Word], arrived: dict[Word, int] | None = None) -> list[int]:
        """Sorted, so that sums do not hang on the order of a row's keys. Unknown words are left out."""
        codes = [code for code in map(self.codes.get, words) if code is not None]
        if arrived:
            codes += [code for code in map(arrived.get, words) if code is not None]
        return sorted(codes)
