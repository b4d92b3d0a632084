from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.structure.tan import tan


@dataclass(eq=False, repr=False)
class TANClassifier(StructureLearner):
    """Tree-augmented naive Bayes: the features form the tree that keeps most information given the class.

    Parameters
    ----------
    root
        The feature with no parent. With None, or until that feature is seen, the one that tells most about
        the class. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = TANClassifier(root="a")
    >>> for a in (0, 1):
    ...     for b in (0, 1):
    ...         model.learn_one({"a": a, "b": b}, a != b)
    >>> model.restructure()
    >>> model.structure
    {'a': (), 'b': ('a',)}

    References
    ----------
    Friedman, Geiger and Goldszmidt (1997). Bayesian network classifiers.

    """

    root: Hashable | None = None

    def _named_features(self) -> dict[Hashable, str]:
        return super()._named_features() | ({} if self.root is None else {self.root: "root"})

    def _structure_function(self) -> StructureFunction:
        root = self.root
        if any(child == root for _, child in self._edges("required_edges")):
            raise ValueError(f"the root {root!r} has no parent, but required_edges gives it one")
        return lambda stats: [tan(stats, root)]
