"""The cells and weights of the entities' slots, through changes of the schema, merges and files."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streambnc._kernels import entities as kernels
from streambnc._kernels.contributions import tabulate_pasts
from streambnc._kernels.entities import (
    MOST_STEPS,
    N_INPUTS,
    N_PARTS,
    N_SLOTS,
    N_SPANS,
    N_SUMS,
    SLOT,
    Pasts,
)
from streambnc._kernels.heads import LATE
from streambnc._kernels.records import GIVEN_CLASS
from streambnc.counts.store import MANY_CLASSES
from streambnc.encoding.bins import Bins
from streambnc.encoding.schema import Schema
from streambnc.scoring.adaptive import saving
from streambnc.scoring.adaptive.growth import Chain
from streambnc.scoring.scorer import Change
from streambnc.scoring.term_index import Term
from streambnc.scoring.terms import Model

_STEPS_IN_A_DEVIATION, N_SIZES = 4, 2 * MOST_STEPS + 1
# Of `max_size`. An entity's later states go without cells.
_SHARE = 1 / 16
# A number has proved itself, so it need not wait for late labels to give its lasting input a weight.
_FIRST_NUMBER_WEIGHT = 0.5


class Entities(NamedTuple):
    """A slot's chain is an entity, or a number and an entity, or empty."""

    chains: tuple[Chain, ...]
    # Each slot's cells lie between two of the bounds.
    bounds: np.ndarray
    cells: np.ndarray
    weights: np.ndarray
    covariances: np.ndarray

    @classmethod
    def none(cls) -> Entities:
        covariances = np.tile(kernels.FIRST_VARIANCE * np.eye(N_INPUTS), (3, 1, 1))
        bounds, cells = np.zeros(N_SLOTS + 1, np.int64), np.zeros((0, N_SUMS, 0), np.float32)
        return cls(((),) * N_SLOTS, bounds, cells, np.zeros((3, N_INPUTS)), covariances)

    @property
    def n_parts(self) -> int:
        """The rows of a prediction's scores."""
        return N_PARTS + N_INPUTS * any(self.chains)

    def copy(self) -> Entities:
        return Entities(self.chains, *(array.copy() for array in self[1:]))

    def by_chain(self) -> dict[Chain, np.ndarray]:
        return {
            c: own for c, own in zip(self.chains, np.split(self.cells, self.bounds[1:-1]), strict=True) if c
        }

    def holding(self, cells: Mapping[Chain, np.ndarray], model: Model, max_bytes: float) -> Entities:
        """With just these chains, and room for every state. Those that stay keep their slots and weights."""
        schema, new = model.schema, (chain for chain in cells if chain not in self.chains)
        chains = tuple(chain if chain in cells else next(new, ()) for chain in self.chains)
        sizes = _sizes(chains, schema, max_bytes)
        bounds = np.cumsum([0, *sizes])
        held = np.zeros((bounds[-1], N_SUMS, schema.class_capacity), np.float32)
        for chain, first, size in zip(chains, bounds, sizes, strict=False):
            if chain:
                own = cells[chain][:size]
                held[first : first + len(own), :, : own.shape[2]] = own
        is_same = [old == chain for old, chain in zip(self.chains, chains, strict=True)]
        stays, fresh = np.append(np.repeat(is_same, N_SPANS), bool(cells)), Entities.none()
        covariances = np.where(np.outer(stays, stays), self.covariances, fresh.covariances)
        weights = np.where(stays, self.weights, _first_weights(chains))
        return Entities(chains, bounds, held, weights, covariances)

    def aged(self, ratio: float) -> Entities:
        """The errors of a younger model are not today's, so they fade by the `ratio` of the two ages."""
        kept, first = ratio**2, _first_weights(self.chains)
        evidence = kept * np.linalg.inv(self.covariances)
        covariances = np.linalg.inv(evidence + (1 - kept) / kernels.FIRST_VARIANCE * np.eye(N_INPUTS))
        weights = first + (covariances @ evidence @ (self.weights - first)[:, :, None])[:, :, 0]
        return self._replace(weights=weights, covariances=covariances)

    def translated(self, variables: Mapping[int, int], states: Mapping[int, np.ndarray]) -> Entities:
        """In other variables and states, either of which may be -1 for none. Call `holding` next."""
        chains, parts = [], []
        for chain, own in zip(self.chains, np.split(self.cells, self.bounds[1:-1]), strict=True):
            if len(chain) == 1 and chain[0] in states:
                targets = states[chain[0]][: len(own)]
                moved = np.zeros((targets.max(initial=0) + 2, *own.shape[1:]), np.float32)
                moved[targets] = own[: len(targets)]
                own = moved[:-1]
            renamed = tuple(variables.get(v, v) for v in chain)
            chains.append(() if -1 in renamed else renamed)
            parts.append(own)
        bounds = np.cumsum([0, *map(len, parts)])
        return self._replace(chains=tuple(chains), bounds=bounds, cells=np.concatenate(parts))

    def followed(
        self,
        model: Model,
        old: Mapping[Term, int],
        before: Mapping[Term, int],
        change: Change,
        max_bytes: float,
    ) -> Entities:
        """After a change of the schema. If features were removed, `before` has the `old` terms that stay."""
        slotted = {v for chain in self.chains for v in chain}
        if change.columns is None and slotted.isdisjoint([*change.state_maps, *change.cleared]):
            sizes = _sizes(self.chains, model.schema, max_bytes)
            if self.cells.shape[2] == model.schema.class_capacity and sizes == np.diff(self.bounds).tolist():
                return self
        children = {place: term.child for term, place in before.items()} if change.columns is not None else {}
        variables = {
            term.child: children.get(place, -1)
            for term, place in old.items()
            if children and not term.parents
        }
        n_seen = model.schema.grids.variables["n_seen"]
        states = {
            v: np.where(moved < n_seen[v], moved, -1)
            for v, moved in change.state_maps.items()
            if v < len(n_seen)
        }
        states |= {v: change.heirs.get(v, np.zeros(0, np.int64)) for v in change.cleared}
        moved = self.translated(variables, states)
        return moved.holding(moved.by_chain(), model, max_bytes)

    def joined(self, other: Entities, classes: np.ndarray, model: Model, max_bytes: float) -> Entities:
        """With the cells of another model, which are `translated`. With no slots, it takes the other's."""
        theirs = {}
        for chain, own in other.by_chain().items():
            theirs[chain] = np.zeros((*own.shape[:2], model.schema.class_capacity), np.float32)
            theirs[chain][:, :, classes] = own[:, :, : len(classes)]
        if not any(self.chains):
            return other.holding(theirs, model, max_bytes)
        added = self.holding(
            {c: theirs.get(c, own[:0]) for c, own in self.by_chain().items()}, model, max_bytes
        )
        return added._replace(cells=added.cells + self.holding(self.by_chain(), model, max_bytes).cells)

    def arguments(self, model: Model, unit: np.ndarray, is_timed: bool) -> Pasts:
        """A slot whose table is not there lies idle."""
        slots, places = np.zeros(N_SLOTS * any(self.chains), SLOT), {}
        slots["number"] = -1
        for j, chain in enumerate(self.chains):
            term = model.index.terms.get(Term(GIVEN_CLASS, chain[0], chain[1:])) if chain else None
            if term is None or (len(chain) == 2 and model.schema.class_capacity >= MANY_CLASSES):
                continue
            number, first = chain[0] if len(chain) == 2 else -1, self.bounds[j]
            places[j] = places_of(model.schema.variables[number].bins) if number >= 0 else np.zeros(0)
            table = model.index.term_rows["table"][term]
            slots[j] = term, table, chain[-1], number, len(places[j]), first, self.bounds[j + 1] - first
        padded = np.zeros((N_SLOTS, slots["n_bins"].max(initial=0)))
        for j, own in places.items():
            padded[j, : len(own)] = own
        flags = int(is_timed), int(padded.size > 0)
        scratch = np.empty(len(model.schema.classes)), np.empty((2, N_INPUTS))
        return Pasts(slots, self.cells, padded, self.weights, self.covariances, unit, *flags, *scratch)

    def state(self) -> dict[str, Any] | None:
        return self.copy()._asdict() | {"chains": list(map(list, self.chains))} if any(self.chains) else None

    @classmethod
    def restored(cls, saved: dict[str, Any] | None, model: Model) -> Entities:
        if saved is None:
            return cls.none()
        kinds = zip(cls._fields[1:], (np.int64, np.float32, float, float), strict=True)
        own = cls(tuple(map(tuple, saved["chains"])), *(np.array(saved[f], k, order="C") for f, k in kinds))
        sizes, variables = np.diff(own.bounds), range(len(model.schema.variables))
        is_sound = all(np.shape(own[i]) == np.shape(cls.none()[i]) for i in (1, 3, 4))
        is_sound &= own.bounds[0] == 0 and own.bounds[-1] == len(own.cells)
        is_sound &= any(own.chains) and own.cells.shape[1:] == (N_SUMS, model.schema.class_capacity)
        for chain, size in zip(own.chains, sizes, strict=True):
            is_sound &= all(v in variables for v in chain) and (size == N_SIZES if chain[1:] else size >= 0)
        saving.require(is_sound, "the entities")
        return own


def _sizes(chains: tuple[Chain, ...], schema: Schema, max_bytes: float) -> list[int]:
    n_own, n_held = schema.grids.variables["n_own"], max(sum(map(bool, chains)), 1)
    most = int(max_bytes * _SHARE / n_held / (4 * N_SUMS * schema.class_capacity))
    return [N_SIZES if len(c) == 2 else min(n_own[c[0]], most) if c else 0 for c in chains]


def _first_weights(chains: tuple[Chain, ...]) -> np.ndarray:
    weights = np.zeros((3, N_INPUTS))
    weights[LATE, kernels.LASTING :: N_SPANS] = [_FIRST_NUMBER_WEIGHT * (len(c) == 2) for c in chains]
    return weights


def correct(
    scores: np.ndarray,
    term: int | None,
    pasts: Pasts,
    weights: np.ndarray,
    model: Model,
    states: np.ndarray,
    variables: np.ndarray | None,
    frequencies: np.ndarray,
) -> None:
    """Bring the entities into the contributions of all terms, or of one."""
    if slots := [j for j, slot in enumerate(pasts.slots) if slot["n_cells"] and term in (None, slot["term"])]:
        variables = model.schema.grids.variables if variables is None else variables
        inputs, known = np.zeros((N_PARTS + N_INPUTS, len(frequencies))), np.empty(len(variables), np.int64)
        inputs[-1], out = frequencies, np.zeros((len(scores), N_SLOTS, len(frequencies)))
        tabulate_pasts(
            pasts, weights, model.store.tables, variables, known, model.n_rows, states, inputs, out
        )
        scores[:, [0] if term else pasts.slots["term"][slots]] += out[:, slots]


@functools.lru_cache(maxsize=64)
def places_of(bins: Bins) -> np.ndarray:
    """Where each bin lies, in steps. Numbers that are never negative are compared by their ratios."""
    places = np.clip(bins.middles(), -1e150, 1e150)
    if places[0] >= 0 and places[-1] > 0:
        places = np.log(np.maximum(places, places[places > 0][0] / 2))
    shares = bins.own_shares()
    places -= np.average(places, weights=shares)
    return places * _STEPS_IN_A_DEVIATION / (np.sqrt(np.average(places**2, weights=shares)) or 1)
