"""What happens at scheduled rows: trimming the replay buffer, and deriving bins and structure again."""

from __future__ import annotations

import functools
import math

import numpy as np

from streambnc.counts.information import Information, information, state_weights
from streambnc.encoding.bins import Bins, quantile_bins
from streambnc.encoding.kernels import WEIGHT_LANE
from streambnc.encoding.schema import StateMaps
from streambnc.encoding.values import sort_key
from streambnc.engine.core import FIRST_CHECK, NO_LEAVING, Engine, new_output
from streambnc.engine.drift import LISTENING_PERIOD
from streambnc.engine.history import as_block
from streambnc.scoring.weights import SHORT_TABLE_ROWS, plain_weights
from streambnc.structure.statistics import Sample, StructureStatistics

_GAP_GROWTH = 1.5
# A score must win by this many standard errors to displace another.
_MARGIN = 3.0
# Up to here, while every row is still at hand, a check is cheap and loses nothing, so it is unguarded.
_UNGUARDED_ROWS = 10_000
_SAMPLE_ROWS, _SAMPLE_CELLS = 8192, 2_000_000
# Up to here, members with fewer bins than a number has values merge its neighbouring values.
_COARSE_ROWS = 20_000
# Bins are derived again once this share of one bin has crossed an edge.
_MISFIT = 0.5
# The share of the running losses that a check keeps, since deeper models keep gaining as rows arrive.
_KEPT_LOSS = 0.25


def pass_events(engine: Engine) -> None:
    """Do what is due now that `engine.n_rows` rows are learned."""
    if engine.n_rows >= engine.next_trim and engine.drift is not None:
        for rows_ago in engine.drift.listen():
            engine.record("drift", engine.n_rows - rows_ago)
            engine.next_check, engine.check_gap = engine.n_rows, FIRST_CHECK * 4
    if engine.n_rows >= engine.next_check:
        restructure(engine, is_explicit=False)
        engine.losses *= _KEPT_LOSS
        engine.check_gap = min(math.ceil(engine.check_gap * _GAP_GROWTH), engine.settings.grace_period)
        engine.next_check = engine.n_rows + engine.check_gap
    if engine.n_rows >= engine.next_trim:
        trim(engine)


def trim(engine: Engine) -> None:
    history, window = engine.history, engine.history.window
    n_kept, headroom = history.plan_trim()
    if not window and engine.pairs.clock < engine.n_rows - n_kept:
        engine.pairs.catch_up(engine.n_rows)
    history.replay.keep_last(n_kept)
    if history.window != window:
        engine.budget.notify(f"the window holds only {history.window:,} rows")
    if history.window != window or (engine.has_stale_counts and history.is_complete(engine.n_rows)):
        engine.has_stale_counts = False
        engine.store.clear()
        engine.refill(engine.store.keys)
    engine.next_trim = engine.n_rows + (headroom if engine.drift is None else min(headroom, LISTENING_PERIOD))
    engine.row_path = None


def restructure(engine: Engine, is_explicit: bool) -> None:
    if not engine.n_rows:
        return
    # Weights that cannot be fitted again are too costly to give up over a tie.
    is_explicit &= not engine.is_weighted or engine.history.replay.first == 0
    engine.pairs.catch_up(engine.n_rows)
    engine.unit_weight = engine.history.mean_weight() or engine.unit_weight
    n_variables = len(engine.schema.variables)
    cleared = _derive_bins(engine, is_explicit)
    state_maps = _forget_rare_values(engine)
    has_retired = _retire_coarse_grids(engine)
    has_new_variables = len(engine.schema.variables) > n_variables
    if cleared or state_maps or has_new_variables:
        engine.schema.refresh()
        engine.pairs.arrange(state_maps, cleared, ())
        if cleared:
            engine.record("rebin")
        if engine.history.window:
            engine.pairs.catch_up(engine.n_rows)

    stats = gather_statistics(engine, is_explicit)
    priority = stats.ranked(engine.pairs.priority if stats.is_guarded else ())
    if priority != engine.pairs.priority:
        paired, engine.pairs.priority = engine.pairs.paired, priority
        if len(paired) < len(priority) and engine.settings.uses_pairs:
            engine.pairs.arrange({}, (), ())
            if engine.pairs.paired != paired:
                engine.pairs.catch_up(engine.n_rows)
                stats = gather_statistics(engine, is_explicit)

    networks = engine.settings.derive(stats)
    for cut in stats.notices:
        engine.budget.notify(cut)
    engine.budget.relevance = stats.relevance.tolist()
    if engine.settings.uses_pairs:
        edges = {
            (child, parent)
            for network in networks
            for child, parents, _ in network.families
            for parent in parents
        }
        slots, nats = stats.pair_slots, stats.pair_information
        engine.budget.edge_information = {(c, p): float(nats[slots[c], slots[p]]) for c, p in sorted(edges)}

    is_new = networks != engine.networks
    if is_new and [n.parents for n in networks] != [n.parents for n in engine.networks]:
        engine.n_restructurings += 1
        engine.record("restructure")
    if is_new or has_new_variables or has_retired or cleared or state_maps:
        _review_given_up(engine, is_explicit)
        engine.arrange_tables(state_maps, cleared, networks=networks)
        is_worth_a_pass = is_explicit or has_retired or engine.n_rows <= SHORT_TABLE_ROWS
        if engine.is_weighted and is_worth_a_pass and engine.history.replay.first == 0:
            _refit_weights(engine)


def gather_statistics(engine: Engine, is_explicit: bool = False) -> StructureStatistics:
    """Read the pair counts, which must have caught up."""
    schema, pairs = engine.schema, engine.pairs
    n_features, n_paired = len(schema.features), len(pairs.paired)
    is_corrected = not (is_explicit and not engine.is_weighted)
    measured = information(pairs.store, np.arange(len(pairs.store.keys)), pairs.clock)
    nats, margins = _scores(measured, engine.unit_weight, is_corrected)
    slots = np.zeros(n_features, int)
    slots[pairs.paired] = np.arange(1, n_paired + 1)
    matrices = np.zeros((2, n_paired + 1, n_paired + 1))
    first, second = np.triu_indices(n_paired, 1)
    matrices[:, first + 1, second + 1] = matrices[:, second + 1, first + 1] = (
        nats[n_features:],
        margins[n_features:],
    )
    mains = np.array([feature.main for feature in schema.features], np.int64)

    def sample(max_rows: int) -> Sample:
        cells = engine.history.sample(max_rows)
        states, labels, weights = as_block(cells, schema.states(cells, mains)[0])
        return Sample(states[mains], labels, weights)

    is_free = engine.n_rows <= _UNGUARDED_ROWS and engine.history.is_complete(engine.n_rows)
    return StructureStatistics(
        names=engine.names,
        features=sorted(range(n_features), key=lambda f: sort_key(schema.features[f].name)),
        n_states=schema.sizes[mains],
        n_classes=len(schema.classes),
        n_rows=engine.n_rows,
        relevance=nats[:n_features],
        relevance_margin=margins[:n_features],
        pair_slots=slots,
        pair_information=matrices[0],
        pair_margin=matrices[1],
        previous=engine.networks,
        is_guarded=not (is_explicit or is_free),
        is_explicit=is_explicit,
        losses=engine.losses,
        sample=sample,
        table_budget=engine.budget.table_bytes() * 0.8,
        table_price=engine.budget.table_price,
        notices=[],
    )


def _scores(measured: Information, unit_weight: float, is_corrected: bool) -> tuple[np.ndarray, np.ndarray]:
    n_rows = np.maximum(measured.weight / unit_weight, 1.0)
    # Chance alone gives a table this much information, which would make ids everyone's parents.
    chance = measured.freedom / (2 * n_rows)
    error = np.sqrt(measured.variance / n_rows + chance / n_rows)
    return np.round(measured.nats - chance * is_corrected, 11), np.round(_MARGIN * error, 11)


def _derive_bins(engine: Engine, is_explicit: bool) -> set[int]:
    """Replace bins that no longer fit, and add the further grids. Returns the variables that changed."""
    schema, history = engine.schema, engine.history
    sample = functools.cache(
        lambda: history.sample(max(256, min(_SAMPLE_ROWS, _SAMPLE_CELLS // schema.n_lanes)))
    )
    is_exhaustive = is_explicit and history.is_complete(engine.n_rows)
    cleared = set()
    for index, feature in enumerate(schema.features):
        main = schema.variables[feature.main].bins
        grids = _further_grids(engine, main)
        if main.values is not None and not grids:
            continue
        if is_exhaustive:
            numbers, weights = history.numbers(feature.number_lane)
        else:
            cells = sample()
            is_known = ~np.isnan(cells[feature.number_lane])
            numbers, weights = cells[feature.number_lane, is_known], cells[WEIGHT_LANE, is_known]
        if not len(numbers):
            continue
        for v in feature.variables_in_use():
            variable = schema.variables[v]
            if variable.bins.values is None and (
                is_exhaustive or _is_outgrown(variable.bins, numbers, weights)
            ):
                bins = quantile_bins(numbers, weights, variable.n_bins)
                if not np.array_equal(bins.edges, variable.bins.edges):
                    cleared.add(v)
                variable.bins = bins
        for n_bins in grids:
            if n_bins not in feature.variables:
                schema.add_variable(index, n_bins, quantile_bins(numbers, weights, n_bins))
    return cleared


def _further_grids(engine: Engine, main: Bins) -> list[int]:
    if main.values is None:
        return [n for n in engine.settings.grids if n != engine.schema.n_bins]
    return [n for n in engine.settings.grids if n < len(main) and engine.n_rows < _COARSE_ROWS]


def _retire_coarse_grids(engine: Engine) -> bool:
    """Let every member see a few-valued number as it is, once there are rows enough for that."""
    schema = engine.schema
    exact = [f for f in schema.features if schema.variables[f.main].bins.values is not None]
    return engine.n_rows >= _COARSE_ROWS and any([feature.retire_grids() for feature in exact])  # noqa: C419


def _is_outgrown(bins: Bins, numbers: np.ndarray, weights: np.ndarray) -> bool:
    if len(numbers) >= 2 * bins.sample_size and bins.sample_size < _SAMPLE_ROWS / 4:
        return True
    n_effective = weights.sum() ** 2 / np.square(weights).sum()
    return bins.misfit(numbers, weights) > max(_MISFIT / max(len(bins), 4), 2 / math.sqrt(n_effective))


def _forget_rare_values(engine: Engine) -> StateMaps:
    """Free the codes of values seen about once, in each vocabulary that has run out of them."""
    schema = engine.schema
    state_maps: StateMaps = {}
    for index, feature in enumerate(schema.features):
        if feature.is_full and len(feature.codes) == feature.capacity:
            weights = state_weights(engine.pairs.store, index, engine.pairs.clock)[0].sum(axis=1)
            weights = weights[len(schema.variables[feature.main].bins) :][: feature.capacity]
            is_rare = np.round(weights / engine.unit_weight, 6) < 1.5
            # A few free codes would not repay the rewriting of the tables and the replay buffer.
            if is_rare.mean() >= 0.1:
                codes, moved = schema.forget_categories(feature, is_rare)
                engine.history.replay.recode(feature.code_lane, codes)
                state_maps |= moved
    return state_maps


def _review_given_up(engine: Engine, is_explicit: bool) -> None:
    """Tables that were given up stay so, or each check would refill and drop them; but not without bound."""
    if is_explicit or len(engine.budget.given_up) > 4 * len(engine.store.keys) + 1000:
        engine.budget.given_up.clear()


def _refit_weights(engine: Engine) -> None:
    """Learn the stream so far again, so that the weights suit the structure as it now stands."""
    engine.weights[:] = plain_weights(
        engine.outline, len(engine.store.half_lives), engine.schema.class_capacity
    )
    engine.store.clear()
    for clock, block in engine.history.blocks(engine.history.start(engine.n_rows), engine.n_rows):
        engine.run(block, clock, NO_LEAVING, new_output(len(block.labels)))
