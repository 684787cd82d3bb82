"""Kernel ridge regression and Gaussian processes."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.gaussian_process
import sklearn.kernel_ridge
from numpy.testing import assert_allclose
from reference import blobs, rbf
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as gp

from mercer import GaussianProcessRegressor, KernelRidge, KernelRidgeCV
from mercer import kernels as k


def data(n=60, targets=()):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (n, 3))
    return X, np.sin(X @ rng.normal(size=(3, *targets))) + 0.1 * rng.normal(size=(n, *targets)), rng.uniform(0.2, 3, n)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "polynomial", "laplacian", "cosine", "chi2", "precomputed"])
@pytest.mark.parametrize(("targets", "alpha"), [((), 0.3), ((1,), 2), ((2,), np.array([0.1, 5]))])
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_same_model_as_scikit_learn(kernel, targets, alpha, solver):
    X, y, weight = data(60, targets)
    X, options = (
        rbf(X, X) if kernel == "precomputed" else X,
        {"kernel": kernel, "gamma": 1.0 if kernel == "chi2" else None},
    )
    ours = KernelRidge(alpha, solver=solver, tol=1e-11, **options).fit(X, y, weight)
    theirs = sklearn.kernel_ridge.KernelRidge(alpha, **options).fit(X, y, weight)
    assert ours.solver_ == ("cg" if solver == "cg" else "weights" if kernel == "linear" else "cholesky")
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-7, strict=True)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7, strict=True)


@pytest.mark.parametrize("kernel", [k.Linear(), k.RBF(), k.RBF() + k.Linear()], ids=repr)
@pytest.mark.parametrize("solver", ["auto", "cholesky", "cg"])
@pytest.mark.parametrize(("form", "offset"), [(np.asarray, 0), (sp.csr_array, 1e8)])
def test_the_intercept_is_free(kernel, solver, form, offset):
    X, y, weight = data()
    X = X + offset - offset
    system = np.block([[kernel(X) + np.diag(0.5 / weight), np.ones((60, 1))], [np.ones(60), 0]])
    solution = np.linalg.solve(system, np.r_[y + 1000, 0])
    model = KernelRidge(0.5, kernel=kernel, fit_intercept=True, solver=solver, tol=1e-10).fit(
        form(X + offset), y + 1000, weight
    )
    assert_allclose(model.predict(X + offset), kernel(X) @ solution[:-1] + solution[-1], atol=1e-6, rtol=0)


def test_conjugate_gradients_never_hold_the_matrix():
    X, y, _ = data(6000)
    model = KernelRidge(0.1, kernel="rbf", cache_size=20)
    model.fit(X[:2000], y[:2000])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.solver_ == "cg"
    assert peak < 40e6  # the matrix is 288e6
    assert np.linalg.norm(model.predict(X) + 0.1 * model.dual_coef_ - y) <= 1e-6 * np.linalg.norm(y)


def test_a_singular_system_or_a_limit_warns():
    X, y, _ = data()
    with pytest.warns(ConvergenceWarning, match="raise alpha"):
        model = KernelRidge(0).fit(X, y)
    assert_allclose(model.predict(X), X @ np.linalg.lstsq(X, y)[0], atol=1e-8)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        KernelRidge(1e-3, kernel="rbf", gamma=3, solver="cg", max_iter=2).fit(X, y)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_leave_one_out_is_exact(fit_intercept, kernel, targets):
    X, y, weight = data(20, targets)
    alphas, options = [0.01, 0.3, 10], {"kernel": kernel, "fit_intercept": fit_intercept}
    model = KernelRidgeCV(alphas, **options).fit(X, y, weight)
    for row in range(20):
        without = np.maximum(weight - (np.arange(20) == row), 0)
        held_out = [KernelRidge(alpha, **options).fit(X, y, without).predict(X[[row]])[0] for alpha in alphas]
        assert_allclose(model.cv_results_[row].T, (np.array(held_out) - y[row]) ** 2, atol=1e-9)
    assert model.alpha_ == alphas[np.argmin(np.average(model.cv_results_, 0, weight).reshape(-1, 3).mean(axis=0))]
    assert_allclose(model.predict(X), KernelRidge(model.alpha_, **options).fit(X, y, weight).predict(X))


THEIRS = [
    None,
    1.0 * gp.RBF([1.0, 1.0, 1.0]) + gp.WhiteKernel(0.1),
    gp.ConstantKernel(1, "fixed") * gp.Matern(nu=2.5) + gp.DotProduct() ** 2 * 0.01 + gp.WhiteKernel(0.1, (0.05, 1)),
    gp.RationalQuadratic(alpha_bounds="fixed") + (gp.RBF() + gp.WhiteKernel()) ** 1.5,
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", THEIRS, ids=repr)
@pytest.mark.parametrize("targets", [(), (1,), (2,)])
def test_the_gaussian_process_matches_scikit_learn(kernel, targets):
    (X, y, weight), new = data(40, targets), blobs(7)[0]
    options = {"alpha": 0.01 * weight, "normalize_y": bool(targets), "n_targets": len(y.reshape(40, -1).T)}
    ours = GaussianProcessRegressor(kernel, **options)
    # Older versions of scikit-learn do not tune their default kernel.
    theirs = sklearn.gaussian_process.GaussianProcessRegressor(kernel or gp.ConstantKernel() * gp.RBF(), **options)
    for _ in ("prior", "posterior"):
        for wanted in ({"return_std": True}, {"return_cov": True}):
            for mine, expected in zip(ours.predict(new, **wanted), theirs.predict(new, **wanted), strict=True):
                assert_allclose(mine, expected, atol=2e-3, strict=True)
        assert ours.sample_y(new, 5).shape == theirs.sample_y(new, 5).shape
        ours.fit(X, y), theirs.fit(X, y)
    assert ours.log_marginal_likelihood() == pytest.approx(theirs.log_marginal_likelihood(), abs=1e-4)
    if kernel is not None:
        for mine, expected in zip(
            *(m.log_marginal_likelihood(kernel.theta, True) for m in (ours, theirs)), strict=True
        ):
            assert_allclose(mine, expected, rtol=1e-7, atol=1e-9)


def test_the_mean_is_the_ridge_solution_and_samples_have_the_covariance():
    (X, y, _), new = data(), blobs(4)[0]
    model = GaussianProcessRegressor(k.Matern() + k.White(noise=0.2), alpha=0.1, optimizer=None).fit(X, y)
    mean, covariance = model.predict(new, return_cov=True)
    assert_allclose(mean, KernelRidge(0.3, kernel=k.Matern()).fit(X, y).predict(new))
    assert_allclose(np.cov(model.sample_y(new, 20_000)), covariance, atol=0.05)


def test_parameters_are_bounded_or_fixed_as_asked():
    X, y, _ = data(100)
    kernel = 2.0 * k.RBF(sigma=[1, 1, 1]) + k.White(noise=0.7)
    free = GaussianProcessRegressor(kernel).fit(X, y)
    assert free.kernel_.k2.noise == pytest.approx(0.01, rel=0.5)
    with pytest.warns(ConvergenceWarning, match="k2__noise ended at its lower bound"):
        held = GaussianProcessRegressor(kernel, bounds={"k1__k1__value": "fixed", "k2__noise": (0.5, 1)}).fit(X, y)
    assert (held.kernel_.k1.k1.value, held.kernel_.k2.noise, kernel.k2.noise) == pytest.approx((2, 0.5, 0.7))
    with pytest.raises(ValueError, match="can tune only"):
        GaussianProcessRegressor(kernel, bounds={"noise": "fixed"}).fit(X, y)


def test_jitter_is_added_and_reported():
    X = np.linspace(0, 1, 50)[:, None]
    with pytest.warns(UserWarning, match="jitter"):
        model = GaussianProcessRegressor(alpha=0, optimizer=None).fit(X, X[:, 0])
    assert 0 < model.jitter_ <= 1e-10
    assert_allclose(model.predict(X), X[:, 0], atol=1e-4)
