"""Everything that tells one classifier from another, as far as the engine knows."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streambnc._kernels.records import Rules
from streambnc.scoring.scorer import Scorer
from streambnc.structure.networks import NamedEdge, Network
from streambnc.structure.statistics import StructureStatistics


@dataclass(frozen=True)
class Settings:
    # The structure function. It lists the members first, and is called with no counts at the first row.
    derive: Callable[[StructureStatistics], list[Network]]
    rules: Rules
    nominal: tuple[Hashable, ...]
    n_bins: int
    # The longest gap between two checks of the structure, in rows.
    grace_period: int
    # Each table is kept at each of these, slowest first; infinity for no forgetting.
    half_lives: tuple[float, ...]
    window: int | None
    max_bytes: float
    replay_bytes: float
    scorer: Scorer
    drift_detector: Any = None
    # The labels that are allowed, or none if any is.
    classes: tuple[Hashable, ...] = ()
    # Among features. Each applies from the first check after both its ends are seen.
    required_edges: tuple[NamedEdge, ...] = ()
    forbidden_edges: tuple[NamedEdge, ...] = ()
    # By feature: the user's edges of bins, and the ranks of ordered categories.
    cuts: Mapping[Hashable, Sequence[float]] | None = None
    ranks: Mapping[Hashable, Mapping[Hashable, int]] | None = None
    # The shares that answers assume in place of the learned ones. They sum to 1.
    class_prior: Mapping[Hashable, float] | None = None
    # Columns that are read as their words, and whether a feature's absence is one of its states.
    text: tuple[Hashable, ...] = ()
    is_informative: bool = False
    # Tables over more than two variables are kept at only so many of the half-lives.
    n_deep_rates: int = 1
    # Whether `derive` reads the dependence between features.
    uses_pairs: bool = True
    # Further numbers of bins through which members may see a number.
    grids: tuple[int, ...] = ()
    # Whether numbers that look like codes get one more grid, which tells the common ones apart.
    finds_codes: bool = False
    # If set, a check looks at the bins only when the rows have doubled or passed a multiple of this.
    bin_period: int = 0
    # Whether rows cost so little that bytes, histograms and lookup tables repay their compiling.
    uses_bulk_kernels: bool = True
    # Whether, while the model is young, new numbers get their states at checks and not one by one.
    defers_numbers: bool = False
    # Further modules of `_kernels` that a check calls.
    kernels: tuple[str, ...] = ()
