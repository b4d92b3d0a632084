from __future__ import annotations

from dataclasses import dataclass, replace

from streambnc.classifiers.base import NetworkClassifier, StructureFunction
from streambnc.engine import Settings
from streambnc.structure.naive import naive_bayes


@dataclass(eq=False, repr=False)
class NaiveBayesClassifier(NetworkClassifier):
    """Naive Bayes: each feature depends on the class alone.

    It takes only the keywords that all classifiers share; see `NetworkClassifier`.

    Examples
    --------
    >>> model = NaiveBayesClassifier()
    >>> model.learn_one({"sky": "grey"}, "rain")
    >>> model.learn_one({"sky": "blue"}, "dry")
    >>> model.predict_one({"sky": "grey"})
    'rain'

    """

    def _structure_function(self) -> StructureFunction:
        return naive_bayes

    def _settings(self) -> Settings:
        return replace(super()._settings(), uses_pairs=False)
