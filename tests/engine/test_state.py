"""What a model's counts mean stays fixed, through settings, saving, windows and odd weights."""

import os
import pickle
import warnings

import pandas as pd
import pytest

import streambnc as sb
from streambnc.classifiers import base
from streambnc.errors import DataWarning
from streambnc.scoring import scorer
from streambnc.storage.files import replace_atomically
from tests.streams import as_frame, assert_same_model, by_rows, nominal_stream, unruly_stream

ROWS, LABELS = nominal_stream(400)


@pytest.mark.parametrize(("name", "value"), [("half_life", 100), ("smoothing", "laplace"), ("k", 1)])
def test_a_parameter_is_honoured_before_the_first_row_and_refused_after(name, value):
    model = sb.KDBClassifier()
    model.metadata["mine"] = 1
    setattr(model, name, value)
    expected = by_rows(sb.KDBClassifier(**{name: value}), ROWS, LABELS)
    assert_same_model(by_rows(model, ROWS, LABELS), expected, ROWS[:9], tolerance=0)
    assert model.metadata == {"mine": 1}

    learned = by_rows(sb.KDBClassifier(), ROWS[:20], LABELS[:20])
    with pytest.raises(AttributeError, match=f"{name} cannot change"):
        setattr(learned, name, value)
    assert learned._get_params() == sb.KDBClassifier()._get_params()
    assert getattr(learned.clone({name: value}), name) == value
    assert_same_model(learned.clone(include_attributes=True), learned, ROWS[:9], tolerance=0)


def test_a_bad_parameter_is_refused_when_set():
    model = sb.KDBClassifier(window=10)
    with pytest.raises(ValueError, match="half_life and window"):
        model.half_life = 5
    assert model.half_life is None


def test_a_saved_model_keeps_its_constants_when_the_defaults_change(monkeypatch):
    model = by_rows(sb.KDBClassifier(), ROWS[:300], LABELS[:300])
    saved = pickle.dumps(model)
    monkeypatch.setattr(base, "_BACKOFF", base._BACKOFF._replace(backoff=1.0))
    twin = pickle.loads(saved)
    assert_same_model(*(by_rows(m, ROWS[300:], LABELS[300:]) for m in (model, twin)), ROWS[:9], tolerance=0)


def test_a_saved_model_opens_when_its_networks_would_now_get_other_tables(monkeypatch, tmp_path):
    model, index_terms = by_rows(sb.KDBClassifier(), ROWS, LABELS), scorer.index_terms

    def with_tables_reversed(*arguments):
        index = index_terms(*arguments)
        index.tables.reverse()
        index.term_rows["table"] = len(index.tables) - 1 - index.term_rows["table"]
        return index

    model.save(tmp_path / "m", replay=False)
    monkeypatch.setattr(scorer, "index_terms", with_tables_reversed)
    assert_same_model(sb.load(tmp_path / "m"), model, ROWS[:9])


@pytest.mark.parametrize("heavy", [{50: 1e11}, {50: 1e100}, {50: 1e11, 55: 1e18}, {50: 1e30, 70: 1e30}])
def test_a_heavy_row_leaves_no_trace_once_it_has_left_the_window(heavy):
    weights = [heavy.get(i, 1.0) for i in range(100)]
    rows, labels = ROWS[:100], LABELS[:100]
    expected, batched = (
        by_rows(sb.NaiveBayesClassifier(window=20), rows, labels),
        sb.NaiveBayesClassifier(window=20),
    )
    batched.learn_many(as_frame(rows), pd.Series(labels), pd.Series(weights))
    for model in by_rows(sb.NaiveBayesClassifier(window=20), rows, labels, weights), batched:
        assert_same_model(model, expected, ROWS[:9])


@pytest.mark.parametrize("weight", [1e-4, 1e-300])
def test_tiny_weights_get_one_warning_and_no_other(weight):
    rows, labels = unruly_stream(300)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        by_rows(sb.KDBClassifier(), rows, labels, [weight] * 300)
        by_rows(sb.KDBClassifier(), rows, labels, [weight, 1.0] * 150)
    assert [str(warning.message)[:21] for warning in caught if warning.category is not DataWarning] == [
        "weights count as rows"
    ]


@pytest.mark.parametrize("by_batch", [False, True])
def test_a_budget_warning_names_the_callers_line(by_batch):
    model, rows = sb.KDBClassifier(max_size=0.02), [{"id": f"v{i}"} for i in range(200)]
    with pytest.warns(sb.BudgetWarning) as caught:
        if by_batch:
            model.learn_many(as_frame(rows), pd.Series(LABELS[:200]))
        for x, y in zip(rows, LABELS, strict=False):
            model.learn_one(x, y)
    assert [warning.filename for warning in caught if warning.category is sb.BudgetWarning] == [__file__]


@pytest.mark.filterwarnings("ignore::streambnc.BudgetWarning")
def test_a_merge_under_a_tight_budget_is_exact_if_the_other_gave_nothing_up():
    rows, labels = unruly_stream(2500)
    first, second = (
        by_rows(sb.KDBClassifier(4, max_size=0.3), rows[part], labels[part])
        for part in (slice(2460), slice(2460, None))
    )
    assert first._summary().notices
    assert not second._summary().notices
    assert_same_model(
        first.merge(second), by_rows(sb.KDBClassifier(4, max_size=0.3), rows, labels), rows[::50]
    )


def test_the_next_save_removes_what_a_killed_one_left_but_not_a_live_ones(tmp_path):
    def pieces():
        yield b"slow"
        replace_atomically(tmp_path / "m", [b"quick"])

    (tmp_path / ".m.0123abcd.partial").write_bytes(b"killed")
    replace_atomically(tmp_path / "m", pieces())
    assert os.listdir(tmp_path) == ["m"]
    assert (tmp_path / "m").read_bytes() == b"slow"
