"""Arias et al., figure 1: bias and variance on poker hands as the sample grows.

python -m benchmarks.papers.poker [--quick] [--images FOLDER]

A fold of the paper's cross-validation learns two thirds of a sample, and so does each repeat here. The
repeats deal their own hands and share one test set, so that one pass of a model serves every size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.tree import DecisionTreeClassifier

import streambnc as sb
from benchmarks.common import print_table
from benchmarks.papers.setting import forest, options, save
from streambnc.evaluation import BiasVariance, decompose

SHARES = (0.05, 0.1, 0.25, 0.5, 1.0)
# Each of the forest's trees draws at most so many rows. At depth 10 that is 50 for a leaf.
TREE_ROWS = 50_000
PARTS = ("error", "bias", "variance")

NETWORKS: dict[str, Callable[[], Any]] = {
    "naive Bayes": partial(sb.NaiveBayesClassifier, smoothing="laplace"),
    **{f"kDB{k}": partial(sb.KDBClassifier, k, smoothing="laplace") for k in (1, 2, 3)},
    "AODE": partial(sb.AnDEClassifier, smoothing="laplace"),
    "AODE by vote": partial(sb.AnDEClassifier, combine="vote", smoothing="laplace"),
    "RkDB3": partial(sb.RandomKDBClassifier, 3, smoothing="laplace"),
    "adaptive": sb.AdaptiveKDBClassifier,
}
TREES: dict[str, Callable[[int, int], Any]] = {
    "decision tree": lambda seed, n_rows: DecisionTreeClassifier(random_state=seed),
    "random forest": lambda seed, n_rows: forest(seed, max_samples=min(n_rows, TREE_ROWS)),
}


def deal(n_hands: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    hands = sb.datasets.PokerHands(n_hands, seed=seed).to_arrow().to_pandas()
    return hands.drop(columns="class"), hands["class"]


def predictions(name: str, sizes: list[int], seed: int, test: pd.DataFrame) -> Iterator[list[int]]:
    """What one repeat predicts for the test hands at each size."""
    stops = [size * 2 // 3 for size in sizes]
    X, y = deal(stops[-1], seed)
    if name in TREES:
        for stop in stops:
            yield TREES[name](seed, stop).fit(X[:stop], y[:stop]).predict(test).tolist()
        return
    model = NETWORKS[name]()
    if hasattr(model, "seed"):
        model = model.clone({"seed": seed})
    for start, stop in zip([0, *stops], stops, strict=False):
        model.learn_many(X[start:stop], y[start:stop])
        # The paper's models are batch models. The adaptive one is left as a stream would leave it.
        if name != "adaptive":
            model.restructure()
        yield model.predict_many(test).tolist()


def plot(sizes: list[int], results: dict[str, list[BiasVariance]]) -> Figure:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, part in zip(figure.subplots(1, 3), PARTS, strict=True):
        for name, curve in results.items():
            style = ":s" if name in TREES else "--o" if name.startswith("AODE") else "-o"
            axes.plot(np.array(sizes) / 1000, [getattr(at, part) for at in curve], style, ms=3, label=name)
        axes.set(title=part, xlabel="sample, in thousands of hands", ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    chosen = options(__doc__, rows=(1_000_000, 1200), repeats=(3, 2), tested=(10_000, 100))
    sizes = [int(chosen.rows * share) for share in (SHARES[-2:] if chosen.quick else SHARES)]
    test, truth = deal(chosen.tested, seed=chosen.repeats)
    results: dict[str, list[BiasVariance]] = {}

    def measure(name: str) -> list[str]:
        repeats = [list(predictions(name, sizes, seed, test)) for seed in range(chosen.repeats)]
        results[name] = [decompose(at_size, truth.tolist()) for at_size in zip(*repeats, strict=True)]
        return [name, *(f"{at.error:.3f} = {at.bias:.3f} + {at.variance:.3f}" for at in results[name])]

    print_table(
        ["error = bias + variance", *(f"{size:,}" for size in sizes)], map(measure, [*TREES, *NETWORKS])
    )
    save(plot(sizes, results), chosen.images, "papers-poker.png")


if __name__ == "__main__":
    main()
