"""What reasons are measured against: each term's mean over the learned rows, with some of its values fixed.

A term depends only on its table's variables, and that table counts how they go together. No row is read.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable

import numpy as np

from streambnc._kernels.reasons import Sharing, add_up
from streambnc.counts.store import TableKey
from streambnc.engine.core import Engine
from streambnc.engine.state import State
from streambnc.scoring.terms import in_cells
from streambnc.structure.networks import Role

# A table over more variables has too many coalitions, and its term is shared equally.
_MOST_AXES = 7
_N_COALITIONS = 2**_MOST_AXES
_SLOTS_FOR_A_KEY = 2
# Means cost thousands of predictions. They are taken after every change until that has cost some seconds, and
# from then on when the rows have grown by an eighth. Work is in cells, and a term costs some beside its own.
_FREE_WORK, _TERM_WORK, _GROWTH = 5_000_000, 300, 8
_UNWEIGHTED = np.zeros((0, 2))

# A table's cells that have rows, and each one's share of all rows.
Shares = tuple[np.ndarray, np.ndarray]


def background_of(engine: Engine, state: State) -> Background:
    last = engine.background
    if last is None or not last.serves(state):
        last = engine.background = Background(state, last.work if last else 0)
    return last


class Background:
    def __init__(self, state: State, work: int) -> None:
        self.state, self.n_rows = weakref.ref(state), state.n_rows
        self.index, self.edges, self.work = state.index, state.schema.grids.edges, work
        shares_of, width = functools.cache(functools.partial(_shares, state)), len(state.schema.classes) + 1
        means, room, terms = (
            [np.zeros((0, width))] * len(state.index.terms),
            state.settings.max_bytes,
            _used(state),
        )
        for i, term in enumerate(terms):
            means[term], n_cells = self._means(state, term, shares_of, room / (len(terms) - i) / (8 * width))
            room, self.work = room - means[term].nbytes, self.work + n_cells + _TERM_WORK
        self.means, self.bounds = np.concatenate(means), np.cumsum([0, *map(len, means)])
        patience = int(min(state.n_rows, state.history.span)) // _GROWTH
        self.last_clock = state.n_rows + patience * (work > _FREE_WORK)

    def serves(self, state: State) -> bool:
        if state.n_rows == self.n_rows:
            return self.state() is state
        is_alike = state.index is self.index and state.schema.grids.edges is self.edges
        return is_alike and self.n_rows < state.n_rows <= self.last_clock

    def sharing(self, state: State) -> Sharing:
        """The kernels' argument, with scratch of its own."""
        tables = state.index.term_rows["table"].copy()
        features = np.array([variable.feature for variable in state.schema.variables], np.int64)
        by_coalition = np.zeros(_N_COALITIONS, np.int64), np.zeros(_N_COALITIONS)
        scratch = *np.zeros((2, len(tables) + 1)), *by_coalition, np.zeros((0, 0))
        return Sharing(tables, features, self.means, self.bounds, _coefficients(), self.last_clock, *scratch)

    @staticmethod
    def _means(
        state: State, term: int, shares_of: Callable[[int], Shares], most_slots: float
    ) -> tuple[np.ndarray, int]:
        """The term's hash table, and the number of cells that went into it."""
        table, keys = int(state.index.term_rows["table"][term]), np.zeros(_N_COALITIONS, np.int64)
        variables = state.store.variables[table, : state.store.tables.layout["arity"][table]]
        members, (seen, shares) = _members(len(variables)), shares_of(table)
        n_states = np.where(members, state.store.sizes[variables], 1.0).prod(axis=1)

        def n_slots(n_cells: int | np.ndarray, n_coalitions: int = len(members)) -> int:
            return _SLOTS_FOR_A_KEY * int(np.minimum(n_states, n_cells)[:n_coalitions].sum()) + 1

        cells, n_kept = _cells(state, variables, seen, most_slots), len(seen)
        if n_slots(len(cells)) > most_slots:
            while n_kept and n_slots(n_kept) > most_slots:
                n_kept //= 2
            cells = seen[np.argsort(-shares, kind="stable")[:n_kept]]

        # A row with a gap is in no table over that variable, but may have the others.
        sources = {}
        for coalition in range(1, len(members) - 1 if shares.sum() < 1 - 1e-9 else 0):
            sources[coalition] = _with_gaps(state, variables, members[coalition], (seen, shares), shares_of)
        n_cells = np.array([len(sources.get(c, (seen,))[0]) for c in range(len(members))])
        together, others = (
            np.zeros((n_slots(n_cells), 2)),
            np.array([c for c in range(1, len(members)) if c not in sources]),
        )
        add_up(together, others, seen, shares[:, None], _UNWEIGHTED, keys)
        for coalition, (theirs, their_shares) in sources.items():
            add_up(together, np.array([coalition]), theirs, their_shares[:, None], _UNWEIGHTED, keys)

        means = np.zeros((n_slots(len(cells), len(members) - 1), len(state.schema.classes) + 1))
        add_up(
            means, np.arange(len(members) - 1), cells, _parts(state, term, variables, cells), together, keys
        )
        return means, len(cells)


def _used(state: State) -> list[int]:
    """The terms that may move an answer, and have variables but not too many. Shallow ones come first."""
    index, used = state.index, set(range(len(state.index.terms)) if state.scorer.is_additive else ())
    for place, network in enumerate(index.networks):
        for term in index.leaves(place).tolist() if network.role < Role.AUDITED else ():
            while term < len(index.terms) and term not in used:
                used.add(term)
                term = int(index.term_rows["shorter"][term])
    terms = enumerate(index.terms)
    return [t for t, term in terms if t in used and term.has_class and 0 < len(term.variables) <= _MOST_AXES]


def _shares(state: State, table: int) -> Shares:
    cells, weights = state.store.cells(table, state.n_rows)
    return cells, weights / max(weights.sum(), state.weight_offered(state.store, table), 1e-300)


def _with_gaps(
    state: State,
    variables: np.ndarray,
    is_member: np.ndarray,
    own: Shares,
    shares_of: Callable[[int], Shares],
) -> Shares:
    """From a table over just the members. If there is none, gaps are taken to fall at random."""
    store, members = state.store, variables[is_member].tolist()
    table, *alone = store.twins([TableKey(tuple(members)), *(TableKey((v,)) for v in members)]).tolist()
    if table < 0:
        present = math.prod(shares_of(each)[1].sum() for each in alone if each >= 0)
        return own[0], own[1] * max(present / (own[1].sum() or 1), 1)
    theirs, shares = shares_of(table)
    cells = np.zeros((len(theirs), len(variables)), np.int64)
    cells[:, is_member] = theirs[:, list(map(store.variables[table].tolist().index, members))]
    return cells, shares


def _cells(state: State, variables: np.ndarray, seen: np.ndarray, most: float) -> np.ndarray:
    """Those in which the term's part may differ between the classes. The child is the first axis."""
    sizes = state.schema.grids.variables["n_seen"][variables].tolist()
    if state.scorer.is_additive:
        return seen
    if not state.rules.backoff and math.prod(sizes) <= most:
        return np.indices(sizes).reshape(len(sizes), -1).T.copy()
    contexts = seen[np.diff(seen, axis=0, prepend=-1)[:, 1:].any(axis=1) | (np.arange(len(seen)) == 0)]
    if len(contexts) * sizes[0] > most:
        return seen
    cells = np.repeat(contexts, sizes[0], axis=0)
    cells[:, 0] = np.tile(np.arange(sizes[0]), len(contexts))
    return cells


def _parts(state: State, term: int, variables: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Cells by class codes: what the term adds to the log scores, beyond the term with one parent fewer."""
    terms = [term, int(state.index.term_rows["shorter"][term])]
    if state.scorer.is_additive or terms[1] == len(state.index.terms):
        terms.pop()
    own, *shorter = (in_cells(state.scorer.contributions, state, t, variables, cells) for t in terms)
    return own - sum(shorter)


@functools.cache
def _members(n_axes: int) -> np.ndarray:
    """Coalitions by axes."""
    return np.arange(2**n_axes)[:, None] >> np.arange(n_axes) & 1 > 0


@functools.cache
def _coefficients() -> np.ndarray:
    coefficients = np.zeros((_MOST_AXES + 1, _MOST_AXES, _N_COALITIONS))
    for n in range(1, _MOST_AXES + 1):
        members, weights = _members(n).T, np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)])
        coefficients[n, :n, : 2**n] = np.where(members, 1, -1) * weights[members.sum(axis=0) - members]
    return coefficients
