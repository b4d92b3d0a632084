"""The weighted model: a class's score is a weighted sum of each term's log ratio to its base."""

from __future__ import annotations

import numpy as np

from streambnc.compiled import inlined, vector_helper
from streambnc.scoring.combine import POSTERIOR, SPARE
from streambnc.scoring.plan import SHORTER, Outline, Plan, Scratch
from streambnc.scoring.terms import FIRST_VALUE, GRADIENT

WEIGHT, SQUARES = 0, 1
# Up to here a stream is a short table: its weights are fitted again after each restructuring, and
# classes get no weights of their own, which on so few rows would only fit noise.
SHORT_TABLE_ROWS = 4096
_SHARED_STEP, _CLASS_STEP = 0.06, 0.04
# AdaGrad divides by the root of these plus the squared gradients, so a larger one asks for more evidence.
_FIRST_SQUARES, _FIRST_RECENT_SQUARES, _FIRST_CLASS_SQUARES = 0.3, 5.0, 100.0
# The plain networks count related features twice, and so are overconfident.
_FIRST_TEMPERING = 0.8
_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))


def plain_weights(outline: Outline, n_rates: int, n_classes: int) -> np.ndarray:
    """Weights that give a tempered geometric mean of the members, with nothing on the forgetting tables."""
    n_terms = len(outline.terms)
    uses = np.zeros(n_terms + 1)
    shorter = np.append(outline.term_rows[:, SHORTER], n_terms)
    for network in range(len(outline.networks)):
        chain = outline.leaves(network)
        while len(chain := chain[chain < n_terms]):
            np.add.at(uses, chain, 1 / len(outline.networks))
            chain = shorter[chain]
    weights = np.zeros((2, n_rates, n_classes + 1, n_terms))
    weights[WEIGHT, 0, -1] = uses[:-1] * _FIRST_TEMPERING
    weights[SQUARES] = _FIRST_CLASS_SQUARES
    weights[SQUARES, 0, -1], weights[SQUARES, 1:, -1] = _FIRST_SQUARES, _FIRST_RECENT_SQUARES
    return weights


def carried_over(weights: np.ndarray, before: Outline, after: Outline, n_classes: int) -> np.ndarray:
    """The weights for a new outline. Terms that stay keep theirs, and new ones must earn theirs."""
    fresh = plain_weights(after, weights.shape[1], n_classes)
    if before.terms:
        fresh[WEIGHT] = 0
    pairs = [(before.terms[term], new) for term, new in after.terms.items() if term in before.terms]
    if pairs:
        old, new = np.array(pairs).T
        fresh[:, :, : weights.shape[2] - 1, new] = weights[:, :, :-1, old]
        fresh[:, :, -1, new] = weights[:, :, -1, old]
    return fresh


@inlined
def _log(x: float) -> float:
    """The logarithm of a positive normal number, to 1e-13, in operations that vectorise as libm's cannot."""
    bits = np.float64(x).view(np.int64)
    biased = np.int64(np.uint64(bits - _ROOT_HALF + (1023 << 52)) >> np.uint64(52))
    mantissa = np.int64(bits - ((biased - 1023) << 52)).view(np.float64)
    exponent = np.float64(np.int32(biased - 1023))
    z = (mantissa - 1) / (mantissa + 1)
    s = z * z
    series = 1 + s * (
        1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s * (1 / 13 + s * (1 / 15))))))
    )
    return exponent * 0.6931471805599453 + 2 * z * series


@vector_helper
def weigh(plan: Plan, scratch: Scratch) -> None:
    """Turn each term's base into its log ratio, and leave the posterior in `scratch`."""
    work, by_class = scratch.by_term, scratch.by_class
    n_terms, n_classes, n_rates = len(plan.terms), len(plan.class_order), plan.weights.shape[1]
    top = -np.inf
    for c in range(n_classes):
        score = 0.0
        for rate in range(n_rates):
            value = work[FIRST_VALUE + rate * n_classes + c]
            ratio = work[FIRST_VALUE + (n_rates + rate) * n_classes + c]
            shared, own = plan.weights[WEIGHT, rate, -1], plan.weights[WEIGHT, rate, c]
            for t in range(plan.n_recent if rate else n_terms):
                ratio[t] = _log(value[t] / ratio[t])
                score += (shared[t] + own[t]) * ratio[t]
        by_class[SPARE, c] = score
        top = max(top, score)
    total = 0.0
    for c in range(n_classes):
        by_class[SPARE, c] = np.exp(by_class[SPARE, c] - top)
        total += by_class[SPARE, c]
    for c in range(n_classes):
        by_class[SPARE, c] /= total
    for j in range(n_classes):
        by_class[POSTERIOR, j] = by_class[SPARE, plan.class_order[j]]


@vector_helper
def descend(plan: Plan, scratch: Scratch, label: int, weight: float, clock: int) -> None:
    """One AdaGrad step on the log loss of the row that `weigh` has just scored."""
    work = scratch.by_term
    n_classes, n_rates = len(plan.class_order), plan.weights.shape[1]
    gradient = work[GRADIENT]
    for rate in range(n_rates):
        n_terms = plan.n_recent if rate else len(plan.terms)
        for t in range(n_terms):
            gradient[t] = 0
        for c in range(n_classes):
            error = (c == label) - scratch.by_class[SPARE, c]
            if abs(error) < 1e-4:
                continue  # most classes are ruled out, and their steps are too small to pay for
            error *= weight
            ratio = work[FIRST_VALUE + (n_rates + rate) * n_classes + c]
            own, squares = plan.weights[WEIGHT, rate, c], plan.weights[SQUARES, rate, c]
            for t in range(n_terms):
                gradient[t] += error * ratio[t]
            for t in range(n_terms if clock >= SHORT_TABLE_ROWS else 0):
                step = error * ratio[t]
                squares[t] += step * step
                own[t] += _CLASS_STEP * step / np.sqrt(squares[t])
        shared, squares = plan.weights[WEIGHT, rate, -1], plan.weights[SQUARES, rate, -1]
        for t in range(n_terms):
            squares[t] += gradient[t] * gradient[t]
            shared[t] += _SHARED_STEP * gradient[t] / np.sqrt(squares[t])
