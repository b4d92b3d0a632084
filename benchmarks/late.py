"""AdaptiveKDBClassifier when labels come late, in bursts or sorted, and when the model is old.

python benchmarks/late.py [blocks] [flights] [sorted] [bursts] [age]
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from common import load, manifest, print_table, quality, with_mean
from river import linear_model
from streams import TEN, first_rows

import streambnc as sb

BLOCK, REFIT_ROWS, FLIGHTS_SKIPPED = 1000, 10_000, 20_000


def ours(**parameters: Any) -> sb.AdaptiveKDBClassifier:
    return sb.AdaptiveKDBClassifier(seed=0, **parameters)


def boosted(X: pd.DataFrame, y: pd.Series, rows: np.ndarray, asked: np.ndarray) -> pd.DataFrame:
    """LightGBM's probabilities for the rows `asked`, fitted on the last of `rows`."""
    rows = rows[-REFIT_ROWS:]
    codes, classes = pd.factorize(y.iloc[rows])
    if len(classes) == 1:
        return pd.DataFrame(1.0, asked, classes)
    peer = lightgbm.LGBMClassifier(n_estimators=60, max_bin=63, reg_lambda=1, n_jobs=1, verbose=-1)
    return pd.DataFrame(peer.fit(X.iloc[rows], codes).predict_proba(X.iloc[asked]), asked, classes)


def as_categories(X: pd.DataFrame) -> pd.DataFrame:
    coded = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return coded.set_axis(range(X.shape[1]), axis=1)


def blocks(name: str) -> list[float]:
    """Each block is predicted and then learned. The first is left out."""
    X, y, _ = first_rows(name)
    model, coded, answers = ours(), as_categories(X), []
    for start in range(0, len(y), BLOCK):
        block = np.arange(start, min(start + BLOCK, len(y)))
        if start:
            frequencies = pd.DataFrame([y[:start].value_counts(normalize=True)] * len(block))
            peer = boosted(coded, y, np.arange(start), block)
            answers.append([model.predict_proba_many(X.iloc[block]), peer, frequencies])
        model.learn_many(X.iloc[block], y.iloc[block])
    figures = np.array([quality(pd.concat(each).fillna(0), y[BLOCK:]) for each in zip(*answers, strict=True)])
    return [*figures[:, 1], *figures[:2, 0]]


def flights() -> Iterator[list[str]]:
    """A plain loop over predictions and labels in the order of their times."""
    X, y = load("streams", "flights-timed")
    times = [X.pop(name).to_numpy("datetime64[us]") for name in ("labelled_at", "predicted_at")]
    events, labels = np.argsort(np.concatenate(times), kind="stable"), y.tolist()

    def loop(model: Any) -> pd.DataFrame:
        rows = [{k: v for k, v in row.items() if v == v} for row in X.to_dict("records")]
        answers = {}
        for event in events.tolist():
            if event < len(y):
                model.learn_one(rows[event], labels[event])
            else:
                answers[event - len(y)] = model.predict_proba_one(rows[event - len(y)])
        return pd.DataFrame([answers[i] for i in range(len(y))]).fillna(0)

    def logistic() -> pd.DataFrame:
        # The peer is given deciles of the whole stream.
        binned = X.apply(lambda c: pd.qcut(c, 10, False, duplicates="drop") if c.dtype.kind in "if" else c)
        rows = [{f"{k}={v}": 1.0 for k, v in row.items()} for row in binned.to_dict("records")]
        model, chances = linear_model.LogisticRegression(), np.zeros(len(y))
        for event in events.tolist():
            if event < len(y):
                model.learn_one(rows[event], labels[event] == labels[0])
            else:
                chances[event - len(y)] = model.predict_proba_one(rows[event - len(y)])[True]
        return pd.DataFrame({labels[0]: chances, next(iter(set(labels) - {labels[0]})): 1 - chances})

    def refitted() -> pd.DataFrame:
        coded, by_label_time = as_categories(X), np.argsort(times[0], kind="stable")
        parts = [pd.DataFrame(index=range(FLIGHTS_SKIPPED))]
        for start in range(FLIGHTS_SKIPPED, len(y), BLOCK):
            known = by_label_time[times[0][by_label_time] <= times[1][start]]
            parts.append(boosted(coded, y, known, np.arange(start, min(start + BLOCK, len(y)))))
        return pd.concat(parts)

    learners: dict[str, Callable[[], pd.DataFrame]] = {
        "adaptive": lambda: loop(ours()),
        "adaptive, label_delay=200": lambda: loop(ours(label_delay=200)),
        "River's logistic regression": logistic,
        "LightGBM, refitted": refitted,
        "the best constant": lambda: pd.DataFrame(
            [y[FLIGHTS_SKIPPED:].value_counts(normalize=True)] * len(y)
        ),
    }
    for name, answers in learners.items():
        accuracy, loss = quality(answers()[FLIGHTS_SKIPPED:], y[FLIGHTS_SKIPPED:])
        yield [name, f"{loss:.3f}", f"{accuracy:.1f}"]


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
    parts = sys.argv[1:] or ["blocks", "flights", "sorted", "bursts", "age"]
    if "blocks" in parts:
        header = ["stream", "log loss", "LightGBM's", "frequencies'", "accuracy", "LightGBM's"]
        print_table(header, with_mean(((name, blocks(name)) for name in TEN), "33311"))
    if "flights" in parts:
        print_table(["flights", "log loss", "accuracy"], flights())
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
