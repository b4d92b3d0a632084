from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.structure.forest import k_dependence_forest


@dataclass(eq=False, repr=False)
class KDependenceForestClassifier(StructureLearner):
    """An ensemble with a kDB for each feature, which comes first in it.

    The others follow by how much the class and the features already placed tell about them. The members'
    posteriors are averaged, and tables that several need are counted once.

    Parameters
    ----------
    k
        The most feature parents that a feature has. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = KDependenceForestClassifier(k=1)
    >>> model.learn_one({"a": 0, "b": 1}, "yes")
    >>> [member.structure for member in model.members]
    [{'a': (), 'b': ('a',)}, {'b': (), 'a': ('b',)}]

    References
    ----------
    Duan and Wang (2017). K-dependence Bayesian classifier ensemble.

    """

    k: int = 2

    def _structure_function(self) -> StructureFunction:
        return partial(k_dependence_forest, k=self.k)
