"""A step of the model's work, as it is first done and as the journal repeats it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from streambnc import protocol
from streambnc.encoding.frames import Labels
from streambnc.engine import UNLEARNED_ROWS
from streambnc.scoring.scores import Scores
from streambnc_connectors.pipeline.json_rows import as_table

_STORED = np.dtype("<f8")
# To make and read a frame costs more than so many single predictions, and a server's steps are short.
_FEWEST_IN_A_FRAME = 64


@dataclass
class Step:
    """Stored data. Labels are codes: places among the first `n_classes` of the join's classes."""

    rows: Any  # dicts
    codes: list[int]  # below 0 for a row that is predicted
    unlearned: list[tuple[int, int]]  # the places of the rows that are taken out, each with its `at`
    n_classes: int
    scored: list[int]  # the labels of the predictions that are scored
    probabilities: Any = None  # those predictions

    def run(
        self, model: Any, classes: list[Any], weight: str | None
    ) -> tuple[Scores, np.ndarray, np.ndarray]:
        """Returns each row's scores from just before it, whether it was learned, and `n_rows` after it."""
        given = [row.pop(weight, 1.0) for row in self.rows] if weight is not None else 1.0
        if 0 < (n := len(self.codes)) < _FEWEST_IN_A_FRAME and max(self.codes) < 0 and model.n_rows:
            answers = list(map(model.predict_proba_one, self.rows))
            scores = Scores(list(answers[0]), np.array([[*each.values()] for each in answers]))
            return scores, np.zeros(n, bool), np.array([model.n_rows] * n)
        codes, at = np.array(self.codes, np.int64), np.full(n, -1)
        if self.unlearned:
            places, learned_at = np.transpose(self.unlearned)
            at[places] = learned_at
        weights = (codes >= 0) * np.array(given, np.float64)
        is_learned = (at < 0) & (weights > 0)
        n_rows = model.n_rows + np.cumsum(is_learned)
        if not len(codes) or not (model.classes or is_learned.any()):
            return Scores(model.classes, np.zeros((len(codes), len(model.classes)))), is_learned, n_rows
        table, labels = as_table(self.rows), Labels(np.maximum(codes, 0), classes[: self.n_classes])
        parts = []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(at < 0)) + 1).tolist(), len(codes)]):
            part = table[start:stop], labels.slice(start, stop), weights[start:stop]
            if at[start] < 0:
                parts.append(protocol.score_then_learn(model, *part, predicted=UNLEARNED_ROWS))
            else:
                model.unlearn_many(*part, at=np.where(part[2] > 0, at[start:stop], 0))
                parts.append(Scores(model.classes, np.zeros((stop - start, len(model.classes)))))
        return Scores.joined(parts, model.classes, with_votes=False), is_learned, n_rows

    def dumped(self, rows: bytes) -> bytes:
        """`rows` is their JSON."""
        return orjson.dumps(vars(self) | {"rows": orjson.Fragment(rows)}, option=orjson.OPT_SERIALIZE_NUMPY)


def packed(scores: Scores, classes: list[Any]) -> list[bytes]:
    """Each row's probabilities in the order of `classes`, to which later classes only add."""
    column_of = {label: column for column, label in enumerate(scores.classes)}
    padded = np.column_stack([scores.probabilities, np.zeros(len(scores.probabilities))])
    data = padded[:, [column_of.get(label, -1) for label in classes]].astype(_STORED).tobytes()
    width = len(classes) * _STORED.itemsize
    return [data[row * width : (row + 1) * width] for row in range(len(padded))]


def unpacked(stored: Sequence[bytes], n_classes: int) -> np.ndarray:
    data = b"".join([each.ljust(n_classes * _STORED.itemsize, b"\0") for each in stored])
    return np.frombuffer(data, _STORED).reshape(len(stored), n_classes)
