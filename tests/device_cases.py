"""What every device is tested on. MERCER_TEST_DEVICE=cuda runs the PyTorch tests on a GPU."""

import os

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.gaussian_process.kernels as gp

import mercer
from mercer import kernels as k
from mercer.kernels._external import as_kernel


def torch_device():
    pytest.importorskip("torch", reason="PyTorch is not installed: it comes with the extra 'gpu'")
    return os.environ.get("MERCER_TEST_DEVICE", "torch:cpu")


class Wavy(k.Kernel):
    def formula(self, pairs, xp):
        shape = xp.cos(pairs.distance) * xp.sin(pairs.dot) + xp.log(1 + xp.abs(pairs.dot)) + 2**-pairs.distance
        return xp.maximum(shape, 0.3) + xp.minimum(0.5, pairs.dot) / (1 + pairs.squared_distance) ** 0.7


KERNELS = [
    k.Linear(),
    k.Polynomial(degree=3, coef0=1),
    k.Polynomial(degree=0),
    k.Sigmoid(gamma=0.1),
    k.RBF(gamma=[1, 2, 3, 4, 5]),
    k.Matern(nu=0.5),
    k.Matern(nu=1.2),
    k.RationalQuadratic(alpha=0.7),
    k.Laplacian(gamma=0.3),
    k.ChiSquared(),
    k.Periodic(period=0.7),
    k.Cosine(),
    Wavy(),
    2 * k.RBF() + k.Linear() * k.Matern(),
    (k.RBF().on([0, 1]) * k.Laplacian().on([2, 3]) + k.White(noise=0.1) + 1) ** 2,
    k.Polynomial(degree=2, coef0=1).normalized(),
    k.Linear() + as_kernel(lambda A, B: np.exp((sp.csr_array(A) @ sp.csr_array(B).T).toarray())),
    k.RBF() + as_kernel(gp.WhiteKernel() ** 0.5),
]


def problem(size=1500, width=6):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(size, width)) / np.sqrt(width / 6)
    target = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=size)
    return X, target, np.digitize(target, [-0.5, 0.5])


MODELS = [
    mercer.SVC(C=10, tol=1e-5, probability=True, random_state=0),
    mercer.SVC(C=0.05, tol=1e-5, multi_class="crammer_singer"),
    mercer.NuSVC(nu=0.3, tol=1e-6, kernel=k.RBF(gamma=0.2) + k.Linear()),
    mercer.SVR(tol=1e-5),
    mercer.NuSVR(tol=1e-5),
    mercer.OneClassSVM(nu=0.05, tol=1e-5),
    mercer.SVDD(tol=1e-5),
    mercer.SVCCV(Cs=[1, 4], gammas=[0.02, 0.2], cv=2, tol=1e-5),
    mercer.SVRCV(Cs=[1], gammas=[0.02, 0.2], epsilons=[0.2], cv=2, tol=1e-5),
    mercer.KernelRidge(kernel="rbf", solver="cg", fit_intercept=True),
    mercer.KernelRidge(),
    mercer.KernelRidgeCV(kernel="rbf"),
    mercer.GaussianProcessRegressor(k.RBF() + k.White(), optimizer=None),
    mercer.OnlineSVC(kernel="rbf", alpha=0.01, max_iter=1),
    mercer.Nystroem(random_state=0, n_components=20),
]


def outputs(model, X):
    if isinstance(model, mercer.Nystroem):
        return model.transform(X)
    if isinstance(model, mercer.SVC):
        return np.c_[model.function_(X) + model.intercept_, model.predict_proba(X) if model.probability else X]
    model = getattr(model, "best_estimator_", model)
    return model.function_(X) + model.intercept_
