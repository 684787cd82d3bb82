"""A tiny file that stands for a huge one is refused in little memory."""

import gzip
import io
import lzma
import tracemalloc
import zipfile
import zlib
from functools import partial

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from archives import rewritten, rezipped

import mercer
from mercer.io import load_libsvm_model, read_table

RANGE = {"type": "range", "start": 0, "stop": 2**25, "step": 1}
LINEAR = b"solver_type L2R_L2LOSS_SVR\nnr_class 2\nnr_feature 1\nbias -1\nw\n"
load = partial(mercer.load, max_bytes=500_000)


def bytes_of(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def model_with(value):
    return rewritten(
        bytes_of(partial(mercer.save, mercer.SVC())), lambda document, _: document["model"].update(C=value)
    )


def npz_of_shape(shape, kind="<f8"):
    header = {"descr": kind, "fortran_order": False, "shape": shape}
    member = bytes_of(lambda stream: np.lib.format.write_array_header_1_0(stream, header))
    return rezipped(bytes_of(lambda stream: np.savez(stream, X=[1])), "X.npy", lambda _: member)


def sheet_with(rows):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2]):
        book.active.append(row)
    end = b"</sheetData>"
    return rezipped(bytes_of(book.save), "xl/worksheets/sheet1.xml", lambda xml: xml.replace(end, rows + end))


def parquet_of(column, **options):
    options |= {"compression": "zstd", "store_schema": False}
    return bytes_of(lambda stream: pyarrow.parquet.write_table(pa.table({"a": column}), stream, **options))


def zipped_zeros():
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", b"\0")
    return stream.getvalue()


def xz_with_a_huge_dictionary():
    data = bytearray(lzma.compress(b"a,b\n1,2\n"))
    data[16] = 38
    data[20:24] = zlib.crc32(data[12:20]).to_bytes(4, "little")
    return bytes(data)


def sparse_arff():
    attributes = "".join(f"@attribute a{j} numeric\n" for j in range(1000))
    return f"@relation r\n{attributes}@data\n".encode() + b"{}\n" * 100_000


CASES = {
    "tuple of a range": (mercer.load, lambda: model_with({"type": "tuple", "items": RANGE}), "damaged"),
    "dict of ranges": (mercer.load, lambda: model_with({"type": "dict", "keys": RANGE, "values": RANGE}), "damaged"),
    "series of a range": (mercer.load, lambda: model_with({"type": "series", "values": RANGE}), "damaged"),
    "range in a record": (load, lambda: model_with({"type": "splitter.PredefinedSplit", "test_fold": RANGE}), "max_b"),
    "many lists": (load, lambda: model_with([[]] * 100_000), "max_bytes"),
    "gzip around a model": (load, lambda: gzip.compress(b"PK\3\4" + bytes(2**24)), "limit"),
    "long header": (load_libsvm_model, lambda: gzip.compress(b"svm_type" + b" 10" * 2**20), "too long"),
    "npz without its values": (read_table, lambda: npz_of_shape((10**9,)), "stated size"),
    "npz of no rows": (read_table, lambda: npz_of_shape((0, 10**9)), "no rows"),
    "npz of empty texts": (read_table, lambda: npz_of_shape((10**9,), "<U0"), "plain values"),
    "npz of one long row": (read_table, lambda: bytes_of(partial(np.savez, X=np.zeros((1, 2**21), bool))), "columns"),
    "npz in bzip2": (read_table, zipped_zeros, "compression"),
    "far row": (read_table, lambda: sheet_with(b'<row r="99999999999"><c><v>1</v></c></row>'), "a row beyond"),
    "far blank cells": (read_table, lambda: sheet_with(b'<row><c r="XFD1"/></row>' * 10**4), "limit"),
    "one text": (read_table, lambda: parquet_of(pa.DictionaryArray.from_arrays([0] * 10**4, ["x" * 10**5])), "limit"),
    "one text in deltas": (
        read_table,
        lambda: parquet_of(["x" * 10**5] * 10**3, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
        "limit",
    ),
    "long body": (load_libsvm_model, lambda: gzip.compress(LINEAR + b"1234567\n" * 2**23, 1), "there are more"),
    "commas": (read_table, lambda: gzip.compress(b"a," * 2**20 + b"a\n"), "columns"),
    "xz": (read_table, xz_with_a_huge_dictionary, "Memory usage"),
    "sparse rows": (read_table, lambda: lzma.compress(sparse_arff()), "limit"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_in_little_memory(name, monkeypatch):
    read, make, message = CASES[name]
    file = io.BytesIO(make())
    if name == "sparse rows":  # which are counted as they come
        monkeypatch.setattr("mercer._files.limits.TABLE_BYTES", 0)
        monkeypatch.setattr("mercer._files.limits.TABLE_BYTES_A_BYTE", 1000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read(file)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def test_a_long_range_as_a_parameter_costs_nothing():
    folds = [(range(2**25), range(2**25, 2**26))]
    assert load(io.BytesIO(bytes_of(partial(mercer.save, mercer.SVCCV(cv=folds))))).cv == folds
