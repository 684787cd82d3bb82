import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, rbf, squared_distances
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from mercer import SVC
from mercer import kernels as k


@dataclass(kw_only=True)
class Cauchy(k.Kernel):
    width: float = 1.0

    def formula(self, pairs, xp):
        return 1 / (1 + pairs.squared_distance / self.width**2)


class Formula(k.Kernel):
    def __init__(self, *, function):
        self.function = function

    def formula(self, pairs, xp):
        return self.function(pairs.dot, pairs.squared_distance, xp)


CASES = [
    (k.Constant(value=2.5), lambda dot, d2: 2.5 + 0 * dot),
    (k.Linear(), lambda dot, d2: dot),
    (k.Polynomial(degree=5, gamma=0.3, coef0=1), lambda dot, d2: (0.3 * dot + 1) ** 5),
    (k.Polynomial(degree=0), lambda dot, d2: 1 + 0 * dot),
    (k.RBF(), lambda dot, d2: np.exp(-d2)),
    (k.RBF(sigma=2), lambda dot, d2: np.exp(-d2 / 8)),
    (k.Sigmoid(gamma=0.1, coef0=-0.2), lambda dot, d2: np.tanh(0.1 * dot - 0.2)),
    (np.float64(2) * k.RBF(gamma=0.1) + k.Linear() * 0.5 + 1, lambda dot, d2: 2 * np.exp(-0.1 * d2) + dot / 2 + 1),
    ((k.RBF(gamma=0.2) * k.Linear() + 1) ** 3, lambda dot, d2: (np.exp(-0.2 * d2) * dot + 1) ** 3),
    (Cauchy(width=2) * k.Linear() ** 2, lambda dot, d2: dot**2 / (1 + d2 / 4)),
]


def rows(layout, n, seed):
    rng = np.random.default_rng(seed)
    width, density = {"narrow": (5, 1), "wide": (150, 1), "banded": (300, 0.2), "sparse": (3000, 0.005)}[layout]
    X = (rng.normal(size=(n, width)) + 0.5) * (rng.random((n, width)) < density) / np.sqrt(width * density)
    X[1] = 0
    return X


@pytest.mark.parametrize("layout", ["narrow", "wide", "banded", "sparse"])
@pytest.mark.parametrize(("kernel", "naive"), CASES, ids=[repr(case[0]) for case in CASES])
def test_values_match_the_formula(kernel, naive, layout):
    X, Z = rows(layout, 101, 0), rows(layout, 37, 1)
    expected, square = naive(X @ Z.T, squared_distances(X, Z)), naive(X @ X.T, squared_distances(X, X))
    for left, right in [(X, Z), (sp.csr_array(X), Z), (X, sp.csr_matrix(Z))]:
        assert_allclose(kernel(left, right), expected, rtol=1e-12, atol=1e-13)
        assert_allclose(kernel(left), square, rtol=1e-12, atol=1e-13)
        assert_allclose(kernel.diag(left), square.diagonal(), rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda dot, d2, xp: xp.log(1 + d2) - xp.sin(dot) * xp.cos(3 * d2),
        lambda dot, d2, xp: xp.maximum(0, 1 - xp.sqrt(d2)) ** 2 + xp.minimum(dot, d2),
        lambda dot, d2, xp: (1 + d2) ** -0.3 + (2 + d2) ** -1.5 + 2**dot - abs(dot) + xp.abs(-d2),
        lambda dot, d2, xp: xp.exp(-300 * d2) + xp.tanh(500 * dot) + xp.tanh(1e-9 * dot) * 1e9 + xp.exp(0.0),
        lambda dot, d2, xp: xp.exp(40 * dot) / (d2 + 1),
    ],
)
def test_every_operation_means_what_it_does_in_numpy(function):
    X, Z = rows("narrow", 70, 0), rows("narrow", 50, 1)
    expected = function(X @ Z.T, squared_distances(X, Z), np)
    assert_allclose(Formula(function=function)(X, Z), expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("function", [lambda dot, d2, xp: dot if d2 > 1 else 0, lambda dot, d2, xp: np.exp(dot)])
def test_a_formula_that_leaves_the_namespace_is_refused(function):
    with pytest.raises(TypeError):
        Formula(function=function)(np.eye(2))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("width", [3, 200])
def test_distances_keep_their_digits_in_far_apart_clusters(container, width):
    X = np.random.default_rng(0).normal(size=(90, width)) / np.sqrt(width)
    X += 1e7 * (np.arange(90) % 3)[:, None]
    assert_allclose(k.RBF(gamma=0.5)(container(X)), rbf(X, X), atol=1e-8)


def test_hashed_features_cost_only_their_non_zeros():
    X, Z = rows("sparse", 20, 0), rows("sparse", 9, 1)

    def spread(A):
        A = sp.csr_array(A)
        return sp.csr_array((A.data, A.indices.astype(np.int64) * 2**28, A.indptr), (A.shape[0], 2**40))

    assert_allclose((k.RBF(gamma=0.5) + k.Linear())(spread(X), spread(Z)), rbf(X, Z) + X @ Z.T, atol=1e-13)


def test_kernels_print_as_their_formula():
    kernel = k.RBF(gamma=0.02) + 0.5 * k.Polynomial(degree=2, coef0=1)
    assert repr(kernel) == "exp(-0.02 |x - z|^2) + 0.5 * (x'z + 1)^2"
    assert repr((k.Linear() + 1) ** 2 * k.Sigmoid(gamma=2, coef0=-1)) == "(x'z + 1)^2 * tanh(2 x'z - 1)"
    assert repr(kernel) in repr(SVC(kernel=kernel))


@pytest.mark.parametrize("kernel", [case[0] for case in CASES], ids=repr)
def test_kernels_clone_and_pickle(kernel):
    X = rows("narrow", 5, 0)
    for twin in (clone(kernel), pickle.loads(pickle.dumps(kernel))):
        assert twin == kernel
        assert twin is not kernel
        assert_array_equal(twin(X), kernel(X))


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(k.RBF(sigma=1), "kernel__gamma"), (k.RBF() + 0 * k.Linear(), "kernel__k1__gamma"), (Cauchy(), "kernel__width")],
)
def test_grid_search_tunes_kernel_parameters(kernel, name):
    X, y = blobs(separation=4)
    bad = 1e-4 if "width" in name else 1e4
    search = GridSearchCV(SVC(kernel=kernel), {name: [bad, 0.7]}, cv=3).fit(X, y)
    assert search.best_params_ == {name: 0.7}


def test_a_kernel_used_twice_is_tuned_in_one_place():
    part = k.RBF(gamma=1)
    kernel = (part + part).set_params(k1__gamma=2)
    assert (kernel.k1.gamma, kernel.k2.gamma) == (2, 1)


def test_scale_is_resolved_into_the_fitted_kernel_only():
    X, y = blobs()
    kernel = k.RBF(gamma="scale") + k.Polynomial(gamma="auto")
    model = SVC(kernel=kernel).fit(X, y)
    assert (model.kernel_.k1.gamma, model.kernel_.k2.gamma) == pytest.approx((1 / (3 * X.var()), 1 / 3))
    assert kernel.k1.gamma == "scale"
    with pytest.raises(ValueError, match="depends on the training data"):
        kernel(X)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: k.RBF(gamma=1, sigma=1), "not both"),
        (lambda: k.RBF().set_params(gamma=1, sigma=1), "not both"),
        (lambda: k.RBF(gamma=-1), "'gamma' parameter of RBF"),
        (lambda: k.RBF().set_params(width=1), "no parameter 'width'"),
        (lambda: -1 * k.RBF(), "at least 0"),
        (lambda: k.RBF() ** 0.5, "integer"),
        (lambda: k.Polynomial(degree=1.5), "'degree'"),
        (lambda: k.Linear()(np.eye(2), np.eye(3)), "2 features"),
    ],
)
def test_bad_kernels_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
