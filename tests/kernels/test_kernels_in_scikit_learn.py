"""Our kernels work where scikit-learn's do, and on the frames of polars and Arrow as on pandas'."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import blobs
from sklearn import decomposition, kernel_approximation, kernel_ridge, svm
from sklearn.base import clone
from sklearn.gaussian_process import kernels as scikit
from sklearn.metrics import pairwise_kernels

from mercer import SVC, KernelRidge
from mercer import kernels as k

USES = {
    "pairwise": lambda kernel, X, y: pairwise_kernels(X, X[:4], metric=kernel),
    "pca": lambda kernel, X, y: np.abs(clone(decomposition.KernelPCA(2, kernel=kernel)).fit(X).transform(X)),
    "ridge": lambda kernel, X, y: kernel_ridge.KernelRidge(kernel=kernel).fit(X, y).predict(X),
    "nystroem": lambda kernel, X, y: kernel_approximation.Nystroem(
        kernel, n_components=5, random_state=0
    ).fit_transform(X),
    "svc": lambda kernel, X, y: svm.SVC(kernel=kernel, tol=1e-9).fit(X, y).decision_function(X),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (k.RBF(gamma=0.5), scikit.RBF(1.0)),
        (2 * k.RBF(gamma=0.5) + k.Linear(), 2 * scikit.RBF(1.0) + scikit.DotProduct(0)),
        (k.RBF(gamma=0.5).on([0, 1]) * k.RBF(gamma=0.5).on([2]), scikit.RBF(1.0)),
    ],
)
def test_in_place_of_scikit_learns_kernel(use, ours, theirs):
    X, y = blobs(16)
    assert_allclose(USES[use](ours, X, y), USES[use](theirs, X, y), atol=1e-6)


def test_equal_kernels_hash_alike():
    assert len({k.RBF(gamma=0.5), k.RBF(gamma=0.5), k.RBF(gamma=2.0)}) == 2


@pytest.mark.parametrize("library", ["polars", "arrow"])
@pytest.mark.parametrize("cls", [SVC, KernelRidge])
@pytest.mark.parametrize("has_text", [False, True])
def test_other_frames_give_what_pandas_gives(library, cls, has_text):
    X, y = blobs(30)
    columns, kernel = {"a": X[:, 0], "b": X[:, 1]}, k.RBF(gamma=0.5).on(["b"])
    if has_text:
        columns, kernel = columns | {"name": [f"ab{i % 7}" for i in range(30)]}, kernel + k.Spectrum(k=2).on(["name"])
    frames = (
        pd.DataFrame(columns),
        (pa.table if library == "arrow" else pytest.importorskip("polars").DataFrame)(columns),
    )
    assert_allclose(*(kernel(frame) for frame in frames))
    assert_allclose(*(cls(kernel=kernel).fit(frame, y).function_(frame) for frame in frames))


def test_a_dataclass_kernel_works_there_too():
    @dataclass
    class Dot(k.Kernel):
        scale: float

        def formula(self, pairs, xp):
            return self.scale * pairs.dot

    X, _ = blobs(9)
    assert_allclose(pairwise_kernels(X, metric=Dot(2.0)), 2 * X @ X.T)
