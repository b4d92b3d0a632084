"""Bayesian network classifiers learned from streams, in one pass and fixed memory.

Names are imported on first use, so that the command line starts without numba.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from streambnc.errors import BudgetWarning, DataError, DataWarning, MergeError, ModelFileError, StreamBNCError

if TYPE_CHECKING:
    from streambnc import datasets, evaluation, export, report
    from streambnc.classifiers.adaptive import AdaptiveKDBClassifier
    from streambnc.classifiers.ande import AnDEClassifier
    from streambnc.classifiers.bayesian_network import BayesianNetworkClassifier
    from streambnc.classifiers.forest import KDependenceForestClassifier
    from streambnc.classifiers.kdb import KDBClassifier
    from streambnc.classifiers.loading import load
    from streambnc.classifiers.naive_bayes import NaiveBayesClassifier
    from streambnc.classifiers.random_kdb import RandomKDBClassifier
    from streambnc.classifiers.selective_ande import SelectiveAnDEClassifier
    from streambnc.classifiers.selective_kdb import SelectiveKDBClassifier
    from streambnc.classifiers.tan import TANClassifier

__version__ = "0.3.0"

__all__ = [
    "AdaptiveKDBClassifier",
    "AnDEClassifier",
    "BayesianNetworkClassifier",
    "BudgetWarning",
    "DataError",
    "DataWarning",
    "KDBClassifier",
    "KDependenceForestClassifier",
    "MergeError",
    "ModelFileError",
    "NaiveBayesClassifier",
    "RandomKDBClassifier",
    "SelectiveAnDEClassifier",
    "SelectiveKDBClassifier",
    "StreamBNCError",
    "TANClassifier",
    "datasets",
    "evaluation",
    "export",
    "load",
    "report",
]

_CLASSIFIER_MODULES = {
    "AdaptiveKDBClassifier": "adaptive",
    "AnDEClassifier": "ande",
    "BayesianNetworkClassifier": "bayesian_network",
    "KDBClassifier": "kdb",
    "KDependenceForestClassifier": "forest",
    "NaiveBayesClassifier": "naive_bayes",
    "RandomKDBClassifier": "random_kdb",
    "SelectiveAnDEClassifier": "selective_ande",
    "SelectiveKDBClassifier": "selective_kdb",
    "TANClassifier": "tan",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name in _CLASSIFIER_MODULES:
        return getattr(importlib.import_module(f"streambnc.classifiers.{_CLASSIFIER_MODULES[name]}"), name)
    if name in ("datasets", "evaluation", "export", "report"):
        return importlib.import_module(f"streambnc.{name}")
    raise AttributeError(f"module 'streambnc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
