"""Recognising a person who is to be forgotten, in rows and in raw text."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from streambnc import protocol
from streambnc.encoding.hidden import hidden
from streambnc.encoding.words import split
from streambnc.errors import ModelFileError
from streambnc.values.options import NUMBER, TEXT
from streambnc.values.reading import Misfit, Reading, read
from streambnc_connectors.pipeline.source import Chunk
from streambnc_connectors.pipeline.versions import FORGOTTEN_FILE, folder_of

_TOKENS = re.compile(r"[\w.+-]{1,64}@[\w.-]*\w|\w+").findall
_ESCAPES = re.compile(r"(\\u[0-9a-fA-F]{4})+|\\[nrt]")
_EITHER = Reading(TEXT, code_width=0), Reading(NUMBER, is_mixed=True)


def values_of(model: Any, column: str, raw: Any) -> set[Hashable]:
    """As the model reads it. One that has no reading of the column may hold it as text or as a number."""
    reading, values = model and protocol.columns_of(model).reading_of(column), set()
    for each in _EITHER if reading is None or reading.is_verbatim else (reading,):
        try:
            values.add(read(each, raw)[0])
        except Misfit:
            values.add(raw)
    return values - {None}


@dataclass
class Person:
    """Stored data, and so only hashes. `until` is how many of the source's rows had been read."""

    column: str
    marks: list[str]
    phrase: str
    n_tokens: int
    until: int = 0

    @classmethod
    def of(cls, model: Any, column: str, text: str) -> Person:
        tokens = tuple(_TOKENS(text.casefold()))
        return cls(column, sorted(_marks(model, column, text)), hidden(column, tokens), len(tokens))

    def matcher(self, model: Any) -> Callable[[Any], bool]:
        """For a cell of the column. A text must have all the words."""
        marks = set(self.marks)

        @lru_cache(maxsize=1 << 16, typed=True)
        def matches(raw: Any) -> bool:
            found = set() if raw is None else marks & _marks(model, self.column, raw)
            return bool(found) and (found == marks or not _is_text(model, self.column))

        return matches

    def is_in(self, text: str) -> bool:
        """In a row that could not be read: in any column and any letter case."""
        unescaped = _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text)  # it may be JSON
        tokens = _TOKENS((text if unescaped == text else f"{text} {unescaped}").casefold())
        phrases = zip(*(tokens[start:] for start in range(self.n_tokens)), strict=False)
        return any(hidden(self.column, phrase) == self.phrase for phrase in phrases)

    def leave_out(self, chunk: Chunk, model: Any, target: str) -> None:
        """Their rows lose their labels, and their bad rows their text."""
        table, names = chunk.table, chunk.table.column_names
        if self.column in names and target in names:
            is_theirs = pa.array(map(self.matcher(model), table[self.column].to_pylist()), pa.bool_())
            labels = pc.if_else(is_theirs, None, table[target])
            chunk.table = table.set_column(names.index(target), target, labels)
        chunk.rejects = [
            replace(r, reason="forgotten", text="") if self.is_in(r.text) else r for r in chunk.rejects
        ]


def forgotten(model_path: Any) -> list[Person]:
    """Those whom a learner must pass over, if a rollback has it read their rows again."""
    with contextlib.suppress(FileNotFoundError):
        if isinstance(model_path, Path):
            path = folder_of(model_path) / FORGOTTEN_FILE
            try:
                return [Person(**stored) for stored in orjson.loads(path.read_bytes())]
            except (ValueError, TypeError):
                raise ModelFileError(f"{path} is damaged; remove it, and forget those people again") from None
    return []


def _is_text(model: Any, column: str) -> bool:
    return column in (getattr(model, "text_attributes", None) or ())


def _marks(model: Any, column: str, raw: Any) -> set[str]:
    parts = split(raw) if _is_text(model, column) else values_of(model, column, raw)
    return {hidden(column, part) for part in parts}
