"""Rows that are no data decide nothing, and rare rows that are data stay."""

import csv
import io
import random
from statistics import mean, median, stdev

import openpyxl
import pytest

HEADER = ["kind", "scale", "spend", "town"]
QUESTIONS = ["Which kind are you?", "How much, from 1 to 5?", "Spend", "Your town"]
IMPORT_IDS = [f'{{"ImportId":"QID{n}"}}' for n in range(4)]


def answers(n):
    draw = random.Random(n)
    return [["ab"[i % 2], 1 + i % 5, draw.randrange(8, 400) / 4, "XYZ"[i % 3] + "ton"] for i in range(n)]


def total(word, rows, of=sum):
    return [word, *(round(of([row[i] for row in rows]), 2) for i in (1, 2)), ""]


def note(text):
    return [text, "", "", ""]


def with_subtotals(rows):
    parts = rows[:3], rows[3:]
    return [
        *parts[0],
        total("East Total", parts[0]),
        *parts[1],
        total("Subtotal", parts[1]),
        total("TOTAL", rows),
    ]


def in_groups(rows, *lines):
    size = 5 if len(rows) == 35 else 3
    groups = [rows[start : start + size] for start in range(0, len(rows), size)]
    return [
        row
        for n, own in enumerate(groups)
        for row in (*own, *(total(word.format(n), own, of) for word, of in lines))
    ]


def below(rows, **statistics):
    return [*rows, *(total(word, rows, of) for word, of in statistics.items())]


def joined(rows):
    top, end = [QUESTIONS, IMPORT_IDS], note("Confidential")
    return [*top, *rows[:4], end, note("Survey"), HEADER, *top, *rows[4:], end]


EXPORTS = {
    "survey": lambda rows: [QUESTIONS, IMPORT_IDS, *rows],
    "units": lambda rows: [["class", "points", "EUR", ""], *rows],
    "joined": joined,
    "header again": lambda rows: [*rows[:4], [f" {name.upper()}" for name in HEADER], *rows[4:]],
    "another header": lambda rows: [*rows[:4], ["Art", "Skala", "Betrag", "Ort"], *rows[4:]],
    "sections": lambda rows: [note("North"), *rows[:3], note("South"), *rows[3:]],
    "ruled": lambda rows: [*rows[:3], ["-----"] * 4, *rows[3:], ["---"] * 4],
    "total": lambda rows: [*rows, total("Total", rows)],
    "total on top": lambda rows: [total("Total", rows), *rows],
    "bare sums": lambda rows: [*rows, total("Yhteensä", rows)],
    "subtotals": with_subtotals,
    "average": lambda rows: [*rows, total("Total", rows), total("Average", rows, lambda v: sum(v) / len(v))],
    "count": lambda rows: [*rows, ["Count", *[len(rows)] * 3]],
    "total that counts": lambda rows: below(rows, Total=len),
    "statistics": lambda rows: below(
        rows, Anzahl=len, Mittelwert=mean, Median=median, Min=min, Max=max, SD=stdev
    ),
    "unknown words": lambda rows: below(rows, Yhteensä=sum, Määrä=len),
    "named groups": lambda rows: in_groups(rows, ("G{} Ergebnis", sum)),
    "counted groups": lambda rows: in_groups(rows, ("小計", sum), ("Count", len), ("Max", max)),
    "footers": lambda rows: [
        *rows,
        note("Source: the office"),
        ["Exported by", "Ann", "", ""],
        note(len(rows)),
    ],
}


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def as_workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(("n", "save"), [(6, as_csv), (35, as_csv), (150, as_csv), (35, as_workbook)])
def test_rows_that_are_no_data_change_nothing(read, export, n, save):
    rows = EXPORTS[export](answers(n))
    for target in ("kind", "scale", "town"):
        result = read(save([HEADER, *rows]), "data", target=target)
        assert result.rows == [dict(zip(HEADER, row, strict=True)) for row in answers(n)]
        assert len(result.rejects) == len(rows) - n


@pytest.mark.parametrize(
    "export",
    ["survey", "header again", "sections", "total", "count", "statistics", "named groups", "footers"],
)
def test_they_are_found_in_any_chunk(read, monkeypatch, export):
    monkeypatch.setattr("streambnc_connectors.files.delimited.block_bytes", lambda n_columns: 6000)
    result = read(as_csv([HEADER, *EXPORTS[export](answers(750))]), target="kind")
    assert result.column("kind") == ["a", "b"] * 375


@pytest.mark.parametrize("more", [[["Do you agree?", "Verdict"]], [["Q", "V"], IMPORT_IDS[:2]]])
def test_a_second_header_over_text_names_its_cause(read, more):
    rows = [["agree", "yes"], ["disagree", "no"]] * 5
    result = read(as_csv([["q1", "y"], *more, *rows]), target="y")
    assert result.column("y") == ["yes", "no"] * 5
    assert all("header row" in reject.reason for reject in result.rejects)


@pytest.mark.parametrize(
    "rare",
    [
        ["rare", 3, 7.5, "Newton"],
        ["rare", "", "", "Xton"],
        ["rare", 9, "", ""],
        ["total", 5, 120.5, ""],
        ["average", 2, 11.5, "Xton"],
        ["count", 3, 7.5, ""],
        ["max", 5, 20.5, ""],
        ["min", 1, "", "Xton"],
        ["kind", 1, 2.5, "Yton"],
    ],
)
@pytest.mark.parametrize("place", [0, 3, 35])
def test_a_rare_class_is_data(read, rare, place):
    rows = answers(35)
    rows.insert(place, rare)
    assert read(as_csv([HEADER, *rows]), target="kind").column("kind") == [row[0] for row in rows]


@pytest.mark.parametrize(
    "rows",
    [
        [["partial", 1], ["partial", 2], ["total", 3], ["partial", 4], ["total", 900], ["total", 800]],
        [["poor", 1], ["good", 3], ["average", 2]] * 4,
        [["min", 1, 1], ["mid", 1, 2], ["mid", 2, 1]] * 3 + [["max", 2, 2]] * 3,
        [["a", 1], ["b", 2], ["none", ""], ["a", 3], ["none", ""], ["b", 4]],
        [["US", "USD", "West"], ["DE", "EUR", "Europe"]] * 5 + [["JP", "JPY", "Asia"]],
    ],
)
def test_classes_that_only_seem_something_else_are_data(read, rows):
    result = read(as_csv([["y", "u", "v"][: len(rows[0])], *rows]), target="y")
    assert result.column("y") == [row[0] for row in rows]


def test_a_count_of_text_is_no_class(read):
    rows = [["uv"[i % 2], "pqr"[i % 3], "ab"[i % 2]] for i in range(12)]
    result = read(as_csv([["u", "v", "y"], *rows, ["Count", 12, 12]]), target="y")
    assert (result.column("y"), result.rejected_lines) == (["a", "b"] * 6, [14])


def test_a_footer_sums_up_classes_with_any_name(read):
    rows = [[["poor", "average", "good"][i % 3], *row[1:]] for i, row in enumerate(answers(90))]
    rows.append(["rare", 2, 3.5, "Xton"])
    result = read(
        as_csv([HEADER, *below(rows, Count=len, Summa=sum, Keskiarvo=mean, Average=mean)]), target="kind"
    )
    assert result.column("kind") == [row[0] for row in rows]


@pytest.mark.parametrize("options", [{"target": "y (1/0)"}, {"column_types": {"x [m]": "text"}}])
def test_a_header_is_known_again_whatever_its_names(read, options):
    part = '\ufeff,"x [m]",y (1/0),,\n' + "".join(f"r{i},{'uv'[i % 2]},{'ab'[i % 2]},,\n" for i in range(6))
    assert [reject.reason for reject in read(part * 2, **options).rejects] == ["it repeats the header"]


def test_a_row_to_predict_may_have_one_cell(read):
    result = read(as_csv([HEADER, *answers(9), HEADER, note("c")]), column_types={"kind": "text"})
    assert (result.rows[-1], result.rejected_lines) == ({"kind": "c"}, [11])
