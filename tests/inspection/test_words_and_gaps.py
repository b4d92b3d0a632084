"""Reasons, rankings, queries and exports of models that read words, sparse keys and absence."""

import math
import random
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import streambnc as sb
from streambnc import protocol
from streambnc.engine import score_cells, without
from streambnc.export import ExportError, query
from streambnc.inspection.trials import folded_rows
from tests.export.cases import ask, near
from tests.streams import as_frame, build, by_rows

KINDS = [sb.AdaptiveKDBClassifier, sb.KDBClassifier, sb.AnDEClassifier, sb.RandomKDBClassifier]
FILLERS = [f"w{i}" for i in range(30)]


def mail(n_rows=600):
    """`winner` and a missing `sender` speak for spam, and `lunch` against it. `footer` says nothing."""
    draw, rows, labels = random.Random(0), [], []
    for _ in range(n_rows):
        is_spam = draw.random() < 0.3
        telling = ["winner" if is_spam == (draw.random() < 0.9) else "lunch"] * (draw.random() < 0.7)
        row = {"subject": " ".join(telling + draw.sample(FILLERS, 3)), "footer": draw.choice(FILLERS)}
        row["links"] = draw.randrange(2) + is_spam * draw.randrange(2)
        rows.append(row | ({} if draw.random() < 0.1 + 0.5 * is_spam else {"sender": draw.choice("xy")}))
        labels.append("spam" if is_spam else "ham")
    return rows, labels


def bags(n_rows=600):
    draw = random.Random(0)
    labels = draw.choices("ab", k=n_rows)
    return [
        dict.fromkeys([*draw.sample(range(10, 300), 4), draw.randrange(4) + 3 * (y == "a")], 1)
        for y in labels
    ], labels


@cache
def reader(kind=sb.AdaptiveKDBClassifier):
    return by_rows(build(kind, text_attributes=["subject", "footer"], missing="informative"), *mail())


@cache
def bagger():
    return by_rows(build(sb.AdaptiveKDBClassifier), *bags())


def assert_adds_up(model, row):
    why, chances = model.explain_one(row), model.predict_proba_one(row)
    log_odds = math.log(chances[why.prediction] / chances[why.against])
    assert why.base + sum(reason.log_odds for reason in why.reasons) == pytest.approx(log_odds, abs=1e-9)
    return why


texts = st.none() | st.lists(st.sampled_from(["winner", "lunch", "new", *FILLERS]), max_size=40).map(" ".join)


@pytest.mark.parametrize("kind", KINDS)
@given(subject=texts, footer=texts, sender=st.sampled_from([None, "x", "unseen"]))
def test_reasons_add_up_and_words_to_their_columns(kind, subject, footer, sender):
    why = assert_adds_up(reader(kind), {"subject": subject, "footer": footer, "sender": sender, "links": 1})
    assert abs(why.base) == pytest.approx(math.log(0.7 / 0.3), abs=0.35)
    for name, _, log_odds in why.reasons:
        if name in ("subject", "footer"):
            assert sum(w.log_odds for w in why.words if w.feature == name) == pytest.approx(
                log_odds, abs=1e-9
            )


def test_a_words_reason_is_its_own_log_ratio_and_is_named():
    model, row = reader(sb.KDBClassifier), {"subject": "Winner! w1", "links": 1}
    why, (with_it, without_it) = (
        model.explain_one(row),
        map(model.predict_proba_one, [row, row | {"subject": "w1"}]),
    )
    ratio = with_it["spam"] / with_it["ham"] * without_it["ham"] / without_it["spam"]
    assert why.words[0] == ("subject", "winner", pytest.approx(math.log(ratio)))
    assert all(text in str(why) for text in ("subject has 'winner'", "sender is missing"))
    assert float(model.debug_one(row).split()[-1]) == pytest.approx(
        math.log(with_it["spam"] / with_it["ham"]), abs=1e-3
    )


def test_a_frame_gets_the_reasons_of_its_rows():
    rows = [*mail(10)[0], {"subject": " ".join(FILLERS)}]
    expected = [{name: size for name, _, size in reader().explain_one(row).reasons} for row in rows]
    pd.testing.assert_frame_equal(reader().explain_many(as_frame(rows)), as_frame(expected), check_like=True)


def test_each_key_of_a_sparse_row_has_its_reason(monkeypatch):
    model, rows = bagger(), bags(20)[0]
    assert protocol.engine_of(model).current().schema.is_sparse
    expected = np.zeros((20, 300))
    for i, row in enumerate(rows):
        for key, _, size in assert_adds_up(model, row).reasons:
            expected[i, key] = size
    X = as_frame(rows)
    matrix = sparse.csr_array(X.reindex(columns=range(300)).fillna(0).to_numpy())
    np.testing.assert_allclose(model.explain_many(matrix).toarray(), expected, atol=1e-9)
    frame = model.explain_many(X)
    np.testing.assert_allclose(frame, expected[:, frame.columns], atol=1e-9)
    monkeypatch.setattr("streambnc.inspection.reasons._MOST_KEYS", 5)
    frame = model.explain_many(X)
    assert frame.columns[-1] == "(other keys)"
    np.testing.assert_allclose(frame.sum(axis=1), expected.sum(axis=1), atol=1e-9)


def test_an_arrays_reasons_lie_where_its_values_do():
    X, model = np.array([[np.nan, 0], [0, 1], [1, 0], [1, 1]]), sb.NaiveBayesClassifier()
    model.learn_many(X, np.array([0, 1, 0, 1]))
    expected = {name: size for name, _, size in model.explain_one({0: 1, 1: 1}).reasons}
    assert dict(enumerate(model.explain_many(X)[3])) == expected


def test_text_is_ranked_and_drawn_with_the_features(tmp_path):
    worths = {worth.names[0]: worth for worth in protocol.overview_of(reader()).features}
    assert (next(iter(worths)), worths["sender"].is_clear, worths["footer"].is_clear) == (
        "subject",
        True,
        False,
    )
    svg = reader().draw()._repr_svg_()
    assert all(text in svg for text in ("subject (telling words)", ">winner<", ">lunch<", ">(missing)<"))
    reader().save(tmp_path / "m.sbnc", replay=False)
    assert protocol.overview_of(sb.load(tmp_path / "m.sbnc")).effects[0].values[:2] == ["lunch", "winner"]


def test_words_that_are_left_out_might_never_have_been_learned():
    rows, labels = mail(200)
    X, y = as_frame(rows)[["subject"]], pd.Series(labels)
    model, fresh = (sb.NaiveBayesClassifier(text_attributes=["subject"]) for _ in range(2))
    model.learn_many(X, y)
    state = protocol.engine_of(model).snapshot()
    cells, folds = folded_rows(state)
    fresh.learn_many(X[folds != 1], y[folds != 1])
    np.testing.assert_allclose(
        score_cells(without(state, cells[:, folds == 1]), cells), fresh.predict_proba_many(X)
    )


def test_a_query_takes_words_and_tells_missing_from_not_given():
    rows = as_frame(mail()[0]).assign(spam=[label == "spam" for label in mail()[1]])
    for evidence, matching in [
        ({"subject": "winner"}, rows.subject.str.contains("winner")),
        ({"subject": "lunch", "sender": None}, rows.subject.str.contains("lunch") & rows.sender.isna()),
        ({"sender": None}, rows.sender.isna()),
        ({}, rows.links >= 0),
    ]:
        for kind in KINDS[:2]:
            answer = query(reader(kind), "class", evidence)
            assert (answer.rows, answer.given) == (matching.sum(), evidence)
            assert answer["spam"] == pytest.approx(rows.spam[matching].mean(), abs=answer.rows**-0.5)
    assert query(reader(), "sender")["(missing)"] == pytest.approx(rows.sender.isna().mean(), abs=0.01)
    assert query(bagger(), "class", {250: 1}).rows == sum(250 in row for row in bags()[0])
    with pytest.raises(ExportError, match="given but not asked about"):
        query(reader(), "subject")


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_and_a_query_of_a_whole_row_give_the_prediction(kind):
    model = reader(kind)
    network = model.to_pgmpy()
    for row in [{"subject": "winner w3 w4 w5 new", "footer": "w1", "links": 1}, {"links": 0, "sender": "x"}]:
        # The adaptive model rounds the sum over a row's words to single precision.
        answer = ask(network, "class", model.to_evidence(row))
        assert answer == pytest.approx(model.predict_proba_one(row), rel=0, abs=1e-6)
        whole = dict.fromkeys(["subject", "footer", "sender"]) | row
        assert query(model, "class", whole) == near(model.predict_proba_one(row))
    with pytest.raises(ExportError, match="nodes of words"):
        model.to_pgmpy(max_size=0.1)


def test_a_query_of_words_is_pgmpys_on_the_plain_network():
    model, row = reader(), {"subject": "winner w2", "sender": "x"}
    expected = ask(model.to_pgmpy(plain=True), "links", model.to_evidence(row, plain=True))
    assert query(model, "links", row, plain=True) == near(expected)
