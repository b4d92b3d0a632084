"""What the benchmarks share: the public data, a CPU clock, and Markdown tables."""

from __future__ import annotations

import csv
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

# Some learners give a class no probability at all, so every log loss is capped.
FLOOR = 1e-6


def data_folder() -> Path:
    folder = os.environ.get("STREAMBNC_DATA")
    if not folder:
        sys.exit("set STREAMBNC_DATA to the folder of public data sets (docs/results.md describes it)")
    return Path(folder)


def manifest(folder: str) -> dict[str, dict[str, str]]:
    """The data sets of "uci" or "streams", by name."""
    with open(data_folder() / "manifest.csv", encoding="utf-8") as file:
        return {row["name"]: row for row in csv.DictReader(file) if row["folder"] == folder}


def load(folder: str, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """A data set's features and labels. Columns that the manifest does not call numeric are text."""
    entry = manifest(folder)[name]
    path = data_folder() / folder / entry["file"]
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
    else:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=[""])
        numeric = [column for column in frame if f";{column};" in f";{entry['numeric columns']};"]
        frame[numeric] = frame[numeric].astype(float)
    return frame.drop(columns="class"), frame["class"]


def cpu_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    """The CPU time of `work`, summed over its threads, and its result."""
    gc.collect()
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is measured."""
    print("| " + " | ".join(header) + " |")
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


class Usage(NamedTuple):
    cpu: float
    wall: float
    peak_mib: float


# A child's peak starts from its parent's size, so a small launcher stands between the two.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def run_child(*arguments: object) -> Usage:
    """Run Python with these arguments, and return what the process used."""
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu, peak = map(float, done.stdout.split())
    return Usage(cpu, time.perf_counter() - start, peak)


def least_seconds(jobs: dict[Any, Callable[[], Any]], rounds: int, enough: float = 15) -> dict[Any, float]:
    """Each job's least CPU time. They take turns, so that a slow spell of the machine falls on all of them.

    A job sits out the later rounds once it has run for `enough` seconds.
    """
    times: dict[Any, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            if sum(times[name]) < enough:
                times[name].append(cpu_seconds(job)[0])
    return {name: min(seconds) for name, seconds in times.items()}


def quality(probabilities: pd.DataFrame, y: pd.Series) -> tuple[float, float]:
    """Accuracy in per cent, and log loss. A row with no answer is wrong."""
    values, column = probabilities.to_numpy(), probabilities.columns.get_indexer(y)
    of_label = np.where(column < 0, 0, values[np.arange(len(y)), column])
    return 100 * np.mean((values.argmax(axis=1) == column) & (of_label > 0)), -np.log(
        np.maximum(of_label, FLOOR)
    ).mean()


def with_mean(results: Iterable[tuple[str, list[float]]], digits: str) -> Iterator[list[str]]:
    def line(name: str, figures: Iterable[float]) -> list[str]:
        return [name, *(f"{figure:.{d}f}" for figure, d in zip(figures, digits, strict=True))]

    seen = []
    for name, figures in results:
        seen.append(figures)
        yield line(name, figures)
    yield line("**mean**", np.mean(seen, axis=0))
