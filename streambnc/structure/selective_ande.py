"""AnDE with only some of its members (Arias, Gámez and Puerta, 2018, sections 2.2 and 4.3)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streambnc.structure.ande import affordable, sets_by_rank, superparent_ensemble
from streambnc.structure.draws import name_hashes
from streambnc.structure.held_out import REPEATS, HeldOut
from streambnc.structure.networks import Network
from streambnc.structure.sampled_rows import Rows
from streambnc.structure.statistics import StructureStatistics

Superparents = tuple[int, ...]

CRITERIA = ("error", "bias", "variance", "sample", "mi", "random")
DEFAULT_MODELS = 20
_SAMPLE_ROWS, _FEWEST_ROWS = 4096, 256
# Probabilities worked out at one check, and those held at once; they set the number of candidates and rows.
_WORK, _HELD = 100_000_000, 2_000_000
_MOST_CANDIDATES = 128
# A member gives up its place only to a candidate that is better by this many standard errors.
_MARGIN = 2.0


def selective_ande(
    stats: StructureStatistics, n: int, n_models: int | None, criterion: str, seed: int
) -> list[Network]:
    """The `n_models` best sets of `n` superparents by `criterion`, as far as the budget holds them.

    Every set begins with the parents of the required edges, and none has that of a forbidden edge.
    """
    # The fallback comes last, and its order records the ranking.
    previous_ranking = stats.incumbent(max(len(stats.previous) - 1, 0)).order
    ranked = stats.ranked(previous_ranking, _information(stats) if criterion == "mi" else None)
    fixed = tuple(stats.parents_first(itertools.chain(*stats.required.values())))
    settled = {*fixed, *itertools.chain(*stats.forbidden.values())}
    # A scarce feature that tells nothing would only take a member's place, and blur the trials.
    tried = [f for f in ranked if f in fixed or not stats.is_scarce[f] or stats.relevance[f] > 0]
    free = [feature for feature in tried if feature not in settled]
    n = min(max(n - len(fixed), 0), len(free))
    n_sets = math.comb(len(free), n)
    n_wanted = min(n_models or DEFAULT_MODELS, n_sets)
    stops_early = criterion == "sample" and n_models is None
    if criterion == "mi" or (n_wanted == n_sets and not stops_early):
        sets = list(itertools.islice(sets_by_rank(free, n), n_wanted))
    elif criterion == "random":
        sets = _drawn(stats, free, n, n_wanted, seed)
    else:
        sets = _tried(stats, tried, fixed, free, n, n_wanted, criterion, stops_early)
    sets = [(*fixed, *chosen) for chosen in sets]
    # With no number asked for, fewer members are no cause for a warning.
    sets = affordable(replace(stats, notices=[]) if n_models is None else stats, sets)
    return superparent_ensemble(stats, ranked, sets)


def _information(stats: StructureStatistics) -> np.ndarray:
    """I(feature; class), plus the mean of I(child; feature | class) over the other features."""
    slots, features = stats.pair_slots, stats.features
    with_children = stats.pair_information[np.ix_(slots, slots[features])].sum(axis=1)
    return np.round(stats.relevance + with_children / max(len(features) - 1, 1), 10)


def _drawn(
    stats: StructureStatistics, ranked: list[int], n: int, n_wanted: int, seed: int
) -> list[Superparents]:
    names = [stats.names[feature] for feature in ranked]
    sets: dict[Superparents, None] = {}
    draws = itertools.count()
    while len(sets) < n_wanted:
        places = np.argsort(name_hashes(seed, next(draws), names))[:n]
        sets[tuple(ranked[place] for place in sorted(places))] = None
    return list(sets)


def _tried(
    stats: StructureStatistics,
    ranked: list[int],
    fixed: Superparents,
    free: list[int],
    n: int,
    n_wanted: int,
    criterion: str,
    stops_early: bool,
) -> list[Superparents]:
    """The best by their results on the replay buffer, of the members and the most relevant other sets."""
    n_classes = max(stats.n_classes, 1)
    work_for_each = _SAMPLE_ROWS * max(len(ranked), 1) * n_classes
    if criterion in ("bias", "variance"):
        work_for_each *= REPEATS
    n_candidates = max(2 * n_wanted, min(_WORK // work_for_each, _MOST_CANDIDATES))
    place = {feature: i for i, feature in enumerate(ranked)}
    members = [
        tuple(sorted(own, key=place.__getitem__))
        for network in stats.previous
        if len(own := set(network.superparents).intersection(free)) == n
    ]
    held = members if stats.is_guarded else []
    candidates = list(dict.fromkeys([*held, *itertools.islice(sets_by_rank(free, n), n_candidates)]))

    n_held_for_a_row = n_classes * (n_candidates if criterion == "sample" else REPEATS)
    n_rows = max(_FEWEST_ROWS, min(_SAMPLE_ROWS, _HELD // max(n_held_for_a_row, len(ranked))))
    rows = Rows.of(stats.sample(n_rows), ranked)
    if len(rows) < 2 or rows.sizes[0] < 2:
        return list(dict.fromkeys([*members, *candidates]))[:n_wanted]
    trial = HeldOut(rows)
    columns = [[1 + place[feature] for feature in (*fixed, *chosen)] for chosen in candidates]
    if criterion == "sample":
        chosen = _grown(trial, columns, n_wanted, len(held), stops_early)
    else:
        chosen = best_alone(trial, columns, criterion, len(held))[:n_wanted]
    return [candidates[i] for i in chosen]


def best_alone(
    trial: HeldOut, candidates: Sequence[Sequence[int]], criterion: str, n_held: int = 0
) -> list[int]:
    """The candidates' places, by rising error, bias or variance. The first `n_held` get the margin."""
    if criterion == "error":
        losses = np.array([trial.error(candidate) for candidate in candidates])
    else:
        part = ("bias", "variance").index(criterion)
        losses = np.array([trial.bias_and_variance(candidate)[part] for candidate in candidates])
    per_row = np.square(trial.shares).sum()
    held = losses[:n_held]
    held -= _MARGIN * np.sqrt((held * (1 - held) + per_row) * per_row)
    return np.argsort(np.round(losses, 10), kind="stable").tolist()


def _grown(
    trial: HeldOut, candidates: Sequence[Sequence[int]], n_wanted: int, n_held: int, stops_early: bool
) -> list[int]:
    """Add, one at a time, the candidate that leaves the ensemble with the least squared error."""
    joints = np.array([trial.log_joints(superparents) for superparents in [(), *candidates]])
    joints = np.exp(joints - joints.max(axis=(0, 2), keepdims=True))
    # Naive Bayes, scaled down so that it counts only where every member abstains.
    fallback, joints = joints[0] * 1e-100 + 1e-300, joints[1:]
    truth = np.eye(joints.shape[2])[trial.labels]

    def row_losses(summed: np.ndarray) -> np.ndarray:
        misses = summed / np.einsum("...c->...", summed)[..., None] - truth
        return np.einsum("...c,...c->...", misses, misses)

    chosen: list[int] = []
    losses, summed = [], fallback
    for _ in range(n_wanted):
        with_each = np.round(np.einsum("mr,r->m", row_losses(summed + joints), trial.shares), 10)
        with_each[chosen] = np.inf
        chosen.append(int(with_each.argmin()))
        losses.append(with_each[chosen[-1]])
        summed = summed + joints[chosen[-1]]
    if stops_early:
        chosen = chosen[: int(np.argmin(losses)) + 1]
    if n_held and (stops_early or n_held == n_wanted):
        gains = row_losses(fallback + joints[:n_held].sum(axis=0)) - row_losses(
            fallback + joints[chosen].sum(axis=0)
        )
        gain = gains @ trial.shares
        if gain <= _MARGIN * np.linalg.norm((gains - gain) * trial.shares):
            return list(range(n_held))
    return chosen
