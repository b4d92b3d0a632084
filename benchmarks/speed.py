"""Speed beside scikit-learn, pgmpy, River and pyarrow, as ratios of CPU time in one run.

python benchmarks/speed.py [--quick]

The covertype rows need STREAMBNC_DATA, and are left out without it.
"""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.csv
from common import cpu_seconds, load, print_table, run_child
from river import tree
from sklearn.naive_bayes import CategoricalNB

import streambnc as sb

QUICK = "--quick" in sys.argv
SCALE = 0.002 if QUICK else 1
# The command line's name for each model, and the share of the rows that it is timed on.
MODELS: dict[str, tuple[Callable[[], Any], float]] = {
    "kdb": (sb.KDBClassifier, 1),
    "nb": (sb.NaiveBayesClassifier, 1),
    "tan": (sb.TANClassifier, 1),
    "rkdb": (lambda: sb.RandomKDBClassifier(seed=0), 1),
    "ande": (sb.AnDEClassifier, 1),
    "adaptive": (lambda: sb.AdaptiveKDBClassifier(seed=0), 0.1),
}


def per_row(work: Callable[[], Any], n_rows: int) -> float:
    """Microseconds of CPU a row: the best of up to three runs, stopping after three seconds."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 3:
        times.append(cpu_seconds(work)[0])
    return min(times) / n_rows * 1e6


def row_loop(model: Any, rows: list[tuple[dict[str, Any], Any]]) -> None:
    for x, y in rows:
        model.predict_proba_one(x)
        model.learn_one(x, y)


def as_codes(X: pd.DataFrame) -> pd.DataFrame:
    """What the batch peers need, prepared outside their time: small integers, numbers in 8 bins."""
    return X.apply(
        lambda c: c.factorize()[0] if c.nunique() <= 16 else pd.qcut(c, 8, labels=False, duplicates="drop")
    )


def pgmpy_tan(frame: pd.DataFrame) -> None:
    from pgmpy.estimators import TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    search = TreeSearch(frame, root_node=frame.columns[0], n_jobs=1)
    DiscreteBayesianNetwork(search.estimate("tan", class_node="class", show_progress=False).edges()).fit(
        frame
    )


def in_memory(X: pd.DataFrame, y: pd.Series, n_looped: int, n_pgmpy: int) -> Iterator[list[str]]:
    codes, n = as_codes(X), len(X)
    rows = list(zip(X[:n_looped].to_dict("records"), y[:n_looped].tolist(), strict=True))
    peer = CategoricalNB()
    fit = per_row(lambda: peer.fit(codes, y), n)
    predict = per_row(lambda: peer.predict_proba(codes), n)
    sample = codes[:n_pgmpy].assign(**{"class": y[:n_pgmpy]})
    tan = per_row(lambda: pgmpy_tan(sample), len(sample))
    text = list(X.select_dtypes(exclude="number")) or None  # text takes the tree out of its native code
    hoeffding = per_row(
        lambda: row_loop(tree.HoeffdingTreeClassifier(nominal_attributes=text), rows), len(rows)
    )
    yield [
        "the peers",
        f"{fit:.3f}",
        "CategoricalNB.fit",
        f"pgmpy TAN: {tan:.1f}",
        f"{predict:.3f}",
        "CategoricalNB",
        f"{hoeffding:.1f}",
        "Hoeffding tree",
    ]

    def figures(name: str, make: Callable[[], Any], share: float) -> list[str]:
        part, labels, fitted = X[: int(n * share)], y[: int(n * share)], make()
        fitted.learn_many(part, labels)
        fitted.predict_proba_many(part[:20_000])  # loads the kernels
        row_loop(make(), rows[:50])
        learning = per_row(lambda: make().learn_many(part, labels), len(part))
        scoring = per_row(lambda: fitted.predict_proba_many(part), len(part))
        looping = per_row(lambda: row_loop(make(), rows), len(rows))
        faster = [f"{ratio:.3g}x" for ratio in (fit / learning, tan / learning, predict / scoring)]
        return [
            name,
            f"{learning:.3f}",
            *faster[:2],
            f"{scoring:.3f}",
            faster[2],
            f"{looping:.1f}",
            f"{looping / hoeffding:.2f}",
        ]

    for name, (make, share) in MODELS.items():
        yield figures(name, make, share)


def from_csv(folder: Path) -> Iterator[list[str]]:
    path, n_rows = folder / "poker.csv", int(20_000_000 * SCALE)
    pyarrow.csv.write_csv(sb.datasets.PokerHands(n_rows, seed=0).to_arrow(), path)
    reading = min(
        run_child("-c", "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])", path).cpu
        for _ in range(2)
    )
    yield ["pyarrow.csv.read_csv", f"{reading:.2f}", "1", ""]
    for name in ["kdb"] if QUICK else [name for name, (_, share) in MODELS.items() if share == 1]:
        command = "-m", "streambnc", "learn", path, "--target", "class", "--model", name, "--no-score"
        runs = [run_child(*command, "--out", folder / f"{name}{i}.sbnc") for i in range(2)]
        best = min(runs, key=lambda run: run.cpu)
        yield [name, f"{best.cpu:.2f}", f"{best.cpu / reading:.2f}", f"{best.wall:.2f}"]


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    X = sb.datasets.PokerHands(int(3_000_000 * SCALE), seed=0).to_arrow().to_pandas()
    y = X.pop("class")
    n_looped, n_pgmpy = int(200_000 * SCALE), int(200_000 * SCALE)
    cases = {"Poker hands": lambda: (X, y, n_looped, n_pgmpy)}
    if not QUICK:
        cases["Poker hands as strings"] = lambda: (
            X[:1_000_000].astype(str),
            y[:1_000_000],
            n_looped // 10,
            n_pgmpy // 4,
        )
        if os.environ.get("STREAMBNC_DATA"):
            cases["Covertype"] = lambda: (
                *(part[:200_000] for part in load("streams", "covertype")),
                n_looped // 10,
                n_pgmpy // 20,
            )
    header = [
        "model",
        "learn_many, µs a row",
        "speed-up",
        "over pgmpy",
        "predict_proba_many, µs",
        "speed-up",
        "row loop, µs",
        "time ratio",
    ]
    for title, case in cases.items():
        arguments = case()
        print(f"{title}: {len(arguments[0]):,} rows, {arguments[0].shape[1]} features\n")
        print_table(header, in_memory(*arguments))
    print(f"`learn --no-score` on a CSV of {int(20_000_000 * SCALE):,} poker hands, whole processes\n")
    with tempfile.TemporaryDirectory() as folder:
        print_table(["model", "CPU seconds", "time ratio", "wall seconds"], from_csv(Path(folder)))


if __name__ == "__main__":
    main()
