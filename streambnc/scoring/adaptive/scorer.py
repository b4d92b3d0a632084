"""The adaptive scorer's state, and how it follows the tables, takes part in a check, and is saved."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from streambnc._kernels import adaptive, corrections, lag, votes
from streambnc._kernels.adaptive_state import STAND_INS, STATUS, Arguments, Constants
from streambnc._kernels.binding import Binding, Callee
from streambnc._kernels.changes import BY_CLASS
from streambnc._kernels.entities import Pasts
from streambnc._kernels.heads import LATE, POOL, PROMPT, UNPREDICTED, Heads
from streambnc._kernels.records import WEIGHT_COLUMN, Block
from streambnc._kernels.row_loop import Rows
from streambnc.counts.store import TableKey
from streambnc.scoring.adaptive import contributions, entities, fitting, memory, neighbours, proposing, saving
from streambnc.scoring.adaptive.inputs import Inputs, smooth_terms
from streambnc.scoring.scorer import Caution, Change, Scorer
from streambnc.scoring.term_index import TermIndex
from streambnc.scoring.terms import Model, product_arguments
from streambnc.structure.networks import Network
from streambnc.structure.statistics import StructureStatistics
from streambnc.threads import Call

_CALLEES = {"vote": votes.vote, "take_out_latest": lag.take_out_latest}
_LONGEST_LAG = 4096
# So early, columns are still getting their bins, and weights are set afresh for each new layout.
_FIRST_ROWS = 64
# A short table's steps a row, and how many times as many tables it is given at a check and may have.
_SHORT_ROWS, _SHORT_STEPS, _SHORT_BREADTH, _SHORT_ROOM = 1000, 0.5, 3, 2
_GAP_IN_A_RUN, _GAP_IN_FIRST_RUN, _MOST_CHECK_STEPS = 64, 1000, 3000
# While labels are prompt, a check is skipped for each of these that the last one's `found_share` was below.
# That starts at so many rows, and ends if the error grows by this factor and amount.
_POOR_FINDS, _FEWEST_ROWS_TO_SKIP, _ERROR_GROWTH, _ERROR_SLACK = (0.02, 0.005), 200, 1.15, 0.005
# Each regime's powers and caution before there is evidence.
_FIRST_POOLS = {PROMPT: ((1, 0.1, 0.9), 0.01), LATE: ((1, 0.6, 0.2), 0.02), UNPREDICTED: ((1, 1, 0), 0)}


class Options(NamedTuple):
    # -1 if it is not stated.
    label_delay: int = -1
    seed: int = 0
    k: int = 3
    n_members: int = 4
    # The numbers of bins beside the main one.
    grids: tuple[int, ...] = ()
    max_bytes: float = 2.0**28
    skips_checks: bool = False


class AdaptiveScorer(Scorer):
    kind, kernel, rows_per_term = "adaptive", adaptive.run, 4
    reads_weights_as_rows = False

    def __init__(self, options: Options | None = None, constants: Constants | None = None) -> None:
        self.options, self.constants = options or Options(), constants or Constants()
        delay = self.options.label_delay
        self.status = np.zeros(1, STATUS)
        self.status["regime"] = (
            UNPREDICTED if delay < 0 else PROMPT if delay <= self.constants.prompt_rows else LATE
        )
        self.status["fresh_share"] = self.status["is_fitted"] = 1
        self.status["is_short"] = delay < 0
        self.pools = np.zeros(3, POOL)
        for regime, (powers, caution) in _FIRST_POOLS.items():
            self.pools["powers"][regime], self.pools["caution"][regime] = powers, caution
        # The rest follows the tables. `born` is the number of rows offered before each term came.
        self.inputs: Inputs | None = None
        self.weights, self.squares = np.zeros((4, 1, 0), np.float32), np.zeros((3, 1, 0), np.float32)
        self.born, self.stand_ins = np.zeros(0, np.int64), np.zeros(0, STAND_INS)
        self.entities = entities.Entities.none()
        self.sizes = memory.Sizes(self.options.max_bytes, math.inf, 0, 0, 0)
        self.hold(memory.nothing_used())

    def __deepcopy__(self, _: object) -> Self:
        twin = copy.copy(self)
        twin.weights, twin.squares = self.weights.copy(), self.squares.copy()
        twin.entities = self.entities.copy()
        twin.hold(self.used())
        return twin

    @property
    def remembers(self) -> bool:
        return self.options.label_delay < 0 and not self.is_final

    @property
    def seed(self) -> int:
        """A few rows leave many models about as good, so while they are fitted whole all draw alike."""
        return 0 if self.status["is_fitted"] else self.options.seed

    @property
    def present_constants(self) -> Constants:
        """Weights that are fitted whole need few steps. Few rows are best served by many faint tables."""
        constants = self.constants
        if not self.status["is_fitted"]:
            is_prompt = self.status["regime"] == PROMPT
            return constants._replace(n_added=constants.n_added_if_prompt) if is_prompt else constants
        if not self.status["is_short"]:
            return constants._replace(most_young_steps=constants.most_fitted_steps)
        return constants._replace(
            most_young_steps=_SHORT_STEPS,
            n_added=constants.n_added * _SHORT_BREADTH,
            first_deep_weight=constants.first_deep_weight / _SHORT_BREADTH,
            most_deep_tables=constants.most_deep_tables * _SHORT_ROOM,
            least_share=0.0,
        )

    @property
    def n_bytes(self) -> int:
        return self.memory.n_bytes + self.entities.cells.nbytes if self.inputs else 0

    @property
    def bin_patience(self) -> int:
        return 2 if self.status["regime"] == PROMPT else 1

    @property
    def n_skips(self) -> int:
        status = self.status[0]
        is_calm = status["prompt_error"] <= status["checked_error"] * _ERROR_GROWTH + _ERROR_SLACK
        is_settled = is_calm and status["regime"] == PROMPT and status["n_offered"] >= _FEWEST_ROWS_TO_SKIP
        n_skips = sum(status["found_share"] < share for share in _POOR_FINDS)
        return int(n_skips) if is_settled and self.options.skips_checks else 0

    def emptied(self) -> Self:
        return type(self)(self.options, self.constants)

    def used(self) -> memory.Used:
        return self.memory.used(self.status[0], self.pools)

    def hold(self, used: memory.Used, sources: np.ndarray | None = None, is_as_long: bool = False) -> None:
        """Make the memories anew, at `self.sizes`, with `used` in them; if `is_as_long`, the predictions."""
        self.status, self.pools = self.status.copy(), self.pools.copy()
        self.memory: memory.Memory = memory.Memory(
            self.memory.kept if is_as_long else memory.new_kept(used, self.sizes, self.status[0]),
            memory.new_predictions(used, self.sizes, self.status[0], sources),
            self.memory.track if is_as_long else memory.new_track(used, self.sizes, self.pools),
        )

    def bind(self, model: Model, rows: Rows) -> Binding:
        arguments, callees = self.arguments(model, rows), {}
        if rows.votes.shape[1]:
            chances = np.zeros(len(model.schema.classes))
            callees["vote"] = votes.vote.bind(votes.Arguments(rows, *product_arguments(model), chances))
        if len(arguments.lag.labels):
            last_variables = np.array([(term.child, *term.parents)[-1] for term in model.index.terms])
            chains = arguments.reading.bases, last_variables, np.ones(len(last_variables), np.float32)
            lagged = lag.Arguments(rows, arguments.reading, arguments.lag, *chains)
            callees["take_out_latest"] = lag.take_out_latest.bind(lagged)
        addresses: Any = {name: Callee(_CALLEES[name].address, int(bound)) for name, bound in callees.items()}
        return self.kernel.bind(arguments._replace(**addresses), keeping=callees)

    def arguments(self, model: Model, rows: Rows) -> Arguments:
        assert self.inputs is not None
        constants, schema, n_inputs = self.present_constants, model.schema, self.sizes.n_inputs
        n_classes, n_variables = len(schema.classes), len(schema.variables)
        floors = np.full(n_inputs, constants.recent_floor, np.float32)
        floors[: self.inputs.starts[1]] = constants.lasting_floor
        first = Constants._fields.index("prompt_step")
        return Arguments(
            rows,
            self.status,
            constants,
            self.seed,
            model.history.window or 2**62,
            self.sizes.fading,
            model.store.tables.n_deep_rates,
            self.inputs.reading(model, constants, self.status["unit"])[0],
            self.inputs.word_reading(model, constants, self.status["unit"]),
            Heads(self.weights, self.squares, floors, np.empty(n_inputs, np.float32)),
            np.reshape(constants[first : first + 12], (4, 3)),
            self.pools,
            self.memory.kept._replace(classes=self.memory.kept.classes[:n_classes]),
            self.memory.predictions,
            self.memory.track,
            self._lag(model, rows),
            self.pasts(model),
            _number_columns(model),
            model.class_prior,
            model.store.first_rows[model.index.term_rows["table"]] * self._has_met_every_row(model, rows),
            self.stand_ins,
            np.array(self.inputs.smooth, np.int64),
            Callee(),
            Callee(),
            np.empty((self.sizes.n_parts, n_classes)),
            np.empty(n_classes),
            np.empty(n_classes),
            np.empty((self.sizes.n_columns, 1)),
            np.empty((n_variables, 1), np.int32),
            np.empty(n_variables, np.int64),
            np.empty(len(self.memory.predictions.fingerprints)),
        )

    def pasts(self, model: Model) -> Pasts:
        return self.entities.arguments(model, self.status["unit"], self.options.label_delay <= 0)

    def dense_terms(self, model: Model) -> list[int]:
        slots = self.pasts(model).slots
        return [*slots["term"][slots["number"] >= 0].tolist(), *(self.inputs.smooth if self.inputs else ())]

    def _has_met_every_row(self, model: Model, rows: Rows | None = None) -> bool:
        """Otherwise, as on Spark, the kept rows' clocks do not say which tables hold them."""
        clock = model.n_rows if rows is None else rows.progress["clock"].item()
        return self.status["n_offered"].item() == clock

    def whole_sample(self, model: Model, change: Change) -> np.ndarray | None:
        if not self.status["whole_from"] or not self.status["n_kept"]:
            return None
        cells = memory.recoded_cells(self.used().kept_cells, change)
        return np.ascontiguousarray(cells[cells[:, WEIGHT_COLUMN] > 0].T)

    def stand_in(self, model: Model, keys: list[TableKey]) -> np.ndarray | None:
        status, first, used = self.status[0], model.history.replay.first, self.used()
        # Until the table showed that it is sorted, the latest rows were kept, and were like the first.
        end = max(first, status["whole_from"])
        is_old, times = used.kept_rows["clock"] < end, 0.0
        if (
            status["whole_from"]
            and not status["changed_at"]
            and self._has_met_every_row(model)
            and is_old.any()
        ):
            times = stand_in_weight(first / is_old.sum(), status["order"])
        is_filled = np.isin(model.index.term_rows["table"], [model.store.index[key] for key in keys])
        self.stand_ins = np.where(is_filled, np.array((times, end), STAND_INS), self.stand_ins)
        if not times:
            return None
        cells = np.ascontiguousarray(used.kept_cells[is_old & (used.kept_cells[:, WEIGHT_COLUMN] > 0)].T)
        cells[WEIGHT_COLUMN] *= times
        return cells

    def unlearning(self, model: Model, block: Block, rows: np.ndarray) -> list[Call]:
        variables = model.schema.grids.variables
        memories = corrections.Memories(
            self.status,
            *self.memory,
            self.pools,
            _number_columns(model),
            self.sizes.fading,
            self.pasts(model),
            model.store.tables,
            variables,
            np.empty(len(variables), np.int64),
        )
        return [partial(corrections.forget_rows, memories, block, rows, model.n_rows)]

    def erase(self, model: Model, owns: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        used = self.used()
        cells, columns = used.kept_cells.copy(), used.kept_columns.copy()
        clocks = np.where(self._has_met_every_row(model), used.kept_rows["clock"], -1)
        is_own = owns(cells[:, : model.schema.n_columns].T, clocks)
        erased = cells[is_own, : model.schema.n_columns].T, clocks[is_own]
        cells[is_own, WEIGHT_COLUMN], cells[is_own, WEIGHT_COLUMN + 1 :] = 0, np.nan
        columns["last"][WEIGHT_COLUMN + 1 :] = np.nan
        self.hold(used._replace(kept_cells=cells, kept_columns=columns))
        return erased

    def _lag(self, model: Model, rows: Rows) -> lag.Lag:
        delay, clock = self.options.label_delay, rows.progress["clock"].item()
        learns = len(rows.journal) or rows.block.weights.any()
        n_rows = min(max(delay, self.status["lag_rows"].item()), _LONGEST_LAG) if learns else 0
        states = np.zeros((n_rows, len(model.schema.variables)), np.int32)
        labels, weights = np.zeros(n_rows, np.int64), np.zeros(n_rows)
        if (first := max(clock - n_rows, model.history.replay.first)) < clock:
            block, slots = model.history.block(first, clock), np.arange(first, clock) % n_rows
            states[slots], labels[slots], weights[slots] = block.states.T, block.labels, block.weights
        return lag.Lag(max(delay, 0) if self.is_final else delay, states, labels, weights)

    def follow(self, model: Model, before: TermIndex, change: Change) -> None:
        schema, old, n_columns = model.schema, self.inputs, self.sizes.n_columns
        if not model.index.terms:
            return
        has_other_cells = bool(change.code_maps) or change.columns is not None
        if old is not None and any(self.entities.chains):
            self.entities = self.entities.followed(
                model, old.terms, before.terms, change, self.options.max_bytes
            )
        if old is not None and change.columns is not None:
            old, n_columns = old._replace(terms=before.terms), 0
        is_same = bool(
            old and n_columns and (old.terms is model.index.terms or old.terms == model.index.terms)
        )
        is_same &= bool(old and old.of_words) == bool(schema.words.columns)
        smooth = smooth_terms(model)
        is_same &= bool(old and old.smooth == smooth)
        inputs = old if is_same and old is not None else Inputs.of(model, model.index.terms, smooth)
        if schema.n_columns > n_columns:
            n_columns = max(schema.n_columns, n_columns * 5 // 4)
        sizes = self._sized(model, n_columns, len(inputs.term_of))
        if is_same and sizes == self.sizes and not has_other_cells:
            return
        used = self.used()
        used = used._replace(kept_cells=memory.recoded_cells(used.kept_cells, change))
        if change.columns is not None:
            used = used._replace(kept_columns=used.kept_columns[change.columns])
        sources = np.full(sizes.n_inputs, -1) if old is None else inputs.sources(old)
        is_kept = sizes[:-2] == self.sizes[:-2] and not has_other_cells
        self.inputs, self.sizes = inputs, sizes
        self._carry_weights(model, sources)
        self.hold(used, None if is_same else sources, is_kept)

    def _sized(self, model: Model, n_columns: int, n_inputs: int) -> memory.Sizes:
        horizon = model.history.window or 3 * model.store.half_lives[0]
        shape = n_columns, model.schema.class_capacity, n_inputs, self.entities.n_parts
        return memory.Sizes(self.options.max_bytes, horizon, *shape)

    def _carry_weights(self, model: Model, sources: np.ndarray) -> None:
        assert self.inputs is not None
        inputs, schema, constants = self.inputs, model.schema, self.present_constants
        n_offered, n_terms = self.status["n_offered"].item(), len(inputs.depths)
        born = np.where(sources[:n_terms] < 0, n_offered, np.append(self.born, 0)[sources[:n_terms]])
        self.stand_ins = np.append(self.stand_ins, np.zeros(1, STAND_INS))[sources[:n_terms]]
        if n_offered <= _FIRST_ROWS:
            sources = np.full(len(sources), -1)
        weights = np.zeros((4, schema.class_capacity + 1, len(sources)), np.float32)
        squares = np.zeros((3, *weights.shape[1:]), np.float32)
        weights[:, -1, :n_terms] = inputs.first_weights(model, constants)[0]
        weights[:, -1, inputs.of_words] = constants.first_word_weight
        new, old = np.flatnonzero(sources >= 0), sources[sources >= 0]
        for fresh, carried in ((weights, self.weights), (squares, self.squares)):
            fresh[:, : carried.shape[1] - 1, new], fresh[:, -1, new] = (
                carried[:, :-1, old],
                carried[:, -1, old],
            )
        self.weights, self.squares, self.born = weights, squares, born

    def propose(self, model: Model, statistics: StructureStatistics, change: Change) -> list[Network]:
        networks, found_share = proposing.networks(self, model, statistics, change)
        self.status = self.status.copy()
        self.status["checked_error"], self.status["found_share"] = self.status["prompt_error"], found_share
        return networks

    def take_entities(self, new: entities.Entities) -> None:
        self.entities = new
        if new.n_parts != self.sizes.n_parts:
            self.sizes = self.sizes._replace(n_parts=new.n_parts)
            self.hold(self.used(), is_as_long=True)

    def finish_check(self, model: Model, is_explicit: bool) -> None:
        if self.options.label_delay < 0:
            self.status = neighbours.with_lag(self.status, model)
        if self.inputs and self.status["is_fitted"]:
            head = fitting.Head(self.status, self.weights, self.squares, self.memory.kept)
            self.status, self.weights, self.squares, kept = fitting.refitted(
                head, model, self.inputs, self.present_constants
            )
            self.memory = self.memory._replace(kept=kept)
            self.status["is_short"] = self.status["regime"] == UNPREDICTED and model.n_rows < _SHORT_ROWS
        if self.status["whole_from"] and not self.status["is_fitted"]:
            # Tables that come and go upset the head, and a sorted table may end before its steps mend that.
            self.status, n_steps = self.status.copy(), self.constants.sorted_passes * model.check_gap
            self.status["steps_after_check"] = min(n_steps, _MOST_CHECK_STEPS)

    def next_gap(self, gap: int) -> int:
        n_offered, classes = self.status["n_offered"].item(), self.memory.kept.classes
        # Labels that are learned from at once make up for tables that come a little later.
        if self.status["regime"] == PROMPT:
            return gap
        gap = min(gap, max(16, int((n_offered - self.status["n_before"].item()) * self.constants.gap_share)))
        # In a sorted table, each class or segment calls for its own tables, and the last has few rows left.
        status, run = self.status[0], classes[classes["recent_share"] > 0.9]
        is_new = (run["n_offered"] < 0.7 * classes["n_offered"].sum()).any()
        if status["is_alone"] and np.count_nonzero(classes["n_offered"]) == 1:
            gap = min(gap, _GAP_IN_FIRST_RUN)  # it shows that it is sorted only when the next class comes
        if status["regime"] != UNPREDICTED or not (is_new or status["is_sorted"]):
            return gap
        if status["is_sorted"] and status["order"] == BY_CLASS:
            n_of_class = int(classes["n_offered"][status["last_label"]])
            gap = min(gap, max(_GAP_IN_A_RUN, n_of_class // 10, n_offered // 150))
        return min(gap, max(_GAP_IN_A_RUN, n_offered // 25))

    def may_restructure_freely(self, model: Model) -> bool:
        return model.history.replay.first == 0

    def contributions(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
    ) -> np.ndarray:
        return contributions.of_terms(self, model, states, variables, term)

    def word_contributions(self, model: Model, codes: np.ndarray) -> np.ndarray:
        return contributions.of_words(self, model, codes)

    def caution(self, model: Model) -> Caution | None:
        return contributions.caution(self, model)

    def state(self, model: Model, with_rows: bool) -> dict[str, Any]:
        twin = copy.copy(self)
        twin.hold(self.used() if with_rows else memory.nothing_used(self.memory.kept.classes))
        return {
            "options": self.options._asdict(),
            "constants": self.constants._asdict(),
            "status": saving.by_field(twin.status),
            "pools": saving.by_field(twin.pools),
            "weights": self.weights.copy(),
            "squares": self.squares.copy(),
            "born": self.born,
            "smooth": list(self.inputs.smooth if self.inputs else ()),
            "stand_ins": saving.by_field(self.stand_ins),
            "entities": self.entities.state(),
            "n_columns": self.sizes.n_columns,
            "memory": saving.memory_state(twin.used()),
        }

    def restore(self, model: Model, state: dict[str, Any]) -> None:
        self.options, self.constants = saving.checked_settings(
            Options(**state["options"]), state["constants"]
        )
        self.status, self.pools = (
            saving.from_fields(state["status"], STATUS),
            saving.from_fields(state["pools"], POOL),
        )
        self.sizes = self.sizes._replace(max_bytes=self.options.max_bytes)
        used = memory.nothing_used()
        if model.index.terms:
            smooth = tuple(state["smooth"])
            saving.require(set(smooth) <= set(smooth_terms(model)), "the smooth terms")
            self.inputs = Inputs.of(model, model.index.terms, smooth)
            self.entities = entities.Entities.restored(state["entities"], model)
            self.sizes = self._sized(model, int(state["n_columns"]), len(self.inputs.term_of))
            self.weights, self.squares = (
                np.array(state[name], np.float32, order="C") for name in ("weights", "squares")
            )
            self.born, used = np.array(state["born"], np.int64), saving.memory_from(state["memory"])
            self.stand_ins = np.resize(saving.from_fields(state["stand_ins"], STAND_INS), len(self.born))
            shape = (self.sizes.n_classes + 1, self.sizes.n_inputs)
            shapes = (self.weights.shape, self.squares.shape, self.born.shape)
            saving.require(shapes == ((4, *shape), (3, *shape), self.inputs.depths.shape), "the weights")
        saving.check_memory(used, self.status, self.pools, self.sizes, model)
        self.hold(used)

    def adopt(self, model: Model, other: Self, variables: np.ndarray) -> None:
        """An empty model takes the other's weights and its standing, but none of the rows that it holds."""
        has_room = self.weights.shape[1] >= other.weights.shape[1]
        if self.inputs and other.inputs and has_room and len(self.inputs.starts) == len(other.inputs.starts):
            own = [*variables.tolist(), -1]
            terms = {
                term._replace(child=own[term.child], parents=tuple(own[v] for v in term.parents)): i
                for term, i in other.inputs.terms.items()
            }
            self.weights, self.squares, self.born = other.weights, other.squares, other.born
            self.status, self.pools, self.stand_ins = other.status, other.pools, other.stand_ins
            self._carry_weights(model, self.inputs.sources(other.inputs._replace(terms=terms)))
            self.hold(memory.nothing_used(other.memory.kept.classes))


def stand_in_weight(n_rows: float, order: int) -> float:
    """For a kept row that stands for so many. Weights add noise, and only the classes' odds call for them."""
    return n_rows if order == BY_CLASS else min(n_rows, 1.0)


def _number_columns(model: Model) -> np.ndarray:
    return np.flatnonzero(np.bincount(model.schema.grids.variables["number_column"] + 1)[1:])
