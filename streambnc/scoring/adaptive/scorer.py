"""The adaptive scorer's state, and how it follows the tables, takes part in a check, and is saved."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from streambnc._kernels import adaptive, corrections, lag, votes
from streambnc._kernels.adaptive_state import STAND_INS, STATUS, WORD_SCALE, Arguments, Constants
from streambnc._kernels.binding import Binding, Callee
from streambnc._kernels.changes import BY_CLASS
from streambnc._kernels.entities import N_PARTS, OTHERS, Pasts
from streambnc._kernels.heads import LATE, OF_STEADY, POOL, PROMPT, STEADY, STEADY_MEAN, UNPREDICTED, Heads
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Block
from streambnc._kernels.row_loop import Rows
from streambnc.counts.replay import recoded
from streambnc.counts.store import TableKey
from streambnc.encoding.bins import CODE_GRID
from streambnc.scoring.adaptive import entities, fitting, growth, memory, neighbours, recurring, saving
from streambnc.scoring.adaptive.growth import Chain
from streambnc.scoring.adaptive.inputs import Inputs, smooth_terms, tabulated
from streambnc.scoring.scorer import Caution, Change, Scorer
from streambnc.scoring.term_index import TermIndex
from streambnc.scoring.terms import Model, product_arguments
from streambnc.structure.networks import Network
from streambnc.structure.packing import packed_kdbs
from streambnc.structure.statistics import StructureStatistics
from streambnc.threads import Call

_CALLEES = {"vote": votes.vote, "take_out_latest": lag.take_out_latest}
_LONGEST_LAG = 4096
# So early, columns are still getting their bins, and weights are set afresh for each new layout.
_FIRST_ROWS = 64
_JUDGED_CELLS = 100_000
_LONGEST_TRIAL, _GAP_IN_A_RUN, _GAP_IN_FIRST_RUN = 3000, 64, 1000
_SORTED_AGE, _MOST_CHECK_STEPS = 2000, 3000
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
    def n_bytes(self) -> int:
        return self.memory.n_bytes + self.entities.cells.nbytes if self.inputs else 0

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
        constants, schema, n_inputs = self.constants, model.schema, self.sizes.n_inputs
        n_classes, n_variables = len(schema.classes), len(schema.variables)
        floors = np.full(n_inputs, constants.recent_floor, np.float32)
        floors[: self.inputs.starts[1]] = constants.lasting_floor
        if self.status["is_fitted"]:
            constants = constants._replace(most_young_steps=constants.most_fitted_steps)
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
            np.reshape(constants[first : first + 9], (3, 3)),
            self.pools,
            self.memory.kept._replace(classes=self.memory.kept.classes[:n_classes]),
            self.memory.predictions,
            self.memory.track,
            self._lag(model, rows),
            self._pasts(model),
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

    def _pasts(self, model: Model) -> Pasts:
        return self.entities.arguments(model, self.status["unit"], self.options.label_delay <= 0)

    def _past_weights(self) -> np.ndarray:
        is_timed = self.options.label_delay <= 0 and not self.status["is_alone"]
        return self.entities.weights[self.status["regime"].item() if is_timed else UNPREDICTED]

    def dense_terms(self, model: Model) -> list[int]:
        slots = self._pasts(model).slots
        return [*slots["term"][slots["number"] >= 0].tolist(), *(self.inputs.smooth if self.inputs else ())]

    def _has_met_every_row(self, model: Model, rows: Rows | None = None) -> bool:
        """Otherwise, as on Spark, the kept rows' clocks do not say which tables hold them."""
        clock = model.n_rows if rows is None else rows.progress["clock"].item()
        return self.status["n_offered"].item() == clock

    def whole_sample(self, model: Model, change: Change) -> np.ndarray | None:
        if not self.status["whole_from"] or not self.status["n_kept"]:
            return None
        cells = _recoded(self.used().kept_cells, change)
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
            self._pasts(model),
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
        used = used._replace(kept_cells=_recoded(used.kept_cells, change))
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
        inputs, schema, constants = self.inputs, model.schema, self.constants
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

    def worth(self) -> np.ndarray:
        """For each term, about how much log loss it saves: its weights squared, times their curvature."""
        assert self.inputs is not None
        status, total = self.status[0], np.zeros(self.sizes.n_inputs)
        spans = {
            STEADY: min(status["n_steady"], self.constants.steady_memory_steps),
            PROMPT: min(status["n_prompt"], self.constants.memory_steps),
        }
        for head, n_steps in spans.items():
            if head == STEADY or status["regime"] == PROMPT:
                saved = np.einsum("ci,ci,ci->i", self.weights[head], self.weights[head], self.squares[head])
                total += saved / (2 * max(n_steps, 1))
        return np.bincount(self.inputs.term_of, total)[: len(self.born)]

    def propose(self, model: Model, statistics: StructureStatistics, change: Change) -> list[Network]:
        schema, constants, n_offered = model.schema, self.constants, self.status["n_offered"].item()
        worth: dict[Chain, float] = {
            (v,): 0.0 for feature in schema.features for v in feature.variables_in_use()
        }
        untried, before = set[Chain](), set[Chain]()
        # A grid that has gone out of use gives way to its feature's main bins.
        in_use = [
            v if (v,) in worth else schema.features[each.feature].main
            for v, each in enumerate(schema.variables)
        ]
        trial = min(n_offered // 3, _LONGEST_TRIAL)
        if self.inputs is not None:
            for term, value, born in zip(
                self.inputs.terms, self.worth().tolist(), self.born.tolist(), strict=True
            ):
                if term.child >= 0:
                    chain = tuple(map(in_use.__getitem__, (term.child, *term.parents)))
                    worth[chain] = value
                    before.add(chain)
                    if n_offered - born < trial:
                        untried.add(chain)
        self._choose_entities(model, statistics, change)
        for chain in [*growth.required_chains(schema, statistics), *self.entities.chains]:
            for depth in range(2, len(chain) + 1):
                worth.setdefault(chain[:depth], 0.0)
                untried.add(chain[:depth])
        rows = self._residuals(model, change)
        if rows is not None:
            # In a merge, several checks come at one row.
            n_steps = self.status["n_steady"].item() * bool(self.status["merged_order"])
            random = np.random.default_rng(
                [self.seed, model.n_rows + n_steps * bool(model.history.replay.first)]
            )
            n_candidates = int(constants.n_candidates)
            candidates = growth.drawn_candidates(schema, worth, self.options.k, n_candidates, random)
            candidates = growth.allowed(schema, statistics, candidates)
            # What a sorted table calls for is always new, so it stays young while there is room for trials.
            is_young = neighbours.is_table(self.status) and len(untried) < constants.most_deep_tables / 2
            age = min(n_offered, _SORTED_AGE) if is_young else n_offered
            margin = constants.margin * min(age / constants.margin_rows, 1)
            for chain in (
                growth.best_candidates(schema, candidates, rows, margin, constants) if candidates else ()
            ):
                for depth in range(2, len(chain) + 1):
                    worth.setdefault(chain[:depth], 0.0)
                    untried.add(chain[:depth])
            worth = growth.pruned(worth, untried, constants)
        if model.networks and set(worth) == before and model.networks == model.index.networks:
            return model.networks
        return self._networks(model, statistics, worth)

    def _choose_entities(self, model: Model, statistics: StructureStatistics, change: Change) -> None:
        """A window promises that older rows have no say, so it has none."""
        schema, used, options = model.schema, self.used(), self.options
        if model.history.window or not recurring.candidates(schema) or not len(used.kept_rows):
            return
        slots = np.argsort(-used.kept_rows["clock"], kind="stable")[: _JUDGED_CELLS // len(schema.classes)]
        if not len(slots := slots[used.kept_cells[slots, WEIGHT_COLUMN] > 0]):
            return
        cells = np.ascontiguousarray(_recoded(used.kept_cells[slots], change).T)
        chances = used.kept_chances[slots, : len(schema.classes)] * (
            used.kept_rows["scored_clock"][slots, None] >= 0
        )
        random, edges = np.random.default_rng([self.seed, model.n_rows]), statistics if options.k else None
        chosen = recurring.chosen(self.entities, schema, edges, cells, chances, change.state_maps, random)
        self.take_entities(self.entities.holding(chosen, model, options.max_bytes))

    def take_entities(self, new: entities.Entities) -> None:
        self.entities = new
        if new.n_parts != self.sizes.n_parts:
            self.sizes = self.sizes._replace(n_parts=new.n_parts)
            self.hold(self.used(), is_as_long=True)

    def _residuals(self, model: Model, change: Change) -> growth.Residuals | None:
        used, n_classes = self.used(), len(model.schema.classes)
        clocks = used.kept_rows["scored_clock"]
        n_rows = min(
            int(self.constants.n_judging_rows), _JUDGED_CELLS // max(n_classes, 1), int((clocks >= 0).sum())
        )
        if n_rows < 20 or n_classes < 2:
            return None
        slots = np.argsort(np.arange(len(clocks)) - clocks * len(clocks))[:n_rows]
        cells = np.ascontiguousarray(_recoded(used.kept_cells[slots], change).T)
        states = model.schema.states(cells)[0]
        return growth.Residuals(
            states, cells[LABEL_COLUMN], cells[WEIGHT_COLUMN], used.kept_chances[slots, :n_classes]
        )

    def _networks(
        self, model: Model, statistics: StructureStatistics, worth: dict[Chain, float]
    ) -> list[Network]:
        schema, options, ends = model.schema, self.options, growth.chain_ends(worth)
        ends.sort(key=lambda chain: -sum(worth.get(chain[:depth], 0.0) for depth in range(2, len(chain) + 1)))
        seen = {
            v: (f, n_bins)
            for f, feature in enumerate(schema.features)
            for n_bins, v in feature.variables.items()
        }
        # Each copy of a required family goes to another member.
        required = growth.required_chains(schema, statistics)
        ends = required * options.n_members + [chain for chain in ends if chain not in required]
        families = ([seen[v] for v in chain] for chain in ends)
        has_codes = any(CODE_GRID in feature.variables for feature in model.schema.features)
        grids = (*options.grids, *[CODE_GRID] * has_codes)
        return packed_kdbs(statistics.features, families, options.n_members, grids)

    def finish_check(self, model: Model, is_explicit: bool) -> None:
        if self.options.label_delay < 0:
            self.status = neighbours.with_lag(self.status, model)
        if self.inputs and self.status["is_fitted"]:
            head = fitting.Head(self.status, self.weights, self.squares, self.memory.kept)
            self.status, self.weights, self.squares, kept = fitting.refitted(
                head, model, self.inputs, self.constants
            )
            self.memory = self.memory._replace(kept=kept)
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
        if status["is_sorted"] and status["order"] == BY_CLASS and len(run):
            gap = min(gap, max(_GAP_IN_A_RUN, int(run["n_offered"][0]) // 10, n_offered // 150))
        return min(gap, max(_GAP_IN_A_RUN, n_offered // 25))

    def may_restructure_freely(self, model: Model) -> bool:
        return model.history.replay.first == 0

    def _inputs(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None, term: int | None
    ) -> Any:
        """Rows by class codes by inputs, and which inputs those are."""
        assert self.inputs is not None
        reading, which = self.inputs.reading(model, self.constants, self.status["unit"], term)
        return tabulated(model, reading, states, variables), which

    def pooled_weights(self, n_classes: int) -> np.ndarray:
        """By class code and input: the one weighted sum that the pool makes of the heads."""
        regime = self.status["regime"].item()
        of_frequencies, of_steady, of_timely = self.pools["powers"][regime]
        steady, timely = (
            (head[:n_classes] + head[-1]).astype(float)
            for head in self.weights[[STEADY_MEAN, min(regime, LATE)]]
        )
        weights = of_steady * steady + of_timely * timely
        weights[:, 0] += of_frequencies - of_steady - of_timely
        weights[:, 0] += self.memory.kept.classes["doubt"][:n_classes] * (1 - weights[:, 0])
        return weights

    def contributions(
        self, model: Model, states: np.ndarray, variables: np.ndarray | None = None, term: int | None = None
    ) -> np.ndarray:
        assert self.inputs is not None
        inputs, which = self._inputs(model, states, variables, term)
        n_classes, weights = inputs.shape[1], self.pooled_weights(inputs.shape[1])
        products, terms = (inputs * weights[:, which]).transpose(0, 2, 1), self.inputs.term_of[which]
        if len(numbers := np.flatnonzero(np.isin(which, np.r_[self.inputs.of_numbers]))):
            presence = (inputs[:, 0, numbers[:-1], None] != 0) * self.inputs.presence
            smooth = products[:, numbers[:-1]] + presence * weights[:, which[numbers[-1]]]
            products[:, numbers] = 0
            products[:, np.searchsorted(which[: numbers[0]], terms[numbers[:-1]])] += smooth
        if not term and len(model.class_prior):
            products[:, 0] += np.log(model.class_prior) - inputs[:, :, 0]
        elif not term:
            classes, status = self.memory.kept.classes[:n_classes], self.status[0]
            power = self.pools["powers"][status["regime"], OF_STEADY] * (1 - status["drift_explained"])
            products[:, 0] += classes["shift"] + power * classes["drift"]
        if term is not None:
            scores = products[:, terms == term].sum(axis=1, keepdims=True)
        else:
            scores = np.zeros((len(inputs), self.inputs.starts[1], n_classes))
            for start, stop in zip(self.inputs.starts[:-1], self.inputs.starts[1:], strict=True):
                scores[:, : stop - start] += products[:, start:stop]
            scores = scores[:, : len(self.born)]
        if self.sizes.n_parts > N_PARTS and len(inputs):
            pasts, frequencies = self._pasts(model), inputs[0, :, 0]
            entities.correct(scores, term, pasts, self._past_weights(), model, states, variables, frequencies)
        return scores

    def word_contributions(self, model: Model, codes: np.ndarray) -> np.ndarray:
        assert self.inputs is not None
        reading = self.inputs.word_reading(model, self.constants, self.status["unit"])
        ratios = model.words.log_ratios(reading, codes, model.n_rows)
        weights = self.pooled_weights(len(model.schema.classes))[:, self.inputs.of_words]
        scale = WORD_SCALE * (1 + self._past_weights()[OTHERS])
        return np.einsum("iwc,ci->wc", ratios[: weights.shape[1]], weights) * scale

    def caution(self, model: Model) -> Caution | None:
        if not (share := self.pools["caution"][self.status["regime"].item()].item()):
            return None
        no_row = np.full((len(model.schema.variables), 1), -1, np.int32)
        odds = np.exp(self._inputs(model, no_row, None, 0)[0][0, :, 0].astype(float))
        return Caution(share, model.class_prior if len(model.class_prior) else odds / odds.sum())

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
    return np.array(sorted(f.number_column for f in model.schema.features if f.number_column >= 0), np.int64)


def _recoded(cells: np.ndarray, change: Change) -> np.ndarray:
    cells = cells.copy() if change.code_maps else cells
    for column, codes in change.code_maps.items():
        cells[:, column] = recoded(cells[:, column], codes)
    return cells if change.columns is None else cells[:, change.columns]
