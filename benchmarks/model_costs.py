"""What each classifier costs with its default parameters, on narrow and on wide data.

python -m benchmarks.model_costs [--quick]
"""

from __future__ import annotations

import sys
from functools import partial

import numpy as np
import pandas as pd

import streambnc as sb
from benchmarks.common import cpu_seconds, load, print_table
from streambnc.cli.models import MODELS, build_model

QUICK = "--quick" in sys.argv
# Enough to load a model's kernels and libraries before the clock starts.
WARM_UP_ROWS = 150


def measure(name: str, X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Learn four fifths of the rows in one call, and predict the rest in another."""
    if not QUICK:
        warm = build_model(name, [])
        warm.learn_many(X.iloc[:WARM_UP_ROWS, :3], y[:WARM_UP_ROWS])
        warm.predict_many(X.iloc[:, :3])
    model, n_learned = build_model(name, []), len(y) * 4 // 5
    learning, _ = cpu_seconds(partial(model.learn_many, X[:n_learned], y[:n_learned]))
    predicting, predicted = cpu_seconds(partial(model.predict_many, X[n_learned:]))
    return [
        f"`{name}`",
        f"{(predicted == y[n_learned:]).mean():.1%}",
        f"{learning:.2f}",
        f"{predicting / (len(y) - n_learned) * 1e6:.1f}",
        f"{model._raw_memory_usage / 2**20:.1f}",
    ]


def main() -> None:
    hands = sb.datasets.PokerHands(100 if QUICK else 250_000, seed=0).to_arrow().to_pandas()
    datasets = {"poker hands": (hands.drop(columns="class"), hands["class"])}
    if not QUICK:
        X, y = load("uci", "spambase")
        rows = np.random.default_rng(0).permutation(len(y))
        datasets["spambase"] = X.iloc[rows], y.iloc[rows]
    for title, (X, y) in datasets.items():
        header = [title, "accuracy", "learning, CPU s", "predicting, µs a row", "MiB"]
        print_table(header, (measure(name, X, y) for name in MODELS))


if __name__ == "__main__":
    main()
