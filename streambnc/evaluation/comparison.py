"""Comparing learners over many data sets, as in Demšar (2006) and the tables of Arias et al. (2018)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.errors import DataError

Results = Mapping[str, Sequence[float] | Mapping[str, float]]


@dataclass(frozen=True)
class Standing:
    """One learner's result. The last four fields set it against the control, and are None for the control.

    `wins`, `ties` and `losses` count data sets from the control's side, as the Arias paper does: `wins` is
    how often the control beat this learner. `p_value` has Holm's correction.
    """

    name: str
    mean: float
    rank: float
    p_value: float | None
    wins: int | None
    ties: int | None
    losses: int | None


@dataclass(frozen=True)
class Comparison:
    """The learners by mean rank, best first, with Friedman's test that all are alike. Prints as Markdown."""

    standings: tuple[Standing, ...]
    control: str
    n_datasets: int
    statistic: float
    p_value: float

    def __getitem__(self, name: str) -> Standing:
        return {standing.name: standing for standing in self.standings}[name]

    def __str__(self) -> str:
        lines = [f"| learner | mean | rank | Holm p | {self.control} wins | ties | loses |", "|---" * 7 + "|"]
        for s in self.standings:
            against = (
                "- | - | - | -"
                if s.p_value is None
                else f"{s.p_value:.2g} | {s.wins} | {s.ties} | {s.losses}"
            )
            lines.append(f"| {s.name} | {s.mean:.4f} | {s.rank:.2f} | {against} |")
        test = f"chi-squared {self.statistic:.1f}, p = {self.p_value:.2g}"
        return "\n".join([*lines, "", f"Friedman's test over {self.n_datasets} data sets: {test}"])


def compare(
    results: Results, *, higher_is_better: bool = False, control: str | None = None, decimals: int = 10
) -> Comparison:
    """Rank learners on each data set, and test whether the differences could be chance.

    Parameters
    ----------
    results
        For each learner, its error on every data set: in one order for all, or by the data set's name.
    higher_is_better
        Set this for accuracies.
    control
        The learner that the others are tested against. By default the one with the best mean rank.
    decimals
        Results that are equal when rounded to this many places are a tie.

    Examples
    --------
    >>> comparison = compare({"nb": [0.2, 0.3, 0.1], "tan": [0.1, 0.2, 0.1]})
    >>> comparison.control, comparison["nb"].wins, comparison["nb"].ties
    ('tan', 2, 1)

    """
    from scipy import stats

    names, table = _read_results(results)
    if control is not None and control not in names:
        raise ValueError(f"the control {control!r} is not one of {', '.join(map(repr, names))}")
    n_learners, n_datasets = table.shape
    ranks = stats.rankdata(np.round(-table if higher_is_better else table, decimals), axis=0)
    mean_ranks = ranks.mean(axis=1)
    chosen = int(np.argmin(mean_ranks)) if control is None else names.index(control)

    # scipy's friedmanchisquare gives the same, but refuses two learners and gives NaN when all are tied.
    centred = ranks - (n_learners + 1) / 2
    statistic = (n_learners - 1) * (centred.sum(axis=1) ** 2).sum() / ((centred**2).sum() or 1)

    others = [learner for learner in range(n_learners) if learner != chosen]
    standard_error = np.sqrt(n_learners * (n_learners + 1) / (6 * n_datasets))
    p_values = holm(2 * stats.norm.sf(np.abs(mean_ranks[others] - mean_ranks[chosen]) / standard_error))
    standings = [Standing(names[chosen], float(table[chosen].mean()), float(mean_ranks[chosen]), *[None] * 4)]
    for learner, p_value in zip(others, p_values.tolist(), strict=True):
        behind = np.sign(ranks[learner] - ranks[chosen]).tolist()
        mean, rank = float(table[learner].mean()), float(mean_ranks[learner])
        standings.append(Standing(names[learner], mean, rank, p_value, *map(behind.count, (1, 0, -1))))
    return Comparison(
        standings=tuple(sorted(standings, key=lambda standing: standing.rank)),
        control=names[chosen],
        n_datasets=n_datasets,
        statistic=float(statistic),
        p_value=float(stats.chi2.sf(statistic, n_learners - 1)),
    )


def holm(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """P-values adjusted for testing them all, by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _read_results(results: Results) -> tuple[list[str], NDArray[np.float64]]:
    """The learners' names, and a learners x data sets table."""
    by_learner: dict[str, dict[Any, Any]] = {
        name: dict(scores) if hasattr(scores, "keys") else dict(enumerate(scores))
        for name, scores in results.items()
    }
    datasets = list(dict.fromkeys(dataset for scores in by_learner.values() for dataset in scores))
    if len(by_learner) < 2 or not datasets:
        raise DataError("a comparison needs at least two learners and one data set")
    table = np.array([[scores.get(name) for name in datasets] for scores in by_learner.values()], np.float64)
    names = list(by_learner)
    if np.isnan(table).any():
        learner, dataset = np.argwhere(np.isnan(table))[0]
        raise DataError(f"{names[learner]!r} has no result for the data set {datasets[dataset]!r}")
    return names, table
