"""The product scorer: each network's product of terms, and the mean, sum or vote over the members."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels.binding import Address, BoundKernel
from streambnc._kernels.combine import TINY, Products, align, combine, multiply
from streambnc._kernels.compiler import helper
from streambnc._kernels.records import AUDITED, Floats, Floats2, Plan
from streambnc._kernels.row_loop import Rows, finish_row, next_row
from streambnc._kernels.terms import TermValues, evaluate_terms
from streambnc._kernels.words import WordReading, sum_words


class Prior(NamedTuple):
    # By class code, or empty: the user's shares, and scratch. `term` has the learned shares.
    shares: Floats
    log_ratios: Floats
    term: int


class Arguments(NamedTuple):
    rows: Rows
    plan: Plan
    terms: TermValues
    # The terms' values, term after term.
    flat_values: Floats
    products: Products
    losses: Floats2
    words: WordReading
    prior: Prior


@BoundKernel
def run(bound: Annotated[Any, Address(Arguments)]) -> None:
    rows, plan, terms, flat_values, products, losses, words, prior = bound[0]
    progress, stride = rows.progress[0], terms.values.shape[1]
    while next_row(rows):
        row = progress.row
        is_audited = len(losses) > 0 and rows.block.weights[row] > 0
        if progress.is_scored or is_audited:
            evaluate_terms(rows.tables, plan, rows.grids.variables, rows.known, terms, progress.clock)
            if len(prior.shares):
                for c in range(len(prior.shares)):
                    prior.log_ratios[c] = np.log(prior.shares[c] / terms.values[prior.term, c])
            if len(rows.words.columns):
                sum_words(rows.words, words, rows.block.cells, row, progress.clock, -1)
                _give_to_class(plan, terms.values, words.sums[0])
        if is_audited:
            _audit(plan, terms.values, products, losses, rows.block.labels[row], rows.block.weights[row])
        if progress.is_scored:
            if len(prior.shares):
                _give_to_class(plan, terms.values, prior.log_ratios)
            combine(plan, flat_values, stride, rows.known, products, rows.probabilities[row], rows.votes[row])
        finish_row(rows)


@helper
def _give_to_class(plan: Plan, values: Floats2, log_ratios: Floats) -> None:
    """Each network ends in one term of the class, which so brings words or a prior into all of them."""
    top = -np.inf
    for log_ratio in log_ratios:
        top = max(top, log_ratio)
    for t in range(len(plan.terms)):
        for c in range(len(log_ratios) * (plan.terms[t].child < 0)):
            values[t, c] *= max(np.exp(log_ratios[c] - top), TINY)


@helper
def _audit(
    plan: Plan, values: Floats2, products: Products, losses: Floats2, label: int, weight: float
) -> None:
    """Add a row's squared error under each leading run of each audited network's families."""
    n_classes, audited = len(plan.class_order), 0
    for n in range(len(plan.networks)):
        network = plan.networks[n]
        if network.role != AUDITED:
            continue
        for c in range(n_classes):
            products.mantissas[c], products.shifts[c] = 1.0, 0.0
        for leaf in range(network.first_leaf, network.first_required):
            for c in range(n_classes):
                multiply(products, c, values[plan.items[leaf], c])
            total, _ = align(products)
            # Log loss would punish overconfidence, and so drop features that make a model more accurate.
            squares = 0.0
            for c in range(n_classes):
                squares += (products.aligned[c] / total - (c == label)) ** 2
            losses[audited, leaf - network.first_leaf] += weight * squares
        audited += 1
