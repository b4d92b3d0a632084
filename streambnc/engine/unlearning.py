"""Unlearning: finding the rows that are meant, and taking what is left of them out of the model.

While the replay buffer holds a row, its copy there is what was counted, and says how much of it is left.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN, Block
from streambnc._kernels.unlearning import ROUNDING, UNLEARNED, subtract_rows, subtract_words
from streambnc.counts.history import as_block, block_rows
from streambnc.counts.store import TableStore
from streambnc.counts.words import WordCounts
from streambnc.encoding.alignment import by_kind
from streambnc.encoding.batches import encode
from streambnc.encoding.frames import Frame, Labels
from streambnc.encoding.keys import frame_keys
from streambnc.encoding.schema import Schema
from streambnc.encoding.word_cells import word_codes
from streambnc.engine.core import Engine
from streambnc.engine.state import State
from streambnc.errors import DataError
from streambnc.threads import Call

_LATEST = -1
_FIRST_SEARCH, _FEW_CANDIDATES = 256, 16


def unlearn_frame(engine: Engine, frame: Frame, labels: Labels, weights: np.ndarray, at: Any) -> None:
    if len(labels) != len(frame):
        raise DataError(f"there are {len(frame)} rows but {len(labels)} labels")
    clocks = _checked_clocks(at, weights, engine.n_rows)
    if not engine.n_rows:
        return
    engine.prepare(to_learn=True)
    frame, step = by_kind(frame, engine.state.schema), block_rows(engine.state.schema)
    for start in range(0, len(frame), step):
        stop = start + step
        part = frame.slice(start, stop), labels.slice(start, stop), weights[start:stop], clocks[start:stop]
        engine.step(partial(_unlearn, engine, *part))


def _checked_clocks(at: Any, weights: np.ndarray, n_rows: int) -> np.ndarray:
    """A number for each row. One number is that of the first, as when one `learn_many` learned them all."""
    if at is None:
        return np.full(len(weights), _LATEST)
    clocks, is_weighted = np.asarray(at), weights > 0
    if clocks.ndim and clocks.shape != weights.shape:
        raise DataError(f"there are {len(weights)} rows but {len(clocks)} values of at")
    if clocks.size and clocks.dtype.kind not in "iuf":
        raise DataError(f"at must be None or whole numbers, not {np.ravel(clocks).tolist()[0]!r}")
    if not clocks.ndim:
        clocks = clocks.astype(float) + np.cumsum(is_weighted) - 1
    if (is_bad := is_weighted & ~((clocks >= 0) & (clocks < n_rows) & (clocks == np.floor(clocks)))).any():
        raise DataError(
            f"at is n_rows just before the row was learned, a whole number below {n_rows:,}, "
            f"not {clocks[is_bad][0]:.15g}"
        )
    return np.where(is_weighted, clocks, 0).astype(np.int64)


def _unlearn(engine: Engine, frame: Frame, labels: Labels, weights: np.ndarray, clocks: np.ndarray) -> None:
    state = engine.state
    frame, cells, is_new = encoded(state.schema, frame, labels, weights)
    keys = frame_keys(state.schema, frame) if state.scorer.remembers else None
    take_out(engine, cells, _located(state, cells, is_new, clocks), keys)


def take_out(engine: Engine, cells: np.ndarray, rows: np.ndarray, keys: np.ndarray | None = None) -> None:
    """In a step. `rows` are `UNLEARNED` records. With their `keys`, they wait for labels again."""
    state, draft = engine.state, engine.state.draft()
    held = rows[rows["clock"] >= state.history.replay.first]
    calls = draft.history.replay.reweighing(held["clock"], held["left"])
    if len(rows := rows[_is_counted(state, rows["clock"])]):
        cells = _as_counted(state, cells.take(rows["source"], axis=1), rows)
        block = as_block(cells, state.schema.states(cells)[0])
        if keys is not None:
            block = block._replace(keys=keys[rows["source"]])
        calls.append(_subtracting(state.store, block, rows, state.n_rows))
        if not state.history.window:  # whose pairs are always counted afresh
            calls.append(_subtracting(state.pairs.store, block, rows, state.pairs.clock))
        if state.schema.words.columns:
            calls.append(partial(subtract_words, state.words.in_columns(state.schema), block, rows))
        calls += state.scorer.unlearning(state, block, rows)
    engine.rewrite(draft, calls)


def without(state: State, cells: np.ndarray) -> State:
    """A copy to be scored, whose counts lack these of its rows. They weigh what they now count for.

    It has lasting counts only: those that forget quickly are about the latest rows, and not about these.
    """
    twin, cells, rows = state.draft(), cells.astype(float, order="C"), np.zeros(cells.shape[1], UNLEARNED)
    twin.settings = replace(state.settings, class_prior=None)  # these rows have the learned shares
    twin.store.detach()
    rows["clock"] = state.n_rows - 1
    _subtracting(twin.store, as_block(cells, state.schema.states(cells)[0]), rows, state.n_rows)()
    for key in twin.store.keys if len(twin.store.half_lives) > 1 else ():
        twin.store.columns(key).faster[:] = 0
    twin.words = _words_without(state, cells)
    return twin


def _words_without(state: State, cells: np.ndarray) -> WordCounts:
    """Recent counts become the lasting ones, at their own size."""
    counts, codes = state.words.at(state.n_rows), word_codes(state.schema, cells)
    totals, (columns, rows) = counts[-1].sum(axis=1), np.nonzero(codes >= 0)
    for words in (codes[columns, rows], np.full(len(rows), -1)):
        np.subtract.at(
            counts[:, 0], (words, cells[LABEL_COLUMN, rows].astype(int)), cells[WEIGHT_COLUMN, rows]
        )
    counts = np.maximum(counts[:, :1], 0) * (totals / (totals[0] or 1))[:, None]
    return WordCounts(counts, np.full_like(state.words.clocks, state.n_rows - 1), state.words.rates)


def _subtracting(store: TableStore, block: Block, rows: np.ndarray, clock: int) -> Call:
    scratch = np.empty(len(block.states), np.int64), np.empty(len(store.half_lives))
    return partial(subtract_rows, store.tables, store.first_rows, block, rows, clock, *scratch)


def encoded(
    schema: Schema, frame: Frame, labels: Labels, weights: np.ndarray
) -> tuple[Frame, np.ndarray, np.ndarray]:
    """The aligned frame, its cells, and which rows have a value that no learned row has had."""
    segment = encode(schema, frame, labels)
    cells, is_new = segment.cells[: schema.n_columns], np.zeros(len(frame), bool)
    cells[WEIGHT_COLUMN] = np.where(cells[LABEL_COLUMN] < 0, 0, weights)
    for feature in schema.features:
        if (column := frame.columns.get(feature.name)) is not None:
            own = [each for each in (feature.number_column, feature.code_column) if each >= 0]
            if (is_lost := np.isnan(cells[own]).all(axis=0)).any():
                is_new |= is_lost & ~column.gaps()
    return segment.frame, cells, is_new


def _located(state: State, cells: np.ndarray, is_new: np.ndarray, clocks: np.ndarray) -> np.ndarray:
    """The `UNLEARNED` records. A row without `at` may take its weight from several equal ones."""
    replay, is_sought = state.history.replay, clocks == _LATEST
    is_held = clocks >= replay.first
    copies = _copies(state, clocks[is_held])
    # After a merge, or on Spark, another row may lie there.
    is_sought[is_held] = differ(state.schema, copies, cells[:, is_held])
    left = dict(zip(clocks[is_held].tolist(), copies[WEIGHT_COLUMN].tolist(), strict=True))
    equals, rows = _equal_rows(state, cells, np.flatnonzero(is_sought & ~is_new), left), []
    for i, (clock, weight) in enumerate(zip(clocks.tolist(), cells[WEIGHT_COLUMN].tolist(), strict=True)):
        is_found, rounding = clock >= replay.first and not is_sought[i], ROUNDING * weight
        candidates = deque([clock]) if is_found else equals.get(i, deque())
        while candidates and weight > rounding:
            row = candidates[0]
            taken = min(weight, left[row])
            weight, left[row] = weight - taken, left[row] - taken if left[row] - taken > rounding else 0.0
            if taken:
                rows.append((taken, left[row], i, row, False))
            if not left[row]:
                candidates.popleft()
        if weight > rounding and not (is_found or is_new[i]):  # it may have left the buffer
            rows.append((weight, 0.0, i, replay.first - 1 if is_sought[i] else clock, is_sought[i]))
    return np.array(rows, UNLEARNED)


def _copies(state: State, clocks: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(clocks, return_inverse=True)
    return state.history.replay.take(distinct, state.schema.n_columns)[:, places]


def _is_counted(state: State, clocks: np.ndarray) -> np.ndarray:
    """Whether the rows learned then still bear on the counts."""
    first, span = state.history.replay.first, state.history.span
    is_stale = state.has_stale_counts & (clocks >= first - span) & (clocks < first)
    return (clocks >= 0) & (is_stale | (clocks >= state.n_rows - span))


def _as_counted(state: State, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows' cells as the tables got them, with the weights that are to go."""
    is_held = rows["clock"] >= state.history.replay.first
    for feature in () if is_held.all() else state.schema.features:
        for column in {feature.number_column, feature.code_column} - {-1}:
            cells[column, rows["clock"] < feature.first_row] = np.nan
    cells[:, is_held] = _copies(state, rows["clock"][is_held])
    cells[WEIGHT_COLUMN] = rows["weight"]
    return cells


def comparable(schema: Schema, cells: np.ndarray) -> np.ndarray:
    """Cells that are equal to the bit for equal rows, whatever their weights and whenever they came."""
    cells, words = cells + 0.0, list(schema.words.columns)
    cells[WEIGHT_COLUMN], cells[words] = 0, np.sort(cells[words], axis=0)
    for feature in schema.features:
        if None in feature.codes:
            codes = cells[feature.code_column]
            codes[codes == feature.codes[None]] = np.nan
    return np.where(np.isnan(cells), np.nan, cells).view(np.int64)


def differ(schema: Schema, copies: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether each row surely is not its copy. Which words and rare values have codes changes with time."""
    differs = (copies < cells) | (copies > cells)
    differs[[WEIGHT_COLUMN, *schema.words.columns]] = False
    for feature in schema.features:
        if feature.is_full:
            differs[feature.code_column] &= copies[feature.code_column] != feature.capacity
    return np.asarray(differs.any(axis=0))


def _equal_rows(
    state: State, cells: np.ndarray, sought: np.ndarray, left: dict[int, float]
) -> dict[int, deque[int]]:
    """For each `sought` row, enough of its equals in the buffer, latest first. Their weights join `left`."""
    if not len(sought):
        return {}
    wanted = comparable(state.schema, cells[:, sought])
    keys = list(map(np.ndarray.tobytes, wanted.T))
    found: dict[bytes, deque[int]] = {key: deque() for key in keys}
    needed: dict[bytes, float] = defaultdict(float)
    for key, weight in zip(keys, cells[WEIGHT_COLUMN, sought].tolist(), strict=True):
        needed[key] += weight
    for first, block in _latest_first(state):
        bits, rows = comparable(state.schema, block), np.flatnonzero(block[WEIGHT_COLUMN])[::-1]
        for column, values in zip(bits, wanted, strict=True):
            if len(rows) > _FEW_CANDIDATES:
                rows = rows[np.isin(column[rows], values)]
        for row in rows.tolist():
            if (key := bits[:, row].tobytes()) in needed:
                found[key].append(first + row)
                # A row that `at` names too may have nothing left for this one.
                needed[key] -= block[WEIGHT_COLUMN, row] * (first + row not in left)
                left[first + row] = block[WEIGHT_COLUMN, row].item()
                if needed[key] <= 0:
                    del needed[key]
                    if not needed:
                        break
        if not needed:
            break
    return {i: found[key] for i, key in zip(sought.tolist(), keys, strict=True)}


def _latest_first(state: State) -> Iterator[tuple[int, np.ndarray]]:
    """The buffer's cells in blocks that grow, as a row is most often a recent one."""
    history, n_rows = state.history, _FIRST_SEARCH
    start, stop = history.start(state.n_rows), state.n_rows
    while start < stop:
        first = max(stop - min(n_rows, block_rows(state.schema)), start)
        yield first, history.replay.read(first, stop, state.schema.n_columns)
        stop, n_rows = first, 4 * n_rows
