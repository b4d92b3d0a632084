"""A good model goes live on payments of which only the frauds are reported."""

import contextlib

import numpy as np

import streambnc as sb
from streambnc_connectors.join import LabelJoin
from streambnc_connectors.monitoring import Monitor
from streambnc_connectors.pipeline.checkpoints import Checkpoints
from tests.evaluation.streams import DAY, payments

WINDOW = 3000


class Live:
    """200 payments a day. Change `is_fraud` or `reported` to change what is still to come."""

    def __init__(self, join):
        self.join, self.day, self.said = join, 0, []
        self.X, self.is_fraud, self.time, self.reported, _ = payments(24_000)

    def cut_the_feed(self):
        self.is_fraud &= self.reported < self.day * DAY

    def attack(self, share):
        """So many more of the coming payments are reported."""
        self.is_fraud |= (self.time > self.day * DAY) & (
            np.random.default_rng(0).random(len(self.time)) < share
        )

    def run_until(self, last_day, labels_every=1):
        for day in range(self.day + 1, last_day + 1):
            rows = np.flatnonzero(self.time // DAY == day - 1)
            scores = self.join.offer_events(rows.tolist(), self.X.take(rows), self.time[rows])
            self.said += scores.probabilities[:, list(scores.classes).index("fraud")].tolist()
            period = labels_every * DAY
            told = np.flatnonzero(self.is_fraud & ((self.reported // period + 1) * labels_every == day))
            self.join.offer_labels(told.tolist(), ["fraud"] * len(told), [day * DAY] * len(told))
            if not day % 5:
                self.join.checkpoint()
        self.day = last_day


@contextlib.contextmanager
def going_live(path, model=None):
    model = sb.NaiveBayesClassifier() if model is None else model
    history, was_fraud, *_ = payments(seed=1)
    model.learn_many(history, np.where(was_fraud, "fraud", "honest"))
    with (
        Checkpoints(path) as checkpoints,
        LabelJoin(model, checkpoints, timeout=40 * DAY, default_label="honest", window=WINDOW) as join,
    ):
        join.monitor = Monitor(WINDOW)
        yield Live(join)
