"""Nothing in a CSV file is misread or dropped silently."""

import pytest

from streambnc.errors import DataError
from streambnc.values.limits import MAX_COLUMNS, MAX_ROW_BYTES
from streambnc.values.options import ReadOptions
from streambnc.values.tables import kept_column
from streambnc_connectors.files import FileSource
from tests.connectors.files.reading import write

MANY = "x,y\n" + "".join(f"{i},a\n" for i in range(300))


@pytest.mark.parametrize(
    "cells", [["007", "7", "12"], ["0x1F", "31", "0x20"], ["1" * 25, "1" * 24 + "2", "3"]]
)
def test_codes_stay_text(read, cells):
    assert read("x,y\n" + "".join(f"{cell},a\n" for cell in cells)).column("x") == cells


def test_a_column_can_be_declared_numbers(read):
    assert read("x,y\n007,a\n012,b\n", number=["X"]).column("x") == [7, 12]


@pytest.mark.parametrize("cell", ["007", "-007", " 007", '"007"', "0x1F", "many", "1.2.3", "true"])
def test_a_late_cell_of_another_type_is_rejected_with_its_line(read, small_chunks, cell):
    result = read(MANY + f"{cell},b\n5,b\n", target="y")
    assert result.column("x") == [*range(300), 5]
    [reject] = result.rejects
    assert reject.where.endswith("data.csv line 302")
    assert reject.text == f"{cell},b"
    assert "--text 'x'" in reject.reason
    assert read(MANY + f"{cell},b\n", text=["x"]).column("x")[-2:] == ["299", cell.strip(' "')]


def test_a_late_fraction_is_a_number(read, small_chunks):
    assert read(MANY + "1.5,b\n" + "2,b\n" * 200).column("x") == [*range(300), 1.5, *[2] * 200]


def test_a_column_that_starts_empty_is_typed_by_its_first_values(read, small_chunks):
    result = read("x,z,y\n" + ",,a\n" * 300 + "1.5,red,a\n")
    assert result.rows == [{"y": "a"}] * 300 + [{"x": 1.5, "z": "red", "y": "a"}]


def test_na_is_a_country_among_countries_and_missing_elsewhere(read, caplog):
    text = "country,colour,n\nFR,red,1\nNA,NA,NA\nDE,blue,3\n"
    assert read(text).rows[1] == {"country": "NA"}
    assert "--missing NA" in caplog.text
    assert read(text, missing=["NA"]).column("country") == ["FR", None, "DE"]
    assert read(text, missing=[""]).rows[1] == {"country": "NA", "colour": "NA", "n": "NA"}


def test_a_number_can_mean_missing(read, small_chunks):
    assert read(MANY + "-999,a\n -999.0,a\n", missing=["-999"]).column("x")[-3:] == [299, None, None]


def test_dashes_are_labels(read):
    assert read("x,y\n1,1\n-,-\n2,1\n", target="y").rows == [
        {"x": 1, "y": "1"},
        {"y": "-"},
        {"x": 2, "y": "1"},
    ]


@pytest.mark.parametrize(
    ("text", "point", "comma"), [("x;y\n1.234;a\n", 1.234, 1234), ('x,y\n"1,234",a\n', 1234, 1.234)]
)
def test_an_ambiguous_number_asks_for_the_decimal_mark(read, text, point, comma):
    with pytest.raises(DataError, match=r"line 2: '1.234' in column 'x'.*--decimal"):
        read(text)
    assert read(text, decimal=".").column("x") == [point]
    assert read(text, decimal=",").column("x") == [comma]


def test_another_column_settles_the_decimal_mark(read):
    assert read("x;z\n1.234;0,5\n").rows == [{"x": 1234, "z": 0.5}]


def test_a_late_point_among_decimal_commas_is_not_a_fraction(read, small_chunks):
    result = read("x;y\n" + "1,5;a\n" * 300 + "1.234;a\n1.5;a\n")
    assert (result.column("x")[-2:], result.rejected_lines) == ([1.5, 1234], [303])


@pytest.mark.parametrize(
    ("text", "kept", "rejected"),
    [
        ('1,"open,a\n2,b,a\n3,c,a\n', [2, 3], [2]),
        ('1,"open,a\n2,b,a\n3,"c",a\n', [2, 3], [2]),
        ('1,"open,a\n2,b,a\n3,"also,a\n4,d,a\n', [2, 4], [2, 4]),
        ('1,"open,a\n2,b,a\n3,5",a\n4,d,a\n', [2, 3, 4], [2]),
        ('1,"a"b,a\n2,5" nail,a\n', [2], [2]),
        ('1,"two\nlines",a\n2,b\n3,c,a,more\n4,"d",a\n', [1, 4], [4, 5]),
    ],
)
def test_a_stray_quote_swallows_no_rows(read, text, kept, rejected):
    result = read("n,x,y\n" + text, target="y")
    assert (result.column("n"), result.rejected_lines) == (kept, rejected)


def test_an_unclosed_quote_before_many_chunks_costs_one_row(read, small_chunks):
    result = read(MANY.replace("\n5,a", '\n5,"a'), target="y")
    assert (len(result.rows), result.rejected_lines) == (299, [7])
    assert "--quote none" in result.rejects[0].reason
    assert read(MANY.replace("\n5,a", '\n5,"a'), quote="").column("y")[5] == '"a'


def test_a_quoted_cell_may_be_longer_than_a_chunk(read, small_chunks):
    essay = "word\n" * 500 + "end"
    result = read(MANY + f'1,"{essay}"\n2\n')
    assert (result.column("y")[-1], result.rejected_lines) == (essay, [803])


def test_bad_rows_keep_their_line_reason_and_text(read):
    good = "".join(f"{i},1,é\n" for i in range(100)).encode()
    result = read(b"x,w,y\n\n1,1\n2,1,\n3,-1,a\n4,1,\xff\nx,w,y\n" + good, target="y", weight="w")
    assert len(result.rows) == 100
    assert result.rejected_lines == [3, 4, 5, 6, 7]
    assert [reject.text for reject in result.rejects] == ["1,1", "2,1,", "3,-1,a", "4,1,\ufffd", "x,w,y"]
    causes = ["expected 3 cells, found 2", "no label", "weight", "encoding", "repeats the header"]
    assert all(cause in reject.reason for cause, reject in zip(causes, result.rejects, strict=True))


@pytest.mark.parametrize("header", ["kind,note,,,", "kind,note"])
@pytest.mark.parametrize("filled", [(3, 50, 700), (500, 600, 700)])
def test_columns_without_names_that_few_rows_fill_lose_no_row(read, header, filled):
    rows = [f"k{i % 2},n{i % 3}," + ("a,b,c" if i in filled else ",,") for i in range(1000)]
    result = read("\n".join([header, *rows]), target=-1)
    assert (len(result.rows), result.rejects, result.source.target) == (1000, [], "note")
    assert [i for i, row in enumerate(result.rows) if row.get("c5") == "c"] == list(filled)


def test_windows_1252_may_show_only_late(read, small_chunks):
    assert read((MANY + "1,a\n" * 70_000 + "1,é\n").encode("cp1252")).column("y")[-1] == "é"


def test_rows_know_their_lines(tmp_path):
    path = write(tmp_path / "data.csv", "x,y\n1,a\n\n2,\n3\n4,b\n")
    [chunk] = FileSource([path], ReadOptions(target="y")).chunks()
    assert [chunk.where(row) for row in range(2)] == [f"{path} line 2", f"{path} line 6"]


def test_guesses_are_reported(read, caplog):
    read("Survey\nx,y\n1,é\n".encode("cp1252"))
    assert "Windows-1252" in caplog.text
    assert "from 'Survey'" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,a\n3,4.5,b\n",
        "1;2,5;a\n3;4,5;b\n",
        "  1   2.5 a\n  3   4.5 b\n",
        "|note\n1, 2.5, a\n3, 4.5, b\n",
    ],
)
@pytest.mark.parametrize("target", [-1, "-1", "3", "c3"])
def test_a_file_without_a_header(read, text, target):
    result = read(text, target=target)
    assert result.source.target == "c3"
    assert result.rows == [{"c1": 1, "c2": 2.5, "c3": "a"}, {"c1": 3, "c2": 4.5, "c3": "b"}]


def test_a_header_over_text_is_told_by_not_recurring(read):
    rows = "low,big,yes\nhigh,small,no\nlow,small,yes\nhigh,big,no\n" * 3
    assert len(read(rows, target=-1).rows) == 12
    assert read("price,size,buy\n" + rows, target=-1).source.target == "buy"


def test_spaces_do_not_split_a_single_column_of_phrases(read):
    cities = ["New York", "Los Angeles", "San Jose", "San Diego", "El Paso"]
    assert read("\n".join(["city", *cities])).column("city") == cities


def test_a_doubtful_header_asks(read):
    with pytest.raises(DataError, match="--header or --no-header"):
        read("0,1,2\n5,6,a\n1,2,b\n", target=-1)
    text = "total,2023,2024\n5,1,2\n7,3,4\n"
    with pytest.raises(DataError, match="--header or --no-header"):
        read(text, target=-1)
    assert read(text, target="2024", header=True).column("2024") == [2, 4]
    assert len(read(text, header=False).rows) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "class"}, "no header, so give a position from 1 to 2"),
        ({"target": 0}, "positions run from 1 to 2"),
        ({"target": 2, "ignore": ["7"]}, "--ignore '7' is not a column"),
        ({"target": 2, "ignore": ["-1"]}, "cannot also be ignored"),
        ({"keep_text": ["id"]}, "--keep 'id' is not a column"),
    ],
)
def test_flags_must_name_columns(read, options, message):
    with pytest.raises(DataError, match=message):
        read("1,2\n3,4\n", **options)


def test_roles_take_the_files_spelling(read):
    result = read(
        "Id,Day,W,A,B,Y\n1,2,3,4,5,a\n", target="y", nominal=["day"], weight="3", ignore=["id", "a,b"]
    )
    assert result.rows == [{"Day": 2, "W": 3, "Y": "a"}]
    assert (result.source.options.nominal, result.source.options.weight) == (("Day",), "W")


def test_a_repeated_name_can_be_ignored_by_position(read):
    assert read("x,x,y\n1,2,a\n", ignore=["2"]).rows == [{"x": 1, "y": "a"}]


def test_the_models_types_and_spelling_decide(read):
    kinds = {"zip": "text", "size": "number", "member": "boolean"}
    result = read("ZIP,Size,member\n12,007,1\n13,big,0\n", column_types=kinds)
    assert result.rows == [{"zip": "12", "size": 7, "member": True}]
    assert result.rejected_lines == [3]


def test_a_slip_in_a_column_that_the_model_lacks_rejects_nothing(read, small_chunks):
    result = read(MANY + "many,b\n", column_types={"y": "text"})
    assert (len(result.rows), result.rejects) == (301, [])


def test_kept_columns_are_verbatim_even_when_the_model_reads_them(tmp_path):
    path = write(tmp_path / "data.csv", "id,x\nNA,1.50\n 007,2\n")
    [chunk] = FileSource([path], ReadOptions(keep_text=["id", "x"], column_types={"x": "number"})).chunks()
    assert kept_column(chunk.table, "id").to_pylist() == ["NA", " 007"]
    assert kept_column(chunk.table, "x").to_pylist() == ["1.50", "2"]
    assert chunk.table["x"].to_pylist() == [1.5, 2]


def test_a_header_alone_has_no_rows(read):
    result = read("x,Y", target="y")
    assert (result.rows, result.source.target) == ([], "Y")


def test_limits(read):
    with pytest.raises(DataError, match="line 3 is longer than 16 MiB"):
        read(b"x,y\n1,a\n" + b"z" * (MAX_ROW_BYTES + 2), header=True)
    with pytest.raises(DataError, match="more than 20,000 columns"):
        read(("1," * MAX_COLUMNS + "1\n") * 2)


def test_messages_escape_the_data(read):
    with pytest.raises(DataError) as refusal:
        read('"\x1b[31mred\nname",b\n1,2\n', target="y")
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("form", ['="{}"', '"=""{}"""'])
@pytest.mark.parametrize("mark", ",;\t")
def test_cells_that_are_protected_from_excel_are_plain(read, small_chunks, form, mark):
    rows = [["code", "n", "y"], *([f"{i:03}", str(i % 9 or ""), "ab"[i % 2]] for i in range(90))]
    plain, protected = ("".join(mark.join(map(f.format, row)) + "\n" for row in rows) for f in ("{}", form))
    result = read(protected, target="y")
    assert result.rows == read(plain, target="y").rows
    assert (result.rows[7], result.rejects) == ({"code": "007", "n": 7, "y": "b"}, [])


@pytest.mark.parametrize(("mark", "corner"), [(" ", ""), ("\t", ""), (",", ""), (",", '"",'), (";", ";")])
@pytest.mark.parametrize("target", ["y", "-1"])
@pytest.mark.parametrize("name", ["{}", "Car {}"])
def test_row_names_are_no_feature(read, mark, corner, target, name):
    rows = [{"x": i % 7, "y": "ab"[i > 9]} for i in range(20)]
    lines = [f'"{name.format(i + 1)}"{mark}{row["x"]}{mark}"{row["y"]}"\n' for i, row in enumerate(rows)]
    text = f'{corner}"x"{mark}"y"\n' + "".join(lines)
    assert read(text, target=target).rows == rows
    assert read(text, target=target, text=["1"]).rows[0] == {"c1": name.format(1), **rows[0]}


@pytest.mark.parametrize("target", ["y", "-1"])
def test_a_title_of_two_cells_is_no_header_without_row_names(read, target):
    result = read("Export,today\nid,x,y\n" + "".join(f"r{i},{i % 3},a\n" for i in range(12)), target=target)
    assert result.rows == [{"id": f"r{i}", "x": i % 3, "y": "a"} for i in range(12)]
