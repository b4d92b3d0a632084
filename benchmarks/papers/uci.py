"""Arias et al., figures 2 to 5: ranks over the UCI sets, and ensembles against their members.

python -m benchmarks.papers.uci [--quick] [--images FOLDER]
"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import streambnc as sb
from benchmarks.common import manifest, print_table
from benchmarks.papers.setting import FOLDS, codes, cross_validated, forest, options, save, uci_sets
from streambnc.evaluation import BiasVariance, bias_variance, compare, decompose

# For each learner, its result on each data set.
Results = dict[str, dict[str, BiasVariance]]

KDBS = ("kDB1", "kDB2", "kDB3")
RANDOM_KDBS = ("RkDB1", "RkDB2", "RkDB3")
BACKED_OFF = ("kDB1 back-off", "kDB2 back-off", "kDB3 back-off")
ENSEMBLES = ("AODE", "RkDB1", "forest")
RANK_TABLES = {
    "Figure 2(a)": ("AODE", "forest", *KDBS),
    "Figure 4(a)": ("AODE", "forest", *KDBS, *RANDOM_KDBS),
    "With back-off smoothing": ("AODE", "forest", *BACKED_OFF),
}
N_CLOUDS = 4


def networks(nominal: list[str]) -> dict[str, Any]:
    laplace: dict[str, Any] = {"smoothing": "laplace", "nominal_attributes": nominal}
    models = {"AODE": sb.AnDEClassifier(**laplace)}
    for k in 1, 2, 3:
        models[f"kDB{k}"] = sb.KDBClassifier(k, **laplace)
        models[f"RkDB{k}"] = sb.RandomKDBClassifier(k, **laplace)
    for name in BACKED_OFF:
        models[name] = models[name.split()[0]].clone({"smoothing": "backoff"})
    return models


def forest_result(X: pd.DataFrame, y: np.ndarray, repeats: int) -> BiasVariance:
    """The forest reads the numbers unbinned, as in the paper."""
    numbers = codes(X, n_bins=None).to_numpy(np.float32)

    def predict(learned: np.ndarray, tested: np.ndarray) -> np.ndarray:
        model = forest(seed=int(tested[0])).fit(numbers[learned], y[learned])
        trees = [model.classes_[tree.predict(numbers[tested]).astype(int)] for tree in model.estimators_]
        return np.column_stack([model.predict(numbers[tested]), *trees])

    by_voter = cross_validated(predict, len(y), repeats).transpose(2, 0, 1).tolist()
    whole, *trees = (decompose(votes, y.tolist()) for votes in by_voter)
    return replace(whole, members=tuple(trees))


def measure(chosen: argparse.Namespace) -> Results:
    """Repeats are what tell bias from variance, so learners that are only ranked get a third as many."""
    results: Results = {}
    for dataset, X, y in uci_sets(chosen):
        print(dataset, file=sys.stderr)
        binned = codes(X)
        results.setdefault("forest", {})[dataset] = forest_result(X, y, chosen.repeats)
        for name, model in networks(list(X.select_dtypes(exclude="number"))).items():
            repeats = chosen.repeats if name in ENSEMBLES else max(chosen.repeats // 3, 1)
            result = bias_variance(model, binned, y, repeats, FOLDS, seed=0, members=name in ENSEMBLES)
            results.setdefault(name, {})[dataset] = result
    return results


def gains(results: dict[str, BiasVariance], part: str) -> np.ndarray:
    """For each data set, the members' mean less the ensemble's."""
    return np.array(
        [
            np.mean([getattr(m, part) for m in whole.members]) - getattr(whole, part)
            for whole in results.values()
        ]
    )


def plot_gains(results: Results) -> Figure:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    all_axes = figure.subplots(1, 3, sharey=True)
    for axes, part in zip(all_axes, ("error", "bias", "variance"), strict=True):
        axes.boxplot([gains(results[name], part) for name in ENSEMBLES], tick_labels=ENSEMBLES, widths=0.6)
        axes.axhline(0, color="tab:red", linewidth=0.8)
        axes.set_title(part)
    all_axes[0].set_ylabel("members' mean less ensemble")
    return figure


def plot_clouds(results: Results) -> Figure:
    """On data sets spaced evenly by their number of features, so that none is picked for its looks."""
    by_width = sorted(results["AODE"], key=lambda dataset: len(results["AODE"][dataset].members))
    shown = [by_width[int((i + 0.5) * len(by_width) / N_CLOUDS)] for i in range(N_CLOUDS)]
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    grid = figure.subplots(len(ENSEMBLES), N_CLOUDS)
    for row, name in zip(grid, ENSEMBLES, strict=True):
        for axes, dataset in zip(row, shown, strict=True):
            whole = results[name][dataset]
            axes.plot([m.bias for m in whole.members], [m.variance for m in whole.members], "x", ms=4)
            axes.plot(whole.bias, whole.variance, "o", color="tab:red")
            axes.set_title(f"{name}, {dataset}", fontsize=9)
            axes.margins(0.15)
            axes.locator_params(nbins=3)
            axes.tick_params(labelsize=8)
    figure.supxlabel("bias (crosses are members, the dot is their ensemble)", fontsize=10)
    figure.supylabel("variance", fontsize=10)
    return figure


def main() -> None:
    chosen = options(__doc__, rows=(2000, 60), features=(40, 40), repeats=(3, 1))
    results = measure(chosen)
    errors = {name: [result.error for result in by_set.values()] for name, by_set in results.items()}
    for title, names in RANK_TABLES.items():
        print(f"{title}\n\n{compare({name: errors[name] for name in names})}\n")
    pairs = zip(KDBS, BACKED_OFF, strict=True)
    print_table(
        ["back-off against Laplace", "better", "worse"],
        (
            [old, *(int(f(errors[new], errors[old]).sum()) for f in (np.less, np.greater))]
            for old, new in pairs
        ),
    )
    # A member of AODE abstains where its superparent is missing, which would count as its error.
    is_whole = {dataset: entry["missing cells"] == "0" for dataset, entry in manifest("uci").items()}
    results = {name: {d: result for d, result in results[name].items() if is_whole[d]} for name in ENSEMBLES}
    parts = ("error", "bias", "variance")
    print_table(
        ["mean over the sets without gaps", *parts],
        (
            [name, *(f"{np.mean([getattr(r, part) for r in results[name].values()]):.3f}" for part in parts)]
            for name in ENSEMBLES
        ),
    )

    def summary(name: str, part: str) -> str:
        gained = gains(results[name], part)
        return f"{gained.mean():+.4f}, on {(gained > 1e-12).sum()} of {len(gained)}"

    print_table(
        ["the ensemble's gain over its members", *parts],
        ([name, *(summary(name, part) for part in parts)] for name in ENSEMBLES),
    )
    save(plot_gains(results), chosen.images, "papers-gains.png")
    save(plot_clouds(results), chosen.images, "papers-clouds.png")


if __name__ == "__main__":
    main()
