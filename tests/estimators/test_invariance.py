"""Seeded properties of the SVMs: changes of the data that must leave the model as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import blobs
from sklearn.base import clone

from mercer import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from mercer import kernels as k

MODELS = [SVC(), SVC(multi_class="ovr", class_weight="balanced"), NuSVC(nu=0.3), SVR(), NuSVR(), OneClassSVM()]


def outputs(model, X, y, Z, weight=None, **options):
    fit = clone(model).set_params(tol=1e-9, **options).fit(X, y, sample_weight=weight)
    return getattr(fit, "decision_function", fit.predict)(Z)


@pytest.fixture(params=range(3 * len(MODELS)))
def case(request):
    seed = request.param
    X, y = blobs(60, 2 + seed % 2, seed=seed)
    return np.random.default_rng(seed), MODELS[seed // 3], np.round(X * 1024) / 1024, y  # so that shifts are exact


@pytest.mark.parametrize("kernel", [k.RBF, k.Laplacian])
def test_a_shift_of_a_column(case, kernel):
    rng, model, X, y = case
    shifted = X + np.round(10 ** rng.uniform(3, 12)) * (np.arange(3) == rng.integers(3))
    assert_allclose(*(outputs(model, Z, y, Z, kernel=kernel(gamma=0.4)) for Z in (shifted, X)), atol=1e-6)


def test_a_scale_of_a_column_that_gamma_undoes(case):
    rng, model, X, y = case
    scale = 10 ** rng.uniform(-9, 9, 3)
    scaled = outputs(model, X * scale, y, X * scale, kernel=k.RBF(gamma=0.4 / scale**2))
    assert_allclose(scaled, outputs(model, X, y, X, gamma=0.4), atol=1e-6)


def test_a_scale_of_all_columns(case):
    rng, model, X, y = case
    scaled = X * 10 ** rng.uniform(-30, 30)
    assert_allclose(outputs(model, scaled, y, scaled), outputs(model, X, y, X), atol=1e-6)


def test_weights_are_repeated_rows(case):
    rng, model, X, y = case
    rows = rng.permutation(np.repeat(np.arange(60), counts := rng.integers(0, 5, 60)))
    assert_allclose(outputs(model, X, y, X, counts), outputs(model, X[rows], y[rows], X), atol=1e-6)
