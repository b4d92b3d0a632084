"""One network of a model."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from streambnc.engine import Engine, score_row


@dataclass(frozen=True)
class Member:
    # Each feature's parents, strongest first; the class is implied.
    structure: dict[Hashable, tuple[Hashable, ...]]
    _engine: Engine = field(repr=False, compare=False)
    _index: int = field(repr=False)

    def predict_one(self, x: dict[Any, Any]) -> Hashable | None:
        """This member's own likeliest class, or None if the row lacks one of its superparents."""
        scores = self._engine.read(lambda state: score_row(state, x, with_votes=True))
        assert scores.votes is not None
        vote = scores.votes[0, self._index]
        return None if vote < 0 else scores.classes[vote]
