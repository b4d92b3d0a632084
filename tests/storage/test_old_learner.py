"""An adaptive model that format 1 began goes on with today's learner."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

import streambnc as sb
from streambnc.storage import format1
from streambnc.storage.files import read_state
from tests.streams import assert_same_model, by_rows, unruly_stream

PATH = Path(__file__).parent / "format1" / "AdaptiveKDBClassifier.sbnc"
HELD_OUT = [pair for seed in range(1, 6) for pair in zip(*unruly_stream(200, seed), strict=True)]


def log_loss(model):
    return np.mean([-math.log(model.predict_proba_one(x)[y]) for x, y in HELD_OUT])


def without_rows():
    state = read_state(PATH)
    state["engine"]["replay"]["pieces"] = []
    model = object.__new__(getattr(sb, state.pop("classifier")))
    model.__setstate__(state | {"format": 1, "attributes": {}})
    return model


@pytest.mark.parametrize("n_kept", [200, 0])
def test_it_keeps_every_count_and_row_and_no_drawn_one(n_kept):
    saved = format1.upgraded(read_state(PATH), "AdaptiveKDBClassifier")["engine"]
    state = (sb.load(PATH) if n_kept else without_rows())._engine.snapshot()
    assert state.scorer.kind == "adaptive"
    np.testing.assert_array_equal(state.store.contents()[1], saved["tables"]["rows"])
    assert (state.n_rows, len(state.history.replay)) == (200, n_kept)
    assert bool(state.scorer.status["n_kept"].item()) == bool(n_kept)


def test_it_predicts_as_well_as_a_model_that_learns_its_rows_today():
    today = log_loss(by_rows(sb.AdaptiveKDBClassifier(seed=7), *unruly_stream(200)))
    constant = -sum(p * math.log(p) for p in (5 / 12, 5 / 12, 1 / 6))
    assert log_loss(sb.load(PATH)) < today
    assert log_loss(without_rows()) < today + 0.06 < 0.6 * constant


def test_saved_again_it_is_the_same_model(tmp_path):
    model = sb.load(PATH)
    model.save(tmp_path / "m.sbnc")
    again, (rows, labels) = sb.load(tmp_path / "m.sbnc"), unruly_stream(300, seed=2)
    assert_same_model(by_rows(again, rows, labels), by_rows(model, rows, labels), rows[:20])


@pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")
def test_late_labels_that_come_in_runs_do_not_sway_it():
    """A coin decides each label, and a day's come together, sorted. The old learner followed the latest."""
    model, draw, losses = sb.load(PATH), random.Random(0), []
    for _ in range(6):
        day = [({"clock": draw.random()}, draw.choice("ab")) for _ in range(200)]
        losses += [-math.log(model.predict_proba_one(x)[y]) for x, y in day]
        for x, y in sorted(day, key=lambda pair: pair[1]):
            model.learn_one(x, y)
    assert np.mean(losses) < math.log(2) + 0.1
