"""Test-then-train figures for one model along a stream."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from streambnc import protocol
from streambnc.engine import end_of_block
from streambnc.errors import DataError
from streambnc.evaluation import learners
from streambnc.evaluation.batch import Batch, read_batch, read_row
from streambnc.evaluation.decomposition import Definition, Loss, check_at_least, check_loss
from streambnc.evaluation.delay import Arrivals, Times, read_row_times, read_times
from streambnc.evaluation.diagnosis import Diagnosis, Finding, LossHistory
from streambnc.evaluation.figures import Figures, Predictions, row_losses
from streambnc.evaluation.label_times import LabelQueue
from streambnc.evaluation.rolling import RollingBiasVariance
from streambnc.evaluation.thresholds import Thresholds
from streambnc.evaluation.totals import Totals
from streambnc.evaluation.trials import LastRows, Trials
from streambnc.evaluation.upgrades import pickled_state

__all__ = ["Tracker"]


class Tracker(Figures):
    """Scores each row with a model, then has the model learn it, and keeps the `Figures`.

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
        The class that the areas, the calibration and the thresholds are about. By default the rarer of two.
    diagnose
        Whether to keep the last rows, 20,000 at most, for `diagnosis`.
    correct_delays
        Whether rows with label times are learned as the label join would learn them, which corrects for
        classes that are reported sooner than others. If not, each is learned when its label comes.
    label_timeout, default_label
        How long such a row waits for its label, in the times' unit or for dates in seconds; and the label
        that it then takes. With no default it is dropped.

    Examples
    --------
    >>> from river import datasets, naive_bayes
    >>> tracker = Tracker(naive_bayes.GaussianNB())
    >>> for x, y in datasets.Phishing():
    ...     tracker.update(x, y)
    >>> summary = tracker.summary()
    >>> summary["rows"], summary["accuracy"] > summary["majority_accuracy"]
    (1249, True)

    """

    _in_blocks = False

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
        correct_delays: bool = True,
        label_timeout: float | timedelta | None = None,
        default_label: Any = None,
    ) -> None:
        learners.check_classifier(model)
        check_at_least(0, delay=delay)
        check_loss(loss)
        if not correct_delays and (label_timeout is not None or default_label is not None):
            raise ValueError("label_timeout and default_label need correct_delays")
        if positive is None and protocol.has_engine(model):
            positive = model.metadata.get("positive")
        super().__init__(window, positive)
        self.model = model
        self.delay = delay
        self.has_label_times = False
        self.bias_variance = (
            RollingBiasVariance(model, window, n_replicas, seed, definition=definition, loss=loss)
            if bias_variance
            else None
        )
        if self.bias_variance is not None and loss == "zero_one" and protocol.has_engine(model):
            self.bias_variance.also_track("log")
        self._arrivals = Arrivals()
        self._queue = LabelQueue(model, label_timeout, default_label) if correct_delays else None
        self._settled = Totals()  # of the rows that came after the first labels had all come
        self._last_rows = LastRows() if diagnose else None
        self._findings: tuple[int, list[Finding]] = 0, []  # and the row at which they were made

    @property
    def replicas(self) -> list[Any]:
        """The copies of the model that measure bias and variance."""
        return [] if self.bias_variance is None else self.bias_variance.replicas

    def update(
        self, x: dict[Any, Any], y: Any, w: float = 1.0, *, time: Any = None, label_time: Any = None
    ) -> None:
        """Score one row, then learn it. The weight applies to learning, not to the figures.

        With a `time` and a `label_time`, numbers or dates, its label is known only from the first later row
        whose time has reached that of the label. A row that never got a label has None for both.
        """
        times = read_row_times(time, label_time)
        self._update(
            read_batch([x], [y], w, True) if y is None and self._corrects(time) else read_row(x, y, w), times
        )

    def update_many(self, X: Any, y: Any, w: Any = 1.0, *, time: Any = None, label_time: Any = None) -> None:
        """The same as `update` on each row of a table or a list of dicts; much faster for a table."""
        batch = read_batch(X, y, w, may_lack=self._corrects(time))
        self._update(batch, read_times(time, label_time, len(batch)))

    def flush(self) -> None:
        """Learn the rows whose labels are still on their way, as at the end of a stream."""
        if (rows := self._arrivals.remaining()) is not None:
            self._run(rows)
        self._arrivals = Arrivals()
        if self._queue is not None and self.has_label_times:
            self._run_steps(self._queue.flush())

    def summary(self) -> dict[str, Any]:
        """`Figures.summary`, and as "open" the rows that are left out since their labels are not all in.

        Replicas add "bias_variance", and for our own models "log_bias_variance".
        """
        summary = super().summary()
        summary["open"] = 0 if self._queue is None else self._queue.n_open
        if (replicas := self.bias_variance) is not None:
            keys: dict[str, Loss] = {"bias_variance": replicas.loss, "log_bias_variance": "log"}
            for key, loss in keys.items():
                if (split := replicas.splits.get(loss)) and (key == "bias_variance" or split.n_rows):
                    summary[key], summary["rolling"][key] = (
                        split.overall().to_dict(),
                        split.recent().to_dict(),
                    )
        return summary

    def thresholds(self, rolling: bool = False) -> Thresholds | None:
        """The precision-recall curve of the positive class, if there is one; over the last `window` if asked.

        With label times it is for the settled model: it leaves out the rows that were predicted while the
        first labels were still to come, unless those are over two thirds of all.
        """
        whole, positive = super().thresholds(rolling), self._positive_code()
        if rolling or whole is None or positive is None or 3 * self._settled.n_rows < whole.n_rows:
            return whole
        return self._settled.thresholds(positive, whole.positive) or whole

    def diagnosis(self) -> list[Finding] | None:
        """What holds the model back; None without `diagnose`. Where the evidence is weak, there is nothing.

        It tries other models on the last rows, which can take some seconds. The model is left as it is.
        """
        if self._last_rows is None:
            return None
        if len(self._last_rows) and self._findings[0] != self.n_rows:
            history = LossHistory(*self._loss_history())
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the trials would repeat what the model has said of the rows
                found = Diagnosis(self.model, Trials(self._last_rows), history, self.summary()).findings()
            self._findings = self.n_rows, found
        return list(self._findings[1])

    def state(self) -> dict[str, Any]:
        """The running totals as JSON, for `restore`. The model, replicas and waiting rows are not in it."""
        return super().state() | {"bias_variance": self.bias_variance and self.bias_variance.state()}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from another tracker's `state`. Replicas keep their figures, but start learning afresh."""
        super().restore(state)
        saved = state.get("bias_variance")
        if saved and self.bias_variance is not None and saved["n_replicas"] == self.bias_variance.n_replicas:
            self.bias_variance.restore(saved)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if len(state["_baselines"]) == 2:  # a pickle of format 1 or 2
            Tracker.__init__(
                self, state["model"], state["window"], correct_delays=not state.get("has_label_times")
            )
            self.restore(pickled_state(state))
            if (waiting := state.pop("_waiting", None)) is not None:
                self._arrivals = Arrivals(waiting, np.arange(len(waiting)) + state["delay"], len(waiting) - 1)
        vars(self).update(state)

    def _update(self, batch: Batch, times: Times | None) -> None:
        if times is not None and self.delay:
            raise DataError("labels come either by `delay` or at their own times, not both")
        if len(batch) and times is not None and self._queue is not None:
            learners.check_takes_weights(self.model, batch)
            steps, self.has_label_times = self._queue.add(self.model, batch, times), True
            self._run_steps(steps)
        elif len(batch):
            events, arrivals = self._arrivals.interleave(batch, times, self.delay)
            if arrivals.waiting is not None and protocol.has_engine(self.model):
                protocol.check_labels(self.model, arrivals.waiting.y.values)  # later would be too late
            self._run(events)
            self._arrivals, self.has_label_times = arrivals, self.has_label_times or times is not None

    def _corrects(self, time: Any) -> bool:
        return time is not None and self._queue is not None

    def _run_steps(self, steps: Batch | None) -> None:
        for run in () if steps is None else steps.runs():
            self._run(run)

    def _answer(self, batch: Batch) -> Predictions:
        return learners.predict_then_learn(self.model, batch, self._classes, self._in_blocks)

    def _run(self, batch: Batch) -> None:
        self._take(batch, self._answer(batch))
        if self.bias_variance is not None:
            self.bias_variance.run(batch)

    def _take(self, batch: Batch, predictions: Predictions) -> None:
        losses = []
        for marks in self._mark(batch.y, batch.weights, batch.scored, predictions):
            if self._queue is not None and self._queue.settled_from is not None:
                self._settled.add(marks[max(self._queue.settled_from - self.n_rows, 0) :], len(self._classes))
            self._count(marks)
            if self._last_rows is not None:
                losses.append(row_losses(marks))
        if self._last_rows is not None:
            self._last_rows.add(batch, predictions.probabilities, np.concatenate(losses), len(self._classes))


def share_trials(trackers: Iterable[Tracker]) -> None:
    """For trackers that were given the same rows: a trial for one's diagnosis then serves the others too."""
    outcomes: dict[bool, dict[Any, Any]] = {}
    for tracker in trackers:
        if tracker._last_rows is not None:
            # A model that cannot unlearn gets timed labels in another order.
            is_held_back = tracker.has_label_times and not protocol.has_engine(tracker.model)
            tracker._last_rows.outcomes = outcomes.setdefault(is_held_back, {})


class Observer(Tracker):
    """Scores tables without the model learning from its scores, so it comes out as from `learn_many`.

    That is for a model file, which is always used later than it was learned.
    """

    _n_scored = _n_missed = 0

    def score_in_blocks(self) -> None:
        """Score each block of up to 2,048 rows before any of it is learned, as a saved model would."""
        self._in_blocks = protocol.has_engine(self.model)

    def keep_rows(self) -> None:
        """For `diagnosis`, from here on."""
        self._last_rows = LastRows()
        self._last_rows.timing = "blocks" if self._in_blocks else "rows"

    @property
    def keeps_rows(self) -> bool:
        return self._last_rows is not None

    def record_rows(self, X: Any, y: Any, probabilities: Any, classes: list[Any]) -> None:
        """`record`, after `keep_rows`."""
        assert self._last_rows is not None
        self._last_rows.timing = "unknown"
        self._take(read_batch(X, y), Predictions.of(probabilities, classes, self._classes))

    @property
    def lag(self) -> int:
        """How many of the rows before a scored one were not yet learned; in blocks, on average."""
        return round(self._n_missed / self._n_scored) if self._n_scored else self.delay

    def adopt_replicas(self, replicas: list[Any]) -> None:
        """After `restore`, go on with the replicas that were saved."""
        assert self.bias_variance is not None
        self.bias_variance.adopt(replicas)

    def with_every_label(self) -> Any:
        """The model, or if labels are still on their way, a copy that has learned them too."""
        if (rows := self._arrivals.remaining()) is None:
            return self.model
        learners.learn(twin := copy.deepcopy(self.model), rows)
        return twin

    def _run(self, batch: Batch) -> None:
        start = self.model.n_rows if self._in_blocks else 0
        super()._run(replace(batch, is_prediction=False))
        while self._in_blocks and (n_rows := min(end_of_block(start), self.model.n_rows) - start):
            self._n_scored, self._n_missed = self._n_scored + n_rows, self._n_missed + math.comb(n_rows, 2)
            start += n_rows
