"""Weighted pgmpy networks that answer together."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streambnc.export.elimination import Factor, combined, log_joint
from streambnc.export.errors import ExportError, unknown
from streambnc.export.nodes import MAX_SIZE
from streambnc.structure.networks import with_ancestors

if TYPE_CHECKING:
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteBayesianNetwork


@dataclass(frozen=True)
class Ensemble:
    """An ensemble's members as pgmpy networks. Iterating gives each network with its weight.

    Parameters
    ----------
    networks, weights
        The members, and their shares of an answer.
    target
        The class's node.
    combine
        "mean" averages the members' answers. With "vote", each member gives its weight to its likeliest
        class, and answers about other variables are averaged.

    """

    networks: list[DiscreteBayesianNetwork]
    weights: list[float]
    target: Hashable = "class"
    combine: str = "mean"

    def __len__(self) -> int:
        return len(self.networks)

    def __iter__(self) -> Iterator[tuple[DiscreteBayesianNetwork, float]]:
        return zip(self.networks, self.weights, strict=True)

    def query(
        self,
        variables: Sequence[Hashable],
        evidence: Mapping[Hashable, Any] | None = None,
        *,
        max_size: float = MAX_SIZE,
    ) -> DiscreteFactor:
        """The joint distribution of `variables`, as from pgmpy's `VariableElimination.query`."""
        from pgmpy.factors.discrete import DiscreteFactor

        variables = [variables] if isinstance(variables, str) else list(variables)
        evidence, states = evidence or {}, self.networks[0].states
        for name in (*variables, *evidence):
            if name not in states:
                raise unknown("the ensemble has no node", name, states)
        if not variables or len({*variables, *evidence}) < len(variables) + len(evidence):
            raise ExportError("a query needs one or more distinct variables that are not in its evidence")
        for name, state in evidence.items():
            if state not in states[name]:
                raise unknown(f"{name!r} has no state", state, states[name])

        fixed = {name: states[name].index(state) for name, state in evidence.items()}
        sizes = {name: len(names) for name, names in states.items()}
        joints = [
            log_joint(_factors(network, variables, fixed), variables, sizes, lambda name: name, max_size)
            for network in self.networks
        ]
        values = combined(joints, self.weights, self.combine if variables == [self.target] else "mean")
        return DiscreteFactor(variables, values.shape, values, {name: states[name] for name in variables})


def _factors(
    network: DiscreteBayesianNetwork, variables: Sequence[Hashable], fixed: Mapping[Hashable, int]
) -> list[Factor]:
    relevant = with_ancestors([*variables, *fixed], network.pred)  # the tables of all others sum to 1
    return [
        Factor(
            tuple(name for name in cpd.variables if name not in fixed),
            partial(np.asarray, cpd.values),
            tuple(fixed.get(name, slice(None)) for name in cpd.variables),
        )
        for cpd in network.cpds
        if cpd.variable in relevant
    ]
