"""Terms to a posterior: each network's product, and the mean, sum or vote over the members."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.compiler import inlined, unsigned
from streambnc._kernels.records import AUDITED, BY_JOINT, BY_VOTE, FALLBACK, MEMBER, Codes, Floats, Ints, Plan
from streambnc._kernels.vectors import DOUBLE_LANES, load, store

TINY, _HUGE = 2.0**-300, 2.0**300


class Products(NamedTuple):
    """For each class, a mantissa and a count of rescalings, which never underflows and needs no logarithm."""

    mantissas: Floats
    shifts: Floats
    # The products on one scale.
    aligned: Floats
    # Plain products by class code, padded to whole vectors.
    by_code: Floats


def new_products(n_classes: int) -> Products:
    mantissas, shifts, aligned = np.zeros((3, n_classes))
    return Products(mantissas, shifts, aligned, np.zeros(n_classes + DOUBLE_LANES))


@inlined
def _shrink(shifts: float) -> float:
    return 1.0 if shifts == 0 else TINY if shifts == 1 else TINY * TINY if shifts == 2 else 0.0


@inlined
def multiply(products: Products, j: int, factor: float) -> None:
    products.mantissas[j] *= max(factor, TINY)
    if products.mantissas[j] < TINY:
        products.mantissas[j] *= _HUGE
        products.shifts[j] += 1


@inlined
def align(products: Products) -> tuple[float, float]:
    """Fill in `aligned`. Returns its sum, and the shifts of its scale."""
    fewest, total = np.inf, 0.0
    for j in range(len(products.shifts)):
        fewest = min(fewest, products.shifts[j])
    for j in range(len(products.shifts)):
        products.aligned[j] = products.mantissas[j] * _shrink(products.shifts[j] - fewest)
        total += products.aligned[j]
    return total, fewest


@inlined
def combine(
    plan: Plan,
    values: Floats,
    leaf_stride: int,
    known: Ints,
    products: Products,
    posterior: Floats,
    votes: Codes,
) -> None:
    """For class c, leaf i is `values[plan.items[i] * leaf_stride + c]`, which is read in whole vectors."""
    n_classes, how, items, joint = len(plan.class_order), plan.rules.combine, plan.items, products.aligned
    for j in range(n_classes):
        posterior[j] = 0
    n_answers, member, posterior_shifts = 0, -1, np.inf
    for n in range(len(plan.networks)):
        network = plan.networks[n]
        if network.role >= AUDITED or (network.role == FALLBACK and n_answers):
            continue
        signs = 0
        for item in range(network.first_required, network.end):
            signs |= known[unsigned(items[item])]
        member += 1
        if signs < 0:
            continue
        n_answers += 1
        first, stop = unsigned(network.first_leaf), unsigned(network.first_required)
        total, shifts, is_tiny = 0.0, 0.0, False
        for c in range(0, n_classes, DOUBLE_LANES):
            some = load(values, items[first] * leaf_stride + c)
            for leaf in range(first + unsigned(1), stop):
                some = some * load(values, items[leaf] * leaf_stride + c)
            store(products.by_code, c, some)
        for j in range(n_classes):
            joint[j] = product = products.by_code[unsigned(plan.class_order[j])]
            total += product
            is_tiny |= product < TINY
        if is_tiny:
            for j in range(n_classes):
                products.mantissas[j], products.shifts[j] = 1.0, 0.0
                for leaf in range(first, stop):
                    place = items[leaf] * leaf_stride + plan.class_order[j]
                    multiply(products, j, values[unsigned(place)])
            total, shifts = align(products)

        if len(votes) or how == BY_VOTE:
            best = 0
            for j in range(1, n_classes):
                # A tie goes to the first class, however the products were rounded.
                if joint[j] > joint[best] * (1 + 1e-12):
                    best = j
            if len(votes) and network.role == MEMBER:
                votes[member] = best
            if how == BY_VOTE:
                posterior[best] += 1
                continue
        kept, added = 1.0, 1 / total
        if len(plan.networks) == 1:
            for j in range(n_classes):
                posterior[j] = joint[j] * added
            return
        if how == BY_JOINT:
            fewest = min(shifts, posterior_shifts)
            kept, added = _shrink(posterior_shifts - fewest), _shrink(shifts - fewest)
            posterior_shifts = fewest
        for j in range(n_classes):
            posterior[j] = posterior[j] * kept + joint[j] * added

    total = 0.0
    for j in range(n_classes):
        total += posterior[j]
    for j in range(n_classes):
        posterior[j] /= total
