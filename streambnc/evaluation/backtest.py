"""Models and an incumbent's scores on the same rows: exact figures, and how sure their differences are."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streambnc.evaluation.figures import SMALLEST_PROBABILITY
from streambnc.evaluation.recorder import Recorder
from streambnc.evaluation.totals import exact_areas

# Few and long, so that rows which are alike for a time mostly share one. Student's t gives 95% for so many.
_N_STRETCHES, _STANDARD_ERRORS = 10, 2.262
_FEWEST_ROWS, _FEWEST_CASES = 100, 10  # for an interval
_CURVE_POINTS = 200

Rows = NDArray[np.integer]


class _Entrant(NamedTuple):
    """For each row. An incumbent whose scores are no probabilities has only the first."""

    scores: NDArray[np.float64] | None  # higher for the positive class, if there is one
    losses: NDArray[np.float64] | None = None
    is_right: NDArray[np.bool_] | None = None


class Backtest:
    """Compares narrowed `Recorder`s with the `baseline`, a name and its scores, or else with the first one.

    `segments` has each way to split the rows: for each part's name, its rows. A miss costs its row's amount
    times `miss_cost`, and a false alarm 1.
    """

    def __init__(
        self,
        recorders: Mapping[str, Recorder],
        baseline: tuple[str, NDArray[np.float64]] | None = None,
        segments: Mapping[str, Mapping[str, Rows]] | None = None,
        review_share: float | None = None,
        amounts: NDArray[np.float64] | None = None,
        miss_cost: float = 1.0,
    ) -> None:
        first = next(iter(recorders.values()))
        classes, positive = first.scores.classes, first.summary()["positive"]
        if any(positive not in each.scores.classes for each in recorders.values()):
            positive = None  # only a saved model knows it
        self._review_share, self._amounts, self._miss_cost = review_share, amounts, miss_cost
        self._majority_losses = first.majority_losses
        self._is_case = None if positive is None else first.truth == classes.index(positive)
        self._entrants: dict[str, _Entrant] = {}
        if baseline is not None and self._is_case is not None:
            self._entrants[baseline[0]] = _incumbent(baseline[1], self._is_case, len(classes))
        for name, each in recorders.items():
            own = each.scores
            scores = None if positive is None else own.probabilities[:, own.classes.index(positive)]
            self._entrants[name] = _Entrant(scores, each.losses, each.chosen == each.truth)
        self.summary = {
            "positive": positive,
            "against": next(iter(self._entrants)) if len(self._entrants) > 1 else None,
            "review_share": review_share,
            **self._part(np.arange(len(first.truth))),
            "by": {
                way: {name: self._part(rows) for name, rows in parts.items()}
                for way, parts in (segments or {}).items()
            },
        }

    def gains(self) -> dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """For each entrant, shares of the rows to review, and the recall that each would give."""
        if self._is_case is None or not self._is_case.any():
            return {}
        n_rows, curves = len(self._is_case), {}
        shares = np.geomspace(min(max(1e-3, 1 / n_rows), self._review_share or 1), 1, _CURVE_POINTS)
        for name, entrant in self._entrants.items():
            _, n_flagged, n_hits = _from_the_top(entrant.scores, self._is_case)
            curves[name] = shares, np.interp(shares * n_rows, n_flagged, n_hits) / n_hits[-1]
        return curves

    def _part(self, rows: Rows) -> dict[str, Any]:
        """The intervals are the jackknife's, which leaves out each stretch of consecutive rows in turn."""
        figures = {name: self._figures(each, rows) for name, each in self._entrants.items()}
        n_cases = None if self._is_case is None else int(self._is_case[rows].sum())
        against, *others = figures
        samples = []
        if others and len(rows) >= _FEWEST_ROWS and (n_cases is None or n_cases >= _FEWEST_CASES):
            for stretch in np.array_split(np.arange(len(rows)), _N_STRETCHES):
                rest = np.delete(rows, stretch)
                scale = len(rows) / len(rest)
                samples.append({name: self._figures(e, rest, scale) for name, e in self._entrants.items()})

        def difference(name: str, key: str) -> dict[str, float | None]:
            size, *sizes = (
                np.subtract(*np.array([each[name][key], each[against][key]], float))
                for each in (figures, *samples)
            )
            margin = _STANDARD_ERRORS * np.std(sizes) * math.sqrt(_N_STRETCHES - 1) if sizes else math.nan
            ends = {"difference": size, "low": size - margin, "high": size + margin}
            return {end: None if math.isnan(value) else float(value) for end, value in ends.items()}

        keys = [
            key for key, value in figures[against].items() if value is not None and key != "cost_threshold"
        ]
        return {
            "rows": len(rows),
            "cases": n_cases,
            "majority_log_loss": float(self._majority_losses[rows].mean()),
            "figures": figures,
            "differences": {name: {key: difference(name, key) for key in keys} for name in others},
        }

    def _figures(self, entrant: _Entrant, rows: Rows, scale: float = 1.0) -> dict[str, float | None]:
        """`scale` makes the sums of a sample stand for those of all rows."""
        means = {"log_loss": entrant.losses, "accuracy": entrant.is_right}
        figures = {key: None if each is None else float(each[rows].mean()) for key, each in means.items()}
        if self._is_case is None or entrant.scores is None:
            return figures
        scores, is_case = entrant.scores[rows], self._is_case[rows]
        figures |= exact_areas(is_case, scores)
        if self._review_share is None and self._amounts is None:
            return figures
        amounts = is_case * (1.0 if self._amounts is None else self._amounts[rows])
        levels, n_flagged, n_hits, caught = _from_the_top(scores, is_case, amounts)
        if self._review_share is not None:
            # Rows that tie at the edge of the budget count in proportion, as if drawn by lot.
            n_reviewed = max(round(self._review_share * len(rows)), 1)
            hits, amount = (float(np.interp(n_reviewed, n_flagged, each)) for each in (n_hits, caught))
            figures["review_precision"] = hits / n_reviewed
            figures["review_recall"] = hits / n_hits[-1] if n_hits[-1] else None
            if self._amounts is not None:
                figures["review_amount"] = amount / caught[-1] if caught[-1] else None
        if self._amounts is not None:
            costs = self._miss_cost * (caught[-1] - caught) + n_flagged - n_hits
            figures |= {"cost": scale * float(costs.min()), "cost_threshold": float(levels[costs.argmin()])}
        return figures


def _incumbent(scores: NDArray[np.float64], is_case: NDArray[np.bool_], n_classes: int) -> _Entrant:
    """Scores of only 0 and 1 are decisions, whose log loss would be the floor's and not their own."""
    if n_classes > 2 or scores.min() < 0 or scores.max() > 1:
        return _Entrant(scores)
    losses = -np.log(np.maximum(np.where(is_case, scores, 1 - scores), SMALLEST_PROBABILITY))
    return _Entrant(scores, None if np.isin(scores, (0, 1)).all() else losses, (scores > 0.5) == is_case)


def _from_the_top(scores: Any, *weights: NDArray[Any]) -> list[NDArray[np.float64]]:
    """Infinity and each distinct score, falling; then the rows that reach each, and their sums of weights."""
    levels, places = np.unique(-scores, return_inverse=True)
    sums = (np.append(0.0, np.bincount(places, each).cumsum()) for each in (None, *weights))
    return [np.append(math.inf, -levels), *sums]
