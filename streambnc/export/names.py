"""Distinct names for nodes and states, either as they are or in a form that every file format holds."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

from streambnc.encoding.values import NUMBER_TYPES, stable_text

_INTERVAL = re.compile(r"\((-?inf|[-+.\de]+), (-?inf|[-+.\de]+)[\])]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_SIGNS = {"<=": "le", ">=": "ge", "<": "lt", ">": "gt", "+": "plus", "%": "pct"}
_SIGN = re.compile("|".join(map(re.escape, _SIGNS)))
# pgmpy's BIF reader finds a table in "defaulted" or "table2", and its NET reader a node in "anode x".
_KEYWORD = re.compile(r"(?:table|default)(?=[\deE])|node$")
# pyAgrum's readers take these for words of the formats wherever they stand. NET quotes its states.
_BIF_WORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}
_NET_WORDS = {"net", "potential", "data"}


class Namer:
    """Hands out names that differ from every one before."""

    def __init__(self, is_safe: bool, of_nodes: bool) -> None:
        self._is_safe, self._of_nodes = is_safe, of_nodes
        self._taken: set[Hashable] = set()
        self._last_number: dict[Hashable, int] = {}

    def claim(self, wanted: Iterable[Any]) -> list[Any]:
        """Names that need no change have the first choice."""
        originals = list(wanted)
        names = [_safe(name, self._of_nodes) for name in originals] if self._is_safe else originals.copy()
        for i in sorted(range(len(names)), key=lambda i: names[i] != originals[i]):
            stem = names[i]
            while self._key(names[i]) in self._taken:
                number = self._last_number[stem] = self._last_number.get(stem, 1) + 1
                names[i] = f"{stem}_{number}" if self._is_safe else f"{stem} ({number})"
            self._taken.add(self._key(names[i]))
        return names

    def _key(self, name: Any) -> Hashable:
        # pgmpy's BIF reader ignores the case of node names.
        return name.lower() if self._is_safe and self._of_nodes else name


def _safe(name: Any, is_node: bool) -> str:
    """An ASCII letter, then letters, digits and underscores."""
    text = str(name) if isinstance(name, (str, *NUMBER_TYPES)) else stable_text(name)
    if not re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII):
        text = _spelt(text)
        if not text[:1].isalpha():
            text = f"{'x' if is_node else 'is'}_{text or 'blank'}"
    if text in _BIF_WORDS or (is_node and text in _NET_WORDS):
        return f"{text}_"
    return _KEYWORD.sub(r"\g<0>_", text) if is_node else text


def _spelt(text: str) -> str:
    if interval := _INTERVAL.fullmatch(text):
        low, high = map(_digits, interval.groups())
        if high == "inf":
            return "any" if low == "minf" else f"above_{low}"
        return f"upto_{high}" if low == "minf" else f"from_{low}_to_{high}"
    if _NUMBER.fullmatch(text):
        text = _digits(text)
    text = _SIGN.sub(lambda sign: f" {_SIGNS[sign[0]]} ", text)
    letters = (char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    text = "".join(f"u{ord(char):04x}" if char.isalnum() and not char.isascii() else char for char in letters)
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def _digits(number: str) -> str:
    return number.replace("-", "m").replace("+", "").replace(".", "p")
