"""What the reproductions share: their options, the papers' binning, and the scikit-learn baselines."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import load, manifest

N_BINS, FOLDS = 4, 3
QUICK_SETS = ("iris", "haberman", "post-operative")


def options(description: str | None, **sizes: tuple[int, int]) -> argparse.Namespace:
    """The command's options. Each of `sizes` has a default for the full run and one for the quick mode."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a few seconds' worth, to see that it runs")
    parser.add_argument("--images", type=Path, help="a folder for the figures, if the experiment has any")
    for name, (full, _) in sizes.items():
        parser.add_argument(f"--{name}", type=int, help=f"default {full:,}")
    chosen = parser.parse_args()
    for name, defaults in sizes.items():
        if getattr(chosen, name) is None:
            setattr(chosen, name, defaults[chosen.quick])
    return chosen


def uci_sets(chosen: argparse.Namespace) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """The name, rows and class codes of each set with at most `--features`, shuffled and cut to `--rows`."""
    for name, entry in manifest("uci").items():
        if name in QUICK_SETS if chosen.quick else int(entry["attributes"]) <= chosen.features:
            X, y = load("uci", name)
            rows = np.random.default_rng(0).permutation(len(y))[: chosen.rows]
            yield name, X.iloc[rows].dropna(axis=1, how="all"), pd.factorize(y.iloc[rows], sort=True)[0]


def codes(X: pd.DataFrame, n_bins: int | None = N_BINS) -> pd.DataFrame:
    """Categories as numbers, and numbers in equal-frequency bins unless `n_bins` is None. NaN is missing.

    The classifiers would bin for themselves, but not a column of 16 values or fewer, which the papers do.
    """
    columns = {}
    for name, column in X.items():
        if not pd.api.types.is_numeric_dtype(column):
            numbers = pd.factorize(column, sort=True)[0]
        elif n_bins and column.nunique() > n_bins:
            numbers = np.searchsorted(column.quantile(np.arange(1, n_bins) / n_bins).unique(), column)
        else:
            numbers = column.to_numpy()
        columns[name] = np.where(column.isna(), np.nan, numbers)
    return pd.DataFrame(columns)


def forest(seed: int, **others: Any) -> RandomForestClassifier:
    """The random forest of the Arias paper's figure 1."""
    return RandomForestClassifier(n_estimators=50, max_depth=10, random_state=seed, **others)


def cross_validated(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray], n_rows: int, repeats: int
) -> np.ndarray:
    """Repeats by rows by voters. `predict` takes the rows to learn and the rows to test."""
    rng, predictions = np.random.default_rng(0), []
    for _ in range(repeats):
        shuffle = rng.permutation(n_rows)
        folds = np.array_split(shuffle, FOLDS)
        votes = [predict(np.setdiff1d(shuffle, fold), fold) for fold in folds]
        predictions.append(np.concatenate(votes)[np.argsort(shuffle)])
    return np.array(predictions)


def save(figure: Figure, folder: Path | None, name: str) -> None:
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / name, dpi=90)
