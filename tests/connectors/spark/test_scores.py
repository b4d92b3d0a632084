"""The executors' side of scoring, called directly."""

import pickle

import pytest

import streambnc as sb
from streambnc.evaluation import Tracker
from streambnc_connectors.spark.scores import PartScorer, ScoringTask
from tests.distributed.test_shards import learn_here, nominal, numeric, rows_of
from tests.evaluation.textbook import parts, split_of


@pytest.mark.parametrize("data", [nominal, numeric])
def test_sums_over_partitions_are_the_figures_of_one_tracker(data):
    table = data(6000)
    model = learn_here(sb.TANClassifier(), table[:2000])
    tracker, total = Tracker(model, window=600), None
    # With nominal data, the last two partitions each bring a different new class.
    for start in (2000, 3000, 4000, 5000):
        scorer = PartScorer(pickle.loads(pickle.dumps(ScoringTask.of(tracker))))
        scorer.score(rows_of(table[start : start + 1000]))
        if total is None:
            total = scorer.scores
        else:
            total.add(scorer.scores)
    total.add_to(tracker)

    expected = Tracker(model)
    scores = model._score(rows_of(table[2000:])[0])
    expected.record(table[2000:]["class"], scores.probabilities, scores.classes)
    ours, theirs = tracker.summary(), expected.summary()
    for name in ("rows", "accuracy", "log_loss", "kappa", "roc_auc", "calibration_error"):
        assert ours[name] == pytest.approx(theirs[name]), name
    assert ours["classes"] == theirs["classes"]
    assert (tracker.confusion()[1] == expected.confusion()[1]).all()
    assert ours["rolling"]["rows"] == 600
    assert tracker.history()["error"] == pytest.approx(ours["error"])


def test_the_replicas_votes_over_partitions_are_split_as_in_the_textbook():
    table = numeric(3000)
    tracker = Tracker(learn_here(sb.TANClassifier(), table[:1000]), bias_variance=True, n_replicas=3)
    for place, replica in enumerate(tracker.replicas):
        learn_here(replica, table[300 * place : 300 * place + 300])
    first, second = (PartScorer(ScoringTask.of(tracker)) for _ in range(2))
    first.score(rows_of(table[1000:1700]))
    second.score(rows_of(table[1700:]))
    first.scores.add(second.scores)
    first.scores.add_to(tracker)
    X, y = table[1000:].drop_columns("class"), table[1000:]["class"].to_pylist()
    predictions = [replica.predict_many(X).to_pylist() for replica in tracker.replicas]
    assert parts(tracker.bias_variance.overall()) == split_of(predictions, y)
