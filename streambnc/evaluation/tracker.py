"""Test-then-train figures for one model along a stream."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc import protocol
from streambnc._kernels import metrics as kernels
from streambnc.encoding.frames import Frame
from streambnc.errors import DataError
from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, read_batch, read_present_labels, read_row
from streambnc.evaluation.classes import NO_CLASS, ClassCodes
from streambnc.evaluation.decomposition import Definition, Loss, check_at_least, check_loss
from streambnc.evaluation.delay import Arrivals, Times, read_row_times, read_times
from streambnc.evaluation.diagnosis import Course, Diagnosis, Finding
from streambnc.evaluation.memory import History, Window
from streambnc.evaluation.rolling import RollingBiasVariance
from streambnc.evaluation.thresholds import Thresholds
from streambnc.evaluation.totals import Totals
from streambnc.evaluation.trials import LastRows, Trials

__all__ = ["Tracker"]

STATE_VERSION = 1
MARKED_AT_A_TIME = 4096  # few enough rows that their marks stay in the processor's cache


class Tracker:
    """Scores each row with a model, then has the model learn it, and keeps the figures in constant memory.

    A row that the model cannot predict at all, such as the first, counts as wrong. It is left out of the log
    loss, and so is a row of a class that the model has not been shown yet.

    Parameters
    ----------
    model
        Any River classifier. It learns the rows.
    window
        How many of the latest rows the rolling figures cover.
    bias_variance
        Whether to run a `RollingBiasVariance` beside the model.
    delay
        Each label arrives just before the row this many places later is scored, as in River's
        `progressive_val_score`, so 0 and 1 are both on time. The baselines and replicas wait too.
    n_replicas, seed, definition, loss
        Passed to `RollingBiasVariance`.
    positive
        With two classes, the one that the area under the precision-recall curve is about. By default the
        rarer one.
    diagnose
        Whether to keep the last rows, 20,000 at most, for `diagnosis`.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> tracker = Tracker(naive_bayes.GaussianNB())
    >>> for x, y in datasets.Phishing():
    ...     tracker.update(x, y)
    >>> summary = tracker.summary()
    >>> summary["rows"], summary["accuracy"] > summary["majority_accuracy"]
    (1250, True)

    """

    def __init__(
        self,
        model: Any,
        window: int = 1000,
        bias_variance: bool = False,
        delay: int = 0,
        *,
        n_replicas: int = 10,
        seed: int | None = None,
        definition: Definition = "paper",
        positive: Any = None,
        loss: Loss = "zero_one",
        diagnose: bool = False,
    ) -> None:
        learners.check_classifier(model)
        check_at_least(1, window=window)
        check_at_least(0, delay=delay)
        check_loss(loss)
        self.model = model
        self.window = window
        self.delay = delay
        self.positive = positive
        self.has_label_times = False
        self.bias_variance = (
            RollingBiasVariance(model, window, n_replicas, seed, definition=definition, loss=loss)
            if bias_variance
            else None
        )
        if self.bias_variance is not None and loss == "zero_one" and protocol.has_engine(model):
            self.bias_variance._also_track("log")
        self._classes = ClassCodes()
        self._totals = Totals()
        self._recent = Window(window, kernels.N_MARKS)
        self._history = History(kernels.N_MARKS - kernels.RIGHT)
        self._class_weights = np.zeros(0)
        self._baselines = np.full(2, NO_CLASS, np.int64)  # the majority class and the last label
        self._arrivals = Arrivals()
        self._last_rows = LastRows() if diagnose else None
        self._findings: tuple[int, list[Finding]] = 0, []  # and the row at which they were made

    @property
    def n_rows(self) -> int:
        """The number of rows scored so far."""
        return self._history.n_rows

    def update(
        self, x: dict[Any, Any], y: Any, w: float = 1.0, *, time: Any = None, label_time: Any = None
    ) -> None:
        """Score one row, then learn it. The weight applies to learning, not to the figures.

        With a `time` and a `label_time`, numbers or dates, it is learned only just before the first later
        row whose time has reached that of its label.
        """
        self._update(read_row(x, y, w), read_row_times(time, label_time))

    def update_many(self, X: Any, y: Any, w: Any = 1.0, *, time: Any = None, label_time: Any = None) -> None:
        """The same as `update` on each row of a table or a list of dicts; much faster for a table."""
        batch = read_batch(X, y, w)
        self._update(batch, read_times(time, label_time, len(batch)))

    def record(self, y: Any, probabilities: Any, classes: Sequence[Any]) -> None:
        """Count predictions that were made elsewhere. No model learns anything, and `delay` does not apply.

        `probabilities` has a row for each label in `y`, and a column for each of `classes`. A row of zeros
        is no prediction.
        """
        labels = read_present_labels(y)
        probabilities = np.asarray(probabilities, np.float64)
        if probabilities.shape != (len(labels), len(classes)):
            raise DataError(
                f"{len(labels)} labels and {len(classes)} classes do not fit"
                f" probabilities of shape {probabilities.shape}"
            )
        if probabilities.size and not (probabilities.min() >= 0 and probabilities.max() <= 1 + 1e-9):
            raise DataError("probabilities must lie between 0 and 1")
        batch = Batch(Frame({}, len(labels)), labels, np.ones(len(labels)), np.ones(len(labels), bool))
        self._count(batch, learners.Forecast.from_probabilities(probabilities, classes, self._classes))

    def flush(self) -> None:
        """Learn the rows whose labels are still on their way, as at the end of a stream."""
        if (rows := self._arrivals.remaining()) is not None:
            self._run(rows)
        self._arrivals = Arrivals()

    def summary(self) -> dict[str, Any]:
        """The figures over all rows, and under "rolling" over the last `window`. Ready for JSON.

        A figure that is undefined is None, and so is "warning" unless the class frequencies would do better.
        With `bias_variance`, both levels have that key too, and for our own models "log_bias_variance".
        """
        positive = self._positive_code()
        overall = self._totals.figures(self._classes, positive)
        rolling = self._recent_totals().figures(self._classes, positive)
        if (split := self.bias_variance) is not None:
            keys: dict[str, Loss] = {"bias_variance": split.loss, "log_bias_variance": "log"}
            for key, loss in keys.items():
                if (ledger := split._ledgers.get(loss)) and (key == "bias_variance" or ledger.n_rows):
                    overall[key], rolling[key] = ledger.overall().to_dict(), ledger.recent().to_dict()
        label = None if positive is None else self._classes.labels[positive]
        return {**overall, "positive": label, "rolling": rolling}

    def history(self) -> dict[str, NDArray[Any]]:
        """Arrays "row", "error", "log_loss", "majority_error" and "last_label_error" over the whole stream.

        There are at most 1,024 points. Each covers about `window` rows, or all rows since the point before
        if those are more.
        """
        rows, n_covered, sums = self._history.rolling_sums(self.window)
        n_right, loss, n_with_loss, n_majority, n_last_label, *_ = sums.T
        return {
            "row": rows,
            "error": 1 - n_right / n_covered,
            "log_loss": loss / np.where(n_with_loss > 0, n_with_loss, np.nan),
            "majority_error": 1 - n_majority / n_covered,
            "last_label_error": 1 - n_last_label / n_covered,
        }

    def confusion(self) -> tuple[list[Any], NDArray[np.int64]]:
        """The sorted labels (the first 256 met), and the rows counted by true and by predicted label."""
        order = [code for code in self._classes.order() if code < len(self._totals.confusion)]
        return [self._classes.labels[code] for code in order], self._totals.confusion[np.ix_(order, order)]

    def calibration(self) -> NDArray[np.float64]:
        """For each tenth of probability that has rows: their number, mean probability and share come true.

        With two classes the probability is that of the positive class, and else of the predicted class.
        """
        return self._totals.reliability(self._positive_code())

    def thresholds(self, rolling: bool = False) -> Thresholds | None:
        """The precision-recall curve of the positive class, over all rows or the last `window`.

        It is None unless there are two classes, and some row of the positive one had a prediction.
        """
        if (positive := self._positive_code()) is None:
            return None
        totals = self._recent_totals() if rolling else self._totals
        return totals.thresholds(positive, self._classes.labels[positive])

    def diagnosis(self) -> list[Finding] | None:
        """What holds the model back; None without `diagnose`. Where the evidence is weak, there is nothing.

        It tries other models on the last rows, which can take some seconds. The model is left as it is.
        """
        if self._last_rows is None:
            return None
        if len(self._last_rows) and self._findings[0] != self.n_rows:
            ends, _, sums = self._history.rolling_sums(1)
            course = Course(ends, *sums[:, np.subtract([kernels.HAS_LOSS, kernels.LOSS], kernels.RIGHT)].T)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the trials would repeat what the model has said of the rows
                found = Diagnosis(self.model, Trials(self._last_rows), course, self.summary()).findings()
            self._findings = self.n_rows, found
        return list(self._findings[1])

    def state(self) -> dict[str, Any]:
        """The running totals as JSON, for `restore`. The model, replicas and waiting rows are not in it."""
        return {
            "version": STATE_VERSION,
            "labels": list(self._classes.labels),
            "totals": self._totals.state(),
            "recent": self._recent.state(),
            "history": self._history.state(),
            "class_weights": self._class_weights.tolist(),
            "baselines": self._baselines.tolist(),
            "bias_variance": None if self.bias_variance is None else self.bias_variance._state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from another tracker's `state`. Replicas keep their figures, but start learning afresh."""
        if state.get("version") != STATE_VERSION:
            raise DataError(
                f"these running totals are of version {state.get('version')}, not {STATE_VERSION}"
            )
        if self.n_rows:
            raise ValueError("only a tracker that has scored no rows can be restored")
        self._classes = ClassCodes(state["labels"])
        self._totals.restore(state["totals"])
        self._recent.restore(state["recent"])
        self._history.restore(state["history"])
        self._class_weights = np.array(state["class_weights"], np.float64)
        self._baselines[:] = state["baselines"]
        saved = state["bias_variance"]
        if saved and self.bias_variance is not None and saved["n_replicas"] == self.bias_variance.n_replicas:
            self.bias_variance._restore(saved)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_waiting" in state:  # a pickle of 0.1, whose sums had fewer columns
            Tracker.__init__(self, state["model"], state["window"])
            for name in ("_totals", "_recent", "_history"):
                getattr(self, name).restore(state.pop(name).state())
            if (waiting := state.pop("_waiting")) is not None:
                self._arrivals = Arrivals(waiting, np.arange(len(waiting)) + state["delay"], len(waiting) - 1)
        vars(self).update(state)

    def _update(self, batch: Batch, times: Times | None) -> None:
        if times is not None and self.delay:
            raise DataError("labels come either by `delay` or at their own times, not both")
        if len(batch):
            events, arrivals = self._arrivals.interleave(batch, times, self.delay)
            if arrivals.waiting is not None and protocol.has_engine(self.model):
                protocol.check_labels(self.model, arrivals.waiting.y.values)  # later would be too late
            self._run(events)
            self._arrivals, self.has_label_times = arrivals, self.has_label_times or times is not None

    def _run(self, batch: Batch) -> None:
        self._count(batch, learners.forecast_then_learn(self.model, batch, self._classes), self._last_rows)
        if self.bias_variance is not None:
            self.bias_variance._update(batch)

    def _count(self, batch: Batch, forecast: learners.Forecast, keeper: LastRows | None = None) -> None:
        truth = self._classes.encode(batch.y)
        n_classes = len(self._classes)
        if n_classes > len(self._class_weights):
            self._class_weights = np.pad(self._class_weights, (0, n_classes - len(self._class_weights)))
        column_of = np.full(n_classes, -1, np.int32)
        column_of[forecast.columns] = np.arange(len(forecast.columns))
        kept = []
        for start in range(0, len(batch), MARKED_AT_A_TIME):
            rows = slice(start, start + MARKED_AT_A_TIME)
            marks = np.empty((np.count_nonzero(batch.scored[rows]), kernels.N_MARKS))
            kernels.mark_rows(
                truth[rows],
                batch.weights[rows],
                batch.scored[rows],
                forecast.predicted[rows],
                forecast.probabilities[rows],
                column_of,
                self._class_weights,
                self._baselines,
                np.array([self._totals.sums[kernels.LAST_LABEL_RIGHT], self.n_rows]),
                marks,
            )
            self._totals.add(marks, n_classes)
            self._recent.extend(marks)
            self._history.extend(marks[:, kernels.RIGHT :])
            kept += [marks] * (keeper is not None)
        if keeper is not None:
            keeper.add(batch, forecast.probabilities, np.concatenate(kept), n_classes)

    def _recent_totals(self) -> Totals:
        recent = Totals()
        recent.add(self._recent.rows(), len(self._classes))
        return recent

    def _positive_code(self) -> int | None:
        if len(self._classes) != 2:
            return None
        if self.positive is not None:
            return (
                self._classes.labels.index(self.positive) if self.positive in self._classes.labels else None
            )
        return min(reversed(self._classes.order()), key=lambda code: self._totals.by_class[code, 0])


def share_trials(trackers: Iterable[Tracker]) -> None:
    """For trackers that were given the same rows: a trial for one's diagnosis then serves the others too."""
    outcomes: dict[Any, Any] = {}
    for tracker in trackers:
        if tracker._last_rows is not None:
            tracker._last_rows.outcomes = outcomes


class Observer(Tracker):
    """Scores tables without the model learning from its scores, so it comes out as from `learn_many`.

    That is for a model file, which is always used later than it was learned.
    """

    def window_totals(self) -> tuple[Totals, ClassCodes, int | None]:
        """The counts behind the rolling figures, the classes that they index, and the positive one's code."""
        return self._recent_totals(), self._classes, self._positive_code()

    @property
    def replicas(self) -> list[Any]:
        return [] if self.bias_variance is None else self.bias_variance._replicas

    def adopt_replicas(self, replicas: list[Any]) -> None:
        """After `restore`, go on with the replicas that were saved."""
        assert self.bias_variance is not None
        self.bias_variance._adopt(replicas)

    def with_every_label(self) -> Any:
        """The model, or if labels are still on their way, a copy that has learned them too."""
        if (rows := self._arrivals.remaining()) is None:
            return self.model
        learners.learn(twin := copy.deepcopy(self.model), rows)
        return twin

    def _run(self, batch: Batch) -> None:
        super()._run(replace(batch, is_prediction=False))
