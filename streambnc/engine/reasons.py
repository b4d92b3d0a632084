"""Why a row got its answer: one reason for each feature, which add up to the log odds."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from streambnc._kernels import reasons as kernels
from streambnc._kernels.binding import Binding
from streambnc._kernels.preparing import prepare
from streambnc._kernels.reasons import AGAINST, EXPLAINED, N_HEAD
from streambnc._kernels.records import LABEL_COLUMN, WEIGHT_COLUMN
from streambnc.counts.history import as_block, block_rows
from streambnc.encoding.batches import encode
from streambnc.encoding.frames import Frame
from streambnc.encoding.word_cells import Groups, word_codes
from streambnc.engine.background import background_of
from streambnc.engine.blocks import readable
from streambnc.engine.core import Engine
from streambnc.engine.journal import bind, new_output, new_progress
from streambnc.engine.row_path import AS_READ, RowPath, RowReader
from streambnc.engine.state import State
from streambnc.threads import shallow

_KERNELS = {"adaptive": kernels.of_adaptive, "product": kernels.of_product}


class Reason(NamedTuple):
    feature: Hashable
    # As the row had it; None if it was missing.
    value: Any
    # Above 0 it speaks for the prediction, and below 0 against.
    log_odds: float

    def __hash__(self) -> int:
        # A kernel makes these, and leaves unset the hash that newer Pythons keep in a tuple.
        return hash(self[:])


# The prediction, the next likeliest class, the probability, the base, the reasons, and those of words.
RowReasons = tuple[Hashable, Hashable, float, float, list[Reason], Sequence[Reason]]


class Explainer:
    """Explains rows through a scorer that is bound to a block of one row."""

    def __init__(self, engine: Engine, state: State, address: Binding) -> None:
        schema, kernel = state.schema, _KERNELS[state.scorer.kind]
        self.state, self.address, self.names = state, address, tuple(schema.names)
        self.run, self.listed = kernel.entry, kernels.listed.entry  # type: ignore[attr-defined]
        self.groups = Groups(schema) if schema.has_words else None
        self.n_figures = N_HEAD + len(self.names) + (len(self.groups.names) if self.groups else 0)
        self.sharing = background_of(engine, state).sharing(state)

    @classmethod
    def apart(cls, engine: Engine, state: State, n_columns: int) -> Explainer:
        """One that does not use the row path."""
        schema = state.schema
        progress = new_progress(state.n_rows, is_open=True, scorer=state.scorer.kernel.address)
        block = as_block(np.zeros((n_columns, 1)), np.empty((len(schema.variables), 1), np.int32))
        output = new_output(1, len(schema.classes))
        return cls(engine, state, bind(state, state.scorer, progress, block, output))

    def explain(self, packed: bytes, x: Mapping[Any, Any]) -> RowReasons | None:
        """None if the path or the background is out of date. With words, the row must be a checked one."""
        answer, schema, words = np.empty(self.n_figures), self.state.schema, []
        if self.groups is None:
            is_done = self.run(packed, -1, self.address, self.sharing, answer)
        else:
            known = schema.words.codes
            words = sorted(filter(known.__contains__, schema.words_of(x)), key=known.__getitem__)
            groups, now = self.groups.of(words), shallow(self.state)
            now.n_rows = now.clock
            scores = now.scorer.word_contributions(now, np.array(schema.words.codes_of(words), np.int64))
            is_done = self.run_with_words(packed, -1, groups, scores, answer)
        if not is_done:
            return None
        ours, theirs, probability, base = answer[:N_HEAD].tolist()
        reasons = self.listed(answer, np.empty(len(self.names), np.int64), self.names, x, Reason)
        of_words: list[Reason] = []
        if self.groups is not None:
            of_texts = zip(self.groups.texts, answer[N_HEAD + len(self.names) :].tolist(), strict=False)
            reasons += [Reason(name, x.get(name), size) for name, size in of_texts]
            for (name, word), size in zip(words, self.by_word(groups, scores, answer).tolist(), strict=True):
                is_text = name in schema.text
                (of_words if is_text else reasons).append(Reason(name, word if is_text else x[name], size))
            of_words.sort(key=_size, reverse=True)
            reasons.sort(key=_size, reverse=True)
        against = None if ours == theirs else schema.classes[int(theirs)]
        return schema.classes[int(ours)], against, probability, base, reasons, of_words

    def run_with_words(
        self, packed: bytes, place: int, groups: np.ndarray, scores: np.ndarray, answer: np.ndarray
    ) -> bool:
        """`groups` and `scores` are those of each word of the row."""
        sums = np.zeros((self.n_figures - N_HEAD - len(self.names), scores.shape[1]))
        np.add.at(sums, groups, scores)
        return self.run(packed, place, self.address, self.sharing._replace(words=sums), answer)

    def by_word(self, groups: np.ndarray, scores: np.ndarray, answer: np.ndarray) -> np.ndarray:
        """Each word's part of its group's reason. As among features, what is no sum is borne by size."""
        order, of_groups = self.state.schema.class_order, answer[N_HEAD + len(self.names) :]
        parts = scores[:, order[int(answer[EXPLAINED])]] - scores[:, order[int(answer[AGAINST])]]
        sums, sizes = (np.bincount(groups, each, len(of_groups)) for each in (parts, np.abs(parts)))
        return parts + ((of_groups - sums) / np.maximum(sizes, 1e-300))[groups] * np.abs(parts)


def _size(reason: Reason) -> float:
    return abs(reason[2])


def row_reasons(engine: Engine, x: Mapping[Any, Any], reader: RowReader = AS_READ) -> RowReasons:
    path, is_read = engine.path, bool(reader.converted)
    x = reader.read_row(x) if is_read else x  # reasons show the values as they are read
    if path is not None and (explainer := path.explainer) is not None:
        n_arrivals = path.n_arrivals
        if not (packed := path.pack_known(x)):
            x, is_read = x if is_read else reader.read_row(x), True
            packed = path.pack_unknown(x)[0]
        if packed is None:  # it has more words than the path has room for
            return engine.read(partial(_explain_apart, engine, row=x))
        why = explainer.explain(packed, x)
        # A category that was packed as unknown may have been learned by another thread since.
        if why is not None and path.n_arrivals == n_arrivals:
            return why
    row = x if is_read else reader.read_row(x)
    if not engine.n_rows:
        return None, None, 0.0, 0.0, [], ()
    _prepare(engine)

    def explain_afresh() -> RowReasons:
        path = RowPath(engine)
        path.explainer = Explainer(engine, engine.state, path.address)
        is_too_long = path.pack_unknown(row)[0] is None
        return _explain_apart(engine, engine.state, row) if is_too_long else row_reasons(engine, row)

    return engine.step(explain_afresh, is_alone=False)


def _explain_apart(engine: Engine, state: State, row: Mapping[Hashable, Any]) -> RowReasons:
    cells = np.array(state.schema.row_cells(row))
    cells[[LABEL_COLUMN, WEIGHT_COLUMN]] = 0
    why = Explainer.apart(engine, state, len(cells)).explain(cells.tobytes(), row)
    assert why is not None
    return why


def _prepare(engine: Engine) -> None:
    """Without the lock, so that no other thread waits for the compiler."""
    engine.prepare(to_learn=False)
    prepare("contributions" if engine.state.scorer.is_additive else "terms")
    for kernel in (_KERNELS[engine.state.scorer.kind], kernels.add_up, kernels.listed):
        kernel.prepare()  # type: ignore[union-attr]


def frame_reasons(engine: Engine, frame: Frame, label: Hashable) -> tuple[np.ndarray, Any, list[Hashable]]:
    """Rows by features and text columns; rows by keys, as a sparse matrix; and the names of all.

    They are for the class `label`, or if that is None, for each row's likeliest.
    """
    _prepare(engine)
    return engine.read(partial(_frame_reasons, engine, frame=frame, label=label))


def _frame_reasons(
    engine: Engine, state: State, frame: Frame, label: Hashable
) -> tuple[np.ndarray, Any, list[Hashable]]:
    schema, groups = state.schema, Groups(state.schema)
    frame, step = readable(schema, frame), block_rows(schema)
    place, vocabulary = -1 if label is None else schema.classes.index(label), list(schema.words.codes)
    names = [*schema.names, *groups.texts]
    dense, keys, entries = np.empty((len(frame), len(names))), dict[Hashable, int](), []
    for start in range(0, len(frame), step):
        cells = encode(schema, frame.slice(start, min(start + step, len(frame)))).cells
        explainer, rows = Explainer.apart(engine, state, len(cells)), cells.T.astype(float)
        answers = np.empty((len(rows), explainer.n_figures))
        if explainer.groups is None:
            for row, answer in zip(rows, answers, strict=True):
                explainer.run(row.tobytes(), place, explainer.address, explainer.sharing, answer)
        else:
            codes = word_codes(schema, cells).T
            present = np.unique(codes[codes >= 0])
            words = [vocabulary[code] for code in present.tolist()]
            of_word, scores = groups.of(words), state.scorer.word_contributions(state, present)
            for i, (row, answer) in enumerate(zip(rows, answers, strict=True)):
                own = np.searchsorted(present, codes[i][codes[i] >= 0])
                explainer.run_with_words(row.tobytes(), place, of_word[own], scores[own], answer)
                is_key = of_word[own] == len(groups.texts)
                parts = explainer.by_word(of_word[own], scores[own], answer)[is_key] if is_key.any() else ()
                for word, size in zip(own[is_key].tolist(), parts, strict=True):
                    entries.append((size, start + i, keys.setdefault(words[word][0], len(keys))))
        dense[start : start + step] = answers[:, N_HEAD : N_HEAD + len(names)]
    sizes, *places = np.array(entries).reshape(-1, 3).T
    of_keys = scipy.sparse.csc_array((sizes, np.array(places, int)), (len(frame), len(keys)))
    return dense, of_keys, [*names, *keys]
