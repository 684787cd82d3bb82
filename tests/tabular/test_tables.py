"""However a table was saved, it gives the clean file's values or an error that names the cause."""

import gzip
import io
import zipfile

import numpy as np
import openpyxl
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
    "total of another name": text() + "Sum,10.25,2130\n",
    "units": text(rows=[HEADER, ["", "EUR", "cups"], ["", "Avg", "Sum"], *ROWS]),
    "no units": text(rows=[HEADER, ["", "-", "-"], *ROWS]),
    "group names": "What,How much,How much\n" + text(),
    "details": "Exported,2020-01-01,noon\nRows,5,\n\n" + text(),
    "currency code": text(",", lambda cell: cell.replace("1.5", "1.50 EUR").replace("-0.25", "EUR -0.25")),
    "trailing minus": text(",", lambda cell: cell.replace("-0.25", "0.25-")),
    "full width": text(",", lambda cell: cell.replace("30", "\uff13\uff10")),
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
        monkeypatch.setattr("mercer._tabular.readers.lots._LOT_CELLS", size)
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
        ("a;b\nx;1.200 €\ny;950 €\n", "line 2, column 'b': '1.200 €' could have a decimal point"),
        ("a;b;c\n1,5;2.5;1.234\n2,5;3.5;2.345\n", "line 2, column 'c': '1.234' could have a decimal point"),
        ("a,b\nKöln,1\nMálaga,2\n".encode() + b"Z\xfcrich,3\n", "line 4: this is not utf-8"),
        ("a,b,c,d\n" + text(), "line 1: 4 cells.*--skip-rows"),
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


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Köln", "Genève", "Málaga"]),
        ("cp1252", ["°C", "µm", "§"]),
        ("cp1252", ["Århus", "Tromsø", "GRÖßE"]),
        ("cp1252", ["£", "é", "€"]),
        ("cp1250", ["Łódź", "Częstochowa", "Białystok", "Świętokrzyskie"]),
        ("cp1251", ["Новгород", "Владимир", "Пермь"]),
        ("cp1253", ["Αθήνα", "Πάτρα", "Λάρισα"]),
        ("gbk", ["中国", "日本", "美国"]),
        ("shift_jis", ["東京", "おおさか", "名古屋"]),
        ("euc_kr", ["서울", "부산", "대구"]),
    ],
)
def test_code_pages(encoding, words):
    frame = read(("word,n\n" + "".join(f"{word},{k}\n" for k, word in enumerate(words * 20))).encode(encoding))
    assert frame["word"].tolist() == words * 20
    assert ("Windows-1252" in frame.attrs["notes"][0]) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("n,tags\n" + "1,a;b;c\n" * 80, {"n": 1, "tags": "a;b;c"}),
        ("cost, EUR;size, cm\n1,5;2,5\n3,5;4,5\n", {"cost, EUR": 1.5, "size, cm": 2.5}),
        ("1,5;2,5\n3,5;4,5\n", {"1": 1.5, "2": 2.5}),
        ("Sales, May\n\nwho\tn\nLee, A\t1\nWu, B\t2\n", {"who": "Lee, A", "n": 1}),
        ("cost\n1,5\n2,25\n", {"cost": 1.5}),
        ("a;b\n1,5;48.137\n2,5;50.9\n", {"a": 1.5, "b": 48.137}),
        ("a;b\n1.200 €;2,50 EUR\n950 €;3,10 EUR\n", {"a": 1200, "b": 2.5}),
        ("a,b\n5 USD,1\n6 EUR,2\n7 EUR,3\n", {"a": "5 USD", "b": 1}),
        ("land,2000,2005\nA,1.5,2\nB,2.5,3\n", {"land": "A", "2000": 1.5, "2005": 2}),
        ("A,2000,2005\nB,1990,1992\nC,1981,1999\n", {"1": "A", "2": 2000, "3": 2005}),
    ],
)
def test_first_row(content, expected):
    assert read(content).iloc[0].to_dict() == expected


@pytest.mark.parametrize(("last", "n_rows"), [(",Total,", 3), ("d,Total,6", 3), ("d,Total,9", 4)])
def test_a_total_in_a_later_column(last, n_rows):
    frame = read(f"code,firm,n\na,BP,1\nb,Eni,2\nc,OMV,3\n{last}\n")
    assert len(frame) == n_rows
    assert "total" in frame.attrs["notes"][0]


def sheet(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return saved(book.save)


def test_skip_rows():
    rows = [["a", "b", "c"], ["1", "2", "3"], HEADER, *ROWS]
    for content in (text(rows=rows), sheet(rows), '{"a": "\nb\n' + text()):
        assert_frame_equal(read(content, skip_rows=2), EXPECTED)
    with pytest.raises(ValueError, match="line 9: 1 cells"):
        read(text(rows=[*rows, ["x"]]), skip_rows=2)
    for content, count in [(SPELLINGS["parquet"], 1), (text(), -1)]:
        with pytest.raises(ValueError, match="skip"):
            read(content, skip_rows=count)


@pytest.mark.parametrize("decimal", [None, ","])
def test_stored_numbers_keep_their_values(decimal):
    frame = read(sheet([["a", "b"], [1.125, "1,5"], [2.375, 2.125], [3, "1.000,5"]]), decimal=decimal)
    assert frame.to_dict("list") == {"a": [1.125, 2.375, 3], "b": [1.5, 2.125, 1000.5]}


def test_an_unsure_encoding_is_named():
    assert "may be cp1250" in read("a,b\nŁódź,1\nPlzeň,2\n".encode("cp1250")).attrs["notes"][0]


def test_formulas_without_values():
    assert "formula in B4" in read(sheet([["a", "b"], [0, 1], [1, None], [2, "=A4*2"]])).attrs["notes"][0]
    assert not read(sheet([["a", "b"], [0, 1], [1, None]])).attrs["notes"]


def test_formats_with_nulls_keep_na():
    arff = "@relation r\n@attribute a {NA,ZA}\n@data\nNA\n?\nZA\n"
    for content in (pd.DataFrame({"a": ["NA", None, "ZA"]}).to_parquet(), arff):
        assert read(content)["a"].fillna("gap").tolist() == ["NA", "gap", "ZA"]


def test_parquet_lists(monkeypatch):
    frame = read(pd.DataFrame({"v": [[1.5, 2], None, [3, 4]], "w": [[1], [], [2, 3]]}).to_parquet())
    np.testing.assert_array_equal(frame[["v1", "v2"]], [[1.5, 2], [np.nan, np.nan], [3, 4]])
    assert "'w' holds list" in frame.attrs["notes"][1]
    monkeypatch.setattr("mercer._tabular.readers.lots._LOT_CELLS", 1)
    with pytest.raises(ValueError, match="row 51, column 'v': a list of 1 numbers"):
        read(pd.DataFrame({"v": [[1, 2]] * 50 + [[3]]}).to_parquet())
