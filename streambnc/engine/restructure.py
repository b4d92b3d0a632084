"""What happens at scheduled rows: trimming the replay buffer, and deriving bins and structure again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from streambnc._kernels.records import FEW_STATES
from streambnc.counts.history import as_block
from streambnc.counts.information import Information, information
from streambnc.encoding.bins import Bins
from streambnc.encoding.values import sort_key
from streambnc.engine import binning, eviction
from streambnc.engine.backfill import FEWEST_PIECE_ROWS, Backfill, Filled
from streambnc.engine.codes import derive_code_grids, heirs_of
from streambnc.engine.drift import UPDATE_PERIOD
from streambnc.engine.state import Postponed, State
from streambnc.scoring.scorer import Change
from streambnc.structure.networks import Network, parents_by_child
from streambnc.structure.statistics import Sample, StructureStatistics
from streambnc.threads import shallow

# A score must win by this many standard errors to displace another.
_MARGIN = 3.0
# Up to here, while every row is still at hand, a check is cheap and loses nothing, so it is unguarded.
_UNGUARDED_ROWS = 10_000
# Chance gives a table up to so much more than its degrees of freedom say, if its cells have a row or two.
_THIN_CHANCE = 1.2
# Weights that all lie below this were probably scaled to sum to 1.
_TINY_WEIGHT = 0.02
# From so many rows at hand, times tables and rates, filling tables would be a noticeable pause.
_WORK_TO_POSTPONE = 6_000_000


class Proposal(NamedTuple):
    networks: list[Network]
    change: Change
    # What was asked for, and whether the scorer lets that give up a structure over a tie.
    is_explicit: bool = False
    is_free: bool = False
    has_new_variables: bool = False
    has_retired: bool = False
    # New bins by variable, if the proposal can wait. They are then not in the schema, nor in `change`.
    waiting_bins: dict[int, Bins] | None = None


def detect_drift(state: State) -> None:
    for rows_ago in state.drift.update() if state.drift else ():
        state.record("drift", rows_ago)
        state.schedule = state.schedule.after_drift(state.n_rows)


def drop_residue(state: State) -> None:
    state.has_residue = False
    if state.history.is_complete(state.n_rows):
        state.count_again()


def would_lose_pairs(state: State) -> bool:
    """Whether a trim would drop rows that the pair counts have yet to see."""
    return (
        not state.history.window and state.pairs.clock < state.n_rows - shallow(state.history).plan_trim()[0]
    )


def trim(state: State) -> None:
    history, window = state.history, state.history.window
    n_kept, headroom = history.plan_trim()
    history.replay.keep_last(n_kept)
    if history.window != window:
        state.budget.notify(f"the window holds only {history.window:,} rows")
    if history.window != window or (state.has_stale_counts and history.is_complete(state.n_rows)):
        state.count_again()
    gap = headroom if state.drift is None else min(headroom, UPDATE_PERIOD)
    state.schedule = state.schedule.after_trim(state.n_rows, gap)


def propose(state: State, is_explicit: bool, may_wait: bool) -> Proposal:
    """Derive bins and networks in a draft whose pair counts have caught up. Its tables are left alone."""
    is_free = is_explicit and state.scorer.may_restructure_freely(state)
    if len(weights := state.history.latest_weights()):
        state.unit_weight = float(weights.mean())
        state.has_tiny_weights |= state.scorer.reads_weights_as_rows and bool(weights.max() < _TINY_WEIGHT)
    n_variables, pairs = len(state.schema.variables), state.pairs
    change, admitted = eviction.forget_values(state), binning.admit_numbers(state)
    bins = admitted | binning.derive_bins(state, is_free, change)
    if state.settings.finds_codes and state.are_bins_due(state.settings.bin_period):
        bins |= derive_code_grids(state, binning.sample_rows(state.schema.n_columns))
    has_retired = binning.retire_coarse_grids(state)
    has_new_variables = len(state.schema.variables) > n_variables
    is_urgent = admitted or change.state_maps or has_new_variables or has_retired
    can_wait = may_wait and not is_urgent and _is_long(state)
    if (bins and not can_wait) or change.state_maps or has_new_variables:
        change = _rebin(state, bins, change)

    stats = gather_statistics(state, is_free)
    priority = stats.ranked(pairs.priority if stats.is_guarded else ())
    if priority != pairs.priority:
        paired, pairs.priority = pairs.paired, priority
        if len(paired) < len(priority) and state.settings.uses_pairs:
            pairs.arrange(Change())
            if pairs.paired != paired:
                pairs.catch_up(state.n_rows)
                stats = gather_statistics(state, is_free)

    networks = derive_networks(state, stats, change)
    for notice in stats.notices:
        state.budget.notify(notice)
    state.budget.relevance = stats.relevance.tolist()
    if state.settings.uses_pairs:
        edges = {(f.child, parent) for network in networks for f in network.families for parent in f.parents}
        slots, nats = stats.pair_slots, stats.pair_information
        state.budget.edge_information = {(c, p): float(nats[slots[c], slots[p]]) for c, p in sorted(edges)}
    waiting_bins = bins if can_wait else None
    return Proposal(networks, change, is_explicit, is_free, has_new_variables, has_retired, waiting_bins)


def _is_long(state: State) -> bool:
    """A window's rows leave the tables as others come, and a trim takes rows away, so neither can wait."""
    n_tables = len(state.store.keys) * len(state.store.half_lives) + len(state.pairs.store.keys)
    n_rows = state.n_rows - state.history.start(state.n_rows)
    is_steady = not state.history.window and state.n_rows < state.schedule.next_trim
    # Fewer rows are filled in as one piece, so waiting would spread nothing.
    return is_steady and n_rows > FEWEST_PIECE_ROWS and n_rows * n_tables >= _WORK_TO_POSTPONE


def _rebin(state: State, bins: dict[int, Bins], change: Change, filled: Filled | None = None) -> Change:
    heirs = {v: heirs_of(state.schema.variables[v].bins, new) for v, new in bins.items() if new.is_hashed}
    change = change._replace(cleared=set(bins), heirs=heirs)
    state.schema.replace_bins(bins)
    state.pairs.arrange(change, filled and filled.pairs)
    state.pairs.catch_up(state.n_rows)
    if bins:
        state.record("rebin")
    return change


def postpone(state: State, proposal: Proposal) -> Backfill:
    """Move the next check to the row by which the proposal's tables can be filled, a piece a row."""
    assert proposal.waiting_bins is not None
    state.postponed = Postponed(state.n_rows, proposal.networks, proposal.waiting_bins)
    backfill = Backfill(state)
    state.schedule = state.schedule.after_postponing(state.n_rows + backfill.n_pieces + 1)
    return backfill


def install_postponed(state: State, filled: Filled) -> None:
    """In a draft of the schema whose pair counts have caught up."""
    assert state.postponed is not None
    _, networks, bins = state.postponed
    change = _rebin(state, bins, Change(), filled) if bins else Change()
    install(state, Proposal(networks, change), filled)


def derive_networks(state: State, stats: StructureStatistics, change: Change) -> list[Network]:
    return state.scorer.propose(state, stats, change) or state.settings.derive(stats)


def install(state: State, proposal: Proposal, filled: Filled | None = None) -> None:
    """Lay out the proposal's tables, in the draft that it came from."""
    networks, change, is_explicit, is_free, has_new_variables, has_retired, _ = proposal
    is_new = networks != state.networks
    if is_new and [n.parents for n in networks] != [n.parents for n in state.networks]:
        state.n_restructurings += 1
        state.record("restructure")
    if is_new or has_new_variables or has_retired or change.cleared or change.state_maps:
        given_up = state.budget.given_up
        # Tables that were given up stay so, or each check would refill and drop them; but not without bound.
        if is_free or len(state.budget.given_up) > 4 * len(state.store.keys) + 1000:
            state.budget.given_up = frozenset()
        has_other_terms = is_new or has_new_variables or has_retired or given_up != state.budget.given_up
        state.install(change, networks if has_other_terms else None, filled and filled.tables)
    state.scorer.finish_check(state, is_free)
    if not is_explicit:
        row = state.postponed.row if state.postponed else state.n_rows
        state.schedule = state.schedule.after_check(row, _next_gap(state), state.n_rows, state.scorer.n_skips)
    state.postponed = None


def may_skip_check(state: State) -> bool:
    return state.schedule.may_skip and state.scorer.n_skips > 0 and not binning.has_grown(state)


def skip_check(state: State) -> None:
    state.schedule = state.schedule.after_skip(state.n_rows, _next_gap(state))


def _next_gap(state: State) -> int:
    return state.scorer.next_gap(state.schedule.longer_gap(state.settings.grace_period))


def gather_statistics(state: State, is_explicit: bool = False) -> StructureStatistics:
    """Read the pair counts, which must have caught up."""
    schema, pairs = state.schema, state.pairs
    n_features, n_paired = len(schema.features), len(pairs.paired)
    is_batch = is_explicit and not state.scorer.is_additive
    # The batch model takes a weight of 3 for three rows.
    unit_weight = min(state.unit_weight, 1.0) if is_batch else state.unit_weight
    measured = information(pairs.store, np.arange(len(pairs.store.keys)), pairs.clock)
    slots = np.zeros(n_features, int)
    slots[pairs.paired] = np.arange(1, n_paired + 1)
    first, second = np.triu_indices(n_paired, 1)
    mains = np.array([feature.main for feature in schema.features], np.int64)

    def sample(max_rows: int) -> Sample:
        cells = state.history.sample(max_rows)
        states, labels, weights, *_ = as_block(cells, schema.states(cells, mains)[0])
        return Sample(states[mains], labels, weights)

    shares = np.round((measured.weight + 1e-300) / (measured.weight.max(initial=0) + 1e-300), 9)
    if shares.min(initial=1) < 1 and not state.history.is_complete(state.n_rows):
        # A table that began late lacks rows that had no gap, so the buffer has its say.
        known = (sample(binning.sample_rows(n_features)).states >= 0).astype(np.float32)
        together = (known[pairs.paired] @ known[pairs.paired].T)[first, second]
        shares = np.maximum(shares, np.append(known.sum(axis=1), together) / max(known.shape[1], 1))
    has_many = np.array([len(f.codes) > FEW_STATES for f in schema.features], bool)
    has_many &= state.rules.backoff_a_state > 0
    is_thin = np.append(has_many, has_many[pairs.paired][first] | has_many[pairs.paired][second])
    measured = measured._replace(freedom=measured.freedom * np.where(is_thin, _THIN_CHANCE, 1))
    nats, margins = _scores(measured, shares, unit_weight, not is_batch or state.rules.backoff > 0)
    matrices = np.zeros((2, n_paired + 1, n_paired + 1))
    of_pairs = nats[n_features:], margins[n_features:]
    matrices[:, first + 1, second + 1] = matrices[:, second + 1, first + 1] = of_pairs
    is_free = state.n_rows <= _UNGUARDED_ROWS and state.history.is_complete(state.n_rows)
    index = {name: feature for feature, name in enumerate(schema.names)}
    required, forbidden = (
        parents_by_child((index[p], index[c]) for p, c in edges if p in index and c in index)
        for edges in (state.settings.required_edges, state.settings.forbidden_edges)
    )
    return StructureStatistics(
        names=schema.names,
        features=sorted(range(n_features), key=lambda f: sort_key(schema.features[f].name)),
        n_states=schema.sizes[mains],
        n_classes=len(schema.classes),
        n_rows=state.n_rows,
        is_scarce=(shares[:n_features] < 0.5) | (has_many & (8 * schema.sizes[mains] > state.n_rows)),
        relevance=nats[:n_features],
        relevance_margin=margins[:n_features],
        pair_slots=slots,
        pair_information=matrices[0],
        pair_margin=matrices[1],
        required=required,
        forbidden=forbidden,
        previous=state.networks,
        is_guarded=not (is_explicit or is_free),
        is_explicit=is_explicit,
        is_extra=not is_explicit and state.schedule.usual_check > state.n_rows,
        losses=state.scorer.losses,
        sample=sample,
        table_budget=state.budget.table_bytes() * 0.8,
        table_price=state.budget.table_price,
        notices=[],
    )


def _scores(
    measured: Information, shares: np.ndarray, unit_weight: float, is_corrected: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Information for each row of the stream, of which a table has counted its share; and the margins."""
    n_rows = np.maximum(measured.weight / unit_weight, 1.0)
    # Chance alone gives a table this much information, which would make ids everyone's parents.
    chance = measured.freedom / (2 * n_rows)
    error = np.sqrt(measured.variance / n_rows + chance / n_rows)
    nats = shares * (measured.nats - chance * np.maximum(is_corrected, 1 - shares))
    # A missing parent silences those after it, so a table with gaps must win by more than luck could.
    nats -= (1 - shares) * (np.sqrt(chance / n_rows) + 1 / n_rows)
    return np.round(nats, 11), np.round(_MARGIN * error * shares, 11)
