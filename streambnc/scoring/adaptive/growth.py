"""Choosing tables: adding those that would remove loss, and dropping those that do not."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from streambnc._kernels.adaptive_state import Constants
from streambnc._kernels.gains import sum_gains
from streambnc._kernels.vectors import LANES
from streambnc.encoding.schema import Schema
from streambnc.structure.statistics import StructureStatistics

# A table's variables: its child, then its parents. Each prefix of a chain is a table too.
Chain = tuple[int, ...]

# This share of the draws is even, since features that say nothing alone may together say everything.
_EVEN_SHARE = 0.3
_TWO_AT_ONCE = 0.25
# A candidate's gain is cut by this factor for each use of one of its features by those just added.
_OVERLAP = 0.8
# Where next to no loss is left, a gain may be certain and still not be worth a table.
_LEAST_VARIANCE = 0.25
_N_BEST = 8


class Residuals(NamedTuple):
    """Rows as the model last scored them."""

    states: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    chances: np.ndarray


def drawn_candidates(
    schema: Schema, worth: dict[Chain, float], k: int, n_candidates: int, random: np.random.Generator
) -> list[Chain]:
    """Each is a table in use with one or two more parents. Useful tables and variables come more often."""
    varies = [schema.varies(schema.features[variable.feature]) for variable in schema.variables]
    roots = [chain for chain in worth if len(chain) <= k and varies[chain[0]]]
    variables = [chain[0] for chain in roots if len(chain) == 1]
    if not roots or len(schema.features) < 2:
        return []
    feature_of = np.array([variable.feature for variable in schema.variables])
    values = np.repeat(list(worth.values()), list(map(len, worth)))
    of_variable = np.bincount(list(itertools.chain.from_iterable(worth)), values, len(feature_of))
    of_feature = np.bincount(feature_of, of_variable) / np.bincount(feature_of)

    def drawn(values: np.ndarray, shape: tuple[int, ...]) -> list:
        shares = np.sqrt(values + 1e-12)
        shares = (1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE / len(shares)
        bounds = shares.cumsum()
        return (bounds / bounds[-1]).searchsorted(random.random(shape), "right").tolist()

    n_draws, features = 3 * n_candidates, feature_of.tolist()
    draws = zip(
        drawn(np.array([worth[root] for root in roots]), (n_draws,)),
        drawn((of_variable + of_feature[feature_of])[variables], (n_draws, 2)),
        (1 + (random.random(n_draws) < _TWO_AT_ONCE)).tolist(),
        strict=True,
    )
    taken, candidates = set(map(frozenset, worth)), []
    for root, added, n_added in draws:
        chain = (*roots[root], *map(variables.__getitem__, added[:n_added]))[: k + 1]
        if (
            len(set(map(features.__getitem__, chain))) == len(chain)
            and (scope := frozenset(chain)) not in taken
        ):
            taken.add(scope)
            candidates.append(chain)
            if len(candidates) == n_candidates:
                break
    return candidates


def required_chains(schema: Schema, stats: StructureStatistics) -> list[Chain]:
    families = ((child, *parents) for child, parents in stats.required.items())
    return [tuple(schema.features[feature].main for feature in family) for family in families]


def allowed(schema: Schema, stats: StructureStatistics, chains: list[Chain]) -> list[Chain]:
    """A table says much the same whichever is its child, so none may hold both ends of a forbidden edge."""
    scopes = ({schema.variables[v].feature for v in chain} for chain in chains)
    is_allowed = (all(scope.isdisjoint(stats.forbidden.get(f, ())) for f in scope) for scope in scopes)
    return list(itertools.compress(chains, is_allowed))


def gains(
    sizes: np.ndarray, candidates: np.ndarray, rows: Residuals, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """And their standard errors. Each candidate's variables are padded with -1."""
    n_rows, n_classes = rows.chances.shape
    errors = -rows.chances
    errors[np.arange(n_rows), rows.labels.astype(int)] += 1
    weights = (rows.weights / rows.weights.mean()).astype(np.float32)[:, None]
    # The model may be sure and wrong, so its own curvature is not trusted alone.
    curvatures = weights * (rows.chances * (1 - rows.chances) + errors**2) / 2
    padding = np.zeros((n_rows, -3 * n_classes % LANES), np.float32)
    moments = np.hstack([weights * errors, (weights * errors) ** 2, curvatures, padding])
    n_slots = 2 ** (2 * len(moments)).bit_length()
    scratch = np.full((4, n_slots), -1), np.zeros(moments.size, np.float32)
    sums = np.zeros((len(candidates), 2))
    sum_gains(rows.states, sizes, candidates, moments, n_classes, shrinkage, *scratch, sums)
    return sums[:, 0], np.sqrt(sums[:, 1] + _LEAST_VARIANCE)


def best_candidates(
    schema: Schema, candidates: list[Chain], rows: Residuals, margin: float, constants: Constants
) -> tuple[list[Chain], float]:
    """And the share of the rows' log loss that each of the best would remove, by the full margin."""
    depth = max(map(len, candidates))
    padded = np.array([chain + (-1,) * (depth - len(chain)) for chain in candidates])
    gained, errors = gains(schema.sizes, padded, rows, constants.shrinkage)
    sure = np.sort(gained - constants.margin * errors)[-_N_BEST:].clip(0).mean()
    loss = -np.log(rows.chances[np.arange(len(rows.labels)), rows.labels.astype(int)] + 1e-6).sum()
    scores = gained - margin * errors
    features = np.array([*(variable.feature for variable in schema.variables), -1])[padded]
    best: list[Chain] = []
    while len(best) < constants.n_added and scores.max() > 0:
        chosen = int(scores.argmax())
        best.append(candidates[chosen])
        scores *= _OVERLAP ** (features[:, :, None] == features[chosen, : len(best[-1])]).sum(axis=(1, 2))
        scores[chosen] = 0
    return best, sure / max(loss, 1.0)


def chain_ends(chains: Collection[Chain]) -> list[Chain]:
    """Those with parents that no other extends."""
    prefixes = {chain[:-1] for chain in chains}
    return [chain for chain in chains if len(chain) > 1 and chain not in prefixes]


def pruned(worth: dict[Chain, float], untried: set[Chain], constants: Constants) -> dict[Chain, float]:
    """Without the tables that have had their chance and are worth too little, or least among too many."""
    ends = [chain for chain in chain_ends(worth) if chain not in untried]
    excess = sum(len(chain) > 1 for chain in worth) - constants.most_deep_tables
    ranked, least = (
        enumerate(sorted(ends, key=worth.__getitem__)),
        constants.least_share * sum(worth.values()),
    )
    gone = {chain for place, chain in ranked if place < excess or worth[chain] < least}
    return {chain: value for chain, value in worth.items() if chain not in gone}
