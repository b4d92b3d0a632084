"""What turns a model's terms into probabilities, and whatever it learns in order to do so."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Set
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streambnc._kernels.binding import Binding, BoundKernel
from streambnc._kernels.records import Block
from streambnc._kernels.row_loop import Rows
from streambnc.counts.store import TableKey
from streambnc.scoring.term_index import TermIndex, index_terms
from streambnc.scoring.terms import Model
from streambnc.structure.networks import Network
from streambnc.structure.statistics import StructureStatistics
from streambnc.threads import Call


class Change(NamedTuple):
    """What has become of the schema's states since the tables were last laid out."""

    # Old state to new state, for each variable whose states moved.
    state_maps: Mapping[int, np.ndarray] = {}
    # Variables whose bins were replaced, and new ones that no row has had.
    cleared: Collection[int] = ()
    unseen: Set[int] = frozenset()
    # Old code to new code, for each column whose rare categories were forgotten.
    code_maps: Mapping[int, np.ndarray] = {}
    # If features were removed: the old columns that stay. The terms `before` then have the new variables.
    columns: np.ndarray | None = None
    # Old state to new state or -1, for the codes of a variable that is `cleared`.
    heirs: Mapping[int, np.ndarray] = {}

    def has_seen(self, key: TableKey) -> bool:
        return self.unseen.isdisjoint(key.children + key.parents)


class Caution(NamedTuple):
    """A share of the answer that is the same for every row, and its chances by class code."""

    share: float
    chances: np.ndarray


class Scorer(ABC):
    """Only a scorer's kernel changes its arrays in place.

    Every other method that changes it is called on a shallow copy, in a draft of the model that may yet be
    abandoned. So it must replace an array that it wants changed, and never write to it.
    """

    # Its name in a model file.
    kind: ClassVar[str]
    # Runs `while next_row(rows): ...; finish_row(rows)` on what `arguments` returns.
    kernel: ClassVar[BoundKernel]
    # Whether the posterior is the softmax of all terms' summed contributions, in place of the networks' own.
    is_additive: ClassVar[bool] = True
    # Otherwise only the ratios of the rows' weights matter.
    reads_weights_as_rows: ClassVar[bool] = True
    # What the budget reckons that it holds for each term, in table rows.
    rows_per_term: ClassVar[int] = 2
    # The running losses of the audited networks, for the structure function.
    losses: np.ndarray = np.zeros((0, 1))
    # No more rows will be learned, so no prediction need be remembered.
    is_final = False

    @property
    def remembers(self) -> bool:
        """Whether a prediction changes its state. Its kernel is then given each row's key."""
        return False

    @property
    def needs_each_row(self) -> bool:
        """Otherwise an unscored block is counted without the kernel."""
        return True

    @property
    def n_bytes(self) -> int:
        """What it holds beside `rows_per_term`. It must depend only on the rows learned."""
        return 0

    @property
    def bin_patience(self) -> int:
        """A young model's bins are derived again after so many doublings of its rows."""
        return 1

    @property
    def n_skips(self) -> int:
        """How many checks in a row it can do without, as things stand."""
        return 0

    @abstractmethod
    def arguments(self, model: Model, rows: Rows) -> tuple[Any, ...]:
        """The kernel's named tuple: `rows`, then its own arrays, and scratch that no other call shares."""

    def bind(self, model: Model, rows: Rows) -> Binding:
        return self.kernel.bind(self.arguments(model, rows))

    def batch_scorer(self, model: Model, n_rows: int) -> Callable[..., None] | None:
        """A quicker way than the kernel to fill (states, probabilities, votes), if so many rows repay it."""
        return None

    def index_terms(self, model: Model, networks: list[Network], given_up: Collection[TableKey]) -> TermIndex:
        return index_terms(networks, model.schema.variable, given_up, model.rules)

    @abstractmethod
    def follow(self, model: Model, before: TermIndex, change: Change) -> None:
        """Go on after the tables were laid out again: for new terms, features, states or classes."""

    def propose(self, model: Model, statistics: StructureStatistics, change: Change) -> list[Network] | None:
        """The networks for a check, or None to leave them to the structure function.

        The schema and the history have undergone `change`; the tables and the scorer have not yet.
        """
        return None

    def whole_sample(self, model: Model, change: Change) -> np.ndarray | None:
        """If the rows are sorted, so that the latest are no guide: the cells of a sample of them all."""
        return None

    def stand_in(self, model: Model, keys: list[TableKey]) -> np.ndarray | None:
        """For these empty tables: cells that are weighted to stand for the rows that have left the buffer."""
        return None

    def finish_check(self, model: Model, is_explicit: bool) -> None:  # noqa: B027
        """Called last in a check."""

    def unlearning(self, model: Model, block: Block, rows: np.ndarray) -> list[Call]:
        """Kernel calls that take rows out of what it keeps of them. `rows` are `UNLEARNED` records."""
        return []

    def erase(self, model: Model, owns: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Blank the rows that it keeps and `owns(cells, clocks)` marks, and return those. -1 is no clock."""
        return np.empty((model.schema.n_columns, 0)), np.empty(0, np.int64)

    def next_gap(self, gap: int) -> int:
        """The rows until the next check, where the schedule would take `gap`."""
        return gap

    def may_restructure_freely(self, model: Model) -> bool:
        """Whether an explicit restructuring may give up the present structure over a tie."""
        return True

    @abstractmethod
    def contributions(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
    ) -> np.ndarray:
        """What each term adds to each class's log score, with the arguments and shape of `term_values`."""

    def dense_terms(self, model: Model) -> list[int]:
        """Those whose contributions are not 0 in cells that no row has had."""
        return []

    def word_contributions(self, model: Model, codes: np.ndarray) -> np.ndarray:
        """What each of these words adds to each class's log score, in every network: words by class codes."""
        return np.zeros((len(codes), len(model.schema.classes)))

    def caution(self, model: Model) -> Caution | None:
        """What is mixed into the softmax of the contributions."""
        return None

    @abstractmethod
    def state(self, model: Model, with_rows: bool) -> dict[str, Any]:
        """Its constants and what it has learned, as data that shares no array with it."""

    @abstractmethod
    def restore(self, model: Model, state: dict[str, Any]) -> None:
        """Undo `state`, with the saved terms in `model.index.terms`. Raise ValueError if it does not fit."""

    @abstractmethod
    def emptied(self) -> Self:
        """A scorer with the same constants that has learned nothing."""

    def adopt(self, model: Model, other: Self, variables: np.ndarray) -> None:  # noqa: B027
        """In a merge, this model was empty and took the other's networks, over these of its `variables`."""
