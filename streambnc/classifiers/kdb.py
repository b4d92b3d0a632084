from __future__ import annotations

from dataclasses import dataclass, replace

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.engine import Settings
from streambnc.structure.kdb import kdb


@dataclass(eq=False, repr=False)
class KDBClassifier(StructureLearner):
    """The k-dependence classifier.

    Features are ordered by their information about the class, and each takes as parents the `k` earlier
    ones on which it depends most, given the class.

    Parameters
    ----------
    k
        The most feature parents that a feature has. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = KDBClassifier(k=2)
    >>> for i in range(400):
    ...     x = {"a": i % 2, "b": i // 2 % 2, "c": i // 4 % 2}
    ...     model.learn_one(x, sum(x.values()) % 2 == 0)
    >>> model.predict_one({"a": 1, "b": 0, "c": 1})
    True

    References
    ----------
    Sahami (1996). Learning limited dependence Bayesian classifiers.

    """

    k: int = 2

    def _structure_function(self) -> StructureFunction:
        k = self.k
        return lambda stats: [kdb(stats, k)]

    def _settings(self) -> Settings:
        return replace(super()._settings(), uses_pairs=self.k > 0)
