"""The svmlight reader and writer, against scikit-learn's reader and Python's own parsing."""

import bz2
import gzip
import io
import itertools
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sklearn.datasets
from numpy.testing import assert_array_equal

from mercer._files import limits
from mercer.io import dump_svmlight_file, load_svmlight_file

CLEAN = b"1 1:0.5 3:-2e3\n-1 2:7\n2\n"
EXPECTED = [[0.5, 0, -2000], [0, 7, 0], [0, 0, 0]]


def load(text, **options):
    return load_svmlight_file(io.BytesIO(text), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.decode().encode("utf-8-sig"),
        CLEAN.decode().encode("utf-16"),
        b"# caf\xe9\n\n+1 qid:4\t3:-2E+3  1:+.5 # note\n \n-1. qid:4 2:7#note\n2 qid:5 \n\n",
        b"1 0:0.5 2:-2e3\n-1 1:7\n2\n",
        gzip.compress(CLEAN),
        bz2.compress(CLEAN),
        lzma.compress(CLEAN),
    ],
    ids=itertools.count(),
)
def test_spellings_of_one_file(text, monkeypatch):
    for size in (2**20, 3):
        monkeypatch.setattr("mercer._files.scanner._PIECE_BYTES", size)
        X, y = load(text)
        assert (X.toarray().tolist(), y.tolist()) == (EXPECTED, [1, -1, 2])


@pytest.mark.parametrize(
    "token",
    [
        "1:0,5",
        "1:",
        ":1",
        "1:nan",
        "1:inf",
        "1:1e999",
        "-1:2",
        "1.5:2",
        "a:1",
        "7",
        "1:2:3",
        "1:--2",
        "1:+-2",
        "1:0x10",
        "1:1_0",
        "qid:x",
        "9" * 30 + ":1",
        "1:\u00e9",
        "1:1e",
    ],
)
@pytest.mark.parametrize("before", ["", "9:1 "])
def test_an_error_names_the_line_and_the_token(token, before):
    with pytest.raises(ValueError, match="line 4") as caught:
        load(f"1 1:1\r\n\n# note\n1 {before}{token} 12:1\n1 1:1\n".encode())
    assert repr(token) in str(caught.value)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (b"1 2:1 1:3 2:4\n", {}, "line 1: '2:4' repeats"),
        (b"1 1:1\n1:2\n", {}, "line 2: the label is missing"),
        (b"spam 1:1\n", {}, "'spam' is not a finite number"),
        (b"1,2 1:1\n", {}, "multilabel"),
        (b"1 1:1\n1 0:1\n", {"zero_based": False}, "line 2: index 0"),
        (b"1 1:1\n1 5:1\n", {"n_features": 4}, "line 2: index 5"),
        (b"1 qid:1 1:1\n1 1:1\n", {"query_id": True}, "line 2: the qid"),
        (b"1 1:1e300\n", {"dtype": np.float32}, "line 1"),
        (gzip.compress(CLEAN, mtime=0)[:-9], {}, "cut short"),
    ],
)
def test_other_errors(text, options, message):
    with pytest.raises(ValueError, match=message):
        load(text, **options)


def test_limits(monkeypatch):
    X, _ = load(f"1 3:1 {limits.FEATURE_INDEX}:2\n".encode())
    assert (X.shape, X.indices.tolist()) == ((1, limits.FEATURE_INDEX), [2, limits.FEATURE_INDEX - 1])
    with pytest.raises(ValueError, match="over the limit"):
        load(f"1 {limits.FEATURE_INDEX + 1}:2\n".encode())

    class Endless:
        def read(self, size):
            return b"1" * size

    with pytest.raises(ValueError, match="line 1: a line may have at most 64 MiB"):
        load_svmlight_file(Endless())


@pytest.mark.parametrize("zero_based", [False, True])
@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz"])
def test_the_writer_round_trips_every_bit_and_column(tmp_path, name, zero_based):
    rng = np.random.default_rng(0)
    X = np.nan_to_num(rng.integers(0, 2**64, (50, 40), np.uint64).view(float), posinf=0, neginf=0)
    X[rng.random(X.shape) < 0.5], X[:, [0, -1]], X[3], X[4, 5] = 0, 0, 0, 5e-324
    y, qids = rng.normal(size=50), rng.integers(0, 2**50, 50)
    dump_svmlight_file(sp.csc_array(X), y, tmp_path / name, zero_based=zero_based, query_id=qids, comment="a\nb")
    for reader in (load_svmlight_file, sklearn.datasets.load_svmlight_file):
        loaded = reader(str(tmp_path / name), query_id=True)
        for actual, expected in zip([loaded[0].toarray(), *loaded[1:]], [X, y, qids], strict=True):
            assert_array_equal(actual, expected)


def test_multilabel():
    stream = io.StringIO()
    dump_svmlight_file([[0, 1], [2, 0], [0, 0]], [[1, 0, 1], [0, 0, 0], [0, 0, 0]], stream, multilabel=True)
    assert stream.getvalue() == "0,2 2:1\n 1:2\n 2:0\n"
    X, y = load_svmlight_file(io.StringIO(stream.getvalue()), multilabel=True)
    assert (X.toarray().tolist(), y) == ([[0, 1], [2, 0], [0, 0]], [(0, 2), (), ()])


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a").write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        dump_svmlight_file([[1]], [1], path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


LONG = [2**53 + 1, -(2**63), 2**63 - 1]


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        sp.csc_array,
        lambda rows: pd.DataFrame(rows).astype({1: float}),
        lambda rows: pa.table({"a": LONG, "b": [1.0] * 3}),
    ],
)
def test_long_integers_go_out_and_come_back(make):
    rows = [[value, 1] for value in LONG]
    dump_svmlight_file(make(rows), LONG, stream := io.BytesIO(), query_id=LONG)
    assert stream.getvalue().decode() == "".join(f"{value} qid:{value} 1:{value} 2:1\n" for value in LONG)
    X, y, qids = load(stream.getvalue(), dtype=np.int64, query_id=True)
    assert (X.toarray().tolist(), y.tolist(), qids.tolist()) == (rows, LONG, LONG)


def test_long_integers_in_other_places():
    X, _ = load(b"0 3:9.007199254740993e15 1:18446744073709551615 2:1e19", dtype=np.uint64)
    assert X.toarray().tolist() == [[2**64 - 1, 10**19, 2**53 + 1]]
    assert load(b"9007199254740993,1 1:1", multilabel=True)[1] == [(1, 2**53 + 1)]
    assert load(b"1.234567890123457e+18 1:1e23")[1].dtype == float
    assert load(b"1 qid:-1 1:1", query_id=True)[2].tolist() == [-1]
    for text in (b"0.5 1:1\n9007199254740993 1:1", b"0 1:1\n0 1:9007199254740993"):
        with pytest.warns(UserWarning, match="line 2.* rounded"):
            load(text)


@pytest.mark.parametrize("token", [f"1:{2**63}", f"1:{-(2**63) - 1}", "1:0.5", f"qid:{2**63}", f"qid:{-(2**63) - 1}"])
def test_what_int64_cannot_hold_is_refused(token):
    with pytest.raises(ValueError, match="line 1"):
        load(f"0 {token}".encode(), dtype=np.int64)


@pytest.mark.parametrize("name", ["X", "y", "query_id"])
def test_a_masked_value_is_refused(name):
    given = {"X": np.array([[1], [2]]), "y": [1, 2], "query_id": [1, 2]}
    with pytest.raises(ValueError, match=f"{name} has a masked value at row 1"):
        dump_svmlight_file(f=io.BytesIO(), **given | {name: np.ma.masked_equal(given[name], 2)})


def test_lists_of_labels_are_not_taken_for_marks():
    with pytest.raises(ValueError, match="0 and 1"):
        dump_svmlight_file(np.eye(2), [(1, 2), (3, 4)], io.BytesIO(), multilabel=True)
