"""How far reasons, what-ifs and the ranking of features can be trusted: the tables of docs/reasons.md."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import least_seconds, load, print_table

import streambnc as sb
from streambnc import protocol
from streambnc.engine.background import Background
from streambnc.errors import DataWarning
from streambnc.export import query

N_ROWS = 20_000
WITH_AN_ID = [
    ("uci", "adult"),
    ("uci", "mushroom"),
    ("uci", "german-credit"),
    ("streams", "bank-marketing"),
    ("streams", "airlines"),
    ("streams", "covertype"),
]


def learned(X: pd.DataFrame, y: pd.Series, seed: int = 0) -> Any:
    model = sb.AdaptiveKDBClassifier(seed=seed)
    model.learn_many(X[:N_ROWS], y[:N_ROWS])
    return model


def reasons(X: pd.DataFrame, y: pd.Series) -> Iterator[list[str]]:
    models, rows = [learned(X, y, seed) for seed in range(4)], X[N_ROWS:].dropna()[:200].to_dict("records")
    tops = [np.array([model.explain_one(row).reasons[0].feature for row in rows]) for model in models]
    shares = [np.mean(a == b) for a, b in itertools.combinations(tops, 2)]
    yield ["Two seeds give the same top reason, over six pairs", f"{min(shares):.1%} to {max(shares):.1%}"]
    (kdb := sb.KDBClassifier()).learn_many(X[:N_ROWS], y[:N_ROWS])
    for name, model in (("the default model", models[0]), ("kDB", kdb)):
        state, methods = protocol.engine_of(model).current(), [model.predict_proba_one, model.explain_one]
        work = {f: lambda f=f: all(map(f, rows)) for f in methods} | {"first": partial(Background, state, 0)}
        predicted, explained, first = least_seconds(work, rounds=10).values()
        times = f"{explained / predicted:.1f}; {round(first * len(rows) / predicted, -3):,.0f}"
        yield [f"`explain_one` of {name}, in predictions' time; and its first", times]


def single_what_ifs(X: pd.DataFrame, y: pd.Series) -> Iterator[list[str]]:
    model, errors = learned(X, y), []
    for name, column in X[:N_ROWS].items():
        groups = (y[:N_ROWS] == ">50K").groupby(column, dropna=False).agg(["mean", "size"])
        for value, share in groups["mean"][groups["size"] >= 400].items():
            errors.append(abs(query(model, "class", {name: value})[">50K"] - share))
    yield [
        f"Largest gap to the data, over the {len(errors)} values with 400 rows or more",
        f"{max(errors):.3f}",
    ]


def thin_what_ifs(X: pd.DataFrame, y: pd.Series) -> Iterator[list[str]]:
    """The model learns 3,000 rows, and all the others stand for the truth."""
    model, X, y = learned(X[:3000], y[:3000]), X[3000:], y[3000:]
    random, names, errors = np.random.default_rng(0), [name for name in X if X[name].nunique() < 20], []
    for row in X.dropna().sample(600, random_state=0).to_dict("records"):
        given = {
            name: row[name] for name in random.choice(names, random.integers(2, 6), replace=False).tolist()
        }
        labels = y[np.logical_and.reduce([X[name] == value for name, value in given.items()])]
        if 100 <= len(labels) <= 1500:
            answers = query(model, "class", given), query(model, "class", given, plain=True)
            errors.append([answer[">50K"] - np.mean(labels == ">50K") for answer in answers])
    own, plain = np.sqrt(np.mean(np.square(errors), axis=0))
    what = f"Root mean square error of {len(errors)} thin what-ifs; and of the plain network"
    yield [what, f"{own:.3f}; {plain:.3f}"]


def rank_of_an_id(folder: str, name: str) -> list[str]:
    X, y = load(folder, name)
    X = X[:N_ROWS]
    model = learned(X.assign(random_id=np.random.default_rng(0).integers(3000, size=len(X)).astype(str)), y)
    by_information = sorted(protocol.summary_of(model).features, key=lambda each: -each.information)
    ranked = protocol.overview_of(model).features
    place = [worth.names[0] for worth in ranked].index("random_id")
    old_place = [each.name for each in by_information].index("random_id")
    return [name, f"{place + 1} of {len(ranked)}", "yes" if ranked[place].is_id else "no", str(old_place + 1)]


def main() -> None:
    warnings.simplefilter("ignore", DataWarning)
    adult = load("uci", "adult")
    parts = (measure(*adult) for measure in (reasons, single_what_ifs, thin_what_ifs))
    print_table(["On Adult", ""], itertools.chain.from_iterable(parts))
    header = ["Data", "Rank of a random id", "Named as an id", "Its rank by mutual information"]
    print_table(header, itertools.starmap(rank_of_an_id, WITH_AN_ID))


if __name__ == "__main__":
    main()
