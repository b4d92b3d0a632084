"""Unlearning, against counts made afresh from the rows that are left."""

import copy
import pickle
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc.counts import store
from streambnc.engine import restructure
from tests import reference
from tests.classifiers.test_sparse import bags, texts
from tests.engine.test_interrupts import (
    FRAME,
    LABELS,
    MODELS,
    PROBES,
    ROWS,
    SERIES,
    START,
    interrupted,
    learned,
)
from tests.streams import (
    as_frame,
    assert_same_model,
    build,
    by_chunks,
    by_rows,
    every_classifier,
    nominal_stream,
    unruly_stream,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::streambnc.BudgetWarning", "ignore::streambnc.errors.DataWarning"
)

FORGETTING = [{}, {"window": 40}, {"half_life": 30}, {"half_life": 1}]


def faded(weights, window=None, half_life=None):
    ages = np.arange(len(weights))[::-1]
    return np.array(weights) * (ages < (window or np.inf)) * 0.5 ** (ages / (half_life or np.inf))


def revised(model, rows, labels, seed, uses_at=True):
    """Learn the rows, unlearning all or half of some on the way. Returns the weights that are left."""
    rng, weights = random.Random(seed), []
    for row, label in zip(rows, labels, strict=True):
        weights.append(rng.choice([1.0, 1.0, 2.0, 0.3]))
        model.learn_one(row, label, weights[-1])
        if rng.random() < 0.3:
            at = rng.randrange(len(weights))
            if not uses_at:
                equal = (
                    i
                    for i, left in enumerate(weights)
                    if left and (rows[i], labels[i]) == (rows[at], labels[at])
                )
                at = max(equal, default=at)
            taken = rng.choice([1, 1, 0.5]) * weights[at] or 1.0
            model.unlearn_one(rows[at], labels[at], taken, at if uses_at else None)
            weights[at] = max(weights[at] - taken, 0)
    return weights


def held_counts(tables, clock):
    """By table, rate, key and class, read from the pool with no kernel."""
    found, epoch_rows = {}, tables.tables.epoch_rows
    for key, spec in zip(tables.keys, tables.tables.layout, strict=True):
        slowest, stamps, faster, places = tables.columns(key)
        by_rate = np.hstack([slowest, faster]).reshape(len(slowest), -1, spec["n_classes"])
        for slot, rate, label in zip(*np.nonzero(by_rate), strict=True):
            count, cell = by_rate[slot, rate, label], int(places[slot, -1]) - 1 if places.size else slot
            if places.shape[1] == 2:
                cell, label = divmod(cell - 1, tables.tables.n_classes + 1)
            if tables.half_lives[rate] < np.inf:
                count *= 0.5 ** ((clock - 1 - (stamps[slot, 0] - 1) * epoch_rows) / tables.half_lives[rate])
            found[key, rate, cell, label] = count
    return found


def assert_counts(model, rows, labels, weights, first_rows=None):
    """Every table and pair count holds what is left of the rows, from the row at which it began."""
    state = model._engine.snapshot()
    schema, window, rows = state.schema, model.window, list(map(model._columns.read_row, rows))
    cells = np.array([schema.row_cells(row, learning=True) for row in rows]).T.copy()
    for feature in schema.features:  # no row is counted as lacking a feature that was yet to come
        first = next(i for i, row in enumerate(rows) if feature.name in row)
        cells[[c for c in (feature.number_column, feature.code_column) if c >= 0], :first] = np.nan
    states = schema.states(cells)[0].T.tolist()
    for tables in state.store, state.pairs.store:
        expected = Counter()
        for t, key in enumerate(tables.keys):
            axes = tables.tables.axes[t][: len(key.variables)].tolist()
            n_rates = len(tables.half_lives) if len(axes) <= 2 else tables.tables.n_deep_rates
            for rate in range(n_rates):
                left = faded(weights, window, tables.half_lives[rate])
                for i in range(tables.first_rows[t], len(rows)):
                    if left[i] and all(states[i][v] >= 0 for v, *_ in axes):
                        cell, total = (sum(states[i][axis[0]] * axis[j] for axis in axes) for j in (1, 2))
                        for place in [cell + 1, total][: 1 + (tables.tables.has_totals and not rate)]:
                            expected[key, rate, place, schema.class_codes[labels[i]]] += left[i]
        found = held_counts(tables, state.n_rows)
        assert min(found.values(), default=0) >= 0
        assert max((abs(found.get(at, 0) - expected[at]) for at in {*found, *expected}), default=0) < 1e-8
    return state


@settings(max_examples=25)
@given(
    st.integers(0, 1000), st.sampled_from(FORGETTING), st.booleans(), st.sampled_from(["laplace", "backoff"])
)
def test_the_posterior_is_that_of_the_rows_that_are_left(seed, forgetting, uses_at, smoothing):
    rows, labels = nominal_stream(120, seed, missing=0.1, n_features=3)
    model = sb.KDBClassifier(smoothing=smoothing, **forgetting)
    counts = reference.Counts(rows, labels, faded(revised(model, rows, labels, seed, uses_at), **forgetting))
    assert model.n_rows == len(rows)
    for x in rows[:15]:
        assert model.predict_proba_one(x) == pytest.approx(counts.posterior(x, model.structure, smoothing))


@every_classifier
@pytest.mark.parametrize("forgetting", FORGETTING[:3], ids=str)
def test_the_counts_are_exact_through_new_bins_features_and_tables(kind, forgetting):
    rows, labels = unruly_stream(130)
    model = build(kind, **forgetting)
    weights = revised(model, rows, labels, seed=1, uses_at=not forgetting)
    model.restructure()
    state = assert_counts(model, rows, labels, weights)
    assert "rebin" in {event.kind for event in state.events}


@pytest.mark.parametrize("kind", [sb.KDBClassifier, sb.AdaptiveKDBClassifier])
@pytest.mark.parametrize("forgetting", [{}, {"half_life": 300}], ids=str)
def test_a_row_that_has_left_the_buffer_leaves_only_the_tables_that_have_it(kind, forgetting):
    rows, labels = unruly_stream(400)
    model = by_rows(build(kind, **forgetting), rows[:200], labels[:200])
    model._restore(model._state(replay=False))
    by_rows(model, rows[200:], labels[200:]).restructure()
    model = pickle.loads(pickle.dumps(model))
    gone = list(range(0, 400, 3))
    model.unlearn_many(as_frame([rows[i] for i in gone]), pd.Series(labels).iloc[gone], at=gone)
    state = assert_counts(model, rows, labels, [float(i % 3 > 0) for i in range(400)])
    assert set(state.store.first_rows) == {0, 200}


@pytest.mark.parametrize("many_classes", [2, 64])
def test_sparse_tables_and_postponed_checks(many_classes, monkeypatch):
    monkeypatch.setattr(store, "MANY_CLASSES", many_classes)
    monkeypatch.setattr(restructure, "_is_long", lambda state: state.n_rows < state.schedule.next_trim)
    rng = random.Random(0)
    rows = [{name: f"v{rng.randrange(40)}" for name in "abcd"} for _ in range(300)]
    labels = [rng.choice("xyz") for _ in rows]
    model = sb.KDBClassifier(k=3, half_life=100, max_size=4)
    state = assert_counts(model, rows, labels, revised(model, rows, labels, seed=2))
    assert state.store.tables.layout["form"].max() == 1 + (many_classes == 2)


@pytest.mark.parametrize("forgetting", FORGETTING[:3], ids=str)
@pytest.mark.parametrize(
    ("stream", "parameters"), [(texts, {"text_attributes": ["note"]}), (bags, {"missing": "informative"})]
)
def test_words_and_sparse_rows(stream, parameters, forgetting):
    rows, labels = stream(200)
    model = sb.KDBClassifier(**parameters, **forgetting)
    weights = faded(revised(model, rows, labels, seed=3, uses_at="window" in forgetting), **forgetting)
    state = model._engine.snapshot()
    expected = np.zeros_like(state.words.counts[:, 0])
    for row, label, weight in zip(rows, labels, weights, strict=True):
        for code in state.schema.words.codes_of(state.schema.words_of(row)):
            expected[[code, -1], state.schema.class_codes[label]] += weight
    assert expected.sum() > 50
    assert state.words.at(200)[:, 0] == pytest.approx(expected, abs=1e-9)


@every_classifier
def test_neither_chunks_nor_saving_matter(kind, tmp_path):
    rows, labels = unruly_stream(240)
    gone = [i for i in range(150) if i % 4 == 1] + [1, 5]
    one, many = build(kind), build(kind)
    for model in one, many:
        for i in range(160):
            model.predict_proba_one(rows[i])
            if i >= 10:
                model.learn_one(rows[i - 10], labels[i - 10])
    for i in gone:
        one.unlearn_one(rows[i], labels[i], at=i)
    many.unlearn_many(as_frame([rows[i] for i in gone]), pd.Series(labels).iloc[gone])
    many.save(tmp_path / "m")
    later, corrected = [rows[i] for i in gone] + rows[150:], ["b"] * len(gone) + labels[150:]
    by_rows(one, later, corrected)
    assert_same_model(one, by_chunks(sb.load(tmp_path / "m"), later, corrected, 50), rows[::20])


@every_classifier
def test_with_every_row_unlearned_nothing_is_left_and_learning_goes_on(kind):
    rows, labels = unruly_stream(100)
    weights = [i % 3 for i in range(100)]
    model = by_rows(build(kind), rows[:20], labels[:20])
    model.learn_many(as_frame(rows), pd.Series(labels), weights)
    model.unlearn_many(as_frame(rows), pd.Series(labels), weights, at=20)
    model.unlearn_many(as_frame(rows[:20]), pd.Series(labels[:20]))
    model.restructure()
    assert max(held_counts(model._engine.snapshot().store, model.n_rows).values(), default=0) < 1e-9
    assert sum(model.predict_proba_one(rows[0]).values()) == pytest.approx(1)
    assert build(kind).merge(by_rows(model, rows, labels)).n_rows == 100


def test_a_weight_stands_for_so_many_equal_rows():
    model = by_rows(sb.NaiveBayesClassifier(), [{"a": "u"}] * 5 + [{"a": "v"}], "xxxxyy")
    model.unlearn_one({"a": "u"}, "x", w=3)
    assert model.predict_proba_one({}) == pytest.approx({"x": 2 / 5, "y": 3 / 5})


@pytest.mark.parametrize("at", [None, 0, 2])
@pytest.mark.parametrize(("x", "y"), [({"a": "v"}, "x"), ({"a": "u"}, "z"), ({"a": "v", "b": "new"}, "x")])
def test_a_row_that_was_never_learned_changes_nothing(x, y, at):
    model = by_rows(sb.NaiveBayesClassifier(), [{"a": "u", "b": "w"}, {}, {"a": "v"}], "xxy")
    before = copy.deepcopy(model)
    model.unlearn_one(x, y, at=at)
    assert_same_model(model, before, [{}, {"a": "u"}], tolerance=0)


def test_no_count_goes_below_zero_without_the_rows():
    model = by_rows(sb.KDBClassifier(), *nominal_stream(50))
    model._restore(model._state(replay=False))
    for x, y in zip(*nominal_stream(100, seed=1), strict=True):
        model.unlearn_one(x, y, w=3)
    assert model._engine.snapshot().store.contents()[1].min() == 0
    assert model.predict_proba_one({}) == pytest.approx(dict.fromkeys("abc", 1 / 3))


@pytest.mark.parametrize(
    ("at", "message"),
    [(2, "below 3, not 3"), (-1, "not -1"), (0.5, "not 0.5"), ([0], "2 rows but 1 values"), ("0", "not '0'")],
)
def test_a_bad_at_is_refused_before_anything_changes(at, message):
    model = by_rows(sb.NaiveBayesClassifier(), [{"a": "u"}] * 3, "xxy")
    with pytest.raises(sb.DataError, match=message):
        model.unlearn_many(as_frame([{"a": "u"}] * 2), pd.Series(["x", "x"]), at=at)
    assert model.predict_proba_one({}) == pytest.approx({"x": 3 / 5, "y": 2 / 5})


def test_a_snapshot_keeps_its_rows():
    model = by_rows(sb.KDBClassifier(), ROWS[:50], LABELS[:50])
    snapshot = model._engine.snapshot()
    model.unlearn_one(ROWS[7], LABELS[7])
    assert len(snapshot.history.latest_weights()) == 50


@pytest.mark.parametrize("name", MODELS)
def test_an_interrupted_call_is_whole_or_has_not_happened(name):
    def action(model):
        model.unlearn_many(FRAME[40:60], SERIES[40:60], w=0.5, at=40)

    def answers(model):
        return [by_rows(model, ROWS[START:100], LABELS[START:100]).predict_proba_one(x) for x in PROBES[:1]]

    untouched, whole = copy.deepcopy(learned(name, START)), copy.deepcopy(learned(name, START))
    action(whole)
    expected = [answers(untouched), answers(whole)]
    assert expected[0] != expected[1]
    assert all(answers(model) in expected for model in interrupted(name, action, 25))
