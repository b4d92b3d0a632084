"""Pickens, table 4: belief networks on the Wisconsin breast cancer data, over many 80/20 splits.

python -m benchmarks.papers.wisconsin [--quick]
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn import base, metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streambnc as sb
from benchmarks.common import load, print_table
from benchmarks.papers.setting import options

MODELS = {
    "hill climbing, Bayesian": sb.BayesianNetworkClassifier("hill_climb", smoothing="laplace"),
    "PC, maximum likelihood": sb.BayesianNetworkClassifier("pc", smoothing="mle"),
    "naive Bayes": sb.NaiveBayesClassifier(smoothing="laplace"),
    "Gaussian naive Bayes (scikit-learn)": GaussianNB(),
    "logistic regression (scikit-learn)": GridSearchCV(LogisticRegression(), {"C": [0.1, 1, 10]}, cv=3),
    "random forest (scikit-learn)": RandomForestClassifier(random_state=0),
    "PC, back-off": sb.BayesianNetworkClassifier("pc"),
    "selective kDB": sb.SelectiveKDBClassifier(),
    "selective A2DE": sb.SelectiveAnDEClassifier(),
    "k-dependence forest": sb.KDependenceForestClassifier(),
}
METRICS = (metrics.accuracy_score, metrics.precision_score, metrics.f1_score)


def predict(model: Any, X: pd.DataFrame, y: pd.Series, test: pd.DataFrame) -> np.ndarray:
    if isinstance(model, base.BaseEstimator):
        return make_pipeline(SimpleImputer(), StandardScaler(), base.clone(model)).fit(X, y).predict(test)
    model = model.clone()
    model.learn_many(X, y)
    model.restructure()
    return model.predict_many(test).to_numpy(bool)


def main() -> None:
    chosen = options(__doc__, splits=(20, 1))
    X, labels = load("uci", "breast-cancer-wisconsin")
    # Precision and F1 are those of the rarer class, the malignant one.
    y = labels == labels.value_counts().idxmin()
    splits = list(ShuffleSplit(chosen.splits, test_size=0.2, random_state=0).split(X))

    def measure(name: str) -> list[str]:
        scores = []
        for learned, tested in splits:
            predicted = predict(MODELS[name], X.iloc[learned], y.iloc[learned], X.iloc[tested])
            scores.append([metric(y.iloc[tested], predicted) for metric in METRICS])
        return [
            name,
            *(f"{np.mean(column):.3f} ± {np.std(column):.3f}" for column in zip(*scores, strict=True)),
        ]

    print_table(["mean ± deviation of a split", "accuracy", "precision", "F1"], map(measure, MODELS))


if __name__ == "__main__":
    main()
