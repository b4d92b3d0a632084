"""What export reads from an engine: its members' terms, as tables over named states."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streambnc.encoding.kernels import N_OWN, N_SEEN, SIZE
from streambnc.engine.core import Engine
from streambnc.export.errors import ExportError
from streambnc.inspection.summary import state_names
from streambnc.scoring.lookup import tabulate, term_values, variables_of
from streambnc.scoring.plan import BY_JOINT, BY_VOTE, END, FIRST_REQUIRED, WITHOUT_CLASS
from streambnc.structure.networks import Role

# The class comes after the schema's variables.
CLASS = -1
MISSING = -1


class View:
    """Terms, networks and variables are named by their index in the engine. Classes are in sorted order."""

    def __init__(self, engine: Engine) -> None:
        if not engine.n_rows:
            raise ExportError("the model has learned no rows yet")
        self.engine, self.schema, self.outline = engine, engine.schema, engine.outline
        self.terms = list(self.outline.terms)
        self.is_weighted = engine.is_weighted
        self.sums_joints = engine.settings.rules.combine == BY_JOINT
        self.votes = engine.settings.rules.combine == BY_VOTE

        grids = self.schema.grids.variables
        self.n_seen: list[int] = grids[:, N_SEEN].tolist()
        n_states = grids[:, N_SEEN] + grids[:, SIZE] - grids[:, N_OWN]
        self._sizes: list[int] = [*n_states.tolist(), len(self.schema.classes)]
        # Prediction takes the state of rare values for missing, but a table must give it its mass to sum
        # to 1. These grids unmask it, and keep the number of states that smoothing divides by.
        self._grids = grids.copy()
        self._grids[:, N_SEEN] = grids[:, SIZE]
        self._grids[:, N_OWN] = 2 * grids[:, SIZE] - n_states

        self.fallbacks = self._able(Role.FALLBACK)
        self.members = self._able(Role.MEMBER) or self.fallbacks
        # A weighted model's members are not averaged, and its first is the one that it shows.
        self.plain_members = self.members[:1] if self.is_weighted else self.members

    def _able(self, role: Role) -> list[int]:
        return [
            index
            for index, network in enumerate(self.outline.networks)
            if network.role == role and all(map(self.size, self.superparents(index)))
        ]

    def superparents(self, network: int) -> tuple[int, ...]:
        bounds = self.outline.network_rows[network]
        return tuple(self.outline.items[bounds[FIRST_REQUIRED] : bounds[END]].tolist())

    def leaves(self, network: int) -> list[int]:
        """The terms whose product is the network's joint distribution; the class's comes first."""
        return [term for term in self.outline.leaves(network).tolist() if self.size(self.terms[term].child)]

    def scope(self, term: int) -> tuple[int, ...]:
        """The term's variables, without the class. One that has no state is always missing."""
        return tuple(v for v in variables_of(self.terms[term]) if self.size(v))

    def has_class(self, term: int) -> bool:
        return self.terms[term].kind != WITHOUT_CLASS

    def variables(self, terms: Iterable[int]) -> list[int]:
        found = {v for term in set(terms) for v in variables_of(self.terms[term])}
        return sorted(filter(self.size, found))

    def plain_variables(self) -> list[int]:
        return self.variables(term for member in self.plain_members for term in self.leaves(member))

    def size(self, variable: int) -> int:
        return self._sizes[variable]

    def states(self, variable: int) -> list[Any]:
        return list(self.schema.classes) if variable == CLASS else state_names(self.schema, variable)

    def codes(self, variable: int) -> np.ndarray:
        """The engine's code for each of `states`."""
        codes = np.arange(self.size(variable))
        codes[self.n_seen[variable] :] = self.schema.grids.variables[variable, N_OWN]
        return codes

    def feature_name(self, variable: int) -> Hashable:
        return self.schema.features[self.schema.variables[variable].feature].name

    def row_codes(self, row: Mapping[Hashable, Any]) -> np.ndarray:
        """Each variable's state in a checked row, as prediction sees it."""
        codes = self.schema.states(np.array(self.schema.row_cells(row))[:, None])[0][:, 0]
        return np.where(codes < self.n_seen, codes, MISSING).astype(np.int32)

    def table(self, term: int, axes: Mapping[int, np.ndarray], weighted: bool = False) -> np.ndarray:
        """The term over the given codes of its variables, and then the classes."""
        engine = self.engine
        values = tabulate(
            engine.store.tables, engine.plan, self._grids, engine.n_rows, term, dict(axes), weighted
        )
        return values[..., self.schema.class_order]

    def row_values(self, codes: np.ndarray, weighted: bool = False) -> np.ndarray:
        """Terms by classes, for one row."""
        engine, states = self.engine, np.ascontiguousarray(codes[:, None], np.int32)
        values = term_values(engine.store.tables, engine.plan, self._grids, engine.n_rows, states, weighted)
        return values[0][:, self.schema.class_order]


def aligned(values: np.ndarray, scope: Sequence[Hashable], onto: Sequence[Hashable]) -> np.ndarray:
    """`values`, whose axes are `scope`, arranged to broadcast over the axes `onto`."""
    moved = values.transpose([scope.index(axis) for axis in onto if axis in scope])
    return moved[tuple(slice(None) if axis in scope else None for axis in onto)]
