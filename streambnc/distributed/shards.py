"""Counting part of a batch away from the model, and adding such parts up.

A shard has vocabularies of its own, so workers need not agree on new categories or classes. It never
forgets, and it holds a uniform sample of its rows *out* of its counts, for the model to learn one by one.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from streambnc.counts.history import as_block, block_rows
from streambnc.counts.replay import Piece
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import tally
from streambnc.encoding.alignment import aligned, by_kind
from streambnc.encoding.batches import encode, encode_known
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.schema import Schema
from streambnc.encoding.values import sort_key
from streambnc.encoding.words import Packed
from streambnc.engine import WEIGHT_COLUMN, Block
from streambnc.engine.admission import Admission, check_classes
from streambnc.engine.merge import (
    add_counts,
    add_pair_counts,
    add_words,
    adopt_states,
    raw_rows,
    translation_of,
)
from streambnc.engine.settings import Settings
from streambnc.engine.state import State
from streambnc.structure.naive import naive_bayes
from streambnc.structure.networks import Network
from streambnc.threads import run_calls

Rows = tuple[Frame, Labels, np.ndarray]

_SAMPLE_CELLS, _FEWEST_SAMPLED = 4_000_000, 1024
# Each part may offer this many times its even share of the sample, since parts differ in size.
_SAMPLE_SLACK = 4


def bounded_sample(sample_rows: int, n_columns: int) -> int:
    """Wide rows are sampled more thinly."""
    return min(sample_rows, max(_FEWEST_SAMPLED, _SAMPLE_CELLS // n_columns))


@dataclass(frozen=True)
class ShardSpec:
    """What a worker needs to count for a model: its states and networks, with no counts."""

    settings: Settings
    schema: Schema
    networks: list[Network]
    given_up: frozenset[TableKey]
    pair_priority: list[int]
    sample_rows: int
    # The model's rows so far, which makes the sample differ from batch to batch but not between retries.
    clock: int

    @classmethod
    def of(cls, state: State, sample_rows: int) -> ShardSpec:
        return cls(
            replace(state.settings, derive=naive_bayes, half_lives=(math.inf,), uses_bulk_kernels=True),
            copy.deepcopy(state.schema),
            state.networks,
            state.budget.given_up,
            list(state.pairs.priority),
            bounded_sample(sample_rows, state.schema.n_columns),
            state.n_rows,
        )

    def build(self, settings: Settings | None = None) -> State:
        """A state with empty tables."""
        state = State(settings or self.settings)
        vars(state.schema).update(vars(copy.deepcopy(self.schema)))  # the state's parts share this object
        state.budget.given_up, state.pairs.priority = self.given_up, list(self.pair_priority)
        if self.networks:
            state.follow_schema(networks=self.networks)
        return state


@dataclass
class Shard:
    schema: Schema
    tables: TableStore
    pairs: TableStore
    # By word, one rate and class.
    words: np.ndarray
    n_counted: int
    # The rows that are not counted, in the order of their priorities: a random number drawn for each.
    sample: Piece
    priorities: np.ndarray

    @property
    def n_rows(self) -> int:
        return self.n_counted + len(self.priorities)

    def sampled_rows(self) -> Rows:
        cells = self.sample.cells(self.schema.n_columns)
        return raw_rows(self.schema, cells)


class ShardCounter:
    """Counts one part of a batch, or adds up shards. The sample is the rows with the lowest priorities."""

    def __init__(self, spec: ShardSpec, part: int = 0, n_parts: int = 1) -> None:
        self._state = spec.build()
        self._random = np.random.default_rng([spec.clock, part])
        self._sample_rows = math.ceil(spec.sample_rows * min(1, _SAMPLE_SLACK / n_parts))
        # The cells and priorities of the rows set aside, and the priority from which a row has no chance.
        self._held = [(np.empty((0, 0)), np.empty(0))]
        self._priority_limit = 1.0 if self._sample_rows else 0.0
        self._n_counted = 0

    def count(self, frame: Frame, labels: Labels, weights: np.ndarray) -> None:
        if not weights.all():
            rows = np.flatnonzero(weights)
            frame, labels, weights = frame.take(rows), labels.take(rows), weights[rows]
        self._take(frame, labels, weights, self._random.random(len(frame)))

    def add(self, shard: Shard) -> None:
        if not shard.n_rows:
            return
        state = self._state
        check_classes(state, shard.schema.classes)
        adopt_states(state, shard.schema)
        translation = translation_of(state.schema, shard.schema)
        add_counts(state, [shard.tables], translation, 0, 0)
        add_pair_counts(state, shard.pairs, translation, 0, 0)
        add_words(state, shard.words, shard.schema, 0)
        self._n_counted += shard.n_counted
        self._take(*shard.sampled_rows(), shard.priorities)

    def finish(self) -> Shard:
        state, (cells, priorities) = self._state, self._thin_sample()
        order = np.argsort(priorities)
        sample = Piece.of(np.ascontiguousarray(cells.take(order, axis=1)))
        state.store.cache, state.pairs.store.cache = {}, {}
        return Shard(
            state.schema,
            state.store,
            state.pairs.store,
            state.words.counts,
            self._n_counted,
            sample,
            priorities[order],
        )

    def _take(self, frame: Frame, labels: Labels, weights: np.ndarray, priorities: np.ndarray) -> None:
        frame, step = by_kind(frame, self._state.schema), block_rows(self._state.schema)
        for start in range(0, len(frame), step):
            stop = start + step
            cells, states = self._encode(
                frame.slice(start, stop), labels.slice(start, stop), weights[start:stop]
            )
            self._hold_out(cells, priorities[start:stop])
            self._count(as_block(cells, states))

    def _encode(self, frame: Frame, labels: Labels, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state, schema = self._state, self._state.schema
        segment = encode(schema, frame, labels, weights, state.budget.takes_features())
        if segment.n_rows == len(frame) and not segment.arrivals:
            states, n_known = schema.states(segment.cells)
            if n_known == len(frame):
                return segment.cells, states
        _admit_all(state, frame, labels)
        if schema.is_informative:  # only now are the gaps of new features seen
            _admit_all(state, frame, labels)
        cells = encode_known(schema, frame, labels, weights)
        return cells, schema.states(cells)[0]

    def _hold_out(self, cells: np.ndarray, priorities: np.ndarray) -> None:
        """Set aside the rows that may be in the sample, and take their weight from `cells`."""
        rows = np.flatnonzero(priorities < self._priority_limit)
        if len(rows) > self._sample_rows:
            rows = rows[_lowest(priorities[rows], self._sample_rows)]
            self._priority_limit = priorities[rows].max()
        self._held.append((cells.take(rows, axis=1), priorities[rows]))
        cells[WEIGHT_COLUMN, rows] = 0
        if sum(len(held_priorities) for _, held_priorities in self._held) > 3 * self._sample_rows:
            self._thin_sample()

    def _thin_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Count the held rows that have been displaced, and return the cells and priorities of the rest."""
        schema, priorities = self._state.schema, np.concatenate([priorities for _, priorities in self._held])
        cells, start = (
            np.full((schema.n_columns, len(priorities)), np.nan),
            0,
        )  # earlier rows may have fewer columns
        for part, _ in self._held:
            cells[: len(part), start : start + part.shape[1]] = part
            start += part.shape[1]
        if len(priorities) > self._sample_rows:
            is_kept = _lowest(priorities, self._sample_rows)
            displaced = np.ascontiguousarray(cells.compress(~is_kept, axis=1))
            self._count(as_block(displaced, schema.states(displaced)[0]))
            cells, priorities = cells.compress(is_kept, axis=1), priorities[is_kept]
            self._priority_limit = priorities.max()
        self._held = [(cells, priorities)]
        return cells, priorities

    def _count(self, block: Block) -> None:
        if n_rows := int(np.count_nonzero(block.weights)):
            pairs = self._state.pairs.store
            self._state.count(block, 0)
            self._state.words.add(self._state.schema, block.cells, 0)
            run_calls(tally(pairs, np.arange(len(pairs.keys)), block, 0))
            self._n_counted += n_rows


def _lowest(priorities: np.ndarray, n: int) -> np.ndarray:
    """Marks the `n` lowest."""
    marks = np.ones(len(priorities), bool)
    if len(priorities) > n:
        marks[np.argpartition(priorities, n)[n:]] = False
    return marks


def _admit_all(state: State, frame: Frame, labels: Labels) -> None:
    """Give every value and label a state at once, as the order of a shard's rows means nothing."""
    schema, admission = state.schema, Admission(state)
    classes = [labels.values[i] for i in np.unique(labels.indices).tolist()]
    check_classes(state, classes)
    for label in classes:
        admission.add_class(label)
    frame = aligned(schema, frame)
    if Packed.WORDS in frame.columns:
        rows = frame.columns.pop(Packed.WORDS).values
        words = [word for word in dict.fromkeys(chain.from_iterable(rows)) if word not in schema.words.codes]
        admission.add_words(words, max(map(len, rows)))
    for name in sorted(frame.columns, key=sort_key):
        column, feature = frame.columns[name], schema.by_name.get(name)
        numbers, categories = [], []
        is_binned = feature is not None and schema.variables[feature.main].bins.values is None
        if column.numbers is not None and not is_binned:
            numbers = np.unique(column.numbers[column.numbers == column.numbers]).tolist()
            if column.is_boolean:
                numbers = [bool(number) if number in (0, 1) else number for number in numbers]
        if column.indices is not None:
            used, times = np.unique(column.indices[column.indices >= 0], return_counts=True)
            # The commonest first, in case the vocabulary fills up.
            categories = [column.values[i] for i in used[np.argsort(-times, kind="stable")].tolist()]
        if (numbers or categories) and (feature := admission.feature(name)) is not None:
            admission.add_numbers(feature, numbers)
            for value in categories:
                admission.add_category(feature, value)
    admission.finish()
    schema.refresh()
