"""Adding one model's rows to another, as if they had come after its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streambnc.counts.replay import Replay
from streambnc.counts.store import TableKey, TableStore
from streambnc.encoding.batches import by_kind, encode
from streambnc.encoding.frames import Column, Frame, Labels
from streambnc.encoding.kernels import LABEL_LANE, WEIGHT_LANE
from streambnc.encoding.schema import Schema, StateMaps
from streambnc.encoding.values import sort_key
from streambnc.engine.admission import Admission, check_classes
from streambnc.engine.batches import learn_frame
from streambnc.engine.checks import gather_statistics, pass_events
from streambnc.engine.core import Engine
from streambnc.engine.history import as_block, block_rows
from streambnc.errors import MergeError


@dataclass
class Translation:
    """Another schema's variables, states and classes in this one's terms. -1 is for what it lacks."""

    variables: np.ndarray
    states: StateMaps
    classes: np.ndarray


def merge(engine: Engine, other: Engine) -> None:
    if not other.n_rows:
        return
    check_classes(engine, other.schema.classes)
    if other.history.replay.first == 0:
        for frame, labels, weights in _rows_at_hand(other):
            learn_frame(engine, frame, labels, weights)
        return
    if engine.history.window and not other.history.is_complete(other.n_rows):
        raise MergeError(
            "the other model has a window but was saved without its rows, so they could never leave it"
        )

    clock, new_clock = engine.n_rows, engine.n_rows + other.n_rows
    engine.pairs.catch_up(clock)
    other.pairs.catch_up(other.n_rows)
    adopt_states(engine, other.schema)
    if not clock:
        _adopt_networks(engine, other)
    elif not engine.settings.uses_pairs:
        # Such a structure follows from the features alone, and the other has counts for its own.
        engine.arrange_tables(networks=engine.settings.derive(gather_statistics(engine)))
    translation = translation_of(engine.schema, other.schema)
    lacking, lacking_pairs = [], []
    if engine.history.window:
        engine.has_stale_counts = True
    else:
        lacking = add_counts(
            engine,
            [other.store, *([other.pairs.store] if len(other.store.half_lives) == 1 else [])],
            translation,
            other.n_rows,
            new_clock,
        )
        lacking_pairs = add_pair_counts(engine, other.pairs.store, translation, other.n_rows, new_clock)

    # The buffer holds the stream's last rows, and those are now the other's.
    engine.history.replay = Replay(new_clock - len(other.history.replay))
    for frame, labels, weights in _rows_at_hand(other):
        cells = encode(engine.schema, by_kind(frame, engine.schema), labels, weights).cells
        block = as_block(cells, engine.schema.states(cells)[0])
        if lacking:
            engine.count(block, engine.history.replay.end, lacking)
        engine.history.replay.append(cells)
    engine.n_rows = engine.pairs.clock = new_clock
    engine.pairs.refill(lacking_pairs)
    engine.next_check = engine.next_trim = new_clock
    engine.check_gap = max(engine.check_gap, other.check_gap)
    pass_events(engine)


def add_counts(
    engine: Engine, stores: list[TableStore], translation: Translation, their_clock: int, clock: int
) -> list[TableKey]:
    """Add to each of the engine's tables its twin in the first store that has one. Returns the rest."""
    incoming: dict[TableKey, int] = {}
    lacking = engine.store.keys
    for store in stores:
        pairs, lacking = _matches(engine.store, lacking, store, translation)
        n_live = store.live_rows(pairs[:, 0], their_clock)
        incoming |= {
            engine.store.keys[table]: 2 * n for table, n in zip(pairs[:, 1], n_live.tolist(), strict=True)
        }
    engine.make_room(engine.n_rows, incoming)
    lacking = engine.store.keys
    for store in stores:
        pairs, lacking = _matches(engine.store, lacking, store, translation)
        _add(engine.store, store, pairs, translation, their_clock, clock)
    return lacking


def add_pair_counts(
    engine: Engine, store: TableStore, translation: Translation, their_clock: int, clock: int
) -> list[TableKey]:
    """`add_counts` for the pair counts, which are dense and so have the room."""
    pairs, lacking = _matches(engine.pairs.store, engine.pairs.store.keys, store, translation)
    _add(engine.pairs.store, store, pairs, translation, their_clock, clock)
    return lacking


def _add(
    target: TableStore,
    source: TableStore,
    pairs: np.ndarray,
    translation: Translation,
    their_clock: int,
    clock: int,
) -> None:
    target.add(
        source, pairs, their_clock, clock, translation.states, translation.variables, translation.classes
    )


def _matches(
    target: TableStore, keys: list[TableKey], source: TableStore, translation: Translation
) -> tuple[np.ndarray, list[TableKey]]:
    """(source table, target table) for each of `keys` with a twin in `source`, and the keys without."""
    ours = translation.variables.tolist()
    theirs = {tuple(sorted(ours[v] for v in key.variables)): table for table, key in enumerate(source.keys)}
    pairs = [(theirs[key.variables], target.index[key]) for key in keys if key.variables in theirs]
    return np.array(pairs, np.int64).reshape(-1, 2), [key for key in keys if key.variables not in theirs]


def _rows_at_hand(engine: Engine) -> Iterator[tuple[Frame, Labels, np.ndarray]]:
    schema, replay, step = engine.schema, engine.history.replay, block_rows(engine.schema)
    for start in range(replay.first, replay.end, step):
        yield raw_rows(schema, replay.read(start, min(start + step, replay.end), schema.n_lanes))


def raw_rows(schema: Schema, cells: np.ndarray) -> tuple[Frame, Labels, np.ndarray]:
    """Cells as raw rows again. A value that shared the rare state comes back missing."""
    columns = {}
    for feature in schema.features:
        column = columns[feature.name] = Column(values=list(feature.codes), is_boolean=feature.is_boolean)
        if feature.number_lane >= 0:
            column.numbers = cells[feature.number_lane]
        if feature.code_lane >= 0:
            codes = cells[feature.code_lane]
            column.indices = np.where(codes < len(feature.codes), codes, -1).astype(np.int64)
    labels = Labels(cells[LABEL_LANE].astype(np.int64), list(schema.class_codes))
    return Frame(columns, cells.shape[1]), labels, cells[WEIGHT_LANE]


def adopt_states(engine: Engine, theirs: Schema) -> None:
    admission = Admission(engine)
    for label in theirs.class_codes:
        admission.add_class(label)
    for other in sorted(theirs.features, key=lambda feature: sort_key(feature.name)):
        feature, bins = admission.feature(other.name), theirs.variables[other.main].bins
        if feature is None:
            continue
        if bins.values is not None:
            admission.add_numbers(
                feature, [bool(n) if other.is_boolean and n in (0, 1) else n for n in bins.values]
            )
        elif engine.schema.variables[feature.main].bins.values is not None:
            admission.set_bins(feature, bins)
        for value in other.codes:
            admission.add_category(feature, value)
        if other.is_full and not feature.is_full and feature.code_lane >= 0:
            feature.is_full = admission.changes_layout = True  # their rare values need a state here too
            engine.budget.notify(f"rare values of {feature.name!r} share one state")
    admission.finish()
    engine.schema.refresh()  # categories that fit the tables' spare room change no layout


def _adopt_networks(engine: Engine, other: Engine) -> None:
    """An empty model has no structure worth keeping, so it takes the other's, with its grids and weights."""
    schema, theirs = engine.schema, other.schema
    if len(schema.features) < len(theirs.features):
        return
    ours = [schema.variables[schema.by_name[feature.name].main].feature for feature in theirs.features]
    for f, feature in enumerate(theirs.features):
        for n_bins, v in feature.variables.items():
            if n_bins is not None:
                schema.add_variable(ours[f], n_bins, theirs.variables[v].bins)
    engine.arrange(networks=[network.renamed(ours) for network in other.networks])
    if engine.weights.shape == other.weights.shape and engine.losses.shape == other.losses.shape:
        engine.weights[:], engine.losses[:] = other.weights, other.losses


def translation_of(ours: Schema, theirs: Schema) -> Translation:
    variables, states = np.full(len(theirs.variables), -1), {}
    for other in theirs.features:
        feature = ours.by_name.get(other.name)
        if feature is None:
            continue
        rare = feature.capacity if feature.is_full else -1
        codes = np.full(other.capacity + other.is_full, rare)
        codes[: len(other.codes)] = [feature.codes.get(value, rare) for value in other.codes]
        for n_bins, v in other.variables.items():
            if n_bins in feature.variables:
                variables[v] = feature.variables[n_bins]
                bins, their_bins = ours.variables[variables[v]].bins, theirs.variables[v].bins
                # Where the edges differ, each of their bins goes whole to the one that holds its middle.
                is_same = bins.values is None and np.array_equal(bins.edges, their_bins.edges)
                numbers = np.arange(len(their_bins)) if is_same else bins.states_of(their_bins.middles())
                states[v] = np.append(numbers, np.where(codes < 0, -1, len(bins) + codes))
    return Translation(
        variables, states, np.array([ours.class_codes[label] for label in theirs.class_codes], np.int64)
    )
