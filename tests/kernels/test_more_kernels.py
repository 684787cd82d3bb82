"""Every kernel against an independent formula, and the properties that all of them share."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import blobs, kkt_gap, rbf
from sklearn.base import clone
from sklearn.gaussian_process import kernels as gp
from sklearn.metrics import pairwise

from mercer import SVC, SVDD, GaussianProcessRegressor, KernelRidge
from mercer import kernels as k
from mercer.rkhs import Function

SCALES = np.array([0.5, 1.0, 3.0])


def normalized(K, left, right):
    return K / np.sqrt(np.outer(left, right))


def squares(X):
    return np.c_[X, X**2]


CASES = [
    (k.Constant(value=2), gp.ConstantKernel(2)),
    (k.Linear() + k.Sigmoid(gamma=0.01) * 0, pairwise.linear_kernel),
    (k.Polynomial(gamma=0.5, coef0=1.0), lambda X, Z: (0.5 * X @ Z.T + 1) ** 3),
    (k.RBF(gamma=0.5), rbf),
    (k.RBF(sigma=SCALES), gp.RBF(SCALES)),
    (k.RBF(gamma=SCALES), gp.RBF((2 * SCALES) ** -0.5)),
    *[(k.Matern(nu=nu, length_scale=0.7), gp.Matern(0.7, nu=nu)) for nu in (0.5, 1.5, 2.5, 3.5, 0.8, 2, np.inf)],
    (k.Matern(length_scale=SCALES), gp.Matern(SCALES)),
    (k.RationalQuadratic(alpha=0.7, length_scale=2), gp.RationalQuadratic(2, 0.7)),
    (k.Laplacian(gamma=0.3), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.3)),
    (k.Laplacian(gamma=SCALES), lambda X, Z: pairwise.laplacian_kernel(X * SCALES, Z * SCALES, 1)),
    (k.ChiSquared(gamma=0.4), lambda X, Z: pairwise.chi2_kernel(X, Z, 0.4)),
    (k.Cosine(), pairwise.cosine_similarity),
    (
        k.Periodic(period=1.3, length_scale=2),
        lambda X, Z: np.exp(-(np.sin(np.pi * (X[:, None] - Z) / 1.3) ** 2).sum(2) / 2),
    ),
    (k.FeatureMap(squares), lambda X, Z: squares(X) @ squares(Z).T),
    (
        k.RBF(gamma=0.5).on([0, 2]) * k.Linear().on(1) + 2 * k.Laplacian() ** 2,
        lambda X, Z: rbf(X[:, ::2], Z[:, ::2]) * (X[:, 1:2] @ Z[:, 1:2].T) + 2 * pairwise.laplacian_kernel(X, Z, 2),
    ),
    (
        k.Polynomial(degree=2, coef0=1.0).normalized(),
        lambda X, Z: normalized((X @ Z.T + 1) ** 2, *(((A**2).sum(1) + 1) ** 2 for A in (X, Z))),
    ),
    (3 * k.RBF(gamma=0.5) + k.White(noise=0.1), lambda X, Z: 3 * rbf(X, Z)),
]
KERNELS = [kernel for kernel, _ in CASES]


def points(n, seed):
    return np.random.default_rng(seed).uniform(0.1, 2, (n, 3))


@pytest.mark.parametrize(("kernel", "naive"), CASES, ids=[repr(kernel) for kernel in KERNELS])
def test_values(kernel, naive):
    X, Z = points(70, 0), points(9, 1)
    for twin in (kernel, clone(kernel), pickle.loads(pickle.dumps(kernel))):
        assert twin == kernel
        assert_allclose(twin(X, Z), naive(X, Z), atol=1e-12)
    noise = 0.1 * ("white" in repr(kernel))
    assert_allclose(kernel(X), naive(X, X) + noise * np.eye(70), atol=1e-7)
    assert_allclose(kernel.diag(X), kernel(X).diagonal())
    assert k.check_kernel(kernel, X)
    if not isinstance(kernel, k.FeatureMap):
        assert_allclose(kernel(sp.csr_array(X), Z), naive(X, Z), atol=1e-12)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_reproducing_property_and_the_gradient(kernel):
    f, X = Function(kernel, points(20, 0), np.random.default_rng(0).normal(size=20)), points(4, 1)
    assert_allclose([f.inner(Function(kernel, [x], [1])) for x in X], f(X), atol=1e-10)
    assert f.inner(f) == pytest.approx(f.norm() ** 2)
    if isinstance(kernel, k.FeatureMap):
        with pytest.raises(TypeError, match="no derivative"):
            f.gradient(X)
    else:
        differences = [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
        assert_allclose(f.gradient(X), np.transpose(differences), atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_likelihoods_gradient(kernel):
    X = points(700 if isinstance(kernel, k.RBF) else 30, 0)
    model = GaussianProcessRegressor(kernel, alpha=0.3, optimizer=None).fit(X, np.sin(X[:, :2]))
    theta, likelihood = model.theta_, model.log_marginal_likelihood
    differences = [(likelihood(theta + step) - likelihood(theta - step)) / 2e-5 for step in 1e-5 * np.eye(len(theta))]
    assert_allclose(likelihood(theta, eval_gradient=True)[1], differences, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS[3:6] + KERNELS[-7:], ids=repr)
def test_an_svm_reaches_its_optimum(kernel):
    X = points(1500, 0)
    y = np.sin(3 * X[:, 0]) + X[:, 1] + np.random.default_rng(0).normal(size=1500) / 3 > 1
    model = SVC(kernel=kernel).fit(X, y)
    assert kkt_gap(model, kernel(X), y, 1) <= 1e-3
    assert_allclose(
        model.decision_function(X), kernel(X, X[model.support_]) @ model.dual_coef_[0] + model.intercept_, atol=1e-9
    )


def test_length_scales_keep_the_digits_of_far_off_data():
    X = np.round(points(30, 0) * 1024) / 1024
    assert_allclose(k.RBF(sigma=SCALES * 1.1)(X + 1e9), k.RBF(sigma=SCALES * 1.1)(X), atol=1e-12)


FOREIGN = [
    2.0 * gp.RBF(SCALES) + gp.WhiteKernel(0.3),
    gp.DotProduct(0.5) ** 2 * gp.RationalQuadratic() + gp.Matern(nu=1) * gp.ExpSineSquared(periodicity=50),
    (gp.RBF() + gp.WhiteKernel(0.3)) ** 0.5 + gp.PairwiseKernel(metric="rbf"),
]


@pytest.mark.filterwarnings("ignore:The kernel is not positive")
@pytest.mark.parametrize("kernel", FOREIGN, ids=repr)
def test_scikit_learns_kernels_show_noise_only_on_the_training_diagonal(kernel):
    X, y = blobs(80)
    X[1] = X[0]
    for cls, method in [(SVC, "decision_function"), (KernelRidge, "predict")]:
        ours, expected = cls(kernel=kernel, tol=1e-9).fit(X, y), cls(kernel="precomputed", tol=1e-9).fit(kernel(X), y)
        assert_allclose(getattr(ours, method)(X), getattr(expected, method)(kernel(X, X)), atol=1e-6)


TEXTS = ["banana", "bandana", "", "ab", "naïve 😀 naïve", "cabana", "anagram", "ananas"]


def test_spectrum_counts_shared_substrings():
    counts = [Counter(text[i : i + 3] for i in range(len(text) - 2)) for text in TEXTS]
    expected = np.array([[sum(a[part] * b[part] for part in a) for b in counts] for a in counts])
    for form in (list, np.array, pd.Series):
        assert_allclose(k.Spectrum()(form(TEXTS)), expected)
        assert_allclose(k.Spectrum()(form(TEXTS), TEXTS[:2]), expected[:, :2])
    f = Function(k.Spectrum().normalized(), TEXTS, np.arange(8.0))
    assert f.inner(Function(f.kernel, ["bananas"], [1])) == pytest.approx(f(["bananas"])[0])
    with pytest.raises(ValueError, match="row 1 of X is None"):
        k.Spectrum()(["a", None])


def test_columns_by_name_with_text_beside_numbers():
    X, y = blobs(8)
    frame = pd.DataFrame({"text": TEXTS, "a": X[:, 0], "b": X[:, 1]})
    kernel = 0.5 * k.Spectrum(k=2).on("text") + k.RBF(gamma="scale").on(["b", "a"])
    K = 0.5 * k.Spectrum(k=2)(TEXTS) + rbf(X[:, :2], X[:, :2], 1 / (2 * X[:, :2].var()))
    expected = SVC(kernel="precomputed").fit(K, y).decision_function(K)
    assert_allclose(SVC(kernel=kernel).fit(frame, y).decision_function(frame), expected, atol=1e-8)
    assert SVDD(kernel=kernel).fit(frame).compress(3).predict(frame).shape == (8,)
    mixed = k.Linear() + k.RBF().on("a")
    assert_allclose(mixed(frame[["b", "a"]]), X[:, :2] @ X[:, :2].T + rbf(X[:, :1], X[:, :1], 1))
    with pytest.raises(ValueError, match="no column named 'c'"):
        k.RBF().on(["a", "c"])(frame)


@pytest.mark.parametrize("degree", [0, 1, 2, 4])
@pytest.mark.parametrize("coef0", [0, 1.5])
def test_the_polynomial_kernel_is_the_dot_product_of_its_map(degree, coef0):
    kernel, X = k.Polynomial(degree=degree, gamma=0.7, coef0=coef0), points(12, 0)
    assert kernel.feature_map(X).shape == (12, kernel.n_features(3))
    assert_allclose(k.FeatureMap(kernel.feature_map)(X), kernel(X))


def test_check_kernel_gives_witnesses():
    X = points(20, 0)
    indefinite = k.check_kernel(k.Sigmoid(), X)
    assert (bool(indefinite), indefinite.symmetric) == (False, True)
    assert indefinite.witness @ k.Sigmoid()(X) @ indefinite.witness == pytest.approx(indefinite.min_eigenvalue)
    assert indefinite.min_eigenvalue < 0
    i, j = k.check_kernel(lambda A, B: A @ (B + 1).T, X).witness
    assert X[i] @ (X[j] + 1) != pytest.approx(X[j] @ (X[i] + 1))


def test_a_precomputed_matrix_may_be_a_large_memory_map(tmp_path, monkeypatch):
    monkeypatch.setattr("mercer._points.blocks.MAPPED_BYTES", 100)
    X = np.random.default_rng(0).normal(size=(60, 3))
    K, model = rbf(X, X), SVC(kernel="precomputed", cache_size=0.001)
    np.save(tmp_path / "K.npy", K)
    mapped = clone(model).fit(np.load(tmp_path / "K.npy", mmap_mode="r"), X[:, 0] > 0)
    assert_allclose(mapped.decision_function(K), model.fit(K, X[:, 0] > 0).decision_function(K))
