"""Any input gives rows or one of our own errors, and no row is lost on the way."""

import contextlib
import csv
import gzip
import io
import os
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streambnc.errors import DataError
from streambnc.values import columns
from streambnc.values.tables import TableReader
from streambnc_connectors.files import delimited
from tests.connectors.files.writers import WRITERS

fuzz = settings(
    max_examples=int(os.environ.get("STREAMBNC_FUZZ_EXAMPLES", 60)),
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

CELLS = [
    "",
    " ",
    "0",
    "1",
    "-2",
    "+3",
    "007",
    "-01",
    "0x1F",
    "1.5",
    "01.5",
    "1,5",
    "1.234",
    "1 000",
    "1e3",
    ".5",
]
CELLS += [
    "inf",
    "nan",
    "NAN",
    "NA",
    "?",
    "-",
    " 4 ",
    "a",
    "é",
    "true",
    "9" * 19,
    "9" * 30,
    "2024-01-31",
    "2024-13-01",
    "31/01/2024",
    "$5",
    "5%",
    "(5)",
    " -   ",
]
MARKS = [
    ",",
    ";",
    "\t",
    "|",
    " ",
    '"',
    '""',
    "'",
    "\n",
    "\n",
    "\r",
    "\r\n",
    "\0",
    "\ufeff",
    "\\",
    "y",
    "sep=",
]
ARFF = [
    "@attribute ",
    "@data\n",
    "@relation r\n",
    " real\n",
    " date ",
    " string\n",
    "{",
    "}",
    "%",
    "dd/MM",
    "y {a,1}\n",
]
JSON = [
    '{"y":',
    '{"x":',
    ',"X":',
    ',"x.0":',
    "}",
    "}\n",
    "[",
    "]",
    "null",
    '"a"',
    '"\\ud800"',
    "NaN",
    "{}",
    '"1,5"',
]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "target": st.sampled_from([-1, "y"]),
        "header": st.booleans(),
        "quote": st.sampled_from(["", "'"]),
        "delimiter": st.sampled_from([" ", ";", "0", "\\"]),
        "decimal": st.just(","),
        "skip_lines": st.just(1),
        "keep_text": st.just(["1"]),
        "column_types": st.just({"c1": "boolean", "x": "number", "y": "text"}),
    },
)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=40).map("".join)


def is_harmless(text):
    """Spaces, joiners, and characters that are private or newer than Python's tables may be shown."""
    others = (char for char in text if char not in "\u200c\u200d")
    return all(char.isprintable() or unicodedata.category(char) in ("Zs", "Cn", "Co") for char in others)


def assert_result_or_our_error(read, content, name, options):
    try:
        result = read(content, name, **options)
    except DataError as error:
        assert is_harmless(str(error))
    else:
        assert all(isinstance(value, int | float | str) for row in result.rows for value in row.values())
        assert all(is_harmless(reject.reason) for reject in result.rejects)


@fuzz
@given(soup(*CELLS, *MARKS * 3) | st.binary(max_size=60), OPTIONS)
def test_dialect_detection(read, content, options):
    assert_result_or_our_error(read, content, "data.csv", options)


@fuzz
@given(soup(*ARFF * 2, *MARKS[:10], "a", "x "), soup(*CELLS, *MARKS, "{", "}", "%", "{0 ", ",a\n"), OPTIONS)
def test_arff(read, header, rows, options):
    assert_result_or_our_error(read, f"@relation r\n{header}\n@data\n{rows}", "data.arff", options)
    valid = "@relation r\n@attribute x real\n@attribute y {a,1}\n@data\n"
    assert_result_or_our_error(read, valid + rows, "data.arff", options)


@fuzz
@given(soup(*JSON * 3, *CELLS), OPTIONS)
def test_json_lines(read, content, options):
    assert_result_or_our_error(read, '{"x": 1, "y": "a"}\n' + content, "data.jsonl", options)


def binary_files():
    table = pa.table({"x": [1.5, None, 3], "z": [[1], [], [2, 3]], "y": ["a", "b", "a"]})
    for writer in (pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream):
        sink = io.BytesIO()
        with writer(sink, table.schema) as file:
            file.write_table(table)
        yield sink.getvalue()
    yield gzip.compress(b"x,y\n1,a\n2,b\n", mtime=0)
    yield from (WRITERS[name]([{"x": 1.5, "y": "a"}]) for name in ("avro", "json"))


@fuzz
@given(st.sampled_from(list(binary_files())), st.integers(0, 2000), st.integers(0, 255), st.booleans())
def test_damaged_binary_files(read, content, place, byte, cut):
    place %= len(content)
    damaged = content[:place] + bytes([byte]) + (b"" if cut else content[place + 1 :])
    assert_result_or_our_error(read, damaged, "data", {"target": "y"})


@fuzz
@given(
    st.lists(st.tuples(*[st.text('ab,;"\n |', min_size=1).map("<{}>".format)] * 2), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "y"), *rows])
    result = read(text.getvalue(), target="y")
    assert ([(row["x"], row["y"]) for row in result.rows], result.rejects) == (rows, [])


@fuzz
@given(st.lists(soup(*CELLS, ",", ",", ",", ' 5"', '"a"', '"b'), max_size=10))
def test_every_line_is_a_row_or_a_reject(read, lines):
    lines = [line for line in lines if line.strip(' ,"')]
    result = read("\n".join(["x,w,z,y", *lines]), delimiter=",", decimal=".", target="y")
    spanned = sum(str(value).count("\n") for row in result.rows for value in row.values())
    spanned += sum(reject.text.count("\n") for reject in result.rejects)
    assert len(result.rows) + len(result.rejects) + spanned == len(lines)


@fuzz
@given(
    st.sampled_from(["1", "1.5", "1,5"]),
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=3),
    st.booleans(),
)
def test_the_shortcuts_change_nothing(read, small_chunks, usual, late, late_comes_first):
    cells = [*late, *[usual] * 60] if late_comes_first else [*[usual] * 60, *late]
    text = "x\ty\n" + "".join(f"{cell}\tlabel\n" for cell in cells)

    def outcome():
        with contextlib.suppress(DataError):
            result = read(text)
            return result.rows, result.rejects

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited.Parser, "parse", delimited.Parser._parse_line_by_line)
        patch.setattr(TableReader, "parse_as", lambda _, names: [pa.string()] * len(names))
        patch.setattr(columns.Column, "_plain_numbers", lambda *_: None)
        assert outcome() == quick
