"""The examples, and what the plots draw."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import blobs
from sklearn.datasets import load_digits

import mercer
from mercer import plot

matplotlib.use("agg")
EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize("name", ["margins", "rings", "building", "search"])
def test_an_example_draws_its_picture(name):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert matplotlib.pyplot.imread(f"{name}.png").std() > 0.05


def test_the_three_views_agree(capsys):
    runpy.run_path(str(EXAMPLES / "three_views.py"))
    process, descent = map(float, re.findall(r"\de[-+]\d+", capsys.readouterr().out))
    assert process < 1e-10
    assert descent < 1e-3


def test_the_700_digit_example_matches_scikit_learn(capsys, monkeypatch):
    X, y = load_digits(return_X_y=True)
    np.savez("digits.npz", X_train=X[:900], y_train=y[:900], X_test=X[900:], y_test=y[900:])
    monkeypatch.setattr(sys, "argv", ["", "digits.npz", "--splits", "1", "--compare"])
    runpy.run_path(str(EXAMPLES / "mnist700.py"))
    differences = re.findall(r"within ([\d.]+)", capsys.readouterr().out)
    assert len(differences) == 6
    assert max(map(float, differences[:5])) <= 0.002
    # At gamma 1 the kernel matrix is nearly the identity, and intercepts smaller than tol decide the votes.
    assert float(differences[5]) <= 0.01


@pytest.mark.parametrize(("name", "k"), [("SVC", 2), ("SVC", 4), ("LinearSVC", 3), ("OneClassSVM", 2)])
def test_boundary_rings_the_support_vectors_and_keeps_labels_as_text(name, k):
    X, y = blobs(40, k, d=2)
    frame, labels = pd.DataFrame(X, columns=["$a_$", "b"]), np.array(["$x^$", "_low", "c", "d"])[y]
    model, ax = getattr(mercer, name)().fit(frame, labels), matplotlib.pyplot.subplots()[1]
    assert plot.boundary(model, frame, None if name == "OneClassSVM" else labels, ax=ax, resolution=30) is ax
    assert_allclose(ax.collections[-1].get_offsets(), X[model.support_])
    ax.figure.canvas.draw()


def test_function_draws_bumps_that_add_up():
    f = mercer.rkhs.Function(mercer.kernels.RBF(), [[0.0], [2.0]], [1, -2])
    *bumps, total = (line.get_ydata() for line in plot.function(f).lines)
    assert len(bumps) == 2
    assert_allclose(np.sum(bumps, axis=0), total)
    with pytest.raises(ValueError, match="one feature"):
        plot.function(mercer.SVC().fit(*blobs()))
