"""What a model has learned about its columns decides how `predict` reads them."""

from pathlib import Path

import pytest

import streambnc
from tests.connectors.files.reading import write

LEARN = "learn in.csv --target y --model nb --no-score --out m.sbnc"
# Cheap orders in January are "a", and dear ones in July are "b".
ORDERS = "cost,day,y\n" + "".join(
    f'"{[" $-   ", "($12.00)"][i % 2]}",{i + 1:02}/01/2024,a\n"$1,2{i:02}.00",{i + 1:02}/07/2024,b\n'
    for i in range(28)
)
OLD = "cost,day,size,y,\n" + "€1,31/01/2024,0,a,\n€2,14/07/2024,2.5,b,\n" * 5


@pytest.fixture
def predict(cli):
    write(Path("in.csv"), ORDERS)
    assert cli(LEARN).status == 0
    return lambda text, flags="": cli(f"predict m.sbnc {write(Path('new.csv'), text)} {flags}")


def predictions(result):
    return [row["prediction"] for row in result.rows]


def test_money_is_learned_as_numbers(predict):
    assert predictions(predict("cost,day\n-12,\n1220.5,\n$5000.00,\n($99.00),\n")) == list("abba")


def test_dates_are_read_in_the_order_that_was_learned(predict):
    assert predictions(predict("day\n07/01/2024\n01/07/2024\n")) == ["a", "b"]
    assert predictions(predict("day\n07/01/2024\n01/07/2024\n", "--dates mdy")) == ["b", "a"]
    assert "line 3: '01/31/2024' in column 'day' is no date in the order dmy; pass --dates" in (
        predict("day\n07/01/2024\n01/31/2024\n").error
    )


def test_serial_dates_and_a_units_row_are_named(predict):
    assert "spreadsheet's serial number" in predict("cost,day\n1,45322\n2,45323\n").error
    result = predict("cost,day\n-,-\n0,31/01/2024\n")
    assert (predictions(result), "skipped a units row, from '-,-'" in result.err) == (["a"], True)


def test_the_timestamp_warning_suggests_a_calendar_which_predict_then_follows(cli):
    rows = [
        f"2024-03-{day:02} {hour:02}:30,{'ab'[day % 7 in (2, 3)]}\n"
        for day in range(1, 29)
        for hour in (8, 20)
    ]
    write(Path("in.csv"), "".join(["at,y\n", *rows]))
    assert "consider --calendar 'at'" in cli(LEARN).err
    assert cli(f"{LEARN} --overwrite --calendar at").err == ""
    assert set(streambnc.load("m.sbnc").structure) == {"at.hour", "at.weekday", "at.month"}
    write(Path("new.jsonl"), '{"at": "2025-06-07T08:00Z"}\n{"at": "2025-06-09T08:00Z"}\n')
    assert predictions(cli("predict m.sbnc new.jsonl")) == ["b", "a"]


def test_a_small_file_is_warned(cli):
    write(
        Path("in.csv"),
        "day,y\n" + "".join(f"{1 + i % 12:02}/01/2024,{['yes', 'Yes'][i % 2]}\n" for i in range(14)),
    )
    warnings = cli(LEARN).err
    assert "pass --dates dmy or --dates mdy" in warnings
    assert "'yes' and 'Yes' differ only in letter case" in warnings


def test_a_checkpoint_of_the_last_release_reads_its_columns_as_it_did(cli):
    """The fixture learned OLD with release 0.1, to which money and 31/01/2024 were categories."""
    old = streambnc.load(Path(__file__).parent.parent / "storage/format1/run/orders.sbnc")
    run, path = old.metadata["run"], str(write(Path("in.csv"), OLD.encode("cp1252")).absolute())
    run["source"]["paths"], run["position"]["file"] = [path], path
    old.save("m.sbnc")
    write(Path("new.csv"), "cost,day,size\n€2,14/07/2024, -   \n€2,14/07/2024,\n€1,,5%\n")
    result = cli("predict m.sbnc new.csv")
    assert (predictions(result), result.rows[0]) == (["b", "b", ""], result.rows[1])
    assert "'5%' in column 'size' is not a number" in result.err
    write(Path("in.csv"), (OLD + "€3,15/07/2024,4,c,\n" * 9).encode("cp1252"))
    assert cli(f"{LEARN} --resume --json").json["new_rows"] == 9
    assert streambnc.load("m.sbnc").predict_one({"cost": "€3", "day": "15/07/2024"}) == "c"
