"""The result of scoring a batch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Scores:
    classes: list[Hashable]
    # Rows by classes. A row predicted before anything was learned is all zeros.
    probabilities: np.ndarray
    # Rows by members: the index of each member's class, or -1 where it abstains. None unless asked for.
    votes: np.ndarray | None = None

    def row(self, row: int) -> dict[Hashable, float]:
        return dict(zip(self.classes, self.probabilities[row].tolist(), strict=True))

    def predictions(self) -> np.ndarray:
        """The index of each row's first most likely class, or -1."""
        if not self.classes:
            return np.full(len(self.probabilities), -1)
        best = self.probabilities.argmax(axis=1)
        return np.where(self.probabilities[np.arange(len(best)), best] > 0, best, -1)

    @classmethod
    def joined(cls, parts: Sequence[Scores], classes: list[Hashable], with_votes: bool) -> Scores:
        """Consecutive parts, each over the classes known at its time, as one result over `classes`."""
        if len(parts) == 1 and parts[0].classes == classes:
            return parts[0]
        n_rows = sum(len(part.probabilities) for part in parts)
        n_members = max((part.votes.shape[1] for part in parts if part.votes is not None), default=0)
        probabilities = np.zeros((n_rows, len(classes)))
        votes = np.full((n_rows, n_members), -1, np.int32) if with_votes else None
        place = {label: i for i, label in enumerate(classes)}
        start = 0
        for part in parts:
            rows = slice(start, start + len(part.probabilities))
            columns = [place[label] for label in part.classes]
            probabilities[rows, slice(None) if len(columns) == len(classes) else columns] = part.probabilities
            if votes is not None and part.votes is not None:
                votes[rows, : part.votes.shape[1]] = np.array([*columns, -1])[part.votes]
            start = rows.stop
        return cls(classes, probabilities, votes)
