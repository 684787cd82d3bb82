"""However a table was saved, it gives the clean file's values or an error that names the cause."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from mercer.io import read_table

ROWS = [["café", "1.5", "10"], ["tea", "", "2000"], ["café", "-0.25", "30"], ["tea", "4", "40"], ["tea", "5", "50"]]
HEADER = ["drink", "price", "sold"]
EXPECTED = pd.DataFrame(
    {"drink": [row[0] for row in ROWS], "price": [1.5, np.nan, -0.25, 4, 5], "sold": [10, 2000, 30, 40, 50]}
)


def text(delimiter=",", cell=lambda cell: cell, rows=(HEADER, *ROWS), end="\n"):
    return "".join(delimiter.join(map(cell, row)) + end for row in rows)


def read(content, **options):
    return read_table(io.BytesIO(content if isinstance(content, bytes) else content.encode()), **options)


def saved(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("a.csv", text())


def workbook(stream):
    with pd.ExcelWriter(stream, engine="openpyxl") as book:
        pd.DataFrame([["Notes"]]).to_excel(book, sheet_name="About", header=False, index=False)
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
        book.sheets["Data"]["A1"] = "Sales"


ARFF = "% a\n@RELATION a\n@attribute drink {café, tea}\n@attribute\tprice real\n@attribute 'sold' integer\n@data\n"
SPELLINGS = {
    "clean": text(),
    "tabs": text("\t"),
    "bars": text("|"),
    "decimal commas": text(";", lambda cell: cell.replace(".", ",").replace("2000", "2.000")),
    "quoted decimal commas": text(",", lambda cell: f'"{cell.replace(".", ",")}"'),
    "thousands": text(",", lambda cell: cell.replace("2000", '"2,000"')),
    "currency": text(",", lambda cell: cell.replace("1.5", "$1.50").replace("-0.25", "($0.25)")),
    "sep": "sep=;\n" + text(";"),
    "spaces": text("   ", lambda cell: cell or "NA"),
    "mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 unmarked": text().encode("utf-16-le"),
    "1252": text().encode("cp1252"),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "blank rows": "\n" + text(end="\n,,\n\n"),
    "title": "Sales in May\n\n" + text(),
    "padded title": "Sales in May,,\n,,\n" + text(),
    "comment": "# one, two, three, four\n" + text(),
    "padded": text(",", lambda cell: f"  {cell} "),
    "padded quotes": text(",", lambda cell: f' "{cell}" '),
    "spare delimiters": text(end=",,\n"),
    "question mark": text(",", lambda cell: cell or "?"),
    "dash": text(",", lambda cell: cell or "-"),
    "total": text() + "Total,10.25,2130\n",
    "header twice": text(rows=[HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "gzip": gzip.compress(text().encode()),
    "zstd": pa.compress(text().encode(), "zstd", asbytes=True),
    "zip": saved(zipped),
    "xlsx": saved(workbook),
    "parquet": saved(EXPECTED.set_axis([5, 3, 9, 1, 0]).to_parquet),
    "gzipped parquet": gzip.compress(saved(EXPECTED.to_parquet)),
    "arff": ARFF + text(",", lambda cell: cell or "?", ROWS),
    "npz": saved(lambda stream: np.savez(stream, **{name: np.array(list(EXPECTED[name])) for name in HEADER})),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table(content, monkeypatch):
    for size in (10**6, 4):
        monkeypatch.setattr("mercer._tabular.readers.formats._LOT_CELLS", size)
        assert_frame_equal(read(content), EXPECTED)


def test_no_header():
    assert_frame_equal(read(text(rows=ROWS)), EXPECTED.set_axis(["1", "2", "3"], axis=1))
    assert len(read(text(rows=ROWS), header=True)) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\nx,"1,234"\ny,"2,500"\nz,7\n', "line 2, column 'b': '1,234' could have a decimal comma"),
        ("a;b\nx;1,5\ny;2,5\nz;3.25\n", "line 4, column 'b': '3.25' is not a number"),
        ("a,b\n1,2\n3,4\n5,6x\n7,8\n", "line 4, column 'b': '6x' is not a number"),
        ("a,b\n1,2\n3,inf\n5,6\n", "line 3, column 'b': 'inf' is not finite"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 cells"),
        ("a,b\n1,2\n4,5,6\n6,7\n", "line 3: 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n4,w\n', "line 2: a quote"),
        ("0,1,2\n" + "5,6,7\n8,3,1\n" * 3, "could be a header"),
        ("about 1,2,3\n4,5,6\n7,8,9\n", "could be a header"),
        ("", "no rows"),
        ("a,b\n", "no rows"),
        (b"\x01\x02\x03\x04\x00\x05", "binary"),
        (b"a,b\n\x81,2\n", "line 2: this is not cp1252"),
        (b"\xd0\xcf\x11\xe0", "old or encrypted Excel"),
        (SPELLINGS["parquet"][:-20], "cannot be read as Parquet"),
        (SPELLINGS["xlsx"][:-30], "cut short"),
        (ARFF + "tea,1,1\nmilk,1,1\n", "line 8"),
        (saved(lambda stream: np.savez(stream, a=np.array([{}]))), "cannot be read as npz"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else value[:30],
)
def test_errors(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous():
    content = 'a,b,c\nx,"1,234",1\ny,"2,500",-99\nz,7,2\n'
    assert read(content, decimal=",")["b"].tolist() == [1.234, 2.5, 7]
    frame = read(content, decimal=".", missing=["-99"], categorical=["C"])
    assert (frame["b"].tolist(), frame["c"].fillna("gap").tolist()) == ([1234, 2500, 7], ["1", "gap", "2"])


def test_text_stays_text():
    frame = read('zip,id,note,note\n01234,12345678901234567891,"a, ""b""\nc",none\n20000,12345678901234567892,=1,-\n')
    assert frame.to_numpy().tolist()[0] == ["01234", "12345678901234567891", 'a, "b"\nc', "none"]
    assert list(frame.columns) == ["zip", "id", "note", "note (4)"]


def test_tab_separated_text_may_have_loose_quotes():
    messages = ['"Hello, he said', "plain, text", 'and bye"', "more, more"]
    frame = read("".join(f"{label}\t{message}\n" for label, message in zip("abab", messages, strict=True)))
    assert frame["2"].tolist() == messages


def test_svmlight_and_matrices():
    assert read("1 2:5\n0 2:1 70000:3\n").to_dict("list") == {"label": [1, 0], "2": [5, 1], "70000": [0, 3]}
    arrays = {"X_train": np.eye(2), "y_train": [3, 4], "X_test": np.ones((2, 2)), "y_test": [5, 6]}
    assert list(read(saved(lambda stream: np.savez(stream, **arrays)))) == ["X_train1", "X_train2", "y_train"]
