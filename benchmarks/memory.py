"""Peak memory on long streams, start-up time, and how cost grows with ten times the job.

python benchmarks/memory.py [--quick]
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from common import cpu_seconds, print_table, run_child

import streambnc as sb

QUICK = "--quick" in sys.argv
SCALE = 0.002 if QUICK else 1


def long_streams(folder: Path) -> Iterator[list[str]]:
    part = sb.datasets.PokerHands(int(5_000_000 * SCALE), seed=0).to_arrow()
    for n_parts in [2] if QUICK else [2, 20]:
        path = folder / f"{n_parts}.parquet"
        with pq.ParquetWriter(path, part.schema) as writer:
            for _ in range(n_parts):
                writer.write_table(part)
        command = "-m", "streambnc", "learn", path, "--target", "class", "--model", "kdb", "--no-score"
        usage = run_child(*command, "--out", path.with_suffix(".sbnc"))
        yield [f"{n_parts * len(part):,}", f"{usage.peak_mib:.0f}", f"{usage.cpu:.1f}", f"{usage.wall:.1f}"]


def growth() -> Iterator[list[str]]:
    base = {"rows": int(200_000 * SCALE), "columns": 10, "categories": 10, "classes": 5}
    jobs = {"the base job": base} | {
        f"ten times the {name}": base | {name: 10 * size} for name, size in base.items()
    }
    jobs["1,000 columns"] = base | {"columns": int(1000 * SCALE**0.5), "rows": base["rows"] // 10}
    jobs["a column of unique ids"] = base | {"rows": 5 * base["rows"]}
    rng = np.random.default_rng(0)
    for name, job in [("", base), *jobs.items()]:  # the first run loads the kernels
        X = pd.DataFrame(rng.integers(job["categories"], size=(job["rows"], job["columns"])))
        if "ids" in name:
            X[0] = X.index.astype(str)
        y = rng.integers(job["classes"], size=job["rows"])
        model = sb.KDBClassifier(nominal_attributes=list(X))
        seconds, _ = cpu_seconds(lambda model=model, X=X, y=y: model.learn_many(X, y))
        if name:
            yield [
                name,
                *(f"{size:,}" for size in job.values()),
                f"{seconds:.2f}",
                f"{model._raw_memory_usage / 2**20:.1f}",
            ]


def main() -> None:
    warnings.simplefilter("ignore", sb.BudgetWarning)
    print("kDB k=2 on random categories, with max_size at its default of 256 MiB\n")
    print_table(["job", "rows", "columns", "categories", "classes", "CPU seconds", "model, MiB"], growth())
    print("`learn --model kdb --no-score` on poker hands in Parquet\n")
    with tempfile.TemporaryDirectory() as folder:
        print_table(["rows", "peak memory, MiB", "CPU seconds", "wall seconds"], long_streams(Path(folder)))
    seconds = min(run_child("-m", "streambnc", "--help").wall for _ in range(1 if QUICK else 5))
    print(f"`streambnc --help`: {seconds:.2f} s")


if __name__ == "__main__":
    main()
