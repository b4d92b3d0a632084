"""The columns that a backtest keeps beside the predictions, and its file of them."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streambnc.cli import console
from streambnc.encoding.hidden import without_addresses
from streambnc.errors import StreamBNCError
from streambnc.evaluation.backtest import Backtest
from streambnc.report.tables import left_out_of
from streambnc.values import dates, typed
from streambnc.values.faults import listed
from streambnc.values.names import fold, respell
from streambnc.values.options import ReadOptions
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.predictions import PREDICTION, Predictions
from streambnc_connectors.pipeline.sinks import Sink

if TYPE_CHECKING:
    from streambnc.cli.evaluate import BacktestFlags

_PERIODS = {"day": "D", "week": "D", "month": "M"}
# The other values are put together: their figures would be noise, and a rare one may name a person.
_MOST_SEGMENTS, _FEWEST_ROWS = 100, 20
_ROWS_AT_A_TIME = 50_000


class BacktestRows:
    """Is shown each batch of the pass, and afterwards lines its rows up with the trackers' predictions."""

    def __init__(self, flags: BacktestFlags, options: ReadOptions, key: str | None, time: str | None) -> None:
        self._flags, self._time = flags, time
        self._share = None if flags.review_share is None else _share(flags.review_share)
        self._first_row, self._first_time = _start(flags.score_from or "0", options.dates, time)
        self._periods = [way for way in flags.by or () if way in _PERIODS and time]
        self._key, self.hidden = key, list(filter(None, [key, flags.baseline]))
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._places: list[Any] = []  # of the rows that may be scored
        self._moments: list[Any] = []
        self._n_rows = 0

    @property
    def roles(self) -> dict[str, str]:
        """The flag that names each of its columns."""
        flags = self._flags
        named = [("--key", self._key), *(("--by", way) for way in flags.by or () if way not in self._periods)]
        named += [("--baseline", flags.baseline), ("--cost-column", flags.cost_column)]
        return {name: role for role, name in named if name}

    def name_columns(self, own: Callable[[Any], Any], target: object) -> None:
        """Before the first batch. A position gives way to the column's `own` name."""
        flags, self._key, self._time = self._flags, own(self._key), own(self._time)
        flags.baseline, flags.cost_column = own(flags.baseline), own(flags.cost_column)
        flags.by = list(map(own, flags.by or ()))
        if fold(str(target)) in map(fold, self.roles):
            raise StreamBNCError(f"{target!r} is the label, so no flag of a backtest can name it")

    def read(self, table: Any) -> dict[str, Any]:
        """Its columns of a batch, as text or numbers. This comes before any model learns the batch."""
        columns = {}
        for (name, role), own in zip(
            self.roles.items(), respell([*self.roles], table.column_names), strict=True
        ):
            if own not in table.column_names and not self._n_rows:
                hint = "; a period needs --time" * (name in _PERIODS)
                others = listed(table.column_names, 12)
                raise StreamBNCError(f"{role} {name!r} is not a column; there are {others}{hint}")
            cells = table[own].combine_chunks() if own in table.column_names else pa.nulls(len(table))
            is_number = role in ("--baseline", "--cost-column")
            try:
                columns[name] = cells.cast(pa.float64()) if is_number else typed.as_text(cells)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise StreamBNCError(f"{role} {name!r} must hold numbers") from None
        return columns

    def add(self, columns: dict[str, Any], may_be_scored: Any, times: Any) -> None:
        for name, cells in columns.items():
            self._parts[name].append(cells)
        self._places.append(self._n_rows + np.flatnonzero(may_be_scored))
        self._moments += [] if times is None else [_seconds(times)]
        self._n_rows += len(may_be_scored)

    def finish(self, recorders: dict[str, Any], miss_cost: float | None) -> Backtest:
        """Narrow the recorders to the rows that all have answered, and compare them on those."""
        flags, first = self._flags, next(iter(recorders.values()))
        # Rows are scored in the log's order, and those that are still open come last.
        places = np.concatenate(self._places)[: first.n_rows]
        columns = {name: pa.chunked_array(parts).take(places) for name, parts in self._parts.items()}
        seconds = np.concatenate(self._moments)[places] if self._moments else np.zeros(len(places))
        scores = columns[flags.baseline].to_numpy() if flags.baseline else np.zeros(len(places))
        reasons = {
            "warm_up": (places < self._first_row) | (seconds < self._first_time),
            "unpredicted": ~np.all([each.was_predicted for each in recorders.values()], axis=0),
            "no_baseline": ~np.isfinite(scores),
        }
        is_kept, left_out = np.ones(len(places), bool), {}
        for reason, is_out in reasons.items():
            left_out[reason], is_kept = int((is_kept & is_out).sum()), is_kept & ~is_out
        left_out["open"] = first.summary()["open"]
        if not is_kept.any():
            raise StreamBNCError(f"no row is left to score. {left_out_of(0, left_out)}")
        for each in recorders.values():
            each.narrow(is_kept)
        self._kept = {name: column.filter(is_kept) for name, column in columns.items()}
        self._numbers, moments = places[is_kept] + 1, np.round(seconds[is_kept] * 1e6).astype("M8[us]")
        if self._time:
            self._kept[self._time] = typed.as_text(pa.array(moments))
        segments = {
            way: _periods(moments, way) if way in self._periods else _segments(self._kept[way].to_pylist())
            for way in flags.by or ()
        }
        amounts = self._kept[flags.cost_column].to_numpy() if flags.cost_column else None
        amounts = None if amounts is None else np.where(np.isfinite(amounts) & (amounts > 0), amounts, 0.0)
        name = flags.baseline
        baseline = (name + " (column)" * (name in recorders), scores[is_kept]) if name else None
        result = Backtest(recorders, baseline, segments, self._share, amounts, miss_cost or 1.0)
        result.summary["left_out"] = left_out
        if result.summary["positive"] is None and (flags.baseline or flags.cost_column or self._share):
            console.warn("--baseline, --review-share and --cost-column need a class, named by --positive")
        return result

    def write(self, sink: Sink, recorders: dict[str, Any], target: str) -> None:
        """The rows that the figures cover, for one model after another."""
        classes = list(dict.fromkeys(c for each in recorders.values() for c in each.scores.classes))
        taken = {"row", "model", PREDICTION, "probabilities", "model_rows"}
        taken |= {f"p_{name}" for name in class_names(classes)}
        for name, recorder in recorders.items():
            scores = recorder.scores
            labels = pa.array(class_names(scores.classes)).take(recorder.truth)
            theirs = {**self._kept, target: labels}
            kept = {"row": pa.array(self._numbers), "model": pa.repeat(name, len(labels))}
            kept |= {"input_" * (column in taken) + column: cells for column, cells in theirs.items()}
            for start in range(0, len(labels), _ROWS_AT_A_TIME):
                rows = slice(start, start + _ROWS_AT_A_TIME)
                part = {column: pa.table({"": cells[rows]})[0] for column, cells in kept.items()}
                answers = scores.classes, recorder.chosen[rows], scores.probabilities[rows]
                sink.write(Predictions(part, *answers, recorder.model_rows[rows].tolist()))
        sink.flush()


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise StreamBNCError(f"--review-share takes a share such as 1% or 0.01, not {text!r}")
    return share


def _start(text: str, date_order: str | None, time: str | None) -> tuple[int, float]:
    """How many rows are left out, and before which second."""
    if text.isascii() and text.isdigit():
        return int(text), -math.inf
    (seconds,), (is_date,) = typed.times(pa.array([text]), date_order)
    if not is_date:
        raise StreamBNCError(
            f"--score-from takes a number of rows or a date such as 2024-01-31, not {text!r}"
        )
    if time is None:
        raise StreamBNCError("--score-from with a date needs --time")
    return 0, seconds


def _seconds(times: Any) -> Any:
    numbers, is_date = typed.times(times.combine_chunks())
    if np.isnan(numbers).any():
        raise StreamBNCError("--time must have a date or a number in every row")
    return np.where(is_date, numbers, dates.epoch_seconds(dates.days(numbers)))


def _periods(moments: Any, period: str) -> dict[str, Any]:
    """In UTC. A week is named by its Monday."""
    starts = moments.astype(f"M8[{_PERIODS[period]}]")
    starts = np.busday_offset(starts, 0, "backward", "Mon") if period == "week" else starts
    return {str(start): np.flatnonzero(starts == start) for start in np.unique(starts)}


def _segments(values: list[str | None]) -> dict[str, Any]:
    """The largest first."""
    common = [value for value, n in Counter(values).most_common(_MOST_SEGMENTS) if n >= _FEWEST_ROWS]
    common = [value for value in common if value is None or without_addresses(value) == value]
    codes = {value: code for code, value in enumerate(common)}
    parts = np.array([codes.get(value, len(common)) for value in values])
    names = [*("(missing)" if value is None else value for value in common), "(others)"]
    return {names[code]: np.flatnonzero(parts == code) for code in np.unique(parts)}
