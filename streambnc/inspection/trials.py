"""Trying a model on rows from its replay buffer, as they were or with some values changed."""

from __future__ import annotations

import numpy as np

from streambnc._kernels.counting import CHUNK_ROWS, add_block
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.history import as_block, block_rows
from streambnc.counts.tally import inflations
from streambnc.counts.words import WordCounts
from streambnc.encoding.schema import Feature, Schema
from streambnc.engine.journal import bind, count_sparse, new_output, new_progress
from streambnc.engine.state import State
from streambnc.inspection.words import word_codes
from streambnc.threads import run_calls

N_FOLDS, _N_STRETCHES = 5, 25
_MOST_ROWS, _MOST_CELLS = 100_000, 4_000_000
# Older rows weigh too little to be worth trying.
_HALF_LIVES = 4


def columns_of(feature: Feature) -> list[int]:
    return [column for column in (feature.number_column, feature.code_column) if column >= 0]


def finest(schema: Schema, feature: Feature) -> int:
    """The variable that tells most of the feature's numbers apart."""
    return max(feature.variables_in_use(), key=lambda v: len(schema.variables[v].bins))


def chances_of(state: State, cells: np.ndarray) -> np.ndarray:
    """Rows by sorted classes. This is no prediction, so the model does not remember it."""
    schema, step = state.schema, block_rows(state.schema)
    chances = np.empty((cells.shape[1], len(schema.classes)))
    for start in range(0, len(chances), step):
        part = cells[:, start : start + step].astype(float, order="C")
        part[WEIGHT_COLUMN] = 0
        block, output = as_block(part, schema.states(part)[0]), new_output(part.shape[1], len(schema.classes))
        bound = bind(state, state.scorer, new_progress(state.n_rows, is_scored=True), block, output)
        bound.entry(bound)
        chances[start : start + step] = output.probabilities
    return chances


def folded_rows(state: State) -> tuple[np.ndarray, np.ndarray]:
    """Cells from all over the buffer, weighed as they are now counted, and each row's fold.

    Neighbours in a stream are alike, and would give each other away. So a fold is made of long stretches.
    """
    history, n_columns = state.history, state.schema.n_columns
    end = history.replay.end
    start = int(max(history.start(end), end - max(_HALF_LIVES * history.half_life, _N_STRETCHES)))
    longest = max(min(_MOST_ROWS, _MOST_CELLS // n_columns) // _N_STRETCHES, 1)
    stretches = [part[-longest:] for part in np.array_split(np.arange(start, end), _N_STRETCHES)]
    rows = np.concatenate(stretches)
    cells = history.replay.take(rows, n_columns)
    cells[WEIGHT_COLUMN] *= np.exp2((rows + 1 - end) / history.half_life)
    labels = cells[LABEL_COLUMN]
    # In a table that is sorted by class, a stretch could take all of one.
    if np.count_nonzero(labels[1:] != labels[:-1]) < len(state.schema.classes):
        return cells, np.arange(len(rows)) % N_FOLDS
    return cells, np.repeat(np.arange(_N_STRETCHES) % N_FOLDS, list(map(len, stretches)))


def without(state: State, cells: np.ndarray) -> State:
    """A copy whose counts lack these of its rows.

    It has lasting counts only: those that forget quickly are about the latest rows, and not about these.
    """
    twin = state.draft()
    twin.store.detach()
    tables, clock = twin.store.tables, state.n_rows - 1
    cells = cells.astype(float, order="C")
    cells[WEIGHT_COLUMN] *= -1
    block = as_block(cells, state.schema.states(cells)[0])
    calls, dense = count_sparse(twin.store, np.arange(len(tables.layout)), block, new_progress(clock))
    run_calls(calls)
    amounts, places = block.weights[None] * inflations(tables, clock)[0], np.empty((3, CHUNK_ROWS), np.int32)
    add_block(tables, dense, block, amounts, np.zeros(1, np.int64), clock, places)
    np.maximum(tables.counts, 0, out=tables.counts)  # rounding may leave a little less than nothing
    if len(tables.rates) > 1:
        for key in twin.store.keys:
            twin.store.columns(key).faster[:] = 0
    twin.words = _words_without(state, cells)
    return twin


def _words_without(state: State, cells: np.ndarray) -> WordCounts:
    """The cells' weights are negative. Recent counts become the lasting ones, at their own size."""
    counts, codes = state.words.at(state.n_rows), word_codes(state.schema, cells)
    totals, (columns, rows) = counts[-1].sum(axis=1), np.nonzero(codes >= 0)
    for words in (codes[columns, rows], np.full(len(rows), -1)):
        np.add.at(counts[:, 0], (words, cells[LABEL_COLUMN, rows].astype(int)), cells[WEIGHT_COLUMN, rows])
    counts = np.maximum(counts[:, :1], 0) * (totals / (totals[0] or 1))[:, None]
    return WordCounts(counts, np.full_like(state.words.clocks, state.n_rows - 1), state.words.rates)
