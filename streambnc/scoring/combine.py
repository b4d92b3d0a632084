"""Terms to a posterior: each network's product, and the mean, sum or vote over the members.

Products are kept as a mantissa and a count of rescalings, which never underflows and needs no logarithm.
"""

from __future__ import annotations

import numpy as np

from streambnc.compiled import at, helper, inlined
from streambnc.scoring.plan import BY_JOINT, BY_MEAN, END, FIRST_LEAF, FIRST_REQUIRED, ROLE, Plan
from streambnc.structure.networks import Role

# Rows of Scratch.by_class.
MANTISSA, SHIFTS, POSTERIOR, SPARE = range(4)
TINY, _HUGE = 2.0**-300, 2.0**300
_MEMBER, _FALLBACK, _AUDITED = int(Role.MEMBER), int(Role.FALLBACK), int(Role.AUDITED)


@inlined
def _shrink(shifts: float) -> float:
    return 1.0 if shifts == 0 else TINY if shifts == 1 else TINY * TINY if shifts == 2 else 0.0


@inlined
def _multiply(by_class: np.ndarray, j: int, factor: float) -> None:
    by_class[MANTISSA, j] *= max(factor, TINY)
    if by_class[MANTISSA, j] < TINY:
        by_class[MANTISSA, j] *= _HUGE
        by_class[SHIFTS, j] += 1


@inlined
def _align(by_class: np.ndarray, n_classes: int, target: int) -> tuple[float, float]:
    """Write the products on one scale to row `target`. Returns their sum and that scale's shifts."""
    fewest, total = np.inf, 0.0
    for j in range(n_classes):
        fewest = min(fewest, by_class[SHIFTS, j])
    for j in range(n_classes):
        by_class[target, j] = by_class[MANTISSA, j] * _shrink(by_class[SHIFTS, j] - fewest)
        total += by_class[target, j]
    return total, fewest


@inlined
def combine(
    plan: Plan,
    values: np.ndarray,
    places: np.ndarray,
    class_stride: int,
    known: np.ndarray,
    by_class: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Leave the posterior in `by_class`. For class c, leaf i is `values[places[i] + c * class_stride]`."""
    n_classes, how = len(plan.class_order), plan.rules.combine
    for j in range(n_classes):
        by_class[POSTERIOR, j] = 0
    n_answers, member, posterior_shifts = 0, -1, np.inf
    for network in range(len(plan.networks)):
        role = plan.networks[network, ROLE]
        if role == _AUDITED or (role == _FALLBACK and n_answers):
            continue
        signs = 0
        for item in range(plan.networks[network, FIRST_REQUIRED], plan.networks[network, END]):
            signs |= known[at(plan.items[item])]
        member += 1
        if signs < 0:
            continue
        n_answers += 1
        first, stop = at(plan.networks[network, FIRST_LEAF]), at(plan.networks[network, FIRST_REQUIRED])
        total, shifts, is_tiny = 0.0, 0.0, False
        for j in range(n_classes):
            offset = plan.class_order[j] * class_stride
            product = values[at(places[first] + offset)]
            for leaf in range(first + at(1), stop):
                product *= values[at(places[leaf] + offset)]
            by_class[MANTISSA, j] = product
            total += product
            is_tiny |= product < TINY
        if is_tiny:
            for j in range(n_classes):
                by_class[MANTISSA, j], by_class[SHIFTS, j] = 1.0, 0.0
                for leaf in range(first, stop):
                    _multiply(by_class, j, values[at(places[leaf] + plan.class_order[j] * class_stride)])
            total, shifts = _align(by_class, n_classes, MANTISSA)

        if len(votes) or (how != BY_JOINT and how != BY_MEAN):
            best = 0
            for j in range(1, n_classes):
                # A tie goes to the first class, however the products were rounded.
                if by_class[MANTISSA, j] > by_class[MANTISSA, best] * (1 + 1e-12):
                    best = j
            if len(votes) and role == _MEMBER:
                votes[member] = best
            if how != BY_JOINT and how != BY_MEAN:
                by_class[POSTERIOR, best] += 1
                continue
        kept, added = 1.0, 1 / total
        if len(plan.networks) == 1:
            for j in range(n_classes):
                by_class[POSTERIOR, j] = by_class[MANTISSA, j] * added
            return
        if how == BY_JOINT:
            fewest = min(shifts, posterior_shifts)
            kept, added, posterior_shifts = (
                _shrink(posterior_shifts - fewest),
                _shrink(shifts - fewest),
                fewest,
            )
        for j in range(n_classes):
            by_class[POSTERIOR, j] = by_class[POSTERIOR, j] * kept + by_class[MANTISSA, j] * added

    total = 0.0
    for j in range(n_classes):
        total += by_class[POSTERIOR, j]
    for j in range(n_classes):
        by_class[POSTERIOR, j] /= total


@helper
def audit(plan: Plan, values: np.ndarray, by_class: np.ndarray, label: int, weight: float) -> None:
    """Add a row's squared error under each leading run of each audited network's families."""
    n_classes, audited = len(plan.class_order), 0
    for network in range(len(plan.networks)):
        if plan.networks[network, ROLE] != _AUDITED:
            continue
        for c in range(n_classes):
            by_class[MANTISSA, c], by_class[SHIFTS, c] = 1.0, 0.0
        first = plan.networks[network, FIRST_LEAF]
        for leaf in range(first, plan.networks[network, FIRST_REQUIRED]):
            for c in range(n_classes):
                _multiply(by_class, c, values[c, plan.items[leaf]])
            total, _ = _align(by_class, n_classes, SPARE)
            # Log loss would punish overconfidence, and so drop features that make a model more accurate.
            squares = 0.0
            for c in range(n_classes):
                squares += (by_class[SPARE, c] / total - (c == label)) ** 2
            plan.losses[audited, leaf - first] += weight * squares
        audited += 1
