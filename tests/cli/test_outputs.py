"""What the commands write, of awkward labels, wide tables and odd models."""

import csv
import gzip
import io
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import mercer as command
from numpy.testing import assert_array_equal

import mercer
from mercer._cli.main import run

pytestmark = pytest.mark.usefixtures("in_scratch")
LABELS = ["a\r=1", "b\x1b[2J"]


@pytest.fixture
def frame():
    codes = np.arange(20) % 2
    frame = pd.DataFrame({"x\a": codes + np.arange(20) / 50, "kind": np.where(codes, "p", "q")})
    frame = frame.assign(label=np.array(LABELS)[codes])
    frame.to_csv("d.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    command("fit d.csv -t label --no-search -o m")
    return frame


def test_control_characters_stay_in_their_cells(frame):
    rows = list(csv.reader(io.StringIO(command("predict m d.csv -p").out, newline="")))
    assert [row[0] for row in rows] == ["label", *frame["label"]]


def test_control_characters_are_spelt_out_on_a_terminal(frame, monkeypatch):
    class Screen(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(screen := Screen()))
    assert run(["predict", "m", "d.csv", "-p", "--keep", "1"]) == 0
    assert screen.getvalue().decode().replace("\n", "").isprintable()
    assert b"b\\x1b[2J" in screen.getvalue()


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_a_table_model_takes_other_frames(frame, library):
    model, frame = mercer.load("m"), frame.iloc[:, ::-1].astype({"label": "category"})
    other = pa.table(frame) if library == "pyarrow" else pytest.importorskip("polars").from_arrow(pa.table(frame))
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        assert_array_equal(getattr(model, method)(other), getattr(model, method)(frame))


def test_the_format_is_named_under_the_compression(frame):
    pytest.importorskip("onnx")
    pytest.importorskip("matplotlib")
    assert '"format": "onnx"' in command("export m -o m.onnx.gz --json").out
    command("plot m -o m.pdf.gz")
    assert gzip.decompress(Path("m.pdf.gz").read_bytes()).startswith(b"%PDF")


@pytest.mark.parametrize(
    "words",
    ["fit d -o", "predict m d -o", "export m -o", "encode m d -o", "plot m -o", "svm-train d", "svm-predict d m"],
)
def test_an_output_is_checked_before_any_input(words):
    assert "Cannot write" in command(words, "x" * 300, status=1).err
    assert not os.listdir()


def test_scaling_keeps_qids_and_long_labels():
    Path("d").write_text("9007199254740993 qid:-4 1:1 2:3\n0 1:-3 3:2\n1 qid:0 2:1\n")
    expected = "9007199254740993 qid:-4 1:1 2:1 \n0 3:1 \n1 qid:0 1:0.75 2:0.333333 \n"
    assert command("svm-scale -l 0 d").out == expected


@pytest.mark.parametrize(("flag", "expected"), [("0", "7\n7\n"), ("1", "labels 7\n7 1\n7 1\n")])
def test_a_liblinear_model_of_one_class(flag, expected):
    Path("m").write_text(text := "solver_type L2R_LR\nnr_class 1\nlabel 7\nnr_feature 1\nbias -1\nw\n0.5 \n")
    Path("d").write_text("7 1:1\n7 1:-1\n")
    assert command("svm-predict -b", flag, "d m -").out == expected
    mercer.save(mercer.io.load_libsvm_model("m"), "saved")
    assert mercer.load("saved").predict([[1], [-1]]).tolist() == [7, 7]
    assert command("export saved -o -").out == text


def test_files_cut_in_their_last_line_are_noticed():
    Path("d").write_text("1 1:1.25\n0 1:-1.25\n")
    command("svm-train d m")
    command("svm-scale -s r d")
    for name, words in [("m", "svm-predict d m out"), ("r", "svm-scale -r r d")]:
        assert "cut short" not in command(words).err
        Path(name).write_text(Path(name).read_text()[:-3])
        assert f"{name} may be cut short" in command(words).err


def test_a_model_of_a_huge_width_meets_a_narrow_table():
    Path("m").write_text(f"svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 0\nSV\n1 {10**12}:1\n")
    Path("d.csv").write_text("1,2\n3,4\n")
    assert f"must be the {10**12}" in command("predict m d.csv", status=1).err


def test_probabilities_of_many_classes_take_little_memory():
    y = np.arange(90) % 30
    mercer.io.dump_libsvm_model(mercer.SVC(probability=True, random_state=0).fit(y[:, None] + 1.0, y), "m")
    Path("few").write_text("3 1:4\n5 1:6\n")
    Path("many").write_text("3 1:4\n5 1:6\n" * 2500)
    header, *rows = command("svm-predict -b 1 few m -").out.splitlines()
    tracemalloc.start()
    try:
        assert command("svm-predict -b 1 many m -").out.splitlines() == [header, *rows * 2500]
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()
