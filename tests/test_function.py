import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, dense, rbf

from mercer import SVC
from mercer import kernels as k
from mercer.rkhs import Function

KERNELS = [
    (k.RBF(gamma=0.5), rbf),
    (rbf, rbf),
    (k.Linear(), lambda X, Z: X @ Z.T),
    (2 * k.Linear() + k.RBF(gamma=0.5) + 1, lambda X, Z: 2 * X @ Z.T + rbf(X, Z) + 1),
    (k.Polynomial(degree=2), lambda X, Z: (X @ Z.T) ** 2),
]


@pytest.mark.parametrize(("kernel", "naive"), KERNELS)
@pytest.mark.parametrize("form", ["vector", "column", "dense", "sparse"])
def test_values_and_norm(kernel, naive, form):
    rng = np.random.default_rng(0)
    centers, X, table = rng.normal(size=(90, 3)) + 2, rng.normal(size=(1100, 3)), rng.normal(size=(90, 4))
    coef = {"vector": table[:, 0], "column": table[:, :1], "dense": table, "sparse": sp.csc_array(table * (table > 1))}
    f, coef = Function(kernel, centers, coef[form]), dense(coef[form])
    assert_allclose(f(X), naive(X, centers) @ coef, atol=1e-10)
    assert_allclose(f.norm(), np.sqrt((coef * (naive(centers, centers) @ coef)).sum(axis=0)))
    assert_array_equal(pickle.loads(pickle.dumps(f))(X), f(X))


def test_a_function_without_centres_is_zero():
    f = Function(k.RBF(), np.empty((0, 2)), [])
    assert f(np.ones((3, 2))).tolist() == [0, 0, 0]
    assert f.norm() == 0


def test_a_function_keeps_its_own_copies():
    kernel, centers, coef = k.RBF(), np.zeros((1, 2)), np.ones(1)
    f = Function(kernel, centers, coef)
    centers += 1
    coef += 1
    kernel.set_params(gamma=5)
    assert f([[0, 1]]) == pytest.approx(np.exp(-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Function(k.RBF(), np.eye(2), [1]), "1 rows, but there are 2 centers"),
        (lambda: Function(k.RBF(), np.eye(2), [1, np.nan]), "coef contains NaN at row 1"),
        (lambda: Function(k.RBF(), np.eye(2), [1, 1])(np.eye(3)), "3 features"),
        (lambda: Function(k.Polynomial(), np.eye(2), [1, 1])([[0, 0], [1e200, 0]]), "overflows.*row 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("precomputed", [False, True])
def test_a_models_function_is_its_decision_less_the_intercept(precomputed):
    X, y = blobs(120, k=6)
    K = rbf(X, X)
    given = K if precomputed else X
    model = SVC(kernel="precomputed" if precomputed else "rbf", gamma=0.5, decision_function_shape="ovo").fit(given, y)
    coef = model.function_.coef
    assert sp.issparse(coef)
    assert coef.nnz <= 5 * len(model.support_)
    assert_allclose(model.function_(given) + model.intercept_, model.decision_function(given))
    squares = (dense(coef) * (K[np.ix_(model.support_, model.support_)] @ coef)).sum(axis=0)
    assert_allclose(model.function_.norm(), np.sqrt(squares))
