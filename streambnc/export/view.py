"""What export reads from an engine: its members' terms, as tables over named states."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streambnc.engine import BY_JOINT, BY_VOTE, State
from streambnc.export.errors import ExportError
from streambnc.inspection.summary import state_names
from streambnc.scoring.product import ProductScorer
from streambnc.scoring.terms import tabulate, term_values
from streambnc.structure.networks import Role

# The class comes after the schema's variables.
CLASS = -1
MISSING = -1


class View:
    """Terms, networks and variables are named by their index in the engine. Classes are in sorted order."""

    def __init__(self, state: State) -> None:
        if not state.n_rows:
            raise ExportError("the model has learned no rows yet")
        self.state, self.schema, self.index = state, state.schema, state.index
        self.terms = list(self.index.terms)
        self.is_additive = state.scorer.is_additive
        self.caution = state.scorer.caution(state)
        self.sums_joints = state.rules.combine == BY_JOINT
        self.votes = state.rules.combine == BY_VOTE

        grids = self.schema.grids.variables
        self.n_seen: list[int] = grids["n_seen"].tolist()
        n_states = grids["n_seen"] + grids["n_states"] - grids["n_own"]
        self._sizes: list[int] = [*n_states.tolist(), len(self.schema.classes)]
        # Prediction takes the state of rare values for missing, but a table must give it its mass to sum
        # to 1. These grids unmask it, and keep the number of states that smoothing divides by.
        self._grids = grids.copy()
        self._grids["n_seen"] = grids["n_states"]
        self._grids["n_own"] = 2 * grids["n_states"] - n_states

        self.fallbacks = self._able(Role.FALLBACK)
        self.members = self._able(Role.MEMBER) or self.fallbacks
        # An adaptive model's members are not averaged, and its first is the one that it shows.
        self.plain_members = self.members[:1] if self.is_additive else self.members

    def _able(self, role: Role) -> list[int]:
        return [
            index
            for index, network in enumerate(self.index.networks)
            if network.role == role and all(map(self.size, self.superparents(index)))
        ]

    def superparents(self, network: int) -> tuple[int, ...]:
        bounds = self.index.network_rows[network]
        return tuple(self.index.items[bounds["first_required"] : bounds["end"]].tolist())

    def leaves(self, network: int) -> list[int]:
        """The terms whose product is the network's joint distribution; the class's comes first."""
        return [term for term in self.index.leaves(network).tolist() if self.size(self.terms[term].child)]

    def scope(self, term: int) -> tuple[int, ...]:
        """The term's variables, without the class. One that has no state is always missing."""
        return tuple(v for v in self.terms[term].variables if self.size(v))

    def variables(self, terms: Iterable[int]) -> list[int]:
        found = {v for term in set(terms) for v in self.terms[term].variables}
        return sorted(filter(self.size, found))

    def plain_variables(self) -> list[int]:
        return self.variables(term for member in self.plain_members for term in self.leaves(member))

    def size(self, variable: int) -> int:
        return self._sizes[variable]

    def states(self, variable: int) -> list[Any]:
        return list(self.schema.classes) if variable == CLASS else state_names(self.schema, variable)

    def codes(self, variable: int) -> np.ndarray:
        """The engine's code for each of `states`."""
        if variable == CLASS:
            return self.schema.class_order
        codes = np.arange(self.size(variable))
        codes[self.n_seen[variable] :] = self.schema.grids.variables["n_own"][variable]
        return codes

    def feature_name(self, variable: int) -> Hashable:
        return self.schema.features[self.schema.variables[variable].feature].name

    def row_codes(self, row: Mapping[Hashable, Any]) -> np.ndarray:
        """Each variable's state in a checked row, as prediction sees it."""
        codes = self.schema.states(np.array(self.schema.row_cells(row)).reshape(-1, 1))[0][:, 0]
        return np.where(codes < self.n_seen, codes, MISSING).astype(np.int32)

    def word_scores(self, codes: Sequence[int], is_plain: bool) -> np.ndarray:
        """What each word adds to the classes' log scores, scaled so that the best class gets 0."""
        scorer = ProductScorer() if is_plain and self.is_additive else self.state.scorer
        scores = scorer.word_contributions(self.state, np.array(codes, np.int64))[:, self.schema.class_order]
        return scores - scores.max(axis=1, keepdims=True)

    def table(self, term: int, axes: Mapping[int, np.ndarray], scored: bool = False) -> np.ndarray:
        """The term over the given codes of its variables, and then the classes.

        Its probabilities, or if `scored`, what it adds to the classes' log scores.
        """
        values_of = self.state.scorer.contributions if scored else term_values
        values = tabulate(
            partial(values_of, self.state, variables=self._grids, term=term), len(self._grids), axes
        )
        return values[..., self.schema.class_order]

    def row_values(self, codes: np.ndarray, scored: bool = False) -> np.ndarray:
        """Terms by classes, for one row."""
        values_of = self.state.scorer.contributions if scored else term_values
        return values_of(self.state, codes.astype(np.int32).reshape(-1, 1), self._grids)[0][
            :, self.schema.class_order
        ]


def aligned(values: np.ndarray, scope: Sequence[Hashable], onto: Sequence[Hashable]) -> np.ndarray:
    """`values`, whose axes are `scope`, arranged to broadcast over the axes `onto`."""
    moved = values.transpose([scope.index(axis) for axis in onto if axis in scope])
    return moved[tuple(slice(None) if axis in scope else None for axis in onto)]
