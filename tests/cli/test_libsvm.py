"""Our LIBSVM commands and model files, against the real programs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import mercer as ours
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf

import mercer
from mercer._cli.libsvm.train import _density_marks
from mercer.io import dump_libsvm_model, dump_svmlight_file, load_libsvm_model, load_svmlight_file

pytestmark = pytest.mark.usefixtures("in_scratch")
NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def theirs(command):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"{program} is not installed: it comes with libsvm-tools or liblinear-tools")
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


def write_data(labels, precomputed=False):
    """Write `train` and `test`. The classes first appear in the order of `labels`; none means regression."""
    X, codes = blobs(200, max(len(labels), 2), 5, separation=2.5)
    X[np.abs(X) < 0.3], codes[: len(labels)] = 0, np.arange(len(labels))
    y = np.array(labels)[codes % len(labels)] if labels else np.sin(X[:, 0]) + X[:, 1]
    for name, rows in (("train", slice(120)), ("test", slice(120, None))):
        if precomputed:
            K = np.c_[np.arange(1, 201), rbf(X, X[:120], 0.2)][rows]
            dump_svmlight_file(K, y[rows], name, zero_based=True)
        else:
            dump_svmlight_file(X[rows].round(4), y[rows], name)


def assert_same_text(actual, expected, tolerance):
    assert re.sub(NUMBER, "#", actual) == re.sub(NUMBER, "#", expected)
    assert_allclose(
        *(np.array(re.findall(NUMBER, text), float) for text in (actual, expected)), rtol=tolerance, atol=tolerance
    )


CASES = [
    ("-s 0 -c 3", [-1, 1]),
    ("-s 0 -t 0 -w7 3 -w7 0.5", [2, 7]),
    ("-s 0 -t 1 -d 2 -r 1 -g 0.3 -w-3 2 -h 0", [5, -3, 9, 0]),
    ("-s 0 -t 3 -g 0.01", [3, 1, 2]),
    ("-s 0 -t 4", [3, 1, 2]),
    ("-s 1 -n 0.4", [3, 1, 2]),
    ("-s 2 -n 0.3", [1, -1]),
    ("-s 3 -p 0.2 -m 10", []),
    ("-s 3 -t 4", []),
    ("-s 4 -n 0.4 -c 2", []),
]


@pytest.mark.parametrize(("flags", "labels"), CASES, ids=str)
def test_the_same_model_and_the_same_lines(flags, labels):
    write_data(labels, "-t 4" in flags)
    printed = ours(f"svm-train -e 1e-7 {flags} train a").out, theirs(f"svm-train -e 1e-7 {flags} train b")
    assert_same_text(*("\n".join(re.findall(r"(?m)^(?:nu|C|epsilon|obj|nSV|Total).*", text)) for text in printed), 1e-4)
    assert_same_text(Path("a").read_text(), Path("b").read_text(), 2e-3)


@pytest.mark.parametrize(("flags", "labels"), [case for case in CASES if "-s 2" not in case[0]], ids=str)
def test_the_same_cross_validation(flags, labels):
    if sys.platform != "linux":
        pytest.skip("LIBSVM's folds follow the C library")
    write_data(labels, "-t 4" in flags)
    command = f"svm-train -q -e 1e-6 -v 4 {flags} train"
    assert_same_text(ours(command).out, theirs(command), 1e-4)


@pytest.mark.parametrize("probability", [0, 1])
@pytest.mark.parametrize("trainer", [ours, theirs])
@pytest.mark.parametrize(("flags", "labels"), CASES, ids=str)
def test_models_pass_both_ways(flags, labels, trainer, probability):
    probability *= "-s 2" not in flags  # Debian's LIBSVM is older than these probabilities; see the next test
    write_data(labels, "-t 4" in flags)
    trainer(f"svm-train -q -b {probability} {flags} train")
    printed = [
        run(f"svm-predict -b {probability} test train.model {name}") for run, name in ((ours, "a"), (theirs, "b"))
    ]
    assert_same_text(printed[0].out.splitlines()[-1], printed[1].splitlines()[-1], 1e-5)
    assert re.findall("sigma=.*", printed[0].out) == re.findall("sigma=.*", printed[1])
    assert_same_text(Path("a").read_text(), Path("b").read_text(), 1e-5)
    mercer.save(load_libsvm_model("train.model"), "saved")
    dump_libsvm_model(mercer.load("saved"), "again")
    assert_same_text(Path("again").read_text(), Path("train.model").read_text(), 1e-15)


def test_one_class_probabilities_against_the_current_libsvm():
    svm = pytest.importorskip("libsvm.svmutil", reason="libsvm-official is not installed")
    write_data([1, -1])
    ours("svm-train -q -s 2 -b 1 -e 1e-7 train ours")
    svm.svm_save_model("theirs", svm.svm_train(*svm.svm_read_problem("train"), "-q -s 2 -b 1 -e 1e-7"))
    values = svm.svm_predict(*svm.svm_read_problem("train"), svm.svm_load_model("theirs"), "-q")[2]
    marks = re.search("marks (.*)", Path("theirs").read_text())[1].split()
    assert_allclose(_density_marks(np.ravel(values)), np.array(marks, float), atol=1e-6)
    for name in ("ours", "theirs"):
        ours(f"svm-predict -b 1 test {name} out")
        labels, _, chances = svm.svm_predict(*svm.svm_read_problem("test"), svm.svm_load_model(name), "-q -b 1")
        assert_allclose(np.loadtxt("out", skiprows=1), np.c_[labels, chances])


@pytest.mark.parametrize("labels", [[1, -1], [0, 1], [3, 1, 2]], ids=str)
@pytest.mark.parametrize("flags", [f"-s {solver} -B {bias}" for solver in (0, 1, 3, 4, 5, 11, 13) for bias in (-1, 2)])
def test_liblinear_models(flags, labels):
    write_data(labels)
    Path("test").write_text(Path("test").read_text() + "1 9:1\n")  # an unseen feature, and without a bias a tie
    theirs(f"liblinear-train -q {flags} train model")
    chances = "-b 1" * ("-s 0" in flags)
    assert_same_text(
        ours(f"svm-predict {chances} test model a").out, theirs(f"liblinear-predict {chances} test model b"), 1e-5
    )
    assert_same_text(Path("a").read_text(), Path("b").read_text(), 1e-5)
    dump_libsvm_model(load_libsvm_model("model"), "again")
    theirs(f"liblinear-predict {chances} test again c")
    assert_same_text(Path("c").read_text(), Path("b").read_text(), 1e-9)


@pytest.mark.parametrize("labels", [[4, 2], [3, 1, 2, 8]], ids=str)
@pytest.mark.parametrize(
    "model",
    [
        mercer.SVC(kernel=mercer.kernels.RBF(sigma=2)),
        mercer.SVC(class_weight={8: 0}),
        mercer.SVCCV(Cs=[1], kernel="poly", gammas=[0.1]),
        mercer.NuSVR(),
        mercer.OneClassSVM(),
        mercer.LinearSVC(),
        mercer.LinearSVC(multi_class="crammer_singer"),
        mercer.LinearSVR(),
        mercer.OnlineSVC(),
    ],
    ids=repr,
)
def test_our_estimators_run_in_their_programs(model, labels):
    write_data(labels if 8 in labels or not getattr(model, "class_weight", None) else [8, *labels])
    (X, y), (X_test, _) = load_svmlight_file("train"), load_svmlight_file("test")
    dump_libsvm_model(model.fit(X, y), "model")
    theirs(f"{'liblinear' if Path('model').read_text().startswith('solver') else 'svm'}-predict test model out")
    assert_allclose(np.loadtxt("out"), model.predict(X_test), atol=1e-9)
    assert_allclose(load_libsvm_model("model").predict(X_test.toarray()), model.predict(X_test), atol=1e-9)


def test_ties_unseen_features_and_a_single_class():
    header = "svm_type c_svc\nkernel_type {}\nnr_class 3\ntotal_sv 1\nrho {}\nlabel 7 2 5\nnr_sv 1 0 0\nSV\n1 1 2:1\n"
    Path("test").write_text("1\n1 1:1\n1 2:1 900000:0.1\n1 2:1 3:4\n")
    Path("one").write_text("4 1:1\n4 1:2\n")
    ours("svm-train one")
    assert theirs("svm-train one b")
    assert Path("one.model").read_text() == Path("b").read_text()
    for text in [
        header.format("linear", "0 0 0"),
        header.format("linear", "-1 1 -1"),
        header.format("rbf\ngamma 1", ".5 .5 0"),
        Path("b").read_text(),
    ]:
        Path("model").write_text(text)
        assert ours("svm-predict test model a").out == theirs("svm-predict test model b")
        assert Path("a").read_text() == Path("b").read_text()


@pytest.mark.parametrize("flags", ["", "-l 0", "-l -2 -u 5 -y 0 1"])
def test_scaling(flags):
    write_data([])
    Path("train").write_text(Path("train").read_text().replace("\n", " 7:3\n"))
    Path("test").write_text(Path("test").read_text() + "1 2:50 9:1\n")
    assert ours(f"svm-scale {flags} -s a train").out == theirs(f"svm-scale {flags} -s b train")
    assert Path("a").read_text() == Path("b").read_text()
    assert ours("svm-scale -r b test").out == theirs("svm-scale -r a test")


def test_svm_grid_drives_our_trainer():
    write_data([1, -1])
    command = "svm-grid -log2c 0,2,2 -log2g -3,-3,1 -v 3 -gnuplot null -out null -svmtrain {} train"
    expected = theirs(command.format(shutil.which("svm-train")))
    assert theirs(command.format(Path(sys.executable).with_name("mercer-svm-train"))) == expected


def test_the_defects_are_gone():
    rows = "1234567 1:1700000001\n" * 5 + "2 1:1700000003\n" * 5
    subprocess.run(
        [sys.executable, "-m", "mercer", "svm-train", "-q", "-b", "1", "-", "model"], input=rows.encode(), check=True
    )
    assert "1:1700000001" in Path("model").read_text()
    Path("data").write_text(rows)
    ours("svm-predict -b 1 data model out")
    assert_array_equal(np.loadtxt("out", skiprows=1)[:, 0], [1234567] * 5 + [2] * 5)
    for text, message in [
        ("1.5 1:1\n1.7 1:2\n", "line 1"),
        ("1 1:1\n2 1:nan\n", "line 2"),
        ("1 1:1\n1 5 7\n", "line 2"),
        ("", "no rows"),
    ]:
        Path("bad").write_text(text)
        assert message in ours("svm-train bad", status=1).err
    assert not os.path.exists("bad.model")
    whole = Path("model").read_text()
    for text, message in [
        (whole[: whole.rindex("\n", 0, -1)], "total_sv"),
        (re.sub("gamma.*\n", "", whole), "no gamma"),
        (whole.replace("SV", "note\nSV"), "unknown"),
    ]:
        Path("cut").write_text(text)
        assert message in ours("svm-predict data cut out", status=1).err


@pytest.mark.parametrize("flags", ["-s 9", "-c 0", "-c x", "-z 1", "-v 1", "-d 1.5", "-s 1 -n 2", "-wx 1"])
def test_bad_flags(flags):
    assert ours(f"svm-train {flags} data", status=1).err.startswith("ERROR: ")
    assert ours("svm-train", status=1).out.startswith("Usage")


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (mercer.SVC(), list("abc"), "integers"),
        (mercer.SVC(multi_class="ovr"), [1, 2, 3], "one-vs-one"),
        (mercer.SVC(kernel=mercer.kernels.Matern()), [1, 2, 3], "only the kernels"),
        (mercer.SVDD(), None, "SVDD"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        dump_libsvm_model(model.fit(np.eye(3), y), "model")
    assert not os.listdir()
