"""AdaptiveKDBClassifier with prompt labels, beside River's adaptive forest and scikit-learn's forest.

python benchmarks/adaptive.py [ten] [real] [synthetic] [uci] [poker] [--no-forest] [--quick]

Every learner has its default settings. Streams are scored test-then-train.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import cpu_seconds, load, manifest, print_table, quality, with_mean
from river import forest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold
from streams import REAL, SYNTHETIC, TEN, Stream, first_rows, real_stream, synthetic_stream

import streambnc as sb

QUICK = "--quick" in sys.argv
# River's forest takes most of the time.
WITH_FOREST = "--no-forest" not in sys.argv


def ours(stream: Stream) -> sb.AdaptiveKDBClassifier:
    return sb.AdaptiveKDBClassifier(seed=0, nominal_attributes=stream.nominal)


def rivers(stream: Stream) -> forest.ARFClassifier:
    text = stream.X.select_dtypes(exclude="number").columns  # which River's trees must be told of
    return forest.ARFClassifier(seed=0, nominal_attributes=[*stream.nominal, *text])


def row_loop(model: Any, stream: Stream) -> pd.DataFrame:
    answers = []
    for row, label in zip(stream.X.to_dict("records"), stream.y.tolist(), strict=True):
        answers.append(model.predict_proba_one(row))
        model.learn_one(row, label)
    return pd.DataFrame(answers).fillna(0)


def prompt_labels(stream: Stream) -> list[float]:
    if QUICK:
        stream = Stream(stream.X[:300], stream.y[:300], stream.nominal)
    accuracy, loss = quality(ours(stream).predict_then_learn_many(stream.X, stream.y), stream.y)
    peer = quality(row_loop(rivers(stream), stream), stream.y) if WITH_FOREST else (np.nan, np.nan)
    return [100 * (stream.y == stream.y.shift()).mean(), accuracy, peer[0], loss, peer[1]]


def table_errors(name: str) -> list[float]:
    X, y = load("uci", name)
    rows = np.random.default_rng(0).permutation(len(X))[:5000]
    X, y = X.iloc[rows], y.iloc[rows]
    dummies, errors = pd.get_dummies(X).to_numpy(float), []
    for train, test in KFold(3).split(X):
        model = sb.AdaptiveKDBClassifier(seed=0)
        model.learn_many(X.iloc[train], y.iloc[train])
        as_learned = model.predict_many(X.iloc[test])
        model.restructure()
        peer = RandomForestClassifier(50, random_state=0).fit(dummies[train], y.iloc[train])
        errors.append(
            [
                (guess != y.iloc[test]).mean()
                for guess in (as_learned, model.predict_many(X.iloc[test]), peer.predict(dummies[test]))
            ]
        )
    return np.mean(errors, axis=0).tolist()


def poker() -> Iterator[list[str]]:
    n_train = 2000 if QUICK else 1_000_000
    X = sb.datasets.PokerHands(n_train * 11 // 10, seed=0).to_arrow().to_pandas()
    y = X.pop("class")
    models = {
        "kDB k=3, Laplace": sb.KDBClassifier(3, smoothing="laplace"),
        "kDB k=4, back-off": sb.KDBClassifier(4),
        "adaptive": sb.AdaptiveKDBClassifier(seed=0),
    }
    for name, model in models.items():
        seconds, _ = cpu_seconds(lambda model=model: model.learn_many(X[:n_train], y[:n_train]))
        accuracy = 100 * (model.predict_many(X[n_train:]) == y[n_train:]).mean()
        yield [name, f"{accuracy:.2f}", f"{seconds:.1f}", f"{model._raw_memory_usage / 2**20:.0f}"]


def main() -> None:
    parts = [word for word in sys.argv[1:] if word[0] != "-"] or ["ten", "real", "synthetic", "uci", "poker"]
    groups = {
        "ten": (TEN, first_rows),
        "real": (REAL, real_stream),
        "synthetic": (SYNTHETIC, synthetic_stream),
    }
    for part, (names, stream) in groups.items():
        if part in parts:
            names = names[:1] if QUICK else names
            header = ["stream", "repeat last", "adaptive", "forest", "log loss", "forest's"]
            print_table(header, with_mean(((name, prompt_labels(stream(name))) for name in names), "12233"))
    if "uci" in parts:
        results = ((name, table_errors(name)) for name in (["iris"] if QUICK else manifest("uci")))
        print_table(["error", "adaptive", "after restructure()", "random forest"], with_mean(results, "444"))
    if "poker" in parts:
        print_table(["poker hands", "accuracy", "CPU seconds", "model, MiB"], poker())


if __name__ == "__main__":
    main()
