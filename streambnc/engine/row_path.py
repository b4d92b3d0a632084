"""Learning and scoring one dict at a time, with as little Python as a known row allows."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Hashable, Mapping
from functools import partial
from itertools import repeat, takewhile
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from streambnc._kernels.dicts import (
    REFUSED,
    WORK_IS_DUE,
    DictCoder,
    FeatureCoder,
    pack_dict,
    run_dict,
    run_row,
)
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc._kernels.row_loop import NO_ROW
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.keys import category_key, row_key, text_key
from streambnc.encoding.schema import Feature, Schema, as_category
from streambnc.encoding.values import MAX_WEIGHT, checked_label, checked_row, checked_weight, plain
from streambnc.encoding.words import MAX_ROW_WORDS, Word, split
from streambnc.engine.admission import admitted, fitting_categories
from streambnc.engine.core import Engine
from streambnc.engine.journal import Journal, bind, leaving_rows, new_output, new_progress
from streambnc.engine.predicting import score_row
from streambnc.threads import Call

_JOURNAL_ROWS, _WINDOW_JOURNAL_ROWS = 4096, 1024
_NOT_KNOWN = (LookupError, TypeError, ValueError, ArithmeticError)


class RowReader(Protocol):
    """How raw values become a model's."""

    # For texts, and the features whose raw values are seldom the model's own: the one to the other.
    converted: dict[Hashable, Any]

    def read_row(self, x: Mapping[Any, Any]) -> dict[Hashable, Any]: ...


# For a row that has been read.
AS_READ: RowReader = SimpleNamespace(converted={}, read_row=checked_row)


def _feature_coder(feature: Feature, ranks: Mapping[Hashable, int] | None, remembers: bool) -> FeatureCoder:
    """Among numbers, no category is known but the one for a gap."""
    name, codes = feature.name, feature.codes
    if feature.number_column >= 0:
        coder = ranks.__getitem__ if ranks else None
        return FeatureCoder(name, feature.number_column, coder, None, feature.code_column, codes)
    keyer = partial(category_key, name) if remembers else None
    return FeatureCoder(name, feature.code_column, codes.__getitem__, keyer, feature.code_column, codes)


def _dict_coder(schema: Schema, remembers: bool) -> DictCoder:
    return DictCoder(
        features=tuple(_feature_coder(f, schema.ranks.get(f.name), remembers) for f in schema.features),
        n_features=None if schema.is_sparse else len(schema.features),
        class_codes=schema.class_codes,
        errors=_NOT_KNOWN,
        classes=tuple(schema.classes),
        blank=dict.fromkeys(schema.classes),
    )


class RowPath:
    """What `run_row` needs, bound once. Any step closes it, and the kernel then refuses every row."""

    def __init__(self, engine: Engine) -> None:
        """In a step. The new path is the engine's."""
        state = engine.state
        self.schema = schema = state.schema
        self.n_arrivals, self.remembers, self._lock = 0, state.scorer.remembers, engine.lock
        self.pack = struct.Struct(f"{schema.n_columns}d").pack
        self.blank_cells = [0.0] * (WEIGHT_COLUMN + 1) + [math.nan] * (schema.n_columns - WEIGHT_COLUMN - 1)
        self.blank, self.has_text = self.pack(*self.blank_cells), bool(schema.text) and not schema.is_sparse
        # What `run_with_text` made of the latest texts: a row is predicted, and then learned.
        self._latest: tuple[Any, ...] | None = None
        self.dict_coder = _dict_coder(schema, self.remembers)

        n_rows = min(_JOURNAL_ROWS, max(block_rows(schema) // 4, 16))
        # The path expires, because the rows that leave the window are read only so far ahead.
        if window := state.history.window:
            n_rows = min(n_rows, window, _WINDOW_JOURNAL_ROWS)
        n_rows = min(n_rows, engine.rows_until_work()) * (engine.can_learn and not engine.lock.readers)
        progress = new_progress(state.n_rows, stop_clock=state.n_rows + n_rows, is_open=True)
        progress["refuses_gaps"] = schema.is_informative
        errors = np.empty(0 if state.drift is None else n_rows, np.uint8)
        journal = Journal(progress, np.empty((n_rows, schema.n_columns)).T, errors)
        block = as_block(np.zeros((schema.n_columns, 1)), np.empty((len(schema.variables), 1), np.int32))
        block = block._replace(keys=np.zeros(1, np.int64))
        leaving, output = (
            leaving_rows(state, state.history, progress, n_rows),
            new_output(1, len(schema.classes)),
        )
        self.address = bind(state, state.scorer, progress, block, output, leaving, journal)
        progress["scorer"], progress["dict_coder"] = state.scorer.kernel.address, id(self.dict_coder)
        self.address.kept += (self.dict_coder,)
        self.run, self.run_dict = run_row.entry, run_dict.entry  # type: ignore[attr-defined]
        # Made on first use, by whoever explains rows through this path.
        self.explainer: Any = None
        state.journal = journal
        engine.path = self

    def pack_known(self, row: Mapping[Any, Any]) -> bytes | None:
        if self.has_text:
            return None
        return pack_dict.entry(row, {}, self.blank, self.address) or None  # type: ignore[attr-defined]

    def run_with_text(self, x: Mapping[Any, Any], y: Any, weight: float, reader: RowReader) -> Any:
        """`run_dict`, with the words read here."""
        if type(x) is not dict:
            return REFUSED
        schema, row, texts, parsers = self.schema, x.copy(), {}, reader.converted
        for name in schema.text:
            if type(text := row.pop(name, None)) is str:
                texts[name] = text
            elif plain(text) is not None:
                return REFUSED
        if len(texts) < len(schema.text) and len(row) > len(schema.features):
            return REFUSED  # a further key may be a text's other name
        n_arrivals, latest = self.n_arrivals, self._latest
        if latest is None or latest[0] is not parsers or latest[1] != n_arrivals or latest[2] != texts:
            try:
                latest = self._latest = parsers, n_arrivals, texts, self._read(texts, parsers)
            except _NOT_KNOWN:
                return REFUSED
        blank, key, has_new_words = latest[3]
        if weight and has_new_words:
            words = schema.words_of(reader.read_row(texts))
            return self._lock.run(partial(self._learn_words, words, key, row, y, weight, parsers))
        answer = self.run_dict(row, y, weight, parsers, blank, key, self.address)
        return answer if weight or self.n_arrivals == n_arrivals else REFUSED

    def _read(self, texts: dict[Hashable, str], parsers: dict[Hashable, Any]) -> tuple[bytes, int, bool]:
        """The cells of the known words, the key of all, and whether any is new."""
        codes, key = list[Any](), 0
        for name, raw in texts.items():
            if (text := parsers[name][raw]) is not None:
                words = split(as_category(text))
                codes += map(self.schema.words.codes.get, zip(repeat(name), words))
                key += text_key(words) if self.remembers else 0
        if len(codes) > MAX_ROW_WORDS:
            raise ValueError
        if has_new_words := None in codes:
            codes = [code for code in codes if code is not None]
        return self._blank_with(sorted(codes)), key, has_new_words

    def _blank_with(self, codes: list[int]) -> bytes:
        cells, columns = self.blank_cells.copy(), self.schema.words.columns
        for place, code in enumerate(codes):
            cells[columns[place]] = code
        return self.pack(*cells)

    def _learn_words(self, words: list[Word], key: int, *arguments: Any) -> int:
        """Under the lock, for a row in which only words are new."""
        vocabulary, arrived = self.schema.words, dict[Word, int]()
        if not vocabulary.has_room(words):
            return REFUSED
        vocabulary.arrive(words, arrived)
        blank = self._blank_with(vocabulary.codes_of(words, arrived))
        return self.learn(partial(self.run_dict, *arguments, blank, key, self.address), arrived)

    def learn(self, count: Call, words: dict[Word, int], *additions: Call) -> int:
        """No bytecode runs between the calls, so values get their codes just if the row is counted."""
        if words or additions:
            arrive = partial(setattr, self, "n_arrivals", self.n_arrivals + 1)
            additions = *additions, partial(self.schema.words.codes.update, words), arrive
        outcomes: Any = takewhile(partial(operator.ne, REFUSED), map(operator.call, (count, *additions)))
        return sum(filter(None, outcomes))

    def key(self, row: Mapping[Hashable, Any], words: list[Word]) -> int:
        return row_key(self.schema, row, words) if self.remembers else 0

    def pack_unknown(self, row: Mapping[Hashable, Any]) -> tuple[bytes | None, int]:
        """A checked row to predict, whose unknown values are missing, unless it is too long; and its key."""
        schema, words = self.schema, self.schema.words_of(row)
        cells = schema.row_cells(row, word_codes=schema.words.codes_of(words))
        if len(cells) > schema.n_columns:
            return None, 0
        return self.pack(0, 0.0, *cells[WEIGHT_COLUMN + 1 :]), self.key(row, words)


def predict_row(engine: Engine, x: Mapping[Any, Any], reader: RowReader = AS_READ) -> dict[Hashable, float]:
    path = engine.path
    if path is not None:
        if answer := (
            path.run_with_text(x, None, 0.0, reader)
            if path.has_text
            else path.run_dict(x, None, 0.0, reader.converted, path.blank, 0, path.address)
        ):
            return answer
        n_arrivals = path.n_arrivals
        packed, key = path.pack_unknown(row := reader.read_row(x))
        if packed is None:
            return engine.step(lambda: score_row(engine.state, row, is_prediction=True)).row(0)
        answer = path.run(packed, key, path.address)
        # A category that was packed as unknown may have been learned by another thread since.
        if answer and path.n_arrivals == n_arrivals:
            return answer
    row = reader.read_row(x)
    if not engine.n_rows:
        return {}
    engine.prepare(to_learn=False)
    answer = engine.step(lambda: _predict_on_new_path(engine, row), is_alone=False)
    return answer or predict_row(engine, row)


def _predict_on_new_path(engine: Engine, row: Mapping[Hashable, Any]) -> dict[Hashable, float] | None:
    return None if RowPath(engine).pack_unknown(row)[0] is None else predict_row(engine, row)


def learn_known_row(engine: Engine, x: Mapping[Any, Any], y: Any, w: Any, reader: RowReader) -> bool:
    """Whether the row was learned: only if the model knows all of it as it stands."""
    weight = w if type(w) is float and 0 < w <= MAX_WEIGHT else checked_weight(w)
    path = engine.path
    if path is None or not weight:
        return False
    if path.has_text:
        outcome = path.run_with_text(x, y, weight, reader)
    else:
        outcome = path.run_dict(x, y, weight, reader.converted, path.blank, 0, path.address)
    if outcome == WORK_IS_DUE:
        engine.step(engine.work_ahead)
        engine.announce()
    return outcome != REFUSED


def learn_row(engine: Engine, row: Mapping[Hashable, Any], y: Any, w: Any) -> None:
    """For a checked row."""
    label = checked_label(y)
    if weight := checked_weight(w):
        engine.prepare(to_learn=True)
        if engine.lock.run(partial(_learn_checked, engine, row, label, weight)) == WORK_IS_DUE:
            engine.step(engine.work_ahead)


def _learn_checked(engine: Engine, row: Mapping[Hashable, Any], label: Hashable, weight: float) -> int:
    outcome = REFUSED if engine.path is None else _learn_if_it_fits(engine, row, label, weight)
    if outcome == REFUSED:
        engine.ready()
        outcome = _learn_if_it_fits(engine, row, label, weight)
    if outcome == REFUSED:
        learn_new_row(engine, row, label, weight)
    return outcome


def _learn_if_it_fits(engine: Engine, row: Mapping[Hashable, Any], label: Hashable, weight: float) -> int:
    schema = engine.state.schema
    features = fitting_categories(engine.state, row) if label in schema.class_codes else None
    words, arrived = schema.words_of(row), dict[Word, int]()
    if features is None or not schema.words.has_room(words):
        return REFUSED
    schema.words.arrive(words, arrived)
    path, additions = engine.path or RowPath(engine), []
    cells = schema.row_cells(row, True, schema.words.codes_of(words, arrived))
    cells[LABEL_COLUMN], cells[WEIGHT_COLUMN] = schema.class_codes[label], weight
    for feature in features:
        cells[feature.code_column] = code = len(feature.codes)
        additions.append(partial(feature.codes.__setitem__, as_category(row.get(feature.name)), code))
    count = partial(path.run, path.pack(*cells), path.key(row, words), path.address)
    return path.learn(count, arrived, *additions)


def learn_new_row(
    engine: Engine, row: Mapping[Hashable, Any], label: Hashable, weight: float, predicted: int = NO_ROW
) -> None:
    """In a step: admit what is new in a checked row, and count it, as one change."""
    draft = admitted(engine.state, row, label)
    cells = np.array(draft.schema.row_cells(row, learning=True))[:, None].copy()
    cells[LABEL_COLUMN], cells[WEIGHT_COLUMN] = draft.schema.class_codes[label], weight
    block = as_block(cells, draft.schema.states(cells)[0])
    engine.learn(
        draft, cells, block._replace(keys=np.array([row_key(draft.schema, row)])), predicted=predicted
    )
