"""The selective models: kDB against every fixed k on poker hands, and A2DE on musk's 166 features.

python -m benchmarks.papers.selective [--quick]
"""

from __future__ import annotations

from functools import partial

import numpy as np

import streambnc as sb
from benchmarks.common import cpu_seconds, load, print_table
from benchmarks.papers.poker import deal
from benchmarks.papers.setting import options

DEPTHS = range(6)


def poker_row(n_hands: int, n_tested: int) -> list[str]:
    (X, y), (test, truth) = deal(n_hands, seed=0), deal(n_tested, seed=1)
    row = [f"{n_hands:,}"]
    for k in [*DEPTHS, None]:
        model = sb.SelectiveKDBClassifier(max(DEPTHS)) if k is None else sb.KDBClassifier(k)
        model.learn_many(X, y)
        row.append(f"{(model.predict_many(test) == truth).mean():.2%}")
    return [*row, f"k={max(map(len, model.structure.values()))}, {len(model.structure)} features"]


def musk_row(criterion: str, quick: bool) -> list[str]:
    X, y = load("uci", "musk")
    # The file is sorted by class.
    rows = np.random.default_rng(0).permutation(len(y))[: 60 if quick else None]
    X, y = X.iloc[rows, : 6 if quick else None], y.iloc[rows]
    n_learned = len(y) * 3 // 4
    model = sb.SelectiveAnDEClassifier(n=2, criterion=criterion, seed=0)
    seconds, _ = cpu_seconds(partial(model.learn_many, X[:n_learned], y[:n_learned]))
    accuracy = (model.predict_many(X[n_learned:]) == y[n_learned:]).mean()
    size = model._raw_memory_usage / 2**20
    return [criterion, f"{accuracy:.1%}", str(len(model.members)), f"{size:.0f}", f"{seconds:.1f}"]


def main() -> None:
    chosen = options(__doc__, rows=(1_000_000, 2000), tested=(100_000, 200))
    print_table(
        ["hands", *(f"k={k}" for k in DEPTHS), "selective", "its choice"],
        (poker_row(n_hands, chosen.tested) for n_hands in (chosen.rows // 50, chosen.rows)),
    )
    print_table(
        ["A2DE on musk", "accuracy", "members", "MiB", "CPU seconds"],
        (musk_row(criterion, chosen.quick) for criterion in ("error", "mi")),
    )


if __name__ == "__main__":
    main()
