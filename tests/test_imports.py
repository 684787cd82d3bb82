"""What a fresh process loads."""

import subprocess
import sys
import textwrap

import pytest
from reference import blobs

from mercer._runtime import build, levels
from mercer.io import dump_svmlight_file

TRAINING = """
import numpy as np
from mercer._training.formulations.classification import CClassification, ClassRows
from mercer._training.kernel_machine import train
from mercer._training.labels import Labels
from mercer._training.multiclass import scheme_for
from mercer._training.options import Options
from mercer.kernels import RBF

y, ones = np.arange(60) % 3, np.ones(60)
X = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (60, 2))
labels = Labels.weigh(np.arange(3), y, ones, None)
rows = ClassRows(labels, ones, scheme_for("ovo", labels.has_weight))
model = train(CClassification(rows, 1.0, random=np.random.RandomState(0)), RBF(gamma="scale"), X, Options("SVC"))
assert (model.predict(X) == y).all() and (model.probabilities(X).argmax(axis=1) == y).all()
"""
LIBSVM = """
from mercer._cli.main import run

with open("data", "w") as file:
    file.write("1 1:1\\n1 1:2 2:1\\n-1 1:-1\\n-1 2:-3\\n")
for command in ["svm-scale data", "svm-train -q data model", "svm-predict -q data model out"]:
    assert run(command.split()) == 0
"""


@pytest.mark.parametrize(
    "code", ["import mercer.kernels, mercer.rkhs", TRAINING, LIBSVM], ids=["kernels", "training", "libsvm"]
)
def test_the_core_loads_neither_scikit_learn_nor_pandas(code, tmp_path):
    check = """
    import sys
    assert not {"sklearn", "pandas"} & sys.modules.keys()
    """
    done = subprocess.run(
        [sys.executable, "-c", code + textwrap.dedent(check)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def loaded_by(commands, folder):
    code = f"from mercer._cli.main import run\nassert not any(run(each.split()) for each in {commands})"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_no_numerical_library(tmp_path):
    assert "numpy" not in loaded_by(["--help", "fit --help", "svm-train --help", "--version"], tmp_path)


def test_a_plain_table_loads_nothing_that_only_other_files_need(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n" + "".join(f"{k}.5,{'ab'[k > 9]}\n" for k in range(20)))
    commands = ["fit data.csv -t y --no-search -o model", "predict model data.csv", "export model -o text"]
    assert not {"sklearn.compose", "sklearn.decomposition", "chardet", "clevercsv"} & loaded_by(commands, tmp_path)


@pytest.mark.skipif(build.is_needed() or not levels.is_supported_platform(), reason="Numba itself imports SciPy")
def test_small_jobs_of_one_output_load_only_numpy(tmp_path):
    X, y = blobs(60)
    dump_svmlight_file(X, y, tmp_path / "data")
    commands = ["svm-scale data"]
    for flags in ["-s 0", "-s 1 -n 0.8 -t 0", "-s 2 -t 1", "-s 3", "-s 4 -t 1"]:
        commands += [f"svm-train {flags} data model", f"svm-train -v 3 {flags} data", "svm-predict data model out"]
    assert not {"scipy", "pyarrow", "joblib", "sklearn", "pandas", "numba"} & loaded_by(commands, tmp_path)


MID_FIT = """
import threadpoolctl
from mercer._runtime.deferred import linalg
from mercer._runtime.threads import thread_limit

counts = lambda: [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
import numpy
(before,) = counts()
with thread_limit():
    linalg.cholesky
    assert set(counts()) == {1}
assert set(counts()) == {before}
"""


def test_a_blas_that_loads_during_a_fit_is_limited_too():
    done = subprocess.run([sys.executable, "-c", MID_FIT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
