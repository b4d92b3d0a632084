"""AdaptiveKDBClassifier when labels come late, in bursts or sorted, and when the model is old.

python benchmarks/late.py [blocks] [logs] [sorted] [bursts] [age] [--quick]
"""

from __future__ import annotations

import contextlib
import copy
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from boosting import boosted, cached, first_scored, refitted, with_history
from common import data_folder, load, manifest, print_table, quality, with_mean
from delayed_labels import streambnc
from streams import LOGS, TEN, first_rows

import streambnc as sb

QUICK = "--quick" in sys.argv
BLOCK, MOST_ROWS = 1000, 3000 if QUICK else 100_000


def ours(**parameters: Any) -> sb.AdaptiveKDBClassifier:
    return sb.AdaptiveKDBClassifier(seed=0, **parameters)


def blocks(name: str) -> list[float]:
    """Each block is predicted and then learned. The first is left out."""
    X, y = (part[:MOST_ROWS] for part in first_rows(name)[:2])
    model, said, frequencies, starts = ours(), [], [], range(BLOCK, len(y), BLOCK)
    model.learn_many(X[:BLOCK], y[:BLOCK])
    for start in starts:
        block = slice(start, start + BLOCK)
        said.append(model.predict_proba_many(X[block]))
        frequencies += [y[:start].value_counts(normalize=True)] * len(said[-1])
        model.learn_many(X[block], y[block])
    fits = ((start, slice(start, start + BLOCK)) for start in starts)
    peer = cached(f"{name}-blocks-{len(y)}", lambda: boosted(X, y, fits, tuned_every=4))
    figures = np.array(
        [quality(each.fillna(0), y[BLOCK:]) for each in (pd.concat(said), peer, pd.DataFrame(frequencies))]
    )
    return [*figures[:, 1], figures[0, 1] / figures[1, 1], *figures[:2, 0]]


def joined(log: pd.DataFrame) -> pd.DataFrame:
    """What `learn --labels` predicts, when the events and the labels are two files."""
    log = log.reset_index(names="key").rename(columns={"predicted_at": "at"})
    labels = log.assign(at=log["labelled_at"])[log["labelled_at"] <= log["at"].max()]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        log.drop(columns=["class", "labelled_at"]).to_parquet("events.parquet")
        labels[["key", "at", "class"]].to_parquet("labels.parquet")
        streambnc(
            "learn events.parquet --labels labels.parquet --key key --time at --target class "
            "--predictions said.parquet --out model.sbnc"
        )
        return pd.read_parquet("said.parquet").filter(regex="^p_").rename(columns=lambda name: name[2:])


def logs() -> Iterator[list[str]]:
    ratios = []
    for path in LOGS[: 1 if QUICK else None]:
        log, name = pd.read_parquet(data_folder() / f"{path}.parquet")[:MOST_ROWS], path.partition("/")[2]
        X, first = log.drop(columns=["predicted_at", "labelled_at", "class"]), first_scored(log)
        y = log["class"][first:]
        answers = [
            joined(log)[first:],
            cached(f"{name}-history-{len(log)}", partial(refitted, log, with_history(log, X))),
            cached(f"{name}-plain-{len(log)}", partial(refitted, log, X)),
            pd.DataFrame([y.value_counts(normalize=True)] * len(y)),
        ]
        accuracies, losses = np.transpose([quality(each.fillna(0), y) for each in answers])
        ratios.append(losses[0] / losses[1])
        yield [
            name,
            f"{len(y):,}",
            *map("{:.4f}".format, losses),
            f"{ratios[-1]:.3f}",
            *map("{:.1f}".format, accuracies[:2]),
        ]
    yield ["**geometric mean**", *[""] * 5, f"{np.exp(np.log(ratios).mean()):.3f}", "", ""]


def held_out(X: pd.DataFrame, y: pd.Series, learned: np.ndarray, tested: np.ndarray) -> tuple[float, float]:
    model = ours()
    model.learn_many(X.iloc[learned], y.iloc[learned])
    return quality(model.predict_proba_many(X.iloc[tested]), y.iloc[tested])


def by_class(name: str) -> list[float]:
    X, y = load("uci", name)
    learned, tested = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 3 // 4])
    orders = learned, learned[np.argsort(y.to_numpy()[learned], kind="stable")]
    return np.array([held_out(X, y, order, tested) for order in orders]).T.ravel().tolist()


def bursts() -> Iterator[list[str]]:
    rng, n_learned = np.random.default_rng(0), 30_000
    X = pd.DataFrame(rng.normal(size=(80_000, 5))).assign(country=rng.choice(list("abcdefgh"), 80_000))
    odds = np.exp(-5.3 + 1.2 * X[0] + 0.8 * (X[1] > 0) * X[2] + (X["country"] == "c"))
    y = pd.Series(rng.random(len(X)) < odds / (1 + odds))
    stretch, positive = np.arange(n_learned) // 3000, y[:n_learned].to_numpy()
    for name, is_late in {"none": False, "one, at the end": stretch == 9, "every 3,000 rows": True}.items():
        order = np.lexsort((positive & is_late, stretch))
        yield [name, f"{held_out(X, y, order, np.arange(n_learned, len(y)))[1]:.4f}"]


def age() -> Iterator[list[str]]:
    rng, old = np.random.default_rng(0), 1_000_000
    X = pd.DataFrame(rng.integers(4, size=(old + 40_000, 6)))
    noise, first = rng.random(len(X)) < 0.05, X[0] + X[1] > 3
    changes = {
        "the labels flip": ~first,
        "they become a parity of three others": (X[3] + X[4] + X[5]) % 2 == 0,
    }
    models = [ours(), ours()]
    for model, n_rows in zip(models, (10_000, old), strict=True):
        model.predict_then_learn_many(X[:n_rows], (first ^ noise)[:n_rows])
    for name, concept in changes.items():
        y, needed = (concept ^ noise)[old:], []
        for model in models:
            answers = copy.deepcopy(model).predict_then_learn_many(X[old:], y)
            right = (answers.idxmax(axis=1) == y).to_numpy().reshape(-1, 250).mean(axis=1)
            needed.append(f"{250 * (1 + np.argmax(right > 0.9)):,}" if right.max() > 0.9 else "never")
        yield [name, *needed]


def turnover() -> Iterator[list[str]]:
    """5,000 live codes decide the label, and are replaced every 50,000 rows."""
    rng, model, right = np.random.default_rng(0), ours(), []
    for generation in range(40):
        codes = rng.integers(5000, size=50_000)
        X, y = (
            pd.DataFrame({"item": [f"{generation}-{code}" for code in codes]}),
            rng.random(5000)[codes] < 0.5,
        )
        right.append((model.predict_then_learn_many(X, y).idxmax(axis=1) == y).to_numpy())
    for name, rows in {"all rows": slice(None), "the last 40,000 rows": slice(10_000, None)}.items():
        shares = [each[rows].mean() for each in right]
        yield [name, f"{shares[0]:.3f}", f"{min(shares):.3f}", f"{shares[-1]:.3f}"]


def main() -> None:
    parts = ["blocks", "logs"] if QUICK else sys.argv[1:] or ["blocks", "logs", "sorted", "bursts", "age"]
    if "blocks" in parts:
        header = ["stream", "log loss", "LightGBM's", "frequencies'", "ratio", "accuracy", "LightGBM's"]
        print_table(
            header, with_mean(((name, blocks(name)) for name in TEN[: 1 if QUICK else None]), "333311")
        )
    if "logs" in parts:
        header = [
            "log",
            "rows scored",
            "log loss",
            "LightGBM's with history",
            "without",
            "constant's",
            "ratio",
        ]
        print_table([*header, "accuracy", "LightGBM's with history"], logs())
    if "sorted" in parts:
        names = [name for name, entry in manifest("uci").items() if int(entry["rows"]) > 2000]
        header = ["table", "accuracy, shuffled", "sorted", "log loss, shuffled", "sorted"]
        print_table(header, with_mean(((name, by_class(name)) for name in names), "1133"))
    if "bursts" in parts:
        print_table(["bursts of positives", "held-out log loss"], bursts())
    if "age" in parts:
        print_table(["rows until 90% again", "10,000 rows old", "1,000,000 rows old"], age())
        print_table(["accuracy in a generation", "first", "worst", "last"], turnover())


if __name__ == "__main__":
    main()
