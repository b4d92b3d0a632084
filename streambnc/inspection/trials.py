"""The rows of the replay buffer on which a model is tried."""

from __future__ import annotations

import numpy as np

from streambnc.encoding.schema import Feature
from streambnc.engine import LABEL_COLUMN, WEIGHT_COLUMN, State

N_FOLDS, _N_STRETCHES = 5, 25
_MOST_ROWS, _MOST_CELLS = 100_000, 4_000_000
# Older rows weigh too little to be worth trying.
_HALF_LIVES = 4


def columns_of(feature: Feature) -> list[int]:
    return [column for column in (feature.number_column, feature.code_column) if column >= 0]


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
    folds = np.repeat(np.arange(_N_STRETCHES) % N_FOLDS, list(map(len, stretches)))
    is_learned = cells[WEIGHT_COLUMN] > 0
    cells, labels = cells.compress(is_learned, axis=1), cells[LABEL_COLUMN, is_learned]
    # In a table that is sorted by class, a stretch could take all of one.
    if np.count_nonzero(labels[1:] != labels[:-1]) < len(state.schema.classes):
        return cells, np.arange(len(labels)) % N_FOLDS
    return cells, folds[is_learned]
