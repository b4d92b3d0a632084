import os

from hypothesis import given, settings
from hypothesis import strategies as st

from streambnc.values.limits import MAX_COLUMNS, MAX_NESTING
from streambnc.values.options import ReadOptions
from tests.connectors.values.reading import RecordReader


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_nested_objects_and_arrays_are_flattened_with_dots():
    reader = RecordReader(ReadOptions(target="Out.Label", ignore=["meta"]))
    table, _ = reader.read([{"v": [1, {"k": 2}], "meta": nested(99), "out": {"label": "a"}}], str)
    assert table.to_pylist() == [{"v.0": 1, "v.1.k": 2, "out.label": "a"}]
    assert reader.tables.roles.target == "out.label"


def test_bad_records_are_rejected_and_the_rest_are_traced():
    records = [
        {"y": 1},
        [1],
        {"y": 1, **nested(MAX_NESTING)},
        {"y": 1, **nested(MAX_NESTING + 1)},
        {"y": None},
        {"y": 1, "a.b": 1, "a": {"b": 2}},
        {"y": 1, "wide": [0] * MAX_COLUMNS},
        {"y": 2},
    ]
    reader = RecordReader(ReadOptions(target="y"))
    table, rejects = reader.read(records, "offset {}".format)
    assert (table["y"].to_pylist(), reader.kept_rows) == ([1, 1, 2], [0, 2, 7])
    assert [reject.where for reject in rejects] == [f"offset {index}" for index in (1, 3, 4, 5, 6)]


def test_later_batches_follow_the_first_ones_names_and_types():
    reader = RecordReader()
    reader.read([{"size": 1, "zip": "007", "member": True}], str)
    table, rejects = reader.read([{"Size": "2.5", "zip": 12, "member": 0}, {"size": "big"}], str)
    assert table.to_pylist() == [{"size": 2.5, "zip": "012", "member": False}]
    assert "'big' in column 'size' is not a number" in rejects[0].reason


def test_mixed_types_read_as_their_csv_cells_would():
    table, _ = RecordReader().read([{"x": value} for value in (2.0, "a", True, 10**30, None)], str)
    assert table["x"].to_pylist() == ["2", "a", "true", str(10**30), None]


def test_keys_that_differ_in_case_within_one_record_are_two_columns():
    table, _ = RecordReader().read([{"x": 1, "X": 2}, {"X": 3}], str)
    assert table.to_pylist() == [{"x": 1, "X": 2}, {"x": None, "X": 3}]


def test_the_weight_is_a_number_whatever_comes_first():
    table, rejects = RecordReader(ReadOptions(weight="w")).read([{"w": "heavy"}, {"w": "2"}, {}], str)
    assert (table["w"].to_pylist(), len(rejects)) == ([2], 2)


KEYS = st.sampled_from(["x", "X", " x", "y", "Y", "x.0", "", "é", "e\u0301", "\ud800", "1"])
TEXT = st.sampled_from(
    ["", "1", "1,234", "1.5", "007", "NA", "true", "2024-02-30", "0001-01-01", "\ud800", "a"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=int(os.environ.get("STREAMBNC_FUZZ_EXAMPLES", 100)))
@given(
    st.lists(st.lists(st.dictionaries(KEYS, JSON, max_size=4) | JSON, max_size=4), max_size=3),
    st.sampled_from(
        [{}, {"target": "y", "weight": "x"}, {"keep_text": ["x"], "column_types": {"x": "number"}}]
    ),
)
def test_any_record_is_a_row_or_a_reject(batches, options):
    reader = RecordReader(ReadOptions(**options))
    for records in batches:
        table, rejects = reader.read(records, str)
        assert table.num_rows == len(reader.kept_rows)
        assert sorted([*reader.kept_rows, *(int(reject.where) for reject in rejects)]) == list(
            range(len(records))
        )
