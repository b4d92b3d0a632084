"""Adding one model's rows to another, as if they had come after its own.

An adaptive model that does not forget is fitted on both models' rows alike, whichever comes first.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.history import as_block, block_rows
from streambnc.counts.replay import Replay
from streambnc.counts.store import TableKey, TableStore
from streambnc.encoding.alignment import by_kind
from streambnc.encoding.batches import encode_known
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.hidden import in_common_spelling
from streambnc.encoding.schema import Schema, StateMaps
from streambnc.encoding.values import sort_key
from streambnc.engine import binning
from streambnc.engine.admission import Admission, check_classes
from streambnc.engine.batches import learn_frame
from streambnc.engine.core import Engine
from streambnc.engine.journal import NO_ROWS, bind, new_output, new_progress
from streambnc.engine.restructure import derive_networks, gather_statistics
from streambnc.engine.schedule import Schedule
from streambnc.engine.state import State
from streambnc.errors import MergeError
from streambnc.scoring.adaptive import merging
from streambnc.scoring.adaptive.scorer import AdaptiveScorer
from streambnc.scoring.scorer import Change

_N_ROUNDS, _ROUND_STEPS, _N_SHARES = 12, 6000, 8


class Translation(NamedTuple):
    """Another schema's variables, states and classes in this one's terms. -1 is for what it lacks."""

    variables: np.ndarray
    states: StateMaps
    classes: np.ndarray


def merge_into(engine: Engine, theirs: Engine) -> None:
    """The work is done on a copy, so it is whole or has not happened, and predictions go on meanwhile."""
    other = theirs.snapshot()
    if not other.n_rows:
        return
    ours = engine.snapshot()
    check_classes(ours, other.schema.classes)
    is_alike = _is_pooled(ours) and ours.store.half_lives == other.store.half_lives
    if is_alike and other.history.replay.first and ours.n_rows and _rank(ours) < _rank(other):
        # The larger model has the better tables and bins, and its rows cannot be learned again.
        is_set_alike = _free_settings(ours) == _free_settings(other)
        ours, other = other if is_set_alike else _joined(State(ours.settings), other), ours
    engine.step(partial(setattr, engine, "state", _joined(ours, other)))


def _rank(state: State) -> tuple[int, bool, int, bytes]:
    """Of two models, the higher takes in the other. Shards are often of one size, so weights break a tie."""
    scorer, has_lost_rows = _adaptive(state), state.history.replay.first > 0
    return state.n_rows, has_lost_rows, scorer.status["n_kept"].item(), scorer.weights.tobytes()


def _free_settings(state: State) -> tuple[object, ...]:
    """Those in which two models that are merged may differ."""
    scorer, settings = _adaptive(state), state.settings
    of_engine = settings.replay_bytes, settings.grace_period, settings.drift_detector
    return scorer.options, scorer.constants, scorer.is_final, *of_engine


def _is_pooled(state: State) -> bool:
    return isinstance(state.scorer, AdaptiveScorer) and state.history.span == math.inf


def _adaptive(state: State) -> AdaptiveScorer:
    assert isinstance(state.scorer, AdaptiveScorer)
    return state.scorer


def _joined(state: State, other: State) -> State:
    """No one else has the two, so they are changed in place."""
    is_held, is_pooled = other.history.replay.first == 0, _is_pooled(state) and state.n_rows > 0
    engine = Engine(state, postpones_checks=is_held)
    if is_pooled:
        order = merging.merged_order(_adaptive(state), state, _adaptive(other), other)
        _adaptive(state).status["merged_order"] = order
    if is_held:
        if other.schema.is_sparse:  # its rows no longer show that they are sparse
            adopt_states(state, other.schema)
        for rows in _rows_at_hand(other):
            learn_frame(engine, *rows)
    elif _add_model(state, other) and is_pooled:
        _fit_again(engine)
    state = engine.current()
    if is_pooled:
        _adaptive(state).status["merged_order"] = 0
    return state


def _fit_again(engine: Engine) -> None:
    """Steps on the kept rows of both, and between them checks, which add the tables that those call for."""
    engine.prepare(to_learn=True)
    for n_left in reversed(range(_N_ROUNDS)):
        state = engine.current()
        scorer = _adaptive(state)
        scorer.status["steps_owed"] = min(2 * scorer.status["n_kept"], _ROUND_STEPS) * (1 if n_left else 3)
        # A round is a table's trial, and the next check judges by that round's errors alone.
        scorer.born, scorer.memory.kept.rows["scored_clock"] = np.zeros_like(scorer.born), -1
        bound = bind(state, scorer, new_progress(state.n_rows), NO_ROWS, new_output(0))
        bound.entry(bound)
        if n_left:
            engine.restructure()


def _add_model(state: State, other: State) -> bool:
    """Returns whether an adaptive model now keeps rows of both."""
    if state.history.window and not other.history.is_complete(other.n_rows):
        raise MergeError(
            "the other model has a window but was saved without its rows, so they could never leave it"
        )
    clock = state.n_rows + other.n_rows
    state.postponed = None
    binning.stop_deferring(state)
    adopt_states(state, other.schema)
    if not state.n_rows:
        _adopt_networks(state, other)
    elif not state.settings.uses_pairs:
        # Such a structure follows from the features alone, and the other has counts for its own.
        state.install(networks=derive_networks(state, gather_statistics(state), Change()))
    translation = translation_of(state.schema, other.schema)
    lacking, lacking_pairs = [], []
    if state.history.window:
        state.has_stale_counts = True
    else:
        stores = [other.store, other.pairs.store] if len(other.store.half_lives) == 1 else [other.store]
        if _is_pooled(state) and len(_adaptive(other).used().kept_rows):
            lacking = _add_shared_out(state, other, translation, clock)
        else:
            lacking = add_counts(state, stores, translation, other.n_rows, clock)
        lacking_pairs = add_pair_counts(state, other.pairs.store, translation, other.n_rows, clock)
        add_words(state, other.words.at(other.n_rows), other.schema, clock)

    def translated(cells: np.ndarray) -> np.ndarray:
        frame, labels, weights = raw_rows(other.schema, cells)
        return encode_known(state.schema, by_kind(frame, state.schema), labels, weights)

    if isinstance(state.scorer, AdaptiveScorer):
        n_theirs = min(other.n_rows, span := state.history.span)
        merging.pool_weights(state.scorer, min(state.n_rows, span - n_theirs), _adaptive(other), n_theirs)
        merging.pool_entities(state.scorer, state, _adaptive(other), *translation)
    spare = None
    if _is_pooled(state):
        spare = merging.pool(_adaptive(state), state, _adaptive(other), other, translated)
    if spare is not None and lacking:
        state.count(as_block(spare, state.schema.states(spare)[0]), state.n_rows, lacking)
    if not state.n_rows:
        twins = _matches(state.store, state.store.keys, other.store, translation)[0]
        state.store.first_rows[twins[:, 1]] = other.store.first_rows[twins[:, 0]]

    # The buffer holds the stream's last rows, and those are now the other's.
    state.history.replay = Replay(clock - len(other.history.replay))
    for frame, labels, weights in _rows_at_hand(other):
        cells = encode_known(state.schema, by_kind(frame, state.schema), labels, weights)
        if lacking:
            state.count(as_block(cells, state.schema.states(cells)[0]), state.history.replay.end, lacking)
        state.history.replay.append(cells)
    state.n_rows = state.pairs.clock = clock
    state.pairs.refill(lacking_pairs)
    state.schedule = Schedule(clock, max(state.schedule.check_gap, other.schedule.check_gap), clock)
    return spare is not None


def _add_shared_out(state: State, other: State, translation: Translation, clock: int) -> list[TableKey]:
    """`add_counts`. Where the edges differ, each of the other's bins is shared out as its kept rows are.

    That would blur a table of several variables, which is therefore left to be counted from rows.
    """
    cells, variables = _adaptive(other).used().kept_cells, translation.variables.copy()
    shares, keys = [dict(translation.states) for _ in range(_N_SHARES)], []
    for v, own in enumerate(translation.variables.tolist()):
        theirs, bins, key = other.schema.variables[v], state.schema.variables[own].bins, TableKey((v,))
        if own < 0 or theirs.bins.values is not None or np.array_equal(bins.edges, theirs.bins.edges):
            continue
        variables[v] = -1
        if key not in other.store.index or TableKey((own,)) not in state.store.index:
            continue
        keys.append(TableKey((own,)))
        other.store.columns(key).slowest[:] /= _N_SHARES
        other.store.columns(key).faster[:] /= _N_SHARES
        numbers = np.sort(cells[:, other.schema.features[theirs.feature].number_column])
        states = theirs.bins.states_of(numbers[~np.isnan(numbers)])
        numbers, counts = numbers[states.argsort(kind="stable")], np.bincount(states)
        met = np.flatnonzero(counts)
        for i, share in enumerate(shares):
            places = (counts.cumsum() - counts * (i + 0.5) / _N_SHARES).astype(int)
            share[v] = share[v].copy()
            share[v][met] = bins.states_of(numbers[places[met]])
    lacking = add_counts(state, [other.store], translation._replace(variables=variables), other.n_rows, clock)
    for share in shares if keys else ():
        add_counts(state, [other.store], translation._replace(states=share), other.n_rows, clock, keys)
    return [key for key in lacking if key not in keys]


def add_counts(
    state: State,
    stores: list[TableStore],
    translation: Translation,
    their_clock: int,
    clock: int,
    keys: list[TableKey] | None = None,
) -> list[TableKey]:
    """Add to each table, or each of `keys`, its twin in the first store that has one. Returns the rest."""
    incoming: dict[TableKey, int] = {}
    lacking = keys or state.store.keys
    for store in stores:
        pairs, lacking = _matches(state.store, lacking, store, translation)
        n_live = store.live_rows(pairs[:, 0], their_clock, state.schema.class_capacity)
        incoming |= {
            state.store.keys[table]: 2 * n for table, n in zip(pairs[:, 1], n_live.tolist(), strict=True)
        }
    state.make_room(state.n_rows, incoming)
    lacking = [key for key in keys or state.store.keys if key in state.store.index]
    for store in stores:
        pairs, lacking = _matches(state.store, lacking, store, translation)
        state.store.add(
            store, pairs, their_clock, clock, translation.states, translation.variables, translation.classes
        )
    return lacking


def add_pair_counts(
    state: State, store: TableStore, translation: Translation, their_clock: int, clock: int
) -> list[TableKey]:
    """`add_counts` for the pair counts, which are dense and so have the room."""
    pairs, lacking = _matches(state.pairs.store, state.pairs.store.keys, store, translation)
    state.pairs.store.add(
        store, pairs, their_clock, clock, translation.states, translation.variables, translation.classes
    )
    return lacking


def add_words(state: State, counts: np.ndarray, theirs: Schema, clock: int) -> None:
    """After `adopt_states`. `counts` are theirs as they stand at `clock`."""
    if theirs.words.columns:
        ours = state.schema
        codes = np.array([ours.words.codes.get(word, -1) for word in theirs.words.codes], np.int64)
        classes = np.array([ours.class_codes[label] for label in theirs.class_codes], np.int64)
        state.words = state.words.plus(counts, codes, classes, clock)


def _matches(
    target: TableStore, keys: list[TableKey], source: TableStore, translation: Translation
) -> tuple[np.ndarray, list[TableKey]]:
    """(source table, target table) for each of `keys` with a twin in `source`, and the keys without."""
    ours = translation.variables.tolist()
    theirs = {tuple(sorted(ours[v] for v in key.variables)): table for table, key in enumerate(source.keys)}
    pairs = [(theirs[key.variables], target.index[key]) for key in keys if key.variables in theirs]
    return np.array(pairs, np.int64).reshape(-1, 2), [key for key in keys if key.variables not in theirs]


def _rows_at_hand(state: State) -> Iterator[tuple[Frame, Labels, np.ndarray]]:
    schema, replay, step = state.schema, state.history.replay, block_rows(state.schema)
    for start in range(replay.first, replay.end, step):
        yield raw_rows(schema, replay.read(start, min(start + step, replay.end), schema.n_columns))


def raw_rows(schema: Schema, cells: np.ndarray) -> tuple[Frame, Labels, np.ndarray]:
    labels = Labels(cells[LABEL_COLUMN].astype(np.int64), list(schema.class_codes))
    return schema.raw_frame(cells), labels, cells[WEIGHT_COLUMN]


def adopt_states(state: State, theirs: Schema) -> None:
    admission = Admission(state)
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
        elif state.schema.variables[feature.main].bins.values is not None:
            admission.set_bins(feature, bins)
        feature.codes, other.codes = in_common_spelling(feature.codes, other.codes)
        for value in other.codes:
            admission.add_category(feature, value)
        if other.is_full and not feature.is_full and feature.code_column >= 0:
            feature.is_full = admission.changes_layout = True  # their rare values need a state here too
            state.budget.notify(f"rare values of {feature.name!r} share one state")
    state.schema.is_sparse |= theirs.is_sparse
    if theirs.words.columns:
        words = state.schema.words
        words.codes, theirs.words.codes = in_common_spelling(words.codes, theirs.words.codes)
        new = [word for word in theirs.words.codes if word not in words.codes]
        admission.add_words(new, len(theirs.words.columns))
    admission.finish()
    state.schema.refresh()  # categories that fit the tables' spare room change no layout


def _adopt_networks(state: State, other: State) -> None:
    """An empty model has no structure worth keeping, so it takes the other's, with its grids."""
    schema, theirs = state.schema, other.schema
    if len(schema.features) < len(theirs.features):
        return
    ours = [schema.variables[schema.by_name[feature.name].main].feature for feature in theirs.features]
    for f, feature in enumerate(theirs.features):
        for n_bins, v in feature.variables.items():
            if n_bins is not None:
                schema.add_variable(ours[f], n_bins, theirs.variables[v].bins)
    state.follow_schema(networks=[network.renamed(ours) for network in other.networks])
    state.scorer.adopt(state, other.scorer, translation_of(schema, theirs).variables)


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
                numbers = (
                    np.arange(len(their_bins)) if is_same else bins.edges.searchsorted(their_bins.middles())
                )
                states[v] = np.append(numbers, np.where(codes < 0, -1, len(bins) + codes))
    return Translation(
        variables, states, np.array([ours.class_codes[label] for label in theirs.class_codes], np.int64)
    )
