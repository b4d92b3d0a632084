"""The model's side of learning a batch that is counted elsewhere.

An update is a generator: it yields a spec whenever it needs a pass over the batch, and is sent the
sum of the shards. Most batches take one pass. Another follows when a column first needs bins, or when the
check after the batch wants tables that the batch was not counted into.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Generator, Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from streambnc.counts.cells import IS_SPARSE, N_SLOTS, N_USED, ROW_WIDTH, SHALLOW_ARITY, START
from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import tally
from streambnc.distributed.shards import Rows, Shard, ShardSpec
from streambnc.encoding.bins import quantile_bins
from streambnc.engine.admission import Admission, check_classes
from streambnc.engine.batches import learn_frame
from streambnc.engine.checks import pass_events, restructure
from streambnc.engine.core import Engine
from streambnc.engine.kernels import NEVER
from streambnc.engine.merge import add_counts, add_pair_counts, adopt_states, translation_of
from streambnc.engine.settings import Settings
from streambnc.engine.state import engine_from, state_of

Update = Generator[ShardSpec, Shard, Engine]
Key = TypeVar("Key", bound=Hashable)
# A table's variables, each with its bin edges. Tables of one signature hold the same counts.
Signature = tuple[tuple[int, bytes], ...]

SAMPLE_ROWS = 16_384


class Gaps(NamedTuple):
    """The tables that hold only the batch's sample, and the size of that."""

    tables: list[TableKey]
    pairs: list[TableKey]
    n_sampled: int


def check_shardable(settings: Settings) -> None:
    """Refuse the options that depend on the order of the rows within a batch."""
    if settings.window is not None:
        raise ValueError(
            "window cannot be used on partitioned batches, whose rows have no order; use half_life"
        )
    if settings.drift_detector is not None:
        raise ValueError(
            "drift_detector cannot be used on partitioned batches, since it needs each row's error in order; "
            "a shorter grace_period has the structure checked after every batch"
        )


def batch_update(
    engine: Engine, pilot: Rows | None = None, sample_rows: int = SAMPLE_ROWS, is_whole: bool = False
) -> Update:
    """Returns an engine that has learned the batch too. `engine` is left alone, in case a pass fails.

    `pilot` is a few of the batch's rows, from which an empty model takes its first bins and structure.
    `is_whole` says that no batch follows, so an empty model should get the batch model's structure.
    """
    check_shardable(engine.settings)
    is_first = not engine.n_rows
    draft = _piloted(engine.settings, pilot) if is_first else _copied(engine)
    gaps = yield from _learn(draft, sample_rows, is_explicit=is_first and is_whole)
    if not draft.n_rows:
        return engine
    if gaps and is_first:
        # Starting over costs the same pass as filling the gaps, and fits the weights and losses afresh.
        draft = _emptied(draft)
        gaps = yield from _learn(draft, sample_rows, is_explicit=is_whole)
    if gaps:
        _fill(draft, gaps, (yield ShardSpec.of(draft, 0)))
    return draft


def run_updates(
    updates: Mapping[Key, Update], count: Callable[[dict[Key, ShardSpec]], Mapping[Key, Shard]]
) -> dict[Key, Engine]:
    """Take updates on one batch to their ends. `count` makes one pass for all that still need it."""
    engines: dict[Key, Engine] = {}
    specs = {key: next(steps) for key, steps in updates.items()}
    while specs:
        for key, shard in count(dict(specs)).items():
            try:
                specs[key] = updates[key].send(shard)
            except StopIteration as end:
                engines[key] = end.value
                del specs[key]
    return engines


def _copied(engine: Engine) -> Engine:
    twin = engine_from(engine.settings, state_of(engine, with_replay=False))
    twin.history.replay = copy.copy(engine.history.replay)
    twin.history.replay.pieces = list(engine.history.replay.pieces)  # a piece never changes
    return twin


def _emptied(engine: Engine) -> Engine:
    twin = ShardSpec.of(engine, 0).build(engine.settings)
    twin.check_gap = engine.check_gap
    return twin


def _piloted(settings: Settings, pilot: Rows | None) -> Engine:
    engine = Engine(settings)
    if pilot is None:
        return engine
    learn_frame(engine, *pilot)
    engine.next_check = engine.n_rows
    pass_events(engine)
    return _emptied(engine)


def _learn(engine: Engine, sample_rows: int, is_explicit: bool) -> Generator[ShardSpec, Shard, Gaps | None]:
    shard = yield ShardSpec.of(engine, sample_rows)
    n_features = len(engine.schema.features)
    while _agree_on_bins(engine, shard):
        shard = yield ShardSpec.of(engine, sample_rows)
    if not shard.n_rows:
        return None

    engine.pairs.catch_up(engine.n_rows)
    _adopt(engine, shard)
    clock = engine.n_rows + shard.n_counted
    translation = translation_of(engine.schema, shard.schema)
    tables = _aged(shard.tables, engine.store.half_lives, shard.n_counted)
    pairs = _aged(shard.pairs, engine.pairs.store.half_lives, shard.n_counted)
    lacking = add_counts(engine, [tables], translation, 1, clock)
    lacking_pairs = add_pair_counts(engine, pairs, translation, 1, clock)
    counted = _signatures(engine, set(engine.store.keys) - set(lacking))
    counted_pairs = _signatures(engine, set(engine.pairs.store.keys) - set(lacking_pairs))
    if len(engine.store.half_lives) == 1:
        counted |= counted_pairs - _signatures(engine, set(lacking))  # new tables borrow from the pairs

    _skip_to(engine, clock)
    # No check may come before the last row: it would derive a structure and then miss the rest.
    next_check = 0 if len(engine.schema.features) > n_features else engine.next_check
    engine.next_check = engine.next_trim = NEVER
    learn_frame(engine, *shard.sampled_rows())
    if is_explicit:
        restructure(engine, is_explicit=True)
        next_check = engine.n_rows + engine.check_gap
    engine.next_check, engine.next_trim = next_check, engine.n_rows
    pass_events(engine)

    gaps = Gaps(
        [key for key in engine.store.keys if _signature(engine, key) not in counted],
        [key for key in engine.pairs.store.keys if _signature(engine, key) not in counted_pairs],
        len(shard.priorities),
    )
    return gaps if shard.n_counted and (gaps.tables or gaps.pairs) else None


def _adopt(engine: Engine, shard: Shard) -> None:
    check_classes(engine, shard.schema.classes)
    adopt_states(engine, shard.schema)


def _agree_on_bins(engine: Engine, shard: Shard) -> bool:
    """Bin the columns that the workers have binned, each in its own way. True if there were any."""
    schema, admission = engine.schema, Admission(engine)
    for theirs in sorted(shard.schema.features, key=lambda feature: str(feature.name)):
        bins, feature = shard.schema.variables[theirs.main].bins, schema.by_name.get(theirs.name)
        if bins.values is not None or (feature and schema.variables[feature.main].bins.values is None):
            continue
        if (feature := admission.feature(theirs.name)) is None:
            continue
        frame, _, weights = shard.sampled_rows()
        numbers = frame.columns[theirs.name].numbers
        assert numbers is not None
        is_known = ~np.isnan(numbers)
        if np.count_nonzero(is_known) >= bins.sample_size:
            bins = quantile_bins(numbers[is_known], weights[is_known], schema.n_bins)
        admission.set_bins(feature, bins)
    if admission.changes_layout:
        check_classes(engine, shard.schema.classes)
        for label in shard.schema.class_codes:  # an empty model needs one before it can have tables
            admission.add_class(label)
    admission.finish()
    return admission.changes_layout


def _skip_to(engine: Engine, clock: int) -> None:
    """Move the clock past rows that were counted elsewhere. The replay buffer holds samples, with no gaps."""
    replay, n_skipped = engine.history.replay, clock - engine.n_rows
    # Its rows do not age by the skipped ones, so as many go as would have faded.
    replay.keep_last(round(len(replay) * 2 ** (-n_skipped / engine.settings.half_lives[0])))
    replay.first, replay.end = replay.first + n_skipped, replay.end + n_skipped
    engine.n_rows = engine.pairs.clock = clock


def _fill(engine: Engine, gaps: Gaps, shard: Shard) -> None:
    """Count into the gaps what the replay buffer holds of earlier batches, then the whole of this one."""
    _adopt(engine, shard)
    history, pairs = engine.history, engine.pairs.store
    tables = [key for key in gaps.tables if key in engine.store.index]
    pair_keys = [key for key in gaps.pairs if key in pairs.index]
    _clear(engine.store, tables)
    _clear(pairs, pair_keys)
    pair_tables = np.array([pairs.index[key] for key in pair_keys], np.int64)
    batch_start, sample_start = engine.n_rows - shard.n_rows, engine.n_rows - gaps.n_sampled
    for clock, block in history.blocks(history.start(engine.n_rows), sample_start):
        clock = max(clock - (sample_start - batch_start), 0)
        engine.count(block, clock, tables)
        tally(pairs, pair_tables, block, clock)

    translation = translation_of(engine.schema, shard.schema)
    ours = translation.variables.tolist()

    def part(source: TableStore, keys: list[TableKey], target: TableStore) -> TableStore:
        wanted = {key.variables for key in keys}
        chosen = [key for key in source.keys if tuple(sorted(ours[v] for v in key.variables)) in wanted]
        return _aged(source, target.half_lives, shard.n_rows, chosen)

    add_counts(engine, [part(shard.tables, tables, engine.store)], translation, 1, engine.n_rows)
    add_pair_counts(engine, part(shard.pairs, pair_keys, pairs), translation, 1, engine.n_rows)


def _signature(engine: Engine, key: TableKey) -> Signature:
    return tuple((v, engine.schema.variables[v].bins.edges.tobytes()) for v in key.variables)


def _signatures(engine: Engine, keys: set[TableKey]) -> set[Signature]:
    return {_signature(engine, key) for key in keys}


def _rows_of(store: TableStore, key: TableKey) -> np.ndarray:
    """A view of one table's rows."""
    start, n_slots, width = store.tables.layout[store.index[key], [START, N_SLOTS, ROW_WIDTH]]
    return store.tables.counts[start : start + n_slots * width].reshape(n_slots, width)


def _clear(store: TableStore, keys: list[TableKey]) -> None:
    for key in keys:
        _rows_of(store, key)[:] = 0
        store.tables.layout[store.index[key], N_USED] = 0


def _aged(
    store: TableStore, half_lives: tuple[float, ...], n_rows: int, keys: list[TableKey] | None = None
) -> TableStore:
    """A shard's tables at each forgetting rate, read at clock 1: every row has faded by the batch's mean."""
    if keys is None and half_lives == store.half_lives:
        return store
    keys = store.keys if keys is None else keys
    aged, n_classes = TableStore(half_lives), store.tables.n_classes
    shares = [_mean_fading(half_life, n_rows) for half_life in half_lives]
    n_stamps = aged.row_width(0)
    parts = [np.empty(0)]
    for key in keys:
        counts, sparse_keys = np.hsplit(_rows_of(store, key), [n_classes])
        slowest, *faster = (counts * share for share in shares)
        kept = faster if len(key.variables) <= SHALLOW_ARITY else []
        columns = [slowest, np.zeros((len(counts), n_stamps)), *kept, sparse_keys]
        parts.append(np.hstack(columns).ravel())
    shapes = store.tables.layout[[store.index[key] for key in keys]][:, [N_SLOTS, IS_SPARSE]]
    aged.restore(keys, store.sizes, n_classes, shapes, np.concatenate(parts))
    return aged


def _mean_fading(half_life: float, n_rows: int) -> float:
    decay = math.log(2) / half_life
    return math.expm1(-decay * n_rows) / math.expm1(-decay) / n_rows if decay and n_rows else 1.0
