from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

from streambnc.classifiers.base import StructureFunction, StructureLearner
from streambnc.classifiers.parameters import LIMITS, Limit, optional, whole
from streambnc.engine import Settings
from streambnc.scoring.adaptive.scorer import AdaptiveScorer, Options
from streambnc.structure.naive import naive_bayes

# Every table is also kept at the first of these half-lives, and shallow ones at all.
_RECENT_HALF_LIVES = (4000.0, 250.0, 12.0)
# Beside the main bins, numbers are seen through a coarse and a fine grid of these multiples of n_bins.
_GRID_SCALES = (3 / 8, 5)
_GRACE_PERIOD, _BIN_PERIOD = 4000, 16_384


@dataclass(eq=False, repr=False)
class AdaptiveKDBClassifier(StructureLearner):
    """Families of kDBs, chosen and weighted for the loss that they remove. Safe for late labels.

    A class's score is a weighted sum of log ratios, one for each table and rate of forgetting. The model
    trusts the latest labels only as far as they have been worth it at the time of its own predictions, and
    otherwise only what holds in any order of the rows. It is a conditional model: it gives the class given
    the features, and `to_pgmpy(plain=True)` gives the first of the unweighted networks behind it.

    Parameters
    ----------
    seed
        Fixes its draws of rows and of tables to try. It has no effect while it fits all rows at once.
    label_delay
        None finds out how late labels are: it remembers a sample of its predictions, and learns from each
        when its row's label comes. A number states how many other labels come in between, for a learner that
        never sees the predictions; 0 says that they are prompt. With a number, predicting changes nothing.
    k
        The most feature parents that a feature has.
    n_models
        The number of members that show its strongest families. See `NetworkClassifier` for the other
        keywords; `half_life` and `window` apply to the tables that otherwise never forget.

    Examples
    --------
    >>> model = AdaptiveKDBClassifier(seed=0)
    >>> for i in range(3000):
    ...     guess = model.predict_one({"switch": i % 2})
    ...     model.learn_one({"switch": i % 2}, i % 2 == (i < 2800))
    >>> model.predict_one({"switch": 0})
    True

    """

    seed: int | None = None
    label_delay: int | None = None
    _: KW_ONLY
    k: int = 3
    n_models: int = 4
    missing: str = "informative"

    _limits: ClassVar[dict[str, Limit]] = LIMITS | {"label_delay": optional(whole(0, 2**53))}

    def draw(self, member: int | None = None) -> Any:
        """A picture of the whole model: what carries its decisions, and how. Or of one member's network."""
        from streambnc.report.overview import draw

        schema = self._engine.current().schema
        if member is None and (schema.features or schema.words.codes):
            return draw(self._overview())
        return super().draw(0 if member is None else member)

    def _structure_function(self) -> StructureFunction:
        """Never called: the scorer chooses the networks itself."""
        return naive_bayes

    def _settings(self) -> Settings:
        settings = super()._settings()
        # A rate that is not well below the horizon would add nothing, or recall what should be gone.
        recent = [h for h in _RECENT_HALF_LIVES if 4 * h < (self.window or settings.half_lives[0])]
        grids = [n for scale in _GRID_SCALES if (n := max(2, round(self.n_bins * scale))) != self.n_bins]
        options = Options(
            label_delay=-1 if self.label_delay is None else int(self.label_delay),
            seed=self._seed % 2**62,
            k=int(self.k),
            n_members=int(self.n_models),
            grids=tuple(grids),
            max_bytes=settings.max_bytes,
            # Not if the user's period, or a short memory, calls for them.
            skips_checks=not self.grace_period and settings.grace_period >= 3 * _GRACE_PERIOD,
        )
        return replace(
            settings,
            scorer=AdaptiveScorer(options),
            rules=settings.rules._replace(backoff_a_state=0.0),  # its plain networks only answer queries
            uses_bulk_kernels=False,
            defers_numbers=not self.window,
            kernels=("gains", "corrections", "contributions"),
            uses_pairs=False,
            half_lives=(*settings.half_lives, *recent),
            n_deep_rates=1 + (_RECENT_HALF_LIVES[0] in recent),
            grids=tuple(grids),
            finds_codes=True,
            bin_period=min(settings.grace_period, _BIN_PERIOD),
            grace_period=self.grace_period or min(settings.grace_period, _GRACE_PERIOD),
        )
