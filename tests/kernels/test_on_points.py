"""A kernel on a few fixed rows, against the kernel itself and finite differences."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from mercer import kernels as k
from mercer.kernels._on_points import KernelOnPoints

X = np.random.default_rng(0).normal(size=(12, 3))
KERNELS = [
    2.0 * k.RBF(sigma=1.5) + k.White(noise=0.1),
    k.RBF(gamma=[0.5, 1.0, 2.0]) * k.Matern(nu=1.5, length_scale=[1.0, 2.0, 3.0]),
    (k.RationalQuadratic(alpha=0.7, length_scale=[1.0, 2.0, 3.0]) + k.Linear()) ** 2,
    k.Matern(nu=0.5) + k.Polynomial(degree=2, gamma=0.3, coef0=1.0),
    k.Constant(value=3.0),
]


@pytest.mark.parametrize("step", [1, 2], ids=["all free", "some fixed"])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_matrix_and_its_derivatives(kernel, step):
    values = {name: 1.1 * np.asarray(value)[()] for name, value in list(kernel._tunable().items())[::step]}
    weight = np.random.default_rng(1).normal(size=(12, 12))

    def at(**changes):
        return copy.copy(kernel).set_params(**values | changes)(X)

    matrix, gradient = KernelOnPoints.of(kernel, X, values).at(values)
    assert_allclose(matrix, at(), rtol=1e-12)
    derivatives = gradient(weight)
    assert derivatives.keys() == values.keys()
    for name, value in values.items():
        nudges = 1e-6 * np.eye(np.size(value)).reshape(-1, *np.shape(value))
        changes = [at(**{name: value * np.exp(each)}) - at(**{name: value / np.exp(each)}) for each in nudges]
        assert_allclose(np.ravel(derivatives[name]), [np.vdot(weight, each) / 2e-6 for each in changes], atol=1e-5)


def test_other_kernels_and_rows_are_left_to_the_general_way():
    for kernel, rows in [(k.Laplacian() + k.RBF(), X), (k.RBF(), sp.csr_array(X)), (k.RBF(), np.zeros((5000, 1)))]:
        assert KernelOnPoints.of(kernel, rows, []) is None
