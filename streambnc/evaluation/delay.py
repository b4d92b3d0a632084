"""Labels that are learned as they arrive: a number of rows late, or at times of their own."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streambnc.errors import DataError
from streambnc.evaluation.batch import Batch, join


class Times(NamedTuple):
    """When each row is predicted and when its label comes, in any one unit; dates in microseconds."""

    predicted: np.ndarray
    labelled: np.ndarray  # NaN where there is none
    are_dates: bool = False


class Arrivals(NamedTuple):
    """The rows whose labels are on their way, in the order in which they will come, and when."""

    waiting: Batch | None = None
    due: np.ndarray = np.empty(0)
    now: float = -np.inf

    def interleave(self, batch: Batch, times: Times | None, delay: int) -> tuple[Batch, Arrivals]:
        """The order of events, in which each row is scored without being learned, and learned unscored.

        A label comes just before the first later row whose time has reached its own. With no `times`, that
        is the row `delay` places later. Late labels thus need no loop of their own.
        """
        if times is None:
            if delay <= 1 and self.waiting is None:
                return batch, self
            places = max(self.now + 1, 0) + np.arange(len(batch))
            times = Times(places, places + delay)
        if np.isnan(times.labelled).any():
            raise DataError(
                f"the label time is missing in row {np.isnan(times.labelled).argmax()} of the batch"
            )
        # A row that is out of order counts as coming at the latest time so far.
        clock = np.maximum(np.maximum.accumulate(times.predicted), self.now)
        rows = batch if self.waiting is None else join([self.waiting, batch])
        due, to_score = np.append(self.due, times.labelled), np.arange(len(self.due), len(rows))
        before_row = np.maximum(np.searchsorted(clock, due), np.arange(len(rows)) - len(self.due) + 1)
        # A delay says now what will have come by the next row. A time does not.
        has_come = (before_row < len(batch)) | (due <= clock[-1] + (delay > 0))
        by_time = np.argsort(due, kind="stable")
        learned, left = by_time[has_come[by_time] & (rows.weights[by_time] > 0)], by_time[~has_come[by_time]]
        order = np.argsort(np.append(2 * before_row[learned], 2 * np.arange(len(batch)) + 1), kind="stable")
        events, scored = rows.take(np.append(learned, to_score)[order]), order >= len(learned)
        events = replace(events, weights=np.where(scored, 0.0, events.weights), scored=scored)
        return events, Arrivals(rows.take(left) if len(left) else None, due[left], clock[-1])

    def remaining(self) -> Batch | None:
        """The waiting rows, to be learned unscored."""
        if self.waiting is None:
            return None
        rows = self.waiting.take(np.flatnonzero(self.waiting.weights))
        return replace(rows, scored=np.zeros(len(rows), bool)) if len(rows) else None


def read_times(time: Any, label_time: Any, n_rows: int) -> Times | None:
    if time is None and label_time is None:
        return None
    if time is None or label_time is None:
        raise DataError("time and label_time go together: give both or neither")
    (predicted, is_date), (labelled, is_label_date) = (
        _instants(time, "time"),
        _instants(label_time, "label time"),
    )
    if not len(predicted) == len(labelled) == n_rows:
        raise DataError(f"there are {n_rows} rows but {len(predicted)} times and {len(labelled)} label times")
    if np.isnan(predicted).any():
        raise DataError(f"the time is missing in row {np.isnan(predicted).argmax()} of the batch")
    if is_date != is_label_date and not np.isnan(labelled).all():
        raise DataError("of the time and the label time, one is a date and the other a number")
    return Times(predicted, labelled, is_date)


def read_row_times(time: Any, label_time: Any) -> Times | None:
    return None if time is None and label_time is None else read_times([time], [label_time], 1)


def _instants(values: Any, name: str) -> tuple[np.ndarray, bool]:
    """Numbers as they are, and dates as microseconds; and whether they were dates."""
    import pyarrow as pa

    from streambnc.values import typed

    try:
        array = (
            values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
        )
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        instants, is_date = typed.times(array)
        for cell in array.filter(np.isnan(instants) | (is_date.any() & ~is_date)).to_pylist():
            if isinstance(cell, str) and cell:
                raise ValueError(f"{cell!r} is not")
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(
            f"a {name} must be a number, a date, or text such as 2024-01-31T09:30: {error}"
        ) from None
    return (np.round(instants * 1e6), True) if is_date.any() else (instants, False)
