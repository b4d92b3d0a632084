"""What one more column costs each classifier, if it is noise and nearly always empty.

python -m benchmarks.gaps [--quick] [MODEL...]
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import streambnc as sb
from benchmarks.common import load, print_table, quality
from streambnc.cli.models import MODELS, build_model

QUICK = "--quick" in sys.argv
TABLES = ("adult", "chess-krkopt", "letter", "nursery", "pendigits")
FILLED = (0.02,) if QUICK else (0.1, 0.02, 0.001)
MOST_ROWS = 120 if QUICK else 30_000


def tables() -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    hands = sb.datasets.PokerHands(MOST_ROWS, seed=0).to_arrow().to_pandas()
    yield "poker hands", hands.drop(columns="class"), hands["class"]
    for name in () if QUICK else TABLES:
        X, y = load("uci", name)
        rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
        yield name, X.iloc[rows], y.iloc[rows]


def scores(name: str, X: pd.DataFrame, y: pd.Series) -> np.ndarray:
    """Accuracy and log loss on the last third of the rows, having learned the others."""
    model, n_learned = build_model(name, []), len(y) * 2 // 3
    model.learn_many(X[:n_learned], y[:n_learned])
    return np.array(quality(model.predict_proba_many(X[n_learned:]), y[n_learned:]))


def line(name: str, X: pd.DataFrame, y: pd.Series) -> list[str]:
    random, clean = np.random.default_rng(1), scores(name, X, y)
    noise, draws = random.normal(size=len(y)), random.random(len(y))
    changes = [scores(name, X.assign(noise=np.where(draws < f, noise, np.nan)), y) - clean for f in FILLED]
    return [f"`{name}`", "{:.1f} ({:.3f})".format(*clean), *("{:+.1f} ({:+.3f})".format(*c) for c in changes)]


def main() -> None:
    warnings.simplefilter("ignore")
    names = [name for name in MODELS if name in sys.argv] or (["kdb"] if QUICK else list(MODELS))
    for title, X, y in tables():
        shares = y.value_counts(normalize=True)
        constant = f"{title}; a constant has {100 * shares.max():.1f} ({-shares @ np.log(shares):.3f})"
        header = [constant, "accuracy (log loss)", *(f"{f:.1%} filled" for f in FILLED)]
        print_table(header, (line(name, X, y) for name in names))


if __name__ == "__main__":
    main()
