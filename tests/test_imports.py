"""What a fresh process loads."""

import subprocess
import sys
import textwrap

import pytest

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
