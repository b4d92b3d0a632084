"""The replay buffer, read through the schema."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from streambnc._kernels.encode import cells_to_states
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Block
from streambnc.counts.replay import Replay
from streambnc.encoding.schema import Schema

_BLOCK_CELLS = 1_000_000
_MAX_BLOCK_ROWS = 65_536
# After so many half-lives a row weighs a trillionth, and is not worth keeping.
_USEFUL_HALF_LIVES = 40
# Bins need some rows to be derived from, however small the buffer is asked to be.
_FEWEST_ROWS = 1024


def block_rows(schema: Schema) -> int:
    """How many rows to work on at a time."""
    return max(16, min(_MAX_BLOCK_ROWS, _BLOCK_CELLS // max(schema.n_columns, len(schema.variables))))


def as_block(cells: np.ndarray, states: np.ndarray) -> Block:
    labels, weights = (
        cells[LABEL_COLUMN].astype(np.int32),
        cells[WEIGHT_COLUMN].astype(np.float64, copy=False),
    )
    return (
        Block(states, labels, weights, cells) if cells.dtype == np.float64 else Block(states, labels, weights)
    )


@functools.lru_cache(maxsize=4)
def _jittered(n_rows: int) -> np.ndarray:
    return np.arange(n_rows) + np.random.RandomState(0).random_sample(n_rows)


class History:
    def __init__(
        self, schema: Schema, half_life: float, window: int | None, max_bytes: float, replay_bytes: float
    ) -> None:
        self.schema, self.half_life, self.replay = schema, half_life, Replay()
        self._max_bytes, self._replay_bytes = max_bytes, min(replay_bytes, max_bytes / 4)
        # The window is shortened if its rows would not fit.
        self.window, self.allowance = window, self._replay_bytes

    @property
    def span(self) -> float:
        """How many of the last rows have a bearing on the counts."""
        return self.window or _USEFUL_HALF_LIVES * self.half_life

    def start(self, clock: int) -> int:
        """The first row at hand that bears on the counts at `clock`."""
        return int(max(self.replay.first, clock - self.span))

    def is_complete(self, clock: int) -> bool:
        return self.replay.first <= max(0, clock - self.span)

    def blocks(
        self, start: int, stop: int, variables: np.ndarray | None = None
    ) -> Iterator[tuple[int, Block]]:
        """The rows `start:stop`, a block at a time, each with the clock of its first row."""
        step = block_rows(self.schema)
        for first in range(start, stop, step):
            yield first, self.block(first, min(first + step, stop), variables)

    def block(self, start: int, stop: int, variables: np.ndarray | None = None) -> Block:
        """If only the states of some `variables` are wanted, it has no cells."""
        if variables is None:
            cells = self.replay.read(start, stop, self.schema.n_columns)
            return as_block(cells, self.schema.states(cells)[0])
        grids, states = self.schema.grids, np.empty((len(self.schema.variables), stop - start), np.int32)
        others = self.replay.read_states(start, grids, variables, states)
        specs = grids.variables[others]
        columns = np.array([LABEL_COLUMN, WEIGHT_COLUMN, *specs["number_column"], *specs["code_column"]])
        cells = self.replay.read(start, stop, self.schema.n_columns, np.unique(columns[columns >= 0]))
        cells_to_states(grids, others, cells, states)
        return Block(states, cells[LABEL_COLUMN].astype(np.int32), cells[WEIGHT_COLUMN])

    def sample(
        self, max_rows: int, columns: np.ndarray | None = None, is_distinct: bool = False
    ) -> np.ndarray:
        """The cells of up to `max_rows` rows spread over the buffer, their weights faded by age."""
        end = self.replay.end
        start = self.start(end)
        if end - start <= max_rows:
            rows = np.arange(start, end)
        else:
            # One row from each equal stretch. A fixed stride could beat against a periodic column.
            rows = start + (_jittered(max_rows) * ((end - start) / max_rows)).astype(np.int64)
            if is_distinct:  # two stretches may share a row
                rows = rows[np.diff(rows, prepend=-1) > 0]
        cells = self.replay.take(rows, self.schema.n_columns, columns)
        if not (is_learned := cells[WEIGHT_COLUMN] > 0).all():
            cells, rows = cells.compress(is_learned, axis=1), rows[is_learned]
        if self.half_life < math.inf:
            cells[WEIGHT_COLUMN] *= self._fading(end - 1 - rows)
        return cells

    def latest(self, n_rows: int, columns: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The cells of the last rows, a block at a time. Only `columns` are filled, if they are given."""
        end, step = self.replay.end, block_rows(self.schema)
        for first in range(end - n_rows, end, step):
            yield self.replay.read(first, min(first + step, end), self.schema.n_columns, columns)

    def latest_weights(self) -> np.ndarray:
        end = self.replay.end
        weights = self.replay.read(max(self.replay.first, end - 4096), end, WEIGHT_COLUMN + 1)[WEIGHT_COLUMN]
        return weights[weights > 0]

    def numbers(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Every number at hand in one column, with its faded weight."""
        numbers, weights, _ = self.labelled_numbers(column)
        return numbers, weights

    def labelled_numbers(self, column: int) -> np.ndarray:
        """Those two, and the labels."""
        end, step, parts = self.replay.end, block_rows(self.schema), [np.empty((3, 0))]
        columns = np.array([column, WEIGHT_COLUMN, LABEL_COLUMN])
        for first in range(self.start(end), end, step):
            cells = self.replay.read(first, min(first + step, end), column + 1, columns[::-1].copy())[columns]
            cells[1] *= self._fading(end - 1 - first - np.arange(cells.shape[1]))
            parts.append(cells[:, ~np.isnan(cells[0])])
        return np.hstack(parts)

    def plan_trim(self) -> tuple[int, int]:
        """How many rows to keep now, and how many may arrive before the next trim."""
        row_bytes, max_bytes = self.replay.row_bytes, self._max_bytes
        if self.window:
            self.window = max(1, min(self.window, int(max_bytes / 2 / row_bytes * 0.75)))
            headroom = max(64, min(self.window // 3, _MAX_BLOCK_ROWS))
            self.allowance = (self.window + headroom) * row_bytes
            return self.window, headroom
        least = min(_FEWEST_ROWS * row_bytes, max_bytes / 8)
        self.allowance = max(least, self._replay_bytes)
        capacity = int(self.allowance / row_bytes)
        # A column may need more bytes before the next trim, so the headroom is reckoned at the widest.
        headroom = max(16, min(int(self.allowance / 4 / (8 * self.schema.n_columns)), _MAX_BLOCK_ROWS))
        reserved = math.ceil(headroom * 8 * self.schema.n_columns / row_bytes)
        return math.ceil(min(max(capacity - reserved, 1), self.span)), headroom

    def _fading(self, ages: np.ndarray) -> np.ndarray:
        return np.exp2(-ages / self.half_life)
