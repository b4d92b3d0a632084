"""The peer for late labels: LightGBM as its users tune it, and the history that a feature store gives it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

TREES = {"learning_rate": 0.08, "num_leaves": 24, "lambda_l2": 10, "max_bin": 63, "num_threads": 1}
TREES |= {"objective": "binary", "verbose": -1}
MOST_TREES, PATIENCE, HELD_OUT = 500, 20, 0.15
N_REFITS, FEWEST_MATURE = 16, 20_000
HALF_LIVES = {"hour": 3600, "day": 86_400, "month": 30 * 86_400}


def cached(name: str, answers: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """The peer takes most of the time, so its answers are kept in the folder STREAMBNC_CACHE, if set."""
    if not (folder := os.environ.get("STREAMBNC_CACHE")):
        return answers()
    if not (path := Path(folder, f"{name}.parquet")).exists():
        answers().to_parquet(path)
    return pd.read_parquet(path)


def boosted(
    X: pd.DataFrame, y: pd.Series, fits: Iterable[tuple[int, slice]], tuned_every: int = 1
) -> pd.DataFrame:
    """The answers of one fit after another. Each is on so many of the first rows, and answers for others.

    Early stopping on the latest of its rows chooses the number of trees, which are then fitted on all. That
    is done for the first few fits, and then for one in `tuned_every`.
    """
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category")).set_axis(
        range(X.shape[1]), axis=1
    )
    answers, n_trees = [], 0
    for number, (n_known, asked) in enumerate(fits):
        codes, classes = pd.factorize(y[:n_known])
        if len(classes) == 1:
            answers.append(pd.DataFrame(1.0, y.index[asked], classes))
            continue
        settings = TREES | (
            {"objective": "multiclass", "num_class": len(classes)} if len(classes) > 2 else {}
        )
        rows, split = lightgbm.Dataset(X[:n_known], codes, params=settings), int(n_known * (1 - HELD_OUT))
        if number % tuned_every == 0 or number < tuned_every or not n_trees:
            early, latest = rows.subset(range(split)), rows.subset(range(split, n_known))
            stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
            n_trees = lightgbm.train(
                settings, early, MOST_TREES, [latest], callbacks=[stopping]
            ).best_iteration
        said = np.asarray(lightgbm.train(settings, rows, n_trees).predict(X[asked], num_threads=1))
        answers.append(
            pd.DataFrame(said if said.ndim > 1 else np.c_[1 - said, said], y.index[asked], classes)
        )
    return pd.concat(answers).fillna(0)


def n_mature(log: pd.DataFrame) -> np.ndarray:
    """At each event, how many of the log's first rows all have their labels."""
    return log["labelled_at"].cummax().searchsorted(log["predicted_at"])


def first_scored(log: pd.DataFrame) -> int:
    return int(n_mature(log).searchsorted(min(FEWEST_MATURE, len(log) // 5)))


def refitted(log: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """The answers from `first_scored` on, of models that are fitted on whole cohorts."""
    known, bounds = n_mature(log), np.linspace(first_scored(log), len(log), N_REFITS + 1).astype(int)
    return boosted(X, log["class"], ((known[a], slice(a, b)) for a, b in itertools.pairwise(bounds)))


def with_history(log: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """Each id gives way to what was known of its entity when the event came. The log has two classes.

    A log with no ids gets the same for each of its categories.
    """
    at, labelled = (
        (log[c] - log["predicted_at"][0]).dt.total_seconds() for c in ("predicted_at", "labelled_at")
    )
    is_rare = (log["class"] == log["class"].value_counts().index[-1]).astype(float)
    ids, found = X.columns[X.columns.str.endswith("_id")], {}
    for name in ids if len(ids) else X.select_dtypes(exclude="number"):
        entity = pd.Series(pd.factorize(X[name])[0])
        gaps = found[name, "gap"] = at.groupby(entity).diff()
        for span, seconds in HALF_LIVES.items():
            found[name, span] = _faded_counts(entity, np.exp2(-gaps.fillna(0) / seconds))
        for column in X.select_dtypes("number"):
            usual = (X[column].groupby(entity).cumsum() - X[column]) / entity.groupby(entity).cumcount()
            found[name, column] = X[column] - usual.replace([np.inf, -np.inf], np.nan)

        labels = pd.DataFrame({"at": labelled, "entity": entity, "last": is_rare}).sort_values(
            "at", kind="stable"
        )
        own, rate = labels.groupby("entity")["last"], labels["last"].expanding().mean()
        labels["labels"] = own.cumcount() + 1
        labels["smoothed"] = (own.cumsum() + 10 * rate) / (labels["labels"] + 10)
        for n_labels in (2, 10):
            labels[f"latest {n_labels}"] = own.ewm(halflife=n_labels).mean().droplevel(0)
        events = pd.DataFrame({"at": at, "entity": entity})
        known = pd.merge_asof(events, labels, on="at", by="entity", allow_exact_matches=False)
        found |= {(name, column): known[column] for column in known.columns[2:]}
    return X.drop(columns=ids).assign(**{" ".join(name): column for name, column in found.items()})


def _faded_counts(entity: pd.Series, fading: pd.Series) -> np.ndarray:
    counts, held = np.zeros(len(entity)), [0.0] * (entity.max() + 2)
    for row, (code, factor) in enumerate(zip(entity.tolist(), fading.tolist(), strict=True)):
        counts[row] = count = held[code] * factor
        held[code] = count + 1
    return counts
