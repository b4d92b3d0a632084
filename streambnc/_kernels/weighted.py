"""The weighted scorer: a class's score is a weighted sum of each term's log ratio to its base."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels.binding import Address, BoundKernel, call
from streambnc._kernels.combine import Products, combine
from streambnc._kernels.compiler import inlined, unsigned, vector_helper
from streambnc._kernels.records import Floats, Floats3, Plan
from streambnc._kernels.row_loop import Rows, finish_row, next_row
from streambnc._kernels.terms import TermValues, base_of, evaluate_terms

_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))


class Fit(NamedTuple):
    # By rate, class code (then one for all classes) and term; and their summed squared gradients.
    weights: Floats3
    squares: Floats3
    shared_step: float
    class_step: float
    # Classes get no weights of their own before this row.
    first_class_row: int
    # For the row in hand: log ratios by rate, class code and term, the posterior by class code, and a
    # gradient for each term.
    ratios: Floats3
    chances: Floats
    gradient: Floats


class Arguments(NamedTuple):
    rows: Rows
    plan: Plan
    terms: TermValues
    # The address of `vote`, which is compiled only if votes are wanted, and what it needs.
    voter: int
    flat_values: Floats
    products: Products
    fit: Fit


@BoundKernel
def run(bound: Annotated[Any, Address(Arguments)]) -> None:
    rows, plan, terms, voter, _, _, fit = bound[0]
    progress = rows.progress[0]
    while next_row(rows):
        row = progress.row
        evaluate_terms(rows.tables, plan, rows.grids.variables, rows.known, terms, progress.clock)
        if voter:
            call(voter, bound)
        _weigh(plan, terms, fit)
        for j in range(len(fit.chances) if progress.is_scored else 0):
            rows.probabilities[row, j] = fit.chances[plan.class_order[j]]
        if rows.block.weights[row] > 0:
            _descend(plan, fit, rows.block.labels[row], rows.block.weights[row], progress.clock)
        finish_row(rows)


@BoundKernel
def vote(bound: Annotated[Any, Address(Arguments)]) -> None:
    rows, plan, terms, _, flat_values, products, fit = bound[0]
    votes = rows.votes[rows.progress[0].row]
    combine(plan, flat_values, terms.values.shape[2], rows.known, products, fit.chances, votes)


@inlined
def log(x: float) -> float:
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
def _weigh(plan: Plan, terms: TermValues, fit: Fit) -> None:
    chances, top, total = fit.chances, -np.inf, 0.0
    for c in range(len(chances)):
        score = 0.0
        for rate in range(len(fit.weights)):
            ratio = fit.ratios[rate, c, : plan.n_recent if rate else len(plan.terms)]
            shared, own = fit.weights[rate, -1], fit.weights[rate, c]
            for t in range(len(ratio)):
                ratio[t] = terms.values[rate, t, c] / terms.values[0, unsigned(base_of(plan, t, rate)), c]
            for t in range(len(ratio)):
                ratio[t] = log(ratio[t])
                score += (shared[t] + own[t]) * ratio[t]
        chances[c] = score
        top = max(top, score)
    for c in range(len(chances)):
        chances[c] = np.exp(chances[c] - top)
        total += chances[c]
    for c in range(len(chances)):
        chances[c] /= total


@vector_helper
def _descend(plan: Plan, fit: Fit, label: int, weight: float, clock: int) -> None:
    """One AdaGrad step on the log loss of the row that has just been weighed."""
    gradient = fit.gradient
    for rate in range(len(fit.weights)):
        n_terms = plan.n_recent if rate else len(plan.terms)
        for t in range(n_terms):
            gradient[t] = 0
        for c in range(len(fit.chances)):
            error = (c == label) - fit.chances[c]
            if abs(error) < 1e-4:
                continue  # most classes are ruled out, and their steps are too small to pay for
            error *= weight
            ratio, own, squares = fit.ratios[rate, c], fit.weights[rate, c], fit.squares[rate, c]
            for t in range(n_terms):
                gradient[t] += error * ratio[t]
            for t in range(n_terms if clock >= fit.first_class_row else 0):
                step = error * ratio[t]
                squares[t] += step * step
                own[t] += fit.class_step * step / np.sqrt(squares[t])
        shared, squares = fit.weights[rate, -1], fit.squares[rate, -1]
        for t in range(n_terms):
            squares[t] += gradient[t] * gradient[t]
            shared[t] += fit.shared_step * gradient[t] / np.sqrt(squares[t])
