from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.engine import Settings
from streambnc.structure.selective_kdb import selective_kdb


@dataclass(eq=False, repr=False)
class SelectiveKDBClassifier(StructureLearner):
    """A kDB that chooses its own depth, and how many of the most informative features to keep.

    Each row is scored by every such sub-model before it is learned, and the simplest whose recent squared
    error is within 0.5% of the least answers. `structure` shows that one.

    Parameters
    ----------
    k
        The greatest depth on offer. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> import random
    >>> rng, model = random.Random(0), SelectiveKDBClassifier(k=3)
    >>> for _ in range(3000):
    ...     x = {name: rng.random() < 0.3 for name in "abcd"}
    ...     model.learn_one(x, (x["a"] != x["b"]) == (rng.random() < 0.9))
    >>> sorted(model.structure), max(map(len, model.structure.values()))
    (['a', 'b'], 1)

    References
    ----------
    Martínez, Webb, Chen and Zaidi (2016). Scalable learning of Bayesian network classifiers.

    """

    k: int = 5

    def _structure_function(self) -> StructureFunction:
        return partial(selective_kdb, k=self.k)

    def _settings(self) -> Settings:
        return replace(super()._settings(), uses_pairs=self.k > 0)
