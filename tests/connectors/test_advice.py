import numpy as np
import pyarrow as pa
import pytest

from streambnc.values.advice import Advisor, Span

N = 200
RANDOM = np.random.default_rng(0)
LABELS = ["a", "b"] * (N // 2)


def about_feature(values, name="x"):
    return Advisor().check_training(pa.table({name: values, "y": LABELS}), "y")


@pytest.mark.parametrize(
    ("name", "values", "finding"),
    [
        ("x", np.arange(N), "like an id"),
        ("x", RANDOM.permutation(N), "like an id"),
        ("order_no", RANDOM.integers(0, 10**8, N), "like an id"),
        ("x", [f"u{i}" for i in range(N)], "like an id"),
        ("x", 1.7e9 + np.arange(N) * 0.5, "--calendar 'x'"),
        ("x", ["red", "blue", "Red", "red"] * (N // 4), "differ only in letter case"),
        ("date", np.arange(N) // 48 / 1000, "like a timestamp"),
        ("created_at", RANDOM.integers(1.6e12, 1.7e12, N), "like a timestamp"),
        ("x", [f"{1 + i % 28}/01/2024" for i in range(N)], "like a date or timestamp"),
        ("x", ["unknown" if i % 3 else str(i) for i in range(N)], "because of 'unknown'"),
        ("x", [f"{'$€'[i % 2]}{i % 50}.50" for i in range(N)], "looks numeric"),
        ("x", [f"{i % 50} kg" for i in range(N)], "looks numeric"),
        ("x", [f"{i % 50:03}" for i in range(N)], "--number 'x'"),
    ],
)
def test_suspicious_features(name, values, finding):
    [warning] = about_feature(values, name)
    assert repr(name) in warning
    assert finding in warning


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.normal(size=N),
        np.sort(RANDOM.normal(size=N)),
        RANDOM.integers(0, 10**6, N),
        np.sort(RANDOM.integers(0, 9, N)),
        np.sort(np.random.default_rng(0).integers(0, 8000, (N // 5, 5))).ravel(),  # flights, by airline
        RANDOM.choice(["2", "3", "5more"], N),
        [True, None] * (N // 2),
    ],
)
def test_ordinary_features_pass(values):
    assert about_feature(values) == []


@pytest.mark.parametrize(
    ("values", "finding"),
    [
        ([f"{1 + i % 12:02}/01/2024" for i in range(14)], "--dates"),
        (["red", "Red"] * 7, "letter case"),
        ([f"{i} kg" for i in range(14)], "looks numeric"),
        ([*map(str, range(12)), "none", "none"], "because of 'none'"),
        (list(range(14)), "like an id"),
        (list(range(45300, 45314)), "serial dates"),
        ([1.7e9 + 7 * i for i in range(14)], "--calendar"),
    ],
)
def test_a_small_table_is_warned_like_a_large_one(values, finding):
    [warning] = Advisor().check_training(pa.table({"x": values, "y": LABELS[:14]}), "y")
    assert finding in warning


def test_a_category_that_is_respelled_late_is_noticed():
    advisor = Advisor()
    tables = [pa.table({"x": [value] * 3000, "y": ["a"] * 3000}) for value in ("red", "blue", "RED")]
    assert [len(advisor.check_training(table, "y")) for table in tables] == [0, 0, 1]


@pytest.mark.parametrize("n_days", [1, 3])
@pytest.mark.parametrize("name", ["dep_time", "Time"])
def test_times_of_day_are_no_timestamps(name, n_days):
    minutes = np.sort(RANDOM.integers(300, 1440, (n_days, 600))).ravel()
    for values in (minutes // 60 * 100 + minutes % 60, minutes, minutes / 60):
        assert Advisor().check_training(pa.table({name: values, "y": ["a"] * len(values)}), "y") == []


@pytest.mark.parametrize(
    ("values", "span", "findings"),
    [
        ([45322], Span(1.6e9, 1.7e9), ["serial numbers"]),
        ([1.9e9] * 9, Span(1.6e9, 1.7e9), []),
        ([0.12] * 9, Span(5, 90), ["another unit"]),
        ([9000] * 9, Span(5, 90), ["another unit"]),
        ([9000], Span(5, 90), []),
    ],
)
def test_numbers_on_another_scale_than_the_model_learned(values, span, findings):
    warnings = Advisor().check_predicting(pa.table({"x": values}), {"x": span})
    assert all(finding in warning for finding, warning in zip(findings, warnings, strict=True))


def test_a_continuous_target():
    [warning] = Advisor().check_training(pa.table({"y": RANDOM.normal(size=N)}), "y")
    assert "looks continuous" in warning
    assert Advisor().check_training(pa.table({"y": RANDOM.integers(0, 26, N) * 1.0}), "y") == []


def test_labels_that_differ_in_case_are_noticed_at_any_row_and_once():
    advisor = Advisor()
    batches = [pa.array([label] * 3000).dictionary_encode() for label in ("yes", "no", "Yes", "YES")]
    warnings = [advisor.check_training(pa.table({"y": batch}), "y") for batch in batches]
    assert list(map(len, warnings)) == [0, 0, 1, 0]
    assert "'yes' and 'Yes' differ only in letter case" in warnings[2][0]


def test_a_slow_stream_is_warned_once():
    advisor, table = Advisor(), pa.table({"x": np.arange(N), "y": LABELS})
    assert sum(len(advisor.check_training(table.slice(row, 1), "y")) for row in range(N)) == 1


def test_rows_to_predict_that_share_little_with_the_model():
    known = {"size": None, "colour": {"red", "blue"}, "shape": {"round"}}
    fitting = pa.table({"size": [1.0] * 30, "colour": ["red", "red", "teal"] * 10, "shape": ["round"] * 30})
    assert Advisor().check_predicting(fitting, known) == []

    advisor, other = Advisor(), pa.table({"sise": [1.0] * 30, "colour": ["RED"] * 30})
    columns, values = advisor.check_predicting(other, known)
    assert "1 of the model's 3 columns; missing: 'size', 'shape'; not in the model: 'sise'" in columns
    assert "column 'colour'" in values
    assert "'RED'" in values
    assert advisor.check_predicting(other, known) == []


def test_new_values_that_are_rare_are_not_quoted():
    table = pa.table({"owner": [f"Jane Doe {letter}" for letter in "abcdef"]})
    [warning] = Advisor().check_predicting(table, {"owner": {"the firm"}})
    assert "'the firm'" in warning and "Jane" not in warning
