"""What a model makes of raw values."""

import json
import pickle
import random
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streambnc as sb
from streambnc import protocol
from streambnc.encoding.hidden import hidden
from streambnc.errors import DataWarning
from streambnc.sklearn import StreamBNCClassifier
from streambnc.values.column_types import ColumnTypes
from tests.cli.running import write_csv
from tests.streams import assert_same_model, by_rows

LEARN = "--target y --model nb --out m.sbnc --overwrite"
STORED = Path(__file__).parent.parent / "storage"


def shuffled(values):
    return random.Random(0).sample(list(values), len(values))


def accuracy(predictions, labels):
    return np.mean(np.asarray(predictions) == np.asarray(labels))


def predictions(result):
    return [row["prediction"] for row in result.rows]


def features(model):
    return {feature.name: feature for feature in protocol.summary_of(model).features}


def test_dates_that_a_command_learned_are_read_in_python(cli):
    days = [date(2020, 1, 1) + timedelta(n) for n in shuffled(range(1000))]
    rows = [{"day": str(day), "y": "ab"[day > date(2021, 5, 15)]} for day in days]
    write_csv("in.csv", rows)
    cli(f"learn in.csv {LEARN}")
    found = sb.load("m.sbnc").predict_many(pd.read_csv("in.csv")[["day"]]).tolist()
    assert found == predictions(cli("predict m.sbnc in.csv"))
    assert accuracy(found, [row["y"] for row in rows]) > 0.95


@pytest.mark.parametrize("kind", ["datetime64[D]", "datetime64[ns]", "timedelta64[s]", "timedelta64[ns]"])
def test_a_frames_times_are_ordered(kind):
    numbers = np.array(shuffled(range(2000)))
    X, y = pd.DataFrame({"t": (numbers * 10 ** (9 * ("ns" in kind))).astype(kind)}), numbers > 1000
    model = sb.NaiveBayesClassifier()
    model.learn_many(X[:1000], y[:1000])
    assert accuracy(model.predict_many(X[1000:]), y[1000:]) > 0.95
    assert accuracy([model.predict_one({"t": t}) for t in X["t"].to_numpy()[1000:]], y[1000:]) > 0.95


def test_a_frames_categories_stay_categories():
    codes = pd.Series(shuffled(list(range(40)) * 10))
    model = sb.NaiveBayesClassifier()
    model.learn_many(pd.DataFrame({"ward": codes.astype("category")}), codes % 2)
    assert [model.predict_one({"ward": code}) for code in range(40)] == [0, 1] * 20


@pytest.mark.parametrize("by_frame", [False, True])
def test_numbers_after_a_first_value_that_looks_like_a_code_are_ordered(by_frame):
    levels = shuffled(range(10, 400, 2))
    rows, labels = [{"level": x} for x in ["<5", *levels]], [False, *(x > 200 for x in levels)]
    model = sb.NaiveBayesClassifier()
    model.learn_many(pd.DataFrame(rows), labels) if by_frame else by_rows(model, rows, labels)
    assert features(model)["level"].categories == [hidden("level", "<5")]
    assert [model.predict_one({"level": x}) for x in (51, 351)] == [False, True]


def test_fit_settles_a_column_by_all_its_cells():
    days = [date(2024, 1, 2) + timedelta(n) for n in range(300)]
    X, y = pd.DataFrame({"day": [f"{day:%d/%m/%Y}" for day in days]}), [day.month > 5 for day in days]
    model = StreamBNCClassifier(sb.NaiveBayesClassifier()).fit(X, y).classifier_
    assert (features(model)["day"].categories, model.predict_one({"day": "2024-09-01"})) == ([], True)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("flags", ["", "--nominal shop"])
def test_large_ids_stay_exact(cli, suffix, flags):
    rows = [{"shop": 2**60 + n % 8, "y": "ab"[n % 2]} for n in range(400)]
    written = [*rows, {"shop": 1.5, "y": "a"}] if flags and suffix != "parquet" else rows
    if suffix == "csv":
        write_csv("in.csv", written)
    elif suffix == "jsonl":
        Path("in.jsonl").write_text("\n".join(map(json.dumps, written)))
    else:
        pq.write_table(pa.Table.from_pylist(written), "in.parquet")
    assert cli(f"learn in.{suffix} {LEARN} {flags} --json").json["rows"] == len(written)
    labels = [row["y"] for row in rows]
    assert predictions(cli(f"predict m.sbnc in.{suffix}"))[:400] == labels
    assert list(map(sb.load("m.sbnc").predict_one, rows)) == labels


@pytest.mark.parametrize("name", ["terminal_id", "customerId", "TERMINAL_ID", "zip"])
def test_whole_numbers_under_the_name_of_a_code_are_categories(cli, name):
    rows = [{name: code, "size": code, "y": "ab"[code % 2]} for code in shuffled(list(range(1, 61)) * 10)]
    write_csv("in.csv", rows)
    cli(f"learn in.csv {LEARN}")
    model = sb.load("m.sbnc")
    assert list(map(model.predict_one, rows)) == [row["y"] for row in rows]
    assert features(model)["size"].kind == "number"
    cli(f"learn in.csv {LEARN} --number {name}")
    assert features(sb.load("m.sbnc"))[name].kind == "number"


def test_narrow_floats_are_the_categories_that_they_print_as():
    doses, labels = [0.1, 0.2, 0.3, 0.7], [0, 1, 0, 1]
    model = sb.NaiveBayesClassifier(nominal_attributes=["dose"])
    model.learn_many(pd.DataFrame({"dose": np.float32(doses * 20)}), labels * 20)
    for kind in (float, np.float32, str):
        assert [model.predict_one({"dose": kind(dose)}) for dose in doses] == labels


def calendar_model(cli, offsets):
    times = [
        (f"2024-03-{day:02}T{hour:02}:30:00", "ab"[8 <= hour < 17])
        for day in range(1, 9)
        for hour in range(24)
    ]
    write_csv(
        "in.csv",
        [{"at": at + offsets[n * len(offsets) // len(times)], "y": y} for n, (at, y) in enumerate(times)],
    )
    write_csv("local.csv", [{"at": at} for at, _ in times])
    cli(f"learn in.csv {LEARN} --calendar at")
    return sb.load("m.sbnc"), [y for _, y in times]


def test_local_times_are_in_the_zone_that_was_learned(cli):
    model, labels = calendar_model(cli, ["-0400"])
    zoned = predictions(cli("predict m.sbnc in.csv"))
    assert accuracy(zoned, labels) > 0.9  # the hours share eight bins
    assert predictions(cli("predict m.sbnc local.csv")) == zoned
    frame = pd.read_csv("local.csv", parse_dates=["at"])
    assert (
        model.predict_many(frame).tolist() == list(map(model.predict_one, frame.to_dict("records"))) == zoned
    )


def test_a_local_time_is_in_doubt_after_several_zones(cli):
    model, _ = calendar_model(cli, ["-0500", "-0400"])
    assert "names no time zone" in cli("predict m.sbnc local.csv").err
    with pytest.warns(DataWarning, match="names no time zone"):
        for at in ("2024-03-01T10:00", pd.Timestamp("2024-03-01T10:00")):
            assert model.predict_proba_one({"at": at}) == model.predict_proba_one({})


@pytest.mark.parametrize("by_frame", [False, True])
@pytest.mark.parametrize(
    ("kind", "parameter", "value"),
    [
        (sb.NaiveBayesClassifier, "nominal_attributes", ["colr"]),
        (sb.NaiveBayesClassifier, "text_attributes", ["colr"]),
        (sb.TANClassifier, "root", "colr"),
        (sb.BayesianNetworkClassifier, "required_edges", [("class", "colr")]),
        (sb.BayesianNetworkClassifier, "forbidden_edges", [("colr", "size")]),
    ],
)
def test_a_misspelt_name_is_told_once(kind, parameter, value, by_frame):
    rows, model = [{"color": n % 3, "size": n % 5} for n in range(50)], kind(**{parameter: value})
    with pytest.warns(UserWarning, match=f"{parameter} names 'colr'.*did you mean 'color'") as caught:
        model.learn_many(pd.DataFrame(rows), [0, 1] * 25) if by_frame else by_rows(model, rows, [0, 1] * 25)
    assert len(caught) == 1


def test_a_command_tells_of_a_misspelt_name(cli):
    write_csv("in.csv", [{"color": n % 3, "y": n % 2} for n in range(50)])
    assert (
        "did you mean 'color'" in cli("learn in.csv --target y --model tan --set root=colr --out m.sbnc").err
    )


def test_a_run_reads_columns_as_the_model_that_it_starts_from(cli):
    model = sb.NaiveBayesClassifier()
    model.learn_many(pd.DataFrame({"day": ["31/01/2024", "30/06/2024"], "ward": ["A1", "7"]}), ["0", "1"])
    model.save("first.sbnc")
    write_csv("in.csv", [{"day": "01/02/2024", "ward": "7", "y": "1"}] * 3)
    assert cli("learn in.csv --target y --start-from first.sbnc --out m.sbnc --json").json["rows"] == 3
    model.learn_many(pd.DataFrame({"day": ["2024-02-01"] * 3, "ward": ["7"] * 3}), ["1"] * 3)
    assert_same_model(sb.load("m.sbnc"), model, [{"day": "2024-02-01", "ward": "7"}])


def test_a_refused_row_settles_nothing():
    model = sb.NaiveBayesClassifier(classes=["a", "b"])
    for learn in (
        lambda: model.learn_one({"x": "A1"}, "c"),
        lambda: model.learn_many(pd.DataFrame({"x": ["A1"]}), ["c"]),
    ):
        with pytest.raises(sb.DataError):
            learn()
    model.learn_one({"x": "1.5"}, "a")
    assert features(model)["x"].kind == "number"


CELLS = st.sampled_from(
    [
        None,
        "",
        "NA",
        "a",
        " a",
        "US",
        "A1",
        "007",
        "7",
        "1.5",
        "$2",
        "5%",
        "true",
        "2024-01-31",
        "31/01/2024",
        7,
        1.5,
        2**60,
    ]
)


@settings(max_examples=150, deadline=None)
@given(
    st.lists(CELLS, min_size=1, max_size=8), st.sampled_from(["x", "x_id"]), st.booleans(), st.integers(1, 8)
)
def test_a_column_is_read_alike_in_rows_and_in_frames_of_any_length(cells, name, is_nominal, size):
    rows, labels = [{name: cell} for cell in cells], [n % 2 for n in range(len(cells))]
    single, batched = (sb.NaiveBayesClassifier(nominal_attributes=[name] * is_nominal) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        by_rows(single, rows, labels)
        for start in range(0, len(rows), size):
            batched.learn_many(pd.DataFrame(rows[start:][:size], dtype=object), labels[start:][:size])
        assert_same_model(single, pickle.loads(pickle.dumps(batched)), rows)
        in_frame = single.predict_proba_many(pd.DataFrame(rows, dtype=object)).to_dict("records")
        assert in_frame == [pytest.approx(single.predict_proba_one(row)) for row in rows]


def test_whole_numbers_under_an_entitys_name_are_codes():
    codes, counts = (
        ["customer", "Card No", "userid", "account_number"],
        ["customers", "days_in_store", "items"],
    )
    model = sb.NaiveBayesClassifier()
    model.learn_one(dict.fromkeys(codes + counts, 17), "a")
    features = model._engine.current().schema.features
    assert {feature.name for feature in features if feature.codes} == set(codes)


def test_a_row_is_unlearned_as_it_was_read():
    rows = [{"day": f"2024-01-{n + 1:02}", "cost": f"${n % 3}", "shop_id": n % 4} for n in range(12)]
    model, fewer = (by_rows(sb.NaiveBayesClassifier(), rows * 2, [0, 1, 1] * 8) for _ in range(2))
    by_rows(model, rows[:2], [1, 1])
    model.unlearn_one(rows[0], 1)
    model.unlearn_many(pd.DataFrame(rows[1:2]), [1])
    for row in rows:
        assert model.predict_proba_one(row) == pytest.approx(fewer.predict_proba_one(row))


def test_a_model_that_a_release_learned_in_python_takes_values_as_they_come():
    model = sb.load(STORED / "format2/KDBClassifier.sbnc")
    assert {"1", "n/a"} <= set(features(model)["mixed"].categories)
    assert len({model.predict_proba_one({"mixed": value})["a"] for value in (1, "1", "n/a", None)}) == 4


@pytest.mark.parametrize("nominal", [(), ("n",)])
@pytest.mark.parametrize("odd", ["7", "007", "-0", "7\n8", "9" * 19])
def test_whole_numbers_in_text_are_read_in_bulk_as_one_by_one(nominal, odd):
    cells, types = ["12", "0", None, odd], ColumnTypes(nominal)
    types.read_row({"n": "3"}, changes := {})
    types.commit(changes)
    with warnings.catch_warnings(action="ignore"):
        column = types.read_frame(pd.DataFrame({"n": cells})).columns["n"]
        expected = [types.read_row({"n": cell}).get("n") for cell in cells]
    assert [None if gap else column.value(row) for row, gap in enumerate(column.gaps())] == expected
