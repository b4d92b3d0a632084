"""Weighted sums of the inputs, and the pool that says how far each of them is trusted."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of, helper, inlined
from streambnc._kernels.ratios import LEAST, single
from streambnc._kernels.records import Floats, Floats2, Singles, Singles2, Singles3
from streambnc._kernels.vectors import LANES, load, load_first, summed, widened

# How the latest labels have come: at once, late, or for rows that were never predicted.
PROMPT, LATE, UNPREDICTED = range(3)
# There is a head fitted on the predictions of each of the first two. The steady head is fitted on kept rows,
# and predicts through the running mean of its weights.
STEADY, STEADY_MEAN = 2, 3
# What the pool weighs: the log class frequencies, and the steady and the timely head's scores less those.
FREQUENCIES, OF_STEADY, OF_TIMELY = range(3)

POOL = np.dtype(
    [
        ("powers", np.float64, 3),
        ("squares", np.float64, 3),
        # The share of the answer that is the class frequencies, whatever the row.
        ("caution", np.float64),
        ("n_records", np.int64),
        ("n_steps", np.int64),
    ],
    align=True,
)
Pools = Annotated[np.ndarray, array_of(POOL)]
_SMALL_ERROR = 1e-3


class Heads(NamedTuple):
    # By head, class code (then one for all classes) and input; and their fading sums of squared gradients.
    weights: Singles3
    squares: Singles3
    # AdaGrad adds these to the squares, for each shared weight; a larger one asks for more evidence.
    floors: Singles
    gradient: Singles


@inlined
def draw(seed: int, number: int) -> int:
    """A random non-negative integer, from the finaliser of SplitMix64."""
    x = np.uint64(seed) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@helper
def weigh(weights: Singles2, inputs: Singles2, n_inputs: int, scores: Floats) -> None:
    """Summed in double precision, so that the terms' contributions add up to the score."""
    n_last = n_inputs % LANES
    last, shared = n_inputs - n_last, (len(weights) - 1) * weights.shape[1]
    for c in range(len(scores)):
        own, x = c * weights.shape[1], c * inputs.shape[1]
        weight = load_first(weights, shared + last, n_last) + load_first(weights, own + last, n_last)
        sums = widened(weight) * widened(load_first(inputs, x + last, n_last))
        for i in range(0, last, LANES):
            weight = load(weights, shared + i) + load(weights, own + i)
            sums = sums + widened(weight) * widened(load(inputs, x + i))
        scores[c] = summed(sums)


@helper
def softmax(scores: Floats) -> None:
    top, total = -np.inf, 0.0
    for score in scores:
        top = max(top, score)
    for c in range(len(scores)):
        scores[c] = np.exp(max(scores[c] - top, -600.0))
        total += scores[c]
    for c in range(len(scores)):
        scores[c] /= total


@inlined
def is_in_play(chances: Floats, c: int, label: int, weight: float) -> bool:
    """Most classes are ruled out, and their steps are too small to pay for."""
    return abs((c == label) - chances[c]) * weight >= _SMALL_ERROR


@helper
def descend(
    heads: Heads,
    head: int,
    inputs: Singles2,
    n_inputs: int,
    chances: Floats,
    label: int,
    weight: float,
    steps: Floats,
    pace: float,
) -> None:
    """One AdaGrad step on log loss. `steps` are the shared and the classes' step, and the latter's floor."""
    gradient, is_moved = heads.gradient, False
    shared_step, class_step, floor = single(steps[0] * pace), single(steps[1] * pace), single(steps[2])
    for i in range(n_inputs):
        gradient[i] = 0
    for c in range(len(chances)):
        if is_in_play(chances, c, label, weight):
            error, is_moved = single(((c == label) - chances[c]) * weight), True
            x, own, squares = inputs[c], heads.weights[head, c], heads.squares[head, c]
            for i in range(n_inputs):
                slope = error * x[i]
                gradient[i] += slope
                squares[i] += slope * slope
                own[i] += class_step * slope / np.sqrt(squares[i] + floor)
    shared, squares = heads.weights[head, -1], heads.squares[head, -1]
    for i in range(n_inputs * is_moved):
        squares[i] += gradient[i] * gradient[i]
        shared[i] += shared_step * gradient[i] / np.sqrt(squares[i] + heads.floors[i])


@helper
def blend(target: Singles2, source: Singles2, n_inputs: int, kept: float, added: float) -> None:
    for c in range(len(target)):
        ours, theirs = target[c], source[c]
        for i in range(n_inputs):
            ours[i] = ours[i] * single(kept) + theirs[i] * single(added) + single(LEAST)


@helper
def pooled(pools: Pools, regime: int, scores: Floats2, chances: Floats) -> None:
    """The log odds of the answer before caution."""
    powers = pools[regime].powers
    for c in range(len(chances)):
        chances[c] = powers[0] * scores[0, c] + powers[1] * scores[1, c] + powers[2] * scores[2, c]
