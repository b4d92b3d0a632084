"""What a structure function is given, and the two choices that all of them make from it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streambnc.structure.networks import NO_NETWORK, Network


class Sample(NamedTuple):
    """Rows of the replay buffer: a state for each feature (-1 if missing), a class code and a weight."""

    states: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


@dataclass
class StructureStatistics:
    """Scores are rounded, and ties go to the name that sorts first, so that arrival order never shows.

    A margin is how far a score must be beaten before the choice that rests on it is given up.
    """

    names: list[Hashable]
    # Every feature, in the order of its name.
    features: list[int]
    n_states: np.ndarray
    n_classes: int
    n_rows: int
    # Whether most rows lack the feature, or its many values hardly recur.
    is_scarce: np.ndarray
    # I(feature; class).
    relevance: np.ndarray
    relevance_margin: np.ndarray
    # I(feature; feature | class), indexed through `pair_slots`. Slot 0 stands for no pair counts.
    pair_slots: np.ndarray
    pair_information: np.ndarray
    pair_margin: np.ndarray
    # By child, the parents that it must have and those that it must not.
    required: Mapping[int, tuple[int, ...]]
    forbidden: Mapping[int, tuple[int, ...]]
    # The networks in use.
    previous: Sequence[Network]
    # False when nothing is lost by changing them, and for an explicit restructuring.
    is_guarded: bool
    is_explicit: bool
    # Whether a new feature called for this check.
    is_extra: bool
    # The running squared error of each audited network (rows) with its first 0, 1, 2... families (columns).
    losses: np.ndarray
    # Up to so many rows, spread over the replay buffer.
    sample: Callable[[int], Sample]
    # The bytes that tables may take, and the price of one with so many rows.
    table_budget: float
    table_price: Callable[[float], float]
    # Where a structure function says what it gave up to stay within that budget.
    notices: list[str]

    def incumbent(self, index: int) -> Network:
        """The network whose choices the one at `index` should keep unless they are clearly beaten."""
        return self.previous[index] if self.is_guarded and index < len(self.previous) else NO_NETWORK

    def dependence(self, child: int, others: Sequence[int] | np.ndarray) -> np.ndarray:
        return self.pair_information[self.pair_slots[child], self.pair_slots[np.asarray(others, int)]]

    def ranked(self, previous: Sequence[int] = (), scores: np.ndarray | None = None) -> list[int]:
        """The features by falling relevance, or by `scores`, staying as in `previous` within the margins."""
        scores = self.relevance if scores is None else scores
        order = np.array(self.features, int)
        fresh = order[np.argsort(-scores[order], kind="stable")].tolist()
        if not previous:
            return fresh
        placed = set(previous)
        start = [*previous, *(feature for feature in fresh if feature not in placed)]
        return _reorder(start, scores.tolist(), self.relevance_margin.tolist())

    def parents_first(self, order: Iterable[int]) -> list[int]:
        """`order`, with each feature's required parents brought forward to just before it."""
        placed: dict[int, None] = {}
        waiting = list(order)[::-1]
        while waiting:
            if parents := [p for p in self.required.get(waiting[-1], ()) if p not in placed]:
                waiting += parents
            else:
                placed[waiting.pop()] = None
        return list(placed)

    def best_parents(
        self, child: int, candidates: np.ndarray, k: int, previous: Sequence[int] = ()
    ) -> tuple[int, ...]:
        """The `k` strongest of `candidates`, strongest first. A tie goes to the earlier candidate."""
        candidates = candidates[self.pair_slots[candidates] > 0]
        scores = self.dependence(child, candidates)
        if not previous:
            return tuple(candidates[np.argsort(-scores, kind="stable")[:k]].tolist())
        margins = self.pair_margin[self.pair_slots[child], self.pair_slots[candidates]]
        is_kept = (candidates[:, None] == np.array(previous)).any(axis=1)
        best = np.argsort(-(scores + margins * is_kept), kind="stable")[:k]
        place = {parent: i for i, parent in enumerate(previous)}
        start = sorted(best.tolist(), key=lambda i: place.get(candidates[i], len(place)))
        return tuple(candidates[_reorder(start, scores.tolist(), margins.tolist())].tolist())


def _reorder(items: list[int], scores: list[float], margins: list[float]) -> list[int]:
    """An insertion sort in which an item passes another only by more than that one's margin."""
    ordered: list[int] = []
    for item in items:
        place = len(ordered)
        while place and scores[item] > scores[ordered[place - 1]] + margins[ordered[place - 1]]:
            place -= 1
        ordered.insert(place, item)
    return ordered
