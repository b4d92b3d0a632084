"""One network of a model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from streambnc.engine.batches import score_row_votes
from streambnc.engine.core import Engine


@dataclass(frozen=True)
class Member:
    # Each feature's parents, strongest first; the class is implied.
    structure: dict[Hashable, tuple[Hashable, ...]]
    _engine: Engine = field(repr=False, compare=False)
    _index: int = field(repr=False)

    def predict_one(self, x: dict[Any, Any]) -> Hashable | None:
        """This member's own likeliest class, or None if the row lacks one of its superparents."""
        vote = score_row_votes(self._engine, x)[self._index]
        return None if vote < 0 else self._engine.schema.classes[vote]
