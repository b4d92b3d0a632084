"""The reasons for a frame's rows, in the shape of that frame."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import scipy

from streambnc.encoding.frames import Frame, frame_like
from streambnc.encoding.word_cells import OTHER_KEYS
from streambnc.engine import Engine, frame_reasons
from streambnc.errors import DataError
from streambnc.inspection.explanation import printable

# A frame of reasons has columns for so many keys of a sparse stream, and one for all the others.
_MOST_KEYS = 1000


def explain_frame(engine: Engine, X: Any, frame: Frame, label: Hashable = None) -> Any:
    """`frame` is X as it was read. An array's reasons lie where its values do."""
    if not engine.n_rows:
        return frame_like(X, np.zeros((len(frame), 0)), [])
    schema = engine.current().schema
    if label is not None and label not in schema.class_codes:
        raise DataError(f"the model has no class {label!r}, only {printable(schema.classes, 200)}")
    dense, of_keys, names = frame_reasons(engine, frame, label)
    is_array = isinstance(X, np.ndarray) or scipy.sparse.issparse(X)
    if is_array and all(type(name) is int and 0 <= name < X.shape[1] for name in names):
        found = scipy.sparse.hstack([scipy.sparse.coo_array(dense), of_keys], format="coo")
        placed = scipy.sparse.csr_array((found.data, (found.row, np.array(names, int)[found.col])), X.shape)
        return placed if scipy.sparse.issparse(X) else placed.toarray()
    names, keys = names[: dense.shape[1]], names[dense.shape[1] :]
    commonest = np.argsort(-np.diff(of_keys.indptr), kind="stable")
    shown, others = np.sort(commonest[:_MOST_KEYS]), commonest[_MOST_KEYS:]
    parts, names = [dense, of_keys[:, shown].toarray()], [*names, *(keys[i] for i in shown)]
    if len(others):
        parts.append(of_keys[:, others].sum(axis=1)[:, None])
        names.append(OTHER_KEYS)
    return frame_like(X, np.hstack(parts), names)
