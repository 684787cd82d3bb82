"""Dates in their usual spellings give the days that ISO 8601 gives, or a message."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mercer._tabular.readers.table import Options, Rows
from mercer.io import read_table

TIMES = [
    datetime.datetime(*parts) for parts in [(2020, 2, 1, 0, 5, 9), (2020, 12, 31, 23, 59, 1), (1999, 7, 4, 12, 30)]
]
DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%Y/%m/%d", "%b %d %Y", "%A, %B %d, %Y", "%d-%b-%y"]


def column(texts, order=None):
    return Rows.of_frame(pd.DataFrame({"when": texts}), "row", 1, Options(date_order=order)).columns[0]


@pytest.mark.parametrize("clock", ["", " %H:%M:%S", " %I:%M:%S %p", " %H:%M:%S +0000"])
@pytest.mark.parametrize("spelling", DAYS)
def test_spellings(spelling, clock):
    texts, iso = (
        [*(time.strftime(each) for time in TIMES), ""]
        for each in (spelling + clock, "%Y-%m-%d" + " %H:%M:%S" * bool(clock))
    )
    assert column(texts).holds_dates()
    assert_array_equal(column(texts).days(), column(iso).days())
    frame = read_table(io.StringIO(pd.DataFrame({"when": texts, "n": 1}).to_csv(index=False)))
    assert frame["when"].fillna("").tolist() == iso


@pytest.mark.parametrize(
    "texts",
    [
        ["10-49", "1-50"],
        ["May", "June"],
        ["1001-1", "2002-2"],
        ["1.2.3", "2.0.1"],
        ["10:30", "11:45"],
        ["3/4", "1/2"],
        ["1st", "2nd"],
        ["2019-20", "2020-21"],
        ["A 12", "T 2020"],
        ["10.1.10.12", "10.1.10.13"],
    ],
    ids=str,
)
def test_what_only_resembles_dates(texts):
    assert not column(texts).holds_dates()


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/01/2020", "01/02/2020"], "row 2, column 'when': '01/02/2020' could be .* dmy or mdy. Give --date-order"),
        (["20/01/31", "21/02/01"], "dmy or ymd"),
        (["31/12/2020", "30/12/2020", "12/31/2020"], "row 3.* not a date in the order dmy"),
        (["31/12/2020", "Dec 31"], "row 2.* not a date"),
    ],
)
def test_what_cannot_be_told(texts, message):
    with pytest.raises(ValueError, match=message):
        column(texts).days()


def test_a_frame_has_the_usual_order_unless_it_shows_its_own():
    assert column(["02/01/1970"], "dmy").days().tolist() == [1]
    assert column(["02/01/1970", "01/13/1970"], "dmy").days().tolist() == [31, 12]


def test_what_settles_the_order(monkeypatch):
    monkeypatch.setattr("mercer._tabular.readers.lots._LOT_CELLS", 1)

    def first(text, **options):
        frame = read_table(io.StringIO(text), **options)
        return frame["a"][0], " ".join(frame.attrs["notes"])

    rows = "a,b\n" + "01/02/2020,\n" * 30
    assert first(rows, date_order="mdy") == ("2020-01-02", "")
    assert first(rows + "13/02/2020,\n") == ("2020-02-01", "")
    assert first("a,b\n01/02/2020,02/13/2020\n") == ("2020-01-02", "")
    assert first(rows)[0] == "01/02/2020"
    assert "date_order" in first(rows)[1]
    assert "line 33" in first("a,b\n13/02/2020,\n" + rows[4:] + "02/13/2020,\n")[1]


def test_zones_do_not_depend_on_the_machine():
    days = column(["1 Jan 1970 12:00 +0600", "1 Jan 1970 12:00 GMT", "1 Jan 1970 12:00 CET"]).days()
    assert_array_equal(days, np.array([0.25, 0.5, 0.5]))
