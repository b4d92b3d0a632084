import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc.values.tables import TableReader
from tests.connectors.values.reading import normalise_table

NOON = datetime(2024, 1, 31, 12, 0, 0, 250000, tzinfo=UTC)


def read(column, **options):
    return normalise_table(pa.table({"x": column}), ReadOptions(**options))["x"].to_pylist()


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        (pa.array([True]), "TRUE", True),
        (pa.array([Decimal("1234567.891")]), "1234567.891", 1234567.891),
        (pa.array([Decimal(2**60 + 1)]), str(2**60 + 1), str(2**60 + 1)),
        (pa.array([0.1], pa.float32()), "0.1", 0.1),
        (pa.array([date(1970, 1, 3)]), "1970/01/03", 172800),
        (pa.array([NOON], pa.timestamp("ns")), "2024-01-31 12:00:00.25", NOON.timestamp()),
        (
            pa.array([NOON], pa.timestamp("ms", "Asia/Tokyo")),
            "2024-01-31T21:00:00.250+09:00",
            NOON.timestamp(),
        ),
        (pa.array([timedelta(minutes=1.5)]), "90", 90),
        (pa.array([time(9, 30)]), "09:30:00", 34200),
        (pa.array([b"abc"]), "abc", "abc"),
        (pa.array([b"\xff\x00"]), "ff00", "ff00"),
        (pa.array([" a "], pa.string_view()), "a", "a"),
        (pa.array([5]).dictionary_encode(), "5", 5),
    ],
    ids=str,
)
def test_each_type_reads_like_its_text(column, text, value):
    assert read(column) == read([text]) == [value]
    assert isinstance(read(column)[0], bool) == isinstance(value, bool)


def test_float32_reads_as_it_prints():
    random = np.random.default_rng(0)
    values = (random.normal(size=5000) * 10.0 ** random.integers(-9, 6, 5000)).astype(np.float32)
    assert read(values) == [float(str(value)) for value in values]


def test_times_with_and_without_zones_mix():
    assert read(["1970-01-01T01:00:00+01:00", "1970-01-01 00:01", "1970-01-02"]) == [0, -3540, 82800]
    assert read(["1970-01-01 00:01", "1970-01-01T01:00:00+01:00", "1970-01-02"]) == [60, 0, 86400]


def test_other_dates_are_not_guessed():
    assert read(["01/02/2024"]) == ["01/02/2024"]
    with pytest.raises(DataError, match="is not an ISO date"):
        read(["01/02/2024"], column_types={"x": "number"})


def test_dates_that_are_categories_stay_dates():
    assert read([date(2024, 1, 31)], target="x") == read(["2024-01-31"], nominal=["x"]) == ["2024-01-31"]


def test_nan_is_missing_and_infinity_is_a_number():
    assert read([1.0, math.nan, math.inf]) == read(["1", "NaN", "Infinity"]) == [1, None, math.inf]


@pytest.mark.parametrize(
    ("column", "kind", "values"),
    [
        ([1.0, 2.5, None], "text", ["1", "2.5", None]),
        ([True, False], "text", ["true", "false"]),
        ([True, False], "number", [1, 0]),
        (["007", "1970-01-02", "true"], "number", [7, 86400, 1]),
        ([1, 0], "boolean", [True, False]),
        (["Yes", "f"], "boolean", [True, False]),
    ],
)
def test_a_models_types_convert(column, kind, values):
    assert read(column, column_types={"x": kind}) == values


def test_a_word_among_grades_is_a_category_but_among_measurements_a_slip():
    assert read(["2", "3", "5more"] * 10)[:3] == ["2", "3", "5more"]
    measurements = [*map(str, range(60)), "ca. 5", "?", "#DIV/0!"]
    with pytest.raises(DataError, match=r"row 61: 'ca\. 5' in column 'x' is not a number"):
        read(measurements)
    assert read(measurements, nominal=["x"])[-3:] == ["ca. 5", None, None]


def test_values_that_no_row_holds_do_not_set_the_type():
    assert read(pa.DictionaryArray.from_arrays([0, 0, 0], ["5", "word", "007"])) == [5, 5, 5]


def test_nested_columns_are_flattened():
    table = pa.table(
        {
            "user": [{"age": 30, "tags": ["a", "b"]}, None],
            "counts": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
            "blob": [[1] * 30_000, None],
        }
    )
    rows = normalise_table(table, ReadOptions(ignore=["blob"])).to_pylist()
    assert rows[0] == {"user.age": 30, "user.tags.0": "a", "user.tags.1": "b", "counts.k": 1}
    assert set(rows[1].values()) == {None}
    with pytest.raises(DataError, match="'blob' has more than 20,000 parts"):
        normalise_table(table)


def test_rows_with_no_values_are_still_rows():
    assert normalise_table(pa.table({"x": [None, None]})).num_rows == 2


def test_one_readers_types_make_another_agree():
    reader = TableReader()
    reader.read(pa.table({"x": ["007"], "day": [date(2024, 1, 1)], "empty": [None]}))
    assert reader.column_types == {"x": "text", "day": "number"}
    assert read(["12"], column_types=reader.column_types) == ["12"]


@pytest.mark.parametrize(
    "options",
    [
        {"format": "xls"},
        {"dates": "myd"},
        {"delimiter": "::"},
        {"quote": "''"},
        {"decimal": ";"},
        {"encoding": "hex"},
        {"skip_lines": -1},
    ],
    ids=str,
)
def test_bad_options_name_their_flag(options):
    with pytest.raises(DataError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)
