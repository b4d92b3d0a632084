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
from common import least_seconds, load, print_table, run_child
from river import tree
from sklearn.naive_bayes import CategoricalNB

import streambnc as sb

QUICK = "--quick" in sys.argv
SCALE = 0.002 if QUICK else 1
ROUNDS = 1 if QUICK else 4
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
    "adaptive": (lambda: sb.AdaptiveKDBClassifier(seed=0), 0.1),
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


def pgmpy_tan(frame: pd.DataFrame) -> None:
    from pgmpy.estimators import TreeSearch
    from pgmpy.models import DiscreteBayesianNetwork

    search = TreeSearch(frame, root_node=frame.columns[0], n_jobs=1)
    DiscreteBayesianNetwork(search.estimate("tan", class_node="class", show_progress=False).edges()).fit(
        frame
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


def peer_jobs(X: pd.DataFrame, y: pd.Series, rows: Rows, n_pgmpy: int) -> dict[str, Job]:
    codes, peer = as_codes(X), CategoricalNB()
    sample = codes[:n_pgmpy].assign(**{"class": y[:n_pgmpy]})
    array, labels = codes.to_numpy(), y.to_numpy()
    text = list(X.select_dtypes(exclude="number")) or None  # text takes the tree out of its native code
    return {
        "tan": (lambda: pgmpy_tan(sample), len(sample)),
        "learn": (lambda: peer.fit(array, labels), len(X)),
        "predict": (lambda: peer.predict_proba(array), len(X)),
        "loop": (lambda: row_loop(tree.HoeffdingTreeClassifier(nominal_attributes=text), rows), len(rows)),
    }


def in_memory(X: pd.DataFrame, y: pd.Series, n_looped: int, n_pgmpy: int) -> Iterator[list[str]]:
    rows = list(zip(X[:n_looped].to_dict("records"), y[:n_looped].tolist(), strict=True))
    learners = {"peers": peer_jobs(X, y, rows, n_pgmpy)}
    for name, (make, share) in MODELS.items():
        n_rows = int(len(X) * share)
        learners[name] = model_jobs(make, X[:n_rows], y[:n_rows], rows)
    jobs = {(name, work): job for name, own in learners.items() for work, (job, _) in own.items()}
    seconds = least_seconds(jobs, ROUNDS)

    def micros(name: str, *works: str) -> list[float]:
        return [seconds[name, work] / learners[name][work][1] * 1e6 for work in works]

    tan, fit, predict, hoeffding = micros("peers", "tan", "learn", "predict", "loop")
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
    for name in MODELS:
        learning, scoring, looping = micros(name, "learn", "predict", "loop")
        faster = [f"{ratio:.3g}x" for ratio in (fit / learning, tan / learning, predict / scoring)]
        yield [
            name,
            f"{learning:.3f}",
            *faster[:2],
            f"{scoring:.3f}",
            faster[2],
            f"{looping:.1f}",
            f"{looping / hoeffding:.2f}",
        ]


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
    X = sb.datasets.PokerHands(int(3_000_000 * SCALE), seed=0).to_arrow().to_pandas().astype("int64")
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
                *(part.astype("int64") for part in load("streams", "covertype")),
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
