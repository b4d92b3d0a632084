import pickle
import random
import warnings

import pandas as pd
import pytest
from river import stream

import streambnc as sb
from streambnc.errors import DataWarning

DRAW = random.Random(0)


def warnings_of(rows, how, **settings):
    model, labels = sb.NaiveBayesClassifier(**settings), [index % 2 for index in range(len(rows))]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if how == "frame":
            model.learn_many(pd.DataFrame(rows), pd.Series(labels))
        for x, y in zip(rows, labels, strict=True) if how == "rows" else ():
            model.learn_one(x, y)
    assert all((each.category, each.filename) == (DataWarning, __file__) for each in caught)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("how", ["rows", "frame"])
@pytest.mark.parametrize("n_rows", [14, 3000])
def test_an_id_among_the_numerals_of_rivers_reader_is_named_once(tmp_path, how, n_rows):
    lines = [f"u{index},{DRAW.gauss(0, 1):.3f},{index % 3}" for index in range(n_rows)]
    (tmp_path / "rows.csv").write_text("\n".join(["id,heat,grade", *lines]))
    rows = [x for x, _ in stream.iter_csv(tmp_path / "rows.csv")]
    [an_id] = warnings_of(rows, how)
    assert "'id' looks like an id" in an_id
    assert warnings_of(rows, how, nominal_attributes=["heat"]) == [an_id]


@pytest.mark.parametrize("how", ["rows", "frame"])
@pytest.mark.parametrize("value", [int, "u{}".format], ids=["counter", "text"])
def test_an_id_of_any_name(how, value):
    [warning] = warnings_of([{"x": value(index)} for index in range(200)], how)
    assert "'x' looks like an id" in warning


@pytest.mark.parametrize("how", ["rows", "frame"])
def test_customers_are_given_time_to_come_back(how):
    assert warnings_of([{"customer_id": index % 400} for index in range(700)], how) == []
    [warning] = warnings_of([{"order_id": index} for index in range(700)], how)
    assert "'order_id' looks like an id" in warning


@pytest.mark.parametrize("how", ["rows", "frame"])
def test_ordinary_columns_pass(how):
    rows = [
        {
            "heat": DRAW.random(),
            "income": DRAW.randrange(10**7),
            "zip": f"{DRAW.randrange(90):05}",
            "note": None,
        }
        for _ in range(1000)
    ]
    assert warnings_of(rows, how) == []


@pytest.mark.parametrize("method", ["predict_many", "predict_proba_many"])
def test_a_frame_with_no_known_column(method):
    model = sb.NaiveBayesClassifier()
    model.learn_one({"size": 1, "colour": "red"}, "a")
    predict = getattr(pickle.loads(pickle.dumps(model)), method)
    with pytest.warns(DataWarning, match="the model knows 'colour', 'size', and the frame has 'Size'"):
        predict(pd.DataFrame({"Size": [1]}))
    with warnings.catch_warnings(action="error"):
        assert len(predict(pd.DataFrame({"size": [1], "other": [2]}))) == 1
