"""Every model against a general QP solver on its textbook dual, with random weights and margins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs, coefficients, rbf, solve_box

from mercer import SVC, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from mercer import kernels as k

KERNELS = [
    (k.RBF(gamma=0.5), rbf),
    (k.Polynomial(degree=2, gamma=0.3, coef0=1), lambda X, Z: (0.3 * X @ Z.T + 1) ** 2),
    (k.Linear() + 0.5 * k.RBF(gamma=0.5), lambda X, Z: X @ Z.T + 0.5 * rbf(X, Z)),
]


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.n = n = int(rng.integers(20, 70))
        self.X, self.y = blobs(n, separation=3, seed=seed)
        self.sign, self.target = 2.0 * self.y - 1, np.sin(self.X[:, 0]) + 0.2 * rng.normal(size=n) + 3
        self.weight = rng.uniform(0.2, 3, n) * (rng.random(n) > 0.15)
        self.C, self.nu = 10 ** rng.uniform(-1, 2), rng.uniform(0.3, 0.5)
        kernel, naive = KERNELS[seed % len(KERNELS)]
        self.K, self.options = naive(self.X, self.X), {"kernel": kernel, "tol": 1e-8}

    def assert_function(self, model, coef):
        assert_allclose(model.function_(self.X), self.K @ coef, atol=2e-4)
        assert_allclose(self.K @ coefficients(model, self.n), self.K @ coef, atol=2e-4)

    def assert_best_intercept(self, model, loss):
        """No other intercept has a lower loss, given the function."""
        values, best = model.function_(self.X), model.intercept_[0]
        assert all(loss(values + best) <= loss(values + best + shift) + 1e-6 for shift in (-1e-3, 1e-3))


@pytest.fixture(params=range(9))
def case(request):
    return Case(request.param)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_svc(case, fit_intercept):
    margin, sign = case.rng.uniform(0, 2, case.n), case.sign
    equalities = [(sign, 0)] * fit_intercept
    alpha, objective = solve_box(np.outer(sign, sign) * case.K, -margin, case.C * case.weight, equalities)
    model = SVC(C=case.C, fit_intercept=fit_intercept, **case.options).fit(case.X, case.y, case.weight, margin)
    case.assert_function(model, sign * alpha)
    assert model.convergence_.objective == pytest.approx(objective, rel=1e-7)
    if fit_intercept:
        case.assert_best_intercept(model, lambda f: case.weight @ np.maximum(0, margin - sign * f))
    else:
        assert model.intercept_.tolist() == [0]


def test_nu_svc(case):
    sign, total = case.sign, case.nu * case.weight.sum()
    equalities = [(sign, 0), (np.ones(case.n), total)]
    alpha, _ = solve_box(np.outer(sign, sign) * case.K, np.zeros(case.n), case.weight, equalities)
    model = NuSVC(nu=case.nu, **case.options).fit(case.X, case.y, case.weight)
    C = np.abs(model.dual_coef_).sum() / total
    case.assert_function(model, sign * alpha * C)
    same = SVC(C=C, **case.options).fit(case.X, case.y, case.weight)
    assert_allclose(model.decision_function(case.X), same.decision_function(case.X), atol=1e-4)


@pytest.mark.parametrize("by_nu", [False, True])
def test_regression(case, by_nu):
    sign, upper = np.repeat([1.0, -1.0], case.n), np.tile(case.C * case.weight, 2)
    epsilon = 0.0 if by_nu else 0.15
    equalities = [(sign, 0)] + [(np.ones(2 * case.n), case.C * case.nu * case.weight.sum())] * by_nu
    Q = np.outer(sign, sign) * np.tile(case.K, (2, 2))
    alpha, objective = solve_box(Q, epsilon - sign * np.tile(case.target - 3, 2), upper, equalities)
    model = NuSVR(nu=case.nu) if by_nu else SVR(epsilon=epsilon)
    model.set_params(C=case.C, **case.options).fit(case.X, case.target, case.weight)
    case.assert_function(model, alpha[: case.n] - alpha[case.n :])
    assert model.convergence_.objective == pytest.approx(objective, rel=1e-7)

    def loss(f):
        errors = np.abs(case.target - f)
        tubes = [0, *errors] if by_nu else [epsilon]
        return min(case.weight @ (np.maximum(0, errors - tube) + by_nu * case.nu * tube) for tube in tubes)

    case.assert_best_intercept(model, loss)


def test_one_class(case):
    total = case.nu * case.weight.sum()
    alpha, _ = solve_box(case.K, np.zeros(case.n), case.weight, [(np.ones(case.n), total)])
    model = OneClassSVM(nu=case.nu, **case.options).fit(case.X, sample_weight=case.weight)
    case.assert_function(model, alpha)
    case.assert_best_intercept(model, lambda f: case.weight @ np.maximum(0, -f) + total * f.mean())


def test_svdd(case):
    upper = case.weight / (case.nu * case.weight.sum())
    alpha, objective = solve_box(2 * case.K, -case.K.diagonal(), upper, [(np.ones(case.n), 1)])
    model = SVDD(nu=case.nu, **case.options).fit(case.X, sample_weight=case.weight)
    case.assert_function(model, alpha)
    distances = case.K.diagonal() - 2 * case.K @ alpha + alpha @ case.K @ alpha
    assert_allclose(model.score_samples(case.X), -distances, atol=2e-4)
    assert model.radius_**2 + upper @ np.maximum(0, distances - model.radius_**2) == pytest.approx(-objective, rel=1e-5)
    by_parts = 2 * model.function_(case.X) - case.K.diagonal() + model.intercept_
    assert_allclose(model.decision_function(case.X), by_parts, atol=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "precomputed", rbf])
def test_svdd_flags_what_one_class_does_under_the_rbf(kernel):
    X, _ = blobs(150)
    given = rbf(X, X) if kernel == "precomputed" else X
    ball = SVDD(kernel=kernel, gamma=0.5, nu=0.2, tol=1e-8).fit(given)
    plane = OneClassSVM(gamma=0.5, nu=0.2, tol=1e-8).fit(X)
    assert_allclose(ball.decision_function(given) * 15, plane.decision_function(X), atol=1e-6)
