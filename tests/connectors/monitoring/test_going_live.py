"""The figures of a good model that goes live, when only frauds are reported."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, log_loss

from streambnc_connectors.monitoring import snapshot
from tests.connectors.monitoring.live import WINDOW, going_live
from tests.evaluation.streams import DAY


@pytest.fixture
def live(tmp_path):
    with going_live(tmp_path / "m.sbnc") as live:
        yield live


@pytest.mark.parametrize("labels_every", [1, 7])
def test_the_scores_wait_for_whole_cohorts_and_nothing_raises_an_alarm(live, labels_every):
    for day in range(1, 61):
        live.run_until(day, labels_every)
        figures = snapshot(live.join)
        assert not figures["versions"]["holding"]
        assert 0.6 < (figures["join"]["report_ratio"] or 1) < 1.6
        assert 0.013 < figures["classes"]["fraud"]["mean_probability"] < 0.026
        if day < 40:
            assert (figures["rolling"]["calibration_ratio"], figures["open"]) == (None, len(live.said))
    n_whole, rolling = len(live.said) - figures["open"], figures["rolling"]
    assert live.time[n_whole] == pytest.approx(20 * DAY, abs=0.1 * DAY)
    said, truth = (np.array(each[n_whole - WINDOW : n_whole]) for each in (live.said, live.is_fraud))
    assert rolling["log_loss"] == pytest.approx(log_loss(truth, said))
    assert rolling["calibration_ratio"] == pytest.approx(said.sum() / truth.sum())
    assert rolling["pr_auc"] == pytest.approx(average_precision_score(truth, said), abs=0.02)  # from bins


def test_the_guard_does_not_wait_for_the_timeout_and_the_figures_are_of_the_served_answers(live):
    live.run_until(20)
    live.attack(1)
    live.run_until(39)
    figures = snapshot(live.join)
    assert figures["versions"]["holding"]
    assert figures["classes"]["fraud"]["mean_probability"] == pytest.approx(np.mean(live.said[-WINDOW:]))
    assert np.mean(live.said[-WINDOW:]) < 0.1 < live.join.model.predict_proba_one({})["fraud"]
