"""A kernel reads a known dict through Python's C functions, where a slip would leak or crash."""

import collections
import decimal
import enum
import fractions
import gc
import math
import sys
import types
from functools import partial

import numpy as np
import pytest

import streambnc as sb
from streambnc.encoding.schema import Schema
from streambnc.encoding.words import split

KINDS = [sb.KDBClassifier, lambda: sb.AdaptiveKDBClassifier(seed=0)]
Sky = enum.Enum("Sky", "GREY BLUE")


def trained(kind, labels=("rain", "dry"), skies=("grey", "blue")):
    """Past the first rows, whose values are kept to be warned about."""
    model, random = kind(), np.random.default_rng(0)
    for i in random.integers(0, 2, 700).tolist():
        x = {"sky": skies[i], "wind": 10 * i + 20 * random.random()}
        model.predict_proba_one(x)
        model.learn_one(x, labels[i])
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_no_reference_is_kept_or_lost(kind):
    model = trained(kind)
    # Equal to what the model holds, but objects of their own.
    sky, label, wind, odd = "".join(["gr", "ey"]), "".join(["ra", "in"]), float("12.5"), "".join(["o", "dd"])
    rows = [{"sky": sky, "wind": wind}, {"wind": wind}, {"sky": odd, "wind": wind}, {"sky": sky, "wind": odd}]

    def counts_after(n_rounds):
        for _ in range(n_rounds):
            model.learn_one(rows[0], label)
            for x in rows:
                model.predict_proba_one(x)
        gc.collect()
        return [sys.getrefcount(each) for each in (sky, label, wind, odd, *rows)]

    assert counts_after(1) == counts_after(50)


def test_predicting_leaves_no_objects_behind():
    model = trained(sb.KDBClassifier)

    def n_blocks(n_rounds):
        for _ in range(n_rounds):
            model.predict_proba_one({"sky": "grey", "wind": 3.5})
            model.predict_proba_one({"sky": "pink", "wind": 3.5})
            model.predict_proba_one({"sky": "grey"})
        gc.collect()
        return sys.getallocatedblocks()

    before = n_blocks(100)
    assert n_blocks(5000) - before < 1000


@pytest.mark.parametrize("kind", KINDS)
def test_an_answer_is_the_callers_own(kind):
    model, x = trained(kind), {"sky": "grey", "wind": 3.5}
    first = model.predict_proba_one(x)
    expected = dict(first)
    first.clear()
    assert model.predict_proba_one(x) == expected
    assert sum(expected.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "wind", [12, np.int8(12), np.float32(12), decimal.Decimal(12), fractions.Fraction(12)]
)
@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict, types.MappingProxyType])
def test_any_number_in_any_mapping_is_read_alike(wind, mapping):
    ours, theirs = trained(sb.KDBClassifier), trained(sb.KDBClassifier)
    x = mapping({"wind": wind, "sky": np.str_("blue")})
    ours.learn_one(x, "rain")
    theirs.learn_one({"sky": "blue", "wind": 12.0}, "rain")
    assert ours.predict_proba_one(x) == theirs.predict_proba_one({"sky": "blue", "wind": 12.0})


def test_minus_one_is_a_number_and_no_failure():
    model = sb.NaiveBayesClassifier()
    for _ in range(50):
        model.learn_one({"sign": -1}, -1)
        model.learn_one({"sign": 1.0}, 1)
    assert [model.predict_one({"sign": sign}) for sign in (-1, -1.0, 1)] == [-1, -1, 1]


def test_members_of_an_enum_are_categories_and_classes():
    model, plain = trained(sb.KDBClassifier, list(Sky), list(Sky)), trained(sb.KDBClassifier)
    answer, expected = (
        model.predict_proba_one({"sky": Sky.GREY, "wind": 15.0}),
        plain.predict_proba_one({"sky": "grey", "wind": 15.0}),
    )
    assert answer == pytest.approx({Sky.GREY: expected["rain"], Sky.BLUE: expected["dry"]})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_exception_from_a_value_comes_through_and_changes_nothing(kind, error):
    class Failing(str):
        def __hash__(self):
            raise error

    model, twin, x = trained(kind), trained(kind), {"sky": "grey", "wind": 3.5}
    with pytest.raises(error):
        model.learn_one({"sky": Failing("grey"), "wind": 3.5}, "rain")
    with pytest.raises(error):
        model.learn_one(x, Failing("rain"))
    with pytest.raises(error):
        model.predict_proba_one({"sky": Failing("grey"), "wind": 3.5})
    assert model.predict_proba_one(x) == twin.predict_proba_one(x)


def test_the_model_may_change_while_a_row_is_read():
    """As it would if another thread ran just then."""
    model, twin, pending = trained(sb.KDBClassifier), trained(sb.KDBClassifier), [{"sky": "red", "dew": 1}]

    class Meddling(str):
        def __hash__(self):
            while pending:
                model.learn_one(pending.pop(), "snow")
                gc.collect()
            return str.__hash__(self)

    twin.learn_one(pending[0], "snow")
    twin.learn_one({"sky": "grey", "wind": 3.5}, "rain")
    model.predict_proba_one({"sky": "grey", "wind": 3.5})
    model.learn_one({"sky": Meddling("grey"), "wind": 3.5}, "rain")
    assert model.predict_proba_one({"sky": "grey", "dew": 1}) == twin.predict_proba_one(
        {"sky": "grey", "dew": 1}
    )


def rows_with_gaps(n_rows):
    """Each spelling of a gap, among categories, numbers, numbers as text, and words."""
    random, absent = np.random.default_rng(0), object()
    spellings = [absent, None, math.nan, np.float32("nan")]
    for _ in range(n_rows):
        label = int(random.integers(2))
        x = {
            "sky": ["grey", "blue", "red"][label + random.integers(2)],
            "wind": float(10 * label + 20 * random.random()),
            "floor": str(label + random.integers(3)),
            "note": " ".join(f"w{word}" for word in random.integers(5 * label, 30, 4)),
        }
        gaps = {name: spellings[random.integers(4)] for name in x if random.random() < 0.2}
        yield {name: value for name, value in (x | gaps).items() if value is not absent}, label


@pytest.mark.parametrize("kind", [sb.KDBClassifier, partial(sb.AdaptiveKDBClassifier, seed=0)])
@pytest.mark.parametrize("missing", ["skip", "informative"])
@pytest.mark.parametrize("text", [None, ["note"]])
def test_gaps_and_text_are_read_by_the_kernel_as_by_python(kind, missing, text, monkeypatch):
    """The kernel reads nothing but a plain dict."""
    ours, theirs = (kind(missing=missing, text_attributes=text) for _ in range(2))
    rows = [({k: v for k, v in x.items() if text or k != "note"}, y) for x, y in rows_with_gaps(400)]
    for x, y in rows:
        assert ours.predict_proba_one(x) == theirs.predict_proba_one(collections.OrderedDict(x))
        ours.learn_one(x, y)
        theirs.learn_one(collections.OrderedDict(x), y)

    slow, row_cells = [], Schema.row_cells
    monkeypatch.setattr(
        Schema, "row_cells", lambda *args, **kwargs: slow.append(1) or row_cells(*args, **kwargs)
    )
    for x, y in rows[:100]:
        ours.predict_proba_one(x)
        ours.learn_one(x, y)
    assert len(slow) < 30  # for NumPy's NaN among categories


@pytest.mark.parametrize("kind", [sb.KDBClassifier, partial(sb.AdaptiveKDBClassifier, seed=0)])
def test_new_words_and_repeated_texts_take_the_fast_path_to_the_same_model(kind, monkeypatch):
    ours, theirs = (kind(text_attributes=["title", "body"]) for _ in range(2))
    random, slow, row_cells = np.random.default_rng(0), [], Schema.row_cells
    monkeypatch.setattr(Schema, "row_cells", lambda *a, **k: slow.append(a[0]) or row_cells(*a, **k))
    for i in range(120):
        words = random.choice(["Café", "cafe\u0301", "don't", "RED,", "red", "n/a", "a_1"], 3)
        x = {"odd": "ny"[i % 2], "title": str(words[0]), "body": f"new{i} {' '.join(words)}"}
        for _ in range(2):  # the second time, its words are known
            assert ours.predict_proba_one(x) == theirs.predict_proba_one(collections.OrderedDict(x))
            ours.learn_one(x, i % 3)
            theirs.learn_one(collections.OrderedDict(x), i % 3)
    assert ours._engine.state.schema.words.codes == theirs._engine.state.schema.words.codes
    assert len(slow) < 2 * 240 + 60  # nearly all are theirs


def test_ascii_text_is_split_like_any_other():
    for character in map(chr, range(128)):
        text = f"Ab{character}c9 {character}ab{character}"
        assert (*split(text), "é") == split(f"{text} é")
