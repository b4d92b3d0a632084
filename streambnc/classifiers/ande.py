from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from streambnc.classifiers.base import NetworkClassifier, StructureFunction
from streambnc.engine import COMBINERS, Settings
from streambnc.structure.ande import ande


@dataclass(eq=False, repr=False)
class AnDEClassifier(NetworkClassifier):
    """Averaged n-dependence estimators: a member for each set of `n` features as parents of all others.

    A member abstains on a row that lacks one of its superparents, and naive Bayes answers if all do.

    Parameters
    ----------
    n
        The number of superparents: 0 is naive Bayes, and 1 is AODE.
    combine
        "joint" sums the members' joint probabilities, "mean" averages their posteriors, and "vote" gives
        each class its share of their votes. See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = AnDEClassifier(n=1)
    >>> model.learn_one({"a": 0, "b": 1}, "yes")
    >>> [member.structure for member in model.members]
    [{'a': (), 'b': ('a',)}, {'b': (), 'a': ('b',)}]

    References
    ----------
    Webb, Boughton, Zheng, Ting and Salem (2012). Learning by extrapolation from marginal to
    full-multivariate probability distributions.

    """

    n: int = 1
    combine: str = "joint"

    def _structure_function(self) -> StructureFunction:
        return partial(ande, n=self.n)

    def _settings(self) -> Settings:
        settings = super()._settings()
        return replace(
            settings, rules=settings.rules._replace(combine=COMBINERS.index(self.combine)), uses_pairs=False
        )
