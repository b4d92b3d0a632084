"""A long check fills its tables over the rows that follow it, and installs them at a row fixed beforehand."""

import copy
import random

import pytest

import streambnc as sb
from streambnc.counts.history import History
from streambnc.engine import backfill, restructure
from tests.engine.test_interrupts import Interrupter
from tests.streams import assert_same_model, build, by_chunks, by_rows, every_classifier, unruly_stream

ROWS, LABELS = unruly_stream(420)
PROBES = unruly_stream(420, seed=1)[0][::60]
PIECE_ROWS = 32
three_kinds = pytest.mark.parametrize(
    "make",
    [
        lambda: sb.KDBClassifier(k=3, max_size=2),
        lambda: sb.TANClassifier(half_life=100),
        lambda: sb.AdaptiveKDBClassifier(seed=0),
    ],
    ids=["sparse", "fading", "adaptive"],
)


@pytest.fixture(autouse=True)
def every_check_is_long(monkeypatch):
    monkeypatch.setattr(restructure, "_WORK_TO_POSTPONE", 0)
    monkeypatch.setattr(restructure, "FEWEST_PIECE_ROWS", 0)
    monkeypatch.setattr(backfill, "_PIECE_WORK", 0)
    monkeypatch.setattr(backfill, "FEWEST_PIECE_ROWS", PIECE_ROWS)
    monkeypatch.setattr(backfill, "MIN_ROWS_FOR_HISTOGRAMS", PIECE_ROWS)


def finished(model, stop=None):
    return by_rows(model, ROWS[model.n_rows : stop], LABELS[model.n_rows : stop])


def waiting(model, after=150):
    """Learn until a check has just been postponed."""
    finished(model, after)
    while not (postponed := model._engine.current().postponed) or postponed.row < model.n_rows:
        assert model.n_rows < len(ROWS)
        finished(model, model.n_rows + 1)
    return model


@every_classifier
def test_chunking_never_matters(kind):
    expected = finished(waiting(build(kind)))
    for size in 7, len(ROWS):
        assert_same_model(by_chunks(build(kind), ROWS, LABELS, size), expected, PROBES)


@three_kinds
def test_the_tables_are_those_that_filling_at_once_gives(make, monkeypatch):
    spread = waiting(make())
    at_once, due = copy.deepcopy(spread), spread._engine.state.schedule.next_check
    before = spread._engine.state.postponed
    finished(spread, due)
    assert spread._engine.state.networks == before.networks
    assert all(spread._engine.state.schema.variables[v].bins is bins for v, bins in before.bins.items())
    monkeypatch.setattr(backfill, "_BUDGET_SHARE", 0)
    assert_same_model(finished(at_once, due), spread, PROBES, tolerance=1e-6)


@three_kinds
def test_no_row_reads_more_than_a_piece_of_the_buffer(make, monkeypatch):
    model, lengths, block = waiting(make(), after=250), [], History.block
    due = model._engine.state.schedule.next_check
    monkeypatch.setattr(History, "block", lambda *a: lengths.append(a[2] - a[1]) or block(*a))
    n_read = 0
    while model.n_rows < due:
        lengths.clear()
        finished(model, model.n_rows + 1)
        n_read += sum(lengths)
        assert max(lengths) <= PIECE_ROWS
        assert len(lengths) <= 3
    assert n_read > 250


@three_kinds
def test_a_model_saved_meanwhile_goes_on_the_same(make, tmp_path):
    model, twins = waiting(make()), []
    while model._engine.state.postponed:
        model.save(tmp_path / "m")
        twins.append(sb.load(tmp_path / "m"))
        finished(model, model.n_rows + 1)
    finished(model, model.n_rows + 10)
    assert len(twins) > 3
    for twin in twins:
        assert_same_model(finished(twin, model.n_rows), model, PROBES)


def test_saved_without_its_rows_it_keeps_the_counts_that_it_has(tmp_path):
    model = waiting(sb.NaiveBayesClassifier())
    model.save(tmp_path / "m", replay=False)
    loaded = sb.load(tmp_path / "m")
    assert loaded._engine.state.postponed is None
    assert_same_model(loaded, model, PROBES)


def test_a_feature_that_comes_meanwhile_is_kept():
    model = waiting(sb.KDBClassifier())
    model.learn_one(ROWS[0] | {"newest": "yes"}, "a")
    while model._engine.current().postponed:
        finished(model, model.n_rows + 1)
    assert "newest" in model.structure


def test_restructure_does_not_wait():
    model, whole = waiting(sb.KDBClassifier()), sb.KDBClassifier(grace_period=7)
    finished(whole, model.n_rows).restructure()
    model.restructure()
    assert_same_model(model, whole, PROBES)


@three_kinds
def test_an_interrupt_loses_nothing(make):
    first, rng = waiting(make()), random.Random(0)
    stop = first._engine.state.schedule.next_check + 1

    def learn(model):
        return finished(model, stop)

    expected, n_lines = learn(copy.deepcopy(first)), Interrupter().run(learn, copy.deepcopy(first))
    for _ in range(20):
        Interrupter(rng.randint(1, n_lines)).run(learn, model := copy.deepcopy(first))
        assert_same_model(learn(model), expected, PROBES)
