"""Dates, numbers and totals rows in tables, where one cell's meaning depends on the others."""

import io
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import treadle
from treadle.ingest.files import Layout, read_calls
from treadle.model.errors import UnreadableFile


def read(function, text):
    task = treadle.App("memory://").task(function)
    calls = read_calls(io.BytesIO(text.encode()), "rows.csv", task, Layout(), {})
    return [tuple(task.signature.read(call.body)[0]) for call in calls]


def meet(at: datetime): ...
def trip(start: date, end: date, price: Decimal): ...
def bill(customer: str, city: str, units: int, amount: Decimal, note: str = ""): ...
def untyped(customer, amount): ...


def moments(*cells):
    return [at for (at,) in read(meet, "at\n" + "".join(f'"{cell}"\n' for cell in cells))]


@pytest.mark.parametrize(
    "cells",
    [
        ("01.02.2030", "31.01.2030"),
        ("1/2/2030", "31/01/2030"),
        ("2/1/2030", "1/31/2030"),
        ("02-01-2030 00:00", "1-31-2030 12:00:00 AM"),
        ("1 Feb 2030", "31-Jan-2030"),
        ("February 1st, 2030", "Thursday, 31 January 2030"),
        ("2030/2/1", "2030.01.31"),
        ("2030-02-01", "31/01/2030"),
    ],
)
def test_a_column_of_dates_is_read_in_the_order_that_it_shows(cells):
    assert moments(*cells) == [datetime(2030, 2, 1), datetime(2030, 1, 31)]
    assert moments(*cells[::-1]) == [datetime(2030, 1, 31), datetime(2030, 2, 1)]


@pytest.mark.parametrize(
    "cell",
    [
        "31.01.2030 14:30 +01:00",
        "1/31/2030 1:30 PM UTC",
        "Thu Jan 31 2030 15:30:00 GMT+0200",
        "31/01/2030 15:30 GMT +2",
        "Jan 31 13:30 UTC 2030",
    ],
)
def test_a_time_keeps_its_offset(cell):
    assert moments(cell) == [datetime(2030, 1, 31, 13, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2030", "05/05/2030", "31 Jan 2030"], "the day or the month first"),
        (["31/01/2030", "01/31/2030"], "line 3, column 1 (at): '01/31/2030' does not have the day first"),
        (["1/31/65"], "no four-digit year"),
        (["31 Jan 2030 10:00 CST"], "time zone 'CST'"),
        *(
            ([cell], "is not a date")
            for cell in ["Jan 2030", "1/2030", "31 Jan", "10:30", "2030-31-01", "47514"]
        ),
        *(
            ([cell], "is not a date")
            for cell in ["31.02.2030", "31.01.2030 10.30", "31.01.2030 10:00 11:30", "soon"]
        ),
    ],
)
def test_no_part_of_a_date_is_guessed(cells, message):
    with pytest.raises(UnreadableFile) as caught:
        moments(*cells)
    assert message in str(caught.value)


def test_the_last_rows_can_settle_each_column_and_the_decimal_mark():
    doubtful = "01/02/2030;01/02/2030;1,234\n"
    text = f"start;end;price\n{doubtful * 300}13/01/2030;01/02/2030;2\n01/02/2030;01/13/2030;0,5\n"
    assert read(trip, text) == [
        *[(date(2030, 2, 1), date(2030, 1, 2), Decimal("1.234"))] * 300,
        (date(2030, 1, 13), date(2030, 1, 2), 2),
        (date(2030, 2, 1), date(2030, 1, 13), Decimal("0.5")),
    ]


def test_negative_numbers_as_accounts_write_them():
    rows = read(bill, 'customer,city,units,amount\na,b,(5),"1,234.50-"\n')
    assert rows == [("a", "b", -5, Decimal("-1234.50"))]


BILLS = "customer,city,units,amount,note\n" + "Ada,Rome,2,10.25,\nBo,Oslo,5,7.50,late\n" * 100


@pytest.mark.parametrize(
    "row",
    [
        "Total,,700,1775.00,",
        "TOTAL:,all,700,1775,",
        'Total of all cities,all,700,"1,775.00",',
        "Summe,,,1775",
        ",Grand total,700,1775.00,",
        "Total,,1515,251254.74,",
        "Total,all,1515,251254.74,",
        "Yhteensä,,700,1775.00,",
        ",,700,1775.00,",
    ],
)
def test_a_totals_row_is_named(row):
    with pytest.raises(UnreadableFile, match=r"line 202: '.*' looks like a totals row"):
        read(bill, f"{BILLS}{row}\n,,,,\n")


def test_subtotals_are_found_in_columns_of_text_too():
    with pytest.raises(UnreadableFile, match="3 faults") as caught:
        read(untyped, "customer;amount\na;1,5\nb;2\nEast total;3,5\nc;4\nd;5\nWest total;9\nTotal;12,5\n")
    assert re.findall(r"line (\d)", caught.value.__notes__[0]) == ["4", "7", "8"]


@pytest.mark.parametrize(
    "rows",
    [
        "Total,Paris,1,9.99,\n",
        "Total,Paris,9,99.99,\nCy,Bern,1,1,\n",
        "Total Wine,,1,9.99,\n",
        "Cy,Bern,700,1775,\n",
    ],
)
def test_a_row_that_only_resembles_totals_is_a_job(rows):
    assert read(bill, BILLS + rows)[200][0] == rows.split(",")[0]
