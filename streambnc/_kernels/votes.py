"""The members' own classes for the row in hand, for a scorer that does not work them out on its way."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

from streambnc._kernels.binding import Address, BoundKernel
from streambnc._kernels.combine import Products, combine
from streambnc._kernels.records import Floats, Plan
from streambnc._kernels.row_loop import Rows
from streambnc._kernels.terms import TermValues, evaluate_terms


class Arguments(NamedTuple):
    rows: Rows
    plan: Plan
    terms: TermValues
    flat_values: Floats
    products: Products
    chances: Floats


@BoundKernel
def vote(bound: Annotated[Any, Address(Arguments)]) -> None:
    rows, plan, terms, flat_values, products, chances = bound[0]
    progress = rows.progress[0]
    evaluate_terms(rows.tables, plan, rows.grids.variables, rows.known, terms, progress.clock)
    combine(plan, flat_values, terms.values.shape[1], rows.known, products, chances, rows.votes[progress.row])
