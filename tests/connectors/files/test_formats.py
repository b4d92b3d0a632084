"""Workbooks, Avro, ORC, JSON arrays and LIBSVM."""

import gzip
import io
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pytest

from streambnc.errors import DataError
from streambnc.values import limits
from streambnc_connectors.files import json_array
from tests.connectors.files.test_variants import CLEAN, NAMES, RECORDS
from tests.connectors.files.writers import WRITERS, as_avro, workbook

TYPED = [record | {"joined": date.fromisoformat(record["joined"])} for record in RECORDS]
CELLS = [list(record.values()) for record in TYPED]
NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("name", ["xlsx", "avro", "orc", "json"])
def test_each_format_is_told_by_its_content_and_gives_the_same_rows(read, name, wrap):
    result = read(wrap(WRITERS[name](TYPED)), "data", target="label")
    assert (result.rows, result.rejects) == (CLEAN, [])


@pytest.mark.parametrize("name", ["xlsx", "avro", "orc", "json"])
def test_a_file_that_is_cut_short_says_so(read, name):
    with pytest.raises(DataError, match="damaged or cut short"):
        read(WRITERS[name](TYPED)[:-40], "data")


SHEETS = {
    "titles": [["Members"], [], ["Exported", "2024-02-01"], [], NAMES, *CELLS],
    "blank rows": [[], NAMES, *CELLS[:9], [], [None, " "], *CELLS[9:]],
    "a margin": [[None, *row] for row in [NAMES, *CELLS]],
    "numbers as text": [NAMES, *([None if cell is None else str(cell) for cell in row] for row in CELLS)],
    "some numbers as text": [NAMES, [str(CELLS[0][0]), "$900.25", *CELLS[0][2:]], *CELLS[1:]],
    "a units row": [NAMES, ["[years]", "[EUR]", "-"], *CELLS],
}


@pytest.mark.parametrize("target", ["label", -1])
@pytest.mark.parametrize("variant", SHEETS)
def test_sheets_as_people_lay_them_out(read, small_chunks, variant, target):
    result = read(workbook(sheet=SHEETS[variant]), target=target)
    assert (result.rows, result.rejects) == (CLEAN, [])


def test_the_first_sheet_is_read_unless_another_is_named(read, caplog):
    content = workbook(Notes=[["x"], [1]], Data=[["x"], [2]])
    assert read(content).column("x") == [1]
    assert "--sheet chooses among 'Notes', 'Data'" in caplog.text
    assert read(content, sheet="data").column("x") == [2]
    with pytest.raises(DataError, match="--sheet 'Other' is not a sheet; the sheets are 'Notes', 'Data'"):
        read(content, sheet="Other")


def test_bad_rows_of_a_sheet_have_its_row_numbers(read):
    good = [[i, "a"] for i in range(250)]
    result = read(
        workbook(sheet=[["x", "y"], [], *good, ["many", "a"], ["x", "y"], [1, "a", 2], [1]]), target="y"
    )
    assert (len(result.rows), result.rejected_lines) == (250, [253, 254, 255, 256])
    assert [reject.text for reject in result.rejects] == ["many,a", "x,y", "1,a,2", "1"]


def test_a_sheets_cells_read_as_their_text_would(read):
    book = openpyxl.Workbook()
    book.active.append(["zip", "day", "at", "clock", "lasted"])
    book.active.append([501, date(2024, 1, 31), NOON.replace(tzinfo=None), time(9, 30), timedelta(hours=30)])
    book.active["A2"].number_format = "00000"
    book.save(content := io.BytesIO())
    assert read(content.getvalue(), nominal=["day"]).rows == [
        {"zip": "00501", "day": "2024-01-31", "at": NOON.timestamp(), "clock": 34200, "lasted": 108000}
    ]


def test_formulas_that_were_never_computed_are_named(read, caplog):
    assert read(workbook(sheet=[["x", "twice"], [1, "=2*A2"], [2, "=2*A3"]])).rows == [{"x": 1}, {"x": 2}]
    assert "'twice' has no values" in caplog.text


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz"])
def test_avro_codecs(read, codec):
    assert read(as_avro(TYPED, codec)).rows == CLEAN


def test_avro_types_read_as_arrows_do(read):
    record = {"small": 0.1, "at": NOON, "price": Decimal("1.250"), "raw": b"\xff\0", "user": {"tags": ["a"]}}
    content = as_avro(
        [record],
        small=["null", "float"],
        at={"type": "long", "logicalType": "timestamp-millis"},
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3},
        raw="bytes",
        user={"type": "map", "values": {"type": "array", "items": "string"}},
    )
    assert read(content).rows == [
        {"small": 0.1, "at": NOON.timestamp(), "price": 1.25, "raw": "ff00", "user.tags.0": "a"}
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("piece", [7, 1 << 20])
def test_a_json_array_in_any_encoding_and_cut_anywhere(read, monkeypatch, encoding, piece):
    monkeypatch.setattr(json_array, "_PIECE", piece)
    assert read(json.dumps(RECORDS, ensure_ascii=False).encode(encoding), "data.json").rows == CLEAN


def test_bad_items_of_a_json_array(read):
    result = read('[{"x": NaN, "y": "a"}, 5, {"x": 2}, {"x": 3, "y": "b"}]', target="y")
    assert (result.rows, result.rejected_lines) == ([{"y": "a"}, {"x": 3, "y": "b"}], [2, 3])
    with pytest.raises(DataError, match="row 2 is not JSON"):
        read('[{"x": 1}, {x: 2}, {"x": 3}]')


def test_objects_over_several_lines_on_request(read):
    assert read("".join(json.dumps(record, indent=2) for record in RECORDS), format="json").rows == CLEAN


@pytest.mark.parametrize(("target", "name"), [("class", "class"), (1, "label"), (-1, "label")])
def test_libsvm(read, target, name):
    text = "# made by hand\n-1\n+1 qid:3 1:0.5 3:1e2 # why\n\n-1 2:1\n1 2:1 1:1\nyes 1:1\n"
    result = read(text, "data.txt", target=target)
    assert result.rows == [
        {name: -1, "f1": 0, "f2": 0, "f3": 0},
        {name: 1, "f1": 0.5, "f2": 0, "f3": 100},
        {name: -1, "f1": 0, "f2": 1, "f3": 0},
    ]
    assert (result.source.target, result.rejected_lines) == (name, [6, 7])


def test_libsvm_fills_known_columns_with_zeros_in_tables_of_bounded_size(read, monkeypatch):
    assert read("1 2:5\n", column_types={"f1": "number"}).rows == [{"label": 1, "f1": 0, "f2": 5}]
    monkeypatch.setattr(limits, "CHUNK_CELLS", 100)
    result = read("".join(f"{i} {i % 20}:1\n" for i in range(50)))
    assert result.column("label") == list(range(50))
    assert all(row[f"f{i % 20}"] == 1 and len(row) == 21 for i, row in enumerate(result.rows))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 | price:.23 sqft:.25\n0 | price:.18 sqft:.15\n", "Vowpal Wabbit"),
        ("1 2 'first|user age:25 |item red\n-1 1 'second|user age:3 |item blue\n", "Vowpal Wabbit"),
        ("-1 |words buy now\n1 |words see you\n", "Vowpal Wabbit"),
        ("1|f a:1 b:2\n0|f a:2 b:1\n", "Vowpal Wabbit"),
        ("| a b\n| c d\n", "Vowpal Wabbit"),
        ("1:2:0.4 | a c\n3:0.5:0.2 | b d\n", "Vowpal Wabbit"),
        ("shared |user tom\n0:1:0.5 |action a\n", "Vowpal Wabbit"),
        ("__label__spam buy now\n__label__ham see you\n", "fastText"),
        ("1 0:3:1 1:7:0.5\n0 0:2:1 1:8:1\n", "LIBFFM"),
        ("1,3 1:0.5 2:1\n2 1:1 2:0\n", "several labels"),
        ("1 price:0.5 size:1\n0 price:1 size:2\n", "named features"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
        ("[[1, 2], [3, 4]]", "array of arrays"),
    ],
)
def test_other_learners_formats_are_not_taken_for_tables(read, text, name):
    with pytest.raises(DataError, match=name):
        read(text, "data.txt", target=1)


@pytest.mark.parametrize(
    "text", ["1 | New York | a\n2 | Rome | b\n", "1|New York|a\n2|Rome|b\n", "1 10:30 a\n2 11:45 b\n"]
)
def test_tables_that_resemble_them_are_read(read, text):
    assert read(text, "data.txt", header=False).column("c3") == ["a", "b"]
