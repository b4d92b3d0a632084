"""The hash of `encoding/hidden.py` in standard operators, so that a graph knows rare values unspelt.

No operator gives a text's characters. But a padding can put each of them at one fixed place, where a regular
expression reads one bit of it. BLAKE2b (RFC 7693) then needs only sums, shifts and exclusive ors.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streambnc.encoding.hidden import DIGEST_BYTES, digest_of, is_hidden, salt_of
from streambnc.export.onnx.graph import INT, UNSIGNED, Graph

LONGEST = 500
# Characters in a block of the hash, and in a page of Unicode.
_BLOCK, _PAGE = 32, 128
# For values whose spelling is not at hand: the basic plane without its surrogates, and the emoji.
_USUAL_PAGES = {*range(0xD800 // _PAGE), *range(0xE000 // _PAGE, 512), *range(992, 1014)}
_USUAL_LENGTH = 126
# With many more in one pattern, RE2 falls back on a slow search.
_MOST_RANGES = 9000

_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19
_IV = np.array([math.isqrt(prime << 128) % 2**64 for prime in _PRIMES], np.uint64).view(np.int64)
_SIGMA = """0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d
2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"""
# For each half of 12 rounds: two sets of four words; and the turn from columns to diagonals, or back.
_WORDS = np.resize([int(digit, 16) for digit in "".join(_SIGMA.split())], (24, 4, 2)).transpose(0, 2, 1)
_TURNS = [[4 * row + (i + way * row) % 4 for row in range(4) for i in range(4)] for way in (1, -1)] * 12


class Reach(NamedTuple):
    """The texts that a graph can hash. It is coarse, so that it tells next to nothing about the values."""

    characters: np.ndarray
    length: int

    @classmethod
    def of(cls, values: Collection[Any]) -> Reach:
        texts = [str(value) for value in values]
        pages = {0, *(ord(character) // _PAGE for character in set("".join(texts)))}
        # A fraction is hashed as two numbers of up to 19 digits.
        length = max(40 if isinstance(value, float) else len(str(value)) for value in values)
        if any(map(is_hidden, values)):
            pages, length = pages | _USUAL_PAGES, max(length, _USUAL_LENGTH)
        characters = np.add.outer(np.array(sorted(pages)) * _PAGE, np.arange(_PAGE)).ravel()
        # With room for the mark of a text, and to spare, so that a longer one cannot pass for it.
        return cls(characters, math.ceil((length + 2) / _BLOCK) * _BLOCK)

    @property
    def pattern(self) -> str:
        return f"[{''.join(as_ranges(self.characters))}]{{0,{self.length - 1}}}"


def short_digest(hidden_value: str) -> int:
    return int.from_bytes(digest_of(hidden_value)[:8], "little", signed=True)


def hashed(graph: Graph, texts: Any, columns: Any, names: Sequence[Hashable], reach: Reach) -> Any:
    """Each text's `short_digest`. `columns` are indices into `names`."""
    parameters = [(0x01010000 + DIGEST_BYTES).to_bytes(32, "little") + salt_of(name) for name in names]
    starts = np.frombuffer(b"".join(parameters), "<i8").reshape(-1, 8) ^ _IV
    state = graph.constant(starts.T).take(columns, axis=1)
    points, lengths = _code_points(graph, texts, reach)
    pairs = graph.Reshape(points, [reach.length // 2, 2, -1])
    words, result = pairs.take(0, axis=1) + pairs.take(1, axis=1) * 2**32, state.take(0)
    for start in range(0, reach.length, _BLOCK):
        is_last = (lengths > start) & (lengths < start + _BLOCK + 1)
        n_bytes, places = graph.Min(lengths, start + _BLOCK) * 4, np.eye(8, dtype=np.int64)[:, :, None]
        counters = (n_bytes * places[4] - is_last.to(INT) * places[6]) ^ _IV[:, None]
        mixed = graph.Scan(
            graph.Concat(state, counters, axis=0),
            words.take(_WORDS + start // 2),
            _TURNS,
            num_scan_inputs=2,
            body=graph.body(partial(_half_round, graph), [INT] * 3),
        )
        state = reduce(graph.BitwiseXor, graph.Split(mixed, num_outputs=2, n_outputs=2), state)
        result = graph.Where(is_last, state.take(0), result)
    return result


def _half_round(graph: Graph, state: Any, words: Any, turn: Any) -> Any:
    def rotated(word: Any, n_bits: int) -> Any:
        low = graph.BitShift(word.to(UNSIGNED), np.uint64(n_bits), direction="RIGHT").to(INT)
        return low ^ graph.BitShift(word.to(UNSIGNED), np.uint64(64 - n_bits), direction="LEFT").to(INT)

    a, b, c, d = graph.Split(state, num_outputs=4, n_outputs=4)
    for i, (first, second) in enumerate([(32, 24), (16, 63)]):
        a = a + b + words.take(i)
        d = rotated(d ^ a, first)
        c = c + d
        b = rotated(b ^ c, second)
    return graph.Concat(a, b, c, d, axis=0).take(turn)


def _code_points(graph: Graph, texts: Any, reach: Reach) -> tuple[Any, Any]:
    """Places by texts, with 0 after the end; and the lengths. A character out of reach gets no real code."""
    paddings = [["." * n] for n in reversed(range(reach.length))]
    padded, before = graph.StringConcat(paddings, texts), f"(?s).{{{reach.length - 1}}}"
    is_there = padded.matches(f"{before}.+")
    members = [(21, "^" + "".join(as_ranges(reach.characters)))]
    for bit in range(21):
        ranges = as_ranges(reach.characters[reach.characters >> bit & 1 > 0])
        members += [(bit, "".join(ranges[i : i + _MOST_RANGES])) for i in range(0, len(ranges), _MOST_RANGES)]

    def read(indices: Any) -> Any:
        chosen = graph.GatherND(padded, indices)
        bits = [chosen.matches(f"{before}[{each}].*").to(INT) * 2**bit for bit, each in members]
        return reduce(graph.Add, bits)

    return graph.only_where(is_there, read, is_there.filled(0)), is_there.to(INT).sum(0)


def as_ranges(points: np.ndarray) -> list[str]:
    """Sorted code points, as the parts of a character class."""

    def spelt(point: int) -> str:
        return chr(point) if point > 0xFF else f"\\x{point:02x}"

    firsts, lasts = points[np.diff(points, prepend=-2) > 1], points[np.diff(points, append=2**22) > 1]
    runs = zip(firsts.tolist(), lasts.tolist(), strict=True)
    return [spelt(first) + f"-{spelt(last)}" * (last > first) for first, last in runs]
