"""`mercer svm-grid`, against LIBSVM's grid.py and against our own `svm-train -v`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import mercer as ours
from reference import blobs, rbf

from mercer._cli.libsvm.grid_results import ResultsFile
from mercer._gram.shared import GramPool
from mercer.io import dump_svmlight_file

pytestmark = pytest.mark.usefixtures("in_scratch")
SMALL = "-log2c -1,3,2 -log2g -1,-3,-2"


def write_data(labels=(1, -1), precomputed=False, rare=None):
    """Write `data`. No labels means regression, and the class `rare` gets one row."""
    X, codes = blobs(90, max(len(labels), 2), 4, separation=2.0)
    y = np.array(labels)[codes % len(labels)] if labels else np.sin(X[:, 0]) + X[:, 1]
    if rare is not None:
        y[7] = rare
    X = np.c_[np.arange(1, 91), rbf(X, X, 0.2)] if precomputed else X.round(4)
    dump_svmlight_file(X, y, "data", zero_based=precomputed)


def theirs(flags):
    script, train = shutil.which("svm-grid"), shutil.which("svm-train")
    if not (script and train):
        pytest.skip("svm-grid is not installed: it comes with libsvm-tools")
    command = [sys.executable, script, "-svmtrain", train, "-gnuplot", "null", *flags.split()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def results(path="data.out"):
    lines = Path(path).read_text().splitlines()
    return [{key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", line)} for line in lines]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-log2c -5,5,2 -log2g 1,-4,-2.5 -v 3",
        "-log2c 4,-2,-1 -log2g -3,-3,1 -w2 3 -q",
        "-log2c null -log2g -0.3,0.3,0.1",
        "-t 0 -log2g null -log2c -6,0,1",
        f"-t 0 {SMALL}",
        f"-s 1 -n 0.6 {SMALL}",
    ],
)
def test_the_same_lines_and_the_same_file_as_grid_py(flags):
    write_data((3, 1, 2))
    assert ours(f"svm-grid -e 1e-6 {flags} data").out == theirs(f"-e 1e-6 -out theirs {flags} data")
    assert Path("data.out").read_text() == Path("theirs").read_text()


@pytest.mark.parametrize("resume", ["-resume", "-resume data.out", "-resume -v 5", "-resume data.out -out other"])
def test_it_resumes_as_grid_py_does(resume):
    write_data()
    theirs("-log2c 1,5,4 -log2g -1,-1,1 data")
    start, flags = Path("data.out").read_text(), f"-e 1e-6 {SMALL} {resume} data"
    out = Path("other" if "other" in resume else "data.out")
    expected = theirs(flags), out.read_text()
    out.unlink()
    Path("data.out").write_text(start)
    assert (ours(f"svm-grid {flags}").out, out.read_text()) == expected


@pytest.mark.parametrize(
    ("flags", "data"),
    [
        ("-w-1 2", {}),
        ("-m 0.01", {}),
        ("-b 1", {"labels": (3, 1, 2)}),
        ("-b 1", {"labels": (3, 1, 2), "rare": 0}),
        ("", {"labels": (3, 1, 2), "rare": 0}),
        ("", {"labels": (3, 1), "rare": 2}),
        ("", {"labels": (3,), "rare": 2}),
        ("", {"labels": (3,)}),
        ("-t 1 -d 2 -r 1", {"labels": (3, 1, 2)}),
        ("-t 4", {"precomputed": True}),
        ("-s 1 -n 0.6", {}),
        ("-s 2 -n 0.3", {}),
        ("-s 3 -p 0.2", {"labels": ()}),
        ("-s 3 -t 0", {"labels": ()}),
        ("-s 4 -n 0.4", {"labels": ()}),
        ("-s 4 -n 0.02", {"labels": ()}),
        ("-v 100", {}),
    ],
    ids=str,
)
def test_each_cell_scores_as_svm_train_does(flags, data):
    write_data(**data)
    flags = f"-e 1e-7 -v 3 {flags}"
    last = ours(f"svm-grid {SMALL} {flags} data").out.splitlines()[-1]
    key, best = ("mse", min) if data.get("labels") == () else ("rate", max)
    assert len(results()) == 6
    for cell in results():
        printed = ours(f"svm-train {flags} -c {2 ** cell['log2c']} -g {2 ** cell['log2g']} data").out
        assert cell[key] == pytest.approx(float(re.search(r"= ([^%\s]+)", printed)[1]), rel=1e-4)
    assert float(last.split()[-1]) == best(cell[key] for cell in results())


def test_a_parameter_that_is_not_searched_may_be_set():
    write_data()
    both = ours("svm-grid -log2c -4,-4,1 -log2g 1,1,1 data").out.split()[-1]
    assert ours("svm-grid -log2c null -c 0.0625 -log2g 1,1,1 data").out.splitlines()[-1] == f"2.0 {both}"
    assert ours("svm-grid -log2c -4,-4,1 -log2g null -g 2 data").out.splitlines()[-1] == f"0.0625 {both}"


def test_each_gamma_has_one_kernel_matrix(monkeypatch):
    write_data()
    stored, store = [], GramPool.store
    monkeypatch.setattr(GramPool, "store", lambda pool, gram: stored.append(gram) or store(pool, gram))
    ours(f"svm-grid {SMALL} -out null data")
    assert len(stored) == 2
    assert [path.name for path in Path().iterdir()] == ["data"]


def test_an_interrupted_search_is_resumed(monkeypatch):
    write_data()
    ours(f"svm-grid {SMALL} -out whole data")
    added, add = [], ResultsFile.add

    def add_three(*arguments):
        if len(added) == 3:
            raise KeyboardInterrupt
        added.append(add(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(ResultsFile, "add", add_three)
        ours(f"svm-grid {SMALL} data", status=130)
    assert len(results()) == 3
    assert re.findall(r"\[(\w+)\]", ours(f"svm-grid {SMALL} -resume data").out) == ["resumed"] * 3 + ["local"] * 3
    assert sorted(map(str, results())) == sorted(map(str, results("whole")))
    assert "[local]" not in ours(f"svm-grid {SMALL} -resume data").out


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_resumes_from_an_edited_file(encoding):
    write_data()
    Path("data.out").write_bytes("# wide\r\n\r\n log2c=1e-16\tlog2g=+2  rate=100".encode(encoding))
    assert ours(f"svm-grid {SMALL} -resume data").out.splitlines()[-1] == "1.0 4.0 100.0"
    assert ours(f"svm-grid {SMALL} -resume data").out.count("[resumed]") == 7


def test_a_cell_that_cannot_be_fitted_is_left_out():
    write_data()
    done = ours("svm-grid -t 1 -log2c 0,1,1 -log2g -2,998,1000 data")
    assert "2 cells cannot be fitted" in done.err
    assert [cell["log2g"] for cell in results()] == [-2, -2]
    assert "overflows" in ours("svm-grid -t 1 -log2g 998,998,1 data", status=1).err
    assert len(results()) == 2


def test_results_go_once_to_standard_output():
    write_data()
    assert ours(f"svm-grid {SMALL} -out - data").out.count("log2c=") == 6


def test_no_program_is_run():
    write_data()
    assert ours(f"svm-grid {SMALL} -svmtrain ../svm-train -gnuplot null data").err == ""
    assert "./train is not run" in ours(f"svm-grid {SMALL} -svmtrain ./train data").err
    assert not Path("data.png").exists()


@pytest.mark.parametrize(
    ("flags", "path"),
    [
        (f"{SMALL} -png a.png", "a.png"),
        (f"{SMALL} -gnuplot /no/gnuplot", "data.png"),
        (f"{SMALL} -s 3 -png a", "a"),
        (f"{SMALL} -log2g null -png a.png", "a.png"),
        ("-log2c -20,-19,1 -log2g -20,-19,1 -png a.png", "a.png"),
        ("-log2c 0,0,1 -log2g 0,0,1 -png a.png", "a.png"),
    ],
)
def test_pictures(flags, path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: it comes with the extra 'plot'")
    write_data()
    ours(f"svm-grid {flags} data")
    assert Path(path).read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_only_png_is_an_error(monkeypatch):
    write_data()
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "mercer[plot]" in ours(f"svm-grid {SMALL} -png a.png data", status=1).err
    assert not Path("data.out").exists()
    assert "mercer[plot]" in ours(f"svm-grid {SMALL} -gnuplot gnuplot data").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-log2c 1,2", "-log2c takes from,to,step"),
        ("-log2g a,b,c", "-log2g takes from,to,step"),
        ("-log2c 1,5,0", "steps of 0 do not lead"),
        ("-log2g 3,-15,2", "steps of 2 do not lead from 3 to -15"),
        ("-log2c 1,2000,500", "between -1022 and 1022"),
        ("-log2c nan,1,1", "between -1022 and 1022"),
        ("-log2c 1,2,1e-30", "more than 1000 values"),
        ("-log2c null -log2g null", "nothing to search"),
        ("-c 2", "-log2c"),
        ("-g 2", "-log2g"),
        ("-v 1", "at least 2 folds"),
        ("-z 1", "unknown option -z"),
        ("-s 1 -n 1", "nu is infeasible"),
        ("-resume", "data.out: No such file"),
        ("-resume data", "data, line 1"),
        ("-resume old -log2g null", "'log2c=NUMBER rate=NUMBER'"),
        ("-resume old -s 3", "mse=NUMBER"),
        ("-resume old", "old, line 2: a number"),
        ("-out data", "would replace an input"),
        ("-out nowhere/out", "its folder does not exist"),
        ("-png nowhere/a.png", "its folder does not exist"),
        ("-out a -png a", "cannot both go to a"),
    ],
)
def test_bad_input_is_named_before_any_work(flags, message):
    write_data(rare=5)
    Path("old").write_text("log2c=1 log2g=1 rate=50\nlog2c=1 log2g=3 rate=500\n")
    done = ours(f"svm-grid {flags} data", status=1)
    assert message in done.err
    assert not done.out
    assert sorted(path.name for path in Path().iterdir()) == ["data", "old"]


def test_it_loads_no_heavy_library():
    write_data()
    code = (
        f"import sys; from mercer._cli.main import run; assert run('svm-grid {SMALL} data'.split()) == 0; "
        "assert not {'sklearn', 'pandas', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
