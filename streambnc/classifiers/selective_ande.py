from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.classifiers.parameters import EDGE_LISTS, LIMITS, Limit, one_of, optional
from streambnc.engine import BY_JOINT, Settings
from streambnc.structure.selective_ande import CRITERIA, selective_ande


@dataclass(eq=False, repr=False)
class SelectiveAnDEClassifier(StructureLearner):
    """AnDE with only the best sets of superparents, and only their tables, so that it fits wide data.

    Parameters
    ----------
    n
        The number of superparents in a set.
    n_models
        The number of sets to keep. None keeps up to 20, as `max_size` allows.
    criterion
        "error", "bias" and "variance" judge each set alone, on held-out rows of the replay buffer.
        "sample" adds the set that most helps the ensemble there, and with `n_models=None` also chooses
        how many. "mi" goes by mutual information, and "random" draws them.
    seed
        Fixes the draws of "random". See `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = SelectiveAnDEClassifier(n=2, n_models=1)
    >>> for i in range(400):
    ...     x = {name: i >> bit & 1 for bit, name in enumerate("abcde")}
    ...     model.learn_one(x, x["c"] ^ x["d"] ^ x["e"])
    >>> set(model.structure["a"]) < {"c", "d", "e"}
    True

    References
    ----------
    Arias, Gámez and Puerta (2018). Bayesian network classifiers under the ensemble perspective.

    """

    n: int = 2
    n_models: int | None = None
    criterion: str = "error"
    seed: int | None = None

    _limits: ClassVar[dict[str, Limit]] = LIMITS | {
        "n_models": optional(LIMITS["n_models"]),
        "criterion": one_of(*CRITERIA),
    }

    def _structure_function(self) -> StructureFunction:
        required, forbidden = ({parent for parent, _ in self._edges(name)} for name in EDGE_LISTS)
        for name in required & forbidden:
            raise ValueError(
                f"{name!r} has required and forbidden edges, but a superparent is every feature's parent"
            )
        return partial(
            selective_ande, n=self.n, n_models=self.n_models, criterion=self.criterion, seed=self._seed
        )

    def _settings(self) -> Settings:
        settings = super()._settings()
        return replace(
            settings,
            rules=settings.rules._replace(combine=BY_JOINT),
            uses_pairs=self.criterion == "mi",
            kernels=("held_out",),
        )
