"""After KeyboardInterrupt or MemoryError at any line, a model holds exactly its first `n_rows` rows."""

import contextlib
import copy
import functools
import random
import sys
import threading

import pandas as pd
import pytest

import streambnc as sb
from streambnc.engine import core, journal
from tests.streams import as_frame, assert_same_model, by_rows, unruly_stream

pytestmark = pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")

ROWS, LABELS = unruly_stream(260)
# The probes are never learned, or the adaptive model would learn from its answers to them.
FRAME, SERIES, PROBES = as_frame(ROWS), pd.Series(LABELS), unruly_stream(260, seed=1)[0][::40]
# Between these rows come checks, trims, new categories, a new feature and a new class.
START, STOP = 70, 140
MODELS = {
    "plain": lambda: sb.KDBClassifier(k=3, max_size=0.5),
    "windowed": lambda: sb.KDBClassifier(window=50, drift_detector="adwin"),
    "adaptive": lambda: sb.AdaptiveKDBClassifier(seed=0, n_models=2),
}


class Interrupter:
    """Counts the lines that streambnc runs, and raises at one of them."""

    def __init__(self, line=-1, error=KeyboardInterrupt):
        self.line, self.error, self.n_lines = line, error, 0

    def run(self, action, model):
        previous = sys.gettrace()
        sys.settrace(
            lambda frame, *_: self.trace if frame.f_globals["__name__"][:10] == "streambnc." else None
        )
        try:
            with contextlib.suppress(self.error):
                action(model)
        finally:
            sys.settrace(previous)
        return self.n_lines

    def trace(self, frame, event, _):
        self.n_lines += event == "line"
        if self.n_lines == self.line:
            raise self.error
        return self.trace


@functools.cache
def learned(name, n_rows):
    """Never interrupted. Copy it before it learns."""
    if n_rows <= START:
        return by_rows(MODELS[name](), ROWS[:n_rows], LABELS[:n_rows])
    return finished(copy.deepcopy(learned(name, START)), n_rows)


def finished(model, stop=None):
    rows = slice(model.n_rows, stop)
    return by_rows(model, ROWS[rows], LABELS[rows])


def interrupted(name, action, n_points):
    """Models that were stopped at seeded lines of `action`."""
    action(copy.deepcopy(learned(name, START)))  # kernels load here
    n_lines, rng = Interrupter().run(action, copy.deepcopy(learned(name, START))), random.Random(name)
    for _ in range(n_points):
        model = copy.deepcopy(learned(name, START))
        Interrupter(rng.randint(1, n_lines), rng.choice([KeyboardInterrupt, MemoryError])).run(action, model)
        yield model


def reloaded(model, folder):
    """Saved by another thread, which would wait for ever on a lock that was left held."""
    saver = threading.Thread(target=model.save, args=[folder / "m"], daemon=True)
    saver.start()
    saver.join(60)
    assert not saver.is_alive()
    return sb.load(folder / "m")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "action",
    [
        lambda model: finished(model, STOP),
        lambda model: model.learn_many(FRAME[START:STOP], SERIES[START:STOP]),
    ],
    ids=["rows", "batch"],
)
def test_learning(name, action, tmp_path):
    stops = set()
    for model in interrupted(name, action, 30):
        stops.add(n_rows := model.n_rows)
        for twin in reloaded(model, tmp_path), model:
            assert_same_model(twin, learned(name, n_rows), PROBES)
            assert_same_model(finished(twin, STOP), learned(name, STOP), PROBES)
    assert len(stops) > 5


@pytest.mark.parametrize("name", MODELS)
def test_no_python_runs_inside_a_kernel_call(name):
    """An interrupt there would leave the kernel with half of its arguments."""
    state, rows = copy.deepcopy(learned(name, START))._engine.current(), journal.NO_ROWS
    bound = journal.bind(state, state.scorer, journal.new_progress(START), rows, journal.new_output(0))
    assert Interrupter().run(bound.entry, bound) == 0


def merging(name, replay_size):
    other = by_rows(MODELS[name]().clone({"replay_size": replay_size}), ROWS[START:STOP], LABELS[START:STOP])
    other._engine.snapshot()
    if not replay_size:  # so that its counts are added, and not its rows
        other._engine.state.history.replay.keep_last(60)
    return lambda model: model.merge(other)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("prepare", "n_points"),
    [
        (lambda name: lambda model: model.restructure(), 20),
        (lambda name: merging(name, 32), 10),
        (lambda name: merging(name, 0), 10),
    ],
    ids=["check", "merge of rows", "merge of counts"],
)
def test_a_check_or_a_merge_is_whole_or_has_not_happened(name, prepare, n_points, tmp_path):
    action, whole = prepare(name), copy.deepcopy(learned(name, START))
    action(whole)
    answers = [whole.predict_proba_one(x) for x in PROBES]
    expected = by_rows(copy.deepcopy(whole), ROWS[STOP : STOP + 20], LABELS[STOP : STOP + 20])
    for model in interrupted(name, action, n_points):
        for twin in reloaded(model, tmp_path), model:
            if (twin.n_rows, [twin.predict_proba_one(x) for x in PROBES]) != (whole.n_rows, answers):
                assert_same_model(twin, learned(name, START), PROBES, tolerance=0)
                action(twin)
            assert_same_model(
                by_rows(twin, ROWS[STOP : STOP + 20], LABELS[STOP : STOP + 20]), expected, PROBES
            )


@pytest.mark.slow
def test_long_blocks_that_are_counted_by_histograms_on_two_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(core, "_WORK_FOR_THREADS", 0)
    X = sb.datasets.PokerHands(45_000, seed=0).to_arrow().to_pandas()
    y, first = X.pop("class"), sb.KDBClassifier(k=4, max_size=8)
    first.learn_many(X[:25_000], y[:25_000])

    def learn(model, stop=None):
        model.learn_many(X[model.n_rows : stop], y[model.n_rows : stop])
        return model

    probes, whole, rng = X[:20].to_dict("records"), learn(copy.deepcopy(first)), random.Random(0)
    n_lines = Interrupter().run(learn, copy.deepcopy(first))
    for _ in range(15):
        Interrupter(rng.randint(1, n_lines)).run(learn, model := copy.deepcopy(first))
        assert_same_model(reloaded(model, tmp_path), learn(copy.deepcopy(first), model.n_rows), probes)
        assert_same_model(learn(model), whole, probes)


def test_a_model_whose_check_cannot_get_memory_still_saves(monkeypatch, tmp_path):
    def no_memory(*_):
        raise MemoryError

    model = copy.deepcopy(learned("plain", START))
    with monkeypatch.context() as patch:
        patch.setattr(core.restructure, "install", no_memory)
        with pytest.raises(MemoryError):
            finished(model)
        model.save(tmp_path / "m")
    assert_same_model(finished(sb.load(tmp_path / "m"), STOP), learned("plain", STOP), PROBES)
