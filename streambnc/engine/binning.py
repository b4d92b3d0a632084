"""The bins through which numbers are seen, as a check derives them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.encoding.bins import MAX_EXACT, Bins, Quantiles, exact_bins
from streambnc.encoding.cuts import Cuts
from streambnc.engine.state import State
from streambnc.scoring.scorer import Change

_SAMPLE_ROWS, _SAMPLE_CELLS = 8192, 2_000_000
_DEFERRING_ROWS = 8192
# Up to here, members with fewer bins than a number has values merge its neighbouring values.
_COARSE_ROWS = 20_000
# Bins are derived again once this share of one bin has crossed an edge.
_MISFIT = 0.5
# Or of all rows, for a sorted table that is longer than the buffer. A short one has checks enough.
_GROSS_MISFIT, _FEW_SORTED_ROWS = 0.2, 2048
# Its multiples lie evenly between whole numbers, however many there are.
_GOLDEN = 0.618034
# Better cuts are sought when the rows have doubled, and once a period. A tail calls for a larger sample.
_CUT_PERIOD, _CUT_ROWS, _CUT_CELLS = 2**20, 32_768, 200_000
# With fewer rows, a cut would mostly be fitted to noise.
_FEWEST_CUT_ROWS = 2000
# A cut is also judged within a parent's states, if these times the classes are no more.
_MOST_PARENT_CELLS = 64

# Numbers, weights, labels and a parent's states.
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def sample_rows(n_columns: int) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_CELLS // n_columns)


def admit_numbers(state: State) -> dict[int, Bins]:
    """Give the deferred numbers their states. Returns the new bins, whose tables must be filled again."""
    schema, history = state.schema, state.history
    if not schema.defers_numbers:
        return {}
    mains = [(feature, schema.variables[feature.main].bins) for feature in schema.features]
    deferring = [
        (f, bins) for f, bins in mains if bins.values is not None and not schema.admits_numbers(bins)
    ]
    columns = np.array([WEIGHT_COLUMN, *(feature.number_column for feature, _ in deferring)])
    cells, admitted = history.replay.read(history.replay.first, state.n_rows, columns.max() + 1, columns), {}
    for feature, bins in deferring:
        assert bins.values is not None
        is_known = ~np.isnan(cells[feature.number_column])
        numbers, weights = cells[feature.number_column, is_known] + 0.0, cells[WEIGHT_COLUMN, is_known]
        if len(values := np.union1d(bins.values, numbers)) > len(bins):
            is_few = len(values) <= max(MAX_EXACT, schema.n_bins)
            admitted[feature.main] = (
                exact_bins(values) if is_few else Quantiles(numbers, weights).bins(schema.n_bins)
            )
    # Filling tables again loses nothing only while the buffer holds every row.
    schema.defers_numbers = (
        state.n_rows < _DEFERRING_ROWS and 32 * state.n_rows * schema.n_columns < history.allowance
    )
    if admitted or not schema.defers_numbers:
        schema.replace_bins(admitted)
    return admitted


def stop_deferring(state: State) -> None:
    """Before counts that were made elsewhere are added, which could not be made again."""
    if not state.schema.defers_numbers:
        return
    admitted = admit_numbers(state) if state.n_rows else {}
    state.schema.defers_numbers = False
    state.schema.refresh()
    if admitted:
        state.follow_schema(Change(cleared=set(admitted)))


def has_grown(state: State) -> bool:
    """So much since the last check that all bins are due."""
    return state.are_bins_due(_CUT_PERIOD)


def derive_bins(state: State, is_explicit: bool, change: Change) -> dict[int, Bins]:
    """Add the further grids. Returns other bins for the variables whose own no longer fit."""
    schema, history = state.schema, state.history
    is_exhaustive = is_explicit and history.is_complete(state.n_rows)
    wanted, period = [], state.settings.bin_period
    # The column that a table is sorted by outgrows its bins all the time.
    whole = state.scorer.whole_sample(state, change) if state.n_rows > _FEW_SORTED_ROWS else None
    # Tables that are filled from a sample are the worse for it, so it takes more to give them up.
    least_misfit = _GROSS_MISFIT if whole is not None and history.replay.first else 0.0
    seeks_cuts = state.n_rows >= _FEWEST_CUT_ROWS and has_grown(state)
    for index, feature in enumerate(schema.features):
        # Taking turns spreads the refilling of tables over several checks.
        is_due = seeks_cuts or is_explicit or whole is not None
        is_due |= state.are_bins_due(period, index * _GOLDEN % 1)
        main = schema.variables[feature.main].bins
        grids = [
            n_bins for n_bins in _further_grids(state, main) if is_due or n_bins not in feature.variables
        ]
        if feature.name not in schema.cuts and ((main.values is None and is_due) or grids):
            wanted.append((index, feature, is_due, grids))
    is_batch = is_explicit and not state.scorer.is_additive
    unit_weight = min(state.unit_weight, 1.0) if is_batch else state.unit_weight
    indices = [index for index, *_ in wanted]
    samples = _all_rows(state, indices) if is_exhaustive else _sampled_rows(state, indices, whole, seeks_cuts)
    replaced, n_varying = dict[int, Bins](), sum(map(schema.varies, schema.features)) if wanted else 0
    for (index, feature, is_due, grids), rows in zip(wanted, samples, strict=False):
        if not (is_known := (rows[0] == rows[0]) & (rows[1] > 0)).any():
            continue
        known = rows if is_known.all() else [each[is_known] for each in rows]
        column = _Column(state, unit_weight, n_varying, *known)
        main, is_moved = schema.variables[feature.main].bins, False
        for v in feature.variables_in_use() if is_due else ():
            variable = schema.variables[v]
            if (bins := variable.bins).is_hashed or bins.values is not None:
                continue
            is_stale = is_exhaustive or (is_moved and column.is_fine(variable.n_bins))
            if is_stale or _is_outgrown(bins, column.quantiles, least_misfit):
                bins = column.bins(variable.n_bins, main)
            elif seeks_cuts and not least_misfit and v == feature.main:
                bins = column.improved(bins, variable.n_bins)
                is_moved = bins is not main
            if np.array_equal(bins.edges, variable.bins.edges):
                variable.bins = bins
            else:
                replaced[v] = bins
            main = bins if v == feature.main else main
        for n_bins in grids:
            if n_bins not in feature.variables:
                schema.add_variable(index, n_bins, column.bins(n_bins, main))
    return replaced


@dataclass
class _Column:
    """Some rows of a number, with their states of another feature."""

    state: State
    unit_weight: float
    # Those that vary.
    n_features: int
    numbers: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    parents: np.ndarray

    @cached_property
    def quantiles(self) -> Quantiles:
        return Quantiles(self.numbers, self.weights)

    def is_fine(self, n_bins: int) -> bool:
        return self.state.scorer.is_additive and n_bins > self.state.schema.n_bins

    def bins(self, n_bins: int, main: Bins) -> Bins:
        """Coarse grids stay even, to show what features do together."""
        if self.is_fine(n_bins):
            return self.quantiles.bins(n_bins, within=main)
        bins = self.quantiles.bins(n_bins)
        return bins if n_bins < self.state.schema.n_bins else self.improved(bins, n_bins)

    def improved(self, bins: Bins, n_bins: int) -> Bins:
        weights = self.weights / self.unit_weight
        if weights.sum() < _FEWEST_CUT_ROWS:
            return bins
        cuts = Cuts(self.numbers, weights, self.labels, self.parents)
        return cuts.improved(bins, n_bins, self.n_features)


def _all_rows(state: State, features: list[int]) -> Iterator[_Rows]:
    """With no parents, as the batch model depends on its rows alone and not on the structure that it had."""
    for feature in features:
        numbers, weights, labels = state.history.labelled_numbers(
            state.schema.features[feature].number_column
        )
        yield numbers, weights, labels, np.zeros(len(labels))


def _sampled_rows(
    state: State, features: list[int], whole: np.ndarray | None, seeks_cuts: bool
) -> Iterator[_Rows]:
    schema, parents = state.schema, _strongest_parents(state) if seeks_cuts else {}
    columns, n_rows = [schema.features[f].number_column for f in features], sample_rows(schema.n_columns)
    if seeks_cuts:
        n_rows = max(n_rows, min(_CUT_ROWS, _CUT_CELLS // len(columns), _SAMPLE_CELLS // schema.n_columns))
    wanted = None if parents else np.array([LABEL_COLUMN, WEIGHT_COLUMN, *columns])
    cells = state.history.sample(max(256, n_rows), wanted) if whole is None else whole
    states = schema.states(cells, np.array(sorted(set(parents.values())), np.int64))[0]
    for feature, column in zip(features, columns, strict=True):
        of_parent = states[parents[feature]] + 1 if feature in parents else np.zeros(cells.shape[1])
        yield cells[column], cells[WEIGHT_COLUMN], cells[LABEL_COLUMN], of_parent


def _strongest_parents(state: State) -> dict[int, int]:
    """By feature: the main variable of the first that shares a family with it, and has few states."""
    schema, parents = state.schema, dict[int, int]()
    for child, own, _ in (family for network in state.networks for family in network.families):
        for one, other in ((child, own[0]), (own[0], child)) if own else ():
            if schema.sizes[v := schema.features[other].main] * len(schema.classes) <= _MOST_PARENT_CELLS:
                parents.setdefault(one, v)
    return parents


def _further_grids(state: State, main: Bins) -> list[int]:
    if main.values is None:
        return [n for n in state.settings.grids if n != state.schema.n_bins]
    return [n for n in state.settings.grids if n < len(main) and state.n_rows < _COARSE_ROWS]


def retire_coarse_grids(state: State) -> bool:
    """Let every member see a few-valued number as it is, once there are rows enough for that."""
    schema = state.schema
    exact = [f for f in schema.features if schema.variables[f.main].bins.values is not None]
    return state.n_rows >= _COARSE_ROWS and any([feature.retire_grids() for feature in exact])  # noqa: C419


def _is_outgrown(bins: Bins, quantiles: Quantiles, least_misfit: float) -> bool:
    if len(quantiles.numbers) >= 2 * bins.sample_size and bins.sample_size < _SAMPLE_ROWS / 4:
        return True
    return quantiles.misfit(bins) > max(
        least_misfit, _MISFIT / max(len(bins), 4), 2 / math.sqrt(quantiles.n_effective)
    )
