"""Long integers and far dates keep their values."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest

from mercer._tabular.readers.cells import Column
from mercer.io import read_table

LONG = [-(2**53) - 1, -(2**53) - 3, 5]
ARFF = "@relation r\n@attribute a integer\n@attribute b real\n@data\n"


def npz(values):
    np.savez(stream := io.BytesIO(), a=values)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        pd.DataFrame({"a": LONG, "b": 1}).to_csv(index=False).encode(),
        pd.DataFrame({"a": LONG}).to_parquet(),
        npz(LONG),
        (ARFF + "".join(f"{value},1\n" for value in LONG)).encode(),
        "".join(f"{value} 1:1\n" for value in LONG).encode(),
    ],
    ids=["csv", "parquet", "npz", "arff", "svmlight"],
)
def test_long_integers_are_kept(content):
    assert list(map(int, read_table(io.BytesIO(content)).iloc[:, 0])) == LONG


def test_arff_numbers():
    assert read_table(io.StringIO(ARFF + "1.5,2\n{1 3}\n")).to_dict("list") == {"a": [1.5, 0], "b": [2, 3]}
    for row, message in [("x,1", "'x' is not a number"), ("1,2,%z", "Bad @DATA")]:
        with pytest.raises(ValueError, match=f"line 5: {message}"):
            read_table(io.StringIO(ARFF + row))


def test_what_an_svmlight_table_loses_is_noted():
    assert read_table(io.StringIO("1 qid:1 1:9007199254740993\n")).attrs["notes"] == [
        "Left out the qids.",
        "The integer 9007199254740993 at line 1 is rounded to a float.",
    ]


def days(texts):
    return Column("when", np.array(texts, object), np.arange(len(texts)), "row").days()


@pytest.mark.parametrize("finest", [[], ["2020-01-01T00:00:00.000000001"]], ids=["microseconds", "nanoseconds"])
def test_dates_of_any_year(finest):
    texts = ["9999-12-31T23:00:00-05:00", "2024-01-01T06:00", "0001-01-01", "1600-02-29 12:00:00.5", "2400-02-29"]
    times = [datetime.datetime.fromisoformat(text) for text in texts]
    epoch, day = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(1)
    expected = [(time.replace(tzinfo=time.tzinfo or datetime.UTC) - epoch) / day for time in times]
    np.testing.assert_array_equal(days([*texts, "", *finest])[:6], [*expected, np.nan])


@pytest.mark.parametrize("text", ["2300-02-29", "9999-13-01", "now"])
def test_what_is_no_date(text):
    with pytest.raises(ValueError, match="is not a date"):
        days([text])
