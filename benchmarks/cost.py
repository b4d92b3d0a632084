"""What the default model costs: beside its peers, on words, on wide rows, with many classes, and in pauses.

python benchmarks/cost.py [ten] [forest] [words] [wide] [rows] [scaling] [pauses] [--release FOLDER] [--quick]

Needs `pip install vowpalwabbit`. FOLDER is a checkout of another version, to be timed in the same run.
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from adaptive import rivers, row_loop
from common import cpu_seconds, least_seconds, load, print_table, quality
from river import naive_bayes
from streams import LOGS, TEN, Stream, first_rows, log_rows, real_stream

import streambnc as sb

QUICK = "--quick" in sys.argv
ROUNDS = 1 if QUICK else 3
RELEASE = sys.argv[sys.argv.index("--release") + 1] if "--release" in sys.argv else None


def shortened(stream: Stream) -> Stream:
    return Stream(stream.X[:300], stream.y[:300], []) if QUICK else stream


def warm(kind: Any) -> Any:
    """A new model, once the kernels that it needs are loaded."""
    X = pd.DataFrame(np.random.default_rng(0).random((300, 3)))
    kind().predict_then_learn_many(X, X[0] > 0.5)
    return kind()


def in_child(function: str, *arguments: object, folder: str | None = None) -> Any:
    """One of this file's functions, in a process of its own, on the streambnc in `folder`."""
    environment = os.environ | ({"PYTHONPATH": folder} if folder else {})
    # A child's peak memory starts from its parent's size, so a small launcher stands between the two.
    command = [sys.executable, "-S", "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"]
    command += [sys.executable, __file__, "--call", json.dumps([function, *arguments]), *["--quick"] * QUICK]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def adaptive() -> sb.AdaptiveKDBClassifier:
    return sb.AdaptiveKDBClassifier(seed=0)


KINDS = {"adaptive": adaptive, "kDB": sb.KDBClassifier, "AODE": sb.AnDEClassifier}


def stream_of(name: str) -> Stream:
    return log_rows(name) if name in LOGS else first_rows(name)


def own_job(stream: Stream) -> Callable[[], Any]:
    warm(adaptive)
    return lambda: adaptive().predict_then_learn_many(stream.X, stream.y)


def stream_seconds(names: list[str]) -> list[float]:
    return [least_seconds({name: own_job(shortened(stream_of(name)))}, ROUNDS)[name] for name in names]


def wabbit_job(stream: Stream) -> Callable[[], None]:
    """One against all, with all pairs up to 40 columns. Writing its lines is not counted."""
    from vowpalwabbit import Workspace

    codes, classes = pd.factorize(stream.y)
    cells = [
        f"c{i}:" + ((column - column.mean()) / (column.std() or 1)).fillna(0).round(5).astype(str)
        if column.dtype.kind in "iuf"
        else f"c{i}=" + pd.Series(pd.factorize(column)[0]).astype(str)
        for i, (_, column) in enumerate(stream.X.items())
    ]
    lines = ["|a " + " ".join(row) for row in zip(*cells, strict=True)]
    pairs = " -q aa" * (len(cells) <= 40)
    flags = f"--oaa {max(len(classes), 2)} --probabilities --loss_function logistic --quiet{pairs}"

    def run() -> None:
        model = Workspace(flags)
        for line, code in zip(lines, codes.tolist(), strict=True):
            model.predict(line)
            model.learn(f"{code + 1} {line}")

    return run


def ten() -> None:
    names = [TEN[0]] if QUICK else [*TEN, *LOGS]
    jobs = {"adaptive": own_job} | ({} if QUICK else {"Vowpal Wabbit": wabbit_job})
    streams = (shortened(stream_of(name)) for name in names)
    table = pd.DataFrame(
        [least_seconds({name: job(stream) for name, job in jobs.items()}, ROUNDS) for stream in streams],
        names,
    )
    if RELEASE:
        table["other version"] = in_child("stream_seconds", names, folder=RELEASE)
    total = table[: len(TEN)].sum()
    table.loc["**adaptive over this, geometric mean**"] = np.exp(
        np.log(table.rdiv(table["adaptive"], axis=0)).mean()
    )
    table.loc["**total of the ten streams**"] = total
    print_table(["CPU seconds", *table], table.round(2).itertuples())


def beside_the_forest() -> Iterator[list[str]]:
    stream, model = shortened(real_stream("covertype")), warm(adaptive)
    ours = cpu_seconds(lambda: model.predict_then_learn_many(stream.X, stream.y))[0]
    theirs = cpu_seconds(lambda: row_loop(rivers(stream), stream))[0]
    yield [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}"]


def drawn_words(n_rows: int) -> tuple[list[dict[str, int]], list[int]]:
    """30 distinct words a row from 20,000, by Zipf's law, with each word's share varied by class."""
    random = np.random.default_rng(0)
    shares = np.exp(random.normal(0, 0.5, (4, 20_000))) / np.arange(1, 20_001)
    bounds, labels = (
        np.cumsum(shares / shares.sum(axis=1, keepdims=True), axis=1),
        random.integers(0, 4, n_rows),
    )
    drawn = (dict.fromkeys(np.searchsorted(bounds[label], random.random(80)).tolist()) for label in labels)
    return [{f"w{word}": 1 for word in list(row)[:30]} for row in drawn], labels.tolist()


def tweets(n_rows: int) -> tuple[list[dict[str, int]], list[Any]]:
    X, y = load("streams", "airline-tweets")
    has_word = X.filter(like="w_")[:n_rows] == "1"
    return [dict.fromkeys(has_word.columns[row], 1) for row in has_word.to_numpy(bool)], y[:n_rows].tolist()


def words() -> Iterator[list[str]]:
    kinds = {
        "River's MultinomialNB": naive_bayes.MultinomialNB,
        "naive Bayes": lambda: warm(lambda: sb.NaiveBayesClassifier(missing="informative")),
        "adaptive": lambda: warm(adaptive),
    }
    for source in drawn_words, tweets:
        rows, labels = source(200 if QUICK else 20_000)
        for name, kind in kinds.items():
            model, answers, start = kind(), [], time.process_time()
            for x, y in zip(rows, labels, strict=True):
                answers.append(model.predict_proba_one(x))
                model.learn_one(x, y)
            seconds = time.process_time() - start
            accuracy, loss = quality(pd.DataFrame(answers).fillna(0), pd.Series(labels))
            yield [
                source.__name__.replace("_", " "),
                name,
                f"{accuracy:.1f}",
                f"{loss:.3f}",
                f"{seconds:.1f}",
            ]


def wide_table(n_rows: int, n_columns: int, n_classes: int) -> tuple[pd.DataFrame, pd.Series]:
    random = np.random.default_rng(0)
    y = random.integers(0, n_classes, n_rows)
    X = random.normal(size=(n_rows, n_columns))
    X[:, :10] += random.normal(size=(n_classes, min(n_columns, 10)))[y]
    return pd.DataFrame(X), pd.Series(y)


def wide_cost(kind: str, n_rows: int, n_columns: int, n_classes: int) -> tuple[float, float]:
    """CPU seconds, and the process's growth in MiB."""
    (X, y), model = wide_table(n_rows, n_columns, n_classes), warm(KINDS[kind])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    learn, start = (
        model.predict_then_learn_many if kind == "adaptive" else model.learn_many,
        time.process_time(),
    )
    for first in range(0, n_rows, 1000):
        learn(X[first : first + 1000], y[first : first + 1000])
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def wide() -> Iterator[list[object]]:
    cases = [("adaptive", 5000, *shape) for shape in ((50, 2), (500, 2), (10, 100), (10, 1000))]
    for case in [("kDB", 50, 10, 2)] if QUICK else [*cases, ("kDB", 1000, 400, 2), ("AODE", 1000, 400, 2)]:
        seconds, grown = wide_cost(*case) if QUICK else in_child("wide_cost", *case)
        yield [*case, f"{seconds:.2f}", f"{grown:.0f}"]


def row_costs(kind: str) -> list[float]:
    """Microseconds to predict and learn a full row, one that lacks a key, and one with a dozen words too."""
    random, n_rows = np.random.default_rng(0), 300 if QUICK else 20_000
    labels = random.integers(0, 2, n_rows)
    numbers = pd.DataFrame(random.normal(size=(n_rows, 10)) + labels[:, None] / 2).add_prefix("x")
    full = pd.concat(
        [numbers.iloc[:, :5], (numbers.iloc[:, 5:] > 0).replace({True: "a", False: "b"})], axis=1
    )
    rows = full.to_dict("records")
    lacking = [{name: value for name, value in x.items() if name != f"x{i % 10}"} for i, x in enumerate(rows)]
    texts = [x | {"note": " ".join(f"w{w}" for w in random.zipf(1.3, 12) % 2000)} for x in rows]
    make = partial(sb.AdaptiveKDBClassifier, seed=0) if kind == "adaptive" else sb.KDBClassifier

    def loop(model: Any, own: list[dict[str, Any]]) -> None:
        for x, y in zip(own, labels.tolist(), strict=True):
            model.predict_proba_one(x)
            model.learn_one(x, y)

    warm(make)
    jobs = {
        "full": lambda: loop(make(), rows),
        "lacking": lambda: loop(make(), lacking),
        "text": lambda: loop(make(text_attributes=["note"]), texts),
    }
    return [1e6 * seconds / n_rows for seconds in least_seconds(jobs, 3).values()]


def odd_rows() -> Iterator[list[str]]:
    for kind in "adaptive", "kDB":
        versions = {kind: row_costs(kind)}
        if RELEASE:
            versions[f"{kind}, other version"] = in_child("row_costs", kind, folder=RELEASE)
        for name, (full, lacking, text) in versions.items():
            yield [name, f"{full:.1f}", f"{lacking / full:.2f}", f"{text / full:.2f}"]


def predicting_seconds(kind: str, n_columns: int, n_classes: int) -> float:
    """For 2,000 rows, after 5,000 are learned."""
    X, y = wide_table(300 if QUICK else 7000, n_columns, n_classes)
    model, n_learned = warm(KINDS[kind]), len(X) * 5 // 7
    model.learn_many(X[:n_learned], y[:n_learned])
    return least_seconds({kind: lambda: model.predict_proba_many(X[n_learned:])}, 4, enough=2)[kind]


def scaling() -> Iterator[list[str]]:
    for kind in "adaptive", "kDB":
        shapes = (
            [(10, 2), (10, 20), (2, 2), (20, 2)] if QUICK else [(10, 100), (10, 1000), (200, 2), (2000, 2)]
        )
        few, many, narrow, broad = (predicting_seconds(kind, *shape) for shape in shapes)
        yield [kind, f"{many / few:.1f}", f"{broad / narrow:.1f}"]


def call_times(kind: str) -> list[float]:
    """p50, p99, p99.9 and the maximum of a row's two calls, in CPU milliseconds; then p99.9 in medians."""
    stream, times = shortened(real_stream("covertype")), []
    model = warm(adaptive if kind == "adaptive" else sb.KDBClassifier)
    for x, y in zip(stream.X.to_dict("records"), stream.y.tolist(), strict=True):
        start = time.thread_time()
        model.predict_proba_one(x)
        model.learn_one(x, y)
        times.append(time.thread_time() - start)
    ms = (1000 * np.percentile(times, [50, 99, 99.9, 100])).tolist()
    return [*ms, ms[2] / ms[0]]


def pauses() -> Iterator[list[str]]:
    for kind in "adaptive", "kDB":
        yield [kind, *(f"{ms:.3g}" for ms in call_times(kind))]
        if RELEASE:
            yield [
                f"{kind}, other version",
                *(f"{ms:.3g}" for ms in in_child("call_times", kind, folder=RELEASE)),
            ]


def main() -> None:
    warnings.simplefilter("ignore")
    if "--call" in sys.argv:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](*arguments)))
        return
    known = ["ten", "forest", "words", "wide", "rows", "scaling", "pauses"]
    parts = [word for word in sys.argv if word in known] or known
    if "ten" in parts:
        ten()
    if "forest" in parts:
        print_table(["adaptive, CPU seconds on covertype", "River's forest", "ratio"], beside_the_forest())
    if "words" in parts:
        print_table(["stream", "model", "accuracy", "log loss", "CPU seconds"], words())
    if "wide" in parts:
        print_table(["model", "rows", "columns", "classes", "CPU seconds", "growth, MiB"], wide())
    if "rows" in parts:
        print_table(
            ["model", "a full row, µs", "with an absent key, ratio", "with a text, ratio"], odd_rows()
        )
    if "scaling" in parts:
        print_table(["predicting", "1,000 classes over 100", "2,000 columns over 200"], scaling())
    if "pauses" in parts:
        print_table(["milliseconds a row", "p50", "p99", "p99.9", "maximum", "p99.9 over p50"], pauses())


if __name__ == "__main__":
    main()
