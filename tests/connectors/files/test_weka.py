"""ARFF is read as Weka reads it. With WEKA_JAR set to weka-stable-3.8.6.jar, Weka confirms each answer."""

import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from streambnc.errors import DataError
from tests.connectors.files.reading import read_paths, write

XY = "@relation r\n@attribute x numeric\n@attribute y {a,b}\n@data\n"
TWO_ROWS = [{"x": 1, "y": "a"}, {"x": 2, "y": "b"}]
LAYOUTS = [
    XY + "1 a\n2\tb\n",
    XY + ",1,,a,\n  2 , b % a comment\n",
    XY + "'1' \"a\"\n2'b'",
    XY + "1,a%no space\r\n\r\n%\r\n2,'b\r\n",
    XY + "{0 1}\n{ 0,2,1,b }\n",
    XY.replace("@data\n", "@DATA 1,a\n") + "2,b\n",
    "@Relation'r s'\n@Attribute'x'Real\n@ATTRIBUTE\"y\"{a b}\n@data\n1,a\n2,b\n",
    "\n%\n\t@relation,r\n @attribute,x,integer [0,10]\n@attribute y { 'a' , \"b\" } % {c}\n@data\n1,a\n2,b\n",
    "@relation r\n@attribute x numeric {0.5}\n@attribute y {a,b} {2}\n@data\n1,a\n2,b\n",
]


def one_column(kind, *cells):
    return f"@relation r\n@attribute x {kind}\n@data\n" + "".join(f"{cell}\n" for cell in cells)


def at(*fields):
    return [{"x": datetime(*fields, tzinfo=UTC).timestamp()}]


CASES = [
    *((text, TWO_ROWS) for text in LAYOUTS),
    (one_column("{'?',a}", "'?'", "?", '"?"', "{}"), [{"x": "?"}, {}, {"x": "?"}, {"x": "?"}]),
    (
        one_column("{NA,null,007,'a,b'}", "NA", "null", "007", "'a,b'"),
        [{"x": x} for x in ("NA", "null", "007", "a,b")],
    ),
    (one_column("string", r"'a\tb\101\%\\c'", "'?'", "été"), [{"x": "a\tbA%\\c"}, {"x": "?"}, {"x": "été"}]),
    (
        one_column("real", "1e3", "-.5", "+2.", "007", "NaN"),
        [{"x": 1000}, {"x": -0.5}, {"x": 2}, {"x": 7}, {}],
    ),
    (one_column("date", "2024-01-31T09:30:05"), at(2024, 1, 31, 9, 30, 5)),
    (one_column("date {2}", "2024-1-3T9:30:05"), at(2024, 1, 3, 9, 30, 5)),
    (one_column('date "yyyyMMdd"', "20240131"), at(2024, 1, 31)),
    (one_column("date yyyyMMddHHmm", "202401110930"), at(2024, 1, 11, 9, 30)),
    (
        one_column('date "yyyy-MM-dd HH:mm:ss:SSS"', "'2024-01-31 09:30:05:250'"),
        at(2024, 1, 31, 9, 30, 5, 250000),
    ),
    (one_column("date 'M/d/yy h:mm a'", "'1/2/99 12:05 AM'"), at(1999, 1, 2, 0, 5)),
    (one_column("date 'dd.MM.yy'", "01.02.65"), at(1965, 2, 1)),
    (one_column("date 'yyyy-dd-MM'", "2024-01-02"), at(2024, 2, 1)),
    (one_column("date 'EEEE, MMMM d, yyyy'", "'Wednesday, January 31, 2024'"), at(2024, 1, 31)),
    (
        one_column("date 'EEE MMM dd HH:mm:ss zzz yyyy'", "'Wed Jan 31 09:30:00 PST 2024'"),
        at(2024, 1, 31, 17, 30),
    ),
    (one_column("date \"yyyy-MM-dd'T'HH:mmXXX\"", "2024-01-31T09:30+01:00"), at(2024, 1, 31, 8, 30)),
    (one_column("date \"HH'h'mm\"", "09h30"), at(1970, 1, 1, 9, 30)),
    (one_column("date yyyy-DDD", "2024-032"), at(2024, 2, 1)),
    (one_column("date yyyy-MM", "2024-03", "{}"), at(2024, 3, 1) + at(1970, 1, 1)),
    (one_column("date yyyy", "1960"), at(1960, 1, 1)),
]


@pytest.mark.parametrize(("text", "rows"), CASES, ids=range(len(CASES)))
def test_our_reading(read, text, rows):
    result = read(text, "data")
    assert (result.rows, result.rejects) == (rows, [])


def weka_rows(paths):
    if "WEKA_JAR" not in os.environ:
        pytest.skip("set WEKA_JAR to Weka's jar")
    command = ["java", "-cp", os.environ["WEKA_JAR"], Path(__file__).with_name("WekaRows.java"), *paths]
    return list(map(json.loads, subprocess.run(command, check=True, capture_output=True).stdout.splitlines()))


@pytest.mark.java
def test_wekas_reading(tmp_path):
    paths = [write(tmp_path / f"{index}.arff", text) for index, (text, _) in enumerate(CASES)]
    assert weka_rows(paths) == [rows for _, rows in CASES]


@pytest.mark.java
def test_published_files(data_dir):
    paths = sorted(data_dir.glob("*/*.arff"))
    assert paths
    assert [read_paths(path).rows for path in paths] == weka_rows(paths)


def test_phrases_that_weka_would_refuse_go_by_the_commas(read):
    header = "@relation r\n@attribute x real\n@attribute y {very good, it's bad}\n@data\n"
    assert read(header + "1,very good\n?,it's bad\n{}\n").rows == [
        {"x": 1, "y": "very good"},
        {"y": "it's bad"},
        {"x": 0, "y": "very good"},
    ]


def test_an_unknown_date_letter_is_named(read):
    with pytest.raises(DataError, match="line 2: the letter w"):
        read(one_column("date yyyy-ww", "2024-05"))


def test_a_model_that_learned_dates_as_categories_still_gets_them(read):
    assert read(one_column("date yyyyMMdd", "20240131"), column_types={"x": "text"}).rows == [
        {"x": "20240131"}
    ]
