"""Values that are known by a hash alone.

Stored data: a value's hash must never change. `export/onnx/hashes.py` computes it too.
"""

from __future__ import annotations

import datetime as dt
import hashlib
import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable
from fractions import Fraction
from typing import Any

from streambnc.encoding.values import NUMBER_TYPES, plain, stable_text

DIGEST_BYTES = 10
# A value that fewer rows have is rare.
FEWEST_ROWS = 5
# The letter keeps the value's type, by which a file's column is read.
_HIDDEN = re.compile(r"\(hidden ([tif])[0-9a-f]{20}\)")
_EXAMPLES = {"t": "text", "i": 2, "f": 0.5}
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("(an e-mail address)", text) if "@" in text else text


def is_hidden(value: Any) -> bool:
    return type(value) is str and _HIDDEN.fullmatch(value) is not None


def example_of(value: Any) -> Any:
    """The value, or one of its type if it is hidden."""
    return _EXAMPLES[value[len("(hidden ")]] if is_hidden(value) else value


def hidden(column: Hashable, value: Any) -> str:
    """The key is the column's name, and so the same in every model: models that merge must agree."""
    if is_hidden(value):
        return value
    kind = "t" if not isinstance(value := plain(value), NUMBER_TYPES) else "f" if "/" in _text(value) else "i"
    text, salt = _text(value).encode("utf-32-le", "surrogatepass"), salt_of(column)
    digest = hashlib.blake2b(text, salt=salt[:16], person=salt[16:], digest_size=DIGEST_BYTES)
    return f"(hidden {kind}{digest.hexdigest()})"


def salt_of(column: Hashable) -> bytes:
    return hashlib.blake2b(_text(column).encode(errors="surrogatepass"), digest_size=32).digest()


def digest_of(hidden_value: str) -> bytes:
    return bytes.fromhex(hidden_value[len("(hidden t") : -1])


def hidden_word(texts: Collection[Hashable], word: Any) -> Hashable:
    """A text keeps its column's name. A sparse row's key may itself be the secret."""
    name = word[0]
    return (name, hidden(*word)) if name in texts else word if is_hidden(name) else (hidden("", word), None)


def _text(value: Any) -> str:
    """The same for values that are equal."""
    if isinstance(value, str):
        return "'" + value
    if isinstance(value := plain(value), NUMBER_TYPES):
        return str(Fraction(value)) if abs(value) != math.inf else f"{float(value)}/"
    if isinstance(value, dt.datetime):
        return dt.datetime.isoformat(value.astimezone(dt.UTC) if value.tzinfo else value)
    return repr(list(map(_text, value))) if isinstance(value, tuple) else stable_text(value)


class HashedCodes(dict[Any, int]):
    """A vocabulary in which a value that is not there as it is spelt is looked up by its hash."""

    def __init__(self, values: Iterable[Any], hide: Callable[[Any], Hashable]) -> None:
        super().__init__((value, code) for code, value in enumerate(values))
        self.hide = hide

    def __missing__(self, value: Any) -> int:
        if (code := super().get(self.hide(value))) is None:
            raise KeyError(value)
        return code

    def __contains__(self, value: Any) -> bool:
        return self.get(value) is not None

    def get(self, value: Any, default: Any = None) -> Any:
        code = super().get(value)
        return super().get(self.hide(value), default) if code is None else code

    def copy(self) -> HashedCodes:
        return HashedCodes(self, self.hide)


def coded_like(codes: dict[Any, int], values: Iterable[Any]) -> dict[Any, int]:
    """A new vocabulary, which finds hidden values if `codes` does."""
    if isinstance(codes, HashedCodes):
        return HashedCodes(values, codes.hide)
    return {value: code for code, value in enumerate(values)}


def in_common_spelling(ours: dict[Any, int], theirs: dict[Any, int]) -> tuple[dict[Any, int], dict[Any, int]]:
    """Before a merge: their hidden values as we spell them, and ours ready to take the rest."""
    if not isinstance(theirs, HashedCodes):
        return ours, theirs
    spellings = {theirs.hide(value): value for value in ours}
    return coded_like(theirs, ours), coded_like(theirs, (spellings.get(value, value) for value in theirs))
