"""Speed beside scikit-learn, River and pyarrow, as ratios of CPU time in one run.

python benchmarks/speed.py [poker] [strings] [covertype] [csv] [--quick]

The covertype rows need STREAMBNC_DATA.
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.csv
from common import least_seconds, load, print_table, run_child
from river import tree
from sklearn.naive_bayes import CategoricalNB

import streambnc as sb

QUICK = "--quick" in sys.argv
SCALE = 0.002 if QUICK else 1
ROUNDS, STARTS = (1, 1) if QUICK else (4, 2)
Rows = list[tuple[dict[str, Any], Any]]
# Some work, and the number of rows in it.
Job = tuple[Callable[[], Any], int]
# The command line's name for each model, and the share of the rows that it is timed on.
MODELS: dict[str, tuple[Callable[[], Any], float]] = {
    "kdb": (sb.KDBClassifier, 1),
    "nb": (sb.NaiveBayesClassifier, 1),
    "tan": (sb.TANClassifier, 1),
    "rkdb": (lambda: sb.RandomKDBClassifier(seed=0), 1),
    "ande": (sb.AnDEClassifier, 1),
    "adaptive": (lambda: sb.AdaptiveKDBClassifier(seed=0), 0.05),
}


def row_loop(model: Any, rows: Rows) -> None:
    for x, y in rows:
        model.predict_proba_one(x)
        model.learn_one(x, y)


def as_codes(X: pd.DataFrame) -> pd.DataFrame:
    """What the batch peers need, prepared outside their time: small integers, numbers in 8 bins."""
    return X.apply(
        lambda c: c.factorize()[0] if c.nunique() <= 16 else pd.qcut(c, 8, labels=False, duplicates="drop")
    )


def model_jobs(make: Callable[[], Any], X: pd.DataFrame, y: pd.Series, rows: Rows) -> dict[str, Job]:
    fitted = make()
    fitted.learn_many(X, y)
    fitted.predict_proba_many(X[:20_000])  # loads the kernels
    row_loop(make(), rows[:50])
    return {
        "learn": (lambda: make().learn_many(X, y), len(X)),
        "predict": (lambda: fitted.predict_proba_many(X), len(X)),
        "loop": (lambda: row_loop(make(), rows), len(rows)),
    }


def peer_jobs(X: pd.DataFrame, y: pd.Series, rows: Rows) -> dict[str, Job]:
    codes, peer = as_codes(X), CategoricalNB()
    array, labels = codes.to_numpy(), y.to_numpy()
    text = list(X.select_dtypes(exclude="number")) or None  # text takes the tree out of its native code
    return {
        "learn": (lambda: peer.fit(array, labels), len(X)),
        "predict": (lambda: peer.predict_proba(array), len(X)),
        "loop": (lambda: row_loop(tree.HoeffdingTreeClassifier(nominal_attributes=text), rows), len(rows)),
    }


def in_memory(X: pd.DataFrame, y: pd.Series, n_looped: int) -> Iterator[list[str]]:
    rows = list(zip(X[:n_looped].to_dict("records"), y[:n_looped].tolist(), strict=True))
    learners = {"peers": peer_jobs(X, y, rows)}
    for name, (make, share) in MODELS.items():
        n_rows = int(len(X) * share)
        learners[name] = model_jobs(make, X[:n_rows], y[:n_rows], rows)
    jobs = {(name, work): job for name, own in learners.items() for work, (job, _) in own.items()}
    seconds = least_seconds(jobs, ROUNDS)

    def micros(name: str, *works: str) -> list[float]:
        return [seconds[name, work] / learners[name][work][1] * 1e6 for work in works]

    fit, predict, hoeffding = micros("peers", "learn", "predict", "loop")
    yield ["The peers", f"{fit:.2f}", "", f"{predict:.2f}", "", f"{hoeffding:.1f}", ""]
    for name in MODELS:
        own, theirs = micros(name, "learn", "predict", "loop"), (fit, predict, hoeffding)
        pairs = ((f"{ours:.3g}", f"{peers / ours:.2g}x") for ours, peers in zip(own, theirs, strict=True))
        yield [f"`{name}`", *chain.from_iterable(pairs)]


def from_csv(folder: Path) -> Iterator[list[str]]:
    path, n_rows = folder / "poker.csv", int(20_000_000 * SCALE)
    pyarrow.csv.write_csv(sb.datasets.PokerHands(n_rows, seed=0).to_arrow(), path)
    reading = min(
        run_child("-c", "import sys, pyarrow.csv; pyarrow.csv.read_csv(sys.argv[1])", path).cpu
        for _ in range(STARTS)
    )
    yield ["pyarrow.csv.read_csv", f"{reading:.2f}", "1", ""]
    for name in ["kdb"] if QUICK else [name for name, (_, share) in MODELS.items() if share == 1]:
        command = "-m", "streambnc", "learn", path, "--target", "class", "--model", name, "--no-score"
        runs = [run_child(*command, "--out", folder / f"{name}{i}.sbnc") for i in range(STARTS)]
        best = min(runs, key=lambda run: run.cpu)
        yield [name, f"{best.cpu:.2f}", f"{best.cpu / reading:.2f}", f"{best.wall:.2f}"]


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    X = sb.datasets.PokerHands(int(3_000_000 * SCALE), seed=0).to_arrow().to_pandas().astype("int64")
    y = X.pop("class")
    known, n_looped = ["poker", "strings", "covertype", "csv"], int(100_000 * SCALE)
    parts = [word for word in sys.argv if word in known] or (["poker", "csv"] if QUICK else known)
    cases = {
        "poker": lambda: (X, y, n_looped),
        "strings": lambda: (X[:1_000_000].astype(str), y[:1_000_000], n_looped // 5),
        "covertype": lambda: (
            *(part.astype("int64") for part in load("streams", "covertype")),
            n_looped // 5,
        ),
    }
    for name in filter(cases.get, parts):
        arguments = cases[name]()
        header = [f"{name}, {len(arguments[0]):,} rows"]
        header += [cell for work in ("Learn", "Predict", "Row loop") for cell in (f"{work}, µs", "Speed-up")]
        print_table(header, in_memory(*arguments))
    if "csv" in parts:
        print(f"`learn --no-score` on a CSV of {int(20_000_000 * SCALE):,} poker hands, whole processes\n")
        with tempfile.TemporaryDirectory() as folder:
            print_table(["model", "CPU seconds", "time ratio", "wall seconds"], from_csv(Path(folder)))


if __name__ == "__main__":
    main()
