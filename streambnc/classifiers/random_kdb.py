from __future__ import annotations

from dataclasses import dataclass

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.structure.random_kdb import random_kdb


@dataclass(eq=False, repr=False)
class RandomKDBClassifier(StructureLearner):
    """An ensemble of kDBs, each choosing parents among a random share of the candidates.

    The members' posteriors are averaged. Tables that several members need are counted once.

    Parameters
    ----------
    k
        The most feature parents that a feature has.
    n_models
        The number of members.
    parent_fraction
        The share of a feature's candidate parents that a member draws (the paper's alpha). It is rounded
        up, and is at least `k`.
    seed
        Fixes the draws. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = RandomKDBClassifier(k=1, n_models=3, seed=1)
    >>> model.learn_one({"a": 1, "b": "x"}, "yes")
    >>> len(model.members)
    3

    References
    ----------
    Arias, Gámez and Puerta (2018). Bayesian network classifiers under the ensemble perspective.

    """

    k: int = 2
    n_models: int = 10
    parent_fraction: float = 0.8
    seed: int | None = None

    def _structure_function(self) -> StructureFunction:
        k, fraction, seed, members = self.k, self.parent_fraction, self._seed, range(self.n_models)
        return lambda stats: [random_kdb(stats, k, fraction, seed, member) for member in members]
