"""AdaptiveKDBClassifier beside River's adaptive random forest and scikit-learn's random forest.

python benchmarks/adaptive.py [real] [synthetic] [late] [uci] [poker] [--quick]

Every learner has its default settings. Streams are scored test-then-train.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import cpu_seconds, load, manifest, print_table
from river import forest
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold
from streams import REAL, SYNTHETIC, Stream, real_stream, synthetic_stream

import streambnc as sb

QUICK = "--quick" in sys.argv
DELAY = 100 if QUICK else 1000
# The forest often gives a class no probability at all, so both learners' losses are capped.
FLOOR = 1e-6


def ours(stream: Stream) -> sb.AdaptiveKDBClassifier:
    return sb.AdaptiveKDBClassifier(seed=0, nominal_attributes=stream.nominal)


def rivers(stream: Stream) -> forest.ARFClassifier:
    text = stream.X.select_dtypes(exclude="number").columns  # which River's trees must be told of
    return forest.ARFClassifier(seed=0, nominal_attributes=[*stream.nominal, *text])


def row_loop(model: Any, stream: Stream, delay: int = 0) -> tuple[float, pd.DataFrame]:
    rows, labels = stream.X.to_dict("records"), stream.y.tolist()

    def loop() -> list[dict[Any, float]]:
        answers = []
        for i, row in enumerate(rows):
            answers.append(model.predict_proba_one(row))
            if i >= delay:
                model.learn_one(rows[i - delay], labels[i - delay])
        return answers

    seconds, answers = cpu_seconds(loop)
    return seconds, pd.DataFrame(answers).fillna(0)


def quality(probabilities: pd.DataFrame, y: pd.Series) -> tuple[float, float]:
    """Accuracy in per cent, and log loss. A row with no answer is wrong."""
    values, column = probabilities.to_numpy(), probabilities.columns.get_indexer(y)
    of_label = np.where(column < 0, 0, values[np.arange(len(y)), column])
    return 100 * np.mean((values.argmax(axis=1) == column) & (of_label > 0)), -np.log(
        np.maximum(of_label, FLOOR)
    ).mean()


def repeat_last(y: pd.Series, delay: int = 0) -> float:
    return 100 * (y == y.shift(1 + delay)).mean()


def prompt_labels(stream: Stream) -> list[float]:
    batch_seconds, answers = cpu_seconds(lambda: ours(stream).predict_then_learn_many(stream.X, stream.y))
    loop_seconds, looped = row_loop(ours(stream), stream)
    np.testing.assert_allclose(answers, looped.reindex(columns=answers.columns, fill_value=0), atol=1e-6)
    forest_seconds, forest_answers = row_loop(rivers(stream), stream)
    (accuracy, loss), (forest_accuracy, forest_loss) = (
        quality(answers, stream.y),
        quality(forest_answers, stream.y),
    )
    return [
        repeat_last(stream.y),
        accuracy,
        forest_accuracy,
        loss,
        forest_loss,
        batch_seconds,
        loop_seconds,
        forest_seconds,
    ]


def late_labels(stream: Stream) -> list[float]:
    accuracies = [quality(row_loop(make(stream), stream, DELAY)[1], stream.y)[0] for make in (ours, rivers)]
    return [repeat_last(stream.y, DELAY), *accuracies]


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


def with_mean(results: Iterable[tuple[str, list[float]]], digits: str) -> Iterator[list[str]]:
    def line(name: str, figures: Iterable[float]) -> list[str]:
        return [name, *(f"{figure:.{d}f}" for figure, d in zip(figures, digits, strict=True))]

    seen = []
    for name, figures in results:
        seen.append(figures)
        yield line(name, figures)
    yield line("**mean**", np.mean(seen, axis=0))


def streams(names: tuple[str, ...]) -> Iterator[tuple[str, Stream]]:
    for name in names[:1] if QUICK else names:
        X, y, nominal = real_stream(name) if name in REAL else synthetic_stream(name)
        yield name, Stream(X[:500], y[:500], nominal) if QUICK else Stream(X, y, nominal)


def main() -> None:
    parts = [word for word in sys.argv[1:] if word != "--quick"] or [
        "real",
        "synthetic",
        "late",
        "uci",
        "poker",
    ]
    warm = Stream(pd.DataFrame({"x": np.arange(9000) % 7}), pd.Series(np.arange(9000) % 2), [])
    prompt_labels(warm)  # loads the kernels
    header = [
        "stream",
        "repeat last",
        "adaptive",
        "forest",
        "log loss",
        "forest's",
        "batch, s",
        "row loop, s",
        "forest, s",
    ]
    for part, names in (("real", REAL), ("synthetic", SYNTHETIC)):
        if part in parts:
            print_table(
                header,
                with_mean(((name, prompt_labels(stream)) for name, stream in streams(names)), "11133111"),
            )
    if "late" in parts:
        results = ((name, late_labels(stream)) for name, stream in streams(REAL))
        print_table([f"labels {DELAY:,} rows late", *header[1:4]], with_mean(results, "111"))
    if "uci" in parts:
        results = ((name, table_errors(name)) for name in (["iris"] if QUICK else manifest("uci")))
        print_table(["error", "adaptive", "after restructure()", "random forest"], with_mean(results, "444"))
    if "poker" in parts:
        print_table(["poker hands", "accuracy", "CPU seconds", "model, MiB"], poker())


if __name__ == "__main__":
    main()
