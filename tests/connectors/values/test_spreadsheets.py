"""Numbers and dates as spreadsheets write them."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc.values.tables import TableReader
from tests.connectors.values.reading import normalise_table
from tests.connectors.values.test_tables import read


def at(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,234.50", "($12.00)", " $-   "],
        [" $1,234.50 ", " $(12.00)", " $- "],
        ["$ 1234.5", "-$12", "0"],
        ["US$1,234.50", "US$-12.00", "US$0.00"],
        [" 1,234.50 ", " (12.00)", " -   "],
        ["1234.50", "12.00-", "0.00"],
        ["1234.5", "12-", "0"],
        ["1.234,50 €", "-12,00 €", " -   € "],
        ["1\u00a0234,50\u00a0zł", "\u221212,00\u00a0zł", "0,00\u00a0zł"],
        ["CHF 1'234.50", "CHF -12.00", "CHF 0.00"],
        ["£1,234.50", "(£12.00)", "£\u2013"],
        ["1,234.50 USD", "(12.00) USD", "0 USD"],
        ["123450.0%", "(1200%)", "0%"],
        ["123450,0 %", "-1200 %", "0"],
    ],
    ids=lambda cells: cells[0],
)
def test_amounts(cells):
    assert read(cells) == read(cells, column_types={"x": "number"}) == [1234.5, -12, 0]


def test_a_percentage_is_the_fraction_that_the_spreadsheet_holds():
    assert read(["7%", "12.3%", "-"]) == [0.07, 0.123, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["$5", "€6"],
        ["5%", "6"],
        ["$5%", "$6%"],
        ["$", "$$"],
        ["3-", "4-"],
        ["(a)", "(1)"],
        ["1.2.10", "1.13.11"],
    ],
    ids=str,
)
def test_lookalikes_stay_categories(cells):
    assert read(cells) == cells


def test_labels_keep_their_signs():
    assert read(["$5", "(1)"], target="x") == ["$5", "(1)"]


@pytest.mark.parametrize(
    ("first", "later", "unit"), [("$5", "€6", "$"), ("5", "6%", "none"), ("5%", "$6", "%")]
)
def test_another_unit_makes_a_bad_row(first, later, unit):
    reader = TableReader()
    reader.read(pa.table({"x": [first]}))
    table, [fault] = reader.read(pa.table({"x": [first, first, later]}))
    assert (len(table), fault.row) == (2, 2)
    assert f"another unit than the column's, which is {unit}" in fault.reason


def test_an_ambiguous_amount_asks_for_the_decimal_mark():
    with pytest.raises(DataError, match="--decimal"):
        read(["1,234 €"])


PATTERNS = ["%d/%m/%Y", "%m/%d/%Y", "%-m/%-d/%y", "%d.%m.%y", "%Y.%-m.%-d", "%d-%b-%y", "%B %-d, %Y"]
PATTERNS += ["%A, %d %B %Y", "%d. %m. %Y", "%Y年%-m月%-d日"]


@given(
    st.datetimes(datetime(1960, 1, 1), datetime(2040, 1, 1)).map(
        lambda moment: moment.replace(microsecond=0)
    ),
    st.sampled_from(PATTERNS),
    st.sampled_from([" %H:%M:%S", " %-I:%M:%S %p", ", %H:%M:%S UTC"]),
)
def test_a_month_of_dates_settles_its_own_order(start, day, clock):
    moments = [start.replace(tzinfo=UTC) + timedelta(hours=25 * index) for index in range(31)]
    assert read([moment.strftime(day + clock) for moment in moments]) == [m.timestamp() for m in moments]


@pytest.mark.parametrize(
    ("order", "value"), [("dmy", at(2003, 2, 1)), ("mdy", at(2003, 1, 2)), ("ymd", at(2001, 2, 3))]
)
def test_ambiguous_dates_need_the_flag(order, value):
    assert read(["01/02/03"]) == ["01/02/03"]
    assert read(["01/02/03"], dates=order) == read(["01/02/03"], column_types={"x": order}) == [value]
    with pytest.raises(DataError, match="its day or its month; pass --dates"):
        read(["01/02/03"], column_types={"x": "number"})


def test_years_first_are_not_taken_for_days():
    cells = [f"24/01/{day:02}" for day in range(1, 32)]
    assert read(cells) == cells


def test_the_order_is_remembered_and_the_other_one_is_refused():
    reader, resumed = TableReader(), TableReader()
    reader.read(pa.table({"x": ["31/01/2024"]}))
    resumed.restore(reader.state())
    table, [slip] = resumed.read(pa.table({"x": ["01/02/2024", "31/02/2024"]}))
    assert (table["x"].to_pylist(), slip.fatal) == ([at(2024, 2, 1)], False)
    _, [contrary] = resumed.read(pa.table({"x": ["01/02/2024", "01/31/2024"]}))
    assert contrary.fatal
    assert "no date in the order dmy" in contrary.reason


@pytest.mark.parametrize("serial", [45322, "45322.5"])
def test_serial_numbers_are_no_dates(serial):
    with pytest.raises(DataError, match="spreadsheet's serial number"):
        read([serial], column_types={"x": "time"})


def test_columns_of_the_last_release_are_read_as_they_were():
    reader = TableReader()
    columns = [["cost", "text", False, False, False], ["size", "number", False, True, None]]
    reader.restore({"columns": columns, "positions": {}})
    table, faults = reader.read(pa.table({"cost": ["$5", "$6", "$7"], "size": ["1", " -   ", "5%"]}))
    assert table.to_pylist() == [{"cost": "$5", "size": 1}, {"cost": "$6", "size": None}]
    assert "'5%' in column 'size' is not a number" in faults[0].reason


@pytest.mark.parametrize(
    "moment",
    [
        "2024-01-31T23:30:00-01:00",
        "Feb 1, 2024 12:30 AM",
        datetime(2024, 2, 1, 0, 30),
        1706747400,
        1706747400000,
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [{"calendar": ["At"]}, {"column_types": {"at.hour": "number", "at.weekday": "text", "at.month": "text"}}],
    ids=["learning", "predicting"],
)
def test_calendar(moment, options):
    assert normalise_table(pa.table({"at": [moment, None]}), ReadOptions(**options)).to_pylist() == [
        {"at.hour": 0, "at.weekday": "Thu", "at.month": "Feb"},
        {"at.hour": None, "at.weekday": None, "at.month": None},
    ]
