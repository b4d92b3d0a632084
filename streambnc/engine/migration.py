"""Moving an adaptive model that format 1 began to the present learner.

It keeps its bins, tables and rows. Its weights were on other ratios, so new ones are fitted: on its latest
rows, or if it was saved without them, on rows drawn from its tables.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.replay import Replay
from streambnc.engine.journal import bind, new_output, new_progress
from streambnc.engine.settings import Settings
from streambnc.engine.state import NO_CHANGE, State
from streambnc.scoring.terms import term_values

_FEWEST_ROWS, _MOST_ROWS, _MOST_DRAWN_ROWS = 1000, 50_000, 10_000
# Categories are numbered as they first came, so these are about the commonest.
_MOST_DRAWN_STATES = 256
# With the model's own, a column of many values would be drawn noisier than it is.
_DRAWN_PSEUDO_COUNT = 0.05


def migrated(state: State, settings: Settings) -> State:
    """`state` scores with its plain networks, and `settings` are a new model's."""
    if not state.n_rows:
        return State(settings)
    state.settings = state.pairs.settings = state.budget.settings = replace(
        state.settings,
        uses_pairs=False,
        grace_period=settings.grace_period,
        bin_period=settings.bin_period,
        scorer=settings.scorer,
    )
    state.postponed = None
    state.pairs.arrange(NO_CHANGE)
    state.scorer = state.budget.scorer = settings.scorer.emptied()
    state.install(networks=state.networks)

    # A row is scored before it is counted, so the weights are fitted on a copy whose tables start empty.
    twin, history = state.detached(), state.history
    has_rows = history.is_complete(state.n_rows) or len(history.replay) >= _FEWEST_ROWS
    if not has_rows:
        twin.rules = twin.rules._replace(pseudo_count=_DRAWN_PSEUDO_COUNT)
        cells = _drawn_cells(twin, min(state.n_rows, _MOST_DRAWN_ROWS))
        twin.history.replay = Replay(state.n_rows - cells.shape[1])
        twin.history.replay.append(cells)
    _learn_again(twin, max(twin.history.start(state.n_rows), state.n_rows - _MOST_ROWS))
    twin.scorer.finish_check(twin, is_explicit=True)
    state.scorer.restore(twin, twin.scorer.state(twin, with_rows=has_rows))
    state.scorer.follow(state, twin.index, NO_CHANGE)
    return state


def _learn_again(state: State, first: int) -> None:
    state.store.clear()
    for clock, block in state.history.blocks(first, state.n_rows):
        progress, output = new_progress(clock), new_output(len(block.labels))
        while progress["row"] < len(block.labels):
            bound = bind(state, state.scorer, progress, block, output)
            bound.entry(bound)
            if progress["is_crowded"]:
                state.make_room(progress["clock"].item())
                progress["is_crowded"] = False


def _drawn_cells(state: State, n_rows: int) -> np.ndarray:
    """Rows from the network with the finest bins. Its families come after their parents'."""
    schema, networks, random = state.schema, state.index.networks, np.random.default_rng(0)
    of_class, *leaves = state.index.leaves(int(np.argmax([network.n_bins or 0 for network in networks])))
    cells, rows = np.full((schema.n_columns, n_rows), np.nan), np.arange(n_rows)
    states = np.full((len(schema.variables), n_rows), -1, np.int32)

    def drawn(chances: np.ndarray) -> np.ndarray:
        return np.argmax(chances / random.exponential(size=chances.shape), axis=1)

    labels = drawn(term_values(state, states, term=of_class)[:, 0])
    cells[LABEL_COLUMN], cells[WEIGHT_COLUMN] = labels, state.unit_weight
    for leaf in leaves:
        v = state.index.term_rows["child"][leaf]
        feature, numbers = schema.features[schema.variables[v].feature], schema.variables[v].bins.middles()
        chances = np.empty((n_rows, min(len(numbers) + len(feature.codes), _MOST_DRAWN_STATES)))
        if not chances.size:
            continue
        for tried in range(chances.shape[1]):
            states[v] = tried
            chances[:, tried] = term_values(state, states, term=leaf)[rows, 0, labels]
        states[v] = drawn(chances)
        is_number = states[v] < len(numbers)
        cells[feature.number_column, is_number] = numbers[states[v, is_number]]
        cells[feature.code_column, ~is_number] = states[v, ~is_number] - len(numbers)
    return cells
