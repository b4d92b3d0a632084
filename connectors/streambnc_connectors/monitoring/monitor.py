"""The latest rows and predictions, and every figure of a learner, a predictor or a server in one place."""

from __future__ import annotations

import heapq
import time
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streambnc import protocol
from streambnc.encoding.frames import Frame, frame_of_rows, read_frame
from streambnc.inspection.marginals import Marginals
from streambnc.values.dates import CALENDAR_PARTS
from streambnc_connectors.monitoring.features import feature_figures
from streambnc_connectors.pipeline.class_names import class_names
from streambnc_connectors.pipeline.json_rows import parsed

if TYPE_CHECKING:
    from streambnc.evaluation import Figures
    from streambnc.scoring.scores import Scores
    from streambnc_connectors.pipeline.predicting import Threshold

T = TypeVar("T")

# Each is a time series in Prometheus, and takes room in every line of --metrics.
MOST_CLASSES = 100
_WORK_PER_BASELINE = 100
_ROLLING_FIGURES = (
    *("rows", "unpredicted", "error", "log_loss", "majority_log_loss", "warning", "pr_auc"),
    *("calibration_error", "calibration_ratio"),
)
_CLASS_FIGURES = ("learned_share", "predicted_share", "mean_probability", "true_share", "precision", "recall")


class _Latest(Generic[T]):
    """Whole pieces, as few as hold the last `window` rows."""

    def __init__(self, window: int) -> None:
        self._window, self._n_rows = window, 0
        self._pieces: deque[tuple[int, T]] = deque()

    def add(self, n_rows: int, piece: T) -> None:
        self._pieces.append((n_rows, piece))
        self._n_rows += n_rows
        while self._n_rows - self._pieces[0][0] >= self._window:
            self._n_rows -= self._pieces.popleft()[0]

    def pieces(self) -> list[tuple[int, T]]:
        """Each with the number of its first rows that have left the window."""
        surplus = max(0, self._n_rows - self._window)
        return [(0 if i else surplus, piece) for i, (_, piece) in enumerate(self._pieces)]


class Monitor:
    """Keeps the last `window` rows, in the form that they come in. Only asking for figures costs time.

    One thread may add single rows while another calls `follow` or asks for figures.
    """

    def __init__(self, window: int) -> None:
        self.window, self.n_rows = window, 0
        self.threshold: Threshold | None = None  # by which the predictions were chosen
        self._empty()
        # The model's counts at two moments that are at least a window apart, and the rows seen by then.
        self._baselines = [(0, Marginals(0, {}, []))] * 2
        self._baseline_due = 0.0

    def _empty(self) -> None:
        self.since = time.time()
        self._tables: _Latest[pa.Table] = _Latest(self.window)
        self._predictions: _Latest[tuple[list[Any], np.ndarray, np.ndarray]] = _Latest(self.window)
        self._singles: deque[tuple[Any, ...]] = deque(maxlen=self.window)
        self._keys: tuple[tuple[Any, ...], ...] = ()
        self._events: deque[bytes] = deque(maxlen=self.window)

    def take_up(self, model: Any, keeps_rows: bool) -> None:
        """From now on this model answers, and learns nothing. The rows so far may have been another's."""
        if not keeps_rows:
            self._empty()
        self._baselines = [(0, protocol.marginals_of(model))] * 2

    def follow(self, model: Any) -> None:
        """Note the model's counts now and then. Call it before the model learns the rows that come next."""
        seen, newest = self._baselines[1]
        if not protocol.has_engine(model) or model.n_rows == newest.n_rows:
            return
        began = time.monotonic()
        if not newest.n_rows or (self.n_rows - seen >= self.window and began >= self._baseline_due):
            taken = self.n_rows, protocol.marginals_of(model)
            self._baselines = [self._baselines[1] if newest.n_rows else taken, taken]
            self._baseline_due = began + _WORK_PER_BASELINE * min(time.monotonic() - began, 0.1)

    def add_table(self, model: Any, table: pa.Table) -> None:
        """Rows that the model has not learned yet."""
        if table.num_rows:
            self.follow(model)
            latest = table.slice(max(0, table.num_rows - self.window))
            self._tables.add(latest.num_rows, latest)
            self.n_rows += table.num_rows

    def add_predictions(self, classes: list[Any], chosen: np.ndarray, probabilities: np.ndarray) -> None:
        if len(chosen) and classes:
            kept = probabilities[-self.window :, : len(classes) * (len(classes) <= MOST_CLASSES)]
            self._predictions.add(len(kept), (classes, chosen[-self.window :].copy(), kept.copy()))

    def add_events(self, model: Any, rows: list[bytes], scores: Scores) -> None:
        """Rows as JSON, which the model may have learned since it predicted them."""
        if rows:
            self._events.extend(rows)
            self.n_rows += len(rows)
            self.add_predictions(list(scores.classes), scores.predictions(), scores.probabilities)
        self.follow(model)

    def add_row(self, row: dict[Any, Any], prediction: Hashable, probabilities: dict[Any, float]) -> None:
        """Rows share their keys, which halves the window's memory."""
        if len(probabilities) > MOST_CLASSES:
            probabilities = {}
        if (keys := (tuple(row), tuple(probabilities))) != self._keys:
            self._keys = keys
        self._singles.append((self._keys, tuple(row.values()), prediction, *probabilities.values()))
        self.n_rows += 1

    def features(self) -> dict[str, dict[str, Any]]:
        seen, baseline = self._baseline()
        frame = self._frame([feature.name for feature in baseline.features], self.n_rows - seen)
        figures = {
            str(feature.name): feature_figures(feature, frame.columns.get(feature.name), len(frame))
            for feature in (baseline.features if len(frame) else ())
        }
        for name in [name for name in figures if name.endswith(".weekday")]:
            # The latest rows always come from a few hours, days and months.
            for part in figures.keys() & {name.removesuffix("weekday") + part for part in CALENDAR_PARTS}:
                figures[part] |= {"unseen_share": None, "shift": None}
        return figures

    def classes(self) -> dict[Hashable, dict[str, float]]:
        """Each class's share in the model's counts, among the predictions, and of their probability."""
        chosen: Counter[Hashable] = Counter()
        mass: dict[Hashable, float] = {}
        sums: list[Iterable[tuple[Any, float]]] = []
        for (_, labels), _, prediction, *probabilities in list(self._singles):
            chosen[prediction] += 1
            sums.append(zip(labels, probabilities, strict=True))
        for skipped, (classes, indices, columns) in self._predictions.pieces():
            counts = np.bincount(indices[skipped:][indices[skipped:] >= 0], minlength=len(classes))
            chosen.update({classes[i]: int(counts[i]) for i in np.flatnonzero(counts)})
            sums.append(dict(zip(classes, columns[skipped:].sum(axis=0).tolist(), strict=False)).items())
        for pairs in sums:
            for label, probability in pairs:
                mass[label] = mass.get(label, 0.0) + probability
        del chosen[None]
        learned, n_chosen, all_mass = self._baseline()[1].class_shares, chosen.total(), sum(mass.values())
        return {
            label: ({"learned_share": learned.get(label, 0.0)} if learned else {})
            | ({"predicted_share": chosen[label] / n_chosen} if n_chosen else {})
            | ({"mean_probability": mass.get(label, 0.0) / all_mass} if all_mass else {})
            for label in {**learned, **mass, **chosen}
        }

    def _baseline(self) -> tuple[int, Marginals]:
        """The latest counts that hold none of the window's rows, which would otherwise never be unseen."""
        older, newer = self._baselines
        return newer if self.n_rows - newer[0] >= self.window else older

    def _frame(self, names: list[Hashable], most_rows: int) -> Frame:
        if not most_rows or not names:
            return Frame({}, 0)
        if self._singles:
            latest = list(self._singles)[-most_rows:]
            rows = [dict(zip(keys[0], values, strict=True)) for keys, values, *_ in latest]
            return frame_of_rows(rows, names)
        if self._events:
            return frame_of_rows(parsed(list(self._events)[-most_rows:]), names)
        if not (tables := [table.slice(skipped) for skipped, table in self._tables.pieces()]):
            return Frame({}, 0)
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowException:  # a column has changed its type
            table = tables[-1]
        wanted = set(names).intersection(table.column_names)
        return read_frame(table.slice(max(0, table.num_rows - most_rows)).select(list(wanted)))


class Watched(Protocol):
    """A learner, a predictor or a server."""

    @property
    def model(self) -> Any: ...

    @property
    def rows(self) -> int: ...

    @property
    def monitor(self) -> Monitor | None: ...

    @property
    def tracker(self) -> Figures | None: ...

    def status(self) -> dict[str, Any]: ...


def snapshot(watched: Watched) -> dict[str, Any]:
    """Its status as JSON, with the figures of each class and feature."""
    status, monitor = watched.status(), watched.monitor
    by_class = monitor.classes() if monitor else {}
    if watched.tracker is not None:
        rolling, scored = window_scores(watched.tracker, monitor.threshold if monitor else None)
        status["rolling"] = status.get("rolling", {}) | rolling
        # With late labels, the latest predictions are newer than the latest rows scored.
        by_class = {label: scored.get(label, {}) | by_class.get(label, {}) for label in scored | by_class}
    labels = list(by_class)
    if len(labels) > MOST_CLASSES:
        labels = heapq.nlargest(MOST_CLASSES, labels, key=lambda label: _largest_share(by_class[label]))
    classes = {
        name: {figure: by_class[label].get(figure) for figure in _CLASS_FIGURES}
        for name, label in zip(class_names(labels), labels, strict=True)
    }
    return status | {"classes": classes, "features": monitor.features() if monitor else {}}


def window_scores(
    figures: Figures, threshold: Threshold | None
) -> tuple[dict[str, Any], dict[Hashable, dict[str, Any]]]:
    """The rolling figures, and each class's: of two at `threshold`, and else for the likeliest class."""
    summary = figures.summary()
    rolling, labels = summary["rolling"], [each["label"] for each in summary["classes"]]
    at_threshold = threshold and figures.classes_at(threshold.label, threshold.level)
    levels = figures.calibration(rolling=True).round(6).tolist()
    shown = {name: rolling[name] for name in _ROLLING_FIGURES} | {
        "positive": dict(zip(labels, class_names(labels), strict=True)).get(summary["positive"]),
        "threshold": threshold.level if threshold and at_threshold else None,
        "calibration": [{"rows": int(n), "probability": p, "share": share} for n, p, share in levels],
    }
    return shown, {
        each["label"]: {
            "predicted_share": each["predicted"] / rolling["rows"],
            "true_share": each["rows"] / rolling["rows"],
            "precision": each["precision"],
            "recall": each["recall"],
        }
        for each in at_threshold or rolling["classes"]
        if rolling["rows"]
    }


def _largest_share(figures: dict[str, Any]) -> float:
    return max(figures.get(name) or 0.0 for name in ("learned_share", "predicted_share", "true_share"))
