"""Scoring a superparent model on rows that it has not learned."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.compiler import kernel
from streambnc._kernels.records import Codes2, Flags, Floats, Floats2, Ints

_TINY = 1e-150


@kernel
def score_contexts(
    states: Codes2,
    weights: Floats,
    is_tested: Flags,
    order: Ints,
    bounds: Ints,
    children: Ints,
    starts: Ints,
    sizes: Ints,
    total: float,
    n_cells: float,
    counts: Floats2,
    products: Floats,
    joints: Floats2,
) -> None:
    """Within one context of the superparents the model is naive Bayes: count its rows, score them, clear.

    `states` is rows by columns, and the class is the first.
    """
    for context in range(len(bounds) - 1):
        rows = order[bounds[context] : bounds[context + 1]]
        for row in rows:
            label, weight = states[row, 0], weights[row]
            if weight > 0:
                counts[0, label] += weight
                for child in children:
                    if states[row, child] >= 0:
                        counts[starts[child], label] += weight
                        counts[starts[child] + 1 + states[row, child], label] += weight
        for row in rows:
            if not is_tested[row]:
                continue
            label, weight = states[row, 0], weights[row]
            for c in range(len(products)):
                joints[row, c], products[c] = 0.0, 1.0
            for child in children:
                if states[row, child] >= 0:
                    first, size = starts[child], sizes[child]
                    cell = first + 1 + states[row, child]
                    for c in range(len(products)):
                        own = weight if c == label else 0.0
                        products[c] *= (counts[cell, c] - own + 1) / (counts[first, c] - own + size)
                        if products[c] < _TINY:
                            joints[row, c] += np.log(max(products[c], _TINY * _TINY))
                            products[c] = 1.0
            for c in range(len(products)):
                prior = (counts[0, c] - (weight if c == label else 0.0) + 1) / (total - weight + n_cells)
                joints[row, c] += np.log(max(products[c] * prior, _TINY * _TINY))
        for row in rows:
            label = states[row, 0]
            counts[0, label] = 0
            for child in children:
                counts[starts[child], label] = counts[starts[child] + 1 + states[row, child], label] = 0
