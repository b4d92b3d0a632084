"""The short cut for plain values must read them exactly as the full rules do."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streambnc.encoding.values import RARE_KEYS
from streambnc.values.options import ReadOptions
from streambnc.values.reading import Reading
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.request_rows import RowReader
from streambnc_connectors.serving.service import Service

TYPES = {
    "n": "number",
    "old": Reading("number", is_declared=True, is_plain=True),
    "t": "text",
    "b": "boolean",
    "at": "time",
    "day": "dmy",
    "o.n": "number",
}
TYPES |= {"when.hour": "number", "when.weekday": "text", "when.month": "text"}
NUMBERS = st.sampled_from([0, 1, -1, 2.5, -999, 1e300, 2**53 + 1, "7", "007", "-0.5", "1.234", "1,5", "-999"])
TEXTS = st.sampled_from(
    ["a", " a", "", "NA", "null", "None", "?", "e\u0301", "é", "a\u200b", "a\0b", 3, 3.0, True]
)
MOMENTS = st.sampled_from(
    [1709546400, 1709546400.5, 1709546400000, 45000, "2024-03-04", "2024-02-30", "04/03/2024", "1969-12-31"]
) | st.from_regex(
    r"20[0-9]{2}-0[1-9]-1[0-9][T ]1[0-9]:[0-5]7(:[0-6]0(\.[0-9]{3})?)?(Z|[+-]05:30)?", fullmatch=True
)
ANYTHING = st.none() | st.booleans() | NUMBERS | TEXTS | MOMENTS | st.just([1]) | st.just({"n": 1})
FIELDS = {"n": NUMBERS, "old": NUMBERS, "t": TEXTS, "b": st.booleans(), "at": MOMENTS, "day": MOMENTS}
FIELDS |= {"when": MOMENTS, "o": st.fixed_dictionaries({"n": NUMBERS}), "o.n": NUMBERS}
FIELDS |= dict.fromkeys(["N", " t", "id", "new", "when.hour"], ANYTHING)
ITEMS = st.sampled_from(sorted(FIELDS)).flatmap(
    lambda name: st.tuples(st.just(name), FIELDS[name] | ANYTHING)
)


@pytest.mark.parametrize(
    ("flags", "is_sparse"), [({}, False), ({"missing": ["-999", "none"], "decimal": ","}, True)]
)
def test_plain_values_are_read_as_the_full_rules_read_them(flags, is_sparse):
    options = ReadOptions(column_types=TYPES, ignore=["id"], **flags)
    quick, full = (RowReader(options, is_sparse=is_sparse) for _ in range(2))
    n_plain = 0
    full.plain = lambda record: None

    @settings(max_examples=300)
    @given(st.lists(ITEMS, min_size=1, max_size=3).map(dict))
    @example({"when": None, "when.hour": 3})
    def check(record):
        nonlocal n_plain
        if (row := quick.plain(record)) is not None:
            n_plain += 1
            assert [row] == full.read([record], is_array=False)

    check()
    assert n_plain > 30


def test_keys_that_are_too_rare_for_a_column_are_read_and_given_no_type():
    options, found = ReadOptions(column_types={f"c{i}": "number" for i in range(300)}), []
    record, reader = {"c1": "2", "new": "07", "gap": None}, RowReader(options, takes_new=True)
    assert reader.read([record], is_array=False, found=found) == [{"c1": 2, "new": "07"}]
    assert found == []
    with pytest.raises(Refusal, match="must hold JSON objects"):
        RowReader(options, is_sparse=True).read(
            [{"c1": 1, RARE_KEYS: 1} | dict.fromkeys(options.column_types)], is_array=False
        )


def test_the_monitor_keeps_only_the_start_of_a_long_text():
    service, row = Service(window=10), {"note": "x" * 5000, "amount": 3}
    service.watch([(row, {"a": 1.0}, {"prediction": "a"})], len(str(row)))
    assert service.monitor._singles[0][1] == ("x" * 1000, 3)
