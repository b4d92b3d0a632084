"""Other ways to write one category or one duration."""

from datetime import time, timedelta

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambnc as sb
from streambnc import protocol
from streambnc.storage import format2
from streambnc.values import numbers
from streambnc.values.options import ReadOptions
from streambnc.values.reading import Reading, from_stored, read, tidy
from streambnc.values.sources import as_learned
from streambnc.values.tables import TableReader

FORMS = ["New York", "New\u00a0York", "\uff2e\uff45\uff57\u3000York"]


def through_a_source(model, cells):
    return TableReader(as_learned(model, ReadOptions())).read(pa.table({"x": cells}))[0]


def answers(model, cells):
    frames = pd.DataFrame({"x": cells}), through_a_source(model, cells)
    for _ in range(2):  # the second time, on the row path
        yield [model.predict_one({"x": cell}) for cell in cells]
    yield from (pa.array(model.predict_many(frame)).to_pylist() for frame in frames)


@pytest.mark.parametrize("learned", FORMS)
def test_every_form_is_the_same_category(learned):
    model = sb.NaiveBayesClassifier()
    for cell, label in [("Rome", "a")] * 9 + [(learned, "b")] * 5:
        model.learn_one({"x": cell}, label)
    assert set(protocol.summary_of(model).features[0].categories) == {"Rome", "New York"}
    assert list(answers(model, FORMS)) == [["b"] * 3] * 4


@pytest.mark.parametrize("text", ["2²", "1½", "\u0645\u06cc\u200c\u0631\u0648\u0645", "👩\u200d💻"])
def test_joiners_and_small_digits_stay(text):
    assert read(Reading("number", is_mixed=True), text)[0] == text


@given(st.text())
def test_tidying_twice_changes_nothing(text):
    assert tidy(tidy(text)) == tidy(text)


@pytest.mark.parametrize(
    "run", [{}, {"position": {"values": {"columns": [["x", "text", False, False, False]]}}}]
)
def test_a_released_model_finds_its_categories(run):
    saved = {"metadata": {"run": run}, "parameters": {}, "engine": {"schema": {"features": [{"name": "x"}]}}}
    model, cells = sb.NaiveBayesClassifier(), [*FORMS, "#DIV/0!"]
    protocol.columns_of(model).commit(from_stored(format2._column_types(saved)))
    for cell, label in [*zip(cells, "abcd", strict=True)] * 5:
        model.learn_one({"x": cell}, label)
    assert list(answers(model, cells)) == [list("abcd")] * 4


@given(st.timedeltas(timedelta(days=-999), timedelta(days=999)))
def test_durations_as_python_and_pandas_write_them(span):
    for text in (
        str(span),
        str(pd.Timedelta(span)),
        "-" * (span.days < 0) + pd.Timedelta(abs(span)).isoformat(),
    ):
        assert numbers.parse(text).with_point == pytest.approx(span.total_seconds(), abs=1e-6)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1h 30m", 5400), ("90 min", 5400), ("27:00:00", 97_200), ("250ms", 0.25), ("2 Weeks", 1_209_600)]
    + [(text, None) for text in ("5m", "3D", "1:30", "P1M", "P", "PT", "1:75:00")],
)
def test_other_durations(text, seconds):
    assert (found.with_point if (found := numbers.parse(text)) else None) == seconds


@pytest.mark.parametrize(
    "form", [lambda n: timedelta(minutes=n), lambda n: time(*divmod(n, 60)), "{} min".format]
)
def test_durations_are_ordered_whichever_way_they_come(form):
    model = sb.NaiveBayesClassifier()
    for n in range(300):
        model.learn_one({"x": form(minutes := n * 77 % 300)}, "long" if minutes > 150 else "short")
    assert list(answers(model, ["0:20:30", "PT4H30M10S"])) == [["short", "long"]] * 4


def test_one_clock_among_numbers_is_a_slip():
    table, faults = TableReader().read(pa.table({"x": [*map(str, range(20)), "1:00:00"]}))
    assert (len(table), [fault.row for fault in faults]) == (20, [20])
