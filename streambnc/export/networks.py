"""Models as pgmpy networks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from streambnc.encoding.values import checked_row
from streambnc.engine import State
from streambnc.errors import warn
from streambnc.export.ensemble import Ensemble
from streambnc.export.nodes import MAX_SIZE, Kind
from streambnc.export.plan import ExportPlan, Table
from streambnc.export.view import CLASS

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

__all__ = ["to_evidence", "to_pgmpy"]


def to_pgmpy(
    state: State,
    target: Hashable = "class",
    *,
    plain: bool = False,
    safe_names: bool = False,
    max_size: float = MAX_SIZE,
) -> DiscreteBayesianNetwork | Ensemble:
    plan = ExportPlan(state, target, plain, safe_names)
    networks = [_network(tables) for tables in plan.tables(max_size)]
    if not plan.is_ensemble:
        return networks[0]
    weights = [1 / len(networks)] * len(networks)
    return Ensemble(networks, weights, plan.names[CLASS], "vote" if plan.view.votes else "mean")


def to_evidence(
    state: State, x: Mapping[Any, Any], *, plain: bool = False, safe_names: bool = False
) -> dict[Hashable, Any]:
    row = checked_row(x)
    plan = ExportPlan(state, "class", plain, safe_names)
    codes, words = plan.view.row_codes(row), state.schema.words.codes_of(state.schema.words_of(row))
    if plan.underflows(codes, words):
        warn(
            "this evidence is less likely than 1e-300, so pgmpy's inference will underflow and give NaN or "
            "a wrong answer; streambnc.export.query works in logarithms",
            RuntimeWarning,
        )
    return plan.evidence(codes, words)


def _network(tables: list[Table]) -> DiscreteBayesianNetwork:
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    from streambnc.export.guarded import ConditionalNetwork

    factors = frozenset(table.name for table in tables if table.kind == Kind.FACTOR)
    network = ConditionalNetwork() if factors else DiscreteBayesianNetwork()
    if factors:
        network.factor_nodes = factors
    for table in tables:
        network.add_node(table.name)
        network.add_edges_from([(parent.name, table.name) for parent in table.parents])
        # add_cpds would compare each table with every one before.
        network.cpds.append(
            TabularCPD(
                table.name,
                len(table.states),
                np.moveaxis(table.values(), -1, 0).reshape(len(table.states), -1),
                evidence=[parent.name for parent in table.parents],
                evidence_card=[len(parent.states) for parent in table.parents],
                state_names={node.name: node.states for node in (table, *table.parents)},
            )
        )
    network.latents = {table.name for table in tables if table.kind == Kind.LATENT}
    return network
