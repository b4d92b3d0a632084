from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from streambnc.classifiers.base import NetworkClassifier, StructureFunction
from streambnc.engine.settings import Settings
from streambnc.scoring.plan import BY_WEIGHTS
from streambnc.structure.varied_kdb import varied_kdbs

TUNE = dict(
    k=3,
    grids=(8, 3, 5, 14),
    fraction=0.8,
    rates=(500.0, 20.0),
    backoff=3.5,
    recent=3.5,
    shared=0.04,
    own=0.0,
    a=0.0,
    b=0.0,
    c=0.0,
    grace=20000,
)


@dataclass(eq=False, repr=False)
class AdaptiveKDBClassifier(NetworkClassifier):
    """Adaptive."""

    seed: int | None = None

    def _structure_function(self) -> StructureFunction:
        return partial(
            varied_kdbs, k=TUNE["k"], grids=TUNE["grids"], parent_fraction=TUNE["fraction"], seed=self._seed
        )

    def _settings(self) -> Settings:
        settings = super()._settings()
        T = TUNE
        rules = settings.rules._replace(
            combine=BY_WEIGHTS,
            backoff=float(T["backoff"]),
            recent_backoff=float(T["recent"]),
            shared_step=float(T["shared"]),
            class_step=float(T["own"]),
            a=float(T["a"]),
            b=float(T["b"]),
            c=float(T["c"]),
        )
        return replace(
            settings,
            rules=rules,
            half_lives=settings.half_lives + tuple(map(float, T["rates"])),
            grids=tuple(sorted(set(T["grids"]))),
            is_textbook=False,
            grace_period=self.grace_period or T["grace"],
        )
