"""A model that is learned with no predictions: after a change, from sorted rows, and on the next rows.

python benchmarks/saved_model.py [changes] [sorted] [long] [forecast] [--only NAME,NAME] [--rows N] [--seed N]
"""

from __future__ import annotations

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import load, manifest, print_table, quality
from sklearn.metrics import mutual_info_score
from streams import TEN

import streambnc as sb

AFTER_FLIP, AFTER_SHARES, NEXT_ROWS, N_CUTS = 4000, 10_000, 2000, 10
ENOUGH_NATS = 1000
MODEL = {"seed": 0}


class Table(NamedTuple):
    X: pd.DataFrame
    y: pd.Series

    def rows(self, which: Any) -> Table:
        return Table(self.X.iloc[which], self.y.iloc[which])

    def sorted_by(self, key: pd.Series) -> Table:
        return self.rows(key.reset_index(drop=True).sort_values(kind="stable").index)

    def split(self) -> tuple[Table, Table]:
        return self.rows(slice(len(self.y) * 4 // 5)), self.rows(slice(len(self.y) * 4 // 5, None))


def shuffled(name: str, n_rows: int) -> Table:
    if name == "normal":
        rng = np.random.default_rng(0)
        y = rng.integers(4, size=n_rows)
        return Table(pd.DataFrame(rng.normal(rng.normal(0, 0.2, (4, 100))[y])), pd.Series(y))
    table = Table(*load("uci" if name in manifest("uci") else "streams", name))
    return table.rows(np.random.default_rng(0).permutation(len(table.y))[:n_rows])


def learned(*parts: Table, **parameters: Any) -> sb.AdaptiveKDBClassifier:
    model = sb.AdaptiveKDBClassifier(**MODEL, **parameters)
    for part in parts:
        model.learn_many(*part)
    return model


def tested(model: Any, table: Table) -> tuple[float, float]:
    return quality(model.predict_proba_many(table.X), table.y)


def strongest(table: Table) -> list[Any]:
    """The three features with the most information on the class, in up to ten bins or 100 categories."""

    def information(name: Any) -> float:
        column = table.X[name]
        if column.dtype.kind in "if" and column.nunique() > 10:
            column = column.rank(method="min") * 10 // len(column)
        return mutual_info_score(pd.factorize(column)[0], table.y) * (column.nunique() <= 100)

    return sorted(table.X, key=information)[:-4:-1]


def changes(name: str, n_rows: int) -> list[str]:
    """In the flip each class takes the next one's name. The new shares are the old ones in reverse."""
    old, held_out = shuffled(name, n_rows).split()
    shares = old.y.value_counts(normalize=True)
    renamed = dict(zip(shares.index, np.roll(shares.index, 1), strict=True))
    before, after = old.rows(slice(-AFTER_FLIP)), old.rows(slice(-AFTER_FLIP, None))
    after, test = (Table(X, y.map(renamed)) for X, y in (after, held_out))
    accuracies = [tested(learned(*parts), test)[0] for parts in ((before, after), (after,))]

    # Rows are not drawn twice, so the half that follows the change is thinned from as many as there are.
    rng, shares = np.random.default_rng(1), shares[shares > 0.01]
    skew = pd.Series(np.geomspace(1, 0.15, len(shares)), shares.index)

    def thinned(table: Table, chances: pd.Series) -> Table:
        return table.rows(rng.random(len(table.y)) < table.y.map(chances).fillna(0).to_numpy(float))

    reverse = pd.Series(skew.to_numpy()[::-1], skew.index)
    cut = len(old.y) - int(AFTER_SHARES / (shares * reverse).sum())
    losses = ["", ""]
    if cut >= AFTER_SHARES:
        before, after = thinned(old.rows(slice(cut)), skew), thinned(old.rows(slice(cut, None)), reverse)
        test = thinned(held_out, reverse)
        losses = [f"{tested(learned(*parts), test)[1]:.3f}" for parts in ((before, after), (after,))]
    return [name, *(f"{accuracy:.1f}" for accuracy in accuracies), *losses]


def in_folds(whole: Table, models: Callable[[Table], Iterator[Any]]) -> list[str]:
    """The number of folds, the first model's log loss, and how far the others' are above it.

    A few rows may carry a fifth's loss, so others are held out in turn until there is enough to judge.
    """
    losses, fifth = [], len(whole.y) // 5
    while len(losses) < 5 and sum(fold[0] for fold in losses) * fifth < ENOUGH_NATS:
        table, test = whole.rows(np.roll(np.arange(len(whole.y)), len(losses) * fifth)).split()
        losses.append([tested(model, test)[1] for model in models(table)])
    first, *others = np.mean(losses, axis=0)
    return [str(len(losses)), f"{first:.4f}", *(f"{loss / first - 1:+.1%}" for loss in others)]


def orders(name: str, n_rows: int) -> list[str]:
    whole = shuffled(name, n_rows)
    features = strongest(whole.split()[0])

    def models(table: Table) -> Iterator[Any]:
        yield learned(table)
        for key in table.y, *(table.X[feature] for feature in features):
            yield learned(table.sorted_by(key))

    return [name, *in_folds(whole, models)]


def long(name: str, n_rows: int) -> list[str]:
    """The buffer holds a fifth of the rows. Merged are halves sorted by class, and 100 rows with the rest."""
    whole = shuffled(name, n_rows)
    row_bytes = learned(whole.rows(slice(2000)))._engine.current().history.replay.row_bytes

    def models(table: Table) -> Iterator[Any]:
        size = {"replay_size": len(table.y) * row_bytes / 5 / 2**20}
        by_class, half = table.sorted_by(table.y), len(table.y) // 2
        for rows in table, by_class, table.sorted_by(table.X[strongest(table)[0]]):
            yield learned(rows, **size)
        for rows, cut in (by_class, half), (table, 100):
            first, second = (learned(rows.rows(part), **size) for part in (slice(cut), slice(cut, None)))
            yield copy.deepcopy(first).merge(second)
            yield second.merge(first)

    return [name, *in_folds(whole, models)]


def forecast(name: str, n_rows: int) -> list[float]:
    """Means over the cuts: the log loss that `learn` prints, the file's, and the frequencies'."""
    table, figures = Table(*load("streams", name)).rows(slice(n_rows)), []
    with tempfile.TemporaryDirectory() as folder:
        rows, out = Path(folder, "rows.parquet"), Path(folder, "model.sbnc")
        for cut in np.linspace(0, len(table.y) - NEXT_ROWS, N_CUTS + 1, dtype=int)[1:]:
            past, test = table.rows(slice(cut)), table.rows(slice(cut, cut + NEXT_ROWS))
            past.X.assign(label=past.y).to_parquet(rows, index=False)
            command = (
                "learn",
                rows,
                "--target",
                "label",
                "--out",
                out,
                "--overwrite",
                "--set",
                f"seed={MODEL['seed']}",
                "--json",
            )
            done = subprocess.run(
                [sys.executable, "-m", "streambnc", *command], capture_output=True, check=True
            )
            model = sb.load(out)
            answers = model.predict_proba_many(test.X).rename(columns=str)
            frequencies = pd.DataFrame([past.y.value_counts(normalize=True)] * NEXT_ROWS)
            losses = quality(answers, test.y.astype(str))[1], quality(frequencies, test.y)[1]
            figures.append([json.loads(done.stdout)["log_loss"], *losses])
    return np.mean(figures, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["changes", "sorted", "long", "forecast"])
    parser.add_argument("--only", type=lambda names: names.split(","), help="these data sets")
    parser.add_argument("--rows", type=int, help="at most so many rows of each")
    parser.add_argument("--seed", type=int, default=0, help="of the models")
    options = parser.parse_args()
    MODEL["seed"] = options.seed
    tables = [name for name, entry in manifest("uci").items() if int(entry["rows"]) > 10_000]

    def lines(measure: Any, names: Any, n_rows: int) -> Iterator[Any]:
        return (measure(name, options.rows or n_rows) for name in options.only or names)

    if "changes" in options.parts:
        header = ["table", "accuracy after a flip", "a fresh model's", "log loss after new shares", "fresh"]
        print_table(header, lines(changes, [*tables, "connect-4", "covertype", "normal"], 80_000))
    if "sorted" in options.parts:
        header = [
            "table",
            "folds",
            "log loss, shuffled",
            "by class",
            "by the first feature",
            "second",
            "third",
        ]
        streams = [name for name in manifest("streams") if name != "flights-timed"]
        print_table(header, lines(orders, tables + streams, 60_000))
    if "long" in options.parts:
        header = [
            "table",
            "folds",
            "shuffled",
            "by class",
            "by a feature",
            "halves",
            "reversed",
            "100 + rest",
            "reversed",
        ]
        print_table(header, lines(long, ["adult", "letter", "normal"], 90_000))
    if "forecast" in options.parts:
        names = options.only or TEN
        figures = np.array(list(lines(forecast, names, 30_000)))
        rows = zip([*names, "**mean**"], [*figures, figures.mean(axis=0)], strict=True)
        header = ["stream", "log loss printed", "on the next rows", "the frequencies'"]
        print_table(header, ([name, *(f"{loss:.3f}" for loss in row)] for name, row in rows))


if __name__ == "__main__":
    main()
