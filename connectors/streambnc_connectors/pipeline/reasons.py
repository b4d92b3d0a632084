"""The largest reasons for predictions, as JSON."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

# "against", the likeliest other class, and "reasons".
Why = dict[str, Any]


def explain_table(
    model: Any, table: pa.Table, chosen: np.ndarray, probabilities: np.ndarray, n_reasons: int
) -> list[Why]:
    """For the classes in `chosen`, which under a threshold need not be the likeliest."""
    if not table.num_columns:  # `take` would lose its rows
        table = pa.table({"": pa.nulls(table.num_rows)})
    classes, frame = list(model.classes), model.explain_many(table)
    names, log_odds = frame.column_names, _matrix(frame, table.num_rows)
    is_moved = chosen != probabilities.argmax(axis=1)
    for code in np.unique(chosen[is_moved]).tolist():
        rows = np.flatnonzero(is_moved & (chosen == code))
        log_odds[rows] = _matrix(model.explain_many(table.take(rows), classes[code]), len(rows))

    others = probabilities.copy()
    others[np.arange(len(others)), chosen] = -1
    against = [classes[code] if len(classes) > 1 else None for code in others.argmax(axis=1).tolist()]
    largest = np.argsort(-np.abs(log_odds), axis=1, kind="stable")[:, :n_reasons]
    values = np.full(largest.shape, None, object)
    present = set(table.column_names)
    for index in np.unique(largest).tolist():
        if names[index] in present:
            rows, ranks = np.nonzero(largest == index)
            values[rows, ranks] = table[names[index]].take(rows).to_pylist()
    sizes = np.take_along_axis(log_odds, largest, axis=1)
    return [
        _why(other, zip([names[index] for index in indices], *rest, strict=True))
        for other, indices, *rest in zip(
            against, largest.tolist(), values.tolist(), sizes.tolist(), strict=True
        )
    ]


def explain_row(
    model: Any, row: dict[str, Any], chosen: Hashable, probabilities: dict[Any, float], n_reasons: int
) -> Why:
    why = model.explain_one(row)
    if chosen is None or why.prediction == chosen:
        return _why(why.against, why.reasons[:n_reasons])
    if why.against == chosen:
        return _why(why.prediction, ((name, value, -size) for name, value, size in why.reasons[:n_reasons]))
    classes = list(model.classes)
    matrix = np.array([[probabilities.get(label, 0.0) for label in classes]])
    table = pa.table({str(name): [value] for name, value, _ in why.reasons} | {"": [None]})
    return explain_table(model, table, np.array([classes.index(chosen)]), matrix, n_reasons)[0]


def _matrix(frame: pa.Table, n_rows: int) -> np.ndarray:
    return np.column_stack([np.empty((n_rows, 0)), *(column.to_numpy() for column in frame.columns)])


def _why(against: Hashable, reasons: Iterable[Any]) -> Why:
    listed = [{"feature": name, "value": value, "log_odds": size} for name, value, size in reasons]
    return {"against": against, "reasons": listed}
