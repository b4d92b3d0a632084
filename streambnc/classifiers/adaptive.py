from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

from streambnc.classifiers.base import NetworkClassifier, StructureFunction
from streambnc.engine.settings import Settings
from streambnc.scoring.weighted import WeightedScorer
from streambnc.structure.varied_kdb import varied_kdbs

_RECENT_HALF_LIVES = (500.0, 20.0)
_RECENT_BACKOFF = 4.0
# Each member's number of bins, as a multiple of n_bins: 8, 3, 5 and 14 by default.
_GRID_SCALES = (1, 3 / 8, 5 / 8, 14 / 8)
_GRACE_PERIOD = 20_000


@dataclass(eq=False, repr=False)
class AdaptiveKDBClassifier(NetworkClassifier):
    """A small kDB ensemble whose tables are weighted by how much they help, and which follows drift.

    The members differ in feature order and in bins. Shallow tables are also kept at two fast rates of
    forgetting. A class's score is a weighted sum of log ratios, one for each table and rate, and each
    row moves the weights a step before it is counted. So this is a conditional model: it gives the class
    given the features, and `to_pgmpy(plain=True)` gives the unweighted networks behind it.

    Parameters
    ----------
    seed
        Fixes the members' feature orders and their draws of parents.
    k
        The most feature parents that a feature has.
    n_models
        The number of members. See `NetworkClassifier` for the other keywords; `half_life` and `window`
        apply to the tables that otherwise never forget.

    Examples
    --------
    >>> model = AdaptiveKDBClassifier(seed=0)
    >>> for i in range(3000):
    ...     model.learn_one({"switch": i % 2}, i % 2 == (i < 2800))
    >>> model.predict_one({"switch": 0})
    True

    """

    seed: int | None = None
    _: KW_ONLY
    k: int = 3
    n_models: int = 4

    def _grids(self) -> list[int]:
        scales = (_GRID_SCALES[member % len(_GRID_SCALES)] for member in range(self.n_models))
        return [max(2, round(self.n_bins * scale)) for scale in scales]

    def _structure_function(self) -> StructureFunction:
        return partial(varied_kdbs, k=self.k, grids=self._grids(), seed=self._seed)

    def _settings(self) -> Settings:
        settings = super()._settings()
        horizon = self.window or settings.half_lives[0]
        return replace(
            settings,
            rules=settings.rules._replace(recent_backoff=_RECENT_BACKOFF),
            scorer=WeightedScorer(),
            is_light=False,
            # A rate that is not well below the horizon would add nothing, or recall what should be gone.
            half_lives=(*settings.half_lives, *(h for h in _RECENT_HALF_LIVES if 4 * h < horizon)),
            grids=tuple(sorted(set(self._grids()))),
            grace_period=self.grace_period or min(settings.grace_period, _GRACE_PERIOD),
        )
