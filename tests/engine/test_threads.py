"""Any number of threads may predict while one learns."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import streambnc as sb
from streambnc.engine import predicting, row_path
from tests.streams import as_frame, assert_same_model, by_rows, unruly_stream

ROWS, LABELS = unruly_stream(900)
PROBE = {"price": 0.4, "grade": 2, "town": "t1", "mixed": "a"}


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def while_learning(learn, *questions):
    """Each question's answers, asked over and over by a thread of its own."""
    is_done = threading.Event()

    def ask(question):
        answers = [question()]
        while not is_done.wait(1e-4):
            answers.append(question())
        return answers

    with ThreadPoolExecutor(len(questions)) as pool:
        asked = [pool.submit(ask, question) for question in questions]
        try:
            learn()
        finally:
            is_done.set()
        return [future.result() for future in asked]


@pytest.mark.parametrize(
    "build",
    [
        lambda: sb.KDBClassifier(k=3),
        lambda: sb.KDBClassifier(window=100),
        lambda: sb.AdaptiveKDBClassifier(seed=0, n_models=2),
    ],
    ids=["plain", "windowed", "adaptive"],
)
def test_each_answer_comes_from_a_whole_state_and_learning_is_unharmed(build):
    alone, whole = build(), []
    for x, y in zip(ROWS, LABELS, strict=True):
        alone.learn_one(x, y)
        whole.append(alone.predict_proba_one(PROBE).get("a", 0))
    shared, frame = by_rows(build(), ROWS[:5], LABELS[:5]), as_frame([PROBE] * 3)

    def learn():
        by_rows(shared, ROWS[5:300], LABELS[5:300])
        shared.learn_many(as_frame(ROWS[300:700]), pd.Series(LABELS[300:700]))
        by_rows(shared, ROWS[700:], LABELS[700:])

    def one():
        return [shared.predict_proba_one(PROBE).get("a", 0)]

    def many():
        return shared.predict_proba_many(frame).get("a", [0])

    for answers in while_learning(learn, one, one, many):
        found = np.concatenate(answers)
        assert np.abs(found[:, None] - whole).min(axis=1).max() < 1e-9
        assert len(set(found)) > 3
    assert_same_model(shared, alone, ROWS[::30])


def test_predictions_get_in_during_a_large_batch():
    X = sb.datasets.PokerHands(400_000, seed=0).to_arrow().to_pandas()
    y, model, x = X.pop("class"), sb.KDBClassifier(), X.iloc[0].to_dict()
    model.learn_many(X[:100_000], y[:100_000])
    (answers,) = while_learning(
        lambda: model.predict_then_learn_many(X, y), lambda: tuple(model.predict_proba_one(x).values())
    )
    assert len(set(answers)) > 5


def test_a_batch_of_predictions_holds_up_no_other(monkeypatch):
    model, score_frame = by_rows(sb.KDBClassifier(), ROWS[:50], LABELS[:50]), predicting.score_frame
    together = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(predicting, "score_frame", lambda *args: (together.wait(), score_frame(*args))[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(model.predict_proba_many, [as_frame(ROWS[:9])] * 2)
    assert first.equals(second)


def test_a_category_that_is_learned_while_it_is_being_predicted(monkeypatch):
    model, x, pack = sb.NaiveBayesClassifier(), {"town": "new"}, row_path.RowPath.pack_unknown
    by_rows(model, [{"town": f"t{i}"} for i in range(18)], LABELS[:18])  # which leaves room for two more
    model.predict_proba_one(x)

    def pack_then_learn(path, row):
        monkeypatch.undo()
        packed = pack(path, row)
        model.learn_one(x, "a")
        return packed

    monkeypatch.setattr(row_path.RowPath, "pack_unknown", pack_then_learn)
    assert model.predict_proba_one(x) == model.predict_proba_one(x)
