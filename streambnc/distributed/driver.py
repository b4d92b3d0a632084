"""The model's side of learning a batch that is counted elsewhere.

An update is a generator: it yields a spec whenever it needs a pass over the batch, and is sent the
sum of the shards. Most batches take one pass. Another follows when a column first needs bins, or when the
check after the batch wants tables that the batch was not counted into.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from streambnc.counts.store import TableKey, TableStore
from streambnc.counts.tally import tally
from streambnc.distributed.shards import Rows, Shard, ShardSpec
from streambnc.encoding.alignment import aligned
from streambnc.encoding.bins import quantile_bins
from streambnc.engine import binning
from streambnc.engine.admission import Admission, check_classes
from streambnc.engine.batches import learn_frame
from streambnc.engine.core import Engine
from streambnc.engine.merge import add_counts, add_pair_counts, add_words, adopt_states, translation_of
from streambnc.engine.schedule import NEVER, Schedule
from streambnc.engine.settings import Settings
from streambnc.engine.state import State
from streambnc.threads import run_calls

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
    work = _driver(_piloted(engine.settings, pilot) if is_first else engine.snapshot())
    gaps = yield from _learn(work, sample_rows, is_explicit=is_first and is_whole)
    if not work.n_rows:
        return engine
    if gaps and is_first:
        # Starting over costs the same pass as filling the gaps, and fits the weights and losses afresh.
        work = _driver(_emptied(work.state))
        gaps = yield from _learn(work, sample_rows, is_explicit=is_whole)
    if gaps:
        _fill(work.state, gaps, (yield ShardSpec.of(work.state, 0)))
    return Engine(work.current())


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


def _driver(state: State) -> Engine:
    """Its checks are done at once, since the batch must be counted into whatever tables they add."""
    state.postponed = None
    binning.stop_deferring(state)
    return Engine(state, postpones_checks=False)


def _emptied(state: State) -> State:
    twin = ShardSpec.of(state, 0).build(state.settings)
    twin.schedule = twin.schedule._replace(check_gap=state.schedule.check_gap)
    return twin


def _piloted(settings: Settings, pilot: Rows | None) -> State:
    engine = _driver(State(settings))
    if pilot is None:
        return engine.state
    learn_frame(engine, *pilot)
    engine.state.schedule = engine.state.schedule._replace(next_check=max(engine.n_rows, 1))
    return _emptied(engine.current())


def _learn(engine: Engine, sample_rows: int, is_explicit: bool) -> Generator[ShardSpec, Shard, Gaps | None]:
    """No one else has `engine`, so its state is changed in place."""
    state = engine.state
    shard = yield ShardSpec.of(state, sample_rows)
    n_features = len(state.schema.features)
    while _agree_on_bins(state, shard):
        shard = yield ShardSpec.of(state, sample_rows)
    if not shard.n_rows:
        return None

    _adopt(state, shard)
    clock = state.n_rows + shard.n_counted
    translation = translation_of(state.schema, shard.schema)
    tables = _aged(shard.tables, state.store, shard.n_counted)
    pairs = _aged(shard.pairs, state.pairs.store, shard.n_counted)
    lacking = add_counts(state, [tables], translation, 1, clock)
    lacking_pairs = add_pair_counts(state, pairs, translation, 1, clock)
    shares = [_mean_fading(half_life, shard.n_counted) for half_life in state.store.half_lives]
    add_words(state, shard.words * np.reshape(shares[: len(state.words.rates)], (-1, 1)), shard.schema, clock)
    counted = _signatures(state, set(state.store.keys) - set(lacking))
    counted_pairs = _signatures(state, set(state.pairs.store.keys) - set(lacking_pairs))
    if len(state.store.half_lives) == 1:
        counted |= counted_pairs - _signatures(state, set(lacking))  # new tables borrow from the pairs

    _skip_to(state, clock)
    # No check may come before the last row: it would derive a structure and then miss the rest.
    next_check, gap, *_ = state.schedule
    next_check *= len(state.schema.features) == n_features
    state.schedule = Schedule(NEVER, gap, NEVER)
    learn_frame(engine, *shard.sampled_rows())
    if is_explicit:
        engine.restructure()
        next_check = engine.n_rows + gap
    engine.state.schedule = Schedule(next_check, gap, engine.n_rows)
    state = engine.current()

    gaps = Gaps(
        [key for key in state.store.keys if _signature(state, key) not in counted],
        [key for key in state.pairs.store.keys if _signature(state, key) not in counted_pairs],
        len(shard.priorities),
    )
    return gaps if shard.n_counted and (gaps.tables or gaps.pairs) else None


def _adopt(state: State, shard: Shard) -> None:
    check_classes(state, shard.schema.classes)
    adopt_states(state, shard.schema)


def _agree_on_bins(state: State, shard: Shard) -> bool:
    """Bin the columns that the workers have binned, each in its own way. True if there were any."""
    schema, admission = state.schema, Admission(state)
    for theirs in sorted(shard.schema.features, key=lambda feature: str(feature.name)):
        bins, feature = shard.schema.variables[theirs.main].bins, schema.by_name.get(theirs.name)
        if bins.values is not None or (feature and schema.variables[feature.main].bins.values is None):
            continue
        if (feature := admission.feature(theirs.name)) is None:
            continue
        frame, _, weights = shard.sampled_rows()
        numbers = aligned(shard.schema, frame).columns[theirs.name].numbers
        assert numbers is not None
        is_known = ~np.isnan(numbers)
        if np.count_nonzero(is_known) >= bins.sample_size:
            bins = quantile_bins(numbers[is_known], weights[is_known], schema.n_bins)
        admission.set_bins(feature, bins)
    if admission.changes_layout:
        check_classes(state, shard.schema.classes)
        for label in shard.schema.class_codes:  # an empty model needs one before it can have tables
            admission.add_class(label)
    admission.finish()
    return admission.changes_layout


def _skip_to(state: State, clock: int) -> None:
    """Move the clock past rows that were counted elsewhere. The replay buffer holds samples, with no gaps."""
    replay, n_skipped = state.history.replay, clock - state.n_rows
    # Its rows do not age by the skipped ones, so as many go as would have faded.
    replay.keep_last(round(len(replay) * 2 ** (-n_skipped / state.settings.half_lives[0])))
    replay.first, replay.end = replay.first + n_skipped, replay.end + n_skipped
    state.n_rows = state.pairs.clock = clock


def _fill(state: State, gaps: Gaps, shard: Shard) -> None:
    """Count into the gaps what the replay buffer holds of earlier batches, then the whole of this one."""
    _adopt(state, shard)
    history, pairs = state.history, state.pairs.store
    tables = [key for key in gaps.tables if key in state.store.index]
    pair_keys = [key for key in gaps.pairs if key in pairs.index]
    batch_start, sample_start = state.n_rows - shard.n_rows, state.n_rows - gaps.n_sampled
    _clear(state.store, tables, batch_start)
    _clear(pairs, pair_keys, batch_start)
    pair_tables = np.array([pairs.index[key] for key in pair_keys], np.int64)
    for clock, block in history.blocks(history.start(state.n_rows), sample_start):
        clock = max(clock - (sample_start - batch_start), 0)
        state.count(block, clock, tables)
        run_calls(tally(pairs, pair_tables, block, clock))

    translation = translation_of(state.schema, shard.schema)
    ours = translation.variables.tolist()

    def part(source: TableStore, keys: list[TableKey], target: TableStore) -> TableStore:
        wanted = {key.variables for key in keys}
        chosen = [key for key in source.keys if tuple(sorted(ours[v] for v in key.variables)) in wanted]
        return _aged(source, target, shard.n_rows, chosen)

    add_counts(state, [part(shard.tables, tables, state.store)], translation, 1, state.n_rows)
    add_pair_counts(state, part(shard.pairs, pair_keys, pairs), translation, 1, state.n_rows)


def _signature(state: State, key: TableKey) -> Signature:
    return tuple((v, state.schema.variables[v].bins.edges.tobytes()) for v in key.variables)


def _signatures(state: State, keys: set[TableKey]) -> set[Signature]:
    return {_signature(state, key) for key in keys}


def _clear(store: TableStore, keys: list[TableKey], first_row: int) -> None:
    store.first_rows = store.first_rows.copy()
    for key in keys:
        store.first_rows[store.index[key]] = min(store.first_rows[store.index[key]], first_row)
        for part in store.columns(key):
            part[:] = 0
        store.tables.layout["n_used"][store.index[key]] = 0


def _aged(
    store: TableStore, target: TableStore, n_rows: int, keys: list[TableKey] | None = None
) -> TableStore:
    """A shard's tables at each forgetting rate, read at clock 1: every row has faded by the batch's mean."""
    half_lives, n_deep_rates = target.half_lives, target.tables.n_deep_rates
    if keys is None and half_lives == store.half_lives:
        return store
    keys = store.keys if keys is None else keys
    aged, n_classes = TableStore(half_lives, n_deep_rates=n_deep_rates), store.tables.n_classes
    shares = [_mean_fading(half_life, n_rows) for half_life in half_lives]
    n_stamps = aged.row_width(0)
    parts = [np.empty(0)]
    for key in keys:
        counts, *_, places = store.columns(key)
        slowest, *faster = (counts * share for share in shares)
        columns = [slowest, np.zeros((len(counts), n_stamps)), *faster[: aged.n_rates(key) - 1], places]
        parts.append(np.hstack(columns).ravel())
    layout = store.tables.layout[[store.index[key] for key in keys]]
    shapes = np.column_stack([layout["n_slots"], layout["form"]])
    aged.restore(keys, store.sizes, n_classes, shapes, np.concatenate(parts))
    return aged


def _mean_fading(half_life: float, n_rows: int) -> float:
    decay = math.log(2) / half_life
    return math.expm1(-decay * n_rows) / math.expm1(-decay) / n_rows if decay and n_rows else 1.0
