"""Variable elimination in logarithms, which no amount of evidence makes underflow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streambnc.export.errors import ExportError
from streambnc.export.nodes import CELLS_PER_MIB
from streambnc.export.view import aligned

# Summing a table out takes two more of its size.
_COPIES = 3
# Log probabilities this close are a tie, which the first class wins.
_TIE = 1e-12


class Factor(NamedTuple):
    scope: tuple[Hashable, ...]
    # Called only once the whole elimination is known to fit.
    table: Callable[[], np.ndarray]
    # The part of the table that agrees with the evidence.
    picks: tuple[int | slice, ...]


def log_joint(
    factors: Sequence[Factor],
    kept: Sequence[Hashable],
    sizes: Mapping[Hashable, int],
    name_of: Callable[[Hashable], Hashable],
    max_size: float,
) -> np.ndarray:
    """The log of the factors' product, summed over every variable but those `kept`, which are its axes."""
    order, widest = _order([factor.scope for factor in factors], kept, sizes)
    needed = _COPIES * math.prod(sizes[v] for v in widest) / CELLS_PER_MIB
    if needed > max_size:
        listed = sorted(f"{name_of(v)!r} ({sizes[v]:,} states)" for v in widest)
        raise ExportError(
            f"an exact answer needs {needed:,.1f} MiB, over the max_size of {max_size:g}, for a table over "
            f"{', '.join(listed)}. Give values for some of these, or raise the limit"
        )

    # Each factor waits for the first of its variables to be summed out.
    turn = {variable: i for i, variable in enumerate(order)}
    buckets: list[list[tuple[tuple[Hashable, ...], np.ndarray]]] = [[] for _ in range(len(order) + 1)]

    def put(scope: tuple[Hashable, ...], logs: np.ndarray) -> None:
        buckets[min((turn[v] for v in scope if v in turn), default=-1)].append((scope, logs))

    def take(bucket: int, axes: Sequence[Hashable]) -> np.ndarray:
        total = np.zeros([sizes[v] for v in axes])
        while buckets[bucket]:
            scope, logs = buckets[bucket].pop()
            total += aligned(logs, scope, axes)
        return total

    with np.errstate(divide="ignore"):
        for factor in factors:
            put(factor.scope, np.log(factor.table()[factor.picks]))
    for i, variable in enumerate(order):
        others = tuple(dict.fromkeys(v for scope, _ in buckets[i] for v in scope if v != variable))
        put(others, _log_sum(take(i, (variable, *others))))
    return take(-1, kept)


def _log_sum(logs: np.ndarray) -> np.ndarray:
    """Over the first axis. Overwrites `logs`, of which SciPy's logsumexp would hold several copies."""
    top = np.nan_to_num(logs.max(axis=0), neginf=0.0)
    logs -= top
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs, out=logs).sum(axis=0)) + top


def _order(
    scopes: Sequence[Sequence[Hashable]], kept: Sequence[Hashable], sizes: Mapping[Hashable, int]
) -> tuple[list[Hashable], set[Hashable]]:
    """The variables to sum out, the cheapest first, and the scope of the largest table on the way."""
    around: dict[Hashable, set[Hashable]] = defaultdict(set)
    for scope in scopes:
        for variable in scope:
            around[variable].update(scope)

    def n_cells(scope: Iterable[Hashable]) -> int:
        return math.prod(sizes[v] for v in scope)

    costs = {variable: n_cells(scope) for variable, scope in around.items() if variable not in kept}
    order, widest = [], set(kept)
    while costs:
        variable = min(costs, key=costs.__getitem__)
        order.append(variable)
        clique = around.pop(variable)
        if costs.pop(variable) > n_cells(widest):
            widest = clique
        for other in clique - {variable}:
            around[other] = (around[other] | clique) - {variable}
            if other in costs:
                costs[other] = n_cells(around[other])
    return order, widest


def combined(log_joints: Sequence[np.ndarray], weights: Sequence[float], how: str) -> np.ndarray:
    """One posterior from each member's log P(variables, evidence): by "joint", "mean" or "vote"."""
    logs = np.array([joint.ravel() for joint in log_joints])
    tops = logs.max(axis=1, keepdims=True)
    is_possible = np.isfinite(tops[:, 0])
    if not is_possible.any():
        raise ExportError("the network gives this evidence a probability of 0")
    logs, tops = logs[is_possible], tops[is_possible]
    shares = np.exp(logs - (tops.max() if how == "joint" else tops))
    if how == "vote":
        shares = (np.arange(logs.shape[1]) == (logs >= tops - _TIE).argmax(axis=1)[:, None]).astype(float)
    elif how == "mean":
        shares /= shares.sum(axis=1, keepdims=True)
    total = np.asarray(weights)[is_possible] @ shares
    return (total / total.sum()).reshape(log_joints[0].shape)
