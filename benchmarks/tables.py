"""AdaptiveKDBClassifier on short tables, beside a tuned logistic regression and a random forest.

python benchmarks/tables.py [errors] [numeric] [tail] [seeds] [--quick]

Most constants were chosen on every other table by name, starting with the first. The rest are held out.
"""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from common import load, manifest, print_table, quality
from scipy.stats import gmean
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

import streambnc as sb

QUICK = "--quick" in sys.argv
TAIL_RULES = ((0.01, 0.9), False), ((0.002, 0.95), False), ((0.02, 0.6), False), ((0.01, 0.9), True)
Learner = Callable[[pd.DataFrame, pd.Series, pd.DataFrame], pd.DataFrame]


def table(name: str) -> tuple[pd.DataFrame, pd.Series]:
    X, y = load("uci", name)
    rows = np.random.default_rng(0).permutation(len(X))[:5000]
    return X.iloc[rows], y.iloc[rows]


def ours(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    model = sb.AdaptiveKDBClassifier(seed=seed)
    model.learn_many(X, y)
    return model.predict_proba_many(new)


def coded(X: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Numbers are standardised, with the mean in their gaps, and categories are one-hot."""
    both, numbers = pd.concat([X, new]), X.select_dtypes("number").dropna(axis=1, how="all").columns
    if len(numbers):
        both[numbers] = StandardScaler().fit(X[numbers]).transform(both[numbers])
    cells = np.nan_to_num(pd.get_dummies(both).to_numpy(float))
    return cells[: len(X)], cells[len(X) :]


def regression(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> pd.DataFrame:
    def answers(model: LogisticRegression, cells: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(model.predict_proba(cells), columns=model.classes_)

    search = GridSearchCV(
        LogisticRegression(max_iter=200),
        {"C": np.logspace(-2, 2, 5)},
        scoring=lambda model, cells, labels: -quality(answers(model, cells), labels)[1],
        cv=KFold(3),
    )
    cells, new_cells = coded(X, new)
    with warnings.catch_warnings(action="ignore"):
        return answers(search.fit(cells, y).best_estimator_, new_cells)


def forest(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> pd.DataFrame:
    cells, new_cells = coded(X, new)
    model = RandomForestClassifier(200, random_state=0).fit(cells, y)
    return pd.DataFrame(model.predict_proba(new_cells), columns=model.classes_)


def constant(X: pd.DataFrame, y: pd.Series, new: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame([y.value_counts(normalize=True)] * len(new))


def folds(X: pd.DataFrame, y: pd.Series) -> Iterator[tuple[pd.DataFrame, pd.Series, pd.DataFrame, pd.Series]]:
    for train, test in KFold(3).split(X):
        yield X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]


def scores(learner: Learner, X: pd.DataFrame, y: pd.Series) -> tuple[float, float]:
    """Error and log loss."""
    accuracy, loss = np.mean([quality(learner(*fold[:3]), fold[3]) for fold in folds(X, y)], axis=0)
    return 1 - accuracy / 100, loss


def is_numeric(X: pd.DataFrame) -> bool:
    return 2 * X.select_dtypes("number").shape[1] > X.shape[1]


def tail_rule(rates: tuple[float, float], is_within: bool, n_rows: int) -> Iterator[float]:
    """Log losses where the class has the second rate above a number's 99.6th percentile; or in one group."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.lognormal(size=(4 * n_rows, 4)), columns=list("abcd"))
    X["group"] = random.choice(list("xyz"), len(X))
    holds = (X["a"] > X["a"].quantile(0.996)) & ((X["group"] == "x") | (not is_within))
    chances = np.where(holds, rates[1], rates[0])
    y = pd.Series(random.random(len(X)) < chances)
    yield quality(pd.DataFrame({False: 1 - chances, True: chances})[n_rows:], y[n_rows:])[1]
    for model in sb.AdaptiveKDBClassifier(seed=0), sb.KDBClassifier(), sb.NaiveBayesClassifier():
        model.learn_many(X[:n_rows], y[:n_rows])
        yield quality(model.predict_proba_many(X[n_rows:]), y[n_rows:])[1]
    yield quality(constant(X, y[:n_rows], X[n_rows:]), y[n_rows:])[1]


def by_half(title: str, header: list[str], results: dict[str, list[float]], mean: Callable) -> None:
    names = sorted(manifest("uci"))
    rows = [[name, *(f"{figure:.3f}" for figure in figures)] for name, figures in results.items()]
    for part, chosen in ("chosen on", names[::2]), ("held out", names[1::2]), ("all", names):
        if figures := [results[name] for name in chosen if name in results]:
            rows.append([f"**{part}**, {len(figures)}", *(f"{each:.4f}" for each in mean(figures, axis=0))])
    print_table([title, *header], rows)


def differences(X: pd.DataFrame, y: pd.Series) -> list[float]:
    """The shares of held-out rows on which some class's probability moves by more than 0.1."""
    train, labels, new, _ = next(folds(X, y))
    first = ours(train, labels, new, seed=1)
    others = ours(train, labels, new, seed=2), ours(train[::-1], labels[::-1], new, seed=1)
    return [((first - other).abs().max(axis=1) > 0.1).mean() for other in others]


def main() -> None:
    parts = [word for word in sys.argv[1:] if word[0] != "-"] or ["errors", "numeric", "tail", "seeds"]
    tables = {name: table(name) for name in (["iris", "haberman"] if QUICK else sorted(manifest("uci")))}
    own = functools.cache(lambda name: scores(ours, *tables[name]))
    if "errors" in parts:
        errors = {name: [own(name)[0], scores(constant, *each)[0]] for name, each in tables.items()}
        by_half("error", ["adaptive", "constant"], errors, np.mean)
    if "numeric" in parts:
        losses = {}
        for name, (X, y) in tables.items():
            if is_numeric(X):
                peers = [scores(peer, X, y)[1] for peer in (regression, forest, constant)]
                losses[name] = [own(name)[1], *peers, own(name)[1] / min(peers[:2])]
        by_half(
            "log loss", ["adaptive", "regression", "forest", "constant", "over the better"], losses, gmean
        )
    if "tail" in parts:
        rows = []
        for rates, is_within in TAIL_RULES[: 1 if QUICK else None]:
            true, *others = tail_rule(rates, is_within, 3000 if QUICK else 60_000)
            title = f"{rates[0]:.1%} to {rates[1]:.0%}" + " in one group" * is_within
            rows.append([title, f"{true:.4f}", *(f"{each / true:.3f}" for each in others)])
        print_table(["rule", "true log loss", "adaptive, over that", "kDB", "naive Bayes", "constant"], rows)
    if "seeds" in parts:
        moved = {name: differences(X, y) for name, (X, y) in tables.items() if 300 <= len(X) <= 1000}
        by_half("rows that move", ["another seed", "the rows reversed"], moved, np.mean)


if __name__ == "__main__":
    main()
