"""Arias et al., section 4.3: five ways to choose AODE's members.

python -m benchmarks.papers.criteria [--quick]

Members join one at a time in a criterion's order, and the result is the mean error over all those
ensembles. The paper does not say which rows the criteria saw, so both readings are run.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

import streambnc as sb
from benchmarks.papers.setting import codes, cross_validated, options, uci_sets
from streambnc.evaluation import compare
from streambnc.structure.held_out import HeldOut
from streambnc.structure.sampled_rows import Rows
from streambnc.structure.statistics import Sample

CRITERIA = ("error", "bias", "mi", "variance", "random")


def held_out(X: pd.DataFrame, y: np.ndarray) -> HeldOut:
    """SelectiveAnDEClassifier's own judge. Feature i is its column i + 1."""
    states = X.apply(lambda column: pd.factorize(column)[0]).to_numpy().T
    return HeldOut(Rows.of(Sample(states, y, np.ones(len(y))), range(X.shape[1])))


def orders(X: pd.DataFrame, y: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The superparents by each criterion, best first. Ties are left in a random order."""
    trial, shuffle = held_out(X, y), rng.permutation(X.shape[1])
    error = np.array([trial.error([1 + feature]) for feature in shuffle])
    bias, variance = np.array([trial.bias_and_variance([1 + feature]) for feature in shuffle]).T
    model = sb.SelectiveAnDEClassifier(n=1, n_models=1, criterion="mi", nominal_attributes=list(X))
    model.learn_many(X, y)
    model.restructure()
    # The model's last network, its fallback, lists the features as the criterion ranks them.
    state = model._engine.current()
    ranked = [state.schema.names[feature] for feature in state.networks[-1].order]
    mi = np.array([ranked.index(name) if name in ranked else len(ranked) for name in X.columns[shuffle]])
    losses = {"error": error, "bias": bias, "mi": mi, "variance": variance, "random": np.zeros(len(shuffle))}
    return [shuffle[np.argsort(losses[name].round(10), kind="stable")] for name in CRITERIA]


def mean_errors(X: pd.DataFrame, y: np.ndarray, repeats: int) -> np.ndarray:
    """For each criterion: ranked on the learned rows alone, and ranked on all rows."""
    rng, trial = np.random.default_rng(0), held_out(X, y)
    on_all_rows = orders(X, y, rng)

    def predict(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
        # Naive Bayes comes first, scaled down to answer only where every member abstains.
        members = [(), *([1 + feature] for feature in range(X.shape[1]))]
        logs = np.array([trial.tested_log_joints(member, tested) for member in members])
        joints = np.exp(logs - logs.max(axis=(0, 2), keepdims=True))
        rankings = [*orders(X.iloc[learned], y[learned], rng), *on_all_rows]
        votes = [(joints[0] * 1e-100 + joints[1 + order].cumsum(axis=0)).argmax(axis=2) for order in rankings]
        return (np.array(votes) != y[tested]).mean(axis=1).T

    return cross_validated(predict, len(y), repeats).mean(axis=(0, 1)).reshape(2, -1)


def main() -> None:
    chosen = options(__doc__, rows=(2000, 60), features=(40, 40), repeats=(1, 1))
    errors = np.array([mean_errors(codes(X), y, chosen.repeats) for _, X, y in uci_sets(chosen)])
    for reading, title in enumerate(
        ("Ranked on the learned rows", "Ranked on all rows, the tested ones too")
    ):
        print(f"{title}\n\n{compare(dict(zip(CRITERIA, errors[:, reading].T.tolist(), strict=True)))}\n")


if __name__ == "__main__":
    main()
