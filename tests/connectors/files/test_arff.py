import pytest

from streambnc.errors import DataError

HEADER = """% A comment, with commas
@RELATION 'shop visits'

@attribute 'unit price' REAL % in euros
@attribute\tgrade\t{1, 2, 'very good', NA}
@attribute note string
@attribute class{no,yes}
@DATA
"""


def test_dense_rows(read):
    rows = "1.5,1,plain,no\n% skipped\n\n 007 , 'very good' , 'it\\'s, \"so\"' , yes % why\n"
    rows += "?,NA,?,no,\n2 2 x yes\n"
    result = read(HEADER + rows, "data", target="class")
    assert result.rejects == []
    assert result.rows == [
        {"unit price": 1.5, "grade": "1", "note": "plain", "class": "no"},
        {"unit price": 7, "grade": "very good", "note": 'it\'s, "so"', "class": "yes"},
        {"grade": "NA", "class": "no"},
        {"unit price": 2, "grade": "2", "note": "x", "class": "yes"},
    ]


def test_sparse_rows_leave_out_zeros_and_first_categories(read):
    assert read(HEADER + "{0 2.5, 3 yes}\n{}\n{1 'very good', 0 ?}\n", "data.arff").rows == [
        {"unit price": 2.5, "grade": "1", "class": "yes"},
        {"unit price": 0, "grade": "1", "class": "no"},
        {"grade": "very good", "class": "no"},
    ]


def test_bad_rows(read):
    rows = ["1,1,a", "1,9,a,no", "much,1,a,no", "1,1,'open,no", "{4 1}", "{0}", "1,1,a,?", "1,1,a,no"]
    result = read(HEADER + "\n".join(rows), "data.arff", target=-1)
    assert len(result.rows) == 1
    assert result.rejected_lines == list(range(9, 16))
    causes = ["expected 4 values", "not a declared", "not a number", "quote", "index", "pairs", "no label"]
    assert all(cause in reject.reason for cause, reject in zip(causes, result.rejects, strict=True))


def test_row_weights_must_be_used_or_ignored(read):
    text = HEADER + "1,1,a,no,{2.5}\n{0 1}, {3}\n1,1,a,no\n"
    with pytest.raises(DataError, match=r"line 9: .*--weight instance_weight"):
        read(text, target="class")
    assert read(text, target="class", weight="instance_weight").column("instance_weight") == [2.5, 3, 1]
    assert len(read(text, target="class", ignore=["instance_weight"]).rows[0]) == 4
    assert read(text, target=-1, weight="instance_weight").source.target == "class"


def test_dates(read):
    header = "@relation r\n@attribute a date\n@attribute b date 'dd/MM/yyyy HH:mm'\n@data\n"
    result = read(header + "1970-01-02T00:00:01,'03/01/1970 00:01'\n?,soon\n")
    assert (result.rows, result.rejected_lines) == ([{"a": 86401, "b": 172860}], [6])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("@attribute bag relational\n@data", "line 2: .*'relational', which is not read"),
        ("@attribute a {x, y\n@data", "no closing brace"),
        ("@attribute a\n@data", "a name and a type"),
        ("@attribute a real\n1", "expected @attribute or @data"),
        ("@attribute a real", "no @data line"),
        ("@data", "no @attribute"),
        ("@attribute a real\n@attribute a real\n@data\n1,2", "both named 'a'"),
    ],
)
def test_bad_headers(read, header, message):
    with pytest.raises(DataError, match=message):
        read("@relation r\n" + header)
