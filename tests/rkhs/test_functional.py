import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs, rbf

from mercer import SVC, KernelRidge
from mercer import kernels as k
from mercer.rkhs import Function, Functional, minimize

KERNEL, NORM = k.RBF(gamma=0.5), Functional.squared_norm()
QUARTIC = (lambda y, f: (y - f) ** 4, lambda y, f: 4 * (f - y) ** 3)
ABSOLUTE = (lambda y, f: abs(y - f), lambda y, f: np.sign(f - y))


@pytest.fixture
def data():
    X, y = blobs(80)
    return X, 2.0 * y - 1, np.random.default_rng(0).integers(0, 4, 80)


@pytest.mark.parametrize("loss", ["squared", "hinge", "logistic", QUARTIC])
def test_the_gradient_gives_every_directional_derivative(data, loss):
    X, y, weight = data
    functional = Functional.empirical_loss(X, y, loss, weight) / 2 + 0.3 * NORM - 2 * Functional.evaluation(X[0] + 1)
    f, h = (Function(KERNEL, X[rows], y[rows] / 3) for rows in (slice(10), slice(30, 35)))
    assert functional.gradient(f).inner(h) == pytest.approx(
        (functional(f + 1e-6 * h) - functional(f - 1e-6 * h)) / 2e-6, rel=1e-5
    )


@pytest.mark.parametrize("lam", [1e-3, 0.1, 10])
@pytest.mark.parametrize("kernel", [KERNEL, k.Linear()], ids=repr)
def test_minimize_lands_on_ridge_and_on_the_svm(data, kernel, lam):
    X, y, weight = data
    squared, hinge = (
        minimize(Functional.empirical_loss(X, y, loss, weight) + lam / 2 * NORM, kernel)
        for loss in ("squared", "hinge")
    )
    assert_allclose(squared(X), KernelRidge(lam / 2, kernel=kernel).fit(X, y, weight).predict(X), atol=1e-6)
    svm = SVC(C=1 / lam, kernel=kernel, fit_intercept=False, tol=1e-9).fit(X, y, weight)
    assert_allclose(hinge(X), svm.decision_function(X), atol=1e-5)
    assert (hinge - svm.function_).norm() < 1e-3


@pytest.mark.parametrize("loss", ["logistic", QUARTIC, ABSOLUTE])
def test_no_nearby_function_does_better(data, loss):
    X, y, _ = data
    functional = Functional.empirical_loss(X, y, loss) + 0.05 * NORM + Functional.evaluation([0, 0, 0])
    best, rng = minimize(functional, rbf), np.random.default_rng(0)
    for x in [*X[:10], np.zeros(3), *rng.normal(size=(5, 3))]:
        for step in (-1e-3, 1e-3):
            assert functional(best) < functional(best + Function(rbf, [x], [step]))


def test_bad_functionals_are_refused(data):
    X, y, _ = data
    with pytest.raises(ValueError, match="positive multiple"):
        minimize(Functional.empirical_loss(X, y), KERNEL)
    with pytest.raises(ValueError, match="subtracts a loss"):
        minimize(NORM - Functional.empirical_loss(X, y), KERNEL)
    with pytest.raises(ValueError, match="labels -1 and 1"):
        Functional.empirical_loss(X, y > 0, "hinge")
